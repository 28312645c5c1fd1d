"""The bodies of lookups, updates, searches and scores, for both encodings and the OpenAPI page.

Arrays stay undecoded (`Raw`) until the table, and so their type, is known.
"""

import codecs
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta, Raw, Struct

from app.api.bodies.arrays import given
from app.api.bodies.encodings import Encoding
from app.api.bodies.excess import refuse_json_excess, refuse_long_packed_arrays, too_many_features
from app.api.bodies.outlines import WHOLE_BYTES, outline, put_arrays_back
from app.settings import Settings
from tpu.engine.bags import Combiner
from tpu.engine.features import OnMissing
from tpu.engine.model import FLOAT32_MAX
from tpu.engine.search import Metric
from tpu.errors import Invalid

_NUMBERS = {"type": "array", "items": {"type": "number"}}
_KEYS = {"type": "array", "items": {"type": ["integer", "string"]}}
_KEY_LISTS = {"type": "array", "items": _KEYS}
_NAMES = {"type": "array", "items": {"type": "string"}}
_RATE = Annotated[float, Meta(ge=0, le=FLOAT32_MAX)]
_RATES_SCHEMA = msgspec.json.schema(dict[str, _RATE] | None)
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


Request = TypeVar("Request", LookupRequest, UpdateRequest, SearchRequest, ScoreRequest)

_MEMBERS = dict[str, Raw]
# For each request's fields that are maps, the type of their values.
_MEMBER_TYPES: dict[type, dict[str, Any]] = {
    kind: {
        field.name: get_args(choice)[1]
        for field in msgspec.structs.fields(kind)
        for choice in (field.type, *get_args(field.type))
        if get_origin(choice) is dict
    }
    for kind in (LookupRequest, UpdateRequest, SearchRequest, ScoreRequest)
}


def decode_request(
    kind: type[Request], body: bytes, encoding: Encoding, settings: Settings
) -> Request:
    if len(body) > WHOLE_BYTES:
        return _decode_large(kind, memoryview(body), encoding, settings)
    if not encoding.binary:
        body = body.removeprefix(codecs.BOM_UTF8)
    return _decode_whole(kind, body, encoding, settings)


def _decode_large(
    kind: type[Request], body: memoryview, encoding: Encoding, settings: Settings
) -> Request:
    parts = () if issubclass(kind, Queries) else kind.__struct_fields__
    if not encoding.binary:
        body = body[len(codecs.BOM_UTF8) :] if body[:3] == codecs.BOM_UTF8 else body
        if parts:
            refuse_json_excess(body, parts, settings)
    request = _decode_whole(
        kind, outline(body, encoding, settings, parts=parts), encoding, settings
    )
    put_arrays_back(request, body, encoding)
    if encoding.binary and not isinstance(request, Queries):
        _count_packed(request, settings.max_keys)
    return request


def _decode_whole(
    kind: type[Request], body: bytes, encoding: Encoding, settings: Settings
) -> Request:
    try:
        request: Request = encoding.decode(body, kind)
    except Invalid as error:
        _blame_member(kind, body, encoding, error.field or "")
        raise
    if isinstance(request, UpdateRequest):
        named = sum(len(part or ()) for part in (request.delete, request.upsert, request.gradients))
        rates, features = request.learning_rates, settings.max_features
        if named > features or (encoding.is_object(rates) and encoding.holds_more(rates, features)):
            raise too_many_features(features)
        # Their types are checked first, or the search for repeats would decode all that they hold.
        learning_rates(request, encoding)
    if encoding.may_repeat(body):
        encoding.refuse_repeats(body, levels=3)
    return request


def learning_rates(request: UpdateRequest, encoding: Encoding) -> dict[str, float]:
    sent = request.learning_rates
    return _members(sent, _RATE, encoding, "learning_rates") if given(sent) else {}


def _count_packed(request: LookupRequest | UpdateRequest, limit: int) -> None:
    sent: dict[str, Feature | Delete | Upsert] = {
        f"{part}.{name}": member
        for part in _MEMBER_TYPES[type(request)]
        for name, member in (getattr(request, part) or {}).items()
    }
    keys = {f"{at}.keys": member.keys for at, member in sent.items()}
    bags = {f"{at}.lengths": one.lengths for at, one in sent.items() if isinstance(one, Feature)}
    refuse_long_packed_arrays(keys, limit, "keys")
    refuse_long_packed_arrays(bags, limit, "bags")


def _blame_member(kind: type[Body], body: bytes, encoding: Encoding, path: str) -> None:
    """msgspec's path leaves out a map's key, so decode the members one by one to find it.

    The path may hold a caller's text, such as an unknown field's name, so it is only a hint.
    """
    part, in_a_map, _ = path.partition("[...]")
    member = _MEMBER_TYPES[kind].get(part)
    if in_a_map and member and (sent := encoding.decode(body, _MEMBERS).get(part)):
        _members(sent, member, encoding, part)


def _members(sent: Raw, kind: Any, encoding: Encoding, field: str) -> dict[str, Any]:
    """Decodes a map's values one by one, so that an error names its key."""
    members = encoding.decode(sent, _MEMBERS, field)
    return {name: encoding.decode(raw, kind, f"{field}.{name}") for name, raw in members.items()}
