"""Holds a change back from the shards until it is safe to send, and keeps each object's order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable

from ._batch import Batch, Demand, Peer
from ._errors import MOVED, Error
from ._link import Deliver
from ._reservations import Reservations, Steps
from ._wire import Request

# Any other error is a service's, and each call that waits would only meet it in its turn.
_ABOUT_THE_CALL = {"out_of_memory", "not_found", "invalid_argument"}


@dataclass(eq=False)
class _Held:
    batch: Batch
    steps: Steps | None = None
    asked: Batch | None = None  # what its steps wait for


class Admission:
    """Belongs to the thread that does the networking."""

    def __init__(
        self, launch: Callable[[Batch], None], send: Callable[[Peer, Request, Deliver], None]
    ) -> None:
        # Objects with a change through the merger that was given up on, and may be under way.
        self.in_doubt: set[int] = set()
        self._launch = launch
        self._reservations = Reservations(send)
        self._held: list[_Held] = []
        self._blocked: set[int] = set()  # their objects

    @property
    def busy(self) -> bool:
        return bool(self._held)

    def offer(self, batch: Batch) -> None:
        """Launches the batch, or ends it with an error, now or in a later `advance`."""
        usual = not (self._held or self.in_doubt) and batch.last
        if usual and (not batch.demand or self._spend_credit(batch.demand)):
            self._go(batch)
            return
        held = _Held(batch)
        if not self._blocked.isdisjoint(batch.objects) or not self._try(held):
            self._held.append(held)
            self._blocked |= batch.objects

    def advance(self) -> None:
        if not any(held.asked and held.asked.done for held in self._held):
            return
        waiting, self._held, self._blocked = self._held, [], set()
        failed: dict[int, Error] = {}
        for held in waiting:
            batch = held.batch
            if shared := failed.keys() & batch.objects:
                _refuse(batch, failed[shared.pop()])
            elif not self._blocked.isdisjoint(batch.objects) or not self._try(held):
                self._held.append(held)
                self._blocked |= batch.objects
            elif batch.error and batch.error.code not in _ABOUT_THE_CALL:
                failed.update(dict.fromkeys(batch.objects, batch.error))

    def _try(self, held: _Held) -> bool:
        """Whether it is done with the batch."""
        if held.asked and not held.asked.done:
            return False
        batch = held.batch
        held.steps = held.steps or self._steps(batch)
        error = (held.asked and held.asked.error) or (batch.demand and batch.demand.error)
        if error and error.code != MOVED:
            _refuse(batch, error)
        # A change whose claim was for a stale map goes to the merger, which makes sure of the room.
        elif requests := not error and next(held.steps, None):
            held.asked = Batch(requests)
            self._launch(held.asked)
            return False
        else:
            self._go(batch)
        if batch.demand and (batch.demand.error or batch.last):
            self._reservations.release(batch.demand)
        return True

    def _spend_credit(self, demand: Demand) -> bool:
        return not (demand.reserved or demand.error) and self._reservations.spend_credit(demand)

    def _go(self, batch: Batch) -> None:
        if batch.demand:
            for _, request in batch.requests:
                request.extra["reserved"] = batch.demand.reserved
        self._launch(batch)

    def _steps(self, batch: Batch) -> Steps:
        if not (batch.direct and batch.changes):
            return
        for each in self.in_doubt & batch.objects:
            # As a change, it waits until the abandoned session is closed.
            yield [("commands", Request("await_changes", {"object": each}, changes=True))]
            self.in_doubt.discard(each)
        demand = batch.demand
        if demand and not demand.reserved and not self._reservations.spend_credit(demand):
            yield from self._reservations.claim(demand)


def _refuse(batch: Batch, error: Error) -> None:
    if batch.demand:
        batch.demand.error = error
    batch.end(error)
