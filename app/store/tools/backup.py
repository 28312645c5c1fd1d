"""Starts a new journal and snapshot store from a copy of one snapshot's folder."""

from pathlib import Path

import msgspec

from app.store.database.interface import Database
from app.store.encoding.manifest import read_manifest, write_manifest
from app.store.encoding.parts import Folder
from app.store.files.folder_names import folders_among, new_folder_name
from app.store.files.interface import Files
from app.store.files.local import LocalFiles
from app.store.files.marker import MARKER, write_marker
from app.store.journal import snapshot_list
from app.store.journal.chain import Journal
from app.store.journal.schema import create_journal, read_identity
from app.store.journal.snapshot_list import Snapshot
from tpu.engine.bounds import now_microseconds
from tpu.errors import StartupError


def load_backup(backup: Path, database: Database, files: Files) -> int:
    """Checks every file on the way, and gives the version. A failure leaves no journal."""
    source = Folder(LocalFiles(backup.resolve().parent), backup.resolve().name)
    manifest = read_manifest(source)
    names = files.names()
    with database.reading() as sql:
        if read_identity(database, sql) or MARKER in names or folders_among(names):
            raise StartupError(
                f"{database.location} or {files.location()} is in use. A backup is loaded into a "
                "new journal and snapshot store."
            )
    database.check_head(0)
    target = Folder(files, new_folder_name(manifest.version))
    try:
        target.copy_parts(source, manifest.parts)
    except BaseException:
        target.discard()
        raise
    for table in manifest.tables:
        table.loaded_at = now_microseconds()
    with database.locked() as sql:
        identity = create_journal(database, sql, manifest.version)
        anchor = Journal(database).head(sql)
        write_manifest(target, msgspec.structs.replace(manifest, journal_checksum=anchor.checksum))
        write_marker(files, identity.journal_id)
        taken_at = manifest.created_at
        snapshot = Snapshot(
            target.name, anchor.version, taken_at, taken_at, target.bytes_written, 0
        )
        snapshot_list.publish(sql, snapshot)
    return manifest.version
