"""Every served program, lowered for a TPU. No TPU compiler sees one, and nothing is run."""

import ast
import importlib
import inspect
import math
import pkgutil
from pathlib import Path

import jax
import pytest

import tpu.executors.xla.programs
from tests.suites.tpu_lowering.listed import (
    CROSS_CHIPS,
    FORMATS,
    KINDS,
    SLICES,
    check_footprint,
    largest_buckets,
    listed,
    lower,
)
from tests.suites.tpu_lowering.rules import Inspection
from tpu.executors.xla.layout import Layout
from tpu.runtime.clique import Clique, trace
from tpu.runtime.program import Program
from tpu.selftest.footprint import measure

ROOT = Path(__file__).parents[3]
TRACED = (
    "executors/xla/programs/*.py",
    "executors/xla/chunks.py",
    "executors/xla/layout.py",
    "executors/xla/tuning.py",
    "runtime/program.py",
    "engine/optimizers/*.py",
)
ASKS_FOR_THE_PLATFORM = {
    *("default_backend", "get_backend", "devices", "local_devices", "device_count"),
    *("platform", "platform_dependent", "device_kind", "environ", "getenv"),
}


@pytest.mark.parametrize("chips", SLICES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_form_suits_a_tpu(kind, chips):
    assert listed(chips, kind)
    for served in listed(chips, kind):
        inspection = Inspection(served, lower(served.program, chips).compiler_ir())
        assert inspection.faults() == [], served.name
        assert bool(inspection.collectives()) == (kind in CROSS_CHIPS), served.name


@pytest.mark.parametrize("kind", KINDS)
def test_on_the_cpu_compiler_temporaries_follow_the_batch(kind):
    clique = Clique(jax.devices())
    for served in largest_buckets(listed(clique.size, kind)):
        check_footprint(measure(clique, served))


def test_the_list_has_every_class_of_program():
    def concrete(base):
        for each in base.__subclasses__():
            yield from concrete(each)
            if each.__module__.startswith("tpu.") and not inspect.isabstract(each):
                yield each

    package = tpu.executors.xla.programs
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    assert {type(each.program) for kind in KINDS for each in listed(4, kind)} == {
        *concrete(Program)
    }


@pytest.mark.parametrize("kind", ["gather", "pool", "scatter", "score"])
def test_the_list_has_a_shard_of_512_mib_for_every_format(kind):
    def table_bytes(program):
        return sum(4 * math.prod(each.shape) for each in program.arguments() if each.sharded)

    programs = [each.program for each in listed(4, kind)]
    layouts = {each.shard.layout for each in programs if table_bytes(each) >= 512 << 20}
    assert layouts == {Layout.of(each) for each in FORMATS}


def platform_questions(source):
    nodes = list(ast.walk(ast.parse(source)))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.name for node in nodes if isinstance(node, ast.alias)}
    return names & ASKS_FOR_THE_PLATFORM


def test_no_program_asks_for_the_platform():
    """Python and the CPU's compiler would answer "cpu", and skip the TPU's branch. Use a tuning."""
    assert platform_questions("x = a if jax.default_backend() == 'tpu' else b")
    assert platform_questions("from jax import devices")
    assert not platform_questions(inspect.getsource(trace))
    for pattern in TRACED:
        files = list((ROOT / "tpu").glob(pattern))
        assert files
        assert not [file for file in files if platform_questions(file.read_text("utf-8"))]
