from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from tests.support.server import wait_until
from tpu.engine.changes import EditTables
from tpu.engine.key_index import HashIndex
from tpu.engine.keys import Keys
from tpu.engine.sample import draw, sampled

SLOTS = 20_000


@pytest.fixture
def holding(driver):
    def hold(live):
        driver.create(dim=1, placement="host")
        driver.upsert(range(SLOTS), np.ones((SLOTS, 1)))
        if len(gone := np.setdiff1d(np.arange(SLOTS), live)):
            driver.update(delete=Keys(gone))
        return driver.table.index

    return hold


@pytest.mark.parametrize("kept", [SLOTS, SLOTS // 2, 100], ids=["all", "half", "few"])
def test_every_row_is_as_likely_as_any_other(holding, kept):
    random = np.random.default_rng(0)
    # Rows after a long run of free slots must be no likelier than the rest.
    live = np.sort(
        random.choice(SLOTS, kept, replace=False, p=np.arange(1, SLOTS + 1) / 200_010_000)
    )
    index = holding(live)
    samples = np.array([index.keys_at(draw(index, 20, random)).words for _ in range(1000)])
    assert np.isin(samples, live).all()
    assert all(len(set(sample)) == 20 for sample in samples)
    counts = np.bincount(live.searchsorted(samples.ravel()) * 50 // kept)
    # Chi-squared with 49 degrees of freedom passes 95 once in ten thousand times.
    assert ((counts - 400) ** 2 / 400).sum() < 95


def test_a_small_sample_makes_no_pass_over_the_table(holding, monkeypatch):
    index = holding(np.arange(0, SLOTS, 3))
    monkeypatch.delattr(HashIndex, "live")
    assert len(draw(index, 50, np.random.default_rng(0))) == 50


def test_a_sample_leaves_the_lock_of_lookups_free(holding, driver):
    holding([1, 2, 3])
    with sampled(driver.catalog, "e", "t", 2, 10) as sample, driver.catalog.lock.writing(0):
        assert len(sample.norms()) == 2


def keys_sampled(catalog, name):
    with sampled(catalog, "e", name, 10, 10) as sample:
        return sample.version, sorted(sample.table.index.keys_at(sample.slots).words)


def test_a_sample_waits_only_for_writes_to_its_own_table(holding, driver):
    holding([1])
    driver.apply(EditTables("e", {"other": driver.table.spec}))
    gate, version = driver.table.store.scan_gate, driver.catalog.version
    with ThreadPoolExecutor() as threads:
        with gate.reading():  # As a long search does.
            threads.submit(driver.upsert, [2], [[1]])
            wait_until(lambda: not gate.try_read() or gate.end_read(), "the writer to wait")
            own = threads.submit(keys_sampled, driver.catalog, "t")
            other = threads.submit(keys_sampled, driver.catalog, "other")
            assert other.result(60) == (version, [])
        assert own.result() == (version + 1, [1, 2])


def test_a_table_that_is_replaced_at_its_gate_is_not_the_one_sampled(holding, driver, monkeypatch):
    holding([1])
    gate, spec = driver.table.store.scan_gate, driver.table.spec
    reading = gate.reading

    def replace_first():
        driver.apply(EditTables("e", {"t": None}))
        driver.apply(EditTables("e", {"t": spec}))
        return reading()

    monkeypatch.setattr(gate, "reading", replace_first)
    assert keys_sampled(driver.catalog, "t") == (driver.catalog.version, [])


def test_a_sample_lets_a_run_of_changes_end_first(holding, driver):
    def end_the_run(timeout):
        driver.upsert([2], [[1]])
        return True

    holding([1])
    driver.catalog.search_turnstile = Mock(acquire=end_the_run)
    assert keys_sampled(driver.catalog, "t")[1] == [1, 2]
    driver.catalog.search_turnstile.release.assert_called_once()
