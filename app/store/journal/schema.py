"""The journal's tables: how they are made, and checked against a snapshot store at start-up."""

import time
import uuid
from typing import NamedTuple

from app.store.database.interface import Database, Sql
from app.store.errors import DAMAGE_REMEDY, FORMAT_VERSION, Damaged, check_format
from app.store.files.folder_names import folders_among
from app.store.files.interface import Files
from app.store.files.marker import MARKER, marked_id_if_any, write_marker
from app.store.journal.chain import Journal
from tpu.errors import StartupError

# Times are seconds since 1970. `body` comes last, so that SQLite reads the rest without it.
_SCHEMA = (
    "TABLE meta (format {integer}, journal_id TEXT, created_at {time}, marked {integer})",
    "TABLE changes (version {integer} PRIMARY KEY, checksum TEXT, total_bytes {integer}, "
    "era {integer}, folder TEXT, body {bytes})",
    "INDEX changes_by_folder ON changes (folder) WHERE folder IS NOT NULL",
    "TABLE eras (era {integer}, last_version {integer})",
    "TABLE replies (id {bytes} PRIMARY KEY, request TEXT, created_at {time}, reply {bytes}, "
    "seal {bytes}){in_key_order}",
    "TABLE snapshots (folder TEXT PRIMARY KEY, version {integer}, created_at {time}, "
    "current_at {time}, bytes {integer}, pinned {integer}, damaged {integer}, seal {bytes})",
    "TABLE leases (name TEXT PRIMARY KEY, holder TEXT, expires_at {time})",
    "TABLE operations (id TEXT PRIMARY KEY, created_at {time}, rows_done {integer}, "
    "outcome {bytes}, seal {bytes})",
)


class Identity(NamedTuple):
    journal_id: str
    created_at: float


def statements(database: Database) -> list[str]:
    words = {"integer": database.integer_type, "bytes": database.bytes_type}
    words |= {"time": "DOUBLE PRECISION", "in_key_order": database.in_key_order}
    return [f"CREATE {template.format_map(words)}" for template in _SCHEMA]


def create_tables(database: Database, sql: Sql) -> None:
    for statement in statements(database):
        sql(statement)
    database.on_create(sql)


def create_journal(database: Database, sql: Sql, first_version: int = 0) -> Identity:
    """The first row of `changes` has no body. It only anchors the chain of checksums."""
    identity = Identity(uuid.uuid4().hex, time.time())
    create_tables(database, sql)
    sql("INSERT INTO meta VALUES (?, ?, ?, 0)", FORMAT_VERSION, *identity)
    sql("INSERT INTO changes VALUES (?, ?, 0, 0, NULL, NULL)", first_version, identity.journal_id)
    return identity


def read_identity(database: Database, sql: Sql) -> Identity | None:
    if not database.has_table(sql, "meta"):
        return None
    formats = sql("SELECT format FROM meta")
    if len(formats) != 1 or not isinstance(formats[0][0], int):
        raise Damaged(database.location, "it names no format version")
    check_format(formats[0][0], database.location)
    return Identity(*sql("SELECT journal_id, created_at FROM meta")[0])


def open_journal(database: Database, files: Files, flag: str = "--snapshots") -> Identity:
    """Creates the journal if it and the snapshot store are both new. Never starts one over."""
    try:
        return _open_journal(database, files, flag)
    except Damaged as error:
        raise StartupError(f"{error} {DAMAGE_REMEDY}") from error


def _open_journal(database: Database, files: Files, flag: str) -> Identity:
    """Collection deletes what the journal does not name, so a store is refused unless all that it
    holds can have come from this journal.
    """
    names = files.names()
    folders, marked = folders_among(names), marked_id_if_any(files, names)
    with database.locked() as sql:
        identity = read_identity(database, sql)
        if identity is None and (folders or marked is not None):
            raise StartupError(
                f"{database.location} is missing or empty, but {files.location()} holds a "
                "journal's snapshots. Put the journal back, or start a new data folder from a "
                "snapshot with `tpu-embed load-backup`."
            )
        if identity is None:
            database.check_head(0)
            identity = create_journal(database, sql)
        head = Journal(database).head(sql).version
        needs_files = sql("SELECT 1 FROM snapshots LIMIT 1") or sql(
            "SELECT 1 FROM changes WHERE folder IS NOT NULL LIMIT 1"
        )
    unused = marked is None and not folders and not needs_files
    if database.shared and (unused or marked == identity.journal_id):
        # Only one store is ever marked, which catches a replica that has a store to itself.
        with database.locked() as sql:
            if sql("UPDATE meta SET marked = 1 WHERE marked = 0 RETURNING 1") and unused:
                write_marker(files, identity.journal_id)
        marked = marked or marked_id_if_any(files, files.names())
    elif unused:
        write_marker(files, identity.journal_id)
        marked = identity.journal_id
    if marked != identity.journal_id:
        raise StartupError(
            f"{files.location()} is not the snapshot store of {database.location}: "
            f"{files.location(MARKER)} should hold {identity.journal_id}. Point {flag} at "
            "the right place, or put that store back from a backup."
        )
    # A replica waits for an operator instead, and says why.
    if not database.shared and max(folders.values(), default=0) > head:
        newest = max(folders, key=folders.__getitem__)
        raise StartupError(
            f"{database.location} ends at version {head}, but {files.location(newest)} is of "
            f"version {folders[newest]}: the journal is cut short, damaged or an older copy. Put "
            "it back from a backup, start a new data folder from that snapshot with `tpu-embed "
            "load-backup`, or move that snapshot away to accept the loss."
        )
    return identity
