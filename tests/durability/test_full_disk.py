"""A limit on file size stands in for a failing disk. tests/suites/disk fills a real one."""

import resource
import signal
import sys
from contextlib import contextmanager

from tests.durability.helpers import (
    ADAM,
    create,
    everything,
    import_csv,
    look_up,
    restart,
    restore,
    snapshot_versions,
    step,
    upsert,
)
from tests.support.server import Server, wait_until

REFUSED = {"status": (503, 507)}
KEYS = list(range(500))


@contextmanager
def files_limited(server, size):
    """The server can write nothing past this offset of any file."""
    before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, before[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)


def fill(server):
    create(server, "e", t={"dim": 8, "optimizer": ADAM})
    upsert(server, "e", KEYS, [[key] * 8 for key in KEYS])
    return everything(server)


def assert_writes_are_refused_and_reads_work(server):
    step(server, "e", KEYS, [[1] * 8] * len(KEYS), key="retried", **REFUSED)
    server.call("PUT", "/v1/engines/new", {"tables": {"t": {"dim": 1}}}, **REFUSED)
    server.call("DELETE", "/v1/engines/e", **REFUSED)
    server.call("PUT", "/v1/aliases/live", {"engine": "e"}, **REFUSED)
    server.call("POST", "/v1/snapshots", **REFUSED)
    import_csv(server, "e", "u", "1,2\n", **REFUSED)
    restore(server, "old", "e", 2, **REFUSED)
    assert look_up(server, "e", [7]) == [[7] * 8]
    assert server.call("GET", "/v1/engines")["version"] == 2
    server.call("GET", "/livez")
    server.call("GET", "/readyz")


def assert_writes_resume(server, before):
    assert everything(server) == before
    assert step(server, "e", KEYS, [[1] * 8] * len(KEYS), key="retried")["version"] == 3
    server.call("POST", "/v1/snapshots")
    after = everything(server)
    assert everything(restart(server)) == after


def test_a_failing_disk_changes_nothing_and_writes_resume(own):
    before = fill(own)
    with files_limited(own, 0):
        assert_writes_are_refused_and_reads_work(own)
    assert_writes_resume(own, before)


def test_a_commit_cut_short_is_not_there_after_a_kill(own):
    before = fill(own)
    with files_limited(own, (own.data_dir / "journal.sqlite-wal").stat().st_size + 40_000):
        step(own, "e", KEYS, [[1] * 8] * len(KEYS), key="retried", **REFUSED)
    assert_writes_resume(restart(own), before)


def test_a_server_starts_and_reads_while_nothing_can_be_written(tmp_path):
    with Server(tmp_path / "data") as server:
        before = fill(server)
    limited = (
        "import resource, runpy;"
        "import app.server;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (16384, resource.RLIM_INFINITY));"
        "runpy.run_module('app', run_name='__main__')"
    )
    with Server(tmp_path / "data", command=[sys.executable, "-c", limited]) as server:
        assert_writes_are_refused_and_reads_work(server)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        server.command = None
        assert_writes_resume(server, before)


def test_upkeep_outlasts_a_snapshot_store_that_is_away(tmp_path):
    with Server(tmp_path / "data", "--snapshot-interval", 0.05) as server:
        store, aside = tmp_path / "data/snapshots", tmp_path / "aside"
        store.rename(aside)
        store.touch()
        create(server, "e", t={"dim": 1})
        wait_until(lambda: "will try again" in server.log, "a failed snapshot")
        server.call("POST", "/v1/snapshots", status=503)
        upsert(server, "e", [1], [[2]])
        server.call("GET", "/livez")
        server.process.send_signal(signal.SIGSTOP)  # Or it might make the folder in between.
        store.unlink()
        aside.rename(store)
        server.process.send_signal(signal.SIGCONT)
        wait_until(lambda: snapshot_versions(server, pinned=False) == [2], "snapshots")
        assert look_up(restart(server), "e", [1]) == [[2]]
