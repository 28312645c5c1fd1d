"""The snapshot store in a folder."""

import errno
import shutil
from pathlib import Path

from app.store.errors import Damaged, Missing, writing_to_disk
from app.store.files.disk import Disk
from app.store.files.interface import Files
from tpu.errors import Unavailable

# These say nothing about the file, which must not be given up for them.
_PASSING = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN}


class LocalFiles(Files):
    def __init__(self, root: Path, disk: Disk | None = None) -> None:
        self._root = root
        self._disk = disk or Disk()

    def location(self, name: str = "") -> str:
        return str(self._root / name)

    def write(self, name: str, data: bytes | memoryview) -> None:
        path = self._root / name
        aside = path.with_name(f"{path.name}.partial")
        with writing_to_disk("a snapshot file"):
            self._disk.ensure_folder(path.parent)
            self._disk.write(aside, data)
            self._disk.sync(aside)
            self._disk.rename(aside, path)
            self._disk.sync(path.parent)
        self._disk.uncache(path)

    def read(self, name: str) -> bytes:
        try:
            return (self._root / name).read_bytes()
        except OSError as error:
            if error.errno in _PASSING:
                raise self._unreadable(name, error) from error
            kind = Missing if error.errno in (errno.ENOENT, errno.ENOTDIR) else Damaged
            raise kind(self.location(name), f"it cannot be read ({error.strerror})") from error

    def names(self) -> list[str]:
        try:
            return sorted(path.name for path in self._root.iterdir())
        except FileNotFoundError:
            return []
        except OSError as error:
            raise self._unreadable("", error) from error

    def delete(self, folder: str) -> None:
        # What is left is found again by the next collection.
        shutil.rmtree(self._root / folder, ignore_errors=True)

    def delete_file(self, name: str) -> None:
        with writing_to_disk("a snapshot file"):
            (self._root / name).unlink(missing_ok=True)

    def _unreadable(self, name: str, error: OSError) -> Unavailable:
        message = f"{self.location(name)} cannot be read ({error.strerror})."
        return Unavailable("storage_unavailable", message)
