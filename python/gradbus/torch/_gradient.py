"""Collects the gradients of pulled rows, where PyTorch's own tools can scale and clear them."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import torch

from .._convert import KEY, Array

Rows = tuple[Array, torch.Tensor]  # keys, and a row for each


def summed(parts: list[Rows]) -> Rows:
    """The sum of parts that each have distinct keys."""
    if len(parts) == 1:
        return parts[0]
    keys, places = np.unique(np.concatenate([keys for keys, _ in parts]), return_inverse=True)
    rows = torch.cat([rows for _, rows in parts])
    return keys, rows.new_zeros(len(keys), rows.shape[1]).index_add_(0, torch.tensor(places), rows)


class Gradient:
    """A layer's gradient since the last step: `holder.grad` has a row for each of `keys`.

    The holder stands for the table in an optimizer. It is not a Parameter of the module, since DDP
    and dense optimizers can't work with a shape that changes at every step.
    """

    def __init__(self, dim: int) -> None:
        self.keys = np.empty(0, KEY)
        self.holder = torch.zeros(0, dim, dtype=torch.float32, device="cpu", requires_grad=True)
        self._arrived: list[Rows] = []
        # Every lookup depends on this, so its hook runs once in a backward pass, after them all.
        self._root = torch.zeros(0, dtype=torch.float32, device="cpu", requires_grad=True)
        self._root.register_hook(self._accumulate)

    def __reduce__(self) -> tuple[Any, ...]:
        return Gradient, (self.holder.shape[1],), {"holder": self.holder}

    def __setstate__(self, state: dict[str, torch.Tensor]) -> None:
        """An optimizer that was copied along with the layer has this holder too."""
        self.holder = state["holder"]
        self.holder.grad = None

    def track(self, keys: Array, rows: Array, only: Array | None) -> torch.Tensor:
        """`rows` as a tensor whose gradient comes here, perhaps `only` where a mask is true."""

        def receive(gradient: torch.Tensor) -> None:
            kept = slice(None) if only is None else only
            self._arrived.append((keys[kept], gradient.detach()[kept]))

        return _Tracked.apply(self._root, rows, receive)

    def take(self) -> list[Rows]:
        """Removes the gradient, and returns it if there is one."""
        rows, self.holder.grad = self.holder.grad, None
        return [] if rows is None else [(self.keys, rows)]

    def clear(self) -> None:
        self.holder.grad = None
        self._arrived.clear()  # from a backward pass that failed

    def _accumulate(self, _: torch.Tensor) -> None:
        self.keys, rows = summed(self.take() + self._arrived)
        self._arrived.clear()
        self.holder.data = rows.new_zeros(()).expand(rows.shape)
        self.holder.grad = rows


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, root: torch.Tensor, rows: Array, receive: Callable[[torch.Tensor], None]
    ) -> torch.Tensor:
        ctx.receive = receive
        return torch.from_numpy(rows)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        ctx.receive(gradient)
        return gradient.new_zeros(0), None, None
