"""gradbus.torch beside PyTorch's own layers and optimizers."""

import copy
import gc
import itertools
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import psutil
import pytest
from doc_examples import program_in, promised_by
from harness import wait_for

import gradbus

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.xdist_group("torch"),
    pytest.mark.filterwarnings("ignore:Sparse invariant checks"),
]

IDS, DIM = 30, 4
names = (f"table{number}" for number in itertools.count())
torch = nn = None


@pytest.fixture(scope="module")
def ps():
    """Also imports PyTorch, which collecting the tests must not."""
    global torch, nn
    import torch
    from torch import nn

    torch.set_num_threads(1)
    with gradbus.local(shards=3) as client:
        yield client


@pytest.fixture
def new(ps):
    torch.manual_seed(1)

    def create(optimizer="sgd", lr=0.1, **settings):
        return ps.create_table(next(names), DIM, optimizer, lr, **{"init_scale": 0.5, **settings})

    return create


def rows(table):
    return torch.from_numpy(table.pull(range(IDS)))


def native(table, kind=None, **options):
    """PyTorch's layer, with the table's values."""
    weight = rows(table)
    if options.get("padding_idx") is not None:
        weight[options["padding_idx"]] = 0
    return (kind or nn.Embedding).from_pretrained(weight, freeze=False, **options)


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=1e-5)


def ids(*shape):
    return torch.randint(IDS, shape)


def pushes(ps, table):
    return ps._connection.ask("count_keys", name=table.name)["step"]


@pytest.mark.parametrize("rule", ["sgd", "adagrad", "adam"])
def test_a_model_follows_its_twin(ps, new, rule):
    """Each step has two backward passes, and each of those two calls of the layer."""
    table = new(rule, 0.05)
    layers = gradbus.torch.Embedding(table), native(table, sparse=True)
    heads = [head := nn.Linear(DIM, 1), copy.deepcopy(head)]
    reference = {"sgd": "SGD", "adagrad": "Adagrad", "adam": "SparseAdam"}[rule]
    sparse = [
        gradbus.torch.Optimizer([layers[0]]),
        getattr(torch.optim, reference)(layers[1].parameters(), lr=0.05),
    ]
    optimizers = sparse + [torch.optim.SGD(head.parameters(), lr=0.05) for head in heads]
    schedulers = [torch.optim.lr_scheduler.StepLR(each, 30, 0.5) for each in sparse]
    for _ in range(100):
        for _ in range(2):
            left, right, wanted = ids(6, 2), ids(6, 2), torch.randn(6, 2, 1)
            for layer, head in zip(layers, heads, strict=True):
                (head(layer(left) * layer(right).tanh_()) - wanted).square().mean().backward()
        for each in optimizers:
            each.step()
            each.zero_grad()
        for each in schedulers:
            each.step()
    assert_close(rows(table), layers[1].weight)
    assert_close(heads[0].weight, heads[1].weight)
    assert pushes(ps, table) == 100


@pytest.mark.parametrize("padding_idx", [None, 3])
@pytest.mark.parametrize("form", ["offsets", "last offset", "2-D"])
@pytest.mark.parametrize("mode", ["sum", "weighted", "mean", "max"])
def test_a_bag_follows_its_twin(new, mode, form, padding_idx):
    table = new("adagrad", initial_accumulator_value=0.1)
    options = {
        "mode": "sum" if mode == "weighted" else mode,
        "include_last_offset": form == "last offset",
        "padding_idx": padding_idx,
    }
    ours, twin = (
        gradbus.torch.EmbeddingBag(table, **options),
        native(table, nn.EmbeddingBag, **options),
    )
    optimizers = [
        gradbus.torch.Optimizer(ours),
        torch.optim.Adagrad(twin.parameters(), lr=0.1, initial_accumulator_value=0.1),
    ]
    offsets = {"offsets": [0, 1, 1, 7], "last offset": [0, 1, 1, 7, 12], "2-D": None}[form]
    for _ in range(6):
        batch, wanted = ids(12) if offsets else ids(4, 3), torch.randn(4, DIM)
        batch[0] = 3
        weights, results = torch.rand(batch.shape), []
        for bag, optimizer in zip((ours, twin), optimizers, strict=True):
            own = weights.clone().requires_grad_() if mode == "weighted" else None
            output = bag(batch, offsets and torch.tensor(offsets), per_sample_weights=own)
            optimizer.zero_grad()
            (output - wanted).square().sum().backward()
            optimizer.step()
            results.append([output] if own is None else [output, own.grad])
        assert_close(*results)
    assert table.pull(3, return_found=True)[1] == (padding_idx is None)
    keys = [key for key in range(IDS) if key != padding_idx]
    assert_close(rows(table)[keys], twin.weight[keys])


