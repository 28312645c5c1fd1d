"""Several servers on one journal, as their callers and operators see them."""

import io
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.api.support import metric
from tests.durability.helpers import ADAM, ASYNC, everything, tables_of
from tests.suites.replicas.cluster import (
    COMMITS_CHANGE,
    HASTY,
    STEP,
    count,
    create_counter,
    patiently,
    probe,
    step,
    unready_because,
)
from tests.support.haproxy import HAProxy
from tests.support.ratings import run_example, write_ratings
from tests.support.relay import Relay, lose_reply, lose_request
from tests.support.server import Server, wait_until

UPDATE = "/v1/engines/e/update"


def node(server):
    return server.call("GET", "/v1/node")


def test_any_replica_takes_any_write(cluster):
    a, b, c = servers = cluster.start(3)
    create_counter(a)
    with ThreadPoolExecutor(6) as threads:
        twice = [(servers[(n + turn) % 3], f"key-{n}") for n in range(30) for turn in (0, 1)]
        versions = list(threads.map(lambda pair: step(*pair), twice))
    assert versions[::2] == versions[1::2]
    assert sorted(versions[::2]) == list(range(2, 32))
    b.call("POST", UPDATE, {}, status=422, headers={"idempotency-key": "key-0"})

    version = c.call("PUT", "/v1/aliases/live", {"engine": "e"})["version"]
    create_counter(b, "next")
    assert count(a, version, "live") == 30
    a.call("PUT", "/v1/aliases/live", {"engine": "next", "if_engine": "e"})
    c.call("PUT", "/v1/aliases/live", {"engine": "e", "if_engine": "e"}, status=409)
    assert everything(a) == everything(c)


def test_replicas_on_different_hardware_hold_the_same_bits(cluster):
    servers = cluster.start(1) + cluster.start(1, devices=2)
    servers[0].call("PUT", "/v1/engines/e", {"tables": {"t": {"dim": 2, "optimizer": ADAM}}})
    for turn in range(6):
        gradient = {"keys": [turn, 9], "values": [[0.3, turn / 7], [-0.1, 0.9]]}
        patiently(servers[turn % 2], "POST", UPDATE, {"gradients": {"t": gradient}})
    assert tables_of(servers[0], "e") == tables_of(servers[1], "e")
    tables = [server.call("GET", "/v1/engines/e")["tables"] for server in servers]
    assert [table["t"]["placement"] for table in tables] == ["host", "device"]


def test_replicas_agree_on_admitted_keys_filters_and_scores(cluster):
    a, b = cluster.start(2)
    tables = {"t": {"dim": 2, "optimizer": ADAM, "admit_probability": 0.5}, "sold": {"dim": 1}}
    a.call("PUT", "/v1/engines/e", {"tables": tables})
    gradient = {"keys": list(range(200)), "values": [[1, 0]] * 200}
    for writer, reader, sold in (a, b, range(100)), (b, a, range(150)):
        upsert = {"keys": list(sold), "values": [[0]] * len(sold)}
        body = {"gradients": {"t": gradient}, "upsert": {"sold": upsert}}
        version = patiently(writer, "POST", UPDATE, body)["version"]
        ask = {"table": "t", "vectors": [[1, 0]], "min_version": version}
        scoring = ask | {"candidates": [gradient["keys"]]}
        (scores,) = patiently(writer, "POST", "/v1/engines/e/score", scoring)["scores"]
        assert patiently(reader, "POST", "/v1/engines/e/score", scoring)["scores"] == [scores]
        admitted = {key for key, score in enumerate(scores) if score is not None}
        assert 50 < len(admitted) < 190
        searching = ask | {"k": 200, "without": ["sold"]}
        (found,) = patiently(reader, "POST", "/v1/engines/e/search", searching)["keys"]
        assert set(found) == admitted - set(sold)


