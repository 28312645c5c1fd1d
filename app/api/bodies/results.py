"""Encodes what lookups, searches and scores found, with no Python object for each number."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import orjson

from app.api.bodies.encodings import JSON, Encoding
from tpu.arrays import Bytes, Floats, Int64s
from tpu.engine import bags
from tpu.engine.features import NONE_MISSING
from tpu.engine.lookup import Found, Output
from tpu.engine.score import Scores
from tpu.engine.search import Hits
from tpu.errors import Invalid
from tpu.executors.row_format import Dtype, RowFormat
from tpu.native import inline, kernel, reads, short_if_small

# orjson holds the GIL, for a few milliseconds on this many numbers.
_NUMBERS_AT_ONCE = 1 << 17
_NUMBERS_FOR_A_LIST = 8
# The one float32 whose shortest decimal form, read as a double, rounds to another float32.
_MISREAD = np.float32(7.0385307e-26)
_NIL, _FLOAT32, _ARRAY32 = 0xC0, 0xCA, 0xDD


class _Rows(msgspec.Struct):
    shape: tuple[int, int]
    values: bytes
    missing: list[int]


class _Reply(msgspec.Struct):
    engine: str
    version: int
    features: dict[str, _Rows]


_reply_decoder = msgspec.msgpack.Decoder(_Reply)


def encode_found(names: Iterable[str], dtype: Dtype, encoding: Encoding, found: Found) -> bytes:
    features = {}
    for name, (values, missing) in zip(names, found.outputs, strict=True):
        if not encoding.binary:
            encoded = json_numbers(values)
        elif dtype == "float32":
            encoded = values.data
        else:
            encoded = _narrowed(values, dtype, name).data
        features[name] = {"shape": values.shape, "values": encoded, "missing": missing.tolist()}
    return encoding.encode({"engine": found.engine, "version": found.version, "features": features})


def decode_found(reply: memoryview) -> tuple[Iterable[str], Found]:
    """The inverse of `encode_found` for MessagePack and float32."""
    engine, version, features = msgspec.structs.astuple(_reply_decoder.decode(reply))
    outputs = [
        Output(
            np.ndarray(rows.shape, np.float32, rows.values),
            np.array(rows.missing) if rows.missing else NONE_MISSING,
        )
        for rows in features.values()
    ]
    return features, Found(engine, version, outputs)


def encode_hits(hits: Hits, keys_as_strings: bool, encoding: Encoding) -> bytes:
    # Encoding each query's lists at once keeps few Python objects alive.
    def done(items: Any) -> object:
        return msgspec.Raw(encoding.encode(items)) if encoding.binary else _json_items([items])

    keys, scores = [], []
    for found, of_found in zip(hits.keys, hits.scores, strict=True):
        listed = found.to_list(hits.key_type)
        keys.append(done(list(map(str, listed)) if keys_as_strings else listed))
        scores.append(done(of_found.tolist() if encoding.binary else exact(of_found)))
    results = {"keys": keys, "scores": scores, "missing": hits.missing.tolist()}
    return encoding.encode({"engine": hits.engine, "version": hits.version, **results})


def encode_scores(scores: Scores, encoding: Encoding) -> bytes:
    """NaN is written as null."""
    lists: Any
    if encoding.binary:
        lists = msgspec.Raw(_pack_lists(scores.values, scores.ends).data)
    else:
        lists = _json_lists(scores.values, scores.ends)
    results = {"scores": lists, "missing": scores.missing.tolist()}
    return encoding.encode({"engine": scores.engine, "version": scores.version, **results})


def _json_lists(values: Floats, ends: Int64s) -> list[Any]:
    """Many are halved until each part can be encoded with a brief hold of the GIL."""
    if len(values) + _NUMBERS_FOR_A_LIST * len(ends) <= _NUMBERS_AT_ONCE:
        numbers = exact(values)
        return [_json_items([numbers[a:b] for a, b in pairwise([0, *ends.tolist()])])]
    if len(ends) == 1:
        return [json_numbers(values)]
    half = len(ends) // 2
    cut = ends[half - 1]
    return _json_lists(values[:cut], ends[:half]) + _json_lists(values[cut:], ends[half:] - cut)


def _json_items(array: Any) -> orjson.Fragment:
    """Without their brackets. The copy also frees the kilobytes that orjson's result has spare."""
    return orjson.Fragment(JSON.encode(array)[1:-1])


@inline
def _put(out: Bytes, at: int, mark: int, word: int) -> int:
    out[np.uint64(at)] = mark
    for byte in range(4):
        out[np.uint64(at + 1 + byte)] = word >> (24 - 8 * byte) & 0xFF
    return at + 5


@kernel(reads("float32"), reads("int64"))
def _packed_lists(values: Floats, ends: Int64s) -> Bytes:
    """MessagePack arrays of float32, with nil for NaN."""
    out, bits = np.empty(5 * (1 + len(ends) + len(values)), np.uint8), values.view(np.uint32)
    size, start = _put(out, 0, _ARRAY32, len(ends)), 0
    for end in ends:
        size = _put(out, size, _ARRAY32, end - start)
        for at in range(start, end):
            if np.isnan(values[at]):
                out[size] = _NIL
                size += 1
            else:
                size = _put(out, size, _FLOAT32, bits[at])
        start = end
    return out[:size]


_pack_lists = short_if_small(_packed_lists, 0, _NUMBERS_AT_ONCE)


def exact(values: Floats) -> Any:
    """The values in a form whose JSON any parser reads back to the same float32 bits."""
    return values.astype(np.float64) if _would_be_misread(values.ravel()) else values


@kernel(reads("float32"), short=True)
def _would_be_misread(values: Floats) -> bool:
    found = False
    for at in range(len(values)):
        found |= abs(values[at]) == _MISREAD
    return found


def json_numbers(values: Floats) -> Any:
    """An array of any rank for `JSON.encode`, which then holds the GIL only briefly."""
    if values.size <= _NUMBERS_AT_ONCE:
        return exact(values)
    size = max(1, _NUMBERS_AT_ONCE // values[0].size)
    groups = (values[first : first + size] for first in range(0, len(values), size))
    return [_json_items(exact(group)) for group in groups]


def _narrowed(values: Floats, dtype: Dtype, name: str) -> Any:
    row_format = RowFormat(dtype, values.shape[1])
    narrow = row_format.encode(values)
    if (at := bags.first_not_finite(row_format.decode(narrow))) >= 0:
        rule = (
            f"Feature '{name}' holds {values.flat[at]}, which overflows {dtype}. Ask for float32."
        )
        raise Invalid("not_finite", rule, "dtype")
    return narrow
