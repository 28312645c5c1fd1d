"""Everything that can happen to a catalog.

A change holds results, never gradients or a rule to evaluate, so applying it gives the same bits
on any hardware and at any time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tpu.engine.keys import Keys
from tpu.engine.rows import Rows
from tpu.engine.spec import TableSpec
from tpu.engine.table import Table


@dataclass(frozen=True)
class EditTables:
    """Creates, patches or (with None) drops tables, and creates the engine if it is absent."""

    engine: str
    specs: Mapping[str, TableSpec | None]


@dataclass(frozen=True)
class DeleteEngine:
    engine: str


@dataclass(frozen=True)
class MoveAlias:
    alias: str
    engine: str | None
    """None deletes the alias."""


@dataclass(frozen=True)
class TableWrite:
    """No key appears twice, over `deleted` and all the pieces."""

    deleted: Keys
    pieces: Sequence[Rows]
    steps: int
    """The table's step count afterwards."""
    time: int
    """Microseconds since 1970, and later than the table's every earlier write."""


@dataclass(frozen=True)
class WriteRows:
    engine: str
    tables: Mapping[str, TableWrite]


@dataclass(frozen=True)
class AdoptTables:
    """Adds or replaces tables with ones that were built aside. Their maker keeps its references.

    An import of many tables may, in the same version, write to others and label the engine.
    """

    engine: str
    tables: Mapping[str, Table]
    label: str | None = None
    """None keeps the engine's."""
    writes: Mapping[str, TableWrite] = field(default_factory=dict)
    lengths: Mapping[str, int] = field(default_factory=dict)
    """The new `rows` of `index` tables. Their writes hold every row that is added."""


Change: TypeAlias = EditTables | AdoptTables | DeleteEngine | MoveAlias | WriteRows
