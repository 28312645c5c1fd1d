"""The calls that decide what survives a power cut. Tests stand in for them to cut the power."""

import os
import sys
from contextlib import suppress
from pathlib import Path


class Disk:
    def make_folder(self, path: Path) -> None:
        path.mkdir(mode=0o700, exist_ok=True)

    def write(self, path: Path, data: bytes | memoryview) -> None:
        path.write_bytes(data)

    def rename(self, source: Path, target: Path) -> None:
        source.rename(target)

    def sync(self, path: Path) -> None:
        """A file's contents, or the names in a folder."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def uncache(self, path: Path) -> None:
        """For a synced file. Left in the page cache, a snapshot is a second copy of every table."""
        if sys.platform == "linux":
            with suppress(OSError), path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def ensure_folder(self, path: Path) -> None:
        """Makes the folder and its parents so that they survive."""
        if not path.is_dir():
            self.ensure_folder(path.parent)
            self.make_folder(path)
            try:
                self.sync(path.parent)
            except OSError:
                # The next caller would take it for durable.
                with suppress(OSError):
                    path.rmdir()
                raise
