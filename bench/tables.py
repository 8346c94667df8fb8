"""Times a table over TCP beside Redis and PyTorch's in-process sparse embedding, and weighs it.

Usage: PATH=build/bin:$PATH PYTHONPATH=python python bench/tables.py [--small]
It needs Debian's redis-server, scripts/requirements-heavy.txt and 16 GB of memory, and exits with 1
if a figure misses its target.
"""

import argparse
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import redis
import torch
from numpy.typing import NDArray

import gradbus

BATCH = 16_384
BATCHES_A_ROUND = 20
LOADED_AT_ONCE = 250_000
KEYS_A_COMMAND = 1024
LR = 0.05
MOST_EXTRA_BYTES = 24
MOST_GROWTH = 1.5
# What is measured, its peer, and for each dim the least ratio of their speeds.
TARGETS = [
    ("pull from Python", "MGET from redis-py", {16: 10.0}),
    ("pull from C", "MGET from a bare socket", {16: 10.0}),
    ("pull and push from Python", "PyTorch", {16: 1.2, 64: 1.2}),
    ("pull and push from C", "PyTorch", {16: 2.0, 64: 2.0}),
]

Array = NDArray[Any]
# Given batches of ids, it returns the seconds that they took.
Contender = Callable[[Array], float]


def keys_of(ids: Array) -> Array:
    """Distinct keys all over the 64 bits, as hashed features are. PyTorch gets the ids."""
    return ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def draw(random: np.random.Generator, law: str, count: int) -> Array:
    shape = BATCHES_A_ROUND, BATCH
    if law == "uniform":
        return random.integers(count, size=shape)
    # Zipf's law with exponent 1. A prime spreads the frequent ids out.
    return (count ** random.random(shape)).astype(np.int64) * 2_147_483_647 % count


def seconds(work: Callable[[Any], object], batches: Any) -> float:
    start = time.perf_counter()
    for batch in batches:
        work(batch)
    return time.perf_counter() - start


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return int(holder.getsockname()[1])


@contextmanager
def running(*command: str) -> Iterator[psutil.Process]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


class Gradbus:
    def __init__(self, stack: ExitStack, options: argparse.Namespace, dim: int) -> None:
        def start(role: str, endpoint: str, *flags: str) -> psutil.Process:
            command = f"gradbus-{role}", "--quiet", f"--listen={endpoint}", *flags
            return stack.enter_context(running(*command))

        self.merger, self.driver = f"tcp://127.0.0.1:{free_port()}", options.driver
        start("merger", self.merger, f"--shards={options.shards}")
        self.shards = [
            start("shard", f"tcp://127.0.0.1:{free_port()}", f"--merger={self.merger}", f"--id={k}")
            for k in range(options.shards)
        ]
        self.client = stack.enter_context(gradbus.connect(self.merger))
        self.table = self.client.create_table("bench", dim, optimizer="adagrad", lr=LR)
        self.gradients = np.full((BATCH, dim), 0.01, np.float32)
        self.empty_bytes = self.resident()

    def resident(self) -> int:
        return sum(shard.memory_info().rss for shard in self.shards)

    def grow_to(self, count: int) -> None:
        for first in range(len(self.table), count, BATCH):
            keys = keys_of(np.arange(first, min(first + BATCH, count)))
            self.table.push(keys, self.gradients[: len(keys)])
        if len(self.table) != count:
            sys.exit("the table has lost keys")

    def extra_bytes(self) -> float:
        """Resident bytes a key, beyond its values and AdaGrad's sums."""
        return (self.resident() - self.empty_bytes) / len(self.table) - 8 * self.table.dim

    def pull(self, ids: Array) -> float:
        return seconds(self.table.pull, keys_of(ids))

    def train(self, ids: Array) -> float:
        def step(keys: Array) -> None:
            self.table.pull(keys)
            self.table.push_async(keys, self.gradients)  # the next pull still sees it

        return seconds(step, keys_of(ids)) + seconds(gradbus.Client.flush, [self.client])

    def from_c(self, work: str, ids: Array) -> float:
        with tempfile.NamedTemporaryFile() as file:
            keys_of(ids).tofile(file.name)
            command = self.driver, self.merger, self.table.name, file.name, str(BATCH), work
            return float(subprocess.check_output(command))