def test_padding_reads_as_zeros_and_is_no_key(new):
    table = new()
    layer = gradbus.torch.Embedding(table, padding_idx=-1)
    optimizer = gradbus.torch.Optimizer(layer)
    for batch in [[-1, -1]], [[2**62, -1], [-2, 0]], [[]]:
        batch = torch.tensor(batch, dtype=torch.int64)
        output = layer(batch)
        assert_close(output, torch.from_numpy(table.pull(batch)) * (batch != -1)[..., None])
        output.sum().backward()
        optimizer.step()
    assert {key for keys, _ in table.scan() for key in keys} == {0, 2**62, 2**64 - 2}


def test_only_training_creates_keys(new):
    table = new()
    table.set(1, 0)
    layer = gradbus.torch.Embedding(table)
    optimizer, batch = gradbus.torch.Optimizer(layer), torch.tensor([1, 2], dtype=torch.int32)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert not layer(batch).requires_grad
    assert not layer.requires_grad_(False)(batch).requires_grad
    layer.requires_grad_().eval()(batch).sum().backward()
    optimizer.step()
    assert len(table) == 1 and table.pull(1) == pytest.approx(-0.1)
    layer.train()(batch).sum().backward()
    optimizer.step()
    assert len(table) == 2


def test_a_gradient_is_sent_once_or_dropped(ps, new):
    table = new(lr=1, init="zeros")
    model = nn.ModuleList([gradbus.torch.Embedding(table), gradbus.torch.Embedding(table)])
    optimizer, batch = gradbus.torch.Optimizer(model, scale=0.5), torch.tensor([1])

    def backward():
        sum(layer(batch) for layer in model).sum().backward()

    backward()
    optimizer.zero_grad(set_to_none=False)
    optimizer.step()
    assert len(table) == 0
    optimizer.step(backward)
    optimizer.step()
    assert table.pull(1).tolist() == [-1] * DIM and pushes(ps, table) == 1


def test_a_prefetch_misses_at_most_one_step(new):
    layer = gradbus.torch.Embedding(new(lr=1, init="zeros"))
    optimizer = gradbus.torch.Optimizer(layer, wait=False)
    batch, later = torch.tensor([1, 2]), torch.tensor([2, 1])

    def step():
        (-layer(batch)).sum().backward()
        optimizer.step()

    layer.prefetch(later)
    step()
    assert [layer(later).mean(), layer(later).mean()] == [0, 1]
    layer.prefetch(later)
    step()
    step()
    assert layer(later).mean() == 3
    layer.prefetch(later)
    later[0] = 9
    assert layer(later)[:, 0].tolist() == [0, 3]


