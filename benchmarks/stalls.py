"""How long a small write and a small lookup wait beside a heavy request, or heavy upkeep.

`python -m benchmarks.stalls [WORD...]` keeps to the rows that have one of the words.
"""

import secrets
import socket
import sqlite3
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from app.store.journal.replies import Idempotency, Reply
from benchmarks.harness import servers
from benchmarks.harness.data import random_keys, random_rows
from benchmarks.harness.load import http_request
from benchmarks.harness.report import figure
from benchmarks.harness.writer import writing
from tests.support.server import wait_until

BODY_BYTES = (64 << 20) - 4096
MOST_KEYS = 1 << 20
PROBES_A_SECOND = 200
SGD = {"type": "sgd", "learning_rate": 0.1}
TABLES = {"wide": {"dim": 64, "optimizer": SGD}, "words": {"dim": 1, "key": "string"}}
JSON, PACKED = "application/json", "application/msgpack"
ANY_KEY = "SELECT 1 FROM replies LIMIT 1"
REPLY = Reply(200, {"engine": "recs", "version": 1 << 20})
UPDATE = "/v1/engines/heavy/update"


class Heavy(NamedTuple):
    name: str
    status: int
    body: bytes
    media_type: str = JSON
    path: str = UPDATE


@contextmanager
def probing(server, name, placement="host"):
    """Prints the slowest one-row write and lookup, each sent by its own process, in the block."""
    key = np.zeros(1, np.int64)
    servers.load_table(server, "probed", "t", key, random_rows(1), placement=placement)
    requests = (
        http_request("/v1/engines/probed/update", servers.upsert_body("t", key, random_rows(1))),
        http_request("/v1/engines/probed/lookup", servers.lookup_body("t", key)),
    )
    with ExitStack() as probes:
        times = [probes.enter_context(writing(server.port, [r], PROBES_A_SECOND)) for r in requests]
        began = time.perf_counter()
        yield
        seconds = time.perf_counter() - began
    write, lookup = (1000 * max(each, default=0) for each in times)
    figure(name, f"write {write:.0f} ms, lookup {lookup:.0f} ms, in {seconds:.1f} s", "< 100 ms")


