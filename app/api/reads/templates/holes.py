"""Reads the arrays in a template's holes. Each reader checks what it reads, and may decline."""

from typing import Any

import numpy as np

from app.api.bodies.keys_in_place import READ, scan_json, scan_packed
from app.api.bodies.scans import of_json
from app.api.bodies.scans.of_json import after_spaces, after_string, byte_at
from app.api.bodies.scans.of_messagepack import ARRAY, BIN, after_value, head
from app.api.bodies.scans.walks import DISTINCT
from tpu.arrays import Bytes, Int64s
from tpu.engine.resolved import DECLINED
from tpu.native import BOOL, INT, address_of, copy_bytes, inline, kernel, reads, writes

_OPEN_ARRAY, _CLOSE_ARRAY, _COMMA, _QUOTE, _MINUS, _ZERO, _NINE = b'[],"-09'
_UINT_8, _INT_8, _INT_64, _NEGATIVE_FIXED = 0xCC, 0xD0, 0xD3, 0xE0
_TENTH_OF_MOST, _LAST_DIGIT_OF_MOST = map(np.uint64, divmod(2**64 - 1, 10))
_SIGN = np.uint64(2**63)


@inline
def _fits(word: int, negative: bool, unsigned: bool) -> bool:
    return not negative if unsigned else negative == (word < 0)


@inline
def _packed_integer(data: Bytes, at: int, unsigned: bool) -> tuple[int, int]:
    """Its bits, and the place after it or `DECLINED`."""
    mark = byte_at(data, at)
    if mark < 0x80 or mark >= _NEGATIVE_FIXED:
        word, after, signed = np.int64(np.int8(mark)), at + 1, True
    elif _UINT_8 <= mark <= _INT_64:
        after, signed = at + 1 + (1 << (int(mark) & 3)), mark >= _INT_8
        word = np.int64(-1 if signed and byte_at(data, at + 1) >= 0x80 else 0)
        for place in range(at + 1, after):
            word = word << 8 | np.int64(byte_at(data, place))
    else:
        return 0, DECLINED
    is_sound = after <= len(data) and _fits(int(word), bool(signed and word < 0), unsigned)
    return int(word), after if is_sound else DECLINED


@inline
def _written_integer(text: Bytes, at: int, unsigned: bool) -> tuple[int, int]:
    negative = byte_at(text, at) == _MINUS
    first = at = at + int(negative)
    size = np.uint64(0)
    while _ZERO <= byte_at(text, at) <= _NINE:
        digit = np.uint64(byte_at(text, at) - _ZERO)
        if size >= _TENTH_OF_MOST and (size > _TENTH_OF_MOST or digit > _LAST_DIGIT_OF_MOST):
            return 0, DECLINED
        size, at = size * np.uint64(10) + digit, at + 1
    word = -np.int64(size) if negative else np.int64(size)
    is_plain = at == first + 1 or (at > first and text[first] != _ZERO)
    is_sound = is_plain and _fits(int(word), negative, unsigned) and not (negative and size > _SIGN)
    return int(word), at if is_sound else DECLINED


@kernel(reads("uint8"), INT, BOOL, short=True)
def read_count(body: Bytes, at: int, binary: bool) -> tuple[int, int]:
    """An int64, and the place after it or `DECLINED`."""
    return _packed_integer(body, at, False) if binary else _written_integer(body, at, False)


@kernel(reads("uint8"), INT, BOOL, short=True)
def after_array(body: Bytes, at: int, binary: bool) -> int:
    """Negative unless one starts here. Only MessagePack's is then known to be well formed."""
    if binary:
        is_array = at < len(body) and head(body, at)[0] in (ARRAY, BIN)
        return after_value(body, at) if is_array else DECLINED
    if byte_at(body, at) != _OPEN_ARRAY:
        return DECLINED
    while 0 <= at < len(body):
        if body[at] == _CLOSE_ARRAY:
            return at + 1
        at = after_string(body, at) if body[at] == _QUOTE else at + 1
    return DECLINED


@kernel(reads("uint8"), BOOL, BOOL, BOOL, writes("int64"), short=True)
def _read_integers(array: Bytes, binary: bool, unsigned: bool, quoted: bool, out: Int64s) -> int:
    """How many. `out` has room for one in each byte. With `quoted`, JSON's may be strings."""
    if binary:
        _, count, at = head(array, 0)
        for item in range(count):
            out[item], at = _packed_integer(array, at, unsigned)
            if at == DECLINED:
                return DECLINED
        return count
    count, at = 0, after_spaces(array, 1)
    while count or at < len(array) - 1:
        quotes = int(quoted and byte_at(array, at) == _QUOTE)
        out[count], at = _written_integer(array, at + quotes, unsigned)
        if at == DECLINED or (quotes and byte_at(array, at) != _QUOTE):
            return DECLINED
        count, at = count + 1, after_spaces(array, at + quotes)
        if byte_at(array, at) != _COMMA:
            break
        at = after_spaces(array, at + 1)
    return count if at == len(array) - 1 else DECLINED


@inline
def read_bin(array: Bytes, binary: bool, out: Any) -> int:
    """Copies a bin's numbers, which aligns them, and gives how many."""
    if not binary:
        return DECLINED
    kind, length, start = head(array, 0)
    if kind != BIN or length % out.itemsize:
        return DECLINED
    copy_bytes(address_of(out), address_of(array) + start, length)
    return int(length // out.itemsize)


@kernel(reads("uint8"), BOOL, BOOL, writes("int64"), short=True)
def read_integer_keys(array: Bytes, binary: bool, unsigned: bool, words: Int64s) -> int:
    if binary and head(array, 0)[0] == BIN:
        return read_bin(array, binary, words)
    return _read_integers(array, binary, unsigned, True, words)


@kernel(reads("uint8"), BOOL, writes("int32"), short=True)
def read_lengths(array: Bytes, binary: bool, lengths: Any) -> int:
    if binary and head(array, 0)[0] == BIN:
        return read_bin(array, binary, lengths)
    wide = np.empty(len(array), np.int64)
    count = _read_integers(array, binary, True, False, wide)
    for bag in range(count):
        lengths[bag] = wide[bag]
        if lengths[bag] != wide[bag]:
            return DECLINED
    return count


@kernel(reads("uint8"), BOOL, INT, writes("int64"), short=True)
def read_string_keys(array: Bytes, binary: bool, most_bytes: int, words: Int64s) -> tuple[int, int]:
    """How many, and where in the array the text starts that their words refer to."""
    if binary:
        kind, count, start = head(array, 0)
        if kind != ARRAY:
            return DECLINED, 0
        outcome, count, _, _ = scan_packed(array[start:], most_bytes, words[:count])
    elif byte_at(array, after_spaces(array, 1)) not in (_QUOTE, _CLOSE_ARRAY):
        # The walk would pass unchecked over whatever comes before the first quote.
        return DECLINED, 0
    elif of_json.walk(array, 0, np.empty(0, np.uint8))[0] == DISTINCT:
        start = 1
        outcome, count, _, _ = scan_json(array[start:], most_bytes, words)
    else:
        return DECLINED, 0
    return count if outcome == READ else DECLINED, start
