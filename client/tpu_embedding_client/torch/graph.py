"""A lookup as one node of the autograd graph."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.hooks import RemovableHandle

from ..replies import Floats
from ..training import Pulled
from .unsent import Unsent

_LEAST_TRACE = 2.0**-63


class Relay:
    """Takes the rows' gradients to `unsent` whenever autograd accumulates the marker's.

    The marker's gradient is a trace: negative, and too small to count in a norm. Its sign outlasts
    any scaling or clipping, and only `zero_grad` clears it.
    """

    def __init__(self, unsent: Unsent) -> None:
        self._unsent = unsent
        self._given: list[tuple[Pulled, dict[str, Floats]]] = []
        self._arrived: list[tuple[Pulled, dict[str, Floats]]] = []
        self._hooks: list[RemovableHandle] = []

    def attached(
        self, rows: Mapping[str, torch.Tensor], marker: torch.Tensor, pulled: Pulled
    ) -> dict[str, torch.Tensor]:
        """Only the graph holds the pull, so a forward with no backward leaves nothing behind."""
        apply: Callable[..., tuple[torch.Tensor, ...]] = _Lookup.apply
        return dict(zip(rows, apply(marker, self, pulled, rows), strict=True))

    def take(
        self, marker: torch.Tensor, pulled: Pulled, gradients: dict[str, Floats]
    ) -> torch.Tensor | None:
        """Gives the marker's gradient, which shows a `GradScaler` any overflow in the rows'."""
        self.forget_if_zeroed(marker)
        if not marker.requires_grad:
            return None
        trace = torch.full_like(marker, -max(torch.finfo(marker.dtype).tiny, _LEAST_TRACE))
        if not self._unsent.collected:
            # At once, since another forward's node may run before autograd accumulates it.
            marker.grad = trace.clone()
        self._given.append((pulled, gradients))
        # Anew each time, since loading or moving a module may have replaced its marker.
        for hook in self._hooks:
            hook.remove()
        # `torch.autograd.grad` runs the first, and only `backward()` runs both.
        self._hooks = [
            marker.register_hook(self._arrive),
            marker.register_post_accumulate_grad_hook(self._collect),
        ]
        is_finite = all(np.isfinite(rows).all() for rows in gradients.values())
        return trace if is_finite else trace - torch.inf

    def forget_if_zeroed(self, marker: torch.Tensor) -> bool:
        """A parent's `zero_grad`, like an optimizer's, calls nothing here: it only clears grads."""
        if marker.grad is not None and (marker.grad != 0 or marker.grad.signbit()):
            return False
        had_some = bool(self._unsent.collected)
        self._unsent.collected, self._given = [], []
        return had_some

    def _arrive(self, _: torch.Tensor) -> None:
        self._arrived, self._given = self._given, []

    def _collect(self, _: torch.Tensor) -> None:
        while self._arrived:
            self._unsent.collect(*self._arrived.pop(0))


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        marker: torch.Tensor,
        relay: Relay,
        pulled: Pulled,
        rows: Mapping[str, torch.Tensor],
    ) -> tuple[torch.Tensor, ...]:
        # Zeros for an unused output would insert its keys, and move its rows under Adam.
        ctx.set_materialize_grads(False)
        ctx.marker, ctx.relay, ctx.pulled, ctx.names = marker, relay, pulled, list(rows)
        return tuple(rows.values())

    @staticmethod
    def backward(ctx: Any, *of_rows: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        gradients = {
            name: _matrix(gradient)
            for name, gradient in zip(ctx.names, of_rows, strict=True)
            if gradient is not None
        }
        return ctx.relay.take(ctx.marker, ctx.pulled, gradients), None, None, None


def _matrix(gradient: torch.Tensor) -> Floats:
    """A copy, since the tensor may be the caller's, or be about to become a parameter's `grad`."""
    dense = gradient.detach().to_dense()
    own = dense.to("cpu", torch.float32, copy=True, memory_format=torch.contiguous_format)
    return own.numpy().reshape(-1, gradient.shape[-1])
