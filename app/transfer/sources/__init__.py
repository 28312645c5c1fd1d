"""Finds the files that `source=` names, and never any outside its root.

A root is a `local` folder, a `bucket`, or the files that were `uploaded` with the request.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from app.settings import MiB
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


@contextmanager
def reading(source: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise no_such_source(source) from None
    except (OSError, ValueError, RuntimeError) as error:
        raise unreadable_source(source, getattr(error, "strerror", None)) from error


def chunks_of(source: str, path: Path) -> Iterator[bytes]:
    with reading(source), path.open("rb") as file:
        while chunk := file.read(MiB):
            yield chunk
