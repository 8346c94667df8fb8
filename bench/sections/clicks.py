"""Logistic regression from file to model, beside liblinear and Vowpal Wabbit at an equal log loss,
and the log loss of click models on many workers.
"""

import json
import os
import time
from collections.abc import Callable, Container
from functools import partial
from pathlib import Path

import click_log
import inputs
import numpy as np
import vowpalwabbit
from figure import Figure, least
from numpy.typing import NDArray
from processes import program, run
from section import Bench

LOSS_TOLERANCE = 0.001
SOLVERS = {"liblinear, Newton": 0, "liblinear, dual": 7}
# With its default tolerance, and the C that matches the spread of the true weights.
LIBLINEAR_FLAGS = "-q", "-B", "1", "-c", "0.1"

# A bit for each of the generator's features, and the best of the rates 0.25, 0.5 and 1.
VW_FLAGS = "--loss_function=logistic", "--bit_precision=21", "--learning_rate=0.5", "--quiet"
WORKERS, WORKERS_TOLERANCE = (1, 16, 64), 0.002

Outcome = tuple[float, float, float]  # seconds, CPU seconds and the log loss on other rows


def gradbus(data: Path, test: Path, *flags: str, kind: str = "logistic") -> Outcome:
    model = test.with_name("model.safetensors")
    usage = run("gradbus", "train", kind, data, "-o", model, *flags)
    scores = json.loads(run("gradbus", "eval", model, test).output)
    return usage.seconds, usage.cpu_seconds, scores["logloss"]


def liblinear(solver: int, data: Path, model: Path, test: click_log.Rows) -> Outcome:
    usage = run(program("liblinear-train"), "-s", solver, *LIBLINEAR_FLAGS, data, model)
    head, numbers = model.read_text().split("\nw\n")
    weights = np.array(numbers.split(), dtype=float) * (1 if "label 1 " in head else -1)
    by_index = np.zeros(sum(click_log.FIELDS) + 1)
    by_index[1 : len(weights)] = weights[:-1]
    logits = by_index[test.features].sum(axis=1) + weights[-1]
    return usage.seconds, usage.cpu_seconds, log_loss(logits, test)


def log_loss(logits: NDArray[np.float64], test: click_log.Rows) -> float:
    return float(np.logaddexp(0, np.where(test.clicked, -logits, logits)).mean())


def vowpal_wabbit(data: Path, test: Path, rows: click_log.Rows) -> Outcome:
    """Its workspace reads the whole file as it is made, with a thread that parses beside one that
    learns."""
    model, logits = test.with_name("vw-model"), test.with_name("vw-logits")
    start, cpu_start = time.perf_counter(), time.process_time()
    vowpalwabbit.Workspace(arg_list=[*VW_FLAGS, "-d", str(data), "-f", str(model)]).finish()
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    scoring = "--quiet", "-t", "-i", model, "-d", test, "-p", logits
    vowpalwabbit.Workspace(arg_list=list(map(str, scoring))).finish()
    return seconds, cpu_seconds, log_loss(np.loadtxt(logits), rows)


def race(
    bench: Bench, title: str, runs: dict[str, Callable[[], Outcome]], once: Container[str] = ()
) -> tuple[dict[str, Figure], dict[str, float]]:
    """Returns the seconds and the log losses."""
    table = bench.table(title, "Seconds", "CPU seconds", "Test log loss")
    seconds, losses = {}, {}
    for name, rounds in bench.take_turns(runs, once=once).items():
        seconds[name], cpu_seconds, loss = map(Figure, zip(*rounds, strict=True))
        losses[name] = loss.median
        table.row(name, seconds[name], cpu_seconds.median, f"{loss:.4f}")
    return seconds, losses


def beside_liblinear(bench: Bench, test: Path, rows: click_log.Rows) -> None:
    files = inputs.clicks(bench)
    runs: dict[str, Callable[[], Outcome]] = {
        f"gradbus, {kind}": partial(gradbus, data, test.with_suffix(data.suffix))
        for kind, data in files.items()
    }
    for name, solver in SOLVERS.items():
        runs[name] = partial(liblinear, solver, files["LIBSVM"], bench.folder / "peer", rows)
    seconds, losses = race(bench, "With the defaults", runs, once=["liblinear, dual"])
    ours, best = losses["gradbus, LIBSVM"], min(losses[name] for name in SOLVERS)
    peer = least(seconds[n] for n in SOLVERS if losses[n] <= max(ours, best) + LOSS_TOLERANCE)
    ratio = peer / seconds["gradbus, LIBSVM"]
    bench.compare("`logistic`, file to model", "liblinear", ratio, at_least=3, chart=True)
    bench.compare("its log loss, less the peer's", "liblinear", ours - best, at_most=LOSS_TOLERANCE)


def beside_vowpal_wabbit(bench: Bench, log: Path, test: Path, rows: click_log.Rows) -> None:
    ours, peer = "gradbus, LIBSVM", "Vowpal Wabbit"
    runs: dict[str, Callable[[], Outcome]] = {
        name: partial(gradbus, log.with_suffix(suffix), test.with_suffix(suffix), "--epochs=1")
        for name, suffix in [(ours, ".svm"), ("gradbus, CSV", ".csv")]
    }
    runs[peer] = partial(vowpal_wabbit, log.with_suffix(".vw"), test.with_suffix(".vw"), rows)
    seconds, losses = race(bench, "One pass", runs)
    ratio, excess = seconds[peer] / seconds[ours], losses[ours] - losses[peer]
    bench.compare("`logistic`, one pass", peer, ratio, at_least=4, chart=True)
    bench.compare("its log loss, less the peer's", peer, excess, at_most=LOSS_TOLERANCE)
    bench.note(f"Vowpal Wabbit is version {vowpalwabbit.__version__}.")


def on_many_workers(bench: Bench, log: Path, test: Path) -> None:
    files = log.with_suffix(".svm"), test.with_suffix(".svm")
    counts = bench.size(WORKERS, quick=WORKERS[:2])
    table = bench.table("Test log loss, by workers", *map(str, counts))
    for kind in "logistic", "fm":
        losses = [gradbus(*files, f"--workers={count}", kind=kind)[2] for count in counts]
        table.row(f"`{kind}`", *(f"{loss:.4f}" for loss in losses))
        work = f"`{kind}`, log loss on {counts[1]} workers"
        bench.compare(work, "one worker's", losses[1] - losses[0], at_most=WORKERS_TOLERANCE)


def measure(bench: Bench) -> None:
    test, log = bench.folder / "test", bench.folder / "log"
    test_rows = bench.size(click_log.BLOCK_ROWS, quick=10_000)
    for stem, count, seed in [
        (test, test_rows, click_log.TEST_SEED),
        (log, bench.size(2_000_000, quick=50_000), click_log.FIRST_TRAINING_SEED),
    ]:
        click_log.write(stem, count, seed)
        click_log.write_vw(stem.with_suffix(".vw"), count, seed)
    os.sync()  # or the writing would go on during the timing
    rows = click_log.make_rows(test_rows, click_log.TEST_SEED)
    beside_liblinear(bench, test, rows)
    beside_vowpal_wabbit(bench, log, test, rows)
    on_many_workers(bench, log, test)
