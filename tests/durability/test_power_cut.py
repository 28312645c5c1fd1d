"""A killed process cannot show a missing fsync, so these cut the power of a modelled disk."""

import errno
import itertools
import os
import shutil
from contextlib import closing

import pytest

from app.store.database.sqlite import SqliteDatabase
from app.store.files.disk import Disk
from app.store.files.local import LocalFiles
from app.store.journal import snapshot_list
from app.store.tools.backup import load_backup
from tests.durability.embedded import embedded
from tests.durability.helpers import ADAM
from tests.durability.power import SYNCS, PowerDisk
from tpu.errors import EmbeddingError, NoRoom, StartupError, Unavailable

GRADIENT = {"gradients": {"t": {"keys": [1, 2], "values": [[1, 2], [3, 4]]}}}
STEPS = [
    lambda store: store.create("e", t={"dim": 2, "optimizer": ADAM}),
    lambda store: store.update("e", GRADIENT),
    lambda store: store.snapshot(),
    lambda store: store.import_csv("e", "t", "2,5,6\n3,7,8\n", "upsert"),
    lambda store: store.snapshot(pinned=True),
    lambda store: store.import_csv("e", "t", "1,1,1\n4,2,2\n", "replace"),
    lambda store: store.snapshot(),
    lambda store: store.tidy(),
    lambda store: store.restore("old", "e", 3),
    lambda store: store.update("e", GRADIENT),
]


def check_recovery(folder, node, expected, snapshots):
    """All that was acknowledged is there, and so is each snapshot that is listed."""
    with embedded(folder, node) as store:
        assert store.contents() == expected
        listed = all_snapshots(store)
        assert set(snapshots) <= set(listed)
        for number, snapshot in enumerate(listed):
            store.restore(f"check{number}", "e", snapshot.version)
        assert not any(snapshot.damaged for snapshot in all_snapshots(store))
    shutil.rmtree(folder)


def all_snapshots(store):
    with store.store.database.reading() as sql:
        return snapshot_list.newest_first(sql)


def cut_at_every_call(tmp_path, node, skipped=None):
    (folder := tmp_path / "data").mkdir()
    disk, numbers = PowerDisk(folder, skipped=skipped), itertools.count()
    acknowledged, cuts = ((0, {}), []), []

    def cut():
        for names_survive in (False, True):
            left = disk.cut(tmp_path / str(next(numbers)), names_survive=names_survive)
            cuts.append((left, acknowledged))

    disk.before_call = cut
    with embedded(folder, node, disk) as store:
        for run in STEPS:
            run(store)
            acknowledged = store.contents(), all_snapshots(store)
            cut()
    for left, (contents, snapshots) in cuts:
        check_recovery(left, node, contents, snapshots)
    return disk.calls


def test_a_power_cut_at_any_call_loses_nothing(tmp_path, node):
    calls = cut_at_every_call(tmp_path, node)
    assert set(calls) == {"make_folder", "write", "rename", *SYNCS}


@pytest.mark.parametrize("skipped", SYNCS)
def test_that_fails_without_any_one_of_the_fsyncs(tmp_path, node, skipped):
    with pytest.raises((AssertionError, StartupError, EmbeddingError), match=r"damaged|journal-id"):
        cut_at_every_call(tmp_path, node, skipped)


def test_any_call_may_fail_and_the_power_go_then_or_after_the_retry(tmp_path, node):
    for failing in itertools.count():
        (folder := tmp_path / f"data{failing}").mkdir()
        fault, refused = [(errno.EIO, Unavailable), (errno.ENOSPC, NoRoom)][failing % 2]
        disk = PowerDisk(folder, failing=failing, fault=fault)
        try:
            with embedded(folder, node, disk):
                pass
        except refused:
            pass
        with embedded(folder, node, disk) as store:
            for run in STEPS:
                before = store.contents(), all_snapshots(store)
                try:
                    run(store)
                except refused:
                    assert (store.contents(), all_snapshots(store)) == before
                    check_recovery(disk.cut(tmp_path / "cut", names_survive=True), node, *before)
                    run(store)
                if len(disk.calls) > failing:
                    break
            after = store.contents(), all_snapshots(store)
            check_recovery(disk.cut(tmp_path / "cut", names_survive=False), node, *after)
            store.tidy()
            assert not list(folder.glob("snapshots/*/*.partial"))
        if len(disk.calls) <= failing:
            break
    assert failing > 40


def test_a_loaded_backup_survives_a_power_cut(tmp_path, node):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    with embedded(tmp_path / "old", node) as store:
        for run in STEPS[:2]:
            run(store)
        backup, expected = tmp_path / "old/snapshots" / store.snapshot().folder, store.contents()
    disk = PowerDisk(tmp_path / "new")
    with closing(SqliteDatabase(tmp_path / "new")) as database:
        load_backup(backup, database, LocalFiles(tmp_path / "new/snapshots", disk))
        check_recovery(disk.cut(tmp_path / "cut", names_survive=False), node, expected, [])


def test_the_real_disk_calls_fsync_on_what_it_is_given(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    LocalFiles(tmp_path, Disk()).write("folder/file", b"x")
    assert synced == [(tmp_path / name).stat().st_ino for name in ("", "folder/file", "folder")]


def test_every_connection_syncs_its_commits(tmp_path):
    database = SqliteDatabase(tmp_path)
    with closing(database), database.reading() as first, database.locked() as second:
        for sql in (first, second):
            assert sql("PRAGMA journal_mode") == [("wal",)]
            assert sql("PRAGMA synchronous") == [(2,)]  # FULL
            assert sql("PRAGMA fullfsync") == [(1,)]


def test_a_log_left_by_a_killed_server_is_synced_before_it_is_served(tmp_path, node, monkeypatch):
    (tmp_path / "data").mkdir()
    with embedded(tmp_path / "data", node) as store:
        STEPS[0](store)
        left = shutil.copytree(tmp_path / "data", tmp_path / "left")
    synced = []
    monkeypatch.setattr(Disk, "sync", lambda _, path: synced.append(path))
    SqliteDatabase(left).close()
    assert synced == [left / "journal.sqlite-wal"]
