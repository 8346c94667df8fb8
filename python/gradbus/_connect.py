from __future__ import annotations

import os
import re

from ._client import Client
from ._cluster import Cluster
from ._connection import Connection
from ._errors import InvalidArgument
from ._keys import KeyFile

_DEFAULT_MERGER = "tcp://127.0.0.1:7700"
_ENDPOINT = re.compile(r"ipc://.+|tcp://(?:[0-9A-Za-z][-.\w]*|\[[0-9A-Fa-f:.]+\]):(\d+)", re.ASCII)


def new_connection(endpoint: str, timeout: float, key: str | os.PathLike[str] | None) -> Connection:
    match = _ENDPOINT.fullmatch(endpoint)
    if not match or not 0 < int(match[1] or 1) < 2**16:
        raise InvalidArgument(
            f"'{endpoint}' is not an endpoint such as tcp://host:7700 or ipc:///path"
        )
    if not timeout > 0:
        raise InvalidArgument(f"timeout must be above 0, not {timeout}")
    return Connection(Cluster(endpoint, timeout, KeyFile.read(key) if key else None))


def connect(
    endpoint: str | None = None, timeout: float = 60, *, key: str | os.PathLike[str] | None = None
) -> Client:
    """Connects to the merger at `endpoint`, by default $GRADBUS_MERGER or tcp://127.0.0.1:7700.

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
