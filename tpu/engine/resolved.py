"""A feature without its arrays, as a record with which a kernel looks it up, free of Python.

It strings together the kernels that `lookup.Located` calls one by one, and gives the same bits.
It explains no fault: whatever it declines is left to that. A record holds bare addresses, so use
it only with the GIL and the catalog's lock, while `Catalog.schema_version` stays as it was.
"""

from typing import Any

import numpy as np

from tpu.arrays import Bytes, Floats, Int32s, Int64s, Mask, Slots
from tpu.engine import bags
from tpu.engine.features import Feature, first_outside
from tpu.engine.hashing import same_key
from tpu.engine.index_kernels import find
from tpu.engine.initializers import draw
from tpu.engine.key_index import HashIndex
from tpu.engine.keys import PROCESS_SEED
from tpu.native import (
    INT,
    address_of,
    array_at,
    call_at,
    copy_bytes,
    keep_alive,
    kernel,
    reads,
    record,
    writes,
)

DECLINED = -1
_ZEROS, _INITIAL, _SKIP, _DECLINE = range(4)
_UNPOOLED = -1

RESOLVED = np.dtype(
    [
        ("dim", np.int64),
        ("buffer", np.int64),  # `Buffer.direct`, or 0 if it has none.
        ("is_float32", np.bool_),
        ("index", np.int64),  # `HashIndex.direct`, or 0 for an `index` table.
        ("index_rows", np.int64),
        ("hash_seed", np.uint64),
        ("strings", np.bool_),
        ("combiner", np.int64),
        ("has_padding", np.bool_),
        ("padding_word", np.int64),
        ("padding_text", np.int64),
        ("padding_bytes", np.int64),
        ("on_missing", np.int64),
        ("initial_seed", np.uint64),
        ("quantiles", np.int64),
        ("quantile_count", np.int64),
        ("initial_scale", np.float64),
    ],
    align=True,
)


def resolve(feature: Feature, into: Any) -> None:
    """Fills a zeroed record. The caller keeps the feature's `padding_key` alive with it."""
    table, padding = feature.table, feature.padding_key
    direct = table.store.buffer.direct
    into["dim"], into["buffer"] = table.spec.dim, 0 if direct is None else direct.ctypes.data
    into["is_float32"], into["strings"] = table.spec.dtype == "float32", feature.keys.strings
    if isinstance(table.index, HashIndex):
        into["index"], into["hash_seed"] = table.index.direct.ctypes.data, PROCESS_SEED
    else:
        into["index_rows"] = table.spec.rows
    pooled = feature.lengths is not None
    into["combiner"] = bags.COMBINER_CODES[feature.combiner] if pooled else _UNPOOLED
    if padding is not None:
        into["has_padding"], into["padding_word"] = True, padding.words[0]
        into["padding_text"], into["padding_bytes"] = padding.text.ctypes.data, len(padding.text)
    into["on_missing"] = {"skip": _SKIP, "error": _DECLINE}.get(feature.on_missing or "", _ZEROS)
    distribution = table.spec.initializer and table.spec.initializer.distribution
    if feature.missing_are_initial and distribution:
        # Another type's initial rows are rounded to it, which only NumPy does.
        into["on_missing"] = _INITIAL if into["is_float32"] else _DECLINE
        into["initial_seed"], quantiles, into["initial_scale"] = distribution
        into["quantiles"], into["quantile_count"] = quantiles.ctypes.data, len(quantiles)


_FEATURE = record(RESOLVED), reads("int64"), reads("uint8")


