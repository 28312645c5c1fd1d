"""`within` and `without`, against brute force."""

import itertools

import numpy as np
import pytest

from tests.api.support import meanwhile, random_rows, refused

FILTER = {"dim": 1, "placement": "host"}


def mark(t, table, keys):
    return t.upsert(keys, [[0]] * len(keys), table)


def found(t, **fields):
    return set(t.search(vectors=[[1, 1]], k=100, **fields)["keys"][0])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("metric", ["dot", "cosine"])
def test_filters_apply_before_the_top_k(placed, random, dtype, metric):
    shares = {"most": 0.9, "half": 0.5, "few": 0.02, "none": 0}
    t = placed.create(t={"dim": 8, "dtype": dtype}, **dict.fromkeys(shares, FILTER))
    universe = random.integers(-(2**62), 2**62, 3000)
    t.upsert(universe[:2000], random_rows(random, 2000))
    t.delete(universe[:200])
    keys = universe[200:2000]
    rows, queries = np.array(t.rows(keys)), random_rows(random, 20).astype(np.float64)
    scores = queries @ rows.T
    if metric == "cosine":
        scores /= np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(rows, axis=1))
    has = {}
    for name, share in shares.items():
        members = random.permutation(universe[random.random(len(universe)) < share])
        mark(t, name, members)
        has[name] = np.isin(keys, members)

    choices = [[], ["most"], ["few"], ["half", "most"], ["few", "half", "few"], ["none"]]
    for turn, (within, without) in enumerate(itertools.product(choices, choices)):
        passes = np.all([keys == keys, *map(has.get, within), *(~has[n] for n in without)], axis=0)
        count = (1, 3, 20)[turn % 5 % 3]
        ranked = [keys[passes][np.argsort(-of[passes])].tolist() for of in scores[:count]]
        reply = t.search(
            vectors=queries[:count],
            k=15,
            metric=metric,
            within=within,
            without=without,
            exclude=[best[:1] for best in ranked],
        )
        assert reply["keys"] == [best[1:16] for best in ranked], (within, without)
        expected = -np.sort(-scores[:count, passes])[:, 1:16]
        np.testing.assert_allclose(reply["scores"], expected, atol=1e-5)


def test_a_filter_follows_every_change_to_either_table(api):
    t = api.create(t={"dim": 2}, stock={"dim": 1})
    assert found(t, within=["stock"]) == found(t, without=["stock"]) == set()

    def expect(inside, outside):
        assert (found(t, within=["stock"]), found(t, without=["stock"])) == (inside, outside)

    t.upsert([1, 2, 3], [[1, 1]] * 3)
    expect(set(), {1, 2, 3})
    mark(t, "stock", [2, 4])
    expect({2}, {1, 3})
    # The new key takes the old one's slot, and the counts stay the same.
    t.update(delete={"t": {"keys": [2]}}, upsert={"t": {"keys": [5], "values": [[1, 1]]}})
    expect(set(), {1, 3, 5})
    t.update(delete={"stock": {"keys": [2]}}, upsert={"stock": {"keys": [1], "values": [[0]]}})
    expect({1}, {3, 5})
    t.load(b"3,0\n5,0\n", "csv", "stock", mode="replace")
    expect({3, 5}, {1})
    t.load(b"9,1,1\n3,1,1\n", "csv", mode="replace")
    expect({3}, {9})
    api.call("DELETE", f"{t.path}/tables/stock")
    api.call("PUT", f"{t.path}/tables/stock", FILTER)
    expect(set(), {3, 9})
    assert (found(t, within=["t"]), found(t, without=["t"])) == ({3, 9}, set())


@pytest.mark.parametrize("padding", [0, 20])
def test_integer_keys_match_by_value(plain, padding):
    """With padding, the filters are the larger tables."""
    held = {
        "int64": {-1, -(2**63), 1, 2, 2**32 + 3},
        "uint64": {2**64 - 1, 2**63, 2, 3, 2**32 + 3, 2**32},
        "index": {0, 1, 2, 3},
    }
    for searched, other in itertools.product(held, held):
        rows = {kind: {"rows": 4} if kind == "index" else {} for kind in held}
        t = plain.create(
            t={"dim": 2, "key": searched} | rows[searched], f={"dim": 1, "key": other} | rows[other]
        )
        t.upsert(held[searched], [[1, 1]] * len(held[searched]))
        mark(t, "f", [*held[other], *range(100, 100 + padding * (other != "index"))])
        assert found(t, within=["f"]) == held[searched] & held[other]
        assert found(t, without=["f"]) == held[searched] - held[other]


def test_string_keys_are_filtered_by_string_keys(api):
    strings = {"key": "string"}
    t = api.create(t={"dim": 2} | strings, few=FILTER | strings, many=FILTER | strings, ids=FILTER)
    t.upsert(["", "é", "7", "a"], [[1, 1]] * 4)
    mark(t, "few", ["", "e"])
    mark(t, "many", ["é", "", *"12345A"])
    assert found(t, within=["many"]) == {"é", ""}
    assert found(t, within=["many"], without=["few"]) == {"é"}
    with refused(422, "invalid_field", "without[1]", "int64 keys"):
        found(t, without=["few", "ids"])
    with refused(422, "invalid_field", "within[0]", "string keys"):
        t.search("ids", vectors=[[1]], within=["t"])


def test_a_huge_row_stays_known_after_a_search_that_left_it_out(placed):
    t = placed.create(t={"dim": 2}, small=FILTER)
    t.upsert([1, 2], [[1, 0], [3e38, -3e38]])
    mark(t, "small", [1])
    assert t.search(vectors=[[4, 4]], within=["small"])["scores"] == [[4]]
    assert t.search(vectors=[[4, 4]], without=["small"])["scores"] == [[0]]
    assert t.search(vectors=[[4, 4]])["scores"] == [[4, 0]]


def test_a_search_sees_its_table_and_its_filters_at_one_version(placed):
    t = placed.create(t={"dim": 1}, a=FILTER, b=FILTER)
    turns, versions, seen = itertools.count(1), {}, []

    def move_on():
        key = next(turns)
        names = ["t", "a", "b"][:: 1 if key % 2 else -1]
        upsert = {name: {"keys": [key], "values": [[key]]} for name in names}
        delete = {name: {"keys": [key - 1]} for name in names if name != "t"}
        versions[t.update(delete=delete, upsert=upsert)["version"]] = key

    def search():
        seen.append(t.search(vectors=[[1]], within=["b", "a"]))

    move_on()
    with meanwhile(search, pause_seconds=0):
        for _ in range(60):
            move_on()
    assert [reply["keys"] for reply in seen] == [[[versions[reply["version"]]]] for reply in seen]


def test_filters_are_read_from_a_large_body(encoded):
    t = encoded.create(t={"dim": 2}, f=FILTER)
    t.upsert([1, 2], [[1, 1]] * 2)
    mark(t, "f", [2])
    assert found(t, within=["f"], exclude=[list(range(10**6, 10**6 + 60_000))]) == {2}


@pytest.mark.parametrize(
    ("fields", "status", "field"),
    [
        ({"within": "t"}, 422, "within"),
        ({"within": [["t"]]}, 422, "within[0]"),
        ({"without": ["t", 3]}, 422, "without[1]"),
        ({"without": ["t", "nowhere"]}, 404, "without[1]"),
        ({"within": ["t"] * 1025}, 413, None),
    ],
)
def test_a_bad_filter_is_refused_with_its_field(encoded, fields, status, field):
    with refused(status, field=field):
        found(encoded.create_t(), **fields)
