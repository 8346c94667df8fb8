"""examples/recommender.py, beside the same model on PyTorch's own embeddings."""

import gzip
import re
import runpy
import sys

import numpy as np
import pytest
from harness import ROOT, shared_data
from ranks import torchrun

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.xdist_group("torch"),
    pytest.mark.filterwarnings("ignore:Sparse invariant checks"),
]

EXAMPLE = str(ROOT / "examples/recommender.py")


@pytest.fixture
def torch():
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(1)
    return torch


def twin_rmse(torch, path, epochs):
    """One process, and no gradbus."""
    example = runpy.run_path(EXAMPLE)
    settings = example["TABLE_SETTINGS"]
    training, held_out = example["read_ratings"](path)
    layers = torch.nn.ModuleList()
    for column in 0, 1:
        count = 1 + max(int(part.tensors[column].max()) for part in (training, held_out))
        weight = settings["init_scale"] * torch.randn(count, example["DIM"])
        layers.append(torch.nn.Embedding.from_pretrained(weight, freeze=False, sparse=True))
    model = example["Recommender"](*layers, training.tensors[2].mean().item())
    optimizers = [
        torch.optim.Adam(model.head.parameters(), lr=example["DENSE_LR"]),
        torch.optim.Adagrad(layers.parameters(), lr=settings["lr"]),
    ]
    for epoch in range(1, epochs + 1):
        example["train_epoch"](model, optimizers, training, epoch)
    return example["rmse"](model, held_out)


def last_rmse(output, epochs):
    return float(re.fullmatch(rf"epoch {epochs}: RMSE (\S+)", output.splitlines()[-1])[1])


def test_it_learns_a_generated_file(torch, tmp_path, monkeypatch, capsys):
    random = np.random.default_rng(1)
    tastes, traits = random.normal(size=(2, 80, 2))
    users, items = random.integers(80, size=(2, 8000))
    ratings = 3 + (tastes[users] * traits[items]).sum(1)
    with gzip.open(path := tmp_path / "ratings.csv.gz", "wt") as file:
        print("user,item,rating", file=file)
        for user, item, rating in zip(users, items, ratings, strict=True):
            print(2**62 + user, item, f"{rating:.2f}", sep=",", file=file)
    monkeypatch.setattr(sys, "argv", ["recommender.py", str(path), "--epochs=20"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert last_rmse(capsys.readouterr().out, 20) < ratings.std() / 3


def test_two_ranks_match_the_twin_though_a_shard_is_killed(torch, new_cluster):
    path, epochs = shared_data("movielens/ratings.csv.gz"), 3
    cluster = new_cluster(shards=2, durable=True).start()
    with torchrun(2, EXAMPLE, path, f"--merger={cluster.endpoint}", f"--epochs={epochs}") as ranks:
        assert ranks.stdout.readline().startswith("epoch 1:")
        cluster.shards[1].kill()
        cluster.shards[1].start()
        output = ranks.stdout.read()
        assert ranks.wait() == 0
    batches = 89  # of 1,024 among the 90,753 ratings to train on
    for name in "users", "items":
        assert cluster.call("count_keys", name=name)["step"] == epochs * batches
    ours, twin = last_rmse(output, epochs), twin_rmse(torch, path, epochs)
    print(f"RMSE {ours:.4f}, twin {twin:.4f}")
    assert twin < 0.88 and abs(ours - twin) <= 0.01
