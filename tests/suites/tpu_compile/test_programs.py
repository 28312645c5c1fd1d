"""The server's own programs, compiled for TPUs that are not here. Nothing is run."""

import math
import re

import pytest
from jax.stages import Compiled

from tests.suites.tpu_compile.slices import CHIPS_IN, FOUR_HOSTS, GENERATIONS, clique_of, every_case
from tests.suites.tpu_lowering.listed import (
    CROSS_CHIPS,
    MOST_COLLECTIVE_BYTES,
    check_footprint,
    largest_buckets,
    listed,
)
from tests.suites.tpu_lowering.planted import UNPACKED_GATHER
from tpu.executors.xla.layout import WORD_BYTES
from tpu.runtime.node_context import SumOfSquares
from tpu.selftest.footprint import measure
from tpu.selftest.served import MIB

COLLECTIVE = re.compile(
    r"= (.*?) (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-\w+)(?:-start)?\("
)


def collective_bytes(compiled: Compiled) -> list[int]:
    return [
        WORD_BYTES * math.prod(int(length) for length in shape.split(",") if length)
        for results in COLLECTIVE.findall(compiled.as_text())
        for shape in re.findall(r"\[([\d,]*)\]", results)
    ]


@pytest.mark.parametrize(
    ("topology", "served"), every_case(), ids=lambda value: getattr(value, "name", value)
)
def test_a_program(topology, served, record_property):
    clique, program = clique_of(topology), served.program
    # The largest bucket stands for the others on the larger table, which spares many minutes.
    is_largest = served in largest_buckets(listed(CHIPS_IN[topology], served.kind))
    footprint = measure(clique, served if is_largest else served._replace(on_larger_table=None))
    check_footprint(footprint)

    clique.hold([program])
    compiled = clique.compiled(program)
    clique.release([program])
    moved = collective_bytes(compiled)
    assert bool(moved) == (served.kind in CROSS_CHIPS)
    assert max(moved, default=0) <= MOST_COLLECTIVE_BYTES
    if served.kind == "create":
        # The budget is charged for what the chip really spends.
        charged = sum(WORD_BYTES * math.prod(each.shape) for each in program.results)
        assert charged <= compiled.memory_analysis().output_size_in_bytes <= charged + 4096

    record_property("compiled", (topology, served))
    temporary_mib = round(footprint.temporary_bytes / MIB, 1)
    record_property(f"most MiB of temporaries, {served.kind}", temporary_mib)
    if 'execution_thread="sparsecore"' in compiled.as_text():
        record_property(f"on SparseCore, {topology} {served.kind}", served.subject)


@pytest.mark.parametrize("topology", GENERATIONS)
def test_the_proof_on_one_chip(topology):
    clique = clique_of(topology)
    compiled = clique.compile_for_one(SumOfSquares(), clique.devices[-1])
    assert not collective_bytes(compiled)


def test_on_tpus_alone_four_hosts_are_in_order():
    devices = clique_of(FOUR_HOSTS).devices
    assert [device.process_index for device in devices] == sorted([0, 1, 2, 3] * 4)


@pytest.mark.parametrize("topology", ["v5e:2x2", "v5p:2x2x1", "v6e:2x2"])
def test_on_tpus_alone_an_unpacked_table_is_copied(topology, record_property):
    footprint = measure(clique_of(topology), UNPACKED_GATHER)
    record_property("most MiB of temporaries, unpacked", round(footprint.temporary_bytes / MIB, 1))
    with pytest.raises(AssertionError, match="large temporaries"):
        check_footprint(footprint)