@pytest.mark.parametrize("clip", [False, True])
def test_loss_scaling_and_clipping(new, clip):
    table = new()
    ours, twin = gradbus.torch.Embedding(table), native(table)
    optimizers = gradbus.torch.Optimizer(ours), torch.optim.SGD(twin.parameters(), lr=0.1)
    batches = ids(6, 2, 20)
    for layer, optimizer in zip((ours, twin), optimizers, strict=True):
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        for step, (left, right) in enumerate(batches):
            loss = (layer(left) * layer(right)).sum() * (np.inf if step == 2 else 1)
            scaler.scale(loss).backward()
            if clip:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_((optimizer if layer is ours else layer).parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
            twin.zero_grad()
        assert scaler.get_scale() == 512
    assert_close(rows(table), twin.weight)


def test_layers_that_share_a_table_are_clipped_as_tied_weights(new):
    twin = native(table := new())
    layers = [gradbus.torch.Embedding(table) for _ in range(3)]
    optimizers = gradbus.torch.Optimizer(layers), torch.optim.SGD(twin.parameters(), lr=0.1)
    left, right = ids(2, 40)
    (layers[1](left) * layers[2](right)).sum().backward()
    (twin(left) * twin(right)).sum().backward()
    norms = [nn.utils.clip_grad_norm_(each.parameters(), 1) for each in (optimizers[0], twin)]
    assert_close(*norms)
    for optimizer in optimizers:
        optimizer.step()
    assert_close(rows(table), twin.weight)


def test_a_gradient_adds_up_across_an_evaluation(new):
    layer = gradbus.torch.Embedding(table := new(lr=1, init="zeros"))
    for _ in range(2):
        layer(torch.tensor(3)).sum().backward()
        with torch.inference_mode():
            assert len(list(layer.parameters())) == 1
    gradbus.torch.Optimizer(layer).step()
    assert table.pull(3).tolist() == [-2] * DIM


def test_a_state_whose_keys_were_rounded_changes_nothing(new):
    layer = gradbus.torch.Embedding(table := new())
    table.set(2049, 1)
    with pytest.raises(gradbus.InvalidArgument, match="keys are torch.float16"):
        layer.load_state_dict({name: each.half() for name, each in layer.state_dict().items()})
    assert layer.state_dict()["keys"].tolist() == [2049]


def test_a_subclass_is_not_converted_without_its_forward(new):
    class Scaled(gradbus.torch.Embedding):
        def forward(self, input):
            return super().forward(input) * 2

    with pytest.raises(gradbus.InvalidArgument, match="Scaled has its own forward"):
        gradbus.torch.to_torch(nn.Sequential(Scaled(new())))


def network(table, **options):
    torch.manual_seed(1)
    return nn.Sequential(gradbus.torch.Embedding(table, **options), nn.Linear(DIM, 1))


def train(model, optimizers, steps):
    """The ids drift, so that keys come and go."""
    for step in steps:
        batch = torch.randint(IDS, (9,), generator=torch.Generator().manual_seed(step)) + step
        (model(batch * 2**57) - 1).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def optimizers_of(model):
    return [torch.optim.Adam(model.parameters(), 0.01), gradbus.torch.Optimizer(model)]


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.fixture(scope="module")
def other_cluster():
    with gradbus.local(shards=2) as client:
        yield client


@pytest.mark.parametrize("order", [1, -1], ids=["model first", "optimizers first"])
@pytest.mark.parametrize("where", ["same table", "other cluster", "on disk"])
@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "sgd"},
        {"optimizer": "sgd", "momentum": 0.5},
        {"optimizer": "adam", "max_age": 4},
        {"optimizer": "adagrad", "lr_decay": 0.1, "initial_accumulator_value": 0.1},
        {"optimizer": "rmsprop", "momentum": 0.5},
        *({"optimizer": name} for name in ("rowwise_adagrad", "adadelta", "ftrl")),
    ],
    ids=str,
)
def test_a_saved_run_resumes_exactly(ps, other_cluster, tmp_path, settings, where, order):
    table = ps.create_table(next(names), DIM, lr=0.1, **settings)
    model = network(table)
    parts = [model, *optimizers_of(model)]
    train(model, parts[1:], range(6))
    parts[2].param_groups[0]["lr"] = 0.25
    with gradbus.torch.rows_on_disk(tmp_path) if where == "on disk" else nullcontext():
        torch.save([part.state_dict() for part in parts], tmp_path / "run.pt")
    train(model, parts[1:], range(6, 12))
    expected = model.state_dict()

    if where != "same table":
        table = other_cluster.create_table(next(names), DIM, lr=0.1, **settings)
        table.push([5], np.ones((1, DIM)))
    model = network(table)
    parts = [model, *optimizers_of(model)]
    saved = torch.load(tmp_path / "run.pt", weights_only=True, mmap=where == "on disk")
    for part, state in list(zip(parts, saved, strict=True))[::order]:
        part.load_state_dict(state)
    train(model, parts[1:], range(6, 12))
    assert_same(model.state_dict(), expected)
    assert os.listdir(tmp_path) == ["run.pt"]


