"""Lookups, updates, searches and scores."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from ..arrays import (
    Keys,
    checked_floats,
    checked_keys,
    checked_rows,
    packed,
    packed_keys,
    unpacked_rows,
)
from ..core import Core
from ..encoding import engine_path, without_none
from ..errors import ClientError
from ..features import Feature, as_feature
from ..options import Metric, WireDtype
from ..replies import Floats, Hits, Lookup, Scores, Updated
from ..steps import Steps, method


class _Values(Struct):
    shape: tuple[int, int]
    values: bytearray
    """A copy, so that the array over it is aligned and writable."""
    missing: list[int]


class _LookedUp(Updated, frozen=True):
    features: dict[str, _Values]


class _Searched(Updated, frozen=True):
    keys: list[list[int | str]]
    scores: list[list[float]]
    missing: list[int]


class _Scored(Updated, frozen=True):
    scores: list[list[float | None]]
    missing: list[int]


class RowMethods(Core):
    @method
    def lookup(
        self,
        engine: str,
        table: str,
        keys: Keys | Feature,
        *,
        wire_dtype: WireDtype = "float32",
        min_version: int = 0,
        timeout_ms: float | None = None,
    ) -> Steps[Floats]:
        """A float32 matrix, with a row for each key or bag."""
        found = yield from self._look_up(engine, {table: keys}, wire_dtype, min_version, timeout_ms)
        return found.values[table]

    @method
    def lookup_features(
        self,
        engine: str,
        features: Mapping[str, Keys | Feature],
        *,
        wire_dtype: WireDtype = "float32",
        min_version: int = 0,
        timeout_ms: float | None = None,
    ) -> Steps[Lookup]:
        """Several features from one version, with that version and the keys that had no row."""
        return self._look_up(engine, features, wire_dtype, min_version, timeout_ms)

    @method
    def update(
        self,
        engine: str,
        *,
        delete: Mapping[str, Keys] | None = None,
        upsert: Mapping[str, tuple[Keys, ArrayLike]] | None = None,
        gradients: Mapping[str, tuple[Keys | Feature, ArrayLike]] | None = None,
        learning_rates: Mapping[str, float] | None = None,
        idempotency_key: str | None = None,
    ) -> Steps[Updated]:
        """One atomic change. A gradient is a feature and the gradient of its lookup's output.

        Gradients go to the `engine` of that lookup's result. An alias answers `Conflict`.
        """
        body = without_none(
            delete=delete and {name: Feature(keys).fields for name, keys in delete.items()},
            upsert=upsert
            and {name: _valued(Feature(keys), rows) for name, (keys, rows) in upsert.items()},
            gradients=gradients
            and {name: _valued(as_feature(of), rows) for name, (of, rows) in gradients.items()},
            learning_rates=learning_rates
            and {name: float(rate) for name, rate in learning_rates.items()},
        )
        return self._update(engine, body, idempotency_key)

    @method
    def upsert(
        self,
        engine: str,
        table: str,
        keys: Keys,
        values: ArrayLike,
        *,
        piece_rows: int | None = None,
        idempotency_key: str | None = None,
    ) -> Steps[Updated]:
        """One atomic change or, with `piece_rows`, one for each piece of so many rows."""
        if piece_rows is not None and piece_rows < 1:
            raise ValueError(f"piece_rows must be 1 or more, not {piece_rows}.")
        checked = checked_keys(keys)
        count = max(1, len(checked))
        rows, size = checked_rows(values, len(checked), "Values"), piece_rows or count
        of_all = uuid.uuid4().hex if idempotency_key is None else idempotency_key
        for first in range(0, count, size):
            piece, key = slice(first, first + size), f"{of_all}/{first}" if first else of_all
            body = {"keys": packed_keys(checked[piece]), "values": packed(rows[piece])}
            try:
                updated = yield from self._update(engine, {"upsert": {table: body}}, key)
            except Exception as error:
                if isinstance(error, ClientError):
                    error.idempotency_key = of_all
                if first:
                    error.add_note(f"The first {first:,} rows were written, by earlier pieces.")
                raise
            engine = updated.engine  # An alias may move before the next piece.
        return updated

    @method
    def delete(
        self, engine: str, table: str, keys: Keys, *, idempotency_key: str | None = None
    ) -> Steps[Updated]:
        """Deletes rows. An absent key is no error."""
        return self._update(engine, {"delete": {table: Feature(keys).fields}}, idempotency_key)

    @method
    def search(
        self,
        engine: str,
        table: str,
        vectors: ArrayLike | None = None,
        *,
        query: Keys | Feature | None = None,
        k: int = 10,
        metric: Metric = "dot",
        exclude: Sequence[Keys] | None = None,
        within: str | Sequence[str] = (),
        without: str | Sequence[str] = (),
        min_version: int = 0,
        timeout_ms: float | None = None,
    ) -> Steps[Hits]:
        """The exact best `k` rows for each of `vectors`, or for each key or bag of `query`.

        A result's key has a row in every `within` table, and in no `without` table.
        """
        body, matrix = self._queries(table, vectors, query, metric, min_version, timeout_ms)
        body |= without_none(
            k=k,
            exclude=None if exclude is None else _key_lists(exclude),
            within=_names(within),
            without=_names(without),
        )
        request = self._request("POST", f"{engine_path(engine)}/search", body)
        found = yield from self._ask(_Searched, request)
        _check_dim(table, matrix, len(found.keys))
        scores = [np.array(of_query, np.float32) for of_query in found.scores]
        return Hits(found.version, found.engine, found.keys, scores, found.missing)

    @method
    def score(
        self,
        engine: str,
        table: str,
        vectors: ArrayLike | None = None,
        *,
        query: Keys | Feature | None = None,
        candidates: Keys | Sequence[Keys],
        metric: Metric = "dot",
        min_version: int = 0,
        timeout_ms: float | None = None,
    ) -> Steps[Scores]:
        """Scores `candidates`, which are one list of keys for all queries, or a list for each."""
        body, matrix = self._queries(table, vectors, query, metric, min_version, timeout_ms)
        body["candidates"] = _key_lists(candidates if _is_nested(candidates) else [candidates])
        request = self._request("POST", f"{engine_path(engine)}/score", body)
        found = yield from self._ask(_Scored, request)
        _check_dim(table, matrix, len(found.scores))
        scores = [np.array(of_query, np.float32) for of_query in found.scores]
        return Scores(found.version, found.engine, scores, found.missing)

    def _queries(
        self,
        table: str,
        vectors: ArrayLike | None,
        query: Keys | Feature | None,
        metric: Metric,
        min_version: int,
        timeout_ms: float | None,
    ) -> tuple[dict[str, object], Floats | None]:
        body, matrix = self._read_options(min_version, timeout_ms), None
        body["table"], body["metric"] = table, metric
        if query is not None:
            body["query"] = as_feature(query).fields
        if vectors is not None:
            matrix = checked_floats(vectors, "Vectors")
            matrix = matrix.reshape(1, -1) if matrix.ndim < 2 else matrix
            if matrix.ndim != 2:
                raise ValueError(f"Vectors must have the shape (queries, dim), not {matrix.shape}.")
            body["vectors"] = packed(matrix)
        return body, matrix

    def _look_up(
        self,
        engine: str,
        features: Mapping[str, Keys | Feature],
        dtype: WireDtype,
        min_version: int,
        timeout_ms: float | None,
    ) -> Steps[Lookup]:
        body = self._read_options(min_version, timeout_ms)
        body["features"] = {name: as_feature(sent).fields for name, sent in features.items()}
        body["dtype"] = dtype
        request = self._request("POST", f"{engine_path(engine)}/lookup", body)
        found = yield from self._ask(_LookedUp, request)
        values, missing = {}, {}
        for name, feature in found.features.items():
            values[name] = unpacked_rows(feature.values, feature.shape, dtype)
            missing[name] = feature.missing
        return Lookup(found.version, found.engine, values, missing)

    def _update(self, engine: str, body: object, key: str | None) -> Steps[Updated]:
        return self._write(
            Updated, self._request("POST", f"{engine_path(engine)}/update", body), key
        )


def _valued(feature: Feature, values: ArrayLike) -> dict[str, object]:
    return feature.fields | {"values": packed(checked_rows(values, feature.output_rows, "Values"))}


def _key_lists(lists: Any) -> list[object]:
    return [packed_keys(checked_keys(keys)) for keys in lists]


def _is_nested(keys: Any) -> bool:
    # A look at an iterator would use up its first list. `checked_keys` refuses it.
    first = "" if isinstance(keys, Iterator) else next(iter(keys), "")
    return not isinstance(first, str | bytes) and hasattr(first, "__len__") and np.ndim(first) > 0


def _names(tables: str | Sequence[str]) -> list[str] | None:
    return [tables] if isinstance(tables, str) else list(tables) or None


def _check_dim(table: str, matrix: Floats | None, queries: int) -> None:
    """The server cuts a bin into rows of its own dim."""
    if matrix is not None and queries != len(matrix):
        raise ValueError(f"Table {table!r} does not have the vectors' dim, {matrix.shape[1]}.")
