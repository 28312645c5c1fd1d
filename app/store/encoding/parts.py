"""Whole tables as folders of parts: safetensors files of rows, each with its checksum."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec
import xxhash

from app.store.encoding.rows import decode_rows, row_tensors, rows_of, tensors_under
from app.store.encoding.tensors import pack, unpack
from app.store.errors import Damaged
from app.store.files.interface import Files
from tpu.arrays import Stored
from tpu.engine.bounds import restart_ttl
from tpu.engine.copier import TableCopy
from tpu.engine.rows import PIECE_BYTES, Rows
from tpu.engine.spec import TableSpec
from tpu.engine.table import Table
from tpu.errors import EmbeddingError, NoRoom
from tpu.node import Node

_READ_AHEAD = 3

Progress: TypeAlias = Callable[[int], None]
"""Is told of each further batch of rows, and may raise to end the work."""


class Part(msgspec.Struct, omit_defaults=True):
    file: str
    bytes: int
    checksum: str
    prefix: str = ""
    """Of this table's tensors, in a file that it shares."""


class StoredTable(msgspec.Struct):
    spec: dict[str, Any]
    rows: int
    steps: int
    parts: list[Part]
    loaded_at: int = 0


def _sharing_files(tables: Mapping[str, Sequence[Rows]]) -> Iterator[dict[str, Rows]]:
    """Runs of pieces that fit one file, no two of them of one table."""
    group: dict[str, Rows] = {}
    held = 0
    for name, pieces in tables.items():
        for rows in pieces:
            if name in group or (group and held + rows.nbytes > PIECE_BYTES):
                yield group
                group, held = {}, 0
            group[name] = rows
            held += rows.nbytes
    if group:
        yield group


class Folder:
    """One snapshot's or one bulk load's files."""

    def __init__(
        self,
        files: Files,
        name: str,
        progress: Progress = lambda rows: None,
        check_room: Callable[[int], None] = lambda nbytes: None,
    ) -> None:
        self.name = name
        self.bytes_written = 0
        self._files = files
        self._progress, self._check_room = progress, check_room
        self._numbers = itertools.count(1)
        self._last_shared: tuple[str, dict[str, Stored]] = "", {}

    def location(self, file: str) -> str:
        return self._files.location(self._path(file))

    def write(self, file: str, data: bytes | memoryview) -> None:
        """A failure ends the folder."""
        try:
            self._check_room(len(data))
            self._files.write(self._path(file), data)
        except NoRoom:
            # Collection must write to the journal, for which these files may have left no room.
            self.discard()
            raise
        self.bytes_written += len(data)

    def discard(self) -> None:
        """Only for a folder that no commit can have named."""
        with suppress(EmbeddingError):
            self._files.delete(self.name)
        self.bytes_written = 0

    def discard_parts(self, parts: Iterable[Part]) -> None:
        """Only for those that no commit can have named, and that share no file."""
        for part in parts:
            self._files.delete_file(self._path(part.file))
            self.bytes_written -= part.bytes

    def read(self, file: str) -> bytes:
        return self._files.read(self._path(file))

    def read_part(self, part: Part) -> bytes:
        data = self.read(part.file)
        if len(data) != part.bytes:
            fault = f"it has {len(data):,} bytes, and should have {part.bytes:,}"
            raise Damaged(self.location(part.file), fault)
        if xxhash.xxh3_128_hexdigest(data) != part.checksum:
            raise Damaged(self.location(part.file), "it fails its checksum")
        return data

    def copy_parts(self, source: "Folder", parts: Iterable[Part]) -> None:
        """Checks each on the way."""
        for part in parts:
            self.write(part.file, source.read_part(part))

    def save_pieces(self, pieces: Iterable[Rows]) -> list[Part]:
        return [self._save(row_tensors(rows), len(rows)) for rows in pieces]

    def save_together(self, tables: Mapping[str, Sequence[Rows]]) -> dict[str, list[Part]]:
        """Small pieces share a file, and so its wait for the disk."""
        parts: dict[str, list[Part]] = {name: [] for name in tables}
        for group in _sharing_files(tables):
            prefixes = {name: f"{name}/" if len(group) > 1 else "" for name in group}
            tensors = {
                prefixes[name] + tensor: array
                for name, rows in group.items()
                for tensor, array in row_tensors(rows).items()
            }
            part = self._save(tensors, sum(map(len, group.values())))
            for name, prefix in prefixes.items():
                parts[name].append(msgspec.structs.replace(part, prefix=prefix))
        return parts

    def save_behind(self, groups: Iterable[Iterable[Rows]]) -> list[Part]:
        """Saves each group of pieces while the next is being made."""
        saving: list[Future[list[Part]]] = []
        with ThreadPoolExecutor(1, "write-behind") as saver:
            for pieces in groups:
                if saving:
                    saving[-1].result()
                saving.append(saver.submit(self.save_pieces, pieces))
        return [part for group in saving for part in group.result()]

    def save_table(self, copy: TableCopy) -> StoredTable:
        """Closes the copy, so that writes stop preserving rows for it."""
        with copy:
            parts = self.save_pieces(copy.pieces())
        return StoredTable(copy.spec.model_dump(), copy.rows, copy.steps, parts, copy.loaded_at)

    def load_pieces(self, parts: Sequence[Part]) -> Iterator[Rows]:
        """Reads and checks the next parts while the caller places this one."""
        with ThreadPoolExecutor(_READ_AHEAD - 1, "read-ahead") as readers:
            waiting = iter(parts)
            reading: deque[Future[Rows]] = deque()
            while True:
                for part in itertools.islice(waiting, _READ_AHEAD - len(reading)):
                    reading.append(readers.submit(self._load_piece, part))
                if not reading:
                    return
                rows = reading.popleft().result()
                yield rows
                self._progress(len(rows))

    def load_table(self, stored: StoredTable, node: Node) -> Table:
        spec = TableSpec.model_validate(stored.spec)
        with Table.blank(spec, node, stored.rows).released_on_error() as table:
            for rows in self.load_pieces(stored.parts):
                table.load(rows, all_new=True)
            table.state.steps = stored.steps
            restart_ttl(table, stored.loaded_at)
            return table

    def _load_piece(self, part: Part) -> Rows:
        if not part.prefix:
            return decode_rows(self.read_part(part))
        # Tables are loaded in the order in which they were saved, so a file is read once.
        file, tensors = self._last_shared
        if file != part.file:
            tensors = unpack(self.read_part(part))
            self._last_shared = part.file, tensors
        return rows_of(tensors_under(part.prefix, tensors))

    def _save(self, tensors: Mapping[str, Stored], rows: int) -> Part:
        data, file = pack(tensors), f"{next(self._numbers):06}.safetensors"
        self.write(file, data)
        self._progress(rows)
        return Part(file, len(data), xxhash.xxh3_128_hexdigest(data))

    def _path(self, file: str) -> str:
        return f"{self.name}/{file}"
