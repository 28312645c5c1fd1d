"""Three replicas behind HAProxy, clients that retry, and one fault after another.

`make fault-test` runs it with 100 faults.
"""

import collections
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.durability.helpers import everything
from tests.suites.replicas.cluster import COMMITS_CHANGE, HASTY, TAKES_LOCK, patiently
from tests.suites.replicas.history import KEYS, TABLES, History, Read, Written
from tests.support.haproxy import HAProxy
from tests.support.relay import lose_reply, lose_request
from tests.support.server import wait_until


class Faults:
    """Each returns once its harm is undone. The next may strike before all have recovered."""

    def __init__(self, cluster, servers, history, clients, chance):
        self._cluster, self._servers, self._history = cluster, servers, history
        self._clients, self._chance = clients, chance

    def kill_replicas(self):
        victims = self._chance.sample(self._servers, self._chance.choice([1, 1, 1, 2, 3]))
        moment = self._chance.choice([TAKES_LOCK, COMMITS_CHANGE])
        self._wait(victims[0].to_database.on_next(moment, lambda _: victims[0].process.kill()))
        for server in victims:
            server.kill()
        for server in [server.spawn() for server in victims]:
            server.wait_listening()

    def freeze_the_lock_holder(self):
        victim = self._chance.choice(self._servers)
        frozen, thaw = threading.Event(), threading.Event()

        def freeze(_link):
            # Its change is appended, and its COMMIT stays with it.
            victim.process.send_signal(signal.SIGSTOP)
            frozen.set()
            thaw.wait()

        victim.to_database.on_next(COMMITS_CHANGE, freeze)
        try:
            self._wait(frozen)
            head = "SELECT MAX(version) FROM changes"
            stuck_at = self._cluster.sql(head)
            self._until(lambda: self._cluster.sql(head) > stuck_at, "another to take the lock")
        finally:
            thaw.set()
            victim.process.send_signal(signal.SIGCONT)

    def restart_postgres(self):
        postgres = self._cluster.postgres
        self._chance.choice([postgres.stop, postgres.crash])()
        postgres.start()

    def cut_during_commit(self):
        fault = self._chance.choice([lose_request, lose_reply])
        self._wait(self._chance.choice(self._servers).to_database.on_next(COMMITS_CHANGE, fault))

    def stop_the_object_store_during_a_snapshot(self):
        seaweed, server = self._cluster.seaweed, self._chance.choice(self._servers)
        moment = self._chance.choice([b"000002.safetensors", b"manifest.json"])
        stopped = server.to_bucket.on_next(moment, lambda _: seaweed.kill())

        def snapshot_fails():
            reply = server.http.post("/v1/snapshots")
            assert reply.status_code in (201, 503), reply.text
            return reply.status_code == 503 and stopped.is_set()

        self._until(snapshot_fails, "a snapshot to fail")
        seaweed.start()

    def let_writes_through(self):
        goal = len(self._history.writes) + self._chance.randint(1, 8)
        self._until(lambda: len(self._history.writes) >= goal, "writes to go on")

    def _wait(self, event):
        self._until(event.is_set, "the moment to strike")

    def _until(self, condition, what):
        wait_until(lambda: [c.result() for c in self._clients if c.done()] or condition(), what)


KINDS = [
    Faults.kill_replicas,
    Faults.freeze_the_lock_holder,
    Faults.restart_postgres,
    Faults.cut_during_commit,
    Faults.stop_the_object_store_during_a_snapshot,
]


@pytest.mark.parametrize(
    ("version", "read"),
    [
        (3, Read(1, 1, {})),  # A version that no client was told of: a write happened twice.
        (2, Read(1, 2, {})),
        (2, Read(2, 2, {})),
        (2, Read(1, 1, {0: [1, 1]})),
    ],
)
def test_the_model_refuses_a_wrong_history(version, read):
    history = History("", 1)
    history.writes, history.reads = [Written(version, 1, "add", {0: [1, 1]})], [read]
    with pytest.raises(AssertionError):
        history.check()


def test_no_fault_loses_repeats_or_invents_a_write(bucket_cluster, pytestconfig, capsys):
    cluster, seed = bucket_cluster, pytestconfig.getoption("--fault-seed")
    chance, caused = random.Random(seed), collections.defaultdict(list)
    servers = cluster.start(3, *HASTY, "--snapshot-interval", 2)
    version = patiently(servers[0], "PUT", "/v1/engines/e", {"tables": TABLES})["version"]

    with HAProxy(servers) as balancer, ThreadPoolExecutor(6) as threads:
        history = History(balancer.url, version)
        clients = [threads.submit(history.keep_writing, 100 * seed + n) for n in range(4)]
        clients += [threads.submit(history.keep_reading, fresh=fresh) for fresh in (True, False)]
        faults = Faults(cluster, servers, history, clients, chance)
        try:
            for number in range(pytestconfig.getoption("--faults")):
                if number % len(KINDS) == 0:
                    kinds = chance.sample(KINDS, len(KINDS))
                began, kind = time.monotonic(), kinds.pop()
                kind(faults)
                faults.let_writes_through()
                caused[kind.__name__].append(time.monotonic() - began)
            history.finishing.set()
            for client in clients:
                client.result(120)
        finally:
            history.finishing.set()
            history.abandoned.set()

    # A new replica shows that the snapshots and the journal hold the same.
    servers += cluster.start(1)
    last = version + len(history.writes)
    lookup = {"features": {"t": {"keys": KEYS}}, "min_version": last}
    for server in servers:
        history.record_read(patiently(server, "POST", "/v1/engines/e/lookup", lookup), last)
    history.check()
    assert cluster.sql("SELECT MAX(version) FROM changes") == [(last,)]
    assert cluster.sql("SELECT folder FROM snapshots WHERE damaged = 1") == []
    contents = [everything(server) for server in servers]
    assert contents == [contents[0]] * len(servers)
    with capsys.disabled():
        print(f"\nSeed {seed}:")
        for name, seconds in caused.items():
            print(f"{len(seconds):4} x {name}, {sum(seconds):.0f} s in all")
        print(
            f"{len(history.writes):,} writes and {len(history.reads):,} reads match the model, "
            f"after {history.retries:,} retries."
        )