@kernel(*_FEATURE, writes("int32"), writes("boolean"), writes("int32"), short=True)
def _locate(
    feature: Any, words: Int64s, text: Bytes, slots: Slots, ignored: Mask, missing: Int32s
) -> int:
    """Gives how many keys are missing. `ignored` is empty unless the feature can ignore any."""
    absent = 0
    if feature.index:
        at = array_at(feature.index, (3, 2), np.int64)
        entries = array_at(at[0, 0], at[0, 1], np.uint64)
        held_words = array_at(at[1, 0], at[1, 1], np.int64)
        held_text = array_at(at[2, 0], at[2, 1], np.uint8)
        strings, seed = feature.strings, feature.hash_seed
        absent = find(entries, held_words, held_text, words, text, strings, seed, slots)
    elif first_outside(words, min(0, feature.padding_word), feature.index_rows) >= 0:
        return DECLINED
    else:
        for key in range(len(words)):
            slots[key] = words[key]
    if not absent and not len(ignored):
        return 0
    count, padding = 0, array_at(feature.padding_text, feature.padding_bytes, np.uint8)
    for key in range(len(words)):
        is_padding = feature.has_padding and same_key(
            words[key], text, feature.padding_word, padding, feature.strings
        )
        if is_padding:
            slots[key] = -1
        elif slots[key] < 0:
            missing[count], count = key, count + 1
        if len(ignored):
            ignored[key] = is_padding or (slots[key] < 0 and feature.on_missing == _SKIP)
    return DECLINED if count and feature.on_missing == _DECLINE else count


@kernel(*_FEATURE, reads("int32"), reads("float32"), INT, writes("int32"), short=True)
def look_up_resolved(
    feature: Any,
    words: Int64s,
    text: Bytes,
    lengths: Int32s,
    weights: Floats,
    target: int,
    missing: Int32s,
) -> int:
    """Writes the float32 output at `target`, which need not be aligned.

    Gives how many positions it has put in `missing`, or `DECLINED`. Weights are empty, or one for
    each key.
    """
    keys, dim, pooled = len(words), feature.dim, feature.combiner != _UNPOOLED
    if pooled and (
        bags.total_length(lengths) != keys or bags.seek_not_finite(weights.reshape(1, -1)) >= 0
    ):
        return DECLINED
    slots, ignored = np.empty(keys, np.int32), array_at(0, 0, np.bool_)
    if feature.has_padding or feature.on_missing == _SKIP:
        ignored = np.empty(keys, np.bool_)
    absent = _locate(feature, words, text, slots, ignored, missing)
    if absent == DECLINED:
        return DECLINED
    if len(weights) and feature.combiner != bags.SUM:
        weights = bags.rescaled(lengths, weights, ignored)
    out = array_at(target, (len(lengths) if pooled else keys, dim), np.float32)
    if pooled or not feature.is_float32:
        out = np.empty(out.shape, np.float32)
    if not len(out):
        return absent
    lengths_at = address_of(lengths) if pooled else 0
    weights_at = address_of(weights) if len(weights) else 0
    reader, slots_at = array_at(feature.buffer, 1, np.int64)[0], address_of(slots)
    read = feature.buffer, slots_at, keys, lengths_at, len(out), weights_at, address_of(out)
    if not call_at(reader, read):
        return DECLINED

    if absent and feature.on_missing == _INITIAL:
        quantiles = array_at(feature.quantiles, feature.quantile_count, np.float64)
        seed, scale = feature.initial_seed, feature.initial_scale
        row, bag, passed = np.empty((1, dim), np.float32), np.zeros(1, np.int64), 0
        for key in missing[:absent]:
            draw(words[key : key + 1], text, feature.strings, seed, quantiles, scale, row)
            while pooled and passed + lengths[bag[0]] <= key:
                passed, bag[0] = passed + lengths[bag[0]], bag[0] + 1
            if pooled:
                bags.add_rows(row, bag, weights[key : key + 1], out)
            else:
                copy_bytes(address_of(out) + key * row.nbytes, address_of(row), row.nbytes)
    if pooled and feature.combiner != bags.SUM:
        bags.divide(feature.combiner, lengths, weights, ignored, out)
    if pooled and bags.seek_not_finite(out) >= 0:
        return DECLINED
    if address_of(out) != target:
        copy_bytes(target, address_of(out), out.nbytes)
    keep_alive((slots, weights, out))
    return absent
