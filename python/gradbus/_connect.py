from __future__ import annotations

import os

from . import _endpoints
from ._client import Client
from ._cluster import Cluster
from ._connection import Connection
from ._errors import InvalidArgument
from ._keys import KeyFile

_DEFAULT_MERGER = "tcp://127.0.0.1:7700"


def new_connection(endpoint: str, timeout: float, key: str | os.PathLike[str] | None) -> Connection:
    _endpoints.check(endpoint)
    if not timeout > 0:
        raise InvalidArgument(f"timeout must be above 0, not {timeout}")
    return Connection(Cluster(endpoint, timeout, KeyFile.read(key) if key else None))


def connect(
    endpoint: str | None = None, timeout: float = 60, *, key: str | os.PathLike[str] | None = None
) -> Client:
    """Connects to the merger at `endpoint`, by default $GRADBUS_MERGER or tcp://127.0.0.1:7700.

    A merger with copies is named by all their endpoints, separated by commas.
    `timeout` is how many seconds this and every later call keeps trying a service that is away.
    `key` is the file of a key from `gradbus keygen`: by default $GRADBUS_KEY, and "" for none.
    """
    if endpoint is None:
        endpoint = os.environ.get("GRADBUS_MERGER") or _DEFAULT_MERGER
    if key is None:
        key = os.environ.get("GRADBUS_KEY")
    connection = new_connection(endpoint, timeout, key)
    try:
        connection.locate_shards()
    except BaseException:
        connection.close()
        raise
    return Client(connection)
