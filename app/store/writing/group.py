"""The writes of one transaction. Each has its own version, and all share the wait for the disk."""

import time
from typing import NamedTuple

from app.store.database.interface import Sql
from app.store.encoding.records import encode_change
from app.store.errors import Damaged
from app.store.journal.chain import Journal, Position
from app.store.journal.replies import Reply
from app.store.room import Room
from app.store.writing.plan import Outcome, Plan, Write
from tpu.engine.catalog import Catalog
from tpu.engine.changes import Change, WriteRows
from tpu.engine.prepare import Prepared
from tpu.errors import Invalid

# Beyond these, sharing saves little, and the first write waits for the planning of the last.
_MOST_WRITES, _MOST_BYTES, _MOST_SECONDS = 64, 4 << 20, 0.005


class ShortOfRoom(Exception):
    """Its argument is the change's cost."""


class Staged(NamedTuple):
    write: Write
    reply: Reply
    prepared: Prepared | None
    position: Position


class _Planned(NamedTuple):
    plan: Plan
    prepared: Prepared | None
    body: bytes | memoryview


class Group:
    """Call `end` whatever happens."""

    def __init__(self, catalog: Catalog, journal: Journal, room: Room) -> None:
        self.staged: list[Staged] = []
        self.planned_at = 0.0
        """When its last change was ready for the journal."""
        self._catalog, self._journal, self._room = catalog, journal, room
        self._prepared: list[Prepared] = []
        self._began, self._nbytes, self._cost = time.perf_counter(), 0, 0

    def begin(self, sql: Sql, head: Position, write: Write, *, room_was_made: bool) -> None:
        self._sql, self._position = sql, head
        if not self._recall(write):
            self._append(write, self._plan(write, room_was_made=room_was_made))

    @property
    def has_room(self) -> bool:
        last = self.staged[-1]
        return (
            last.write.shares
            and not (last.prepared and last.prepared.replacement)
            and len(self.staged) < _MOST_WRITES
            and self._nbytes < _MOST_BYTES
            and time.perf_counter() < self._began + _MOST_SECONDS
        )

    def join(self, write: Write) -> bool:
        """False if it must begin a group of its own.

        So must one that fails: nobody may hear of a fault that rests on what is not yet durable.
        """
        if not write.shares:
            return False
        if last := self.staged[-1].prepared:
            last.note(self._catalog.pending)
        try:
            if self._recall(write):
                return True
        except (Invalid, Damaged):
            return False
        try:
            planned = self._plan(write, room_was_made=False)
        except Exception:
            return False
        self._append(write, planned)
        return True

    def end(self, *, committed: bool) -> None:
        self._catalog.pending.clear()
        for prepared in () if committed else self._prepared:
            prepared.discard()

    def _recall(self, write: Write) -> bool:
        if not (reply := write.idempotency and write.idempotency.recall(self._sql)):
            return False
        self._journal.database.confirm(self._sql)
        self.staged.append(Staged(write, reply, None, self._position))
        return True

    def _plan(self, write: Write, *, room_was_made: bool) -> _Planned:
        """Does not touch the transaction."""
        plan = write.plan()
        if not plan.change:
            return _Planned(plan, None, b"")
        prepared = self._catalog.prepare(plan.change)
        try:
            self.planned_at = time.perf_counter()
            body = encode_change(prepared.change, plan.saved)
            cost = self._room.cost_of(len(body), prepared.replacement)
            if not self._room.admits(cost, self._cost):
                if not room_was_made:
                    raise ShortOfRoom(cost)
                # Whatever else it is, it may be the deletion that frees the disk.
                if not plan.saved and _holds_rows(prepared.change):
                    raise self._room.refusal(f"this write, which takes {cost:,} bytes")
        except BaseException:
            prepared.discard()
            raise
        self._prepared.append(prepared)
        self._cost += cost
        return _Planned(plan, prepared, body)

    def _append(self, write: Write, planned: _Planned) -> None:
        sql, ((_, make_reply, saved), prepared, body), engine = self._sql, planned, None
        if prepared:
            self._room.keep_for_erasing(len(body))
            named = (saved.folder.name, saved.folder.bytes_written) if saved else ()
            self._position = self._journal.append(sql, self._position, body, *named)
            self._nbytes += len(body)
            if engine := prepared.replacement:
                engine.version = self._position.version
        else:
            self._journal.database.confirm(sql)
        reply = make_reply(Outcome(self._position.version, engine))
        if write.idempotency:
            write.idempotency.remember(sql, reply)
        write.with_commit(sql, reply)
        self.staged.append(Staged(write, reply, prepared, self._position))


def _holds_rows(change: Change) -> bool:
    writes = change.tables.values() if isinstance(change, WriteRows) else ()
    return any(len(rows) for write in writes for rows in write.pieces)
