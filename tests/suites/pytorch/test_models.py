"""Whole models: the MovieLens example, the README's lines and the manual's."""

import re

import numpy as np
import pytest
import torch

from examples import movielens_torch
from tests.suites.pytorch.twins import assert_close
from tests.support.ratings import write_ratings
from tests.support.server import ROOT


def test_movielens_matches_local_sparse_embedding_bags(client, name, placement, tmp_path, capsys):
    ratings = write_ratings(tmp_path)
    movielens_torch.main([str(ratings), "--engine", name, "--placement", placement])

    losses, *differences = capsys.readouterr().out.splitlines()
    first, last = map(float, re.findall(r"\d\.\d+", losses))
    assert last < first / 2
    assert [float(line.split()[-1]) < 1e-4 for line in differences] == [True] * 4


def test_the_example_names_a_file_that_is_not_ratings(tmp_path, capsys):
    with pytest.raises(SystemExit):
        movielens_torch.main([str(write_ratings(tmp_path).with_name("movies.csv"))])
    assert "movies.csv does not hold" in capsys.readouterr().err


def test_both_sides_of_the_readmes_diff_train_the_same_rows(client):
    lines = re.search(r"```diff\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1].splitlines()
    torch.manual_seed(0)
    keys, start = np.arange(30), torch.randn(30, 16)
    drawn = [(torch.randint(30, (8, 5)), torch.randn(8)) for _ in range(20)]

    def run(side, set_rows):
        def batches():
            set_rows(names)
            yield from drawn

        def loss_of(pooled, stars):
            return (pooled.sum(1) - stars).square().mean()

        names = {"torch": torch, "client": client, "batches": batches(), "loss_of": loss_of}
        exec("\n".join(line[1:] for line in lines if line[:1] in (" ", side)), names)
        return names

    local = run("-", lambda names: names["films"].weight.detach()[:30].copy_(start))
    run("+", lambda _: client.upsert("recs", "films", keys, start))
    rows = torch.from_numpy(client.lookup("recs", "films", keys))
    assert_close(rows, local["films"].weight[:30])
    assert (rows != start).all()


def test_the_manuals_examples_run(client):
    page = (ROOT / "docs/training.md").read_text().partition("## JAX")[0]
    first, scaling, prefetching = re.findall(r"```python\n(.*?)```", page, re.S)
    exec(first, names := {})
    with names["client"]:
        version = client.node().version
        exec(scaling, names | {"model": names["tables"], "device": "cpu"})
        exec(prefetching, names | {"batches": [(names["inputs"], names["clicks"])] * 3})
    assert client.node().version == version + 4
    assert client.get_engine("shop").tables["items"].rows == 3
