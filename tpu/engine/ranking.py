"""A table's best rows for some queries, however large or small the numbers are.

The executor scores in float32. Stretches of the table where that could overflow, or lose a score
among far larger products, are kept from it, and scored here in float64.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tpu.arrays import Floats, Int64s, Mask, Slots
from tpu.engine.magnitudes import STRETCH_SLOTS
from tpu.engine.selection import Selection
from tpu.engine.table import Table

Doubles: TypeAlias = NDArray[np.float64]
Ranked: TypeAlias = tuple[Doubles, Slots]
"""Scores and slots, each `[queries, k]`."""

_SAFE_SUM = 2.0**126
# Products that add up to this many times a score leave about ten of its bits sure.
_MOST_CANCELLING = 2.0**14
# A cosine's query has this norm, so that its products with the tiniest rows stay normal numbers.
_QUERY_NORM = 2.0**30
_NUMBERS_AT_ONCE = 1 << 20


def best_rows(table: Table, chosen: Selection, queries: Floats, k: int, *, cosine: bool) -> Ranked:
    """Best first. `k` is from 1 to the number of chosen rows. Hold the table's scan gate."""
    if cosine:
        queries = (_unit(queries.astype(np.float64)) * _QUERY_NORM).astype(np.float32)
    # Times a row's magnitude, this bounds every partial sum. It is never zero.
    reach = np.abs(queries).sum(axis=1, dtype=np.float64) + 2.0**-200
    bounds = table.store.magnitudes.bounds.copy()
    limit = _SAFE_SUM / reach.max()
    while True:
        too_large = bounds > limit
        scores, slots = _rank(table, chosen, too_large.nonzero()[0], queries, k, cosine)
        if cosine:
            return (scores / _QUERY_NORM).clip(-1, 1), slots
        smallest = np.maximum(np.abs(scores).min(axis=1), 1)
        trusted = _MOST_CANCELLING * (smallest / reach).min()
        if not (bounds[~too_large] > trusted).any():
            return scores, slots
        # The true scores may be smaller still. Halving at least keeps the rounds few.
        limit = min(trusted, limit / 2)


def _rank(
    table: Table, chosen: Selection, stretches: Int64s, queries: Floats, k: int, cosine: bool
) -> Ranked:
    """With the rows of these stretches in float64."""
    if not len(stretches):
        return _search(table, chosen, queries, k, cosine)
    ordinary, wanted = chosen.mask.copy(), np.zeros(len(stretches), np.bool_)
    for at, stretch in enumerate(stretches):
        marks = ordinary[stretch * STRETCH_SLOTS :][:STRETCH_SLOTS]
        wanted[at] = marks.any()
        marks[:] = False
    scores, slots = _search(table, Selection.marked(ordinary), queries, k, cosine)
    precise = queries.astype(np.float64)
    rows_at_once = _NUMBERS_AT_ONCE // max(queries.shape)
    for rows, of_rows in _read(table, chosen.mask, stretches[wanted], rows_at_once):
        more = precise @ (_unit(rows) if cosine else rows).T
        scores = np.concatenate([scores, more], axis=1)
        slots = np.concatenate([slots, np.broadcast_to(of_rows, more.shape)], axis=1)
        if scores.shape[1] > k:
            scores, slots = _take(scores, slots, np.argpartition(scores, -k)[:, -k:])
    return _take(scores, slots, np.argsort(-scores))


def _search(table: Table, chosen: Selection, queries: Floats, k: int, cosine: bool) -> Ranked:
    executor, buffer, k = table.executor, table.store.buffer, min(k, chosen.count)
    if not k:
        return np.empty((len(queries), 0)), np.empty((len(queries), 0), np.int32)
    if chosen.count > executor.scan_share * chosen.end:
        scores, slots = executor.search(buffer, chosen.mask, queries, k, unit_rows=cosine)
    else:
        scores, slots = executor.search_slots(buffer, chosen.slots, queries, k, unit_rows=cosine)
    return scores.astype(np.float64), slots


def _read(
    table: Table, chosen: Mask, stretches: Int64s, rows_at_once: int
) -> Iterator[tuple[Doubles, Slots]]:
    """The stretches' chosen rows. Bounds become exact, since the large rows may have gone."""
    size, live = max(1, rows_at_once // STRETCH_SLOTS), table.index.live()
    for first in range(0, len(stretches), size):
        some = stretches[first : first + size]
        slots = (some[:, None] * STRETCH_SLOTS + np.arange(STRETCH_SLOTS)).ravel()
        slots = slots[slots < len(live)]
        slots = slots[live[slots]].astype(np.int32)
        stored = table.executor.gather(table.store.buffer, slots)
        table.store.magnitudes.lower(some, slots, table.format.magnitudes(stored))
        stored, slots = stored[chosen[slots]], slots[chosen[slots]]
        for at in range(0, len(slots), rows_at_once):
            piece = slice(at, at + rows_at_once)
            yield table.format.decode(stored[piece]).astype(np.float64), slots[piece]


def _take(scores: Doubles, slots: Slots, places: Int64s) -> Ranked:
    return np.take_along_axis(scores, places, 1), np.take_along_axis(slots, places, 1)


def _unit(vectors: Doubles) -> Doubles:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    unit: Doubles = vectors / np.where(norms > 0, norms, 1)
    return unit
