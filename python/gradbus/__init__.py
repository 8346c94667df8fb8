"""The Python client of gradbus, a parameter server. Start with `connect` or `local`."""

import importlib
from typing import TYPE_CHECKING

from ._client import Client, connect, local
from ._connection import Future
from ._errors import (
    AlreadyExists,
    DataLost,
    Error,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    Timeout,
)
from ._matrix import Entries, Matrix
from ._model import Member, Model, ModelState
from ._table import Neighbours, Table

__version__ = "0.1.0"

__all__ = [
    "AlreadyExists",
    "Client",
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
    "connect",
    "local",
]

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name):
        """PyTorch is optional and slow to load, so gradbus.torch is imported at its first use."""
        if name == "torch":
            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
