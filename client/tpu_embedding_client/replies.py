"""What calls return. A field that a later server adds is ignored."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Floats = NDArray[np.float32]
KeyList = NDArray[np.integer[Any]] | list[str]
Result = TypeVar("Result")


class Versioned(Struct, frozen=True):
    version: int


class Updated(Versioned, frozen=True):
    engine: str
    """The engine's own name, even if the call named an alias."""


class Lookup(Updated, frozen=True):
    values: dict[str, Floats]
    """For each feature, a row for each key or bag."""
    missing: dict[str, list[int]]
    """For each feature, the positions of the keys that had no row, counted across its bags."""


class Hits(Updated, frozen=True):
    keys: list[list[int | str]]
    """For each query, best first. A query that is left with no key has none."""
    scores: list[Floats]
    missing: list[int]
    """The positions of the keys in `query` that had no row, counted across its bags."""


class Scores(Updated, frozen=True):
    scores: list[Floats]
    """For each query, in the order sent. NaN for a candidate with no row or a query with no key."""
    missing: list[int]
    """As in `Hits`."""


class TableKeys(Versioned, frozen=True):
    keys: KeyList
    """Strings in a list, or integers in an array: `uint64` for such a table, else `int64`."""


class Spread(Struct, frozen=True):
    min: float
    p01: float
    p50: float
    p99: float
    max: float


class Statistics(Updated, frozen=True):
    rows: int
    sampled: int
    zero_rows: int
    """Within the sample."""
    norm: Spread | None
    """Euclidean. `None` for an empty table."""
    age_seconds: Spread | None
    """Since a row's last write. `None` for an empty table, and for an `index` table."""


class Table(Struct, frozen=True):
    spec: dict[str, Any]
    rows: int
    bytes: int
    placement: str


class Engine(Versioned, frozen=True):
    name: str
    tables: dict[str, Table]
    label: str | None = None
    """That of the last import that had one."""


class Engines(Versioned, frozen=True):
    engines: list[Engine]
    aliases: dict[str, str]


class AliasMoved(Versioned, frozen=True):
    previous: str | None


class Imported(Updated, frozen=True):
    rows: int
    dim: int
    key: str
    bytes: int
    warnings: list[str]


class ImportedTable(Struct, frozen=True):
    rows: int
    deleted: int
    """The keys to delete that had a row."""
    warnings: list[str]


class ImportedTables(Updated, frozen=True):
    label: str | None
    tables: dict[str, ImportedTable]


class Exported(Versioned, frozen=True):
    bytes: int


class Snapshot(Versioned, frozen=True):
    created_at: str
    bytes: int
    pinned: bool


class Fault(Struct, frozen=True):
    code: str
    message: str
    field: str | None = None


class Operation(Struct, frozen=True):
    state: str
    """`running`, `succeeded` or `failed`."""
    rows: int
    result: dict[str, Any] | None = None
    error: Fault | None = None


@dataclass(frozen=True)
class Pending(Generic[Result]):
    """Work that the server has accepted. `wait` gives its result."""

    id: str
    kind: type[Result]


class Probe(Struct, frozen=True):
    state: str
    reason: str = ""
    passed: bool = False

    def __bool__(self) -> bool:
        return self.passed


class Device(Struct, frozen=True):
    ordinal: int
    global_id: int
    kind: str
    healthy: bool
    heartbeat_age_seconds: float
    memory_used_bytes: int
    memory_limit_bytes: int


class Resource(Struct, frozen=True):
    name: str
    references: int
    bytes: int


class Node(Versioned, frozen=True):
    node_id: str
    state: str
    journal_version: int
    lag_seconds: float
    platform: str
    process_id: int
    process_count: int
    compilations: int
    host_memory_used_bytes: int
    host_memory_limit_bytes: int
    devices: list[Device]
    resources: list[Resource]