def test_a_table_that_is_too_big_points_to_the_disk(new, monkeypatch, tmp_path):
    model = network(table := new())
    table.set(range(1000), 1)
    assert gradbus.torch._rows._free_memory() <= psutil.virtual_memory().total
    monkeypatch.setattr(gradbus.torch._rows, "_free_memory", lambda: 40_000)
    with pytest.raises(gradbus.Error, match="too much for this process.*rows_on_disk"):
        model.state_dict()
    with gradbus.torch.rows_on_disk(tmp_path):
        assert_same(model.state_dict()["0.weight"], torch.ones(1000, DIM))
        assert network(new()).state_dict()["0.weight"].shape == (0, DIM)


def test_a_state_that_does_not_fit_is_named(ps, new):
    model = network(table := new("adam"))
    train(model, optimizers := optimizers_of(model), range(2))
    state, before = model.state_dict(), rows(table)
    with pytest.raises(gradbus.InvalidArgument, match="of dim 5"):
        nn.Sequential(gradbus.torch.Embedding(ps.create_table("wider", 5))).load_state_dict(state)
    with pytest.raises(gradbus.InvalidArgument, match="is of adam"):
        gradbus.torch.Optimizer(network(new())).load_state_dict(optimizers[1].state_dict())
    with pytest.warns(UserWarning, match="seed=0"):
        network(new(seed=1)).load_state_dict(state)
    with pytest.raises(gradbus.Error, match="larger max_keys"), pytest.warns(UserWarning):
        network(new(max_keys=3)).load_state_dict(state)
    with pytest.raises(RuntimeError, match='Missing key.*"0.weight"'):
        model.load_state_dict(model[1].state_dict(prefix="1."))
    assert_same(rows(table), before)


def test_the_state_of_a_native_layer_loads(new):
    twin = nn.Sequential(nn.Embedding(IDS, DIM), nn.Linear(DIM, 1))
    (model := network(new())).load_state_dict(twin.state_dict())
    assert_same(model(torch.arange(IDS)), twin(torch.arange(IDS)))


def test_the_state_of_the_first_release_loads_and_says_that_it_has_no_rows(new):
    (table := new()).set(3, 1)
    model, head = network(table), nn.Linear(DIM, 1)
    with pytest.warns(UserWarning, match="has no rows"):
        model.load_state_dict(
            {"0._extra_state": torch.tensor([DIM, 9]), **head.state_dict(prefix="1.")}
        )
    assert_same(model(torch.tensor(3)), head(torch.ones(DIM)))
    sparse = gradbus.torch.Optimizer(model)
    group = {"params": [0], "table": "t", "lr": 0.25, "scale": 1.0}
    sparse.load_state_dict({"state": {}, "param_groups": [group]})
    assert sparse.param_groups[0]["lr"] == 0.25
    dense = torch.optim.Adam(p for name, p in model.named_parameters() if "anchor" not in name)
    dense.load_state_dict(torch.optim.Adam(head.parameters()).state_dict())


def clear_by_hand(model):
    for parameter in model.parameters():
        parameter.grad = None


@pytest.mark.parametrize(
    "clear", [lambda m: m.zero_grad(), lambda m: m.zero_grad(False), clear_by_hand]
)
def test_a_module_clears_its_tables_gradients_and_a_dense_optimizer_does_not(new, clear):
    model = nn.Sequential(network(table := new(lr=1, init="zeros")))
    dense, sparse = optimizers_of(model)
    layer, batch = model[0][0], torch.tensor([1])
    (5 * layer(batch)).sum().backward()
    dense.zero_grad()
    clear(model)
    (3 * layer(batch)).sum().backward()
    torch.autograd.grad(model(batch).sum(), model.parameters())
    layer(batch).sum().backward()
    for one, _ in zip(model.parameters(), model.parameters(), strict=True):
        if one.grad is not None:
            one.grad /= 2
    dense.zero_grad()
    sparse.step()
    assert table.pull(1).tolist() == [-4] * DIM


