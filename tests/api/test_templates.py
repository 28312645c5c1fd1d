"""Whatever a template answers, the decoder answers with the same bytes."""

import json
import random
import struct
import sys
from functools import partial

import msgpack
import numpy as np
import pytest

from app.api.bodies.binding import bind_lookup
from app.api.bodies.decoding import decode_request
from app.api.bodies.encodings import JSON, MESSAGEPACK
from app.api.bodies.requests import LookupRequest
from app.api.bodies.results import encode_found
from app.api.reads.templates.serve import serve
from app.api.reads.templates.shelves import Shelves
from app.settings import Settings
from tests.api.support import metric
from tests.durability.conftest import node  # noqa: F401
from tests.durability.embedded import embedded
from tests.durability.helpers import SGD
from tpu.engine.lookup import Lookup, look_up
from tpu.errors import EmbeddingError

SETTINGS = Settings(max_keys=150, max_key_bytes=40, max_reply_bytes=30_000)
EDGES = [0, 1, 127, 128, 255, 256, 65_535, 65_536, 2**32, 2**63 - 1]
KEYS = {
    "int64": [*EDGES, -1, -32, -33, -129, -(2**31) - 1, -(2**63)],
    "uint64": [*EDGES, 2**63, 2**64 - 1],
    "index": list(range(12)),
    "string": ["", "a", "b]", "7", "a b", "x" * 31, "y" * 32, "z" * 40, "one,two"],
}
ODD_KEYS = [-1, 12, 2**63, -(2**63), 1.5, True, None, [], "07", "-0", "é", 'a"', "x" * 41, "1e3"]
ODD_VALUES = [0.0, -0.0, 1e-45, 6e4, -1.5]
TABLES = {
    f"{key}-{kind}": {"key": key, "dim": dim, **options, **({"rows": 12} if key == "index" else {})}
    for key in KEYS
    for kind, dim, options in [
        ("trained", 75, {"optimizer": SGD}),
        ("frozen", 1, {"initializer": {"type": "uniform"}}),
        ("float16", 3, {"dtype": "float16"}),
        ("bfloat16", 64, {"dtype": "bfloat16", "initializer": {"type": "uniform"}}),
        ("int8", 9, {"dtype": "int8"}),
    ]
}


@pytest.fixture(scope="module")
def store(tmp_path_factory, node):  # noqa: F811
    chance = random.Random(0)
    with embedded(tmp_path_factory.mktemp("templates"), node) as one:
        one.create("e", **TABLES)
        for name, spec in TABLES.items():
            keys = KEYS[spec["key"]][::2]
            numbers = [*ODD_VALUES, *(chance.gauss() for _ in range(10))]
            values = [chance.choices(numbers, k=spec["dim"]) for _ in keys]
            one.update("e", {"upsert": {name: {"keys": keys, "values": values}}})
        yield one


def random_shape(chance):
    features = {}
    for number in range(chance.choice([0, 1, 1, 2, 3, 17])):
        table = chance.choice([*TABLES])
        feature = {"table": table, "keys": None}
        if chance.random() < 0.5:
            feature |= {"lengths": None, "combiner": chance.choice(["sum", "mean", "sqrtn", None])}
            feature |= {"weights": None} if chance.random() < 0.3 else {}
        if chance.random() < 0.3:
            known = KEYS[TABLES[table]["key"]]
            feature["padding_key"] = chance.choice([*known, *[-1] * 5 * table.startswith("index")])
        if chance.random() < 0.5:
            feature["on_missing"] = chance.choice(["initial", "zeros", "skip"] * 3 + ["error"])
        features[f"é{number}"] = dict(chance.sample([*feature.items()], len(feature)))
    return features, chance.random() < 0.3, chance.choice([None, 1])


def random_body(chance, shape, binary, oddness):
    (features, versioned, indent), filled = shape, {}
    for name, feature in features.items():
        key = TABLES[feature["table"]]["key"]
        count = chance.choice([0, 1, 2, 5] + [20, 140] * (len(features) < 4))
        keys = chance.choices(KEYS[key], k=count)
        cuts = sorted(chance.choices(range(count + 1), k=chance.randrange(4)))
        arrays = {
            "keys": keys,
            "lengths": np.diff([0, *cuts, count]).tolist(),
            "weights": chance.choices([1, -1, 0, 0.25, 1e-40, 3, 1e30], k=count),
        }
        if binary:
            forms = {"lengths": "i", "weights": "f", "keys": "Q" if key == "uint64" else "q"}
            for field, form in forms.items():
                if field == "weights" or (key != "string" and chance.random() < 0.5):
                    arrays[field] = struct.pack(f"<{len(arrays[field])}{form}", *arrays[field])
        elif chance.random() < 0.2:
            arrays["keys"] = list(map(str, keys))
        for array in arrays.values():
            if isinstance(array, list) and array and chance.random() < oddness:
                array[chance.randrange(len(array))] = chance.choice(ODD_KEYS)
        filled[name] = {field: arrays.get(field, value) for field, value in feature.items()}
    body = {"features": filled}
    if versioned:
        numbers = [0, 1, 21, *([22, -1, 1.0, 2**63] if oddness else [])]
        body |= {"min_version": chance.choice(numbers), "timeout_ms": chance.choice(numbers)}
    return msgpack.packb(body) if binary else json.dumps(body, indent=indent).encode()


