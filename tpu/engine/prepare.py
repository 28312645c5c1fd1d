"""Does, before a commit, every part of a change that can fail or take long. Readers see none."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from tpu.engine.bounds import NO_SLOTS
from tpu.engine.changes import AdoptTables, Change, EditTables, TableWrite, WriteRows
from tpu.engine.key_index import DenseIndex, HashIndex
from tpu.engine.keys import Keys
from tpu.engine.pending import Pending, PendingWrites
from tpu.engine.state import EngineState
from tpu.engine.table import Table
from tpu.errors import NoRoom
from tpu.executors.memory import Growth, require_room
from tpu.node import Node

# A write of more pieces would hold lookups up noticeably, so it goes to a copy of the table,
_MOST_PIECES_IN_PLACE = 8
# unless that has so many times its rows: a write's cost must follow its own size.
_MOST_COPIED_PER_WRITTEN = 4


class LocatedWrite:
    """A table's write with its slots found. They hold until a change to its keys is applied."""

    def __init__(self, table: Table, write: TableWrite, ahead: PendingWrites | None = None) -> None:
        self.table = table
        self.write = write
        self._deleted = table.index.find(write.deleted)[0] if len(write.deleted) else NO_SLOTS
        self.rows_after = (ahead.rows if ahead else table.index.count) - len(self._deleted)
        self._text_bytes = ahead.new_text_bytes if ahead else 0
        self._ahead, self._slots = ahead, []
        for rows in write.pieces:
            slots, absent = table.index.find(rows.keys)
            self._slots.append(slots)
            self.rows_after += absent
            if absent and rows.keys.strings:
                self._text_bytes += rows.keys[slots < 0].text_bytes

    @property
    def deserves_a_copy(self) -> bool:
        pieces, held = self.write.pieces, self.table.index.count
        is_large = len(pieces) > _MOST_PIECES_IN_PLACE
        return is_large and held <= _MOST_COPIED_PER_WRITTEN * sum(map(len, pieces))

    def as_pending(self) -> PendingWrites:
        write, earlier = self.write, [self._ahead.keys] if self._ahead else []
        keys = Keys.join([*earlier, write.deleted, *(rows.keys for rows in write.pieces)])
        return PendingWrites(keys, write.steps, write.time, self.rows_after, self._text_bytes)

    def has_room(self) -> bool:
        return self.table.has_room(self.rows_after, self._text_bytes)

    def growths(self) -> Iterator[Growth]:
        return self.table.growths(self.rows_after, self._text_bytes)

    def reserve(self, *, tightly: bool = False) -> None:
        self.table.reserve(self.rows_after, self._text_bytes, tightly=tightly)

    def hand_old_rows_to_copies(self) -> None:
        for preserve in self.table.store.before_write:
            for slots in (self._deleted, *self._slots):
                preserve(slots)

    def apply(self) -> None:
        table, write = self.table, self.write
        if len(self._deleted):
            assert isinstance(table.index, HashIndex)
            table.index.remove(write.deleted, self._deleted)
        for rows, slots in zip(write.pieces, self._slots, strict=True):
            table.write(rows, slots, write.time)
        table.state.steps = write.steps


class _LengtheningWrite(LocatedWrite):
    """To an `index` table whose spec has more rows than its storage, until this is applied."""

    def __init__(self, table: Table, write: TableWrite, rows: int) -> None:
        super().__init__(table, write)
        self.rows_after = rows

    def has_room(self) -> bool:
        return False

    def growths(self) -> Iterator[Growth]:
        return lengthening(self.table, self.rows_after)

    def reserve(self, *, tightly: bool = False) -> None:
        executor = self.table.executor
        self.table.store.magnitudes.reserve(self.rows_after)
        for buffer in self.table.buffers:
            (executor.reserve_tightly if tightly else executor.reserve)(buffer, self.rows_after)

    def apply(self) -> None:
        assert isinstance(self.table.index, DenseIndex)
        self.table.index.lengthen(self.rows_after)
        super().apply()


def lengthening(table: Table, rows: int) -> Iterator[Growth]:
    """What it takes to give an `index` table so many rows."""
    return (table.executor.growth(one, rows) for one in table.buffers if rows > one.capacity)


@dataclass(frozen=True)
class Prepared:
    """Pass it to `Catalog.apply`, or call `discard` or `note`, before preparing another."""

    change: Change
    replacement: EngineState | None = None
    writes: Sequence[LocatedWrite] = ()

    def note(self, pending: Pending) -> None:
        """For one without a `replacement`."""
        pending.update((write.table, write.as_pending()) for write in self.writes)

    def discard(self) -> None:
        if self.replacement:
            self.replacement.release()


def prepare(
    change: Change, current: EngineState | None, node: Node, pending: Pending, *, replayed: bool
) -> Prepared:
    """`current` is the state of the engine that the change names. Raises `NoRoom`.

    A change that is `replayed` cannot be refused, and may have to grow a table that had spare room
    when the change was accepted. It needs memory only for the result.
    """
    if not isinstance(change, EditTables | AdoptTables | WriteRows):
        return Prepared(change)
    tables = dict(current.tables) if current else {}
    label = current.label if current else None
    located: dict[str, LocatedWrite] = {}
    with ExitStack() as built:
        match change:
            case AdoptTables():
                tables |= change.tables
                label = label if change.label is None else change.label
                for name, write in change.writes.items():
                    if rows := change.lengths.get(name):
                        longer = tables[name].spec.model_copy(update={"rows": rows})
                        tables[name] = built.enter_context(tables[name].with_spec(longer))
                        located[name] = _LengtheningWrite(tables[name], write, rows)
                    else:
                        located[name] = LocatedWrite(tables[name], write)
            case EditTables():
                for name, spec in change.specs.items():
                    if spec is None:
                        del tables[name]
                    elif name in tables:
                        tables[name] = built.enter_context(tables[name].with_spec(spec))
                    else:
                        tables[name] = built.enter_context(Table.create(spec, node))
            case WriteRows():
                for name, write in change.tables.items():
                    located[name] = LocatedWrite(tables[name], write, pending.get(tables[name]))
        # A copy would lack the pending writes.
        copies = {} if pending else _written_copies(located, node, built)
        writes = [write for name, write in located.items() if name not in copies]
        growing = [write for write in writes if not write.has_room()]
        if growing and not replayed:
            _require_room(growing)
        for one in growing:
            one.reserve(tightly=replayed)
        if isinstance(change, WriteRows) and not copies:
            return Prepared(change, writes=writes)
        kept = {name: table.retain() for name, table in (tables | copies).items()}
        return Prepared(change, EngineState(change.engine, kept, label), writes)


def _written_copies(
    writes: Mapping[str, LocatedWrite], node: Node, built: ExitStack
) -> dict[str, Table]:
    """Copies of the tables whose writes are large, or none if memory is too short for them all."""
    large = [name for name, write in writes.items() if write.deserves_a_copy]
    if not large:
        return {}
    with suppress(NoRoom), ExitStack() as made:
        copies = {}
        for name in large:
            located = writes[name]
            copies[name] = made.enter_context(located.table.clone(node, located.rows_after))
            aside = LocatedWrite(copies[name], located.write)
            aside.reserve()
            aside.apply()
        _require_room(write for name, write in writes.items() if name not in copies)
        built.enter_context(made.pop_all())
        return copies
    return {}


def _require_room(writes: Iterable[LocatedWrite]) -> None:
    require_room(growth for write in writes for growth in write.growths())
