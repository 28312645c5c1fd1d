"""A pull and a push around a jitted step, beside the same arithmetic in NumPy."""

import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tpu_embedding_client import AsyncClient, Client, ConnectionFailed, Feature, Invalid, NotFound
from tpu_embedding_client.training import ServerTables

from tests.support.relay import Relay, lose_reply, lose_request
from tests.support.server import ROOT

ONE = np.ones((1, 2), np.float32)


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


@pytest.fixture
def tables(client, engine):
    return ServerTables(client, engine)


def rows_of(tables, *keys):
    return tables.client.lookup(tables.engine, "int64", keys).tolist()


def test_a_jitted_step_trains_string_and_64_bit_keys(client, name, placement):
    spec = {"dim": 3, "placement": placement, "optimizer": {"type": "sgd", "learning_rate": 0.1}}
    client.create_engine(name, {"users": spec | {"key": "string"}, "items": spec})
    names, ids = ["ana", "bo"], np.array([2**62 + 1, 2**62 + 2, -5])
    users, items = client.lookup(name, "users", names), client.lookup(name, "items", ids)
    features = {
        "users": names,
        "item": Feature(ids[:2], table="items"),
        "history": Feature(bags=[ids[1:], []], table="items", combiner="mean"),
    }
    pooling = np.array([[0, 0.5, 0.5], [0, 0, 0]]) + np.eye(2, 3)
    gradients = jax.jit(jax.grad(lambda of: jnp.sum(of["users"] * (of["item"] + of["history"]))))

    tables = ServerTables(client, name)
    for rate in (0.1, 0.5, 0.2):
        pulled = tables.pull(features)
        updated = tables.push(pulled, gradients(pulled.values), learning_rates={"items": rate})
        assert updated.version == pulled.version + 1
        users, items = users - 0.1 * pooling @ items, items - rate * pooling.T @ users
    np.testing.assert_allclose(client.lookup(name, "users", names), users, atol=1e-6)
    np.testing.assert_allclose(client.lookup(name, "items", ids), items, atol=1e-6)


def test_more_pulls_than_a_request_has_features_are_one_step(tables):
    pulls = [tables.pull({"int64": np.array([key])}) for key in [7, -1] * 520]
    for padding in (None, 7):
        for _ in range(2):
            bag = Feature(bags=[[7, 3]], weights=[[1, 2]], padding_key=padding)
            pulls.append(tables.pull({"int64": bag}))
    updated = tables.push_together((pulled, {"int64": ONE}) for pulled in pulls)
    assert updated.version == pulls[-1].version + 1
    assert rows_of(tables, 7, -1, 3) == [[1 - 522, 2 - 522], [-520, -520], [3 - 8, 4 - 8]]


@pytest.mark.parametrize("fault", [lose_request, lose_reply])
def test_a_pull_is_stepped_once_however_often_it_is_pushed(server, engine, fault):
    with Relay(server.port) as relay, Client(f"http://127.0.0.1:{relay.port}", retries=0) as client:
        tables = ServerTables(client, engine)
        pulled = tables.pull({"int64": [7]})
        relay.on_next(b"/update", fault)
        relay.refusing = True  # Or the call would go on at once, on a new connection.
        with pytest.raises(ConnectionFailed):
            tables.push(pulled, {"int64": ONE})
        relay.refusing = False
        assert tables.push(pulled, {"int64": ONE}) == tables.push(pulled, {"int64": ONE})
        with pytest.raises(Invalid) as refused:
            tables.push(pulled, {"int64": 2 * ONE})
        assert refused.value.code == "idempotency_key_reused"
        assert rows_of(tables, 7) == [[0, 1]]


def test_a_push_goes_to_the_engine_that_was_read(client, engine, tables):
    other, alias = f"{engine}-next", f"{engine}-live"
    client.create_engine(other, {"int64": client.get_engine(engine).tables["int64"].spec})
    live, pulls = ServerTables(client, alias), []
    for target in (engine, other):
        client.set_alias(alias, target)
        pulls.append(live.pull({"int64": [7]}))
    live.push_together([(pulls[0], {"int64": ONE}), (pulls[1], {"int64": 5 * ONE})])
    assert (rows_of(tables, 7), rows_of(live, 7)) == ([[0, 1]], [[-5, -5]])


def test_a_table_trains_only_while_it_has_an_optimizer(client, engine, tables):
    def push_both():
        pulled = tables.pull({"int64": [7], "string": ["a"]})
        tables.push(pulled, {"int64": ONE, "string": ONE}, learning_rates={"string": 3})
        return client.lookup(engine, "string", ["a"]).tolist()

    assert push_both() == push_both() == [[0, 0]]
    assert tables.push(tables.pull({"string": ["a"]}), {"string": ONE}) is None
    client.patch_table(engine, "string", optimizer={"type": "sgd", "learning_rate": 1})
    assert push_both() == [[-3, -3]]
    client.patch_table(engine, "string", optimizer=None)
    assert push_both() == [[-3, -3]]
    assert rows_of(tables, 7) == [[-3, -2]]


def test_a_prefetch_copies_its_keys_and_raises_when_it_is_used(tables):
    keys = np.array([7])
    ahead, failing = tables.prefetch({"int64": keys}), tables.prefetch({"absent": keys})
    keys[0] = 3
    assert ahead.result().values["int64"].tolist() == [[1, 2]]
    tables.push(ahead.result(), {"int64": jnp.ones((1, 2), jnp.bfloat16)})
    assert rows_of(tables, 7, 3) == [[0, 1], [3, 4]]
    with pytest.raises(NotFound):
        failing.result()


def test_bad_gradients_are_named_and_change_nothing(tables):
    pulled = tables.pull({"int64": [7], "again": Feature([3], table="int64")})
    for bad, cause in (
        (ONE, "by feature name"),
        ({"int64": ONE, "other": ONE}, "'other' was not pulled"),
        ({"int64": ONE, "again": ONE.T}, r"gradient of 'again' must have the shape \(1, dim\)"),
        ({"int64": ONE, "again": ONE * np.nan}, "again"),
    ):
        with pytest.raises((TypeError, ValueError, Invalid), match=cause):
            tables.push(pulled, bad)
    with pytest.raises(TypeError, match="a pull's result, not dict"):
        tables.push(pulled.values, pulled.values)
    with pytest.raises(TypeError, match="not AsyncClient"):
        ServerTables(AsyncClient(tables.client.url), tables.engine)
    tables.push(pulled, {"int64": ONE, "again": None})
    assert rows_of(tables, 7, 3) == [[0, 1], [3, 4]]


def test_no_framework_is_imported_and_a_missing_pytorch_is_explained():
    program = """
import sys, tpu_embedding_client.training
assert not {"jax", "torch"} & set(sys.modules)
sys.modules["torch"] = None
import tpu_embedding_client.torch
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "tpu-embedding-client[torch]" in ended.stderr.splitlines()[-1]


def test_the_manuals_example_runs(server, monkeypatch):
    monkeypatch.setenv("EMBED_URL", server.url)
    section = (ROOT / "docs/training.md").read_text().partition("## JAX")[2]
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], names := {})
    assert names["losses"][-1] < names["losses"][0] / 10
