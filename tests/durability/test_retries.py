"""Idempotency keys, clients that go away, and `min_version`."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.api.support import raw_request
from tests.durability.helpers import (
    ASYNC,
    SGD,
    create,
    finished,
    import_csv,
    look_up,
    redate_replies_in,
    restart,
    restore,
    step,
    upsert,
)
from tests.support.server import Server, wait_until


def create_t(server, engine, placement="host"):
    spec = {"dim": 2, "key": "index", "rows": 4, "optimizer": SGD, "placement": placement}
    create(server, engine, t=spec)
    return upsert(server, engine, [0, 1, 2, 3], [[1, 2], [3, 4], [5, 6], [7, 8]])["version"]


def test_a_retry_steps_once(server, placement):
    create_t(server, engine := f"retry-{placement}", placement)
    first = step(server, engine, [0], [[1, 1]], key="once")
    assert step(server, engine, [0], [[1, 1]], key="once") == first
    assert look_up(server, engine, [0]) == [[0, 1]]


def test_retries_that_race_the_first_attempt_step_once(server):
    create_t(server, "retry-race")
    with ThreadPoolExecutor(8) as pool:
        replies = list(
            pool.map(lambda _: step(server, "retry-race", [0], [[1, 1]], key="k"), "." * 8)
        )
    assert replies == replies[:1] * 8
    assert look_up(server, "retry-race", [0]) == [[0, 1]]


def test_loads_that_race_their_first_attempt_get_its_reply(server):
    version, keyed = create_t(server, "retry-load"), {"headers": {"idempotency-key": "k"}}
    text = "".join(f"{key},1,2\n" for key in range(20_000))
    for load in (
        lambda _: import_csv(server, "retry-load", "u", text, **keyed),
        lambda _: restore(server, "retry-load-old", "retry-load", version + 1, **keyed),
    ):
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(load, "." * 8))
        assert replies == replies[:1] * 8
    assert server.call("GET", "/v1/engines")["version"] == version + 2


def test_a_key_belongs_to_one_path_and_body_and_only_to_a_success(server):
    create_t(server, "retry-scope")
    server.call("PUT", "/v1/aliases/retry-alias", {"engine": "retry-scope"})
    step(server, "retry-scope", [4], [[1, 1]], key="k", status=422)
    step(server, "retry-scope", [0], [[1, 1]], key="k")
    refused = step(server, "retry-scope", [1], [[1, 1]], key="k", status=422)
    assert refused["error"]["code"] == "idempotency_key_reused"
    upsert(server, "retry-alias", [1], [[5, 6]], key="k")
    assert look_up(server, "retry-scope", [0, 1]) == [[0, 1], [5, 6]]


def test_keys_outlive_a_kill_and_their_changes_but_not_the_hour(own):
    version, keyed = create_t(own, "e"), {"headers": {"idempotency-key": "k"}}
    writes = [
        lambda: step(own, "e", [0], [[1, 1]], key="k"),
        lambda: import_csv(own, "e", "u", "1,2,3\n", **keyed),
        lambda: restore(own, "old", "e", version, **keyed),
        lambda: own.call("DELETE", "/v1/engines/old", **keyed),
    ]
    replies = [write() for write in writes]
    restart(own, "--snapshot-interval", 0.05)
    assert [write() for write in writes] == replies
    wait_until(lambda: not list(own.data_dir.glob("snapshots/load-*")), "the journal to be cut")
    assert [write() for write in writes] == replies
    assert own.call("GET", "/v1/engines")["version"] == version + len(writes)

    for seconds, row in [(3000, [0, 1]), (601, [-1, 0])]:
        own.kill()
        redate_replies_in(own.data_dir, lambda then, seconds=seconds: then - seconds)
        restart(own)
        writes[0]()
        assert look_up(own, "e", [0]) == [row]


def send_and_leave(server, path, body, key, length=None):
    return raw_request(server, path, body, length, {"idempotency-key": str(key)})


def test_a_client_that_leaves_mid_body_changes_nothing(own):
    version = create_t(own, "e")
    body = json.dumps({"delete": {"t": {"keys": [0]}}}).encode()
    with send_and_leave(own, "/v1/engines/e/update", body, "a", len(body) + 1):
        pass
    with send_and_leave(own, "/v1/engines/e/tables/u/import?format=csv", b"1,2\n", "b", 100):
        wait_until(lambda: list(own.data_dir.glob("scratch/*/body")), "the upload to begin")
    wait_until(lambda: not list(own.data_dir.glob("scratch/*")), "the upload to be dropped")
    assert step(own, "e", [0], [[1, 1]], key="a")["version"] == version + 1
    assert look_up(own, "e", [0]) == [[0, 1]]
    assert "Traceback" not in own.log


def test_a_client_that_leaves_before_the_reply_finds_its_write_once(own):
    version = create_t(own, "e")
    body = json.dumps({"gradients": {"t": {"keys": [0, 3], "values": [[1, 1]] * 2}}}).encode()
    with closing(sqlite3.connect(own.data_dir / "journal.sqlite", timeout=60)) as journal:
        for key in range(3):
            # The commit waits for this lock, so the client is gone before it.
            journal.execute("BEGIN IMMEDIATE")
            with send_and_leave(own, "/v1/engines/e/update", body, key):
                assert look_up(own, "e", [0, 3]) == [[1 - key, 2 - key], [7 - key, 8 - key]]
            own.call("GET", "/livez")
            journal.rollback()
            headers = {"idempotency-key": str(key)}
            reply = own.call("POST", "/v1/engines/e/update", content=body, headers=headers)
            assert reply["version"] == version + key + 1
    assert look_up(restart(own), "e", [0, 3]) == [[-2, -1], [4, 5]]


def test_min_version_gives_that_version_or_behind(server):
    version = create_t(server, "retry-min")
    assert look_up(server, "retry-min", [0], min_version=version) == [[1, 2]]
    ahead = {"features": {"t": {"keys": [0]}}, "min_version": version + 1, "timeout_ms": 20}
    for engine in ("retry-min", "retry-not-yet-made"):
        reply = server.http.post(f"/v1/engines/{engine}/lookup", json=ahead)
        assert (reply.status_code, reply.json()["error"]["code"]) == (503, "behind")
        assert reply.headers["retry-after"]
    del ahead["timeout_ms"]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(server.http.post, "/v1/engines/retry-min/lookup", json=ahead)
        server.call("GET", "/livez")
        upsert(server, "retry-min", [0], [[9, 9]])
        reply = waiting.result().json()
    if "error" in reply:
        assert reply["error"]["code"] == "behind"
    else:
        assert reply["features"]["t"]["values"] == [[9, 9]]


def test_a_repeated_snapshot_or_deletion_of_one_gets_its_first_reply(tmp_path):
    key = {"headers": {"Idempotency-Key": "nightly"}}
    with Server(tmp_path / "data") as server:
        first = server.call("POST", "/v1/snapshots", **key)
        server.call("PUT", "/v1/engines/later", {"tables": {}})
        assert server.call("POST", "/v1/snapshots", **key) == first == {"version": 0}
        assert len(server.call("GET", "/v1/snapshots")["snapshots"]) == 1
        for _ in range(2):
            assert server.call("DELETE", "/v1/snapshots/0", **key) == first
        assert server.call("GET", "/v1/snapshots")["snapshots"] == []


def test_a_repeat_of_asynchronous_work_gets_the_first_id_unless_that_failed(own):
    keyed = {"headers": ASYNC | {"idempotency-key": "k"}, "status": 202}
    failed = restore(own, "old", "e", 1, **keyed)
    assert finished(own, failed)["state"] == "failed"
    create(own, "e", t={"dim": 1})
    for send in (
        lambda: restore(own, "old", "e", 1, **keyed),
        lambda: import_csv(own, "e", "u", "1,2\n", **keyed),
        lambda: own.call("POST", "/v1/snapshots", **keyed),
    ):
        first = send()
        assert send() == first
        assert finished(own, first)["state"] == "succeeded"
        assert send() == first
    assert own.call("GET", "/v1/engines")["version"] == 3
    assert not list(own.data_dir.glob("scratch/*"))
