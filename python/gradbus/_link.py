"""Requests to one service, sent in order and sent again until each has a final reply.

ZeroMQ loses what is in flight when a connection drops, and doesn't say so. A link that has waited
a while therefore sends a `hello`. The service answers in order, so what is still unanswered when
the hello comes back was lost, or is waiting for something. The hello lists the reads that are
waiting. Changes are numbered in a session, which makes it safe to repeat them.

The service may be a list of copies. The link leaves one that says `standby` at once, and one that
is silent or says `lease_lapsed` as soon as another says that it is the primary.
"""

from __future__ import annotations

import functools
import itertools
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import Callable, Union

import zmq

from ._dialer import Dialer
from ._errors import MOVED, Error, PermissionDenied, Timeout, error_for
from ._finder import Finder
from ._wire import Fields, Request, decode

Outcome = Union[Fields, Error]
Deliver = Callable[[Outcome], None]

# An id on the wire is a tag and a count of attempts, so that an old refusal can be ignored.
_ATTEMPTS = 1 << 16
_PROBE_TAG = 0
_PROBE_REPEAT = 0.25
_BEFORE_CHECK = 0.1
_BEFORE_SEARCH = 0.2  # for which a probe is unanswered
# A lone endpoint may lead to another copy the next time, as a load balancer's does.
_STANDBY_REFUSALS_BEFORE_REDIAL = 8
_HELLO = Request("hello", {})
# These refusals may come before the service counts a request, which would leave a gap for ever.
_ENDS_SESSION = {
    "session_expired",
    "data_lost",
    "wrong_cluster",
    "unsupported_version",
    "permission_denied",
}
# pyzmq's flags are enums, and combining those costs more than sending a frame.
_NOW, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
# A session outlives its last change by longer than this.
_SURELY_OPEN = 600
_UNKNOWN = "; the outcome is unknown"


def _backoff(first: float, most: float, times: int) -> float:
    return min(first * (1 << min(times, 16)), most)


@dataclass
class _Entry:
    request: Request
    deliver: Deliver
    own: bool = False  # it opens or closes a session
    sends: int = 0
    position: int = 0  # a change's number, or that of the last change before a read
    sent_at: float = 0.0
    first_sent_at: float = 0.0
    probed: bool = False  # it went out before the probe in flight


