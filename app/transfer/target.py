"""What an import asks of the engine and its tables: on arrival, while it reads, and at its commit.

Call these under the catalog's lock, or on the writer's thread.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from app.transfer.options import ImportRequest
from tpu.engine.catalog import Catalog
from tpu.engine.table import Table
from tpu.errors import Conflict, EmbeddingError, Unavailable, quoted


class Target:
    """With `names_tables`, an error says which of the request's tables is to blame."""

    def __init__(
        self, catalog: Catalog, name: str, request: ImportRequest, *, names_tables: bool
    ) -> None:
        self.catalog, self.request = catalog, request
        self._name, self._names_tables = name, names_tables
        self._meant: str | None = None

    def engine(self) -> str:
        """The engine's own name. An alias must go on naming the one that it named at first."""
        self.catalog.check_open()
        name = self.catalog.engine_name(self._name)
        self._meant = self._meant or name
        if name != self._meant:
            raise Conflict(
                "table_changed",
                f"The alias '{self._name}' was changed during the import, which was meant for "
                f"engine '{self._meant}'. Send it again to an engine's own name.",
            )
        return name

    def label(self) -> str | None:
        """The engine's, which must be the one that the request expects."""
        engine, expected = self.catalog.find(self.engine()), self.request.if_label
        label = engine.label if engine else None
        if self.request.is_conditional and label != expected:
            has = "no label" if label is None else f"the label {quoted(label)}"
            follows = "none" if expected is None else quoted(expected)
            remedy = (
                "It has been applied already."
                if label == self.request.label
                else "Send the imports that lead there first, or a whole one without if_label."
            )
            message = f"Engine '{self._meant}' has {has}, and this import expects {follows}."
            raise Conflict("label_mismatch", f"{message} {remedy}", "if_label")
        return label

    def table(self, name: str) -> Table | None:
        """None if the import will create it."""
        options = self.request.tables[name]
        if options.source is None:
            return self.catalog.resolve(self.engine()).table(name)
        engine = self.catalog.find(self.engine())
        table = engine.tables.get(name) if engine else None
        if table and table.index.count and options.mode is None:
            raise Conflict(
                "table_not_empty",
                f"Table '{name}' holds {table.index.count:,} rows. "
                "Say mode=replace or mode=upsert.",
                "mode",
            )
        return table

    def check(self) -> None:
        self.label()
        for name in self.request.tables:
            with self.blaming(name):
                self.table(name)

    @contextmanager
    def blaming(self, table: str, member: str | None = None) -> Iterator[None]:
        """`member` is the one at fault, whatever the error says."""
        try:
            yield
        except EmbeddingError as error:
            is_placed = (error.field or "").startswith("tables.")
            if self._names_tables and not is_placed and not isinstance(error, Unavailable):
                error.field = ".".join(filter(None, ["tables", table, member or error.field]))
                if f"'{table}'" not in error.message:
                    of = "the deletes of " if member == "delete_source" else ""
                    error.message = f"In {of}table '{table}': {error.message}"
            raise
