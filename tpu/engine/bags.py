"""The arithmetic of bags around an executor's weighted sum: divisors, and their gradient.

Empty `weights` stand for ones, and an empty `ignored` for none.
"""

import math
from typing import Literal, TypeAlias

import numpy as np

from tpu.arrays import Floats, Int32s, Int64s, Mask
from tpu.native import FEW_BYTES, INT, inline, kernel, reads, short_if_small, writes

Combiner: TypeAlias = Literal["sum", "mean", "sqrtn"]

SUM, MEAN, SQRTN = range(3)
COMBINER_CODES = {"sum": SUM, "mean": MEAN, "sqrtn": SQRTN}
NO_WEIGHTS = np.empty(0, np.float32)
NONE_IGNORED = np.empty(0, np.bool_)

_BAGS = (INT, reads("int32"), reads("float32"), reads("boolean"))
_EXPONENT = np.uint32(0x7F800000)


@inline
def _divisor(combiner: int, weights: Floats, ignored: Mask, first: int, end: int) -> float:
    if combiner == SUM:
        return 1.0
    total = 0.0
    for at in range(first, end):
        if not (len(ignored) and ignored[at]):
            weight = np.float64(weights[at]) if len(weights) else 1.0
            total += weight if combiner == MEAN else weight * weight
    return total if combiner == MEAN else np.sqrt(total)


@kernel(*_BAGS[1:])
def rescaled(lengths: Int32s, weights: Floats, ignored: Mask) -> Floats:
    """Weights of about 1 a bag, so that no sum underflows or overflows before it is divided.

    The factor is a power of two, and so alters no other result.
    """
    scaled = np.zeros(len(weights), np.float32)
    first = 0
    for length in lengths:
        total, least = 0.0, math.inf
        for at in range(first, first + length):
            if weights[at] and not (len(ignored) and ignored[at]):
                scaled[at] = weights[at]
                total, least = total + abs(weights[at]), min(least, abs(weights[at]))
        # The least weight keeps its digits: it is the divisor if the others cancel.
        factor = math.ldexp(1.0, -math.frexp(min(total, max(1.0, least * 2.0**60)))[1])
        for at in range(first, first + length):
            scaled[at] *= factor
        first += length
    return scaled


@kernel(*_BAGS, writes("float32", 2))
def divide(combiner: int, lengths: Int32s, weights: Floats, ignored: Mask, sums: Floats) -> None:
    first = 0
    for bag in range(len(lengths)):
        divisor = _divisor(combiner, weights, ignored, first, first + lengths[bag])
        first += lengths[bag]
        for column in range(sums.shape[1]):
            sums[bag, column] = sums[bag, column] / divisor if divisor else 0.0


@kernel(*_BAGS, reads("float32", 2), reads("int32"), writes("float32", 2), writes("boolean"))
def add_gradients(
    combiner: int,
    lengths: Int32s,
    weights: Floats,
    ignored: Mask,
    of_bags: Floats,
    targets: Int32s,
    sums: Floats,
    reached: Mask,
) -> None:
    """Adds each key's share of its bag's gradient to row `targets[key]` of `sums`.

    A key whose target is -1 counts in the divisor, and takes no share.
    """
    first = 0
    for bag in range(len(lengths)):
        end = first + lengths[bag]
        divisor = _divisor(combiner, weights, ignored, first, end)
        for at in range(first, end):
            if divisor and targets[at] >= 0 and not (len(ignored) and ignored[at]):
                share = np.float32((weights[at] if len(weights) else 1.0) / divisor)
                row, gradient = sums[targets[at]], of_bags[bag]
                for column in range(len(row)):
                    row[column] += share * gradient[column]
                reached[targets[at]] = True
        first = end


@kernel(reads("float32", 2), reads("int64"), reads("float32"), writes("float32", 2))
def add_rows(rows: Floats, bags: Int64s, weights: Floats, sums: Floats) -> None:
    for at in range(len(rows)):
        weight = weights[at] if len(weights) else np.float32(1)
        for column in range(rows.shape[1]):
            sums[bags[at], column] += weight * rows[at, column]


@kernel(reads("int32"))
def total_length(lengths: Int32s) -> int:
    """-1 if one is negative."""
    total = 0
    for length in lengths:
        if length < 0:
            return -1
        total += length
    return total


@kernel(reads("float32", 2))
def seek_not_finite(values: Floats) -> int:
    """A position in the flattened array, or -1."""
    bits = values.reshape(-1).view(np.uint32)
    found = 0
    for at in range(len(bits)):
        found |= bits[at] & _EXPONENT == _EXPONENT
    if found:
        for at in range(len(bits)):
            if bits[at] & _EXPONENT == _EXPONENT:
                return at
    return -1


first_not_finite = short_if_small(seek_not_finite, 0, FEW_BYTES // 4)
