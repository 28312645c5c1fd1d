"""JSON, string keys and `/v2` beside MessagePack; the clients beside redis-py; search beside faiss.

One call is in flight at a time. The server has one core and the caller the other.
"""

import asyncio
from contextlib import closing
from functools import partial

import msgspec
import numpy as np
import redis as redis_py
import redis.asyncio
from tpu_embedding_client import AsyncClient, Client

from benchmarks.harness import servers
from benchmarks.harness.data import draws, in_rotation, random_keys, random_rows
from benchmarks.harness.load import Connection, http_request
from benchmarks.harness.report import in_turns, median_seconds, row

ROWS, DIM = 200_000, 48
LOOKUP, INFER = "/v1/engines/e/lookup", "/v2/models/e/infer"


def compare(work, ours, theirs, beside, calls=1):
    """Each side takes the number of the call."""
    seconds = in_turns(*(partial(median_seconds, side, 0.1) for side in (ours, theirs)), rounds=3)
    row(work, *(calls / s for s in seconds), "/s", beside=beside)


def names_of(keys):
    return [f"item:{key:x}" for key in keys.tolist()]


def as_json(path, body):
    return http_request(path, msgspec.json.encode(body), "application/json")


def infer_json(keys):
    sent = {"name": "t", "datatype": "INT64", "shape": [len(keys)], "data": keys.tolist()}
    return as_json(INFER, {"inputs": [sent]})


def infer_binary(table, datatype, count, data):
    sent = {"name": table, "datatype": datatype, "shape": [count]}
    sent["parameters"] = {"binary_data_size": len(data)}
    head = msgspec.json.encode({"inputs": [sent], "parameters": {"binary_data_output": True}})
    length = b"\r\nInference-Header-Content-Length: %d\r\n" % len(head)
    return http_request(INFER, head + data, "application/octet-stream").replace(b"\r\n", length, 1)


def framed(names):
    return b"".join(len(name).to_bytes(4, "little") + name.encode() for name in names)


ENCODINGS = {
    "string keys": lambda keys: http_request(LOOKUP, servers.lookup_body("s", names_of(keys))),
    "JSON": lambda keys: as_json(LOOKUP, {"features": {"t": {"keys": keys.tolist()}}}),
    "/v2 JSON": infer_json,
    "/v2 binary": lambda keys: infer_binary("t", "INT64", len(keys), keys.tobytes()),
    "/v2 binary strings": lambda keys: infer_binary(
        "s", "BYTES", len(keys), framed(names_of(keys))
    ),
}


def encodings():
    keys, rows = random_keys(ROWS), random_rows(ROWS, DIM)
    with servers.embed_server() as server, servers.on_load_core():
        servers.load_table(server, "e", "t", keys, rows)
        servers.load_table(server, "e", "s", names_of(keys), rows, key="string")
        servers.settle(server.process.pid)
        connection = Connection(server.port, bytearray(1 << 20))

        def sending(encode, batches):
            return in_rotation(connection.call, [[encode(batch)] for batch in batches])

        with connection.socket:
            for size in (7, 300, 12_000):
                batches = draws(keys, size, 16)
                plain = sending(
                    lambda k: http_request(LOOKUP, servers.lookup_body("t", k)), batches
                )
                for name, encode in ENCODINGS.items():
                    work = f"A lookup of {size:,} keys, {name}"
                    compare(work, sending(encode, batches), plain, "MessagePack")


def clients():
    keys, rows = random_keys(ROWS), random_rows(ROWS, DIM)
    with (
        servers.embed_server() as server,
        servers.redis_server("--appendonly", "yes", "--appendfsync", "always") as redis,
        servers.on_load_core(),
    ):
        servers.load_table(server, "e", "t", keys, rows)
        servers.load_redis(redis.port, [b"%d" % key for key in keys], rows)
        servers.settle(server.process.pid, redis.pid)
        _awaiting(server.url, redis.port, keys)
        _blocking(server.url, redis.port, keys, rows)


def _matrix(values):
    return np.frombuffer(b"".join(values), np.float32).reshape(-1, DIM)


def _blocking(url, port, keys, rows):
    with Client(url) as client, closing(redis_py.Redis("127.0.0.1", port)) as peer:
        lookups = partial(client.lookup, "e", "t"), lambda some: _matrix(peer.mget(some.tolist()))
        np.testing.assert_array_equal(*(lookup(keys[:9]) for lookup in lookups))
        for size in (1, 100, 12_000):
            batches = draws(keys, size, 64)[:, np.newaxis]
            sides = (in_rotation(lookup, batches) for lookup in lookups)
            compare(f"Client, a lookup of {size:,}", *sides, "redis-py")

        def mset(some, values):
            packed = values.view(f"V{4 * DIM}").ravel().tolist()
            peer.mset(dict(zip(some.tolist(), packed, strict=True)))

        for size in (7, 3000):
            batches = [(keys[at:][:size], rows[:size]) for at in range(0, 16 * size, size)]
            sides = (in_rotation(f, batches) for f in (partial(client.upsert, "e", "t"), mset))
            compare(f"Client, a durable upsert of {size:,}", *sides, "redis-py")


def _awaiting(url, port, keys):
    client, peer = AsyncClient(url), redis.asyncio.Redis(host="127.0.0.1", port=port)

    async def mget(some):
        return _matrix(await peer.mget(some.tolist()))

    async def in_tasks(lookup, batches):
        async def one_by_one(own):
            for some in own:
                await lookup(some)

        await asyncio.gather(*map(one_by_one, batches))

    with asyncio.Runner() as runner:

        def running(lookup, batches):
            return lambda call: runner.run(in_tasks(lookup, batches[call % len(batches)]))

        for size, tasks, calls in ((1, 1, 20), (100, 1, 20), (100, 16, 4), (12_000, 1, 1)):
            batches = draws(keys, size, 8 * tasks * calls).reshape(8, tasks, calls, size)
            sides = (running(f, batches) for f in (partial(client.lookup, "e", "t"), mget))
            work = f"AsyncClient, a lookup of {size:,}, {tasks} task(s)"
            compare(work, *sides, "redis-py", tasks * calls)
        runner.run(client.aclose())
        runner.run(peer.aclose())


def search():
    """Ours is timed through the client, and faiss in this process. Each has one core."""
    import faiss

    faiss.omp_set_num_threads(1)
    with servers.embed_server() as server, Client(server.url) as client, servers.on_load_core():
        tables = {count: random_rows(count, DIM) for count in (3000, 300_000)}
        for count, rows in tables.items():
            servers.load_table(server, "e", f"t{count}", random_keys(count), rows)
        servers.settle(server.process.pid)
        for count, rows in tables.items():
            for metric in ("dot", "cosine"):
                index = faiss.IndexFlatIP(DIM)
                index.add(rows if metric == "dot" else rows / np.linalg.norm(rows, axis=1)[:, None])
                for queries, k in ((1, 10), (5, 500), (200, 10)):
                    batches = [[random_rows(queries, DIM, seed)] for seed in range(1, 9)]
                    ours = partial(client.search, "e", f"t{count}", k=k, metric=metric)
                    sides = (in_rotation(f, batches) for f in (ours, partial(index.search, k=k)))
                    compare(f"Top {k} of {count:,} for {queries}, {metric}", *sides, "faiss")
