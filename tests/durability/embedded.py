"""The store in this process, for tests that recover hundreds of times or replace its disk."""

import json
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from app.api.bodies.decoding import decode_request
from app.api.bodies.encodings import negotiate
from app.api.bodies.requests import UpdateRequest
from app.api.writes.binding import bind_update, written_rows
from app.settings import Settings
from app.store.database.sqlite import SqliteDatabase
from app.store.files.local import LocalFiles
from app.store.journal.replies import Reply
from app.store.operations import Task
from app.store.restore import restore
from app.store.store import Store
from app.store.writing.plan import Plan, Write
from app.transfer.imports import BODY, Import, SingleImport
from app.transfer.options import ImportOptions, ImportRequest
from app.transfer.sources import Source
from tests.api.files import parquet
from tests.support.server import wait_until
from tpu.engine import plan_names
from tpu.engine.catalog import Catalog
from tpu.engine.spec import TableSpec
from tpu.errors import StartupError


@contextmanager
def embedded(folder, node, disk=None):
    """Recovers as a server does, or raises with its message. No upkeep runs by itself."""
    catalog, refusals = Catalog(node), []
    with ExitStack() as held:
        held.callback(catalog.clear)
        database = held.enter_context(closing(SqliteDatabase(folder)))
        store = Store(catalog, database, LocalFiles(folder / "snapshots", disk), folder, 3600)
        held.callback(store.stop)
        store.writer.on_unrecoverable = refusals.append
        store.writer.start()
        wait_until(lambda: refusals or store.fault() or not catalog.closed, "recovery")
        assert not store.fault()
        if refusals:
            raise StartupError(refusals[0])
        yield Embedded(store)


class Overtaken(Task):
    """Runs one of `writes` each time that the import has read the file's rows."""

    def __init__(self, *writes):
        super().__init__(threading.Event())
        self.writes = list(writes)
        self.reads = 0

    def progress(self, rows):
        super().progress(rows)
        self.reads += 1
        if self.writes:
            self.writes.pop(0)()


class Embedded:
    def __init__(self, store):
        self.store, self.catalog = store, store.catalog
        self._task = Task(threading.Event())

    def create(self, engine, **tables):
        specs = {n: TableSpec.model_validate({"placement": "host"} | s) for n, s in tables.items()}
        self._write(lambda: plan_names.create_engine(self.catalog, engine, specs))

    def alias(self, alias, engine):
        self._write(lambda: plan_names.move_alias(self.catalog, alias, engine, None))

    def update(self, engine, body):
        self.submit(engine, body).result()

    def submit(self, engine, body, **options):
        """Gives the future of a reply that holds the version."""
        encoding = negotiate({})[0]
        request = decode_request(UpdateRequest, json.dumps(body).encode(), encoding, Settings())

        def plan():
            state = self.catalog.find(engine)
            plans = bind_update(request, encoding, Settings(), state)
            change = written_rows(state, plans, self.catalog.pending)
            return Plan(change, lambda done: Reply(200, {"version": done.version}))

        return self.store.writer.submit(Write(plan, shares=True, **options))

    def import_csv(self, engine, table, text, mode, task=None):
        """A list of texts is a folder of parts."""
        with TemporaryDirectory() as folder:
            source = _written(Path(folder, "part"), text)
            self.load(engine, table, source, Path(folder), task, mode=mode, placement="host")

    def import_many(self, engine, tables, task=None, **labels):
        """Each table has the `text` of a CSV file, and may have a list of `deleted` keys."""
        with TemporaryDirectory() as folder:
            entries, sources = {}, {}
            for name, options in tables.items():
                entries[name] = entry = {"source": name, "format": "csv"} | options
                sources[name] = _written(Path(folder, name), entry.pop("text"))
                if deleted := entry.pop("deleted", None):
                    entry["delete_source"] = gone = f"{name}.deletes"
                    sources[gone] = _written(Path(folder, gone), [parquet(key=deleted)])
            job = Import(self.store, engine, ImportRequest(tables=entries, **labels))
            return job.run(sources, Path(folder), task or self._task, None, 64).body

    def load(self, engine, table, source, scratch, task=None, **options):
        job = SingleImport(self.store, engine, table, ImportOptions(format="csv", **options))
        job.run({BODY: source}, scratch, task or self._task, None, 64)

    def restore(self, name, source, version, task=None, behind=None):
        point = {"name": name, "source": source, "behind": behind or source, "version": version}
        restore(self.store, task or self._task, **point, reply=_no_reply, idempotency=None)

    def snapshot(self, pinned=False, progress=lambda rows: None):
        return self.store.snapshots.take(pinned=pinned, progress=progress)

    def tidy(self, paused=True):
        self.store.history.trim()
        self.store.history.collect()
        for _ in range(2 if paused else 1):
            self.store.scrubber.scrub_if_due(self.catalog.version)

    def contents(self):
        """The version, and every bit of every table."""
        tables = {
            (engine.name, name): (table.spec, table.state.steps, _rows(table))
            for engine in self.catalog.states()
            for name, table in engine.tables.items()
        }
        return self.catalog.version, tables

    def _write(self, change):
        self.store.writer.submit(Write(lambda: Plan(change(), _no_reply))).result()


def _written(stem, contents):
    parts = [contents] if isinstance(contents, str) else contents
    paths = [Path(f"{stem}-{number}") for number in range(len(parts))]
    for path, part in zip(paths, parts, strict=True):
        path.write_bytes(part.encode() if isinstance(part, str) else part)
    return Source(paths)


def _no_reply(_):
    return Reply(200, {})


def _rows(table):
    by_key = {}
    for slots in table.slots_in_pieces():
        rows = table.read(slots)
        blocks = [rows.values, *rows.state.values(), *([] if rows.times is None else [rows.times])]
        for at, key in enumerate(rows.keys.to_list(table.spec.key)):
            by_key[key] = [block[at].tobytes() for block in blocks]
    return by_key
