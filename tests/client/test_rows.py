import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from tpu_embedding_client import AsyncClient, Client, Feature, Invalid


def test_rows_keep_their_bits_and_agree_with_the_json_route(client, engine, server):
    keys = np.arange(100, 140)[::-2]
    values = np.asfortranarray(np.random.default_rng(0).normal(size=(20, 2)).astype(">f4"))
    client.upsert(engine, "int64", keys, values)

    rows = client.lookup(engine, "int64", keys)

    assert rows.dtype == np.float32 and rows.flags.writeable and rows.flags.aligned
    np.testing.assert_array_equal(rows, values)
    body = {"features": {"int64": {"keys": keys.tolist()}}}
    plain = server.call("POST", f"/v1/engines/{engine}/lookup", body)["features"]["int64"]
    np.testing.assert_array_equal(np.float32(plain["values"]), values)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        narrow = client.lookup(engine, "int64", keys, wire_dtype=np.dtype(dtype).name)
        np.testing.assert_array_equal(narrow, rows.astype(dtype).astype(np.float32), strict=True)


def test_a_feature_keeps_its_keys_and_weights_though_their_arrays_are_reused(client, engine):
    keys, weights, bags = np.array([7]), np.float32([2]), np.array([[7]])
    features = [Feature(keys), Feature(keys, lengths=[1], weights=weights), Feature(bags=bags)]
    keys[:], weights[:], bags[:] = 3, 5, 3
    found = [client.lookup(engine, "int64", feature).tolist() for feature in features]
    assert found == [[[1, 2]], [[2, 4]], [[1, 2]]]


