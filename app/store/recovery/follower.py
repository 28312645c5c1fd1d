"""Keeps the catalog at the journal's head: after a restart, and behind other replicas."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress

from app.store.database.interface import Sql
from app.store.errors import Damaged, shutting_down
from app.store.files.interface import Files
from app.store.journal.chain import Entry, Journal, OffTheJournal, Position
from app.store.recovery.rebuild import Rebuilder
from app.store.recovery.rescue import Rescue
from tpu.engine.catalog import Catalog
from tpu.engine.prepare import Prepared
from tpu.errors import EmbeddingError, NoRoom
from tpu.runtime.rwlock import StillRead

POLL_SECONDS = 0.5
_LOG_EVERY_SECONDS = 5.0
_LOCKED_PATIENCE_SECONDS = 0.25
_STARTING = "starting", "The server is loading its data. Retry shortly."
_NOWHERE = Position(-1, "", 0)

log = logging.getLogger(__name__)


class Follower:
    """Used by the writer thread alone. Others may read `position` under `Catalog.paused`."""

    def __init__(
        self,
        catalog: Catalog,
        journal: Journal,
        files: Files,
        stopping: threading.Event,
        before_reload: Callable[[], None],
        rescue: Rescue | None,
    ) -> None:
        self._before_reload, self._rescue = before_reload, rescue
        self.position = _NOWHERE
        self.journal_version = 0
        """The head when it was last seen."""
        self._catalog, self._journal, self._stopping = catalog, journal, stopping
        self._rebuilder = Rebuilder(catalog, journal, files, self._note_progress)
        self._current_at = self._logged_at = time.monotonic()
        self._rows_loaded = 0
        catalog.close(*_STARTING)

    @property
    def lag_seconds(self) -> float:
        """How long ago this server was last known to be at the head, less the time of a poll."""
        if not self._journal.database.shared:
            return 0.0
        return max(0.0, time.monotonic() - self._current_at - 2 * POLL_SECONDS)

    def watch(self) -> None:
        """For any thread. A writer that is busy, or waits for the lock, is not thereby behind."""
        with suppress(EmbeddingError), self._journal.database.reading() as sql:
            self._look(sql)

    def catch_up(self) -> None:
        """Reloads from a snapshot if need be. The catalog is open when this returns."""
        ends_seen = []
        while True:
            try:
                if self.position == _NOWHERE:
                    self._reload()
                self._replay_to_head()
                break
            except OffTheJournal:
                if self._rescue and self.position != _NOWHERE:
                    self._rescue.guard(self.position)
                # In this order, a lost version is never served as the journal's.
                self.forget()
                if self._rescue:
                    self._rescue.withdraw()
                with self._journal.database.reading() as sql:
                    ends_seen.append((self._journal.floor(sql), self._journal.head(sql)))
                # A journal that stands still cannot keep moving on.
                if ends_seen.count(ends_seen[-1]) == 3:
                    fault = "its versions do not form one chain"
                    raise Damaged(self._journal.database.location, fault) from None
                log.warning("The journal has moved on from this server's version. Reloading.")
        if self._rescue:
            self._rescue.withdraw()
        if self._catalog.closed:
            self._catalog.open()
            log.info("Ready at version %d.", self.position.version)

    def forget(self) -> None:
        self._catalog.close(*_STARTING)
        with self._catalog.paused:
            self.position = _NOWHERE

    def catch_up_locked(self, sql: Sql, most_bytes: int) -> bool:
        """Inside the writer's transaction. False if there is too much to do while others wait.

        Raises `StillRead` if a long search is in the way.
        """
        head = self._look(sql)
        if head == self.position:
            return True
        if self.position == _NOWHERE or head.total_bytes - self.position.total_bytes > most_bytes:
            return False
        try:
            while self.position != head:
                entries = self._journal.page_after(sql, self.position)
                if self._need_files(entries):
                    # A slow snapshot store must not hold every replica up.
                    return False
                self._replay(entries, _LOCKED_PATIENCE_SECONDS)
        except (OffTheJournal, Damaged, NoRoom):
            return False
        self._current_at = time.monotonic()
        return True

    def apply(self, prepared: Prepared, position: Position) -> None:
        """For a change that this server has just committed."""
        with self._catalog.paused:
            self._catalog.apply(prepared, position.version)
            self._move_to(position)
        self.journal_version, self._current_at = position.version, time.monotonic()

    def _reload(self) -> None:
        self._before_reload()
        if self._rescue:
            self._rescue.check_start()
        self._rows_loaded = 0
        position = self._rebuilder.load_base()
        with self._catalog.paused:
            self._move_to(position)

    def _move_to(self, position: Position) -> None:
        self.position = position
        if self._rescue:
            self._rescue.note(position)

    def _replay_to_head(self) -> None:
        with self._journal.database.reading() as sql:
            looked_at, head = time.monotonic(), self._look(sql)
        while self.position.version < head.version:
            with self._journal.database.reading() as sql:
                entries = self._journal.page_after(sql, self.position)
            self._replay(entries)
        if self.position != head:
            with self._journal.database.reading() as sql:
                if self._journal.position(sql, self.position.version) != self.position:
                    raise OffTheJournal
        self._current_at = max(self._current_at, looked_at)

    def _look(self, sql: Sql) -> Position:
        looked_at, head = time.monotonic(), self._journal.head(sql)
        self.journal_version = head.version
        if head == self.position:
            self._current_at = max(self._current_at, looked_at)
        return head

    def _need_files(self, entries: list[Entry]) -> bool:
        """A position's bytes count the files that its change names."""
        added = entries[-1].position.total_bytes - self.position.total_bytes
        return added > sum(len(entry.body) for entry in entries)

    def _replay(self, entries: list[Entry], patience: float | None = None) -> None:
        with nullcontext() if self._need_files(entries) else self._catalog.search_turnstile:
            for entry in entries:
                with self._rebuilder.prepared(entry) as prepared, self._catalog.paused:
                    try:
                        self._catalog.apply(prepared, entry.position.version, patience)
                    except StillRead:
                        prepared.discard()
                        raise
                    self._move_to(entry.position)
                self.journal_version = max(self.journal_version, self.position.version)
                self._note_progress(0)

    def _note_progress(self, rows: int) -> None:
        if self._stopping.is_set():
            raise shutting_down()
        self._rows_loaded += rows
        if self._catalog.closed and time.monotonic() - self._logged_at > _LOG_EVERY_SECONDS:
            self._logged_at = time.monotonic()
            log.info(
                "Recovering: %s rows loaded, at version %d of %d.",
                f"{self._rows_loaded:,}",
                max(self.position.version, 0),
                self.journal_version,
            )
