"""Walks a MessagePack body, and cuts its arrays into runs of items."""

import numpy as np

from app.api.bodies.scans.walks import (
    DISTINCT,
    MALFORMED,
    MAY_REPEAT,
    MOST_DEPTH,
    MOST_NAMES,
    OUTLINE_FULL,
    TOO_DEEP,
    TOO_WIDE,
    Cut,
    Walk,
    add_name,
    append,
    close_object,
    open_object,
)
from tpu.arrays import Bytes, Int64s
from tpu.native import INT, inline, kernel, reads, writes

_OTHER, _STRING, BIN, ARRAY, _MAP, _UNUSED = range(6)
_PAIR, _UINT_64 = 0x92, 0xCF


def _marks() -> Int64s:
    """For each first byte: its kind, the bytes that give its length, and what to add to that."""
    marks = np.zeros((256, 3), np.int64)
    for kind, first, count in ((_MAP, 0x80, 16), (ARRAY, 0x90, 16), (_STRING, 0xA0, 32)):
        marks[first : first + count] = [(kind, 0, length) for length in range(count)]
    marks[0xC1] = _UNUSED, 0, 0
    marks[0xC4:0xC7] = [(BIN, size, 0) for size in (1, 2, 4)]
    marks[0xC7:0xCA] = [(_OTHER, size, 1) for size in (1, 2, 4)]
    marks[0xCA:0xD9] = [(_OTHER, 0, n) for n in (4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17)]
    marks[0xD9:0xDC] = [(_STRING, size, 0) for size in (1, 2, 4)]
    marks[0xDC:0xE0] = [(kind, size, 0) for kind in (ARRAY, _MAP) for size in (2, 4)]
    return marks


_MARKS = _marks()


@inline
def head(data: Bytes, at: int) -> tuple[int, int, int]:
    """The value's kind, its length in bytes or items, and where those start."""
    mark = data[np.uint64(at)]
    length, after = 0, at + 1 + _MARKS[mark, 1]
    for place in range(at + 1, min(after, len(data))):
        length = length << 8 | int(data[np.uint64(place)])
    return _MARKS[mark, 0], length + _MARKS[mark, 2], after


@inline
def after_value(data: Bytes, at: int) -> int:
    """For a fault, the complement of its place."""
    left = 1
    while left and at < len(data):
        kind, length, after = head(data, at)
        if kind == _UNUSED:
            return ~at
        if kind < ARRAY:
            at, left = after + length, left - 1
        else:
            at, left = after, left - 1 + (2 * length if kind == _MAP else length)
    return ~len(data) if left or at > len(data) else at


@inline
def _append_span(outline: Bytes, size: int, start: int, end: int) -> int:
    if size + 19 <= len(outline):
        outline[size], outline[size + 1], outline[size + 10] = _PAIR, _UINT_64, _UINT_64
        for byte in range(8):
            outline[size + 9 - byte] = start >> 8 * byte & 0xFF
            outline[size + 18 - byte] = end >> 8 * byte & 0xFF
    return size + 19


@kernel(reads("uint8"), INT, writes("uint8"))
def walk(data: Bytes, most_members: int, outline: Bytes) -> Walk:
    """Bins are left out as arrays are.

    It ends `TOO_WIDE` at a top-level member that is a map of more than `most_members`, and then
    gives where that member's name starts and ends.
    """
    scratch = np.empty(MOST_DEPTH + MOST_NAMES, np.int64)
    left, names = scratch[:MOST_DEPTH], scratch[MOST_DEPTH:]
    at = depth = size = height = start = 0
    left[0] = 1
    while left[depth]:
        if at >= len(data):
            return MALFORMED, len(data), size
        previous, start = start, at
        kind, length, at = head(data, start)
        is_name = left[depth] % 2 == 0
        left[depth] -= 1
        at = at if kind == _MAP else after_value(data, start)
        if not 0 <= at <= len(data):
            return MALFORMED, ~at if at < 0 else len(data), size
        if kind == _MAP:
            if depth == 1 and not is_name and length > most_members:
                return TOO_WIDE, previous, start
            if depth + 1 == MOST_DEPTH:
                return TOO_DEEP, start, size
            depth, height = depth + 1, open_object(names, height)
            left[depth] = 2 * length
        elif is_name:
            height = add_name(names, height, data, at - length if kind == _STRING else start, at)
        if kind in (ARRAY, BIN):
            size = _append_span(outline, size, start, at)
        else:
            size = append(outline, size, data, start, at)
        if 0 < len(outline) < size:
            return OUTLINE_FULL, start, size
        while depth and not left[depth]:
            depth, height = depth - 1, close_object(names, height)
    if at < len(data):
        return MALFORMED, at, size
    return MAY_REPEAT if height < 0 else DISTINCT, at, size


@kernel(reads("uint8"), INT, INT)
def cut(array: Bytes, at: int, most_bytes: int) -> Cut:
    """As many items of a well-formed array as fit, and at least one if any is left."""
    start = at or head(array, 0)[2]
    at, count = start, 0
    while at < len(array):
        after = after_value(array, at)
        if after < 0 or (count and after - start > most_bytes):
            break
        at, count = after, count + 1
    return start, at, count, at
