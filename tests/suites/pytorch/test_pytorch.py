"""The same batches go to a server and to PyTorch, and the rows must agree."""

import numpy as np
import pytest
import torch
from torch.nn.functional import embedding_bag

from tests.api.support import Api, random_rows

ROWS, DIM, BAGS = 60, 8, 16
CLOSE = {"rtol": 1e-4, "atol": 1e-5}

OPTIMIZERS = {
    "sgd": ({"type": "sgd"}, torch.optim.SGD, {}),
    "adagrad": ({"type": "adagrad"}, torch.optim.Adagrad, {"initial_accumulator_value": 0.1}),
    "adagrad-tuned": (
        {"type": "adagrad", "initial_accumulator": 0, "epsilon": 0.1},
        torch.optim.Adagrad,
        {"eps": 0.1},
    ),
    "adam": ({"type": "adam"}, torch.optim.SparseAdam, {}),
    "adam-tuned": (
        {"type": "adam", "beta1": 0.5, "beta2": 0.8, "epsilon": 0.1},
        torch.optim.SparseAdam,
        {"betas": (0.5, 0.8), "eps": 0.1},
    ),
}
POOLINGS = {
    "sum": {},
    "mean": {"combiner": "mean"},
    "weighted": {"weights": True},
    "padded-mean": {"combiner": "mean", "padding_key": 0},
    "padded-weighted": {"weights": True, "padding_key": 0},
}


@pytest.fixture
def api(server, placement):
    return Api(server, "packed", placement)


def table_and_weight(api, random, **spec):
    rows = random_rows(random, ROWS, DIM)
    table = api.create(t={"dim": DIM} | spec)
    table.upsert(range(ROWS), rows)
    return table, torch.tensor(rows, requires_grad=True)


def ragged(random, pooling):
    """Some bags are empty, and low keys repeat within and across bags."""
    lengths = random.integers(0, 7, BAGS)
    keys = (ROWS * random.random(lengths.sum()) ** 3).astype(np.int64)
    feature = pooling | {"keys": keys.tolist(), "lengths": lengths}
    if pooling.get("weights"):
        feature["weights"] = random.normal(size=len(keys)).astype(np.float32)
    return feature


def pooled(weight, feature):
    lengths = feature["lengths"]
    return embedding_bag(
        torch.tensor(feature["keys"]),
        weight,
        torch.tensor(lengths.cumsum() - lengths),
        mode=feature.get("combiner", "sum"),
        per_sample_weights=torch.tensor(feature["weights"]) if "weights" in feature else None,
        padding_idx=feature.get("padding_key"),
        sparse=True,
    )


@pytest.mark.parametrize("pooling", POOLINGS)
def test_pooling_equals_embedding_bag(api, pooling):
    random = np.random.default_rng(1)
    table, weight = table_and_weight(api, random)
    for _ in range(10):
        feature = ragged(random, POOLINGS[pooling])
        np.testing.assert_allclose(table.rows(**feature), pooled(weight, feature).tolist(), **CLOSE)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_equals_torch_optim(api, name):
    """Two features share the table, and the learning rate follows a schedule."""
    random, (ours, theirs, options) = np.random.default_rng(2), OPTIMIZERS[name]
    table, weight = table_and_weight(api, random, optimizer=ours | {"learning_rate": 0.05})
    optimizer, poolings = theirs([weight], lr=0.05, **options), list(POOLINGS.values())
    for step in range(30):
        rate = 0.05 if step < 15 else 0.02
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        gradients = {}
        for number in range(2):
            feature = ragged(random, poolings[(step + number) % len(poolings)])
            upstream = random_rows(random, BAGS, DIM)
            pooled(weight, feature).backward(torch.tensor(upstream))
            gradients[f"f{number}"] = feature | {"table": "t", "values": upstream}
        optimizer.step()
        table.update(gradients=gradients, learning_rates=None if step < 15 else {"t": rate})
        np.testing.assert_allclose(table.rows(range(ROWS)), weight.tolist(), **CLOSE)
