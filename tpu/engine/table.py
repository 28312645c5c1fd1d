"""A table: an immutable spec over rows and optimizer state, read and written by slot."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tpu.arrays import Floats, Slots, Stored
from tpu.engine.initializers import Zeros
from tpu.engine.key_index import HashIndex
from tpu.engine.keys import Keys
from tpu.engine.magnitudes import STRETCH_SLOTS
from tpu.engine.rows import PIECE_BYTES, Rows
from tpu.engine.spec import TableSpec
from tpu.engine.storage import OptimizerState, RowStore
from tpu.executors.interface import Gather, Stepped
from tpu.executors.memory import Growth, require_room
from tpu.node import Node
from tpu.runtime.resource_manager import Resource


class Table(Resource):
    """Does no locking. Once it is in a catalog, only `Catalog.apply` may write to it."""

    def __init__(self, spec: TableSpec, store: RowStore, state: OptimizerState) -> None:
        super().__init__()
        self.spec = spec
        self.store = store
        self.state = state
        self.executor = store.executor
        self.index = store.index
        self.format = spec.row_format
        self.buffers = [store.buffer, *state.buffers.values()]
        self._program = spec.optimizer.program(spec.dim) if spec.optimizer else None
        self.row_bytes = spec.row_bytes
        self.piece_rows = max(1, PIECE_BYTES // self.row_bytes)

    @classmethod
    def blank(cls, spec: TableSpec, node: Node, rows: int = 0) -> "Table":
        """A table to `load` with `rows` or more. An `index` table is all zeros until then."""
        executor, rows = node.executor_for(spec.placement), spec.rows or rows
        with RowStore(spec, executor, node.host.memory, rows).released_on_error() as store:
            table = cls(spec, store, OptimizerState(spec, executor, rows))
        with table.released_on_error():
            table.reserve(rows)  # For the keys. On a device, growing the rows would copy them.
            return table

    @classmethod
    def create(cls, spec: TableSpec, node: Node) -> "Table":
        with cls.blank(spec, node).released_on_error() as table:
            if spec.optimizer or not isinstance(spec.initializer, Zeros):
                for slots in table.slots_in_pieces():
                    table.reset(slots)
            return table

    def with_spec(self, spec: TableSpec) -> "Table":
        """A table over the same rows. A new optimizer type starts with fresh state."""
        if type(spec.optimizer) is type(self.spec.optimizer):
            return Table(spec, self.store.retain(), self.state.retain())
        state = OptimizerState(spec, self.executor, self.index.end)
        with Table(spec, self.store.retain(), state).released_on_error() as table:
            for slots in self.slots_in_pieces() if state.buffers else ():
                rows = self.executor.gather(self.store.buffer, slots)
                for name, values in spec.initial_state(rows).items():
                    self.executor.write(state.buffers[name], slots, values)
            return table

    def clone(self, node: Node, rows: int) -> "Table":
        """An independent copy, with room for `rows`."""
        with Table.blank(self.spec, node, rows).released_on_error() as table:
            for slots in self.slots_in_pieces():
                table.load(self.read(slots), all_new=True)
            table.state.steps = self.state.steps
            if isinstance(self.index, HashIndex):
                table.store.write_order.loaded_at = self.store.write_order.loaded_at
            return table

    @property
    def nbytes(self) -> int:
        return self.store.nbytes + self.state.nbytes

    def initial_rows(self, keys: Keys) -> Stored:
        assert self.spec.initializer, "defaults are filled in at creation"
        return self.format.encode(self.spec.initializer.rows(keys, self.spec.dim))

    def fresh(self, rows: Rows) -> Rows:
        """The rows, with the optimizer state that new ones have."""
        return replace(rows, state=self.spec.initial_state(rows.values))

    def reset(self, slots: Slots) -> None:
        """Writes initial rows and state into an `index` table that nobody reads yet."""
        keys = self.index.keys_at(slots)
        self.write(self.fresh(Rows(keys, self.initial_rows(keys))), slots)

    def slots_in_pieces(self) -> Iterator[Slots]:
        live = self.index.live()
        for first in range(0, len(live), self.piece_rows):
            slots = np.flatnonzero(live[first : first + self.piece_rows]) + first
            if len(slots):
                yield slots.astype(np.int32)

    def gather(self, slots: Slots) -> tuple[Stored, dict[str, Floats]]:
        """Stored rows and their state, perhaps read-only. Slot -1 gives zeros."""
        values, *state = self.executor.read([Gather(buffer, slots) for buffer in self.buffers])()
        return values, dict(zip(self.state.buffers, state, strict=True))

    def step(self, slots: Slots, gradient: Floats, settings: Mapping[str, float]) -> Stepped:
        """What the optimizer would make of these rows and their state."""
        assert self._program
        return self.executor.step_stored(self._program, self.buffers, slots, gradient, settings)

    def step_block(self, rows: Rows, gradient: Floats, settings: Mapping[str, float]) -> Stepped:
        assert self._program
        return self.executor.step(self._program, rows.values, rows.state, gradient, settings)

    def read(self, slots: Slots) -> Rows:
        times = self.index.times[slots] if isinstance(self.index, HashIndex) else None
        return Rows(self.index.keys_at(slots), *self.gather(slots), times)

    def has_room(self, rows: int, key_text_bytes: int) -> bool:
        """Whether `reserve` surely has nothing to do."""
        return not isinstance(self.index, HashIndex) or (
            self.index.has_room(rows, key_text_bytes)
            and rows <= len(self.store.magnitudes.bounds) * STRETCH_SLOTS
            and all(rows <= buffer.capacity for buffer in self.buffers)
        )

    def growths(self, rows: int, key_text_bytes: int = 0) -> Iterator[Growth]:
        """What `reserve` would take."""
        if isinstance(self.index, HashIndex):
            if (of_keys := self.index.growth(rows, key_text_bytes)).new_bytes:
                yield of_keys
            for buffer in self.buffers:
                if rows > buffer.capacity:
                    yield self.executor.growth(buffer, rows)

    def reserve(self, rows: int, key_text_bytes: int = 0, *, tightly: bool = False) -> None:
        """Makes room to hold `rows` in all. Safe beside readers, whom `tightly` may hold up."""
        if not isinstance(self.index, HashIndex):
            return
        if not tightly:
            require_room(self.growths(rows, key_text_bytes))
        self.index.reserve(rows, key_text_bytes)
        self.store.magnitudes.reserve(rows)
        grow = self.executor.reserve_tightly if tightly else self.executor.reserve
        for buffer in self.buffers:
            grow(buffer, rows)

    def write(self, rows: Rows, slots: Slots, time: int = 0) -> None:
        """Writes distinct keys at their slots, and inserts those at -1 into reserved room.

        The rows are stamped with `time` plus their own times, where they have any.
        """
        if isinstance(self.index, HashIndex):
            assert time or rows.times is not None
            self.index.assign(rows.keys, slots, time if rows.times is None else time + rows.times)
        self.executor.write(self.store.buffer, slots, rows.values)
        self.store.magnitudes.note(slots, self.format.magnitudes(rows.values))
        for name, buffer in self.state.buffers.items():
            self.executor.write(buffer, slots, rows.state[name])

    def load(self, rows: Rows, *, all_new: bool = False) -> None:
        """`reserve` and `write` in one, for a table that nobody reads yet."""
        if all_new and isinstance(self.index, HashIndex):
            slots, absent = np.full(len(rows), -1, np.int32), len(rows)
        else:
            slots, absent = self.index.find(rows.keys)
        self.reserve(self.index.count + absent, rows.keys[slots < 0].text_bytes)
        self.write(rows, slots)

    def _free(self) -> None:
        self.state.release()
        self.store.release()
