"""The embedded journal's database: one SQLite file, and a note of its last version beside it."""

import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from app.store.database.interface import Database, Sql
from app.store.database.note import Note
from app.store.database.sqlite_log import damaged_from
from app.store.errors import Damaged, disk_full
from app.store.files.disk import Disk
from tpu.errors import EmbeddingError, StartupError, TooLarge, Unavailable

JOURNAL_FILE = "journal.sqlite"
HEAD_FILE = "journal.head"

_PAGE_BYTES = 32 << 10
_MOST_LOG_BYTES = 16 << 20
# Setting auto_vacuum writes to the file, which merely connecting to a journal must never do.
_FOR_A_NEW_FILE = (f"page_size = {_PAGE_BYTES}", "auto_vacuum = INCREMENTAL")
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",
    # With FAST, a freed page can bring its old bytes into a new change, out of a scrub's reach.
    "secure_delete = ON",
)
_PAGES_SCRUBBED_AT_ONCE = 64
# The driver copies a parameter with the GIL held. A blob is written without, but twice over.
_MOST_BOUND_BYTES = 16 << 20


class SqliteDatabase(Database):
    shared = False
    integer_type = "INTEGER"
    bytes_type = "BLOB"
    in_key_order = " WITHOUT ROWID"
    _locked_connection: sqlite3.Connection

    def __init__(self, folder: Path) -> None:
        self.location = str(folder / JOURNAL_FILE)
        self._head_path = folder / HEAD_FILE
        self._uri = f"{(folder / JOURNAL_FILE).absolute().as_uri()}?"
        self._suspect = False
        try:
            self._secure_log()
            self.log_bytes = min(
                shutil.disk_usage(folder).total // 32 or _MOST_LOG_BYTES, _MOST_LOG_BYTES
            )
        except OSError as error:
            raise StartupError(f"The journal cannot be opened: {error}.") from error
        self._head = Note(self._head_path)
        self._noted: tuple[int, int] | None = None
        """The last version, and the count of other commits. None until the note is checked."""
        self._appended: int | None = None
        self._idle: list[sqlite3.Connection] = []
        # SQLite's own lock is polled with sleeps, which would show in every commit's time.
        # Checkpoints pass it too: before SQLite 3.51.3, one that overlaps a commit can lose it.
        self._one_writer = _Turnstile()

    @contextmanager
    def reading(self) -> Iterator[Sql]:
        with self._connection() as connection:
            yield _runner(connection)

    @contextmanager
    def locked(self) -> Iterator[Sql]:
        with self._one_writer.passing(), self._connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            self._locked_connection = connection
            changes, self._appended, others = connection.total_changes, None, None
            with connection:
                yield (sql := _runner(connection))
                if self._appended is None and connection.total_changes != changes:
                    others = _other_commits(sql) + 1
                    sql(f"PRAGMA user_version = {others}")
            if self._noted and (self._appended or others):
                self._note(self._appended or self._noted[0], others or self._noted[1])

    def has_table(self, sql: Sql, name: str) -> bool:
        return bool(sql("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def insert_change(self, sql: Sql, columns: tuple[Any, ...], body: bytes | memoryview) -> None:
        if len(body) <= _MOST_BOUND_BYTES:
            super().insert_change(sql, columns, body)
            return
        sql("INSERT INTO changes VALUES (?, ?, ?, ?, ?, zeroblob(?))", *columns, len(body))
        with self._locked_connection.blobopen("changes", "body", columns[0]) as blob:
            blob.write(body)

    def before_commit(self, sql: Sql, version: int) -> None:
        self._appended = version

    def check_head(self, version: int) -> None:
        with self.reading() as sql:
            others = _other_commits(sql)
        noted_version, noted_others = map(int, self._head.read() or (0, 0))
        if noted_version > version or noted_others > others:
            self._suspect = True
            lost = f"version {noted_version}" if noted_version > version else "a later commit"
            raise StartupError(
                f"{self.location} ends at version {version}, but {lost} was acknowledged: it or "
                f"{self.location}-wal is cut short, damaged or an older copy. Put both back from a "
                f"backup, or delete {self._head_path} to accept the loss."
            )
        self._note(version, others)

    def file_bytes(self) -> int:
        return _size(Path(self.location)) + _size(Path(f"{self.location}-wal"))

    def check_structure(self, sql: Sql, table: str | None = None) -> None:
        verdict = sql(f"PRAGMA integrity_check({table or 1})")[0][0]
        if verdict != "ok":
            self._suspect = True
            raise Damaged(self.location, verdict.splitlines()[-1])

    def scrub(self) -> None:
        while True:
            with self._one_writer.passing(), self._connection() as connection:
                if not connection.execute("PRAGMA freelist_count").fetchone()[0]:
                    if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                        message = f"A reader keeps {self.location}-wal from being emptied."
                        raise Unavailable("journal_unavailable", message)
                    return
                connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_SCRUBBED_AT_ONCE})")

    def close(self) -> None:
        with ExitStack() as last:
            if self._suspect:
                # The last connection to close folds the log in and deletes it, unless it is
                # read-only. What is left of a damaged journal stays for whoever repairs it.
                with suppress(sqlite3.Error, UnicodeDecodeError):
                    reader = sqlite3.connect(f"{self._uri}&mode=ro", uri=True)
                    last.enter_context(closing(reader)).execute("PRAGMA schema_version")
            while self._idle:
                self._idle.pop().close()
        self._head.close()

    def _note(self, version: int, others: int) -> None:
        """SQLite takes a log that is cut short for a shorter one. This may lag it, never lead."""
        self._noted = version, others
        self._head.write(version, others)

    def _secure_log(self) -> None:
        journal, log = Path(self.location), Path(f"{self.location}-wal")
        if not _size(log):
            return
        if not _size(journal):
            # SQLite would delete the log, and the newest writes with it.
            raise StartupError(
                f"{journal} is missing or empty, but {log} is there. Put the journal back, or "
                "start a new data folder from a snapshot with `tpu-embed load-backup`."
            )
        if (offset := damaged_from(log)) is not None:
            raise StartupError(
                f"{log} is damaged, and holds acknowledged writes past the damage. Put it and "
                f"{journal} back from a backup, or accept their loss: cut the log to {offset} "
                f"bytes, and delete {self._head_path}."
            )
        # A killed server may have written a commit and not synced it. It is about to be served,
        # and a retry of it acknowledged.
        Disk().sync(log)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield connection
            finally:
                # After a failed rollback, its next user would read what was never committed.
                if connection.in_transaction:
                    connection.close()
                else:
                    self._idle.append(connection)
        except UnicodeDecodeError as error:
            # The driver could not decode SQLite's complaint about its own schema.
            self._suspect = True
            raise Damaged(self.location, "its schema cannot be read") from error
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from error

    def _connect(self) -> sqlite3.Connection:
        try:
            return self._open()
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_IOERR_SHM"):
                raise
        # The disk has no room for the log's index. This keeps it in memory, so that reads can be
        # served, at the price of locking other programs out of the file.
        self._uri += "&vfs=unix-excl"
        return self._open()

    def _open(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._uri, uri=True, isolation_level=None, check_same_thread=False
        )
        try:
            is_new = not _size(Path(self.location))
            for pragma in (
                *(_FOR_A_NEW_FILE if is_new else ()),
                *_PRAGMAS,
                f"wal_autocheckpoint = {max(1, self.log_bytes // _PAGE_BYTES)}",
                f"journal_size_limit = {2 * self.log_bytes}",
            ):
                connection.execute(f"PRAGMA {pragma}").fetchall()
        except BaseException:
            with closing(connection):
                raise
        return connection

    def _explained(self, error: sqlite3.DatabaseError) -> EmbeddingError:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code == sqlite3.SQLITE_FULL:
            return disk_full("the journal")
        if code == sqlite3.SQLITE_TOOBIG:
            return TooLarge("body_too_large", "The change passes SQLite's 1 GB a row. Split it.")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            self._suspect = True
            return Damaged(self.location, str(error))
        return Unavailable("journal_unavailable", f"{self.location} failed ({error}). Retry.")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _other_commits(sql: Sql) -> int:
    """How many have appended no version, such as that of a pinned snapshot."""
    count: int = sql("PRAGMA user_version")[0][0]
    return count


def _runner(connection: sqlite3.Connection) -> Sql:
    def run(statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        return connection.execute(statement, parameters).fetchall()

    return run


class _Turnstile:
    """A lock that a thread cannot take twice in a row while another is waiting."""

    def __init__(self) -> None:
        self._next, self._inside = threading.Lock(), threading.Lock()

    @contextmanager
    def passing(self) -> Iterator[None]:
        with self._next:
            self._inside.acquire()
        try:
            yield
        finally:
            self._inside.release()
