"""A file's keys to the table's, and back. Nothing is coerced: `007` is never 7."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.formats.common.arrow import (
    as_numpy,
    first_true,
    first_uncastable,
    offsets_from,
    strings_from,
    text_of,
)
from app.formats.common.part import Arrow, Batch, Place, ambiguous_file
from tpu.engine.keys import MAX_KEY_BYTES, Keys, KeyType
from tpu.errors import Invalid, TooLarge, quoted
from tpu.executors.interface import MAX_SLOTS

_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]*)$"
_RANGES = {"int64": "-2^63 to 2^63-1", "uint64": "0 to 2^64-1", "index": f"0 to {MAX_SLOTS - 1}"}


class KeySpelling:
    """Finds the first of int64, uint64 and string that holds every key seen, as written."""

    def __init__(self) -> None:
        self._integer_types: list[KeyType] = ["int64", "uint64"]
        self.odd_key: str | None = None
        """Names the first key that is not a plainly written integer."""
        self._before_odd = self._seen = 0

    @property
    def is_settled(self) -> bool:
        """Whether further keys can make no difference."""
        return bool(self.odd_key) and (self._before_odd < 2 or self._seen > self._before_odd + 1)

    def see(self, batch: Batch) -> None:
        texts: Arrow = batch.keys
        if not self.odd_key:
            odd = (batch.first_text_key, _first_not_plain(texts))
            if (at := min((at for at in odd if at is not None), default=None)) is not None:
                self.odd_key = f"{batch.place(at)} has the key {quoted(texts[at].as_py())}"
                self._before_odd = self._seen + at
            else:
                self._narrow(texts)
        self._seen += len(texts)

    def key_type(self, warnings: list[str]) -> KeyType:
        """Ask once it is settled, or has seen every key."""
        if not self.odd_key:
            return self._integer_types[0] if self._integer_types else "string"
        if not self.is_settled:
            raise ambiguous_file(
                f"{self.odd_key}, the last key and the only one that is not a plainly written "
                "integer. If it is a line of totals, remove it; if a row, say key=string.",
                "key",
            )
        if self._before_odd:
            warnings.append(
                f"{self.odd_key}, the first that is not a plainly written integer, so all keys "
                "were read as strings."
            )
        return "string"

    def _narrow(self, texts: Arrow) -> None:
        for key_type in list(self._integer_types):
            try:
                texts.cast(key_type)
            except pa.ArrowInvalid:
                self._integer_types.remove(key_type)


def to_keys(column: Arrow, key_type: KeyType, max_key_bytes: int, place: Place) -> Keys:
    if column.null_count:
        raise missing_key(place(first_true(column.is_null()) or 0))
    if key_type == "string":
        return _string_keys(_as_text(column, place), min(max_key_bytes, MAX_KEY_BYTES), place)
    if not pa.types.is_integer(column.type):
        column = _as_text(column, place)
        if (at := _first_not_plain(column)) is not None:
            raise _misfit(column, at, key_type, place)
    target = pa.uint64() if key_type == "uint64" else pa.int64()
    try:
        words = as_numpy(column.cast(target)).view(np.int64).copy()
    except pa.ArrowInvalid:
        raise _misfit(column, first_uncastable(column, target), key_type, place) from None
    if key_type == "index" and (at := first_true((words < 0) | (words >= MAX_SLOTS))) is not None:
        raise _misfit(column, at, key_type, place)
    return Keys(words)


def from_keys(keys: Keys, key_type: KeyType) -> Arrow:
    if keys.strings:
        text, lengths = keys.to_text()
        return strings_from(text, offsets_from(lengths))
    return pa.array(keys.words.view(np.uint64) if key_type == "uint64" else keys.words)


def missing_key(where: str) -> Invalid:
    return Invalid("invalid_key", f"{where} has no key. Give it one, or remove it.")


def key_too_long(where: str, start: bytes, limit: int) -> TooLarge:
    return TooLarge(
        "key_too_long",
        f"{where} has a key of more than {limit} bytes, the limit: "
        f"{quoted(start[:40].decode(errors='replace'))}... Shorten it, or raise the limit.",
    )


def _as_text(column: Arrow, place: Place) -> Arrow:
    if pa.types.is_integer(column.type):
        return column.cast(pa.string())
    # By way of bytes, since a file's claim that a column is UTF-8 is not checked on reading.
    raw = column.cast(pa.large_binary())
    try:
        return raw.cast(pa.large_string())
    except pa.ArrowInvalid:
        at = first_uncastable(raw, pa.large_string())
        raise Invalid(
            "invalid_key",
            f"{place(at)} has the key {quoted(raw[at].as_py())}, which is not UTF-8. "
            "Save keys as UTF-8 text or as integers.",
        ) from None


def _string_keys(texts: Arrow, limit: int, place: Place) -> Keys:
    text, lengths = text_of(texts)
    if (at := first_true(lengths > limit)) is not None:
        raise key_too_long(place(at), texts[at].as_py().encode(), limit)
    return Keys.from_text(text.copy(), lengths)


def _first_not_plain(texts: Arrow) -> int | None:
    return first_true(pc.invert(pc.match_substring_regex(texts, _PLAIN_INTEGER).fill_null(True)))


def _misfit(column: Arrow, at: int, key_type: KeyType, place: Place) -> Invalid:
    return Invalid(
        "invalid_key",
        f"{place(at)} has the key {quoted(column[at].as_py())}, but {key_type} keys are plainly "
        f"written integers from {_RANGES[key_type]}. Correct it, or import into a new table "
        "with another `key`, such as 'string'.",
        "key",
    )
