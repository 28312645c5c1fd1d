"""The one thread that changes anything: plan, commit, apply.

A write's life: its request is queued; this thread locks the journal, catches up with it, answers
a repeated idempotency key, plans against applied state, reserves what applying will need,
commits, applies, and only then replies. A dropped connection cancels none of that. Updates that
are waiting meanwhile join its transaction, for as long as each is independent of those before.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext

from app.store.database.interface import Sql
from app.store.errors import DAMAGE_REMEDY, Away, Damaged, shutting_down, went_back
from app.store.journal.chain import PAGE_BYTES, Journal
from app.store.journal.replies import Reply
from app.store.recovery.follower import POLL_SECONDS, Follower
from app.store.room import Room
from app.store.writing.group import Group, ShortOfRoom
from app.store.writing.plan import Plan, Write
from tpu.engine.bounds import now_microseconds, plan_expiry
from tpu.engine.catalog import ApplyFailed, Catalog
from tpu.errors import EmbeddingError, NoRoom, Overloaded, StartupError, Unavailable
from tpu.runtime.rwlock import StillRead

_MOST_QUEUED = 1024
_SLOW_FAILURE_SECONDS = 0.5

log = logging.getLogger(__name__)


class Writer:
    def __init__(
        self,
        catalog: Catalog,
        journal: Journal,
        follower: Follower,
        room: Room,
        make_room: Callable[[int], None],
        stopping: threading.Event,
    ) -> None:
        self._room, self._make_room = room, make_room
        self.on_commit: Callable[[float], None] = lambda seconds: None
        self.on_unrecoverable: Callable[[str], None] = lambda message: None
        self.has_long_work: Callable[[], bool] = lambda: False
        self.died: str | None = None
        self.complaint: str | None = None
        """Why the last look at the journal failed, if it did."""
        self._catalog, self._journal, self._follower = catalog, journal, follower
        self._stopping = stopping
        self._queue: queue.SimpleQueue[Write | None] = queue.SimpleQueue()
        self._turned_away: Write | None = None
        """From the last group. It is ahead of the queue."""
        self._accepting = threading.Lock()
        self._ended = False
        self._next_poll = self._next_reload = 0.0
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)

    @property
    def queued(self) -> int:
        return self._queue.qsize() + bool(self._turned_away)

    def start(self) -> None:
        self._thread.start()

    def submit(self, write: Write) -> Future[Reply]:
        self._check_writable()
        if self.queued >= _MOST_QUEUED:
            raise Overloaded("queue_full", f"{_MOST_QUEUED:,} writes are waiting. Retry shortly.")
        # A running future cannot be cancelled.
        write.done.set_running_or_notify_cancel()
        with self._accepting:
            if self._ended:
                raise shutting_down()
            self._queue.put(write)
        return write.done

    def wake(self) -> None:
        """Has the thread look at the journal now."""
        if self._next_poll:
            self._next_poll = 0.0
            self._queue.put(None)

    def join(self) -> None:
        """After `stopping` is set."""
        self._queue.put(None)
        if self._thread.ident:
            self._thread.join()

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                if time.monotonic() >= self._next_poll:
                    self._next_poll = time.monotonic() + POLL_SECONDS
                    self._poll()
                if write := self._take(max(0, self._next_poll - time.monotonic())):
                    self._serve(write)
                # Its body, and any table that it built, must not outlive it while all is idle.
                del write
        except BaseException as error:
            log.exception("The writer has died. Restart the server.")
            self.died = f"The writer has died: {error.__cause__ or error!r}"
            self._catalog.close("failed", f"{self.died}. The server needs a restart.")
        finally:
            self._refuse_the_rest()

    def _take(self, seconds: float = 0) -> Write | None:
        write, self._turned_away = self._turned_away, None
        try:
            return write or self._queue.get(timeout=seconds)
        except queue.Empty:
            return None

    def _serve(self, first: Write) -> None:
        began, writes = time.monotonic(), [first]
        try:
            self._commit(writes)
        except ApplyFailed:
            _fail(writes, Unavailable("failed", "The write is durable, but not applied."))
            raise
        except Away as error:
            _fail(writes, error)
            # Its commit may have gone through.
            self._next_poll = 0.0
            if time.monotonic() - began > _SLOW_FAILURE_SECONDS:
                # Each of those behind it would wait as long again, only to fail too.
                self._refuse_queued(error)
        except Damaged as error:
            _fail(writes, Unavailable("journal_unavailable", error.message))
        except Exception as error:
            _fail(writes, error)

    def _check_writable(self) -> None:
        self._catalog.check_open()
        if reason := self._catalog.disowned:
            raise went_back(reason)

    def _commit(self, writes: list[Write]) -> None:
        """`writes` holds one, and gains those that join it."""
        try:
            return self._attempt(writes, room_was_made=False)
        except ShortOfRoom as short:
            cost = short.args[0]
        self._make_room(cost)
        return self._attempt(writes, room_was_made=True)

    def _attempt(self, writes: list[Write], *, room_was_made: bool) -> None:
        group, committed = Group(self._catalog, self._journal, self._room), False
        try:
            with self._locked_at_head() as sql:
                group.begin(sql, self._follower.position, writes[0], room_was_made=room_was_made)
                while group.has_room and not self._queue.empty() and (write := self._take()):
                    writes.append(write)
                    if not group.join(write):
                        self._turned_away = writes.pop()
                        break
            committed = True
        finally:
            # If the commit fails yet did go through, the next look at the journal applies it.
            group.end(committed=committed)
        seconds = time.perf_counter() - group.planned_at
        # Or else a new search could be in the way of each change in turn.
        with self._catalog.search_turnstile if len(writes) > 1 else nullcontext():
            for _, _, prepared, position in group.staged:
                if prepared:
                    self.on_commit(seconds)
                    self._follower.apply(prepared, position)
        for write, reply, _, _ in group.staged:
            write.done.set_result(reply)

    @contextmanager
    def _locked_at_head(self) -> Iterator[Sql]:
        with ExitStack() as catching_up:
            while True:
                self._check_writable()
                with self._journal.database.locked() as sql:
                    try:
                        at_head = self._follower.catch_up_locked(sql, PAGE_BYTES)
                    except StillRead:
                        # Or else the next search would be in the way of the next try.
                        catching_up.enter_context(self._catalog.search_turnstile)
                        at_head = False
                    if at_head:
                        catching_up.close()
                        yield sql
                        return
                self._follow()

    def _poll(self) -> None:
        try:
            if time.monotonic() >= self._next_reload:
                self._follow()
                self._expire()
                if self.complaint:
                    log.info("Following the journal again.")
                self.complaint = None
        except EmbeddingError as error:
            if error.message != self.complaint and not self._stopping.is_set():
                log.warning("%s", error.message)
            self.complaint = error.message

    def _follow(self) -> None:
        had_long_work = self.has_long_work()
        try:
            self._follower.catch_up()
        except (Damaged, NoRoom, StartupError) as error:
            is_lent = had_long_work or self.has_long_work()
            if isinstance(error, NoRoom) and is_lent and not self._catalog.closed:
                message = "Long work holds the memory that this replica needs to catch up. Retry."
                raise Unavailable("behind", f"{message} {error.message}") from error
            if isinstance(error, Damaged) and not self._catalog.closed:
                # What is in memory is whole, and may be the last good copy.
                raise
            message = f"{error} {DAMAGE_REMEDY}" if isinstance(error, Damaged) else str(error)
            self._follower.forget()
            self._catalog.close("unrecoverable", message)
            self._catalog.clear()
            self._next_reload = time.monotonic() + self._journal.database.timeout_seconds
            self.on_unrecoverable(message)
            raise Unavailable("unrecoverable", message) from error

    def _expire(self) -> None:
        def plan() -> Plan:
            now = now_microseconds()
            due = (plan_expiry(engine, now) for engine in self._catalog.states())
            return Plan(next(filter(None, due), None), lambda _: Reply(200, {}))

        # Planning is cheap, and spares an idle server the journal's lock.
        if plan().change:
            self._commit([Write(plan)])
            self._next_poll = 0.0

    def _refuse_the_rest(self) -> None:
        with self._accepting:
            self._ended = True
        self._refuse_queued(shutting_down())

    def _refuse_queued(self, error: Unavailable) -> None:
        for _ in range(self.queued):
            if write := self._take():
                write.done.set_exception(Unavailable(error.code, error.message))


def _fail(writes: list[Write], error: Exception) -> None:
    for write in writes:
        write.done.set_exception(error)
