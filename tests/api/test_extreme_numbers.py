"""Huge and tiny numbers in search and `int8`, against float64 over the rows as stored."""

import numpy as np
import pytest

from tests.api.support import random_rows, refused

LARGEST = float(np.finfo(np.float32).max)
SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)
WIDE_DTYPES = ["float32", "bfloat16", "int8"]
"""Those with float32's range."""


def filled(api, rows, dtype="float32"):
    t = api.create(t={"dim": len(rows[0]), "dtype": dtype})
    t.upsert(range(len(rows)), np.array(rows, np.float32))
    return t


def check_search(t, queries, k, metric="dot"):
    rows = np.array(t.rows(range(t.table()["rows"])))
    queries = np.array(queries, np.float32)
    expected = queries.astype(np.float64) @ rows.T
    if metric == "cosine":
        expected /= np.linalg.norm(rows, axis=1)
        expected /= np.linalg.norm(queries.astype(np.float64), axis=1, keepdims=True)
    reply = t.search(vectors=queries, k=k, metric=metric)
    close = {"rtol": 1e-5, "atol": 1e-5}
    np.testing.assert_allclose(reply["scores"], -np.sort(-expected)[:, :k], **close)
    of_keys = np.take_along_axis(expected, np.array(reply["keys"]), 1)
    np.testing.assert_allclose(reply["scores"], of_keys, **close)
    assert all(len(set(keys)) == len(keys) for keys in reply["keys"])


def test_cosine_neither_overflows_nor_underflows(api):
    t = api.create(t={"dim": 2})
    t.upsert([1, 2, 3], [[3e-30, 4e-30], [4e20, 3e20], [0, 1]])
    reply = t.search(vectors=[[3, 4]], metric="cosine")
    assert reply["keys"] == [[1, 2, 3]]
    np.testing.assert_allclose(reply["scores"], [[1, 0.96, 0.8]], atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [
        *((dtype, sizes) for dtype in WIDE_DTYPES for sizes in ([3e-38, 1e-36, 1], [1e20, 3e38])),
        ("float16", [2e-7, 1, 65000]),
    ],
)
def test_cosine_is_right_for_any_finite_norms(placed, random, dtype, sizes):
    def spread(sizes):
        shape = len(sizes), 8
        return random.uniform(0.5, 1, shape) * random.choice([-1, 1], shape) * np.c_[sizes]

    t = filled(placed, spread(sizes * 20), dtype)
    for k in (3, 100):
        check_search(t, spread([3e-38, 1, 3e38]), k, "cosine")


def test_a_score_past_float32_is_refused_by_its_key(api):
    t = api.create(t={"dim": 2, "key": "string"})
    t.upsert(["small", "huge"], [[1, 0], [2e20, 0]])
    with refused(422, "not_finite", "vectors[0]", says="'huge'"):
        t.search(vectors=[[1e20, 0]])
    with refused(422, "not_finite", "vectors[1]", says="'huge'"):
        t.search(vectors=[[1, 0], [-1e20, 0]])
    with refused(422, "not_finite", "query", says="'huge'"):
        t.search(query={"keys": ["huge"]})


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_an_overflow_that_is_not_returned_is_no_error(placed, dtype):
    t = filled(placed, [[1, 1], [2e20, 2e20], [3e20, 3e20], [2, 2]], dtype)
    assert t.search(vectors=[[1e20, 0]], exclude=[[1, 2]])["keys"] == [[3, 0]]
    assert t.search(vectors=[[-1e20, 0]], k=2)["keys"] == [[0, 3]]
    assert t.search(vectors=[[-1e20, 0]], exclude=[[1, 2]])["keys"] == [[0, 3]]
    # Its products overflow both ways.
    assert t.search(vectors=[[1e20, -2e20]], k=2)["keys"] == [[0, 3]]
    with refused(422, "not_finite", says="key 1 "):
        t.search(vectors=[[-1e20, 0]], k=3)
    t.delete([1, 2])
    assert t.search(vectors=[[1e20, 0]])["keys"] == [[3, 0]]


@pytest.mark.parametrize("dtype", [*WIDE_DTYPES, "float16"])
@pytest.mark.parametrize("size", [1e9, 1e30, 3e38])
def test_products_that_overflow_or_cancel_leave_the_true_score(placed, dtype, size):
    t = filled(placed, [[3, 3, 3], [7, 7, 7], [-5, -5, -5], [60000, 60000, 0]], dtype)
    for k in (1, 4):
        check_search(t, [[size, -size, size / 2**26], [-size, size, -size / 2**26]], k)


