"""An import: the file is read and saved aside, then one change makes all of it visible."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from app import formats
from app.store.group import Outcome, Plan
from app.store.operations import Task
from app.store.records import Saved
from app.store.replies import Idempotency, Reply
from app.store.store import Store
from app.transfer.incoming import Incoming
from app.transfer.options import ImportOptions
from app.transfer.read_ahead import read_ahead
from app.transfer.rehearsal import rehearse
from app.transfer.sources import Source
from app.validation import validated
from tpu.engine.bounds import NO_SLOTS, bounded_write, now_microseconds, restart_ttl
from tpu.engine.changes import AdoptTables, WriteRows
from tpu.engine.copier import TableCopy
from tpu.engine.spec import TableSpec, check_name
from tpu.engine.table import Table
from tpu.errors import Conflict, Invalid

_FOR_NEW_TABLES = ("key", "dtype", "placement")


class _FilledMeanwhile(Exception):
    """An upsert built a table to take an empty one's place, and that one now has rows."""


class Import:
    """Make one, and call `begin`, before receiving the file."""

    def __init__(self, store: Store, engine: str, table: str, options: ImportOptions) -> None:
        check_name(engine)
        check_name(table)
        formats.check_format(options.format)
        self._store, self._catalog = store, store.catalog
        self._engine, self._name, self._options = engine, table, options
        self._meant_engine: str | None = None

    def begin(self, *, may_be_repeat: bool) -> None:
        """Notes which engine an alias names, and spares an upload that would only be refused."""
        self._store.catch_up()
        with self._catalog.lock.reading():
            # A repeat of an import that succeeded finds the table full, and gets its first reply.
            if may_be_repeat:
                self._find()
            else:
                self._current()

    def check_room(self, nbytes: int = 0) -> None:
        """Before more of the file goes to the scratch folder."""
        self._store.room.check_bulk("the import", nbytes)

    def run(
        self,
        source: Source,
        scratch: Path,
        task: Task,
        idempotency: Idempotency | None,
        max_key_bytes: int,
    ) -> Reply:
        self._source = source

        def read() -> formats.Contents:
            read_options = self._read_options(max_key_bytes, scratch)
            return formats.read(self._options.format, source.paths, read_options)

        # Into an empty table an upsert runs as a replace, which needs far less memory.
        with suppress(_FilledMeanwhile):
            return self._load(read, task, idempotency, merges_into_empty=False)
        task.rows = 0
        return self._load(read, task, idempotency, merges_into_empty=True)

    def _load(
        self,
        read: Callable[[], formats.Contents],
        task: Task,
        idempotency: Idempotency | None,
        *,
        merges_into_empty: bool,
    ) -> Reply:
        options = self._options
        with self._catalog.lock.reading():
            engine, table = self._current()
            if merges_into_empty and table is None:
                raise self._changed_meanwhile()
            self._spec_before = table.spec if table else None
            self._steps_before = table.state.steps if table else 0
            has_rows = bool(table and table.index.count)
            self._merges = options.mode == "upsert" and (has_rows or merges_into_empty)
            version = self._catalog.version
        contents = read()
        contents.pieces = read_ahead(contents.pieces)
        self._file_warnings = contents.warnings
        self._warnings: list[str] = []
        self._incoming = Incoming(
            self._name,
            contents,
            self._spec_for(contents),
            task.progress,
            is_new=table is None,
        )
        self._steps = self._steps_for(contents)
        with ExitStack() as held:
            # An error's traceback would keep the file open, and its space in use.
            held.callback(contents.pieces.close)
            if options.dry_run:
                self._warnings += rehearse(self._incoming, self._catalog, self._written_into)
                self._check_complete()
                return self._reply(engine, version)
            if self._writes_in_place:
                return self._upsert(task, idempotency, held)
            return self._replace(task, idempotency, held)

    @property
    def _writes_in_place(self) -> bool:
        return self._merges and self._incoming.spec == self._spec_before

    def _written_into(self) -> Table | None:
        return self._unchanged()[1] if self._writes_in_place else None

    def _upsert(self, task: Task, idempotency: Idempotency | None, held: ExitStack) -> Reply:
        pieces = self._incoming.collect(self._catalog.node.host.memory, held)
        self._check_complete()
        folder = held.enter_context(self._store.new_folder(task))
        saved = Saved(folder, parts={self._name: folder.save_pieces(pieces)})

        def plan() -> Plan:
            engine, table = self._unchanged()
            assert table
            slots = np.concatenate([NO_SLOTS, *(table.index.find(rows.keys)[0] for rows in pieces)])
            steps, now = table.state.steps, now_microseconds()
            write = bounded_write(self._name, table, NO_SLOTS, pieces, slots, steps=steps, now=now)
            return self._plan(WriteRows(engine, {self._name: write}), saved)

        return self._store.commit_load(plan, folder, task, idempotency)

    def _replace(self, task: Task, idempotency: Idempotency | None, held: ExitStack) -> Reply:
        """Also serves an upsert that lengthens an `index` table, from a copy of that table."""
        base = base_version = None
        if self._merges:
            with self._catalog.paused:
                engine, table = self._unchanged()
                assert table
                base = held.enter_context(TableCopy(table))
                base_version = self._catalog.resolve(engine).version
        built = held.enter_context(Table.blank(self._incoming.spec, self._catalog.node))
        folder = held.enter_context(self._store.new_folder(task))
        built.state.steps = base.steps if base else self._steps
        saved_on_the_way = self._incoming.fill(built, base, folder)
        self._check_complete()
        stored = saved_on_the_way or folder.save_table(TableCopy(built))
        saved = Saved(folder, tables={self._name: stored})

        def plan() -> Plan:
            engine, table = self._unchanged()
            if self._merges:
                if self._catalog.resolve(engine).version != base_version:
                    raise self._changed_meanwhile()
            elif self._options.mode == "upsert" and table and table.index.count:
                raise _FilledMeanwhile
            else:
                self._refuse_emptying(table)
            stored.loaded_at = now_microseconds()
            restart_ttl(built, stored.loaded_at)
            return self._plan(AdoptTables(engine, {self._name: built}), saved)

        return self._store.commit_load(plan, folder, task, idempotency)

    def _plan(self, change: AdoptTables | WriteRows, saved: Saved) -> Plan:
        def reply(outcome: Outcome) -> Reply:
            return self._reply(change.engine, outcome.version)

        return Plan(change, reply, saved)

    def _find(self) -> tuple[str, Table | None]:
        engine = self._catalog.find(self._engine)
        name = self._catalog.engine_name(self._engine)
        self._meant_engine = self._meant_engine or name
        if name != self._meant_engine:
            raise Conflict(
                "table_changed",
                f"The alias '{self._engine}' was changed during the import, which was meant for "
                f"engine '{self._meant_engine}'. Send it again to an engine's own name.",
            )
        return name, engine.tables.get(self._name) if engine else None

    def _current(self) -> tuple[str, Table | None]:
        engine, table = self._find()
        if table and table.index.count and self._options.mode is None:
            raise Conflict(
                "table_not_empty",
                f"Table '{self._name}' holds {table.index.count:,} rows. "
                "Say mode=replace or mode=upsert.",
                "mode",
            )
        return engine, table

    def _unchanged(self) -> tuple[str, Table | None]:
        engine, table = self._current()
        spec = table.spec if table else None
        if spec != self._spec_before and (self._merges or spec != self._incoming.spec):
            raise self._changed_meanwhile()
        return engine, table

    def _changed_meanwhile(self) -> Conflict:
        message = f"Table '{self._name}' was changed during the import. Send it again."
        return Conflict("table_changed", message)

    def _read_options(self, max_key_bytes: int, scratch: Path) -> formats.ReadOptions:
        options, spec = self._options, self._spec_before
        return formats.ReadOptions(
            key=spec.key if spec else options.key,
            dim=spec.dim if spec else None,
            expects_no_rows=options.expect_rows == 0,
            keeps_totals=options.key == "string",
            tensor=options.tensor,
            key_column=options.key_column,
            value_column=options.value_column,
            encoding=options.encoding,
            max_key_bytes=max_key_bytes,
            scratch=scratch,
            check_room=self.check_room,
        )

    def _spec_for(self, contents: formats.Contents) -> TableSpec:
        dim, existing = contents.row_format.dim, self._spec_before
        asked = self._options.model_dump(include=set(_FOR_NEW_TABLES), exclude_none=True)
        if existing is None:
            fields: dict[str, Any] = contents.spec.model_dump() if contents.spec else {"dim": dim}
            fields |= asked | {"key": contents.key}
            if fields.get("dtype", "float32") != "float32" and fields.pop("optimizer", None):
                self._warnings.append("The file's optimizer was left out: it needs float32.")
        else:
            if dim != existing.dim:
                raise Invalid(
                    "wrong_shape",
                    f"The file's rows have {dim} numbers, and table '{self._name}' has dim "
                    f"{existing.dim}. Import into another table, or delete this one first.",
                )
            fields = existing.model_dump()
            self._warnings += [
                f"{name}={value} was ignored: the table keeps its {name}, {fields[name]}."
                for name, value in asked.items()
                if value != fields[name]
            ]
        if contents.key == "index":
            if not contents.rows and not self._merges:
                raise Invalid("invalid_file", "The file has no rows, and an index table needs one.")
            fields["rows"] = max(contents.rows or 0, fields["rows"] if self._merges else 0)
        else:
            fields["rows"] = None
        return validated(TableSpec, fields).with_defaults(self._name)

    def _steps_for(self, contents: formats.Contents) -> int:
        """Warns of whatever part of an export's training is left out."""
        if not self._incoming.resumes:
            if self._spec_before and contents.spec and contents.spec.optimizer:
                self._warnings.append(
                    "The file's optimizer state was left out: the table has no optimizer of "
                    "that type."
                )
            return self._steps_before if self._options.mode == "upsert" else 0
        if self._merges and contents.steps != self._steps_before:
            self._warnings.append(
                f"The file's step count, {contents.steps:,}, was left out: an upsert keeps the "
                f"table's, {self._steps_before:,}."
            )
        return contents.steps

    def _check_complete(self) -> None:
        self._source.check_whole()
        expected, rows = self._options.expect_rows, self._incoming.distinct
        if expected is not None and rows != expected:
            message = f"The file holds {rows:,} distinct keys, not the {expected:,} expected."
            raise Invalid("unexpected_rows", message, "expect_rows")
        if repeats := self._incoming.read - rows:
            self._warnings.append(f"{repeats:,} row(s) repeat a key. The last of each was kept.")
        if not rows:
            with self._catalog.lock.reading():
                self._refuse_emptying(self._current()[1])
            self._warnings.append("The file holds no rows.")

    def _refuse_emptying(self, table: Table | None) -> None:
        """A job that fails upstream often still writes a file, with no rows in it."""
        options = self._options
        is_emptied = options.mode == "replace" and not self._incoming.distinct
        if is_emptied and table and table.index.count and options.expect_rows != 0:
            raise Invalid(
                "unexpected_rows",
                f"The file holds no rows, and would replace the {table.index.count:,} of table "
                f"'{self._name}'. If that is meant, say expect_rows=0.",
                "expect_rows",
            )

    def _reply(self, engine: str, version: int) -> Reply:
        spec, rows = self._incoming.spec, self._incoming.distinct
        body = {"engine": engine, "version": version, "rows": rows, "dim": spec.dim}
        nbytes = (rows if self._merges else spec.rows or rows) * spec.row_bytes
        warnings = self._file_warnings + self._warnings
        return Reply(200, body | {"key": spec.key, "bytes": nbytes, "warnings": warnings})
