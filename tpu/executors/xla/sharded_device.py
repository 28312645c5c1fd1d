"""Many chips seen as one device.

All that happens to the chips is a `Command`: plain data that names arrays by handle and programs
by value. Commands pass through `_submit` in one order, so any process that is given the same
sequence ends up with the same arrays.
"""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

from tpu.errors import NoRoom, Unavailable
from tpu.runtime.clique import Clique
from tpu.runtime.node_context import NodeContext, Ticket
from tpu.runtime.program import Operand, Program

HostArray: TypeAlias = NDArray[Any]

# XLA lets a CPU device have 32 programs in flight, and waits for room on the very threads that
# run collectives. With several such devices that is a deadlock, so the limit must not be reached.
_CPU_PROGRAMS_IN_FLIGHT = 16


class Handle(NamedTuple):
    """Names one array, whose pieces are on all the chips of `device`."""

    number: int
    dtype: str
    shape: tuple[int, ...]
    sharded: bool
    device: str


class Execute(NamedTuple):
    """Host arrays among the arguments are copied in. With no `results`, those are copied out."""

    program: Program
    arguments: Sequence[Handle | HostArray]
    results: Sequence[Handle] | None = None


class CopyTo(NamedTuple):
    handle: Handle
    pieces: Sequence[HostArray]
    """One for each chip of the clique."""


class Free(NamedTuple):
    handles: Sequence[Handle]


class Hold(NamedTuple):
    programs: Sequence[Program]


class Release(NamedTuple):
    programs: Sequence[Program]


Command: TypeAlias = Execute | CopyTo | Free | Hold | Release


class Issued(NamedTuple):
    """Commands that are under way."""

    ticket: Ticket
    last_results: Sequence[jax.Array]
    alters_table: bool


class ShardedDevice:
    def __init__(self, clique: Clique, contexts: Sequence[NodeContext]) -> None:
        self.clique = clique
        self.name = f"{clique.size} x {clique.devices[0].device_kind}"
        self.order = threading.RLock()
        """Held to issue commands: collectives hang unless all chips see them in one order."""
        self.transfers_in = self.transfers_out = 0
        """Arrays copied to and from the chips."""
        self._contexts = contexts
        self._arrays: dict[int, jax.Array] = {}
        self._numbers = itertools.count()
        self._closed = False
        self._paced = len(contexts) > 1 and clique.devices[0].platform == "cpu"
        self._executions = itertools.count(1)

    def new_handle(self, operand: Operand) -> Handle:
        shape = operand.whole_shape(self.clique.size)
        return Handle(next(self._numbers), operand.dtype, shape, operand.sharded, self.name)

    def array(self, handle: Handle) -> jax.Array:
        """For inspection. While a NumPy view of it lives, every write copies the table."""
        return self._arrays[handle.number]

    def hold(self, programs: Sequence[Program]) -> None:
        """Compiles, which neither delays other commands nor counts against the deadline."""
        try:
            self._submit(Hold(programs))
        except jax.errors.JaxRuntimeError as error:
            if _is_out_of_memory(error):
                raise _no_room(error) from error
            raise

    def release(self, programs: Sequence[Program]) -> None:
        self._submit(Release(programs))

    def free(self, handles: Sequence[Handle]) -> None:
        """Commands that were already issued keep the memory until they end."""
        if not self._closed:
            with self.order:
                self._submit(Free(handles))

    def issue(self, commands: Sequence[Execute | CopyTo]) -> Issued:
        """Starts the commands, with no other in between."""
        alters_table = any(
            isinstance(command, Execute) and command.program.alters_table for command in commands
        )
        ticket = Ticket()
        with self.order:
            if self._closed:
                raise Unavailable("device_closed", "The device has been closed.")
            for context in self._contexts:
                context.begin(ticket)
            with self._reporting_failure(ticket, alters_table):
                for command in commands:
                    results = self._submit(command)
        last = commands[-1]
        if isinstance(last, Execute) and last.results is None:
            ticket.is_ready = results[0].is_ready  # type: ignore[attr-defined]
        return Issued(ticket, results, alters_table)

    def wait(self, issued: Issued) -> None:
        with self._reporting_failure(issued.ticket, issued.alters_table):
            for result in issued.last_results:
                result.block_until_ready()
        self._finish(issued.ticket)

    def copy_from(self, issued: Issued) -> list[HostArray]:
        """Waits for the last command's results. They are read-only."""
        with self._reporting_failure(issued.ticket, issued.alters_table):
            results = [np.asarray(result) for result in issued.last_results]
        self.transfers_out += len(results)
        self._finish(issued.ticket)
        return results

    def fail(self, reason: str) -> None:
        """Fails the probes until a restart."""
        for context in self._contexts:
            context.fail(reason)

    def close(self) -> None:
        """Does not wait its turn, which on a hung chip would never come."""
        self._closed = True
        self._arrays.clear()

    def _submit(self, command: Command) -> Sequence[jax.Array]:
        match command:
            case Execute():
                return self._execute(command)
            case CopyTo(handle, pieces):
                self._arrays[handle.number] = self._pack(handle, pieces)
                self.transfers_in += 1
                return [self._arrays[handle.number]]
            case Free(handles):
                for handle in handles:
                    # This is the only lasting reference, so the memory goes with it.
                    self._arrays.pop(handle.number, None)
            case Hold(programs):
                self.clique.hold(programs)
            case Release(programs):
                self.clique.release(programs)
        return []

    def _execute(self, command: Execute) -> Sequence[jax.Array]:
        arguments = [
            self._arrays[argument.number] if isinstance(argument, Handle) else argument
            for argument in command.arguments
        ]
        self.transfers_in += sum(isinstance(each, np.ndarray) for each in command.arguments)
        results: Sequence[jax.Array] = self.clique.compiled(command.program)(*arguments)
        if command.results is not None:
            for handle, result in zip(command.results, results, strict=True):
                self._arrays[handle.number] = result
        if self._paced and next(self._executions) % _CPU_PROGRAMS_IN_FLIGHT == 0:
            results[0].block_until_ready()
        return results

    def _pack(self, handle: Handle, pieces: Sequence[HostArray]) -> jax.Array:
        piece_of = dict(zip(self.clique.devices, pieces, strict=True))
        local = [jax.device_put(piece_of[each.device], each.device) for each in self._contexts]
        sharding = self.clique.sharding(sharded=handle.sharded)
        return jax.make_array_from_single_device_arrays(handle.shape, sharding, local)

    def _finish(self, ticket: Ticket) -> None:
        for context in self._contexts:
            context.finish(ticket)

    @contextmanager
    def _reporting_failure(self, ticket: Ticket, alters_table: bool) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._finish(ticket)
            if _is_out_of_memory(error) and not alters_table:
                raise _no_room(error) from error
            self.fail(f"a command ended in {error!r}")
            raise Unavailable("device_failed", f"The device failed: {error}") from error


def _is_out_of_memory(error: Exception) -> bool:
    text = str(error)
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in text or "Out of memory" in text


def _no_room(error: Exception) -> NoRoom:
    reason = str(error).partition("\n")[0]
    return NoRoom("memory_limit", f"The device is out of memory. Drop a table. XLA said: {reason}")
