"""Following the merger's numbered events.

The `events` request gives the last thousand or so. A subscription says when to ask, and holds on to
those that the merger forgets while the reader is busy. It may miss some, or be out of reach.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Generator

import zmq

from ._attempt import Attempt
from ._connection import Connection
from ._connector import Connector
from ._dialer import Dialer
from ._errors import DataLost, Error
from ._wire import Fields, decode

_POLL_SECONDS = 0.2
_STEP_MS = 50


class _Subscription:
    """It has a thread, so that it also connects again while the reader is busy."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._dialer = Dialer(connection.cluster.identity)
        self._endpoint = ""  # and again once it is closed
        self._heard: deque[Fields] = deque()
        self.latest = 0  # the number of the last event that was drained
        self._news = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gradbus-events", daemon=True)

    def renew(self) -> None:
        """A merger that restarts, or a copy that takes over, may publish somewhere else."""
        self._endpoint = self._connection.ask("hello").get("publish", self._endpoint)
        if self._endpoint and not self._thread.ident:
            self._thread.start()

    def wait(self, seconds: float) -> bool:
        return self._news.wait(seconds)

    def drain(self) -> list[Fields]:
        self._news.clear()
        events = [self._heard.popleft() for _ in range(len(self._heard))]
        self.latest = events[-1]["number"] if events else self.latest
        return events

    def close(self) -> None:
        self._endpoint = ""
        if not self._thread.ident:
            self._dialer.context.term()

    def _run(self) -> None:
        while endpoint := self._endpoint:
            with contextlib.closing(Connector(self._dialer, zmq.SUB, endpoint)) as connector:
                while endpoint == self._endpoint:
                    # The reader's own requests report what is wrong, and get the events anyway.
                    with contextlib.suppress(Error, zmq.ZMQError, OSError):
                        if attempt := connector.advance(time.monotonic()):
                            with contextlib.closing(attempt):
                                self._listen(attempt, endpoint)
                    source = connector.source
                    zmq.zmq_poll([(-1 if source is None else source, zmq.POLLIN)], _STEP_MS)
        self._dialer.context.term()

    def _listen(self, attempt: Attempt, endpoint: str) -> None:
        """Until the connection ends, which is all that its monitor has left to report."""
        watched = [(each, zmq.POLLIN) for each in (attempt.socket, attempt.monitor) if each]
        first = True
        while endpoint == self._endpoint:
            ready = [source for source, _ in zmq.zmq_poll(watched, _STEP_MS)]
            if attempt.socket in ready:
                _topic, *frames = attempt.socket.recv_multipart()
                if first:  # only now is it sure to hear the rest, so it fetches what came before
                    first = False
                    self._heard.extend(self._connection.ask("events", since=self.latest)["events"])
                self._heard.append(decode([memoryview(frame) for frame in frames]))
                self._news.set()
            elif ready:
                return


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
            if subscription.latest <= last and subscription.wait(_POLL_SECONDS):
                continue  # its thread is still catching up
            raise DataLost(f"the merger no longer has the events {last + 1} to {min(known) - 1}")
        left = deadline - time.monotonic()
        if left <= 0:
            return False
        subscription.wait(min(left, _POLL_SECONDS))
