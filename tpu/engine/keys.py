"""A batch of keys as flat arrays, so that no Python loop runs per key."""

import secrets
from collections.abc import Sequence
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tpu.arrays import Bytes, Int32s, Int64s, Mask
from tpu.engine.hashing import LENGTH_BITS, LENGTH_MASK, hash_key, same_key
from tpu.native import (
    BOOL,
    FEW_KEYS,
    INT,
    UINT,
    address_of,
    copy_bytes,
    kernel,
    reads,
    short_if_small,
    writes,
)

KeyType: TypeAlias = Literal["int64", "uint64", "string", "index"]

MAX_KEY_BYTES = LENGTH_MASK
NO_TEXT = np.empty(0, np.uint8)
PROCESS_SEED = np.uint64(secrets.randbits(64))
"""Unknown to callers, so that nobody can choose keys that collide."""


class Keys:
    """One int64 word a key: the integer's bits or, with `text`, a span of it."""

    __slots__ = ("strings", "text", "words")

    def __init__(self, words: Int64s, text: Bytes | None = None) -> None:
        self.words = words
        self.strings = text is not None
        self.text = NO_TEXT if text is None else text

    @classmethod
    def empty(cls, key_type: KeyType) -> Self:
        return cls(np.empty(0, np.int64), NO_TEXT if key_type == "string" else None)

    @classmethod
    def from_text(cls, text: Bytes, lengths: NDArray[np.integer[Any]]) -> Self:
        """String keys laid end to end in UTF-8. No length may pass `MAX_KEY_BYTES`."""
        starts = lengths.cumsum(dtype=np.int64) - lengths
        return cls(starts << LENGTH_BITS | lengths, text)

    @classmethod
    def from_strings(cls, strings: Sequence[str]) -> Self:
        return cls.from_text(*pack_strings(strings))

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        if not batches[0].strings:
            return cls(np.concatenate([keys.words for keys in batches]))
        texts, lengths = zip(*(keys.to_text() for keys in batches), strict=True)
        return cls.from_text(np.concatenate(texts), np.concatenate(lengths))

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Keys":
        return Keys(self.words[which], self.text if self.strings else None)

    @property
    def lengths(self) -> Int32s:
        """Bytes of each string key."""
        return (self.words & LENGTH_MASK).astype(np.int32)

    @property
    def text_bytes(self) -> int:
        return int((self.words & LENGTH_MASK).sum()) if self.strings else 0

    def to_text(self) -> tuple[Bytes, Int32s]:
        """The inverse of `from_text`, as a copy that holds these keys alone."""
        text = np.empty(self.text_bytes, np.uint8)
        _copy_spans(self.words, self.text, text)
        return text, self.lengths

    def detached(self) -> "Keys":
        """The same keys, sharing no text with the batch or index that they were taken from."""
        return Keys.from_text(*self.to_text()) if self.strings else self

    def to_list(self, key_type: KeyType) -> list[Any]:
        if not self.strings:
            integers = self.words.view(np.uint64) if key_type == "uint64" else self.words
            return list(integers.tolist())
        text = self.text.data
        spans = zip((self.words >> LENGTH_BITS).tolist(), self.lengths.tolist(), strict=True)
        return [str(text[start : start + length], "utf-8") for start, length in spans]

    def equal_to(self, key: "Keys") -> Mask:
        """Which of these are the one key in `key`."""
        equal = np.empty(len(self), np.bool_)
        _compare(self.words, self.text, self.strings, key.words[0], key.text, equal)
        return equal

    def group(self) -> tuple[Int32s, Int32s]:
        """Numbers the distinct keys as they first appear.

        Gives each key's number, and each number's last position.
        """
        numbers, last = np.empty(len(self), np.int32), np.empty(len(self), np.int32)
        distinct = _group_keys(self.words, self.text, self.strings, PROCESS_SEED, numbers, last)
        return numbers, last[:distinct]


def pack_strings(strings: Sequence[str]) -> tuple[Bytes, Int64s]:
    """The arguments of `Keys.from_text`, for a caller that checks the lengths first."""
    joined = "".join(strings)
    sized = strings if joined.isascii() else map(str.encode, strings)
    lengths = np.fromiter(map(len, sized), np.int64, len(strings))
    return np.frombuffer(joined.encode(), np.uint8), lengths


@kernel(reads("int64"), reads("uint8"), writes("uint8"))
def _copy_spans(words: Int64s, text: Bytes, out: Bytes) -> None:
    target = address_of(out)
    for word in words:
        copy_bytes(target, address_of(text) + (word >> LENGTH_BITS), word & LENGTH_MASK)
        target += word & LENGTH_MASK


@kernel(reads("int64"), reads("uint8"), BOOL, INT, reads("uint8"), writes("boolean"))
def _compare(words: Int64s, text: Bytes, strings: bool, word: int, other: Bytes, out: Mask) -> None:
    for at in range(len(words)):
        out[at] = same_key(words[at], text, word, other, strings)


@kernel(reads("int64"), reads("uint8"), BOOL, UINT, writes("int32"), writes("int32"))
def _group(
    words: Int64s, text: Bytes, strings: bool, seed: np.uint64, numbers: Int32s, last: Int32s
) -> int:
    size = 4
    while size < 2 * len(words):
        size *= 2
    seen = np.full(size, -1, np.int32)
    distinct = 0
    for at in range(len(words)):
        probe = np.int64(hash_key(words, text, strings, at, seed)) & (size - 1)
        while seen[probe] >= 0 and not same_key(
            words[at], text, words[last[seen[probe]]], text, strings
        ):
            probe = (probe + 1) & (size - 1)
        if seen[probe] < 0:
            seen[probe] = distinct
            distinct += 1
        numbers[at] = seen[probe]
        last[seen[probe]] = at
    return distinct


_group_keys = short_if_small(_group, 0, FEW_KEYS)
