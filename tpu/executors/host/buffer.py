"""Rows in host RAM, in segments, so that a table grows without ever being copied."""

from collections.abc import Iterator

import numpy as np

from tpu.arrays import Int64s, Stored
from tpu.executors.interface import Buffer
from tpu.executors.pages import HUGE_PAGE_BYTES, map_pages
from tpu.executors.row_format import RowFormat

_SEGMENT_BYTES = 64 << 20

SHIFT, ROW_BYTES, FIRST_SEGMENT = 0, 1, 2
# The words of `Buffer.direct`.
READER, LAYOUT, LAYOUT_WORDS, DTYPE, DIM, HAS_EXTREME_ROWS, DIRECT_WORDS = range(7)


def layout_of_block(block: Stored) -> Int64s:
    """As if this contiguous array, which the caller keeps alive, were a buffer of one segment."""
    return np.array([31, block.shape[1] * block.itemsize, block.ctypes.data], np.int64)


class HostBuffer(Buffer):
    """A segment is address space only: the kernel supplies a page when it is first written."""

    direct: Int64s

    def __init__(self, row_format: RowFormat) -> None:
        super().__init__(row_format)
        self.direct = np.zeros(DIRECT_WORDS, np.int64)
        self._shift = (_SEGMENT_BYTES // row_format.row_bytes).bit_length() - 1
        self._segments: list[Stored] = []
        self.layout = self._lay_out()
        """What kernels need to find a row: `SHIFT`, `ROW_BYTES`, then each segment's address."""

    def map_rows(self, rows: int) -> None:
        while len(self._segments) << self._shift < rows:
            self._segments.append(self._map_segment())
            self.layout = self._lay_out()

    def unmap(self) -> None:
        self._segments.clear()
        self.layout = self._lay_out()

    def blocks(self, rows: int, most: int) -> Iterator[tuple[int, Stored]]:
        """Views of the first `rows` rows, `most` at a time, each with its first slot."""
        for number, segment in enumerate(self._segments):
            first = number << self._shift
            used = segment[: max(0, rows - first)]
            for start in range(0, len(used), most):
                yield first + start, used[start : start + most]

    def _lay_out(self) -> Int64s:
        # Kernels prefetch slot 0 in place of no row, in a buffer without segments too.
        addresses = [segment.ctypes.data for segment in self._segments] or [0]
        layout = np.array([self._shift, self.format.row_bytes, *addresses], np.int64)
        # In one step, and while the old layout is still alive.
        self.direct[LAYOUT : LAYOUT_WORDS + 1] = layout.ctypes.data, len(layout)
        return layout

    def _map_segment(self) -> Stored:
        # A huge page would cost a tiny table 2 MiB.
        memory = map_pages(_SEGMENT_BYTES, 0 if self._segments else HUGE_PAGE_BYTES)
        elements = np.frombuffer(memory, self.format.element, self.format.width << self._shift)
        return elements.reshape(-1, self.format.width)
