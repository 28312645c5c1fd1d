"""How rows lie in a chip's memory: 32-bit words, packed into lines at least 128 wide.

Slot `s` is row `s // chips` of chip `s % chips`, so growth moves no row between chips. A row is
padded with zeros to its stride: a power of two up to 128 words, else a multiple of 128. The
scale and offset of `int8` rows are a second array, so that they do not double the stride.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tpu.arrays import Floats, Stored
from tpu.executors import int8
from tpu.executors.row_format import Dtype, RowFormat
from tpu.runtime.program import Operand

Words: TypeAlias = NDArray[np.uint32]

LANES = 128
WORD_BYTES = 4
_LINES_PER_TILE = 8
_BLANK_ROWS = 64
_FIRST_RUNG_WORDS = 1 << 16


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def _stride(words: int) -> int:
    return 1 << (words - 1).bit_length() if words <= LANES else ceil_div(words, LANES) * LANES


@dataclass(frozen=True)
class Layout:
    """All that programs know of a row format. Formats that differ only in padding share one."""

    dtype: Dtype
    stride: int

    @staticmethod
    def of(row_format: RowFormat) -> "Layout":
        words = ceil_div(row_format.dim * row_format.element.itemsize, WORD_BYTES)
        return Layout(row_format.dtype, _stride(words))

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """A row's words in each of the table's arrays."""
        if self.dtype == "int8":
            return self.stride, int8.TRAILER_BYTES // WORD_BYTES
        return (self.stride,)

    @cached_property
    def row_words(self) -> int:
        return sum(self.strides)

    @cached_property
    def planes(self) -> int:
        """Numbers in a word. Plane `p` is the `p`-th number of every word."""
        return WORD_BYTES // RowFormat(self.dtype, 1).element.itemsize

    @cached_property
    def columns(self) -> int:
        """A decoded row's numbers, padding included, one plane after another."""
        return self.stride * self.planes

    def scaled(self, buckets: Sequence[int]) -> tuple[int, ...]:
        """Buckets for rows of this width, so that a bucket's memory does not grow with `dim`."""
        shift = (ceil_div(self.columns, LANES) - 1).bit_length()
        return tuple(sorted({max(1, bucket >> shift) for bucket in buckets}))


@dataclass(frozen=True)
class Shard:
    """One chip's share of a buffer: `rows` rows, then some that stay blank.

    Reading row `rows` for padding and for other chips' slots spares the kernels a mask.
    """

    layout: Layout
    rows: int

    def operands(self, *, donated: bool = False) -> list[Operand]:
        rows = self.rows + (_BLANK_ROWS if self.layout.stride < LANES else 1)
        operands = []
        for stride in self.layout.strides:
            width = max(stride, LANES)
            lines = ceil_div(rows * stride, width * _LINES_PER_TILE) * _LINES_PER_TILE
            operands.append(Operand((lines, width), "uint32", sharded=True, donated=donated))
        return operands

    @property
    def nbytes(self) -> int:
        return sum(each.shape[0] * each.shape[1] for each in self.operands()) * WORD_BYTES


def rung_for(rows: int, dim: int) -> int:
    """The rows a chip is given when it needs `rows`, from one ladder.

    In float32 the rungs are about 256 KiB, then fourfold to 16 MiB, twofold to 256 MiB, and four
    to an octave from there: small tables share programs, and large ones waste under a quarter.
    """
    first = max(_LINES_PER_TILE, _FIRST_RUNG_WORDS >> (dim - 1).bit_length())
    rung = first
    while rung < rows:
        if rung < first * 64:
            rung *= 4
        elif rung < first * 1024:
            rung *= 2
        else:
            rung += 1 << (rung.bit_length() - 3)
    return rung


def to_words(row_format: RowFormat, layout: Layout, rows: Stored) -> Words:
    """Stored rows as `[rows, row_words]`."""
    raw = np.ascontiguousarray(rows).view(np.uint8)
    if row_format.row_bytes == layout.row_words * WORD_BYTES:
        return raw.view(np.uint32)
    values = row_format.dim * row_format.element.itemsize
    padded = np.zeros((len(rows), layout.row_words * WORD_BYTES), np.uint8)
    padded[:, :values] = raw[:, :values]
    padded[:, layout.stride * WORD_BYTES :] = raw[:, values:]
    return padded.view(np.uint32)


def from_words(row_format: RowFormat, layout: Layout, words: Words) -> Stored:
    if row_format.row_bytes == layout.row_words * WORD_BYTES:
        return words.view(row_format.element)
    elements = words.view(row_format.element)
    return np.concatenate([elements[:, : row_format.dim], elements[:, layout.columns :]], axis=1)


def to_planes(layout: Layout, values: Floats) -> Floats:
    """`[rows, dim]` as `[rows, columns]`, in the order in which a chip decodes a row."""
    padded = np.zeros((len(values), layout.columns), np.float32)
    padded[:, : values.shape[1]] = values
    by_word = padded.reshape(len(values), layout.stride, layout.planes)
    return by_word.transpose(0, 2, 1).reshape(padded.shape)


def from_planes(layout: Layout, planes: Floats, dim: int) -> Floats:
    if layout.planes == 1:
        return np.ascontiguousarray(planes[:, :dim])
    values = np.empty((len(planes), dim), np.float32)
    for plane in range(layout.planes):
        columns = values[:, plane :: layout.planes]
        columns[:] = planes[:, plane * layout.stride :][:, : columns.shape[1]]
    return values
