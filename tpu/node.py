"""This process's hardware: its chips, their clique, and the two executors."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import jax

from tpu.errors import StartupError
from tpu.executors.host.executor import HostExecutor
from tpu.executors.host.fusion import fused
from tpu.executors.interface import Executor, StepProgram, StepRule
from tpu.executors.memory import MemoryBudget
from tpu.executors.xla.across_hosts import LeadingDevice, follow
from tpu.executors.xla.executor import XlaExecutor
from tpu.executors.xla.sharded_device import ShardedDevice
from tpu.executors.xla.tuning import TUNINGS, TUNINGS_ACROSS_HOSTS, Tuning
from tpu.executors.xla.wire import Wire
from tpu.runtime import backend
from tpu.runtime.backend import Platform
from tpu.runtime.clique import Clique
from tpu.runtime.group import Group, Leader, Worker
from tpu.runtime.machine import usable_cores, usable_ram_bytes
from tpu.runtime.node_context import ChipStatus, NodeContext

logger = logging.getLogger(__name__)

# The rest is for key indexes, requests in flight, the workspace and programs' temporaries.
_SHARE_OF_RAM = 0.8
_SHARE_OF_CHIP = 0.9


@dataclass(frozen=True, kw_only=True)
class NodeOptions:
    platform: Platform = "auto"
    """A platform that is named and absent fails the start. There is no fallback."""
    memory_limit_bytes: int | None = None
    """For tables, on each chip and on the host. By default, most of what each has."""
    compilation_cache: Path | None = None
    """A folder for compiled programs, which is made private."""
    chip_deadline_seconds: float = 60.0
    """How long a chip that has work may go without finishing any."""
    heartbeat_seconds: float = 1.0
    """How often an idle chip is proved again."""
    chip_count: int | None = None
    """Use only the first so many chips. By default, all."""
    tuning: Tuning | None = None
    """By default, the platform's own."""
    group: Group | None = None
    """The processes whose chips form the clique. By default, this one alone."""
    step_rules: Mapping[str, StepRule] = field(default_factory=dict)
    """In a group, every rule that a step may use, under the same name in each process."""


def compile_host_steps(programs: Iterable[StepProgram]) -> None:
    """Ahead of any node, as the host's other kernels are."""
    for program in programs:
        fused(program)


