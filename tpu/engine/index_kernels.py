"""Open addressing with linear probing, over batches of keys.

An entry is `tag << 32 | slot + 1`, or 0 when empty. The tag is the hash's upper half, and alone
decides an entry's home, so growth and deletion never read a key.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tpu.arrays import Bytes, Int64s, Slots
from tpu.engine.hashing import LENGTH_BITS, LENGTH_MASK, hash_key, same_key
from tpu.native import BOOL, INT, UINT, address_of, inline, kernel, prefetch, reads, writes

Entries: TypeAlias = NDArray[np.uint64]

_HALF = np.uint64(32)
_SLOT_BITS = np.uint64(0xFFFFFFFF)
# Keys go through each stage together, so that their cache misses overlap.
_STAGE = 64


@inline
def _home(entries: Entries, tagged: np.uint64) -> np.uint64:
    return ((tagged >> _HALF) * np.uint64(len(entries))) >> _HALF


@inline
def _next(entries: Entries, at: np.uint64) -> np.uint64:
    at += np.uint64(1)
    return np.uint64(0) if at == np.uint64(len(entries)) else at


@inline
def _slot_of(entry: np.uint64) -> np.int64:
    return np.int64(entry & _SLOT_BITS) - 1


@inline
def _seek_tag(entries: Entries, at: np.uint64, hashed: np.uint64) -> np.uint64:
    while entries[at] and (entries[at] ^ hashed) >> _HALF:
        at = _next(entries, at)
    return at


@inline
def _place(entries: Entries, entry: np.uint64) -> None:
    at = _home(entries, entry)
    while entries[at]:
        at = _next(entries, at)
    entries[at] = entry


@kernel(
    reads("uint64"),
    reads("int64"),
    reads("uint8"),
    reads("int64"),
    reads("uint8"),
    BOOL,
    UINT,
    writes("int32"),
)
def find(
    entries: Entries,
    held_words: Int64s,
    held_text: Bytes,
    words: Int64s,
    text: Bytes,
    strings: bool,
    seed: np.uint64,
    slots: Slots,
) -> int:
    """Fills `slots`, with -1 for an absent key, and returns how many are absent."""
    hashes, places = np.empty(_STAGE, np.uint64), np.empty(_STAGE, np.uint64)
    absent = 0
    for first in range(0, len(words), _STAGE):
        count = min(_STAGE, len(words) - first)
        for key in range(count):
            hashes[key] = hash_key(words, text, strings, first + key, seed)
            prefetch(address_of(entries) + 8 * np.int64(_home(entries, hashes[key])))
        for key in range(count):
            places[key] = _seek_tag(entries, _home(entries, hashes[key]), hashes[key])
            prefetch(address_of(held_words) + 8 * _slot_of(entries[places[key]]))
        for key in range(count if strings else 0):
            if entries[places[key]]:
                span = held_words[_slot_of(entries[places[key]])]
                start = address_of(held_text) + (span >> LENGTH_BITS)
                prefetch(start)
                prefetch(start + (span & LENGTH_MASK))
        for key in range(count):
            at = places[key]
            while entries[at] and not same_key(
                words[first + key], text, held_words[_slot_of(entries[at])], held_text, strings
            ):
                at = _seek_tag(entries, _next(entries, at), hashes[key])
            slots[first + key] = _slot_of(entries[at])
            absent += entries[at] == 0
    return absent


@kernel(writes("uint64"), reads("int64"), reads("uint8"), BOOL, UINT, reads("int32"))
def insert(
    entries: Entries, words: Int64s, text: Bytes, strings: bool, seed: np.uint64, slots: Slots
) -> None:
    """The keys are distinct and absent."""
    hashes = np.empty(_STAGE, np.uint64)
    for first in range(0, len(words), _STAGE):
        count = min(_STAGE, len(words) - first)
        for key in range(count):
            hashes[key] = hash_key(words, text, strings, first + key, seed)
            prefetch(address_of(entries) + 8 * np.int64(_home(entries, hashes[key])))
        for key in range(count):
            _place(entries, (hashes[key] & ~_SLOT_BITS) | np.uint64(slots[first + key] + 1))


@kernel(writes("uint64"), reads("int64"), reads("uint8"), BOOL, UINT, reads("int32"))
def remove(
    entries: Entries, words: Int64s, text: Bytes, strings: bool, seed: np.uint64, slots: Slots
) -> None:
    """The keys are present, at `slots`. Later entries shift back, so no tombstone is left."""
    for key in range(len(words)):
        hole = _home(entries, hash_key(words, text, strings, key, seed))
        while _slot_of(entries[hole]) != slots[key]:
            hole = _next(entries, hole)
        at = _next(entries, hole)
        while entries[at]:
            home = _home(entries, entries[at])
            reachable = (hole < home <= at) if hole < at else (home > hole or home <= at)
            if not reachable:
                entries[hole] = entries[at]
                hole = at
            at = _next(entries, at)
        entries[hole] = 0


@kernel(reads("uint64"), writes("uint64"))
def rehash(old: Entries, new: Entries) -> None:
    for at in range(len(old)):
        if old[at]:
            _place(new, old[at])


@kernel(writes("int64"), reads("int32"), INT)
def stamp(times: Int64s, slots: Slots, time: int) -> int:
    """Passes over slots of -1, and gives how many there are."""
    absent = 0
    for slot in slots:
        if slot < 0:
            absent += 1
        else:
            times[slot] = time
    return absent
