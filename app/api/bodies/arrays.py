"""A request's arrays as NumPy's, each counted against the limits before it is decoded."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from app.api.bodies.encodings import PIECE_BYTES, Encoding
from app.api.bodies.excess import key_too_long, too_many_keys
from app.api.bodies.keys_in_place import LongKey, keys_in_place
from app.api.bodies.listed import (
    Number,
    flat_pieces,
    listed_floats,
    listed_int32s,
    listed_rows,
    no_rows,
    refuse_huge_key,
)
from app.settings import Settings
from tpu.arrays import Floats, Int32s
from tpu.engine import bags
from tpu.engine.keys import Keys, KeyType, pack_strings
from tpu.errors import Invalid, TooLarge, quoted
from tpu.native import FEW_BYTES

_DECIMAL = re.compile(r"-?[0-9]{1,40}")
_BIN_HEAD_BYTES = {0xC4: 2, 0xC5: 3, 0xC6: 5}
_NULLS = (Raw(), Raw(b"null"), Raw(b"\xc0"))
_INTEGERS, _STRINGS, _INTEGERS_OR_STRINGS, _RAWS = list[int], list[str], list[int | str], list[Raw]


def given(raw: Raw) -> bool:
    return raw not in _NULLS


class ArrayReader:
    """One for each request: the limits are on its totals."""

    __slots__ = (
        "_bags_left",
        "_check_room",
        "_keys_left",
        "_row_bytes",
        "_settings",
        "encoding",
        "value_bytes",
    )

    def __init__(
        self,
        encoding: Encoding,
        settings: Settings,
        check_room: Callable[[int], None] | None = None,
    ) -> None:
        """`check_room` is told the bytes of all rows so far, before the latest are decoded."""
        self.encoding, self._settings, self._check_room = encoding, settings, check_room
        self._keys_left = self._bags_left = settings.max_keys
        self.value_bytes = self._row_bytes = 0

    def keys(self, raw: Raw, key_type: KeyType, field: str, datatype: str | None = None) -> Keys:
        """With a tensor's `datatype`, they must be all strings for `BYTES`, or else all numbers."""
        if key_type == "string" and (found := self._in_place(raw, field)) is not None:
            keys = found
        elif len(raw) > self._keys_left and self.encoding.holds_more(raw, self._keys_left):
            raise self._too_many("keys", field)
        elif key_type == "string" and self.encoding.is_bin(raw):
            rule = "This table's keys are strings, and these are packed integers. Send strings."
            raise Invalid("invalid_field", rule, field)
        elif (words := self._packed(raw, np.int64, field)) is not None:
            keys = Keys(words)
        elif len(raw) <= PIECE_BYTES:
            keys = self._listed_keys(0, raw, key_type, field, datatype)
        else:
            most_key_bytes = self._settings.max_key_bytes if key_type == "string" else 0
            pieces = flat_pieces(raw, self.encoding, field, most_key_bytes)
            keys = Keys.join(
                [self._listed_keys(*piece, key_type, field, datatype) for piece in pieces]
            )
        self.count_keys(len(keys.words), field)
        return keys

    def count_keys(self, keys: int, field: str) -> None:
        self._keys_left -= keys
        if self._keys_left < 0:
            raise self._too_many("keys", field)

    def check_items(self, raw: Raw, lists: int, field: str) -> None:
        """Refuses, undecoded, so many lists of keys if they surely hold too many."""
        if len(raw) > self._keys_left and self.encoding.holds_more(raw, self._keys_left + lists):
            raise self._too_many("keys", field)

    def key(self, key: int | str, key_type: KeyType, field: str) -> Keys:
        try:
            if key_type != "string":
                return integer_keys([key], key_type, field)
            if isinstance(key, int):
                raise _invalid_key(quoted(key), key_type, field)
            return self.string_keys([key], field)
        except (Invalid, TooLarge) as error:
            error.field = field
            raise

    def string_keys(self, strings: list[str], field: str, first: int = 0) -> Keys:
        text, lengths = pack_strings(strings)
        limit = self._settings.max_key_bytes
        if len(text) > limit and lengths.max() > limit:
            at = int((lengths > limit).argmax())
            size = f"Key {quoted(strings[at])} has {lengths[at]:,} bytes"
            raise key_too_long(limit, size, f"{field}[{first + at}]")
        return Keys.from_text(text, lengths)

    def lengths(self, raw: Raw, field: str) -> Int32s:
        if len(raw) > self._bags_left and self.encoding.holds_more(raw, self._bags_left):
            raise self._too_many("bags", field)
        lengths = self._packed(raw, np.int32, field)
        if lengths is None:
            try:
                lengths = listed_int32s(raw, self.encoding, field)
            except OverflowError:
                rule = "A length is out of range. Lengths must sum to the number of keys."
                raise Invalid("invalid_lengths", rule, field) from None
        self._bags_left -= len(lengths)
        if self._bags_left < 0:
            raise self._too_many("bags", field)
        return lengths

    def weights(self, raw: Raw, keys: int, field: str) -> Floats:
        weights = self._packed(raw, np.float32, field)
        if weights is None:
            if self.encoding.holds_more(raw, keys + 1024):
                rule = f"There are more weights than the {keys:,} keys. Send one for each."
                raise Invalid("wrong_shape", rule, field)
            weights = listed_floats(raw, self.encoding, field)
        if (at := bags.first_not_finite(weights.reshape(1, -1))) >= 0:
            raise _not_finite(weights[at], f"{field}[{at}]")
        return weights

    def rows(self, raw: Raw, count: int | None, dim: int, field: str) -> Floats:
        """Finite float32 `[count, dim]`. Without a count, as many rows as there may be bags."""
        most = self._bags_left if count is None else count
        if self._check_room:
            self._row_bytes += 4 * min(most * dim, len(raw))
            self._check_room(self._row_bytes)
        packed = self._packed(raw, np.float32, field)
        if packed is None:
            rows = listed_rows(raw, self.encoding, most, dim, field)
        elif len(packed) % dim:
            raise no_rows(dim, field)
        else:
            rows = packed.reshape(-1, dim)
        if count is None and (rows is None or len(rows) > most):
            raise self._too_many("vectors", field)
        if rows is None or (count is not None and len(rows) != count):
            sent = "more" if rows is None else f"{len(rows):,}"
            rule = f"{field} needs {most:,} rows of {dim} numbers, and has {sent}."
            raise Invalid("wrong_shape", rule, field)
        if (at := bags.first_not_finite(rows)) >= 0:
            raise _not_finite(rows.flat[at], f"{field}[{at // dim}][{at % dim}]")
        return rows

    def count_values(self, nbytes: int, field: str) -> None:
        """Of a reply, or of the rows that an update writes."""
        self.value_bytes += nbytes
        if self.value_bytes > self._settings.max_reply_bytes:
            raise TooLarge(
                "too_many_values",
                f"The request's values would take {self.value_bytes:,} bytes or more, and the "
                f"limit is {self._settings.max_reply_bytes:,}. "
                "Split it, or raise --max-reply-bytes.",
                field,
            )

    def _in_place(self, raw: Raw, field: str) -> Keys | None:
        limits = self._keys_left, self._settings.max_key_bytes
        found = keys_in_place(raw, self.encoding.binary, *limits)
        if not isinstance(found, LongKey):
            return found
        # Refuses it before all the others are decoded.
        refuse_huge_key(found.encoded, self._settings.max_key_bytes, f"{field}[{found.at}]")
        self.string_keys([self.encoding.decode(found.encoded, str)], field, found.at)
        return None

    def _packed(self, raw: Raw, dtype: type[Number], field: str) -> NDArray[Number] | None:
        """The numbers in a MessagePack bin, or None if this is no bin. A copy aligns them."""
        if not self.encoding.is_bin(raw):
            return None
        try:
            if len(raw) <= FEW_BYTES:
                return np.frombuffer(self.encoding.decode(raw, bytes, field), dtype)
            # NumPy copies without the GIL.
            view = memoryview(raw)
            return np.frombuffer(view, dtype, offset=_BIN_HEAD_BYTES[view[0]]).copy()
        except ValueError:
            size = np.dtype(dtype).itemsize
            rule = f"A bin here holds numbers of {size} bytes, and this one ends inside one."
            raise Invalid("wrong_shape", rule, field) from None

    def _listed_keys(
        self, first: int, data: bytes | Raw, key_type: KeyType, field: str, datatype: str | None
    ) -> Keys:
        kind: Any = _INTEGERS if datatype else _INTEGERS_OR_STRINGS
        if key_type == "string" or datatype == "BYTES":
            kind = _STRINGS
        try:
            items = self.encoding.decode(data, kind, field, first)
        except Invalid as error:
            if error.field == field or error.field is None:
                raise
            at = int(error.field[len(field) + 1 :].partition("]")[0])
            item = self.encoding.decode(data, _RAWS, field)[at - first]
            if not self.encoding.binary:
                shown = bytes(item)[:60].decode(errors="replace")
            else:
                shown = quoted(self.encoding.decode(item, Any)) if len(item) < 60 else "here"
            if datatype:
                rule = f"{error.field} is {shown}, and its datatype is {datatype}."
                remedy = "Send integers as INT64 or UINT64, and strings as BYTES."
                raise Invalid("invalid_key", f"{rule} {remedy}", error.field) from None
            raise _invalid_key(shown, key_type, error.field) from None
        if key_type == "string":
            return self.string_keys(items, field, first)
        return integer_keys(items, key_type, field, first)

    def _too_many(self, what: str, field: str) -> TooLarge:
        return too_many_keys(self._settings.max_keys, what, field)


