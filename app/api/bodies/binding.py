"""Checks a decoded lookup against an engine's specs, once, and gives the engine's own terms."""

from app.api.bodies import requests
from app.api.bodies.arrays import ArrayReader, given
from app.api.bodies.encodings import Encoding
from app.api.bodies.excess import too_many_features
from app.settings import Settings
from tpu.engine.features import Feature, check_range
from tpu.engine.keys import Keys
from tpu.engine.state import EngineState
from tpu.engine.table import Table
from tpu.errors import Invalid


def bind_lookup(
    request: requests.LookupRequest, encoding: Encoding, settings: Settings, engine: EngineState
) -> list[Feature]:
    if len(request.features) > settings.max_features:
        raise too_many_features(settings.max_features)
    arrays = ArrayReader(encoding, settings)
    features = []
    for name, sent in request.features.items():
        feature = bind_feature(sent, name, f"features.{name}", engine, arrays)
        arrays.count_values(4 * feature.output_rows * feature.table.format.dim, feature.field)
        features.append(feature)
    return features


def bind_feature(
    sent: requests.Feature, name: str, field: str, engine: EngineState, arrays: ArrayReader
) -> Feature:
    if sent.table is None:
        table = engine.table(name, field)
    else:
        table = engine.table(sent.table, f"{field}.table")
    key_type = table.spec.key
    keys = arrays.keys(sent.keys, key_type, f"{field}.keys")
    lengths = weights = padding = None
    if given(sent.lengths):
        lengths = arrays.lengths(sent.lengths, f"{field}.lengths")
        if given(sent.weights):
            weights = arrays.weights(sent.weights, len(keys), f"{field}.weights")
    elif sent.combiner or given(sent.weights):
        extra = "combiner" if sent.combiner else "weights"
        rule = f"{extra} needs lengths, to say what the bags are. Add them, or remove it."
        raise Invalid("invalid_field", rule, f"{field}.{extra}")
    if sent.padding_key is not None:
        padding = arrays.key(sent.padding_key, key_type, f"{field}.padding_key")
    combiner = sent.combiner or "sum"
    return Feature(field, table, keys, lengths, weights, combiner, padding, sent.on_missing)


def check_in_table(keys: Keys, table: Table, field: str) -> None:
    if table.spec.rows is not None:
        check_range(keys, table.spec.rows, field)
