"""The Python client of gradbus, a parameter server. Start with `connect` or `local`."""

import importlib as _importlib
import typing as _typing

from ._client import Client
from ._connect import connect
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
from ._ids import keys_of
from ._local import local
from ._matrix import Entries, Matrix
from ._model import Member, Model, ModelState
from ._nearest import Neighbours
from ._table import Table
from ._version import __version__ as __version__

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
    "keys_of",
    "local",
]

if _typing.TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name):
        """PyTorch is optional and slow to load, so gradbus.torch is imported at its first use."""
        if name == "torch":
            return _importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