class Node:
    """Call `initialize`, and at the end `stop_chip_heartbeats`, then `close_host`."""

    platform: str
    clique: Clique
    host: HostExecutor
    device: XlaExecutor

    def __init__(self, options: NodeOptions | None = None) -> None:
        self.options = options or NodeOptions()
        self._group = group = self.options.group
        # Not `jax.process_index()`, which on a TPU follows the wiring.
        self.process_id = group.options.process_id if group else 0
        self.process_count = group.options.process_count if group else 1
        self.contexts: list[NodeContext] = []
        self._heartbeats_stopped = self._closed = False
        self._made = ExitStack()

    def initialize(self) -> None:
        """Proves every chip, or raises `StartupError` and leaves nothing behind."""
        try:
            self._open_chips()
            self._open_executors()
            if self._group:
                self._meet_peers(self._group)
        except BaseException as error:
            self.close_host()
            if isinstance(error, jax.errors.JaxRuntimeError):
                raise StartupError(f"The chips could not be started: {error}") from error
            raise
        logger.info("initialized %s; %s", self.device.describe(), self.host.describe())

    def executor_for(self, placement: Literal["auto", "host", "device"]) -> Executor[Any]:
        """`auto` is the host on a lone CPU device, and the device otherwise."""
        lone_cpu = self.platform == "cpu" and self.clique.size == 1
        if placement == "host" or (placement == "auto" and lone_cpu):
            return self.host
        return self.device

    @property
    def compilations(self) -> int:
        return self.clique.compilations

    def follow(self) -> None:
        """On a worker: does as process 0 says, and returns when that stops."""
        assert isinstance(self._group, Worker)
        follow(self.device.sharded_device, self._group, Wire(self.options.step_rules))

    def chips(self) -> list[ChipStatus]:
        """On process 0 of a group, every process's in turn."""
        own = self._own_chips()
        if not own or not isinstance(self._group, Leader):
            return own
        used, limit = own[0].memory_used_bytes, own[0].memory_limit_bytes
        return own + [
            replace(chip, memory_used_bytes=used, memory_limit_bytes=limit)
            for chips in self._group.peer_chips().values()
            for chip in chips
        ]

    def fault(self) -> str | None:
        """Why this process should be restarted, if it should."""
        return next(filter(None, (context.fault() for context in self.contexts)), None)

    def stop_chip_heartbeats(self) -> None:
        if self._heartbeats_stopped:
            return
        self._heartbeats_stopped = True
        for context in self.contexts:
            context.stop_heartbeat()
        logger.info("stop_chip_heartbeats: %d chip(s)", len(self.contexts))

    def close_host(self) -> None:
        """Frees every buffer and program."""
        if self._closed:
            return
        self._closed = True
        self.stop_chip_heartbeats()
        self._made.close()
        self.contexts = []
        logger.info("close_host: buffers and programs are freed")

    def _own_chips(self) -> list[ChipStatus]:
        # Every buffer is cut into equal shards, so each chip holds exactly this much.
        return [
            ChipStatus(
                ordinal=context.ordinal,
                global_id=context.device.id,
                kind=context.device.device_kind,
                healthy=context.fault() is None,
                heartbeat_age_seconds=context.heartbeat_age_seconds(),
                memory_used_bytes=self.device.memory.used_bytes // self.clique.size,
                memory_limit_bytes=self.device.memory.limit_bytes // self.clique.size,
            )
            for context in self.contexts
        ]

    def _open_chips(self) -> None:
        options = self.options
        devices = backend.find_devices(options.platform)
        if options.chip_count is not None and not 0 < options.chip_count <= len(devices):
            raise StartupError(f"Cannot use {options.chip_count} of {len(devices)} chip(s).")
        self.platform = devices[0].platform
        if self.platform not in TUNINGS:
            raise StartupError(f"JAX chose '{self.platform}'. Name one of {', '.join(TUNINGS)}.")
        if options.compilation_cache is not None:
            backend.open_compilation_cache(options.compilation_cache)
            self._made.callback(backend.close_compilation_cache)
        self.clique = Clique(devices[: options.chip_count])
        self._made.callback(self.clique.close)
        for ordinal, device in enumerate(self.clique.local_devices()):
            context = NodeContext(
                ordinal,
                device,
                deadline_seconds=options.chip_deadline_seconds,
                heartbeat_seconds=options.heartbeat_seconds,
            )
            self.contexts.append(context)
            context.initialize(self.clique)

    def _open_executors(self) -> None:
        host_memory, device_memory = self._budgets()
        self.host = HostExecutor(host_memory, usable_cores())
        self._made.callback(self.host.close)
        tuning = (TUNINGS_ACROSS_HOSTS if self._group else TUNINGS)[self.platform]
        self.device = XlaExecutor(
            self._sharded_device(), device_memory, self.options.tuning or tuning
        )
        self._made.callback(self.device.close)

    def _sharded_device(self) -> ShardedDevice:
        if not isinstance(self._group, Leader):
            return ShardedDevice(self.clique, self.contexts)
        return LeadingDevice(self.clique, self.contexts, self._group, Wire(self.options.step_rules))

    def _meet_peers(self, group: Group) -> None:
        group.started(self._own_chips, self.fault)
        device = self.device.sharded_device
        if not isinstance(device, LeadingDevice):
            return
        chips = {0: self._own_chips(), **group.peer_chips()}
        device.global_ids = {n: [chip.global_id for chip in own] for n, own in chips.items()}
        self.clique.check_owners(device.global_ids)
        # Shards are equal, so the chip with the least room decides.
        least = min(chip.memory_limit_bytes for own in chips.values() for chip in own)
        self.device.memory.limit_bytes = least * self.clique.size

    def _budgets(self) -> tuple[MemoryBudget, MemoryBudget]:
        limit, chips = self.options.memory_limit_bytes, self.clique.size
        ram = int(usable_ram_bytes() * _SHARE_OF_RAM)
        host_limit = ram if limit is None else limit
        if self.platform == "cpu":
            shared = MemoryBudget("system", max(ram, host_limit))
            device_limit = ram * self.process_count if limit is None else limit * chips
            return (
                MemoryBudget("host", host_limit, within=shared),
                MemoryBudget("device", device_limit, within=shared, hosts=self.process_count),
            )
        if limit is None:
            limit = int(self._smallest_chip_bytes() * _SHARE_OF_CHIP)
        return MemoryBudget("host", host_limit), MemoryBudget("device", limit * chips)

    def _smallest_chip_bytes(self) -> int:
        reports = [context.device.memory_stats() or {} for context in self.contexts]
        if not all(report.get("bytes_limit") for report in reports):
            raise StartupError("The chips do not report their memory. Set a memory limit.")
        return int(min(report["bytes_limit"] for report in reports))
