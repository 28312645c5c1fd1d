"""Scores of a caller's candidates, against brute force."""

import numpy as np
import pytest

from tests.api.support import SGD, Api, random_rows, refused
from tests.support.model import ModelTable


def brute_force(model, queries, lists, metric):
    return [
        [scores.get(key) for key in keys]
        for query, keys in zip(queries, lists, strict=True)
        for scores in [model.scores(query, metric)]
    ]


def assert_scores(got, expected):
    assert list(map(len, got)) == list(map(len, expected))
    flat = [[score for scores in lists for score in scores] for lists in (got, expected)]
    assert [score is None for score in flat[0]] == [score is None for score in flat[1]]
    np.testing.assert_allclose(*(np.array(each, float) for each in flat), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8"])
@pytest.mark.parametrize("metric", ["dot", "cosine"])
def test_each_candidate_is_scored_in_the_order_sent(placed, random, dtype, metric):
    t, model = placed.create(t={"dim": 37, "dtype": dtype}), ModelTable({"dim": 37})
    keys = random.integers(-(2**62), 2**62, 120)
    t.upsert(keys[:100], random_rows(random, 100, 37))
    for key, row in zip(keys[:100].tolist(), t.rows(keys[:100]), strict=True):
        model.upsert(key, row)
    queries = random_rows(random, 4, 37)
    lists = [random.choice(keys, size).tolist() for size in (300, 0, 1, 20)]
    for sent, meant in (lists, lists), (lists[:1], lists[:1] * 4):
        reply = t.score(vectors=queries, candidates=sent, metric=metric)
        assert_scores(reply["scores"], brute_force(model, queries, meant, metric))
        assert reply["missing"] == []


@pytest.mark.parametrize("encoding", ["json", "msgpack", "packed"])
@pytest.mark.parametrize("key", ["int64", "string"])
@pytest.mark.parametrize("lengths", [[2, 0, 1] * 1000, [3, 140_000, 0, 5]], ids=["many", "long"])
def test_many_lists_and_long_ones(server, random, encoding, key, lengths):
    api = Api(server, encoding)
    t, spelt = api.create(t={"dim": 1, "key": key}), str if key == "string" else int
    t.upsert(map(spelt, range(900)), np.arange(900.0)[:, None])
    lists = [random.integers(0, 1000, length).tolist() for length in lengths]
    vectors = np.arange(len(lists))[:, None] % 7.0
    reply = t.score(vectors=vectors, candidates=[list(map(spelt, keys)) for keys in lists])
    assert reply["scores"] == [
        [key * (at % 7) if key < 900 else None for key in keys] for at, keys in enumerate(lists)
    ]
    api.clean_up()


def test_no_row_and_no_query_score_null(api):
    t = api.create(t={"dim": 2, "optimizer": SGD}, users={"dim": 2, "key": "string"})
    t.upsert([1, 2], [[1, 2], [0, 0]])
    version = t.upsert(["ana", "bo"], [[1, 0], [0, 3]], "users")["version"]
    query = {"table": "users", "keys": ["ana", "cy", "bo", "ana"], "padding_key": "bo"}
    assert t.score(query=query, candidates=[[1, 9, "2"]], min_version=version) == {
        "engine": t.name,
        "version": version,
        "scores": [[1, None, 0], [None] * 3, [None] * 3, [1, None, 0]],
        "missing": [1],
    }
    bags = {"table": "users", "keys": ["cy", "ana", "bo", "cy"], "lengths": [3, 0, 1]}
    reply = t.score(query=bags | {"combiner": "mean"}, candidates=[[1], [1], [1]])
    assert (reply["scores"], reply["missing"]) == ([[3.5], [None], [None]], [0, 3])
    assert t.score(query={"keys": [9], "on_missing": "zeros"}, candidates=[[1]])["scores"] == [[0]]
    assert t.score(vectors=[], candidates=[])["scores"] == []
    assert t.score(vectors=[], candidates=[[1]])["scores"] == []
    assert t.score(vectors=[[1, 1]] * 2, candidates=[[]])["scores"] == [[], []]


def test_scores_are_right_for_any_finite_numbers(api):
    t = api.create(t={"dim": 2})
    t.upsert(range(5), [[3e-30, 4e-30], [4e20, 3e20], [0, 1], [0, 0], [3e38, -3e38]])
    queries = [[3, 4], [3e30, 4e30], [3e-30, 4e-30], [0, 0]]
    reply = t.score(vectors=queries, candidates=[[0, 1, 2, 3]], metric="cosine")
    np.testing.assert_allclose(reply["scores"], [[1, 0.96, 0.8, 0]] * 3 + [[0] * 4], atol=1e-6)
    assert t.score(vectors=[[4, 4]], candidates=[[4]])["scores"] == [[0]]
    for candidates in [[2, 1]], [[3], [2, 1]]:
        with refused(422, "not_finite", "vectors[1]", "key 1 for query 1"):
            t.score(vectors=[[1, 0], [1e20, 0]], candidates=candidates)


@pytest.mark.parametrize(
    ("fields", "status", "field"),
    [
        ({"vectors": None}, 422, "vectors"),
        ({"query": {"keys": [0]}}, 422, "vectors"),
        ({"vectors": [[1, 2, 3]]}, 422, "vectors[0]"),
        ({"candidates": None}, 422, "candidates"),
        ({"candidates": []}, 422, "candidates"),
        ({"candidates": [[0]] * 3}, 422, "candidates"),
        ({"candidates": [0, 1]}, 422, "candidates[0]"),
        ({"candidates": [[0], [1, 4]]}, 422, "candidates[1][1]"),
        ({"candidates": [[0], [-1]]}, 422, "candidates[1][0]"),
        ({"candidates": [[0], [1, 1.0]]}, 422, "candidates[1][1]"),
        ({"candidates": [[True], [1]]}, 422, "candidates[0][0]"),
        ({"candidates": [[0], ["x"]]}, 422, "candidates[1][0]"),
        ({"k": 3}, 422, "k"),
        ({"table": "nowhere"}, 404, "table"),
        ({"vectors": [[1, 0]] * 9000, "candidates": [[0] * 9000]}, 413, "candidates"),
    ],
)
def test_a_bad_score_is_refused_with_its_field(encoded, fields, status, field):
    t = encoded.create_t()
    with refused(status, field=field):
        t.score(**{"vectors": [[1, 0], [0, 1]], "candidates": [[0]]} | fields)
