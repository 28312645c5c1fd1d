"""What a key with no row reads as, and what its gradient does."""

import pytest

from tests.api.support import SGD, ZEROS

UNIFORM = {"type": "uniform", "limit": 1, "seed": 3}
MEAN = {"lengths": [2], "combiner": "mean"}


def test_a_frozen_table_serves_no_noise(api):
    t = api.create(t={"dim": 2, "optimizer": SGD})
    t.upsert([1], [[4, 8]])
    initial = t.rows([99])
    assert all(initial[0])
    t.patch(optimizer=None)
    found = t.feature([99])
    assert (found["values"].tolist(), found["missing"]) == ([[0, 0]], [0])
    assert t.rows([1, 99], **MEAN) == [[2, 4]]
    assert t.rows([99], on_missing="initial") == initial
    t.patch(optimizer=SGD)
    assert t.rows([99]) == initial


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_zeros_are_the_default_without_an_optimizer_whatever_the_initializer(placed, dtype):
    t = placed.create(t={"dim": 2, "dtype": dtype, "initializer": UNIFORM})
    t.upsert([1], [[4, 4]])
    assert t.rows([99, 1]) == [[0, 0], [4, 4]]


def test_a_zero_row_counts_in_its_bag(api):
    t = api.create(t={"dim": 2, "optimizer": SGD})
    t.upsert([1], [[4, 8]])
    assert t.rows([99, 1], on_missing="zeros") == [[0, 0], [4, 8]]
    found = t.feature([1, 99], on_missing="zeros", **MEAN)
    assert (found["values"].tolist(), found["missing"]) == ([[2, 4]], [1])


def test_a_zero_row_counts_in_a_gradients_divisor_and_is_not_inserted(api):
    t = api.create(t={"dim": 2, "initializer": ZEROS, "optimizer": SGD})
    t.upsert([1], [[4, 8]])
    t.step([1, 99], [[2, 2]], on_missing="zeros", **MEAN)
    t.step([99, 1], [[5, 5], [1, 1]], on_missing="zeros")
    assert (t.rows([1]), t.present([99])) == ([[2, 6]], [])
    gradient = {"table": "t", "keys": [99], "values": [[1, 1]]}
    t.update(gradients={"a": gradient, "b": gradient | {"on_missing": "zeros"}})
    assert t.rows([99]) == [[-1, -1]]


def test_a_query_skips_unknown_keys_unless_told_otherwise(placed):
    t = placed.create(t={"dim": 2, "optimizer": SGD})
    t.upsert([1], [[1, 2]])
    query = {"keys": [1, 99]} | MEAN
    assert t.search(query=query)["scores"] == [[5]]
    assert t.search(query=query | {"on_missing": "zeros"})["scores"] == [[2.5]]


def test_the_inference_protocol_reads_zeros_unless_told_otherwise(placed):
    t = placed.create(t={"dim": 2, "optimizer": SGD})
    body = {"inputs": [{"name": "t", "datatype": "INT64", "shape": [1], "data": [99]}]}

    def infer(**more):
        reply = placed.server.call("POST", f"/v2/models/{t.name}/infer", body | more)
        return reply["outputs"][0]["data"]

    assert infer() == infer(parameters={"combiner": "sum"}) == [0, 0]
    assert infer(parameters={"on_missing": "initial"}) == pytest.approx(t.rows([99])[0])
