"""The local files of an import of many tables, as one `multipart/form-data` body."""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from .encoding import encode
from .files import FileUpload, PathLike, Progress, Upload
from .formats import is_hidden


class Form(Upload):
    """`add` the files, and then set `request`. Only a pipe stays open, until `opened` closes."""

    def __init__(self, opened: ExitStack, progress: Progress | None) -> None:
        self._boundary = uuid.uuid4().hex.encode()
        self.content_type = f"multipart/form-data; boundary={self._boundary.decode()}"
        self.request: object = None
        self.size = 0
        self._opened, self._progress = opened, progress
        self._sources: dict[Path | BinaryIO, str] = {}
        self._parts: dict[str, Path | FileUpload | None] = {}

    def add(self, file: PathLike | BinaryIO, name: str) -> str:
        """The source for this file or folder, by which the server's messages will know it.

        One that is added again keeps its first `name`, and is still sent once.
        """
        given = Path(file) if isinstance(file, str | os.PathLike) else file
        same = given.resolve() if isinstance(given, Path) else given
        if same not in self._sources:
            source = quote(name, safe="")
            if isinstance(given, Path) and given.is_dir():
                source += "/"
                entries = sorted(given.iterdir())
                if all(is_hidden(entry.name) for entry in entries):
                    raise ValueError(
                        f"The folder {os.fspath(given)!r} holds no parts. Import it once the job "
                        "that writes it has finished."
                    )
                for entry in entries:
                    self._add_entry(source + quote(os.fsencode(entry.name), safe=" ="), entry)
            else:
                self._add_file(source, given)
            self._sources[same] = source
        return self._sources[same]

    def __iter__(self) -> Iterator[bytes]:
        yield self._head("request", b"Content-Type: application/msgpack\r\n")
        yield encode(self.request) + b"\r\n"
        sent = 0
        for name, part in self._parts.items():
            with ExitStack() as opened:
                if isinstance(part, Path):
                    part = _begun(opened.enter_context(part.open("rb")))
                packed = b"Content-Encoding: gzip\r\n" if part and part.is_gzip else b""
                yield self._head(name, packed, b'; filename="file"')
                for piece in part or ():
                    yield piece
                    sent += len(piece)
                    if self._progress:
                        self._progress(sent, self.size if self.repeatable else None)
            yield b"\r\n"
        yield b"--%b--\r\n" % self._boundary

    def _add_entry(self, name: str, entry: Path) -> None:
        """The server judges a folder by its names, such as `_temporary`, so it gets them all."""
        if entry.is_dir():
            self._parts[f"{name}/-"] = None
        elif is_hidden(entry.name):
            self._parts[name] = None
        else:
            self._add_file(name, entry)

    def _add_file(self, name: str, file: Path | BinaryIO) -> None:
        if isinstance(file, Path) and file.is_file():
            self._parts[name] = file
            self.size += file.stat().st_size
            return
        upload = _begun(
            self._opened.enter_context(file.open("rb")) if isinstance(file, Path) else file
        )
        self._parts[name] = upload
        self.size += upload.size or 0
        self.repeatable &= upload.repeatable

    def _head(self, name: str, headers: bytes, filename: bytes = b"") -> bytes:
        disposition = b'Content-Disposition: form-data; name="%b"%b' % (name.encode(), filename)
        return b"--%b\r\n%b\r\n%b\r\n" % (self._boundary, disposition, headers)


def _begun(file: BinaryIO) -> FileUpload:
    upload = FileUpload(file, None)
    upload.read_head()
    return upload
