"""The same work with the kernels of each instruction set that the CPU has."""

import os
from collections.abc import Callable
from functools import partial
from unittest import mock

import inputs
import numpy as np
from machine import KERNELS, kernels
from processes import run
from section import Bench, seconds

import gradbus

CALLS = 50


def train(*arguments: object) -> float:
    return run("gradbus", "train", *arguments).seconds


def function(name: str, *arguments: float, cols: int) -> float:
    with gradbus.local(shards=1) as ps:
        m = ps.create_matrix("w", rows=2, cols=cols, dtype="float32")
        for row in 0, 1:
            m.psf("random_uniform", row, -1, 1)
        return sum(seconds(partial(m.psf, name, *arguments)) for _ in range(CALLS))


def pushes(count: int) -> float:
    keys, gradients = np.arange(count, dtype=np.uint64), np.full((count, 64), 0.01, np.float32)
    with gradbus.local(shards=1) as ps:
        push = partial(ps.create_table("t", 64, optimizer="adam", lr=0.01).push, keys, gradients)
        push()
        return sum(seconds(push) for _ in range(CALLS))


def with_kernels(name: str, work: Callable[[], float]) -> float:
    with mock.patch.dict(os.environ, GRADBUS_KERNELS=name):
        return work()


def measure(bench: Bench) -> None:
    output = "-o", bench.folder / "model.safetensors", "--epochs=1"
    text, images = inputs.corpus(bench, bench.size(60_000, quick=6000)), inputs.images(bench)
    cols, keys = bench.size((1 << 21, 16_384), quick=(1 << 18, 2048))
    works: dict[str, Callable[[], float]] = {
        "skip-gram, 1 epoch": partial(train, "word2vec", text, *output),
        "network, 1 epoch": partial(train, "mlp", *images.arguments(), "--hidden=256", *output),
        f"{CALLS} `amax` of {cols:,} floats": partial(function, "amax", 0, cols=cols),
        f"{CALLS} `axpy` of as many": partial(function, "axpy", 0, 1, 0.5, cols=cols),
        f"{CALLS} Adam pushes of {keys:,} keys, dim 64": partial(pushes, keys),
    }
    present = kernels()
    widest, *narrower = (KERNELS[name].title for name in present)
    table = bench.table("Work", f"{widest}, ms", *(f"{title}, times that" for title in narrower))
    for title, work in works.items():
        best, *others = bench.race({k: partial(with_kernels, k, work) for k in present}).values()
        table.row(title, best * 1e3, *(each / best for each in others))
    if lacking := [each.title for name, each in KERNELS.items() if name not in present]:
        bench.note(f"This CPU has no {' and no '.join(lacking)}, so those kernels were not timed.")
