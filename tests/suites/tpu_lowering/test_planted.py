"""Each fault is planted, in the server's own programs where it can be, and must be caught."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import NamedSharding

from tests.suites.tpu_lowering.listed import SLICES, check_footprint, lower, mesh_of
from tests.suites.tpu_lowering.planted import LINES, SLOTS, TABLE, UNPACKED_GATHER, gather, planted
from tests.suites.tpu_lowering.rules import Inspection
from tpu.executors.row_format import RowFormat
from tpu.executors.xla.layout import Shard
from tpu.executors.xla.programs.reads import GatherPiece
from tpu.executors.xla.programs.storage import Scatter
from tpu.executors.xla.tuning import TUNINGS
from tpu.runtime.clique import Clique
from tpu.runtime.program import CHIPS, Operand
from tpu.selftest.footprint import measure
from tpu.selftest.served import served_programs

DONATED = TABLE._replace(donated=True)
PLAIN, INT8 = RowFormat("float32", 64), RowFormat("int8", 200)
every_slice = pytest.mark.parametrize("chips", SLICES)


def faults(served, chips=4):
    # Not through the cache: a test may have altered the program's code.
    return Inspection(served, lower.__wrapped__(served.program, chips).compiler_ir()).faults()


def caught(fault, found):
    return any(each.startswith(fault) for each in found)


def own(kind, row_format=PLAIN, platform="tpu"):
    return next(e for e in served_programs(TUNINGS[platform], [row_format]) if e.kind == kind)


def recast(served, subclass):
    """The same program, with the subclass's fault."""
    return served._replace(
        program=subclass(**vars(served.program)),
        on_larger_table=subclass(**vars(served.on_larger_table)),
    )


def scatter(table, slots):
    return table.at[slots].set(1)


def reshaped(table, slots):
    return table.reshape(-1, 64)[slots].reshape(-1, 128)[:64]


def by_platform(*, cpu, tpu):
    return planted(lambda *arguments: lax.platform_dependent(*arguments, cpu=cpu, tpu=tpu))


def few_lines(table, slots):
    return table[slots[:64]]


def product(table, slots):
    return table @ jnp.ones((128, 64), table.dtype)


def on_the_cpu_alone(table, slots):
    return jax.ffi.ffi_call("lapack_sgetrf_ffi", slots)(slots)


def in_a_loop(table, slots):
    return lax.fori_loop(0, slots[0], lambda _, lines: jax.jit(jnp.flip)(lines), table)[slots]


def in_a_branch(table, slots):
    return lax.cond(slots[0] > 0, scatter, lambda lines, _: lines, table, slots)