def test_a_module_freezes_and_thaws_its_tables(new):
    model = network(table := new())
    optimizers = optimizers_of(model)
    model.requires_grad_(False)[1].requires_grad_()
    train(model, optimizers, range(2))
    assert len(table) == 0
    for parameter in model.parameters():
        parameter.requires_grad = True
    train(model, optimizers, range(2))
    assert len(table) > 0


@pytest.mark.parametrize("settings", [{}, {"max_keys": 30}])
def test_a_deep_copy_has_tables_of_its_own_while_it_lasts(ps, new, settings):
    model = network(table := new("adam", **settings))
    model.tied = nn.Identity()
    model.tied.layer = gradbus.torch.Embedding(table)
    train(model, optimizers := optimizers_of(model), range(5))
    best, its_optimizers = copy.deepcopy((model, optimizers))
    then = copy.deepcopy(model.state_dict())
    train(model, optimizers, range(5, 9))
    assert_same(best.state_dict(), then)
    assert best[0].table == best.tied.layer.table != table
    if not settings:
        train(best, its_optimizers, range(5, 9))
        assert_same(best.state_dict(), model.state_dict())
    name = best[0].table.name
    del best, its_optimizers
    gc.collect()
    wait_for(lambda: name not in ps.objects(), "the copy to be dropped")


def test_a_deep_copy_goes_when_its_client_closes(ps, new):
    table = new()
    with gradbus.connect(ps.endpoint) as client:
        kept = copy.deepcopy(gradbus.torch.Embedding(client.table(table.name)))
        assert kept.table.name in ps.objects()
    assert kept.table.name not in ps.objects()


def test_a_pickle_shares_the_table_but_not_the_gradient(new):
    table, batch = new(lr=1, init="zeros"), torch.tensor([1])
    layer = gradbus.torch.Embedding(table)
    layer(batch).sum().backward()
    layer.prefetch(batch)
    copied, optimizer = pickle.loads(pickle.dumps((layer, gradbus.torch.Optimizer(layer))))
    (3 * copied(batch)).sum().backward()
    optimizer.step()
    assert table.pull(1).tolist() == [-3] * DIM


@pytest.mark.parametrize("count", [None, IDS])
def test_a_converted_model_computes_the_same_without_gradbus(new, count):
    table = new()
    keys = torch.arange(IDS) if count else torch.randint(-(2**63), 2**63 - 1, (IDS,))
    table.set(keys, torch.randn(IDS, DIM))
    padding, batch = int(keys[3]), keys[ids(20, 3)]
    bag = gradbus.torch.EmbeddingBag(table, "mean", padding_idx=padding)
    for model in network(table, padding_idx=padding), nn.Sequential(bag):
        plain = gradbus.torch.to_torch(model, count)
        assert b"gradbus" not in (pickled := pickle.dumps(plain))
        exported = torch.export.export(plain, (batch,)).module()
        for each in pickle.loads(pickled), exported:
            assert_close(each(batch), model(batch))
    offsets = torch.tensor([0, 7, 7])
    assert_close(plain[0](batch.ravel(), offsets), bag(batch.ravel(), offsets))
    if count:
        assert type(plain[0]) is nn.EmbeddingBag
        with pytest.raises(gradbus.InvalidArgument, match="has the key 29"):
            gradbus.torch.to_torch(bag, count - 1)
    else:
        assert not plain(torch.tensor([[5, 2**63 - 1]])).any()


def test_many_layers_prefetch_together(new, other_cluster):
    tables = [shared := new(), shared, new(seed=1), other_cluster.create_table("far", DIM)]
    inputs = {gradbus.torch.Embedding(table): ids(5) for table in tables}
    expected = [layer(batch) for layer, batch in inputs.items()]
    gradbus.torch.prefetch(inputs)
    for table in tables:
        table.set(range(IDS), 0)
    assert_same([layer(batch) for layer, batch in inputs.items()], expected)


