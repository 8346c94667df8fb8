"""Usage: dlrm.py ROUNDS STEPS LARGEST_TABLE

Trains one DLRM with its 26 tables kept in several ways, which take turns, and prints as JSON the
milliseconds of a step in each round. It runs in an environment of its own, since TorchRec needs one
exact version of PyTorch.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torchrec
from torch import distributed, nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

import gradbus

TABLES, NUMBERS, DIM, BATCH, LR = 26, 13, 64, 2048, 0.02
NAMES = [f"field{number}" for number in range(TABLES)]


class Batch(NamedTuple):
    numbers: Any
    ids: Any  # a row for each table
    clicks: Any


class Tables(NamedTuple):
    look_up: Callable[[Batch, Batch], Sequence[Any]]  # it is also told the next batch
    step: Callable[[], object]


def make_batches(sizes: list[int], count: int) -> list[Batch]:
    """Ids follow Zipf's law, and a click depends on those of two small tables."""
    random = np.random.default_rng(1)
    ids = torch.from_numpy(np.array(sizes)[:, None] ** random.random((count, TABLES, BATCH))).long()
    clicks = ((ids[:, 3] + ids[:, 8]) % 3 == 0).float()
    return list(map(Batch, torch.rand(count, BATCH, NUMBERS), ids - 1, clicks))


def perceptron(*widths: int) -> Any:
    pairs = zip(widths, widths[1:], strict=False)
    return nn.Sequential(*(each for pair in pairs for each in (nn.Linear(*pair), nn.ReLU())))


class Trainer:
    def __init__(self, tables: Tables) -> None:
        torch.manual_seed(1)
        self.tables, self.pairs = tables, torch.triu_indices(TABLES + 1, TABLES + 1, 1)
        self.bottom = perceptron(NUMBERS, 512, 256, DIM)
        self.top = perceptron(DIM + self.pairs.shape[1], 512, 256, 1)[:-1]
        self.dense = torch.optim.Adagrad([*self.bottom.parameters(), *self.top.parameters()], 0.005)
        self.loss = 0.0

    def train(self, batches: list[Batch]) -> float:
        start = time.perf_counter()
        for batch, following in zip(batches, batches[1:], strict=False):
            dense = self.bottom(batch.numbers)
            vectors = torch.stack([dense, *self.tables.look_up(batch, following)], 1)
            products = vectors.bmm(vectors.mT)[:, self.pairs[0], self.pairs[1]]
            logits = self.top(torch.cat([dense, products], 1)).squeeze(1)
            loss = nn.functional.binary_cross_entropy_with_logits(logits, batch.clicks)
            loss.backward()
            self.tables.step()
            self.dense.step()
            self.dense.zero_grad()
            self.loss = loss.item()
        return 1000 * (time.perf_counter() - start) / (len(batches) - 1)


def in_torchrec(sizes: list[int]) -> Tables:
    """Its fastest way: FBGEMM's one kernel for all tables, with the optimizer fused into it."""
    starts = {"weight_init_min": -0.01, "weight_init_max": 0.01}
    configs = [
        torchrec.EmbeddingBagConfig(size, DIM, name, feature_names=[name], **starts)
        for name, size in zip(NAMES, sizes, strict=True)
    ]
    bags = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    _apply_optimizer_in_backward(RowWiseAdagrad, bags.parameters(), {"lr": LR})
    planning = torchrec.distributed.planner
    fused = planning.ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
    planner = planning.EmbeddingShardingPlanner(
        planning.Topology(1, "cpu"), BATCH, constraints=dict.fromkeys(NAMES, fused)
    )
    sharders = torchrec.distributed.model_parallel.get_default_sharders()
    sharded = torchrec.distributed.DistributedModelParallel(
        bags, device=torch.device("cpu"), plan=planner.plan(bags, sharders)
    )
    lengths = torch.ones(TABLES * BATCH, dtype=torch.int64)

    def look_up(batch: Batch, _: Batch) -> Any:
        features = torchrec.KeyedJaggedTensor(NAMES, batch.ids.ravel(), lengths=lengths)
        return sharded(features).wait().values().view(BATCH, TABLES, DIM).unbind(1)

    return Tables(look_up, lambda: None)


def in_gradbus(ps: gradbus.Client, together: bool = False, ahead: bool = False) -> Tables:
    settings: dict[str, Any] = {"optimizer": "rowwise_adagrad", "lr": LR, "init": "uniform"}
    layers = [
        gradbus.torch.Embedding(
            ps.create_table(f"{name}-{together}-{ahead}", DIM, seed=seed, **settings)
        )
        for seed, name in enumerate(NAMES)
    ]

    def look_up(batch: Batch, following: Batch) -> Any:
        if together:
            ids = following.ids if ahead else batch.ids
            gradbus.torch.prefetch(dict(zip(layers, ids, strict=True)))
        return [layer(ids) for layer, ids in zip(layers, batch.ids, strict=True)]

    return Tables(look_up, gradbus.torch.Optimizer(layers, wait=not ahead).step)


def in_no_table() -> Tables:
    vectors = (0.01 * torch.randn(TABLES, BATCH, DIM)).unbind()
    return Tables(lambda *_: [each.detach().requires_grad_() for each in vectors], lambda: None)


def main(rounds: int, steps: int, largest: int) -> None:
    sizes = np.geomspace(4, largest, TABLES).astype(int).tolist()
    batches = make_batches(sizes, (rounds + 1) * steps + 1)
    with tempfile.TemporaryDirectory() as folder, gradbus.local(shards=2) as ps:
        distributed.init_process_group("gloo", f"file://{folder}/ranks", rank=0, world_size=1)
        trainers = {
            "TorchRec": Trainer(in_torchrec(sizes)),
            "gradbus, layer by layer": Trainer(in_gradbus(ps)),
            "gradbus, `prefetch`": Trainer(in_gradbus(ps, together=True)),
            "gradbus, a step ahead": Trainer(in_gradbus(ps, together=True, ahead=True)),
            "the dense layers alone": Trainer(in_no_table()),
        }
        times: dict[str, list[float]] = {name: [] for name in trainers}
        for first in range(0, len(batches) - 1, steps):
            for name, trainer in trainers.items():
                times[name].append(trainer.train(batches[first : first + steps + 1]))
                ps.flush()
        distributed.destroy_process_group()
    # The first round warms up.
    print(json.dumps({name: [times[name][1:], each.loss] for name, each in trainers.items()}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
