from __future__ import annotations

import copy
import functools
import os
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, Callable, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from .._connection import Connection
from .._convert import Array, as_keys
from .._errors import InvalidArgument
from .._table import Table, start_pull
from .._table_state import temporary_copy
from . import _state
from ._gradient import Gradient

_MOST_PREFETCHED = 64


class _Ids(NamedTuple):
    given: Array
    keys: Array  # the distinct ids, without the padding
    places: Array  # of each id among the keys; the padding's is one past the end
    padded: bool


class _Lookup(NamedTuple):
    """A pull that has been started."""

    ids: _Ids
    result: Callable[[], dict[Table, tuple[Array, Array]]]  # shared by layers that pull together
    step: int
    pid: int  # a forked child never gets the reply


class Layer(torch.nn.Module):
    """What Embedding and EmbeddingBag share: turning a tensor of ids into rows of a table."""

    def __init__(self, table: Table, padding_idx: int | None) -> None:
        super().__init__()
        if not isinstance(table, Table):
            raise InvalidArgument(f"a layer needs a table, from create_table, not {table!r}")
        if padding_idx is not None:
            as_keys(padding_idx, "padding_idx")
        self.table = table
        self.embedding_dim = table.dim
        self.padding_idx = padding_idx
        # PyTorch freezes, clears and moves a module through its parameters. This one stands for
        # the table there. Its value has no effect, and is not saved.
        self.anchor = torch.nn.Parameter(torch.zeros(1))
        self._gradient = Gradient(table.dim)
        self._gradient.follow(self.anchor)
        self._steps = 0
        self._prefetched: deque[_Lookup] = deque(maxlen=_MOST_PREFETCHED)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_prefetched": deque(maxlen=_MOST_PREFETCHED)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._gradient.follow(self.anchor)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Layer:
        """Gets a copy of the table, which layers that share one go on sharing."""
        if self.table not in memo:
            memo[self.table] = temporary_copy(self.table)
        table = copy.copy(memo[self.table])
        memo[id(self)] = layer = type(self).__new__(type(self))
        layer.__setstate__({**copy.deepcopy(self.__getstate__(), memo), "table": table})
        return layer

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.name!r}, {self.embedding_dim}{padding}"

    def prefetch(self, input: torch.Tensor) -> None:
        """Starts the pull for a later call with the same ids, which may miss one step's update."""
        prefetch({self: input})

    def named_modules(self, *args: Any, **options: Any) -> Iterator[tuple[str, torch.nn.Module]]:
        """A parent's `zero_grad` clears each parameter while this generator waits at its module.
        A dense optimizer's goes by its own list, and must leave the table's gradient for ours."""
        with self._gradient.cleared_with(self.anchor):
            yield from super().named_modules(*args, **options)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], *args: Any, **options: Any) -> Any:
        """Module.to and its kin end up here, and may replace the anchor."""
        anchor = self.anchor
        super()._apply(fn, *args, **options)
        if self.anchor is not anchor:
            self._gradient.follow(self.anchor)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep)
        del destination[f"{prefix}anchor"]
        for name, tensor in _state.layer_state(self.table).items():
            destination[prefix + name] = tensor

    def _load_from_state_dict(
        self,
        given: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        *faults: list[str],
    ) -> None:
        rest = dict(given)
        own = {
            name: rest.pop(prefix + name) for name in _state.LAYER_ENTRIES if prefix + name in rest
        }
        super()._load_from_state_dict(rest, prefix, metadata, strict, missing, *faults)
        missing[:] = [name for name in missing if name != f"{prefix}anchor"]
        if "weight" in own or "_extra_state" in own:
            _state.load_layer(self.table, own)
            self._prefetched.clear()
        elif strict:
            missing.append(f"{prefix}weight")

    def _distinct(self, ids: Array) -> _Ids:
        keys, places = np.unique(ids, return_inverse=True)
        padded = False
        if self.padding_idx is not None:
            padding = keys == as_keys(self.padding_idx, "padding_idx")
            if padded := bool(padding.any()):
                moved = np.where(padding, len(keys) - 1, np.cumsum(~padding) - 1)
                keys, places = keys[~padding], moved[places]
        return _Ids(ids, keys, places, padded)

    def _claim_prefetched(self, ids: Array) -> _Lookup | None:
        while self._prefetched and self._prefetched[0].step < self._steps - 1:
            self._prefetched.popleft()
        for index, lookup in enumerate(self._prefetched):
            if lookup.pid == os.getpid() and np.array_equal(lookup.ids.given, ids):
                del self._prefetched[index]
                return lookup
        return None

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _look_up(self, input: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, int | None]:
        """A small weight matrix for these ids, their indices into it, and that of the padding."""
        given = _as_ids(input)
        lookup = self._claim_prefetched(given) or _start({self: given})[0]
        (rows, found), ids, anchor = lookup.result()[self.table], lookup.ids, self.anchor
        if torch.is_grad_enabled() and anchor.requires_grad:
            # It is a push that creates a key.
            weight = self._gradient.track(anchor, ids.keys, rows, None if self.training else found)
        else:
            weight = torch.from_numpy(rows)
        if ids.padded:
            weight = functional.pad(weight, (0, 0, 0, 1))
        places = torch.from_numpy(ids.places).reshape(input.shape).to(anchor.device)
        return weight.to(anchor), places, len(rows) if ids.padded else None


