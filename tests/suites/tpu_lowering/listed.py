"""The list of TPU programs, and its limits. CI lowers it, and `make tpu-compile` compiles it."""

from functools import cache
from typing import get_args

from jax.sharding import AbstractMesh, AxisType
from jax.stages import Lowered

from tpu.executors.row_format import Dtype, RowFormat
from tpu.executors.xla.tuning import TUNINGS, TUNINGS_ACROSS_HOSTS
from tpu.runtime.clique import trace
from tpu.runtime.program import CHIPS, Program
from tpu.selftest.footprint import Footprint
from tpu.selftest.served import MIB, Kind, Served, served_programs

KINDS = get_args(Kind)
DIMS = (1, 16, 48, 64, 128, 200)
FORMATS = [RowFormat(dtype, dim) for dtype in get_args(Dtype) for dim in DIMS]
SLICES = {4: TUNINGS["tpu"], 16: TUNINGS_ACROSS_HOSTS["tpu"]}
"""The tuning for each number of chips."""
CROSS_CHIPS = ("gather", "pool", "top-k")

MOST_TEMPORARY_BYTES = 48 * MIB
MOST_GROWTH_BYTES = MIB
MOST_COLLECTIVE_BYTES = 4 * MIB


@cache
def listed(chips: int, kind: str) -> list[Served]:
    return [each for each in served_programs(SLICES[chips], FORMATS) if each.kind == kind]


def largest_buckets(programs: list[Served]) -> list[Served]:
    return list({each.subject: each for each in programs}.values())


def mesh_of(chips: int) -> AbstractMesh:
    # The default type of an axis differs between versions of JAX. A clique's mesh has this one.
    return AbstractMesh((chips,), (CHIPS,), axis_types=(AxisType.Auto,))


@cache
def lower(program: Program, chips: int) -> Lowered:
    """What the server would hand to a TPU's compiler."""
    return trace(program, mesh_of(chips)).lower(lowering_platforms=("tpu",))


def check_footprint(footprint: Footprint) -> None:
    """Stricter than the selftest, which must allow for any chip."""
    assert footprint.fault is None, footprint
    assert footprint.growth_bytes <= MOST_GROWTH_BYTES, f"grows with the table: {footprint}"
    assert footprint.temporary_bytes <= MOST_TEMPORARY_BYTES, f"large temporaries: {footprint}"
