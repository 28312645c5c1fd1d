"""What happens to lookups while the chips are held still."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.api.support import T_ROWS, Api, metric, raw_request, refused
from tests.support.server import Server, wait_until

QUEUE = 8


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gated")
    with Server(
        folder / "data",
        *("--max-queued-requests", QUEUE, "--chip-deadline-seconds", 3),
        devices=2,
        env={"CHIP_GATE": str(folder / "gate")},
        command=[sys.executable, "-m", "tests.api.gated"],
    ) as server:
        yield server


@pytest.fixture
def t(gated):
    return Api(gated, "json", "device").create_t()


@contextmanager
def held(t):
    """One lookup is on the chips. Gives a way to put more in the queue behind it."""
    server = t.api.server
    gate = server.data_dir.with_name("gate")
    reached = gate.with_suffix(".reached")
    reached.unlink(missing_ok=True)

    def enqueue(work):
        queued = metric(server, "queued_requests")
        future = pool.submit(work)
        wait_until(lambda: metric(server, "queued_requests") > queued, "a place in the queue")
        return future

    with ThreadPoolExecutor(QUEUE) as pool:
        gate.touch()
        try:
            first = pool.submit(t.rows, [0])
            wait_until(reached.exists, "the first lookup to reach the chips")
            yield enqueue
        finally:
            gate.unlink()
    assert first.result() == T_ROWS[:1]


def test_bad_and_abandoned_lookups_do_not_spoil_their_batch(gated, t):
    sparse = t.api.create(t={"dim": 8})
    batches = metric(gated, "batch_lookups_count")
    with held(t) as enqueue:
        before = enqueue(lambda: t.rows([3, 1]))
        missing = enqueue(lambda: sparse.rows([1], on_missing="error"))
        overflowing = enqueue(lambda: t.rows([3], lengths=[1], weights=[3e38]))
        body = json.dumps({"features": {"t": {"keys": [2]}}})
        with raw_request(gated, f"{t.path}/lookup", body):
            wait_until(lambda: metric(gated, "queued_requests") == 5, "the one that leaves")
        with refused(503, "timed_out"):
            t.lookup({"t": {"keys": [0]}}, timeout_ms=20)
        after = enqueue(lambda: t.rows([0, 2], lengths=[2]))
        other_table = enqueue(lambda: sparse.rows([1]))
    assert (before.result(), after.result()) == ([[7, 8], [3, 4]], [[6, 8]])
    assert other_table.result() == [[0] * 8]
    with refused(422, "key_missing"):
        missing.result()
    with refused(422, "not_finite"):
        overflowing.result()
    assert metric(gated, "batch_lookups_count") == batches + 2
    wait_until(lambda: metric(gated, "queued_requests") == 0, "the queue to empty")


def test_a_full_queue_answers_429_and_host_tables_go_on(t):
    on_host = Api(t.api.server).create_t()
    with held(t) as enqueue:
        waiting = [enqueue(lambda: t.rows([1])) for _ in range(QUEUE - 1)]
        reply = t.api.send("POST", f"{t.path}/lookup", {"features": {"t": {"keys": [1]}}})
        assert (reply.status_code, reply.json()["error"]["code"]) == (429, "queue_full")
        assert int(reply.headers["retry-after"]) >= 1
        assert on_host.rows([1]) == [[3, 4]]
    assert [future.result() for future in waiting] == [[[3, 4]]] * (QUEUE - 1)


def test_a_hung_chip_fails_the_probes(gated, t):
    with held(t):
        wait_until(lambda: gated.http.get("/livez").status_code == 503, "/livez to fail")
        ready = gated.http.get("/readyz")
        assert (ready.status_code, ready.json()["state"]) == (503, "failed")
        assert "chip" in ready.json()["reason"]
        assert not gated.call("GET", "/v1/node")["devices"][0]["healthy"]
    wait_until(lambda: gated.http.get("/livez").is_success, "the chip to count as alive again")


def test_a_score_does_not_queue_behind_searches(t):
    on_host = Api(t.api.server).create_t()
    with held(t) as enqueue:
        for _ in range(2):
            enqueue(lambda: t.search(vectors=[[1, 0]]))
        reply = on_host.score(vectors=[[1, 0]] * 64, candidates=[[1] * 500], timeout_ms=2000)
    assert reply["scores"] == [[3] * 500] * 64
