"""The programs that a server runs, at a realistic size. Every check of programs reads this list."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, Literal, NamedTuple, TypeAlias

from tpu.engine.optimizers import OPTIMIZERS
from tpu.executors.row_format import RowFormat
from tpu.executors.xla.layout import WORD_BYTES, Layout, Shard, ceil_div, rung_for
from tpu.executors.xla.programs.catalog import buffer_programs, step_programs, workspace_programs
from tpu.executors.xla.programs.storage import Grow, Zeros
from tpu.executors.xla.tuning import Tuning
from tpu.runtime.node_context import SumOfSquares
from tpu.runtime.program import Program

Kind: TypeAlias = Literal[
    "gather", "pool", "scatter", "score", "top-k", "create", "grow", "step", "workspace", "proof"
]

MIB = 1 << 20
SHARD_BYTES = 512 * MIB
LARGER_BY = 4


class Served(NamedTuple):
    kind: Kind
    subject: str
    """A row format, an optimizer, or a part of the workspace."""
    bucket: str
    program: Program
    on_larger_table: Program | None = None
    """The same work on a table `LARGER_BY` times the size, if it takes a table."""

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.kind, self.subject, self.bucket)))

    @property
    def makes_table(self) -> bool:
        return self.kind in ("create", "grow")


def served_programs(tuning: Tuning, formats: Sequence[RowFormat]) -> list[Served]:
    """Each once, though formats share some. Buckets ascend."""
    distinct: dict[Program, Served] = {}
    for each in _every_program(tuning, formats):
        distinct.setdefault(each.program, each)
    return list(distinct.values())


def _every_program(tuning: Tuning, formats: Sequence[RowFormat]) -> Iterator[Served]:
    # An optimizer's state is in buffers that are not served.
    for served, row_format in product((True, False), formats):
        subject = f"{row_format.dtype} x {row_format.dim}"
        realistic = _table_programs(tuning, row_format, SHARD_BYTES, served=served)
        larger = _table_programs(tuning, row_format, SHARD_BYTES * LARGER_BY, served=served)
        for kind, by_bucket in realistic.items():
            for bucket, program in by_bucket.items():
                twin = larger[kind][bucket]
                yield Served(kind, subject, str(bucket), program, None if twin == program else twin)
    # The smallest shard takes other branches: it is one tile, and is scored without a loop.
    for kind, by_bucket in _table_programs(tuning, RowFormat("float32", 64), 1).items():
        yield from (Served(kind, "a new table", str(n), by_bucket[n]) for n in by_bucket)
    for name, optimizer in OPTIMIZERS.items():
        for dim in sorted({each.dim for each in formats}):
            steps = step_programs(optimizer(type=name, learning_rate=0.1).program(dim), tuning)
            yield from (Served("step", f"{name} x {dim}", str(n), steps[n]) for n in steps)
    workspace = workspace_programs(tuning)
    yield Served("workspace", "create", "", workspace.zeros)
    for subject, transfers in (("load", workspace.loads), ("unload", workspace.unloads)):
        yield from (Served("workspace", subject, str(n), transfers[n]) for n in transfers)
    yield Served("proof", "", "", SumOfSquares())


def _table_programs(
    tuning: Tuning, row_format: RowFormat, shard_bytes: int, *, served: bool = True
) -> dict[Kind, Mapping[Any, Program]]:
    def shard_of(rows: int) -> Shard:
        return Shard(layout, rung_for(rows, row_format.dim))

    layout = Layout.of(row_format)
    shard = shard_of(ceil_div(shard_bytes, layout.row_words * WORD_BYTES))
    programs = buffer_programs(shard, tuning, served=served)
    return {
        "gather": programs.gathers,
        "pool": programs.pools,
        "scatter": programs.scatters,
        "score": programs.scores,
        "top-k": programs.selects,
        "create": {"": Zeros(tuple(shard.operands()))},
        "grow": {"": Grow(shard, shard_of(shard.rows + 1))},
    }
