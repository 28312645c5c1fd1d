"""Gather, scatter and pooling over a `HostBuffer`'s layout, for every `dim` and storage type."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types

from tpu.arrays import Bytes, Floats, Int32s, Int64s, Slots
from tpu.executors.host.buffer import FIRST_SEGMENT, ROW_BYTES, SHIFT
from tpu.native import (
    BOOL,
    CACHE_LINE_BYTES,
    FLOAT,
    INT,
    address_of,
    array_at,
    copy_bytes,
    fetch_add,
    inline,
    intrinsic,
    kernel,
    load_float,
    prefetch,
    reads,
    writes,
)

FLOAT32, BFLOAT16, FLOAT16, INT8 = range(4)
DTYPE_CODES = {"float32": FLOAT32, "bfloat16": BFLOAT16, "float16": FLOAT16, "int8": INT8}

ROWS_AHEAD = 32
_PAGE_BYTES = 4096
_KEYS_IN_SHARE = 1024
# About 0.1 ms, which is twice what waking a sleeping thread takes.
_LOOKS_BEFORE_SLEEPING = 50_000

Geometry: TypeAlias = tuple[int, int]
"""A layout's shift and row bytes, read once: LLVM must assume that any raw store alters them."""


@inline
def row_address(layout: Int64s, geometry: Geometry, slot: int) -> int:
    shift, row_bytes = geometry
    segment: int = layout[np.uint64(FIRST_SEGMENT + (slot >> shift))]
    return segment + (slot & ((1 << shift) - 1)) * row_bytes


@inline
def prefetch_row(layout: Int64s, geometry: Geometry, slots: Slots, at: int) -> None:
    """Written out, since a loop here costs a third of pooling's time. `slots` is not empty."""
    slot = max(0, slots[np.uint64(min(at, len(slots) - 1))])
    start, lines = row_address(layout, geometry, slot), (geometry[1] - 1) // CACHE_LINE_BYTES
    prefetch(start)
    prefetch(start + geometry[1] - 1)
    if lines >= 1:
        prefetch(start + CACHE_LINE_BYTES)
    if lines >= 2:
        prefetch(start + 2 * CACHE_LINE_BYTES)
    if lines >= 4:
        # The hardware prefetcher follows a row of more than eight lines by itself.
        for line in range(3, 7):
            prefetch(start + min(line, lines) * CACHE_LINE_BYTES)


@inline
def begin(layout: Int64s, slots: Slots) -> Geometry:
    geometry = layout[SHIFT], layout[ROW_BYTES]
    for at in range(min(ROWS_AHEAD, len(slots))):
        prefetch_row(layout, geometry, slots, at)
    return geometry


@kernel(reads("int64"), reads("int32"), writes("uint8", 2))
def gather(layout: Int64s, slots: Slots, out: Bytes) -> None:
    geometry, row_bytes = begin(layout, slots), layout[ROW_BYTES]
    for at in range(len(slots)):
        prefetch_row(layout, geometry, slots, at + ROWS_AHEAD)
        if slots[at] < 0:
            out[at] = 0
        else:
            row = row_address(layout, geometry, slots[at])
            copy_bytes(address_of(out) + at * row_bytes, row, row_bytes)


@kernel(reads("int64"), reads("int32"), reads("uint8", 2))
def scatter(layout: Int64s, slots: Slots, rows: Bytes) -> None:
    geometry, row_bytes = begin(layout, slots), layout[ROW_BYTES]
    for at in range(len(slots)):
        prefetch_row(layout, geometry, slots, at + ROWS_AHEAD)
        row = row_address(layout, geometry, slots[at])
        copy_bytes(row, address_of(rows) + at * row_bytes, row_bytes)


