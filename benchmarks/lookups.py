"""Lookups over HTTP from 1M rows of 64 float32, beside Redis and a plain FastAPI route."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np

from benchmarks.harness import servers
from benchmarks.harness.data import random_keys, random_rows
from benchmarks.harness.load import http_request, mget_reply_bytes, replay, wrk
from benchmarks.harness.report import beside_redis_and, figure, in_turns, row
from benchmarks.harness.servers import BASELINE, LOAD_CORE, SERVER_CORE, lookup_body, on_core
from tests.support.relay import free_port
from tests.support.server import memory_bytes

COUNT = 1_000_000
PATH = "/v1/engines/bench/lookup"
KEYS = random_keys(COUNT)
READ_KEY, ADMIN_KEY = "r" * 32, "a" * 32
WARM_UP_SECONDS = 15


def draws(size):
    """Row numbers for so many requests that their rows do not fit in any cache."""
    return np.random.default_rng(size).integers(0, COUNT, (min(50_000, COUNT // size), size))


def lookups(size, table="numbers", keys=KEYS, **options):
    return [http_request(PATH, lookup_body(table, keys[d]), **options) for d in draws(size)]


def rate_of(generate, *arguments, **options):
    return lambda: generate(*arguments, **options).rate


def load_numbers(server, rows, **options):
    servers.load_table(server, "bench", "numbers", KEYS, rows, **options)
    servers.settle(server.process.pid)


@contextmanager
def server_with_keys(rows):
    env = {"EMBED_READ_KEYS": READ_KEY, "EMBED_ADMIN_KEYS": ADMIN_KEY}
    with servers.embed_server(env=env) as server:
        server.http.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        load_numbers(server, rows)
        yield server


def bytes_of_a_row(server, rows):
    before = server.memory()
    load_numbers(server, rows)
    # The server tidies after a snapshot, and otherwise once a minute.
    server.call("DELETE", f"/v1/snapshots/{server.call('POST', '/v1/snapshots')['version']}")
    servers.settle(server.process.pid)
    return (server.memory() - before) / COUNT


def beside_redis(server, keyed, redis, baseline, rows):
    names = [b"%d" % key for key in KEYS.tolist()]
    words = [b"item:%012d" % number for number in range(COUNT)]
    before = memory_bytes(redis.pid)
    servers.load_redis(redis.port, names, rows)
    in_redis = (memory_bytes(redis.pid) - before) / COUNT
    servers.load_redis(redis.port, words, rows)
    before = servers.huge_page_bytes(server.process.pid)
    sizes = bytes_of_a_row(server, rows), in_redis, bytes_of_a_row(baseline, rows)
    beside_redis_and(BASELINE, "Memory for a 256-byte row and its key", sizes, "B", "<= 300 B")
    huge = servers.huge_page_bytes(server.process.pid) - before
    (table,) = server.call("GET", "/v1/node")["resources"]
    figure("  rows and index on huge pages", f"{huge / table['bytes']:.0%}")
    for one in (server, baseline):
        servers.load_table(one, "bench", "words", [w.decode() for w in words], rows, key="string")
    servers.settle(server.process.pid, baseline.process.pid)

    def mgets(size, of):
        reply = mget_reply_bytes(size, 256)
        sent = [(servers.resp(b"MGET", *(of[i] for i in d)), reply) for d in draws(size).tolist()]
        return rate_of(replay, redis.port, sent)

    by_word = [lookup_body("words", [words[i].decode() for i in d]) for d in draws(1000).tolist()]
    by_word = [http_request(PATH, body) for body in by_word]
    for work, ours, theirs, *targets in (
        ("1 key", lookups(1), partial(single_gets, redis.port), ">= 0.55x", ">= 2x"),
        ("100 keys", lookups(100), mgets(100, names), ">= 4x", ">= 1.7x"),
        ("1,000 keys", lookups(1000), mgets(1000, names), ">= 8x"),
        ("1,000 string keys", by_word, mgets(1000, words), ">= 3x"),
    ):
        rates = in_turns(rate_of(wrk, server.port, ours), theirs, rate_of(wrk, baseline.port, ours))
        beside_redis_and(BASELINE, f"Lookups of {work}", rates, "/s", *targets)
    for size, target in ((100, ">= 1.5x"), (1000, ">= 4x")):
        rates = in_turns(rate_of(wrk, keyed.port, lookups(size, key=READ_KEY)), mgets(size, names))
        row(f"With an API key, lookups of {size:,} keys", *rates, "/s", target, beside="Redis")


def beside_no_work(server):
    """The most that any answer from uvloop and llhttp's callbacks could reach."""
    port, requests = free_port(), lookups(1)
    command = on_core(SERVER_CORE, sys.executable, "-m", "benchmarks.fixed_reply", port)
    with servers.listening(command, port):
        rates = in_turns(rate_of(wrk, server.port, requests), rate_of(wrk, port, requests))
    row("Lookups of 1 key", *rates, "/s", beside="a fixed reply")