def damaged(chance, body):
    at = chance.randrange(len(body))
    byte = bytes([chance.choice([chance.randrange(256), chance.choice(b'[],"-0 \\9')])])
    head, tail = body[:at], body[at + 1 :]
    return chance.choice(
        [head, head + tail, head + byte + tail, head + byte + body[at:], body + byte]
    )


def by_decoder(catalog, body, encoding, shelves=None):
    """The reply as MessagePack, or None for a refusal."""
    try:
        request = decode_request(LookupRequest, body, encoding, SETTINGS)
        lookup = Lookup("e", partial(bind_lookup, request, encoding, SETTINGS), catalog.find("e"))
    except EmbeddingError:
        return None
    if shelves:
        shelves.learn(body, encoding, request, lookup)
    (found,) = look_up(catalog, [lookup])
    if isinstance(found, Exception) or (request.min_version or 0) > catalog.version:
        return None
    return encode_found(request.features, "float32", MESSAGEPACK, found)


def by_template(catalog, body, shelves):
    for address, templates, _ in shelves.by_name.values():
        limits = sys.maxsize, 1, sys.maxsize
        number, reply, _, _ = serve(body, address, len(templates), catalog.version, *limits)
        return reply.tobytes() if number >= 0 else None
    return None


@pytest.mark.parametrize("encoding", [JSON, MESSAGEPACK], ids=lambda encoding: encoding.name)
@pytest.mark.parametrize("seed", range(3))
def test_sound_odd_and_damaged_bodies(store, encoding, seed):
    chance, catalog, served = random.Random(seed), store.catalog, 0
    for _ in range(150):
        shelves, shapes = Shelves(SETTINGS), [random_shape(chance) for _ in range(2)]
        for shape in shapes:
            by_decoder(catalog, random_body(chance, shape, encoding.binary, 0), encoding, shelves)
        for oddness in [0, 0.2] * 5:
            body = random_body(chance, chance.choice(shapes), encoding.binary, oddness)
            for sent in (body, *(damaged(chance, body) for _ in range(5))):
                if reply := by_template(catalog, sent, shelves):
                    assert reply == by_decoder(catalog, sent, encoding), sent
                    served += 1
    assert served > 600


@pytest.mark.parametrize("key", ["int64", "string"])
def test_a_template_follows_growth_aliases_and_changes_of_spec(server, key):
    first, second, alias = (f"templates-{key}-{name}" for name in ("first", "second", "alias"))
    named = str if key == "string" else int

    def check(number, engine, values):
        body = {"features": {"t": {"keys": [named(number)]}}}
        for _ in range(2):
            reply = server.call("POST", f"/v1/engines/{alias}/lookup", body)
            assert (reply["engine"], reply["features"]["t"]["values"]) == (engine, [values])

    for engine, dim in ((first, 2), (second, 1)):
        spec = {"dim": dim, "key": key, "placement": "host"}
        server.call("PUT", f"/v1/engines/{engine}", {"tables": {"t": spec}})
    server.call("PUT", f"/v1/aliases/{alias}", {"engine": first})
    before = metric(server, "templated_lookups_total")
    for count in (1, 10, 1000, 30_000):
        check(count, first, [0, 0])
        rows = {"keys": [named(n) for n in range(count + 1)], "values": [[count, 1]] * (count + 1)}
        server.call("POST", f"/v1/engines/{first}/update", {"upsert": {"t": rows}})
        check(count, first, [count, 1])
    assert metric(server, "templated_lookups_total") > before
    server.call("PUT", f"/v1/aliases/{alias}", {"engine": second})
    check(1, second, [0])
    server.call("DELETE", f"/v1/engines/{second}/tables/t")
    server.call("POST", f"/v1/engines/{alias}/lookup", {"features": {"t": {"keys": []}}}, 404)
    server.call("PUT", f"/v1/engines/{second}/tables/t", spec | {"dim": 3})
    check(1, second, [0, 0, 0])


@pytest.mark.parametrize("junk", [b"," * 128, b" " * 127 + b",", b"\0" * 127 + b","])
def test_a_long_run_of_junk_before_string_keys_is_refused(store, junk):
    shelves, body = Shelves(SETTINGS), b'{"features": {"string-frozen": {"keys": [%b"a"]}}}'
    expected = by_decoder(store.catalog, body % b"", JSON, shelves)
    assert by_template(store.catalog, body % b"\n ", shelves) == expected
    assert by_decoder(store.catalog, body % junk, JSON) is None
    assert by_template(store.catalog, body % junk, shelves) is None