@kernel(reads("int64"), INT, INT)
def touch(layout: Int64s, first: int, end: int) -> None:
    """Has the pages of these unused slots supplied, which are zeros."""
    geometry = layout[SHIFT], layout[ROW_BYTES]
    for slot in range(first, end, max(1, _PAGE_BYTES // geometry[1])):
        row = array_at(row_address(layout, geometry, slot), geometry[1], np.uint8)
        for at in range(0, len(row), _PAGE_BYTES):
            row[at] = 0


def _accumulator(lanes: int) -> Callable[..., None]:
    """Makes `out[column:column + lanes] += weight * row[column:column + lanes]`, as vector code.

    Left to itself, LLVM vectorises such a loop well only when `dim` is a constant, which would
    mean compiling for each table.
    """
    floats, words = ir.VectorType(ir.FloatType(), lanes), ir.VectorType(ir.IntType(32), lanes)

    def emit(_context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, row, column, weight, scale, offset = arguments[1:]

        def pointer(base: Any, element: Any, size: int) -> Any:
            address = builder.add(base, builder.mul(column, column.type(size)))
            return builder.inttoptr(address, ir.VectorType(element, lanes).as_pointer())

        def load(element: Any, size: int) -> Any:
            return builder.load(pointer(row, element, size), align=1)

        def spread(scalar: Any) -> Any:
            first = builder.insert_element(floats(None), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, words(None))

        dtype = signature.args[0].literal_value
        if dtype == FLOAT32:
            values = load(ir.FloatType(), 4)
        elif dtype == FLOAT16:
            values = builder.fpext(load(ir.HalfType(), 2), floats)
        elif dtype == BFLOAT16:
            bits = builder.zext(load(ir.IntType(16), 2), words)
            values = builder.bitcast(builder.shl(bits, words([16] * lanes)), floats)
        else:
            codes = builder.uitofp(load(ir.IntType(8), 1), floats)
            values = builder.fadd(builder.fmul(codes, spread(scale)), spread(offset))
        target = pointer(out, ir.FloatType(), 4)
        total = builder.fadd(builder.load(target, align=1), builder.fmul(values, spread(weight)))
        builder.store(total, target, align=1)

    @intrinsic
    def accumulate(
        _typing: Any, dtype: Any, out: Any, row: Any, column: Any, weight: Any, a: Any, b: Any
    ) -> Any:
        if isinstance(dtype, types.IntegerLiteral):
            return types.void(dtype, INT, INT, INT, *[types.float32] * 3), emit
        return None

    return accumulate


_add_64, _add_8, _add_1 = _accumulator(64), _accumulator(8), _accumulator(1)


@inline
def _pool(
    dtype: int,
    layout: Int64s,
    slots: Slots,
    lengths: Int32s,
    weights: Floats,
    out: Floats,
    zero: float,
) -> None:
    dim = out.shape[1]
    at = 0
    scale = offset = np.float32(0)
    geometry = begin(layout, slots)
    for bag in range(len(lengths)):
        for column in range(dim):
            out[bag, column] = zero
        total = address_of(out) + bag * dim * 4
        for _ in range(lengths[bag]):
            prefetch_row(layout, geometry, slots, at + ROWS_AHEAD)
            slot = slots[np.uint64(at)]
            weight = weights[np.uint64(at)] if len(weights) else np.float32(1)
            at += 1
            if slot < 0:
                continue
            row = row_address(layout, geometry, slot)
            if dtype == INT8:
                scale, offset = load_float(row + dim), load_float(row + dim + 4)
            if dim == 64:
                _add_64(dtype, total, row, 0, weight, scale, offset)
                continue
            column = 0
            while column + 64 <= dim:
                _add_64(dtype, total, row, column, weight, scale, offset)
                column += 64
            while column + 8 <= dim:
                _add_8(dtype, total, row, column, weight, scale, offset)
                column += 8
            while column < dim:
                _add_1(dtype, total, row, column, weight, scale, offset)
                column += 1


_POOL = INT, reads("int64"), reads("int32"), reads("int32"), reads("float32"), writes("float32", 2)


@kernel(*_POOL, FLOAT)
def pool(
    dtype: int,
    layout: Int64s,
    slots: Slots,
    lengths: Int32s,
    weights: Floats,
    out: Floats,
    zero: float,
) -> None:
    """Sums start from `zero`, and empty `weights` stand for ones.

    Each branch inlines a loop made for its storage type.
    """
    if dtype == FLOAT32:
        _pool(FLOAT32, layout, slots, lengths, weights, out, zero)
    elif dtype == BFLOAT16:
        _pool(BFLOAT16, layout, slots, lengths, weights, out, zero)
    elif dtype == FLOAT16:
        _pool(FLOAT16, layout, slots, lengths, weights, out, zero)
    else:
        _pool(INT8, layout, slots, lengths, weights, out, zero)


@kernel(*_POOL, writes("int64"), writes("int64"), BOOL)
def pool_together(
    dtype: int,
    layout: Int64s,
    slots: Slots,
    lengths: Int32s,
    weights: Floats,
    out: Floats,
    counters: Int64s,
    begun: Int64s,
    leads: bool,
) -> bool:
    """Any number of threads call this with the same two zeroed `counters`, and share the bags.

    Each claims the next share when it is free, so one that wakes late only does less. The one
    that `leads` counts the pool in `begun`, and tells whether all shares were finished soon after
    its last. The others stay awake a little, in case another pool begins.
    """
    pools = fetch_add(address_of(begun), int(leads))
    claimed, finished = address_of(counters), address_of(counters) + 8
    size = max(1, _KEYS_IN_SHARE * len(lengths) // len(slots))
    passed = key = 0
    while True:
        first = fetch_add(claimed, size)
        if first >= len(lengths):
            break
        end = min(first + size, len(lengths))
        key += lengths[passed:first].sum()
        passed = first
        # The slots run on past the share, which is only a little wasted prefetching.
        pool(dtype, layout, slots[key:], lengths[first:end], weights[key:], out[first:end], 0.0)
        fetch_add(finished, end - first)
    for _ in range(_LOOKS_BEFORE_SLEEPING):
        if leads and fetch_add(finished, 0) == len(lengths):
            return True
        if not leads and fetch_add(address_of(begun), 0) != pools:
            break
    return False