def integer_keys(items: list[int | str], key_type: KeyType, field: str, first: int = 0) -> Keys:
    dtype = np.dtype(np.uint64 if key_type == "uint64" else np.int64)
    if str in set(map(type, items)):
        for at, item in enumerate(items, first):
            if isinstance(item, str) and not _DECIMAL.fullmatch(item):
                raise _invalid_key(quoted(item), key_type, f"{field}[{at}]")
        items = list(map(int, items))
    try:
        return Keys(np.array(items, dtype).view(np.int64))
    except OverflowError:
        span = np.iinfo(dtype)
        at = next(at for at, item in enumerate(items) if not span.min <= int(item) <= span.max)
        shown = str(items[at]) if abs(int(items[at])) < 10**60 else "(too long to show)"
        raise Invalid(
            "key_out_of_range",
            f"Key {shown} at position {first + at} is outside the range of this table's "
            f"{key_type} keys.",
            f"{field}[{first + at}]",
        ) from None


def _invalid_key(shown: str, key_type: KeyType, field: str) -> Invalid:
    wanted = "strings" if key_type == "string" else "integers, or decimal strings"
    rule = f"Key {shown} does not suit this table, whose keys are {key_type}. Send {wanted}."
    return Invalid("invalid_key", rule, field)


def _not_finite(value: object, field: str) -> Invalid:
    rule = f"{field} is {value} as float32. Send finite numbers, within ±3.4e38."
    return Invalid("not_finite", rule, field)
