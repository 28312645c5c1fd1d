"""The bodies of lookups, updates, searches and scores, for both encodings and the OpenAPI page.

Arrays stay undecoded (`Raw`) until the table, and so their type, is known.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from tpu.engine.bags import Combiner
from tpu.engine.features import OnMissing
from tpu.engine.model import FLOAT32_MAX
from tpu.engine.search import Metric

_NUMBERS = {"type": "array", "items": {"type": "number"}}
_KEYS = {"type": "array", "items": {"type": ["integer", "string"]}}
_KEY_LISTS = {"type": "array", "items": _KEYS}
_NAMES = {"type": "array", "items": {"type": "string"}}
Rate = Annotated[float, Meta(ge=0, le=FLOAT32_MAX)]
_RATES_SCHEMA = msgspec.json.schema(dict[str, Rate] | None)
_ON_MISSING = (
    "For keys with no row. Defaults to initial on a table with an optimizer, to zeros on one "
    "without, and to skip in a search's query."
)


def _array(description: str, schema: dict[str, Any]) -> Meta:
    return Meta(description=description, extra_json_schema=schema)


KeyArray = Annotated[
    Raw, _array("Integer keys may be decimal strings or, in MessagePack, a bin of int64.", _KEYS)
]
RowArray = Annotated[
    Raw,
    _array("Rows; in MessagePack, also a bin of float32.", {"type": "array", "items": _NUMBERS}),
]
MinVersion = Annotated[
    int, Meta(ge=0, description="Waits up to a second for this version, then answers 503.")
]
TimeoutMs = Annotated[
    float, Meta(ge=0, le=1e12, description="Bounds that wait, and the time in the queue.")
]


class Body(Struct, forbid_unknown_fields=True, kw_only=True, gc=False):
    pass


class Feature(Body, kw_only=True):
    """Keys of one table, perhaps in bags."""

    table: Annotated[str, Meta(description="Defaults to the feature's name.")] | None = None
    keys: KeyArray
    lengths: Annotated[
        Raw,
        _array(
            "Splits the keys into bags, one output row each.",
            {"type": "array", "items": {"type": "integer", "minimum": 0}},
        ),
    ] = msgspec.field(default_factory=Raw)
    combiner: Annotated[Combiner, Meta(description="Needs lengths. Defaults to sum.")] | None = None
    weights: Annotated[Raw, _array("Needs lengths. One for each key.", _NUMBERS)] = msgspec.field(
        default_factory=Raw
    )
    padding_key: Annotated[int | str | None, Meta(description="This key is ignored.")] = None
    on_missing: Annotated[OnMissing, Meta(description=_ON_MISSING)] | None = None


class Gradient(Feature, kw_only=True):
    """A feature, with the gradient of its lookup's output."""

    values: RowArray


class Delete(Body):
    keys: KeyArray


class Upsert(Body):
    keys: KeyArray
    values: RowArray


class LookupRequest(Body, kw_only=True):
    features: dict[str, Feature]
    min_version: MinVersion | None = None
    timeout_ms: TimeoutMs | None = None
    dtype: Annotated[
        Literal["float32", "float16", "bfloat16"],
        Meta(description="Of the values in a MessagePack reply."),
    ] = "float32"


class UpdateRequest(Body, kw_only=True):
    """Applied in the order delete, upsert, gradients, and all or nothing."""

    delete: dict[str, Delete] | None = None
    upsert: dict[str, Upsert] | None = None
    gradients: dict[str, Gradient] | None = None
    learning_rates: Annotated[
        Raw, Meta(description="By table, for this request.", extra_json_schema=_RATES_SCHEMA)
    ] = msgspec.field(default_factory=Raw)


class Queries(Body, kw_only=True):
    table: str
    vectors: RowArray = msgspec.field(default_factory=Raw)
    query: Feature | None = None
    metric: Metric = "dot"
    min_version: MinVersion | None = None
    timeout_ms: TimeoutMs | None = None


class SearchRequest(Queries, kw_only=True):
    """Give `vectors` or `query`."""

    k: Annotated[int, Meta(ge=1)] = 10
    exclude: Annotated[Raw, _array("Keys to leave out, a list for each query.", _KEY_LISTS)] = (
        msgspec.field(default_factory=Raw)
    )
    within: Annotated[Raw, _array("Tables that must all have a result's key.", _NAMES)] = (
        msgspec.field(default_factory=Raw)
    )
    without: Annotated[Raw, _array("Tables of which none may have it.", _NAMES)] = msgspec.field(
        default_factory=Raw
    )
    keys_as_strings: bool = False


class ScoreRequest(Queries, kw_only=True):
    """Give `vectors` or `query`."""

    candidates: Annotated[Raw, _array("A list for each query, or one for all.", _KEY_LISTS)]
