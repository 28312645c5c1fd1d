"""Runs the checks, printing a line as each ends, and gathers them into a report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TypeAlias

from tpu.node import Node
from tpu.runtime.node_context import ChipStatus
from tpu.selftest.footprint import Footprint, measure
from tpu.selftest.kernels import FORMATS, KernelCheck, check_kernels
from tpu.selftest.served import LARGER_BY, MIB, SHARD_BYTES, served_programs

Echo: TypeAlias = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Report:
    platform: str | None = None
    runtime: str | None = None
    """The build of libtpu or CUDA, as it names itself."""
    fault: str | None = None
    """Why the chips did not start, or are no longer healthy."""
    chips: list[ChipStatus] = field(default_factory=list)
    kernels: list[KernelCheck] = field(default_factory=list)
    programs: list[Footprint] = field(default_factory=list)

    @property
    def failures(self) -> int:
        checks: list[Report | KernelCheck | Footprint] = [self, *self.kernels, *self.programs]
        return sum(each.fault is not None for each in checks)


def run_selftest(node: Node, echo: Echo, *, programs: bool | None = None) -> Report:
    """By default, programs are checked on accelerators alone."""
    for chip in node.chips():
        echo(
            f"chip {chip.ordinal}: {chip.kind} ({node.platform}), global id {chip.global_id}, "
            f"{chip.memory_limit_bytes / 2**30:.1f} GiB for tables"
        )
    kernels = list(_check_kernels(node, echo))
    wanted = node.platform != "cpu" if programs is None else programs
    footprints = list(_check_programs(node, echo)) if wanted else []
    report = Report(
        platform=node.platform,
        runtime=node.clique.devices[0].client.platform_version,
        fault=node.fault(),
        chips=node.chips(),
        kernels=kernels,
        programs=footprints,
    )
    if not report.failures:
        echo("Every kernel agrees with NumPy.")
        if footprints:
            echo(f"All {len(footprints)} programs compile, and none grows with the table.")
    return report


def _check_kernels(node: Node, echo: Echo) -> Iterator[KernelCheck]:
    for executor in (node.host, node.device):
        echo(f"{executor.describe()}; {executor.memory.limit_bytes / 2**30:.1f} GiB for tables")
        for check in check_kernels(executor):
            times = ", ".join(f"{stage} {ms}" for stage, ms in check.milliseconds.items())
            echo(_line(f"{check.name:<17}", check.fault, f"ms: {times}"))
            yield check


def _check_programs(node: Node, echo: Echo) -> Iterator[Footprint]:
    echo(
        f"programs: compiled and not run, for shards of {SHARD_BYTES // MIB} MiB and "
        f"{LARGER_BY} times that; the most of any bucket, on each chip"
    )
    listed = served_programs(node.device.tuning, FORMATS)
    for (kind, subject), buckets in groupby(listed, lambda each: (each.kind, each.subject)):
        footprints = [measure(node.clique, each) for each in buckets]
        fault = next((each.fault for each in reversed(footprints) if each.fault), None)
        echo(_line(f"{kind:<9} {subject:<21}", fault, _most_memory(footprints)))
        yield from footprints


def _most_memory(footprints: Sequence[Footprint]) -> str:
    temporary = max(each.temporary_bytes for each in footprints) / MIB
    growth = max(each.growth_bytes for each in footprints) / MIB
    aliased = max(each.aliased_bytes for each in footprints) / MIB
    return f"MiB: temporaries {temporary:.1f}, growth {growth:.1f}, aliased {aliased:.1f}"


def _line(name: str, fault: str | None, figures: str) -> str:
    return f"  FAILED  {name} {fault}" if fault else f"  ok      {name} {figures}"
