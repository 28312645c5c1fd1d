"""The shared journal's database: PostgreSQL, with one advisory lock around every transaction."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from app.store.database.interface import Database, Sql
from app.store.database.postgres_pool import Connection, Pool
from app.store.errors import Away
from tpu.errors import StartupError

_LOCK_KEY = 0x656D6264

# Each statement after the lock must see what the last holder committed.
_BEGIN = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_LOCK_KEY})"
# PostgreSQL's timeouts miss a client that froze half way through sending or receiving a statement.
_END_FROZEN_HOLDER = (
    "SELECT pid, pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
    f"WHERE locktype = 'advisory' AND granted AND classid = 0 AND objid = {_LOCK_KEY} "
    "AND datname = current_database() AND wait_event_type = 'Client' "
    "AND state_change < clock_timestamp() - ? * interval '1 second'"
)
_TIMEOUTS_WAITED_FOR_LOCK = 3

log = logging.getLogger(__name__)


class PostgresDatabase(Database):
    shared = True
    integer_type = "BIGINT"
    bytes_type = "BYTEA"

    def __init__(self, url: str, timeout_seconds: float, migrated_version: int = 0) -> None:
        """Connects only when it is used."""
        self._pool = Pool(url, timeout_seconds)
        self.location, self.timeout_seconds = self._pool.location, timeout_seconds
        self._migrated_version = migrated_version
        self._holder: _Transaction | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._keep_lock, name="lock-keeper", daemon=True).start()

    def reading(self) -> nullcontext[Sql]:
        return nullcontext(self._read)

    @contextmanager
    def locked(self) -> Iterator[Sql]:
        with self._pool.borrowed(self._take_lock) as (connection, _):
            self._holder = transaction = _Transaction(connection)
            try:
                yield transaction
            except BaseException:
                with suppress(psycopg.Error):
                    transaction.end("ROLLBACK")
                raise
            announcement = f"{self._pool.notification};" if transaction.appends else ""
            transaction.end(f"{announcement}COMMIT")

    def has_table(self, sql: Sql, name: str) -> bool:
        return bool(
            sql("SELECT 1 FROM pg_tables WHERE schemaname = current_schema AND tablename = ?", name)
        )

    def on_create(self, sql: Sql) -> None:
        # Rows of floats do not compress, and trying takes longer than writing them.
        sql("ALTER TABLE changes ALTER COLUMN body SET STORAGE EXTERNAL")

    def before_commit(self, sql: Sql, version: int) -> None:
        assert isinstance(sql, _Transaction)
        sql.appends = True

    def confirm(self, sql: Sql) -> None:
        # A primary that has restarted shows commits that its synchronous standby still lacks.
        sql("UPDATE meta SET marked = marked")

    def era(self, sql: Sql) -> int:
        assert isinstance(sql, _Transaction)
        return sql.era

    def check_head(self, version: int) -> None:
        if version < self._migrated_version:
            raise StartupError(
                f"This data dir was migrated at version {self._migrated_version}, and "
                f"{self.location} does not hold that. Check --journal, or run `tpu-embed migrate` "
                "again if it did not finish."
            )

    def listen(self, wake: Callable[[], None]) -> None:
        self._pool.listen(wake)

    def close(self) -> None:
        self._closed.set()
        self._pool.close()

    def _read(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self._pool.borrowed(lambda one: one.run(statement, *parameters)) as (_, rows):
            return rows

    def _take_lock(self, connection: Connection) -> None:
        """Waits in short turns, so that a held lock is never mistaken for a silent database."""
        seconds = _TIMEOUTS_WAITED_FOR_LOCK * self.timeout_seconds
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            try:
                return connection.script(_BEGIN)
            except (psycopg.errors.LockNotAvailable, psycopg.errors.QueryCanceled):
                connection.script("ROLLBACK")
            for pid, _ in connection.run(_END_FROZEN_HOLDER, self.timeout_seconds):
                log.warning("Ended session %d, which stalled while it held the journal.", pid)
        message = f"Another write has held the journal for {seconds:g} s. Retry."
        raise Away("journal_unavailable", message)

    def _keep_lock(self) -> None:
        """A holder that compiles or fills a table is idle in PostgreSQL's eyes, yet not frozen."""
        while not self._closed.wait(self.timeout_seconds / 5):
            if (holder := self._holder) and self.is_healthy():
                with suppress(psycopg.Error):
                    holder("SELECT 1")


class _Transaction:
    """Its owner and the lock's keeper both use it. After one fault, it can only fail."""

    def __init__(self, connection: Connection) -> None:
        self.appends, self.era = False, connection.started_at
        self._connection = connection
        self._in_use = threading.Lock()
        self._fault: psycopg.Error | None = None

    def __call__(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self._in_use:
            if self._fault:
                raise psycopg.OperationalError(str(self._fault))
            try:
                return self._connection.run(statement, *parameters)
            except psycopg.Error as error:
                self._fault = error
                raise

    def end(self, statements: str) -> None:
        with self._in_use:
            fault, self._fault = self._fault, psycopg.InterfaceError("the transaction has ended")
            if not fault:
                return self._connection.script(statements)
            # PostgreSQL would take COMMIT for ROLLBACK here, and report success.
            if self._connection.info.transaction_status == TransactionStatus.INERROR:
                self._connection.script("ROLLBACK")
            raise fault
