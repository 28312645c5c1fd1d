"""A snapshot folder, guarded against a mount that goes away under a running server.

What is left at the path takes writes like any folder. The journal would then name files, and be
cut back to snapshots, that vanish when the mount returns.
"""

from collections.abc import Callable
from contextlib import suppress

from app.store.errors import Away, Damaged
from app.store.files.interface import Files
from app.store.files.marker import MARKER, marked_id


class MountedFiles(Files):
    def __init__(self, files: Files, journal_id: Callable[[], str]) -> None:
        self._files, self._journal_id = files, journal_id

    def location(self, name: str = "") -> str:
        return self._files.location(name)

    def write(self, name: str, data: bytes | memoryview) -> None:
        self._require_marker()
        self._files.write(name, data)
        self._require_marker()

    def read(self, name: str) -> bytes:
        try:
            return self._files.read(name)
        except Damaged:
            self._require_marker()
            raise

    def names(self) -> list[str]:
        self._require_marker()
        return self._files.names()

    def delete(self, folder: str) -> None:
        self._require_marker()
        self._files.delete(folder)

    def delete_file(self, name: str) -> None:
        self._require_marker()
        self._files.delete_file(name)

    def _require_marker(self) -> None:
        with suppress(Damaged):
            if marked_id(self._files) == self._journal_id():
                return
        raise Away(
            "storage_unavailable",
            f"{self.location()} is no longer this journal's snapshot store: "
            f"{self.location(MARKER)} should hold {self._journal_id()}. Mount it again, or put it "
            "back, and retry.",
        )
