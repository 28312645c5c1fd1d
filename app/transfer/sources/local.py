"""An import root in a local folder."""

from collections.abc import Callable
from pathlib import Path

from app.formats.common.unchanged import Unchanged, source_changed
from app.transfer.sources import (
    ImportRoot,
    Source,
    chunks_of,
    holds_a_folder,
    no_such_source,
    outside_root,
    reading,
)
from app.transfer.sources.arrival import is_gzip_name, keep, place_for
from app.transfer.sources.folders import check_counted, part_names
from tpu.errors import Invalid, NotFound


class LocalRoot(ImportRoot):
    def __init__(self, root: Path) -> None:
        self._root = root

    def fetch(self, source: str, scratch: Path, check: Callable[[], None]) -> Source:
        with reading(source):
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


def _part_names(source: str, folder: Path) -> list[str]:
    return part_names(source, [entry.name for entry in folder.iterdir()])


def _check_names(source: str, folder: Path, names: list[str]) -> None:
    try:
        now = _part_names(source, folder)
    except (FileNotFoundError, NotADirectoryError):
        now = []
    if differing := set(names) ^ set(now):
        raise source_changed(min(differing))
