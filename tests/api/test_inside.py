"""`keys` and `stats`."""

import json
import socket
from contextlib import ExitStack

import numpy as np
import pytest

from tests.api.support import meanwhile, random_rows, refused
from tests.support.server import wait_until

AWKWARD = ["", "<b>x</b>", 'a"b\\c', "new\nline\r", "\x00\x1f\x7f", "a,b", "é\x85\u2028\u2029ÿ😀"]


def get(engine, route, **parameters):
    path = f"/v1/engines/{engine.name}/tables/t/{route}"
    return engine.api.server.http.get(path, params=parameters)


def keys_of(engine, **parameters):
    reply = get(engine, "keys", **parameters)
    assert reply.status_code == 200, reply.text
    keys = [json.loads(line) for line in reply.text.splitlines()]
    assert len(keys) == len(set(keys)) == int(reply.headers["embed-keys"])
    return keys, int(reply.headers["embed-version"])


def stats_of(engine, **parameters):
    reply = get(engine, "stats", **parameters)
    assert reply.status_code == 200, reply.text
    return reply.json()


@pytest.mark.parametrize(
    ("key", "keys"),
    [("int64", [-(2**63), -1, 0, 2**53 + 1]), ("uint64", [0, 2**64 - 1]), ("string", AWKWARD)],
)
def test_every_key_is_listed_exactly(plain, key, keys):
    engine = plain.create(t={"dim": 1, "key": key})
    gone = "gone" if key == "string" else 5
    engine.upsert([gone, *keys], np.ones((len(keys) + 1, 1), np.float32))
    engine.delete([gone])
    version = engine.describe()["version"]
    for parameters in ({}, {"sample": 100}, {"min_version": version}):
        listed, at = keys_of(engine, **parameters)
        assert sorted(listed) == sorted(map(str, keys))
        assert at == version
    assert get(engine, "keys").headers["embed-key"] == key


def test_an_index_table_has_all_its_keys_and_no_ages(placed):
    engine = placed.create_t()
    assert keys_of(engine)[0] == ["0", "1", "2", "3"]
    assert len(keys_of(engine, sample=3)[0]) == 3
    stats = stats_of(engine)
    assert (stats["rows"], stats["sampled"], stats["age_seconds"]) == (4, 4, None)
    assert stats["norm"]["max"] == pytest.approx(np.hypot(7, 8))


def test_an_empty_table(placed):
    engine = placed.create(t={"dim": 2})
    for _ in ("new", "emptied"):
        assert keys_of(engine)[0] == keys_of(engine, sample=5)[0] == []
        stats = stats_of(engine)
        assert stats.pop("version") >= engine.describe()["version"]
        nothing = {"rows": 0, "sampled": 0, "zero_rows": 0, "norm": None, "age_seconds": None}
        assert stats == {"engine": engine.name, **nothing}
        engine.upsert([1], [[1, 2]])
        engine.delete([1])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_norms_are_those_of_the_rows_that_a_lookup_gives(placed, placement, random, dtype):
    # Wide rows are read in several pieces, but a device would have to compile for them.
    dim = 1200 if placement == "host" else 8
    engine, keys = placed.create(t={"dim": dim, "dtype": dtype}), np.arange(1000)
    rows = random_rows(random, 1000, dim) * random.lognormal(size=(1000, 1)).astype(np.float32)
    rows[:7] = 0
    engine.upsert(keys, rows)
    norms = np.linalg.norm(np.asarray(engine.rows(keys), np.float64), axis=1)
    stats = stats_of(engine)
    assert (stats["rows"], stats["sampled"], stats["zero_rows"]) == (1000, 1000, 7)
    expected = np.percentile(norms, [0, 1, 50, 99, 100])
    assert list(stats["norm"]) == ["min", "p01", "p50", "p99", "max"]
    np.testing.assert_allclose(list(stats["norm"].values()), expected, rtol=1e-6)
    assert stats_of(engine, sample=10)["sampled"] == 10


def test_a_norm_neither_overflows_nor_underflows(placed):
    engine = placed.create(t={"dim": 2})
    engine.upsert([1, 2], [[3e38, 3e38], [3e-30, 4e-30]])
    stats = stats_of(engine)
    assert stats["zero_rows"] == 0
    np.testing.assert_allclose(stats["norm"]["min"], 5e-30, rtol=1e-6)
    np.testing.assert_allclose(stats["norm"]["max"], 3e38 * 2**0.5, rtol=1e-6)


def test_a_write_makes_a_row_young_again(plain):
    engine = plain.create(t={"dim": 1})
    engine.upsert([1, 2], [[1], [2]])
    before = stats_of(engine)["age_seconds"]
    assert 0 < before["min"] == before["max"] < 300
    engine.upsert([1], [[3]])
    after = stats_of(engine)["age_seconds"]
    assert after["max"] - after["min"] >= before["max"]


def test_a_long_list_is_of_one_version_while_keys_come_and_go(placed):
    engine, count = placed.create(t={"dim": 1, "key": "string"}), 60_000
    name = "a key that is long enough for the list to spill: {}".format
    first = engine.upsert(list(map(name, range(count))), np.ones((count, 1), np.float32))["version"]
    moved = 0

    def move_the_window():
        nonlocal moved
        # The new key takes the slot of one that the list has yet to reach.
        upsert = {"t": {"keys": [name(-1 - moved)], "values": [[1]]}}
        engine.update(delete={"t": {"keys": [name(count - 1 - moved)]}}, upsert=upsert)
        moved += 1

    with meanwhile(move_the_window, threads=1, pause_seconds=0):
        lists = [keys_of(engine) for _ in range(3)]
    for keys, version in lists:
        assert set(keys) == set(map(name, range(first - version, count + first - version)))


@pytest.mark.parametrize("route", ["keys", "stats"])
def test_a_sample_ends_when_its_caller_leaves(plain, server, route):
    engine = plain.create(t={"dim": 1, "key": "index", "rows": 2**20})
    ended_early = f'/{route}",status="499"'
    request = f"GET {engine.path}/tables/t/{route}?sample={2**20} HTTP/1.1\r\nHost: localhost"
    with ExitStack() as callers:
        for _ in range(20):  # More than there are threads.
            caller = callers.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            caller.sendall(f"{request}\r\n\r\n".encode())
        server.http.get("/livez")
    wait_until(lambda: ended_early in server.http.get("/metrics").text, "their end", 30)


@pytest.mark.parametrize("route", ["keys", "stats"])
def test_refusals(plain, route):
    engine = plain.create(t={"dim": 1, "key": "index", "rows": 2**20 + 1})
    for parameters, *expected in (
        ({"sample": 0}, 422, "invalid_field", "sample"),
        ({"sample": "many"}, 422, "invalid_field", "sample"),
        ({"samples": 5}, 422, "unknown_field", "samples"),
        ({"sample": 2**70}, 413, "too_many_keys", "sample"),
    ):
        reply = get(engine, route, **parameters)
        error = reply.json()["error"]
        assert [reply.status_code, error["code"], error["field"]] == expected
    with refused(404, "table_not_found"):
        plain.call("GET", f"/v1/engines/{engine.name}/tables/other/{route}")
    with refused(503, "behind"):
        plain.call("GET", f"/v1/engines/{engine.name}/tables/t/{route}?min_version={2**62}")
