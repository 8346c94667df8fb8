"""The callers' side of a client: the order of calls, back pressure, futures, fork and exit."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from multiprocessing.util import Finalize
from typing import Any, Callable, Generic, TypeVar

import numpy as np

from ._batch import Batch, Demand, Peer, Progress
from ._cluster import Cluster
from ._errors import Error, error_for
from ._interrupts import first_interrupt_deferred
from ._io_loop import IoLoop
from ._wire import Fields, Request

T = TypeVar("T")

_BATCH_BYTES = 8 << 20
# What one thread may have in flight before its next batch waits.
_WINDOW_BYTES = 32 << 20
_WINDOW_BATCHES = 128
_LARGEST_REUSED_BYTES = 16 << 20
_CLOSING_PATIENCE = 2.0


@dataclass(eq=False)
class _Call:
    pipelined: bool  # and nobody has asked for its result yet
    thread: int
    batches: list[Batch] = field(default_factory=list)

    def check(self) -> None:
        """Raises its first error."""
        for error in filter(None, (batch.error for batch in self.batches)):
            if any(batch.changed for batch in self.batches):
                message = f"part of the call was applied, and part failed: {error}"
                raise error_for(error.code, message)
            raise error


def _raise_mmap_threshold() -> None:
    """glibc gives freed memory back to the kernel, which must then fault it in again for each
    call's arrays, unless it has seen a larger block freed."""
    np.empty(_LARGEST_REUSED_BYTES, np.uint8)


