"""Finds the least recently written rows, for expiry and eviction."""

import numpy as np

from tpu.arrays import Int64s, Slots
from tpu.engine.key_index import HashIndex

_SHARE_OF_TABLE = 8


class WriteOrder:
    """Remembers the oldest eighth of a table, oldest first, and costs writes nothing.

    Every write is stamped later than all before it. So a remembered row whose time still matches
    is older than any row that is not remembered. One pass over the table serves until an eighth
    of it has been removed or rewritten, which makes the cost follow those rows.
    """

    def __init__(self, index: HashIndex) -> None:
        self.loaded_at = 0
        """When an import or a restore made the table. For expiry, no row is older than this."""
        self._index = index
        self._slots: Slots = np.empty(0, np.int32)
        self._times: Int64s = np.empty(0, np.int64)

    def oldest(self, count: int, before: int | None = None) -> Slots:
        """Up to `count` live slots, oldest first; with `before`, only those written before it."""
        if before is not None and before <= self.loaded_at:
            return np.empty(0, np.int32)
        count = min(count, self._index.count)
        window = count if before is None else min(count, 256)
        while True:
            slots, times = self._front(window)
            if before is None:
                return slots
            due = int(times.searchsorted(before))
            if due < window or window == count:
                return slots[:due]
            window = min(count, 4 * window)

    def _front(self, count: int) -> tuple[Slots, Int64s]:
        window = count
        while True:
            slots, times = self._slots[:window], self._times[:window]
            current = self._index.times[slots] == times
            kept = int(current.sum())
            # Slide the current entries up against the rest, and forget the stale ones.
            stale = len(slots) - kept
            slots[stale:], times[stale:] = slots[current], times[current]
            self._slots, self._times = self._slots[stale:], self._times[stale:]
            if kept >= count:
                return self._slots[:count].copy(), self._times[:count].copy()
            if kept == len(self._slots):
                self._scan(count)
            window *= 2

    def _scan(self, at_least: int) -> None:
        slots = np.flatnonzero(self._index.live()).astype(np.int32)
        times = self._index.times[slots]
        count = min(len(slots), at_least + self._index.end // _SHARE_OF_TABLE)
        chosen = times.argpartition(count - 1)[:count]
        chosen = chosen[times[chosen].argsort()]
        self._slots, self._times = slots[chosen], times[chosen]
