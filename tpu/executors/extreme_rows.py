"""Pools the `int8` rows that executors' kernels cannot decode, at no cost to other tables."""

from typing import Any

import numpy as np

from tpu.arrays import Floats, Mask, Slots, Stored
from tpu.executors import int8
from tpu.executors.interface import Buffer, BufferType, Gather, Pool, Read


def note_extreme_rows(buffer: Buffer, slots: Slots, rows: Stored) -> None:
    """Call it for every write."""
    if buffer.format.dtype != "int8":
        return
    extreme = np.isinf(buffer.format.magnitudes(rows))
    if buffer.extreme is None:
        if not extreme.any():
            return
        buffer.extreme = np.zeros(0, np.bool_)
    # One more stays false, and stands for no row and for room that is reserved later.
    if (more := buffer.capacity + 1 - len(buffer.extreme)) > 0:
        buffer.extreme = np.pad(buffer.extreme, (0, more))
    buffer.extreme[slots] = extreme


class SplitPool:
    """A pool as two reads: the `rest` of it, and a `gather` of its extreme rows."""

    def __init__(self, pool: Pool[BufferType], extreme: Mask) -> None:
        buffer, slots, lengths, weights = pool
        distinct, self._rows = np.unique(slots[extreme], return_inverse=True)
        self._bags = lengths.cumsum().searchsorted(extreme.nonzero()[0], side="right")
        self._weights = (
            np.ones(len(self._bags), np.float32) if weights is None else weights[extreme]
        )
        self.rest: Pool[Any] = pool._replace(slots=np.where(extreme, np.int32(-1), slots))
        self.gather: Gather[Any] = Gather(buffer, distinct)

    @staticmethod
    def of(read: Read[BufferType]) -> "SplitPool | None":
        """None for a read that needs no splitting."""
        marks = read.buffer.extreme
        if marks is None or isinstance(read, Gather):
            return None
        extreme = marks[read.slots.clip(-1, len(marks) - 1)]
        return SplitPool(read, extreme) if extreme.any() else None

    def joined(self, of_rest: Floats, gathered: Stored) -> Floats:
        sums = of_rest.copy()
        int8.add_rows(gathered, self._rows, self._bags, self._weights, sums)
        return sums
