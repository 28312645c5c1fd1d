"""Which of a table's rows a search may give: those whose keys pass its filters."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from tpu.arrays import Mask, Slots
from tpu.engine.key_index import DenseIndex, KeyIndex
from tpu.engine.keys import KeyType
from tpu.native import BOOL, kernel, reads, writes

_KEYS_AT_ONCE = 1 << 16
_COMBINATIONS_KEPT = 4

_Editions: TypeAlias = frozenset[int]


class Selection:
    """Live slots below `end`, as a mask and as an ascending list. Either gives the other."""

    def __init__(self, count: int, end: int) -> None:
        self.count, self.end = count, end

    @classmethod
    def marked(cls, mask: Mask) -> Self:
        selection = cls(int(np.count_nonzero(mask)), len(mask))
        selection.mask = mask
        return selection

    @classmethod
    def listed(cls, slots: Slots, end: int) -> Self:
        selection = cls(len(slots), end)
        selection.slots = slots
        return selection

    @cached_property
    def mask(self) -> Mask:
        mask = np.zeros(self.end, np.bool_)
        mask[self.slots] = True
        return mask

    @cached_property
    def slots(self) -> Slots:
        return np.flatnonzero(self.mask).astype(np.int32)


@dataclass(frozen=True)
class KeySet:
    index: KeyIndex
    key_type: KeyType


class Selections:
    """One table's, kept until it or a filter gains or loses a key. Training alters neither.

    What it keeps for one filter is smaller than that filter's own keys, and goes with them.
    """

    def __init__(self, own: KeySet) -> None:
        self._own = own
        self._lock = threading.Lock()
        self._edition = own.index.edition
        self._shared = WeakKeyDictionary[KeyIndex, tuple[int, Slots]]()
        self._combined: dict[tuple[_Editions, _Editions], Selection] = {}

    def select(self, within: Sequence[KeySet], without: Sequence[KeySet]) -> Selection:
        """None of the tables may be written meanwhile."""
        index = self._own.index
        if not within and not without:
            return Selection.marked(index.live())
        editions = _editions(within), _editions(without)
        with self._lock:
            if self._edition != index.edition:
                self._edition = index.edition
                self._shared.clear()
                self._combined.clear()
            selection = self._combined.pop(editions, None) or self._combine(within, without)
            self._combined[editions] = selection
            if len(self._combined) > _COMBINATIONS_KEPT:
                del self._combined[next(iter(self._combined))]
            return selection

    def _combine(self, within: Sequence[KeySet], without: Sequence[KeySet]) -> Selection:
        index = self._own.index
        if not within:
            mask = index.live()
            for other in without:
                mask[self._shared_with(other)] = False
            return Selection.marked(mask)
        slots, *others = sorted(map(self._shared_with, within), key=len)
        for listed in others:
            slots = _sifted(slots, listed, keep=True)
        for other in without:
            slots = _sifted(slots, self._shared_with(other), keep=False)
        return Selection.listed(slots, index.end)

    def _shared_with(self, other: KeySet) -> Slots:
        known = self._shared.get(other.index)
        if known is None or known[0] != other.index.edition:
            known = self._shared[other.index] = other.index.edition, _shared(self._own, other)
        return known[1]


def _editions(tables: Sequence[KeySet]) -> _Editions:
    return frozenset(table.index.edition for table in tables)


def _shared(own: KeySet, other: KeySet) -> Slots:
    """The ascending slots in `own` of the keys that both have. It walks the smaller."""
    walked, probed = (other, own) if other.index.count < own.index.count else (own, other)
    live, pieces = walked.index.live(), [np.empty(0, np.int32)]
    for first in range(0, len(live), _KEYS_AT_ONCE):
        slots = (np.flatnonzero(live[first : first + _KEYS_AT_ONCE]) + first).astype(np.int32)
        keys = walked.index.keys_at(slots)
        found = probed.index.find(keys)[0]
        if isinstance(probed.index, DenseIndex):
            found[keys.words >= probed.index.count] = -1
        if own.key_type != other.key_type:
            # The same bits are -1 in one table and 2**64 - 1 in the other.
            found[keys.words < 0] = -1
        pieces.append((slots if walked is own else found)[found >= 0])
    return np.sort(np.concatenate(pieces))


def _sifted(slots: Slots, listed: Slots, *, keep: bool) -> Slots:
    """The slots that are in `listed`, or else those that are not."""
    kept = np.empty(len(slots), np.int32)
    return kept[: _sift(slots, listed, keep, kept)].copy()


@kernel(reads("int32"), reads("int32"), BOOL, writes("int32"))
def _sift(slots: Slots, listed: Slots, keep: bool, out: Slots) -> int:
    count = at = 0
    for slot in slots:
        while at + 64 < len(listed) and listed[at + 64] < slot:
            at += 64
        while at < len(listed) and listed[at] < slot:
            at += 1
        out[count] = slot
        count += (at < len(listed) and listed[at] == slot) == keep
    return count
