"""What hand-written code buys: the server with one part left to libraries."""

import sys
from functools import partial

import msgspec

from benchmarks import lookups, stalls
from benchmarks.harness import servers
from benchmarks.harness.data import random_rows
from benchmarks.harness.load import mget_reply_bytes, replay, wrk
from benchmarks.harness.report import in_turns, row, timed


def server_without(part, **options):
    return servers.embed_server(
        command=[sys.executable, "-m", "benchmarks.without", part], **options
    )


def rates():
    rows = random_rows(lookups.COUNT)
    words = [b"item:%012d" % number for number in range(lookups.COUNT)]
    with servers.redis_server() as redis:
        servers.load_redis(redis.port, words, rows)

        reply, drawn = mget_reply_bytes(100, 256), lookups.draws(100).tolist()
        mgets = [(servers.resp(b"MGET", *(words[at] for at in some)), reply) for some in drawn]
        cases = (
            ("1 key", lookups.lookups(1), partial(lookups.single_gets, redis.port), ">= 0.55x"),
            ("100 keys", lookups.lookups(100), lookups.rate_of(replay, redis.port, mgets), ">= 4x"),
        )
        for part in ("the shortcut", "templates"):
            with server_without(part) as server:
                lookups.load_numbers(server, rows)
                for work, ours, theirs, target in cases:
                    both = in_turns(lookups.rate_of(wrk, server.port, ours), theirs)
                    row(f"Without {part}, {work}", *both, "/s", target, beside="Redis")


def waits():
    with server_without("scans", pinned=False) as server:
        server.call("PUT", "/v1/engines/heavy", {"tables": stalls.TABLES})
        with stalls.probing(server, "Without scans, beside the refused bodies"):
            for heavy in stalls.refused_bodies():
                stalls.send(server, heavy._replace(status=4))


def large_step():
    """Its change holds the rows and their two moments: 346 MB."""
    adam = {"dim": 64, "optimizer": {"type": "adam", "learning_rate": 0.1}}
    part = {"t": {"keys": list(range(450_000)), "values": [[1] * 64] * 450_000}}
    heavy = stalls.Heavy("", 200, msgspec.json.encode({"gradients": part}))
    with (
        server_without("own packing", pinned=False) as without,
        servers.embed_server(pinned=False) as whole,
    ):
        for _ in range(5):
            for name, server in (("Without", without), ("With", whole)):
                server.call("PUT", "/v1/engines/heavy", {"tables": {"t": adam}})
                servers.settle(without.process.pid, whole.process.pid)
                with stalls.probing(server, f"{name} own packing, beside a step of 450k rows"):
                    stalls.send(server, heavy)


def long_key():
    keys = [f"k{key:040}" for key in range(1_000_000)] + ["x" * 2000]
    body = msgspec.json.encode({"features": {"words": {"keys": keys}}})
    heavy = stalls.Heavy("", 413, body, path="/v1/engines/heavy/lookup")
    with server_without("keys read in place") as without, servers.embed_server() as whole:
        for server in (without, whole):
            server.call("PUT", "/v1/engines/heavy", {"tables": stalls.TABLES})
        sends = (partial(timed, partial(stalls.send, one, heavy)) for one in (without, whole))
        both = (1000 * seconds for seconds in in_turns(*sends))
    row("Without keys read in place, a long key after 1M", *both, "ms", "< 100 ms", beside="with")


if __name__ == "__main__":
    rates()
    waits()
    large_step()
    long_key()
