from __future__ import annotations

import os
import time
from collections.abc import Iterable
from multiprocessing.util import Finalize

from ._client import Client
from ._connect import new_connection
from ._connection import Connection
from ._errors import DataLost, InvalidArgument, Timeout
from ._services import Services
from ._wire import Fields, Request

_MOST_SHARDS = _MOST_WORKERS = 256


def local(
    shards: int = 2,
    *,
    workers: int = 0,
    data_dir: str | os.PathLike[str] | None = None,
    plugins: Iterable[str | os.PathLike[str]] = (),
    keys: str | os.PathLike[str] | None = None,
    timeout: float = 60,
) -> Client:
    """Starts a cluster on this machine. It ends with the client, or this process.

    `train(..., cluster=ps)` needs `workers`, which share the cores of this machine.
    With `data_dir`, its contents are kept there for the next time. Every shard loads `plugins`.
    Only this user's processes can connect. With `keys`, a directory from `gradbus keygen`, those
    can that have one of its keys.
    """
    if not 1 <= shards <= _MOST_SHARDS:
        raise InvalidArgument(f"shards must be in 1..{_MOST_SHARDS}, not {shards}", "out_of_range")
    if not 0 <= workers <= _MOST_WORKERS:
        message = f"workers must be in 0..{_MOST_WORKERS}, not {workers}"
        raise InvalidArgument(message, "out_of_range")
    if isinstance(plugins, (str, os.PathLike)):
        raise InvalidArgument(f"plugins must be a list of files, not {plugins!r}")
    services = Services(shards, workers, data_dir, plugins, keys)
    own_key = None if keys is None else os.path.join(keys, "cluster.key")
    connection = new_connection(services.endpoint, timeout, own_key)
    Finalize(connection, services.stop, exitpriority=0)
    client = Client(connection, services)
    try:
        services.start()
        connection.cluster.learn(_wait_until_ready(connection, services, shards))
        _wait_for_workers(connection, services, workers)
    except BaseException:
        client.close()
        raise
    return client


def _wait_until_ready(connection: Connection, services: Services, shards: int) -> Fields:
    deadline = time.monotonic() + connection.cluster.timeout
    while True:
        asked = connection.start_one("queries", Request("shards", {}), dict)
        services.wait_until(asked.done)
        reply = asked.result()
        if len(reply["shards"]) != shards:
            raise InvalidArgument(f"this cluster has {len(reply['shards'])} shards, not {shards}")
        if reply["ready"]:
            return reply
        for shard in reply["shards"]:
            if shard["state"] == "lost":
                raise DataLost(shard["problem"])
            if shard["state"] != "up" and time.monotonic() > deadline:
                raise Timeout(f"the local cluster did not start: {shard['problem']}")


def _wait_for_workers(connection: Connection, services: Services, count: int) -> None:
    deadline = time.monotonic() + connection.cluster.timeout
    while count:
        asked = connection.start_one("queries", Request("status", {}), dict)
        services.wait_until(asked.done)
        if len(asked.result()["workers"]) >= count:
            return
        if time.monotonic() > deadline:
            raise Timeout("the local cluster's workers did not start")
