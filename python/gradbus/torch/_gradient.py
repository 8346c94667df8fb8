"""Collects the gradients of pulled rows, where PyTorch's own tools can scale and clear them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
import torch

from .._convert import KEY, Array

if TYPE_CHECKING:
    from ._ddp import Sharers

Rows = tuple[Array, torch.Tensor]  # keys, and a row for each


def summed(parts: list[Rows]) -> Rows:
    """The sum of parts that each have distinct keys."""
    if len(parts) == 1:
        return parts[0]
    keys, places = np.unique(np.concatenate([keys for keys, _ in parts]), return_inverse=True)
    rows = torch.cat([rows for _, rows in parts])
    sums = rows.new_zeros(len(keys), rows.shape[1])
    return keys, sums.index_add_(0, torch.from_numpy(places), rows)


class Gradient:
    """A layer's gradient since the last step: `holder.grad` has a row for each of `keys`.

    The holder stands for the table in our optimizer. DDP and dense optimizers can't work with a
    shape that changes at every step, so among the module's parameters an anchor stands for it.
    """

    def __init__(self, dim: int) -> None:
        self.keys = np.empty(0, KEY)
        self.holder = torch.zeros(0, dim, dtype=torch.float32, device="cpu", requires_grad=True)
        self.sharers: Sharers | None = None  # set if it is the mean of all ranks'
        self._arriving: list[Rows] = []
        self._arrived: list[Rows] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Gradient, (self.holder.shape[1],), {"holder": self.holder}

    def __setstate__(self, state: dict[str, torch.Tensor]) -> None:
        """An optimizer that was copied along with the layer has this holder too."""
        self.holder = state["holder"]
        self.holder.grad = None

    def follow(self, anchor: torch.Tensor) -> None:
        """Every lookup depends on the anchor, so its hooks run once in a backward pass, after them
        all. torch.autograd.grad runs only the first."""
        trainable = anchor.requires_grad
        anchor.requires_grad_().register_hook(self._end_pass)
        anchor.register_post_accumulate_grad_hook(self._accumulate)
        anchor.requires_grad_(trainable)

    def track(
        self, anchor: torch.Tensor, keys: Array, rows: Array, only: Array | None
    ) -> torch.Tensor:
        """`rows` as a tensor whose gradient comes here, perhaps `only` where a mask is true."""

        def receive(gradient: torch.Tensor) -> None:
            kept = slice(None) if only is None else only
            self._arriving.append((keys[kept], gradient.detach()[kept]))

        return _Tracked.apply(anchor, rows, receive)

    def take(self) -> list[Rows]:
        """Removes the gradient, and returns it if there is one."""
        rows, self.holder.grad, self.sharers = self.holder.grad, None, None
        return [] if rows is None else [(self.keys, rows)]

    def put(self, parts: list[Rows]) -> None:
        if parts:
            self.keys, rows = summed(parts)
            self.holder.data = rows.new_zeros(()).expand(rows.shape)
            self.holder.grad = rows

    def absorb(self, other: Gradient) -> None:
        """Moves here the gradient of another layer of the table, if it would be pushed alike."""
        sharers = self.sharers
        if self.holder.grad is not None and sharers == other.sharers:
            self.put(self.take() + other.take())
            self.sharers = sharers

    def clear(self) -> None:
        self.take()
        self._arriving.clear()  # from a backward pass that failed

    @contextmanager
    def cleared_with(self, anchor: torch.Tensor) -> Iterator[None]:
        """Clears the gradient if the anchor's is cleared within the block."""
        if self.holder.grad is None and not self._arriving:
            yield
            return
        # Too small to count in a norm, but zeroing it can be told from scaling it.
        with torch.inference_mode(False):  # a later backward pass adds to it
            anchor.grad = mark = torch.full_like(anchor, max(torch.finfo(anchor.dtype).tiny, 1e-20))
        yield
        if anchor.grad is None or not mark.any():
            self.clear()
        else:
            anchor.grad = mark.zero_()

    def _end_pass(self, _: torch.Tensor) -> None:
        self._arrived, self._arriving = self._arriving, []

    def _accumulate(self, _: torch.Tensor) -> None:
        self.put(self.take() + self._arrived)
        self._arrived = []


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, anchor: torch.Tensor, rows: Array, receive: Callable[[torch.Tensor], None]
    ) -> torch.Tensor:
        ctx.anchor, ctx.receive = anchor, receive
        return torch.from_numpy(rows)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        ctx.receive(gradient)
        return torch.zeros_like(ctx.anchor), None, None
