"""Between pyarrow and NumPy, with no Python object made per element."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.formats.common.part import Arrow
from tpu.arrays import Bytes, Int64s


def as_numpy(array: Arrow) -> NDArray[Any]:
    converted: NDArray[Any] = array.to_numpy(zero_copy_only=False)
    return converted


def first_true(mask: Any) -> int | None:
    flags = mask if isinstance(mask, np.ndarray) else as_numpy(mask)
    return int(flags.argmax()) if flags.any() else None


def any_match(strings: Arrow, pattern: str) -> bool:
    """In long text, a regular expression finds a rare word far sooner than `match_substring`."""
    return bool(pc.any(pc.match_substring_regex(strings, pattern)).as_py())


def strings_from(text: Bytes, offsets: NDArray[np.integer[Any]]) -> Arrow:
    """Does not check that `text` is UTF-8."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def text_of(strings: Arrow) -> tuple[Bytes, Int64s]:
    """The bytes end to end, and each string's length."""
    wide = strings.cast(pa.large_binary())
    _, offset_buffer, text = wide.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(wide) + 1, 8 * wide.offset)
    return np.frombuffer(text or b"", np.uint8)[offsets[0] : offsets[-1]], np.diff(offsets)


def offsets_from(lengths: NDArray[np.integer[Any]]) -> Int64s:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def first_uncastable(array: Arrow, target: Arrow) -> int:
    """Where a cast that failed did so. pyarrow does not say, so this bisects."""
    low, high = 0, len(array)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            array[low:middle].cast(target)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low
