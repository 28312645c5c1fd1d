"""An import or a restore starts `ttl_seconds` again, and keeps the rows' order for eviction."""

import numpy as np
import pytest
from click.testing import CliRunner

from app.cli import main
from tests.api.support import Api
from tests.durability.embedded import embedded
from tests.durability.helpers import restart, restore
from tests.durability.test_import_races import Overtaken
from tests.support.server import Server, wait_until
from tpu.engine.bounds import now_microseconds, plan_expiry

HOURLY = {"dim": 2, "ttl_seconds": 3600}
HOUR = 3600 * 10**6
OLDEST_FIRST = [3, 0, 4, 1, 2]


@pytest.fixture
def api(server, placement):
    api = Api(server, "packed", placement)
    yield api
    api.clean_up()


def old_export(api, **spec):
    """Of rows that were written in 1970, in the order `OLDEST_FIRST`."""
    t = api.create(t=HOURLY | spec)
    t.upsert(range(5), [[key, key] for key in range(5)])
    file = bytearray(t.export("safetensors").content)
    # The write times are the first tensor.
    at = 8 + int.from_bytes(file[:8], "little")
    file[at : at + 40] = (1 + 1000 * np.argsort(OLDEST_FIRST)).astype("<i8").tobytes()
    return bytes(file)


def let_expiry_run(api):
    """The writer expires all that is due in one go, before it takes another write."""
    canary = api.create(t={"dim": 1, "ttl_seconds": 0.01})
    for _ in range(2):
        canary.upsert([0], [[1]])
        wait_until(lambda: not canary.present([0]), "expiry")


def assert_evicted_in_order(t):
    for at in range(5):
        assert t.present(range(5)) == sorted(OLDEST_FIRST[at:])
        t.upsert([100 + at], [[0, 0]])


BOUNDED = {"max_rows": 5, "when_full": "evict"}


@pytest.mark.parametrize("into", ["new", "replace", "upsert"])
def test_an_old_backup_does_not_expire_as_it_loads(api, into):
    file = old_export(api, **BOUNDED)
    t = api.engine() if into == "new" else api.create(t=HOURLY | BOUNDED)
    mode = {} if into == "new" else {"mode": into}
    assert not t.load(file, "safetensors", **mode)["warnings"]
    let_expiry_run(api)
    assert t.rows(range(5)) == [[key, key] for key in range(5)]
    assert_evicted_in_order(t)


def test_loaded_rows_expire_in_their_turn(api):
    t = api.engine()
    t.load(old_export(api), "safetensors")
    t.patch(ttl_seconds=0.05)
    wait_until(lambda: not t.present(range(5)), "the rows to expire")


def test_a_restore_keeps_the_order_for_eviction(api, server):
    source, t = api.engine(), api.engine()
    version = source.load(old_export(api, **BOUNDED), "safetensors")["version"]
    restore(server, t.name, source.name, version)
    let_expiry_run(api)
    assert_evicted_in_order(t)


def test_an_upsert_among_other_rows_keeps_the_order_too(api):
    t = api.create(t=HOURLY | BOUNDED)
    t.upsert([1, 50], [[9, 9]] * 2)
    t.load(old_export(api), "safetensors", mode="upsert")
    let_expiry_run(api)
    assert_evicted_in_order(t)


def test_replay_and_a_snapshot_give_the_same(tmp_path, placement):
    with Server(tmp_path / "data", devices=2, brisk=True) as own:
        api = Api(own, "packed", placement)
        file = old_export(api, **BOUNDED)
        new, merged, back = api.engine(), api.create(t=HOURLY | BOUNDED), api.engine()
        restore(own, back.name, new.name, new.load(file, "safetensors")["version"])
        merged.upsert([1], [[9, 9]])
        merged.load(file, "safetensors", mode="upsert")

        def assert_kept():
            let_expiry_run(api)
            assert [t.present(range(5)) for t in (new, merged, back)] == [[*range(5)]] * 3

        restart(own)
        assert_kept()
        own.call("POST", "/v1/snapshots")
        restart(own)
        assert_kept()
        for t in (new, merged, back):
            assert_evicted_in_order(t)


def test_a_backup_of_the_whole_server_starts_the_time_again(tmp_path, node):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    with embedded(tmp_path / "old", node) as store:
        store.create("e", t=HOURLY)
        store.update("e", {"upsert": {"t": {"keys": [1], "values": [[1, 2]]}}})
        backup = tmp_path / "old/snapshots" / store.snapshot(pinned=True).folder
    before = now_microseconds()
    loading = ["load-backup", str(backup), "--data-dir", str(tmp_path / "new")]
    assert CliRunner().invoke(main, loading).exit_code == 0
    with embedded(tmp_path / "new", node) as store:
        assert not expires_by(store, "e", before + HOUR)
        assert expires_by(store, "e", now_microseconds() + HOUR + 1)


def test_a_copy_for_a_large_write_keeps_the_time_of_the_load(tmp_path, node):
    with embedded(tmp_path, node) as store:
        store.create("e", t=HOURLY)
        store.import_csv("e", "t", "1,1,2\n", "replace")
        table = store.catalog.find("e").table("t")
        with table.clone(node, 1) as copy:
            assert copy.store.write_order.loaded_at == table.store.write_order.loaded_at > 0


def expires_by(store, engine, now):
    return plan_expiry(store.catalog.find(engine), now) is not None


def test_the_time_starts_at_the_commit_however_long_the_load_took(tmp_path, node):
    with embedded(tmp_path, node) as store:
        store.create("e", t=HOURLY)
        read_at = []
        slow = Overtaken(lambda: read_at.append(now_microseconds()))
        store.import_csv("e", "t", "1,1,2\n", "replace", slow)
        assert not expires_by(store, "e", read_at[0] + HOUR)
        imported_at = now_microseconds()
        store.restore("back", "e", store.catalog.version)
        assert expires_by(store, "e", imported_at + HOUR + 1)
        assert not expires_by(store, "back", imported_at + HOUR)
        assert expires_by(store, "back", now_microseconds() + HOUR + 1)
