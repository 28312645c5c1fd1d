"""A real standby is promoted: one that lags, and one that is synchronous."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.durability.helpers import create, snapshot_versions
from tests.durability.test_retention import rewrite
from tests.suites.replicas.cluster import (
    HASTY,
    STEP,
    Cluster,
    count,
    create_counter,
    probe,
    step,
    unready_because,
)
from tests.support.postgres import Postgres
from tests.support.relay import Relay
from tests.support.server import FRESH, Server, wait_until

UPDATE = "/v1/engines/e/update"
WENT_BACK = "lacks version"


class Pair(Cluster):
    """Its `stream` is the relay through which the standby follows."""

    def __init__(self, folder, held):
        self.primary = held.enter_context(Postgres(wal_keep_size="64MB"))
        self.stream = held.enter_context(Relay(self.primary.port))
        super().__init__(self.primary, folder)
        self.standby = held.enter_context(Postgres(standby_of=self.stream.port))

    def wait_for_standby(self):
        ((written,),) = self.sql("SELECT pg_current_wal_flush_lsn()")
        replayed = f"SELECT pg_last_wal_replay_lsn() >= '{written}'"
        wait_until(lambda: self.standby.sql("public", replayed) == [(True,)], "the standby")

    def make_synchronous(self):
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()")
        state = "SELECT sync_state FROM pg_stat_replication"
        wait_until(lambda: self.sql(state) == [("sync",)], "a synchronous standby")

    def fail_over(self, *servers):
        self.primary.crash()
        self.standby.promote()
        self.postgres = self.standby
        for server in servers:
            server.to_database.target_port = self.standby.port

    def rescues(self):
        return sorted(Path(self.snapshots).glob("rescue-*"))


@pytest.fixture
def pair(tmp_path):
    with ExitStack() as held:
        yield held.enter_context(Pair(tmp_path, held))


def ahead_of_the_standby(pair, *flags):
    """A replica that has counted to 3, at version 4. The standby has counted to 1."""
    (server,) = pair.start(1, *flags)
    create_counter(server)
    step(server)
    pair.wait_for_standby()
    pair.stream.go_away()
    assert [step(server), step(server)] == [3, 4]
    return server


def accept_the_loss(pair):
    for folder in pair.rescues():
        shutil.rmtree(folder)


def test_a_replica_ahead_of_the_journal_keeps_its_writes_until_told(pair):
    a = ahead_of_the_standby(pair)
    pair.fail_over(a)
    assert unready_because(a, "is saved in")["state"] == "failed"
    assert count(a) == 3
    assert a.call("POST", UPDATE, STEP, status=503)["error"]["code"] == "journal_went_back"
    assert WENT_BACK in a.log

    late = pair.replica().spawn().wait_listening()
    unready_because(late, "rescue-")
    a.kill()
    unready_because(a.spawn().wait_listening(), "rescue-")

    (rescue,) = pair.rescues()
    command = [*FRESH, "load-backup", rescue, "--data-dir", pair.folder / "rescued"]
    subprocess.run(command, check=True)
    with Server(pair.folder / "rescued") as rescued:
        assert count(rescued, 4) == 3

    accept_the_loss(pair)
    assert count(a.wait_ready()) == count(late.wait_ready()) == 1
    assert step(a) == 3


def test_a_notice_that_cannot_be_read_does_not_accept_the_loss(pair):
    a = ahead_of_the_standby(pair)
    pair.fail_over(a)
    unready_because(a, "is saved in")
    (rescue,) = pair.rescues()
    # A link to itself is unreadable to root too.
    (rescue / "link").symlink_to("notice.txt")
    (rescue / "link").replace(rescue / "notice.txt")
    unready_because(pair.replica().spawn().wait_listening(), "rescue-")
    assert count(a) == 3
    accept_the_loss(pair)
    assert count(a.wait_ready()) == 1


@pytest.mark.parametrize("written_since", [2, 3, "and collected"])
def test_a_replica_on_a_lost_branch_says_so_however_late_it_looks(pair, written_since):
    a = ahead_of_the_standby(pair, *HASTY)
    a.to_database.go_away()
    pair.fail_over(a)
    collects = written_since == "and collected"
    (b,) = pair.start(1, "--snapshot-interval", 0.2 if collects else 3600)
    for _ in range(5 if collects else written_since):
        version = b.call("POST", UPDATE, {"upsert": {"t": {"keys": [1], "values": [[9, 9]]}}})
    floor = "SELECT MIN(version) FROM changes"
    wait_until(lambda: not collects or pair.sql(floor) == [(7,)], "the journal to be collected")
    a.to_database.refusing = False
    unready_because(a, "is saved in")
    assert count(a) == 3
    # Its version 4 is not the journal's.
    lookup = {"features": {"t": {"keys": [1]}}, "min_version": 4}
    a.call("POST", "/v1/engines/e/lookup", lookup, status=503)
    accept_the_loss(pair)
    assert count(a.wait_ready(), version["version"]) == 9


def test_a_lost_branch_is_not_served_between_the_step_and_the_reload(pair):
    a = ahead_of_the_standby(pair, "--journal-timeout-seconds", 100)
    a.to_database.go_away()
    pair.fail_over(a)
    (b,) = pair.start(1)
    for _ in range(2):
        b.call("POST", UPDATE, {"upsert": {"t": {"keys": [1], "values": [[9, 9]]}}})
    a.to_database.refusing = False
    unready_because(a, "is saved in")
    # Until the loss is accepted, nothing asks for the journal's oldest version.
    stalled = a.to_database.on_next(b"version ASC", lambda _: a.to_database.flowing.clear())
    accept_the_loss(pair)
    wait_until(stalled.is_set, "the reload to begin")
    assert probe(a)["state"] != "ready"
    a.to_database.flowing.set()
    assert count(a.wait_ready(), 4) == 9


def test_a_replica_that_was_only_behind_reloads_after_a_failover(pair):
    a = ahead_of_the_standby(pair, *HASTY)
    a.to_database.go_away()
    pair.stream.refusing = False
    pair.wait_for_standby()
    pair.fail_over(a)
    (b,) = pair.start(1, "--snapshot-interval", 0.2)
    version = [step(b) for _ in range(3)][-1]
    floor = "SELECT MIN(version) FROM changes"
    wait_until(lambda: pair.sql(floor) == [(version,)], "the journal to be collected")
    a.to_database.refusing = False
    assert count(a, version) == 6
    assert not pair.rescues()


def test_a_start_that_the_journal_overtakes_is_no_failover(bucket_cluster):
    # The interval keeps the first snapshot's files, once the journal has been cut past it.
    (a,) = bucket_cluster.start(1, "--snapshot-interval", 1e12)
    create(a, "e", t={"dim": 1024})

    def bring_a_snapshot():
        version = [rewrite(a, 1).json()["version"] for _ in range(16)][-1]
        wait_until(lambda: version in snapshot_versions(a, pinned=False), "a snapshot")
        return version

    first = bring_a_snapshot()
    b = bucket_cluster.replica("--journal-timeout-seconds", 100)
    stalled = b.to_bucket.on_next(b"manifest.json", lambda _: b.to_bucket.flowing.clear())
    b.spawn().wait_listening()
    wait_until(stalled.is_set, "its first read")
    for _ in range(2):
        bring_a_snapshot()
    floor = "SELECT MIN(version) FROM changes"
    wait_until(lambda: bucket_cluster.sql(floor)[0][0] > first, "the journal to be cut")
    b.to_bucket.flowing.set()
    assert wait_until(lambda: {probe(b)["state"]} - {"starting"}, "its start") == {"ready"}


def test_a_replica_that_restarts_across_the_failover_says_so(pair):
    a = ahead_of_the_standby(pair)
    a.kill()
    pair.fail_over(a)
    unready_because(a.spawn().wait_listening(), "rescue-")
    accept_the_loss(pair)
    assert count(a.wait_ready()) == 1


def test_a_snapshot_of_lost_versions_is_kept_and_stops_a_start(pair):
    a = ahead_of_the_standby(pair)
    a.call("POST", "/v1/snapshots")
    a.kill()
    pair.fail_over()
    (snapshot,) = Path(pair.snapshots).glob("snapshot-*")
    unready_because(late := pair.replica().spawn().wait_listening(), snapshot.name)
    snapshot.rename(pair.folder / "moved-away")
    assert count(late.wait_ready()) == 1


def test_going_back_to_the_old_primary_needs_no_other_step(pair):
    a = ahead_of_the_standby(pair)
    pair.fail_over(a)
    unready_because(a, "is saved in")
    pair.primary.start()
    a.to_database.target_port = pair.primary.port
    pair.standby.crash()
    assert count(a.wait_ready(), step(a)) == 4
    assert not pair.rescues()


def test_a_replica_restarted_on_the_old_primary_names_the_step_that_is_left(pair):
    a = ahead_of_the_standby(pair)
    pair.fail_over(a)
    unready_because(a, "is saved in")
    a.kill()
    pair.primary.start()
    a.to_database.target_port = pair.primary.port
    reason = unready_because(a.spawn().wait_listening(), "rescue-")["reason"]
    assert "any rescue folder that remains" in reason
    accept_the_loss(pair)
    assert count(a.wait_ready()) == 3


def test_with_a_synchronous_standby_nothing_acknowledged_is_lost(pair):
    pair.make_synchronous()
    a, b = pair.start(2, *HASTY)
    create_counter(a)
    version = [step(server) for server in (a, b, a)][-1]
    pair.stream.go_away()
    for server in a, b, a:
        reply = server.call("POST", UPDATE, STEP, status=503, headers={"idempotency-key": "once"})
        assert reply["error"]["code"] == "journal_unavailable"
        assert count(server, version) == 3
    pair.fail_over(a, b)
    assert step(b, "once") == step(a, "once") == version + 1
    assert count(a.wait_ready(), version + 1) == count(b.wait_ready(), version + 1) == 4


def test_a_repeat_is_not_acknowledged_before_the_standby_has_the_first(pair):
    """A primary that restarts shows the commits for which it was still waiting."""
    pair.make_synchronous()
    (a,) = pair.start(1, *HASTY)
    create_counter(a)
    stalled = a.to_database.on_next(b"INSERT INTO changes", lambda _: pair.stream.go_away())
    once = {"idempotency-key": "once"}
    a.call("POST", UPDATE, STEP, status=503, headers=once)
    assert stalled.is_set()
    pair.primary.crash()
    pair.primary.start()
    assert count(a, 2) == 1
    a.call("POST", UPDATE, STEP, status=503, headers=once)
    pair.stream.refusing = False
    assert step(a, "once") == 2
