"""Under DistributedDataParallel, gives every rank the mean of all ranks' gradients of the tables.

That happens at the end of the backward pass, as for dense gradients, so clipping and loss scaling
see the same on every rank. One rank then pushes, and the others wait for it.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import distributed
from torch.nn.parallel.distributed import DistributedDataParallel, _find_tensors

from .._convert import KEY
from .._errors import Error, error_for
from ._gradient import Rows
from ._layers import Layer

_NO_GRADIENT = -1
_VERDICT_BYTES = 1024
_gloo_groups: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_parameter_hooks: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class Sharers(NamedTuple):
    """The ranks that have the same gradient for the same table. The first of them pushes it."""

    group: Any
    ranks: tuple[int, ...]
    divisor: int  # of the sum of the gradients

    @property
    def pushes_here(self) -> bool:
        return bool(self.ranks[0] == distributed.get_rank())


def adopt(parallel: DistributedDataParallel, layers: list[Layer]) -> None:
    """For a wrapper that is being made around a module with these layers."""
    parallel._gradbus_layers = layers
    # Not a forward hook, which a call of `forward` itself would pass by.
    parallel.forward = functools.partial(_forward, parallel)
    parallel.join_hook = functools.partial(_join_hook, parallel)


def await_pushes(everyone: list[Sharers], failure: Error | None) -> None:
    """Tells the other ranks how this one's pushes went, and waits to hear the same of theirs."""
    text = f"{failure.code} {failure}".encode()[:_VERDICT_BYTES] if failure else b""
    own = torch.frombuffer(bytearray(text.ljust(_VERDICT_BYTES)), dtype=torch.uint8)
    sends = [
        distributed.isend(own, rank, sharers.group)
        for sharers in everyone
        if sharers.pushes_here
        for rank in sharers.ranks[1:]
    ]
    for sharers in everyone:
        if not sharers.pushes_here:
            distributed.recv(verdict := torch.empty_like(own), sharers.ranks[0], sharers.group)
            code, _, message = verdict.numpy().tobytes().decode(errors="replace").partition(" ")
            if code:
                failure = failure or error_for(code, f"rank {sharers.ranks[0]}: {message.strip()}")
    for send in sends:
        send.wait()
    if failure:
        raise failure


def _forward(parallel: DistributedDataParallel, /, *inputs: Any, **options: Any) -> Any:
    output = type(parallel).forward(parallel, *inputs, **options)
    _average_after_backward(parallel, output)
    return output


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _average_after_backward(parallel: DistributedDataParallel, output: Any) -> None:
    if not (torch.is_grad_enabled() and parallel.require_backward_grad_sync):
        return

    def average() -> None:
        if vars(parallel).pop("_gradbus_due", False):  # once, however many forward passes
            for hook in _parameter_hooks.pop(parallel, ()):
                hook.remove()
            _average(parallel, active=True)

    def on_backward(_: torch.Tensor) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(average)

    parallel._gradbus_due = True
    if results := [tensor for tensor in _find_tensors(output) if tensor.grad_fn]:
        for tensor in results:
            tensor.register_hook(on_backward)
    elif parallel not in _parameter_hooks:
        # They are in some object, such as a distribution. Parameters come second, since under
        # reentrant checkpointing their hooks run in an inner pass, which ends too early.
        _parameter_hooks[parallel] = [
            each.register_hook(on_backward) for each in parallel.parameters() if each.requires_grad
        ]


def _join_hook(parallel: DistributedDataParallel, **options: Any) -> Any:
    """With uneven inputs, a rank that has run out must still take part in every collective."""
    hook = type(parallel).join_hook(parallel, **options)
    shadow_dense = hook.main_hook

    def shadow() -> None:
        shadow_dense()
        if parallel.require_forward_param_sync:
            _average(parallel, active=False)

    hook.main_hook = shadow
    return hook


def _gloo_group(group: Any) -> Any:
    """The rows' gradients are on the CPU, which the model's own backend may not serve."""
    if group not in _gloo_groups:
        ranks = distributed.get_process_group_ranks(group)
        _gloo_groups[group] = distributed.new_group(
            ranks, backend="gloo", use_local_synchronization=True
        )
    return _gloo_groups[group]


def _gathered(own: torch.Tensor, group: Any) -> list[Any]:
    everyone = [torch.empty_like(own) for _ in range(group.size())]
    distributed.all_gather(everyone, own, group)
    return [tensor.numpy() for tensor in everyone]


def _average(parallel: DistributedDataParallel, active: bool) -> None:
    group, layers = _gloo_group(parallel.process_group), parallel._gradbus_layers
    own = [layer._gradient.take() for layer in layers]
    # For each rank and layer: whether the rank still trains, which table it has, and how many keys.
    heads = [
        [active, hash(layer.table._identity()), len(parts[0][0]) if parts else _NO_GRADIENT]
        for layer, parts in zip(layers, own)
    ]
    all_heads = np.array(_gathered(torch.tensor(heads, device="cpu"), group))
    actives, tables, counts = all_heads.transpose(2, 1, 0)
    gradients = _gather_rows(layers, own, counts, group)
    if not active:
        return
    ranks = np.array(distributed.get_process_group_ranks(group))
    everyone_counts = getattr(parallel, "_divide_by_initial_world_size", True)
    divisor = len(ranks) if everyone_counts else int(actives[0].sum())
    for layer, parts, table in zip(layers, gradients, tables):
        if parts:
            layer._gradient.put([(keys, rows / divisor) for keys, rows in parts])
            sharing = (table == table[group.rank()]) & (actives[0] == 1)
            layer._gradient.sharers = Sharers(group, tuple(ranks[sharing].tolist()), divisor)


def _gather_rows(
    layers: list[Layer], own: list[list[Rows]], counts: Any, group: Any
) -> list[list[Rows]]:
    """For each layer, the gradient of each rank that has one. All travel in one collective."""
    dims = np.array([layer.embedding_dim for layer in layers])
    key_words = KEY.itemsize // 4
    sizes = counts.clip(0) * (key_words + dims[:, None])
    words = np.zeros(max(sizes.sum(0).max(), 1), np.int32)
    starts = sizes.cumsum(0) - sizes
    for parts, start in zip(own, starts[:, group.rank()]):
        for keys, rows in parts:
            middle = start + key_words * len(keys)
            words[start:middle] = keys.view(np.int32)
            words[middle : middle + rows.numel()] = rows.numpy().ravel().view(np.int32)

    gradients: list[list[Rows]] = [[] for _ in layers]
    for rank, theirs in enumerate(_gathered(torch.from_numpy(words), group)):
        for parts, dim, count, start in zip(gradients, dims, counts[:, rank], starts[:, rank]):
            if count != _NO_GRADIENT:
                middle = start + key_words * count
                rows = theirs[middle : middle + count * dim].view(np.float32).reshape(count, dim)
                parts.append((theirs[start:middle].view(KEY).copy(), torch.from_numpy(rows)))
    return gradients
