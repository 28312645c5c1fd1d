"""The executor: the only way from a table to the memory that holds it.

An executor sees int32 slots, never keys. The caller has checked them: a slot is below its
buffer's capacity, or negative for no row. Any thread may call any method, and commands take
effect in the order in which they were issued. The caller never writes or frees a buffer while
`read` or a search is being called on it, but may `reserve` room in it meanwhile.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tpu.arrays import Floats, Int32s, Int64s, Mask, Slots, Stored
from tpu.executors.memory import Growth, MemoryBudget
from tpu.executors.products import FEW_QUERIES, block_scores, few_scores
from tpu.executors.row_format import RowFormat
from tpu.executors.top_k import EVERY_ROW, TopK

Placement: TypeAlias = Literal["host", "device"]

MAX_SLOTS = 2**31 - 2**27
"""Leaves int32 room above the last slot, for padding."""
_NUMBERS_GATHERED = 1 << 20


class Buffer:
    """A handle to rows of one format. It stays the same object while it grows."""

    def __init__(self, row_format: RowFormat) -> None:
        self.format = row_format
        self.capacity = 0
        self.nbytes = 0
        """What the buffer takes from its executor's budget, over all chips."""
        self.extreme: Mask | None = None
        """By slot, the extreme `int8` rows, once there has been one."""
        self.direct: Int64s | None = None
        """Lets a kernel that holds the GIL read this buffer, where its executor allows that.

        The first word is the address of `read(direct, slots, keys, lengths, bags, weights, out)`.
        Arrays are addresses, or 0 for none. It fills `out` with a `Pool`, or without `lengths`
        with a `Gather` as float32, and gives 0 if it cannot. `out` need not be aligned for a
        `Gather` of float32 rows.
        """

    def check_fit(self, slots: Slots, rows: Stored) -> None:
        if rows.shape != (len(slots), self.format.width) or rows.dtype != self.format.element:
            raise ValueError(f"{rows.dtype}{rows.shape} is not {len(slots)} of {self.format}")


BufferType = TypeVar("BufferType", bound=Buffer)


class Gather(NamedTuple, Generic[BufferType]):
    """Gives the stored rows `[len(slots), width]`, bit for bit; zero bits for no row."""

    buffer: BufferType
    slots: Slots


class Pool(NamedTuple, Generic[BufferType]):
    """Gives each bag's weighted sum `[len(lengths), dim]` in float32. No row adds nothing."""

    buffer: BufferType
    slots: Slots
    lengths: Int32s
    weights: Floats | None = None


Read: TypeAlias = Gather[BufferType] | Pool[BufferType]

PendingReads: TypeAlias = Callable[[], Sequence[Stored]]
"""Waits for a batch of reads, and gives one C-contiguous array for each. It may be read-only."""

Array: TypeAlias = Any
"""A NumPy or JAX array, whichever the accompanying namespace `xp` makes."""

Stepped: TypeAlias = tuple[Floats, dict[str, Floats]]
"""Rows, and their state by name."""

StepRule: TypeAlias = Callable[
    [Any, Array, Mapping[str, Array], Array, Mapping[str, Array]], tuple[Array, dict[str, Array]]
]
"""(xp, rows, state, gradient, settings) -> (rows, state): pure, and each row on its own."""


@dataclass(frozen=True)
class StepProgram:
    """All that decides an optimizer step's compiled form. The settings' values do not."""

    rule: StepRule
    dim: int
    state_widths: tuple[tuple[str, int], ...]
    setting_names: tuple[str, ...]

    @property
    def state_names(self) -> list[str]:
        return [name for name, _ in self.state_widths]

    def setting_values(self, settings: Mapping[str, float]) -> Floats:
        with np.errstate(over="ignore"):
            return np.array([settings[name] for name in self.setting_names], np.float32)


