"""Damage that SQLite itself passes over: in its log, and in the tables beside the changes."""

import hashlib
import os
import re
import sqlite3
from contextlib import closing

import pytest

from tests.durability.embedded import embedded
from tests.durability.helpers import SGD, create, look_up, refusal, restart, step, upsert
from tests.durability.test_damage import assert_refused, flip
from tests.support.server import wait_until

COUNTER = {"dim": 1, "optimizer": SGD, "initializer": {"type": "zeros"}}


def count_to(server, total):
    create(server, "e", t=COUNTER)
    for number in range(total):
        step(server, "e", [1], [[-1]], key=f"step-{number}")


def execute(server, script):
    with closing(sqlite3.connect(server.data_dir / "journal.sqlite")) as journal:
        journal.executescript(script)


def places_of(path, text):
    return [match.start() for match in re.finditer(re.escape(text), path.read_bytes())]


def stored_key(key):
    return hashlib.sha256(f"/v1/engines/e/update\n{key}".encode()).hexdigest()[:32].encode()


@pytest.mark.parametrize("place", [0.0, 0.5, 0.9])
@pytest.mark.parametrize("power_cut", [False, True])
def test_a_flipped_bit_in_the_log_is_never_a_rollback(own, place, power_cut):
    count_to(own, 50)
    own.kill()
    log = own.data_dir / "journal.sqlite-wal"
    flip(log, at := 17 + int(place * log.stat().st_size))
    if power_cut:
        (own.data_dir / "journal.head").write_bytes(b"")
    assert_refused(refusal(own), log)
    flip(log, at)
    assert look_up(restart(own), "e", [1]) == [[50]]


def test_the_step_in_the_refusal_accepts_the_loss(own):
    count_to(own, 50)
    own.kill()
    flip(log := own.data_dir / "journal.sqlite-wal")
    os.truncate(log, int(re.search(r"to (\d+) bytes", refusal(own))[1]))
    (own.data_dir / "journal.head").unlink()
    assert 0 < look_up(restart(own), "e", [1])[0][0] < 50


@pytest.mark.parametrize("torn", ["start", "end"])
def test_a_commit_that_a_power_cut_tore_needs_no_help(own, torn):
    count_to(own, 3)
    log, note = own.data_dir / "journal.sqlite-wal", own.data_dir / "journal.head"
    noted, size = note.read_bytes(), log.stat().st_size
    upsert(own, "e", [*range(20_000)], [[7]] * 20_000)
    end = log.stat().st_size
    own.kill()
    os.truncate(log, end)
    flip(log, size + 100 if torn == "start" else end - 100)
    note.write_bytes(noted)
    assert look_up(restart(own), "e", [1]) == [[3]]


def test_a_pinned_snapshot_is_not_lost_with_the_end_of_the_log(own):
    count_to(own, 3)
    log = own.data_dir / "journal.sqlite-wal"
    size = log.stat().st_size
    own.call("POST", "/v1/snapshots")
    own.kill()
    os.truncate(log, size)
    assert_refused(refusal(own), log)


def test_a_damaged_idempotency_key_stops_the_start(own):
    count_to(own, 5)
    own.stop()
    journal = own.data_dir / "journal.sqlite"
    places = places_of(journal, stored_key("step-2"))
    assert places
    for at in places:
        flip(journal, at + 31, bit=0)
        assert_refused(refusal(own), journal)
        flip(journal, at + 31, bit=0)
    step(restart(own), "e", [1], [[-1]], key="step-2")
    assert look_up(own, "e", [1]) == [[5]]


@pytest.mark.parametrize("harm", ["id = CAST(id || '0' AS BLOB)", "created_at = created_at / 2"])
def test_a_key_damaged_under_a_running_server_never_steps_twice(own, harm):
    count_to(own, 5)
    execute(own, f"UPDATE replies SET {harm}")
    error = step(own, "e", [1], [[-1]], key="step-2", status=503)["error"]
    assert "damaged" in error["message"]
    assert look_up(own, "e", [1]) == [[5]]


@pytest.mark.parametrize("harm", ["pinned = 0", "folder = folder || '0'", "version = 0"])
def test_collection_deletes_nothing_by_a_damaged_list_of_snapshots(own, harm):
    restart(own, "--snapshot-interval", 0.1)
    count_to(own, 1)
    own.call("POST", "/v1/snapshots")
    with closing(sqlite3.connect(own.data_dir / "journal.sqlite")) as journal:
        (pinned,) = journal.execute("SELECT folder FROM snapshots WHERE pinned").fetchone()
    execute(own, f"UPDATE snapshots SET {harm} WHERE pinned")
    folder = own.data_dir / "snapshots" / pinned

    def noticed():
        step(own, "e", [1], [[-1]])
        return "is damaged" in own.log or not folder.exists()

    wait_until(noticed, "collection")
    own.kill()
    assert_refused(refusal(own), own.data_dir / "journal.sqlite")
    assert folder.exists()


def test_the_documented_repair_keeps_every_write(own):
    count_to(own, 5)
    own.call("POST", "/v1/snapshots")
    own.stop()
    journal = own.data_dir / "journal.sqlite"
    (folder,) = own.data_dir.glob("snapshots/snapshot-*")
    flip(journal, places_of(journal, folder.name.encode())[-1] + 3)
    assert_refused(refusal(own), journal)
    execute(own, "REINDEX; VACUUM")
    assert look_up(restart(own), "e", [1]) == [[5]]


def test_the_refusal_names_the_snapshot_whose_row_must_go(own):
    """No manifest holds `current_at`, so nothing else could tell which row it is."""
    count_to(own, 2)
    own.call("POST", "/v1/snapshots")
    step(own, "e", [1], [[-1]])
    own.call("POST", "/v1/snapshots")
    own.stop()
    execute(own, "UPDATE snapshots SET current_at = current_at + 1 WHERE version = 3")
    (folder,) = re.findall(r"'snapshot-[^']+'", refusal(own))
    execute(own, f"DELETE FROM snapshots WHERE folder = {folder}")
    assert look_up(restart(own), "e", [1]) == [[3]]


def test_an_import_outlives_the_repair_of_its_folders_name(tmp_path, node):
    """`REINDEX` makes the index agree with the damaged column, which no checksum covers."""
    with embedded(tmp_path, node) as store:
        store.import_csv("e", "t", "7,1,2\n", "replace")
        contents = store.contents()
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as journal:
        journal.executescript("UPDATE changes SET folder = replace(folder, 'load', 'loaf')")
    for _ in range(2):
        with embedded(tmp_path, node) as store:
            assert store.contents() == contents
            store.tidy()
