"""A change as the journal stores it: one MessagePack map, told apart by its `type`."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import msgspec
import numpy as np

from app.store.encoding.parts import Folder, Part, Progress, StoredTable
from app.store.encoding.rows import decode_keys, decode_rows, encode_keys, encode_rows
from app.store.files.interface import Files
from tpu.engine.changes import (
    AdoptTables,
    Change,
    DeleteEngine,
    EditTables,
    MoveAlias,
    TableWrite,
    WriteRows,
)
from tpu.engine.keys import Keys
from tpu.engine.spec import TableSpec
from tpu.native import FEW_BYTES
from tpu.node import Node


@dataclass(frozen=True)
class Saved:
    """Rows that were copied to the snapshot store first, so that their change only names them."""

    folder: Folder
    tables: Mapping[str, StoredTable] = field(default_factory=dict)
    """Of tables that are adopted."""
    parts: Mapping[str, list[Part]] = field(default_factory=dict)
    """Of writes."""


class _EditTables(msgspec.Struct, tag="edit_tables"):
    engine: str
    specs: dict[str, dict[str, Any] | None]


class _LoadTables(msgspec.Struct, tag="load_tables"):
    engine: str
    folder: str
    tables: dict[str, StoredTable]


class _DeleteEngine(msgspec.Struct, tag="delete_engine"):
    engine: str


class _MoveAlias(msgspec.Struct, tag="move_alias"):
    alias: str
    target: str | None


class _TableWrite(msgspec.Struct, omit_defaults=True):
    steps: int
    time: int
    # Decoding gives `bytes`, which are aligned. Encoding takes any buffer.
    deleted: bytes = b""
    rows: list[bytes] = []
    parts: list[Part] = []


class _WriteRows(msgspec.Struct, tag="write_rows", omit_defaults=True):
    engine: str
    tables: dict[str, _TableWrite]
    folder: str = ""


class _ImportTables(_LoadTables, tag="import_tables"):
    """A type of its own, which a release that would ignore these members refuses."""

    label: str | None
    writes: dict[str, _TableWrite]
    lengths: dict[str, int]


class _NamedTable(msgspec.Struct):
    parts: list[Part] = []


class _NamingChange(msgspec.Struct):
    tables: dict[str, _NamedTable]
    writes: dict[str, _NamedTable] = {}


class _Addressed(msgspec.Struct):
    engine: str | None = None


_Record = _EditTables | _LoadTables | _DeleteEngine | _MoveAlias | _WriteRows | _ImportTables
_BIN_32 = b"\xc6"
_decoder = msgspec.msgpack.Decoder(_Record)


class _Bins:
    """msgspec would copy a large bin with the GIL held. It gets a random stand-in instead."""

    def __init__(self) -> None:
        self._large: dict[bytes, memoryview] = {}

    def add(self, data: memoryview) -> bytes:
        """In the order in which they will be encoded."""
        if len(data) <= FEW_BYTES:
            return cast(bytes, data)
        stand_in = secrets.token_bytes(16)
        self._large[msgspec.msgpack.encode(stand_in)] = data
        return stand_in

    def put_into(self, encoded: bytes) -> bytes | memoryview:
        if not self._large:
            return encoded
        pieces: list[bytes | memoryview] = []
        for stand_in, data in self._large.items():
            before, encoded = encoded.split(stand_in)
            pieces += before + _BIN_32 + len(data).to_bytes(4), data
        return np.concatenate([np.frombuffer(one, np.uint8) for one in (*pieces, encoded)]).data


def encode_change(change: Change, saved: Saved | None = None) -> bytes | memoryview:
    record: _Record
    bins = _Bins()
    match change:
        case EditTables():
            specs = {
                name: spec.model_dump() if spec else None for name, spec in change.specs.items()
            }
            record = _EditTables(change.engine, specs)
        case AdoptTables():
            assert saved
            loaded = change.engine, saved.folder.name, dict(saved.tables)
            if change.writes or change.label is not None:
                writes = _encode_writes(change.writes, saved, bins)
                record = _ImportTables(*loaded, change.label, writes, dict(change.lengths))
            else:
                record = _LoadTables(*loaded)
        case DeleteEngine():
            record = _DeleteEngine(change.engine)
        case MoveAlias():
            record = _MoveAlias(change.alias, change.engine)
        case WriteRows():
            writes = _encode_writes(change.tables, saved, bins)
            record = _WriteRows(change.engine, writes, saved.folder.name if saved else "")
    return bins.put_into(msgspec.msgpack.encode(record))


def _encode_writes(
    writes: Mapping[str, TableWrite], saved: Saved | None, bins: _Bins
) -> dict[str, _TableWrite]:
    return {
        name: _TableWrite(
            write.steps,
            write.time,
            bins.add(encode_keys(write.deleted)) if len(write.deleted) else b"",
            [] if saved else [bins.add(encode_rows(rows)) for rows in write.pieces],
            saved.parts[name] if saved else [],
        )
        for name, write in writes.items()
    }


def parts_named_by(body: bytes) -> list[Part]:
    """One for each file, of a change that names a folder."""
    change = msgspec.msgpack.decode(body, type=_NamingChange)
    tables = *change.tables.values(), *change.writes.values()
    return list({part.file: part for table in tables for part in table.parts}.values())


def engine_of(body: bytes) -> str | None:
    """The engine that a change alters. None for an alias."""
    return msgspec.msgpack.decode(body, type=_Addressed).engine


@contextmanager
def decoded_change(body: bytes, files: Files, node: Node, progress: Progress) -> Iterator[Change]:
    """Loads the files that the change names. Tables that nothing adopts are freed at the end."""
    match record := _decoder.decode(body):
        case _EditTables():
            specs = {
                name: None if spec is None else TableSpec.model_validate(spec)
                for name, spec in record.specs.items()
            }
            yield EditTables(record.engine, specs)
        case _LoadTables():
            folder = Folder(files, record.folder, progress)
            with ExitStack() as built:
                tables = {
                    name: built.enter_context(folder.load_table(stored, node))
                    for name, stored in record.tables.items()
                }
                if isinstance(record, _ImportTables):
                    writes = _decode_writes(record.writes, folder)
                    yield AdoptTables(record.engine, tables, record.label, writes, record.lengths)
                else:
                    yield AdoptTables(record.engine, tables)
        case _DeleteEngine():
            yield DeleteEngine(record.engine)
        case _MoveAlias():
            yield MoveAlias(record.alias, record.target)
        case _WriteRows():
            folder = Folder(files, record.folder, progress)
            yield WriteRows(record.engine, _decode_writes(record.tables, folder))


def _decode_writes(writes: Mapping[str, _TableWrite], folder: Folder) -> dict[str, TableWrite]:
    return {name: _decode_write(write, folder) for name, write in writes.items()}


def _decode_write(write: _TableWrite, folder: Folder) -> TableWrite:
    pieces = list(folder.load_pieces(write.parts) if write.parts else map(decode_rows, write.rows))
    deleted = decode_keys(write.deleted) if write.deleted else Keys.empty("int64")
    return TableWrite(deleted, pieces, write.steps, write.time)
