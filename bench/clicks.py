"""Times logistic regression from file to model beside liblinear, and parsing beside `wc -w`.

Usage: PATH=build/bin:$PATH python bench/clicks.py [--rows N]
It makes up a click log, and needs liblinear-tools. It exits with 1 if a figure misses its target.
"""

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The number of values that each field has, from a device's type to a user's id.
FIELDS = [
    3,
    5,
    7,
    10,
    24,
    30,
    50,
    100,
    200,
    300,
    500,
    *[1000, 3000, 10_000, 30_000] * 2,
    10**5,
    10**6,
]
STARTS = np.cumsum([1, *FIELDS[:-1]])
TEST_ROWS = 100_000
BLOCK_ROWS = 100_000
LOSS_TOLERANCE = 0.001

# With its default tolerance, and the C that matches the spread of the true weights.
LIBLINEAR = {"liblinear, Newton": ["-s", "0"], "liblinear, dual": ["-s", "7"]}
LIBLINEAR_FLAGS = ["-q", "-B", "1", "-c", "0.1"]


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float


class Rows(NamedTuple):
    clicked: NDArray[np.bool_]
    features: NDArray[np.int64]


def make_rows(count: int, seed: int) -> Rows:
    """Values follow Zipf's law, and clicks a logistic model whose weights are always the same."""
    weights = np.random.default_rng(0).normal(0, 0.3, sum(FIELDS) + 1)
    random = np.random.default_rng(seed)
    ranks = (np.add(FIELDS, 1) ** random.random((count, len(FIELDS)))).astype(np.int64) - 1
    features = STARTS + ranks
    logits = weights[features].sum(axis=1) - 1.5
    return Rows(random.logistic(size=count) < logits, features)


def write(stem: Path, count: int, first_seed: int) -> None:
    """The same rows as LIBSVM, and as a log with ids in hexadecimal."""
    svm_line = "%d" + " %d:1" * len(FIELDS) + "\n"
    csv_line = "%d" + ",%08x" * len(FIELDS) + "\n"
    with stem.with_suffix(".svm").open("w") as svm, stem.with_suffix(".csv").open("w") as csv:
        print("click", *(f"field{i}" for i in range(len(FIELDS))), sep=",", file=csv)
        for seed, done in enumerate(range(0, count, BLOCK_ROWS), first_seed):
            rows = make_rows(min(BLOCK_ROWS, count - done), seed)
            ids = rows.features * 2654435761 % 2**32
            for file, line, cells in [(svm, svm_line, rows.features), (csv, csv_line, ids)]:
                numbers = np.column_stack([rows.clicked, cells]).ravel().tolist()
                file.write(line * len(cells) % tuple(numbers))


def run(*command: object) -> tuple[Timing, str]:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = time.perf_counter(), cpu()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"failed: {command}\n{done.stderr}")
    return Timing(time.perf_counter() - start[0], cpu() - start[1]), done.stdout


def liblinear_loss(model: Path) -> float:
    head, numbers = model.read_text().split("\nw\n")
    weights = np.array(numbers.split(), dtype=float) * (1 if "label 1 " in head else -1)
    by_index = np.zeros(sum(FIELDS) + 1)
    by_index[1 : len(weights)] = weights[:-1]
    rows = make_rows(TEST_ROWS, 1)
    logits = by_index[rows.features].sum(axis=1) + weights[-1]
    return float(np.logaddexp(0, np.where(rows.clicked, -logits, logits)).mean())


def report(name: str, timings: list[Timing], loss: float | None = None) -> float:
    seconds, cpu_seconds = map(statistics.median, zip(*timings, strict=True))
    shown = "" if loss is None else f"{loss:.4f}"
    print(f"| {name} | {seconds:.2f} | {cpu_seconds:.2f} | {shown} |", flush=True)
    return float(seconds)


def compare(folder: Path, repeats: int) -> list[tuple[str, float, float]]:
    """Each figure, with the least that it should be."""
    print("| Run | Seconds | CPU seconds | Test log loss |\n|---|---|---|---|")
    model = folder / "model.safetensors"
    figures, ours = [], {}
    for kind, suffix in [("LIBSVM", "svm"), ("CSV", "csv")]:
        data = folder / f"train.{suffix}"
        trains, reads, counts = [], [], []
        for _ in range(repeats):
            trains.append(run("gradbus", "train", "logistic", data, "-o", model)[0])
            reads.append(run(READER, data)[0])
            counts.append(run("wc", "-w", data)[0])
        loss = json.loads(run("gradbus", "eval", model, folder / f"test.{suffix}")[1])["logloss"]
        ours[kind] = report(f"gradbus, {kind}", trains, loss), loss
        ratio = report(f"wc -w, {kind}", counts) / report(f"parsing, {kind}", reads)
        figures.append((f"parsing {kind}, over wc -w", ratio, 1.0))

    peers = []
    for name, solver in LIBLINEAR.items():
        saved = folder / "liblinear.model"
        command = ["liblinear-train", *solver, *LIBLINEAR_FLAGS, folder / "train.svm", saved]
        timings = [run(*command)[0] for _ in range(repeats)]
        loss = liblinear_loss(saved)
        peers.append((report(name, timings, loss), loss))
    seconds, loss = ours["LIBSVM"]
    best_loss = min(loss for _, loss in peers)
    as_good = [
        seconds for seconds, theirs in peers if theirs <= max(loss, best_loss) + LOSS_TOLERANCE
    ]
    return [
        ("speed over liblinear's faster solver of equal loss", min(as_good) / seconds, 3),
        (
            f"its best log loss plus {LOSS_TOLERANCE}, over ours",
            (best_loss + LOSS_TOLERANCE) / loss,
            1,
        ),
        *figures,
    ]


READER = Path(shutil.which("gradbus") or "").parent.parent / "bench" / "click_reader"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write(Path(name) / "test", TEST_ROWS, 1)
        write(Path(name) / "train", given.rows, 2)
        figures = compare(Path(name), given.repeats)
    print("\n| Ratio | Measured | Target |\n|---|---|---|")
    for what, value, least in figures:
        print(f"| {what} | {value:.3f} | {least} |")
    return int(any(value < least for _, value, least in figures))


if __name__ == "__main__":
    sys.exit(main())
