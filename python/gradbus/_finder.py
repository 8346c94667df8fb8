"""Connects to whichever of a service's copies is the primary, without ever waiting.

It dials all of them at once, so that one that is slow, cut off or without an address holds up no
other, and asks each `hello` until one answers without `standby`. A lone endpoint is only dialed.
"""

from __future__ import annotations

from typing import Any

import zmq

from ._connector import Connector
from ._dialer import Dialer
from ._endpoints import split
from ._errors import Error
from ._wire import Request, decode

_HELLO = Request("hello", {})
_ASK_AGAIN = 0.1
# How long the other copies have to show that a denial is not the whole cluster's.
_DENIAL_GRACE = 1.0
# And that a merger without etcd, which always claims to lead, is in the list by mistake.
_LONE_GRACE = 0.2


class _Candidate:
    def __init__(self, dialer: Dialer, endpoint: str) -> None:
        self.connector = Connector(dialer, zmq.DEALER, endpoint)
        self.socket: zmq.Socket[bytes] | None = None
        self.denial: Error | None = None
        self.asked = False  # a hello is in flight
        self.endpoint = endpoint
        self.passed_over = ""  # why, after its last answer
        self._asked_at = 0.0

    @property
    def obstacle(self) -> str:
        return self.passed_over or str(self.denial or self.connector.obstacle)

    def hang_up(self) -> None:
        if self.socket:
            self.socket.close()
        self.socket = self.denial = None
        self.asked, self.passed_over = False, ""

    def dial(self, now: float) -> zmq.Socket[bytes] | None:
        if attempt := self.connector.advance(now):
            attempt.stop_watching()
            return attempt.socket
        return None

    def hear(self, now: float) -> dict[str, Any] | None:
        """Keeps asking `hello`, and returns each reply once."""
        try:
            self.socket = self.socket or self.dial(now)
        except Error as denial:
            self.denial = denial
        if not self.socket:
            return None
        self.denial = None
        events = int(self.socket.get(zmq.EVENTS))
        if events & zmq.POLLIN:
            self.asked, self.passed_over = False, ""
            return decode([memoryview(frame) for frame in self.socket.recv_multipart()])
        if not events:
            self.hang_up()
        elif not self.asked and now - self._asked_at >= _ASK_AGAIN:
            try:
                self.socket.send_multipart(_HELLO.frames({}), zmq.DONTWAIT)
                self.asked, self._asked_at = True, now
            except zmq.Again:
                self.hang_up()
        return None


class Finder:
    def __init__(self, dialer: Dialer, endpoints: str) -> None:
        self._candidates = [_Candidate(dialer, endpoint) for endpoint in split(endpoints)]
        self.has_choice = len(self._candidates) > 1
        self._chosen = self._candidates[0]
        self._began_at: float | None = None
        self._was_let_in = False  # ever, by any copy
        self._has_copies = False  # any has ever answered as one of several

    @property
    def source(self) -> zmq.Socket[bytes] | int | None:
        """What to poll between calls, which also have to come every few tens of milliseconds."""
        sources = [each.socket for each in self._candidates if each.asked]
        return next(filter(None, [*sources, *(c.connector.source for c in self._candidates)]), None)

    @property
    def obstacle(self) -> str:
        """What the search has met with so far."""
        return "; ".join(filter(None, (each.obstacle for each in self._candidates)))

    def restart(self) -> None:
        """Drops the connections that it has made or is making."""
        for candidate in self._candidates:
            candidate.hang_up()
            candidate.connector.restart()
        self._began_at = None

    def close(self) -> None:
        for candidate in self._candidates:
            candidate.hang_up()
            candidate.connector.close()

    def advance(self, now: float) -> zmq.Socket[bytes] | None:
        """Returns the connection, which is then the caller's. Raises the reason why a copy turns
        this process away, unless another is known to let it in."""
        if not self.has_choice:
            return self._chosen.dial(now)
        began_at = self._began_at = self._began_at or now
        found = self._search(None, now)
        denials = [each.denial for each in self._candidates if each.denial]
        hopeless = not self._was_let_in and now - began_at > _DENIAL_GRACE
        if denials and (hopeless or len(denials) == len(self._candidates)):
            raise denials[0]
        return found

    def find_successor(self, now: float) -> zmq.Socket[bytes] | None:
        """For a caller that doubts its peer: another copy, if that is the primary with a lease."""
        return self._search(self._chosen, now)

    def _leads(self, candidate: _Candidate, hello: dict[str, Any], searched: float) -> bool:
        if "error" in hello:
            # A refusal that is final counts, so that the caller's own request meets with it.
            return not hello["error"].get("retry")
        self._has_copies |= "copy" in hello
        if hello.get("standby"):
            problem = f": {hello['problem']}" if hello.get("problem") else ""
            candidate.passed_over = f"{candidate.endpoint} is not the primary{problem}"
        elif self._has_copies and "copy" not in hello:
            candidate.passed_over = f"{candidate.endpoint} runs without --etcd"
        return not candidate.passed_over and ("copy" in hello or searched >= _LONE_GRACE)

    def _search(self, skipped: _Candidate | None, now: float) -> zmq.Socket[bytes] | None:
        began_at = self._began_at = self._began_at or now
        for candidate in self._candidates:
            hello = None if candidate is skipped else candidate.hear(now)
            if (
                hello is not None
                and self._leads(candidate, hello, now - began_at)
                and not (skipped and hello.get("lease_lapsed"))
            ):
                found, candidate.socket, self._chosen = candidate.socket, None, candidate
                self.restart()
                return found
            self._was_let_in |= candidate.socket is not None
        return None
