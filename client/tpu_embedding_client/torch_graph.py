"""A lookup as one node of the autograd graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from .replies import Floats


def attached(
    rows: Mapping[str, torch.Tensor],
    marker: torch.Tensor,
    before_backward: Callable[[], torch.Tensor],
    collect: Callable[[dict[str, Floats]], None],
) -> dict[str, torch.Tensor]:
    """The same rows, with `collect` to be given their gradients by each `backward()`.

    `before_backward` gives the marker's gradient. Only the graph holds any of this, so a forward
    that is never followed by a backward leaves nothing behind.
    """
    relay = _Relay(list(rows), before_backward)
    # `torch.autograd.grad` may run the node too, but only `backward()` accumulates into a leaf.
    leaf = torch.zeros_like(marker, requires_grad=True)
    leaf.register_post_accumulate_grad_hook(lambda _: collect(relay.take()))
    apply: Callable[..., tuple[torch.Tensor, ...]] = _Lookup.apply
    return dict(zip(rows, apply(marker, leaf, relay, rows), strict=True))


@dataclass
class _Relay:
    names: list[str]
    before_backward: Callable[[], torch.Tensor]
    gradients: dict[str, Floats] = field(default_factory=dict)

    def take(self) -> dict[str, Floats]:
        gradients, self.gradients = self.gradients, {}
        return gradients


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        marker: torch.Tensor,
        leaf: torch.Tensor,
        relay: _Relay,
        rows: Mapping[str, torch.Tensor],
    ) -> tuple[torch.Tensor, ...]:
        # Zeros for an unused output would insert its keys, and move its rows under Adam.
        ctx.set_materialize_grads(False)
        ctx.relay = relay
        return tuple(rows.values())

    @staticmethod
    def backward(ctx: Any, *of_rows: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        relay: _Relay = ctx.relay
        of_marker = relay.before_backward()
        relay.gradients = {
            name: _matrix(gradient)
            for name, gradient in zip(relay.names, of_rows, strict=True)
            if gradient is not None
        }
        return of_marker, of_marker, None, None


def _matrix(gradient: torch.Tensor) -> Floats:
    """A copy, since the tensor may be the caller's, or be about to become a parameter's `grad`."""
    dense = gradient.detach().to_dense()
    own = dense.to("cpu", torch.float32, copy=True, memory_format=torch.contiguous_format)
    return own.numpy().reshape(-1, gradient.shape[-1])
