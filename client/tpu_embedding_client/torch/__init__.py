"""PyTorch embeddings whose tables live, and take their optimizer steps, in the server."""

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import TypeVar, cast

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "This module needs PyTorch. Install tpu-embedding-client[torch], or: pip install torch",
        name="torch",
    ) from error

from ..clients import Client
from ..replies import Updated
from ..training import Pulled, ServerTables
from .graph import Relay
from .inputs import Bags, Embedding, EmbeddingBag, Ids, Read
from .unsent import Unsent

__all__ = ["Bags", "Embedding", "EmbeddingBag", "Prefetched", "ServerEmbeddings"]

Method = TypeVar("Method", bound=Callable[..., object])


def _uncompiled(method: Method) -> Method:
    """`torch.compile` must not trace a request. PyTorch's own decorator loses the types."""
    return cast(Method, torch.compiler.disable(method))


@dataclass(frozen=True)
class Prefetched:
    """A lookup under way. Pass it to the module in place of its inputs."""

    reads: dict[str, Read]
    pulled: Future[Pulled]


class ServerEmbeddings(torch.nn.Module):
    """Stands in for the `nn.Embedding` and `nn.EmbeddingBag` of many features, and their optimizer.

    Args:
        client: It stays the caller's to close.
        engine: An engine or an alias. Each table's spec holds its optimizer.
        features: How each is read. Several can share a table.
    """

    def __init__(
        self, client: Client, engine: str, features: Mapping[str, Embedding | EmbeddingBag]
    ) -> None:
        super().__init__()
        for name, feature in features.items():
            if not isinstance(feature, Embedding | EmbeddingBag):
                raise TypeError(
                    f"Feature {name!r} must be an Embedding or EmbeddingBag of {__name__}, "
                    f"not {feature!r:.60}."
                )
        self.features = dict(features)
        self.marker = torch.nn.Parameter(torch.zeros(()))
        """Stands for the tables among a model's parameters, so that the model's `to`,
        `requires_grad_` and `zero_grad` reach them. Its value is not used."""
        self._tables = ServerTables(client, engine)
        self._unsent = Unsent(self._tables)
        self._relay = Relay(self._unsent)

    @_uncompiled
    def forward(self, inputs: Mapping[str, Ids | Bags] | Prefetched) -> dict[str, torch.Tensor]:
        """Each given feature's output, all from one version, on this module's device."""
        if isinstance(inputs, Prefetched):
            reads, pulled = inputs.reads, inputs.pulled.result()
        else:
            reads = self._reads(inputs)
            pulled = self._tables.pull({name: read.feature for name, read in reads.items()})
        rows = {}
        for name, read in reads.items():
            matrix = pulled.values[name]
            shaped = torch.from_numpy(matrix.reshape(*read.shape, matrix.shape[1]))
            # What was prefetched may be passed again, after an output was edited in place.
            rows[name] = shaped.to(self.marker, copy=isinstance(inputs, Prefetched))
        if torch.is_grad_enabled() and self.marker.requires_grad:
            rows = self._relay.attached(rows, self.marker, replace(pulled, values={}, missing={}))
        return {name: read.output(rows[name]) for name, read in reads.items()}

    @_uncompiled
    def prefetch(self, inputs: Mapping[str, Ids | Bags]) -> Prefetched:
        """Starts a forward's lookup. Its rows may lack the steps that end after this call."""
        reads = self._reads(inputs)
        features = {name: read.feature for name, read in reads.items()}
        return Prefetched(reads, self._tables.prefetch(features))

    @_uncompiled
    def step(
        self, *, learning_rates: Mapping[str, float] | None = None, scale: float = 1.0
    ) -> Updated | None:
        """Sends the gradients since the last step as one update. `None` if there were none.

        After a failure, call it again: the step is neither lost nor applied twice.

        Args:
            learning_rates: By table, in place of their specs' for this step.
            scale: Multiplies the gradients, as a `GradScaler` cannot: `1 / scaler.get_scale()`.
        """
        if self._relay.forget_if_zeroed(self.marker):
            warnings.warn(
                "zero_grad() of a model or an optimizer has discarded the tables' gradients. "
                "To apply them, call their step() before it.",
                stacklevel=3,
            )
        return self._unsent.step(learning_rates, scale)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the gradients since the last step."""
        super().zero_grad(set_to_none)
        self._relay.forget_if_zeroed(self.marker)

    def extra_repr(self) -> str:
        lines = (f"{name}: {feature}" for name, feature in self.features.items())
        return "\n".join([f"engine={self._tables.engine!r}", *lines])

    def _reads(self, inputs: Mapping[str, Ids | Bags]) -> dict[str, Read]:
        if not isinstance(inputs, Mapping):
            raise TypeError(f"Inputs come by feature name, not as {type(inputs).__name__}.")
        reads = {}
        for name, given in inputs.items():
            if name not in self.features:
                raise ValueError(f"{name!r} is not one of the features, {list(self.features)}.")
            try:
                reads[name] = self.features[name].read(given)
            except (TypeError, ValueError) as error:
                error.add_note(f"This is the input of the feature {name!r}.")
                raise
        return reads
