"""Functions on one shard beside one OpenBLAS thread, and the size and speed of a sparse row."""

import ctypes
import ctypes.util
import statistics
from collections.abc import Callable
from functools import partial

import numpy as np
import psutil
from numpy.typing import NDArray
from report import Table
from section import Bench, Skipped, seconds

import gradbus

BATCH = 50_000
TURNS_A_ROUND = 5


class OpenBlas:
    def __init__(self) -> None:
        path = ctypes.util.find_library("openblas")
        if not path:
            raise Skipped("OpenBLAS is not installed; on Debian it is libopenblas0")
        self.library = ctypes.CDLL(path)
        self.library.openblas_set_num_threads(1)
        self.library.samax_.restype = ctypes.c_float

    def amax(self, x: NDArray[np.float32]) -> float:
        """OpenBLAS's own samax, which is faster than the standard isamax."""
        count, step = ctypes.c_int(x.size), ctypes.c_int(1)
        return float(self.library.samax_(ctypes.byref(count), x.ctypes, ctypes.byref(step)))

    def axpy(self, x: NDArray[np.float32], t: NDArray[np.float32], a: float) -> None:
        self.library.cblas_saxpy(x.size, ctypes.c_float(a), x.ctypes, 1, t.ctypes, 1)


def dense(bench: Bench, mebibytes: int) -> None:
    blas = OpenBlas()
    x, t = np.random.default_rng(1).standard_normal((2, mebibytes << 18), np.float32)
    table = bench.table(f"float32 rows of {mebibytes} MiB", "gradbus, ms", "OpenBLAS, ms")
    with gradbus.local(shards=1) as ps:
        m = ps.create_matrix("w", rows=2, cols=x.size, dtype="float32")
        m.set(0, x)
        m.set(1, t)
        calls: dict[str, list[Callable[[], object]]] = {
            "`amax`": [partial(m.psf, "amax", 0), partial(blas.amax, x)],
            "`axpy`": [partial(m.psf, "axpy", 0, 1, 2), partial(blas.axpy, x, t, 2)],
        }
        for name, works in calls.items():
            runs = {side: partial(seconds, work) for side, work in enumerate(works)}
            ours, peer = bench.race(runs, TURNS_A_ROUND * bench.rounds).values()
            table.row(name, ours * 1e3, peer * 1e3)
            bench.compare(f"speed of {name}", "OpenBLAS", peer / ours, at_least=0.9)
        # Doubling is exact, so a fused multiply-add makes no difference.
        if m.psf("amax", 0) != blas.amax(x) or not np.array_equal(m.get(1), t):
            raise RuntimeError("gradbus and OpenBLAS disagree")


def local_shard() -> psutil.Process:
    return next(child for child in psutil.Process().children() if child.name() == "gradbus-shard")


def sparse_row(table: Table, name: str, keys: NDArray[np.uint64]) -> float:
    """Returns the most resident bytes that a key took."""
    ones = np.ones(BATCH, np.float32)
    with gradbus.local(shards=1) as ps:
        m = ps.create_matrix("w", rows=1, dtype="float32", sparse=True)
        shard = local_shard()
        empty = shard.memory_info().rss
        adding, sizes = [], []
        for done, batch in enumerate(keys.reshape(-1, BATCH), 1):
            adding.append(seconds(partial(m.increment, 0, ones, cols=batch)))
            sizes.append((shard.memory_info().rss - empty) / (done * BATCH))
        shuffled = np.random.default_rng(2).permutation(keys).reshape(-1, BATCH)
        reading = sum(seconds(partial(m.get, 0, cols=batch)) for batch in shuffled)
        if m.psf("stored", 0) != keys.size or m.psf("sum", 0) != keys.size:
            raise RuntimeError("the row has lost keys")
    # The last 40% of the keys take the index through a whole cycle of growth.
    peak = float(max(sizes[len(sizes) * 6 // 10 :]))
    millions, slowest = keys.size / 1e6, max(adding) / statistics.median(adding)
    table.row(name, sizes[-1], peak, millions / sum(adding), slowest, millions / reading)
    return peak


def sparse(bench: Bench, count: int) -> None:
    table = bench.table(
        f"{count:,} keys",
        "Resident bytes a key",
        "At most, while growing",
        "Million adds a second",
        "Slowest batch over the median",
        "Million reads a second",
    )
    ids = np.arange(count, dtype=np.uint64)
    patterns = {
        "sequential": ids,
        "strided": ids << np.uint64(32),
        "random": np.random.default_rng(1).integers(0, 2**64, count, np.uint64),
    }
    peak = max(sparse_row(table, name, keys) for name, keys in patterns.items())
    bench.compare("bytes a key of a sparse row", "", peak, at_most=28)


def measure(bench: Bench) -> None:
    dense(bench, bench.size(512, quick=32))
    sparse(bench, bench.size(10_000_000, quick=500_000))