@pytest.mark.parametrize(("size", "rest"), [(1e9, 8), (3e38, 0)])
def test_a_few_huge_rows_take_their_place_among_many(placed, random, size, rest):
    rows, queries = random_rows(random, 5000), random_rows(random, 70)
    queries[:, :2] = 4
    t, huge = filled(placed, rows), [7, 2500, 4999]
    t.upsert(huge, [[size, -size, *(rows[key, 2:] * rest).tolist()] for key in huge])
    for k in (10, 3000):
        check_search(t, queries, k)
    t.upsert(huge, rows[huge])
    for _ in range(2):
        check_search(t, queries, 10)


def test_no_key_is_an_empty_marker(api):
    t, keys = api.create(t={"dim": 2}), [-1, 0, -(2**63), 2**63 - 1]
    t.upsert(keys, [[1, 2], [3, 4], [5, 6], [7, 8]])
    assert t.search(vectors=[[1, 0]])["keys"] == [keys[::-1]]
    t.delete([-1])
    assert t.present(keys) == keys[1:]
    assert t.rows(keys[1:]) == [[3, 4], [5, 6], [7, 8]]
    assert t.search(vectors=[[1, 0]])["keys"] == [keys[:0:-1]]


def test_quantising_a_zero_range_keeps_the_values(api):
    rows = [[0, 0], [2.5, 2.5], [LARGEST] * 2, [-LARGEST] * 2, [SMALLEST_NORMAL] * 2]
    t = filled(api, rows, "int8")
    assert t.rows(range(5)) == t.rows(range(5), lengths=[1] * 5) == rows


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (-3e38, 3e38),
        (-LARGEST, LARGEST),
        (0, LARGEST),
        (-LARGEST, 1),
        (3.402822e38, LARGEST),
        (1e8, 1e8 + 8),
        (1e-35, 1.001e-35),
        (-1e-38, 1e-36),
        (0, 1e-40),
        (-1e-44, 4e-43),
        (0, 1e-44),
    ],
)
def test_an_int8_row_of_any_range_is_within_half_a_level(placed, low, high):
    sent = np.linspace(low, high, 8).astype(np.float32).astype(np.float64)
    t = filled(placed, [sent], "int8")
    (stored,) = t.rows([0])
    rounding = max(-low, high) * 2**-20
    np.testing.assert_allclose(stored, sent, rtol=0, atol=(high - low) / 510 + rounding + 2**-149)

    scores = np.ravel(t.search(vectors=np.eye(8))["scores"]).astype(np.float32)
    for decoded in (t.rows([0], lengths=[1])[0], scores):
        np.testing.assert_allclose(decoded, stored, rtol=0, atol=rounding)


@pytest.mark.parametrize("dtype", [*WIDE_DTYPES, "float16"])
@pytest.mark.parametrize("combiner", ["mean", "sqrtn"])
def test_the_size_of_its_weights_does_not_alter_a_divided_bag(placed, dtype, combiner):
    size = 1e-4 if dtype == "float16" else 1e-30
    t = filled(placed, [[size, -size], [3 * size, size], [5, 7], [9, 6]], dtype)
    rows = np.array(t.rows(range(4)))
    sizes = [1e-44, 1e-38, 1e-20, 1, 1e38]
    weights = np.float32([[size, 3e38, 3 * size] for size in sizes]).astype(np.float64)
    counted = weights[:, ::2]
    divisors = counted.sum(axis=1) if combiner == "mean" else np.linalg.norm(counted, axis=1)
    bags = {"lengths": [3] * len(sizes), "weights": weights.ravel(), "combiner": combiner}
    for first in (0, 2):
        pooled = t.rows([first, 99, first + 1] * len(sizes), on_missing="skip", **bags)
        expected = counted @ rows[first : first + 2] / divisors[:, None]
        np.testing.assert_allclose(pooled, expected, rtol=1e-5)


def test_weights_that_cancel_leave_the_least_as_the_divisor(placed):
    t = filled(placed, [[0, 0], [3, 4]])
    bag = {"lengths": [3], "weights": [1e30, -1e30, 1e-30], "combiner": "mean"}
    np.testing.assert_allclose(t.rows([0, 0, 1], **bag), [[3, 4]], rtol=1e-6)


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
@pytest.mark.parametrize("weights", [[1, 1], [3e38, 3e38], [3e38, -3e38]])
def test_a_bag_that_overflows_is_refused_in_valid_json(placed, dtype, weights):
    t = filled(placed, [[3e38, -3e38], [2e38, -2e38]], dtype)
    bag = {"keys": [0, 1], "lengths": [2], "weights": weights}
    with refused(422, "not_finite", "features.t"):
        t.lookup({"t": bag})
    with refused(422, "not_finite", "query"):
        t.search(query=bag)
