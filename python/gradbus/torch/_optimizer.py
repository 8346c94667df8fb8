from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Callable

import torch

from .._connection import Connection, Future
from .._errors import InvalidArgument
from .._table import Push, Table, start_push
from ._gradient import Rows, summed
from ._layers import Layer


class Optimizer(torch.optim.Optimizer):
    """Sends layers' gradients to their tables, whose optimizers run on the shards.

    `layers` are gradbus layers, or modules that contain them. Each table is a parameter group, with
    an `lr`, by default the table's, and a `scale` that multiplies its gradients. Unless `wait`, a
    step returns once its push is under way, and the next step raises any error.
    """

    # GradScaler then leaves it to `step` to unscale, and to drop gradients that have overflowed.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        layers: torch.nn.Module | Iterable[torch.nn.Module],
        lr: float | None = None,
        *,
        scale: float = 1.0,
        wait: bool = True,
    ) -> None:
        by_table: dict[Table, list[Layer]] = {}
        for layer in _layers_in(layers):
            by_table.setdefault(layer.table, []).append(layer)
        self._layers = list(by_table.values())  # of each group
        self._wait = wait
        self._pushes: list[Future[None]] = []
        groups = [
            {
                "params": [layer._gradient.holder for layer in sharing],
                "table": table.name,
                "lr": table.settings()["lr"] if lr is None else lr,
            }
            for table, sharing in by_table.items()
        ]
        super().__init__(groups, {"lr": lr, "scale": scale})

    def __getstate__(self) -> dict[str, Any]:
        own = {"_layers": self._layers, "_wait": self._wait, "_pushes": []}
        return {**super().__getstate__(), **own}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if len(self.param_groups) == len(self._layers):
            raise InvalidArgument("groups can't be added; make another Optimizer for more layers")
        super().add_param_group(param_group)

    def parameters(self) -> list[torch.Tensor]:
        """Tensors whose `grad` the next step will send, to add to those of `clip_grad_norm_`."""
        return [holder for group in self.param_groups for holder in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for layers in self._layers:
            for layer in layers:
                layer.zero_grad()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Sends and clears the gradients: one push for each table, in one round trip."""
        loss = None
        if closure:
            with torch.enable_grad():
                loss = closure()
        self._finish_pushes()
        if getattr(self, "found_inf", False):
            self.zero_grad()
            return loss
        pushes: dict[Connection, list[Push]] = {}
        for group, layers in zip(self.param_groups, self._layers):
            table = layers[0].table
            if parts := [rows for layer in layers for rows in layer._gradient.take()]:
                pushes.setdefault(table._connection, []).append(self._push(table, parts, group))
            for layer in layers:
                layer._steps += 1
        for connection, together in pushes.items():
            self._pushes.append(start_push(connection, together, pipelined=True))
        if self._wait:
            self._finish_pushes()
        return loss

    def _push(self, table: Table, parts: list[Rows], group: dict[str, Any]) -> Push:
        keys, rows = summed(parts)
        loss_scale = getattr(self, "grad_scale", None)
        factor = group["scale"] / (1 if loss_scale is None else float(loss_scale))
        return Push(
            table, keys, (rows if factor == 1 else rows * factor).numpy(), float(group["lr"])
        )

    def _finish_pushes(self) -> None:
        while self._pushes:
            self._pushes.pop().result()


def _layers_in(given: torch.nn.Module | Iterable[torch.nn.Module]) -> list[Layer]:
    modules = [given] if isinstance(given, torch.nn.Module) else list(given)
    for module in modules:
        if not isinstance(module, torch.nn.Module):
            raise InvalidArgument(
                f"gradbus.torch.Optimizer takes layers or modules, not a {type(module).__name__}"
            )
    found = [each for each in torch.nn.ModuleList(modules).modules() if isinstance(each, Layer)]
    if not found:
        raise InvalidArgument("there is no gradbus.torch.Embedding or EmbeddingBag to optimize")
    return found
