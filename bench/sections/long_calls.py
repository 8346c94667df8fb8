"""How long a one-key pull waits behind each kind of long call, and how long that call takes."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection

import numpy as np
from figure import Figure
from section import Bench, seconds

import gradbus

DIM = 16
MOST_MS = 20

Call = tuple[str, str, Callable[[], object]]  # what it is, the table that is pulled, and the call


def pull_when_told(endpoint: str, pipe: Connection) -> None:
    """Pulls from each table that it is told of until the next word, and gives the longest wait."""
    with gradbus.connect(endpoint) as ps:
        while name := pipe.recv():
            pull = partial(ps.table(name).pull, [1])
            longest = 0.0
            pull()
            pipe.send("ready")
            while not pipe.poll(0.001):
                longest = max(longest, seconds(pull))
            pipe.recv()
            pipe.send(longest)


def table_calls(ps: gradbus.Client, size: int) -> Iterator[Call]:
    keys, pushed = np.arange(size), size // 5
    table = ps.create_table("t", dim=DIM, optimizer="adagrad", max_keys=size)
    yield f"adding {size:,} keys", "small", partial(table.set, keys, 1)
    yield f"`nearest` on {size:,} keys, same table", "t", partial(table.nearest, np.ones((8, DIM)))
    yield f"pushing {pushed:,} keys", "small", partial(table.push, keys[:pushed], 1)
    yield f"evicting {pushed:,} keys", "small", partial(table.set, keys[:pushed] + size, 1)
    yield f"deleting {size:,} keys", "small", partial(table.delete, keys)
    ps.drop("t")


def dense_calls(ps: gradbus.Client, cols: int) -> Iterator[Call]:
    yield f"creating 2 rows of {cols:,}", "small", partial(ps.create_matrix, "w", 2, cols)
    psf = ps.matrix("w").psf
    yield "`random_normal` on one", "small", partial(psf, "random_normal", 0, 0, 1)
    yield "`axpy`", "small", partial(psf, "axpy", 0, 1, 2)
    yield "`dot`", "small", partial(psf, "dot", 0, 1)
    yield "`topk` of 100,000", "small", partial(psf, "topk", 0, 100_000)
    yield "dropping them", "small", partial(ps.drop, "w")


def sparse_calls(ps: gradbus.Client, entries: int) -> Iterator[Call]:
    matrix = ps.create_matrix("s", 3, None, sparse=True)
    for row in 0, 1:
        matrix.set(row, np.ones(entries), cols=np.arange(entries) * (row + 2))
    yield f"`add` of sparse rows of {entries:,}", "small", partial(matrix.psf, "add", 0, 1, 2)
    yield "`compress`", "small", partial(matrix.psf, "compress", 2)
    ps.drop("s")
    rows = entries // 2
    ps.create_matrix("s", rows, None, sparse=True).set(np.arange(rows), 1, cols=[7])
    yield f"dropping {rows:,} sparse rows", "small", partial(ps.drop, "s")


def calls(bench: Bench, ps: gradbus.Client) -> Iterator[Call]:
    yield "nothing", "small", partial(time.sleep, bench.size(1, quick=0.1))
    yield from table_calls(ps, bench.size(5_000_000, quick=100_000))
    yield from dense_calls(ps, bench.size(200_000_000, quick=2_000_000))
    yield from sparse_calls(ps, bench.size(5_000_000, quick=100_000))


def measure(bench: Bench) -> None:
    waits: dict[str, list[float]] = {}
    times: dict[str, list[float]] = {}
    spawning = multiprocessing.get_context("spawn")
    pipe, other_end = spawning.Pipe()
    with gradbus.local(shards=1) as ps:
        ps.create_table("small", dim=DIM)
        puller = spawning.Process(target=pull_when_told, args=(ps.endpoint, other_end), daemon=True)
        puller.start()
        for _ in range(bench.rounds):
            for name, pulled, call in calls(bench, ps):
                pipe.send(pulled)
                pipe.recv()
                times.setdefault(name, []).append(seconds(call))
                pipe.send("stop")
                waits.setdefault(name, []).append(1000 * pipe.recv())
        pipe.send("")
        puller.join()
    table = bench.table("Long call", "Its seconds", "The pull's longest wait, ms")
    for name, longest in waits.items():
        table.row(name, Figure(times[name]), Figure(longest))
    worst = Figure([max(round_) for round_ in zip(*waits.values(), strict=True)])
    bench.compare("longest wait behind any call, ms", "the goal", worst, at_most=MOST_MS)
