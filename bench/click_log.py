"""A made-up click log, whose best model is known to be logistic."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The number of values that each field has, from a device's type to a user's id.
FIELDS = [3, 5, 7, 10, 24, 30, 50, 100, 200, 300, 500]
FIELDS += [1000, 3000, 10_000, 30_000] * 2 + [100_000, 1_000_000]
STARTS = np.cumsum([1, *FIELDS[:-1]])
BLOCK_ROWS = 100_000
TEST_SEED, FIRST_TRAINING_SEED = 1, 2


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


def write_vw(path: Path, count: int, first_seed: int) -> None:
    """The rows of `write`, for Vowpal Wabbit."""
    line = "%d |" + " %d" * len(FIELDS) + "\n"
    with path.open("w") as file:
        for seed, done in enumerate(range(0, count, BLOCK_ROWS), first_seed):
            rows = make_rows(min(BLOCK_ROWS, count - done), seed)
            numbers = np.column_stack([2 * rows.clicked - 1, rows.features]).ravel().tolist()
            file.write(line * len(rows.clicked) % tuple(numbers))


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
