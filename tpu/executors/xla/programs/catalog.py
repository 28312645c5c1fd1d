"""Which programs exist: the whole, bounded set for the workspace, a buffer or an optimizer."""

from dataclasses import dataclass

from tpu.executors.interface import StepProgram
from tpu.executors.row_format import RowFormat
from tpu.executors.xla.layout import Layout, Shard
from tpu.executors.xla.programs.reads import GatherPiece, Load, PoolPiece, Unload
from tpu.executors.xla.programs.search import Score, SelectBest
from tpu.executors.xla.programs.step import Step
from tpu.executors.xla.programs.storage import Scatter, Zeros
from tpu.executors.xla.tuning import Tuning
from tpu.runtime.program import Operand, Program

# A tile starts on a line's edge in every array of a table, and a line holds up to 128 rows.
_SMALLEST_TILE = 128


@dataclass(frozen=True)
class WorkspacePrograms:
    zeros: Zeros
    loads: dict[int, Load]
    unloads: dict[int, Unload]

    def all(self) -> list[Program]:
        return [self.zeros, *self.loads.values(), *self.unloads.values()]


@dataclass(frozen=True)
class BufferPrograms:
    """Each by its bucket, ascending. Only a buffer that is served is pooled or searched."""

    gathers: dict[int, GatherPiece]
    scatters: dict[int, Scatter]
    pools: dict[int, PoolPiece]
    scores: dict[int, Score]
    selects: dict[tuple[int, int], SelectBest]
    """By the buckets of queries and of `k`."""

    def all(self) -> list[Program]:
        kinds = (self.pools, self.gathers, self.scatters, self.scores, self.selects)
        return [program for kind in kinds for program in kind.values()]


def workspace_programs(tuning: Tuning) -> WorkspacePrograms:
    tape, reply = tuning.tape_sizes[-1], tuning.reply_sizes[-1]
    return WorkspacePrograms(
        Zeros((Operand((tape,), "int32"), Operand((), "int32"), Operand((reply,), "uint32"))),
        {size: Load(size, tape) for size in tuning.tape_sizes},
        {size: Unload(size, reply, tuning.pinned_results) for size in tuning.reply_sizes},
    )


def buffer_programs(shard: Shard, tuning: Tuning, *, served: bool) -> BufferPrograms:
    scaled, whole_lines = shard.layout.scaled, tuning.whole_lines
    read_options = (tuning.tape_sizes[-1], tuning.reply_sizes[-1], whole_lines)
    gathers = {n: GatherPiece(shard, n, *read_options) for n in scaled(tuning.gather_buckets)}
    scatters = {n: Scatter(shard, n, whole_lines) for n in scaled(tuning.write_buckets)}
    if not served:
        return BufferPrograms(gathers, scatters, {}, {}, {})
    # Pooling is the slowest to compile, so small tables make do with its smallest bucket.
    smallest, *larger = scaled(tuning.pool_buckets)
    pool_buckets = [smallest, *(bucket for bucket in larger if bucket < shard.rows)]
    pools = {n: PoolPiece(shard, n, *read_options) for n in pool_buckets}

    def fitted(rows: int) -> int:
        return min(shard.rows, max(_SMALLEST_TILE, *scaled([rows])))

    scores = {
        queries: Score(shard, fitted(block), fitted(tile), queries)
        for queries, block, tile in tuning.search_buckets
    }
    selects = {
        (queries, k): SelectBest(score.block, queries, k)
        for queries, score in scores.items()
        for k in tuning.top_k_buckets
        if k < score.block
    }
    return BufferPrograms(gathers, scatters, pools, scores, selects)


def step_programs(step: StepProgram, tuning: Tuning) -> dict[int, Step]:
    buckets = Layout.of(RowFormat("float32", step.dim)).scaled(tuning.write_buckets)
    return {bucket: Step(step, bucket, tuning.pinned_results) for bucket in buckets}
