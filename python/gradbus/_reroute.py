"""Finishes the messages that shards have refused because their data has moved.

They go to the merger as they are, which splits them by the present map.
docs/reference/protocol.md has the rules.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import Callable, NamedTuple

from ._batch import Batch
from ._errors import MOVED, Error
from ._link import Outcome
from ._wire import Fields, Request

_MERGER_TAKES = {
    *("get", "set", "increment", "max_a", "min_a"),
    *("pull", "push", "set_keys", "delete_keys"),
}


class _Refused(NamedTuple):
    batch: Batch
    position: int  # among its requests
    applied: bool  # so that only its values are still wanted

    @property
    def request(self) -> Request:
        return self.batch.requests[self.position][1]

    @property
    def on_first_shard(self) -> bool:
        return self.batch.requests[self.position][0] == 0


class Rerouter:
    """Belongs to the thread that does the networking."""

    def __init__(self, maps: dict[int, int], relay: Callable[[Batch, Request], None]) -> None:
        self._maps, self._relay = maps, relay
        self.refused: list[_Refused] = []

    def is_stale(self, batch: Batch) -> bool:
        maps = self._maps
        return bool(maps) and any(
            version < maps.get(each, 0) for each, version in batch.maps.items()
        )

    def take(self, batch: Batch, request: Request, outcome: Outcome) -> None:
        """A shard's answer, which the batch gets unless the merger is to finish the request."""
        batch.at_shards -= 1
        if isinstance(outcome, Error):
            if outcome.code == MOVED and self._keep(batch, request, applied=False):
                return
        elif request.steps:
            batch.progress.stepped |= request.steps
        elif request.reads_values and "moved" in outcome:
            if "keep_found" not in request.fields():
                self._keep(batch, request, applied=True)
                return
            outcome = Error(
                "the keys were created, but their shard has moved since, and the reply that told "
                "which were there before is lost"
            )
        batch.take(request, outcome)

    def _keep(self, batch: Batch, request: Request, applied: bool) -> bool:
        # Later requests about any of its objects must not overtake it.
        for each, version in request.maps.items():
            self._maps[each] = max(self._maps.get(each, 0), version + 1)
        if request.op not in _MERGER_TAKES:
            return False
        index = next(i for i, (_, each) in enumerate(batch.requests) if each is request)
        self.refused.append(_Refused(batch, index, applied))
        return True

    def advance(self, started: Iterable[Batch]) -> None:
        """Relays what was refused, once no shard can refuse anything earlier."""
        if any(batch.at_shards and self.is_stale(batch) for batch in started):
            return
        refused, self.refused = self.refused, []
        # A step ends with evictions, which must not take keys that the rest of the push names.
        refused.sort(key=lambda each: (each.batch.order, each.on_first_shard, each.position))
        counted = _steps_counted(refused)
        for each in refused:
            request, fields = each.request, each.request.fields()
            for item in fields.get("tables", [fields]):
                if each.applied:
                    item["create"] = False
                elif request.op == "push":
                    _count_step_once(each, item, counted)
            relayed = Request(
                request.op,
                fields,
                changes=request.changes and not each.applied,
                on_reply=request.on_reply,
                adopt=True,
            )
            self._relay(each.batch, relayed)


def _steps_counted(refused: list[_Refused]) -> dict[object, Counter[int]]:
    """For each call and table: how many of this push and the later ones shard 0 has applied."""
    calls = dict.fromkeys(each.batch.progress for each in refused)
    totals = itertools.accumulate(Counter(call.stepped) for call in reversed(calls))
    return dict(zip(reversed(calls), totals))


def _count_step_once(each: _Refused, item: Fields, counted: dict[object, Counter[int]]) -> None:
    """All parts have taken over the step of shard 0, so only its messages count one."""
    call, table = each.batch.progress, item["object"]
    if not each.on_first_shard:
        item.update(more=True, counted=counted[call][table])
    elif not item["more"]:
        call.stepped |= {table}
        counted[call][table] += 1
