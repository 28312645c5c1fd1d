"""When a filter is worked out, and for how long the result is kept."""

import gc
import weakref

import numpy as np

from tpu.engine.key_index import DenseIndex
from tpu.engine.keys import Keys
from tpu.engine.selection import KeySet


class Counted(DenseIndex):
    walks = 0

    def live(self):
        self.walks += 1
        return super().live()


def test_a_filter_is_worked_out_again_only_when_keys_come_or_go(driver):
    driver.create(dim=1)
    driver.upsert(range(20), [[0]] * 20)
    select = driver.table.store.selections.select
    filters = [KeySet(Counted(rows), "index") for rows in range(1, 10)]

    def walks():
        for inner, outer in zip(filters, filters[1:] + filters[:1], strict=True):
            assert select([outer], [inner]).count == (outer is not filters[0])
        return {each.index.walks for each in filters}

    assert walks() == walks() == {1}
    driver.upsert([3], [[5]])
    assert walks() == {1}
    driver.upsert([99], [[5]])
    assert walks() == {2}
    driver.update(delete=Keys(np.array([99])))
    assert walks() == walks() == {3}


def test_nothing_is_kept_for_a_filter_that_has_gone(driver):
    driver.create(dim=1)
    driver.upsert(range(20), [[0]] * 20)
    select = driver.table.store.selections.select
    kept = [weakref.ref(select([KeySet(DenseIndex(9), "index")], []).slots) for _ in range(30)]
    gc.collect()
    assert sum(slots() is not None for slots in kept) <= 4
