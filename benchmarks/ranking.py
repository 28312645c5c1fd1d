"""A ranking model's request over 26 tables and 10M rows, beside pipelined Redis.

One request holds a user with four traits, three pooled histories of up to 50 items, and 200
candidates with 20 features each. Keys follow Zipf's law. Redis gets its best form: each distinct
key once, an MGET for each table in one pipeline, and hiredis. Its caller pools and expands.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import numpy as np
import redis as redis_py
from tpu_embedding_client import Client, Feature

from benchmarks.harness import servers
from benchmarks.harness.data import random_keys, random_rows
from benchmarks.harness.load import http_request, mget_reply_bytes, replay
from benchmarks.harness.report import beside_redis_and, figure, in_turns, row
from benchmarks.harness.writer import writing

TABLES = {
    "user": (3_000_000, 64),
    "item": (2_000_000, 128),
    **{f"trait{n}": (50_000, 16) for n in range(4)},
    **{f"large{n}": (800_000, 64) for n in range(4)},
    **{f"medium{n}": (150_000, 32) for n in range(8)},
    **{f"small{n}": (50_000, 16) for n in range(8)},
}
HISTORIES = ("clicked", "bought", "skipped")
CANDIDATES, ZIPF, REQUESTS = 200, 1.05, 1000
SHARES = 0.1, 0.3, 0.5, 0.7, 0.9
KEYS = {name: random_keys(rows, seed) for seed, (name, (rows, _)) in enumerate(TABLES.items())}
PREFIXES = {name: bytes([number]) for number, name in enumerate(TABLES)}


def make_requests():
    chance = np.random.default_rng(0)
    shares = {rows: np.cumsum(np.arange(1, rows + 1) ** -ZIPF) for rows, _ in TABLES.values()}

    def draw(table, count):
        share = shares[TABLES[table][0]]
        # Popular rows lie scattered, as they would in a real table.
        return KEYS[table][share.searchsorted(chance.random(count) * share[-1]) * 7919 % len(share)]

    def request():
        features = {
            name: {"keys": draw(name, 1 if name.startswith(("user", "trait")) else CANDIDATES)}
            for name in TABLES
        }
        for name in HISTORIES:
            keys = draw("item", chance.integers(1, 51))
            lengths = np.array([len(keys)], np.int32)
            features[name] = {"table": "item", "keys": keys, "lengths": lengths, "combiner": "mean"}
        return features

    return [request() for _ in range(REQUESTS)]


def distinct_keys(features):
    """For each table: its Redis keys, and where each feature's keys stand among them."""
    for table, prefix in PREFIXES.items():
        names = (table, *HISTORIES) if table == "item" else (table,)
        parts = [features[name]["keys"] for name in names]
        keys, places = np.unique(np.concatenate(parts), return_inverse=True)
        cuts = np.cumsum([len(part) for part in parts[:-1]], dtype=int)
        yield table, redis_keys(prefix, keys), zip(names, np.split(places, cuts), strict=True)


def redis_keys(prefix, keys):
    return [prefix + key for key in keys.view("V8").tolist()]


def from_redis(connection, features):
    tables, pipeline = list(distinct_keys(features)), connection.pipeline(transaction=False)
    for _, keys, _ in tables:
        pipeline.mget(keys)
    found = {}
    for (_, keys, places), values in zip(tables, pipeline.execute(), strict=True):
        rows = np.frombuffer(b"".join(values), np.float32).reshape(len(keys), -1)
        for name, place in places:
            found[name] = rows[place].mean(0, keepdims=True) if name in HISTORIES else rows[place]
    return found


def from_server(client, features):
    asked = {name: Feature(**feature) for name, feature in features.items()}
    return client.lookup_features("rank", asked).values


def as_resp(features):
    tables = [(table, keys) for table, keys, _ in distinct_keys(features)]
    reply = sum(mget_reply_bytes(len(keys), 4 * TABLES[table][1]) for table, keys in tables)
    return b"".join(servers.resp(b"MGET", *keys) for _, keys in tables), reply


