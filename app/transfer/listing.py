"""A table's keys as JSON Lines. As an export, they are written aside first and then streamed."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import numpy as np
import orjson

from app.settings import MiB
from app.store.errors import writing_to_disk
from app.store.room import Room
from tpu.engine.catalog import Catalog
from tpu.engine.copier import TableCopy
from tpu.engine.keys import Keys, KeyType
from tpu.engine.sample import sampled

# Each piece holds the GIL for about a millisecond.
_KEYS_AT_ONCE = 1 << 14
_TEXT_AT_ONCE = 1 << 18
_NOT_IN_UTF8 = b"\xff"
_BETWEEN_KEYS = b'"\n"'
# JSON allows them as they are, but many line readers end a line there.
_LINE_ENDS = {end.encode(): json.dumps(end)[1:-1].encode() for end in "\x85\u2028\u2029"}


class Listing(NamedTuple):
    file: IO[bytes]
    size: int
    version: int
    key_type: KeyType
    keys: int


class Lister(NamedTuple):
    catalog: Catalog
    scratch: Path
    room: Room

    def every_key(self, engine: str, name: str, check: Callable[[], None]) -> Listing:
        """Writes go on meanwhile. `check` is called between pieces, and may raise."""
        with self.catalog.paused:
            table, version = self.catalog.resolve(engine).table(name), self.catalog.version
            copy = TableCopy(table, keys_only=True)
        with copy:
            written = self._spool((rows.keys for rows in copy.pieces()), copy.spec.key, check)
            return Listing(*written, version, copy.spec.key, copy.rows)

    def sample(
        self, engine: str, name: str, size: int, limit: int, check: Callable[[], None]
    ) -> Listing:
        with sampled(self.catalog, engine, name, size, limit) as sample:
            table, slots = sample.table, sample.slots
            pieces = (
                table.index.keys_at(slots[first : first + _KEYS_AT_ONCE])
                for first in range(0, len(slots), _KEYS_AT_ONCE)
            )
            written = self._spool(pieces, table.spec.key, check)
            return Listing(*written, sample.version, table.spec.key, len(slots))

    def _spool(
        self, pieces: Iterable[Keys], key_type: KeyType, check: Callable[[], None]
    ) -> tuple[IO[bytes], int]:
        """A short list stays in memory, so it can be had while the disk is full."""
        with writing_to_disk("the list of keys"), ExitStack() as on_error:
            file = on_error.enter_context(SpooledTemporaryFile(MiB, dir=str(self.scratch)))
            for keys in pieces:
                check()
                for lines in json_lines(keys, key_type):
                    if file.tell() + len(lines) > MiB:
                        self.room.check_bulk("the list of keys", len(lines))
                    file.write(lines)
            size = file.tell()
            file.seek(0)
            on_error.pop_all()
            return file, size


def json_lines(keys: Keys, key_type: KeyType) -> Iterator[bytes]:
    """One JSON string a line, with no Python object for each key."""
    if len(keys) > 1 and (len(keys) > _KEYS_AT_ONCE or keys.text_bytes > _TEXT_AT_ONCE):
        yield from json_lines(keys[: len(keys) // 2], key_type)
        yield from json_lines(keys[len(keys) // 2 :], key_type)
    elif len(keys):
        yield _string_lines(keys) if keys.strings else _integer_lines(keys, key_type)


def _integer_lines(keys: Keys, key_type: KeyType) -> bytes:
    integers = keys.words.view(np.uint64) if key_type == "uint64" else keys.words
    listed = orjson.dumps(integers, option=orjson.OPT_SERIALIZE_NUMPY)
    return b'"%b"\n' % listed[1:-1].replace(b",", _BETWEEN_KEYS)


def _string_lines(keys: Keys) -> bytes:
    """All keys are escaped as one string. Latin-1 carries each byte through as it is."""
    text, lengths = keys.to_text()
    joined = np.insert(text, lengths.cumsum()[:-1], ord(_NOT_IN_UTF8))
    escaped = json.dumps(str(joined.data, "latin-1"), ensure_ascii=False).encode("latin-1")
    if text.max(initial=0) >= 0x80:
        for end, spelled in _LINE_ENDS.items():
            escaped = escaped.replace(end, spelled)
    return escaped.replace(_NOT_IN_UTF8, _BETWEEN_KEYS) + b"\n"
