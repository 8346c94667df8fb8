"""Scores a network on Fashion-MNIST in each mode, and times it beside PyTorch.

Usage: PATH=build/bin:$PATH python bench/mlp.py [--data DIR] [--repeats N] [--epochs N]
gradbus is timed from gzipped file to saved model, and PyTorch for its training loop alone, with the
same layers, batch, momentum and schedule. It exits with 1 if a figure misses its target.
"""

import argparse
import gzip
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

HIDDEN, BATCH, GOAL = 256, 128, 0.875


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    accuracy: float


def files(folder: Path, part: str) -> tuple[Path, Path]:
    return folder / f"{part}-images-idx3-ubyte.gz", folder / f"{part}-labels-idx1-ubyte.gz"


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def gradbus(*words: object) -> Any:
    done = subprocess.run(["gradbus", *map(str, words), "--json"], capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr.decode())
    return json.loads(done.stdout)


def run_gradbus(folder: Path, epochs: int, workers: int = 2, mode: str = "async") -> Run:
    flags = [f"--hidden={HIDDEN}", f"--epochs={epochs}", f"--workers={workers}", f"--mode={mode}"]
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model.safetensors"
        images, labels = files(folder, "train")
        start, cpu_start = time.perf_counter(), children_cpu_seconds()
        gradbus("train", "mlp", images, "--labels", labels, "-o", model, *flags)
        seconds, cpu_seconds = time.perf_counter() - start, children_cpu_seconds() - cpu_start
        images, labels = files(folder, "t10k")
        scores = gradbus("eval", model, images, "--labels", labels)
    return Run(seconds, cpu_seconds, scores["accuracy"])


def load_tensors(folder: Path, part: str) -> tuple[Any, Any]:
    images, labels = (gzip.decompress(path.read_bytes()) for path in files(folder, part))
    x = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784).astype(np.float32)
    y = np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)
    return torch.from_numpy(x), torch.from_numpy(y)


class Peer:
    def __init__(self, folder: Path) -> None:
        self.x, self.y = load_tensors(folder, "train")
        self.test_x, self.test_y = load_tensors(folder, "t10k")
        mean, scale = self.x.mean(dim=0), self.x.var(dim=0).mean().sqrt()
        self.x, self.test_x = (self.x - mean) / scale, (self.test_x - mean) / scale

    def run(self, epochs: int, threads: int) -> Run:
        torch.set_num_threads(threads)
        torch.manual_seed(1)
        nn = torch.nn
        net = nn.Sequential(nn.Linear(784, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 10))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
        steps = epochs * -(-len(self.y) // BATCH)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        start, cpu_start = time.perf_counter(), time.process_time()
        for _ in range(epochs):
            for rows in torch.randperm(len(self.y)).split(BATCH):
                optimizer.zero_grad()
                nn.functional.cross_entropy(net(self.x[rows]), self.y[rows]).backward()
                optimizer.step()
                schedule.step()
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        correct = net(self.test_x).argmax(dim=1) == self.test_y
        return Run(seconds, cpu_seconds, correct.float().mean().item())


def measure(runners: dict[str, Callable[[], Run]], repeats: int) -> list[Run]:
    """Takes turns, and prints and returns each one's medians."""
    turns = [[runner() for runner in runners.values()] for _ in range(repeats)]
    medians = []
    for name, runs in zip(runners, zip(*turns, strict=True), strict=True):
        run = Run(*map(statistics.median, zip(*runs, strict=True)))
        spread = f"{min(runs).seconds:.2f} to {max(runs).seconds:.2f}"
        cells = f"{run.seconds:.2f} | {spread} | {run.cpu_seconds:.2f} | {run.accuracy:.4f}"
        print(f"| {name} | {cells} |", flush=True)
        medians.append(run)
    return medians


def race(folder: Path, peer: Peer, ours: int, theirs: int, repeats: int) -> tuple[Run, float]:
    """Our run of so many epochs, and its speed over the peer's at its best number of threads."""
    runners: dict[str, Callable[[], Run]] = {
        f"gradbus, {ours} epochs": partial(run_gradbus, folder, ours)
    }
    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        name = f"PyTorch, {theirs} epochs, threads: {threads}"
        runners[name] = partial(peer.run, theirs, threads)
    run, *others = measure(runners, repeats)
    return run, min(others).seconds / run.seconds


def epochs_to_goal(runner: Callable[[int], Run], most: int) -> int:
    return next((epochs for epochs in range(1, most) if runner(epochs).accuracy >= GOAL), most)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=10)
    given = parser.parse_args()
    folder, epochs, peer = given.data, given.epochs, Peer(given.data)
    print("| Run | Seconds | Range | CPU seconds | Accuracy |\n|---|---|---|---|---|")
    full, speed = race(folder, peer, epochs, epochs, given.repeats)
    bounded, sync, crowded = measure(
        {
            "gradbus, bounded": partial(run_gradbus, folder, epochs, mode="bounded"),
            "gradbus, sync": partial(run_gradbus, folder, epochs, mode="sync"),
            "gradbus, 8 workers": partial(run_gradbus, folder, epochs, workers=8),
        },
        repeats=1,
    )
    ours = epochs_to_goal(partial(run_gradbus, folder), epochs)
    theirs = epochs_to_goal(partial(peer.run, threads=1), epochs)
    brief, speed_to_goal = race(folder, peer, ours, theirs, given.repeats)
    figures = [
        ("accuracy, async", full.accuracy, GOAL),
        ("accuracy, bounded", bounded.accuracy, GOAL),
        ("accuracy, sync", sync.accuracy, GOAL),
        ("accuracy, 8 workers", crowded.accuracy, 0.86),
        (f"speed over PyTorch's, for {epochs} epochs", speed, 1),
        (f"accuracy of the timed runs of {ours} epochs", brief.accuracy, GOAL),
        (f"speed over PyTorch's, to an accuracy of {GOAL}", speed_to_goal, 1.5),
    ]
    print("\n| Figure | Measured | Target |\n|---|---|---|")
    for what, value, least in figures:
        print(f"| {what} | {value:.3f} | {least} |")
    return int(any(value < least for _, value, least in figures))


if __name__ == "__main__":
    sys.exit(main())
