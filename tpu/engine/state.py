"""An engine's state: a named set of tables."""

from collections.abc import Mapping

from tpu.engine.table import Table
from tpu.errors import NotFound, quoted
from tpu.runtime.resource_manager import Resource


class EngineState(Resource):
    """Its set of tables never changes: adding, patching or dropping one makes a new state.

    So whatever was checked against a state's specs holds for as long as that state is current.
    """

    def __init__(self, name: str, tables: Mapping[str, Table], label: str | None = None) -> None:
        """Takes over one reference to each table."""
        super().__init__()
        self.name = name
        self.tables = dict(tables)
        self.label = label
        """What the last import with a label called these rows."""
        self.version = 0
        """The server's version at this engine's last change."""

    def table(self, name: str, field: str | None = None) -> Table:
        try:
            return self.tables[name]
        except KeyError:
            known = quoted(sorted(self.tables))
            message = f"Engine '{self.name}' has no table {quoted(name)}. Its tables are {known}."
            raise NotFound("table_not_found", message, field) from None

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.tables.values())

    def _free(self) -> None:
        for table in self.tables.values():
            table.release()
