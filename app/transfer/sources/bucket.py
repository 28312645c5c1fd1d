"""An import root in an S3 or Google Cloud Storage bucket."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from obstore.exceptions import InvalidPathError
from obstore.store import ObjectStore

from app.formats.common.unchanged import source_changed
from app.store.files.bucket import MISSING, Bucket
from app.transfer.sources import (
    ImportRoot,
    Source,
    holds_a_folder,
    no_such_source,
    outside_root,
    unreadable_source,
)
from app.transfer.sources.arrival import is_gzip_name, keep, place_for
from app.transfer.sources.folders import check_counted, part_names
from tpu.errors import Invalid, quoted

_MOST_KEY_BYTES = 1024


class ObjectRoot(ImportRoot):
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    def fetch(self, source: str, scratch: Path, check: Callable[[], None]) -> Source:
        key = self._key(source)
        listed: dict[str, str | None] = {}
        if source.endswith("/"):
            listed = self._parts(key, source)
            if not listed:
                raise no_such_source(source)
            check_counted(source, list(map(_name_of, listed)))
        check_whole = partial(self._check_unchanged, key, source, listed)
        copies = []
        for number, part in enumerate(listed or [key]):
            name = _name_of(part)
            if (chunks := self._open(part, source)) is None:
                check_whole()
                # A store may list another character in place of one that XML cannot hold.
                raise _unusable_name(source, name) if listed else no_such_source(source)
            copy = place_for(name, number, scratch)
            copies.append(keep(chunks, copy, check, gzip=is_gzip_name(name)))
        check_whole()
        return Source(copies, check_whole)

    def _open(self, key: str, source: str) -> Iterator[bytes] | None:
        with self._reached(source) as store:
            try:
                found = store.get(key)
            except MISSING:
                any(store.list(key))  # Fails by name where the bucket is what is missing.
                return None
            # Some stores give a folder as an empty file, which could replace a whole table.
            if not found.meta["size"] and any(store.list(key)):
                raise no_such_source(source)
            stream = found.stream()

        def chunks() -> Iterator[bytes]:
            with self._bucket.reached():
                yield from map(bytes, stream)

        return chunks()

    @contextmanager
    def _reached(self, source: str) -> Iterator[ObjectStore]:
        with self._bucket.reached() as store:
            try:
                yield store
            except InvalidPathError as error:
                named = re.search(r'Path "(.*?)"', str(error), re.DOTALL)
                raise _unusable_name(source, named[1] if named else "") from error

    def _check_unchanged(self, folder: str, source: str, listed: dict[str, str | None]) -> None:
        """Each object arrives whole, but the parts could be half of a job's run, or of two."""
        if not listed:
            return
        if not (now := self._parts(folder, source)):
            raise source_changed(source)
        if differing := {part for part, _ in listed.items() ^ now.items()}:
            raise source_changed(_name_of(min(differing)))

    def _key(self, source: str) -> str:
        """A source is relative to the root, or a whole URL under it."""
        key = source.removeprefix(f"{self._bucket.url}/")
        steps = [step for step in key.split("/") if step not in ("", ".")]
        if ".." in steps or "://" in key or (key.startswith("/") and steps):
            raise outside_root(source)
        is_long = len(f"{self._bucket.url}/{key}".encode()) > _MOST_KEY_BYTES
        if is_long or re.search(r"[\x00-\x1f\x7f]", key):
            raise unreadable_source(source)
        if not steps and not source.endswith("/"):
            raise no_such_source(source)
        return "/".join(steps)

    def _parts(self, folder: str, source: str) -> dict[str, str | None]:
        """The key and ETag of each, in order."""
        with self._reached(source) as store:
            listed = store.list_with_delimiter(folder)
        # Some tools make an empty object that stands for the folder itself.
        files = {
            _name_of(file["path"]): file for file in listed["objects"] if file["path"] != folder
        }
        folders = {_name_of(key) for key in listed["common_prefixes"] if key != folder}
        names = part_names(source, {*files, *folders})
        if nested := [name for name in names if name in folders]:
            raise holds_a_folder(source, nested[0])
        return {files[name]["path"]: files[name]["e_tag"] for name in names}


def _name_of(key: str) -> str:
    return key.rpartition("/")[2]


def _unusable_name(source: str, name: str) -> Invalid:
    cause = (
        f"it holds the object {quoted(name)}, whose name has a control character, '//', or a step "
        "'.' or '..'. Rename or delete that object"
    )
    return unreadable_source(source, cause)
