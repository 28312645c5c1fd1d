"""The kernels that walk a body agree with other decoders, on good bodies and on damaged ones."""

import json
from random import Random

import msgpack
import numpy as np
import pytest
from msgspec import Raw

from app.api.bodies.encodings import JSON, MESSAGEPACK
from app.api.bodies.scans.walks import DISTINCT, MAY_REPEAT

SCALARS = [0, -7, 200, -200, 2**16, 2**31, -(2**40), 2**63, 0.5, -1e-30, 1e30, True, False, None]
SCALARS += ["", "a", '"', "\\", "],[{:", "é\n", "x" * 40, "y" * 300]
ONLY_PACKED = [b"", b"\xc1" * 300, *(msgpack.ExtType(1, bytes(n)) for n in (1, 2, 3, 4, 8, 16))]


def random_value(draw, scalars, depth=0):
    kind, count = draw.random() * (1 + depth), draw.choice([0, 1, 3, 17 if depth < 2 else 2])
    if kind < 0.9:
        names = draw.sample("abcdefghijklmnopqrstuvwxyz", count)
        return {name: random_value(draw, scalars, depth + 1) for name in names}
    if kind < 1.5:
        return [random_value(draw, scalars, depth + 1) for _ in range(count)]
    return draw.choice(scalars)


def codec(name, draw):
    if name == "msgpack":
        return MESSAGEPACK, msgpack.packb, msgpack.unpackb, SCALARS + ONLY_PACKED
    options = draw.choice([{"separators": (",", ":")}, {"separators": (" , ", " : "), "indent": 1}])
    return JSON, lambda value: json.dumps(value, **options).encode(), json.loads, SCALARS


def walk(encoding, body):
    outline = np.empty(20 * len(body) + 32, np.uint8)
    outcome, _, size = encoding.walk(memoryview(body), outline, 0, 1000)
    return outcome, outline[:size].tobytes()


@pytest.mark.parametrize("seed", range(20))
def test_an_outline_leads_back_to_its_body(encoding, seed):
    draw = Random(seed)
    encoding, dumps, loads, scalars = codec(encoding, draw)

    def filled(value):
        if isinstance(value, dict):
            return {name: filled(inner) for name, inner in value.items()}
        return loads(body[slice(*value)]) if isinstance(value, list) else value

    for _ in range(20):
        body = dumps(value := random_value(draw, scalars))
        outcome, outline = walk(encoding, body)
        assert outcome == DISTINCT
        assert filled(loads(outline)) == value


def is_json(body):
    try:
        json.loads(body.decode("latin-1"))
    except ValueError:
        return False
    return True


def is_messagepack(body):
    unpacker = msgpack.Unpacker()
    unpacker.feed(body)
    try:
        unpacker.skip()
    except (msgpack.OutOfData, ValueError):
        return False
    return unpacker.tell() == len(body)


@pytest.mark.parametrize("seed", range(20))
def test_a_walk_passes_just_what_is_well_formed(encoding, seed):
    draw = Random(seed)
    encoding, dumps, _, scalars = codec(encoding, draw)
    letters = range(256) if encoding.binary else b'{}[]",:\\ \n\0-+.eE019tfnu'
    for _ in range(300):
        body = bytearray(dumps(random_value(draw, scalars, depth=draw.choice([0, 2]))))
        at = draw.randrange(len(body))
        removed = draw.choice([0, 1, 1, 2, len(body)])
        body[at : at + removed] = draw.choices(letters, k=draw.randrange(3))
        expected = is_messagepack(body) if encoding.binary else is_json(body)
        assert (walk(encoding, bytes(body))[0] in (DISTINCT, MAY_REPEAT)) == expected, body


def test_a_repeat_is_noticed_past_inner_objects_and_among_very_many_names(encoding):
    encoding, dumps, *_ = codec(encoding, Random(0))
    for others in (0, 20, 5000):
        value = {
            "a": {"a": {}, "b": [1] * 300},
            **{f"n{n}": {"a": 1} for n in range(others)},
            "b": 0,
        }
        assert others > 20 or not encoding.may_repeat(dumps(value))
        assert encoding.may_repeat(dumps(value | {"z": 0}).replace(dumps("z"), dumps("a")))


@pytest.mark.parametrize("seed", range(10))
def test_the_pieces_of_an_array_are_the_array(encoding, seed):
    draw = Random(seed)
    encoding, dumps, loads, scalars = codec(encoding, draw)
    items = [random_value(draw, scalars, depth=1) for _ in range(1000)]
    items[700:700] = [draw.getrandbits(draw.choice([1, 60])) for _ in range(5000)]
    for long in ("z" * 20_000, [0.5] * 9000):
        items.insert(draw.choice([0, 500, len(items)]), long)
    found = []
    for first, data, is_long_item in encoding.pieces(Raw(dumps(items))):
        assert first == len(found)
        assert is_long_item or len(data) < 20_000
        found += [loads(bytes(data))] if is_long_item else loads(bytes(data))
    assert found == items
