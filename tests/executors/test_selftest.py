from dataclasses import dataclass, replace

import jax
import pytest

from tests.executors.nodes import running_node
from tpu.executors.row_format import RowFormat
from tpu.executors.xla.programs.reads import GatherPiece
from tpu.executors.xla.programs.search import Score
from tpu.executors.xla.programs.storage import Scatter
from tpu.selftest import kernels, report
from tpu.selftest.served import SHARD_BYTES, served_programs

# Its scales are the smallest array of any table that the selftest compiles for.
INT8 = RowFormat("int8", 200)


@pytest.fixture(autouse=True)
def one_format(monkeypatch):
    """The conformance suite has the others, and each costs seconds of compiling."""
    monkeypatch.setattr(kernels, "FORMATS", kernels.FORMATS[:1])
    monkeypatch.setattr(report, "FORMATS", [INT8])


@pytest.fixture
def no_kernels(monkeypatch):
    monkeypatch.setattr(report, "check_kernels", lambda _executor: [])


def test_a_sound_node_passes():
    lines = []
    with running_node(chip_count=1) as node:
        result = report.run_selftest(node, lines.append, programs=False)
        assert node.device.memory.used_bytes == 0
    assert not result.failures
    assert {check.placement for check in result.kernels} == {"host", "device"}
    assert lines[0].startswith("chip 0: ")
    assert "FAILED" not in "".join(lines)


def test_a_wrong_kernel_is_named(monkeypatch):
    lines = []
    with running_node(chip_count=1) as node:
        monkeypatch.setattr(node.device, "step", lambda _program, rows, state, *_: (rows, state))
        assert report.run_selftest(node, lines.append, programs=False).failures
    assert any("FAILED" in line and "adam" in line and "step: differs" in line for line in lines)


def test_an_unhealthy_chip_fails_it(no_kernels):
    with running_node(chip_count=1) as node:
        node.contexts[0].fail("link down")
        result = report.run_selftest(node, print, programs=False)
    assert (result.failures, result.fault) == (1, "chip 0 failed: link down")


def test_programs_are_compiled_on_an_accelerator_and_not_on_a_cpu(no_kernels):
    lines = []
    with running_node(chip_count=min(4, jax.device_count())) as node:
        node.platform = "cpu"
        assert not report.run_selftest(node, print).programs
        node.platform = "gpu"
        result = report.run_selftest(node, lines.append)
        assert node.device.memory.used_bytes == 0
        assert not node.clique.held_programs()
    assert not result.failures, lines
    large = {each.kind: each for each in result.programs if each.subject == "int8 x 200"}
    assert {"gather", "pool", "scatter", "score", "create", "grow"} <= set(large)
    assert large["scatter"].aliased_bytes >= SHARD_BYTES
    assert large["pool"].temporary_bytes > 0
    assert lines[-1].startswith(f"All {len(result.programs)} programs compile")


def test_a_compiler_that_reports_no_memory_proves_nothing(monkeypatch, no_kernels):
    monkeypatch.setattr(report, "served_programs", lambda *args: served_programs(*args)[-1:])
    monkeypatch.setattr(jax.stages.Compiled, "memory_analysis", lambda _: None)
    with running_node(chip_count=1) as node:
        [footprint] = report.run_selftest(node, print, programs=True).programs
    assert "does not report" in footprint.fault


@dataclass(frozen=True)
class CopiesTheScales(GatherPiece):
    def on_chip(self, *arguments):
        *others, scales = arguments
        return super().on_chip(*others, jax.lax.optimization_barrier(scales[::-1]))


@dataclass(frozen=True)
class ScoresEveryLine(Score):
    def on_chip(self, *arguments):
        return [arguments[3][:, :32]]


@dataclass(frozen=True)
class Undonated(Scatter):
    def arguments(self):
        return [operand._replace(donated=False) for operand in super().arguments()]


@dataclass(frozen=True)
class NeedsAnotherPlatform(Score):
    def on_chip(self, *arguments):
        return [jax.ffi.ffi_call("no_such_kernel", arguments[1])(arguments[1])]


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (CopiesTheScales, "takes 48 MiB more on a table 4 times the size"),
        (ScoresEveryLine, "takes 384 MiB more"),
        (Undonated, "aliases 0 of the"),
        (NeedsAnotherPlatform, "the compiler failed"),
    ],
)
def test_a_faulty_program_is_named_and_the_rest_go_on(monkeypatch, no_kernels, faulty, message):
    def with_the_fault(tuning, formats):
        listed = served_programs(replace(tuning, whole_lines=True), formats)
        served = next(each for each in listed if isinstance(each.program, faulty.__base__))
        small, large = (faulty(**vars(each)) for each in (served.program, served.on_larger_table))
        return [served._replace(program=small, on_larger_table=large), listed[-1]]

    monkeypatch.setattr(report, "served_programs", with_the_fault)
    lines = []
    with running_node(chip_count=1) as node:
        result = report.run_selftest(node, lines.append, programs=True)
    assert result.failures == 1
    assert message in result.programs[0].fault
    assert "FAILED" in lines[-2] and "int8 x 200" in lines[-2] and message in lines[-2]
    assert lines[-1].split()[:2] == ["ok", "proof"]
