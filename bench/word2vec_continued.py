"""Trains word vectors on half of a corpus, continues on the other half, and scores both.

Usage: PATH=build/bin:$PATH python bench/word2vec_continued.py CORPUS.gz TASKS
TASKS is the folder that word_scores.py takes. It exits with 1 unless the continued model has the
words of both halves and scores higher on every task.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from safetensors.numpy import load_file
from word_scores import Scores, score

MIN_COUNT = 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="for gradbus train word2vec")
    given = parser.parse_args()
    with gzip.open(given.corpus, "rb") as corpus:
        lines = corpus.readlines()
    halves = {"first half": lines[: len(lines) // 2], "continued": lines[len(lines) // 2 :]}
    wanted: set[bytes] = set()
    scores: list[Scores] = []
    print("| Model | Words | WordSim-353 | MEN | Analogies |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "words.safetensors"
        for name, half in halves.items():
            text = b"".join(half)
            start = [f"--init-from={model}"] if scores else []
            command = ["gradbus", "train", "word2vec", "-", f"--output={model}", *start]
            command += ["--shards=2", "--workers=2", *given.flags]
            subprocess.run(command, input=text, check=True, stdout=subprocess.DEVNULL)
            wanted |= {word for word, count in Counter(text.split()).items() if count >= MIN_COUNT}
            words = set(load_file(model)["words"].tobytes().split())
            if words != wanted:
                sys.exit(f"{name}: {len(words ^ wanted)} words are missing or unexpected")
            scores.append(score(model, given.tasks))
            cells = [name, str(len(words)), *(f"{each:.3f}" for each in scores[-1])]
            print("|", " | ".join(cells), "|", flush=True)
    return int(any(after <= before for before, after in zip(*scores, strict=True)))


if __name__ == "__main__":
    sys.exit(main())
