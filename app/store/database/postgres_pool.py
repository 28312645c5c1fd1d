"""Connections to PostgreSQL that never hang, and that come back by themselves."""

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.abc import RV, PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from app.store.errors import Away, Damaged, disk_full
from tpu.errors import EmbeddingError, StartupError, Unavailable

_CHANNEL = "tpu_embed"
_MOST_IDLE = 4
_RETRY_SECONDS = 0.2
_BAD_URL = (
    "--journal is not a URL like postgresql://user:password@host:5432/database. Percent-encode "
    "any special character in the password, or give it in PGPASSWORD."
)


class Connection(psycopg.Connection[tuple[Any, ...]]):
    patience: float
    started_at: int
    """When the server at its other end started, in microseconds."""

    def wait(self, gen: PQGen[RV], interval: float = 0.1, timeout: float | None = None) -> RV:
        """TCP's timeouts miss a frozen server or a stuck proxy, whose kernel still answers."""
        return super().wait(gen, interval, self.patience if timeout is None else timeout)

    def run(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        cursor = self.execute(statement.replace("?", "%b"), parameters, binary=True)
        return [] if cursor.rownumber is None else cursor.fetchall()

    def script(self, statements: str) -> None:
        """Several statements in one round trip."""
        self.execute(statements, prepare=False)


class Pool:
    """Once the database is found away, callers fail at once until the listener reaches it again."""

    def __init__(self, url: str, timeout_seconds: float) -> None:
        given = _parsed(url)
        port = f":{given['port']}" if "port" in given else ""
        self.location = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
        self._token = uuid.uuid4().hex
        self.notification = f"NOTIFY {_CHANNEL}, '{self._token}'"
        """The statement that wakes every listener but this pool's own."""
        self._timeout = timeout_seconds
        self._parameters: dict[str, Any] = {
            "fallback_application_name": "tpu-embed",
            "target_session_attrs": "read-write",
            "connect_timeout": round(timeout_seconds),
            "tcp_user_timeout": round(1000 * timeout_seconds),
            "keepalives_idle": round(timeout_seconds),
            "keepalives_interval": 1,
            **given,
        }
        self._idle: list[Connection] = []
        self._away: str | None = None
        self._closed = threading.Event()
        self._listener: threading.Thread | None = None

    @contextmanager
    def borrowed(self, first: Callable[[Connection], RV]) -> Iterator[tuple[Connection, RV]]:
        """Runs `first`, which must be safe to repeat: an idle connection may have been cut."""
        if away := self._away:
            raise Away("journal_unavailable", away)
        connection = None
        try:
            with suppress(IndexError):
                connection = self._idle.pop()
            if connection:
                try:
                    result = first(connection)
                except psycopg.Error:
                    if not connection.broken:
                        raise
                    connection.close()
                    connection = None
                    self._drop_idle()
            if not connection:
                connection = self._connect()
                result = first(connection)
            yield connection, result
        except psycopg.Error as error:
            raise self._explained(error, connection) from error
        finally:
            if connection:
                self._give_back(connection)

    def listen(self, wake: Callable[[], None]) -> None:
        self._listener = threading.Thread(
            target=self._listen, args=(wake,), name="listener", daemon=True
        )
        self._listener.start()

    def close(self) -> None:
        self._closed.set()
        if self._listener:
            # It may be waiting for a silent host. It holds nothing that others need.
            self._listener.join(5 * _RETRY_SECONDS)
        self._drop_idle()

    def _connect(self) -> Connection:
        connection = Connection.connect(autocommit=True, **self._parameters)
        connection.patience = self._timeout
        milliseconds = round(1000 * self._timeout)
        try:
            # The server gives up on a statement before this side gives up on the server.
            # Plans are cached, and one made for a young, short journal must not scan a long one.
            connection.script(
                f"SET lock_timeout = {milliseconds // 2};"
                f"SET statement_timeout = {milliseconds * 9 // 10};"
                f"SET idle_in_transaction_session_timeout = {milliseconds};"
                f"SET tcp_keepalives_idle = {round(self._timeout)};"
                "SET enable_seqscan = off; SET jit = off; SET client_encoding = 'UTF8';"
                "SELECT set_config('synchronous_commit', 'on', false) "
                "WHERE current_setting('synchronous_commit') <> 'remote_apply'"
            )
            ((connection.started_at,),) = connection.run(
                "SELECT (1e6 * extract(epoch FROM pg_postmaster_start_time()))::bigint"
            )
        except psycopg.Error:
            connection.close()
            raise
        return connection

    def _give_back(self, connection: Connection) -> None:
        clean = connection.info.transaction_status == TransactionStatus.IDLE
        if clean and len(self._idle) < _MOST_IDLE and not self._closed.is_set():
            self._idle.append(connection)
        else:
            connection.close()

    def _drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _explained(self, error: psycopg.Error, connection: Connection | None) -> EmbeddingError:
        cause = _cause(error)
        if isinstance(error, psycopg.errors.DiskFull):
            return disk_full("the journal")
        if isinstance(error, psycopg.errors.DataCorrupted | psycopg.errors.IndexCorrupted):
            return Damaged(self.location, cause)
        if isinstance(error, psycopg.ProgrammingError):
            return Unavailable("journal_unavailable", f"{self.location} refused: {cause}.")
        silent = connection and connection.info.transaction_status == TransactionStatus.ACTIVE
        message = self._unreachable(f"no answer in {self._timeout:g} s" if silent else cause)
        # A primary that has become a standby keeps its connections.
        if not connection or silent or isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            if connection:
                connection.close()
            self._drop_idle()
            if self._listener:
                self._away = message
        return Away("journal_unavailable", message)

    def _unreachable(self, cause: str) -> str:
        return f"The journal at {self.location} cannot be reached ({cause}). Retry."

    def _listen(self, wake: Callable[[], None]) -> None:
        while not self._closed.is_set():
            try:
                with closing(self._connect()) as connection:
                    connection.script(f"LISTEN {_CHANNEL}")
                    self._away = None
                    wake()
                    while not (self._away or self._closed.is_set()):
                        for notification in connection.notifies(timeout=_RETRY_SECONDS):
                            if notification.payload != self._token:
                                wake()
            except psycopg.Error as error:
                if self._away:
                    self._away = self._unreachable(_cause(error))
                self._closed.wait(_RETRY_SECONDS)


def _cause(error: psycopg.Error) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def _parsed(url: str) -> dict[str, Any]:
    """No fault is quoted: a stray `@` or `/` moves part of a password into the other fields."""
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        raise StartupError(_BAD_URL) from None
    host, port, name = (str(given.get(part, "")) for part in ("host", "port", "dbname"))
    if "@" in host + name or port.strip("0123456789,"):
        raise StartupError(_BAD_URL)
    return given
