"""Walks a JSON body, and cuts its arrays into runs of items."""

import numpy as np

from app.api.bodies.scans.walks import (
    DISTINCT,
    MALFORMED,
    MAY_REPEAT,
    MOST_DEPTH,
    MOST_NAMES,
    OUTLINE_FULL,
    TOO_DEEP,
    Cut,
    Walk,
    add_name,
    append,
    close_object,
    open_object,
)
from tpu.arrays import Bytes, Int64s
from tpu.native import INT, inline, kernel, reads, writes

_COMMA, _COLON, _QUOTE, _BACKSLASH, _SPACE, _TAB, _LINE_FEED, _RETURN = b',:"\\ \t\n\r'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_MINUS, _PLUS, _POINT, _ZERO, _NINE, _SMALL_E, _LARGE_E = b"-+.09eE"
_TRUE, _FALSE, _NULL = (np.frombuffer(word, np.uint8) for word in (b"true", b"false", b"null"))
_UNICODE = ord("u")
_IS_ESCAPE = np.isin(np.arange(256), list(b'"\\/bfnrtu'))
_IS_HEX = np.isin(np.arange(256), list(b"0123456789abcdefABCDEF"))
_VALUE, _NAME, _COLON_NEXT, _COMMA_NEXT = range(4)
_DIGITS, _BLOCK_BYTES = 12, 128


@inline
def byte_at(text: Bytes, at: int) -> int:
    return int(text[np.uint64(at)]) if at < len(text) else 0


@inline
def after_spaces(text: Bytes, at: int) -> int:
    byte = byte_at(text, at)
    while byte <= _SPACE and byte in (_SPACE, _LINE_FEED, _TAB, _RETURN):
        at += 1
        byte = byte_at(text, at)
    return at


# Each of these gives the place after its token or, for a fault, the complement of that one's place.
@inline
def after_string(text: Bytes, at: int) -> int:
    """UTF-8 and surrogate pairs are the decoder's to check."""
    at += 1
    while True:
        byte = byte_at(text, at)
        if byte == _QUOTE:
            return at + 1
        if byte < _SPACE:
            return ~at
        if byte == _BACKSLASH:
            at += 1
            if not _IS_ESCAPE[byte_at(text, at)]:
                return ~at
            for digit in range(at + 1, at + 5 if byte_at(text, at) == _UNICODE else at):
                if not _IS_HEX[byte_at(text, digit)]:
                    return ~digit
        at += 1


@inline
def _after_digits(text: Bytes, first: int) -> int:
    at = first
    while _ZERO <= byte_at(text, at) <= _NINE:
        at += 1
    return at if at > first else ~at


@inline
def _after_number(text: Bytes, at: int) -> int:
    at += int(byte_at(text, at) == _MINUS)
    at = at + 1 if byte_at(text, at) == _ZERO else _after_digits(text, at)
    if at >= 0 and byte_at(text, at) == _POINT:
        at = _after_digits(text, at + 1)
    if at >= 0 and byte_at(text, at) in (_SMALL_E, _LARGE_E):
        at = _after_digits(text, at + 1 + int(byte_at(text, at + 1) in (_MINUS, _PLUS)))
    return at


@inline
def _after_word(text: Bytes, at: int, word: Bytes) -> int:
    for place in range(len(word)):
        if byte_at(text, at + place) != word[place]:
            return ~(at + place)
    return at + len(word)


@inline
def _after_scalar(text: Bytes, at: int) -> int:
    byte = byte_at(text, at)
    if byte == _QUOTE:
        return after_string(text, at)
    if byte <= _NINE:
        return _after_number(text, at)
    if byte == _TRUE[0]:
        return _after_word(text, at, _TRUE)
    if byte == _FALSE[0]:
        return _after_word(text, at, _FALSE)
    return _after_word(text, at, _NULL)


