"""Filtered search beside faiss, scores beside redis-py, and what admission keeps.

`python -m benchmarks.retrieval PART` runs one of `filters`, `scores` and `admission`.
"""

import os
import sys
from functools import partial

import numpy as np
from tpu_embedding_client import Client

from benchmarks.harness import servers
from benchmarks.harness.apart import apart
from benchmarks.harness.data import draws, in_rotation, random_keys, random_rows
from benchmarks.harness.report import figure, in_turns, median_seconds, row

SIZES = (1_000_000, 10_000_000)
SHARES = (0.5, 0.01)
# One small filter, repeated, would have its rows served from the cache.
FILTERS = 8
CANDIDATES = 500
ZIPF_DRAWS, ZIPF_BATCH = 10_000_000, 4096


def members(rows, share):
    chance = np.random.default_rng(1)
    return [np.flatnonzero(chance.random(rows) < share) for _ in range(FILTERS)]


def filtered_faiss(rows):
    import faiss

    index, queries, cases = faiss.IndexFlatIP(64), random_rows(64, seed=1), {}
    index.add(random_rows(rows))

    def bitmap(ids):
        marks = np.zeros(rows, np.bool_)
        marks[ids] = True
        return faiss.IDSelectorBitmap(np.packbits(marks, bitorder="little"))

    def search(count, selector):
        index.search(queries[:count], 10, params=faiss.SearchParameters(sel=selector))

    for share in SHARES:
        for name, make in (("bitmap", bitmap), ("array", faiss.IDSelectorArray)):
            selectors = [[make(ids)] for ids in members(rows, share)]
            for count in (1, 8):
                cases[f"{share} {count} {name}"] = in_rotation(partial(search, count), selectors)
    return cases


def filtered_engine(rows, placement):
    from benchmarks.kernels import Engine
    from tpu.engine.search import Search, search

    engine, keys, queries, cases = Engine(), random_keys(rows), random_rows(64, seed=1), {}
    table = engine.table("t", keys, placement=placement)

    def find(count, within):
        search(engine.catalog, "e", lambda _: Search(table, queries[:count], 10, "dot", (), within))

    for share in SHARES:
        filters = [
            [[engine.table(f"{share}-{at}", keys[ids], dim=1, placement="host")]]
            for at, ids in enumerate(members(rows, share))
        ]
        for count in (1, 8):
            cases[f"{share} {count}"] = in_rotation(partial(find, count), filters)
        for within in filters:
            find(1, *within)
    return cases


def filters():
    """No HTTP: each contender has its own process and all the cores."""
    for rows in SIZES:
        with apart(filtered_faiss, rows) as faiss:
            for placement in ("host", "device"):
                with apart(filtered_engine, rows, placement) as ours:
                    compare_filters(ours, faiss, f"{rows // 10**6}M, {placement}")


def compare_filters(ours, faiss, table):
    for share in SHARES:
        for count in (1, 8):
            case = f"{share} {count}"
            timers = ours(case), faiss(f"{case} bitmap"), faiss(f"{case} array")
            rate, *peers = (1 / seconds for seconds in in_turns(*timers, rounds=3))
            work = f"Top 10 for {count} within {share:.0%} of {table}"
            row(work, rate, peers[0], "/s", ">= 1.5x", beside="faiss bitmap")
            row("  the same", rate, peers[1], "/s", ">= 1.5x", beside="faiss array")


def scores():
    for rows in SIZES:
        with servers.embed_server() as server, servers.redis_server() as redis:
            keys, values = random_keys(rows), random_rows(rows)
            servers.load_table(server, "e", "t", keys, values, placement="host")
            servers.load_redis(redis.port, [b"%d" % key for key in keys.tolist()], values)
            del values
            servers.settle(server.process.pid)
            with servers.on_load_core():
                compare_scores(server, redis.port, keys)


def compare_scores(server, redis_port, keys):
    import redis

    vector = random_rows(1, seed=1)[0]
    with Client(server.url) as client, redis.Redis(port=redis_port) as peer:

        def ours(candidates):
            return client.score("e", "t", vector, candidates=candidates).scores[0]

        def theirs(candidates):
            rows = np.frombuffer(b"".join(peer.mget(candidates.tolist())), np.float32)
            return rows.reshape(len(candidates), -1) @ vector

        for size in (20, CANDIDATES, 10_000):
            batches = [[batch] for batch in draws(keys, size, 2_000_000 // size)]
            np.testing.assert_allclose(ours(*batches[0]), theirs(*batches[0]), atol=1e-5)
            timers = [partial(median_seconds, in_rotation(way, batches)) for way in (ours, theirs)]
            work = f"Scoring {size:,} candidates of {len(keys) // 10**6}M"
            target = ">= 10x" if size == CANDIDATES else ""
            row(work, *(1 / each for each in in_turns(*timers)), "/s", target, beside="redis-py")


def admission():
    """Each batch is looked up, and then stepped, as in training."""
    spec = {"dim": 64, "optimizer": {"type": "sgd", "learning_rate": 0.1}}
    gradient = random_rows(ZIPF_BATCH)
    with servers.embed_server(pinned=False) as server, Client(server.url) as client:
        for exponent in (1.1, 1.3):
            keys = np.random.default_rng(0).zipf(exponent, ZIPF_DRAWS)
            batches = np.split(keys, range(ZIPF_BATCH, ZIPF_DRAWS, ZIPF_BATCH))
            for chance in (1, 0.1):
                client.create_engine("e", {"t": spec | {"admit_probability": chance}})
                missing = 0
                for batch in batches:
                    missing += len(client.lookup_features("e", {"t": batch}).missing["t"])
                    client.update("e", gradients={"t": (batch, gradient[: len(batch)])})
                kept = client.get_engine("e").tables["t"].rows
                found = f"{kept:,} rows; {1 - missing / ZIPF_DRAWS:.1%} of keys found one"
                figure(f"Zipf {exponent}, admit_probability {chance}", found)
                client.delete_engine("e")


if __name__ == "__main__":
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    for part in sys.argv[1:] or ("filters", "scores", "admission"):
        {"filters": filters, "scores": scores, "admission": admission}[part]()
