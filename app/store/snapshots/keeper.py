"""Takes snapshots while reads and writes go on, and collects what nothing needs any more."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from app.store.database.interface import Sql
from app.store.encoding.manifest import CatalogCopy
from app.store.encoding.parts import Folder, Progress, snapshot_bytes
from app.store.files.folder_names import folders_among, new_folder_name
from app.store.files.interface import Files
from app.store.journal import snapshot_list
from app.store.journal.chain import Journal
from app.store.journal.leases import Leases
from app.store.journal.snapshot_list import NEWEST_KEPT, Snapshot
from app.store.recovery.follower import Follower
from app.store.recovery.rescue import signs_of_loss
from app.store.room import Room
from app.store.snapshots.scrubber import Scrubber
from tpu.engine.catalog import Catalog
from tpu.errors import Conflict, NotFound, Unavailable

# Below this a journal replays in a moment, however small the tables are.
_SMALL_JOURNAL_BYTES = 64 << 20

log = logging.getLogger(__name__)


class Snapshots:
    def __init__(
        self,
        catalog: Catalog,
        journal: Journal,
        files: Files,
        leases: Leases,
        follower: Follower,
        scrubber: Scrubber,
        room: Room,
        interval_seconds: float,
    ) -> None:
        self._catalog, self._journal, self._files = catalog, journal, files
        self._leases, self._follower, self._scrubber = leases, follower, scrubber
        self._database, self._room, self._interval = journal.database, room, interval_seconds

    def listed(self) -> list[Snapshot]:
        """One for each version, oldest first. A pinned one stands for its version."""
        with self._database.reading() as sql:
            snapshots = [s for s in snapshot_list.newest_first(sql) if s.pinned or not s.damaged]
        snapshots.sort(key=lambda one: (one.version, one.pinned, one.created_at))
        return list({snapshot.version: snapshot for snapshot in snapshots}.values())

    def automatic(self) -> list[Snapshot]:
        with self._database.reading() as sql:
            return snapshot_list.automatic(snapshot_list.newest_first(sql))

    def history_bytes(self) -> int:
        """Those of the folders that collection could come to delete, less one snapshot's."""
        with self._database.reading() as sql:
            unpinned = [one.bytes for one in snapshot_list.newest_first(sql) if not one.pinned]
            loaded = self._journal.named_bytes(sql)
        staying = min([*unpinned[:1], snapshot_bytes(self._catalog.states())])
        return loaded + sum(unpinned) - staying

    def journal_is_cut(self) -> bool:
        with self._database.reading() as sql:
            return self._journal.floor(sql) == self._journal.head(sql)

    def is_due(self, journal_created_at: float) -> bool:
        position, kept = self._follower.position, self.automatic()
        with self._database.reading() as sql:
            floor = self._journal.floor(sql)
            newest = (kept and self._journal.position(sql, kept[0].version)) or floor
        if position.version < newest.version:
            return False
        # An idle server takes one more, to retire the last snapshot that holds a deleted row.
        wanted = position.version > floor.version or (floor.version and len(kept) < NEWEST_KEPT)
        taken_at = kept[0].created_at if kept else journal_created_at
        # A clock that was set back must not put snapshots off until it has caught up.
        if wanted and abs(time.time() - taken_at) >= self._interval:
            return True
        table_bytes = sum(status.bytes for status in self._catalog.engines.statuses())
        return position.total_bytes - newest.total_bytes > max(table_bytes, _SMALL_JOURNAL_BYTES)

    def take(
        self,
        *,
        pinned: bool,
        progress: Progress,
        with_commit: Callable[[Sql, Snapshot], None] = lambda sql, snapshot: None,
    ) -> Snapshot:
        began, catalog = time.time(), self._catalog
        with ExitStack() as held:
            with catalog.paused:
                catalog.check_open()
                position, copy = self._follower.position, held.enter_context(CatalogCopy(catalog))
            name = held.enter_context(self._leases.holding(new_folder_name(position.version)))
            if pinned:
                check_room = partial(self._room.check_bulk, "a pinned snapshot")
                folder = Folder(self._files, name, progress, check_room)
            else:
                folder = Folder(self._files, name, progress, self._room.check_snapshot)
                held.enter_context(self._room.taking(folder))
            copy.save(folder, position, began)
            size = folder.bytes_written
            snapshot = Snapshot(name, position.version, began, began, size, int(pinned))
            with self._database.locked() as sql:
                self._leases.check(sql, name)
                collected = pinned and position.version < self._journal.floor(sql).version
                if not collected and self._journal.position(sql, position.version) != position:
                    raise Unavailable("behind", "The journal moved on from this snapshot. Retry.")
                for twin in snapshot_list.newest_first(sql):
                    if pinned and twin.pinned and twin.version == snapshot.version:
                        snapshot_list.withdraw(sql, twin)
                snapshot_list.publish(sql, snapshot)
                with_commit(sql, snapshot)
        log.info("Took a snapshot of version %d in %.1f s.", position.version, time.time() - began)
        return snapshot

    def unpin(self, sql: Sql, version: int) -> None:
        found = [one for one in snapshot_list.newest_first(sql) if one.version == version]
        if not found:
            message = f"There is no snapshot of version {version}. GET /v1/snapshots lists them."
            raise NotFound("snapshot_not_found", message)
        if not any(snapshot.pinned for snapshot in found):
            message = f"Snapshot {version} is automatic, and recovery needs it. It goes by itself."
            raise Conflict("snapshot_not_pinned", message)
        for snapshot in found:
            if snapshot.pinned:
                snapshot_list.withdraw(sql, snapshot)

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