def test_the_output_follows_the_modules_dtype(new):
    table = new(lr=1, init="zeros")
    model = nn.Sequential(gradbus.torch.Embedding(table)).double()
    output = model(torch.tensor(7))
    assert (output.dtype, output.shape) == (torch.float64, (DIM,))
    output.sum().backward()
    gradbus.torch.Optimizer(model).step()
    assert table.pull(7).tolist() == [-1] * DIM


def test_mistakes_are_named(new):
    layer = gradbus.torch.Embedding(new())
    mistakes = {
        "tensor of integers": lambda: layer(torch.tensor([1.0])),
        "needs a table": lambda: gradbus.torch.Embedding(10, 4),
        "mode must be": lambda: gradbus.torch.EmbeddingBag(layer.table, "median"),
        "not a Parameter": lambda: gradbus.torch.Optimizer(nn.Linear(1, 1).parameters()),
        "can't average the rows": lambda: torch.optim.swa_utils.AveragedModel(layer),
        "there is no": lambda: gradbus.torch.Optimizer(nn.Linear(1, 1)),
        "can't be added": lambda: gradbus.torch.Optimizer(layer).add_param_group({"params": []}),
    }
    for words, call in mistakes.items():
        with pytest.raises(gradbus.InvalidArgument, match=words):
            call()


def test_loader_workers_can_pull_while_the_parent_trains(new):
    fixed, table = new(), new(lr=1, init="zeros")
    layer, lookup = gradbus.torch.Embedding(table), gradbus.torch.Embedding(fixed)
    optimizer = gradbus.torch.Optimizer(layer, wait=False)
    lookup.requires_grad_(False).prefetch(torch.arange(3))

    def collate(batch):
        return torch.tensor(batch), lookup(torch.tensor(batch))

    loader = torch.utils.data.DataLoader(range(IDS), 3, num_workers=2, collate_fn=collate)
    for _ in range(2):
        for batch, features in loader:
            (-layer(batch) * features).sum().backward()
            optimizer.step()
    assert_close(rows(table), 2 * rows(fixed))


def test_synchronous_averaging_is_one_step_on_the_mean_loss(ps):
    """The workers start from different weights, and one has a batch more than the other."""
    torch.manual_seed(1)
    modules = [nn.Linear(3, 2), nn.Linear(3, 2)]
    shares = [torch.randn(6, 4, 3), torch.randn(5, 4, 3)]
    twin = copy.deepcopy(modules[0])
    averagers = [
        gradbus.torch.Averager(ps, "dense", module, rank, workers=2, mode="sync")
        for rank, module in enumerate(modules)
    ]

    def step(module, batch):
        module.zero_grad()
        (loss := (module(batch) - 1).square().mean()).backward()
        torch.optim.SGD(module.parameters(), lr=0.1).step()
        return loss

    def work(averager, module, batches):
        with averager:
            for batch in batches:
                averager.merge(step(module, batch))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, averagers, modules, shares))
    for batch in *torch.cat([shares[0][:5], shares[1]], 1), shares[0][5]:
        step(twin, batch)
    assert_close(modules[0].state_dict(), twin.state_dict())


def test_the_manuals_examples_print_what_they_say(ps, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = program_in("docs/reference/pytorch.md")
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == promised_by(code)


def test_a_layer_trains_through_resharding(ps, new_cluster):
    cluster = new_cluster(shards=2).start()
    with gradbus.connect(cluster.endpoint) as client:
        table = client.create_table("moving", DIM, "adam", 0.1, init_scale=0.5)
        ours, theirs = gradbus.torch.Embedding(table), native(table, sparse=True)
        optimizers = gradbus.torch.Optimizer(ours), torch.optim.SparseAdam(theirs.parameters(), 0.1)
        for count in 3, 1, 2:
            batch = ids(20)
            for layer in ours, theirs:
                layer(batch).square().sum().backward()
            cluster.reshard(count)  # between a step's pull and its push
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        assert_close(rows(table), theirs.weight.detach())
        assert pushes(client, table) == 3
