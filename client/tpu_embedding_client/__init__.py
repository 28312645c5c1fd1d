"""The Python client of tpu-embedding-server: NumPy in and out, sync and async.

clients.py      `Client` and `AsyncClient`, which take the steps (steps.py) of
methods/        one module for each group of routes, over
core.py         one call, with retries.py and encoding.py
connections.py  waits for libcurl, which runs a transfer.py to an endpoint.py
training.py     a pull and a push, and over it the PyTorch module in torch/
"""

# Imports within this package are relative, because the server ships it too, as `app.cli.client`.
from .clients import AsyncClient, Client
from .errors import (
    ClientError,
    Conflict,
    ConnectionFailed,
    Forbidden,
    Invalid,
    NoRoom,
    NotFound,
    OperationFailed,
    Overloaded,
    Refused,
    TimedOut,
    TooLarge,
    Unauthenticated,
    Unavailable,
    UnexpectedReply,
    Untrusted,
)
from .features import Feature
from .options import ImportOptions, TableImport, TablePatch, TableSpec
from .replies import (
    AliasMoved,
    Engine,
    Engines,
    Exported,
    Hits,
    Imported,
    ImportedTable,
    ImportedTables,
    Lookup,
    Node,
    Operation,
    Pending,
    Probe,
    Scores,
    Snapshot,
    Spread,
    Statistics,
    Table,
    TableKeys,
    Updated,
    Versioned,
)

__all__ = [
    "AliasMoved",
    "AsyncClient",
    "Client",
    "ClientError",
    "Conflict",
    "ConnectionFailed",
    "Engine",
    "Engines",
    "Exported",
    "Feature",
    "Forbidden",
    "Hits",
    "ImportOptions",
    "Imported",
    "ImportedTable",
    "ImportedTables",
    "Invalid",
    "Lookup",
    "NoRoom",
    "Node",
    "NotFound",
    "Operation",
    "OperationFailed",
    "Overloaded",
    "Pending",
    "Probe",
    "Refused",
    "Scores",
    "Snapshot",
    "Spread",
    "Statistics",
    "Table",
    "TableImport",
    "TableKeys",
    "TablePatch",
    "TableSpec",
    "TimedOut",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "UnexpectedReply",
    "Untrusted",
    "Updated",
    "Versioned",
]
