from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, Callable

import torch

from .._connection import Connection, Future
from .._errors import Error, InvalidArgument
from .._table import Push, Table, start_push
from . import _state
from ._ddp import await_pushes
from ._gradient import Rows, summed
from ._layers import Layer, layers_in


class Optimizer(torch.optim.Optimizer):
    """Sends layers' gradients to their tables, whose optimizers run on the shards.

    `layers` are gradbus layers, or modules that contain them. Each table is a parameter group, with
    an `lr`, by default the table's, and a `scale` that multiplies each rank's gradient, by default
    one over the number of ranks. Unless `wait`, a step outside DDP returns once its push is under
    way, and the next step raises any error.
    """

    # GradScaler then leaves it to `step` to unscale, and to drop gradients that have overflowed.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        layers: torch.nn.Module | Iterable[torch.nn.Module],
        lr: float | None = None,
        *,
        scale: float | None = None,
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
        # A norm is that of the sum of the gradients of layers that share a table.
        for layers in self._layers:
            for first, second in itertools.combinations(layers, 2):
                first._gradient.absorb(second._gradient)
        return [holder for group in self.param_groups for holder in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for layers in self._layers:
            for layer in layers:
                layer._gradient.clear()

    def state_dict(self) -> dict[str, Any]:
        """With each table's optimizer state and count of steps, under its first layer's number."""
        self._finish_pushes()
        saved: dict[str, Any] = super().state_dict()
        for group, layers in zip(saved["param_groups"], self._layers):
            saved["state"][group["params"][0]] = _state.optimizer_state(layers[0].table)
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._finish_pushes()
        states = {
            layers[0].table: state_dict["state"][number]
            for group, layers in zip(state_dict["param_groups"], self._layers)
            if (number := group["params"][0]) in state_dict["state"]
        }
        for table, state in states.items():
            _state.check_optimizer(table, state)
        super().load_state_dict({**state_dict, "state": {}})
        for table, state in states.items():
            _state.load_optimizer(table, state)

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
        gradients = [layer._gradient for layers in self._layers for layer in layers]
        everyone = list(dict.fromkeys(each.sharers for each in gradients if each.sharers))
        failure = None
        try:
            self._start_pushes()
            if self._wait or everyone:
                self._finish_pushes()
        except Error as error:
            failure = error
        await_pushes(everyone, failure)
        return loss

    def _start_pushes(self) -> None:
        pushes: dict[Connection, list[Push]] = {}
        for group, layers in zip(self.param_groups, self._layers):
            table = layers[0].table
            if parts := [rows for layer in layers for rows in self._take(layer, group["scale"])]:
                keys, rows = summed(parts)
                push = Push(table, keys, rows.numpy(), float(group["lr"]))
                pushes.setdefault(table._connection, []).append(push)
        for connection, together in pushes.items():
            self._pushes.append(start_push(connection, together, pipelined=True))

    def _take(self, layer: Layer, scale: float | None) -> list[Rows]:
        """What this process is to push of the layer's gradient."""
        sharers = layer._gradient.sharers
        parts = layer._gradient.take()
        layer._steps += 1
        if sharers and not sharers.pushes_here:
            return []
        factor = 1.0 if scale is None else scale * (sharers.divisor if sharers else 1)
        if (loss_scale := getattr(self, "grad_scale", None)) is not None:
            factor /= float(loss_scale)
        return parts if factor == 1 else [(keys, rows * factor) for keys, rows in parts]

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
    found = layers_in(torch.nn.ModuleList(modules))
    if not found:
        raise InvalidArgument("there is no gradbus.torch.Embedding or EmbeddingBag to optimize")
    return found
