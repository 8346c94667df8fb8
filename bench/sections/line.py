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
LAYOUTS = (1, "rows"), (16, "rows"), (64, "rows"), (2, "columns")
JUDGED_WORKERS = 16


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
    header = (
        f"Order, {samples:,} samples",
        "Workers",
        "Method",
        "Seconds",
        "CPU seconds",
        "Micro-F1",
    )
    table = bench.table(*header)
    for order in bench.size(list(TARGETS), quick=["both"]):
        scores = {}
        for workers, method in LAYOUTS[: bench.size(4 if order == "2" else 3, quick=2)]:
            flags = f"--order={order}", f"--workers={workers}", f"--method={method}"
            usage = run(*train, *flags, f"--edge-samples={samples}")
            scores[workers] = micro_f1(model, graph / "labels.txt")
            table.row(order, workers, method, usage.seconds, usage.cpu_seconds, scores[workers])
        work = f"micro-F1 of order {order}"
        bench.compare(work, "", scores[1], at_least=TARGETS[order])
        lag = scores[1] - scores[JUDGED_WORKERS]
        bench.compare(f"lag in {work}, {JUDGED_WORKERS} workers", "one worker", lag, at_most=0.01)