class Embedding(Layer):
    """Like torch.nn.Embedding, for any 64-bit ids. `padding_idx` reads as zeros, and is no key."""

    def __init__(self, table: Table, padding_idx: int | None = None) -> None:
        super().__init__(table, padding_idx)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight, places, _ = self._look_up(input)
        return _Spread.apply(weight, places)


class _Spread(torch.autograd.Function):
    """functional.embedding, with a backward pass that is several times as fast on a CPU."""

    @staticmethod
    def forward(ctx: Any, weight: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        ctx.places, ctx.count = places.ravel(), len(weight)
        rows = weight.new_empty(*places.shape, weight.shape[1])
        torch.index_select(weight, 0, ctx.places, out=rows.view(-1, weight.shape[1]))
        return rows

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        places = ctx.places.cpu().numpy()
        sizes = np.bincount(places, minlength=ctx.count)
        order, starts = (
            torch.from_numpy(each).to(gradient.device)
            for each in (places.argsort(), sizes.cumsum() - sizes)
        )
        rows = gradient.reshape(-1, gradient.shape[-1]).contiguous()
        return functional.embedding_bag(order, rows, starts, mode="sum"), None


class EmbeddingBag(Layer):
    """Like torch.nn.EmbeddingBag, for any 64-bit ids. `padding_idx` counts in no bag."""

    def __init__(
        self,
        table: Table,
        mode: str = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgument(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
        super().__init__(table, padding_idx)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        weight, places, padding = self._look_up(input)
        return functional.embedding_bag(
            places,
            weight,
            None if offsets is None else offsets.to(places.device),
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )


def layers_in(module: torch.nn.Module) -> list[Layer]:
    return [each for each in module.modules() if isinstance(each, Layer)]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def prefetch(inputs: Mapping[Layer, torch.Tensor]) -> None:
    """`prefetch` for several layers, with one message to each shard."""
    calls: list[dict[Table, Layer]] = []  # a call is to one cluster, and names a table once
    for layer in inputs:
        if not isinstance(layer, Layer):
            raise InvalidArgument(f"only gradbus layers prefetch, not a {type(layer).__name__}")
        fitting = (
            call
            for call in calls
            if layer.table not in call and _connection_of(call) is layer.table._connection
        )
        if (call := next(fitting, None)) is None:
            calls.append(call := {})
        call[layer.table] = layer
    for call in calls:
        lookups = _start({layer: _as_ids(inputs[layer]).copy() for layer in call.values()})
        for layer, lookup in zip(call.values(), lookups):
            layer._prefetched.append(lookup)


def _connection_of(tables: Mapping[Table, object]) -> Connection:
    return next(iter(tables))._connection


def _start(inputs: Mapping[Layer, Array]) -> list[_Lookup]:
    ids = {layer: layer._distinct(given) for layer, given in inputs.items()}
    keys = {layer.table: each.keys for layer, each in ids.items()}
    pull = start_pull(_connection_of(keys), keys, False, True, dict, pipelined=True)
    result = functools.cache(pull.result)
    return [_Lookup(each, result, layer._steps, os.getpid()) for layer, each in ids.items()]


def _as_ids(input: torch.Tensor) -> Array:
    if not isinstance(input, torch.Tensor) or input.is_floating_point():
        given = input.dtype if isinstance(input, torch.Tensor) else type(input).__name__
        raise InvalidArgument(f"ids must be a tensor of integers, not {given}")
    return as_keys(input.cpu().numpy(), "ids").ravel()
