"""A network on Fashion-MNIST beside PyTorch: the time to an accuracy, each mode, and many
workers.
"""

import itertools
import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import inputs
import numpy as np
import torch
from figure import Figure
from inputs import Images
from processes import cores, run
from section import Bench

HIDDEN, BATCH, SHORT_EPOCHS, LONG_EPOCHS = 256, 128, 3, 10
WORKERS = 1, 16, 64
PEER = "PyTorch, best threads"
PEER_LR = 0.1  # the best of 0.02, 0.05, 0.1 and 0.2; clipping as gradbus does would only slow it


class Run(NamedTuple):
    seconds: float  # from the gzipped files to the saved model
    accuracy: float
    epochs: int
    loop_seconds: float = 0


class Trainers:
    def __init__(self, bench: Bench) -> None:
        self.train, self.test = inputs.images(bench), inputs.fashion("t10k")
        self.model = bench.folder / "model.safetensors"
        self.seeds = itertools.count(1)

    def gradbus(self, epochs: int, *flags: str) -> Run:
        command = "gradbus", "train", "mlp", *self.train.arguments(), "-o", self.model
        settings = f"--hidden={HIDDEN}", f"--epochs={epochs}", f"--seed={next(self.seeds)}"
        usage = run(*command, *settings, *flags)
        scores = json.loads(run("gradbus", "eval", self.model, *self.test.arguments()).output)
        return Run(usage.seconds, scores["accuracy"], epochs)

    def pytorch(self, epochs: int, threads: int) -> Run:
        torch.set_num_threads(threads)
        start = time.perf_counter()
        x, y = tensors(self.train)
        mean = x.mean(dim=0)
        scale = torch.linalg.vector_norm(x.sub_(mean)) / x.numel() ** 0.5
        x.div_(scale)
        loop_start = time.perf_counter()
        net = fit(x, y, epochs)
        loop_seconds = time.perf_counter() - loop_start
        torch.save(net.state_dict(), self.model.with_suffix(".pt"))
        seconds = time.perf_counter() - start
        x, y = tensors(self.test)
        correct = net((x - mean) / scale).argmax(dim=1) == y
        return Run(seconds, correct.float().mean().item(), epochs, loop_seconds)


def tensors(images: Images) -> tuple[Any, Any]:
    pixels, labels = images.read()
    x = torch.from_numpy(pixels.reshape(len(labels), -1).astype(np.float32))
    return x, torch.from_numpy(labels.astype(np.int64))


def fit(x: Any, y: Any, epochs: int) -> Any:
    nn = torch.nn
    net = nn.Sequential(nn.Linear(x.shape[1], HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 10))
    optimizer = torch.optim.SGD(net.parameters(), lr=PEER_LR, momentum=0.9, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * -(-len(y) // BATCH))
    for _ in range(epochs):
        for rows in torch.randperm(len(y)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x.index_select(0, rows)), y[rows]).backward()
            optimizer.step()
            schedule.step()
    return net


def first_to(goal: float, train: Callable[[int], Run]) -> Run:
    """Each attempt starts anew, since the rate falls over the epochs that are planned."""
    for epochs in range(1, LONG_EPOCHS + 1):
        if (done := train(epochs)).accuracy >= goal:
            return done
    raise RuntimeError(f"{LONG_EPOCHS} epochs reach {done.accuracy:.4f}, and not {goal}")


def time_to(goal: float, bench: Bench, trainers: Trainers) -> int:
    """Returns the number of threads at which PyTorch is fastest."""
    peers = {f"PyTorch, threads: {threads}": threads for threads in sorted({1, cores()})}
    trainings: dict[str, Callable[[int], Run]] = {"gradbus": trainers.gradbus}
    trainings |= {name: partial(trainers.pytorch, threads=n) for name, n in peers.items()}
    runs = {name: partial(first_to, goal, train) for name, train in trainings.items()}
    table = bench.table(f"To {goal}", "Epochs", "Seconds", "In the training loop", "Accuracy")
    seconds, loops = {}, {}
    for name, rounds in bench.take_turns(runs).items():
        seconds[name], accuracy, epochs, loops[name] = map(Figure, zip(*rounds, strict=True))
        loop = loops[name] if name in peers else None
        table.row(name, f"{epochs:g}", seconds[name], loop, f"{accuracy:.4f}")
    best, ours = min(peers, key=lambda name: seconds[name].median), seconds["gradbus"]
    work = f"network, Fashion-MNIST, to {goal}"
    bench.compare(work, PEER, seconds[best] / ours, at_least=1.5, chart=True)
    bench.compare("the same", "its training loop alone", loops[best] / ours)
    return peers[best]


def long_runs(bench: Bench, trainers: Trainers, threads: int) -> None:
    table = bench.table(f"{LONG_EPOCHS} epochs, one run each", "Seconds", "Accuracy")
    for name, flags, least in [
        ("async", ["--mode=async"], 0.89),
        ("bounded", ["--mode=bounded"], 0.89),
        ("sync", ["--mode=sync"], 0.89),
    ]:
        done = trainers.gradbus(LONG_EPOCHS, *flags)
        table.row(f"gradbus, {name}", done.seconds, done.accuracy)
        bench.compare(f"accuracy, {name}", "", done.accuracy, at_least=least)
    done = trainers.pytorch(LONG_EPOCHS, threads)
    table.row(f"PyTorch, threads: {threads}", done.seconds, done.accuracy)


def on_many_workers(bench: Bench, trainers: Trainers) -> None:
    table = bench.table("Accuracy, by workers", *map(str, WORKERS))
    for epochs in SHORT_EPOCHS, LONG_EPOCHS:
        scores = [trainers.gradbus(epochs, f"--workers={count}").accuracy for count in WORKERS]
        table.row(f"{epochs} epochs", *(f"{score:.4f}" for score in scores))
        work = f"accuracy lost by {WORKERS[1]} workers, {epochs} epochs"
        bench.compare(work, "one worker", scores[0] - scores[1], at_most=0.01)


def measure(bench: Bench) -> None:
    torch.manual_seed(1)
    fit(torch.zeros(BATCH, 1), torch.zeros(BATCH, dtype=torch.int64), 1)  # its first takes seconds
    trainers = Trainers(bench)
    threads = time_to(bench.size(0.875, quick=0.81), bench, trainers)
    bench.note(f"PyTorch is version {torch.__version__.split('+')[0]}.")
    if not bench.quick:
        long_runs(bench, trainers, threads)
        on_many_workers(bench, trainers)
