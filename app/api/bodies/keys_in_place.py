"""String keys read where they lie in a request's array, with no Python object for each."""

from typing import NamedTuple

import numpy as np
from msgspec import Raw

from tpu.arrays import Bytes, Int64s
from tpu.engine.hashing import LENGTH_BITS
from tpu.engine.keys import Keys
from tpu.native import INT, inline, kernel, reads, writes

_ARRAY_16, _ARRAY_32, _FIXED_STRING, _STRING_8, _STRING_32 = 0xDC, 0xDD, 0xA0, 0xD9, 0xDB
_HEAD_BYTES = {_ARRAY_16: 3, _ARRAY_32: 5}
_COMMA, _QUOTE, _BACKSLASH, _SPACE, _OPEN_ARRAY, _UNICODE = b',"\\ [u'
_NOT_ASCII = 0x80
# A scan gives how it ended, the keys that it read, and where a long one starts and ends.
_Scan = tuple[int, int, int, int]
READ, _NEEDS_DECODING, _LONG = range(3)


class LongKey(NamedTuple):
    """The first that has too many bytes once it is decoded."""

    at: int
    encoded: Raw


def keys_in_place(raw: Raw, binary: bool, most_keys: int, most_bytes: int) -> Keys | LongKey | None:
    """None leaves the array to a decoder, as when its keys are not all plain ASCII strings.

    `raw` is well formed: the body that it came from has been decoded, or walked.
    """
    data = memoryview(raw)
    if not binary and data[0] == _OPEN_ARRAY:
        start, room, scan = 1, min(len(data) // len('"",'), most_keys), scan_json
    elif binary and (start := _HEAD_BYTES.get(data[0], 0)):
        room, scan = int.from_bytes(data[1:start], "big"), scan_packed
        if room > most_keys:
            return None
    else:
        return None
    words, text = np.empty(room, np.int64), np.frombuffer(data, np.uint8, offset=start)
    outcome, count, first, end = scan(text, most_bytes, words)
    if outcome == _LONG:
        return LongKey(count, Raw(text[first:end].data))
    return Keys(words[:count], text) if outcome == READ else None


@kernel(reads("uint8"), INT, writes("int64"))
def scan_packed(text: Bytes, most_bytes: int, words: Int64s) -> _Scan:
    at = bits = 0
    for key in range(len(words)):
        first, mark = at, int(text[at])
        if _FIXED_STRING <= mark < _FIXED_STRING + 32:
            at, length = at + 1, mark - _FIXED_STRING
        elif _STRING_8 <= mark <= _STRING_32:
            at, length = at + 1 + (1 << (mark - _STRING_8)), 0
            for byte in range(first + 1, at):
                length = length << 8 | int(text[byte])
        else:
            return _NEEDS_DECODING, key, 0, 0
        if length > most_bytes:
            return _LONG, key, first, at + length
        words[key] = at << LENGTH_BITS | length
        for byte in range(at, at + length):
            bits |= text[np.uint64(byte)]
        at += length
    return READ if bits < _NOT_ASCII else _NEEDS_DECODING, len(words), 0, 0


@inline
def _after_plain(text: Bytes, at: int) -> int:
    """A loop of its own: with escapes in it, each step would wait for the byte before."""
    while at < len(text):
        byte = text[np.uint64(at)]
        if (byte == _QUOTE) | (byte == _BACKSLASH) | (byte >= _NOT_ASCII):
            break
        at += 1
    return at


@inline
def _decodes_to_more(text: Bytes, at: int, end: int, most_bytes: int) -> bool:
    while at < end and most_bytes >= 0:
        if text[at] != _BACKSLASH:
            at, most_bytes = at + 1, most_bytes - 1
        elif text[at + 1] != _UNICODE:
            at, most_bytes = at + 2, most_bytes - 1
        else:
            code = 0
            for digit in range(at + 2, min(at + 6, end)):
                code = code << 4 | (text[digit] & 0xF) + 9 * (text[digit] >> 6)
            is_half_of_a_pair = 0xD800 <= code < 0xE000
            size = 1 if code < 0x80 else 2 if code < 0x800 or is_half_of_a_pair else 3
            at, most_bytes = at + 6, most_bytes - size
    return most_bytes < 0


@kernel(reads("uint8"), INT, writes("int64"))
def scan_json(text: Bytes, most_bytes: int, words: Int64s) -> _Scan:
    at, key, outcome, closing_bracket = 0, 0, READ, len(text) - 1
    while at < closing_bracket:
        first, byte, at = at, text[np.uint64(at)], at + 1
        if byte == _COMMA or byte <= _SPACE:
            continue
        if byte != _QUOTE or key == len(words):
            return _NEEDS_DECODING, key, 0, 0
        at = _after_plain(text, at)
        while at < closing_bracket and text[at] != _QUOTE:
            at, outcome = _after_plain(text, at + 1 + int(text[at] == _BACKSLASH)), _NEEDS_DECODING
        at, length = at + 1, at - first - 1
        if length > most_bytes and _decodes_to_more(text, first + 1, at - 1, most_bytes):
            return _LONG, key, first, at
        words[key] = (first + 1) << LENGTH_BITS | length
        key += 1
    return outcome, key, 0, 0
