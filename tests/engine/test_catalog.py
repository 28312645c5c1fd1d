"""Who waits for whom, and when memory is freed."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.server import wait_until
from tpu.engine.catalog import ApplyFailed
from tpu.engine.changes import DeleteEngine, EditTables
from tpu.engine.copier import TableCopy
from tpu.engine.features import Feature
from tpu.engine.keys import Keys
from tpu.engine.lookup import Lookup, look_up
from tpu.engine.search import Search, search
from tpu.engine.spec import TableSpec
from tpu.errors import NoRoom, NotFound, Unavailable


def lookup_of(catalog, *keys):
    def bind(engine):
        return [Feature("f", engine.table("t"), Keys(np.array(keys)))]

    return Lookup("e", bind, catalog.resolve("e"))


def values_of(catalog, *keys):
    (found,) = look_up(catalog, [lookup_of(catalog, *keys)])
    return found.outputs[0].values.tolist()


def start_held_search(driver, threads, monkeypatch):
    """A search that stops in the executor until the event is set."""
    executor, entered, resume = driver.table.executor, threading.Event(), threading.Event()
    real = executor.search

    def held(*arguments, **options):
        entered.set()
        assert resume.wait(60)
        return real(*arguments, **options)

    def bind(engine):
        return Search(engine.table("t"), np.ones((1, 2), np.float32), 1, "dot")

    monkeypatch.setattr(executor, "search", held)
    searching = threads.submit(search, driver.catalog, "e", bind)
    assert entered.wait(60)
    return searching, resume


def test_an_engine_deleted_under_readers_is_freed_after_the_last_once(
    driver, placement, monkeypatch
):
    driver.create(dim=2, placement=placement)
    driver.upsert([1, 2], [[1, 2], [3, 4]])
    executor, freed = driver.table.executor, []
    real_free = executor.free
    monkeypatch.setattr(executor, "free", lambda buffer: freed.append(real_free(buffer)))
    with ThreadPoolExecutor() as threads:
        searching, resume = start_held_search(driver, threads, monkeypatch)
        copy = TableCopy(driver.table)
        driver.apply(DeleteEngine("e"))
        assert [status[:2] for status in driver.catalog.engines.statuses()] == [("e (retired)", 1)]
        resume.set()
        assert searching.result().scores[0].tolist() == [7]
    assert [rows.values.tolist() for rows in copy.pieces()] == [[[1, 2], [3, 4]]]
    assert not freed
    copy.close()
    copy.close()
    assert (len(freed), executor.memory.used_bytes) == (1, 0)
    assert driver.catalog.engines.debug_string() == "no resources"


def test_a_search_passes_a_turnstile_that_stays_held(driver, monkeypatch):
    monkeypatch.setattr("tpu.engine.catalog._TURNSTILE_SECONDS", 0.01)
    driver.create(dim=2)
    driver.upsert([1], [[1, 2]])
    with ThreadPoolExecutor() as threads, driver.catalog.search_turnstile:
        searching, resume = start_held_search(driver, threads, monkeypatch)
        resume.set()
        assert searching.result().scores[0].tolist() == [3]


def test_lookups_pass_a_writer_that_waits_for_a_search(driver, placement, monkeypatch):
    driver.create(dim=2, placement=placement)
    driver.upsert([1], [[1, 2]])
    gate = driver.table.store.scan_gate
    with ThreadPoolExecutor() as threads:
        searching, resume = start_held_search(driver, threads, monkeypatch)
        writing = threads.submit(driver.upsert, [1], [[5, 6]])
        wait_until(lambda: not gate.try_read() or gate.end_read(), "the writer to wait")
        assert values_of(driver.catalog, 1) == [[1, 2]]
        resume.set()
        assert searching.result().scores[0].tolist() == [3]
        writing.result()
    assert values_of(driver.catalog, 1) == [[5, 6]]


def test_a_filtered_search_waits_only_for_writes_to_its_own_tables(driver, monkeypatch):
    driver.create(dim=2)
    driver.apply(EditTables("e", dict.fromkeys("ab", driver.table.spec)))
    driver.upsert([1], [[1, 2]])
    gate = driver.table.store.scan_gate

    def version_without(name):
        def bind(engine):
            query, without = np.ones((1, 2), np.float32), [engine.table(name)]
            return Search(engine.table("a"), query, 1, "dot", without=without)

        return search(driver.catalog, "e", bind).version

    with ThreadPoolExecutor() as threads:
        _, resume = start_held_search(driver, threads, monkeypatch)
        threads.submit(driver.upsert, [1], [[5, 6]])
        wait_until(lambda: not gate.try_read() or gate.end_read(), "the writer to wait")
        waiting = threads.submit(version_without, "t")
        try:
            assert threads.submit(version_without, "b").result(20) == 3
        finally:
            resume.set()
        assert waiting.result() == 4


def test_a_queued_lookup_follows_its_name_to_a_new_table(driver, placement):
    driver.create(dim=2, placement=placement)
    queued, orphaned = lookup_of(driver.catalog, 1), lookup_of(driver.catalog, 1)
    driver.apply(EditTables("e", {"t": None}))
    assert isinstance(look_up(driver.catalog, [orphaned])[0], NotFound)
    driver.create(dim=1, placement=placement)
    driver.upsert([1], [[9]])
    (found,) = look_up(driver.catalog, [queued])
    assert (found.version, found.outputs[0].values.tolist()) == (4, [[9]])


def test_a_copy_is_of_one_version_whatever_is_written_between_its_pieces(driver, placement):
    driver.create(dim=1, placement=placement)
    driver.upsert(range(100), [[key] for key in range(100)])
    driver.table.piece_rows = 7
    chance, copied = np.random.default_rng(0), []
    with TableCopy(driver.table) as copy:
        for rows in copy.pieces():
            copied += zip(rows.keys.words.tolist(), rows.values[:, 0].tolist(), strict=True)
            driver.update(delete=Keys(chance.integers(0, 200, 9)))
            driver.upsert(chance.integers(0, 200, 9), [[-1]] * 9)
    assert sorted(copied) == [(key, key) for key in range(100)]


def test_a_change_that_finds_no_room_leaves_nothing_behind(driver, node):
    fits, too_large = (
        TableSpec(dim=8, key="index", rows=n, placement="host") for n in (9, 2 * 10**9)
    )
    specs = {"a": fits.with_defaults("a"), "b": too_large.with_defaults("b")}
    node.host.memory.limit_bytes, limit = 1 << 20, node.host.memory.limit_bytes
    try:
        with pytest.raises(NoRoom):
            driver.apply(EditTables("e", specs))
    finally:
        node.host.memory.limit_bytes = limit
    assert (driver.catalog.version, node.host.memory.used_bytes) == (0, 0)


def test_a_failed_apply_stops_reads(driver, monkeypatch):
    driver.create(dim=2, placement="host")
    queued = lookup_of(driver.catalog, 1)
    monkeypatch.setattr(driver.table.executor, "write", lambda *_: 1 / 0)
    with pytest.raises(ApplyFailed):
        driver.upsert([1], [[1, 2]])
    (refusal,) = look_up(driver.catalog, [queued])
    assert isinstance(refusal, Unavailable)
    assert refusal.code == "failed"
