"""An import: each table's files are read and saved aside, then one change makes all visible."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from app import formats
from app.store.encoding.parts import Folder, Part
from app.store.encoding.records import Saved
from app.store.journal.replies import Idempotency, Reply
from app.store.operations import Task
from app.store.store import Store
from app.store.writing.plan import Plan
from app.transfer.deletes import Deletes
from app.transfer.delta import Delta
from app.transfer.options import ImportOptions, ImportRequest, TableImport
from app.transfer.rehearsal import Rehearsal
from app.transfer.sources import ImportRoot, Source
from app.transfer.staging import Built, Reading, Staged
from app.transfer.target import Target
from tpu.engine.bounds import now_microseconds, restart_ttl
from tpu.engine.changes import AdoptTables, WriteRows
from tpu.engine.spec import check_name
from tpu.errors import Conflict, NotFound

BODY = ""
"""The source of a single table's import that names none."""


class _FilledMeanwhile(Exception):
    """Its arguments name the tables that must be read again, and merged."""


class Import:
    """Make one, and call `begin`, before receiving any file."""

    _names_tables = True

    def __init__(self, store: Store, engine: str, request: ImportRequest) -> None:
        self.request = request
        self._store, self._catalog = store, store.catalog
        self.target = Target(store.catalog, engine, request, names_tables=self._names_tables)
        self._tables: dict[str, Staged] = {}
        check_name(engine)
        for name, options in request.tables.items():
            check_name(name, "tables" if self._names_tables else None)
            if options.format is not None:
                with self.target.blaming(name):
                    formats.check_format(options.format)

    def begin(self, may_be_repeat: Callable[[], bool]) -> None:
        """Notes which engine an alias names, and spares an upload that would only be refused."""
        self._store.catch_up()
        try:
            with self._catalog.lock.reading():
                self.target.check()
        except (Conflict, NotFound):
            # A repeat of an import that succeeded finds its own work, and gets its first reply.
            if not may_be_repeat():
                raise

    def check_room(self, nbytes: int = 0) -> None:
        """Before more of a file goes to the scratch folder."""
        self._store.room.check_bulk("the import", nbytes)

    def fetch(self, root: ImportRoot, scratch: Path, task: Task) -> dict[str, Source]:
        """Each source once, however many tables it holds."""

        def check() -> None:
            task.check()
            self.check_room()

        sources = {}
        for number, (source, named_by) in enumerate(self.request.sources.items()):
            with self.target.blaming(*named_by):
                sources[source] = root.fetch(source, scratch / str(number), check)
        return sources

    def run(
        self,
        sources: Mapping[str, Source],
        scratch: Path,
        task: Task,
        idempotency: Idempotency | None,
        max_key_bytes: int,
    ) -> Reply:
        options = formats.ReadOptions(
            max_key_bytes=max_key_bytes, scratch=scratch, check_room=self.check_room
        )
        self._reading = Reading(sources, options, Deletes(options, task), task)
        with self._catalog.lock.reading():
            self.target.check()
            now = self.target.engine(), self._catalog.version, self.target.label()
        with ExitStack() as self._held:
            self._held.callback(self._tables.clear)  # Their rows must not wait for a collection.
            if self.request.is_rehearsal:
                rehearsal = Rehearsal(self._catalog)
                self._stage(self.request.tables, lambda table: table.rehearse(rehearsal))
                return Reply(200, self._report(*now))
            try:
                return self._load(task, idempotency)
            except Conflict:
                # If a rival publisher changed the table, "send it again" is the wrong remedy.
                with self._catalog.lock.reading():
                    self.target.label()
                raise

    def _load(self, task: Task, idempotency: Idempotency | None) -> Reply:
        folder = self._held.enter_context(self._store.new_folder(task))
        names, parts = list(self.request.tables), dict[str, list[Part]]()
        plan = partial(self._plan, folder, parts)
        while True:
            self._stage(names, lambda table: table.load(folder))
            results = ((name, self._tables[name].result) for name in names)
            deltas = {name: one.pieces for name, one in results if isinstance(one, Delta)}
            parts.update(folder.save_together(deltas))
            try:
                return self._store.commit_load(plan, folder, task, idempotency)
            except _FilledMeanwhile as filled:
                names = list(filled.args)

    def _stage(self, names: Iterable[str], read: Callable[[Staged], None]) -> None:
        for name in names:
            if earlier := self._tables.get(name):
                self._reading.task.rows -= earlier.rows_read
                earlier.close()
            with self.target.blaming(name):
                table = Staged(self.target, name, merges_into_empty=earlier is not None)
                self._tables[name] = self._held.enter_context(table)
                table.open(self._reading)
                read(table)
        if len(self._reading.sources) > 1:
            # Or else the first table could be of one run of a job, and the last of the next.
            for source, named_by in self.request.sources.items():
                with self.target.blaming(*named_by):
                    self._reading.sources[source].check_whole()

    def _plan(self, folder: Folder, parts: Mapping[str, list[Part]]) -> Plan:
        engine, label, now = self.target.engine(), self.target.label(), now_microseconds()
        built: dict[str, Built] = {}
        writes, lengths, filled = {}, {}, []
        for name, staged in self._tables.items():
            with self.target.blaming(name):
                table = staged.check()
                if isinstance(staged.result, Delta):
                    assert table
                    writes[name] = staged.result.write(table, now)
                    if rows := staged.longer_rows:
                        lengths[name] = rows
                elif staged.was_filled_meanwhile():
                    filled.append(name)
                else:
                    built[name] = staged.result
                    staged.result.stored.loaded_at = now
                    restart_ttl(staged.result.table, now)
        if filled:
            raise _FilledMeanwhile(*filled)
        tables, sent = {name: one.table for name, one in built.items()}, self.request.label
        return Plan(
            AdoptTables(engine, tables, sent, writes, lengths)
            if tables or lengths or sent
            else WriteRows(engine, writes),
            lambda outcome: Reply(200, self._report(engine, outcome.version, sent or label)),
            Saved(folder, {name: one.stored for name, one in built.items()}, parts),
        )

    def _report(self, engine: str, version: int, label: str | None) -> dict[str, Any]:
        tables = {}
        for name, staged in self._tables.items():
            report = staged.report()
            tables[name] = {member: report[member] for member in ("rows", "deleted", "warnings")}
            if self.request.is_rehearsal and not self._is_asked_to_rehearse(name):
                report["warnings"].append("Nothing was changed: another table has dry_run.")
        return {"engine": engine, "version": version, "label": label, "tables": tables}

    def _is_asked_to_rehearse(self, table: str) -> bool:
        return self.request.dry_run or self.request.tables[table].dry_run


class SingleImport(Import):
    """Of one table, whose options are parameters and whose report is the whole reply."""

    _names_tables = False

    def __init__(self, store: Store, engine: str, table: str, options: ImportOptions) -> None:
        entry = TableImport.model_validate(dict(options) | {"source": options.source or BODY})
        super().__init__(store, engine, ImportRequest(tables={table: entry}))

    def _report(self, engine: str, version: int, label: str | None) -> dict[str, Any]:
        (report,) = (staged.report() for staged in self._tables.values())
        del report["deleted"]
        return {"engine": engine, "version": version, **report}
