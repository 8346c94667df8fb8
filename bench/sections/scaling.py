"""What each service spends on tables, functions and waiting, at 1 to 16 shards and workers."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
from metered import Costs, MeteredCluster
from section import Bench

EQUAL = [(n, n) for n in (1, 2, 4, 8, 16)]  # shards and workers
FEW = [(1, 1), (4, 4), (16, 16)]
TABLE_DIM, TABLE_BATCH, TABLE_KEYS = 64, 16_384, 250_000
COLUMNS = (
    "Workers",
    "Merger, ms",
    "Shards, ms",
    "Busiest shard, ms",
    "Workers, ms",
    "Client, ms",
    "Merger, MB",
    "Shards, MB",
    "Shard requests",
)


class Work(NamedTuple):
    unit: str
    units: float
    measure: Callable[[MeteredCluster], Costs]
    layouts: list[tuple[int, int]] = EQUAL


def table(bench: Bench) -> Work:
    batches = bench.size(64, quick=4)
    keys = np.random.default_rng(1).integers(TABLE_KEYS, size=(batches, TABLE_BATCH))
    gradients = np.full((TABLE_BATCH, TABLE_DIM), 0.01, np.float32)

    def measure(cluster: MeteredCluster) -> Costs:
        vectors = cluster.client.create_table("table", TABLE_DIM, optimizer="adagrad", lr=0.05)

        def train() -> None:
            for batch in keys:
                vectors.pull(batch)
                vectors.push(batch, gradients)

        train()  # so that the keys exist
        return cluster.cost_of(train)

    return Work("table, a million keys", keys.size / 1e6, measure)


def function(bench: Bench) -> Work:
    calls = bench.size(1000, quick=50)

    def measure(cluster: MeteredCluster) -> Costs:
        matrix = cluster.client.create_matrix("matrix", rows=2, cols=1024)
        return cluster.cost_of(lambda: [matrix.psf("axpy", 0, 1, 2) for _ in range(calls)])

    return Work("`axpy`, a thousand calls", calls / 1000, measure)


def idle(bench: Bench) -> Work:
    seconds = bench.size(3, quick=0.2)
    wait = partial(time.sleep, seconds)
    return Work("idle, a second", seconds, lambda cluster: cluster.cost_of(wait), FEW)


def cells(costs: Costs, units: float) -> list[float]:
    def total(role: str, field: str) -> float:
        return float(sum(getattr(each, field) for each in costs[role]) / units)

    merger, shards, workers, client = (1e3 * total(role, "cpu_seconds") for role in costs)
    busiest = 1e3 * max(each.cpu_seconds for each in costs["shard"]) / units
    megabytes = [total(role, "traffic") / 1e6 for role in ("merger", "shard")]
    return [merger, shards, busiest, workers, client, *megabytes, round(total("shard", "requests"))]


def measure(bench: Bench) -> None:
    works = [make(bench) for make in (table, function, idle)]
    tables = [bench.table(f"{work.unit}: shards", *COLUMNS) for work in works]
    for layout in bench.size(EQUAL, quick=[(1, 1), (4, 4)]):
        with ExitStack() as stack:
            cluster = MeteredCluster(stack, *layout)
            for work, found in zip(works, tables, strict=True):
                if layout in work.layouts:
                    found.row(*layout, *cells(work.measure(cluster), work.units))
