"""What a delta costs for its size and the table's, and what tracking costs a push."""

from collections.abc import Callable
from functools import partial

import numpy as np
from processes import run
from section import Bench, seconds

import gradbus

DIM = 16
PUSHED = 10_000


def measure(bench: Bench) -> None:
    sizes = bench.size((500_000, 5_000_000), quick=(20_000, 200_000))
    rng = np.random.default_rng(0)
    report = bench.table("Keys", "Changed", "`Table.changes`, ms", "`export --since`, ms")
    file = bench.folder / "delta.safetensors"
    costs = {}
    with gradbus.local(shards=2) as ps:
        for size in sizes:
            table, unfollowed = (
                ps.create_table(name, dim=DIM, optimizer="adagrad") for name in ("t", "u")
            )
            for each in table, unfollowed:
                each.pull(np.arange(size), create=True)
            cursor = table.changes().cursor
            for changed in (0, 1000, sizes[0] // 5):
                since = cursor
                table.push(rng.choice(size, changed, replace=False), 1)
                cursor = table.changes(since).cursor
                export = "export", "t", "-o", file, f"--since={since}", f"--merger={ps.endpoint}"
                works: dict[str, Callable[[], object]] = {
                    "changes": partial(table.changes, since),
                    "export": partial(run, "gradbus", *export),
                }
                times = bench.race({name: partial(seconds, work) for name, work in works.items()})
                costs[size, changed] = times["changes"]
                report.row(size, changed, times["changes"] * 1000, times["export"] * 1000)

            batches = rng.integers(size, size=(bench.size(200, quick=20), PUSHED))
            gradients = np.ones((PUSHED, DIM), np.float32)
            pushes = bench.race(
                {
                    each.name: partial(push_all, each, batches, gradients)
                    for each in (table, unfollowed)
                }
            )
            ps.drop("t")
            ps.drop("u")
    ratio = costs[sizes[1], 1000] / costs[sizes[0], 1000]
    bench.compare("time of a delta of 1,000 keys", "a table a tenth the size", ratio, at_most=2)
    bench.compare(
        "time of a push to a followed table", "one that is not", pushes["t"] / pushes["u"]
    )


def push_all(table: gradbus.Table, batches: np.ndarray, gradients: np.ndarray) -> float:
    def push() -> None:
        for keys in batches:
            table.push(keys, gradients)

    return seconds(push)
