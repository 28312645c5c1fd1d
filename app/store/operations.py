"""Long work (imports, exports, snapshots, restores), and its record for callers who poll."""

import hashlib
import logging
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import msgspec

from app.store.background import yield_to_requests
from app.store.database.interface import Database, Sql
from app.store.errors import shutting_down
from app.store.journal.leases import Leases
from app.store.journal.replies import REMEMBERED_SECONDS, Idempotency, Reply
from app.store.journal.seals import sealed, unsealed
from tpu.errors import EmbeddingError, NotFound, Overloaded, forget_frames, quoted

KEPT_SECONDS = 7 * 24 * 3600
_ID_DIGITS, _STEM_DIGITS = 32, 24
_AT_ONCE, _MOST_WAITING = 4, 32

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Task:
    """What long work is given: where to report progress, and a way to record its success."""

    def __init__(self, stopping: threading.Event, operation_id: str | None = None) -> None:
        self.rows = 0
        self.id = operation_id
        self._stopping = stopping

    def progress(self, rows: int) -> None:
        self.rows += rows
        self.check()

    def check(self, _rows: int = 0) -> None:
        """A `Progress` for a second pass over rows that are already counted."""
        if self._stopping.is_set():
            raise shutting_down()

    def succeed(self, sql: Sql, reply: Reply) -> None:
        """Call it in the work's own commit, so that no crash can leave the two at odds."""
        self.end(sql, {"state": "succeeded", "result": reply.body})

    def end(self, sql: Sql, outcome: dict[str, Any]) -> None:
        if self.id:
            sql(
                "UPDATE operations SET rows_done = ?, outcome = ?, seal = ? "
                "WHERE id = ? AND outcome IS NULL",
                self.rows,
                *sealed(msgspec.msgpack.encode(outcome)),
                self.id,
            )


class Operations:
    def __init__(
        self,
        database: Database,
        leases: Leases,
        stopping: threading.Event,
        before: Callable[[], None] = lambda: None,
    ) -> None:
        """`before` runs ahead of each piece of work, on its thread."""
        self._database, self._leases, self._stopping = database, leases, stopping
        self._before = before
        self._pool = ThreadPoolExecutor(_AT_ONCE, "operation", yield_to_requests)
        self._places = threading.Semaphore(_AT_ONCE + _MOST_WAITING)
        self._running: dict[str, Task] = {}
        self._unfinished: set[Future[Any]] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._unfinished)

    def run(self, work: Callable[[Task], Result], task: Task | None = None) -> Future[Result]:
        if not self._places.acquire(blocking=False):
            message = "Too much long work is waiting, such as imports and exports. Retry later."
            raise Overloaded("queue_full", message)

        def run() -> Result:
            self._before()
            return work(task or Task(self._stopping))

        future = self._pool.submit(run)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        future.add_done_callback(lambda _: self._places.release())
        return future

    def find(self, idempotency: Idempotency) -> str | None:
        """The id that this request was given within the hour, unless that work has failed."""
        stem = _stem(idempotency)
        with self._database.reading() as sql:
            found = sql(
                "SELECT id FROM operations WHERE id BETWEEN ? AND ? AND created_at > ? "
                "ORDER BY created_at",
                stem.ljust(_ID_DIGITS, "0"),
                stem.ljust(_ID_DIGITS, "f"),
                time.time() - REMEMBERED_SECONDS,
            )
        return next((one for (one,) in found if self.describe(one)["state"] != "failed"), None)

    def start(self, work: Callable[[Task], Reply], idempotency: Idempotency | None = None) -> str:
        """Gives the id under which any replica can `describe` the work."""
        stem = _stem(idempotency) if idempotency else ""
        operation_id = (stem + secrets.token_hex(_ID_DIGITS))[:_ID_DIGITS]
        task = Task(self._stopping, operation_id)
        with ExitStack() as starting:
            starting.enter_context(self._leases.holding(operation_id))
            with self._database.locked() as sql:
                sql(
                    "INSERT INTO operations VALUES (?, ?, 0, ?, ?)",
                    operation_id,
                    time.time(),
                    *sealed(None),
                )
            self._running[operation_id] = task
            starting.callback(self._running.pop, operation_id)
            future = self.run(lambda task: self._run_recorded(work, task), task)
            held = starting.pop_all()
        future.add_done_callback(lambda _: held.close())
        return operation_id

    def describe(self, operation_id: str) -> dict[str, Any]:
        rows = []
        if operation_id.isalnum() and operation_id.isascii():
            with self._database.reading() as sql:
                rows = sql(
                    "SELECT rows_done, expires_at, outcome, seal FROM operations "
                    "LEFT JOIN leases ON name = id WHERE id = ?",
                    operation_id,
                )
        if not rows:
            message = f"There is no operation {quoted(operation_id)}. One is kept for seven days."
            raise NotFound("operation_not_found", message)
        (rows_done, leased_until), (outcome,) = rows[0][:2], unsealed(rows[0][2:], "operations")
        known = {"state": "running", "rows": rows_done, "result": None, "error": None}
        # Success is recorded in the commit, before this server has applied the change.
        if task := self._running.get(operation_id):
            return known | {"rows": task.rows}
        if outcome is not None:
            return known | dict(msgspec.msgpack.decode(outcome))
        if leased_until is None:
            message = "The server that ran this stopped before it was done. Send it again."
            return known | _failure("interrupted", message)
        if leased_until < time.time():
            # A holder that was only frozen must be unable to commit once this has been said.
            with self._database.locked() as sql:
                self._leases.break_lapsed(sql)
            return self.describe(operation_id)
        return known

    def save_progress(self) -> None:
        if self._database.shared and (running := list(self._running.values())):
            with self._database.locked() as sql:
                for task in running:
                    sql("UPDATE operations SET rows_done = ? WHERE id = ?", task.rows, task.id)

    def join(self) -> None:
        self._pool.shutdown()

    def _run_recorded(self, work: Callable[[Task], Reply], task: Task) -> None:
        try:
            outcome = {"state": "succeeded", "result": work(task).body}
        except EmbeddingError as error:
            outcome = _failure(error.code, error.message, error.field)
            forget_frames(error)
        except Exception as error:
            log.exception("Operation %s failed.", task.id)
            outcome = _failure("internal", "The operation failed. The server's log has the cause.")
            forget_frames(error)
        # Unrecorded, it reads as interrupted once its lease is gone.
        with suppress(EmbeddingError), self._database.locked() as sql:
            task.end(sql, outcome)


def forget_old(sql: Sql) -> None:
    sql("DELETE FROM operations WHERE created_at < ?", time.time() - KEPT_SECONDS)


def _stem(idempotency: Idempotency) -> str:
    """What the ids of all attempts at one request start with."""
    return hashlib.sha256(" ".join(idempotency).encode()).hexdigest()[:_STEM_DIGITS]


def _failure(code: str, message: str, field: str | None = None) -> dict[str, Any]:
    error = {"code": code, "message": message} | ({"field": field} if field else {})
    return {"state": "failed", "error": error}
