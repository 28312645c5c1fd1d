"""Scores for a caller's own candidates. It is a lookup, whose rows never leave the server."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tpu.arrays import Floats, Int64s, Mask
from tpu.engine.bags import NONE_IGNORED
from tpu.engine.features import NONE_MISSING, Feature
from tpu.engine.lookup import Found
from tpu.engine.search import Metric, score_overflow
from tpu.executors.products import inverse_norm, precise_dot
from tpu.native import BOOL, FEW_BYTES, kernel, reads, short_if_small, writes


class Scores(NamedTuple):
    engine: str
    version: int
    values: Floats
    """Each query's in turn. NaN stands for no score."""
    ends: Int64s
    missing: Int64s
    """Positions in the query's keys that had no row."""


@dataclass(slots=True)
class Score:
    queries: Floats | Feature
    candidates: Feature
    """Each query's in turn, or one list for all."""
    is_shared: bool
    ends: Int64s
    """Where each query's scores end."""
    count: int
    """Of all the scores."""
    metric: Metric

    @property
    def features(self) -> list[Feature]:
        """To be looked up together."""
        if isinstance(self.queries, Feature):
            return [self.candidates, self.queries]
        return [self.candidates]

    def finish(self, found: Found) -> Scores:
        (rows, absent), queries = found.outputs[0], self.queries
        missing, asked = NONE_MISSING, NONE_IGNORED
        if isinstance(queries, Feature):
            vectors, missing = found.outputs[1]
            asked = queries.has_a_key(missing)
        else:
            vectors = queries
        values, ends = np.empty(self.count, np.float32), self.ends
        work = _score if self.count * rows.shape[1] > FEW_BYTES else _score_if_short
        cosine = self.metric == "cosine"
        if (at := work(rows, absent, vectors, asked, ends, self.is_shared, cosine, values)) >= 0:
            query, row = int(ends.searchsorted(at, side="right")), at % len(rows)
            key = self.candidates.keys[row : row + 1]
            raise score_overflow(self.candidates.table, key, queries, query)
        return Scores(found.engine, found.version, values, ends, missing)


@kernel(
    reads("float32", 2),
    reads("int64"),
    reads("float32", 2),
    reads("boolean"),
    reads("int64"),
    BOOL,
    BOOL,
    writes("float32"),
)
def _score(
    rows: Floats,
    absent: Int64s,
    vectors: Floats,
    asked: Mask,
    ends: Int64s,
    is_shared: bool,
    cosine: bool,
    out: Floats,
) -> int:
    """Gives the place of a score past float32's range, or -1. An empty `asked` stands for all."""
    factors = np.ones(len(rows))
    for row in range(len(rows) if cosine else 0):
        factors[row] = inverse_norm(rows[row])
    for row in absent:
        factors[row] = np.nan
    start = 0
    for query in range(len(ends)):
        vector = vectors[query]
        factor = inverse_norm(vector) if cosine else 1.0
        if len(asked) and not asked[query]:
            factor = np.nan
        for at in range(start, ends[query]):
            row = at - start if is_shared else at
            out[at] = precise_dot(rows[row], vector) * factors[row] * factor
            if np.isinf(out[at]):
                return at
        start = ends[query]
    return -1


_score_if_short = short_if_small(_score, 0, FEW_BYTES)
