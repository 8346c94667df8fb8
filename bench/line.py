"""Trains LINE on BlogCatalog, and scores the vectors by how well they tell the nodes' labels.

Usage: PATH=build/bin:$PATH python bench/line.py FOLDER
FOLDER has edges.txt.gz and labels.txt. It exits with 1 if a figure misses its target.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

TARGETS = {"1": 0.38, "2": 0.375, "both": 0.38}
SPLITS = 3


def micro_f1(model: Path, labels: Path) -> float:
    """Learns from half of the nodes, and gives each other node as many labels as it really has."""
    vectors = KeyedVectors.load_word2vec_format(model, binary=True)
    rows = [line.split() for line in labels.read_text().splitlines()]
    features = np.array([vectors.get_vector(row[0], norm=True) for row in rows])
    truth = MultiLabelBinarizer().fit_transform([row[1:] for row in rows])
    scores = []
    for seed in range(SPLITS):
        known, asked = np.array_split(np.random.default_rng(seed).permutation(len(rows)), 2)
        classifier = OneVsRestClassifier(LogisticRegression(solver="liblinear"))
        classifier.fit(features[known], truth[known])
        ranks = (-classifier.decision_function(features[asked])).argsort(axis=1).argsort(axis=1)
        chosen = ranks < truth[asked].sum(axis=1, keepdims=True)
        scores.append(f1_score(truth[asked], chosen, average="micro"))
    return float(np.mean(scores))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, default=50_000_000)
    parser.add_argument("--orders", nargs="+", choices=TARGETS, default=list(TARGETS))
    given = parser.parse_args()
    missed = False
    print("| Order | Seconds | Million samples a second | Micro-F1 | Target |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "nodes.bin"
        for order in given.orders:
            command = ["gradbus", "train", "line", given.folder / "edges.txt.gz", "-o", model]
            command += [f"--order={order}", f"--edge-samples={given.samples}", "--dim=128"]
            start = time.perf_counter()
            subprocess.run(
                [*command, "--shards=2", "--workers=2"], check=True, stdout=subprocess.DEVNULL
            )
            seconds = time.perf_counter() - start
            score = micro_f1(model, given.folder / "labels.txt")
            missed |= score < TARGETS[order]
            print(
                f"| {order} | {seconds:.1f} | {given.samples / seconds / 1e6:.2f} | {score:.3f} "
                f"| {TARGETS[order]} |",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