class Link:
    """Belongs to one thread, which passes in the time."""

    def __init__(self, dialer: Dialer, name: str, timeout: float, abandoned: set[int]) -> None:
        # Sessions whose changes may yet arrive. All the links to one service share them.
        self.abandoned = abandoned
        self.addressee: Fields = {}  # fields that every request carries
        self.disowned = ""  # what a shard said that doesn't know the session; see `leave`
        self._socket: zmq.Socket[bytes] | None = None
        self._finder: Finder | None = None
        self._dialer, self._name, self._timeout = dialer, name, timeout
        self._endpoint: str | None = None
        self._tags = itertools.count(1)
        self._entries: OrderedDict[int, _Entry] = OrderedDict()  # unanswered, by tag
        self._unsent: deque[int] = deque()
        self._session = self._last_seq = 0
        self._closing: dict[int, int] = {}  # by abandoned session, the tag of its close_session
        self._reads: dict[int, Request] = {}  # of values, that are sent and unanswered, by tag
        self._opening = False
        self._open_seqs: OrderedDict[int, None] = OrderedDict()
        self._resume_at = self._probe_at = 0.0  # 0 when there is no refusal, or probe, to wait out
        self._probe_round = 0
        self._probing_since = 0.0
        self._doubts = False  # the finder is asking the other copies
        self._lapsed = False  # the service's last message said that it may have been replaced
        self._note_progress(0.0)

    @property
    def busy(self) -> bool:
        return bool(self._entries)

    @property
    def session(self) -> int:
        return self._session

    def stalled(self, now: float) -> float:
        """How long the oldest request has been the oldest."""
        return now - self._progress_at if self._entries else 0.0

    @property
    def socket(self) -> zmq.Socket[bytes] | int | None:
        """What to poll: the connection, or else what tells of one that is being made."""
        return self._socket or (self._finder.source if self._finder else None)

    def set_endpoint(self, endpoint: str | None) -> None:
        """Sets or changes the address. Unanswered requests go to the new one."""
        if endpoint != self._endpoint:
            self._endpoint = endpoint
            self.hang_up()

    def hang_up(self) -> None:
        self._disconnect()
        if self._finder:
            self._finder.close()
        self._finder = None

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
        if self._finder:
            self._finder.restart()
        self._probe_at, self._doubts, self._lapsed = 0.0, False, False
        self._start_over()

    def submit(self, request: Request, deliver: Deliver, now: float) -> None:
        if not self._entries:
            self._note_progress(now)
        if self.abandoned:
            self._close_abandoned()
        if request.changes and not self._session and not self._opening:
            self._opening = True
            self._append(_Entry(Request("open_session", {}), self._take_session, own=True))
        self._append(_Entry(request, deliver))

    def fail(self, code: str, message: str) -> None:
        """Gives up on every request. Later ones start a new session."""
        for entry in self._reset():
            in_doubt = entry.request.changes and (entry.sends or code != PermissionDenied.code)
            entry.deliver(error_for(code, message + (_UNKNOWN if in_doubt else "")))

    def leave(self, answer: Fields, now: float) -> None:
        """Settles the requests to a shard that was removed, by the merger's `removed_session`."""
        entries = self._reset()
        self.abandoned.clear()
        for entry in entries:
            in_doubt = entry.request.changes and entry.sends
            if in_doubt and "last" not in answer and now - entry.first_sent_at > _SURELY_OPEN:
                message = f"{self._name} was removed after the session had expired{_UNKNOWN}"
                entry.deliver(Error(message, "session_expired"))
            elif (
                in_doubt
                and entry.position <= answer.get("last", 0)
                and entry.position not in answer["refused"]
            ):
                entry.deliver({"moved": True})
            elif answer.get("replaced"):
                # It may be meant for the successor, which must count its step, or else refuses it.
                self.submit(entry.request, entry.deliver, now)
            else:
                entry.deliver(Error(f"{self._name} was removed", MOVED))

    def finish(self, now: float) -> None:
        """Gives up on every request, and starts to close the session."""
        if self._entries:
            self.fail("interrupted", "the client was closed")
        self._leave_session()
        self._note_progress(now)
        self._close_abandoned()

    def receive(self, now: float) -> None:
        while self._socket and self._entries:
            try:
                frames = [self._socket.recv(_NOW, copy=False)]
            except zmq.Again:
                return
            while frames[-1].more:
                frames.append(self._socket.recv(copy=False))
            self._heard_at = now
            reply = decode([frame.buffer for frame in frames])
            self._lapsed = "lease_lapsed" in reply and self._has_choice
            if self._doubts and not self._lapsed and self._finder:
                self._doubts = False
                self._finder.restart()
            self._take(reply, now)

    def advance(self, now: float) -> None:
        """Sends what is due. Needed after `submit`, and often while the link is busy."""
        if self.stalled(now) > self._timeout:
            self._time_out()
        if not self._entries or not self._endpoint:
            return
        silent = now - self._heard_at
        # Replies that came before the end of a connection are still to be read.
        if self._socket and silent > _BEFORE_CHECK and not self._socket.get(zmq.EVENTS):
            self._disconnect()
        # A new socket finds a service that moved behind its name, or a connection that died
        # unseen. While connected it also loses the reply of a service that is only busy.
        if silent > _backoff(3, 3600 if self._socket else 24, self._redials):
            self._redials += 1
            self._heard_at = now
            self._disconnect()
        if not self._socket or self._may_be_replaced(now):
            self._dial(self._endpoint, now)
        if self._resume_at and now >= self._resume_at:
            self._start_over()
        self._send_waiting(now)
        self._probe_if_due(now)

    def _describe(self) -> str:
        return f"{self._name} at {self._endpoint}" if self._endpoint else self._name

    @property
    def _has_choice(self) -> bool:
        return bool(self._finder and self._finder.has_choice)

    def _may_be_replaced(self, now: float) -> bool:
        """Silence can't tell a lost primary from a busy one, but the other copies can."""
        if self._lapsed or not self._probe_at or not self._has_choice:
            return self._lapsed
        return now - max(self._probing_since, self._heard_at) > _BEFORE_SEARCH

    def _leave_if_standby(self, reply: Fields) -> None:
        if reply.get("standby") and (
            self._has_choice or self._refusals >= _STANDBY_REFUSALS_BEFORE_REDIAL
        ):
            self._disconnect()

    def _dial(self, endpoint: str, now: float) -> None:
        finder = self._finder = self._finder or Finder(self._dialer, endpoint)
        self._doubts = self._socket is not None
        try:
            if found := finder.find_successor(now) if self._socket else finder.advance(now):
                if self._socket:
                    self._disconnect()
                self._socket, self._heard_at = found, now
        except Error as denial:
            self.fail(denial.code, str(denial))
        except (zmq.ZMQError, OSError) as cause:
            self.fail("io_error", f"can't connect to {self._describe()}: {cause}")

    def _note_progress(self, now: float) -> None:
        self._progress_at = self._heard_at = now
        self._probes = self._refusals = self._redials = 0
        self._refusal = ""

    def _append(self, entry: _Entry) -> int:
        tag = next(self._tags)
        self._entries[tag] = entry
        self._unsent.append(tag)
        return tag

    def _oldest(self) -> _Entry:
        return next(iter(self._entries.values()))

    def _start_over(self) -> None:
        self._unsent = deque(self._entries)
        self._resume_at = 0.0

    def _reset(self) -> list[_Entry]:
        """Leaves the session and the socket, and hands back the callers' requests."""
        entries = [entry for entry in self._entries.values() if not entry.own]
        self._entries.clear()
        self._open_seqs.clear()
        self._closing.clear()
        self._reads.clear()
        self._leave_session()
        self._opening, self.disowned = False, ""
        self._disconnect()
        return entries

    def _leave_session(self) -> None:
        if self._session:
            self.abandoned.add(self._session)
        self._session = self._last_seq = 0

    def _close_abandoned(self) -> None:
        """Later changes wait for this, so that one that was given up on can't land after them."""
        for session in self.abandoned - self._closing.keys():
            request = Request("close_session", {"session": session})
            take = functools.partial(self._take_closing, session)
            self._closing[session] = self._append(_Entry(request, take, own=True))

    def _take_closing(self, session: int, _: Outcome) -> None:
        """A service that refuses to close it, as one that has expired, refuses its changes too."""
        del self._closing[session]
        self.abandoned.discard(session)

    def _take_session(self, outcome: Outcome) -> None:
        self._opening = False
        if isinstance(outcome, Error):
            self.fail(outcome.code, str(outcome))
        else:
            self._session = outcome["session"]

    def _next_to_send(self) -> _Entry | None:
        while self._unsent and self._unsent[0] not in self._entries:
            self._unsent.popleft()
        if self._resume_at or not self._unsent:
            return None
        tag = self._unsent[0]
        entry = self._entries[tag]
        waits = entry.request.changes and not entry.sends and self._must_wait(tag, entry.request)
        return None if waits else entry

    def _must_wait(self, tag: int, change: Request) -> bool:
        if self._session and not (self._closing or self._reads):
            return False
        if not self._session or any(closing < tag for closing in self._closing.values()):
            return True
        # If the reply to such a read were lost, its repeat would see the change.
        return any(
            not (read.changes and change.reads_values)
            and not read.objects.isdisjoint(change.objects)
            for read in self._reads.values()
        )

    def _send_waiting(self, now: float) -> None:
        while entry := self._next_to_send():
            changes = entry.request.changes
            position = entry.position if entry.sends else self._last_seq + changes
            envelope = dict(self.addressee)
            if self._session and not entry.own:
                envelope["session"] = self._session
                envelope["seq" if changes else "after"] = position
                envelope["acked"] = next(iter(self._open_seqs), self._last_seq + 1) - 1
            if not self._transmit(entry.request, envelope, self._unsent[0], entry.sends + 1):
                return
            tag = self._unsent.popleft()
            if entry.request.reads_values:
                self._reads[tag] = entry.request
            if changes and not entry.sends:
                self._last_seq = position
                self._open_seqs[position] = None
            entry.first_sent_at = entry.first_sent_at or now
            entry.sends += 1
            entry.position, entry.sent_at, entry.probed = position, now, False

    def _transmit(self, request: Request, envelope: Fields, tag: int, attempt: int) -> bool:
        envelope["id"] = tag * _ATTEMPTS + attempt % _ATTEMPTS
        if not self._socket:
            return False
        *frames, last = request.frames(envelope)
        try:
            for frame in frames:
                self._socket.send(frame, _MORE)
            self._socket.send(last, _NOW)
        except zmq.Again:
            self._disconnect()
            return False
        return True

    def _probe_if_due(self, now: float) -> None:
        if not self._socket or not self._entries or now - self._probe_at < _PROBE_REPEAT:
            return
        if self._resume_at:  # the answer would change nothing, and the next probe follow at once
            return
        oldest = self._oldest()
        wait = _backoff(0.1, 0.8 if self._has_choice else 2, self._probes)
        if not oldest.sends or now - oldest.sent_at < wait:
            return
        if not self._probe_at:
            self._probe_round += 1
            self._probing_since = now
            for entry in self._entries.values():
                entry.probed = entry.sends > 0
        if self._transmit(_HELLO, {}, _PROBE_TAG, self._probe_round):
            self._probe_at = now

    def _take_probe_reply(self, attempt: int, waiting: list[int], now: float) -> None:
        if not self._probe_at or attempt != self._probe_round % _ATTEMPTS:
            return
        self._probe_at = 0.0
        if self._entries and self._oldest().probed and not self._resume_at:
            self._probes += 1
            held = self._entries.keys() & {wire_id // _ATTEMPTS for wire_id in waiting}
            for tag in held:
                self._entries[tag].sent_at, self._entries[tag].probed = now, False
            self._unsent = deque(tag for tag in self._entries if tag not in held)

    def _take(self, reply: Fields, now: float) -> None:
        tag, attempt = divmod(reply.pop("id", 0), _ATTEMPTS)
        if tag == _PROBE_TAG:
            self._take_probe_reply(attempt, reply.get("waiting", []), now)
            self._leave_if_standby(reply)
        entry = self._entries.get(tag)
        if not entry:
            return
        error = reply.get("error")
        if not error:
            self._settle(tag, reply, now)
        elif error["retry"]:
            if attempt == entry.sends % _ATTEMPTS and not self._resume_at:
                self._leave_if_standby(reply)
                self._refusal = error["message"]
                self._resume_at = now + _backoff(0.005, 0.5, self._refusals)
                self._refusals += 1
        elif entry.own or not self._session or error["code"] not in _ENDS_SESSION:
            self._settle(tag, error_for(error["code"], error["message"]), now)
        elif error["code"] == "session_expired" and self._nothing_applied(entry):
            for waiting in self._reset():
                self.submit(waiting.request, waiting.deliver, now)
        elif error["code"] == "data_lost" and self.addressee.get("shard") is not None:
            self.disowned = f"{self._describe()}: {error['message']}"
        else:
            self.fail(error["code"], f"{self._describe()}: {error['message']}")

    def _nothing_applied(self, refused: _Entry) -> bool:
        """Whether every change in flight went out once, and not before the refused request."""
        before = refused.position - refused.request.changes
        changes = [entry for entry in self._entries.values() if entry.request.changes]
        return all(not e.sends or (e.sends == 1 and e.position > before) for e in changes)

    def _settle(self, tag: int, outcome: Outcome, now: float) -> None:
        if self._entries[tag] is self._oldest():
            self._note_progress(now)
        entry = self._entries.pop(tag)
        if entry.request.changes:
            del self._open_seqs[entry.position]
        self._reads.pop(tag, None)
        # A service with a full disk answers reads but closes nothing. The next request tries again.
        if not entry.own and len(self._entries) == len(self._closing):
            self._entries.clear()
            self._closing.clear()
        entry.deliver(outcome)

    def _time_out(self) -> None:
        message = f"gave up on {self._describe()} after {self._timeout:g} s"
        message += f" (last refusal: {self._refusal})" if self._refusal else " without an answer"
        if self._finder and self._finder.obstacle:
            message += f" ({self._finder.obstacle})"
        self.fail(Timeout.code, message)
