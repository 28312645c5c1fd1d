"""A table's keys and statistics."""

import numpy as np
import pytest
from tpu_embedding_client import ConnectionFailed, UnexpectedReply

KEYS = {
    "int64": [-(2**63), -1, 2**53 + 1, 2**63 - 1],
    "uint64": [0, 2**53 + 1, 2**63, 2**64 - 1],
    "index": [0, 1, 2, 3],
    "string": ['"quoted"\\', "007", "a\nb", "é\u2028"],
}


def test_keys_keep_their_type_and_every_digit(client, name, placement):
    specs = {kind: {"dim": 2, "key": kind, "placement": placement} for kind in KEYS}
    specs["index"]["rows"] = 4
    client.create_engine(name, specs)
    assert client.keys(name, "string").keys == []
    assert client.keys(name, "uint64").keys.dtype == np.uint64
    assert client.stats(name, "int64").norm is None

    rows = [[3, 4], [3, 4], [0, 0], [6, 8]]
    version = client.update(name, upsert={kind: (KEYS[kind], rows) for kind in KEYS}).version
    for kind, keys in KEYS.items():
        listed = client.keys(name, kind)
        found = listed.keys if kind == "string" else listed.keys.tolist()
        assert (listed.version, sorted(found)) == (version, keys)
        sample = client.keys(name, kind, sample=3).keys
        assert len(set(sample)) == 3
        assert not client.lookup_features(name, {kind: sample}).missing[kind]

        stats = client.stats(name, kind)
        assert (stats.engine, stats.version, stats.rows, stats.zero_rows) == (name, version, 4, 1)
        assert (stats.norm.min, stats.norm.p50, stats.norm.max) == (0, 5, 10)
        assert (stats.age_seconds is None) == (kind == "index")
    assert client.stats(name, "int64", sample=2).sampled == 2


@pytest.mark.parametrize("kind", ["int64", "string"])
def test_a_long_list_comes_in_pieces(client, engine, kind):
    keys = [(2**62 + at) if kind == "int64" else f"{at:é>99}" for at in range(30_000)]
    keys += [(2**61 + at) for at in range(100_000 * (kind == "int64"))]
    client.add_table(engine, "t", {"dim": 1, "key": kind, "placement": "host"})
    version, pieces = client.upsert(engine, "t", keys, np.ones((len(keys), 1))).version, []

    assert client.stream_keys(engine, "t", pieces.append).version == version
    assert len(pieces) > 1
    assert sorted(key for piece in pieces for key in piece.keys) == sorted(keys)


def listing(body, kind=b"int64"):
    """As a proxy might pass it on: only the end of the connection ends it."""
    head = b"HTTP/1.1 200 OK\r\nEmbed-Version: 3\r\nEmbed-Key: %b\r\nEmbed-Keys: 2\r\n\r\n"
    return [head % kind + body]


@pytest.mark.parametrize("cut", [b"", b'"12"\n', b'"12"\n"3'])
def test_a_list_that_is_cut_short_starts_again_or_fails(scripted, cut):
    client, _ = scripted(*[listing(cut)] * 3, listing(b'"12"\n"34"\n'), retries=1)
    with pytest.raises(ConnectionFailed, match="keys of 2"):
        client.keys("e", "t")
    assert client.keys("e", "t").keys.tolist() == [12, 34]


def test_a_stream_starts_again_only_before_its_first_piece(scripted):
    (client, _), pieces = scripted(listing(b""), listing(b'"12"\n'), retries=4), []
    with pytest.raises(ConnectionFailed, match="1 keys of 2"):
        client.stream_keys("e", "t", pieces.append)
    assert [piece.keys.tolist() for piece in pieces] == [[12]]


@pytest.mark.parametrize("kind", [b"int64", b"string", b"other"])
def test_what_is_no_list_of_keys(scripted, kind):
    client, _ = scripted(listing(b"<p>\n</p>\n", kind))
    with pytest.raises(UnexpectedReply):
        client.keys("e", "t")
