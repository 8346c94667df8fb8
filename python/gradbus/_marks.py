"""Tells each shard which others get a part of a change, so that an export or a checkpoint can wait
until all of them have it."""

from __future__ import annotations

import secrets
from typing import cast

from ._batch import Batch, Progress

_COUNTS = 3  # their place in a mark


class Marks:
    """A writer's calls follow one another, so calls that overlap are given different writers."""

    def __init__(self) -> None:
        self._idle_writers = [_new_writer()]  # never empty
        self._last_call = 0

    def put(self, batch: Batch) -> None:
        shards = cast("list[int]", [peer for peer, _ in batch.requests])
        if not batch.alone or len(set(shards)) < len(shards):
            self._put_in_turn(batch, shards, batch.progress)
            return
        self._last_call += 1
        mark = [self._idle_writers[-1], self._last_call, 0] + [0] * (max(shards) + 1)
        for shard, (_, request) in zip(shards, batch.requests):
            mark[_COUNTS + shard] = 1
            request.extra["mark"] = mark

    def _put_in_turn(self, batch: Batch, shards: list[int], progress: Progress) -> None:
        """For a call that has several messages for a shard."""
        if not progress.call:
            self._last_call += 1
            progress.call, progress.writer = self._last_call, self._idle_writers.pop()
            self._idle_writers = self._idle_writers or [_new_writer()]
        progress.counts += [0] * (max(shards) + 1 - len(progress.counts))
        before = progress.counts.copy()
        for shard in shards:
            progress.counts[shard] += 1
        for shard, (_, request) in zip(shards, batch.requests):
            # A shard takes its own count for what it has received.
            counts = progress.counts.copy()
            counts[shard] = before[shard] = before[shard] + 1
            more = not batch.last or counts[shard] < progress.counts[shard]
            request.extra["mark"] = [progress.writer, progress.call, int(more), *counts]
        if batch.last:
            self._idle_writers.append(progress.writer)


def _new_writer() -> int:
    return secrets.randbits(53) | 1
