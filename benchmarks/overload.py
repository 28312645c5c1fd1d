"""A server with ten times the connections that saturate it, and input past each limit."""

import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np

from benchmarks.harness import servers
from benchmarks.harness.data import random_rows
from benchmarks.harness.load import http_request, wrk
from benchmarks.harness.report import figure, row
from benchmarks.lookups import COUNT, KEYS, PATH, lookups

SATURATING = 64
# The default of --max-queued-requests.
PLACES = 512


def flood(server, placement, seconds):
    requests = lookups(100, table=placement)

    def unhurried_rates():
        servers.settle(server.process.pid)
        return [[wrk(server.port, requests, 1, n).rate for n in (16, SATURATING)] for _ in range(5)]

    before = unhurried_rates()
    probes, memory = [], []
    with ThreadPoolExecutor() as threads:
        flooding = threads.submit(
            wrk, server.port, requests, seconds, 10 * SATURATING, may_refuse=True
        )
        while not flooding.done():
            began = time.perf_counter()
            # A new connection each time, as the kubelet makes.
            server.http.get("/readyz", headers={"Connection": "close"}).raise_for_status()
            probes.append(time.perf_counter() - began)
            memory.append(server.memory() / 2**20)
            time.sleep(0.25)
    load = flooding.result()
    # The machine's speed drifts, so the peak is measured on both sides of the flood.
    peak = max(map(statistics.median, zip(*before, *unhurried_rates(), strict=True)))
    row(
        f"{10 * SATURATING} connections for {seconds} s, {placement}",
        load.rate,
        peak,
        "/s",
        ">= 0.8x",
        beside="peak",
    )
    figure("  refused with 429", f"{load.refused:,}", "some")
    figure("  the slowest probe", f"{1000 * max(probes):.0f} ms", "< 1 s")
    figure(
        "  memory, a quarter in and at the end",
        f"{memory[len(memory) // 4]:.0f} and {memory[-1]:.0f} MiB",
        "flat",
    )
    within = wrk(server.port, requests, 5, PLACES, may_refuse=True)
    figure(f"  refused at {PLACES} connections", f"{within.refused:,}", "0")


def past_limits(server):
    """Times from the last byte sent to the 413."""
    pack, many = msgspec.msgpack.encode, 2**20 + 1
    feature = {"table": "host", "keys": [1]}

    def lookup(features, as_json=False):
        if as_json:
            return http_request(PATH, msgspec.json.encode({"features": features}), "text/json")
        return http_request(PATH, pack({"features": features}))

    def update(encode, **parts):
        media_type = "application/msgpack" if encode is pack else "application/json"
        return http_request(PATH.replace("lookup", "update"), encode(parts), media_type)

    text, keys = msgspec.json.encode, KEYS.tolist() * 2
    search = pack({"table": "host", "vectors": [[0.0] * 64], "k": 10_001})
    vectors = text({"table": "words", "vectors": [[0.5]] * len(keys)})
    rates = {f"t{n}": 1 for n in range(3_000_000)}
    spread = {f"f{n}": {"table": "host", "keys": keys[:2000]} for n in range(1000)}
    cases = {
        "body": http_request(PATH, b"").replace(b"Length: 0", b"Length: %d" % (2**26 + 1)),
        "keys": lookup({"host": {"keys": np.arange(many).tobytes()}}),
        "keys in JSON": lookup({"host": {"keys": keys}}, as_json=True),
        "string keys in JSON": lookup({"words": {"keys": list(map(str, keys))}}, as_json=True),
        "keys of many features": lookup(spread),
        "keys of many features in JSON": lookup(spread, as_json=True),
        "deleted keys": update(pack, delete={"host": {"keys": keys}}),
        "upserted keys in JSON": update(
            text, upsert={"host": {"values": [[0.5]] * len(keys), "keys": keys}}
        ),
        "bags": lookup({"host": {"keys": [], "lengths": [0] * many}}, as_json=True),
        "features": lookup({f"f{n}": feature for n in range(1_000_000)}, as_json=True),
        "rates": update(pack, learning_rates=rates),
        "rates in JSON": update(text, learning_rates=rates),
        "reply": lookup({"wide": {"keys": np.arange(5000).tobytes()}}),
        "key": lookup({"words": {"keys": ["x" * 10**7]}}),
        "vectors in JSON": http_request(PATH.replace("lookup", "search"), vectors, "text/json"),
        "k": http_request(PATH.replace("lookup", "search"), search),
    }

    def one_try(request):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(request)
            began = time.perf_counter()
            assert connection.recv(1024).startswith(b"HTTP/1.1 413"), request[:200]
            return time.perf_counter() - began

    def refusal_seconds(request):
        return statistics.median(one_try(request) for _ in range(5))

    seconds = {name: refusal_seconds(request) for name, request in cases.items()}
    slowest = max(seconds, key=seconds.get)
    figure(
        f"The slowest of {len(cases)} refusals past a limit",
        f"{1000 * seconds[slowest]:.0f} ms ({slowest})",
        "< 100 ms",
    )
    # The first key is past the limit only as written, in escapes.
    late = ["\x01" * 200, *map(str, keys[:COUNT]), "x" * 2000]
    late_ms = 1000 * refusal_seconds(lookup({"words": {"keys": late}}, as_json=True))
    figure("  a long key after 1M others, in JSON", f"{late_ms:.0f} ms", "< 100 ms")


def main(seconds=60):
    with servers.embed_server("--memory-limit", "1GiB") as server:
        for placement in ("host", "device"):
            servers.load_table(
                server, "bench", placement, KEYS, random_rows(COUNT), placement=placement
            )
        server.call("PUT", "/v1/engines/bench/tables/wide", {"dim": 16_384})
        server.call("PUT", "/v1/engines/bench/tables/words", {"dim": 1, "key": "string"})
        servers.settle(server.process.pid)
        past_limits(server)
        for placement in ("host", "device"):
            flood(server, placement, seconds)


if __name__ == "__main__":
    main()
