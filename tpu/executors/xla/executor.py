"""The executor for tables on the chips. Every program is compiled before it can be needed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import jax
import numpy as np

from tpu.arrays import Floats, Mask, Slots, Stored
from tpu.errors import NoRoom
from tpu.executors.extreme_rows import SplitPool, note_extreme_rows
from tpu.executors.interface import MAX_SLOTS, Executor, PendingReads, Read, Stepped, StepProgram
from tpu.executors.memory import Growth, MemoryBudget
from tpu.executors.row_format import RowFormat
from tpu.executors.xla.buffer import Storage, XlaBuffer
from tpu.executors.xla.layout import Shard, ceil_div, rung_for, to_words
from tpu.executors.xla.padding import cut_into_buckets, padded
from tpu.executors.xla.programs.catalog import buffer_programs
from tpu.executors.xla.programs.storage import Grow, Zeros
from tpu.executors.xla.search import Search
from tpu.executors.xla.sharded_device import Execute, ShardedDevice
from tpu.executors.xla.spill import spilled
from tpu.executors.xla.stepper import Stepper
from tpu.executors.xla.tuning import Tuning
from tpu.executors.xla.workspace import Workspace
from tpu.runtime.program import Program


class XlaExecutor(Executor[XlaBuffer]):
    placement = "device"

    def __init__(self, device: ShardedDevice, memory: MemoryBudget, tuning: Tuning) -> None:
        self.memory = memory
        self.sharded_device = device
        self.tuning = tuning
        self.scan_share = tuning.scan_share
        self._chips = device.clique.size
        self._workspace = Workspace(device, tuning)
        self._stepper = Stepper(device, tuning)
        self._buffers: set[XlaBuffer] = set()

    def allocate(self, row_format: RowFormat, rows: int, *, served: bool = True) -> XlaBuffer:
        self._workspace.open()
        buffer = XlaBuffer(row_format, served=served)
        self._adopt(buffer, self._make_storage(buffer, rows, None))
        self._buffers.add(buffer)
        return buffer

    def growth(self, buffer: XlaBuffer, rows: int) -> Growth:
        return Growth(
            self.memory, self._shard_for(buffer, rows).nbytes * self._chips, buffer.nbytes
        )

    def reserve(self, buffer: XlaBuffer, rows: int) -> None:
        if rows <= buffer.capacity:
            return
        with buffer.changing:
            if rows > buffer.capacity:
                old = buffer.storage
                self._adopt(buffer, self._make_storage(buffer, rows, old))
                self._discard(old)

    def reserve_tightly(self, buffer: XlaBuffer, rows: int) -> None:
        if rows <= buffer.capacity or self.growth(buffer, rows).new_bytes <= self.memory.free_bytes:
            self.reserve(buffer, rows)
            return
        with buffer.changing:
            self._grow_through_a_file(buffer, rows)

    def free(self, buffer: XlaBuffer) -> None:
        with buffer.changing:
            if buffer in self._buffers:
                self._buffers.remove(buffer)
                self._discard(buffer.storage)
                buffer.capacity = buffer.nbytes = 0

    def write(self, buffer: XlaBuffer, slots: Slots, rows: Stored) -> None:
        buffer.check_fit(slots, rows)
        with buffer.changing:
            self._scatter(buffer, buffer.storage, slots, rows)
            note_extreme_rows(buffer, slots, rows)

    def read(self, reads: Sequence[Read[XlaBuffer]]) -> PendingReads:
        if all(read.buffer.extreme is None for read in reads):
            return self._workspace.read(reads)
        splits = {at: split for at, read in enumerate(reads) if (split := SplitPool.of(read))}
        rests = [splits[at].rest if at in splits else read for at, read in enumerate(reads)]
        pending = self._workspace.read([*rests, *(split.gather for split in splits.values())])

        def results() -> list[Stored]:
            blocks = list(pending())
            for (at, split), gathered in zip(splits.items(), blocks[len(reads) :], strict=True):
                blocks[at] = split.joined(blocks[at], gathered)
            return blocks[: len(reads)]

        return results

    def prepare_step(self, program: StepProgram) -> None:
        self._stepper.prepare(program)

    def step(
        self,
        program: StepProgram,
        rows: Floats,
        state: Mapping[str, Floats],
        gradient: Floats,
        settings: Mapping[str, float],
    ) -> Stepped:
        return self._stepper.run(program, rows, state, gradient, settings)

    def search(
        self, buffer: XlaBuffer, live: Mask, queries: Floats, k: int, *, unit_rows: bool
    ) -> tuple[Floats, Slots]:
        scores = np.empty((len(queries), k), np.float32)
        slots = np.empty((len(queries), k), np.int32)
        for stretch, bucket in cut_into_buckets(len(queries), buffer.storage.programs.scores):
            search = Search(self.sharded_device, buffer, live, queries[stretch], k)
            scores[stretch], slots[stretch] = search.run(bucket, unit_rows=unit_rows)
        return scores, slots

    def describe(self) -> str:
        return f"device: JAX {jax.__version__} on {self.sharded_device.name}, rows sharded by slot"

    def close(self) -> None:
        self.sharded_device.close()
        # Not `free`, which would wait for a write that is stuck on a hung chip.
        while self._buffers:
            buffer = self._buffers.pop()
            self._discard(buffer.storage)
            buffer.capacity = buffer.nbytes = 0

    def _scatter(self, buffer: XlaBuffer, storage: Storage, slots: Slots, rows: Stored) -> None:
        _, table, programs = storage
        for stretch, bucket in cut_into_buckets(len(slots), programs.scatters):
            words = to_words(buffer.format, buffer.layout, rows[stretch])
            block = padded(slots[stretch], bucket, -1), padded(words, bucket)
            self._run(Execute(programs.scatters[bucket], (*block, *table), table))

    def _run(self, command: Execute) -> None:
        self.sharded_device.wait(self.sharded_device.issue([command]))

    def _shard_for(self, buffer: XlaBuffer, rows: int) -> Shard:
        if rows > MAX_SLOTS:
            raise NoRoom("memory_limit", f"A table holds at most {MAX_SLOTS:,} rows.")
        return Shard(buffer.layout, rung_for(ceil_div(rows, self._chips), buffer.format.dim))

    def _make_storage(self, buffer: XlaBuffer, rows: int, old: Storage | None) -> Storage:
        """Arrays for `rows`, holding a copy of `old`, which is charged for meanwhile too."""
        shard = self._shard_for(buffer, rows)
        fill = Zeros(tuple(shard.operands())) if old is None else Grow(old.shard, shard)
        with self._making(buffer, shard, fill, shard.nbytes) as storage:
            self._run(Execute(fill, old.arrays if old else [], storage.arrays))
        return storage

    def _grow_through_a_file(self, buffer: XlaBuffer, rows: int) -> None:
        """Frees the old arrays before it makes the new. No other command runs in between."""
        device, old, shard = self.sharded_device, buffer.storage, self._shard_for(buffer, rows)
        zeros = Zeros(tuple(shard.operands()))
        with (
            self._making(buffer, shard, zeros, shard.nbytes - old.shard.nbytes) as storage,
            spilled(self, buffer) as pieces,
            device.order,
        ):
            # Reads that were issued meanwhile would keep the old arrays alive.
            self.gather(buffer, np.zeros(1, np.int32))
            device.free(old.arrays)
            try:
                self._run(Execute(zeros, [], storage.arrays))
                for slots, stored in pieces:
                    self._scatter(buffer, storage, slots, stored)
            except BaseException as error:
                device.fail(f"a table could not be put back after growth: {error!r}")
                raise
            self._adopt(buffer, storage)
        device.release(old.programs.all())

    @contextmanager
    def _making(
        self, buffer: XlaBuffer, shard: Shard, fill: Program, bytes_per_chip: int
    ) -> Iterator[Storage]:
        """Charges and compiles for arrays that the block makes. A failure leaves nothing."""
        device = self.sharded_device
        programs = buffer_programs(shard, self.tuning, served=buffer.served)
        arrays = tuple(device.new_handle(operand) for operand in shard.operands())
        with self.memory.charging(bytes_per_chip * self._chips), ExitStack() as on_failure:
            device.hold([*programs.all(), fill])
            on_failure.callback(device.release, programs.all())
            on_failure.callback(device.free, arrays)
            try:
                yield Storage(shard, arrays, programs)
            finally:
                device.release([fill])
            on_failure.pop_all()

    def _adopt(self, buffer: XlaBuffer, storage: Storage) -> None:
        with self.sharded_device.order:
            buffer.storage = storage
        buffer.capacity = min(storage.shard.rows * self._chips, MAX_SLOTS)
        buffer.nbytes = storage.shard.nbytes * self._chips

    def _discard(self, storage: Storage) -> None:
        self.sharded_device.free(storage.arrays)
        self.sharded_device.release(storage.programs.all())
        self.memory.refund(storage.shard.nbytes * self._chips)
