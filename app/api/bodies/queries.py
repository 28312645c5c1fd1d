"""Checks a decoded search or score against an engine's specs, as `binding.py` does the others."""

from dataclasses import replace
from itertools import accumulate

import numpy as np
from msgspec import Raw

from app.api.bodies import requests
from app.api.bodies.arrays import ArrayReader, given
from app.api.bodies.binding import bind_feature
from app.api.bodies.encodings import Encoding
from app.api.bodies.excess import too_many_features
from app.api.bodies.key_lists import read_key_lists
from app.settings import Settings
from tpu.arrays import Floats
from tpu.engine.features import Feature
from tpu.engine.score import Score
from tpu.engine.search import Search
from tpu.engine.state import EngineState
from tpu.engine.table import Table
from tpu.errors import Invalid, TooLarge

# A hit is a key and a score.
_HIT_BYTES = 12
_NAMES = list[str]


def bind_search(
    request: requests.SearchRequest, encoding: Encoding, settings: Settings, engine: EngineState
) -> Search:
    if request.k > settings.max_k:
        rule = f"k is past the limit of {settings.max_k:,}. Lower it, or raise --max-k."
        raise TooLarge("k_too_large", rule, "k")
    arrays = ArrayReader(encoding, settings)
    table, queries, count = _queries(request, engine, arrays)
    within = _filters(request.within, "within", table, engine, encoding, settings)
    without = _filters(request.without, "without", table, engine, encoding, settings)
    search = Search(table, queries, request.k, request.metric, (), within, without)
    arrays.count_values(_HIT_BYTES * search.most_hits, "k")
    field = "vectors" if request.query is None else "query"
    _check_work(count * table.index.count, table, settings, field)
    if not given(request.exclude):
        return search
    excluded = read_key_lists(request.exclude, count, table, "exclude", arrays)
    return replace(search, exclude=list(excluded.each()))


def bind_score(
    request: requests.ScoreRequest, encoding: Encoding, settings: Settings, engine: EngineState
) -> Score:
    arrays = ArrayReader(encoding, settings)
    table, queries, count = _queries(request, engine, arrays)
    sent = request.candidates
    keys, lengths = read_key_lists(sent, count, table, "candidates", arrays, or_one=True)
    is_shared = len(lengths) != count
    scores = count * len(keys) if is_shared else len(keys)
    arrays.count_values(4 * (len(keys) * table.spec.dim + scores), "candidates")
    _check_work(scores, table, settings, "candidates")
    ends = np.fromiter(accumulate(lengths * count if is_shared else lengths), np.int64, count)
    candidates = Feature("candidates", table, keys, on_missing="zeros")
    return Score(queries, candidates, is_shared, ends, scores, request.metric)


def _queries(
    request: requests.Queries, engine: EngineState, arrays: ArrayReader
) -> tuple[Table, Floats | Feature, int]:
    if given(request.vectors) == (request.query is not None):
        raise Invalid("invalid_field", "Send exactly one of vectors and query.", "vectors")
    table = engine.table(request.table, "table")
    dim = table.spec.dim
    if request.query is None:
        vectors = arrays.rows(request.vectors, None, dim, "vectors")
        return table, vectors, len(vectors)
    query = bind_feature(request.query, request.table, "query", engine, arrays)
    query.on_missing = query.on_missing or "skip"
    if query.table.spec.dim != dim:
        rule = f"The query's table has dim {query.table.spec.dim}, and '{request.table}' {dim}."
        raise Invalid("wrong_shape", rule, "query.table")
    arrays.count_values(4 * query.output_rows * dim, "query")
    return table, query, query.output_rows


def _check_work(scores: int, table: Table, settings: Settings, field: str) -> None:
    if scores * table.spec.dim > settings.max_search_work:
        raise TooLarge(
            "search_too_large",
            f"{scores:,} scores of rows of {table.spec.dim} numbers are past the limit of "
            f"{settings.max_search_work:,} products, and would hold other work up. "
            "Send fewer queries at a time, or raise --max-search-work.",
            field,
        )


def _filters(
    raw: Raw, field: str, table: Table, engine: EngineState, encoding: Encoding, settings: Settings
) -> list[Table]:
    if not given(raw):
        return []
    if encoding.holds_more(raw, settings.max_features):
        raise too_many_features(settings.max_features)
    filters = []
    for at, name in enumerate(encoding.decode(raw, _NAMES, field)):
        other = engine.table(name, f"{field}[{at}]")
        if (other.spec.key == "string") != (table.spec.key == "string"):
            raise Invalid(
                "invalid_field",
                f"Table '{name}' has {other.spec.key} keys, and the searched one {table.spec.key} "
                "keys. A filter needs strings for strings, and integers for integers.",
                f"{field}[{at}]",
            )
        filters.append(other)
    return list(dict.fromkeys(filters))
