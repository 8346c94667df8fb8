"""Following the merger's numbered events.

The `events` request gives the last thousand or so. A subscription says when to ask, and holds on to
those that the merger forgets while the reader is busy. It may miss some, or be out of reach.
"""

from __future__ import annotations

import math
import time
from collections.abc import Generator

import zmq

from ._connection import Connection
from ._errors import DataLost
from ._network import Network
from ._wire import Fields, decode

_POLL_SECONDS = 0.2


class _Subscription:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._network = Network(connection.cluster.identity)
        self._endpoint = ""
        self._socket: zmq.Socket[bytes] | None = None

    def renew(self) -> None:
        """A merger that restarts may publish somewhere else."""
        endpoint = self._connection.ask("hello")["publish"]
        if endpoint != self._endpoint:
            if self._socket:
                self._socket.close()
            self._endpoint, self._socket = endpoint, self._network.dial(zmq.SUB, endpoint)
            self._socket.subscribe(b"")

    def wait(self, seconds: float) -> bool:
        return bool(self._socket and self._socket.poll(math.ceil(seconds * 1000)))

    def drain(self) -> list[Fields]:
        events = []
        while self._socket and self.wait(0):
            _topic, *frames = self._socket.recv_multipart()
            events.append(decode([memoryview(frame) for frame in frames]))
        return events

    def close(self) -> None:
        self._network.context.destroy()


def follow(
    connection: Connection, since: int | None, timeout: float | None
) -> Generator[Fields, None, None]:
    """Yields an empty dict once it has found its start, and then the events."""
    subscription = _Subscription(connection)
    try:
        subscription.renew()
        last = connection.ask("events", since=2**64 - 1)["last"] if since is None else since
        yield {}
        known: dict[int, Fields] = {}
        while _gather(connection, subscription, known, last, timeout):
            while last + 1 in known:
                last += 1
                yield known.pop(last)
    finally:
        subscription.close()


def _gather(
    connection: Connection,
    subscription: _Subscription,
    known: dict[int, Fields],
    last: int,
    timeout: float | None,
) -> bool:
    """Adds to `known` until it has the event after `last`. False if there is none in time."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while True:
        kept = connection.ask("events", since=last)["events"]
        heard = subscription.drain()
        known.update((event["number"], event) for event in heard + kept if event["number"] > last)
        if kept and not heard:
            subscription.renew()
        if last + 1 in known:
            return True
        if kept:
            raise DataLost(f"the merger no longer has the events {last + 1} to {min(known) - 1}")
        left = deadline - time.monotonic()
        if left <= 0:
            return False
        subscription.wait(min(left, _POLL_SECONDS))
