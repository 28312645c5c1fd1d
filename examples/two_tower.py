"""A two-tower model whose dense layers train in JAX while its tables live in the server.

    tpu-embed serve &
    python examples/two_tower.py

Each step pulls a batch's rows, differentiates the loss with respect to both those rows and the
dense layers, and pushes the rows' gradients back. Keys stay outside `jit`. The server steps the
tables with their own optimizer. The trainer never holds a table, so the tables can outgrow it.

The clicks are synthetic: users and items each belong to a genre, and users click within their own.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from tpu_embedding_client import Client, Feature
from tpu_embedding_client.training import ServerTables

USERS, ITEMS, GENRES = 200, 400, 10
DIM, HIDDEN, BATCH = 8, 32, 128
DENSE_LEARNING_RATE = 0.1
# A row's share of a mean loss is small, and the default accumulator would drown it.
ADAGRAD = {"type": "adagrad", "learning_rate": 0.1, "initial_accumulator": 1e-6}
TRAINED = {"dim": DIM, "optimizer": ADAGRAD}
TABLES = {"users": TRAINED | {"key": "string"}, "items": TRAINED, "catalog": {"dim": DIM}}


def clicks(random, users):
    """An item for each of `users`. The genre of user or item n is n % GENRES."""
    return GENRES * random.integers(ITEMS // GENRES, size=len(users)) + users % GENRES


def user_features(random, users):
    """Who they are, and their last few clicks. Some have none: an empty bag pools to zeros."""
    history = [clicks(random, np.full(random.integers(4), user)) for user in users]
    return {
        "user": Feature([f"user-{user}" for user in users], table="users"),
        "history": Feature(bags=history, table="items", combiner="mean"),
    }


def new_tower(random, inputs):
    shapes = (inputs, HIDDEN), (HIDDEN, DIM)
    return [random.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for shape in shapes]


@jax.jit
def tower(layers, *rows):
    return jax.nn.relu(jnp.concatenate(rows, axis=1) @ layers[0]) @ layers[1]


def loss_of(dense, rows):
    """Each user should score their own click above the rest of the batch's."""
    users = tower(dense["user"], rows["user"], rows["history"])
    items = tower(dense["item"], rows["item"])
    return -jnp.diagonal(jax.nn.log_softmax(users @ items.T)).mean()


@jax.jit
def step(dense, rows):
    loss, (of_dense, of_rows) = jax.value_and_grad(loss_of, argnums=(0, 1))(dense, rows)
    return loss, jax.tree.map(lambda x, g: x - DENSE_LEARNING_RATE * g, dense, of_dense), of_rows


def train(tables, dense, random, steps):
    for number in range(1, steps + 1):
        users = random.integers(USERS, size=BATCH)
        features = user_features(random, users)
        features["item"] = Feature(clicks(random, users), table="items")
        pulled = tables.pull(features)
        loss, dense, of_rows = step(dense, pulled.values)
        # One atomic step. "history" and "item" share a table, and their gradients are summed.
        tables.push(pulled, of_rows)
        if number % 50 == 0:
            print(f"step {number}: loss {loss:.3f}")
    return dense


def precision(client, engine, dense, random):
    """Stores the item tower's outputs, and searches them for each user's ten best."""
    items, users = np.arange(ITEMS), np.arange(USERS)
    outputs = tower(dense["item"], client.lookup(engine, "items", items))
    client.upsert(engine, "catalog", items, outputs)
    rows = client.lookup_features(engine, user_features(random, users)).values
    hits = client.search(engine, "catalog", tower(dense["user"], rows["user"], rows["history"]))
    return np.mean(np.array(hits.keys) % GENRES == users[:, None] % GENRES)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--engine", default="two-tower", help="a second run trains its rows further"
    )
    parser.add_argument("--steps", type=int, default=200)
    given = parser.parse_args(arguments)
    random = np.random.default_rng(0)
    dense = {"user": new_tower(random, 2 * DIM), "item": new_tower(random, DIM)}
    with Client() as client:
        client.create_engine(given.engine, TABLES)
        before = precision(client, given.engine, dense, random)
        dense = train(ServerTables(client, given.engine), dense, random, given.steps)
        after = precision(client, given.engine, dense, random)
    print(f"Recommendations in the user's genre: {before:.0%} before training, {after:.0%} after")


if __name__ == "__main__":
    main()
