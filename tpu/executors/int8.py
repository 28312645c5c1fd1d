"""`int8` rows: `dim` unsigned codes, then a float32 scale and offset.

A value is code * scale + offset. A row is *extreme* if a kernel would get that wrong: the product
alone may overflow float32, or XLA would take a subnormal scale or offset as zero. Only this module
decodes such a row.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpu.arrays import Bytes, Floats, Int64s
from tpu.native import address_of, inline, kernel, load_float, reads, writes

TRAILER_BYTES = 8

_TOP_CODE = 255
_FLOAT32 = np.finfo(np.float32)
_SMALLEST_NORMAL = _FLOAT32.tiny
_WIDE_SCALE = np.float32(2.0**120)
# Beside a larger scale, a subnormal offset is lost in rounding anyway.
_FINE_SCALE = np.float32(2.0**-100)
# Rounding may take a decoded value this far up, and it is still finite.
_HIGHEST = float(_FLOAT32.max) * (1 - 2**-21)


def encode(values: Floats) -> Bytes:
    low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
    scale = (high - low) / np.float32(_TOP_CODE)
    codes = _codes(values, scale, low)
    extreme = (scale < _SMALLEST_NORMAL) & (high > low) | (scale > _WIDE_SCALE) | (high > _HIGHEST)
    if extreme.any():
        rows = extreme[:, 0]
        scale[rows] = _extreme_scale(low[rows], high[rows])
        codes[rows] = _codes(values[rows].astype(np.float64), scale[rows], low[rows])
    return np.concatenate([codes, scale.view(np.uint8), low.view(np.uint8)], axis=1)


def _codes(values: NDArray[np.floating[Any]], scale: Floats, offset: Floats) -> Bytes:
    steps = (values - offset) / np.where(scale > 0, scale, np.float32(1))
    codes: Bytes = np.rint(steps).clip(0, _TOP_CODE).astype(np.uint8)
    return codes


def _extreme_scale(low: Floats, high: Floats) -> Floats:
    """For a range that float32 cannot hold, or cannot divide finely."""
    span = (np.minimum(high.astype(np.float64), _HIGHEST) - low).clip(0)
    # A subnormal scale has few digits. Rounded down, it would fall short of the row's top.
    unit = float(_FLOAT32.smallest_subnormal)
    scale = np.ceil(span / _TOP_CODE / unit) * unit
    return np.where(np.isfinite(high), scale, np.nan).astype(np.float32)


@inline
def _trailer(stored: Bytes, row: int) -> tuple[np.float32, np.float32]:
    address = address_of(stored) + (row + 1) * stored.shape[1] - TRAILER_BYTES
    return load_float(address), load_float(address + 4)


@inline
def _decode_row(stored: Bytes, row: int, values: Floats, into: int) -> None:
    scale, offset = _trailer(stored, row)
    factor = np.float32(2 if abs(scale) > _WIDE_SCALE else 1)
    scale, offset = scale / factor, offset / factor
    for column in range(values.shape[1]):
        values[into, column] = (np.float32(stored[row, column]) * scale + offset) * factor


@kernel(reads("uint8", 2), writes("float32", 2))
def decode(stored: Bytes, values: Floats) -> None:
    for row in range(len(stored)):
        _decode_row(stored, row, values, row)


@kernel(reads("uint8", 2), reads("int64"), reads("int64"), reads("float32"), writes("float32", 2))
def add_rows(stored: Bytes, rows: Int64s, bags: Int64s, weights: Floats, sums: Floats) -> None:
    values = np.empty((1, sums.shape[1]), np.float32)
    for at in range(len(rows)):
        _decode_row(stored, rows[at], values, 0)
        for column in range(sums.shape[1]):
            sums[bags[at], column] += weights[at] * values[0, column]


@kernel(reads("uint8", 2), writes("float32"))
def bound_magnitudes(stored: Bytes, bounds: Floats) -> None:
    for row in range(len(stored)):
        scale, offset = _trailer(stored, row)
        bounds[row] = max(abs(offset), abs(np.float32(_TOP_CODE) * scale + offset))
        subnormal = 0 < abs(scale) < _SMALLEST_NORMAL or 0 < abs(offset) < _SMALLEST_NORMAL
        if abs(scale) > _WIDE_SCALE or (subnormal and abs(scale) < _FINE_SCALE):
            bounds[row] = np.inf
