"""Finds the files that `source=` names, and never any outside `--import-root`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from app.formats.common.unchanged import Unchanged, source_changed
from app.settings import MiB
from app.transfer.arrival import is_gzip_name, keep, place_for
from app.transfer.folders import check_counted, part_names
from tpu.errors import Invalid, NotFound, quoted


@dataclass(frozen=True)
class Source:
    """Local files, in order. Once they are read, `check_whole` refuses if their origin changed."""

    paths: list[Path]
    check_whole: Callable[[], None] = lambda: None

    def size(self) -> int:
        """A file that has gone is left for its reader to report."""
        return sum(path.stat().st_size for path in self.paths if path.exists())


class ImportRoot(ABC):
    @abstractmethod
    def fetch(self, source: str, scratch: Path, check: Callable[[], None]) -> Source:
        """Any copies go under `scratch`, and `check` may end them."""


def outside_root(source: str) -> Invalid:
    message = f"{quoted(source)} leads outside the import root. Give a path within it."
    return Invalid("invalid_source", message, "source")


def holds_a_folder(source: str, name: str) -> Invalid:
    message = f"{quoted(source)} holds the folder {quoted(name)}, not parts."
    return Invalid("invalid_source", message, "source")


def unreadable_source(source: str, cause: str | None = None) -> Invalid:
    message = f"{quoted(source)} cannot be read: {cause or 'it is not a usable path'}."
    return Invalid("invalid_source", message, "source")


def no_such_source(source: str) -> NotFound:
    what = "folder with parts in it" if source.endswith("/") else "file"
    message = f"The import root has no {what} at {quoted(source)}. End a folder's name with '/'."
    return NotFound("source_not_found", message, "source")


class LocalRoot(ImportRoot):
    def __init__(self, root: Path) -> None:
        self._root = root

    def fetch(self, source: str, scratch: Path, check: Callable[[], None]) -> Source:
        with _reading(source):
            path = self._within(self._root / source, source)
            is_folder = source.endswith("/")
            if is_folder:
                names = _part_names(source, path)
                parts = [self._within(path / name, f"{source}{name}") for name in names]
                if nested := [part.name for part in parts if part.is_dir()]:
                    raise holds_a_folder(source, nested[0])
                check_counted(source, names)
            else:
                names, parts = [Path(source).name], [path]
            if not parts or not all(part.is_file() for part in parts):
                raise no_such_source(source)
            for part in parts:
                part.open("rb").close()
        unchanged = Unchanged(parts)

        def readable(number: int) -> Path:
            name, part = names[number], parts[number]
            if not (is_gzip_name(name) or is_gzip_name(part.name)):
                return part
            try:
                copy = place_for(name, number, scratch)
                return keep(chunks_of(source, part), copy, check, gzip=True)
            except (Invalid, NotFound):
                unchanged.check(part)
                raise

        def check_whole() -> None:
            if is_folder:
                _check_names(source, path, names)
            unchanged.check_all()

        return Source(list(map(readable, range(len(parts)))), check_whole)

    def _within(self, path: Path, source: str) -> Path:
        resolved = path.resolve()
        if not resolved.is_relative_to(self._root.resolve()):
            raise outside_root(source)
        return resolved


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise no_such_source(source) from None
    except (OSError, ValueError, RuntimeError) as error:
        raise unreadable_source(source, getattr(error, "strerror", None)) from error


def chunks_of(source: str, path: Path) -> Iterator[bytes]:
    with _reading(source), path.open("rb") as file:
        while chunk := file.read(MiB):
            yield chunk


def _part_names(source: str, folder: Path) -> list[str]:
    return part_names(source, [entry.name for entry in folder.iterdir()])


def _check_names(source: str, folder: Path, names: list[str]) -> None:
    try:
        now = _part_names(source, folder)
    except (FileNotFoundError, NotADirectoryError):
        now = []
    if differing := set(names) ^ set(now):
        raise source_changed(min(differing))
