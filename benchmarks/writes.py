"""Durable writes, and lookups beside them. Parts: commits, sharing, beside."""

import statistics
import sys
from functools import partial

from redis import Redis

from benchmarks.harness import servers
from benchmarks.harness.data import draws, random_keys, random_rows
from benchmarks.harness.load import http_request, replay, wrk
from benchmarks.harness.report import beside_redis_and, figure, in_turns, row
from benchmarks.harness.servers import lookup_body, upsert_body
from benchmarks.harness.writer import writing
from tests.support.server import wait_until

UPDATE, LOOKUP = "/v1/engines/bench/update", "/v1/engines/bench/lookup"
VALUES = random_rows(1000)


def upserts(keys, size=1000, count=200):
    bodies = (upsert_body("t", some, VALUES[:size]) for some in draws(keys, size, count))
    return [http_request(UPDATE, body) for body in bodies]


def lookups(keys):
    return [http_request(LOOKUP, lookup_body("t", some)) for some in draws(keys, 100, 10_000)]


def wait_for_rewrite(port):
    """Redis rewrites its log in a child process, which `settle` does not see."""
    with Redis("127.0.0.1", port) as client:
        wait_until(lambda: not client.info()["aof_rewrite_in_progress"], "Redis's log rewrite")


def commits():
    keys, rows = random_keys(1_000_000), random_rows(1_000_000)
    durable = "--appendonly", "yes", "--appendfsync", "always"
    with (
        servers.embed_server() as server,
        servers.redis_server(*durable) as redis,
        servers.embed_server(commit=servers.BASELINE) as before,
    ):
        for one in (server, before):
            servers.load_table(one, "bench", "t", keys, rows)
        servers.load_redis(redis.port, [b"%d" % key for key in keys.tolist()], rows)
        ours = [(request, None) for request in upserts(keys)]
        theirs = [
            (servers.resp(b"MSET", *words), len(b"+OK\r\n"))
            for some in draws(keys, 1000, 200).tolist()
            for words in [
                [w for k, v in zip(some, VALUES, strict=True) for w in (b"%d" % k, v.tobytes())]
            ]
        ]

        def rate(port, requests):
            # A round spans a whole cycle of snapshot and collection, or of log rewrite.
            wait_for_rewrite(redis.port)
            servers.settle(server.process.pid, redis.pid, before.process.pid)
            return replay(port, requests, seconds=10, connections=1).rate

        loads = (server.port, ours), (redis.port, theirs), (before.port, ours)
        rates = in_turns(*(partial(rate, *load) for load in loads), rounds=3)
        work = "Durable upserts of 1,000 rows, one client"
        beside_redis_and(servers.BASELINE, work, rates, "/s", ">= 1.5x")


def sharing():
    keys, rows = random_keys(1_000_000), random_rows(1_000_000)
    with servers.embed_server() as server:
        servers.load_table(server, "bench", "t", keys, rows)
        servers.settle(server.process.pid)
        requests = upserts(keys, 1, 20_000)
        rates = in_turns(*(lambda n=n: wrk(server.port, requests, 1, n).rate for n in (16, 1)))
        row("Durable one-row writes from 16 clients", *rates, "/s", ">= 3x", beside="one")


def beside():
    keys, rows = random_keys(5_000_000), random_rows(5_000_000)
    with servers.embed_server(pinned=False) as server:
        servers.load_table(server, "bench", "t", keys, rows)
        # Sets off the snapshot that would otherwise fall due in the middle.
        again = http_request(UPDATE, upsert_body("t", keys[:50_000], rows[:50_000]))
        while not server.call("GET", "/v1/snapshots")["snapshots"]:
            replay(server.port, [(again, None)], 0.1, connections=1)
        requests = lookups(keys)
        for size in (1000, 1):
            alone, together, rates = [], [], []
            for _ in range(5):
                servers.settle(server.process.pid)
                alone.append(wrk(server.port, requests, 2))
                with writing(server.port, upserts(keys, size)) as seconds:
                    together.append(wrk(server.port, requests, 2))
                rates.append(len(seconds) / sum(seconds))
            for work, field, unit, target in (
                (f"Lookups of 100 keys, a client writing {size:,} rows", "rate", "/s", ">= 0.7x"),
                ("  their p99", "p99_ms", "ms", ""),
            ):
                loads = ([getattr(load, field) for load in some] for some in (together, alone))
                row(work, *map(statistics.median, loads), unit, target, beside="alone")
            figure("  the writes", f"{statistics.median(rates):,.0f} /s")


def main():
    for part in (commits, sharing, beside):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()


if __name__ == "__main__":
    main()
