"""An import of many tables is durable whole, with its label, and copies no table."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import numpy as np
import pytest

from app.store.database.sqlite import SqliteDatabase
from app.store.files.local import LocalFiles
from app.store.recovery.rescue import Rescue
from app.store.tools.backup import load_backup
from tests.durability.embedded import Overtaken, embedded
from tests.durability.helpers import ADAM, restart, restore
from tests.durability.power import PowerDisk
from tests.support.hours import hour_held, send_hour
from tpu.errors import Conflict, NoRoom, TooLarge, Unavailable

UPSERT = {"mode": "upsert", "placement": "host"}


def test_a_kill_leaves_all_of_an_import_or_none(own):
    send_hour(own, 1).raise_for_status()
    held, loads = 1, own.data_dir / "snapshots"

    def publish(first):
        """Gives the last hour that was acknowledged."""
        with suppress(httpx.TransportError):
            for hour in itertools.count(first):
                send_hour(own, hour).raise_for_status()
        return hour - 1

    # An import saves the replaced table's file, and then one that the other tables share.
    for files in (3, 4, 6):
        before = set(loads.glob("load-*/*.safetensors"))
        with ThreadPoolExecutor(1) as publisher:
            sending = publisher.submit(publish, held + 1)
            while len({*loads.glob("load-*/*.safetensors")} - before) < files:
                assert not sending.done(), sending.result()
            own.process.kill()
        acknowledged = sending.result()
        held = hour_held(restart(own))
        assert held in (acknowledged, acknowledged + 1)
    restore(own, "first", "e", 1)
    assert (hour_held(own, "first"), hour_held(own)) == (1, held)


def delta(store, label, task=None, **labels):
    tables = {name: {"text": f"1,{label},1\n5,2,2\n", "deleted": [0]} | UPSERT for name in "abc"}
    tables["new"] = {"text": ["1,1,1\n", "1,2,2\n"], "mode": "replace", "placement": "host"}
    return store.import_many("e", tables, task, label=label, **labels)


def create(store, placement="host"):
    plain = {"dim": 2, "placement": placement}
    store.create("e", a=plain | {"optimizer": ADAM}, b=plain | {"key": "index", "rows": 2}, c=plain)
    store.update("e", {"upsert": {name: {"keys": [0], "values": [[7, 7]]} for name in "abc"}})


def state_of(store, engine="e"):
    return store.contents(), store.catalog.find(engine).label


def test_a_power_cut_at_any_call_leaves_none_and_then_all(tmp_path, node, monkeypatch):
    monkeypatch.setattr("app.formats.common.assembly.PIECE_BYTES", 1)
    (folder := tmp_path / "data").mkdir()
    disk, cuts = PowerDisk(folder), []

    def cut():
        cuts.append(disk.cut(tmp_path / str(len(cuts)), names_survive=bool(len(cuts) % 2)))

    with embedded(folder, node, disk) as store:
        create(store)
        before, disk.before_call = state_of(store), cut
        delta(store, "1")
        cut()
        expected = [before] * (len(cuts) - 1) + [state_of(store)]
    assert len(cuts) > 10
    for left, state in zip(cuts, expected, strict=True):
        with embedded(left, node) as store:
            assert state_of(store) == state


def test_a_label_is_in_snapshots_backups_and_restores(tmp_path, node, placement):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    with embedded(tmp_path / "old", node) as store:
        create(store, placement)
        delta(store, "1")
        backup = tmp_path / "old/snapshots" / store.snapshot(pinned=True).folder
        delta(store, "2")
        for version in (2, 3, 4):
            store.restore(f"at{version}", "e", version)
        before = store.contents()
    with embedded(tmp_path / "old", node) as store:
        labels = {engine.name: engine.label for engine in store.catalog.states()}
        assert labels == {"e": "2", "at2": None, "at3": "1", "at4": "2"}
        assert store.contents() == before
    with closing(SqliteDatabase(tmp_path / "new")) as database:
        load_backup(backup, database, LocalFiles(tmp_path / "new/snapshots"))
    shutil.rmtree(tmp_path / "old")
    with embedded(tmp_path / "new", node) as store:
        assert store.catalog.find("e").label == "1"


def test_a_rescue_holds_the_label_and_the_rows_of_a_lost_delta(tmp_path, node):
    for name in ("ahead", "behind", "rescued"):
        (tmp_path / name).mkdir()
    with embedded(tmp_path / "ahead", node) as store, embedded(tmp_path / "behind", node) as behind:
        create(store)
        delta(store, "1")
        before, promoted = state_of(store), behind.store
        rescue = Rescue(store.catalog, promoted.journal, promoted.files, tmp_path, lambda: "")
        with closing(rescue), pytest.raises(Unavailable, match="is saved in"):
            rescue.guard(store.store.follower.position)
    (saved,) = tmp_path.glob("behind/snapshots/rescue-*")
    with closing(SqliteDatabase(tmp_path / "rescued")) as database:
        load_backup(saved, database, LocalFiles(tmp_path / "rescued/snapshots"))
    with embedded(tmp_path / "rescued", node) as store:
        assert state_of(store) == before
        assert before[1] == "1"


def test_a_snapshot_under_way_and_a_failed_commit_keep_a_tables_length(
    tmp_path, node, placement, monkeypatch
):
    def refuse(*_):
        raise Unavailable("journal_unavailable", "The lease has lapsed.")

    with embedded(tmp_path, node) as store:
        create(store, placement)
        before, longer = store.contents(), {"b": {"text": "0,1,1\n5000,1,1\n"} | UPSERT}
        with monkeypatch.context() as patched, pytest.raises(Unavailable):
            patched.setattr(store.store.leases, "check", refuse)
            store.import_many("e", longer)
        assert store.contents() == before
        # It has then copied the table 'a', and not yet 'b'.
        store.snapshot(True, Overtaken(lambda: store.import_many("e", longer)).progress)
        store.restore("then", "e", before[0])
        after = store.contents()
        assert after[1]["then", "b"] == before[1]["e", "b"]
        assert len(after[1]["e", "b"][2]) == 5001
    with embedded(tmp_path, node) as store:
        assert store.contents() == after


@pytest.mark.parametrize("tables", [{}, {"b": {"text": "9,1,1\n"} | UPSERT}], ids=["", "longer"])
def test_a_label_that_moves_meanwhile_refuses_the_import(tmp_path, node, tables):
    with embedded(tmp_path, node) as store:
        create(store)
        states = []

        def rival():
            store.import_many("e", tables, label="rival", if_label=None)
            states.append(state_of(store))

        with pytest.raises(Conflict, match="'rival'"):
            delta(store, "1", Overtaken(lambda: None, rival), if_label=None)
        assert [state_of(store)] == states


def test_only_a_table_that_fills_meanwhile_is_read_again(tmp_path, node):
    with embedded(tmp_path, node) as store:
        store.create("e", a={"dim": 2}, b={"dim": 2})
        rows = {"keys": [2, 3], "values": [[1, 1], [1, 1]]}
        task = Overtaken(lambda: store.update("e", {"upsert": {"a": rows}}))
        tables = {name: {"text": "1,1,1\n", "deleted": [2]} | UPSERT for name in "ab"}
        reply = store.import_many("e", tables, task)
        assert [table["deleted"] for table in reply["tables"].values()] == [1, 0]
        before = store.contents()
        assert [set(rows) for _, _, rows in before[1].values()] == [{1, 3}, {1}]
        assert (task.rows, task.reads) == (2, 3)
    with embedded(tmp_path, node) as store:
        assert store.contents() == before


@pytest.mark.parametrize("key", ["int64", "index"])
@pytest.mark.parametrize(("held", "is_copied"), [(40, True), (41, False)])
def test_only_a_delta_of_a_quarter_of_a_table_may_copy_it(
    tmp_path, node, monkeypatch, key, held, is_copied
):
    monkeypatch.setattr("app.formats.common.assembly.PIECE_BYTES", 1)
    with embedded(tmp_path, node) as store:
        whole = "".join(f"{row},1,1\n" for row in range(held))
        store.import_many("e", {"t": {"text": whole, "key": key} | UPSERT})
        storage = store.catalog.find("e").table("t").store
        store.import_csv("e", "t", [f"{row},2,2\n" for row in range(35, 45)], "upsert")
        assert (store.catalog.find("e").table("t").store is not storage) == is_copied
        before = store.contents()
        firsts = [
            np.frombuffer(row[0], "f4")[0] for _, row in sorted(before[1]["e", "t"][2].items())
        ]
        assert firsts == [1] * 35 + [2] * 10
    with embedded(tmp_path, node) as store:
        assert store.contents() == before


def test_a_delta_is_written_in_place_and_saved_in_one_file(tmp_path, node):
    with embedded(tmp_path, node) as store:
        create(store)
        before = [table.store for table in store.catalog.find("e").tables.values()]
        store.import_many("e", {name: {"text": "9,1,1\n"} | UPSERT for name in "abc"}, label="1")
        assert [table.store for table in store.catalog.find("e").tables.values()] == before
        assert len(list(tmp_path.glob("snapshots/load-*/*"))) == 1


def test_past_a_limit_nothing_changes_and_no_memory_stays_charged(tmp_path, node, monkeypatch):
    monkeypatch.setattr("app.transfer.deletes.MOST_DELETED_BYTES", 20)
    with embedded(tmp_path, node) as store:
        create(store)
        before = state_of(store), node.host.memory.used_bytes
        monkeypatch.setattr(node.host.memory, "limit_bytes", 1 << 30)
        with pytest.raises(TooLarge) as refusal:
            delta(store, "1")
        assert refusal.value.field == "tables.c.delete_source"
        stray = {"a": {"text": "1,1,1\n"} | UPSERT, "b": {"text": "2000000000,1,1\n"} | UPSERT}
        with pytest.raises(NoRoom):
            store.import_many("e", stray)
        assert (state_of(store), node.host.memory.used_bytes) == before
