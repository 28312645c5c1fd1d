"""The small bodies, and every reply, as the OpenAPI page describes them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tpu.engine.keys import KeyType
from tpu.engine.model import Model
from tpu.engine.optimizers import AnyOptimizer
from tpu.engine.spec import AdmitProbability, MaxRows, TableSpec, TtlSeconds, WhenFull


class EngineSpec(Model):
    tables: dict[str, TableSpec]


class TablePatch(Model):
    """A field that is left out stays as it is. Rows always stay."""

    optimizer: AnyOptimizer | None = None
    """A new type starts with fresh state, and null freezes the table."""
    ttl_seconds: TtlSeconds | None = None
    max_rows: MaxRows | None = None
    when_full: WhenFull = "error"
    admit_probability: AdmitProbability = 1.0


class AliasTarget(Model):
    engine: str
    if_engine: str | None = None
    """Answer 409 unless the alias now names this engine."""


class AliasCondition(Model):
    if_engine: str | None = None
    """Answer 409 unless the alias now names this engine."""


class RestorePoint(Model):
    engine: str
    version: Annotated[int, Field(ge=0, lt=2**63)]


class Described(BaseModel):
    """A reply. Later releases may add fields, which clients ignore."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Fault(Described):
    code: str
    """Stable, for programs."""
    message: str
    field: str = ""
    """Present where one input is to blame."""


class Error(Described):
    error: Fault


class Versioned(Described):
    version: int


class Table(Described):
    spec: TableSpec
    rows: int
    bytes: int
    """Of the rows and their optimizer state."""
    placement: Literal["host", "device"]


class Engine(Described):
    name: str
    version: int
    """Of the engine's last change."""
    label: str | None
    """That of the last import that had one."""
    tables: dict[str, Table]


class Engines(Versioned):
    engines: list[Engine]
    aliases: dict[str, str]


class Updated(Versioned):
    engine: str


class FeatureValues(Described):
    shape: list[int]
    values: list[list[float]]
    """In MessagePack, a bin of little-endian numbers."""
    missing: list[int]
    """Positions in `keys` that had no row."""


class LookedUp(Updated):
    features: dict[str, FeatureValues]


class Scored(Updated):
    scores: list[list[float | None]]
    """Null for a candidate with no row, and for those of a query that is left with no key."""
    missing: list[int]
    """Positions in the `keys` of `query` that had no row."""


class Searched(Updated):
    keys: list[list[int | str]]
    """For each query, best first. A query that is left with no key has none."""
    scores: list[list[float]]
    missing: list[int]
    """Positions in the `keys` of `query` that had no row."""


class Spread(Described):
    min: float
    p01: float
    p50: float
    p99: float
    max: float


class Statistics(Updated):
    rows: int
    sampled: int
    zero_rows: int
    """Within the sample."""
    norm: Spread | None
    """Euclidean. Null for an empty table."""
    age_seconds: Spread | None
    """Since a row's last write. Null for an empty table, and for an `index` table."""


class Imported(Updated):
    rows: int
    """The file's distinct keys."""
    dim: int
    key: KeyType
    bytes: int
    warnings: list[str]


class ImportedTable(Described):
    rows: int
    """The file's distinct keys."""
    deleted: int
    """The distinct keys of `delete_source` that had a row."""
    warnings: list[str]


class ImportedTables(Updated):
    label: str | None
    tables: dict[str, ImportedTable]


class AliasMoved(Versioned):
    previous: str | None


class Snapshot(Versioned):
    created_at: str
    """RFC 3339, in UTC."""
    bytes: int
    pinned: bool


class Snapshots(Described):
    snapshots: list[Snapshot]


class Accepted(Described):
    id: str


class Operation(Described):
    state: Literal["running", "succeeded", "failed"]
    rows: int
    result: dict[str, Any] | None
    """What the route would have answered."""
    error: Fault | None


class Probe(Described):
    state: Literal["starting", "ready", "draining", "failed"]
    reason: str = ""


class Device(Described):
    ordinal: int
    global_id: int
    kind: str
    healthy: bool
    heartbeat_age_seconds: float
    memory_used_bytes: int
    memory_limit_bytes: int


class Resource(Described):
    name: str
    references: int
    bytes: int


class Node(Versioned):
    node_id: str
    state: Literal["starting", "ready", "draining", "failed"]
    journal_version: int
    lag_seconds: float
    platform: str
    process_id: int
    process_count: int
    compilations: int
    """Programs compiled, or loaded from the cache, since the start."""
    host_memory_used_bytes: int
    """By host tables and all keys."""
    host_memory_limit_bytes: int
    devices: list[Device]
    resources: list[Resource]
