"""The thread that owns a client's sockets in one process.

Callers only put batches on its queue and wait for them. They share no lock with it, so neither a
KeyboardInterrupt nor a blocked caller can leave a link half updated or hold up another caller.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import queue
import threading
import time
from typing import Callable

import zmq

from ._admission import Admission
from ._batch import Batch, Peer
from ._cluster import Cluster
from ._dialer import Dialer
from ._errors import MOVED, DataLost, Error
from ._link import Deliver, Link, Outcome
from ._marks import Marks
from ._reroute import Rerouter
from ._wire import Request

_IN = int(zmq.POLLIN)
_STEP_MS = 20
_LOCATE_AFTER = 0.25
_CLOSE_TIMEOUT = 1.0


class IoLoop:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._dialer = Dialer(cluster.identity)
        self._links: dict[Peer, Link] = {}
        self._active: set[Link] = set()  # all that are busy, and some that just were
        self._known_shards = cluster.shards
        self._inbox: queue.SimpleQueue[Batch | None] = queue.SimpleQueue()
        self._started: set[Batch] = set()
        self._admission = Admission(self._launch, self._send)
        self._marks = Marks()
        self._rerouter = Rerouter(cluster.maps, self._relay)
        self._orders = itertools.count(1)
        self._inquiring: set[int] = set()  # the shards of which the merger is being asked
        self._abandoned_at_merger: set[int] = set()  # sessions, of any of the links to it
        self._located_at = 0.0
        self._leave_at: float | None = None
        self._ended: Error | None = None
        # They close with this object, so that a late caller never writes to a reused descriptor.
        self._wakeup, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self.thread = threading.Thread(target=self._run, name="gradbus", daemon=True)
        self.thread.start()

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if hasattr(self, "_waker"):
            close(self._wakeup)
            close(self._waker)

    def submit(self, batch: Batch | None) -> None:
        """Can be repeated. None tells the thread to fail what is left, close sessions and end."""
        self._inbox.put(batch)
        with contextlib.suppress(BlockingIOError):
            os.write(self._waker, b"!")
        if self._ended:
            self._fail_queued(self._ended)
        if batch:
            batch.submitted = True

    def _fail_queued(self, error: Error) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                if batch := self._inbox.get_nowait():
                    batch.end(error)

    def _run(self) -> None:
        ended = Error("the client is closed", "interrupted")
        try:
            while self._step():
                pass
        except Exception as cause:
            ended = Error(f"the client broke down, and outcomes are unknown: {cause!r}")
            ended.__cause__ = cause
        self._ended = ended
        for batch in self._started.copy():
            batch.end(ended)
        self._fail_queued(ended)
        for link in self._links.values():
            link.hang_up()
        self._links.clear()
        self._dialer.context.term()

    def _step(self) -> bool:
        busy = self._active = {link for link in self._active if link.busy}
        holding = self._admission.busy or bool(self._rerouter.refused)
        if self._leave_at is not None and (not busy or time.monotonic() > self._leave_at):
            return False
        sockets = {source: link for link in busy if (source := link.socket)}
        watched = [(source, _IN) for source in (self._wakeup, *sockets)]
        ready: dict[object, int] = dict(zmq.zmq_poll(watched, _STEP_MS if busy or holding else -1))
        now = time.monotonic()
        for source, link in sockets.items():
            if source in ready:
                link.receive(now)
                if link.disowned:
                    self._inquire(link.addressee["shard"])
        if holding and self._leave_at is None:
            self._admission.advance()
        if self._wakeup in ready:
            os.read(self._wakeup, 4096)
            self._empty_inbox(now)
        if self._rerouter.refused and self._leave_at is None:
            self._rerouter.advance(self._started)
        self._locate_if_stalled(now)
        for link in tuple(self._active):
            if link.busy:
                link.advance(now)
        return True

    def _empty_inbox(self, now: float) -> None:
        while self._leave_at is None and not self._inbox.empty():
            batch = self._inbox.get()
            if not batch:
                self._leave_at = now + _CLOSE_TIMEOUT
                self._active.update(self._links.values())
                for link in self._active:
                    link.finish(now)
            elif not batch.done and batch not in self._started:
                self._started.add(batch)
                batch.on_end = self._started.discard
                self._admission.offer(batch)

    def _launch(self, batch: Batch) -> None:
        if batch.direct:
            self._launch_direct(batch)
            return
        take = functools.partial(self._take_relayed, batch) if batch.changes else batch.take
        for peer, request in batch.requests:
            if batch.changes and peer == "commands" and request.objects:
                self._list_abandoned(request)
            self._send(peer, request, functools.partial(take, request))

    def _launch_direct(self, batch: Batch) -> None:
        batch.order, batch.at_shards = next(self._orders), len(batch.requests)
        if self._rerouter.is_stale(batch):
            for _, request in batch.requests:
                self._rerouter.take(batch, request, Error("the data has moved", MOVED))
            return
        if batch.changes:
            self._marks.put(batch)
        for peer, request in batch.requests:
            self._send(peer, request, functools.partial(self._rerouter.take, batch, request))

    def _relay(self, batch: Batch, request: Request) -> None:
        self._send("commands", request, functools.partial(self._take_relayed, batch, request))

    def _send(self, peer: Peer, request: Request, deliver: Deliver) -> None:
        link = self._link(peer)
        self._active.add(link)
        link.submit(request, deliver, time.monotonic())

    def _list_abandoned(self, request: Request) -> None:
        """Each shard closes its session as it applies the change, so no old write can follow."""
        request.extra["abandoned"] = [
            {"shard": peer, "session": session}
            for peer, link in self._links.items()
            if isinstance(peer, int)
            for session in link.abandoned
        ] or None

    def _take_relayed(self, batch: Batch, request: Request, outcome: Outcome) -> None:
        if isinstance(outcome, Error) and self._abandoned_at_merger:
            self._admission.in_doubt.update(request.objects)
        batch.take(request, outcome)

    def _link(self, peer: Peer) -> Link:
        cluster = self._cluster
        if self._known_shards is not cluster.shards:
            self._known_shards = cluster.shards
            for each in self._links:
                self._address_link(each)
        if peer not in self._links:
            to_shard = isinstance(peer, int)
            name = f"shard {peer}" if to_shard else "the merger"
            abandoned = set() if to_shard or peer == "locator" else self._abandoned_at_merger
            self._links[peer] = Link(self._dialer, name, cluster.timeout, abandoned)
            self._address_link(peer)
        return self._links[peer]

    def _address_link(self, peer: Peer) -> None:
        cluster, link = self._cluster, self._links[peer]
        link.addressee = {"cluster": cluster.id, "shard": peer if isinstance(peer, int) else None}
        link.set_endpoint(cluster.shards.get(peer) if isinstance(peer, int) else cluster.merger)

    def _stalled_shards(self, now: float) -> list[int]:
        return [
            peer
            for peer, link in self._links.items()
            if isinstance(peer, int) and link.stalled(now) > _LOCATE_AFTER
        ]

    def _locate_if_stalled(self, now: float) -> None:
        if now - self._located_at < _LOCATE_AFTER or self._leave_at is not None:
            return
        self._located_at = now
        if self._stalled_shards(now) and not self._link("locator").busy:
            self._send("locator", Request("shards", {}), self._relocate)

    def _relocate(self, outcome: Outcome) -> None:
        if isinstance(outcome, Error):
            return
        self._cluster.learn(outcome)
        for shard in self._stalled_shards(time.monotonic()):
            link = self._link(shard)
            if shard >= self._cluster.shard_count:
                self._inquire(shard)
            elif outcome["shards"][shard]["state"] == "lost":
                link.fail(DataLost.code, outcome["shards"][shard]["problem"])

    def _inquire(self, shard: int) -> None:
        """A removed shard may be stopped at once, or another may take its place. The merger then
        says what became of the changes that it did not answer."""
        if shard in self._inquiring:
            return
        self._inquiring.add(shard)
        session = self._links[shard].session
        request = Request("removed_session", {"removed": shard, "of": session or None})
        self._send("locator", request, functools.partial(self._take_inquiry, shard, session))

    def _take_inquiry(self, shard: int, session: int, outcome: Outcome) -> None:
        self._inquiring.discard(shard)
        link = self._links[shard]
        if link.session != session:
            return
        if not isinstance(outcome, Error) and outcome.get("removed"):
            link.leave(outcome, time.monotonic())
        elif link.disowned:
            link.fail(DataLost.code, link.disowned)
