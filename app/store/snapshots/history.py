"""How much history is kept: cuts the journal, and collects what nothing needs any more."""

import logging
import time

from app.store.database.interface import Sql
from app.store.files.folder_names import folders_among
from app.store.files.interface import Files
from app.store.journal import snapshot_list
from app.store.journal.chain import Journal
from app.store.journal.leases import Leases
from app.store.journal.snapshot_list import NEWEST_KEPT, Snapshot
from app.store.recovery.rescue import signs_of_loss
from app.store.room import snapshot_bytes
from app.store.snapshots.scrubber import Scrubber
from tpu.engine.catalog import Catalog

log = logging.getLogger(__name__)


class History:
    def __init__(
        self,
        catalog: Catalog,
        journal: Journal,
        files: Files,
        leases: Leases,
        scrubber: Scrubber,
        interval_seconds: float,
    ) -> None:
        self._catalog, self._journal, self._files = catalog, journal, files
        self._leases, self._scrubber = leases, scrubber
        self._database, self._interval = journal.database, interval_seconds

    def collectable_bytes(self) -> int:
        """Those of the folders that collection could come to delete, less one snapshot's."""
        with self._database.reading() as sql:
            unpinned = [one.bytes for one in snapshot_list.newest_first(sql) if not one.pinned]
            loaded = self._journal.named_bytes(sql)
        staying = min([*unpinned[:1], snapshot_bytes(self._catalog.states())])
        return loaded + sum(unpinned) - staying

    def journal_is_cut(self) -> bool:
        with self._database.reading() as sql:
            return self._journal.floor(sql) == self._journal.head(sql)

    def trim(self) -> None:
        """Keeps the two newest automatic snapshots, the journal since the older, and ways back."""
        with self._database.locked() as sql:
            self._date_newest(sql)
            snapshots = snapshot_list.newest_first(sql)
        newest = snapshot_list.automatic(snapshots)[:NEWEST_KEPT]
        if len(newest) == NEWEST_KEPT:
            # In this order, a crash between the steps leaves every retained version its snapshot.
            self._truncate(newest[-1].version)
            self._withdraw_all_but(newest + self._ways_back(snapshots), snapshots)

    def shed(self, *, keeping_ways_back: bool) -> None:
        """For a full disk: keeps the newest automatic snapshot, and the journal since then."""
        with self._database.reading() as sql:
            snapshots = snapshot_list.newest_first(sql)
        if newest := snapshot_list.automatic(snapshots)[:1]:
            kept = newest + self._ways_back(snapshots) if keeping_ways_back else newest
            # Files go first here, since cutting the journal needs room.
            withdrawn = self._withdraw_all_but(kept, snapshots)
            self.collect()
            if self._truncate(newest[0].version) or withdrawn:
                log.warning(
                    "The disk is short, so history before version %d is given up early.",
                    newest[0].version,
                )

    def collect(self) -> None:
        """Deletes the folders that no lease, snapshot or retained change names."""
        # A folder is leased before it exists, so it is listed only if the database knew of it.
        names = self._files.names()
        versions = folders_among(names)
        folders = set(versions)
        with self._database.locked() as sql:
            self._database.check_structure(sql, "snapshots")
            folders -= self._leases.break_lapsed(sql)
            folders -= {snapshot.folder for snapshot in snapshot_list.newest_first(sql)}
            folders -= self._journal.named_folders(sql)
            head = self._journal.head(sql).version
        if any(signs_of_loss(self._files, names, head)):
            return  # The versions that the journal has lost may name some.
        if any(versions[folder] == 0 for folder in folders):
            # One flipped bit, in that index or its column, must not delete an import.
            with self._database.reading() as sql:
                folders -= self._journal.named_among(sql, folders)
        for folder in folders:
            self._files.delete(folder)

    def _ways_back(self, snapshots: list[Snapshot]) -> list[Snapshot]:
        return snapshot_list.ways_back(snapshots, self._interval, time.time())

    def _date_newest(self, sql: Sql) -> None:
        """An idle server's snapshot stands for the one that it would take in each interval.

        Or else the training that ends a long pause would soon leave no version from before it.
        """
        now = time.time()
        for newest in snapshot_list.automatic(snapshot_list.newest_first(sql))[:1]:
            is_current = newest.version == self._journal.head(sql).version
            if is_current and newest.current_at // self._interval != now // self._interval:
                snapshot_list.publish(sql, newest._replace(current_at=now))

    def _truncate(self, version: int) -> bool:
        if moved := self._journal.truncate(version):
            self._scrubber.note_deletion()
        return moved

    def _withdraw_all_but(self, kept: list[Snapshot], snapshots: list[Snapshot]) -> bool:
        if others := [one for one in snapshots if not one.pinned and one not in kept]:
            with self._database.locked() as sql:
                for snapshot in others:
                    snapshot_list.withdraw(sql, snapshot)
        return bool(others)
