"""A deleted row leaves every file in time, and the journal gives its space back."""

import os
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from app.store.snapshots import history, scrubber, taking
from tests.durability.embedded import embedded
from tests.durability.helpers import (
    create,
    exported,
    import_csv,
    restart,
    snapshot_versions,
    update,
    upsert,
)
from tests.support.server import Server, wait_until
from tpu.errors import Unavailable

HOUR = 3600


@pytest.fixture
def clock(monkeypatch):
    modelled = SimpleNamespace(now=time.time())
    for module in (history, taking):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: modelled.now))
    monkeypatch.setattr(scrubber, "time", SimpleNamespace(monotonic=lambda: modelled.now))
    return modelled


def files_holding(folder, secret):
    """The server may remove a file or a folder meanwhile."""
    found = []
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with suppress(OSError):
            if "compiled" not in path.parts and secret in path.read_bytes():
                found.append(path)
    return found


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("deleted_at", [0.01, 0.99, 1.01, 2.5])
def test_a_deleted_row_is_in_no_file_within_three_intervals(
    tmp_path, node, clock, deleted_at, busy
):
    """The clock is modelled, and the rule that upkeep follows is asked every twentieth of one."""
    row = np.arange(4096, dtype="f4") + 0.5
    secrets = b"secret-key", row[:8].tobytes(), row[-8:].tobytes()

    def pass_time(intervals, busy):
        end, taken = clock.now + intervals * HOUR, 0
        while clock.now < end:
            clock.now = min(end, clock.now + HOUR / 20)
            if busy:
                store.update("e", {"delete": {"t": {"keys": ["absent"]}}})
            if store.store.snapshots.is_due(store.store.identity.created_at):
                store.snapshot()
                taken += 1
            store.tidy(paused=False)
        return taken

    with embedded(tmp_path, node) as store:
        store.create("e", t={"dim": 4096, "key": "string"})
        rows = {"keys": ["secret-key", "kept"], "values": [row.tolist(), [1] * 4096]}
        for _ in range(3):
            store.update("e", {"upsert": {"t": rows}})
        store.import_csv("e", "t", f"secret-key,{','.join(map(str, row))}\n", "upsert")
        pass_time(deleted_at, busy)
        assert all(files_holding(tmp_path, secret) for secret in secrets)
        store.update("e", {"delete": {"t": {"keys": ["secret-key"]}}})
        pass_time(3, busy)
        assert not any(files_holding(tmp_path, secret) for secret in secrets)
        assert files_holding(tmp_path, b"kept")
        assert busy or pass_time(3, busy) == 0, "an idle server comes to rest"


def test_an_idle_server_erases_a_deleted_row_from_all_but_pinned_snapshots(tmp_path):
    with Server(data := tmp_path / "data", "--snapshot-interval", 0.05) as server:
        create(server, "e", t={"dim": 1, "key": "string"})
        import_csv(server, "e", "t", "secret-key,1\nkept,2\n")
        upsert(server, "e", ["secret-key"], [[3]], key="retry")
        pinned = server.call("POST", "/v1/snapshots")["version"]
        version = update(server, "e", {"delete": {"t": {"keys": ["secret-key"]}}})["version"]
        wait_until(lambda: snapshot_versions(server, pinned=False) == [version], "two snapshots")
        wait_until(lambda: len(files_holding(data, b"secret-key")) == 1, "all but the pinned to go")
        server.call("DELETE", f"/v1/snapshots/{pinned}")
        wait_until(lambda: not files_holding(data, b"secret-key"), "the last copy to go")
        assert list(exported(restart(server), "e", "t")[1]["rows"]) == ["kept"]


def fill_journal(store):
    """Leaves megabytes of changes, the secret among them, ready to be trimmed."""
    store.create("e", t={"dim": 4096, "key": "string"})
    store.tidy()
    for _ in range(100):
        store.update("e", {"upsert": {"t": {"keys": ["secret-key"], "values": [[1] * 4096]}}})
    store.update("e", {"delete": {"t": {"keys": ["secret-key"]}}})
    store.snapshot()
    store.snapshot()


@pytest.mark.parametrize("until", ["a pause", "a quarter interval"])
def test_the_journal_keeps_its_space_for_writes(tmp_path, node, clock, until):
    def journal_bytes_after_a_write():
        store.update("e", {"upsert": {"t": {"keys": ["kept"], "values": [[1] * 4096]}}})
        store.tidy(paused=False)
        return sum(path.stat().st_size for path in tmp_path.glob("journal.sqlite*"))

    with embedded(tmp_path, node) as store:
        fill_journal(store)
        for _ in range(4):
            clock.now += HOUR / 15
            assert journal_bytes_after_a_write() > 100 * 4 * 4096
        if until == "a pause":
            store.tidy(paused=False)
        else:
            clock.now += HOUR / 15
        assert journal_bytes_after_a_write() < 100 * 4 * 4096
        assert not files_holding(tmp_path, b"secret-key")


def test_a_scrub_that_fails_is_repeated_a_minute_later(tmp_path, node, clock, monkeypatch):
    def fail():
        raise Unavailable("journal_unavailable", "injected")

    with embedded(tmp_path, node) as store:
        fill_journal(store)
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(store.store.database, "scrub", fail)
            store.tidy()
        clock.now += 59
        store.tidy()
        assert files_holding(tmp_path, b"secret-key")
        clock.now += 2
        store.tidy()
        assert not files_holding(tmp_path, b"secret-key")


def test_a_restart_makes_up_a_scrub_that_was_put_off(tmp_path, node):
    with embedded(tmp_path, node) as store:
        fill_journal(store)
        store.tidy(paused=False)
    assert (tmp_path / "journal.sqlite").stat().st_size > 100 * 4 * 4096
    with embedded(tmp_path, node) as store:
        store.tidy(paused=False)
        assert (tmp_path / "journal.sqlite").stat().st_size < 100 * 4 * 4096


def test_a_write_that_reuses_freed_pages_keeps_none_of_their_bytes(tmp_path, node):
    """A change of this size ends part of the way through a page."""
    secret = np.full(64, 1234.5, "f4")

    def upsert_rows(count, row):
        store.update("e", {"upsert": {"t": {"keys": [*range(count)], "values": [row] * count}}})

    with embedded(tmp_path, node) as store:
        store.create("e", t={"dim": 64})
        store.tidy()
        upsert_rows(1000, secret.tolist())
        store.update("e", {"delete": {"t": {"keys": [*range(1000)]}}})
        store.snapshot()
        store.snapshot()
        store.tidy(paused=False)
        for _ in range(20):
            upsert_rows(128, [1] * 64)
        store.tidy()
        assert not files_holding(tmp_path, secret.tobytes())
