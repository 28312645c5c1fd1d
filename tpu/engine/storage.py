"""What a table holds. It outlives a spec: a patched table shares its predecessor's storage."""

from collections.abc import Callable
from typing import Any

from tpu.arrays import Slots
from tpu.engine.key_index import DenseIndex, HashIndex, KeyIndex
from tpu.engine.magnitudes import Magnitudes
from tpu.engine.selection import KeySet, Selections
from tpu.engine.spec import TableSpec
from tpu.engine.write_order import WriteOrder
from tpu.executors.interface import Buffer, Executor
from tpu.executors.memory import MemoryBudget
from tpu.executors.row_format import RowFormat
from tpu.runtime.resource_manager import Resource
from tpu.runtime.rwlock import ReadWriteLock


class RowStore(Resource):
    """Keys in host RAM, and their rows on an executor."""

    def __init__(
        self, spec: TableSpec, executor: Executor[Any], host_memory: MemoryBudget, rows: int
    ) -> None:
        super().__init__()
        self.executor = executor
        self.buffer: Buffer = executor.allocate(spec.row_format, rows)
        self.magnitudes = Magnitudes(rows)
        self.index: KeyIndex
        if spec.rows is None:
            self.index = HashIndex(strings=spec.key == "string", memory=host_memory)
            self.write_order = WriteOrder(self.index)
        else:
            self.index = DenseIndex(spec.rows)
        self.key_set = KeySet(self.index, spec.key)
        self.selections = Selections(self.key_set)
        self.scan_gate = ReadWriteLock()
        """Searches and copies read under this. The writer takes it before the catalog's lock,
        so that no lookup queues behind a writer that is waiting for a scan."""
        self.before_write: list[Callable[[Slots], None]] = []
        """Copies in progress, which want the old contents of slots about to change."""

    @property
    def nbytes(self) -> int:
        return self.buffer.nbytes + self.index.nbytes

    def _free(self) -> None:
        self.executor.free(self.buffer)
        del self.selections
        if isinstance(self.index, HashIndex):
            self.index.free()


class OptimizerState(Resource):
    """One buffer for each named state, by the same slots as the rows."""

    def __init__(self, spec: TableSpec, executor: Executor[Any], rows: int) -> None:
        super().__init__()
        self.steps = 0
        self.buffers: dict[str, Buffer] = {}
        self._executor = executor
        if spec.optimizer is None:
            return
        program = spec.optimizer.program(spec.dim)
        executor.prepare_step(program)
        with self.released_on_error():
            for name, width in program.state_widths:
                row_format = RowFormat("float32", width)
                self.buffers[name] = executor.allocate(row_format, rows, served=False)

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers.values())

    def _free(self) -> None:
        for buffer in self.buffers.values():
            self._executor.free(buffer)
