"""The jobs that are timed on many machines."""

import shutil
from pathlib import Path
from typing import NamedTuple

import click_log
import inputs
import numpy as np
from section import Bench


class Workload(NamedTuple):
    title: str
    arguments: list[object]  # of `gradbus train`, but for the output
    suffix: str  # of the model
    machines: int  # the most that it is run on
    target: float  # the speed there, over that of one machine


def write_graph(path: Path, nodes: int, edges: int) -> None:
    """Degrees follow a power law, and four edges in five stay within one of 100 communities."""
    random = np.random.default_rng(1)
    ends = (nodes * random.random((edges, 2)) ** 2).astype(np.int64)
    within = random.random(edges) < 0.8
    ends[within, 1] += ends[within, 0] % 100 - ends[within, 1] % 100
    ends[:, 1] += 100 * (ends[:, 0] == ends[:, 1])
    with path.open("w") as file:
        for block in np.array_split(ends, 100):
            file.write("%d %d\n" * len(block) % tuple(block.ravel().tolist()))


def workloads(bench: Bench) -> dict[str, Workload]:
    """Their inputs are all in `bench.cache`."""
    log, graph = bench.cache / "long-log.csv", bench.cache / "graph.txt"
    images = inputs.Images(*(bench.cache / path.name for path in inputs.images(bench)))
    if not graph.exists():
        for path in inputs.images(bench):
            shutil.copy(path, bench.cache)
        click_log.write(log, bench.size(2_000_000, quick=20_000), click_log.FIRST_TRAINING_SEED)
        write_graph(graph, *bench.size((200_000, 10_000_000), quick=(2000, 50_000)))
    network = ["mlp", *images.arguments(), "--hidden=256", f"--epochs={bench.size(10, quick=1)}"]
    return {
        "word2vec": Workload("skip-gram", ["word2vec", inputs.corpus(bench)], ".bin", 16, 8),
        "logistic": Workload("`logistic`", ["logistic", log, "--epochs=5"], ".safetensors", 16, 8),
        "fm": Workload("`fm`", ["fm", log, "--epochs=5"], ".safetensors", 16, 8),
        "line": Workload("`line`", ["line", graph, "--epochs=5"], ".bin", 16, 8),
        "mlp": Workload("`mlp`", network, ".safetensors", 8, 5),
    }
