"""A uniform sample of a table's rows, and its statistics. As a search, it holds up no lookup."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tpu.arrays import Slots
from tpu.engine.catalog import Catalog
from tpu.engine.key_index import HashIndex, KeyIndex
from tpu.engine.table import Table
from tpu.errors import TooLarge

# A device's lookups wait behind one piece at most.
_PIECE_BYTES = 1 << 20
# Past this share of the slots, one pass over them all costs less than drawing.
_MOST_DRAWN_SHARE = 1 / 50


class Spread(NamedTuple):
    min: float
    p01: float
    p50: float
    p99: float
    max: float

    @classmethod
    def of(cls, values: NDArray[np.float64]) -> "Spread | None":
        return cls(*np.quantile(values, [0, 0.01, 0.5, 0.99, 1]).tolist()) if len(values) else None


@dataclass(frozen=True)
class Sample:
    engine: str
    version: int
    table: Table
    slots: Slots
    """In random order."""

    def norms(self, check: Callable[[], None] = lambda: None) -> NDArray[np.float64]:
        """In float64, whose range holds the square of any float32. `check` may end the work."""
        table, norms = self.table, np.empty(len(self.slots))
        size = max(1, _PIECE_BYTES // table.format.row_bytes)
        for first in range(0, len(norms), size):
            check()
            stored = table.executor.gather(table.store.buffer, self.slots[first : first + size])
            rows = table.format.decode(stored)
            norms[first : first + size] = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
        return np.sqrt(norms)

    def ages(self, now: int) -> NDArray[np.float64]:
        """Seconds since each row's last write, as expiry counts them. An `index` table has none."""
        index = self.table.index
        if not isinstance(index, HashIndex):
            return np.empty(0)
        written = np.maximum(index.times[self.slots], self.table.store.write_order.loaded_at)
        return np.asarray(np.maximum(now - written, 0) / 1e6)


@contextmanager
def sampled(catalog: Catalog, engine: str, name: str, size: int, limit: int) -> Iterator[Sample]:
    """`size` rows, or all of a smaller table. Writes to that table wait until the block ends."""
    with ExitStack() as held:
        # Not under `paused`, which the writer holds while it waits for a search of any table.
        while True:
            state = held.enter_context(catalog.retain_for_scan(engine))
            table = state.table(name)
            held.enter_context(table.store.scan_gate.reading())
            with catalog.lock.reading():
                if catalog.resolve(engine) is state:
                    version = catalog.version
                    break
            held.close()
        size = min(size, table.index.count)
        if size > limit:
            rule = f"A sample may hold {limit:,} rows. Ask for fewer, or raise --max-keys."
            raise TooLarge("too_many_keys", rule, "sample")
        yield Sample(state.name, version, table, draw(table.index, size, np.random.default_rng()))


def draw(index: KeyIndex, size: int, random: np.random.Generator) -> Slots:
    """Distinct live slots, each as likely as any other."""
    if not isinstance(index, HashIndex) or index.count == index.end:
        return random.choice(index.end, size, replace=False).astype(np.int32)
    # Deletes have left free slots, so draw enough more that `size` live ones are likely.
    drawn = (size + size // 8 + 16) * index.end // max(1, index.count)
    while drawn <= _MOST_DRAWN_SHARE * index.end:
        slots = random.choice(index.end, drawn, replace=False)
        if len(live := slots[index.times[slots] > 0]) >= size:
            return live[:size].astype(np.int32)
    return random.choice(np.flatnonzero(index.live()), size, replace=False).astype(np.int32)
