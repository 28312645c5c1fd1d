"""What the walks through a JSON and a MessagePack body share.

A walk checks that a body is well formed, notices a name that may be repeated, and can write the
body's outline: the same body, with `[start, end]` in place of each array's bytes.
"""

from typing import TypeAlias

import numpy as np

from tpu.arrays import Bytes, Int64s
from tpu.native import inline

Walk: TypeAlias = tuple[int, int, int]
"""How it ended, the byte that it reached, and the outline's length."""
Cut: TypeAlias = tuple[int, int, int, int]
"""Where a run of an array's items starts and ends, their number, and where the next one is."""

DISTINCT, MAY_REPEAT, MALFORMED, TOO_DEEP, OUTLINE_FULL, TOO_WIDE = range(6)
MOST_DEPTH = 512
MOST_NAMES = 4096
NO_OUTLINE = np.empty(0, np.uint8)

# The names of the open objects are a stack of hashes, with a mark where each object starts.
# Once a name may be repeated, the stack's height stays negative.
_MARK, _UNSURE = 0, -1
_BACKSLASH = ord("\\")


@inline
def open_object(names: Int64s, height: int) -> int:
    if not 0 <= height < len(names):
        return _UNSURE
    names[height] = _MARK
    return height + 1


@inline
def close_object(names: Int64s, height: int) -> int:
    while height > 0 and names[height - 1] != _MARK:
        height -= 1
    return height - 1


@inline
def add_name(names: Int64s, height: int, text: Bytes, start: int, end: int) -> int:
    if not 0 <= height < len(names):
        return _UNSURE
    hashed = end - start
    for at in range(start, end):
        if text[at] == _BACKSLASH:  # An escape is another spelling of some name.
            return _UNSURE
        hashed = (hashed ^ int(text[at])) * 0x100000001B3
    hashed, earlier = hashed << 1 | 1, height - 1
    while names[earlier] != _MARK:
        if names[earlier] == hashed:
            return _UNSURE
        earlier -= 1
    names[height] = hashed
    return height + 1


@inline
def append(outline: Bytes, size: int, text: Bytes, start: int, end: int) -> int:
    """Gives the new length, even where that is more than fits."""
    if size + end - start <= len(outline):
        for at in range(end - start):
            outline[size + at] = text[start + at]
    return size + end - start
