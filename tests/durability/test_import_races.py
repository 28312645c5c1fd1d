"""Another write commits after an import has looked at its table, and before its own commit."""

import struct

import pytest

from tests.durability.embedded import Overtaken, embedded
from tpu.errors import Conflict

FILE = "1,10,10\n2,20,20\n"


def upsert(store):
    store.update("e", {"upsert": {"t": {"keys": [2, 3], "values": [[2, 2], [3, 3]]}}})


def rows_of(store):
    _, _, rows = store.contents()[1]["e", "t"]
    return {key: struct.unpack("2f", blocks[0]) for key, blocks in rows.items()}


@pytest.mark.parametrize("placement", ["host", "device"])
def test_an_upsert_into_an_empty_table_keeps_rows_that_arrive_meanwhile(tmp_path, node, placement):
    with embedded(tmp_path, node) as store:
        store.create("e", t={"dim": 2, "placement": placement})
        task = Overtaken(lambda: upsert(store))
        store.import_csv("e", "t", FILE, "upsert", task)
        assert rows_of(store) == {1: (10, 10), 2: (20, 20), 3: (3, 3)}
        assert (store.catalog.version, task.rows) == (3, 2)
        store.tidy()
        before = store.contents()
    with embedded(tmp_path, node) as store:
        assert store.contents() == before


def test_two_upserts_may_both_find_no_table(tmp_path, node):
    with embedded(tmp_path, node) as store:
        task = Overtaken(lambda: store.import_csv("e", "t", "2,2,2\n3,3,3\n", "upsert"))
        store.import_csv("e", "t", FILE, "upsert", task)
        assert rows_of(store) == {1: (10, 10), 2: (20, 20), 3: (3, 3)}


def test_a_table_that_fills_and_empties_over_and_over_cannot_starve_an_upsert(
    tmp_path, node, monkeypatch
):
    with embedded(tmp_path, node) as store:
        store.create("e", t={"dim": 2})
        commit_load = store.store.commit_load

        def commit_while_filled(*arguments):
            upsert(store)
            try:
                return commit_load(*arguments)
            except Exception:
                store.update("e", {"delete": {"t": {"keys": [2, 3]}}})
                raise

        monkeypatch.setattr(store.store, "commit_load", commit_while_filled)
        store.import_csv("e", "t", FILE, "upsert")
        assert rows_of(store) == {1: (10, 10), 2: (20, 20), 3: (3, 3)}


def test_without_a_mode_rows_that_arrive_meanwhile_refuse_the_import(tmp_path, node):
    with embedded(tmp_path, node) as store:
        store.create("e", t={"dim": 2})
        with pytest.raises(Conflict) as refusal:
            store.import_csv("e", "t", FILE, None, Overtaken(lambda: upsert(store)))
        assert refusal.value.code == "table_not_empty"
        assert rows_of(store) == {2: (2, 2), 3: (3, 3)}


def test_a_table_made_meanwhile_with_another_spec_refuses_the_import(tmp_path, node):
    with embedded(tmp_path, node) as store:
        task = Overtaken(lambda: store.create("e", t={"dim": 3}))
        with pytest.raises(Conflict) as refusal:
            store.import_csv("e", "t", FILE, "upsert", task)
        assert refusal.value.code == "table_changed"
        assert rows_of(store) == {}


@pytest.mark.parametrize("mode", ["replace", "upsert"])
@pytest.mark.parametrize("was_alias", [True, False])
def test_an_import_does_not_follow_an_alias_to_another_engine(tmp_path, node, mode, was_alias):
    with embedded(tmp_path, node) as store:
        store.create("old", t={"dim": 2})
        store.create("e", t={"dim": 2})
        upsert(store)
        if was_alias:
            store.alias("live", "old")
        with pytest.raises(Conflict, match="alias 'live'"):
            store.import_csv("live", "t", FILE, mode, Overtaken(lambda: store.alias("live", "e")))
        assert rows_of(store) == {2: (2, 2), 3: (3, 3)}
