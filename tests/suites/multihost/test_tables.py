"""Every kind of work on two processes of two devices each, against NumPy."""

import io
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.suites.multihost.tables import (
    ADAGRAD,
    DIM,
    create,
    import_matrix,
    lookup,
    random_rows,
    update,
)
from tests.support.hosts import Hosts
from tests.support.ratings import LEARNED_RMSE, run_example, write_ratings
from tests.support.server import wait_until

MIB = 1 << 20
WORKERS_LIMIT = 512 * MIB
LARGE_BYTES = 1024 * MIB
LARGE = {"key": "index", "dim": 128, "rows": LARGE_BYTES // (4 * 128)}


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    own = {1: ("--memory-limit", WORKERS_LIMIT)}
    with Hosts(tmp_path_factory.mktemp("hosts"), devices=2, own=own) as hosts:
        yield hosts


@pytest.fixture
def server(hosts):
    return hosts.leader


def chips(server):
    return server.call("GET", "/v1/node")["devices"]


def test_process_0_lists_every_chip(server):
    node = server.call("GET", "/v1/node")
    assert (node["process_id"], node["process_count"]) == (0, 2)
    assert [chip["ordinal"] for chip in node["devices"]] == [0, 1, 0, 1]
    assert len({chip["global_id"] for chip in node["devices"] if chip["healthy"]}) == 4
    assert server.http.get("/metrics").text.count("\nembed_chip_healthy{") == 4


def test_a_worker_answers_probes_and_nothing_else(hosts):
    [worker] = hosts.workers
    assert worker.call("GET", "/livez") == worker.call("GET", "/readyz") == {"state": "ready"}
    assert worker.http.get("/metrics").text.count("\nembed_chip_healthy{") == 2
    for method, path in ("GET", "/v1/node"), ("POST", "/v1/engines/e/lookup"), ("PUT", "/livez"):
        error = worker.call(method, path, {}, status=503)["error"]
        assert error["code"] == "not_process_0" and "process 1 of 2" in error["message"]
    assert [each.name for each in worker.data_dir.iterdir()] == ["compiled"]


def test_lookups_and_gradients(server):
    create(server, "trained", optimizer=ADAGRAD)
    rows, gradient = random_rows(1500), random_rows(1500, seed=1)
    update(server, "trained", "upsert", range(1500), rows)
    assert np.array_equal(lookup(server, "trained", range(1500)), rows)
    pooled = lookup(server, "trained", range(30), lengths=[13, 0, 17], combiner="sum")
    np.testing.assert_allclose(pooled, [rows[:13].sum(0), [0] * DIM, rows[13:30].sum(0)], atol=1e-5)

    update(server, "trained", "gradients", range(1500), gradient)
    stepped = rows - 0.1 * gradient / np.sqrt(0.1 + gradient**2)
    np.testing.assert_allclose(lookup(server, "trained", range(1500)), stepped, atol=1e-6)


def test_a_table_grows_under_lookups(server):
    rows = random_rows(40_000)
    before = create(server, "grown")["tables"]["t"]["bytes"]
    update(server, "grown", "upsert", range(100), rows[:100])
    with ThreadPoolExecutor(1) as pool:
        growth = pool.submit(update, server, "grown", "upsert", range(100, 40_000), rows[100:])
        while not growth.done():
            assert np.array_equal(lookup(server, "grown", range(100)), rows[:100])
        growth.result()
    assert server.call("GET", "/v1/engines/grown")["tables"]["t"]["bytes"] > 3 * before
    assert np.array_equal(lookup(server, "grown", range(40_000)), rows)


def test_import_search_export_and_restore(server):
    rows, queries = random_rows(5003), random_rows(3, seed=2)
    import_matrix(server, "imported", rows)
    body = {"table": "t", "vectors": queries.tolist(), "k": 20}
    found = server.call("POST", "/v1/engines/imported/search", body)
    assert found["keys"] == np.argsort(-(queries @ rows.T))[:, :20].tolist()

    version = server.call("POST", "/v1/snapshots")["version"]
    update(server, "imported", "upsert", range(9), random_rows(9, seed=3))
    server.call("POST", "/v1/engines/restored/restore", {"engine": "imported", "version": version})
    exported = server.http.get("/v1/engines/restored/tables/t/export?format=npy").content
    assert np.array_equal(np.load(io.BytesIO(exported)), rows)


def test_filters_scores_and_admission(server):
    rows, queries, path = random_rows(5003), random_rows(3, seed=2), "/v1/engines/filtered"
    import_matrix(server, "filtered", rows)
    body, products = {"table": "t", "vectors": queries.tolist()}, queries @ rows.T
    for step in (2, 100):
        keys = np.arange(0, len(rows), step)
        server.call("PUT", f"{path}/tables/by{step}", {"dim": 1, "placement": "device"})
        upsert = {f"by{step}": {"keys": keys.tolist(), "values": [[0]] * len(keys)}}
        server.call("POST", f"{path}/update", {"upsert": upsert})
        found = server.call("POST", f"{path}/search", body | {"within": [f"by{step}"]})
        assert found["keys"] == keys[np.argsort(-products[:, keys])[:, :10]].tolist()
    scored = server.call("POST", f"{path}/score", body | {"candidates": [keys.tolist()]})
    np.testing.assert_allclose(scored["scores"], products[:, keys], atol=1e-5)

    create(server, "choosy", optimizer=ADAGRAD, admit_probability=0.5)
    update(server, "choosy", "gradients", range(1000), rows[:1000])
    assert 400 < server.call("GET", "/v1/engines/choosy")["tables"]["t"]["rows"] < 600


def test_movielens_trains(server, tmp_path):
    trained = run_example(write_ratings(tmp_path), server.url, "--placement", "device")
    assert trained.rmse < LEARNED_RMSE


def test_the_smallest_memory_limit_binds(server):
    assert {chip["memory_limit_bytes"] for chip in chips(server)} == {WORKERS_LIMIT}
    refused = create(server, "too-large", 507, key="index", rows=5 * WORKERS_LIMIT // (4 * DIM))
    assert refused["error"]["code"] == "memory_limit"


def test_each_process_holds_its_half_and_frees_it(hosts, server):
    before = [process.memory() for process in hosts.processes]
    create(server, "large", **LARGE)
    holding = [process.memory() for process in hosts.processes]
    for earlier, now in zip(before, holding, strict=True):
        assert 0.4 < (now - earlier) / LARGE_BYTES < 0.75
    server.call("DELETE", "/v1/engines/large")
    for process, held in zip(hosts.processes, holding, strict=True):
        wait_until(lambda p=process, h=held: h - p.memory() > 0.4 * LARGE_BYTES, "the memory back")


@pytest.mark.parametrize("short", [0, 1])
def test_a_process_that_cannot_allocate_costs_a_507_and_no_more(hosts, server, short):
    engine, rows = f"kept-{short}", random_rows(10)
    create(server, engine)
    update(server, engine, "upsert", range(10), rows)
    used = chips(server)[0]["memory_used_bytes"]
    process = hosts.processes[short]
    limits = resource.prlimit(process.process.pid, resource.RLIMIT_DATA)
    tight = process.memory("VmData") + 256 * MIB, limits[1]
    resource.prlimit(process.process.pid, resource.RLIMIT_DATA, tight)
    try:
        refused = create(server, "unlucky", 507, **LARGE)
    finally:
        resource.prlimit(process.process.pid, resource.RLIMIT_DATA, limits)
    assert "out of memory" in refused["error"]["message"]
    assert ("On process 1" in refused["error"]["message"]) == (short == 1)
    assert chips(server)[0]["memory_used_bytes"] == used
    server.call("GET", "/v1/engines/unlucky", status=404)
    update(server, engine, "upsert", range(10, 20), rows)
    assert np.array_equal(lookup(server, engine, range(20)), np.concatenate([rows, rows]))
