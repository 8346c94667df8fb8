"""A table over TCP beside PyTorch's in-process sparse embedding and Redis, and its size."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from figure import Figure, least
from numpy.typing import NDArray
from processes import cores, free_port, program, run, running
from redis_vectors import Redis
from report import Table
from section import Bench, seconds

import gradbus

BATCH = 16_384
SHARDS = 2
LR = 0.05
LAWS = "uniform", "Zipf"
# Turns are short and many, since the speed of a shared machine's memory changes by the second.
TURNS_A_ROUND = 3
# The driver is a new process each turn, and doesn't time this many batches.
WARM_UP_BATCHES = 2

Array = NDArray[Any]
# Given batches of ids, it returns the seconds that one took.
Contender = Callable[[Array], float]


def keys_of(ids: Array) -> Array:
    """Distinct keys all over the 64 bits, as hashed features are. PyTorch gets the ids."""
    return ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def draw(random: np.random.Generator, law: str, count: int, batches: int) -> Array:
    shape = batches, BATCH
    if law == "uniform":
        return random.integers(count, size=shape)
    # Zipf's law with exponent 1. A prime spreads the frequent ids out.
    return (count ** random.random(shape)).astype(np.int64) * 2_147_483_647 % count


def seconds_a_batch(
    step: Callable[[Any], object], batches: Any, finish: Callable[[], object] = lambda: None
) -> float:
    """Warms up as the driver does."""

    def work(some: Any) -> None:
        for batch in some:
            step(batch)
        finish()

    work(batches[:WARM_UP_BATCHES])
    return seconds(partial(work, batches[WARM_UP_BATCHES:])) / (len(batches) - WARM_UP_BATCHES)


class Gradbus:
    """A cluster with one AdaGrad table."""

    def __init__(self, stack: ExitStack, bench: Bench, dim: int, **settings: Any) -> None:
        self.merger, self.keys_file = f"tcp://127.0.0.1:{free_port()}", bench.folder / "keys"
        stack.enter_context(
            running("gradbus-merger", "--quiet", f"--listen={self.merger}", f"--shards={SHARDS}")
        )
        # Until the merger answers, a shard could be given its port.
        self.client = stack.enter_context(gradbus.connect(self.merger))
        self.shards = [
            stack.enter_context(
                running("gradbus-shard", "--quiet", f"--merger={self.merger}", f"--id={k}")
            )
            for k in range(SHARDS)
        ]
        self.table = self.client.create_table("bench", dim, "adagrad", LR, **settings)
        self.gradients = np.full((BATCH, dim), 0.01, np.float32)
        self.empty_bytes = self.resident()

    def resident(self) -> int:
        return sum(shard.memory_info().rss for shard in self.shards)

    def grow_to(self, count: int) -> list[float]:
        """Returns the resident bytes a key, beyond values and state, after each batch."""
        extra_bytes = []
        for first in range(len(self.table), count, BATCH):
            end = min(first + BATCH, count)
            self.table.push(keys_of(np.arange(first, end)), self.gradients[: end - first])
            extra_bytes.append((self.resident() - self.empty_bytes) / end - 8 * self.table.dim)
        if len(self.table) != count:
            raise RuntimeError("the table has lost keys")
        return extra_bytes

    def pull(self, ids: Array) -> float:
        return seconds_a_batch(self.table.pull, keys_of(ids))

    def train(self, ids: Array) -> float:
        def step(keys: Array) -> None:
            self.table.pull(keys)
            self.table.push_async(keys, self.gradients)  # the next pull still sees it

        return seconds_a_batch(step, keys_of(ids), self.client.flush)

    def from_c(self, work: str, ids: Array) -> float:
        keys_of(ids).tofile(self.keys_file)
        arguments = self.merger, self.table.name, self.keys_file, BATCH, WARM_UP_BATCHES, work
        return float(run(program("table_driver"), *arguments).output)


class PyTorch:
    def __init__(self, count: int, dim: int) -> None:
        weight = torch.full((count, dim), 0.01)
        self.layer = torch.nn.Embedding.from_pretrained(weight, freeze=False, sparse=True)
        self.optimizer = torch.optim.Adagrad(self.layer.parameters(), lr=LR)
        self.gradients = torch.full((BATCH, dim), 0.01)
        torch.sparse.check_sparse_tensor_invariants.disable()

    def step(self, ids: Any) -> None:
        self.layer(ids).backward(self.gradients)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def train(self, threads: int, ids: Array) -> float:
        torch.set_num_threads(threads)
        return seconds_a_batch(self.step, torch.from_numpy(ids))


def race(
    bench: Bench, contenders: Mapping[str, Contender], law: str, count: int, turns: int
) -> dict[str, Figure]:
    """Milliseconds a batch. Every turn has fresh ids, so none finds its rows in a cache."""
    random = np.random.default_rng()
    batches = WARM_UP_BATCHES + bench.size(16, quick=3)

    def turn(contender: Contender) -> float:
        return 1e3 * contender(draw(random, law, count, batches))

    runs = {name: partial(turn, contender) for name, contender in contenders.items()}
    return bench.race(runs, bench.size(turns, quick=1) * bench.rounds)


def training(bench: Bench, table: Table, ours: Gradbus) -> None:
    count, dim = len(ours.table), ours.table.dim
    embedding = PyTorch(count, dim)
    peers = {f"{threads} threads": partial(embedding.train, threads) for threads in {1, cores()}}
    contenders: dict[str, Contender] = {
        "C": partial(ours.from_c, "train"),
        "Python": ours.train,
        **peers,
    }
    for law in LAWS:
        times = race(bench, contenders, law, count, TURNS_A_ROUND)
        peer = least(times[name] for name in peers)
        table.row(dim, law, times["C"], times["Python"], peer)
        for client, target in ("C", 2), ("Python", 1.2):
            charted = law == "uniform"
            work = f"table pull + push, dim {dim}, {client}" + ("" if charted else f", {law}")
            bench.compare(work, "PyTorch", peer / times[client], at_least=target, chart=charted)


def pulling(bench: Bench, table: Table, ours: Gradbus) -> None:
    with ExitStack() as stack:
        store = Redis(stack, bench.folder, ours.table)
        contenders: dict[str, Contender] = {
            "C": partial(ours.from_c, "pull"),
            "a bare socket": lambda ids: store.pull_bare(keys_of(ids)),
            "Python": ours.pull,
            "redis-py": lambda ids: store.pull(keys_of(ids)),
        }
        for law in LAWS:
            times = race(bench, contenders, law, len(ours.table), 1)
            table.row(law, *times.values())
            for client, peer in ("C", "a bare socket"), ("Python", "redis-py"):
                ratio = times[peer] / times[client]
                bench.compare(f"table pull, {client}, {law}", f"Redis, {peer}", ratio, at_least=10)


def speed(bench: Bench, count: int) -> None:
    trained = bench.table("Pull and push: dim", "Keys", "C, ms", "Python, ms", "PyTorch, ms")
    pulled = bench.table(
        "Pull at dim 16: keys", "C, ms", "Redis, bare socket, ms", "Python, ms", "redis-py, ms"
    )
    for dim in 16, 64:
        with ExitStack() as stack:
            ours = Gradbus(stack, bench, dim)
            ours.grow_to(count)
            training(bench, trained, ours)
            if dim == 16:
                pulling(bench, pulled, ours)
    bench.note(f"Those are times for a batch of {BATCH:,} among {count:,} keys.")


def growth(bench: Bench, counts: list[int]) -> None:
    table = bench.table(
        "Keys, dim 16",
        "Bytes a key beyond values and state",
        "At most, since the row above",
        "Pull, ns a key",
        "Pull and push, ns a key",
    )
    peaks: list[float] = []
    steps: list[Figure] = []
    with ExitStack() as stack:
        ours = Gradbus(stack, bench, 16)
        contenders = {work: partial(ours.from_c, work) for work in ("pull", "train")}
        for count in counts:
            extra_bytes = ours.grow_to(count)
            times = race(bench, contenders, "uniform", count, TURNS_A_ROUND)
            # Below the first count, buffers and the rounding to huge pages would be most of it.
            peaks.append(max(extra_bytes) if peaks else extra_bytes[-1])
            steps.append(times["train"])
            table.row(count, extra_bytes[-1], peaks[-1], *(t * 1e6 / BATCH for t in times.values()))
    bench.compare("bytes a key of a table", "", max(peaks), at_most=24)
    work, peer = f"time a key of a table of {counts[-1]:,}", f"one of {counts[0]:,}"
    bench.compare(work, peer, steps[-1].median / steps[0].median, at_most=1.5)


def evicting(bench: Bench, count: int) -> None:
    """The last third of the keys takes the index through a whole cycle of growth."""
    with ExitStack() as stack:
        extra_bytes = Gradbus(stack, bench, 1, max_keys=2 * count).grow_to(count)
    peak = max(extra_bytes[len(extra_bytes) * 2 // 3 :])
    bench.compare("bytes a key of a table that evicts", "", peak, at_most=24)


def measure(bench: Bench) -> None:
    unit = bench.size(1_000_000, quick=10_000)
    speed(bench, 10 * unit)
    growth(bench, [millions * unit for millions in bench.size((5, 10, 20, 35, 50), quick=(5, 50))])
    evicting(bench, 50 * unit)
