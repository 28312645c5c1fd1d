"""What both clients can do, one module for each group of routes. `steps.py` says how."""

from .catalog import CatalogMethods
from .inside import InsideMethods
from .many_tables import ManyTablesMethods
from .node import NodeMethods
from .rows import RowMethods
from .snapshots import SnapshotMethods
from .table_files import TableFileMethods


class Methods(
    RowMethods,
    InsideMethods,
    CatalogMethods,
    TableFileMethods,
    ManyTablesMethods,
    SnapshotMethods,
    NodeMethods,
):
    pass
