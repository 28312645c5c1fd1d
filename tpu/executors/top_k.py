"""Keeps each query's best candidates while blocks of scores stream by."""

import numpy as np

from tpu.arrays import Floats, Mask, Slots
from tpu.native import INT, inline, kernel, reads, writes

EVERY_ROW = np.empty(0, np.bool_)
_SCORES_AT_ONCE = 64


class TopK:
    """One min-heap a query. A NaN score counts as the best, so that an overflow shows."""

    def __init__(self, queries: int, k: int) -> None:
        self._scores = np.full((queries, k), -np.inf, np.float32)
        self._slots = np.full((queries, k), -1, np.int32)

    def add_block(self, scores: Floats, first_slot: int, live: Mask) -> None:
        """Takes `[rows, queries]` scores of consecutive slots. `live` covers the whole table.

        With `EVERY_ROW` for it, the slots may be positions in a list.
        """
        _add_block(self._scores, self._slots, scores, first_slot, live)

    def add_candidates(self, scores: Floats, slots: Slots) -> None:
        """Takes `[queries, candidates]`. A candidate whose score is -inf is never kept."""
        _add_candidates(self._scores, self._slots, scores, slots)

    def best_first(self) -> tuple[Floats, Slots]:
        order = np.argsort(-self._scores, axis=1, kind="stable")
        return np.take_along_axis(self._scores, order, 1), np.take_along_axis(self._slots, order, 1)


@inline
def _replace_worst(scores: Floats, slots: Slots, query: int, score: float, slot: int) -> None:
    score = np.inf if np.isnan(score) else score
    size = scores.shape[1]
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and scores[query, child + 1] < scores[query, child]:
            child += 1
        if scores[query, child] >= score:
            break
        scores[query, at], slots[query, at] = scores[query, child], slots[query, child]
        at = child
    scores[query, at], slots[query, at] = score, slot


@inline
def _none_higher(scores: Floats, first: int, bars: Floats, count: int) -> bool:
    """Unsigned indices cannot count from the end, which lets the loop vectorise."""
    all_beaten = True
    for at in range(np.uint64(count)):
        all_beaten &= scores[np.uint64(first) + at] <= bars[at]
    return all_beaten


@kernel(writes("float32", 2), writes("int32", 2), reads("float32", 2), INT, reads("boolean"))
def _add_block(best: Floats, slots: Slots, scores: Floats, first_slot: int, live: Mask) -> None:
    rows, queries = scores.shape
    # Nearly every row beats nothing. Few queries fill a vector only with several rows at once.
    group = max(1, _SCORES_AT_ONCE // queries)
    worst = np.empty((group, queries), np.float32)
    worst[:] = best[:, 0]
    flat_scores, flat_worst = scores.reshape(-1), worst.reshape(-1)
    for first in range(0, rows, group):
        end = min(first + group, rows)
        if _none_higher(flat_scores, first * queries, flat_worst, (end - first) * queries):
            continue
        for row in range(first, end):
            if len(live) and not live[first_slot + row]:
                continue
            for query in range(queries):
                if not scores[row, query] <= worst[0, query]:
                    _replace_worst(best, slots, query, scores[row, query], first_slot + row)
                    worst[0, query] = best[query, 0]
        for copy in range(1, group):
            for query in range(queries):
                worst[copy, query] = worst[0, query]


@kernel(writes("float32", 2), writes("int32", 2), reads("float32", 2), reads("int32", 2))
def _add_candidates(best: Floats, slots: Slots, scores: Floats, candidates: Slots) -> None:
    for query in range(scores.shape[0]):
        for at in range(scores.shape[1]):
            if not scores[query, at] <= best[query, 0]:
                _replace_worst(best, slots, query, scores[query, at], candidates[query, at])
