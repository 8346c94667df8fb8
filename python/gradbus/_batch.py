"""What a caller hands to the thread that does the networking."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Callable, Literal, Union

from ._errors import Error
from ._link import Outcome
from ._wire import Fields, Request

# A shard's number, or one of several links to the merger. A refusal holds up the rest of its link,
# so requests that need the shards ("commands") are kept apart from those that don't.
Peer = Union[int, Literal["commands", "models", "queries", "locator"]]


@dataclass(eq=False)
class Demand:
    """The memory that a change of several messages may take. All its batches share this."""

    address: Fields  # of its first object
    cost: dict[int, int]  # by shard
    pieces: Callable[[int], list[Fields]]  # the keys or cells of a shard, as a claim names them
    must_claim: bool = False
    reserved: int = 0  # the id of its reservation, once it has one
    held: set[int] = field(default_factory=set)  # the shards that keep a claim for it
    error: Error | None = None


@dataclass(eq=False)
class Progress:
    """How much of a change has been sent to the shards. All its batches share this."""

    writer: int = 0
    call: int = 0  # 0 until it has begun
    counts: list[int] = field(default_factory=list)  # of messages, by shard
    stepped: frozenset[int] = frozenset()  # the tables in which its push has counted as a step


class Batch:
    """Requests that are handed over in one step: an interrupt lets all of them go, or none."""

    def __init__(
        self,
        requests: list[tuple[Peer, Request]],
        demand: Demand | None = None,
        progress: Progress | None = None,
        last: bool = True,
    ) -> None:
        self.requests, self.demand = requests, demand
        self.alone = progress is None  # its call has no other batch
        self._progress = progress
        self.last = last  # of its call
        self.direct = isinstance(requests[0][0], int)
        self.changes = requests[0][1].changes
        self.maps: dict[int, int] = {}
        self.traffic = 0
        for _, request in requests:
            self.maps.update(request.maps)
            self.traffic += request.traffic
        self.objects = set(self.maps)
        self.order = 0  # in which it was sent to the shards
        self.at_shards = 0  # how many of its requests they have yet to answer
        self.error: Error | None = None
        self.submitted = self.done = False
        self.changed = False  # by one of its requests, whatever became of the others
        self.on_end: Callable[[Batch], None] | None = None
        self._unanswered = len(requests)
        self._latch = threading.Lock()
        self._latch.acquire()

    @property
    def progress(self) -> Progress:
        self._progress = self._progress or Progress()
        return self._progress

    def may_overtake(self, earlier: Batch) -> bool:
        """Whether they take different routes to an object: by the merger, or by another map."""
        if self.maps == earlier.maps or self.objects.isdisjoint(earlier.objects):
            return False
        return any(earlier.maps.get(each, ours) != ours for each, ours in self.maps.items())

    def wait(self) -> None:
        if not self.done:
            with self._latch:
                pass

    def ends_within(self, seconds: float) -> bool:
        """Only for closing: an interrupt in here may leave others waiting."""
        if not self.done and self._latch.acquire(timeout=seconds):
            self._latch.release()
        return self.done

    def take(self, request: Request, outcome: Outcome) -> None:
        if isinstance(outcome, Error):
            self.error = self.error or outcome
        else:
            self.changed |= request.changes
            if request.on_reply:
                request.on_reply(outcome)
        self._unanswered -= 1
        if not self._unanswered:
            self.end()

    def end(self, error: Error | None = None) -> None:
        if not self.done:
            self.error = self.error or error
            self.requests = []
            self.done = True
            self._latch.release()
            if self.on_end:
                self.on_end(self)
