"""Arrays that are written out item by item, decoded a piece at a time."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from app.api.bodies.encodings import PIECE_BYTES, Encoding
from app.api.bodies.excess import key_too_long
from tpu.arrays import Floats, Int32s
from tpu.errors import Invalid

Number = TypeVar("Number", bound=np.generic)

_INTEGERS, _FLOATS, _ROWS = list[int], list[float], list[list[float]]
_NUMBER_PLACE = re.compile(r"\[\d+\]\[\d+\]")


def listed_int32s(raw: Raw, encoding: Encoding, field: str) -> Int32s:
    """May raise `OverflowError`."""
    return _listed(raw, encoding, _INTEGERS, _int32, field)


def listed_floats(raw: Raw, encoding: Encoding, field: str) -> Floats:
    return _listed(raw, encoding, _FLOATS, _float32, field)


def listed_rows(raw: Raw, encoding: Encoding, most: int, dim: int, field: str) -> Floats | None:
    """None if there are far more than `most`."""
    if encoding.holds_more_rows(raw, most + 1024, dim):
        return None
    blocks = []
    for first, data, is_long_item in encoding.pieces(raw):
        if first > most:
            return None
        try:
            if is_long_item:
                rows = [_long_row(Raw(data), encoding, first, dim, field)]
            else:
                rows = encoding.decode(data, _ROWS, field, first)
        except Invalid as error:
            raise _among_rows(error, dim, field) from None
        if set(map(len, rows)) - {dim}:
            at = next(at for at, row in enumerate(rows) if len(row) != dim)
            raise _wrong_row(first + at, len(rows[at]), dim, field)
        blocks.append(_float32(rows).reshape(-1, dim))
    return _joined(blocks)


def flat_pieces(
    raw: Raw, encoding: Encoding, field: str, most_key_bytes: int = 0
) -> Iterator[tuple[int, bytes | Raw]]:
    """Each after the position of its first item. `most_key_bytes` is for string keys."""
    for first, data, is_long_item in encoding.pieces(raw, _longest_item(most_key_bytes)):
        if is_long_item:
            place = f"{field}[{first}]"
            if most_key_bytes and memoryview(data)[0] in encoding.long_string_marks:
                refuse_huge_key(data, most_key_bytes, place)
            rule = f"{place} takes {len(data):,} bytes. Send one key or number in its place."
            raise _LongItem("invalid_field", rule, place)
        yield first, data


def refuse_huge_key(encoded: bytes | Raw, most_key_bytes: int, field: str) -> None:
    """One that is too long even if it is all escapes, and would take long to decode."""
    if len(encoded) > _longest_item(most_key_bytes):
        size = f"A key takes {len(encoded):,} bytes as it is sent"
        raise key_too_long(most_key_bytes, size, field)


def no_rows(dim: int, field: str) -> Invalid:
    return Invalid("wrong_shape", f"{field} must be an array of rows of {dim} numbers.", field)


class _LongItem(Invalid):
    pass


def _longest_item(most_key_bytes: int) -> int:
    return max(PIECE_BYTES, len(r"\u0000") * (most_key_bytes + 1))


def _listed(
    raw: Raw, encoding: Encoding, kind: Any, as_array: Callable[[Any], NDArray[Number]], field: str
) -> NDArray[Number]:
    if len(raw) <= PIECE_BYTES:
        return as_array(encoding.decode(raw, kind, field))
    pieces = flat_pieces(raw, encoding, field)
    return _joined([as_array(encoding.decode(data, kind, field, first)) for first, data in pieces])


def _long_row(raw: Raw, encoding: Encoding, at: int, dim: int, field: str) -> Floats:
    if not encoding.is_array(raw):
        raise no_rows(dim, field)
    if encoding.holds_more(raw, dim):
        raise _wrong_row(at, "too many", dim, field)
    return listed_floats(raw, encoding, f"{field}[{at}]")


def _among_rows(error: Invalid, dim: int, field: str) -> Invalid:
    if error.code == "wrong_shape" or isinstance(error, _LongItem):
        return error
    if not _NUMBER_PLACE.fullmatch(error.field or "", len(field)):
        return no_rows(dim, field)
    return Invalid("not_finite", f"{error.field} is not a finite number.", error.field)


def _wrong_row(at: int, numbers: int | str, dim: int, field: str) -> Invalid:
    rule = f"Row {at} has {numbers} numbers, and the table's dim is {dim}."
    return Invalid("wrong_shape", rule, f"{field}[{at}]")


def _joined(blocks: list[NDArray[Number]]) -> NDArray[Number]:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _int32(numbers: list[int]) -> Int32s:
    return np.array(numbers, np.int32)


def _float32(numbers: list[Any]) -> Floats:
    with np.errstate(over="ignore"):
        return np.array(numbers, np.float32)
