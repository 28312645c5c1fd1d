"""The kernel: finds a body's template, reads its holes, and writes the reply as MessagePack."""

from typing import Any, TypeAlias

import msgspec
import numpy as np

from app.api.reads.templates import holes
from app.api.reads.templates.records import (
    END,
    FEATURE,
    HOLE,
    KEYS,
    LENGTHS,
    MIN_VERSION,
    TEMPLATE,
    TIMEOUT,
    WEIGHTS,
)
from tpu.arrays import Bytes, Int64s
from tpu.engine.resolved import DECLINED, RESOLVED, look_up_resolved
from tpu.native import (
    BYTES,
    INT,
    address_of,
    array_at,
    copy_bytes,
    inline,
    kernel,
    reads,
    record,
    writes,
)

UNKNOWN, NOT_AT_ONCE = -1, -2
"""In place of a template's number: only the decoder can tell, or the lookup must be queued."""

Served: TypeAlias = tuple[int, Bytes, int, int]
"""The template's number, the reply, its keys, and how many of those are missing."""

_VALUES, _MISSING = (
    np.frombuffer(msgspec.msgpack.encode(name), np.uint8) for name in ("values", "missing")
)
_UINT_8, _BIN_8, _FIXED_ARRAY, _ARRAY_16 = 0xCC, 0xC4, 0x90, 0xDC
# A feature's shape, the names of its values and of its missing keys, and their two headers.
_FEATURE_BYTES, _NUMBER_BYTES = 40, 9
_MOST_TIMEOUT_MS = 10**12
# The columns of what is known of each array: its place in the body, and among the numbers read.
_START, _STOP, _FIRST, _COUNT = range(4)


@inline
def _put(at: int, source: int, count: int) -> int:
    copy_bytes(at, source, count)
    return at + count


@inline
def _put_marked(at: int, mark: int, value: int, least_bytes: int) -> int:
    """The marks of a kind of value follow each other, and each doubles its number's bytes."""
    size = least_bytes
    while size < 8 and value >> 8 * size:
        mark, size = mark + 1, 2 * size
    out = array_at(at, 1 + size, np.uint8)
    out[0] = mark
    for place in range(size):
        out[size - place] = value >> 8 * place & 0xFF
    return at + 1 + size


@inline
def _put_number(at: int, value: int) -> int:
    return _put_marked(at, value, 0, 0) if value < 0x80 else _put_marked(at, _UINT_8, value, 1)


@inline
def _put_array_head(at: int, count: int) -> int:
    if count < 16:
        return _put_marked(at, _FIXED_ARRAY + count, 0, 0)
    return _put_marked(at, _ARRAY_16, count, 2)


@kernel(reads("uint8"), record(TEMPLATE), writes("int64", 3), short=True)
def _match(body: Bytes, template: Any, arrays: Int64s) -> int:
    """Notes where each array lies, and gives the `min_version`, or `DECLINED`."""
    at = min_version = 0
    text, binary = template.text, bool(template.binary)
    for hole in array_at(template.holes, template.hole_count, HOLE):
        expected, differences = array_at(text, hole.bytes_before, np.uint8), 0
        if at + len(expected) > len(body):
            return DECLINED
        for place in range(len(expected)):
            differences |= expected[place] ^ body[np.uint64(at + place)]
        if differences:
            return DECLINED
        text, at = text + len(expected), at + len(expected)
        if hole.holds in (MIN_VERSION, TIMEOUT):
            number, at = holes.read_count(body, at, binary)
            if not 0 <= number <= _MOST_TIMEOUT_MS:
                return DECLINED
            min_version = number if hole.holds == MIN_VERSION else min_version
        elif hole.holds != END:
            arrays[hole.feature, hole.holds, _START] = at
            at = holes.after_array(body, at, binary)
            arrays[hole.feature, hole.holds, _STOP] = at
        if at < 0:
            return DECLINED
    return min_version if at == len(body) else DECLINED