def bulk_strings(payloads: Array) -> Array:
    """Each row of bytes in Redis's wire format."""
    ends = b"$%d\r\n" % payloads.shape[1], b"\r\n"
    head, tail = (np.tile(np.frombuffer(end, np.uint8), (len(payloads), 1)) for end in ends)
    return np.hstack([head, payloads, tail])


class Redis:
    """Holds the same vectors as `table`, under the keys' 8 bytes."""

    def __init__(self, stack: ExitStack, table: gradbus.Table) -> None:
        port, self.dim = free_port(), table.dim
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        flags = "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder
        server = stack.enter_context(running("redis-server", *flags))
        while server.status() != psutil.STATUS_ZOMBIE:
            with suppress(ConnectionRefusedError):
                self.socket = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                break
            time.sleep(0.01)
        else:
            sys.exit("redis-server did not start")
        self.replies = stack.enter_context(self.socket.makefile("rb"))
        self.client = stack.enter_context(redis.Redis("127.0.0.1", port))
        count = len(table)
        for first in range(0, count, LOADED_AT_ONCE):
            keys = keys_of(np.arange(first, min(first + LOADED_AT_ONCE, count)))
            self.load(keys, table.pull(keys))
        sample = keys_of(np.arange(0, count, count // 100))
        if not np.array_equal(self.get(self.names(sample)), table.pull(sample)):
            sys.exit("gradbus and Redis disagree")

    def load(self, keys: Array, values: Array) -> None:
        pairs = [bulk_strings(part.view(np.uint8)) for part in (keys[:, None], values)]
        self.socket.sendall(b"*%d\r\n$4\r\nMSET\r\n" % (1 + 2 * len(keys)))
        self.socket.sendall(np.hstack(pairs).tobytes())
        if (reply := self.replies.readline()) != b"+OK\r\n":
            sys.exit(f"Redis answered {reply!r}")

    @staticmethod
    def names(keys: Array) -> list[bytes]:
        return list(keys.view("V8").tolist())

    def get(self, names: list[bytes]) -> Array:
        pipeline = self.client.pipeline(transaction=False)
        for first in range(0, len(names), KEYS_A_COMMAND):
            pipeline.mget(names[first : first + KEYS_A_COMMAND])
        joined = b"".join([b"".join(values) for values in pipeline.execute()])
        return np.frombuffer(joined, np.float32).reshape(len(names), self.dim)

    def pull(self, ids: Array) -> float:
        return seconds(self.get, [self.names(keys) for keys in keys_of(ids)])

    def pull_bare(self, ids: Array) -> float:
        """No client can do better: requests are encoded beforehand, and replies never decoded."""
        head = b"*%d\r\n$4\r\nMGET\r\n" % (1 + KEYS_A_COMMAND)
        commands = bulk_strings(keys_of(ids).reshape(-1, 1).view(np.uint8)).reshape(
            len(ids), BATCH // KEYS_A_COMMAND, -1
        )
        value_bytes = bulk_strings(np.zeros((1, 4 * self.dim), np.uint8)).size
        reply_bytes = len(b"*%d\r\n" % KEYS_A_COMMAND) + KEYS_A_COMMAND * value_bytes
        replies = bytearray(commands.shape[1] * reply_bytes)

        def exchange(request: bytes) -> None:
            self.socket.sendall(request)
            self.replies.readinto(replies)

        requests = [b"".join(head + keys.tobytes() for keys in batch) for batch in commands]
        return seconds(exchange, requests)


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
        return seconds(self.step, torch.from_numpy(ids))


def race(contenders: dict[str, Contender], law: str, count: int, rounds: int) -> dict[str, Array]:
    """Milliseconds a batch in each round. They take turns, on fresh ids, after one to warm up."""
    random = np.random.default_rng(1)
    times = [
        [run(draw(random, law, count)) for run in contenders.values()] for _ in range(rounds + 1)
    ]
    return dict(zip(contenders, np.array(times[1:]).T * 1e3 / BATCHES_A_ROUND, strict=True))


def speed(options: argparse.Namespace, count: int, dim: int) -> bool:
    met = True
    with ExitStack() as stack:
        ours = Gradbus(stack, options, dim)
        ours.grow_to(count)
        store, embedding = Redis(stack, ours.table), PyTorch(count, dim)
        threads = {f"PyTorch {n}": n for n in {1, len(psutil.Process().cpu_affinity())}}
        contenders: dict[str, Contender] = {
            "pull from Python": ours.pull,
            "MGET from redis-py": store.pull,
            "pull from C": partial(ours.from_c, "pull"),
            "MGET from a bare socket": store.pull_bare,
            "pull and push from Python": ours.train,
            "pull and push from C": partial(ours.from_c, "train"),
            **{name: partial(embedding.train, n) for name, n in threads.items()},
        }
        for law in "uniform", "Zipf":
            times = race(contenders, law, count, options.rounds)
            times["PyTorch"] = min((times[name] for name in threads), key=statistics.median)
            for name, peer, least in TARGETS:
                ratios = times[peer] / times[name]
                print(
                    f"| {name} | {dim} | {law} | {np.median(times[name]):.2f} | {peer} "
                    f"| {np.median(times[peer]):.2f} | {np.median(ratios):.2f} "
                    f"({ratios.min():.2f} to {ratios.max():.2f}) | {least.get(dim, '')} |",
                    flush=True,
                )
                met &= bool(np.median(ratios) >= least.get(dim, 0))
    return met


def growth(options: argparse.Namespace, counts: list[int]) -> bool:
    print("| Million keys, dim 16 | Extra bytes a key | Pull, ns a key | Pull and push, ns a key |")
    print("|---|---|---|---|")
    figures = []
    with ExitStack() as stack:
        ours = Gradbus(stack, options, 16)
        contenders: dict[str, Contender] = {
            work: partial(ours.from_c, work) for work in ("pull", "train")
        }
        for count in counts:
            ours.grow_to(count)
            times = race(contenders, "uniform", count, options.rounds)
            row = [ours.extra_bytes(), *(np.median(ms) * 1e6 / BATCH for ms in times.values())]
            print(f"| {count / 1e6:g} | {' | '.join(f'{cell:.1f}' for cell in row)} |", flush=True)
            figures.append(row)
    extra_bytes, _, training = np.array(figures).T
    return bool(extra_bytes.max() <= MOST_EXTRA_BYTES and training[-1] <= MOST_GROWTH * training[0])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--small", action="store_true", help="1/20 of the keys, and no targets")
    parser.add_argument("--dims", type=int, nargs="*", default=[16, 64])
    parser.add_argument("--shards", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7, help="timings to take the median of")
    parser.add_argument(
        "--driver", default=Path(__file__).parents[1] / "build/bench/table_driver", help="in C"
    )
    options = parser.parse_args()
    for program in "redis-server", "gradbus-shard", options.driver:
        if not shutil.which(program):
            sys.exit(f"can't find {program}")
    unit = 50_000 if options.small else 1_000_000
    print(f"{10 * unit:,} keys, batches of {BATCH:,}, {options.shards} shards\n")
    print("| Work | Dim | Keys | ms a batch | Peer | Its ms | Speed ratio | Target |")
    print("|---|---|---|---|---|---|---|---|")
    met = [speed(options, 10 * unit, dim) for dim in options.dims]
    print()
    met.append(growth(options, [n * unit for n in (5, 10, 20, 35, 50)]))
    return 0 if all(met) or options.small else 1


if __name__ == "__main__":
    sys.exit(main())
