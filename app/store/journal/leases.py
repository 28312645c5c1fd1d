"""Claims that lapse when their holder dies: on a folder being written, or on a job."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from app.store.database.interface import Database, Sql
from tpu.errors import EmbeddingError, Unavailable


class LeaseTaken(Exception):
    """Another server holds it."""


class Leases:
    """Clocks decide only when a lease may be broken. `check` is what makes its use safe."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._seconds = 3 * database.timeout_seconds
        self._holder = uuid.uuid4().hex
        self._held: set[str] = set()

    @contextmanager
    def holding(self, name: str) -> Iterator[str]:
        with self._database.locked() as sql:
            if not sql(
                "INSERT INTO leases VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE SET "
                "holder = excluded.holder, expires_at = excluded.expires_at "
                "WHERE leases.expires_at < ? OR leases.holder = excluded.holder RETURNING 1",
                name,
                self._holder,
                time.time() + self._seconds,
                time.time(),
            ):
                raise LeaseTaken
        self._held.add(name)
        try:
            yield name
        finally:
            self._held.discard(name)
            # If this fails, the lease lapses by itself.
            with suppress(EmbeddingError), self._database.locked() as sql:
                sql("DELETE FROM leases WHERE name = ? AND holder = ?", name, self._holder)

    def check(self, sql: Sql, name: str) -> None:
        """Call it in the transaction that publishes what the lease protected."""
        if not sql("SELECT 1 FROM leases WHERE name = ? AND holder = ?", name, self._holder):
            message = "This server stalled, and its unfinished files were collected. Retry."
            raise Unavailable("lease_lost", message)

    def renew(self) -> None:
        if held := list(self._held):
            with self._database.locked() as sql:
                for name in held:
                    sql(
                        "UPDATE leases SET expires_at = ? WHERE name = ? AND holder = ?",
                        time.time() + self._seconds,
                        name,
                        self._holder,
                    )

    def break_lapsed(self, sql: Sql) -> set[str]:
        """Gives the names that are still leased."""
        sql("DELETE FROM leases WHERE expires_at < ?", time.time())
        return {name for (name,) in sql("SELECT name FROM leases")}

    def break_all(self) -> None:
        """For a server that has the journal to itself: every earlier holder is dead."""
        # On a full disk they lapse by themselves, and reads must not wait for that.
        with suppress(EmbeddingError), self._database.locked() as sql:
            sql("DELETE FROM leases")
