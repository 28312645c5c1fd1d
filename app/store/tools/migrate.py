"""Copies an embedded journal and its snapshot store to a shared database and store."""

import itertools
import logging
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from app.store.database.interface import Database, Sql
from app.store.encoding.manifest import MANIFEST, read_manifest
from app.store.encoding.parts import Folder, Part
from app.store.encoding.records import parts_named_by
from app.store.files.folder_names import folders_among, new_folder_name
from app.store.files.interface import Files
from app.store.files.local import LocalFiles
from app.store.files.marker import marked_id_if_any, write_marker
from app.store.journal import snapshot_list
from app.store.journal.chain import Journal
from app.store.journal.inspection import check_journal
from app.store.journal.schema import create_tables, open_journal, read_identity
from tpu.errors import StartupError

NOTE_FILE = "migrated.json"
_ROWS_AT_ONCE = 256

log = logging.getLogger(__name__)


class MigrationNote(msgspec.Struct):
    """Left in a data dir whose journal has moved, so that it is never served again by mistake."""

    journal: str
    version: int


def read_note(data_dir: Path) -> MigrationNote | None:
    try:
        return msgspec.json.decode((data_dir / NOTE_FILE).read_bytes(), type=MigrationNote)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise StartupError(f"{data_dir / NOTE_FILE} cannot be read: {error}.") from error


def migrate(
    data_dir: Path, source: Database, source_files: Files, target: Database, target_files: Files
) -> int:
    """Checks all that it copies, and gives the version. After a failure, run it again."""
    journal = Journal(source)
    source_id = open_journal(source, source_files, "--from-snapshots").journal_id
    with source.reading() as sql:
        head = journal.head(sql)
    source.check_head(head.version)
    check_journal(source)

    names = target_files.names()
    marked = marked_id_if_any(target_files, names)
    in_place = marked == source_id and _are_one_store(source_files, target_files)
    # A new id keeps out a replica that is left on the old store. A second run derives the same.
    seed = f"{source_id} {target_files.location().rstrip('/')}"
    target_id = source_id if in_place else uuid.uuid5(uuid.NAMESPACE_URL, seed).hex

    note = read_note(data_dir)
    with target.reading() as sql:
        found = read_identity(target, sql)
    if found and note and found.journal_id == target_id:
        open_journal(target, target_files)
        return head.version
    if note and note.journal != target.location:
        raise StartupError(
            f"{data_dir} was migrated to {note.journal}, and lacks every write since. "
            f"To copy it all the same, delete {data_dir / NOTE_FILE}."
        )
    if found or (folders_among(names) if marked is None else marked not in (source_id, target_id)):
        used = target.location if found else target_files.location()
        raise StartupError(f"{used} is in use. Migrate to a new database and snapshot store.")

    # With the marker there, a replica that starts too early refuses to make an empty journal.
    write_marker(target_files, target_id)
    if not in_place:
        with source.reading() as sql:
            _copy_files(sql, source_files, target_files)
    with source.reading() as read, target.locked() as write:
        create_tables(target, write)
        for table in ("meta", "eras", "replies", "snapshots", "operations"):
            _insert(write, table, read(f"SELECT * FROM {table}"))
        write("UPDATE meta SET journal_id = ?, marked = 1", target_id)
        _copy_changes(journal, read, write)
        # Before the commit, so that there is no moment at which both could be served.
        note = MigrationNote(target.location, head.version)
        LocalFiles(data_dir.resolve()).write(NOTE_FILE, msgspec.json.encode(note))
    return head.version


def _are_one_store(first: Files, second: Files) -> bool:
    """Neither paths nor markers tell a copy from a second mount."""
    folder = new_folder_name()
    second.write(f"{folder}/probe", b"probe")
    try:
        return folder in first.names()
    finally:
        second.delete(folder)


def _copy_files(sql: Sql, source_files: Files, target_files: Files) -> None:
    def copy(name: str, parts: list[Part]) -> None:
        log.info("Copying %s.", source_files.location(name))
        Folder(target_files, name).copy_parts(Folder(source_files, name), parts)

    for snapshot in snapshot_list.newest_first(sql):
        if not snapshot.damaged:
            folder = Folder(source_files, snapshot.folder)
            copy(folder.name, read_manifest(folder).parts)
            Folder(target_files, folder.name).write(MANIFEST, folder.read(MANIFEST))
    for name, body in sql("SELECT folder, body FROM changes WHERE folder IS NOT NULL"):
        copy(name, parts_named_by(body))


def _copy_changes(journal: Journal, read: Sql, write: Sql) -> None:
    position, head = journal.floor(read), journal.head(read)
    folders = dict(read("SELECT version, folder FROM changes WHERE folder IS NOT NULL"))
    _insert(write, "changes", [(*position, None, None)])
    while position != head:
        entries = journal.page_after(read, position)
        _insert(write, "changes", [(*at, folders.get(at.version), body) for at, body in entries])
        position = entries[-1].position


def _insert(sql: Sql, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        places = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        sql(f"INSERT INTO {table} VALUES {places}", *itertools.chain(*some))
