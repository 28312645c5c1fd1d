"""Keys to slots, in host RAM. Keys never reach a device."""

import itertools
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tpu.arrays import Bytes, Int64s, Mask, Slots
from tpu.engine import index_kernels
from tpu.engine.hashing import LENGTH_BITS
from tpu.engine.keys import PROCESS_SEED, Keys
from tpu.errors import NoRoom
from tpu.executors.interface import MAX_SLOTS
from tpu.executors.memory import Growth, MemoryBudget
from tpu.executors.pages import HUGE_PAGE_BYTES, map_pages
from tpu.native import FEW_KEYS, short_if_small

Element = TypeVar("Element", bound=np.generic)

_MAX_LOAD = 0.7
_editions = itertools.count()
_find = short_if_small(index_kernels.find, 3, FEW_KEYS)
_stamp = short_if_small(index_kernels.stamp, 1, FEW_KEYS)


def _rounded_up(needed: int) -> int:
    """The least of 0, 1, 2, 3, 4, 6, 8, 12… that holds `needed`.

    Sizes follow from what is held and not from how it came, so that a restart or a replica never
    needs more memory than the server that took the writes.
    """
    step = 1 << max(0, needed.bit_length() - 2)
    return -(-needed // step) * step


def _places_for(capacity: int) -> int:
    return int(capacity / _MAX_LOAD) + 1


def _zeros(count: int, dtype: type[Element]) -> NDArray[Element]:
    """A large array stays off the heap, which would keep its memory once it is outgrown."""
    nbytes = count * np.dtype(dtype).itemsize
    if nbytes < HUGE_PAGE_BYTES:
        return np.zeros(count, dtype)
    return np.frombuffer(map_pages(nbytes), dtype)


class DenseIndex:
    """An `index` table's: a key is its slot. The caller has checked the range."""

    nbytes = 0

    def __init__(self, rows: int) -> None:
        self.lengthen(rows)

    def lengthen(self, rows: int) -> None:
        self.count = self.end = rows
        self.edition = next(_editions)

    def find(self, keys: Keys) -> tuple[Slots, int]:
        return keys.words.astype(np.int32), 0

    def keys_at(self, slots: Slots) -> Keys:
        return Keys(slots.astype(np.int64))

    def live(self) -> Mask:
        return np.ones(self.end, np.bool_)


class _Arrays(NamedTuple):
    entries: index_kernels.Entries
    words: Int64s
    text: Bytes


class HashIndex:
    """A growing table's keys, and when each was last written.

    `reserve` builds larger arrays aside and swaps them in whole, so it may run beside readers.
    `assign` and `remove` may not.
    """

    def __init__(self, *, strings: bool, memory: MemoryBudget) -> None:
        self.count = 0
        self.end = 0
        """No slot from here on has been used."""
        self.edition = next(_editions)
        """Stands for this set of keys at these slots. No other index ever has the same."""
        self.times: Int64s = np.zeros(0, np.int64)
        """By slot, in microseconds. A free slot has 0."""
        self.latest_time = 0
        self.nbytes = 0
        self._strings = strings
        self._memory = memory
        self.direct = np.zeros((len(_Arrays._fields), 2), np.int64)
        """Each array's address and length, for a kernel that holds the GIL."""
        self._swap_in(np.zeros(1, np.uint64), np.zeros(0, np.int64), np.zeros(0, np.uint8))
        self._text_end = self._live_text_bytes = 0
        self._free: list[Slots] = []

    def find(self, keys: Keys) -> tuple[Slots, int]:
        """Each key's slot or -1, and how many are absent."""
        slots = np.empty(len(keys.words), np.int32)
        return slots, _find(
            *self._arrays, keys.words, keys.text, self._strings, PROCESS_SEED, slots
        )

    def keys_at(self, slots: Slots) -> Keys:
        _, words, text = self._arrays
        return Keys(words[slots], text if self._strings else None).detached()

    def live(self) -> Mask:
        return self.times[: self.end] > 0

    def text_bytes_at(self, slots: Mask) -> int:
        _, words, text = self._arrays
        return Keys(words[: len(slots)][slots], text).text_bytes

    def has_room(self, rows: int, text_bytes: int) -> bool:
        """Whether `reserve` surely has nothing to do."""
        return rows <= len(self.times) and not text_bytes

    def growth(self, rows: int, text_bytes: int = 0) -> Growth:
        """What `reserve` would take."""
        capacity, text_size = self._sizes_for(rows, text_bytes)
        nbytes = 8 * (_places_for(capacity) + 2 * capacity) + text_size if capacity else 0
        return Growth(self._memory, nbytes - self.nbytes)

    def reserve(self, rows: int, text_bytes: int = 0) -> None:
        """Makes room to hold `rows` keys, and for `text_bytes` of new ones. Raises `NoRoom`."""
        capacity, text_size = self._sizes_for(rows, text_bytes)
        extra = self.growth(rows, text_bytes).new_bytes
        self._memory.charge(extra)
        self.nbytes += extra
        if capacity > len(self.times):
            self._grow_slots(capacity)
        if max(text_size, self._text_end + text_bytes) > len(self._arrays.text):
            self._repack_text(text_size)

    def assign(self, keys: Keys, slots: Slots, times: Int64s | int) -> None:
        """Stamps distinct keys, and gives a slot in `slots` to each that has -1 there."""
        if isinstance(times, int) and not _stamp(self.times, slots, times):
            self.latest_time = max(self.latest_time, times)
            return
        (absent,) = (slots < 0).nonzero()
        if len(absent):
            slots[absent] = self._insert(keys[absent])
        self.times[slots] = times
        latest = times if isinstance(times, int) else int(times.max(initial=0))
        self.latest_time = max(self.latest_time, latest)

    def remove(self, keys: Keys, slots: Slots) -> None:
        entries = self._arrays.entries
        index_kernels.remove(entries, keys.words, keys.text, self._strings, PROCESS_SEED, slots)
        self.times[slots] = 0
        self._free.append(slots)
        self.count -= len(slots)
        self.edition = next(_editions)
        self._live_text_bytes -= keys.text_bytes

    def free(self) -> None:
        self._memory.refund(self.nbytes)
        self.nbytes = 0
        del self._arrays, self.times

    def _insert(self, keys: Keys) -> Slots:
        entries, words, text = self._arrays
        slots = self._take_slots(len(keys))
        index_kernels.insert(entries, keys.words, keys.text, self._strings, PROCESS_SEED, slots)
        if self._strings:
            packed = keys.detached()
            text[self._text_end : self._text_end + len(packed.text)] = packed.text
            words[slots] = packed.words + (self._text_end << LENGTH_BITS)
            self._text_end += len(packed.text)
            self._live_text_bytes += len(packed.text)
        else:
            words[slots] = keys.words
        self.count += len(keys)
        self.edition = next(_editions)
        return slots

    def _take_slots(self, count: int) -> Slots:
        taken = []
        while count and self._free:
            freed = self._free.pop()
            taken.append(freed[:count])
            if len(freed) > count:
                self._free.append(freed[count:])
            count -= len(taken[-1])
        taken.append(np.arange(self.end, self.end + count, dtype=np.int32))
        self.end += count
        return np.concatenate(taken)

    def _sizes_for(self, rows: int, text_bytes: int) -> tuple[int, int]:
        """Slots and bytes of text. Neither ever shrinks."""
        if rows > MAX_SLOTS:
            raise NoRoom("table_full", f"A table holds at most {MAX_SLOTS:,} rows. Split it.")
        capacity = max(len(self.times), _rounded_up(rows))
        if not self._strings:
            return capacity, 0
        # The spare room pays for each repacking's pass over the text and the slots.
        wanted = (self._live_text_bytes + text_bytes) * 5 // 4 + capacity
        return capacity, max(len(self._arrays.text), _rounded_up(wanted))

    def _grow_slots(self, capacity: int) -> None:
        old = self._arrays
        entries = _zeros(_places_for(capacity), np.uint64)
        index_kernels.rehash(old.entries, entries)
        words, times = _zeros(capacity, np.int64), _zeros(capacity, np.int64)
        words[: self.end], times[: self.end] = old.words[: self.end], self.times[: self.end]
        self._swap_in(entries, words, old.text)
        self.times = times

    def _repack_text(self, size: int) -> None:
        """Leaves the text of deleted keys behind."""
        old, slots = self._arrays, np.flatnonzero(self.live())
        packed = Keys(old.words[slots], old.text).detached()
        words, text = _zeros(len(old.words), np.int64), _zeros(size, np.uint8)
        words[slots], text[: len(packed.text)] = packed.words, packed.text
        self._swap_in(old.entries, words, text)
        self._text_end = len(packed.text)

    def _swap_in(self, entries: index_kernels.Entries, words: Int64s, text: Bytes) -> None:
        arrays = _Arrays(entries, words, text)
        # In one step, and while the old arrays are still alive.
        self.direct[:] = np.array([(array.ctypes.data, len(array)) for array in arrays])
        self._arrays = arrays


KeyIndex: TypeAlias = DenseIndex | HashIndex
