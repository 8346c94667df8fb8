"""Scores a file of word vectors on the three usual tasks.

Usage: word_scores.py VECTORS FOLDER, where FOLDER has wordsim353.tsv, EN-MEN-TR-3k.txt and
questions-words.txt.gz. It needs gradbus on PATH.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ANALOGY_WORDS = 30_000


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


if __name__ == "__main__":
    print(
        "WordSim-353 {:.3f}  MEN {:.3f}  analogies {:.3f}".format(*score(*map(Path, sys.argv[1:3])))
    )
