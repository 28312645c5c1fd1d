"""What only the xla executor promises: shards, donation, transfers, and a bound on programs."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jax
import numpy as np
import pytest

from tests.executors.nodes import SMALL_TPU_TUNING, running_node
from tpu.engine.optimizers import OPTIMIZERS
from tpu.errors import NoRoom, Unavailable
from tpu.executors.interface import MAX_SLOTS, Gather, Pool
from tpu.executors.row_format import RowFormat
from tpu.executors.xla.chunks import CHUNK
from tpu.executors.xla.layout import Layout, Shard, rung_for
from tpu.executors.xla.programs.catalog import buffer_programs
from tpu.executors.xla.programs.reads import HEADER_WORDS, GatherPiece, Unload
from tpu.executors.xla.programs.search import Score
from tpu.executors.xla.programs.storage import Grow, Scatter, Zeros
from tpu.executors.xla.tuning import TUNINGS
from tpu.node import Node

PLAIN = RowFormat("float32", 64)
ONES = np.ones((8, 64), np.float32)
OUT_OF_MEMORY = "RESOURCE_EXHAUSTED: Out of memory allocating 1 bytes."


@pytest.fixture
def node() -> Iterator[Node]:
    with running_node(chip_count=min(4, jax.device_count())) as started:
        yield started


def slots(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32)


def pieces(node: Node, buffer) -> list[jax.Array]:
    array = node.device.sharded_device.array(buffer.storage.arrays[0])
    return [shard.data for shard in array.addressable_shards]


def fail_once(monkeypatch, node: Node, kind: type, message: str) -> None:
    """The next program of this kind takes its donated arguments, and then fails."""
    compiled = node.clique.compiled

    def run_and_fail(program, *arguments):
        monkeypatch.undo()
        compiled(program)(*arguments)
        raise jax.errors.JaxRuntimeError(message)

    def find(program):
        if isinstance(program, kind):
            return lambda *arguments: run_and_fail(program, *arguments)
        return compiled(program)

    monkeypatch.setattr(node.clique, "compiled", find)


def test_each_chip_holds_and_reports_its_share(node):
    buffer = node.device.allocate(PLAIN, 12)
    node.device.write(buffer, slots(12), np.repeat(np.arange(12, dtype=np.float32)[:, None], 64, 1))
    for chip, piece in zip(node.chips(), pieces(node, buffer), strict=True):
        assert piece.device.id == chip.global_id
        assert piece.nbytes == chip.memory_used_bytes == buffer.nbytes // node.clique.size
        own = list(range(chip.ordinal, 12, node.clique.size))
        assert np.array(piece).view(np.float32).reshape(-1, 64)[: len(own), 0].tolist() == own


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8"])
@pytest.mark.parametrize("tuning", [None, SMALL_TPU_TUNING], ids=["native", "tpu-kernels"])
def test_a_scatter_aliases_a_large_table_and_copies_none_of_it(dtype, tuning):
    with running_node(chip_count=1, tuning=tuning) as node:
        shard = Shard(Layout.of(RowFormat(dtype, 64)), 1 << 22)
        scatter = min(buffer_programs(shard, node.device.tuning, served=False).scatters.items())[1]
        node.clique.hold([scatter])
        memory = node.clique.compiled(scatter).memory_analysis()
        assert memory.alias_size_in_bytes == shard.nbytes
        assert memory.temp_size_in_bytes < 1 << 20


def test_a_write_stays_in_place_while_results_are_alive(node):
    buffer = node.device.allocate(PLAIN, 8)
    addresses = [piece.unsafe_buffer_pointer() for piece in pieces(node, buffer)]
    before = node.device.gather(buffer, slots(8))
    node.device.write(buffer, slots(8), ONES)
    assert [piece.unsafe_buffer_pointer() for piece in pieces(node, buffer)] == addresses
    assert node.device.gather(buffer, slots(8)).all()
    assert not before.any()


def test_a_batch_is_one_transfer_each_way(node):
    buffers = [node.device.allocate(each, 100) for each in (PLAIN, PLAIN, RowFormat("int8", 45))]
    reads = [Gather(buffer, slots(100)) for buffer in buffers * 3]
    reads += [Pool(buffer, slots(100), np.full(10, 10, np.int32)) for buffer in buffers]
    device = node.device.sharded_device
    device.transfers_in = device.transfers_out = 0
    assert len(node.device.read(reads)()) == len(reads)
    assert (device.transfers_in, device.transfers_out) == (1, 1)


def test_a_read_of_hundreds_of_programs_does_not_starve_their_collectives():
    with running_node(chip_count=3, tuning=SMALL_TPU_TUNING) as node:
        buffer = node.device.allocate(PLAIN, 8)
        node.device.write(buffer, slots(8), ONES)
        for _ in range(8):
            (rows,) = node.device.read([Gather(buffer, slots(20_000) % 8)])()
            assert rows.sum() == 20_000 * 64


def test_serving_compiles_nothing(node, caplog):
    executor, optimizer = node.device, OPTIMIZERS["adam"](learning_rate=0.1)
    buffer = executor.allocate(PLAIN, 1)
    executor.reserve(buffer, buffer.capacity + 1)
    executor.prepare_step(optimizer.program(64))
    compilations = node.compilations
    with jax.log_compiles():
        for count in (1, 2, 7, 64, 65, 129, 300, 1000):
            rows = np.ones((count, 64), np.float32)
            state, settings = optimizer.initial_state(rows), optimizer.settings(1 / count, count)
            executor.step(optimizer.program(64), rows, state, rows, settings)
            executor.write(buffer, slots(count), rows)
            pool = Pool(buffer, slots(count), np.ones(count, np.int32), rows[:, 0].copy())
            executor.read([pool, Gather(buffer, slots(count))])()
            executor.search(buffer, np.ones(count, np.bool_), rows[:70], count, unit_rows=count > 9)
    assert node.compilations == compilations
    assert not [record for record in caplog.records if record.name.startswith("jax")]


def test_like_tables_share_programs_and_the_last_one_releases_them(node):
    node.device.free(node.device.allocate(PLAIN, 1))
    idle = len(node.clique.held_programs())
    buffers = [node.device.allocate(RowFormat("float32", dim), dim) for dim in (33, 48, 64)]
    one_set = len(buffers[0].storage.programs.all())
    assert len(node.clique.held_programs()) == idle + one_set
    node.device.reserve(buffers[2], buffers[2].capacity + 1)
    assert len(node.clique.held_programs()) <= idle + 2 * one_set
    for buffer in buffers:
        node.device.free(buffer)
    assert len(node.clique.held_programs()) == idle


@pytest.mark.parametrize("platform", TUNINGS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_programs_are_few_and_fit_the_workspace(platform, dtype):
    tuning = TUNINGS[platform]
    for dim in (1, 64, 128, 129, 512, 1000, 16384):
        layout = Layout.of(RowFormat(dtype, dim))
        programs = buffer_programs(Shard(layout, rung_for(10**6, dim)), tuning, served=True)
        assert len(programs.all()) <= (7 if platform == "cpu" else 16)
        assert max(programs.gathers) * layout.row_words <= tuning.reply_sizes[-1]
        assert max(programs.pools) * layout.columns <= tuning.reply_sizes[-1]
        assert max(programs.pools) * (1 + 2 * CHUNK) + HEADER_WORDS <= tuning.tape_sizes[-1]


@pytest.mark.parametrize("platform", TUNINGS)
def test_a_node_runs_the_form_that_is_checked_for_its_platform(monkeypatch, platform):
    open_chips = Node._open_chips

    def open_as_the_platform(node):
        open_chips(node)
        node.platform = platform

    monkeypatch.setattr(Node, "_open_chips", open_as_the_platform)
    with running_node(chip_count=1, memory_limit_bytes=1 << 20) as node:
        assert node.device.tuning == TUNINGS[platform]
        assert not jax.config.jax_enable_x64


def test_the_ladder_is_short_and_wastes_little_of_a_large_table():
    rungs = [rung_for(1, 64)]
    while rungs[-1] < MAX_SLOTS:
        rungs.append(rung_for(rungs[-1] + 1, 64))
        assert rungs[-1] <= 1 << 20 or rungs[-1] <= 1.25 * rungs[-2]
    assert len(rungs) <= 52


@pytest.mark.parametrize("rows", [1, 5000, 10**6])
def test_narrow_types_save_memory(rows):
    def nbytes(dtype: str) -> int:
        return Shard(Layout.of(RowFormat(dtype, 64)), rung_for(rows, 64)).nbytes

    assert nbytes("bfloat16") == nbytes("float16") == nbytes("float32") / 2
    assert nbytes("int8") <= 0.3 * nbytes("float32")


def test_search_ends_a_shard_that_is_not_a_whole_number_of_blocks(monkeypatch):
    monkeypatch.setattr("tpu.executors.xla.executor.rung_for", lambda rows, dim: 384)
    with running_node(chip_count=3, tuning=SMALL_TPU_TUNING) as node:
        buffer = node.device.allocate(PLAIN, 1150)
        node.device.write(buffer, slots(1150), ONES[:1] * slots(1150)[:, None].astype(np.float32))
        for live_rows, k in ((770, 16), (1150, 16), (1150, 1150)):
            live = np.ones(live_rows, np.bool_)
            _, best = node.device.search(buffer, live, ONES[:1], k, unit_rows=False)
            assert best[0].tolist() == list(range(live_rows))[::-1][:k]


def test_a_search_lets_go_of_the_device_between_blocks(monkeypatch):
    with running_node(chip_count=3, tuning=SMALL_TPU_TUNING) as node:
        buffer, device = node.device.allocate(PLAIN, 3000), node.device.sharded_device
        copy_from, was_free = device.copy_from, []

        def lock_is_free() -> bool:
            return device.order.acquire(blocking=False) and device.order.release() is None

        def look_then_copy(issued):
            with ThreadPoolExecutor(1) as other_thread:
                was_free.append(other_thread.submit(lock_is_free).result())
            return copy_from(issued)

        monkeypatch.setattr(device, "copy_from", look_then_copy)
        node.device.search(buffer, np.ones(3000, np.bool_), ONES[:1], 5, unit_rows=False)
        assert was_free == [True] * 4


def test_growth_budgets_for_both_copies():
    first, second = (Shard(Layout.of(PLAIN), rung_for(rows, 64)) for rows in (1, 1025))
    with running_node(chip_count=1, memory_limit_bytes=first.nbytes + second.nbytes - 1) as node:
        with pytest.raises(NoRoom):
            node.device.reserve(node.device.allocate(PLAIN, 1), 1025)
        assert node.device.memory.used_bytes == first.nbytes


@contextmanager
def too_tight_for_both_copies(row_format=PLAIN):
    """A node, a full buffer and its rows. The next size of that buffer just fits."""
    rungs = rung_for(1, row_format.dim), rung_for(1025, row_format.dim)
    limit = Shard(Layout.of(row_format), rungs[1]).nbytes
    with running_node(chip_count=3, memory_limit_bytes=limit) as node:
        buffer = node.device.allocate(row_format, 3 * rungs[0])
        values = np.random.default_rng(0).standard_normal((buffer.capacity, row_format.dim))
        stored = row_format.encode(values.astype(np.float32))
        node.device.write(buffer, slots(len(stored)), stored)
        yield node, buffer, stored


@pytest.mark.parametrize("row_format", [PLAIN, RowFormat("int8", 45)])
def test_tight_growth_needs_room_for_one_copy_and_readers_see_every_row(monkeypatch, row_format):
    monkeypatch.setattr("tpu.executors.xla.spill._PIECE_BYTES", 50_000)
    with too_tight_for_both_copies(row_format) as (node, buffer, stored):
        executor, everything = node.device, slots(len(stored))
        programs = len(node.clique.held_programs())
        with pytest.raises(NoRoom):
            executor.reserve_tightly(buffer, 4 * len(stored) + 1)
        # Beside a busy reader, compiling would wait seconds for the GIL.
        larger = Shard(buffer.layout, rung_for(1025, row_format.dim))
        ahead = buffer_programs(larger, executor.tuning, served=True).all()
        node.clique.hold(ahead)
        node.clique.release(ahead)
        with ThreadPoolExecutor(1) as threads:
            growing = threads.submit(executor.reserve_tightly, buffer, len(stored) + 1)
            while not growing.done():
                assert executor.gather(buffer, everything).tobytes() == stored.tobytes()
            growing.result()
        grown = executor.gather(buffer, slots(buffer.capacity))
        assert grown[: len(stored)].tobytes() == stored.tobytes()
        assert len(grown) > len(stored) and not grown[len(stored) :].any()
        assert executor.memory.used_bytes == buffer.nbytes == executor.memory.limit_bytes
        assert len(node.clique.held_programs()) == programs


def test_tight_growth_with_no_temporary_folder_changes_nothing(monkeypatch, tmp_path):
    with too_tight_for_both_copies() as (node, buffer, stored):
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
        with pytest.raises(NoRoom, match="TMPDIR"):
            node.device.reserve_tightly(buffer, len(stored) + 1)
        assert node.device.gather(buffer, slots(len(stored))).tobytes() == stored.tobytes()
        assert (node.device.memory.used_bytes, node.fault()) == (buffer.nbytes, None)


def test_tight_growth_that_fails_halfway_is_a_fault_and_serves_no_rows(monkeypatch):
    with too_tight_for_both_copies() as (node, buffer, stored):
        fail_once(monkeypatch, node, Zeros, OUT_OF_MEMORY)
        with pytest.raises(NoRoom):
            node.device.reserve_tightly(buffer, len(stored) + 1)
        assert "could not be put back" in node.fault()
        with pytest.raises(Unavailable):
            node.device.gather(buffer, slots(8))


@pytest.mark.parametrize("kind", [Grow, GatherPiece, Unload, Score])
def test_running_out_of_device_memory_is_no_room_and_no_fault(node, monkeypatch, kind):
    buffer = node.device.allocate(PLAIN, 8)
    node.device.write(buffer, slots(8), ONES)
    before = node.device.memory.used_bytes, buffer.capacity, set(node.clique.held_programs())
    fail_once(monkeypatch, node, kind, OUT_OF_MEMORY)
    with pytest.raises(NoRoom):
        node.device.gather(buffer, slots(8))
        node.device.search(buffer, np.ones(8, np.bool_), ONES, 1, unit_rows=False)
        node.device.reserve(buffer, buffer.capacity + 1)
    after = node.device.memory.used_bytes, buffer.capacity, set(node.clique.held_programs())
    assert after == before
    assert node.device.gather(buffer, slots(8)).all()
    assert node.fault() is None


@pytest.mark.parametrize(
    ("kind", "message"), [(GatherPiece, "INTERNAL: link down"), (Scatter, OUT_OF_MEMORY)]
)
def test_other_failures_are_a_lasting_fault(node, monkeypatch, kind, message):
    buffer = node.device.allocate(PLAIN, 8)
    fail_once(monkeypatch, node, kind, message)
    with pytest.raises(Unavailable):
        node.device.write(buffer, slots(8), ONES)
        node.device.gather(buffer, slots(8))
    node.device.allocate(PLAIN, 8)
    assert message in node.fault()
    assert not any(chip.healthy for chip in node.chips())
