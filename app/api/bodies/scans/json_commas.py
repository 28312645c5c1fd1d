"""Bounds the items of a JSON array or object where it lies, with no copy and no decoding."""

import numpy as np
from msgspec import Raw

from tpu.arrays import Bytes
from tpu.native import INT, kernel, reads

_COMMA, _QUOTE, _BACKSLASH = b',"\\'
_BLOCK_BYTES = 512


def has_commas(raw: Raw, count: int) -> bool:
    """Whether there are at least so many outside strings."""
    return len(raw) >= count and _has_commas(np.frombuffer(memoryview(raw), np.uint8), count)


@kernel(reads("uint8"), INT)
def _has_commas(text: Bytes, count: int) -> bool:
    in_string = escaped = False
    for first in range(0, len(text), _BLOCK_BYTES):
        block = text[first : first + _BLOCK_BYTES]
        commas = quotes = 0
        # This loop has no branch, so it vectorises. It is all that a run of numbers needs.
        for at in range(len(block)):
            commas += int(block[at] == _COMMA)
            quotes += int(block[at] == _QUOTE)
        if in_string or quotes:
            commas = 0
            for at in range(len(block)):
                byte = block[at]
                commas += int((byte == _COMMA) & (not in_string))
                in_string ^= (byte == _QUOTE) & (not escaped)
                escaped = (byte == _BACKSLASH) & (not escaped)
        if (count := count - commas) <= 0:
            return True
    return False
