"""A pull and a push around a training step. It serves JAX as it is, and the PyTorch module."""

import uuid
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Keys, checked_rows
from .clients import Client
from .errors import Invalid, NotFound
from .features import Feature, as_feature, joined, settings_of
from .replies import Floats, Updated


@dataclass(frozen=True, eq=False)
class Pulled:
    """One lookup's rows, and what their gradients will need."""

    engine: str
    """The engine's own name, even if the tables were opened by an alias."""
    version: int
    values: dict[str, Floats] = field(repr=False)
    """For each feature, a row for each key or bag. Pass this, and no more, into `jit`."""
    missing: dict[str, list[int]] = field(repr=False)
    features: dict[str, Feature] = field(repr=False)
    idempotency_key: str = field(init=False, default_factory=lambda: uuid.uuid4().hex)
    """Of its push."""


Gradients: TypeAlias = Mapping[str, ArrayLike | None]
"""Of some or all of a pull's `values`, under the same names."""
Batch: TypeAlias = tuple[Pulled, Gradients]
_Sent: TypeAlias = dict[str, tuple[Feature, Floats]]


class ServerTables:
    """An engine's tables, for a training loop. Keys and rows stay in NumPy, on the host."""

    def __init__(self, client: Client, engine: str) -> None:
        if not isinstance(client, Client):
            raise TypeError(f"Training takes a Client, not {type(client).__name__}.")
        self.client, self.engine = client, engine
        self._frozen: set[str] = set()

    def pull(self, features: Mapping[str, Keys | Feature]) -> Pulled:
        """One lookup."""
        sent = _encoded(features)
        found = self.client.lookup_features(self.engine, sent)
        return Pulled(found.engine, found.version, found.values, found.missing, sent)

    def prefetch(self, features: Mapping[str, Keys | Feature]) -> Future[Pulled]:
        """`pull`, on another thread. Its rows may lack the pushes that end after this call."""
        # A thread of its own: a standing pool would need closing, and would hang after a fork.
        fetcher = ThreadPoolExecutor(1, "embedding-prefetch")
        pulled = fetcher.submit(self.pull, _encoded(features))
        fetcher.shutdown(wait=False)
        return pulled

    def push(
        self,
        pulled: Pulled,
        gradients: Gradients,
        *,
        learning_rates: Mapping[str, float] | None = None,
    ) -> Updated | None:
        """One optimizer step, in the engine that was read. `None` if there was nothing to send.

        A pull is stepped once: the same call again, within an hour, changes nothing more.
        Gradients of a table with no optimizer are left out.
        """
        return self.push_together([(pulled, gradients)], learning_rates=learning_rates)

    def push_together(
        self, batches: Iterable[Batch], *, learning_rates: Mapping[str, float] | None = None
    ) -> Updated | None:
        """`push`, of the sum of several pulls' gradients.

        If an alias moved between the pulls, each engine gets its own update.
        """
        rates = checked_rates(learning_rates)
        updates = [(of_one[0][0], _merged(of_one)) for of_one in by_engine(batches)]
        replies = [self._update(first, gradients, rates) for first, gradients in updates]
        return next(filter(None, reversed(replies)), None)

    def _update(self, first: Pulled, gradients: _Sent, rates: dict[str, float]) -> Updated | None:
        # A table may have been given an optimizer since.
        if any(feature.fields["table"] in self._frozen for feature, _ in gradients.values()):
            self._find_frozen(first.engine)
        try:
            return self._send(first, gradients, rates)
        except Invalid as error:
            if error.code != "no_optimizer":
                raise
        self._find_frozen(first.engine)
        return self._send(first, gradients, rates)

    def _send(self, first: Pulled, gradients: _Sent, rates: dict[str, float]) -> Updated | None:
        trained = {
            name: (feature, rows)
            for name, (feature, rows) in gradients.items()
            if feature.fields["table"] not in self._frozen
        }
        if not trained:
            return None
        return self.client.update(
            first.engine,
            gradients=trained,
            learning_rates={name: rate for name, rate in rates.items() if name not in self._frozen},
            idempotency_key=first.idempotency_key,
        )

    def _find_frozen(self, engine: str) -> None:
        # A replica that is behind may not know the engine. The update will tell if it is gone.
        with suppress(NotFound):
            tables = self.client.get_engine(engine).tables
            self._frozen = {name for name in tables if not tables[name].spec.get("optimizer")}


def by_engine(batches: Iterable[Batch]) -> list[list[Batch]]:
    groups: dict[str, list[Batch]] = {}
    for pulled, gradients in batches:
        if not isinstance(pulled, Pulled):
            raise TypeError(f"Gradients go with a pull's result, not {type(pulled).__name__}.")
        groups.setdefault(pulled.engine, []).append((pulled, gradients))
    return list(groups.values())


def checked_rates(learning_rates: Mapping[str, float] | None) -> dict[str, float]:
    if not isinstance(learning_rates, Mapping | None):
        raise TypeError(f"learning_rates maps tables to rates, and is not {learning_rates!r:.60}.")
    return {table: float(rate) for table, rate in (learning_rates or {}).items()}


def _encoded(features: Mapping[str, Keys | Feature]) -> dict[str, Feature]:
    return {name: as_feature(feature) for name, feature in features.items()}


def _merged(batches: list[Batch]) -> _Sent:
    """A feature's batches are joined, or a long accumulation would pass the limit on features."""
    alike: dict[tuple[str, Hashable], list[tuple[Feature, Floats]]] = {}
    for pulled, gradients in batches:
        if not isinstance(gradients, Mapping):
            raise TypeError(f"Gradients come by feature name, not as {type(gradients).__name__}.")
        for name, gradient in gradients.items():
            if name not in pulled.features:
                raise ValueError(f"{name!r} was not pulled. These were: {list(pulled.features)}.")
            feature = pulled.features[name]
            if gradient is not None and feature.output_rows:
                rows = checked_rows(gradient, feature.output_rows, f"The gradient of {name!r}")
                alike.setdefault((name, settings_of(feature)), []).append((feature, rows))
    merged: _Sent = {}
    for (name, _), parts in alike.items():
        features, matrices = zip(*parts, strict=True)
        feature = joined(features, table=features[0].fields.get("table", name))
        while name in merged:
            name = f"{name}.{len(merged)}"
        merged[name] = feature, np.concatenate(matrices) if len(parts) > 1 else matrices[0]
    return merged
