"""Damaged files: the server recovers all of the data, or names the file and what to do."""

import itertools
import json
import os
import random
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
import xxhash

from tests.durability.embedded import embedded
from tests.durability.helpers import ADAM, create, look_up, refusal, restart, upsert
from tests.support.server import Server, wait_until
from tpu.errors import EmbeddingError, StartupError

REMEDY = r"from a backup|load-backup"


def flip(path, at=None, bit=4):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at] ^= 1 << bit
    path.write_bytes(data)


HARMS = {
    "missing": lambda path: path.unlink(),
    "emptied": lambda path: os.truncate(path, 0),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "flipped": flip,
}
each_harm = pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
each_file = pytest.mark.parametrize("file", ["000001.safetensors", "manifest.json"])


@pytest.fixture(scope="module")
def original(tmp_path_factory, node):
    """As a kill leaves it: two snapshots, and a tail with an import that is in the log alone."""
    root = tmp_path_factory.mktemp("original")
    (root / "live").mkdir()
    with embedded(root / "live", node) as store:
        store.create("e", t={"dim": 2, "optimizer": ADAM})
        for key in range(6):
            store.update("e", {"gradients": {"t": {"keys": [0, key], "values": [[1, 2]] * 2}}})
            if key in (1, 3):
                store.snapshot()
                store.tidy()
        store.import_csv("e", "t", "7,1,2\n", "upsert")
        store.update("e", {"delete": {"t": {"keys": [1]}}})
        shutil.copytree(root / "live", root / "killed")
        contents = store.contents()
    return root, contents


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original[0] / "killed", tmp_path / "data")


@pytest.fixture
def stopped(original, tmp_path):
    """As a clean stop leaves it, with no log."""
    return shutil.copytree(original[0] / "live", tmp_path / "stopped")


@pytest.fixture
def outcome(original, node):
    """None if all of the data is recovered, else the refusal."""

    def recover(folder):
        try:
            with embedded(folder, node) as store:
                assert store.contents() == original[1]
        except (StartupError, EmbeddingError) as error:
            return str(error)

    return recover


def snapshots(data):
    return sorted(data.glob("snapshots/snapshot-*"))


def assert_refused(message, path):
    assert str(path) in message
    assert re.search(REMEDY, message), message


@each_harm
@each_file
def test_a_damaged_snapshot_falls_back_to_the_older(data, outcome, harm, file, caplog):
    harm(damaged := snapshots(data)[1] / file)
    assert outcome(data) is None
    assert str(damaged) in caplog.text


@each_harm
@each_file
def test_two_damaged_snapshots_are_refused_until_one_is_put_back(data, outcome, harm, file):
    older, newer = (folder / file for folder in snapshots(data))
    good = older.read_bytes()
    harm(older)
    harm(newer)
    assert_refused(outcome(data), newer)
    older.write_bytes(good)
    assert outcome(data) is None


def test_retention_does_not_count_on_a_damaged_snapshot(data, node, outcome):
    older, newer = snapshots(data)
    flip(newer / "manifest.json")
    with embedded(data, node) as store:
        newest = data / "snapshots" / store.snapshot().folder
        store.tidy()
    assert snapshots(data) == [older, newest]
    flip(newest / "manifest.json")
    assert outcome(data) is None


@each_harm
@pytest.mark.parametrize("pattern", ["load-*/000001.safetensors", "journal-id"])
def test_a_damaged_import_or_marker_is_refused(data, outcome, harm, pattern):
    harm(damaged := next((data / "snapshots").glob(pattern)))
    assert_refused(outcome(data), damaged)


@each_harm
def test_a_damaged_log_is_refused_and_left_as_it_is(data, outcome, harm):
    log = data / "journal.sqlite-wal"
    good = log.read_bytes()
    harm(log)
    harmed = log.read_bytes() if log.exists() else b""
    assert_refused(outcome(data), log)
    assert (log.read_bytes() if log.exists() else b"") == harmed
    log.write_bytes(good)
    assert outcome(data) is None


def test_deleting_the_head_note_accepts_the_loss_of_the_log(data, node):
    for name in ("journal.sqlite-wal", "journal.head"):
        (data / name).unlink()
    with embedded(data, node) as store:
        assert store.catalog.version == 5


@each_harm
def test_the_head_note_is_not_needed_and_is_written_again(data, outcome, harm):
    good = (data / "journal.head").read_bytes()
    harm(data / "journal.head")
    assert outcome(data) is None
    assert (data / "journal.head").read_bytes() == good


@pytest.mark.parametrize("harm", ["missing", "emptied", "halved"])
@pytest.mark.parametrize("left", ["data", "stopped"])
def test_a_lost_journal_is_refused_until_it_is_put_back(request, left, outcome, harm):
    journal = request.getfixturevalue(left) / "journal.sqlite"
    good = journal.read_bytes()
    HARMS[harm](journal)
    assert_refused(outcome(journal.parent), journal)
    journal.write_bytes(good)
    assert outcome(journal.parent) is None


def test_no_flipped_bit_in_the_journal_gives_other_data(stopped, outcome, tmp_path):
    rng = random.Random(0)
    used = [at for at, byte in enumerate((stopped / "journal.sqlite").read_bytes()) if byte]
    refused = 0
    for at in rng.sample(used, 60):
        copy = shutil.copytree(stopped, tmp_path / "copy")
        flip(copy / "journal.sqlite", at, rng.randrange(8))
        if message := outcome(copy):
            assert_refused(message, copy / "journal.sqlite")
            refused += 1
        shutil.rmtree(copy)
    assert refused > 10


