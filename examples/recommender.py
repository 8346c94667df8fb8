"""Learns to predict ratings, with the users' and items' vectors in gradbus tables.

    python examples/recommender.py ratings.csv
    torchrun --nproc-per-node 2 examples/recommender.py ratings.csv --merger tcp://host:7700

The file is CSV, perhaps gzipped: a header, then a user id, an item id and a rating on each line.
A tenth of the ratings is held out, and the RMSE on them is printed after every epoch.
"""

import argparse
import os
from contextlib import ExitStack

import numpy as np
import torch
from torch import distributed, nn
from torch.utils.data import TensorDataset

import gradbus

DIM = 16
TABLE_SETTINGS = {"optimizer": "adagrad", "lr": 0.05, "init": "normal", "init_scale": 0.01}
DENSE_LR = 0.001
PENALTY = 0.1
BATCH = 1024


class Recommender(nn.Module):
    """Matrix factorisation. The first value of a vector is its user's or item's bias."""

    def __init__(self, users, items, mean_rating):
        super().__init__()
        self.users, self.items = users, items
        self.head = nn.Linear(DIM - 1, 1)
        nn.init.ones_(self.head.weight)
        nn.init.constant_(self.head.bias, mean_rating)

    def forward(self, user_ids, item_ids):
        """The predicted ratings, and the squared lengths of the vectors behind each."""
        user, item = self.users(user_ids), self.items(item_ids)
        predicted = user[:, 0] + item[:, 0] + self.head(user[:, 1:] * item[:, 1:]).squeeze(1)
        return predicted, (user.square() + item.square()).sum(1)


def read_ratings(path):
    """The training part and the held-out part."""
    columns = np.dtype([("user", np.int64), ("item", np.int64), ("rating", np.float32)])
    rows = np.loadtxt(path, columns, delimiter=",", skiprows=1, usecols=(0, 1, 2), ndmin=1)
    rows = np.random.default_rng(0).permutation(rows)
    held_out, training = np.split(rows, [len(rows) // 10])
    return [
        TensorDataset(*(torch.from_numpy(part[name].copy()) for name in columns.names))
        for part in (training, held_out)
    ]


def train_epoch(model, optimizers, ratings, epoch, rank=0, ranks=1):
    """All ranks shuffle alike, and each takes an equal share of every batch."""
    model.train()
    order = torch.randperm(len(ratings), generator=torch.Generator().manual_seed(epoch))
    shares = order[: len(order) - len(order) % ranks][rank::ranks]
    for batch in shares.split(BATCH // ranks):
        users, items, wanted = ratings[batch]
        predicted, lengths = model(users, items)
        ((predicted - wanted).square() + PENALTY * lengths).mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


@torch.no_grad()
def rmse(model, ratings):
    model.eval()
    users, items, wanted = ratings.tensors
    return (model(users, items)[0] - wanted).square().mean().sqrt().item()


def open_cluster(endpoint, rank, ranks):
    """Without an endpoint, rank 0 starts a cluster for the ranks on this machine."""
    own = gradbus.local() if not endpoint and rank == 0 else None
    shared = [own.endpoint if own else endpoint]
    if ranks > 1:
        distributed.broadcast_object_list(shared)
    return own or gradbus.connect(shared[0])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("ratings")
    parser.add_argument("--merger", help="a cluster to use, and to leave the tables in")
    parser.add_argument("--epochs", type=int, default=6)
    options = parser.parse_args()
    training, held_out = read_ratings(options.ratings)
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))

    with ExitStack() as stack:
        if ranks > 1:
            distributed.init_process_group("gloo")
            stack.callback(distributed.destroy_process_group)
        ps = stack.enter_context(open_cluster(options.merger, rank, ranks))
        layers = [
            gradbus.torch.Embedding(
                ps.create_table(name, DIM, seed=seed, exist_ok=True, **TABLE_SETTINGS)
            )
            for seed, name in enumerate(["users", "items"])
        ]
        model = Recommender(*layers, training.tensors[2].mean().item())
        optimizers = [
            torch.optim.Adam(model.parameters(), lr=DENSE_LR),
            gradbus.torch.Optimizer(model),
        ]
        parallel = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
        for epoch in range(1, options.epochs + 1):
            train_epoch(parallel, optimizers, training, epoch, rank, ranks)
            if rank == 0:
                print(f"epoch {epoch}: RMSE {rmse(model, held_out):.4f}", flush=True)


if __name__ == "__main__":
    main()
