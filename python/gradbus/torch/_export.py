"""Turns layers into modules that need only PyTorch."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from .._convert import as_keys
from .._errors import InvalidArgument
from ._layers import Embedding, EmbeddingBag, Layer, layers_in
from ._rows import gather


def to_torch(module: nn.Module, num_embeddings: int | None = None) -> nn.Module:
    """A copy of a layer, or of a module with layers in it, that holds the rows itself.

    A layer becomes a module that finds any id among the table's keys, and reads the others as
    zeros. With `num_embeddings`, it becomes a torch.nn layer for the ids below that.
    """
    layers = layers_in(module)
    if not layers:
        raise InvalidArgument("there is no gradbus.torch.Embedding or EmbeddingBag to convert")
    replacements: dict[int, Any] = {}
    for layer in layers:
        if type(layer).forward not in (Embedding.forward, EmbeddingBag.forward):
            raise InvalidArgument(
                f"{type(layer).__name__} has its own forward, which a torch.nn layer would lose; "
                "make it a module that contains the gradbus layer"
            )
        plain = _keyed(layer) if num_embeddings is None else _numbered(layer, num_embeddings)
        plain.to(layer.anchor).train(layer.training).requires_grad_(layer.anchor.requires_grad)
        replacements[id(layer)] = plain
    return copy.deepcopy(module, replacements)


def _native(layer: Layer, weight: torch.Tensor, padding: int | None) -> nn.Module:
    if padding is not None:
        weight[padding] = 0
    if not isinstance(layer, EmbeddingBag):
        return nn.Embedding.from_pretrained(weight, padding_idx=padding)
    return nn.EmbeddingBag.from_pretrained(
        weight, mode=layer.mode, include_last_offset=layer.include_last_offset, padding_idx=padding
    )


def _numbered(layer: Layer, count: int) -> nn.Module:
    largest = max((int(keys.max()) for keys, _ in layer.table.scan()), default=-1)
    if largest >= count:
        raise InvalidArgument(
            f"table '{layer.table.name}' has the key {largest}, which {count} rows can't hold; "
            "leave out num_embeddings to keep any keys",
            "out_of_range",
        )
    padding = layer.padding_idx
    weight = torch.from_numpy(layer.table.pull(np.arange(count)))
    return _native(layer, weight, padding if padding is not None and 0 <= padding < count else None)


def _keyed(layer: Layer) -> nn.Module:
    """A traced module, since one of our own classes could not be loaded without gradbus."""
    rows = gather(layer.table, "values")
    keys, order = rows["keys"].sort()
    weight = rows["values"][order]
    if layer.padding_idx is not None:
        kept = keys != int(as_keys(layer.padding_idx, "padding_idx").view(np.int64))
        keys, weight = keys[kept], weight[kept]
    # The last row is for every other id. As padding, it counts in no bag.
    native = _native(layer, nn.functional.pad(weight, (0, 0, 0, 1)), len(keys))
    kind = _KeyedBag if isinstance(layer, EmbeddingBag) else _Keyed
    return fx.symbolic_trace(kind(keys, native))


class _Keyed(nn.Module):
    def __init__(self, keys: torch.Tensor, embedding: nn.Module) -> None:
        super().__init__()
        self.count, self.embedding = len(keys), embedding
        end = keys.new_tensor([torch.iinfo(torch.int64).max])  # so that every search finds a row
        self.register_buffer("keys", torch.cat([keys, end]))

    def places(self, input: torch.Tensor) -> torch.Tensor:
        ids = input.long().contiguous()
        places = torch.searchsorted(self.keys, ids)
        found = torch.index_select(self.keys, 0, places.flatten()).view_as(ids) == ids
        return torch.where(found, places, self.count)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self.embedding(self.places(input))


class _KeyedBag(_Keyed):
    def forward(
        self, input: torch.Tensor, offsets: Any = None, per_sample_weights: Any = None
    ) -> torch.Tensor:
        return self.embedding(self.places(input), offsets, per_sample_weights)