def single_gets(port):
    """Python cannot send single keys as fast as Redis answers them."""
    flags = ["-p", port, "-c", 16, "-n", 200_000, "-r", COUNT, "-q", "MGET", "item:__rand_int__"]
    output = subprocess.check_output(on_core(LOAD_CORE, "redis-benchmark", *flags), text=True)
    return float(re.search(r"([\d.]+) requests per second", output)[1])


def beside_plain_fastapi(server):
    port, drawn = free_port(), [KEYS[d].tolist() for d in draws(100)]
    uvicorn = [sys.executable, "-m", "uvicorn", "benchmarks.plain_fastapi:application"]
    command = on_core(SERVER_CORE, *uvicorn, "--port", port, "--log-level", "error")

    def as_json(path, bodies):
        return [http_request(path, json.dumps(b).encode(), "application/json") for b in bodies]

    ours = as_json(PATH, ({"features": {"numbers": {"keys": keys}}} for keys in drawn))
    theirs = as_json("/lookup", ({"keys": keys} for keys in drawn))
    with servers.listening(command, port):
        rates = in_turns(rate_of(wrk, server.port, ours), rate_of(wrk, port, theirs))
    row("Lookups of 100 keys, JSON", *rates, "/s", ">= 10x", beside="FastAPI")


def cost_of_key(rows):
    """Fresh twins differ in the key alone. So small a cost needs many rounds to show."""
    with server_with_keys(rows) as keyed, servers.embed_server() as keyless:
        load_numbers(keyless, rows)
        rates = in_turns(
            rate_of(wrk, keyed.port, lookups(100, key=READ_KEY)),
            rate_of(wrk, keyless.port, lookups(100)),
            rounds=30,
        )
    row("The cost of the API key, at 100 keys", *rates, "/s", ">= 0.9x", beside="without")


def second_core(rows):
    with servers.embed_server(pinned=False) as both, servers.embed_server() as one:
        for server in (both, one):
            load_numbers(server, rows)
        for size in (100, 20_000):
            requests = lookups(size)
            # Until a server's heaps have settled, page faults decide the rate of large replies.
            for server in (both, one):
                wrk(server.port, requests, WARM_UP_SECONDS)
            rates = in_turns(*(rate_of(wrk, s.port, requests) for s in (both, one)))
            row(f"Lookups of {size:,} keys, on both cores", *rates, "/s", beside="one")


def batching(rows):
    with servers.embed_server() as batched, servers.embed_server("--max-batch-keys", 1) as single:
        for server in (batched, single):
            load_numbers(server, rows, placement="device")
        requests = lookups(100)
        rates = in_turns(*(rate_of(wrk, s.port, requests, 1, 64) for s in (batched, single)))
        row("Device lookups of 100 keys, 64 connections", *rates, "/s", ">= 2x", beside="unbatched")
        compiled = batched.call("GET", "/v1/node")["compilations"]
        wrk(batched.port, [*lookups(1000)[:50], *lookups(7)[:50]], 1, 64)
        later = batched.call("GET", "/v1/node")["compilations"]
        figure("Programs compiled while serving them", str(later - compiled), "0")


def main():
    rows = random_rows(COUNT)
    with servers.embed_server() as server, server_with_keys(rows) as keyed:
        with servers.redis_server() as redis, servers.embed_server(commit=BASELINE) as baseline:
            beside_redis(server, keyed, redis, baseline, rows)
        beside_no_work(server)
        beside_plain_fastapi(server)
    cost_of_key(rows)
    second_core(rows)
    batching(rows)


if __name__ == "__main__":
    main()
