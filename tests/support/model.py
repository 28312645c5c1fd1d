"""What an engine should do, written again plainly: dicts and float64, one key at a time.

Requests are the JSON bodies that the server takes. Nothing here imports the server's code.
"""

import copy
import math

import numpy as np

_DEFAULTS = {
    "sgd": {},
    "adagrad": {"initial_accumulator": 0.1, "epsilon": 1e-10},
    "rowwise_adagrad": {"initial_accumulator": 0.0, "epsilon": 1e-8},
    "adam": {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8},
    "ftrl": {"initial_accumulator": 0.1, "l1": 0.0, "l2": 0.0, "beta": 0.0},
}


class KeyMissing(Exception):
    """`on_missing` is `error`, and a key has no row."""


class ModelTable:
    """`initial` gives a key's initial row. By default, zeros."""

    def __init__(self, spec, initial=None):
        self.dim = spec["dim"]
        self.is_index = spec.get("key") == "index"
        self.initial = initial or (lambda key: np.zeros(self.dim))
        self.rows, self.state, self.steps = {}, {}, 0
        self.optimizer = None
        self.set_optimizer(spec.get("optimizer"))
        for key in range(spec.get("rows") or 0):
            self.upsert(key, self.initial(key))

    def set_optimizer(self, optimizer):
        old_type = self.optimizer and self.optimizer["type"]
        self.optimizer = optimizer and _DEFAULTS[optimizer["type"]] | optimizer
        if not optimizer or optimizer["type"] != old_type:
            self.steps = 0
            self.state = {key: self._fresh_state(row) for key, row in self.rows.items()}

    def upsert(self, key, row):
        self.rows[key] = np.array(row, np.float64)
        self.state[key] = self._fresh_state(self.rows[key])

    def delete(self, key):
        if self.is_index:
            self.upsert(key, self.initial(key))
        elif key in self.rows:
            del self.rows[key], self.state[key]

    def row(self, key):
        return self.rows[key] if key in self.rows else np.array(self.initial(key), np.float64)

    def bags(self, feature):
        """Each output row as (key, factor) pairs, and the positions of the keys with no row."""
        keys, padding = feature["keys"], feature.get("padding_key")
        weights = feature.get("weights") or [1.0] * len(keys)
        missing = [at for at, key in enumerate(keys) if key != padding and key not in self.rows]
        on_missing = feature.get("on_missing") or ("initial" if self.optimizer else "zeros")
        if missing and on_missing == "error":
            raise KeyMissing
        skipped = set(missing) if on_missing == "skip" else set()
        bags, start = [], 0
        for length in feature.get("lengths", [1] * len(keys)):
            places = range(start, start + length)
            start += length
            bag = [(keys[at], weights[at]) for at in places if at not in skipped]
            bag = [(key, weight) for key, weight in bag if key != padding]
            divisor = {
                "sum": 1.0,
                "mean": sum(weight for _, weight in bag),
                "sqrtn": math.sqrt(sum(weight**2 for _, weight in bag)),
            }[feature.get("combiner", "sum")]
            if on_missing == "zeros":
                bag = [(key, weight) for key, weight in bag if key in self.rows]
            bags.append([(key, weight / divisor) for key, weight in bag] if divisor else [])
        return bags, missing

    def lookup(self, feature):
        bags, missing = self.bags(feature)
        values = np.zeros((len(bags), self.dim))
        for output, bag in zip(values, bags, strict=True):
            for key, factor in bag:
                output += factor * self.row(key)
        return values, missing

    def step(self, features, learning_rate=None):
        sums = {}
        for feature in features:
            for bag, gradient in zip(self.bags(feature)[0], feature["values"], strict=True):
                for key, factor in bag:
                    sums[key] = sums.get(key, 0) + factor * np.array(gradient, np.float64)
        self.steps += bool(sums)
        rate = self.optimizer["learning_rate"] if learning_rate is None else learning_rate
        for key, gradient in sums.items():
            if key not in self.rows:
                self.upsert(key, self.initial(key))
            self.rows[key] = self._stepped(self.rows[key], self.state[key], gradient, rate)

    def scores(self, query, metric="dot"):
        """Every key's score."""
        scores = {}
        for key, row in self.rows.items():
            norms = np.linalg.norm(row) * np.linalg.norm(query) if metric == "cosine" else 1.0
            scores[key] = float(row @ query / norms) if norms else 0.0
        return scores

    def _fresh_state(self, row):
        options = self.optimizer or {}
        state = {"a": options.get("initial_accumulator"), "m": 0.0, "v": 0.0}
        if options.get("type") == "ftrl":
            rate = options["learning_rate"]
            divisor = math.sqrt(state["a"]) + options["beta"] + 2 * rate * options["l2"]
            state["z"] = -row * divisor - np.sign(row) * rate * options["l1"]
        return state

    def _stepped(self, x, state, g, rate):
        options = self.optimizer
        if bound := options.get("clip_gradient"):
            g = np.clip(g, -bound, bound)
        x = x - rate * options.get("weight_decay", 0) * x
        match options["type"]:
            case "sgd":
                x = x - rate * g
            case "adagrad" | "rowwise_adagrad":
                squares = g**2 if options["type"] == "adagrad" else np.mean(g**2)
                state["a"] = state["a"] + squares
                x = x - rate * g / (np.sqrt(state["a"]) + options["epsilon"])
            case "adam":
                beta1, beta2 = options["beta1"], options["beta2"]
                state["m"] = beta1 * state["m"] + (1 - beta1) * g
                state["v"] = beta2 * state["v"] + (1 - beta2) * g**2
                size = rate * math.sqrt(1 - beta2**self.steps) / (1 - beta1**self.steps)
                x = x - size * state["m"] / (np.sqrt(state["v"]) + options["epsilon"])
            case "ftrl":
                before, state["a"] = state["a"], state["a"] + g**2
                z = state["z"] + rate * g - (np.sqrt(state["a"]) - np.sqrt(before)) * x
                state["z"] = z
                divisor = np.sqrt(state["a"]) + options["beta"] + 2 * rate * options["l2"]
                x = (np.clip(z, -rate * options["l1"], rate * options["l1"]) - z) / divisor
        if bound := options.get("clip_weights"):
            x = np.clip(x, -bound, bound)
        return x


class ModelEngine:
    def __init__(self, tables):
        self.tables = tables

    def lookup(self, features):
        return {
            name: self.tables[feature.get("table", name)].lookup(feature)
            for name, feature in features.items()
        }

    def update(self, body):
        """All or nothing."""
        tables = copy.deepcopy(self.tables)
        for name, part in body.get("delete", {}).items():
            for key in part["keys"]:
                tables[name].delete(key)
        for name, part in body.get("upsert", {}).items():
            for key, row in zip(part["keys"], part["values"], strict=True):
                tables[name].upsert(key, row)
        by_table = {}
        for name, feature in body.get("gradients", {}).items():
            by_table.setdefault(feature.get("table", name), []).append(feature)
        for name, features in by_table.items():
            tables[name].step(features, body.get("learning_rates", {}).get(name))
        self.tables = tables
