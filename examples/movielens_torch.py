"""Trains one PyTorch model twice, with local tables and with the server's, and compares the two.

    tpu-embed serve &
    python examples/movielens_torch.py ml-latest-small/ratings.csv

The file has a header, then userId, movieId and rating, as GroupLens publishes it. A rating is
predicted from the user, the film, and the films that the user rated on the lines before it.
Each run starts the engine's rows again from the beginning.
"""

import argparse
import copy

import numpy as np
import torch
from torch import nn
from tpu_embedding_client import Client
from tpu_embedding_client.torch import Bags, EmbeddingBag, ServerEmbeddings

DIM, BATCH, HISTORY = 16, 256, 10
RATE, ACCUMULATOR = 0.1, 1e-3
TABLE_OF = {"user": "users", "film": "films", "history": "films"}


class LocalEmbeddings(nn.ModuleDict):
    """What `ServerEmbeddings` stands in for."""

    def __init__(self, keys):
        super().__init__()
        for table, of_table in keys.items():
            rows = 0.1 * torch.randn(int(of_table.max()) + 1, DIM)
            self[table] = nn.EmbeddingBag.from_pretrained(rows, freeze=False, sparse=True)

    def forward(self, inputs):
        return {name: self[TABLE_OF[name]](*bags) for name, bags in inputs.items()}


class Recommender(nn.Module):
    def __init__(self, embeddings, head):
        super().__init__()
        self.embeddings, self.head = embeddings, head

    def forward(self, inputs):
        rows = self.embeddings(inputs)
        affinity = ((rows["user"] + rows["history"]) * rows["film"]).sum(1)
        return affinity + self.head(torch.cat(list(rows.values()), 1))[:, 0]


def batches_of(users, films, stars, count):
    """A user's first rating has an empty history."""
    random = np.random.default_rng(0)
    for _ in range(count):
        lines = random.integers(len(stars), size=BATCH)
        before = lines[:, None] - np.arange(1, HISTORY + 1)
        own = (before >= 0) & (users[before.clip(0)] == users[lines, None])
        lengths = torch.tensor(own.sum(1))
        inputs = {
            "user": Bags(torch.tensor(users[lines, None])),
            "film": Bags(torch.tensor(films[lines, None])),
            "history": Bags(torch.tensor(films[before[own]]), lengths.cumsum(0) - lengths),
        }
        yield inputs, torch.tensor(stars[lines] - stars.mean(), dtype=torch.float32)


def train(model, sparse_optimizer, batches):
    """Gives each step's loss. `ServerEmbeddings` is its own optimizer."""
    dense_optimizer, losses = torch.optim.Adam(model.head.parameters()), []
    for inputs, stars in batches:
        model.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), stars)
        loss.backward()
        dense_optimizer.step()
        sparse_optimizer.step()
        losses.append(loss.item())
    return np.array(losses)


def copied_to_server(local, keys, client, engine, placement):
    adagrad = {"type": "adagrad", "learning_rate": RATE, "initial_accumulator": ACCUMULATOR}
    spec = {"dim": DIM, "optimizer": adagrad, "placement": placement}
    client.create_engine(engine, dict.fromkeys(keys, spec))
    for table, of_table in keys.items():
        rows = local.embeddings[table].weight.detach()[of_table]
        client.upsert(engine, table, of_table, rows, piece_rows=100_000)
    features = {name: EmbeddingBag(table) for name, table in TABLE_OF.items()}
    return Recommender(ServerEmbeddings(client, engine, features), copy.deepcopy(local.head))


@torch.no_grad()
def differences(local, served, keys, client, engine):
    for table, of_table in keys.items():
        rows = torch.from_numpy(client.lookup(engine, table, of_table))
        yield table, (rows - local.embeddings[table].weight[of_table]).abs().max().item()
    ours, theirs = (nn.utils.parameters_to_vector(m.head.parameters()) for m in (served, local))
    yield "dense layers", (ours - theirs).abs().max().item()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ratings", type=argparse.FileType(encoding="utf-8"))
    parser.add_argument("--engine", default="movielens-torch")
    parser.add_argument("--placement", default="auto", choices=["auto", "host", "device"])
    parser.add_argument("--steps", type=int, default=200)
    given = parser.parse_args(arguments)
    with given.ratings as file:
        if given.steps < 1:
            parser.error("--steps must be 1 or more.")
        try:
            columns = np.loadtxt(
                file, "i8,i8,f8", delimiter=",", skiprows=1, usecols=(0, 1, 2), unpack=True, ndmin=1
            )
        except ValueError as error:
            parser.error(f"{file.name} does not hold userId, movieId and rating: {error}")
    if not len(columns[0]) or min(columns[0].min(), columns[1].min()) < 0:
        parser.error(f"{file.name} must hold a rating or more, and no negative id.")
    keys = {"users": np.unique(columns[0]), "films": np.unique(columns[1])}
    batches = list(batches_of(*columns, given.steps))

    torch.manual_seed(0)
    torch.sparse.check_sparse_tensor_invariants.disable()  # Or its own optimizer warns.
    head = nn.Sequential(nn.Linear(len(TABLE_OF) * DIM, 32), nn.Tanh(), nn.Linear(32, 1))
    local = Recommender(LocalEmbeddings(keys), head)
    adagrad = torch.optim.Adagrad(
        local.embeddings.parameters(), RATE, initial_accumulator_value=ACCUMULATOR
    )
    with Client() as client:
        served = copied_to_server(local, keys, client, given.engine, given.placement)
        ours, theirs = train(served, served.embeddings, batches), train(local, adagrad, batches)
        found = dict(differences(local, served, keys, client, given.engine))
    print(f"Loss: {ours[:10].mean():.3f} at first, {ours[-10:].mean():.3f} at the end")
    for what, largest in (found | {"losses": np.abs(ours - theirs).max()}).items():
        print(f"Largest difference in the {what}: {largest:.1e}")


if __name__ == "__main__":
    main()
