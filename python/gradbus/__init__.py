"""The Python client of gradbus, a parameter server. Start with `connect` or `local`."""

from ._client import Client, connect, local
from ._connection import Future
from ._errors import AlreadyExists, DataLost, Error, InvalidArgument, NotFound, Timeout
from ._matrix import Entries, Matrix
from ._model import Member, Model, ModelState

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
    "NotFound",
    "Timeout",
    "connect",
    "local",
]
