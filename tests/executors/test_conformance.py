"""What every executor must do, checked against plain float64 arithmetic."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from tpu.engine.optimizers import OPTIMIZERS
from tpu.errors import NoRoom
from tpu.executors.interface import Executor, Gather, Pool
from tpu.executors.row_format import RowFormat

# Each storage type; rows that share a line, fill one, and span two; with and without padding.
FORMATS = [
    RowFormat("float32", 64),
    RowFormat("float32", 200),
    RowFormat("bfloat16", 1),
    RowFormat("float16", 255),
    RowFormat("int8", 45),
]
PLAIN = FORMATS[0]
ROWS = 250


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int32)


def exact_values(row_format: RowFormat, stored: np.ndarray) -> np.ndarray:
    if row_format.dtype == "bfloat16":
        return stored.view(ml_dtypes.bfloat16).astype(np.float64)
    if row_format.dtype == "int8":
        scale, offset = stored[:, -8:].copy().view(np.float32).astype(np.float64).T
        return stored[:, :-8] * scale[:, None] + offset[:, None]
    return stored.astype(np.float64)


class Table:
    """A buffer of random rows, beside the model of it."""

    def __init__(self, executor: Executor, row_format: RowFormat, rows: int = ROWS) -> None:
        self.executor, self.format, self.rows = executor, row_format, rows
        self.random = np.random.default_rng(row_format.dim)
        self.buffer = executor.allocate(row_format, rows)
        self.stored = np.zeros((rows, row_format.width), row_format.element)
        self.write(self.random.permutation(rows).astype(np.int32))

    def write(self, slots: np.ndarray, values: np.ndarray | None = None) -> None:
        if values is None:
            values = self.random.standard_normal((len(slots), self.format.dim), np.float32)
        self.stored[slots] = stored = self.format.encode(values)
        self.executor.write(self.buffer, slots, stored)

    def gather(self, count: int) -> Gather:
        return Gather(self.buffer, self.random.integers(-1, self.rows, count, np.int32))

    def pool(self, lengths, *, weighted: bool) -> Pool:
        slots = self.gather(sum(lengths)).slots
        weights = self.random.standard_normal(len(slots), np.float32) if weighted else None
        return Pool(self.buffer, slots, ints(*lengths), weights)

    def check(self, read: Gather | Pool, result: np.ndarray) -> None:
        assert result.flags.c_contiguous
        stored = self.stored[read.slots]
        stored[read.slots < 0] = 0
        if isinstance(read, Gather):
            assert (result.shape, result.dtype) == (stored.shape, stored.dtype)
            assert result.tobytes() == stored.tobytes()
            return
        terms = exact_values(self.format, stored)
        if read.weights is not None:
            terms *= read.weights[:, None]
        ends = read.lengths.cumsum()
        sums = [terms[end - n : end].sum(axis=0) for end, n in zip(ends, read.lengths, strict=True)]
        assert result.dtype == np.float32
        expected = np.reshape(sums, (len(ends), self.format.dim))
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=2e-3)

    def read_and_check(self, *reads: Gather | Pool) -> None:
        for read, result in zip(reads, self.executor.read(reads)(), strict=True):
            self.check(read, result)

    def search_and_check(self, live: np.ndarray, count: int, k: int, *, unit_rows: bool) -> None:
        queries = self.random.standard_normal((count, self.format.dim), np.float32)
        rows = exact_values(self.format, self.stored[: len(live)])
        if unit_rows:
            norms = np.linalg.norm(rows, axis=1, keepdims=True)
            rows /= np.where(norms > 0, norms, 1)
        expected = np.where(live, queries @ rows.T, -np.inf)
        listed = np.flatnonzero(live).astype(np.int32)
        for scores, slots in (
            self.executor.search(self.buffer, live, queries, k, unit_rows=unit_rows),
            self.executor.search_slots(self.buffer, listed, queries, k, unit_rows=unit_rows),
        ):
            np.testing.assert_allclose(scores, -np.sort(-expected)[:, :k], rtol=1e-4, atol=1e-4)
            np.testing.assert_allclose(scores, np.take_along_axis(expected, slots, 1), 1e-4, 1e-4)
            assert all(len(set(best)) == k for best in slots.tolist())


@pytest.fixture(params=FORMATS, ids=lambda each: f"{each.dtype}x{each.dim}")
def table(request: pytest.FixtureRequest, executor: Executor) -> Iterator[Table]:
    made = Table(executor, request.param)
    yield made
    executor.free(made.buffer)


@pytest.fixture
def plain(executor: Executor) -> Iterator[Table]:
    made = Table(executor, PLAIN)
    yield made
    executor.free(made.buffer)


def test_a_new_buffer_is_zero(executor):
    buffer = executor.allocate(PLAIN, 10, served=False)
    assert buffer.capacity >= 10
    assert not executor.gather(buffer, np.arange(buffer.capacity, dtype=np.int32)).any()
    executor.free(buffer)


def test_gather_gives_the_rows_written(table):
    for count in (0, 1, 32, 257, 9000):
        table.read_and_check(table.gather(count))


def test_every_bit_pattern_survives(table):
    noise = table.random.integers(0, 256, (ROWS, table.format.row_bytes), np.uint8)
    # Subnormals, negative zeros and signalling NaNs, in whichever type the bytes are read as.
    for row, word in enumerate((0x00000001, 0x80000000, 0x7F800001, 0x7C018000, 0xFFFFFFFF)):
        noise[row] = np.resize(np.array([word], np.uint32).view(np.uint8), noise.shape[1])
    table.stored = noise.view(table.format.element)
    everything = np.arange(ROWS, dtype=np.int32)
    table.executor.write(table.buffer, everything, table.stored)
    table.read_and_check(Gather(table.buffer, everything), table.gather(9000))


def test_a_write_alters_only_its_rows(table):
    for slots in (ints(), ints(0), ints(ROWS - 1), np.arange(5, 90, dtype=np.int32)):
        table.write(slots)
        table.read_and_check(Gather(table.buffer, np.arange(-1, ROWS, dtype=np.int32)))


def test_a_write_of_the_wrong_shape_is_refused(plain):
    with pytest.raises(ValueError, match="is not 1 of"):
        plain.executor.write(plain.buffer, ints(0), np.zeros((1, 63), np.float32))


@pytest.mark.parametrize("weighted", [False, True])
def test_pooling(table, weighted):
    ragged = table.random.integers(0, 30, 700).tolist()
    for lengths in ([], [0], [1], [0, 7, 8, 9, 0, 16, 0], [0] * 600, [3, 5000, 0, 2], ragged):
        table.read_and_check(table.pool(lengths, weighted=weighted))


def test_no_row_adds_nothing_whatever_other_rows_hold(plain):
    plain.write(ints(0, 1, 2, 3), np.full((4, 64), np.inf, np.float32))
    plain.read_and_check(Pool(plain.buffer, ints(-1, 9, -7), ints(1, 2, 0)))


def test_extreme_int8_rows_pool_among_others(executor):
    table = Table(executor, RowFormat("int8", 45))
    ramp = np.linspace(-1, 1, 45)
    table.write(ints(0, 9, ROWS - 1), np.float32([ramp * 3e38, ramp * 1e-36, ramp * -2e38]))
    weights = np.float32([1, 1e-37, 2, 1e37, 1, 2e-37, 1e-37, 1])
    reads = [
        table.gather(5),
        Pool(table.buffer, ints(1, 0, -1, 9, 2, ROWS - 1, 0, 3), ints(3, 0, 1, 4), weights),
        Pool(table.buffer, ints(4, 5), ints(2)),
        Pool(table.buffer, ints(9, 5), ints(2)),
    ]
    table.read_and_check(*reads)
    table.write(ints(9))
    table.read_and_check(*reads)
    executor.free(table.buffer)


def test_a_batch_mixes_tables_and_kinds(executor):
    tables = [Table(executor, row_format) for row_format in FORMATS]
    random = np.random.default_rng(0)
    for size in (0, 1, 5, 60):
        chosen = [tables[at] for at in random.integers(len(tables), size=size)]
        reads = [
            each.gather(random.integers(200))
            if random.random() < 0.5
            else each.pool(random.integers(0, 20, random.integers(40)), weighted=at % 3 == 0)
            for at, each in enumerate(chosen)
        ]
        for each, read, result in zip(chosen, reads, executor.read(reads)(), strict=True):
            each.check(read, result)
    for each in tables:
        executor.free(each.buffer)


def test_reads_see_no_later_write_or_free(executor):
    table = Table(executor, PLAIN)
    reads = [table.gather(500), table.pool([9] * 50, weighted=True)]
    pending = [executor.read([read]) for read in reads]
    executor.write(table.buffer, np.arange(ROWS, dtype=np.int32), np.ones((ROWS, 64), np.float32))
    executor.free(table.buffer)
    for read, wait in zip(reads, pending, strict=True):
        table.check(read, wait()[0])


def test_growth_keeps_rows_while_others_read(plain):
    executor, old_capacity = plain.executor, plain.buffer.capacity
    reads = [plain.gather(100), plain.pool([5] * 20, weighted=True)]
    with ThreadPoolExecutor(1) as threads:
        growing = threads.submit(executor.reserve, plain.buffer, old_capacity + 1)
        while not growing.done():
            plain.read_and_check(*reads)
        growing.result()
    plain.rows = plain.buffer.capacity
    assert plain.rows > old_capacity
    plain.stored = np.pad(plain.stored, ((0, plain.rows - ROWS), (0, 0)))
    plain.write(np.unique(ints(old_capacity, plain.rows - 1)))
    plain.read_and_check(Gather(plain.buffer, np.arange(-1, plain.rows, dtype=np.int32)))
    plain.search_and_check(np.ones(plain.rows, np.bool_), 2, 10, unit_rows=False)


def test_memory_is_charged_refused_and_refunded(executor):
    before = executor.memory.used_bytes
    table = Table(executor, PLAIN)
    size = table.buffer.capacity, table.buffer.nbytes
    assert executor.memory.used_bytes - before == table.buffer.nbytes >= ROWS * 256
    too_many = executor.memory.limit_bytes // 256 + 1
    with pytest.raises(NoRoom):
        executor.reserve(table.buffer, too_many)
    with pytest.raises(NoRoom):
        executor.allocate(PLAIN, too_many)
    assert (table.buffer.capacity, table.buffer.nbytes) == size
    table.read_and_check(table.gather(50))
    executor.free(table.buffer)
    executor.free(table.buffer)
    assert executor.memory.used_bytes == before


@pytest.mark.parametrize("unit_rows", [False, True])
def test_search_is_exact_among_live_rows(table, unit_rows):
    table.write(ints(7), np.zeros((1, table.format.dim), np.float32))
    live = table.random.random(ROWS - 3) < 0.7
    live[7] = True
    for count, k in ((1, 1), (3, 16), (70, 17), (2, int(live.sum()))):
        table.search_and_check(live, count, k, unit_rows=unit_rows)


@pytest.mark.parametrize("k", [10, 300])
def test_search_covers_a_full_buffer(executor, k):
    table = Table(executor, PLAIN, 1024 * 3)
    table.search_and_check(table.random.random(table.rows) < 0.9, 5, k, unit_rows=False)
    executor.free(table.buffer)


def test_search_joins_many_blocks_of_listed_rows(executor):
    table = Table(executor, RowFormat("float32", 2048), 2100)
    live = table.random.random(table.rows) < 0.9
    table.search_and_check(live, 2, 700, unit_rows=True)
    executor.free(table.buffer)


def test_cosine_of_huge_and_tiny_rows(plain):
    rows = plain.random.standard_normal((2, 64), np.float32)
    plain.write(ints(0, 1), rows * np.array([[1e25], [1e-25]], np.float32))
    plain.search_and_check(np.ones(4, np.bool_), 3, 4, unit_rows=True)


def test_an_overflowing_score_shows(plain):
    plain.write(ints(5), np.tile(np.array([[3e38, -3e38]], np.float32), 32))
    queries = np.full((1, 64), 4, np.float32)
    live = np.ones(ROWS, np.bool_)
    scores, slots = plain.executor.search(plain.buffer, live, queries, 3, unit_rows=False)
    assert (scores[0, 0], slots[0, 0]) == (np.inf, 5)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_follows_its_rule(executor, name):
    optimizer = OPTIMIZERS[name](learning_rate=0.1, clip_gradient=1.5)
    program, settings = optimizer.program(5), optimizer.settings(0.1, 3)
    executor.prepare_step(program)
    for count in (0, 1, 2100):
        rows, gradient = np.random.default_rng(count).standard_normal((2, count, 5), np.float32)
        state = optimizer.initial_state(rows)
        exact = {key: values.astype(np.float64) for key, values in state.items()}
        expected = program.rule(np, rows.astype(float), exact, gradient.astype(float), settings)
        new_rows, new_state = executor.step(program, rows, state, gradient, settings)
        np.testing.assert_allclose(new_rows, expected[0], rtol=1e-4, atol=1e-6)
        assert new_state.keys() == state.keys()
        for key, values in new_state.items():
            np.testing.assert_allclose(values, expected[1][key], rtol=1e-4, atol=1e-6)