def test_long_work_sees_what_other_replicas_have_acknowledged(cluster):
    a, b = cluster.start(2)
    create_counter(a)
    for _ in range(3):
        # Without its listener, and between polls, a replica is behind.
        b.to_database.cut()
        version = step(a)
        # A cut that meets a connection being made brings a moment of 503s.
        assert patiently(b, "POST", "/v1/snapshots")["version"] == version
    point = {"engine": "e", "version": 3}
    started = a.call("POST", "/v1/engines/old/restore", point, status=202, headers=ASYNC)
    path = f"/v1/operations/{started['id']}"
    restored = wait_until(lambda: b.call("GET", path)["result"], "the restore")
    assert count(b, restored["version"], "old") == 2


def test_rows_expire_once(cluster):
    a, b = cluster.start(2)
    a.call("PUT", "/v1/engines/e", {"tables": {"t": {"dim": 2, "ttl_seconds": 1}}})
    b.call("POST", UPDATE, {"upsert": {"t": {"keys": [1], "values": [[5, 5]]}}})
    assert count(a, 3) == count(b, 3) == 0
    assert b.call("PUT", "/v1/aliases/x", {"engine": "e"})["version"] == 4


def test_a_replica_behind_the_retained_journal_reloads_and_so_does_a_new_one(cluster):
    a, b = cluster.start(2, *HASTY, "--snapshot-interval", 0.2)
    count(b, create_counter(a))
    b.to_database.go_away()
    version = [step(a) for _ in range(3)][-1]
    floor = "SELECT MIN(version) FROM changes"
    wait_until(lambda: cluster.sql(floor) == [(version,)], "the journal to be collected")
    b.to_database.refusing = False
    assert count(b, version) == 3
    assert "Reloading" in b.log
    assert node(cluster.start(1)[0])["version"] == version


@pytest.mark.parametrize("how", ["refusing", "silent"])
def test_while_the_database_is_away_reads_go_on_and_writes_get_503(cluster, how):
    a, b = cluster.start(2, *HASTY, "--max-lag-seconds", 0.5)
    create_counter(a)
    step(a)
    if how == "silent":
        a.to_database.flowing.clear()
    else:
        a.to_database.go_away()
    with ThreadPoolExecutor(20) as threads:
        for reply in threads.map(lambda _: a.http.post(UPDATE, json=STEP), range(200)):
            assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
            assert reply.json()["error"]["code"] == "journal_unavailable"
    version = step(b)
    assert count(a) == 1
    newer = {"features": {"t": {"keys": [1]}}, "min_version": version}
    assert a.call("POST", "/v1/engines/e/lookup", newer, status=503)["error"]["code"] == "behind"
    unready_because(a, "behind the journal")
    assert node(a)["lag_seconds"] > 0.5
    assert metric(a, "lag_seconds") > 0.5

    a.to_database.refusing = False
    a.to_database.flowing.set()
    a.wait_ready()
    assert count(a, step(a)) == 3
    a.to_database.flowing.clear()
    a.stop()


def test_a_replica_that_starts_before_its_database_waits_for_it(cluster):
    server = cluster.replica()
    server.to_database.refusing = True
    server.spawn().wait_listening()
    assert unready_because(server, "cannot be reached")["state"] == "starting"
    server.call("PUT", "/v1/engines/e", {"tables": {}}, status=503)
    server.to_database.refusing = False
    assert create_counter(server.wait_ready()) == 1


def test_a_wrong_password_is_reported_and_not_repeated(cluster):
    url = f"postgresql://embed:hunter2@127.0.0.1:{cluster.postgres.port}/postgres"
    server = cluster.replica("--journal", url).spawn().wait_listening()
    reason = unready_because(server, "password authentication failed")["reason"]
    server.stop()
    assert "hunter2" not in reason + server.log


def test_the_reason_follows_the_database(cluster):
    with Relay(cluster.postgres.port) as relay:
        relay.refusing = True
        url = f"postgresql://embed:hunter2@127.0.0.1:{relay.port}/postgres"
        server = cluster.replica("--journal", url).spawn().wait_listening()
        assert "password" not in unready_because(server, "cannot be reached")["reason"]
        relay.refusing = False
        unready_because(server, "password authentication failed")


