"""A list of keys for each query, read into one batch with no call for each list."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Raw

from app.api.bodies.arrays import ArrayReader, integer_keys
from app.api.bodies.binding import check_in_table
from tpu.engine.features import first_outside
from tpu.engine.keys import Keys, KeyType
from tpu.engine.table import Table
from tpu.errors import Invalid, TooLarge

_RAWS, _BINS, _STRINGS, _INTEGERS = list[Raw], list[bytes], list[list[str]], list[list[int | str]]


class KeyLists(NamedTuple):
    keys: Keys
    lengths: list[int]

    def each(self) -> Iterator[Keys]:
        spans = pairwise(accumulate(self.lengths, initial=0))
        return (self.keys[start:end] for start, end in spans)


def read_key_lists(
    raw: Raw, count: int, table: Table, field: str, arrays: ArrayReader, *, or_one: bool = False
) -> KeyLists:
    """`count` lists or, with `or_one`, perhaps one for all."""
    encoding, key_type = arrays.encoding, table.spec.key
    arrays.check_items(raw, count, field)
    batches: list[Keys] = []
    lengths: list[int] = []
    for first, data, is_long_item in encoding.pieces(raw):
        lists = [Raw(data)] if is_long_item else encoding.decode(data, _RAWS, field, first)
        if first + len(lists) > max(count, or_one):
            raise _miscounted("more", count, field, or_one)
        if len(lists) > 1 and (together := _together(data, lists[0], key_type, arrays)):
            arrays.count_keys(len(together.keys), field)
            batches.append(together.keys)
            lengths += together.lengths
            continue
        for at, keys in enumerate(lists, first):
            batches.append(arrays.keys(keys, key_type, f"{field}[{at}]"))
            lengths.append(len(batches[-1]))
    if len(lengths) != count and not (or_one and len(lengths) == 1):
        raise _miscounted(f"{len(lengths):,}", count, field, or_one)
    read = KeyLists(Keys.join(batches or [Keys.empty(key_type)]), lengths)
    if table.spec.rows is not None and first_outside(read.keys.words, 0, table.spec.rows) >= 0:
        for at, keys in enumerate(read.each()):
            check_in_table(keys, table, f"{field}[{at}]")
    return read


def _together(
    data: bytes | Raw, first_list: Raw, key_type: KeyType, arrays: ArrayReader
) -> KeyLists | None:
    """None where the lists differ in form, or one is at fault. Reading each then names it."""
    encoding = arrays.encoding
    with suppress(Invalid, TooLarge):
        if key_type != "string" and encoding.is_bin(first_list):
            bins = encoding.decode(data, _BINS)
            if any(len(packed) % 8 for packed in bins):
                return None
            words = np.frombuffer(b"".join(bins), np.int64)
            return KeyLists(Keys(words), [len(packed) // 8 for packed in bins])
        lists = encoding.decode(data, _STRINGS if key_type == "string" else _INTEGERS)
        flat = list(chain.from_iterable(lists))
        strings = key_type == "string"
        keys = arrays.string_keys(flat, "") if strings else integer_keys(flat, key_type, "")
        return KeyLists(keys, list(map(len, lists)))
    return None


def _miscounted(sent: str, count: int, field: str, or_one: bool) -> Invalid:
    remedy = "a list of keys for each query" + (", or one list for all" if or_one else "")
    rule = f"The queries number {count:,}, and {field} has {sent}. Send {remedy}, as in [[7, 3]]."
    return Invalid("wrong_shape", rule, field)
