"""Times functions on one shard beside one OpenBLAS thread, and weighs a sparse row.

Usage: PATH=build/bin:$PATH PYTHONPATH=python python bench/psf.py
It exits with 1 if a figure misses its target.
"""

import argparse
import ctypes
import ctypes.util
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import psutil
from numpy.typing import NDArray

import gradbus

LEAST_SPEED = 0.9
MOST_BYTES_A_KEY = 28
BATCH = 50_000


class OpenBlas:
    def __init__(self) -> None:
        path = ctypes.util.find_library("openblas")
        if not path:
            sys.exit("OpenBLAS is not installed; on Debian it is libopenblas0")
        self.library = ctypes.CDLL(path)
        self.library.openblas_set_num_threads(1)
        self.library.samax_.restype = ctypes.c_float

    def amax(self, x: NDArray[np.float32]) -> float:
        """OpenBLAS's own samax, which is faster than the standard isamax."""
        count, step = ctypes.c_int(x.size), ctypes.c_int(1)
        return float(self.library.samax_(ctypes.byref(count), x.ctypes, ctypes.byref(step)))

    def axpy(self, x: NDArray[np.float32], t: NDArray[np.float32], a: float) -> None:
        self.library.cblas_saxpy(x.size, ctypes.c_float(a), x.ctypes, 1, t.ctypes, 1)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(name: str, ours: Callable[[], object], peer: Callable[[], object], rounds: int) -> bool:
    times = [(seconds(ours), seconds(peer)) for _ in range(rounds)]
    our_time, peer_time = (statistics.median(column) for column in zip(*times, strict=True))
    speed = peer_time / our_time
    print(f"| {name} | {our_time * 1e3:.1f} | {peer_time * 1e3:.1f} | {speed:.2f} |")
    return bool(speed >= LEAST_SPEED)


def dense(mebibytes: int, rounds: int) -> bool:
    blas = OpenBlas()
    x, t = np.random.default_rng(1).standard_normal((2, mebibytes << 18), np.float32)
    print(f"| float32 rows of {mebibytes} MiB | gradbus, ms | OpenBLAS, ms | speed ratio |")
    print("|---|---|---|---|")
    with gradbus.local(shards=1) as ps:
        m = ps.create_matrix("w", rows=2, cols=x.size, dtype="float32")
        m.set(0, x)
        m.set(1, t)
        met = compare("amax", lambda: m.psf("amax", 0), lambda: blas.amax(x), rounds)
        met &= compare("axpy", lambda: m.psf("axpy", 0, 1, 2), lambda: blas.axpy(x, t, 2), rounds)
        # Doubling is exact, so a fused multiply-add makes no difference.
        if m.psf("amax", 0) != blas.amax(x) or not np.array_equal(m.get(1), t):
            sys.exit("gradbus and OpenBLAS disagree")
    return met


def local_shard() -> psutil.Process:
    return next(child for child in psutil.Process().children() if child.name() == "gradbus-shard")


def sparse_row(name: str, keys: NDArray[np.uint64]) -> bool:
    ones = np.ones(BATCH, np.float32)
    batches = keys.reshape(-1, BATCH)
    with gradbus.local(shards=1) as ps:
        m = ps.create_matrix("w", rows=1, dtype="float32", sparse=True)
        shard = local_shard()
        empty = shard.memory_info().rss
        adding, sizes = [], []
        for done, batch in enumerate(batches, 1):
            adding.append(seconds(partial(m.increment, 0, ones, cols=batch)))
            sizes.append((shard.memory_info().rss - empty) / (done * BATCH))
        shuffled = np.random.default_rng(2).permutation(keys).reshape(-1, BATCH)
        reading = sum(seconds(partial(m.get, 0, cols=batch)) for batch in shuffled)
        if m.psf("stored", 0) != keys.size or m.psf("sum", 0) != keys.size:
            sys.exit("the row has lost keys")
        m.psf("fill", 0, 0)
        left = shard.memory_info().rss - empty
    # The index grows by half, so the last 40% of the keys see it at its largest.
    peak = max(sizes[len(sizes) * 6 // 10 :])
    print(
        f"| {name} | {sizes[-1]:.1f} | {peak:.1f} | {keys.size / sum(adding) / 1e6:.1f} "
        f"| {max(adding) / statistics.median(adding):.1f} | {keys.size / reading / 1e6:.1f} "
        f"| {left / 2**20:.1f} |"
    )
    return bool(peak <= MOST_BYTES_A_KEY)


def sparse(millions: int) -> bool:
    count = millions * 1_000_000
    print(
        f"| {millions} million float32 keys | resident bytes a key | while growing "
        "| million adds/s | slowest batch / median | million reads/s | MiB left after fill |"
    )
    print("|---|---|---|---|---|---|---|")
    ids = np.arange(count, dtype=np.uint64)
    met = sparse_row("sequential", ids)
    met &= sparse_row("strided", ids << np.uint64(32))
    return met & sparse_row("random", np.random.default_rng(1).integers(0, 2**64, count, np.uint64))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mebibytes", type=int, default=512, help="the size of a dense row")
    parser.add_argument("--rounds", type=int, default=15, help="timings to take the median of")
    parser.add_argument("--millions", type=int, default=10, help="keys of the sparse row")
    options = parser.parse_args()
    met = dense(options.mebibytes, options.rounds)
    print()
    return 0 if sparse(options.millions) and met else 1


if __name__ == "__main__":
    sys.exit(main())