def filled(start, unit, end=b""):
    return start + unit * ((BODY_BYTES - len(start) - len(end)) // len(unit)) + end


def packed_array(unit, count):
    return msgspec.Raw(b"\xdd" + count.to_bytes(4, "big") + unit * count)


def refused_bodies():
    """None is stored, so that any stall is the decoding's."""
    text, pack = msgspec.json.encode, msgspec.msgpack.encode

    def upsert(encode, table, keys, values):
        return encode({"upsert": {table: {"keys": keys, "values": values}}})

    for encode, media_type, kind in ((text, JSON, "JSON"), (pack, PACKED, "MessagePack")):
        heavy = partial(Heavy, media_type=media_type)
        rows = [*random_rows(50_000).tolist(), [0.5]]
        body = upsert(encode, "wide", list(range(len(rows))), rows)
        yield heavy(f"50k rows, the last short, {kind}", 422, body)
        rows = [[0] * 64] * 450_000 + [[0]]
        body = upsert(encode, "wide", list(range(len(rows))), rows)
        yield heavy(f"450k rows of zeros, the last short, {kind}", 422, body)
        keys = [f"é{key:040}" for key in range(MOST_KEYS)]
        body = upsert(encode, "words", keys, [[0]] * (MOST_KEYS - 1) + [[]])
        yield heavy(f"1M string keys, the last row short, {kind}", 422, body)
        body = encode({"delete": {"wide": {"keys": [*map(str, random_keys(MOST_KEYS - 1)), "x"]}}})
        yield heavy(f"1M decimal keys, the last bad, {kind}", 422, body)
        body = encode({"learning_rates": {f"t{n}": 1 for n in range(4_000_000)}})
        yield heavy(f"4M learning rates, {kind}", 413, body)
        long = "é" * (BODY_BYTES // 2)
        yield heavy(f"One huge key, {kind}", 413, upsert(encode, "words", [long], [[0]]))
        yield heavy(f"One huge name, {kind}", 413, upsert(encode, long, [], []))

    values = b'{"upsert": {"wide": {"keys": [1], "values": '
    yield Heavy("One huge number", 422, filled(values + b"[[0.", b"1", b"]]}}}"))
    yield Heavy("One huge learning rate", 413, filled(b'{"learning_rates":{"t":0.', b"1", b"}}"))
    yield Heavy("One huge row", 422, filled(values + b"[[", b"0,", b"0]]}}}"))
    yield Heavy("Wide junk", 422, filled(values + b"[", b"[[]],", b"0]}}}"))
    yield Heavy("Deep junk", 400, filled(values, b"["))
    yield Heavy("A body cut short", 400, filled(values + b"[", b"[0],"))
    yield Heavy("One member, millions of times", 413, filled(b"{", b'"delete":{},', b'"a":0}'))
    yield Heavy(
        "A member repeated at the end",
        422,
        filled(values + b"[", b"0,", b'0]},"wide":{"keys":[],"values":[]}}}'),
    )
    body = upsert(pack, "wide", [1], packed_array(b"\x90", BODY_BYTES))
    yield Heavy("Wide junk, MessagePack", 422, body, PACKED)
    body = upsert(pack, "wide", [1], b"\xa4" * BODY_BYTES)
    yield Heavy("One huge bin", 422, body, PACKED)

    body = text({"features": {"words": {"keys": keys, "lengths": [1] * (MOST_KEYS - 1)}}})
    yield Heavy("A lookup of 1M bags, one short", 422, body, path="/v1/engines/heavy/lookup")
    data = [[key] for key in random_keys(MOST_KEYS - 1).tolist()] + [[0.5]]
    tensor = {"name": "wide", "datatype": "INT64", "shape": [MOST_KEYS, 1], "data": data}
    body = text({"inputs": [tensor]})
    yield Heavy("1M nested keys to /v2, the last bad", 422, body, path="/v2/models/heavy/infer")


def accepted_bodies():
    """Writes are committed in turn, so a small one also waits while these rows are stored."""
    keys, rows = random_keys(50_000), random_rows(50_000)
    part = {"wide": {"keys": keys.tolist(), "values": rows.tolist()}}
    yield Heavy("An upsert of 50k rows, 62 MiB of JSON", 200, msgspec.json.encode({"upsert": part}))
    yield Heavy("  as gradients", 200, msgspec.json.encode({"gradients": part}))
    yield Heavy(
        "  packed, with nothing to decode", 200, servers.upsert_body("wide", keys, rows), PACKED
    )
    part = {"wide": {"keys": [7] * len(keys), "values": part["wide"]["values"]}}
    yield Heavy(
        "  all to one key, with little to store", 200, msgspec.json.encode({"upsert": part})
    )
    part = {"wide": {"keys": list(range(450_000)), "values": [[0] * 64] * 450_000}}
    yield Heavy("An upsert of 450k rows of zeros", 200, msgspec.json.encode({"upsert": part}))
    words = [f"k{key:040}" for key in range(MOST_KEYS)]
    part = {"words": {"keys": words, "values": [[0]] * MOST_KEYS}}
    yield Heavy("An upsert of 1M new string keys", 200, msgspec.json.encode({"upsert": part}))


def send(server, heavy):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(http_request(heavy.path, heavy.body, heavy.media_type))
        reply = connection.recv(4096)
    assert reply.startswith(b"HTTP/1.1 %d" % heavy.status), (heavy.name, reply)


def heavy_bodies(words):
    with servers.embed_server(pinned=False) as server:
        server.call("PUT", "/v1/engines/heavy", {"tables": TABLES})
        for bodies in (refused_bodies, accepted_bodies):
            for heavy in bodies():
                if not words or any(word in heavy.name for word in words):
                    with probing(server, heavy.name):
                        send(server, heavy)


def expiring_keys(count=3_000_000):
    """An hour's idempotency keys are put in the journal, already expired."""
    with servers.embed_server("--snapshot-interval", 8, pinned=False) as server:
        server.stop()
        path, then = server.data_dir / "journal.sqlite", time.time() - 3 * 3600
        with closing(sqlite3.connect(path)) as journal:
            with journal:
                journal.execute("PRAGMA cache_size = -2000000")
                for _ in range(count):
                    key = Idempotency(secrets.token_hex(32), secrets.token_hex(32))
                    key.remember(lambda text, *row: journal.execute(text, row), REPLY, then)
            began = time.perf_counter()
            server.start()
            figure(
                f"A start with {count:,} idempotency keys", f"{time.perf_counter() - began:.1f} s"
            )
            with probing(server, "Those keys expire"):
                wait_until(lambda: not journal.execute(ANY_KEY).fetchall(), "expiry", 1800)


def main(words=()):
    heavy_bodies(words)
    if not words or "expire" in words:
        expiring_keys()


if __name__ == "__main__":
    main(sys.argv[1:])
