"""Rows times queries on the host, for every executor's search."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from tpu.arrays import Floats
from tpu.native import inline, kernel, reads, writes


def _sum_of_products(kind: Any) -> Callable[[Floats, Floats], float]:
    def total(left: Floats, right: Floats) -> Any:
        so_far = kind(0)
        for column in range(len(left)):
            so_far += kind(left[column]) * kind(right[column])
        return so_far

    # LLVM must reorder a sum to vectorise it.
    reordered = numba.njit(fastmath={"reassoc", "contract"}, forceinline=True, _nrt=False)
    return reordered(total)  # type: ignore[no-any-return]


dot, precise_dot = _sum_of_products(np.float32), _sum_of_products(np.float64)
"""For kernels. In float64 no product of float32 numbers overflows, vanishes or is rounded."""


@inline
def inverse_norm(row: Floats) -> float:
    """0 for a zero row."""
    square = precise_dot(row, row)
    return 1 / math.sqrt(square) if square else 0.0


def block_scores(rows: Floats, columns: Floats, *, unit_rows: bool) -> Floats:
    """`[rows, queries]`, from queries as contiguous columns."""
    with np.errstate(all="ignore"):
        scores: Floats = rows @ columns
    if unit_rows:
        _divide_by_row_norms(rows, scores)
    return scores


@kernel(reads("float32", 2), writes("float32", 2))
def _divide_by_row_norms(rows: Floats, scores: Floats) -> None:
    for row in range(len(rows)):
        inverse = inverse_norm(rows[row])
        for query in range(scores.shape[1]):
            scores[row, query] *= inverse