class _Process:
    """One process's share of a connection."""

    def __init__(self, connection: Connection) -> None:
        _raise_mmap_threshold()
        self.pid = os.getpid()
        self.io_loop = IoLoop(connection.cluster)
        self.backlog: dict[Batch, _Call] = {}
        self.failures: dict[_Call, None] = {}  # a set, in order
        # Unlike atexit, this also runs in a child of multiprocessing, and only in this process.
        self._finalizer = Finalize(connection, self._close_unattended, exitpriority=1)

    def unfinished(self) -> list[tuple[Batch, _Call]]:
        """The earlier batches that a new call in this thread must reckon with."""
        thread = threading.get_ident()
        found = []
        for batch, call in self.backlog.copy().items():
            if batch.done:
                if batch.error and call.pipelined:
                    self.failures.setdefault(call)
                self.backlog.pop(batch, None)
            elif call.pipelined or call.thread == thread:
                if not batch.submitted:  # its call was interrupted just then
                    self.io_loop.submit(batch)
                found.append((batch, call))
        return found

    def wait_for_turn(self, call: _Call, coming: Batch) -> None:
        """Calls on one object keep their order, whether they go to the shards or the merger."""
        own = []
        for batch, earlier in self.unfinished():
            if coming.may_overtake(batch):
                batch.wait()
            elif earlier.thread == call.thread:
                own.append(batch)
        if len(own) >= _WINDOW_BATCHES:
            # Waiting for half of them lets both threads work in long runs.
            own[len(own) // 2].wait()
        traffic = sum(batch.traffic for batch in own)
        for batch in own:
            if traffic <= _WINDOW_BYTES:
                break
            batch.wait()
            traffic -= batch.traffic

    def hand_over(self, call: _Call, batch: Batch) -> None:
        call.batches.append(batch)
        self.backlog[batch] = call
        self.io_loop.submit(batch)

    def flush(self) -> None:
        for batch, call in self.unfinished():
            if call.pipelined:
                batch.wait()
        self.unfinished()
        failures = self.failures.copy()
        for call in failures:
            self.failures.pop(call, None)
        for call in failures:
            if call.pipelined:
                call.check()

    def close(self, flush: bool) -> None:
        self._finalizer.cancel()
        try:
            if flush:
                self.flush()
            self._let_changes_end()
        finally:
            self.io_loop.submit(None)
            self.io_loop.thread.join()

    def _let_changes_end(self) -> None:
        """Those that an exception has left behind, for as long as the services answer."""
        for batch, _ in self.unfinished():
            if batch.changes and not batch.ends_within(_CLOSING_PATIENCE):
                return

    def _close_unattended(self) -> None:
        """At exit, or from the garbage collector, which may run in any thread."""
        if threading.current_thread() is self.io_loop.thread:
            threading.Thread(target=self._close_unattended).start()
            return
        try:
            self.close(flush=True)
        except Error as error:
            logging.getLogger("gradbus").error("a pipelined gradbus call failed: %s", error)


class Future(Generic[T]):
    """The result of a pipelined call. The call goes ahead whether or not anyone asks for it."""

    def __init__(self, process: _Process, call: _Call, value: Callable[[], T]) -> None:
        self._process, self._call, self._value = process, call, value

    def done(self) -> bool:
        """Whether `result` would return or raise without waiting."""
        return all(batch.done for batch in self._call.batches)

    def result(self) -> T:
        """Waits for the call, and returns its result or raises its error."""
        if self._process.pid != os.getpid() and not self.done():
            raise Error("this call was made before a fork, so its result goes to the parent")
        try:
            for batch in self._call.batches:
                batch.wait()
        finally:
            self._call.pipelined = False
        self._process.failures.pop(self._call, None)
        self._call.check()
        return self._value()


class Connection:
    """What a client and its handles share. Each process that uses it gets sockets of its own."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.functions: dict[str, Fields] = {}
        self._processes: dict[int, _Process] = {}
        self._closed = False
        self._temporary: dict[tuple[int, int], str] = {}  # names, by pid and object

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.cluster,)

    def start(
        self,
        requests: Iterable[tuple[Peer, Request]],
        value: Callable[[], T],
        pipelined: bool = False,
        demand: Demand | None = None,
    ) -> Future[T]:
        """Draws requests as there is room for them. They are all for shards, or all not."""
        process = self._process()
        call = _Call(pipelined, threading.get_ident())
        batches = _in_batches(requests, demand)
        for first in batches:
            process.wait_for_turn(call, first)
            if first.last:
                process.hand_over(call, first)
                break
            with first_interrupt_deferred() if first.changes else nullcontext():
                process.hand_over(call, first)
                for batch in batches:
                    process.wait_for_turn(call, batch)
                    if any(earlier.error for earlier in call.batches):
                        return Future(process, call, value)
                    process.hand_over(call, batch)
        return Future(process, call, value)

    def start_one(
        self,
        peer: Peer,
        request: Request,
        value: Callable[[Fields], T],
        pipelined: bool = False,
    ) -> Future[T]:
        reply: Fields = {}
        request.on_reply = reply.update
        return self.start([(peer, request)], lambda: value(reply), pipelined)

    def ask(self, op: str, **fields: object) -> Fields:
        """A request to the merger that changes nothing."""
        return self.start_one("queries", Request(op, fields), dict).result()

    def change(self, peer: Peer, op: str, **fields: object) -> Fields:
        return self.start_one(peer, Request(op, fields, changes=True), dict).result()

    def locate_shards(self) -> None:
        """With their addresses in hand, matrices and tables work while the merger is down."""
        self.cluster.learn(self.ask("shards"))

    def list_functions(self) -> dict[str, Fields]:
        self.functions = {item["name"]: item for item in self.ask("describe")["functions"]}
        return self.functions

    def wait_for_earlier(self) -> None:
        for batch, _ in self._process().unfinished():
            batch.wait()

    def flush(self) -> None:
        self._process().flush()

    def drop_with(self, holder: object, name: str, object_id: int) -> None:
        """Drops an object once `holder` is garbage, or else when this connection closes."""
        key = os.getpid(), object_id
        self._temporary[key] = name
        Finalize(holder, self._drop_temporary, (key,), exitpriority=2)

    def _drop_temporary(self, key: tuple[int, int]) -> None:
        """It doesn't wait, since the garbage collector may call it in any thread."""
        if key[0] == os.getpid() and (name := self._temporary.pop(key, None)):
            request = Request("drop", {"name": name, "object": key[1]}, changes=True)
            process = self._process()
            process.hand_over(_Call(False, threading.get_ident()), Batch([("commands", request)]))

    def close(self, flush: bool = True) -> None:
        for key in list(self._temporary):
            self._drop_temporary(key)
        self._closed = True
        if process := self._processes.pop(os.getpid(), None):
            process.close(flush)

    def _process(self) -> _Process:
        if self._closed:
            raise Error("the client is closed", "interrupted")
        if process := self._processes.get(os.getpid()):
            return process
        fresh = _Process(self)
        process = self._processes.setdefault(fresh.pid, fresh)
        if process is not fresh:  # another thread was quicker
            fresh.close(flush=False)
        return process


def _in_batches(requests: Iterable[tuple[Peer, Request]], demand: Demand | None) -> Iterator[Batch]:
    gathered: list[tuple[Peer, Request]] = []
    traffic, progress = 0, None
    for peer, request in requests:
        if traffic > _BATCH_BYTES:
            progress = progress or Progress()
            yield Batch(gathered, demand, progress, last=False)
            gathered, traffic = [], 0
        gathered.append((peer, request))
        traffic += request.traffic
    if gathered:
        yield Batch(gathered, demand, progress)
