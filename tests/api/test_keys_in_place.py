"""String keys that are read where they lie are the ones that a decoder would give."""

import json
from random import Random

import msgpack
import pytest
from msgspec import Raw

from app.api.bodies.keys_in_place import LongKey, keys_in_place
from tests.api.support import decoded, refused

CODECS = {
    "compact": (lambda keys: json.dumps(keys, separators=(",", ":")).encode(), json.loads),
    "spaced": (lambda keys: json.dumps(keys, indent="\t", ensure_ascii=False).encode(), json.loads),
    "packed": (msgpack.packb, msgpack.unpackb),
}


def read(keys, codec, most_keys=1000, most_bytes=10**6):
    return keys_in_place(Raw(CODECS[codec][0](keys)), codec == "packed", most_keys, most_bytes)


def plain_keys(draw):
    lengths = draw.choices([0, 1, 31, 32, 255, 256, 2**16], [9, 9, 9, 9, 9, 9, 1], k=20)
    return ["".join(draw.choices("a1 ,[]{}:~", k=n)) for n in lengths]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("seed", range(10))
def test_plain_keys_are_read_up_to_each_limit(codec, seed):
    keys = plain_keys(Random(seed))
    longest = max(keys, key=len)
    assert read(keys, codec, len(keys), len(longest)).to_list("string") == keys
    assert read(keys, codec, len(keys) - 1) is None
    at, encoded = read(keys, codec, most_bytes=len(longest) - 1)
    assert (at, CODECS[codec][1](bytes(encoded))) == (keys.index(longest), longest)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("odd", ["é", "\N{GRINNING FACE}", 7, None, ["a"], {"a": "b"}])
@pytest.mark.parametrize("at", [0, 10, 20])
def test_anything_else_is_left_to_the_decoder(codec, odd, at):
    assert read(["a"] * at + [odd] + ["a"] * (20 - at), codec) is None


@pytest.mark.parametrize("codec", CODECS)
def test_a_long_key_is_found_behind_escapes(codec):
    found = read(['"', "\\", '\\"', '","', "é" * 9] * 4 + ["\\" * 20], codec, most_bytes=19)
    assert isinstance(found, LongKey)
    assert (found.at, CODECS[codec][1](bytes(found.encoded))) == (20, "\\" * 20)


@pytest.mark.parametrize("seed", range(20))
def test_a_key_is_long_by_its_decoded_bytes(seed):
    draw = Random(seed)
    letters = 'u/"\\\n\0\x7f\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff'
    key = "".join(draw.choices(letters, k=30))
    written = json.dumps([key, key + "x"], ensure_ascii=draw.random() < 0.7)
    if draw.random() < 0.5:
        written = written.replace("ff", "FF").replace("/", "\\/")
    raw, size = Raw(written.encode()), len(key.encode())
    assert [keys_in_place(raw, False, 2, most).at for most in (size - 1, size)] == [0, 1]
    assert keys_in_place(raw, False, 2, size + 1) is None


@pytest.mark.parametrize("keys", [[], [""], [""] * 50])
def test_the_shortest_json_arrays_are_read(keys):
    assert read(keys, "compact").to_list("string") == keys


@pytest.mark.parametrize("letter", ["x", "é", "\n"])
def test_the_first_long_key_among_many_is_named(encoded, letter):
    engine = encoded.create(t={"dim": 1, "key": "string"})
    size = 1025 * len(letter.encode())
    with refused(413, "key_too_long", "features.t.keys[20]", says=f"has {size:,} bytes"):
        engine.rows(["x"] * 20 + [letter * 1025, letter * 2000])


def test_escapes_count_as_the_bytes_that_they_stand_for(plain):
    engine = plain.create(t={"dim": 1, "key": "string"})
    engine.upsert(["a" * 1024], [[5]])
    body = '{"features": {"t": {"keys": ["' + "\\u0061" * 1024 + '"]}}}'
    reply = decoded(plain.server.http.post(f"{engine.path}/lookup", content=body))
    assert reply["features"]["t"]["values"] == [[5]]
    with refused(413, "key_too_long", "features.t.keys[1]"):
        engine.rows(["é" * 512, "é" * 513])
