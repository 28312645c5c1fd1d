"""A snapshot's `manifest.json`: written last, and the only file that says what the parts are."""

from contextlib import ExitStack

import msgspec
import xxhash

from app.store.encoding.parts import Folder, Part, StoredTable
from app.store.errors import FORMAT_VERSION, Damaged, check_format
from app.store.journal.chain import Position
from tpu.engine.catalog import Catalog
from tpu.engine.changes import AdoptTables, MoveAlias
from tpu.engine.copier import TableCopy

MANIFEST = "manifest.json"


class StoredEngine(msgspec.Struct, omit_defaults=True):
    version: int
    tables: dict[str, StoredTable]
    label: str | None = None


class Manifest(msgspec.Struct):
    format: int
    version: int
    journal_checksum: str
    """The journal's checksum at `version`."""
    created_at: float
    engines: dict[str, StoredEngine]
    aliases: dict[str, str]

    @property
    def tables(self) -> list[StoredTable]:
        return [table for engine in self.engines.values() for table in engine.tables.values()]

    @property
    def parts(self) -> list[Part]:
        return [part for table in self.tables for part in table.parts]


class _Envelope(msgspec.Struct):
    """Never changes shape, so that any release can tell damage from a newer format."""

    checksum: str
    snapshot: msgspec.Raw


class _Versioned(msgspec.Struct):
    format: int


class CatalogCopy(ExitStack):
    """Every table at one version. Make it under `Catalog.paused`, and close it after use."""

    def __init__(self, catalog: Catalog) -> None:
        super().__init__()
        self._aliases = dict(catalog.aliases)
        with ExitStack() as held:
            self._engines = {
                engine.name: (
                    engine.version,
                    engine.label,
                    {name: held.enter_context(TableCopy(t)) for name, t in engine.tables.items()},
                )
                for engine in catalog.states()
            }
            self.push(held.pop_all())

    def save(self, folder: Folder, position: Position, created_at: float) -> None:
        stored = {
            engine: StoredEngine(
                version, {n: folder.save_table(c) for n, c in copies.items()}, label
            )
            for engine, (version, label, copies) in self._engines.items()
        }
        manifest = Manifest(FORMAT_VERSION, *position[:2], created_at, stored, self._aliases)
        write_manifest(folder, manifest)


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    text = msgspec.json.encode(manifest)
    envelope = _Envelope(xxhash.xxh3_128_hexdigest(text), msgspec.Raw(text))
    folder.write(MANIFEST, msgspec.json.encode(envelope))


def read_manifest(folder: Folder) -> Manifest:
    location = folder.location(MANIFEST)
    try:
        envelope = msgspec.json.decode(folder.read(MANIFEST), type=_Envelope)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Damaged(location, str(error)) from error
    if xxhash.xxh3_128_hexdigest(bytes(envelope.snapshot)) != envelope.checksum:
        raise Damaged(location, "it fails its checksum")
    check_format(msgspec.json.decode(envelope.snapshot, type=_Versioned).format, location)
    return msgspec.json.decode(envelope.snapshot, type=Manifest)


def load_snapshot(folder: Folder, manifest: Manifest, catalog: Catalog) -> None:
    """Into an empty catalog."""
    for name, engine in manifest.engines.items():
        with ExitStack() as built:
            tables = {
                table: built.enter_context(folder.load_table(stored, catalog.node))
                for table, stored in engine.tables.items()
            }
            catalog.apply(catalog.prepare(AdoptTables(name, tables, engine.label)), engine.version)
    for alias, name in manifest.aliases.items():
        catalog.apply(catalog.prepare(MoveAlias(alias, name)), manifest.version)
    catalog.version = manifest.version
