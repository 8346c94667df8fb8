"""How long calls wait during a reshard, and how much it moves, beside the least that it could."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
from figure import Figure
from processes import cluster_on_tcp, run, running
from section import Bench, seconds

import gradbus

DIM = 30
BATCH = 4096
KEY_BYTES = 8 + 8 * DIM
STEPS = (2, 3), (3, 4), (4, 2)

Call = Callable[[], object]
random = np.random.default_rng(1)


def table(client: gradbus.Client, size: int) -> Call:
    made, count = client.create_table("bench", DIM, "adagrad"), size // KEY_BYTES
    made.pull(np.arange(count), create=True)
    gradients = np.ones((BATCH, DIM), np.float32)
    return lambda: made.push(random.integers(count, size=BATCH), gradients)


def dense(client: gradbus.Client, size: int) -> Call:
    made = client.create_matrix("bench", 2, size // 8)
    made.psf("random")
    return partial(made.psf, "sgd", 0, 1, 0.01)


def sparse(client: gradbus.Client, size: int) -> Call:
    made, count = client.create_matrix("bench", 1, sparse=True), size // 12
    made.set(0, np.ones(count, np.float32), np.arange(count))
    return lambda: made.increment(0, np.ones(BATCH), random.integers(count, size=BATCH))


@contextmanager
def repeating(call: Call) -> Iterator[list[float]]:
    """Yields the seconds that each call takes."""
    times, stop = [seconds(call)], threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            times.append(seconds(call))

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield times
    finally:
        alive = thread.is_alive()
        stop.set()
        thread.join()
    if not alive:
        raise RuntimeError("a call failed during the reshard")


def measure(bench: Bench) -> None:
    large = bench.size(400_000_000, quick=8_000_000)
    rows = bench.table(
        "Object and load",
        "Shards",
        "Seconds",
        "Median call, ms",
        "Longest call, ms",
        "Sent / least",
    )
    for name, fill, size in (
        ("table", table, large),
        ("dense matrix", dense, large),
        ("sparse matrix", sparse, large // 4),
    ):
        with ExitStack() as stack:
            data = bench.folder / fill.__name__
            merger = stack.enter_context(cluster_on_tcp(2, 0, data))
            for k in 2, 3:
                flags = f"--merger={merger}", f"--id={k}", f"--data-dir={data / f'shard-{k}'}"
                stack.enter_context(running("gradbus-shard", "--quiet", *flags))
            call = fill(stack.enter_context(gradbus.connect(merger)), size)
            longest = []
            for old, new in STEPS:
                with repeating(call) as times:
                    done = run("gradbus", "reshard", new, "--json", f"--merger={merger}")
                least = size * (1 - min(old, new) / max(old, new))
                figures = (
                    done.seconds,
                    1000 * float(np.median(times)),
                    1000 * max(times),
                    json.loads(done.output)["moved_bytes"] / least,
                )
                rows.row(name, f"{old} to {new}", *(Figure([each]) for each in figures))
                longest.append(max(times))
            work = f"longest call while a {name} is resharded"
            bench.compare(work, "1 s", max(longest), at_most=1)