def test_a_forked_process_does_not_share_its_parents_connections(server):
    script = f"""
import os
from tpu_embedding_client import Client
client = Client({server.url!r}, retries=0)
client.create_engine("forked", {{"t": {{"dim": 1}}}})
client.upsert("forked", "t", [0, 1], [[0], [1]])
key = int(os.fork() > 0)
is_right = all(client.lookup("forked", "t", [key]) == key for _ in range(200))
assert is_right and not (key and os.wait()[1])
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_every_spelling_of_keys(client, engine):
    arrays = [np.array([3, 7], dtype) for dtype in ("i1", "u2", ">i4", "u8", "O", "U1")]
    for keys in [*arrays, (3, 7), range(3, 8, 4), [np.int32(3), "7"]]:
        assert client.lookup(engine, "int64", keys).tolist() == [[3, 4], [1, 2]]
    client.upsert(engine, "string", np.array(["é", "007"]), [[1, 1], [2, 2]])
    assert client.lookup(engine, "string", [np.str_("007"), "é", "7"])[:, 0].tolist() == [2, 1, 0]
    for table in ("int64", "string"):
        for keys in ([], np.array([]), np.empty(0, int)):
            assert client.lookup(engine, table, keys).shape == (0, 2)
            client.upsert(engine, table, keys, np.empty((0, 2)))


def test_an_integer_array_for_string_keys_is_told_the_key_type(client, engine):
    with pytest.raises(Invalid, match="keys are strings"):
        client.lookup(engine, "string", np.array([1, 2]))


def test_keys_never_wrap_between_signed_and_unsigned(client, engine):
    top, minus_one = np.array([2**64 - 1], np.uint64), np.array([-1])
    for table, fitting, alien in (("uint64", top, minus_one), ("int64", minus_one, top)):
        client.upsert(engine, table, fitting, [[5, 6]])
        assert client.lookup(engine, table, fitting.tolist()).tolist() == [[5, 6]]
        assert client.search(engine, table, [1, 1], k=1).keys == [fitting.tolist()]
        for method, arguments, options in (
            (client.lookup, [alien], {}),
            (client.lookup, [Feature(bags=[fitting, alien])], {}),
            (client.upsert, [alien, [[0, 0]]], {}),
            (client.delete, [alien], {}),
            (client.search, [[1, 1]], {"exclude": [alien]}),
        ):
            with pytest.raises(Invalid) as refused:
                method(engine, table, *arguments, **options)
            assert refused.value.code == "key_out_of_range"
    with pytest.raises(ValueError, match="64 bits"):
        client.lookup(engine, "uint64", [2**64])
    with pytest.raises(Invalid):
        client.lookup(engine, "string", np.array([7]))


@pytest.mark.parametrize(
    "keys",
    [[1.0], [1, True], [np.True_], [None], [b"a"], [[1]], "ab", b"ab", 7, {1}]
    + [np.array([1], dtype) for dtype in ("f4", "?", "S1", "m8[ns]")]
    + [np.array([1, 2.0], object)],
    ids=repr,
)
def test_what_is_not_a_key_is_not_made_into_one(keys):
    with pytest.raises(TypeError):
        Feature(keys)
    with pytest.raises(TypeError):
        Feature(bags=[[1], keys])


def test_bad_features_are_refused():
    for options in (
        {},
        {"keys": [1], "bags": [[1]]},
        {"bags": [[1]], "lengths": [1]},
        {"keys": [1], "lengths": [1.0]},
        {"keys": [1], "lengths": [2**32 + 1]},
        {"keys": [1], "padding_key": 0.0},
        {"keys": np.ones((2, 2), int)},
        {"bags": [[1, 2], [3]], "weights": [[1], [2, 3]]},
        {"bags": [[1]], "weights": [["1"]]},
    ):
        with pytest.raises((TypeError, ValueError)):
            Feature(**options)


def test_bags(client, engine):
    def of(**options):
        return Feature(table="int64", **options)

    found = client.lookup_features(
        engine,
        {
            "lists": of(bags=[[7, 3], [], [9]], combiner="mean"),
            "arrays": of(bags=[np.int8([7]), np.array([]), np.int64([3, 3])]),
            "weighted": of(bags=[[7, 3], []], weights=[[2, 0.5], []]),
            "matrix": of(bags=np.array([[7, -1], [3, 7]]), padding_key=-1, combiner="mean"),
            "lengths": of(keys=[7, 9], lengths=[2], combiner="mean", on_missing="skip"),
            "none": of(bags=[]),
        },
    )

    assert {name: rows.tolist() for name, rows in found.values.items()} == {
        "lists": [[2, 3], [0, 0], [0, 0]],
        "arrays": [[1, 2], [0, 0], [6, 8]],
        "weighted": [[3.5, 6], [0, 0]],
        "matrix": [[1, 2], [2, 3]],
        "lengths": [[1, 2]],
        "none": [],
    }
    assert (found.engine, found.missing["lists"]) == (engine, [2])


def test_an_update_of_every_part(client, engine):
    updated = client.update(
        engine,
        delete={"int64": [3]},
        upsert={"index": ([2], [[8, 9]])},
        gradients={
            "int64": ([7], [[2, 2]]),
            "bag": (Feature(bags=[[7, 5]], table="int64", combiner="mean"), [[4, 8]]),
        },
        learning_rates={"int64": np.float32(0.5)},
    )

    found = client.lookup_features(engine, {"int64": [7, 5, 3], "index": [2]})
    assert found.values["int64"].tolist() == [[-1, -1], [-1, -2], [0, 0]]
    assert found.values["index"].tolist() == [[8, 9]]
    assert found.missing["int64"] == [2]
    assert found.version >= updated.version == client.min_version


def test_numbers_of_the_right_count_and_the_wrong_shape_are_refused(client, engine):
    with pytest.raises(ValueError, match="shape"):
        client.upsert(engine, "int64", [1, 2, 3], np.ones((2, 3)))
    with pytest.raises(ValueError, match="dim"):
        client.search(engine, "int64", np.ones((1, 4)))
    with pytest.raises(TypeError, match="real"):
        client.upsert(engine, "int64", [1], [[1j, 0]])
    with pytest.raises(Invalid) as refused:
        client.upsert(engine, "int64", [1], [[0, 1e300]])
    assert (refused.value.code, refused.value.field) == ("not_finite", "upsert.int64.values[0][1]")


def test_an_upsert_is_atomic_unless_pieces_are_asked_for(client, engine):
    keys, values = [0, 1, 2, 4], np.ones((4, 2))
    with pytest.raises(Invalid):
        client.upsert(engine, "index", keys, values)
    assert not client.lookup(engine, "index", range(4)).any()

    with pytest.raises(Invalid, match="first 2 rows were written"):
        client.upsert(engine, "index", keys, values, piece_rows=2)
    assert client.lookup(engine, "index", range(4))[:, 0].tolist() == [1, 1, 0, 0]

    values = np.arange(8).reshape(4, 2)
    first, again = (
        client.upsert(engine, "index", np.arange(4), values, piece_rows=3, idempotency_key="k")
        for _ in range(2)
    )
    assert first == again
    np.testing.assert_array_equal(client.lookup(engine, "index", range(4)), values)


def test_search(client, engine):
    hits = client.search(engine, "int64", [[1, 0], [-1, 0]], k=np.int64(2))
    assert hits.keys == [[3, 7], [7, 3]]
    assert [scores.tolist() for scores in hits.scores] == [[3, 1], [-1, -3]]

    hits = client.search(engine, "int64", query=[7], metric="cosine", exclude=[np.array([7])])
    assert hits.keys == [[3]]
    assert hits.scores[0] == pytest.approx([11 / 5 / 5**0.5])

    hits = client.search(engine, "int64", query=[7, 99], k=1)
    assert (hits.keys, hits.missing, len(hits.scores[1])) == ([[3], []], [1], 0)


def test_a_search_takes_one_filter_or_many(client, engine):
    client.add_table(engine, "sold", {"dim": 1})
    client.upsert(engine, "sold", [3], [[0]])
    assert client.search(engine, "int64", [1, 0], within="sold").keys == [[3]]
    assert client.search(engine, "int64", [1, 0], within=["int64"], without=["sold"]).keys == [[7]]


@pytest.mark.parametrize(
    ("candidates", "expected"),
    [
        ([3, 99, 7], [[3, np.nan, 1], [4, np.nan, 2]]),
        (np.array([7]), [[1], [2]]),
        (["7", "3"], [[1, 3], [2, 4]]),
        ([[7, 3]], [[1, 3], [2, 4]]),
        ([[], np.array([7, 3])], [[], [2, 4]]),
        (np.array([[3], [7]]), [[3], [2]]),
        ([], [[], []]),
    ],
)
def test_candidates_are_one_list_or_one_for_each_query(client, engine, candidates, expected):
    found = client.score(engine, "int64", [[1, 0], [0, 1]], candidates=candidates)
    for scores, of_query in zip(found.scores, expected, strict=True):
        np.testing.assert_array_equal(scores, np.array(of_query, np.float32), strict=True)


def test_score(client, engine):
    found = client.score(engine, "int64", query=[99, 7], candidates=[3], metric="cosine")
    np.testing.assert_allclose(found.scores, [[np.nan], [11 / 5 / 5**0.5]], rtol=1e-6)
    assert (found.engine, found.missing) == (engine, [0])
    with pytest.raises(ValueError, match="dim, 4"):
        client.score(engine, "int64", [1, 0, 0, 1], candidates=[3])
    with pytest.raises(TypeError, match="not as str"):
        client.score(engine, "int64", [1, 0], candidates="37")
    with pytest.raises(TypeError, match="not as generator"):
        client.score(engine, "int64", [[1, 0]] * 2, candidates=([key] for key in (3, 7)))


def test_threads_and_tasks_share_a_client(server, name):
    def write_and_read(key):
        client.upsert(name, "t", [key], [[key]])
        return client.lookup(name, "t", [key]).item()

    async def read_all():
        async with AsyncClient(server.url) as shared:
            return await asyncio.gather(*(shared.lookup(name, "t", [key]) for key in range(16)))

    with Client(server.url) as client, ThreadPoolExecutor(4) as pool:
        client.create_engine(name, {"t": {"dim": 1, "placement": "host"}})
        assert list(pool.map(write_and_read, range(16))) == list(range(16))
    assert np.ravel(asyncio.run(read_all())).tolist() == list(range(16))
