"""Exact nearest rows. A search holds up writes to its own table, and never a lookup."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tpu.arrays import Floats, Int64s, Slots
from tpu.engine.catalog import Catalog
from tpu.engine.features import NONE_MISSING, Feature
from tpu.engine.keys import Keys, KeyType
from tpu.engine.lookup import Located
from tpu.engine.ranking import best_rows
from tpu.engine.selection import Selection
from tpu.engine.state import EngineState
from tpu.engine.table import Table
from tpu.errors import Invalid, quoted
from tpu.runtime.rwlock import ReadWriteLock

Metric: TypeAlias = Literal["dot", "cosine"]

_CANDIDATES_AT_ONCE = 1 << 20
_QUERIES_AT_ONCE = 1024
_NO_RESULTS = np.empty(0, np.float32), np.empty(0, np.int32)


@dataclass(frozen=True)
class Search:
    table: Table
    queries: Floats | Feature
    k: int
    metric: Metric
    exclude: Sequence[Keys] = ()
    """None at all, or one batch for each query."""
    within: Sequence[Table] = ()
    without: Sequence[Table] = ()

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
        with catalog.retain_for_scan(name) as engine:
            request = bind(engine)
            table, queries = request.table, request.queries
            with ExitStack() as scanning, ExitStack() as selecting:
                filters = *request.within, *request.without
                gates = {other.store.scan_gate: selecting for other in filters}
                _pass_gates(catalog, gates | {table.store.scan_gate: scanning})
                with catalog.lock.reading():
                    if catalog.resolve(name) is not engine:
                        continue
                    version = catalog.version
                    if isinstance(queries, Feature):
                        located = Located(queries)
                        pending = queries.table.executor.read([located.read])
                chosen = table.store.selections.select(
                    [other.store.key_set for other in request.within],
                    [other.store.key_set for other in request.without],
                )
                selecting.close()
                if isinstance(queries, Feature):
                    vectors, missing = located.finish(pending()[0])
                    asked = queries.has_a_key(missing)
                else:
                    vectors, missing = queries, NONE_MISSING
                    asked = np.ones(len(vectors), np.bool_)
                found = dict(_scan(request, chosen, vectors, asked.nonzero()[0]))
                results = [found.get(query, _NO_RESULTS) for query in range(len(vectors))]
                keys = [table.index.keys_at(slots) for _, slots in results]
                scores = [of_query for of_query, _ in results]
                return Hits(engine.name, version, table.spec.key, keys, scores, missing)


def _pass_gates(catalog: Catalog, gates: dict[ReadWriteLock, ExitStack]) -> None:
    """Each is read until its stack closes. Only a write to one of these tables is waited for."""
    passed = [gate for gate in gates if gate.try_read()]
    if len(passed) == len(gates):
        for gate, stack in gates.items():
            stack.callback(gate.end_read)
        return
    for gate in passed:
        gate.end_read()
    # With several gates, the writer could hold one and wait for another.
    with catalog.paused if len(gates) > 1 else nullcontext():
        for gate, stack in gates.items():
            stack.enter_context(gate.reading())


def _scan(
    request: Search, chosen: Selection, vectors: Floats, asked: Int64s
) -> Iterator[tuple[int, tuple[Floats, Slots]]]:
    """Each asked query's best. It finds enough more that `k` are left after the exclusions."""
    table, cosine = request.table, request.metric == "cosine"
    wanted = min(request.k + max(map(len, request.exclude), default=0), chosen.count)
    if not wanted:
        return
    size = max(1, min(_QUERIES_AT_ONCE, _CANDIDATES_AT_ONCE // wanted))
    for first in range(0, len(asked), size):
        group = asked[first : first + size]
        precise, found = best_rows(table, chosen, vectors[group], wanted, cosine=cosine)
        with np.errstate(over="ignore"):
            rounded = precise.astype(np.float32)
        for query, scores, slots in zip(group.tolist(), rounded, found, strict=True):
            if request.exclude:
                kept = ~np.isin(slots, table.index.find(request.exclude[query])[0])
                scores, slots = scores[kept], slots[kept]
            scores, slots = scores[: request.k], slots[: request.k]
            if not (finite := np.isfinite(scores)).all():
                key = table.index.keys_at(slots[~finite][:1])
                raise score_overflow(table, key, request.queries, query)
            yield query, (scores, slots)


def score_overflow(table: Table, key: Keys, queries: Floats | Feature, query: int) -> Invalid:
    return Invalid(
        "not_finite",
        f"The score of key {quoted(key.to_list(table.spec.key)[0])} for query {query} is past "
        "float32's range. Scale the query down, leave the key out, or use the metric cosine.",
        queries.field if isinstance(queries, Feature) else f"vectors[{query}]",
    )
