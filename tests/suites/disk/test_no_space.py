"""A small file system that really fills."""

import os
from contextlib import suppress

import pytest

from tests.durability.helpers import create, look_up, restart, step, upsert
from tests.durability.test_full_disk import (
    KEYS,
    assert_writes_are_refused_and_reads_work,
    assert_writes_resume,
    fill,
)
from tests.support.server import wait_until


@pytest.fixture
def small(on_volume):
    return on_volume(16)


def leave_free(server, size):
    ballast = server.data_dir / "ballast"
    with ballast.open("ab", buffering=0) as file, suppress(OSError):
        while file.write(bytes(1 << 20)):
            pass
    os.truncate(ballast, ballast.stat().st_size - size)
    return ballast


@pytest.mark.parametrize("ending", [None, "kill", "stop"])
def test_a_full_disk_gives_507_and_serves_reads_even_after_a_restart(small, ending):
    # A start empties the log once. Small commits would fit in the space that this gives back.
    log = small.data_dir / "journal.sqlite-wal"
    wait_until(lambda: not log.stat().st_size, "the first scrub")
    before = fill(small)
    if ending:
        getattr(small, ending)()
    ballast = leave_free(small, 0)
    if ending:
        restart(small)
        leave_free(small, 0)
    assert step(small, "e", KEYS, [[1] * 8] * len(KEYS), status=507)["error"]["code"] == "disk_full"
    # That has had the server free what it could.
    leave_free(small, 0)
    assert_writes_are_refused_and_reads_work(small)
    ballast.unlink()
    assert_writes_resume(small, before)


def test_writes_go_on_where_no_snapshot_fits(small):
    create(small, "e", t={"dim": 1024, "key": "index", "rows": 2048})
    leave_free(small, 6 << 20)
    small.call("POST", "/v1/snapshots", status=507)
    assert not list(small.data_dir.glob("snapshots/snapshot-*"))
    upsert(small, "e", [0], [[1] * 1024])
    assert look_up(restart(small), "e", [0]) == [[1] * 1024]
