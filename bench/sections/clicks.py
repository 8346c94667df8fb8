"""Logistic regression from file to model, beside liblinear at an equal log loss."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click_log
import inputs
import numpy as np
from figure import Figure, least
from processes import program, run
from section import Bench

LOSS_TOLERANCE = 0.001
SOLVERS = {"liblinear, Newton": 0, "liblinear, dual": 7}
# With its default tolerance, and the C that matches the spread of the true weights.
LIBLINEAR_FLAGS = "-q", "-B", "1", "-c", "0.1"

Outcome = tuple[float, float, float]  # seconds, CPU seconds and the log loss on other rows


def gradbus(data: Path, test: Path) -> Outcome:
    model = test.with_name("model.safetensors")
    usage = run("gradbus", "train", "logistic", data, "-o", model)
    scores = json.loads(run("gradbus", "eval", model, test).output)
    return usage.seconds, usage.cpu_seconds, scores["logloss"]


def liblinear(solver: int, data: Path, model: Path, test: click_log.Rows) -> Outcome:
    usage = run(program("liblinear-train"), "-s", solver, *LIBLINEAR_FLAGS, data, model)
    head, numbers = model.read_text().split("\nw\n")
    weights = np.array(numbers.split(), dtype=float) * (1 if "label 1 " in head else -1)
    by_index = np.zeros(sum(click_log.FIELDS) + 1)
    by_index[1 : len(weights)] = weights[:-1]
    logits = by_index[test.features].sum(axis=1) + weights[-1]
    loss = np.logaddexp(0, np.where(test.clicked, -logits, logits)).mean()
    return usage.seconds, usage.cpu_seconds, float(loss)


def measure(bench: Bench) -> None:
    files, test = inputs.clicks(bench), bench.folder / "test"
    test_rows = bench.size(click_log.BLOCK_ROWS, quick=10_000)
    click_log.write(test, test_rows, click_log.TEST_SEED)
    runs: dict[str, Callable[[], Outcome]] = {
        f"gradbus, {kind}": partial(gradbus, data, test.with_suffix(data.suffix))
        for kind, data in files.items()
    }
    rows = click_log.make_rows(test_rows, click_log.TEST_SEED)
    for name, solver in SOLVERS.items():
        runs[name] = partial(liblinear, solver, files["LIBSVM"], bench.folder / "peer", rows)

    table = bench.table("Run", "Seconds", "CPU seconds", "Test log loss")
    seconds, losses = {}, {}
    for name, rounds in bench.take_turns(runs, once=["liblinear, dual"]).items():
        seconds[name], cpu_seconds, loss = map(Figure, zip(*rounds, strict=True))
        losses[name] = loss.median
        table.row(name, seconds[name], cpu_seconds.median, f"{loss:.4f}")
    ours, best = losses["gradbus, LIBSVM"], min(losses[name] for name in SOLVERS)
    peer = least(seconds[n] for n in SOLVERS if losses[n] <= max(ours, best) + LOSS_TOLERANCE)
    ratio = peer / seconds["gradbus, LIBSVM"]
    bench.compare("`logistic`, file to model", "liblinear", ratio, at_least=3, chart=True)
    bench.compare("its log loss, less the peer's", "liblinear", ours - best, at_most=LOSS_TOLERANCE)