def as_http(features):
    body = msgspec.msgpack.encode({"features": features}, enc_hook=np.ndarray.tobytes)
    return http_request("/v1/engines/rank/lookup", body), None


def callers(server, redis, requests):
    with Client(server.url) as client, closing(redis_py.Redis("127.0.0.1", redis.port)) as peer:
        for features in requests[:50]:
            ours, theirs = from_server(client, features), from_redis(peer, features)
            assert ours.keys() == theirs.keys()
            for name in ours:
                np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6)
        figure("  both return the same numbers", "yes")

        def cpu_ms(fetch, connection):
            with servers.on_load_core():
                began = time.process_time()
                for features in requests[:300]:
                    fetch(connection, features)
                return (time.process_time() - began) / 300 * 1000

        costs = in_turns(lambda: cpu_ms(from_server, client), lambda: cpu_ms(from_redis, peer))
        row("  the Python caller's CPU for one", *costs, "ms", beside="Redis")


def latency(server, requests, peak):
    values, items = random_rows(100, 128), KEYS["item"]
    bodies = (servers.upsert_body("item", items[n * 100 :][:100], values) for n in range(200))
    writes = [http_request("/v1/engines/rank/update", body) for body in bodies]
    for share in SHARES:
        load = replay(server.port, requests, 3, rate=share * peak)
        row(
            f"  p99 at {share:.0%} of the peak, alone", load.p99_ms, load.p50_ms, "ms", beside="p50"
        )
    servers.unpin(server.process.pid)
    with writing(server.port, writes, rate=50):
        load = replay(server.port, requests, 10, rate=peak / 2)
    row("  p99 at 50%, with a writer", load.p99_ms, load.p50_ms, "ms", beside="p50")
    with writing(server.port, writes, rate=50), ThreadPoolExecutor() as threads:
        snapshot, loads = threads.submit(server.call, "POST", "/v1/snapshots"), []
        while not snapshot.done():
            loads.append(replay(server.port, requests, 1, rate=peak / 2))
        snapshot.result()
    latencies = sorted(each for load in loads for each in load.latencies_ms)
    p50, p99 = statistics.median(latencies), latencies[len(latencies) * 99 // 100]
    row("  p99 at 50%, with a writer and a snapshot", p99, p50, "ms", "<= 4x", beside="p50")
    figure("  that snapshot", f"about {len(loads)} s")


def main():
    requests = make_requests()
    ours, theirs = list(map(as_http, requests)), list(map(as_resp, requests))
    with (
        servers.embed_server() as server,
        servers.redis_server() as redis,
        servers.embed_server(commit=servers.BASELINE) as before,
    ):
        for seed, (name, (count, dim)) in enumerate(TABLES.items()):
            rows = random_rows(count, dim, seed)
            for one in (server, before):
                servers.load_table(one, "rank", name, KEYS[name], rows)
            servers.load_redis(redis.port, redis_keys(PREFIXES[name], KEYS[name]), rows)
        servers.settle(server.process.pid, before.process.pid)
        rates = in_turns(
            lambda: replay(server.port, ours, connections=4).rate,
            lambda: replay(redis.port, theirs, connections=4).rate,
            lambda: replay(before.port, ours, connections=4).rate,
        )
        beside_redis_and(servers.BASELINE, "Ranking requests, one core", rates, "/s", ">= 6x")
        costs = []
        for pid, port, sent in (
            (server.process.pid, server.port, ours),
            (redis.pid, redis.port, theirs),
        ):
            before = servers.cpu_seconds(pid)
            count = len(replay(port, sent, connections=4).latencies_ms)
            costs.append((servers.cpu_seconds(pid) - before) / count * 1000)
        row("  the server's CPU for one", *costs, "ms", beside="Redis")
        callers(server, redis, requests)
        latency(server, ours, rates[0])


if __name__ == "__main__":
    main()
