"""Good requests, damaged at random. None gets a 500, and a refused one changes nothing."""

import copy
import json
import random

import msgpack
import pytest

from tests.api.support import MSGPACK, SGD, Refused, packed

FEATURE = {
    "table": "t",
    "keys": [0, 1, 2],
    "lengths": [2, 1],
    "weights": [1.0, 2.0, 3.0],
    "combiner": "mean",
    "padding_key": 1,
    "on_missing": "skip",
}
ROWS = [[1.0, 2.0], [3.0, 4.0]]
SPEC = {
    "dim": 2,
    "key": "string",
    "placement": "host",
    "initializer": {"type": "uniform", "limit": 1.0, "seed": 1},
    "optimizer": {"type": "ftrl", "learning_rate": 0.1, "l1": 0.1, "clip_weights": 9.0},
    "max_rows": 10,
    "when_full": "evict",
}
REQUESTS = {
    "POST /lookup": {
        "features": {"a": FEATURE, "words": {"keys": ["a"]}, "index": {"keys": ["3"]}},
        "min_version": 1,
        "timeout_ms": 9000,
        "dtype": "float16",
    },
    "POST /update": {
        "delete": {"index": {"keys": [3]}},
        "upsert": {"words": {"keys": ["a", "b"], "values": ROWS}},
        "gradients": {"a": FEATURE | {"values": ROWS}},
        "learning_rates": {"t": 0.5},
    },
    "POST /search": {"table": "t", "vectors": ROWS, "k": 2, "exclude": [[0], ["1"]]},
    "POST /search??": {"table": "t", "vectors": ROWS, "within": ["t"], "without": []},
    "POST /score": {"table": "t", "vectors": ROWS, "candidates": [[0, 1], ["1"]]},
    "POST /score?": {"table": "words", "query": FEATURE, "candidates": [["a", "b"]]},
    "POST /search?": {"table": "words", "query": FEATURE, "metric": "cosine"},
    "PUT /tables/new": SPEC,
    "PATCH /tables/words": {name: SPEC[name] for name in ("optimizer", "max_rows", "when_full")},
}
ODD = [
    *(None, True, 0, -1, 3, 2**31, 2**63, 2**64 - 1, -(2**63)),
    *(0.5, 1e-320, 3e38, -3e38, 1e300, float("nan"), float("inf")),
    *(
        "",
        "a",
        "\0",
        "t",
        "words",
        "index",
        "9" * 50,
        "upsert[...]",
        "table[...]",
        "`$.a[...]` - at `$",
    ),
    *([], [[]], [None], [[1, 2]], {}, {"": {}}, {"keys": []}, {"type": []}, {"features[...]": 1}),
]
ONLY_JSON = ["\ud800", 10**30, 10**400]
ONLY_MSGPACK = [b"", bytes(8), b"\xff" * 8, {1: 2}, {(1,): 2}, msgpack.ExtType(1, b"x")]
ONLY_MSGPACK += [msgpack.Timestamp(2**40), msgpack.Timestamp(0)]


def places(value):
    inner = value if isinstance(value, dict) else range(len(value))
    for at in inner:
        yield value, at
        if isinstance(value[at], dict | list):
            yield from places(value[at])


def damaged(body, encoding, chance):
    body = copy.deepcopy(packed(body) if encoding == "packed" else body)
    odd = ODD + (ONLY_JSON if encoding == "json" else ONLY_MSGPACK)
    holder, at = chance.choice(list(places(body)))
    kind = chance.random()
    if kind < 0.65:
        holder[at] = chance.choice(odd)
    elif kind < 0.72:
        del holder[at]
    elif kind < 0.8 and isinstance(holder, dict):
        holder[chance.choice([name for name in odd if isinstance(name, str)])] = holder.pop(at)
    data = bytearray(json.dumps(body).encode() if encoding == "json" else msgpack.packb(body))
    if kind >= 0.8:
        at = chance.randrange(len(data))
        data[at : at + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
    return bytes(data)


@pytest.mark.parametrize("encoding", ["json", "msgpack", "packed"])
@pytest.mark.parametrize("route", REQUESTS)
def test_damaged_bodies(encoded, encoding, route):
    engine = encoded.create(
        t={"dim": 2, "optimizer": SGD, "placement": "device"},
        words={"dim": 2, "key": "string"},
        index={"dim": 2, "key": "index", "rows": 4},
    )
    engine.upsert([0, 2], ROWS)
    method, path = route.rstrip("?").split()
    chance, headers = random.Random(route + encoding), {} if encoding == "json" else MSGPACK
    encoded.call(method, engine.path + path, REQUESTS[route])
    statuses, version = set(), engine.describe()["version"]
    for _ in range(120):
        body = damaged(REQUESTS[route], encoding, chance)
        if method == "PUT":
            encoded.send("DELETE", engine.path + path)
            version = engine.describe()["version"]
        reply = encoded.server.http.request(
            method, engine.path + path, content=body, headers=headers
        )
        statuses.add(reply.status_code)
        if not reply.is_success:
            error = Refused(reply)
            assert error.status != 500 and error.message, (body, encoded.server.log[-3000:])
            assert error.status != 503 or error.code in ("behind", "timed_out"), body
            assert engine.describe()["version"] == version, body
        elif path not in ("/lookup", "/search", "/score"):
            version = engine.describe()["version"]
    assert {400, 422} <= statuses


@pytest.mark.parametrize("route", REQUESTS)
def test_deep_nesting(plain, route):
    engine = plain.create(t={"dim": 2}, words={"dim": 2})
    method, path = route.rstrip("?").split()
    member = next(iter(REQUESTS[route]))
    for depth in (500, 100_000):
        for headers, body in [
            ({}, b'{"%b": %b%b}' % (member.encode(), b"[" * depth, b"]" * depth)),
            (MSGPACK, msgpack.packb({member: None})[:-1] + b"\x91" * depth + b"\x90"),
        ]:
            http = plain.server.http
            reply = http.request(method, engine.path + path, content=body, headers=headers)
            assert reply.status_code in (400, 422), reply.text
