"""The same work with the kernels of each instruction set that the CPU has."""

import os
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from unittest import mock

import inputs
import numpy as np
from figure import Figure
from machine import KERNELS, kernels
from processes import run
from section import Bench, seconds

import gradbus

CALLS_A_TURN, TURNS_A_ROUND = 9, 3

Work = Callable[[], float]


def train(name: str, *arguments: object) -> float:
    return run("gradbus", "train", *arguments, env={"GRADBUS_KERNELS": name}).seconds


def typical(call: Callable[..., object], *arguments: object) -> float:
    return statistics.median(seconds(partial(call, *arguments)) for _ in range(CALLS_A_TURN))


def calls(name: str, clusters: ExitStack, cols: int, count: int) -> dict[str, Work]:
    """Starts a shard with the kernels of that name."""
    with mock.patch.dict(os.environ, GRADBUS_KERNELS=name):
        ps = clusters.enter_context(gradbus.local(shards=1))
    m = ps.create_matrix("w", rows=2, cols=cols, dtype="float32")
    for row in 0, 1:
        m.psf("random_uniform", row, -1, 1)
    table = ps.create_table("t", 64, optimizer="adam", lr=0.01)
    keys, gradients = np.arange(count, dtype=np.uint64), np.full((count, 64), 0.01, np.float32)
    return {
        f"`amax` of {cols:,} floats": partial(typical, m.psf, "amax", 0),
        "`axpy` of as many": partial(typical, m.psf, "axpy", 0, 1, 0.5),
        f"Adam push of {count:,} keys, dim 64": partial(typical, table.push, keys, gradients),
    }


def measure(bench: Bench) -> None:
    output = "-o", bench.folder / "model.safetensors", "--epochs=1"
    text, images = inputs.corpus(bench, bench.size(60_000, quick=6000)), inputs.images(bench)
    cols, keys = bench.size((1 << 21, 16_384), quick=(1 << 18, 2048))
    trainings = {
        "skip-gram, 1 epoch": ["word2vec", text],
        "network, 1 epoch": ["mlp", *images.arguments(), "--hidden=256"],
    }
    present = kernels()
    widest, *narrower = (KERNELS[name].title for name in present)
    table = bench.table("Work", f"{widest}, ms", *(f"{title}, times that" for title in narrower))

    def add_row(title: str, times: dict[str, Figure]) -> None:
        best, *others = times.values()
        table.row(title, best * 1e3, *(each / best for each in others))

    for title, job in trainings.items():
        add_row(title, bench.race({name: partial(train, name, *job, *output) for name in present}))
    with ExitStack() as clusters:
        works = {name: calls(name, clusters, cols, keys) for name in present}
        for title in works[present[0]]:
            runs = {name: works[name][title] for name in present}
            add_row(title, bench.race(runs, TURNS_A_ROUND * bench.rounds))
    if os.getenv("OPENBLAS_CORETYPE"):
        bench.note("`OPENBLAS_CORETYPE` was set, so every network had the same matrix products.")
    if lacking := [each.title for name, each in KERNELS.items() if name not in present]:
        bench.note(f"This CPU has no {' and no '.join(lacking)}, so those kernels were not timed.")
