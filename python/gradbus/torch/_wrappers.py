"""Notices when one of PyTorch's wrappers takes in a module that has our layers."""

from __future__ import annotations

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel

from .._errors import InvalidArgument
from . import _ddp
from ._layers import layers_in


def on_submodule(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    if not isinstance(parent, (DistributedDataParallel, AveragedModel)):
        return
    if name != "module" or child is None or not (layers := layers_in(child)):
        return
    if isinstance(parent, AveragedModel):
        raise InvalidArgument(
            "AveragedModel can't average the rows of a table; give it the dense modules alone"
        )
    _ddp.adopt(parent, layers)
