"""The arguments of `nn.Embedding` and `nn.EmbeddingBag`, checked and turned into features."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, TypeAlias, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from ..arrays import SupportsArray, checked_floats, plain_key
from ..features import Feature
from ..options import Combiner, OnMissing

Ids: TypeAlias = torch.Tensor | SupportsArray | Sequence[Any] | int | str
"""Integers or strings: a tensor on any device, an array, or nested lists."""


class Bags(NamedTuple):
    """The arguments of `nn.EmbeddingBag.forward`."""

    input: Ids
    offsets: Ids | None = None
    per_sample_weights: Ids | None = None


class Read(NamedTuple):
    """What to look up for one input, and how to make its output from the rows."""

    feature: Feature
    shape: tuple[int, ...]
    """Of the rows, without their `dim`."""
    learned: tuple[torch.Tensor, NDArray[np.int64]] | None = None
    """Weights that require grad, and their bags' lengths. Their gradient needs each key's row."""

    def output(self, rows: torch.Tensor) -> torch.Tensor:
        if self.learned is None:
            return rows
        weights, lengths = self.learned
        bags = torch.as_tensor(np.repeat(np.arange(len(lengths)), lengths), device=rows.device)
        weighted = rows * weights.to(rows).reshape(-1, 1)
        return rows.new_zeros(len(lengths), rows.shape[1]).index_add_(0, bags, weighted)


@dataclass(frozen=True)
class _Source:
    table: str | None = None
    """Defaults to the feature's name."""
    _: KW_ONLY
    padding_idx: int | None = None
    """This id reads as zeros, is left out of a mean, and gets no gradient."""
    padding_key: int | str | None = None
    """The same, for a key that is negative or a string."""
    on_missing: OnMissing | None = None

    def __post_init__(self) -> None:
        if self.padding_idx is None:
            return
        if self.padding_key is not None:
            raise ValueError("Give padding_idx or padding_key, not both.")
        index = plain_key(self.padding_idx)
        if isinstance(index, str) or index < 0:
            raise ValueError(
                f"padding_idx is a row's own id, from 0 up: it does not count from the end. "
                f"To ignore the key {index!r} itself, give padding_key={index!r}."
            )

    def _feature(self, keys: NDArray[Any], **pooling: Any) -> Feature:
        padding = self.padding_key if self.padding_idx is None else self.padding_idx
        return Feature(
            keys, table=self.table, padding_key=padding, on_missing=self.on_missing, **pooling
        )


@dataclass(frozen=True)
class Embedding(_Source):
    """A feature that is read as by `nn.Embedding`: ids of any shape, and a row for each."""

    def read(self, given: Ids | Bags) -> Read:
        if isinstance(given, Bags):
            raise TypeError("An Embedding takes ids. Bags are for an EmbeddingBag.")
        keys = _keys(given)
        return Read(self._feature(keys.ravel()), keys.shape)


@dataclass(frozen=True, kw_only=True)
class EmbeddingBag(_Source):
    """A feature that is read as by `nn.EmbeddingBag`: a matrix of ids, or `Bags`."""

    mode: Combiner = "mean"
    include_last_offset: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode not in get_args(Combiner):
            raise ValueError(f"mode must be one of {get_args(Combiner)}, not {self.mode!r}.")

    def read(self, given: Ids | Bags) -> Read:
        ids, offsets, weights = given if isinstance(given, Bags) else Bags(given)
        keys = _keys(ids)
        lengths, numbers = self._lengths(keys, offsets), self._weights(keys, weights)
        if isinstance(weights, torch.Tensor) and weights.requires_grad:
            return Read(self._feature(keys.ravel()), (keys.size,), (weights, lengths))
        feature = self._feature(keys.ravel(), lengths=lengths, combiner=self.mode, weights=numbers)
        return Read(feature, lengths.shape)

    def _lengths(self, keys: NDArray[Any], offsets: Ids | None) -> NDArray[np.int64]:
        if keys.ndim != (2 if offsets is None else 1):
            raise ValueError(
                "An EmbeddingBag takes a matrix of ids, or Bags(flat ids, offsets). These have "
                f"the shape {keys.shape}, {'without' if offsets is None else 'with'} offsets."
            )
        if offsets is None:
            return np.full(len(keys), keys.shape[1], np.int64)
        starts = np.asarray(_on_host(offsets))
        if starts.ndim != 1 or (starts.size and starts.dtype.kind not in "iu"):
            raise TypeError(f"Offsets are flat integers, not {starts.dtype} {starts.shape}.")
        edges = starts.astype(np.int64)
        if not self.include_last_offset:
            edges = np.append(edges, len(keys))
        lengths = np.diff(edges)
        if not edges.size or edges[0] != 0 or edges[-1] != len(keys) or (lengths < 0).any():
            end = "end at" if self.include_last_offset else "not pass"
            raise ValueError(
                f"Offsets must start at 0, never fall, and {end} the number of ids, {len(keys):,}."
            )
        return lengths

    def _weights(self, keys: NDArray[Any], weights: Ids | None) -> NDArray[np.float32] | None:
        if weights is None:
            return None
        if self.mode != "sum":
            raise ValueError(f'per_sample_weights need mode="sum", not {self.mode!r}.')
        numbers = checked_floats(_on_host(weights), "per_sample_weights")
        if numbers.shape != keys.shape:
            raise ValueError(
                f"per_sample_weights must have the ids' shape, {keys.shape}, not {numbers.shape}."
            )
        return numbers.ravel()


def _keys(ids: Ids) -> NDArray[Any]:
    if isinstance(ids, tuple) and any(isinstance(part, torch.Tensor) for part in ids):
        raise TypeError("Ids are not a tuple of tensors. Offsets go in Bags(ids, offsets).")
    # As objects, or NumPy would turn True into 1, and [-1, 2**63] into floats.
    keys = np.asarray(_on_host(ids), None if hasattr(ids, "__array__") else object)
    if keys.dtype == object and keys.size and isinstance(keys.flat[0], list | tuple):
        raise ValueError("Lists of ids differ in length. Pad them, or give Bags(ids, offsets).")
    return keys


def _on_host(given: Ids) -> object:
    if not isinstance(given, torch.Tensor):
        return given
    if given.is_nested:
        raise TypeError("A nested tensor is not read. Give its values() and offsets() in Bags.")
    # NumPy has no bfloat16.
    return (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
