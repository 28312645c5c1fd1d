"""Takes snapshots while reads and writes go on, lists them, and knows when one is due."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from app.store.database.interface import Sql
from app.store.encoding.manifest import CatalogCopy
from app.store.encoding.parts import Folder, Progress
from app.store.files.folder_names import new_folder_name
from app.store.files.interface import Files
from app.store.journal import snapshot_list
from app.store.journal.chain import Journal
from app.store.journal.leases import Leases
from app.store.journal.snapshot_list import NEWEST_KEPT, Snapshot
from app.store.recovery.follower import Follower
from app.store.room import Room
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
        room: Room,
        interval_seconds: float,
    ) -> None:
        self._catalog, self._journal, self._files = catalog, journal, files
        self._leases, self._follower = leases, follower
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
