"""Exact nearest rows. A search holds up writes to its own table, and never a lookup."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tpu.arrays import Floats, Int64s, Mask, Slots
from tpu.engine.catalog import Catalog
from tpu.engine.features import NONE_MISSING, Feature
from tpu.engine.keys import Keys, KeyType
from tpu.engine.lookup import Located
from tpu.engine.ranking import best_rows
from tpu.engine.state import EngineState
from tpu.engine.table import Table
from tpu.errors import Invalid, quoted

Metric: TypeAlias = Literal["dot", "cosine"]

_CANDIDATES_AT_ONCE = 1 << 20
_QUERIES_AT_ONCE = 1024
# The turnstile is only for fairness, and its holder may be waiting for a journal that is away.
_TURNSTILE_SECONDS = 5.0
_NO_RESULTS = np.empty(0, np.float32), np.empty(0, np.int32)


@dataclass(frozen=True)
class Search:
    table: Table
    queries: Floats | Feature
    k: int
    metric: Metric
    exclude: Sequence[Keys] = ()
    """None at all, or one batch for each query."""

    @property
    def most_hits(self) -> int:
        queries = self.queries
        count = queries.output_rows if isinstance(queries, Feature) else len(queries)
        return count * min(self.k, self.table.index.count)


class Hits(NamedTuple):
    engine: str
    version: int
    key_type: KeyType
    keys: list[Keys]
    scores: list[Floats]
    missing: Int64s
    """Positions in the query's keys that had no row."""


def search(catalog: Catalog, name: str, bind: Callable[[EngineState], Search]) -> Hits:
    while True:
        if catalog.search_turnstile.acquire(timeout=_TURNSTILE_SECONDS):
            catalog.search_turnstile.release()
        with catalog.lock.reading():
            engine = catalog.resolve(name).retain()
        with engine:
            request = bind(engine)
            table, queries = request.table, request.queries
            with table.store.scan_gate.reading():
                with catalog.lock.reading():
                    if catalog.resolve(name) is not engine:
                        continue
                    version = catalog.version
                    if isinstance(queries, Feature):
                        located = Located(queries)
                        pending = queries.table.executor.read([located.read])
                if isinstance(queries, Feature):
                    vectors, missing = located.finish(pending()[0])
                    asked = _has_a_key(located)
                else:
                    vectors, missing = queries, NONE_MISSING
                    asked = np.ones(len(vectors), np.bool_)
                found = dict(_scan(request, vectors, asked.nonzero()[0]))
                results = [found.get(query, _NO_RESULTS) for query in range(len(vectors))]
                keys = [table.index.keys_at(slots) for _, slots in results]
                scores = [of_query for of_query, _ in results]
                return Hits(engine.name, version, table.spec.key, keys, scores, missing)


def _has_a_key(located: Located) -> Mask:
    """Which queries are left with a key that is neither skipped nor padding."""
    feature, slots = located.feature, located.read.slots
    ignored = feature.sort_out(slots < 0)[1]
    counted = ~ignored if len(ignored) else np.ones(len(slots), np.bool_)
    if feature.lengths is None:
        return counted
    so_far, ends = np.append(0, counted.cumsum()), feature.lengths.cumsum()
    has_key: Mask = so_far[ends] > so_far[ends - feature.lengths]
    return has_key


def _scan(
    request: Search, vectors: Floats, asked: Int64s
) -> Iterator[tuple[int, tuple[Floats, Slots]]]:
    """Each asked query's best. It finds enough more that `k` are left after the exclusions."""
    table, cosine = request.table, request.metric == "cosine"
    wanted = min(request.k + max(map(len, request.exclude), default=0), table.index.count)
    if not wanted:
        return
    live = table.index.live()
    size = max(1, min(_QUERIES_AT_ONCE, _CANDIDATES_AT_ONCE // wanted))
    for first in range(0, len(asked), size):
        group = asked[first : first + size]
        precise, found = best_rows(table, live, vectors[group], wanted, cosine=cosine)
        with np.errstate(over="ignore"):
            rounded = precise.astype(np.float32)
        for query, scores, slots in zip(group.tolist(), rounded, found, strict=True):
            if request.exclude:
                kept = ~np.isin(slots, table.index.find(request.exclude[query])[0])
                scores, slots = scores[kept], slots[kept]
            scores, slots = scores[: request.k], slots[: request.k]
            if not (finite := np.isfinite(scores)).all():
                raise _overflow(request, query, slots[~finite])
            yield query, (scores, slots)


def _overflow(request: Search, query: int, slots: Slots) -> Invalid:
    (key,) = request.table.index.keys_at(slots[:1]).to_list(request.table.spec.key)
    return Invalid(
        "not_finite",
        f"The score of key {quoted(key)} for query {query} is past float32's range. "
        "Scale the query down, exclude the key, or use the metric cosine.",
        request.queries.field if isinstance(request.queries, Feature) else f"vectors[{query}]",
    )
