"""Builds a catalog from the newest good snapshot and the journal: for recovery, and restore."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from app.store.encoding.manifest import MANIFEST, load_snapshot, read_manifest
from app.store.encoding.parts import Folder, Progress
from app.store.encoding.records import decoded_change
from app.store.errors import Damaged
from app.store.files.interface import Files
from app.store.journal import snapshot_list
from app.store.journal.chain import Entry, Journal, OffTheJournal, Position
from app.store.journal.snapshot_list import Snapshot
from tpu.engine.catalog import Catalog
from tpu.engine.prepare import Prepared
from tpu.errors import EmbeddingError, NoRoom, NotFound, forget_frames

log = logging.getLogger(__name__)


class Rebuilder:
    """With `engine`, every other engine and all aliases are left out."""

    def __init__(
        self,
        catalog: Catalog,
        journal: Journal,
        files: Files,
        progress: Progress,
        engine: str | None = None,
    ) -> None:
        self._catalog, self._journal, self._files = catalog, journal, files
        self._progress = progress
        self._engine = engine

    def load_base(self, version: int | None = None) -> Position:
        """Fills the catalog with the nearest state from which the journal reaches `version`.

        Without a version, that is the journal's head.
        """
        with self._journal.database.reading() as sql:
            snapshots = snapshot_list.newest_first(sql)
            floor, head = self._journal.floor(sql), self._journal.head(sql)
        asked, version = version is not None, head.version if version is None else version
        usable = [
            snapshot
            for snapshot in snapshots
            if snapshot.version == version or floor.version <= snapshot.version < version
        ]
        if asked and (version > head.version or (floor.version and not usable)):
            raise NotFound(
                "version_not_retained",
                f"Version {version} is not retained. Use one from {floor.version} to "
                f"{head.version}, or that of a listed snapshot.",
                "version",
            )
        faults: list[tuple[Snapshot, Damaged]] = []
        for snapshot in usable:
            try:
                position = self._load(snapshot)
                break
            except Damaged as fault:
                self._raise_if_collected(snapshot)
                log.error("%s Looking for an older snapshot.", fault.message)
                forget_frames(fault)
                faults.append((snapshot, fault))
        else:
            if floor.version:
                lost = Damaged(self._journal.database.location, "it lists no snapshot")
                raise faults[0][1] if faults else lost
            self._catalog.clear()
            position = floor
        self._mark_damaged([snapshot for snapshot, _ in faults])
        return position

    @contextmanager
    def prepared(self, entry: Entry) -> Iterator[Prepared]:
        """The entry's change, for the caller to apply."""
        catalog = self._catalog
        try:
            with decoded_change(entry.body, self._files, catalog.node, self._progress) as change:
                yield catalog.prepare(change, replayed=True)
        except Damaged:
            # Files go when their change does, which may have happened meanwhile.
            with self._journal.database.reading() as sql:
                if self._journal.floor(sql).version >= entry.position.version:
                    raise OffTheJournal from None
            raise

    def _load(self, snapshot: Snapshot) -> Position:
        self._catalog.clear()
        folder = Folder(self._files, snapshot.folder, self._progress)
        manifest = read_manifest(folder)
        with self._journal.database.reading() as sql:
            position = self._journal.position(sql, snapshot.version)
            if position is None and snapshot.version >= self._journal.floor(sql).version:
                fault = f"version {snapshot.version} is missing"
                raise Damaged(self._journal.database.location, fault)
        if position is None and self._engine is None:
            raise OffTheJournal  # It has been cut meanwhile, and recovery must follow it.
        # A restore may read a snapshot that is older than the whole journal.
        position = position or Position(snapshot.version, manifest.journal_checksum, 0)
        if (manifest.version, manifest.journal_checksum) != position[:2]:
            fault = f"it does not match version {snapshot.version} of the journal"
            raise Damaged(folder.location(MANIFEST), fault)
        if self._engine is not None:
            engines = {name: e for name, e in manifest.engines.items() if name == self._engine}
            manifest = msgspec.structs.replace(manifest, engines=engines, aliases={})
        rows = sum(table.rows for table in manifest.tables)
        log.info("Loading %s rows from %s.", f"{rows:,}", self._files.location(snapshot.folder))
        try:
            load_snapshot(folder, manifest, self._catalog)
        except NoRoom as error:
            total = sum(part.bytes for part in manifest.parts)
            message = f"The snapshot's tables take {total:,} bytes. {error.message}"
            raise NoRoom(error.code, message) from error
        return position

    def _raise_if_collected(self, snapshot: Snapshot) -> None:
        with self._journal.database.reading() as sql:
            if snapshot.folder not in {one.folder for one in snapshot_list.newest_first(sql)}:
                raise OffTheJournal

    def _mark_damaged(self, snapshots: list[Snapshot]) -> None:
        for snapshot in snapshots:
            # A full disk must not stop a recovery that has found its data.
            with suppress(EmbeddingError), self._journal.database.locked() as sql:
                snapshot_list.mark_damaged(sql, snapshot)
