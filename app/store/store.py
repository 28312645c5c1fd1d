"""The store as the service sees it: its parts, and the threads that look after them."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from app.store.attempts import Attempts
from app.store.background import yield_to_requests
from app.store.database.interface import Database, Sql
from app.store.encoding.parts import Folder
from app.store.errors import Away
from app.store.files.folder_names import new_folder_name
from app.store.files.interface import Files
from app.store.files.local import LocalFiles
from app.store.files.mounted import MountedFiles
from app.store.journal.chain import Journal
from app.store.journal.inspection import check_journal
from app.store.journal.leases import Leases
from app.store.journal.replies import Idempotency, Reply
from app.store.journal.schema import Identity, open_journal
from app.store.operations import Operations, Task
from app.store.recovery.follower import POLL_SECONDS, Follower
from app.store.recovery.rescue import Rescue
from app.store.room import rooms
from app.store.snapshots.history import History
from app.store.snapshots.scrubber import Scrubber
from app.store.snapshots.taking import Snapshots
from app.store.snapshots.upkeep import Upkeep
from app.store.writing.plan import Plan, Write
from app.store.writing.writer import Writer
from tpu.engine.catalog import Catalog
from tpu.errors import EmbeddingError

log = logging.getLogger(__name__)


class Store:
    def __init__(
        self, catalog: Catalog, database: Database, files: Files, data_dir: Path, interval: float
    ) -> None:
        """Opens the journal, or raises `StartupError`. Recovery waits for `start`.

        A database or an object store that is away is waited for then, in the background.
        `interval` is the seconds between snapshots.
        """
        self._unguarded_files = files
        snapshot_folder = Path(files.location()) if isinstance(files, LocalFiles) else None
        if snapshot_folder:
            files = MountedFiles(files, lambda: self.identity.journal_id)
        self.catalog, self.database, self.files = catalog, database, files
        self.identity = Identity("", time.time())
        self.journal = journal = Journal(database)
        self.leases = Leases(database)
        self.room, self._snapshot_room = rooms(
            data_dir, snapshot_folder, catalog, database.log_bytes
        )
        self._stopping = stopping = threading.Event()
        self._rescue = None
        if database.shared:
            self._rescue = Rescue(
                catalog, journal, files, data_dir, lambda: self.identity.journal_id
            )
        self.follower = Follower(catalog, journal, files, stopping, self._reopen, self._rescue)
        self.scrubber = Scrubber(database, interval)
        self.snapshots = Snapshots(
            catalog, journal, files, self.leases, self.follower, self._snapshot_room, interval
        )
        self.history = History(catalog, journal, files, self.leases, self.scrubber, interval)
        self.attempts = Attempts(database)
        self.operations = Operations(database, self.leases, stopping, self.catch_up)
        self.upkeep = Upkeep(
            catalog,
            database,
            self.snapshots,
            self.history,
            self.leases,
            self.scrubber,
            self.room,
            interval,
            Task(stopping).check,
        )
        self.writer = Writer(
            catalog, journal, self.follower, self.room, self.upkeep.make_room, stopping
        )
        self._threads: list[threading.Thread] = []
        self._died: str | None = None
        self.writer.has_long_work = lambda: self.operations.is_busy
        with suppress(Away):
            self._open()

    @property
    def newest_snapshot_at(self) -> float:
        """When the newest snapshot was taken or, without one, the journal was made."""
        return max((one.created_at for one in self.upkeep.listed), default=self.identity.created_at)

    @property
    def newest_snapshot_version(self) -> int:
        return max((one.version for one in self.upkeep.listed), default=0)

    def start(self) -> None:
        self.writer.start()
        self.database.listen(self.writer.wake)
        self._repeat("upkeep", self.upkeep.run, self.upkeep.every_seconds, bulk=True)
        self._repeat("leases", self._renew, self.database.timeout_seconds / 5)
        if self.database.shared:
            self._repeat("lag", self.follower.watch, POLL_SECONDS)

    def fault(self) -> str | None:
        """Why a restart would help."""
        return self.writer.died or self._died

    def stop(self) -> None:
        """Ends long work at its next piece. A write in progress finishes."""
        self._stopping.set()
        self.writer.join()
        self.operations.join()
        for thread in self._threads:
            thread.join()
        self.upkeep.join()
        if self._rescue:
            self._rescue.close()

    def catch_up(self) -> None:
        """Waits until all that any replica has acknowledged is applied here, if that can be done.

        Long work reads this server's state before it reaches the writer, or without ever doing so.
        """
        if self.database.shared:
            with suppress(EmbeddingError):
                with self.database.reading() as sql:
                    head = self.journal.head(sql)
                if head != self.follower.position:
                    self.writer.submit(Write(lambda: Plan(None, lambda _: Reply(200, {})))).result()

    @contextmanager
    def new_folder(self, task: Task) -> Iterator[Folder]:
        """A leased folder for a bulk load, which is collected unless a change comes to name it."""
        try:
            with self.leases.holding(new_folder_name()) as name:
                yield Folder(
                    self.files,
                    name,
                    task.check,
                    partial(self._snapshot_room.check_bulk, "these rows"),
                )
        except BaseException:
            self.upkeep.tidy_soon()
            raise

    def commit_load(
        self, plan: Callable[[], Plan], folder: Folder, task: Task, idempotency: Idempotency | None
    ) -> Reply:
        def with_commit(sql: Sql, reply: Reply) -> None:
            self.leases.check(sql, folder.name)
            self.succeed(sql, task, reply)

        return self.writer.submit(Write(plan, idempotency, with_commit)).result()

    def succeed(self, sql: Sql, task: Task, reply: Reply) -> None:
        """In the commit of long work. It fails if the task has been reported as interrupted."""
        if task.id:
            self.leases.check(sql, task.id)
        task.succeed(sql, reply)

    def _open(self) -> None:
        identity = open_journal(self.database, self._unguarded_files)
        with self.database.reading() as sql:
            self.database.check_head(self.journal.head(sql).version)
        self.identity, self.upkeep.journal_created_at = identity, identity.created_at

    def _reopen(self) -> None:
        """A shared database may have been replaced by one that this store does not belong to."""
        if self.database.shared or not self.identity.journal_id:
            self._open()
        if not self.database.shared:
            check_journal(self.database)
            with self.database.reading() as sql:
                self.room.keep_for_erasing(self.journal.largest_change(sql))
            self.leases.break_all()

    def _renew(self) -> None:
        self.leases.renew()
        self.operations.save_progress()

    def _repeat(
        self, name: str, step: Callable[[], None], seconds: float, *, bulk: bool = False
    ) -> None:
        def run() -> None:
            if bulk:
                yield_to_requests()
            pause = seconds
            while not self._stopping.wait(pause):
                try:
                    step()
                    pause = seconds
                except EmbeddingError as error:
                    if not self._stopping.is_set():
                        log.warning("The %s thread will try again: %s", name, error.message)
                    pause = min(max(seconds, 2 * pause), self.database.timeout_seconds / 2)
                except Exception as error:
                    log.exception("The %s thread has died.", name)
                    self._died = f"The {name} thread has died: {error!r}"
                    return

        self._threads.append(threading.Thread(target=run, name=name, daemon=True))
        self._threads[-1].start()