def test_a_flipped_bit_in_an_index_does_not_let_collection_take_an_import(stopped, node):
    (load,) = stopped.glob("snapshots/load-*")
    with closing(sqlite3.connect(stopped / "journal.sqlite")) as journal:
        query = (
            "SELECT (rootpage - 1) * page_size FROM sqlite_master, pragma_page_size WHERE name = ?"
        )
        (page,) = journal.execute(query, ["changes_by_folder"]).fetchone()
    at = (stopped / "journal.sqlite").read_bytes().index(load.name.encode(), page)
    with embedded(stopped, node) as store:
        flip(stopped / "journal.sqlite", at, bit=0)
        # Connections that are busy, so that a new one reads the file afresh.
        with store.store.database.reading(), store.store.database.reading():
            store.tidy()
    assert load.exists()


@pytest.mark.parametrize("version", range(5, 10))
def test_a_change_missing_from_the_journal_is_never_skipped(stopped, outcome, version):
    with closing(sqlite3.connect(stopped / "journal.sqlite", isolation_level=None)) as journal:
        journal.execute("DELETE FROM changes WHERE version = ?", [version])
    assert_refused(outcome(stopped), stopped / "journal.sqlite")


def test_no_flipped_version_number_has_recovery_go_round_for_ever(stopped, outcome, tmp_path):
    with closing(sqlite3.connect(stopped / "journal.sqlite")) as journal:
        changes = journal.execute("SELECT version, checksum FROM changes").fetchall()
    contents = (stopped / "journal.sqlite").read_bytes()
    for (version, checksum), bit in itertools.product(changes, range(1, 4)):
        # In a cell, the version comes before the header of the row, which starts with its length.
        cell = re.search(
            b"(?s)%c[\\x07\\x08]\\x00.{5,6}%b" % (version, checksum.encode()), contents
        )
        copy = shutil.copytree(stopped, tmp_path / f"{version}-{bit}")
        flip(copy / "journal.sqlite", cell.start(), bit)
        if message := outcome(copy):
            assert_refused(message, copy / "journal.sqlite")


@pytest.mark.parametrize("lost", [["journal*"], ["journal*", "snapshots/journal-id"]])
def test_snapshots_without_a_journal_are_never_started_over(stopped, outcome, lost):
    for pattern in lost:
        for path in stopped.glob(pattern):
            path.unlink()
    assert_refused(outcome(stopped), stopped / "journal.sqlite")


def test_a_journal_without_its_snapshots_is_refused(stopped, outcome):
    shutil.rmtree(stopped / "snapshots")
    assert_refused(outcome(stopped), stopped / "snapshots")


def test_an_older_journal_does_not_collect_a_newer_snapshot(stopped, node, outcome):
    old = {path: path.read_bytes() for path in stopped.glob("journal*")}
    with embedded(stopped, node) as store:
        store.update("e", {"delete": {"t": {"keys": [2]}}})
        newer = store.snapshot(pinned=True).folder
    for path, contents in old.items():
        path.write_bytes(contents)
    assert_refused(outcome(stopped), newer)


def test_a_newer_journal_is_refused_by_name(stopped):
    with closing(sqlite3.connect(stopped / "journal.sqlite", isolation_level=None)) as journal:
        journal.execute("UPDATE meta SET format = 7")
    assert f"{stopped}/journal.sqlite has format version 7" in refusal(Server(stopped))


def test_a_newer_manifest_is_refused_by_name(stopped):
    manifest = snapshots(stopped)[1] / "manifest.json"
    text = json.dumps({"format": 7, "tables": "of a shape unknown today"})
    checksum = xxhash.xxh3_128_hexdigest(text.encode())
    manifest.write_text(f'{{"checksum":"{checksum}","snapshot":{text}}}')
    assert f"{manifest} has format version 7" in refusal(Server(stopped))


@pytest.mark.parametrize("pattern", ["snapshots/*/000001.safetensors", "journal.sqlite"])
def test_the_command_exits_with_the_file_and_the_remedy(stopped, pattern):
    damaged = sorted(stopped.glob(pattern))
    for path in damaged:
        HARMS["halved"](path)
    assert_refused(refusal(Server(stopped)), damaged[-1])


def test_a_second_server_on_the_folder_exits(own):
    create(own, "e", t={"dim": 1})
    assert f"Another server is using the data dir {own.data_dir}" in refusal(Server(own.data_dir))
    upsert(own, "e", [1], [[2]])
    assert look_up(restart(own), "e", [1]) == [[2]]


def test_probes_answer_and_nothing_is_served_during_recovery(data):
    part = snapshots(data)[1] / "000001.safetensors"
    contents = part.read_bytes()
    part.unlink()
    os.mkfifo(part)  # Recovery waits here for as long as the test likes.
    server = Server(data).spawn()
    try:
        server.wait_listening()
        wait_until(lambda: "Loading 4 rows from" in server.log, "progress in the log")
        server.call("GET", "/livez")
        assert server.call("GET", "/readyz", status=503)["state"] == "starting"
        for method, path, body in [
            ("GET", "/v1/engines", None),
            ("POST", "/v1/engines/e/lookup", {"features": {"t": {"keys": [7]}}}),
            ("PUT", "/v1/engines/e", {"tables": {"t": {"dim": 1}}}),
            ("POST", "/v1/snapshots", None),
        ]:
            assert server.call(method, path, body, status=503)["error"]["code"] == "starting"
        part.write_bytes(contents)
        assert look_up(server.wait_ready(), "e", [7]) == [[1, 2]]
    finally:
        server.kill()
