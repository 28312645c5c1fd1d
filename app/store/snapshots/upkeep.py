"""Takes snapshots when they are due, collects after them, and makes room on a short disk."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from app.store import operations
from app.store.background import return_free_memory
from app.store.database.interface import Database
from app.store.encoding.parts import Progress
from app.store.journal import replies
from app.store.journal.leases import Leases, LeaseTaken
from app.store.journal.snapshot_list import Snapshot
from app.store.room import Room
from app.store.snapshots.history import History
from app.store.snapshots.scrubber import Scrubber
from app.store.snapshots.taking import Snapshots
from tpu.engine.catalog import Catalog
from tpu.errors import EmbeddingError, NoRoom

_MOST_PAUSE_SECONDS = 1.0
_MOST_TIDY_SECONDS = 60.0
_FORGETTING_SECONDS = 1.0
_ROOM_AWAITED_SECONDS = 5.0

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(
        self,
        catalog: Catalog,
        database: Database,
        snapshots: Snapshots,
        history: History,
        leases: Leases,
        scrubber: Scrubber,
        room: Room,
        interval: float,
        check_stop: Progress,
    ) -> None:
        self.every_seconds = min(_MOST_PAUSE_SECONDS, interval / 4)
        self.journal_created_at = time.time()
        self.listed: list[Snapshot] = []
        """As of the last run."""
        self._catalog, self._database, self._snapshots = catalog, database, snapshots
        self._leases, self._scrubber, self._room = leases, scrubber, room
        self._history, self._check_stop = history, check_stop
        self._tidy_seconds, self._next_tidy = min(_MOST_TIDY_SECONDS, interval / 4), 0.0
        self._working = threading.Lock()
        self._room_maker = ThreadPoolExecutor(1, "room")
        self._making_room: Future[None] | None = None
        self._awaited_until = 0.0

    def run(self) -> None:
        if self._catalog.closed or self._catalog.disowned:
            return
        with self._working:
            self.listed = self._snapshots.listed()
            try:
                if self._is_due() or time.monotonic() >= self._next_tidy:
                    with suppress(LeaseTaken), self._leases.holding("upkeep"):
                        self._snapshot_and_tidy()
            finally:
                # Scrubbing needs room on the disk, so it comes after what frees some.
                self._scrubber.scrub_if_due(self._catalog.version)

    def tidy_soon(self) -> None:
        self._next_tidy = 0.0

    def make_room(self, cost: int) -> None:
        """For a change of this cost. The work goes on if it outlasts the wait for it."""

        def is_enough() -> bool:
            # Snapshots on another volume are in the way only until the journal has been cut.
            is_all = not self._room.holds_snapshots and self._history.journal_is_cut()
            return is_all or self._room.is_ample_for(cost)

        def work() -> None:
            with self._working:
                if not self._free_by(self._history.trim):
                    return
                freed = self._database.file_bytes()
                if self._room.holds_snapshots:
                    freed += self._history.collectable_bytes()
                if self._room.could_admit(cost, freed):
                    self._give_up_history(is_enough)
                self._room.settle()

        if not self._making_room or self._making_room.done():
            self._making_room = self._room_maker.submit(work)
            self._awaited_until = time.monotonic() + _ROOM_AWAITED_SECONDS
        with suppress(TimeoutError):
            self._making_room.result(max(0, self._awaited_until - time.monotonic()))

    def join(self) -> None:
        self._room_maker.shutdown()

    def _is_due(self) -> bool:
        return self._snapshots.is_due(self.journal_created_at)

    def _snapshot_and_tidy(self) -> None:
        try:
            if self._is_due():
                self._snapshots.take(pinned=False, progress=self._check_stop)
        except NoRoom as error:
            if error.code == "disk_full" and self._free_by(self._history.trim):
                self._give_up_history(lambda: not self._is_due())
            if self._is_due():
                raise
        finally:
            self._tidy()

    def _give_up_history(self, is_enough: Callable[[], bool]) -> None:
        """A step at a time, the least missed first."""
        recent = partial(self._history.shed, keeping_ways_back=True)
        older = partial(self._history.shed, keeping_ways_back=False)
        snapshot = self._snapshot_if_changed
        for step in (recent, snapshot, recent, older, snapshot, older):
            if is_enough() or not self._free_by(step):
                return

    def _free_by(self, step: Callable[[], None]) -> bool:
        """False after a fault that a further step would meet too."""
        try:
            with suppress(NoRoom):
                step()
                self._history.collect()
            # Also after a step that ran out of room, which has left the log long.
            with suppress(NoRoom):
                self._database.scrub()
        except EmbeddingError as error:
            log.warning("Room cannot be made on the disk: %s", error.message)
            return False
        return True

    def _snapshot_if_changed(self) -> None:
        automatic = [one.version for one in self._snapshots.automatic()]
        if self._catalog.version > max(automatic, default=0):
            self._snapshots.take(pinned=False, progress=self._check_stop)

    def _tidy(self) -> None:
        self._next_tidy = time.monotonic() + self._tidy_seconds
        self._history.trim()
        self._history.collect()
        self._forget()
        return_free_memory()

    def _forget(self) -> None:
        """An hour's keys expire at once, and no snapshot should wait for them all."""
        deadline = time.monotonic() + _FORGETTING_SECONDS
        with self._database.locked() as sql:
            operations.forget_old(sql)
        while time.monotonic() < deadline:
            with self._database.locked() as sql:
                if not replies.forget_some(sql):
                    return
        self.tidy_soon()