@kernel(
    reads("uint8"),
    record(TEMPLATE),
    writes("int64", 3),
    writes("int64"),
    writes("int32"),
    writes("float32"),
    short=True,
)
def _read_arrays(
    body: Bytes, template: Any, arrays: Int64s, words: Int64s, lengths: Any, weights: Any
) -> bool:
    """A string feature's `_START` moves to where its keys' text starts."""
    features = array_at(template.features, template.feature_count, FEATURE)
    resolved = array_at(template.resolved, template.feature_count, RESOLVED)
    binary, keys, bags, weighted = bool(template.binary), 0, 0, 0
    for at in range(len(features)):
        place = arrays[at, KEYS]
        array = body[place[_START] : place[_STOP]]
        if resolved[at].strings:
            most_bytes = template.most_key_bytes
            count, start = holes.read_string_keys(array, binary, most_bytes, words[keys:])
            place[_START] += start
        else:
            unsigned = bool(features[at].unsigned)
            count = holes.read_integer_keys(array, binary, unsigned, words[keys:])
        if count == DECLINED:
            return False
        place[_FIRST], place[_COUNT], keys = keys, count, keys + count
        place = arrays[at, WEIGHTS]
        if place[_STOP]:
            if holes.read_bin(body[place[_START] :], binary, weights[weighted:]) != count:
                return False
            place[_FIRST], place[_COUNT], weighted = weighted, count, weighted + count
        place = arrays[at, LENGTHS]
        if place[_STOP]:
            count = holes.read_lengths(body[place[_START] : place[_STOP]], binary, lengths[bags:])
            if count == DECLINED:
                return False
            place[_FIRST], place[_COUNT], bags = bags, count, bags + count
    return bool(max(keys, bags) <= template.most_keys)


@inline
def _rows_of(arrays: Int64s, feature: int) -> int:
    return int(arrays[feature, LENGTHS if arrays[feature, LENGTHS, _STOP] else KEYS, _COUNT])


@kernel(BYTES, INT, INT, INT, INT, INT, INT, short=True)
def serve(
    sent: bytes,
    templates_at: int,
    template_count: int,
    version: int,
    most_work: int,
    value_work: int,
    most_value_bytes: int,
) -> Served:
    """Work is counted as `dispatch._measure` does, with `value_work` for each byte of values."""
    body, none = np.frombuffer(sent, np.uint8), np.empty(0, np.uint8)
    templates = array_at(templates_at, template_count, TEMPLATE)
    for number in range(template_count):
        template = templates[number]
        arrays = np.zeros((template.feature_count, 3, 4), np.int64)
        min_version = _match(body, template, arrays)
        if min_version != DECLINED:
            break
    else:
        return UNKNOWN, none, 0, 0
    if template.on_device or min_version > version:
        return NOT_AT_ONCE, none, 0, 0
    # No number takes less than a byte, and pages that stay unused cost nothing.
    words, lengths = np.empty(len(body), np.int64), np.empty(len(body), np.int32)
    weights = np.empty(len(body) // 4, np.float32)
    if not _read_arrays(body, template, arrays, words, lengths, weights):
        return UNKNOWN, none, 0, 0

    features = array_at(template.features, template.feature_count, FEATURE)
    resolved = array_at(template.resolved, template.feature_count, RESOLVED)
    keys = value_bytes = work = 0
    for at in range(len(features)):
        keys += arrays[at, KEYS, _COUNT]
        work += arrays[at, KEYS, _COUNT] * features[at].key_work
        value_bytes += 4 * _rows_of(arrays, at) * resolved[at].dim
    too_large = value_bytes > min(most_value_bytes, template.most_value_bytes)
    if too_large or work + value_work * value_bytes > most_work:
        return NOT_AT_ONCE, none, 0, 0

    around = template.label_bytes + _FEATURE_BYTES * len(features) + _NUMBER_BYTES * (1 + keys)
    reply, missing = np.empty(value_bytes + around, np.uint8), np.empty(keys, np.int32)
    out = _put_number(_put(address_of(reply), template.labels, template.opening_bytes), version)
    out = _put(out, template.labels + template.opening_bytes, template.heading_bytes)
    label, all_absent = template.labels + template.opening_bytes + template.heading_bytes, 0
    for at in range(len(features)):
        rows, dim = _rows_of(arrays, at), resolved[at].dim
        out, label = _put(out, label, features[at].label_bytes), label + features[at].label_bytes
        out = _put(_put_number(_put_number(out, rows), dim), address_of(_VALUES), len(_VALUES))
        out = _put_marked(out, _BIN_8, 4 * rows * dim, 1)
        of_keys, of_bags, of_weights = arrays[at, KEYS], arrays[at, LENGTHS], arrays[at, WEIGHTS]
        absent = look_up_resolved(
            resolved[at],
            words[of_keys[_FIRST] :][: of_keys[_COUNT]],
            body[of_keys[_START] :],
            lengths[of_bags[_FIRST] :][: of_bags[_COUNT]],
            weights[of_weights[_FIRST] :][: of_weights[_COUNT]],
            out,
            missing,
        )
        if absent == DECLINED:
            return UNKNOWN, none, 0, 0
        out = _put(out + 4 * rows * dim, address_of(_MISSING), len(_MISSING))
        out, all_absent = _put_array_head(out, absent), all_absent + absent
        for position in missing[:absent]:
            out = _put_number(out, position)
    return number, reply[: out - address_of(reply)], keys, all_absent
