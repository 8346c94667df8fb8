"""What a second copy of a shard costs, and how long calls pause when the first is lost."""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from figure import Figure
from processes import START_SECONDS, free_port, running
from section import Bench

import gradbus

BATCH = 16_384
DIM = 64
TURNS_A_ROUND = 3


class Copies:
    """One shard with that many copies, and an AdaGrad table on it."""

    def __init__(self, stack: ExitStack, folder: Path, count: int, keys: int) -> None:
        self.stack, self.folder, self.count = stack, folder, count
        self.merger = f"tcp://127.0.0.1:{free_port()}"
        flags = f"--listen={self.merger}", "--shards=1", f"--replicas={count}"
        stack.enter_context(running("gradbus-merger", "--quiet", *flags))
        self.client = stack.enter_context(gradbus.connect(self.merger))
        self.shards: dict[str, psutil.Process] = {}
        for _ in range(count):
            self.start_copy()
        self.await_copies()
        self.table = self.client.create_table("bench", DIM, "adagrad", 0.05)
        self.keys = np.arange(keys, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        self.gradients = np.full((BATCH, DIM), 0.01, np.float32)
        self.random = np.random.default_rng(0)
        for batch in self.keys.reshape(-1, BATCH):
            self.table.push(batch, self.gradients)

    def start_copy(self) -> None:
        port = free_port()
        endpoint = f"tcp://127.0.0.1:{port}"
        flags = f"--listen={endpoint}", f"--data-dir={self.folder / str(port)}", "--id=0"
        command = "gradbus-shard", "--quiet", f"--merger={self.merger}", *flags
        self.shards[endpoint] = self.stack.enter_context(running(*command))

    def report(self) -> Any:
        return self.client.status()["shards"][0]

    def await_copies(self) -> None:
        def are_in_sync() -> bool:
            report = self.report()
            listed = {each["endpoint"] for each in report.get("copies", []) if each["in_sync"]}
            return report["state"] == "up" and (self.count == 1 or listed == set(self.shards))

        deadline = time.monotonic() + START_SECONDS
        while not are_in_sync():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the copies were not in sync within {START_SECONDS} s")
            time.sleep(0.05)

    def cpu_seconds(self) -> float:
        """Of the shard's copies, with the children that write their snapshots."""
        return sum(sum(shard.cpu_times()[:4]) for shard in self.shards.values())

    def push(self, keys: Any) -> None:
        self.table.push(keys, self.gradients[: len(keys)])

    def cost(self, call: Callable[[Any], object], size: int, calls: int) -> tuple[float, float]:
        """The seconds of the shard's CPU, and of the clock, for each call."""
        batches = [self.random.choice(self.keys, size, replace=False) for _ in range(8)]
        cpu, began = self.cpu_seconds(), time.perf_counter()
        for number in range(calls):
            call(batches[number % len(batches)])
        return (self.cpu_seconds() - cpu) / calls, (time.perf_counter() - began) / calls

    def pause_after(self, fault: signal.Signals) -> float:
        """The longest that a push takes once the primary has had that signal."""
        primary = self.shards.pop(self.report()["endpoint"])
        primary.send_signal(fault)
        longest = 0.0
        for _ in range(200):
            began = time.perf_counter()
            self.push(self.keys[:1])
            longest = max(longest, time.perf_counter() - began)
        primary.kill()
        self.start_copy()
        self.await_copies()
        return longest


def costs(bench: Bench, one: Copies, two: Copies) -> None:
    table = bench.table("Microseconds a call", "CPU, 1 copy", "CPU, 2", "Time, 1 copy", "Time, 2")
    for op, size, calls, most in (
        ("push", BATCH, 40, 2.2),
        ("pull", BATCH, 100, 1.05),
        ("push", 1, 1000, None),
        ("pull", 1, 3000, None),
    ):
        calls //= bench.size(1, quick=4)
        runs = {
            each.count: partial(each.cost, getattr(each.table, op), size, calls)
            if op == "pull"
            else partial(each.cost, each.push, size, calls)
            for each in (one, two)
        }
        found = bench.take_turns(runs, TURNS_A_ROUND * bench.rounds, warm_up=True)
        cpu, wall = (
            [by_round([1e6 * turn[which] for turn in found[count]]) for count in (1, 2)]
            for which in (0, 1)
        )
        work = f"a {op} of {size:,} {'keys' if size > 1 else 'key'}"
        table.row(work, *cpu, *wall)
        bench.compare(f"CPU for {work}, two copies", "one copy", cpu[1] / cpu[0], at_most=most)


def by_round(turns: list[float]) -> Figure:
    """Means, since a snapshot falls into only some turns."""
    return Figure(np.reshape(turns, (-1, TURNS_A_ROUND)).mean(axis=1))


def measure(bench: Bench) -> None:
    keys = bench.size(32, quick=2) * BATCH
    with ExitStack() as stack:
        one, two = (Copies(stack, bench.folder, count, keys) for count in (1, 2))
        costs(bench, one, two)
        faults = {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP, "stopped": signal.SIGTERM}
        pauses = bench.race({how: partial(two.pause_after, faults[how]) for how in faults})
        for how, pause in pauses.items():
            bench.compare(f"seconds that calls pause, primary {how}", "", pause, at_most=5)
