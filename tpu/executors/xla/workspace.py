"""The tape, cursor and reply that stay on the chips, and the commands that run a batch on them."""

import threading
from collections.abc import Sequence

from tpu.arrays import Stored
from tpu.errors import NoRoom
from tpu.executors.interface import PendingReads, Read
from tpu.executors.xla.buffer import XlaBuffer
from tpu.executors.xla.padding import bucket_for
from tpu.executors.xla.programs.catalog import workspace_programs
from tpu.executors.xla.read_batch import ReadBatch
from tpu.executors.xla.sharded_device import Execute, ShardedDevice
from tpu.executors.xla.tape import Trip
from tpu.executors.xla.tuning import Tuning


class Workspace:
    def __init__(self, device: ShardedDevice, tuning: Tuning) -> None:
        self._device = device
        self._tuning = tuning
        self._programs = workspace_programs(tuning)
        self._arrays = [device.new_handle(operand) for operand in self._programs.zeros.results]
        self._opening = threading.Lock()
        self._compiled = self._intact = False

    def open(self) -> None:
        """Called for each new buffer, so that a server with none spends no time or memory."""
        with self._opening:
            if not self._compiled:
                self._device.hold(self._programs.all())
                self._compiled = True
        with self._device.order:
            self._make_arrays()

    def read(self, reads: Sequence[Read[XlaBuffer]]) -> PendingReads:
        batch = ReadBatch(reads, self._tuning)
        tapes = [
            trip.tape(bucket_for(trip.tape_words, self._tuning.tape_sizes)) for trip in batch.trips
        ]
        issued = []
        with self._device.order:
            for trip, tape in zip(batch.trips, tapes, strict=True):
                self._make_arrays()
                # A command that fails takes the arrays that were donated to it.
                self._intact = False
                issued.append(self._device.issue(self._commands(trip, tape)))
                self._intact = True

        def results() -> list[Stored]:
            try:
                return batch.results([self._device.copy_from(each)[0] for each in issued])
            except NoRoom:
                with self._device.order:
                    self._intact = False
                raise

        return results

    def _make_arrays(self) -> None:
        if not self._intact:
            self._device.wait(self._device.issue([Execute(self._programs.zeros, [], self._arrays)]))
            self._intact = True

    def _commands(self, trip: Trip, batch: Stored) -> list[Execute]:
        tape, cursor, reply = self._arrays
        commands = [Execute(self._programs.loads[len(batch)], [batch, tape], [tape, cursor])]
        for buffer, pooled, bucket in trip.pieces:
            _, table, programs = buffer.storage
            program = (programs.pools if pooled else programs.gathers)[bucket]
            commands.append(Execute(program, [tape, cursor, reply, *table], [cursor, reply]))
        unload = self._programs.unloads[bucket_for(trip.reply_words, self._tuning.reply_sizes)]
        return [*commands, Execute(unload, [reply])]
