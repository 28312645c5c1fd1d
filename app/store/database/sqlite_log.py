"""Tells a damaged write-ahead log from one whose last commit a crash tore.

SQLite stops at the first frame that fails its checksum, and drops the rest without a word. The
layout is described at the top of SQLite's `wal.c`.
"""

from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Words: TypeAlias = NDArray[np.uint32]

_HEADER_WORDS, _FRAME_HEADER_WORDS = 8, 6


def damaged_from(log: Path) -> int | None:
    """The offset at which SQLite would stop, if that would drop a commit that was synced."""
    words = np.fromfile(log, ">u4")
    if len(words) <= _HEADER_WORDS:
        return None
    header, big_endian = words[:_HEADER_WORDS], bool(words[0] & 1)
    if (_checksums(header[None, :6], np.zeros((1, 2), np.uint32), big_endian) != header[6:]).any():
        return 0
    width = _FRAME_HEADER_WORDS + int(header[2]) // 4
    count = (len(words) - _HEADER_WORDS) // width
    frames = words[_HEADER_WORDS:][: count * width].reshape(count, width)
    ends_commit, salts, stored = frames[:, 1] > 0, frames[:, 2:4], frames[:, 4:6]
    summed = np.delete(frames, slice(2, _FRAME_HEADER_WORDS), axis=1)
    computed = _checksums(summed, np.vstack([header[6:], stored])[:-1], big_endian)
    sound = ((computed == stored) & (salts == header[4:6])).all(axis=1)
    if sound.all():
        return None
    stop = int(sound.argmin())
    # A frame is only chained to a commit once that has been synced.
    if (ends_commit[stop:-1] & sound[stop + 1 :]).any():
        return 4 * (_HEADER_WORDS + stop * width)
    return None


def _checksums(rows: Words, starts: Words, big_endian: bool) -> Words:
    """Of all rows at once: each frame holds the checksum that the next starts from."""
    columns = (rows if big_endian else rows.byteswap()).T.astype(np.uint32, order="C")
    first, second = starts.T.astype(np.uint32, order="C")
    for even, odd in zip(columns[::2], columns[1::2], strict=True):
        first += even + second
        second += odd + first
    return np.column_stack([first, second])