SOUND = {
    "gather": planted(gather),
    "scatter": planted(scatter, DONATED),
    "slice": planted(lambda table, slots: lax.dynamic_slice_in_dim(table, slots[0], 1024)),
    "product": planted(lambda table, slots: jnp.ones((8, LINES), table.dtype) @ table),
    "a branch for the CPU": by_platform(cpu=reshaped, tpu=few_lines),
}
FAULTY = {
    "[rows, 64]": ("unpacked", UNPACKED_GATHER),
    "flat table": ("unpacked", planted(gather, TABLE._replace(shape=(LINES * 128,)))),
    "no donation": ("not aliased", planted(scatter)),
    "reshape": ("table-sized: stablehlo.reshape", planted(reshaped)),
    "transpose": ("table-sized: stablehlo.transpose", planted(lambda t, s: t.T[:, s])),
    "convert": ("table-sized: stablehlo.convert", planted(lambda t, s: t.astype("float32")[s])),
    "dense update": ("table-sized: stablehlo.add", planted(lambda t, s: t + t, DONATED)),
    "half the table": ("table-sized: stablehlo.slice", planted(lambda t, s: t[: LINES // 2][s])),
    "all scores": ("table-sized: stablehlo.dot_general", planted(product)),
    "padding": ("table-sized: stablehlo.pad", planted(lambda t, s: jnp.pad(t, 1)[s])),
    "in a loop": ("table-sized: stablehlo.reverse", planted(in_a_loop)),
    "swapped branches": (
        "table-sized: stablehlo.reshape",
        by_platform(cpu=few_lines, tpu=reshaped),
    ),
    "in a branch": ("table-sized: stablehlo.case", planted(in_a_branch, DONATED)),
    "gathered words": ("part of a line", planted(lambda t, s: t[s[:, None], s[None, :128]])),
    "gathered halves": ("part of a line", planted(lambda t, s: t[s, :64])),
    "scattered words": (
        "part of a line",
        planted(lambda t, s: t.at[s[:, None], s[None, :128]].set(1), DONATED),
    ),
    "scattered halves": ("part of a line", planted(lambda t, s: t.at[s, :64].set(1), DONATED)),
    "all-gather": ("collective", planted(lambda t, s: lax.all_gather(t, CHIPS, tiled=True)[s])),
    "all-reduce": ("collective", planted(lambda t, s: lax.psum(t, CHIPS)[s])),
    "permute": ("collective", planted(lambda t, s: lax.ppermute(t, CHIPS, [(0, 1)])[s])),
    "many rows": ("collective", planted(lambda t, s: lax.psum(t[: 1 << 14], CHIPS))),
    "replicated": ("resharded", planted(gather, TABLE._replace(sharded=False))),
    "LAPACK": ("foreign call: lapack", planted(on_the_cpu_alone)),
}


@every_slice
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_program_passes(name, chips):
    assert faults(SOUND[name], chips) == []


@every_slice
@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_caught(name, chips):
    fault, served = FAULTY[name]
    assert caught(fault, faults(served, chips))


@pytest.mark.parametrize("kind", ["gather", "pool", "scatter", "score", "create", "grow"])
def test_the_servers_own_table_unpacked(monkeypatch, kind):
    def rows(shard, *, donated=False):
        return [Operand((shard.rows + 8, 64), "uint32", sharded=True, donated=donated)]

    monkeypatch.setattr(Shard, "operands", rows)
    served = own(kind)
    if hasattr(served.program, "whole_lines"):
        served = served._replace(program=replace(served.program, whole_lines=False))
    assert caught("unpacked", faults(served))


@pytest.mark.parametrize("kind", ["gather", "pool", "scatter"])
def test_the_cpus_form_is_not_taken_for_the_tpus(kind):
    assert caught("table-sized: stablehlo.reshape", faults(own(kind, platform="cpu")))


class Undonated:
    def arguments(self):
        return [operand._replace(donated=False) for operand in super().arguments()]


@dataclass(frozen=True)
class UndonatedScatter(Undonated, Scatter):
    pass


@dataclass(frozen=True)
class UndonatedReply(Undonated, GatherPiece):
    pass


@dataclass(frozen=True)
class UndonatedScales(Scatter):
    def arguments(self):
        *others, scales = super().arguments()
        return [*others, scales._replace(donated=False)]


@pytest.mark.parametrize(
    ("kind", "row_format", "subclass"),
    [
        ("scatter", PLAIN, UndonatedScatter),
        ("scatter", INT8, UndonatedScales),
        ("gather", PLAIN, UndonatedReply),
    ],
)
def test_the_servers_own_update_without_donation(kind, row_format, subclass):
    assert caught("not aliased", faults(recast(own(kind, row_format), subclass)))


def test_a_collective_in_a_program_that_one_host_may_fail_to_start(monkeypatch):
    monkeypatch.setattr(GatherPiece, "recoverable", True)
    assert caught("collective: the other hosts", faults(own("gather")))


def test_a_call_back_into_python_cannot_be_lowered():
    with pytest.raises(ValueError, match="AbstractMesh"):
        faults(planted(lambda table, slots: jax.pure_callback(abs, slots, slots)))


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64"])
def test_a_64_bit_type(dtype):
    with jax.enable_x64():
        found = faults(planted(lambda table, slots: (slots.astype(dtype) + 1).astype("int32")))
    assert caught("64-bit", found)


@every_slice
@pytest.mark.parametrize("where", ["nowhere", "argument", "result", "between", "no shard_map"])
def test_a_table_that_is_resharded(where, chips):
    mesh, by_line = mesh_of(chips), jax.P(CHIPS)
    by_lane = NamedSharding(mesh, jax.P(None, CHIPS))
    placed = dict.fromkeys(("argument", "result"), NamedSharding(mesh, by_line)) | {where: by_lane}
    sharded = jax.shard_map(scatter, mesh=mesh, in_specs=(by_line, jax.P()), out_specs=by_line)

    def program(table, slots):
        if where == "between":
            table = lax.with_sharding_constraint(table, by_lane)
        return (scatter if where == "no shard_map" else sharded)(table, slots)

    traced = jax.jit(program, out_shardings=placed["result"], donate_argnums=0).trace(
        jax.ShapeDtypeStruct(TABLE.whole_shape(chips), TABLE.dtype, sharding=placed["argument"]),
        jax.ShapeDtypeStruct(SLOTS.shape, SLOTS.dtype, sharding=NamedSharding(mesh, jax.P())),
    )
    found = Inspection(SOUND["scatter"], traced.lower(lowering_platforms=("tpu",)).compiler_ir())
    assert caught("resharded", found.faults()) == (where != "nowhere")


def test_reading_the_old_table_after_a_write_shows_only_in_the_cpu_compilers_memory():
    def write_then_read(table, slots):
        written = scatter(table, slots)
        return written, table[written[slots][:, 0]]

    served, larger = (
        planted(write_then_read, DONATED._replace(shape=(lines, 128)), (True, True))
        for lines in (LINES, 4 * LINES)
    )
    assert faults(served) == []
    footprint = measure(Clique(jax.devices()), served._replace(on_larger_table=larger.program))
    with pytest.raises(AssertionError, match="more on a table 4 times the size"):
        check_footprint(footprint)
