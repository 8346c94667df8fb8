"""Scores a file of word vectors on the three usual tasks.

Usage: word_scores.py VECTORS.bin FOLDER, where FOLDER has wordsim353.tsv, EN-MEN-TR-3k.txt and
questions-words.txt.gz.
"""

import gzip
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gensim.models import KeyedVectors

ANALOGY_WORDS = 30_000


class Scores(NamedTuple):
    wordsim: float
    men: float
    analogies: float


def analogy_accuracy(vectors: KeyedVectors, questions: Path) -> float:
    """What gensim's evaluate_word_analogies gives for lower-case words, but much faster."""
    index = {word: i for i, word in enumerate(vectors.index_to_key[:ANALOGY_WORDS])}
    with gzip.open(questions, "rt") as lines:
        asked = [line.lower().split() for line in lines if not line.startswith(":")]
    known = np.array([[index[w] for w in words] for words in asked if index.keys() >= set(words)])
    unit = vectors.get_normed_vectors()[:ANALOGY_WORDS]
    right = 0
    for batch in np.array_split(known, len(known) // 500 + 1):
        nearness = (unit[batch[:, 1]] + unit[batch[:, 2]] - unit[batch[:, 0]]) @ unit.T
        np.put_along_axis(nearness, batch[:, :3], -np.inf, axis=1)
        right += int((nearness.argmax(axis=1) == batch[:, 3]).sum())
    return right / len(known)


def score(path: Path, folder: Path) -> Scores:
    vectors = KeyedVectors.load_word2vec_format(path, binary=True)
    wordsim, men = (
        float(vectors.evaluate_word_pairs(folder / name)[1].statistic)
        for name in ("wordsim353.tsv", "EN-MEN-TR-3k.txt")
    )
    return Scores(wordsim, men, analogy_accuracy(vectors, folder / "questions-words.txt.gz"))


if __name__ == "__main__":
    print(
        "WordSim-353 {:.3f}  MEN {:.3f}  analogies {:.3f}".format(*score(*map(Path, sys.argv[1:3])))
    )
