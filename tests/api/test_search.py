import numpy as np
import pytest

from tests.api.support import SGD, random_rows, refused
from tests.support.model import ModelTable


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8"])
@pytest.mark.parametrize("metric", ["dot", "cosine"])
def test_search_is_exact_over_the_rows_that_are_left(placed, random, dtype, metric):
    t, model = placed.create(t={"dim": 8, "dtype": dtype}), ModelTable({"dim": 8})
    keys = random.integers(2**62, size=600)
    t.upsert(keys, random_rows(random, 600))
    t.delete(keys[::3])
    kept = t.present(keys.tolist())
    for key, row in zip(kept, t.rows(kept), strict=True):
        model.upsert(key, row)
    queries = random_rows(random, 5)
    scores = [model.scores(query, metric) for query in queries]
    exclude = [sorted(of, key=of.get)[::-1][:number:2] for number, of in enumerate(scores)]
    exclude[0] = [1, int(keys[0])]

    reply = t.search(vectors=queries, k=20, metric=metric, exclude=exclude)
    for found, got, of_query, left_out in zip(
        reply["keys"], reply["scores"], scores, exclude, strict=True
    ):
        best = sorted((score for key, score in of_query.items() if key not in left_out))[::-1]
        assert len(set(found) - set(left_out)) == 20
        np.testing.assert_allclose(got, best[:20], atol=1e-5)
        np.testing.assert_allclose(got, [of_query[key] for key in found], atol=1e-5)


def test_a_small_table_gives_fewer_than_k_and_no_spare_rows(api):
    t = api.create(t={"dim": 2})
    assert t.search(vectors=[[1, 1]])["keys"] == [[]]
    t.upsert([5, 6, 7], [[-1, 0], [-2, 0], [0, 0]])
    t.delete([7])
    reply = t.search(vectors=[[1, 0], [1, 0]], exclude=[[], [5, "6"]])
    assert (reply["keys"], reply["scores"]) == ([[5, 6], []], [[-1, -2], []])
    assert t.search(vectors=[])["keys"] == []
    t.upsert(range(20), [[key, 0] for key in range(20)])
    assert t.search(vectors=[[1, 0]])["keys"] == [list(range(19, 9, -1))]


def test_cosine_survives_zero_huge_and_tiny_vectors(api):
    t = api.create(t={"dim": 2})
    t.upsert(range(4), [[0, 0], [-3, 0], [3e30, 4e30], [4e-30, 3e-30]])
    reply = t.search(vectors=[[2, 0], [1e30, 0], [1e-30, 0], [0, 0]], metric="cosine")
    assert reply["keys"][:3] == [[3, 2, 0, 1]] * 3
    np.testing.assert_allclose(reply["scores"], [[0.8, 0.6, 0, -1]] * 3 + [[0] * 4], atol=1e-6)


def test_a_query_is_a_feature_of_this_table_or_another(api):
    t = api.create_t()
    assert t.search(query={"keys": [0]}, k=1)["scores"] == [[1 * 7 + 2 * 8]]
    pooled = t.search(query={"keys": [0, 1], "lengths": [2, 0], "combiner": "mean"}, k=1)
    assert pooled["scores"] == [[2 * 7 + 3 * 8], []]
    api.call("PUT", f"{t.path}/tables/users", {"dim": 2, "key": "string", "placement": "host"})
    t.upsert(["ana"], [[-1, 0]], "users")
    reply = t.search(query={"table": "users", "keys": ["ana"]}, k=2, keys_as_strings=True)
    assert (reply["keys"], reply["scores"]) == ([["0", "1"]], [[-1, -3]])
    assert t.search("users", vectors=[[1, 0]], exclude=[["ana"]])["keys"] == [[]]


def test_an_unknown_user_gets_no_neighbours(api):
    t = api.create(t={"dim": 2, "optimizer": SGD})
    t.upsert([1], [[1, 2]])
    reply = t.search(query={"keys": [99]})
    assert (reply["keys"], reply["scores"], reply["missing"]) == ([[]], [[]], [0])
    reply = t.search(query={"keys": [99], "on_missing": "initial"})
    assert (reply["keys"], reply["missing"]) == ([[1]], [0])
    assert t.search(vectors=[[0, 0]])["missing"] == []


def test_only_a_query_left_with_no_key_has_no_results(api):
    t = api.create(t={"dim": 2})
    t.upsert([0, 1, 2], [[9, 9], [1, 0], [0, 0]])
    query = {"keys": [99, 1, 0, 98, 2], "padding_key": 0}
    reply = t.search(query=query, k=1, exclude=[[], [0], [], [], [0, 2]])
    assert (reply["keys"], reply["missing"]) == ([[], [1], [], [], [1]], [0, 3])
    reply = t.search(query=query | {"lengths": [0, 2, 2, 1, 0]}, k=1)
    assert (reply["scores"], reply["missing"]) == ([[], [9], [], [0], []], [0, 3])
    assert t.search(query={"keys": [], "lengths": [0]})["keys"] == [[]]


@pytest.mark.parametrize(
    ("fields", "status", "field"),
    [
        ({"vectors": None}, 422, "vectors"),
        ({"query": {"keys": [0]}}, 422, "vectors"),
        ({"vectors": [[1, 2, 3]]}, 422, "vectors[0]"),
        ({"vectors": [1, 2]}, 422, "vectors"),
        ({"vectors": [[1, 1e39]]}, 422, "vectors[0][1]"),
        ({"vectors": [[3e38, 3e38]]}, 422, "vectors[0]"),
        ({"k": 0}, 422, "k"),
        ({"k": 10_001}, 413, "k"),
        ({"metric": "l2"}, 422, "metric"),
        ({"exclude": [[0], [1]]}, 422, "exclude"),
        ({"exclude": [0]}, 422, "exclude[0]"),
        ({"exclude": [[4]]}, 422, "exclude[0][0]"),
        ({"table": "nowhere"}, 404, "table"),
        ({"vectors": None, "query": {"table": "wide", "keys": [0]}}, 422, "query.table"),
        ({"vectors": None, "query": {"keys": [4]}}, 422, "query.keys[0]"),
    ],
)
def test_a_bad_search_is_refused_with_its_field(encoded, fields, status, field):
    t = encoded.create_t()
    encoded.call("PUT", f"{t.path}/tables/wide", {"dim": 8, "placement": "host"})
    with refused(status, field=field):
        t.search(**{"vectors": [[1, 0]]} | fields)
