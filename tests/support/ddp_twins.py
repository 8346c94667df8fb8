"""Usage: torchrun ddp_twins.py ENDPOINT

Trains pairs of models under DDP, one on tables and one on torch.nn.Embedding, and prints a line of
JSON for each pair, with their largest difference and the largest between ranks.
"""

import copy
import itertools
import json
import sys
from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace

import torch
from torch import distributed, nn

import gradbus

IDS, DIM, STEPS = 40, 4, 12
RULES = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad, "adam": torch.optim.SparseAdam}
distributed.init_process_group("gloo", timeout=timedelta(seconds=120))
rank, world = distributed.get_rank(), distributed.get_world_size()
ps = gradbus.connect(sys.argv[1])
names = (f"table{number}" for number in itertools.count())


class Model(nn.Module):
    def __init__(self, layers):
        super().__init__()
        torch.manual_seed(1)
        self.layers, self.head = nn.ModuleList(layers), nn.Linear(DIM, 1)

    def forward(self, ids, both=True, wrap=dict):
        vectors = self.layers[0](ids[0])
        return wrap(scores=self.head(vectors * self.layers[1](ids[1]) if both else vectors))


def train(model, optimizers, parameters, steps, how):
    scaler = torch.amp.GradScaler("cpu", init_scale=1024, enabled="scaler" in how)
    parallel = nn.parallel.DistributedDataParallel(model, find_unused_parameters="unused" in how)

    def loss(step, part):
        ids = torch.randint(IDS, (2, 6), generator=torch.manual_seed(step * 100 + rank * 2 + part))
        call = parallel.forward if "forward" in how else parallel
        if "object" in how:
            scores = call(ids, wrap=SimpleNamespace).scores
        else:
            scores = call(ids, "unused" not in how or (step + rank) % 4 == 0)["scores"]
        overflows = "scaler" in how and (step, rank) == (3, 1)
        return scaler.scale((scores - 1).square().mean() * (torch.inf if overflows else 1))

    with parallel.join() if "uneven" in how else nullcontext():
        for step in steps[: len(steps) - 3 * (world - 1 - rank)] if "uneven" in how else steps:
            if "accumulate" in how:
                with parallel.no_sync():
                    loss(step, 1).backward()
            loss(step, 0).backward()
            if "clip" in how:
                for optimizer in optimizers:
                    scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(parameters, 0.3)
            for optimizer in optimizers:
                scaler.step(optimizer)
            scaler.update()
            model.zero_grad()


def ours(rule, how):
    settings = {"dim": DIM, "optimizer": rule, "lr": 0.1, "init_scale": 0.5, "exist_ok": True}
    model = Model(
        gradbus.torch.Embedding(ps.create_table(next(names), seed=seed, **settings))
        for seed in range(2)
    )
    if "copies" in how:
        model = copy.deepcopy(model)
    sparse = gradbus.torch.Optimizer(model, scale=1 / world if "scale" in how else None)
    return model, [torch.optim.SGD(model.parameters(), 0.1), sparse]


def flat(model, rows):
    return torch.cat([each.detach().ravel() for each in (*rows, *model.head.parameters())])


def rows_of(model):
    return [torch.from_numpy(layer.table.pull(range(IDS))) for layer in model.layers]


def compare(rule, *how):
    model, optimizers = ours(rule, how)
    twin = Model(
        nn.Embedding.from_pretrained(rows, freeze=False, sparse=rule == "adam")
        for rows in rows_of(model)
    )
    its = [torch.optim.SGD(twin.head.parameters(), 0.1), RULES[rule](twin.layers.parameters(), 0.1)]
    train(twin, its, list(twin.parameters()), range(STEPS), how)

    steps = range(STEPS)
    if "resume" in how:
        train(model, optimizers, None, steps[:5], how)
        saved = [each.state_dict() for each in (model, *optimizers)]
        (model, optimizers), steps = ours(rule, how), steps[5:]
        for each, state in zip((model, *optimizers), saved, strict=True):
            each.load_state_dict(state)
    train(model, optimizers, [*model.parameters(), *optimizers[1].parameters()], steps, how)

    got = flat(model, rows_of(model))
    distributed.all_gather(everyone := [torch.empty_like(got) for _ in range(world)], got)
    # Of uneven ranks, only the last has taken every step.
    if rank == world - 1:
        expected = flat(twin, [layer.weight for layer in twin.layers])
        gaps = {"twin": got - expected, "ranks": torch.stack(everyone) - got}
        line = {name: gap.abs().max().item() for name, gap in gaps.items()}
        print(json.dumps({"case": " ".join([rule, *how]), **line}), flush=True)


def refusal():
    model, optimizers = ours("sgd", ())
    parallel = nn.parallel.DistributedDataParallel(model)
    (parallel(torch.ones(2, 1, dtype=int))["scores"] * (torch.inf if rank else 1)).backward()
    try:
        optimizers[1].step()
    except gradbus.InvalidArgument as error:
        if rank == world - 1:
            print(json.dumps({"case": "refusal", "error": str(error)}), flush=True)


for rule in RULES:
    compare(rule)
compare("adam", "resume")
compare("adam", "copies")
compare("adagrad", "accumulate")
compare("sgd", "clip")
compare("sgd", "scaler")
compare("sgd", "scaler", "clip")
compare("sgd", "scale", "clip")
compare("sgd", "unused")
compare("sgd", "uneven")
compare("sgd", "forward")
compare("sgd", "object", "accumulate")
refusal()
ps.close()
distributed.destroy_process_group()
