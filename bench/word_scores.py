"""Scores a file of word vectors on the three usual tasks, which docs/benchmarks.md names."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

ANALOGY_WORDS = 30_000
TASKS = "WordSim-353", "MEN", "Analogies"


class Scores(NamedTuple):
    wordsim: float
    men: float
    analogies: float


def evaluate(key: str, *arguments: Path | str) -> float:
    return float(json.loads(subprocess.check_output(["gradbus", "eval", *arguments]))[key])


def score(path: Path, folder: Path) -> Scores:
    analogies = folder / "questions-words.txt.gz"
    return Scores(
        evaluate("spearman", path, folder / "wordsim353.tsv"),
        evaluate("spearman", path, folder / "EN-MEN-TR-3k.txt"),
        evaluate("accuracy", path, analogies, f"--vocabulary={ANALOGY_WORDS}"),
    )
