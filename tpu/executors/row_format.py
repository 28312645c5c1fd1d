"""How a row of numbers is stored, the same on every executor and on disk."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from tpu.arrays import Floats, Stored
from tpu.executors import int8
from tpu.native import FEW_BYTES, inline, kernel, reads, short_if_small, writes

Dtype: TypeAlias = Literal["float32", "bfloat16", "float16", "int8"]

_ELEMENTS = {"float32": np.float32, "bfloat16": np.uint16, "float16": np.float16, "int8": np.uint8}


@dataclass(frozen=True)
class RowFormat:
    """Stored rows are a C-contiguous array `[rows, width]` of `element`.

    `bfloat16` is kept as its uint16 bits, and `int8` as its module says.
    """

    dtype: Dtype
    dim: int

    @cached_property
    def element(self) -> np.dtype[Any]:
        return np.dtype(_ELEMENTS[self.dtype])

    @cached_property
    def width(self) -> int:
        return self.dim + int8.TRAILER_BYTES if self.dtype == "int8" else self.dim

    @cached_property
    def row_bytes(self) -> int:
        return self.width * self.element.itemsize

    def encode(self, values: Floats) -> Stored:
        """Rounds to nearest. What the type cannot hold decodes to a value that is not finite."""
        if self.dtype == "float32":
            return values
        with np.errstate(all="ignore"):
            if self.dtype == "int8":
                return int8.encode(values)
            if self.dtype == "float16":
                return values.astype(np.float16)
            return values.astype(ml_dtypes.bfloat16).view(np.uint16)

    def decode(self, stored: Stored) -> Floats:
        if self.dtype == "float32":
            return stored
        if self.dtype == "float16":
            return stored.astype(np.float32)
        if self.dtype == "bfloat16":
            return np.asarray(stored.view(ml_dtypes.bfloat16), np.float32)
        values = np.empty((len(stored), self.dim), np.float32)
        int8.decode(np.ascontiguousarray(stored), values)
        return values

    def magnitudes(self, stored: Stored) -> Floats:
        """A bound on each row's absolute values, which is infinite for an extreme `int8` row."""
        stored = np.ascontiguousarray(stored)
        if self.dtype == "int8":
            bounds = np.empty(len(stored), np.float32)
            int8.bound_magnitudes(stored, bounds)
            return bounds
        largest = np.empty(len(stored), self.element)
        if self.dtype == "float32":
            _largest_of_floats(stored.view(np.int32), largest.view(np.int32))
        else:
            _largest_of_halves(stored.view(np.int16), largest.view(np.int16))
        return self.decode(largest)


@inline
def _largest(bits: Stored, largest: Stored, all_but_sign: int) -> None:
    """Without their signs, floats sort as their bits do, and a loop over those vectorises."""
    for row in range(len(bits)):
        most = np.int32(0)
        for column in range(bits.shape[1]):
            most = max(most, np.int32(bits[row, column] & all_but_sign))
        largest[row] = most


@kernel(reads("int32", 2), writes("int32"))
def _largest_of_words(bits: Stored, largest: Stored) -> None:
    _largest(bits, largest, 0x7FFFFFFF)


@kernel(reads("int16", 2), writes("int16"))
def _largest_of_halves(bits: Stored, largest: Stored) -> None:
    _largest(bits, largest, 0x7FFF)


_largest_of_floats = short_if_small(_largest_of_words, 0, FEW_BYTES // 4)
