"""Spark ML vectors: `{type: 1, values}` is dense, and `{type: 0, size, indices, values}` sparse."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.formats.common.arrow import as_numpy, first_true
from app.formats.common.numbers import check_lengths
from app.formats.common.part import Arrow, Place, invalid_file

FIELDS = {"type", "size", "indices", "values"}
_SPARSE, _DENSE = 0, 1
VECTOR = pa.struct(
    {
        "type": pa.int64(),
        "size": pa.int64(),
        "indices": pa.list_(pa.int64()),
        "values": pa.list_(pa.float64()),
    }
)


def lengths_of(vectors: Arrow, place: Place) -> NDArray[Any]:
    """How many numbers each stands for. `vectors` is a struct array with no null vector."""
    kinds, sizes, indices, values = _fields(vectors)
    is_sparse, counts, placed = kinds == _SPARSE, _lengths(values), _lengths(indices)
    for faulty, fault in (
        (~is_sparse & (kinds != _DENSE), "whose type is neither 0, sparse, nor 1, dense"),
        (counts < 0, "with a null in place of its values"),
        (is_sparse & (sizes < 0), "that is sparse, and has no size"),
        (is_sparse & (placed != counts), "that is sparse, and has not one index for each value"),
        (~is_sparse & (placed > 0), "that is dense, and has indices"),
    ):
        _refuse(first_true(faulty), fault, place)
    return np.where(is_sparse, sizes, counts)


def to_matrix(vectors: Arrow, dim: int, place: Place) -> NDArray[Any]:
    check_lengths(lengths_of(vectors, place), dim, place)
    kinds, _, indices, values = _fields(vectors)
    counts, numbers = _lengths(values), values.flatten()
    if numbers.null_count:
        row = counts.cumsum().searchsorted(first_true(numbers.is_null()) or 0, "right")
        _refuse(int(row), "with a null in place of a number", place)
    is_sparse = kinds == _SPARSE
    if not is_sparse.any():
        return as_numpy(numbers).reshape(-1, dim)
    rows = np.repeat(np.flatnonzero(is_sparse), counts[is_sparse])
    columns = as_numpy(indices.flatten().fill_null(-1))
    if (at := first_true((columns < 0) | (columns >= dim))) is not None:
        _refuse(int(rows[at]), f"with an index that is null, or outside 0 to {dim - 1}", place)
    filled = np.zeros((len(vectors), dim), np.bool_)
    filled[rows, columns] = True
    _refuse(first_true(is_sparse & (filled.sum(axis=1) != counts)), "with an index twice", place)
    matrix, is_placed = np.zeros((len(vectors), dim)), np.repeat(is_sparse, counts)
    matrix[rows, columns] = as_numpy(numbers)[is_placed]
    matrix[~is_sparse] = as_numpy(numbers)[~is_placed].reshape(-1, dim)
    return matrix


def _fields(vectors: Arrow) -> tuple[NDArray[Any], NDArray[Any], Arrow, Arrow]:
    """A null type or size is -1."""
    kinds, sizes, indices, values = (vectors.field(each.name).cast(each.type) for each in VECTOR)
    return as_numpy(kinds.fill_null(-1)), as_numpy(sizes.fill_null(-1)), indices, values


def _lengths(lists: Arrow) -> NDArray[Any]:
    return as_numpy(pc.list_value_length(lists).fill_null(-1))


def _refuse(row: int | None, fault: str, place: Place) -> None:
    if row is not None:
        raise invalid_file(f"{place(row)} has a Spark vector {fault}. Correct or remove the row.")
