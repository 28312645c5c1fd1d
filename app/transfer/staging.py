"""One table's share of an import, read and held aside until the commit."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from app import formats
from app.store.encoding.parts import Folder, StoredTable
from app.store.operations import Task
from app.transfer.deletes import Deletes
from app.transfer.delta import Delta
from app.transfer.fitting import Fitting
from app.transfer.incoming import Incoming
from app.transfer.read_ahead import read_ahead
from app.transfer.rehearsal import Rehearsal
from app.transfer.sources import Source
from app.transfer.target import Target
from tpu.engine.features import check_range
from tpu.engine.keys import Keys
from tpu.engine.table import Table
from tpu.errors import Conflict, Invalid

# For a smaller file, a thread that reads ahead costs more than it saves.
_READ_AT_ONCE_BYTES = 2 << 20


class Reading(NamedTuple):
    """What the tables of one import share."""

    sources: Mapping[str, Source]
    options: formats.ReadOptions
    deletes: Deletes
    task: Task


class Built(NamedTuple):
    table: Table
    stored: StoredTable


class Staged(ExitStack):
    """Call `open`, and then `rehearse` or `load`. Closing it frees what it holds."""

    def __init__(self, target: Target, name: str, *, merges_into_empty: bool = False) -> None:
        """Into an empty table an upsert runs as a replace, which needs far less memory."""
        super().__init__()
        self.name = name
        self.result: Built | Delta
        self.deleted = 0
        self._target, self._catalog = target, target.catalog
        self._options = options = target.request.tables[name]
        self._incoming: Incoming | None = None
        self._warnings: list[str] = []
        with self._catalog.lock.reading():
            table = target.table(name)
            if merges_into_empty and table is None:
                raise self._changed_meanwhile()
            self._spec_before = table.spec if table else None
            is_upsert = options.mode == "upsert" and bool(table and table.index.count)
            self._merges = is_upsert or merges_into_empty or options.source is None
            steps = table.state.steps if table else 0
        self._fitting = Fitting(name, options, self._spec_before, steps, merges=self._merges)

    @property
    def rows_read(self) -> int:
        return self._incoming.read if self._incoming else 0

    @property
    def longer_rows(self) -> int | None:
        """The new length of an `index` table that an upsert lengthens."""
        return self.spec.rows if self._merges and self.spec != self._spec_before else None

    def open(self, reading: Reading) -> None:
        options, before = self._options, self._spec_before
        if options.source is None:
            assert before
            self.spec = before
        else:
            self._open_rows(reading.sources[options.source], reading)
        self._deletes = Keys.empty(self.spec.key)
        if options.delete_source is not None:
            with self._target.blaming(self.name, "delete_source"):
                source = reading.sources[options.delete_source]
                self._deletes = reading.deletes.read(self.name, source, self.spec)
                if (rows := (before or self.spec).rows) is not None:
                    check_range(self._deletes, rows, "delete_source")

    def rehearse(self, rehearsal: Rehearsal) -> None:
        def written_into() -> Table | None:
            return self._unchanged() if self._merges else None

        if self._incoming:
            self._fitting.warnings += rehearsal.run(self._incoming, self._deletes, written_into)
            self._check_complete(self._incoming)
        with self._catalog.lock.reading():
            self.check()

    def load(self, folder: Folder) -> None:
        """A table that is built is saved too. A delta's pieces are left to the caller."""
        incoming, memory = self._incoming, self._catalog.node.host.memory
        if self._merges:
            pieces = incoming.collect(memory, self) if incoming else []
            self.result = delta = Delta(self.name, pieces, self._deletes)
            if self.spec.rows is not None:
                with self._catalog.lock.reading():
                    table = self._unchanged()
                assert table
                delta.add_initial_rows(table, self.spec.rows, memory, self)
        else:
            assert incoming
            table = self.enter_context(Table.blank(self.spec, self._catalog.node))
            table.state.steps = self._steps
            self.result = Built(table, incoming.fill(table, folder))
        if incoming:
            self._check_complete(incoming)

    def was_filled_meanwhile(self) -> bool:
        """An upsert built a table to take an empty one's place, and that one now has rows."""
        table, is_upsert = self._unchanged(), self._options.mode == "upsert"
        return is_upsert and not self._merges and bool(table and table.index.count)

    def check(self) -> Table | None:
        """Against the table as it is now, which this gives. It also sets `deleted`."""
        table = self._unchanged()
        self._refuse_emptying(table)
        if table and len(self._deletes):
            self.deleted = len(self._deletes) - table.index.find(self._deletes)[1]
        return table

    def report(self) -> dict[str, Any]:
        spec, rows = self.spec, self._incoming.distinct if self._incoming else 0
        return {
            "rows": rows,
            "deleted": self.deleted,
            "dim": spec.dim,
            "key": spec.key,
            "bytes": (rows if self._merges else spec.rows or rows) * spec.row_bytes,
            "warnings": self._warnings + self._fitting.warnings,
        }

    def _open_rows(self, source: Source, reading: Reading) -> None:
        options, spec, size = self._options, self._spec_before, source.size()
        assert options.format
        # An hour may bring no rows for some table. A file of no bytes is more likely a failure.
        may_be_idle = bool(spec) and options.mode == "upsert" and size > 0
        read_options = replace(
            reading.options,
            key=spec.key if spec else options.key,
            dim=spec.dim if spec else None,
            expects_no_rows=options.expect_rows == 0 or may_be_idle,
            keeps_totals=options.key == "string",
            tensor=options.tensor,
            key_column=options.key_column,
            value_column=options.value_column,
            encoding=options.encoding,
        )
        contents = formats.read(options.format, source.paths, read_options)
        if size > _READ_AT_ONCE_BYTES:
            contents.pieces = read_ahead(contents.pieces)
        # An error's traceback would keep the file open, and its space in use.
        self.callback(contents.pieces.close)
        self._source, self._warnings = source, contents.warnings
        self.spec = self._fitting.spec_for(contents)
        progress = reading.task.progress
        self._incoming = Incoming(self.name, contents, self.spec, progress, is_new=spec is None)
        self._steps = self._fitting.steps_for(contents, resumes=self._incoming.resumes)

    def _unchanged(self) -> Table | None:
        table = self._target.table(self.name)
        spec = table.spec if table else None
        if spec != self._spec_before and (self._merges or spec != self.spec):
            raise self._changed_meanwhile()
        return table

    def _changed_meanwhile(self) -> Conflict:
        message = f"Table '{self.name}' was changed during the import. Send it again."
        return Conflict("table_changed", message)

    def _check_complete(self, incoming: Incoming) -> None:
        self._source.check_whole()
        expected, rows = self._options.expect_rows, incoming.distinct
        warnings = self._fitting.warnings
        if expected is not None and rows != expected:
            message = f"The file holds {rows:,} distinct keys, not the {expected:,} expected."
            raise Invalid("unexpected_rows", message, "expect_rows")
        if repeats := incoming.read - rows:
            warnings.append(f"{repeats:,} row(s) repeat a key. The last of each was kept.")
        if not rows:
            with self._catalog.lock.reading():
                self._refuse_emptying(self._target.table(self.name))
            warnings.append("The file holds no rows.")

    def _refuse_emptying(self, table: Table | None) -> None:
        """A job that fails upstream often still writes a file, with no rows in it."""
        options, incoming = self._options, self._incoming
        is_emptied = options.mode == "replace" and incoming and not incoming.distinct
        if is_emptied and table and table.index.count and options.expect_rows != 0:
            raise Invalid(
                "unexpected_rows",
                f"The file holds no rows, and would replace the {table.index.count:,} of table "
                f"'{self.name}'. If that is meant, say expect_rows=0.",
                "expect_rows",
            )