@inline
def _after_numbers(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Passes quickly over items with no quote or bracket, unchecked, to just after a comma.

    Gives that place, which is before `stop`, and how many it passed.
    """
    count = 0
    while at + _BLOCK_BYTES <= min(stop, len(text)):
        commas = others = np.uint8(0)
        # No branch and one-byte sums, so it vectorises. A brace is a bracket with one more bit.
        for place in range(_BLOCK_BYTES):
            byte = text[np.uint64(at + place)]
            folded = np.uint8(byte | _SPACE)
            is_other = (byte == _QUOTE) | (folded == _OPEN_OBJECT) | (folded == _CLOSE_OBJECT)
            commas, others = np.uint8(commas + (byte == _COMMA)), np.uint8(others + is_other)
        if others or not commas:
            break
        at, count = at + _BLOCK_BYTES, count + int(commas)
    while count and text[at - 1] != _COMMA:
        at -= 1
    return at, count


@inline
def _append_span(outline: Bytes, size: int, start: int, end: int) -> int:
    last = size + 2 * _DIGITS + 2
    if last < len(outline):
        outline[size], outline[size + _DIGITS + 1], outline[last] = (
            _OPEN_ARRAY,
            _COMMA,
            _CLOSE_ARRAY,
        )
        for digit in range(_DIGITS):
            outline[size + _DIGITS - digit] = _ZERO + start % 10 if start or not digit else _SPACE
            outline[last - 1 - digit] = _ZERO + end % 10 if end else _SPACE
            start, end = start // 10, end // 10
    return last + 1


@kernel(reads("uint8"), INT, writes("uint8"))
def walk(text: Bytes, kept_depth: int, outline: Bytes) -> Walk:
    """The outline keeps an array that has fewer than `kept_depth` containers around it.

    With no room for an outline it only looks for repeats, in a body that is well formed.
    """
    scratch = np.empty(MOST_DEPTH + MOST_NAMES, np.int64)
    closers, names = scratch[:MOST_DEPTH], scratch[MOST_DEPTH:]
    at = depth = size = height = array_start = 0
    array_depth = -1  # Of the array that is being left out, if one is.
    expected, may_close = _VALUE, False
    while depth or expected != _COMMA_NEXT:
        start = after_spaces(text, at)
        at, byte = start + 1, byte_at(text, start)
        if (may_close or expected == _COMMA_NEXT) and byte == closers[depth - 1]:
            depth, expected = depth - 1, _COMMA_NEXT
            if array_depth < 0 and byte == _CLOSE_OBJECT:
                height = close_object(names, height)
        elif expected == _COMMA_NEXT and byte == _COMMA:
            expected = _NAME if closers[depth - 1] == _CLOSE_OBJECT else _VALUE
        elif expected == _VALUE and byte in (_OPEN_OBJECT, _OPEN_ARRAY):
            if depth == MOST_DEPTH:
                return TOO_DEEP, start, size
            if byte == _OPEN_OBJECT:
                closers[depth], expected = _CLOSE_OBJECT, _NAME
                height = open_object(names, height) if array_depth < 0 else height
            else:
                closers[depth] = _CLOSE_ARRAY
                if not len(outline):
                    at = _after_numbers(text, at, len(text))[0]
                if array_depth < 0 and depth >= kept_depth:
                    array_depth, array_start = depth, start
            depth += 1
        elif expected == _VALUE:
            at, expected = _after_scalar(text, start), _COMMA_NEXT
        elif expected == _NAME and byte == _QUOTE:
            at, expected = after_string(text, start), _COLON_NEXT
            if array_depth < 0 and at >= 0:
                height = add_name(names, height, text, start, at)
        elif expected == _COLON_NEXT and byte == _COLON:
            expected = _VALUE
        else:
            at = ~start
        if at < 0:
            return MALFORMED, ~at, size
        may_close = byte in (_OPEN_OBJECT, _OPEN_ARRAY)
        if array_depth < 0:
            size = append(outline, size, text, start, at)
        elif array_depth == depth:
            size, array_depth = _append_span(outline, size, array_start, at), -1
        if 0 < len(outline) < size:
            return OUTLINE_FULL, start, size
    at = after_spaces(text, at)
    if at < len(text):
        return MALFORMED, at, size
    return MAY_REPEAT if height < 0 else DISTINCT, at, size


@inline
def _after_item(text: Bytes, at: int) -> int:
    depth = 0
    while at < len(text):
        byte = byte_at(text, at)
        if byte == _QUOTE:
            at = abs(after_string(text, at))
            continue
        if not depth and (byte in (_COMMA, _CLOSE_ARRAY) or byte <= _SPACE):
            break
        depth += int(byte in (_OPEN_ARRAY, _OPEN_OBJECT)) - int(
            byte in (_CLOSE_ARRAY, _CLOSE_OBJECT)
        )
        at += 1
    return at


@kernel(reads("uint8"), INT, INT)
def cut(array: Bytes, at: int, most_bytes: int) -> Cut:
    """As many items of a well-formed array as fit, and at least one if any is left."""
    start = after_spaces(array, max(at, 1))
    at, count = _after_numbers(array, start, start + most_bytes)
    end, at = at - int(count > 0), after_spaces(array, at)
    while at < len(array) - 1:
        after = _after_item(array, at)
        if count and after - start > most_bytes:
            break
        end, count = after, count + 1
        at = after_spaces(array, after_spaces(array, after) + 1)
    return start, end, count, at


@kernel(reads("uint8"))
def is_nested(value: Bytes) -> bool:
    return (
        byte_at(value, 0) == _OPEN_ARRAY and byte_at(value, after_spaces(value, 1)) == _OPEN_ARRAY
    )


@kernel(reads("uint8"), reads("int64"), writes("uint8"))
def flatten(array: Bytes, shape: Int64s, flat: Bytes) -> bool:
    """Copies a well-formed array, with spaces for its inner brackets, if it has this shape."""
    items = np.zeros(len(shape), np.int64)
    at = depth = 0
    while at < len(array):
        byte, end = byte_at(array, at), at + 1
        flat[at] = _COMMA if byte == _COMMA else _SPACE
        if byte == _CLOSE_ARRAY:
            depth -= 1
            if items[depth] != shape[depth]:
                return False
        elif byte != _COMMA and byte > _SPACE:
            if (byte == _OPEN_ARRAY) != (depth < len(shape)):
                return False
            items[depth - 1] += int(depth > 0)
            if byte == _OPEN_ARRAY:
                items[depth], depth = 0, depth + 1
            else:
                end = _after_item(array, at)
                append(flat, at, array, at, end)
        at = end
    flat[0], flat[-1] = _OPEN_ARRAY, _CLOSE_ARRAY
    return True
