"""gradbus, a parameter server. Start with `train`, or with `connect` or `local` for a cluster."""

import importlib as _importlib
import typing as _typing

from ._changes import Changes
from ._client import Client
from ._connect import connect
from ._connection import Future
from ._errors import (
    AlreadyExists,
    CursorExpired,
    DataLost,
    Error,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    Timeout,
)
from ._ids import keys_of
from ._local import local
from ._matrix import Entries, Matrix
from ._model import Member, Model, ModelState
from ._nearest import Neighbours
from ._table import Table
from ._training.model import TrainedModel, load
from ._training.train import train
from ._version import __version__ as __version__

__all__ = [
    "AlreadyExists",
    "Changes",
    "Client",
    "CursorExpired",
    "DataLost",
    "Entries",
    "Error",
    "Future",
    "InvalidArgument",
    "Matrix",
    "Member",
    "Model",
    "ModelState",
    "Neighbours",
    "NotFound",
    "PermissionDenied",
    "Table",
    "Timeout",
    "TrainedModel",
    "connect",
    "keys_of",
    "load",
    "local",
    "train",
]

if _typing.TYPE_CHECKING:
    from . import sklearn as sklearn
    from . import torch as torch
else:

    def __getattr__(name):
        """These need libraries that are optional and slow to load, so their first use does."""
        if name in ("sklearn", "torch"):
            return _importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
