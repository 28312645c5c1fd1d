"""Shares out a volume's free space, so that the server can always make more.

Only a snapshot lets the journal be cut, and cutting it is itself a write. So a snapshot leaves
room for that write, changes leave room for the snapshot, and bulk files leave room for changes.
"""

import math
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from app.store.encoding.parts import Folder
from tpu.engine.catalog import Catalog
from tpu.engine.state import EngineState
from tpu.errors import NoRoom

_LEAST_MARGIN_BYTES = 4 << 20
_MOST_ALLOWANCE_BYTES = 256 << 20
# A change goes to the log, then to the journal, and its rows to the next snapshot.
_COPIES_OF_A_CHANGE = 3
_MEASURED_EVERY_SECONDS = 0.1
_FILE_BYTES = 8192


class Room:
    """`log_bytes` is 0 unless the journal is on this volume. A bucket has no `folder`."""

    def __init__(
        self, folder: Path | None, catalog: Catalog, log_bytes: int, *, holds_snapshots: bool
    ) -> None:
        self._folder, self._catalog, self._log_bytes = folder, catalog, log_bytes
        self.holds_snapshots = holds_snapshots
        self._snapshot: Folder | None = None
        self._snapshot_can_fit = True
        self._largest_change = 0
        self._credit = self._measured_at = 0.0

    def cost_of(self, nbytes: int, replacement: EngineState | None) -> int:
        """Of a change this long. A short one may add a table, or an optimizer's state."""
        growth = 0
        if replacement and self.holds_snapshots:
            before = self._catalog.engines.peek(replacement.name)
            growth = snapshot_bytes([replacement]) - snapshot_bytes([before] if before else [])
        return _COPIES_OF_A_CHANGE * nbytes + max(0, growth)

    def admits(self, cost: int, uncommitted: int) -> bool:
        """Whether a change leaves enough. For the writer's thread.

        `uncommitted` is the cost of those before it in its transaction, which no measurement sees.
        """
        if not self._log_bytes:
            return True
        now = time.monotonic()
        if self._credit < cost or now >= self._measured_at:
            self._credit = self._spare() - uncommitted
            self._measured_at = now + _MEASURED_EVERY_SECONDS
        self._credit -= cost
        return self._credit >= 0

    def keep_for_erasing(self, nbytes: int) -> None:
        """For a change in the journal."""
        self._largest_change = max(self._largest_change, nbytes)

    def could_admit(self, cost: int, freed: int) -> bool:
        """Whether `admits` could agree once so many more bytes are free."""
        spare, for_snapshot = self._free() + freed - self._margin(), self._for_snapshot()
        return cost <= (spare - for_snapshot if spare > for_snapshot else spare)

    def is_ample_for(self, cost: int) -> bool:
        """For that change, and for a run of them before room must be made again."""
        return self._spare() >= cost + self._allowance() / 2

    def check_bulk(self, what: str, nbytes: int = 0) -> None:
        """Before more bytes of an upload, an export, an import or a pinned snapshot."""
        if self._spare() < nbytes + self._allowance():
            raise self.refusal(what)

    def check_snapshot(self, nbytes: int) -> None:
        if self._free() < nbytes + self._margin() / 2:
            raise self.refusal("a snapshot")

    @contextmanager
    def taking(self, snapshot: Folder) -> Iterator[None]:
        """For the automatic snapshot that room has been kept for."""
        self.check_snapshot(snapshot_bytes(self._catalog.states()))
        self._snapshot = snapshot
        try:
            yield
        finally:
            self._snapshot = None

    def settle(self) -> None:
        """Once all that can go has gone. If a snapshot cannot fit, nothing is kept for one."""
        self._snapshot_can_fit = self._free() >= self._for_snapshot() + self._margin() / 2

    def refusal(self, what: str) -> NoRoom:
        return NoRoom(
            "disk_full",
            f"The disk has too little room for {what}: {self._free():,.0f} bytes are free, and the "
            f"journal and its next snapshot need {self._margin() + self._for_snapshot():,}. "
            "Grow the volume, or delete rows or pinned snapshots.",
        )

    def _spare(self) -> float:
        spare, for_snapshot = self._free() - self._margin(), self._for_snapshot()
        self._snapshot_can_fit |= spare >= for_snapshot
        return spare - for_snapshot if self._snapshot_can_fit else spare

    def _margin(self) -> int:
        """The log at its longest, and its pages once more in the journal. Erasing a change
        takes as much log as writing it did.
        """
        if not self._log_bytes:
            return 0
        return max(3 * self._log_bytes, _LEAST_MARGIN_BYTES) + self._largest_change

    def _for_snapshot(self) -> int:
        if not self.holds_snapshots:
            return 0
        begun, whole = self._snapshot, snapshot_bytes(self._catalog.states())
        return max(0, whole - (begun.bytes_written if begun else 0))

    def _allowance(self) -> float:
        return min(self._size()[0] / 8, _MOST_ALLOWANCE_BYTES) if self._log_bytes else 0

    def _free(self) -> float:
        return self._size()[1]

    def _size(self) -> tuple[float, float]:
        """Where a file system gives no figures, its own refusals are the only limit."""
        try:
            total, _, free = shutil.disk_usage(self._folder) if self._folder else (0, 0, 0)
        except OSError:
            total = 0
        return (total, free) if total else (math.inf, math.inf)


def snapshot_bytes(engines: Iterable[EngineState]) -> int:
    """At least what they would take in a snapshot now."""
    total = 0
    for table in (table for engine in engines for table in engine.tables.values()):
        index = table.index
        # A string table's index holds its keys' text, and more for each than a snapshot does.
        keys_and_times = index.nbytes if table.spec.key == "string" else 16 * index.count
        total += index.count * table.row_bytes + keys_and_times + _FILE_BYTES
    return total + total // 512


def rooms(
    data_dir: Path, snapshots: Path | None, catalog: Catalog, log_bytes: int
) -> tuple[Room, Room]:
    """That of the data dir and that of the snapshots, which may be the same."""
    together = snapshots is not None and _volume(snapshots) == _volume(data_dir)
    own = Room(data_dir, catalog, log_bytes, holds_snapshots=together)
    return own, own if together else Room(snapshots, catalog, 0, holds_snapshots=True)


def _volume(path: Path) -> int:
    return path.stat().st_dev if path.exists() else _volume(path.parent)
