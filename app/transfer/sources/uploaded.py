"""The files that came with a request, as the root that its sources are found under."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from app.transfer.sources import ImportRoot, Source, chunks_of, holds_a_folder
from app.transfer.sources.arrival import is_gzip_name, keep, place_for
from app.transfer.sources.folders import check_counted, part_names
from tpu.errors import Invalid, TooLarge, quoted

MOST_FILES = 65_536


class _File(NamedTuple):
    path: Path
    is_gzip: bool


class UploadedRoot(ImportRoot):
    """A name is only ever compared. No more than its last step becomes part of a path."""

    def __init__(self, sources: Collection[str], scratch: Path) -> None:
        self._scratch = scratch
        self._wanted: dict[str, dict[str, _File]] = {source: {} for source in sources}
        self._count = 0

    def add(self, field: str, filename: str, *, is_gzip: bool) -> tuple[str, Path]:
        """The name that the request knows this file by, and where to write it."""
        self._count += 1
        if self._count > MOST_FILES:
            message = f"An import may upload {MOST_FILES:,} files. Join some, or use --import-root."
            raise TooLarge("body_too_large", message)
        name = field + filename if field.endswith("/") else field
        name = next(filter(self._sources_of, (name, filename)), name)
        if not (sources := self._sources_of(name)):
            raise Invalid(
                "invalid_source",
                f"The body holds the file {quoted(name)}, which no source or delete_source names. "
                "Name it, or leave it out.",
            )
        plain = name.rpartition("/")[2].replace("\0", "").lstrip(".") or "file"
        is_gzip = is_gzip or is_gzip_name(name) or is_gzip_name(filename)
        file = _File(place_for(plain, self._count, self._scratch), is_gzip)
        for source in sources:
            if self._wanted[source].setdefault(name.removeprefix(source), file) is not file:
                message = f"The body holds the file {quoted(name)} twice. Send it once."
                raise Invalid("invalid_source", message)
        return name, file.path

    def files_of(self, source: str) -> list[_File]:
        """In order. Raises unless the body held the source, and whole."""
        files = self._wanted[source]
        names = list(files)
        if source.endswith("/"):
            names = part_names(source, {name.partition("/")[0] for name in files})
            if nested := [name for name in names if name not in files]:
                raise holds_a_folder(source, nested[0])
            check_counted(source, names)
        if not names:
            message = (
                f"The body holds no file for {quoted(source)}. Send one under that name, or a "
                "folder's parts as 'folder/part'. Only a JSON body reads --import-root."
            )
            raise Invalid("invalid_source", message, "source")
        return [files[name] for name in names]

    def fetch(self, source: str, scratch: Path, check: Callable[[], None]) -> Source:
        def readable(number: int, file: _File) -> Path:
            if not file.is_gzip:
                return file.path
            copy = place_for(file.path.name, number, scratch)
            return keep(chunks_of(source, file.path), copy, check, gzip=True)

        return Source([readable(*numbered) for numbered in enumerate(self.files_of(source))])

    def _sources_of(self, name: str) -> list[str]:
        """Itself, and the folders that it lies in."""
        folders = [name[: at + 1] for at, char in enumerate(name[:-1]) if char == "/"]
        candidates = folders if name.endswith("/") else [name, *folders]
        return [source for source in candidates if source in self._wanted]
