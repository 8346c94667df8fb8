"""Times how soon a large shard serves again, and how long requests wait for its snapshots.

Usage: PATH=build/bin:$PATH python bench/restart.py
It needs about 8 times the state in free disk, and exits with 1 if a figure misses its target.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import psutil
import zmq
from numpy.typing import NDArray

MOST_TIMES_THE_READ = 3
LONGEST_WAIT = 0.1
COLS = 256
ROWS_PER_MIB = (1 << 20) // (4 * COLS)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class Service:
    """A process, and a bare socket to it, so that no client's retry timers are in the figures."""

    def __init__(self, folder: Path, role: str, *flags: str) -> None:
        self.directory, self.endpoint = folder / role, f"ipc://{folder}/{role}.socket"
        self.command = [f"gradbus-{role}", "--quiet", f"--listen={self.endpoint}", *flags]
        self.command.append(f"--data-dir={self.directory}")
        self.start()

    def start(self) -> None:
        """Returns once it answers."""
        self.process = subprocess.Popen(self.command)
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        for option, value in (zmq.LINGER, 0), (zmq.RECONNECT_IVL, 2), (zmq.RCVTIMEO, 600_000):
            self.socket.set(option, value)
        self.socket.connect(self.endpoint)
        self.call("hello")

    def end(self, how: signal.Signals) -> None:
        self.socket.close()
        self.process.send_signal(how)
        self.process.wait()

    def attempt(self, op: str, *frames: NDArray[Any], **fields: object) -> dict[str, Any] | None:
        """None after a refusal that may pass."""
        header = msgpack.packb({"v": 1, "op": op, **fields})
        self.socket.send_multipart([header, *(frame.data for frame in frames)])
        reply: dict[str, Any] = msgpack.unpackb(self.socket.recv_multipart()[0])
        if "error" in reply and not reply["error"]["retry"]:
            raise RuntimeError(reply["error"]["message"])
        return None if "error" in reply else reply

    def call(self, op: str, *frames: NDArray[Any], **fields: object) -> dict[str, Any]:
        while (reply := self.attempt(op, *frames, **fields)) is None:
            time.sleep(0.002)
        return reply


class Bench:
    """A cluster of one shard, with a matrix that has no page left untouched."""

    def __init__(self, merger: Service, shard: Service, mebibytes: int) -> None:
        self.merger, self.shard, self.rows = merger, shard, mebibytes * ROWS_PER_MIB
        self.rng = np.random.default_rng(1)
        made = merger.call("create_matrix", name="w", rows=self.rows, cols=COLS, dtype="float32")
        self.object = made["object"]
        for rows in np.arange(self.rows, dtype=np.uint64).reshape(mebibytes, -1):
            self.increment(rows)

    def increment(self, rows: NDArray[np.uint64]) -> None:
        self.shard.call(
            "increment",
            rows,
            np.ones(len(rows) * COLS, np.float32),
            object=self.object,
            rows={"dtype": "uint64", "frame": 1},
            values={"dtype": "float32", "frame": 2},
        )

    def increment_at_random(self, count: int) -> None:
        self.increment(self.rng.integers(0, self.rows, count, np.uint64))

    def call_costly_function(self) -> None:
        self.merger.call("psf", name="long", function="random_normal", args=[0, 0, 1])

    def storage(self) -> Any:
        return self.shard.call("status")["storage"]


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_and_discard(path: Path) -> None:
    buffer = bytearray(1 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def restart(shard: Service, cold: bool, rounds: int) -> bool:
    times: list[list[float]] = [[], [], []]
    for _ in range(rounds):
        shard.end(signal.SIGTERM)
        path = max(shard.directory.glob("snapshot-*"))
        works: list[Callable[[], object]] = [
            partial(read_and_discard, path),
            partial(np.fromfile, path, np.uint8),
            shard.start,
        ]
        for taken, work in zip(times, works, strict=True):
            if cold:
                evict(path)
            taken.append(timed(work))
    discard, keep, start = map(min, times)
    print(
        f"  {'cold' if cold else 'warm'} cache: {start:.2f} s, which is {start / keep:.2f} times a"
        f" read into memory and {start / discard:.2f} times a read that keeps nothing"
    )
    return start <= MOST_TIMES_THE_READ * keep


def waits(bench: Bench) -> bool:
    """The second snapshot also removes the first one's journal."""
    longest = {True: 0.0, False: 0.0}
    status = bench.storage()
    while status["snapshots"] < 2:
        began, saving = time.perf_counter(), status["snapshot_running"]
        bench.increment_at_random(100)
        status = bench.storage()
        saving |= status["snapshot_running"]
        longest[saving] = max(longest[saving], time.perf_counter() - began)
    print(f"  during snapshots {longest[True] * 1e3:.0f} ms, between {longest[False] * 1e3:.0f} ms")
    return longest[True] <= LONGEST_WAIT


def worst_replay(bench: Bench, name: str, change: Callable[[], None]) -> bool:
    """Stops the snapshot's writer, as a slow disk would, and changes until the shard refuses."""
    shard = bench.shard
    shard.end(signal.SIGTERM)
    load = timed(shard.start)
    status = bench.storage()
    while (
        status["replay_seconds"] < status["replay_budget"]
        and status["journal_bytes"] < status["journal_budget"]
    ):
        change()
        status = bench.storage()
        if status["snapshot_running"]:
            for writer in psutil.Process(shard.process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    writer.suspend()
    shard.end(signal.SIGKILL)
    seconds = timed(shard.start) - load
    print(
        f"  {name}: {seconds:.1f} s of a budget of {status['replay_budget']:.1f} s, for"
        f" {status['journal_records']} records in {status['journal_bytes'] / 2**20:.0f} MiB"
    )
    return bool(seconds <= status["replay_budget"])


def measure(bench: Bench, rounds: int) -> bool:
    print(f"Restart with nothing to replay (target: {MOST_TIMES_THE_READ} times a read)")
    met = [restart(bench.shard, cold, rounds) for cold in (True, False)]
    print(f"Longest wait of 100 KB increments (target: {LONGEST_WAIT * 1e3:.0f} ms)")
    met.append(waits(bench))
    print("Replay after a kill at the worst moment")
    bench.merger.call("create_matrix", name="long", rows=1, cols=1 << 22, dtype="float32")
    met.append(worst_replay(bench, "costly functions", bench.call_costly_function))
    met.append(worst_replay(bench, "1 MB increments", partial(bench.increment_at_random, 1024)))
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mebibytes", type=int, default=1024, help="the shard's state")
    parser.add_argument("--rounds", type=int, default=3, help="restarts to take the best of")
    parser.add_argument("--dir", help="where to put the data directories")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.dir)))
        merger = Service(folder, "merger", "--shards=1")
        stack.callback(merger.end, signal.SIGKILL)
        shard = Service(folder, "shard", "--id=0", f"--merger={merger.endpoint}")
        stack.callback(shard.end, signal.SIGKILL)
        return 0 if measure(Bench(merger, shard, options.mebibytes), options.rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