def test_a_replica_with_a_snapshot_folder_of_its_own_exits(cluster):
    cluster.start(1)
    stray = cluster.replica("--snapshots", cluster.folder / "its-own").spawn()
    assert stray.wait_exit() == 1
    assert "is not the snapshot store" in stray.log


@pytest.mark.parametrize(("fault", "committed"), [(lose_request, 0), (lose_reply, 1)])
def test_a_write_whose_commit_went_unanswered_happens_once(cluster, fault, committed):
    a, b = cluster.start(2)
    create_counter(a)
    a.to_database.on_next(COMMITS_CHANGE, fault)
    a.call("POST", UPDATE, STEP, status=503, headers={"idempotency-key": "once"})
    assert count(a, 1 + committed) == committed
    assert step(b, "once") == step(a, "once") == 2
    assert count(a, 2) == count(b, 2) == 1


def test_a_replica_too_small_says_so_and_stays_unready(cluster):
    (large,), (small,) = cluster.start(1), cluster.start(1, *HASTY, "--memory-limit", "4MiB")
    np.save(file := io.BytesIO(), np.ones((1 << 20, 2), np.float32))
    path = "/v1/engines/big/tables/t/import?format=npy"
    large.call("POST", path, content=file.getvalue())
    small.call("PUT", "/v1/engines/e", {"tables": {}}, status=503)
    large.call("POST", "/v1/snapshots")
    late = cluster.replica("--memory-limit", "4MiB").spawn().wait_listening()
    for server in small, late:
        reason = unready_because(server, "of 4,194,304")["reason"]
        assert re.search(r"[\d,]{9,} more bytes", reason)
    assert probe(large) == {"state": "ready"}

    large.call("DELETE", "/v1/engines/big")
    large.call("POST", "/v1/snapshots")
    assert create_counter(small.wait_ready()) == 3


def test_a_dead_replicas_operation_is_interrupted_and_its_files_collected(bucket_cluster):
    a, b = bucket_cluster.start(2, *HASTY)
    create_counter(a)
    step(a)
    killed = a.to_bucket.on_next(b"manifest.json", lambda link: (a.process.kill(), link.cut()))
    a.to_bucket.flowing.clear()
    path = f"/v1/operations/{patiently(a, 'POST', '/v1/snapshots', headers=ASYNC)['id']}"
    a.to_bucket.flowing.set()
    assert killed.wait(60)
    error = wait_until(lambda: patiently(b, "GET", path)["error"], "the operation's end")
    assert error["code"] == "interrupted"

    store = bucket_cluster.seaweed.store(bucket_cluster.snapshots)
    (orphan,) = [file["path"] for file in store.list().collect() if "/" in file["path"]]

    def collected():
        patiently(b, "POST", "/v1/snapshots")
        return orphan not in [file["path"] for file in store.list().collect()]

    wait_until(collected, "collection")


def test_movielens_trains_to_the_same_bits_through_a_rolling_restart(cluster, tmp_path):
    # Without patience, one failed call ends the example.
    ratings, flags = write_ratings(tmp_path / "ratings"), ("--patience", 0)
    with Server(tmp_path / "alone") as alone:
        expected = run_example(ratings, alone.url, *flags)
    servers, restarted = cluster.start(3, "--drain-seconds", 2), threading.Event()

    def train_again_and_again():
        while not restarted.is_set():
            assert run_example(ratings, balancer.url, *flags) == expected

    def wait_for_traffic(server):
        served = balancer.served(server)
        wait_until(lambda: training.done() or balancer.served(server) > served, "traffic")

    with HAProxy(servers) as balancer, ThreadPoolExecutor() as threads:
        training = threads.submit(train_again_and_again)
        try:
            for server in servers:
                wait_for_traffic(server)
                server.stop()
                balancer.wait_up(server.start())
            wait_for_traffic(servers[-1])
        finally:
            restarted.set()
        training.result()
