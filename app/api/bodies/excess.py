"""Refuses a large lookup or update that is past a limit, before the work of decoding it.

These looks are quick and may let a small excess by. The exact counts follow the decoding.
"""

from collections.abc import Collection, Mapping

from msgspec import Raw

from app.api.bodies.encodings import JSON, MESSAGEPACK, PIECE_BYTES
from app.api.bodies.scans.json_tally import first_excess
from app.api.errors import Undecodable
from app.settings import Settings
from tpu.errors import TooLarge


def refuse_json_excess(body: memoryview, parts: Collection[str], settings: Settings) -> None:
    """A body that is malformed, or has a part of another name, is the decoder's to explain."""
    features = settings.max_features
    excess = first_excess(body, features, settings.max_keys)
    if excess and max(map(len, excess.path)) <= PIECE_BYTES:
        try:
            path = [JSON.decode(Raw(name), str) for name in excess.path]
        except Undecodable:
            return
        if path[0] not in parts:
            return
        if excess.of == "features":
            raise too_many_features(features)
        raise too_many_keys(settings.max_keys, excess.of, ".".join(path))


def refuse_long_packed_arrays(arrays: Mapping[str, Raw], limit: int, what: str) -> None:
    """MessagePack arrays, by field. Their headers give their total."""
    total = 0
    for field, raw in arrays.items():
        total += MESSAGEPACK.count(raw)
        if total > limit:
            raise too_many_keys(limit, what, field)


def too_many_features(limit: int) -> TooLarge:
    return TooLarge(
        "too_many_features",
        f"A request may name {limit:,} features or tables, and this one has more. "
        "Split it, or raise --max-features.",
    )


def too_many_keys(limit: int, what: str, field: str | None = None) -> TooLarge:
    return TooLarge(
        "too_many_keys",
        f"A request may hold {limit:,} {what}, and this one has more. "
        "Split it, or raise --max-keys.",
        field,
    )


def key_too_long(limit: int, size: str, field: str) -> TooLarge:
    rule = f"{size}, and the limit is {limit:,}. Hash it, or raise --max-key-bytes."
    return TooLarge("key_too_long", rule, field)