class Executor(ABC, Generic[BufferType]):
    placement: Placement
    memory: MemoryBudget
    scan_share: float
    """Past this share of a table's slots, `search` is faster than `search_slots`."""

    @abstractmethod
    def allocate(self, row_format: RowFormat, rows: int, *, served: bool = True) -> BufferType:
        """A zeroed buffer of at least `rows`, with all its programs compiled. Raises `NoRoom`.

        A buffer that is not `served` (optimizer state) is never pooled or searched.
        """

    @abstractmethod
    def growth(self, buffer: BufferType, rows: int) -> Growth:
        """What `reserve` would take, for more rows than the buffer holds."""

    @abstractmethod
    def reserve(self, buffer: BufferType, rows: int) -> None:
        """Grows the buffer to at least `rows`, or raises `NoRoom` and leaves it as it was."""

    def reserve_tightly(self, buffer: BufferType, rows: int) -> None:
        """As `reserve`, but needs room only for the result. It may hold reads up for long."""
        self.reserve(buffer, rows)

    @abstractmethod
    def free(self, buffer: BufferType) -> None:
        """Returns the memory at once. Reads that were already issued still complete."""

    @abstractmethod
    def write(self, buffer: BufferType, slots: Slots, rows: Stored) -> None:
        """Copies rows to distinct slots in place, and returns when they are there."""

    @abstractmethod
    def read(self, reads: Sequence[Read[BufferType]]) -> PendingReads:
        """Issues a batch of reads. They see no write that is issued after this returns."""

    @abstractmethod
    def prepare_step(self, program: StepProgram) -> None:
        """Compiles whatever `step` needs for this program."""

    @abstractmethod
    def step(
        self,
        program: StepProgram,
        rows: Floats,
        state: Mapping[str, Floats],
        gradient: Floats,
        settings: Mapping[str, float],
    ) -> Stepped:
        """Runs the rule on a dense block, with the settings as float32. Alters no buffer."""

    def step_stored(
        self,
        program: StepProgram,
        buffers: Sequence[BufferType],
        slots: Slots,
        gradient: Floats,
        settings: Mapping[str, float],
    ) -> Stepped:
        """`step` for rows that are there. The buffers are theirs, and then their state's."""
        rows, *state = self.read([Gather(buffer, slots) for buffer in buffers])()
        named = dict(zip(program.state_names, state, strict=True))
        return self.step(program, rows, named, gradient, settings)

    @abstractmethod
    def search(
        self, buffer: BufferType, live: Mask, queries: Floats, k: int, *, unit_rows: bool
    ) -> tuple[Floats, Slots]:
        """The `k` largest dot products `[queries, k]` with the rows that `live` marks, best first.

        `k` is from 1 to the number of live rows. With `unit_rows`, each product is divided by its
        row's norm, and is 0 for a zero row. Sums are in float32, and the caller leaves out of
        `live` any row with which one could overflow, by its `RowFormat.magnitudes`.
        """

    def search_slots(
        self, buffer: BufferType, slots: Slots, queries: Floats, k: int, *, unit_rows: bool
    ) -> tuple[Floats, Slots]:
        """As `search`, among these rows, in time that follows their number."""
        best, queries = TopK(len(queries), k), np.ascontiguousarray(queries)
        score = few_scores if len(queries) <= FEW_QUERIES else block_scores
        size = _NUMBERS_GATHERED // max(queries.shape) + 1
        for first in range(0, len(slots), size):
            rows = buffer.format.decode(self.gather(buffer, slots[first : first + size]))
            best.add_block(score(rows, queries, unit_rows), first, EVERY_ROW)
        scores, positions = best.best_first()
        return scores, slots[positions]

    @abstractmethod
    def describe(self) -> str:
        """One line for a person: the hardware and how it is used."""

    @abstractmethod
    def close(self) -> None:
        """Frees every buffer that is left. Safe to call twice."""

    def gather(self, buffer: BufferType, slots: Slots) -> Stored:
        return self.read([Gather(buffer, slots)])()[0]
