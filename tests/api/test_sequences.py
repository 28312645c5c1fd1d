"""Seeded random requests, each answered by the server and by a plain float64 model."""

import numpy as np
import pytest

from tests.api.support import random_rows, refused
from tests.support.model import KeyMissing, ModelEngine, ModelTable

KEYS = {
    "int64": [n * 0x0101010101010101 - 2**62 for n in range(12)],
    "uint64": [2**64 - 1 - n * 2**32 for n in range(12)],
    "string": ["k" * n for n in range(12)],
    "index": list(range(12)),
}
OPTIONS = {
    "sgd": {},
    "adagrad": {"initial_accumulator": 0.5, "epsilon": 0.01},
    "rowwise_adagrad": {"initial_accumulator": 0.5, "epsilon": 0.01},
    "adam": {"beta1": 0.7, "beta2": 0.9, "epsilon": 0.01},
    "ftrl": {"initial_accumulator": 0.5, "l1": 0.5, "l2": 0.3, "beta": 0.2},
}
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def optimizer(kind, *, tuned):
    chosen = {"type": kind, "learning_rate": 0.25}
    if tuned:
        chosen |= OPTIONS[kind] | {"clip_gradient": 1.0, "clip_weights": 1.25}
        chosen |= {} if kind == "ftrl" else {"weight_decay": 0.1}
    return chosen


class Run:
    """One engine with a table of each key type, and its model."""

    def __init__(self, api, chosen, seed):
        self.random = np.random.default_rng(seed)
        specs = {
            key_type: {"dim": 8, "key": key_type, "optimizer": chosen}
            | ({"rows": 12} if key_type == "index" else {})
            for key_type in KEYS
        }
        self.engine = api.create(**specs)
        initial = {t: dict(zip(KEYS[t], self.engine.rows(KEYS[t], t), strict=True)) for t in KEYS}
        self.model = ModelEngine({t: ModelTable(specs[t], initial[t].__getitem__) for t in KEYS})

    def pick(self, choices):
        return list(choices)[self.random.integers(len(choices))]

    def keys(self, table, count):
        return [self.pick(KEYS[table]) for _ in range(count)]

    def feature(self):
        table, random = self.pick(KEYS), self.random
        lengths = random.integers(0, 5, random.integers(0, 5)).tolist()
        feature = {"table": table, "keys": self.keys(table, sum(lengths))}
        if random.random() < 0.7:
            feature |= {"lengths": lengths, "combiner": self.pick(["sum", "mean", "sqrtn"])}
            if random.random() < 0.5:
                # Exact in binary, so that a divisor is zero in float32 just when it is in float64.
                feature["weights"] = random.choice([-1, 0, 0.5, 1, 2], sum(lengths)).tolist()
        if random.random() < 0.3:
            feature["padding_key"] = self.pick(feature["keys"] or KEYS[table])
        feature["on_missing"] = self.pick([None, "initial", "zeros", "skip"] * 5 + ["error"])
        return feature

    def update(self):
        body = {"delete": {}, "upsert": {}, "gradients": {}, "learning_rates": {}}
        for table in KEYS:
            if self.random.random() < 0.2:
                body["delete"][table] = {"keys": self.keys(table, 3)}
            if self.random.random() < 0.2:
                rows = random_rows(self.random, 3)
                body["upsert"][table] = {"keys": self.keys(table, 3), "values": rows}
            if self.random.random() < 0.2:
                body["learning_rates"][table] = 0.125
        for number in range(self.random.integers(6)):
            feature = self.feature()
            rows = random_rows(self.random, len(feature.get("lengths", feature["keys"])))
            body["gradients"][f"f{number}"] = feature | {"values": rows}
        try:
            self.model.update(body)
        except KeyMissing:
            with refused(422, "key_missing"):
                self.engine.update(**body)
        else:
            self.engine.update(**body)

    def look_up(self):
        features = {table: {"keys": KEYS[table]} for table in KEYS}
        features |= {f"f{number}": self.feature() for number in range(3)}
        try:
            expected = self.model.lookup(features)
        except KeyMissing:
            with refused(422, "key_missing"):
                self.engine.lookup(features)
            return
        found = self.engine.lookup(features)["features"]
        for name, (values, missing) in expected.items():
            assert found[name]["missing"] == missing, name
            np.testing.assert_allclose(found[name]["values"], values, err_msg=name, **CLOSE)

    def change_optimizer(self):
        table = self.pick(KEYS)
        chosen = optimizer(self.pick(OPTIONS), tuned=self.pick([False, True]))
        self.engine.patch(table, optimizer=chosen)
        self.model.tables[table].set_optimizer(chosen)

    def check_sizes(self):
        sizes = {name: table["rows"] for name, table in self.engine.describe()["tables"].items()}
        assert sizes == {name: len(table.rows) for name, table in self.model.tables.items()}


@pytest.mark.parametrize(("encoding", "tuned"), [("json", False), ("packed", True)])
@pytest.mark.parametrize("kind", OPTIONS)
def test_each_optimizer_follows_the_model(api, kind, tuned):
    run = Run(api, optimizer(kind, tuned=tuned), seed=[len(kind), tuned])
    for _ in range(20):
        run.update()
        run.look_up()
    run.check_sizes()


def test_optimizers_that_change_on_the_way_follow_the_model(api):
    run = Run(api, optimizer("adam", tuned=True), seed=len(api.encoding))
    for _ in range(30):
        run.change_optimizer()
        run.update()
        run.look_up()
    run.check_sizes()
