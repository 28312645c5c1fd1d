"""The chips that take part in collectives, their mesh, and the programs compiled for it."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled, Lowered, Traced

from tpu.errors import StartupError
from tpu.runtime.machine import usable_cores
from tpu.runtime.program import CHIPS, Program

Device: TypeAlias = Any
"""A `jax.Device`, which JAX does not export as a type."""

_RECENT_PROGRAMS = 512
# libtpu 0.0.42 can crash the process when two threads compile for TPU7x at once.
_TPU_COMPILER = threading.Lock()


class Clique:
    """Chip `i` of the mesh is `global_ids[i]`, in the same order in every process."""

    def __init__(self, devices: Iterable[Device]) -> None:
        self.devices = sorted(devices, key=lambda device: (device.process_index, device.id))
        self.global_ids: tuple[int, ...] = tuple(device.id for device in self.devices)
        if not self.devices or len(set(self.global_ids)) != len(self.devices):
            raise StartupError(f"A clique needs distinct chips, and was given {self.global_ids}.")
        self.size = len(self.devices)
        self.compilations = 0
        """Programs made ready so far, by the compiler or from a cache."""
        self._mesh = Mesh(np.array(self.devices), (CHIPS,))
        self._programs: dict[Program, Compiled] = {}
        self._holders: Counter[Program] = Counter()
        self._lock = threading.Lock()

    def local_devices(self) -> list[Device]:
        """This process's chips, by ordinal."""
        return [device for device in self.devices if device.process_index == jax.process_index()]

    def check_owners(self, global_ids: Mapping[int, Sequence[int]]) -> None:
        """Takes each process's chips, which together must be the clique, in equal shares."""
        claimed = sorted(chip for own in global_ids.values() for chip in own)
        if claimed != sorted(self.global_ids) or len(set(map(len, global_ids.values()))) > 1:
            raise StartupError(
                f"The processes have the chips {dict(global_ids)}, and JAX sees {self.global_ids}. "
                "Run one process on each host, with as many chips each."
            )

    def sharding(self, *, sharded: bool) -> NamedSharding:
        return NamedSharding(self._mesh, _spec(sharded))

    def hold(self, programs: Sequence[Program]) -> None:
        """Compiles the programs, and keeps each until all its holders release it."""
        with self._lock:
            ready = {each: self._programs[each] for each in programs if each in self._programs}
        missing = list(dict.fromkeys(each for each in programs if each not in ready))
        with ThreadPoolExecutor(usable_cores(), "compile") as compilers:
            compiled = compilers.map(lambda program: _compile(program, self._mesh), missing)
            ready.update(zip(missing, compiled, strict=True))
        with self._lock:
            self.compilations += len(missing)
            self._programs.update(ready)
            self._holders.update(programs)

    def release(self, programs: Sequence[Program]) -> None:
        with self._lock:
            for program in programs:
                self._holders[program] -= 1
                if self._holders[program] <= 0:
                    del self._holders[program]
                    self._programs.pop(program, None)

    def compiled(self, program: Program) -> Compiled:
        """Never compiles: running a program that nobody holds is a bug."""
        return self._programs[program]

    def held_programs(self) -> list[Program]:
        with self._lock:
            return list(self._programs)

    def compile_for_one(self, program: Program, device: Device) -> Compiled:
        """For work that involves no other chip."""
        return _compile(program, Mesh(np.array([device]), (CHIPS,)))

    def close(self) -> None:
        with self._lock:
            self._programs.clear()
            self._holders.clear()


def _spec(sharded: bool) -> PartitionSpec:
    return jax.P(CHIPS) if sharded else jax.P()


def trace(program: Program, mesh: Mesh | AbstractMesh) -> Traced:
    """The program on every chip of the mesh. An abstract mesh needs no chips."""
    arguments = program.arguments()
    result_specs = tuple(_spec(sharded) for sharded in program.sharded_results())

    def on_chip(*pieces: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(program.on_chip(*pieces))

    on_chip.__name__ = type(program).__name__
    on_mesh = jax.shard_map(
        on_chip,
        mesh=mesh,
        in_specs=tuple(_spec(operand.sharded) for operand in arguments),
        out_specs=result_specs,
        check_vma=False,
    )
    jitted = jax.jit(
        on_mesh,
        out_shardings=tuple(
            NamedSharding(mesh, spec, memory_kind=program.result_memory()) for spec in result_specs
        ),
        donate_argnums=[at for at, operand in enumerate(arguments) if operand.donated],
        keep_unused=True,
    )
    shapes = [
        jax.ShapeDtypeStruct(
            operand.whole_shape(mesh.size),
            operand.dtype,
            sharding=NamedSharding(mesh, _spec(operand.sharded)),
        )
        for operand in arguments
    ]
    return jitted.trace(*shapes)


@lru_cache(_RECENT_PROGRAMS)
def _compile(program: Program, mesh: Mesh) -> Compiled:
    lowered: Lowered = trace(program, mesh).lower()
    platform = mesh.devices.flat[0].platform
    if platform == "gpu" and jax.distributed.is_initialized():
        # Processes would share the tuning, and wait for one that found the program in its cache.
        return lowered.compile({"xla_gpu_shard_autotuning": False})
    with _TPU_COMPILER if platform == "tpu" else nullcontext():
        return lowered.compile()
