"""Keys of one table, perhaps in bags: what lookups, gradients and searches take."""

from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import (
    Checked,
    Keys,
    SupportsArray,
    checked_floats,
    checked_keys,
    packed,
    packed_keys,
    plain_key,
)
from .encoding import without_none
from .options import Combiner, OnMissing

_MOST_LENGTH = 2**31 - 1
_ARRAYS = {"keys", "lengths", "weights"}


class Feature:
    """`Feature(keys)` has a row for each key, and `Feature(bags=[[7, 3], []])` one for each bag.

    It is encoded once, so one feature can serve a lookup and then its gradient. It copies
    the arrays that it is given.

    Args:
        keys: Flat. With `lengths`, they are split into bags.
        bags: A list of lists or arrays, or a matrix whose rows are bags.
        table: Defaults to the feature's name.
        combiner: How a bag's rows are pooled. Defaults to `sum`.
        weights: One for each key, flat beside `keys` and in bags beside `bags`.
        padding_key: This key is ignored.
        on_missing: For keys with no row. Defaults to `initial` on a table with an optimizer, to
            `zeros` on one without, and to `skip` in a search's query.
    """

    __slots__ = ("fields", "output_rows")

    def __init__(
        self,
        keys: Keys | None = None,
        *,
        bags: Sequence[Keys] | SupportsArray | None = None,
        lengths: ArrayLike | None = None,
        table: str | None = None,
        combiner: Combiner | None = None,
        weights: ArrayLike | Sequence[ArrayLike] | None = None,
        padding_key: int | str | None = None,
        on_missing: OnMissing | None = None,
    ) -> None:
        if keys is not None and bags is None:
            flat = checked_keys(keys)
            sizes = None if lengths is None else _checked_lengths(lengths)
        elif bags is not None and keys is None and lengths is None:
            flat, sizes = _flattened(bags)
            if weights is not None:
                weights = _flattened_weights(weights, sizes)
        else:
            raise TypeError("A feature takes keys, keys with lengths, or bags.")
        self.output_rows = len(flat if sizes is None else sizes)
        self.fields = without_none(
            table=table,
            keys=packed_keys(flat.copy()),
            lengths=None if sizes is None else packed(sizes),
            combiner=combiner,
            weights=None if weights is None else packed(checked_floats(weights, "Weights").copy()),
            padding_key=None if padding_key is None else plain_key(padding_key),
            on_missing=on_missing,
        )


def as_feature(feature: Feature | Keys) -> Feature:
    return feature if isinstance(feature, Feature) else Feature(feature)


def joined(features: Sequence[Feature], table: str) -> Feature:
    """The output rows of all, in order. They must have the same `settings_of`."""
    whole = copy(features[0])
    whole.output_rows = sum(feature.output_rows for feature in features)
    whole.fields = whole.fields | {"table": table}
    for name in _ARRAYS & whole.fields.keys():
        parts: list[Any] = [feature.fields[name] for feature in features]
        is_packed = all(isinstance(part, memoryview) for part in parts)
        whole.fields[name] = b"".join(parts) if is_packed else list(chain.from_iterable(parts))
    return whole


def settings_of(feature: Feature) -> Hashable:
    """All of it but the contents of its arrays."""
    return tuple((name, name in _ARRAYS or value) for name, value in feature.fields.items())


def _checked_lengths(lengths: ArrayLike) -> NDArray[np.int32]:
    array = np.asarray(lengths)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"Lengths are a flat array of integers, not {array.dtype} {array.shape}.")
    if array.size and not 0 <= int(array.min()) <= int(array.max()) <= _MOST_LENGTH:
        raise ValueError(f"Lengths must be from 0 to {_MOST_LENGTH:,}.")
    return array.astype("<i4")


def _flattened(bags: Any) -> tuple[Checked, NDArray[np.int32]]:
    if hasattr(bags, "__array__") and (matrix := np.asarray(bags)).ndim == 2:
        return checked_keys(matrix.ravel()), np.full(len(matrix), matrix.shape[1], "<i4")
    checked = [checked_keys(bag) for bag in bags]
    lengths = np.array([len(bag) for bag in checked], "<i4")
    filled = [bag for bag in checked if len(bag)]
    # NumPy would join int64 and uint64 as floats.
    kinds = {bag.dtype.kind if isinstance(bag, np.ndarray) else "list" for bag in filled}
    if kinds in ({"i"}, {"u"}):
        return np.concatenate(filled), lengths
    lists: Iterable[Any] = (bag if isinstance(bag, list) else bag.tolist() for bag in filled)
    return list(chain.from_iterable(lists)), lengths


def _flattened_weights(weights: Any, lengths: NDArray[np.int32]) -> NDArray[np.float32]:
    bags = [checked_floats(bag, "Weights") for bag in weights]
    if [bag.shape for bag in bags] != [(length,) for length in lengths.tolist()]:
        raise ValueError("Weights must come in bags of the same lengths as the keys'.")
    return np.concatenate([np.empty(0, "<f4"), *bags])
