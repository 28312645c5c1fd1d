"""What the HTTP side's own code buys: the server beside itself with one part left to libraries."""

import sys
from functools import partial

from benchmarks import lookups, stalls
from benchmarks.harness import servers
from benchmarks.harness.data import random_rows
from benchmarks.harness.load import http_request, mget_reply_bytes, replay, wrk
from benchmarks.harness.report import figure, in_turns, row

_WITHOUT = {
    "the shortcut": "app.api.connections.shortcut.Shortcut.read_head = lambda *_: None",
    "templates": "app.api.reads.templates.shelves.Shelves.learn = lambda *_: None",
    "keys read in place": (
        "app.api.reads.templates.shelves.Shelves.learn = lambda *_: None; "
        "app.api.bodies.arrays.keys_in_place = lambda *_: None"
    ),
    "scans": (
        "bodies = app.api.bodies; bodies.arrays.keys_in_place = lambda *_: None; "
        "bodies.decoding.WHOLE_BYTES = bodies.encodings.PIECE_BYTES = 1 << 40"
    ),
}


def server_without(part, **options):
    code = f"import app.cli, app.server; {_WITHOUT[part]}; app.cli.main()"
    return servers.embed_server(command=[sys.executable, "-c", code], **options)


def rates():
    rows = random_rows(lookups.COUNT)
    words = [f"item:{number:012}" for number in range(lookups.COUNT)]
    draws = {size: lookups.draws(size).tolist() for size in (100, 1000)}
    by_word = [
        http_request(lookups.PATH, servers.lookup_body("words", [words[at] for at in drawn]))
        for drawn in draws[1000]
    ]
    with servers.redis_server() as redis:
        servers.load_redis(redis.port, [word.encode() for word in words], rows)

        def mgets(size):
            commands = (
                servers.resp(b"MGET", *(words[at].encode() for at in d)) for d in draws[size]
            )
            sent = [(command, mget_reply_bytes(size, 256)) for command in commands]
            return lookups.rate_of(replay, redis.port, sent)

        cases = (
            ("1 key", lookups.lookups(1), partial(lookups.single_gets, redis.port), ">= 0.55x"),
            ("100 keys", lookups.lookups(100), mgets(100), ">= 4x"),
            ("1,000 string keys", by_word, mgets(1000), ">= 3x"),
        )
        for part in ("the shortcut", "templates", "keys read in place"):
            with server_without(part) as server:
                servers.load_table(server, "bench", "words", words, rows, key="string")
                lookups.load_numbers(server, rows)
                for work, ours, theirs, target in cases:
                    both = in_turns(lookups.rate_of(wrk, server.port, ours), theirs, rounds=3)
                    row(f"Without {part}, {work}", *both, "/s", target, beside="Redis")


def waits():
    figure("Without scans", "")
    with server_without("scans", pinned=False) as server:
        server.call("PUT", "/v1/engines/heavy", {"tables": stalls.TABLES})
        heavy = next(stalls.accepted_bodies())
        with stalls.probing(server, heavy.name):
            stalls.send(server, heavy)


if __name__ == "__main__":
    rates()
    waits()
