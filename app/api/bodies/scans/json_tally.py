"""Counts a JSON lookup's or update's features, keys and bags, and stops at the first too many.

A decoder reads a whole body before anything in it can be counted. This reads only as far as the
bytes that show an excess. It may count too few, but never more than the body holds.
"""

from typing import NamedTuple

import numpy as np

from tpu.arrays import Bytes, Int64s
from tpu.native import inline, kernel, reads, writes

_COMMA, _COLON, _QUOTE, _BACKSLASH, _SPACE = b',:"\\ '
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_KEYS_NAME, _LENGTHS_NAME = (np.frombuffer(name, np.uint8) for name in (b'"keys"', b'"lengths"'))
_BLOCK_BYTES = 128
_COUNTED = ("features", "keys", "bags")
_NOTHING, _FEATURES, _KEYS, _BAGS = -1, 0, 1, 2
# How many objects are around a name, as in {"upsert": {"items": {"keys": …
_PART, _FEATURE, _FIELD = 1, 2, 3


class Excess(NamedTuple):
    of: str
    """`features`, `keys` or `bags`."""
    path: list[bytes | memoryview]
    """The names that lead to it, as JSON strings."""


def first_excess(body: bytes | memoryview, features: int, keys: int) -> Excess | None:
    # No count passes the body's length, and a flag's value need not fit a machine word.
    left = np.array([min(most, len(body)) for most in (features, keys, keys)], np.int64)
    names = np.zeros((_FIELD, 2), np.int64)
    counted = _tally(np.frombuffer(body, np.uint8), left, names)
    if counted == _NOTHING:
        return None
    path = [body[start:end] for start, end in names[: _PART if counted == _FEATURES else _FIELD]]
    return Excess(_COUNTED[counted], path)


@inline
def _spells(text: Bytes, start: int, end: int, name: Bytes) -> bool:
    at = 0
    while at < min(len(name), end - start) and text[start + at] == name[at]:
        at += 1
    return at == len(name)


@inline
def _after_spaces(text: Bytes, at: int) -> int:
    while at < len(text) and text[at] <= _SPACE:
        at += 1
    return at


@inline
def _after_string(text: Bytes, at: int) -> int:
    while at < len(text) and text[at] != _QUOTE:
        at += 2 if text[at] == _BACKSLASH else 1
    return min(at + 1, len(text))


@inline
def _occurrences(text: Bytes, at: int, first: int, second: int, third: int) -> int:
    """In one block. The loop has no branch and a one-byte sum, so it vectorises widely."""
    found = np.uint8(0)
    for place in range(_BLOCK_BYTES):
        byte = text[np.uint64(at + place)]
        found = np.uint8(found + ((byte == first) | (byte == second) | (byte == third)))
    return int(found)


@inline
def _count_items(text: Bytes, at: int, most: int) -> tuple[int, int]:
    """Of the flat array that opens at `at`, up to a few past `most`, and where counting ended.

    Strings are counted by their quotes and numbers by their commas, so a mixture counts too few.
    """
    commas = quotes = 0
    escaped = False
    while at < len(text) and max(commas, quotes // 2) <= most:
        stop = min(at + _BLOCK_BYTES, len(text))
        is_whole = stop == at + _BLOCK_BYTES and not escaped
        if is_whole and not _occurrences(text, at, _BACKSLASH, _BACKSLASH, _CLOSE_ARRAY):
            quotes += _occurrences(text, at, _QUOTE, _QUOTE, _QUOTE)
            commas += 0 if quotes else _occurrences(text, at, _COMMA, _COMMA, _COMMA)
        else:
            for place in range(at, stop):
                byte = text[np.uint64(place)]
                if byte == _CLOSE_ARRAY and quotes % 2 == 0:
                    return max(commas + (commas > 0), quotes // 2), place
                commas += int((byte == _COMMA) & (quotes == 0))
                quotes += int((byte == _QUOTE) & (not escaped))
                escaped = (byte == _BACKSLASH) & (not escaped)
        at = stop
    return max(commas, quotes // 2), at


@kernel(reads("uint8"), writes("int64"), writes("int64", 2))
def _tally(text: Bytes, left: Int64s, names: Int64s) -> int:
    features = left[_FEATURES]
    at = depth = 0
    in_map = False
    while at < len(text):
        stop = min(at + _BLOCK_BYTES, len(text))
        is_whole = stop == at + _BLOCK_BYTES
        if is_whole and not _occurrences(text, at, _QUOTE, _OPEN_OBJECT, _CLOSE_OBJECT):
            at = stop
        while at < stop:
            start, byte, at = at, text[np.uint64(at)], at + 1
            depth += int(byte == _OPEN_OBJECT) - int(byte == _CLOSE_OBJECT)
            if byte != _QUOTE:
                continue
            end = _after_string(text, at)
            at = _after_spaces(text, end)
            if at == len(text) or text[at] != _COLON or not _PART <= depth <= _FIELD:
                continue
            names[depth - 1, 0], names[depth - 1, 1] = start, end
            at = _after_spaces(text, at + 1)
            counted, items = _FEATURES, 1
            if depth == _PART:
                # Each part starts afresh, since `learning_rates` has the whole limit to itself.
                left[_FEATURES], items = features, 0
                in_map = at < len(text) and text[at] == _OPEN_OBJECT
            elif not in_map:
                continue
            elif depth == _FIELD:
                counted = _KEYS if _spells(text, start, end, _KEYS_NAME) else _BAGS
                if counted == _BAGS and not _spells(text, start, end, _LENGTHS_NAME):
                    continue
                if at == len(text) or text[at] != _OPEN_ARRAY:
                    continue
                items, at = _count_items(text, at, left[counted])
            left[counted] -= items
            if left[counted] < 0:
                return counted
    return _NOTHING
