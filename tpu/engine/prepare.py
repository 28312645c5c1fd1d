"""Does, before a commit, every part of a change that can fail or take long. Readers see none."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from tpu.engine.changes import AdoptTables, Change, EditTables, WriteRows
from tpu.engine.located_write import LengtheningWrite, LocatedWrite
from tpu.engine.pending import Pending
from tpu.engine.state import EngineState
from tpu.engine.table import Table
from tpu.errors import NoRoom
from tpu.executors.memory import require_room
from tpu.node import Node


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
                        located[name] = LengtheningWrite(tables[name], write, rows)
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
