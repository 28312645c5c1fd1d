"""Local files on their way to and from the server, a piece at a time."""

import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, Self, TypeAlias

from .steps import Received

PathLike: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[int, int | None], None]
"""Is told how much is done, and the total if that is known. A retry starts the count again."""

_PIECE_BYTES = 1 << 20
_GZIP_START = b"\x1f\x8b\x08"


class Upload(ABC):
    """A body that is read as it is sent. No piece of it is empty."""

    content_type = "application/octet-stream"
    is_gzip = False
    repeatable = True

    @abstractmethod
    def __iter__(self) -> Iterator[bytes]: ...


class FileUpload(Upload):
    """A file from where it now stands. Unless it is a pipe, it can be sent more than once."""

    def __init__(self, file: BinaryIO, progress: Progress | None) -> None:
        if not isinstance(file.read(0), bytes):
            raise TypeError("The file to import must be open in binary mode.")
        self._file, self._progress = file, progress
        self.repeatable = file.seekable()
        self._head = b""
        self.size = None
        if self.repeatable:
            self._start = file.tell()
            self.size = file.seek(0, os.SEEK_END) - self._start
            file.seek(self._start)

    def read_head(self) -> None:
        """Sets `is_gzip`. A name would not tell: a pipe has none, and `gzip.open` keeps it."""
        self._head = self._file.read(len(_GZIP_START))
        self.is_gzip = self._head == _GZIP_START

    def __iter__(self) -> Iterator[bytes]:
        if self.repeatable:
            self._file.seek(self._start + len(self._head))
        piece, sent = self._head + self._file.read(_PIECE_BYTES), 0
        while piece:
            yield piece
            sent += len(piece)
            if self._progress:
                self._progress(sent, self.size)
            piece = self._file.read(_PIECE_BYTES)
        # Before the body's end is sent, so that the server loads nothing. A device has no size.
        if self.size and sent != self.size:
            raise ValueError("The file changed while it was sent. Wait for its writer to finish.")


class Download:
    """Written aside, and renamed by `keep`. Without that, `path` stays as it was."""

    def __init__(self, path: PathLike, progress: Progress | None) -> None:
        self._path = Path(path).resolve()
        if self._path.exists() and not self._path.is_file():
            raise ValueError(f"{os.fspath(path)!r} is not a regular file, so it is not replaced.")
        self._aside = self._path.with_name(f".{uuid.uuid4().hex}.part")
        try:
            self._file = self._aside.open("xb")
        except OSError as error:
            error.filename = os.fspath(path)
            raise
        self._progress = progress
        self.size = 0

    def write(self, piece: Received) -> None:
        self.size += self._file.write(piece.body)
        if self._progress:
            self._progress(self.size, int(piece.header("content-length") or 0) or None)

    def keep(self) -> None:
        self._file.flush()
        os.fsync(self._file)
        if self._path.exists():
            self._aside.chmod(self._path.stat().st_mode)
        self._aside.replace(self._path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._file.close()
        finally:
            self._aside.unlink(missing_ok=True)
