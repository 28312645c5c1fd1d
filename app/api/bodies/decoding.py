"""A body as one of `requests.py`, with its arrays left undecoded."""

import codecs
from typing import Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import Raw

from app.api.bodies.arrays import given
from app.api.bodies.encodings import Encoding
from app.api.bodies.excess import refuse_json_excess, refuse_long_packed_arrays, too_many_features
from app.api.bodies.outlines import WHOLE_BYTES, outline, put_arrays_back
from app.api.bodies.requests import (
    Body,
    Delete,
    Feature,
    LookupRequest,
    Queries,
    Rate,
    ScoreRequest,
    SearchRequest,
    UpdateRequest,
    Upsert,
)
from app.settings import Settings
from tpu.errors import Invalid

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
    return _members(sent, Rate, encoding, "learning_rates") if given(sent) else {}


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
