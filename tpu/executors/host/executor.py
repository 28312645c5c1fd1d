"""The executor for tables in host RAM. Every command has finished when its call returns."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np

from tpu.arrays import Floats, Int64s, Mask, Slots, Stored
from tpu.executors.extreme_rows import SplitPool, note_extreme_rows
from tpu.executors.host import direct, kernels
from tpu.executors.host.buffer import HAS_EXTREME_ROWS, HostBuffer, layout_of_block
from tpu.executors.host.fusion import fused
from tpu.executors.host.search import search_in_place
from tpu.executors.interface import Executor, Gather, PendingReads, Pool, Read, Stepped, StepProgram
from tpu.executors.memory import Growth, MemoryBudget
from tpu.executors.products import FEW_QUERIES, block_scores
from tpu.executors.row_format import RowFormat
from tpu.executors.top_k import TopK
from tpu.native import FEW_BYTES, short_if_small

_NO_WEIGHTS = np.empty(0, np.float32)
# Waking a thread costs about as much as pooling this many bytes.
_BYTES_PER_THREAD = 1 << 20
# Blocks of this many numbers keep NumPy's temporaries in the cache.
_SEARCH_BLOCK = 1 << 19
_gather = short_if_small(kernels.gather, 2, FEW_BYTES)
_scatter = short_if_small(kernels.scatter, 2, FEW_BYTES)


class HostExecutor(Executor[HostBuffer]):
    placement = "host"
    scan_share = 0.7

    def __init__(self, memory: MemoryBudget, threads: int) -> None:
        self.memory = memory
        self._threads = threads
        self._helpers = ThreadPoolExecutor(max(1, threads - 1), "host-pool")
        self._pools_begun = np.zeros(1, np.int64)
        self._buffers: set[HostBuffer] = set()

    def allocate(self, row_format: RowFormat, rows: int, *, served: bool = True) -> HostBuffer:
        buffer = HostBuffer(row_format)
        direct.allow(buffer)
        self._map(buffer, rows)
        self._buffers.add(buffer)
        return buffer

    def growth(self, buffer: HostBuffer, rows: int) -> Growth:
        return Growth(self.memory, (rows - buffer.capacity) * buffer.format.row_bytes)

    def reserve(self, buffer: HostBuffer, rows: int) -> None:
        first = buffer.capacity
        self._map(buffer, rows)
        # Or else readers would wait for the kernel to supply these pages to the write.
        if (rows - first) * buffer.format.row_bytes > FEW_BYTES:
            kernels.touch(buffer.layout, first, rows)

    def _map(self, buffer: HostBuffer, rows: int) -> None:
        if rows <= buffer.capacity:
            return
        extra = self.growth(buffer, rows).new_bytes
        with self.memory.charging(extra):
            buffer.map_rows(rows)
        buffer.capacity = rows
        buffer.nbytes += extra

    def free(self, buffer: HostBuffer) -> None:
        self._buffers.discard(buffer)
        self.memory.refund(buffer.nbytes)
        buffer.capacity = buffer.nbytes = 0
        buffer.unmap()

    def write(self, buffer: HostBuffer, slots: Slots, rows: Stored) -> None:
        # The kernel copies raw memory, so this is the last place to catch a mismatch.
        buffer.check_fit(slots, rows)
        _scatter(buffer.layout, slots, np.ascontiguousarray(rows).view(np.uint8))
        note_extreme_rows(buffer, slots, rows)
        buffer.direct[HAS_EXTREME_ROWS] = buffer.extreme is not None

    def read(self, reads: Sequence[Read[HostBuffer]]) -> PendingReads:
        blocks = [
            self.gather(*read) if isinstance(read, Gather) else self._pool(read) for read in reads
        ]
        return lambda: blocks

    def gather(self, buffer: HostBuffer, slots: Slots) -> Stored:
        out = np.empty((len(slots), buffer.format.row_bytes), np.uint8)
        _gather(buffer.layout, slots, out)
        return out.view(buffer.format.element)

    def _pool(self, read: Pool[HostBuffer]) -> Floats:
        buffer, slots, lengths, weights = read
        if buffer.extreme is not None and (split := SplitPool.of(read)):
            return split.joined(self._pool(split.rest), self.gather(*split.gather))
        weights = _NO_WEIGHTS if weights is None else weights
        dtype = kernels.DTYPE_CODES[buffer.format.dtype]
        out = np.empty((len(lengths), buffer.format.dim), np.float32)
        work = dtype, buffer.layout, slots, lengths, weights, out
        threads = min(self._threads, len(slots) * buffer.format.row_bytes // _BYTES_PER_THREAD)
        if threads < 2:
            kernels.pool(*work, 0.0)
            return out
        together = partial(kernels.pool_together, *work, np.zeros(2, np.int64), self._pools_begun)
        helping = [self._helpers.submit(together, False) for _ in range(threads - 1)]
        if not together(True):
            wait([helper for helper in helping if not helper.cancel()])
        return out

    def prepare_step(self, program: StepProgram) -> None:
        fused(program)

    def step(
        self,
        program: StepProgram,
        rows: Floats,
        state: Mapping[str, Floats],
        gradient: Floats,
        settings: Mapping[str, float],
    ) -> Stepped:
        blocks = [
            np.ascontiguousarray(b) for b in (rows, *map(state.__getitem__, program.state_names))
        ]
        slots = np.arange(len(rows), dtype=np.int32)
        return _step(program, list(map(layout_of_block, blocks)), slots, gradient, settings)

    def step_stored(
        self,
        program: StepProgram,
        buffers: Sequence[HostBuffer],
        slots: Slots,
        gradient: Floats,
        settings: Mapping[str, float],
    ) -> Stepped:
        return _step(program, [buffer.layout for buffer in buffers], slots, gradient, settings)

    def search(
        self, buffer: HostBuffer, live: Mask, queries: Floats, k: int, *, unit_rows: bool
    ) -> tuple[Floats, Slots]:
        best = TopK(len(queries), k)
        for first_slot, stored in buffer.blocks(len(live), _SEARCH_BLOCK // max(queries.shape) + 1):
            scores = block_scores(buffer.format.decode(stored), queries, unit_rows)
            best.add_block(scores, first_slot, live)
        return best.best_first()

    def search_slots(
        self, buffer: HostBuffer, slots: Slots, queries: Floats, k: int, *, unit_rows: bool
    ) -> tuple[Floats, Slots]:
        if buffer.format.dtype != "float32" or len(queries) > FEW_QUERIES:
            return super().search_slots(buffer, slots, queries, k, unit_rows=unit_rows)
        return search_in_place(buffer, slots, queries, k, unit_rows, self._helpers, self._threads)

    def describe(self) -> str:
        return f"host: NumPy and Numba on {self._threads} thread(s)"

    def close(self) -> None:
        self._helpers.shutdown()
        for buffer in list(self._buffers):
            self.free(buffer)


def _step(
    program: StepProgram,
    layouts: Sequence[Int64s],
    slots: Slots,
    gradient: Floats,
    settings: Mapping[str, float],
) -> Stepped:
    rows = np.empty((len(slots), program.dim), np.float32)
    state = {name: np.empty((len(slots), size), np.float32) for name, size in program.state_widths}
    inputs = program.setting_values(settings), np.ascontiguousarray(gradient), slots
    fused(program)(*inputs, *layouts, rows, *state.values())
    return rows, state
