"""A model file of every kind, from generated data, and its answers as NumPy works them out."""

import csv
import json
import math
import random
import re
import unicodedata

import numpy as np
import pytest
from harness import ROOT
from safetensors import safe_open
from safetensors.numpy import load_file

# The first is the input, and the second its sequel for --init-from.
TEXTS, GRAPHS, TABLES = (
    ("text.txt", "more.txt"),
    ("edges.txt", "more.edges"),
    ("rows.csv", "more.csv"),
)
VECTORS = ["--dim=6", "--negative=2"]
KINDS = {
    "word2vec": (TEXTS, [*VECTORS, "--min-count=1", "--subsample=0", "--window=2", "--epochs=1"]),
    "line": (GRAPHS, [*VECTORS, "--order=both", "--edge-samples=2000"]),
    "mlp": (TABLES, ["--label=sold", "--hidden=4", "--epochs=20", "--lr=0.1"]),
    "logistic": (TABLES, ["--label=sold", "--epochs=3", "--lr=0.1", "--l2=1"]),
    "fm": (TABLES, ["--label=sold", "--epochs=3", "--lr=0.1", "--l2=1", "--dim=2"]),
}


def write_inputs(folder):
    """A sequel lacks some of the words, nodes and categories, and has new ones."""
    draw = random.Random(1)
    for part, (first, colours) in enumerate([(0, ["red", "grün", "blue"]), (6, ["blue", "pink"])]):
        words = [f"wört{number}" for number in range(first, first + 12)]
        lines = [" ".join(draw.sample(words, 6)) for _ in range(20)]
        (folder / TEXTS[part]).write_text("\n".join(lines) + "\n")
        edges = [
            f"{a} {b}\n" for a, b in zip(words * 2, words[1:] + words[4:] + words[:5], strict=True)
        ]
        (folder / GRAPHS[part]).write_text("".join(edges))
        rows = ["price,colour,sold\n"]
        for row in range(40):
            price, colour = round(draw.uniform(1, 9), 2), draw.choice(colours)
            sold = price + 3 * (colour == "blue") + draw.gauss(0, 1) > 6
            rows.append(f"{price if row % 8 else ''},{colour},{'yes' if sold else 'no'}\n")
        (folder / TABLES[part]).write_text("".join(rows))


def words_of(tensors):
    return tensors["words"].tobytes().decode().split("\n")[:-1]


def neighbours(path):
    tensors = load_file(path)
    vectors = tensors["vectors"].astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    word, *others = words_of(tensors)
    return {"word": word, "cosines": dict(zip(others, vectors[1:] @ vectors[0], strict=True))}


def example_in(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs/reference" / page).read_text(), re.S)[1]


def network_probabilities(path, rows):
    """With the inputs that the manual's example encodes."""
    with safe_open(path, "numpy") as file:
        model = json.loads(file.metadata()["model"])
    assert model["activations"] == ["relu", "softmax"] and model["classes"] == ["no", "yes"]
    example = {"model": model, "math": math, "unicodedata": unicodedata}
    exec(re.search(r"def scaled.*(?=\nwith open)", example_in("networks.md"), re.S)[0], example)
    encode = example["encode"]

    def layer(index, x):
        return x @ tensors[f"layers.{index}.weight"].T + tensors[f"layers.{index}.bias"]

    tensors = load_file(path)
    logits = layer(1, layer(0, np.array([list(encode(row)) for row in rows], float)).clip(min=0))
    return 1 / (1 + np.exp(logits[:, 0] - logits[:, 1]))


def click_probabilities(path, rows):
    """By the manual's example."""
    example = {}
    exec(example_in("clicks.md").replace('"model.safetensors"', repr(str(path))), example)
    return np.array([example["predict"](row) for row in rows])


def answers(kind, path):
    if KINDS[kind][0] != TABLES:
        return neighbours(path)
    with open(path.with_name(TABLES[0]), newline="") as file:
        rows = list(csv.DictReader(file))
    yes = (network_probabilities if kind == "mlp" else click_probabilities)(path, rows)
    of_truth = np.where([row["sold"] == "yes" for row in rows], yes, 1 - yes)
    return {"probabilities": yes.tolist(), "logloss": -np.log(of_truth).mean()}


def train(cli, folder, kind, *flags):
    """Returns what the file must answer."""
    (data, _), settings = KINDS[kind]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        cli(f"train {kind}", data, "-o", f"{kind}.safetensors", "--seed=1", *settings, *flags)
    return answers(kind, folder / f"{kind}.safetensors")
