"""Lookups: keys to slots under the catalog's lock, a gather or pool, then the host's finish."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tpu.arrays import Floats, Int64s, Mask, Stored
from tpu.engine import bags
from tpu.engine.catalog import Catalog
from tpu.engine.features import Feature
from tpu.engine.initializers import Zeros
from tpu.engine.state import EngineState
from tpu.errors import EmbeddingError, Invalid
from tpu.executors.interface import Executor, Gather, Pool, Read

Bind: TypeAlias = Callable[[EngineState], Sequence[Feature]]
"""Checks a request against an engine's specs."""


class Output(NamedTuple):
    values: Floats
    missing: Int64s


class Found(NamedTuple):
    engine: str
    version: int
    outputs: list[Output]

    @property
    def missing_keys(self) -> int:
        return sum(len(output.missing) for output in self.outputs)


class Lookup:
    """A request on its way. It holds keys and never slots, so it may wait in a queue."""

    __slots__ = ("_bind", "engine", "features", "name")

    def __init__(self, name: str, bind: Bind, engine: EngineState) -> None:
        self.name = name
        self.engine = engine
        self.features = bind(engine)
        self._bind = bind

    def follow(self, catalog: Catalog) -> None:
        """Under the lock: checks the request again if its name has come to mean another state."""
        engine = catalog.resolve(self.name)
        if engine is not self.engine:
            self.engine, self.features = engine, self._bind(engine)


class Located:
    """A feature's keys as slots. Make it and issue its `read` under one hold of the lock."""

    __slots__ = ("_ignored", "_missing", "_weights", "feature", "read")

    def __init__(self, feature: Feature) -> None:
        self.feature = feature
        table = feature.table
        slots, absent = table.index.find(feature.keys)
        self._missing: Int64s
        self._ignored: Mask
        self._missing, self._ignored = feature.sort_out(slots < 0 if absent else None)
        if len(self._ignored):
            slots[self._ignored] = -1
        self.read: Read[Any]
        if feature.lengths is None:
            self.read = Gather(table.store.buffer, slots)
            return
        self._weights = feature.weights
        if self._weights is not None and feature.combiner != "sum":
            self._weights = bags.rescaled(feature.lengths, self._weights, self._ignored)
        self.read = Pool(table.store.buffer, slots, feature.lengths, self._weights)

    def finish(self, block: Stored) -> Output:
        feature = self.feature
        if feature.lengths is None:
            values = feature.table.format.decode(block)
            if len(self._missing):
                values = np.require(values, requirements="W")
                for positions, rows in self._initial_rows():
                    values[positions] = rows
            return Output(values, self._missing)

        sums = block if block.flags.writeable else block.copy()
        weights = bags.NO_WEIGHTS if self._weights is None else self._weights
        for positions, rows in self._initial_rows():
            of_bags = feature.lengths.cumsum().searchsorted(positions, side="right")
            bags.add_rows(rows, of_bags, weights[positions] if len(weights) else weights, sums)
        if combiner := bags.COMBINER_CODES[feature.combiner]:
            bags.divide(combiner, feature.lengths, weights, self._ignored, sums)
        if (at := bags.first_not_finite(sums)) >= 0:
            rule = f"Bag {at // sums.shape[1]} overflows float32. Use smaller weights or rows."
            raise Invalid("not_finite", rule, feature.field)
        return Output(sums, self._missing)

    def _initial_rows(self) -> Iterator[tuple[Int64s, Floats]]:
        """In pieces, because one small bag of output may hold any number of missing keys."""
        table = self.feature.table
        if not self.feature.missing_are_initial or isinstance(table.spec.initializer, Zeros):
            return
        for first in range(0, len(self._missing), table.piece_rows):
            positions = self._missing[first : first + table.piece_rows]
            yield positions, table.format.decode(table.initial_rows(self.feature.keys[positions]))


def look_up_now(features: Sequence[Feature]) -> list[Output]:
    """For a caller that holds the lock throughout: the way for small lookups of host tables."""
    outputs = []
    for feature in features:
        located = Located(feature)
        outputs.append(located.finish(feature.table.executor.read((located.read,))()[0]))
    return outputs


def look_up(catalog: Catalog, batch: Sequence[Lookup]) -> list[Found | EmbeddingError]:
    """Serves all with one read of each executor. A refused request does not affect the rest."""
    located: list[list[Located] | EmbeddingError] = []
    by_executor: dict[Executor[Any], list[Located]] = {}
    engines: set[EngineState] = set()
    with ExitStack() as references:
        with catalog.lock.reading():
            version = catalog.version
            for lookup in batch:
                try:
                    lookup.follow(catalog)
                    parts = [Located(feature) for feature in lookup.features]
                except EmbeddingError as error:
                    located.append(error)
                    continue
                located.append(parts)
                engines.add(lookup.engine)
                for part in parts:
                    by_executor.setdefault(part.feature.table.executor, []).append(part)
            for engine in engines:
                references.enter_context(engine.retain())
            pending = [
                (parts, executor.read([part.read for part in parts]))
                for executor, parts in by_executor.items()
            ]
        blocks = {
            part: block
            for parts, wait in pending
            for part, block in zip(parts, wait(), strict=True)
        }

    def finish(lookup: Lookup, parts: list[Located] | EmbeddingError) -> Found | EmbeddingError:
        if isinstance(parts, EmbeddingError):
            return parts
        try:
            return Found(lookup.engine.name, version, [p.finish(blocks[p]) for p in parts])
        except EmbeddingError as error:
            return error

    return list(map(finish, batch, located))
