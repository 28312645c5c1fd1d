"""Arrays that lie raw in a file. Reads are copies, since mapped pages would count as ours."""

import os
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from app.formats.common.part import invalid_file
from tpu.arrays import Int64s
from tpu.engine.rows import PIECE_BYTES

_WINDOW_BYTES = 4 * PIECE_BYTES


@dataclass(frozen=True)
class FileArray:
    """A row-major array at a known place in a file."""

    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * (self.shape[1] if len(self.shape) > 1 else 1)

    @property
    def end(self) -> int:
        return self.offset + self.shape[0] * self.row_bytes

    def read(self, file: BinaryIO, start: int, count: int) -> NDArray[Any]:
        rows = np.empty((min(count, self.shape[0] - start), *self.shape[1:]), self.dtype)
        _fill(rows, file, self.offset + start * self.row_bytes)
        return rows

    def read_column_major(self, file: BinaryIO, start: int, count: int) -> NDArray[Any]:
        """As `read`, where the file holds one whole column after another."""
        rows, dim = self.shape
        count = min(count, rows - start)
        # Columns a power of two apart would share a few cache lines while they are transposed.
        columns = np.empty((dim, (count | 31) + 17), self.dtype)[:, :count]
        for at, column in enumerate(columns):
            _fill(column, file, self.offset + (at * rows + start) * self.dtype.itemsize)
        return columns.T

    def write(self, file: BinaryIO, start: int, rows: NDArray[Any]) -> None:
        file.seek(self.offset + start * self.row_bytes)
        file.write(np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data)
        file.flush()

    def scatter(self, file: BinaryIO, positions: Int64s, rows: NDArray[Any]) -> None:
        """Puts each row at its position, in a file that `reserve` has sized."""
        if len(positions) == 0:
            return
        if (np.diff(positions) == 1).all():
            self.write(file, int(positions[0]), rows)
            return
        # One window is mapped at a time, which bounds the pages that count as ours.
        window_rows = max(1, _WINDOW_BYTES // self.row_bytes)
        order = np.argsort(positions)
        for group in np.split(order, np.flatnonzero(np.diff(positions[order] // window_rows)) + 1):
            first, last = int(positions[group[0]]), int(positions[group[-1]])
            offset, shape = self.offset + first * self.row_bytes, (last - first + 1, self.shape[1])
            window = np.memmap(file, rows.dtype, "r+", offset, shape)
            window[positions[group] - first] = rows[group]


def _fill(array: NDArray[Any], file: BinaryIO, position: int) -> None:
    if os.preadv(file.fileno(), [array.reshape(-1).view(np.uint8).data], position) != array.nbytes:
        raise invalid_file("The file shrank while it was read. Import it once it is whole.")


def reserve(file: BinaryIO, size: int) -> None:
    """A full disk is an OSError here; under a memory map it would be SIGBUS."""
    file.flush()
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
    file.truncate(size)


def rows_per_piece(row_bytes: int) -> int:
    return max(1, PIECE_BYTES // row_bytes)
