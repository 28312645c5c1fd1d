"""All that the journal asks of a SQL database. SQLite and PostgreSQL stand behind it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol


class Sql(Protocol):
    def __call__(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Runs one statement, with `?` for each parameter, and gives all its rows."""


class Database(ABC):
    """Any thread may use it. A passing fault is raised as `Unavailable` or `NoRoom`.

    After such a fault at the end of `locked`, the transaction may or may not have committed.
    """

    location: str
    """For messages. It holds no password."""
    shared: bool
    """Whether other servers use it too."""
    integer_type: str
    bytes_type: str
    in_key_order = ""
    """After `CREATE TABLE`, has the rows stored in their primary key's index."""
    log_bytes = 0
    """How long its log grows between checkpoints, if that is in the data dir."""
    timeout_seconds = 10.0
    """A server that has been silent for this long counts as frozen."""
    is_healthy: Callable[[], bool] = staticmethod(lambda: True)
    """While it is false, this server does not defend a shared lock that it holds."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Sql]:
        """Each statement sees all that was committed before it."""

    @abstractmethod
    def locked(self) -> AbstractContextManager[Sql]:
        """A durable transaction, while no other runs on any server."""

    @abstractmethod
    def has_table(self, sql: Sql, name: str) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...

    def on_create(self, sql: Sql) -> None:  # noqa: B027
        """Runs in the transaction that has just made the tables."""

    def insert_change(self, sql: Sql, columns: tuple[Any, ...], body: bytes | memoryview) -> None:
        """In a transaction. The first of the other columns is the version."""
        sql("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?)", *columns, body)

    def before_commit(self, sql: Sql, version: int) -> None:  # noqa: B027
        """Runs in the transaction that appends a version."""

    def confirm(self, sql: Sql) -> None:  # noqa: B027
        """For a transaction that acknowledges what it has only read: its end then waits until
        that is as durable as a write of its own would be.
        """

    def era(self, sql: Sql) -> int:
        """In a transaction. It is another after anything that may have lost commits."""
        return 0

    def file_bytes(self) -> int:
        """What it takes in the data dir."""
        return 0

    def check_structure(self, sql: Sql, table: str | None = None) -> None:  # noqa: B027
        """Raises `Damaged` if a search of the table, or of any, could miss a row."""

    def check_head(self, version: int) -> None:  # noqa: B027
        """At start-up: raises `StartupError` if a later version is known to have committed."""

    def listen(self, wake: Callable[[], None]) -> None:  # noqa: B027
        """From now on calls `wake`, as a hint, when another server has appended a version."""

    def scrub(self) -> None:  # noqa: B027
        """Gives back the space of deleted changes, and their bytes with it."""
