"""LINE on BlogCatalog, scored by how well its vectors tell the nodes' labels."""

from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors
from processes import run
from section import Bench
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


def measure(bench: Bench) -> None:
    graph, model = bench.data_set("blogcatalog"), bench.folder / "nodes.bin"
    samples = bench.size(50_000_000, quick=2_000_000)
    train = "gradbus", "train", "line", graph / "edges.txt.gz", "-o", model, "--dim=128"
    table = bench.table(f"Order, {samples:,} samples", "Seconds", "Micro-F1")
    for order in bench.size(list(TARGETS), quick=["both"]):
        usage = run(*train, f"--order={order}", f"--edge-samples={samples}")
        score = micro_f1(model, graph / "labels.txt")
        table.row(order, usage.seconds, score)
        bench.compare(f"micro-F1 of order {order}", "", score, at_least=TARGETS[order])
