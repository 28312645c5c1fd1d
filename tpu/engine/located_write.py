"""One table's share of a change, from finding its slots to altering them."""

from collections.abc import Iterator

from tpu.engine.bounds import NO_SLOTS
from tpu.engine.changes import TableWrite
from tpu.engine.key_index import DenseIndex, HashIndex
from tpu.engine.keys import Keys
from tpu.engine.pending import PendingWrites
from tpu.engine.table import Table
from tpu.executors.memory import Growth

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


class LengtheningWrite(LocatedWrite):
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
