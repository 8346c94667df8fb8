"""Tables as a script with one socket sees them, and from the command line."""

import json
import re
import secrets
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgpack
import numpy as np
import pytest
from harness import ROOT, Cluster, Refused, Script, persist, wait_for
from proxy import Proxy
from table_model import EDGE_KEYS, Model, initial


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), shards=3) as cluster:
        yield cluster.start()


class Table:
    """Sends arrays in raw frames."""

    def __init__(self, script, **settings):
        self.script, self.name = script, secrets.token_hex(4)
        self.description = script("create_table", name=self.name, **settings)

    def __call__(self, op, **fields):
        frames = []
        if "keys" in fields:
            fields["keys"] = np.array(fields["keys"], np.uint64)
        for field, value in fields.items():
            if isinstance(value, np.ndarray):
                frames.append(value.tobytes())
                fields[field] = {"dtype": value.dtype.name, "frame": len(frames)}
        header = msgpack.packb({"v": 1, "op": op, "name": self.name, **fields})
        self.script.socket.send_multipart([header, *frames])
        header, *frames = self.script.socket.recv_multipart()
        reply = msgpack.unpackb(header)
        if "error" in reply:
            raise Refused(reply["error"])
        for field, value in reply.items():
            if isinstance(value, dict) and "frame" in value:
                dtype = value["dtype"].replace("bfloat16", "uint16")
                reply[field] = np.frombuffer(frames[value["frame"] - 1], dtype)
        return reply

    def pages(self, **fields):
        page = {"cursor": None}
        while "cursor" in page:
            page = self("scan", cursor=page["cursor"], **fields)
            yield page

    def keys(self):
        return sorted(key for page in self.pages() for key in page["keys"].tolist())


@pytest.fixture
def new_table(shared):
    with Script(shared.endpoint) as script:
        yield lambda **settings: Table(script, **settings)


def take_random_step(table, model, rng, pool):
    keys = rng.choice(pool, rng.choice([0, 1, 5, 60])).tolist()
    rows = rng.normal(size=(len(keys), model.dim)).astype(np.float32)
    action = rng.choice(["push"] * 5 + ["create", "pull", "set", "delete", "rate"])
    if action == "push":
        lr = rng.choice([None, 0.3])
        table("push", keys=keys, gradients=rows, lr=lr)
        model.push(keys, rows, lr)
    elif action == "set":
        table("set_keys", keys=keys, values=rows)
        model.set(keys, rows)
    elif action == "delete":
        table("delete_keys", keys=keys[:10])
        model.delete(keys[:10])
    elif action == "rate":
        model.lr = rng.uniform(0.01, 0.2)
        table("set_lr", lr=model.lr)
    else:
        reply = table("pull", keys=keys, found=True, create=bool(action == "create"))
        values, found = model.pull(keys, action == "create")
        assert reply["found"].tolist() == found
        np.testing.assert_allclose(reply["values"], values.ravel(), atol=1e-4)


def assert_same(table, model):
    assert table("count_keys") == {"count": len(model.rows), "step": model.step}
    assert table.keys() == sorted(model.rows)
    for page in table.pages(state=True, limit=17):
        rows = np.reshape([model.rows[key] for key in page["keys"].tolist()], (-1, 3, model.dim))
        np.testing.assert_allclose(page["values"], rows[:, 0].ravel(), atol=1e-4)
        np.testing.assert_allclose(page["state"], rows[:, 1:].ravel(), atol=1e-4)


def key_pool(rng):
    return np.append(rng.integers(0, 2**64, 200, np.uint64), np.array(EDGE_KEYS, np.uint64))


@pytest.mark.parametrize(
    "settings",
    [
        {"dim": 16},
        {"dim": 1, "admit_after": 3, "init": "zeros"},
        {"dim": 3, "max_age": 6, "init": "uniform", "seed": 5},
        {"dim": 8, "max_keys": 50},
        {"dim": 2, "max_keys": 2},
        {"dim": 5, "max_keys": 70, "max_age": 9, "admit_after": 2},
    ],
    ids=json.dumps,
)
def test_random_calls_follow_the_model(new_table, settings):
    table = new_table(optimizer="adam", lr=0.1, **settings)
    model, rng = Model(table.description), np.random.default_rng(1)
    pool = key_pool(rng)
    for _ in range(2):
        for _ in range(50):
            take_random_step(table, model, rng, pool)
        assert_same(table, model)


def test_everything_survives_kills_and_restarts(new_cluster):
    cluster = new_cluster(shards=2, durable=True).start()
    with Script(cluster.endpoint) as script:
        table = Table(script, dim=3, optimizer="adam", max_keys=70, max_age=9, admit_after=2)
    model, rng = Model(table.description), np.random.default_rng(2)
    pool = key_pool(rng)
    # A stop leaves a snapshot, and a kill a journal to replay after it.
    for end in ["kill", "stop", "kill", None]:
        with Script(cluster.endpoint) as table.script:
            persist(table.script, "count_keys", name=table.name)
            assert_same(table, model)
            assert table.script("lookup", name=table.name)["lr"] == model.lr
            for _ in range(40):
                take_random_step(table, model, rng, pool)
            assert_same(table, model)
        for service in cluster.services if end else []:
            getattr(service, end)()
        if end:
            cluster.start()


@pytest.mark.parametrize(("optimizer", "moved"), [("sgd", [-3, -4]), ("adagrad", [-1, -1])])
def test_a_repeated_key_takes_one_step_on_the_sum(new_table, optimizer, moved):
    table = new_table(dim=1, optimizer=optimizer, lr=1, init="zeros")
    table("push", keys=[7, 7, 9], gradients=[1, 2, 4])
    np.testing.assert_allclose(table("pull", keys=[7, 9])["values"], moved, rtol=1e-6)


@pytest.mark.parametrize("init", ["uniform", "normal"])
def test_initial_values_depend_only_on_seed_and_key(new_table, new_cluster, init):
    settings = {"dim": 37, "init": init, "init_scale": 2, "seed": 2**64 - 3}
    keys = [*EDGE_KEYS, *range(400)]
    table = new_table(**settings)
    values = table("pull", keys=keys)["values"]
    expected = np.ravel([initial(key, **settings) for key in keys])
    np.testing.assert_allclose(values, expected, rtol=2e-6, atol=1e-6)
    assert values.std() == pytest.approx(2 if init == "normal" else 2 / 3**0.5, rel=0.03)

    other = new_cluster(shards=1)
    other.shards[0].env["GRADBUS_KERNELS"] = "portable"
    with Script(other.start().endpoint) as script:
        twin = Table(script, **settings)
        twin("pull", keys=keys[::-1], create=True)
        assert twin("pull", keys=keys)["values"].tobytes() == values.tobytes()


def test_half_floats_convert_as_numpy_does(new_table):
    table = new_table(dim=256)
    keys = range(256)
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    table("set_keys", keys=keys, values=halves)
    np.testing.assert_array_equal(table("pull", keys=keys)["values"], halves.astype(np.float32))

    ordered = np.sort(halves[np.isfinite(halves)].astype(np.float32))
    ties = np.resize(np.append((ordered[1:] + ordered[:-1]) / 2, [65520, np.inf, np.nan]), 2**16)
    ties = ties.astype(np.float32)
    for values in (ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(1e9))):
        table("set_keys", keys=keys, values=values)
        with np.errstate(over="ignore"):
            expected = values.astype(np.float16)
        np.testing.assert_array_equal(table("pull", keys=keys, wire="float16")["values"], expected)
    table("set_keys", keys=keys, values=ties)
    brains = table("pull", keys=keys, wire="bfloat16")["values"]
    np.testing.assert_allclose((brains.astype(np.uint32) << 16).view(np.float32), ties, rtol=2**-8)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_gradient_that_is_not_finite_stops_the_push_on_every_shard(new_table, bad):
    table = new_table(dim=4)
    gradients = np.ones((30, 4), np.float32)
    gradients[29, 2] = bad
    with pytest.raises(Refused, match=r"key 29 is \S+ in column 2"):
        table("push", keys=range(30), gradients=gradients)
    assert table("count_keys") == {"count": 0, "step": 0}


def test_a_shard_refuses_keys_of_another(shared, new_table):
    table = new_table(dim=1).description["object"]
    with Script(shared.shards[0].endpoint) as shard:
        with pytest.raises(Refused, match="key 1 is on shard 1, not on shard 0"):
            shard("push", object=table, keys=[0, 1], gradients=[1, 1])
        assert shard("count_keys", object=table) == {"count": 0, "step": 0}


def test_a_pull_too_large_for_a_message_names_the_limit(new_table):
    with pytest.raises(Refused, match="over the limit of 134217728"):
        new_table(dim=65536)("pull", keys=np.zeros(65537))


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_nearest_keys_are_numpys(new_table, metric):
    rng = np.random.default_rng(3)
    table = new_table(dim=19, optimizer="adagrad")
    keys = rng.integers(0, 2**64, 3000, np.uint64)
    rows = rng.normal(size=(3000, 19)).astype(np.float32)
    table("set_keys", keys=keys, values=rows)
    table("set_keys", keys=[1], values=np.zeros(19))
    scores = rows @ rows[0]
    if metric == "cosine":
        scores /= np.linalg.norm(rows, axis=1) * np.linalg.norm(rows[0])
    best = np.argsort(-scores)[:25]
    reply = table("nearest", vector=rows[0], k=25, metric=metric)
    assert reply["keys"].tolist() == keys[best].tolist()
    np.testing.assert_allclose(reply["scores"], scores[best], rtol=1e-5)


def test_a_scan_misses_no_key_that_stays(new_table):
    rng = np.random.default_rng(4)
    table = new_table(dim=1)
    table("pull", keys=range(2000), create=True)
    gone, seen = set(), set()
    for number, page in enumerate(table.pages(limit=50)):
        seen.update(page["keys"].tolist())
        gone.update(deleted := rng.integers(0, 2000, 40).tolist())
        table("delete_keys", keys=deleted)
        table("pull", keys=range(3000 + 9 * number, 3009 + 9 * number), create=True)
    assert seen >= set(range(2000)) - gone != set()


def bytes_of(cluster, table):
    total = 0
    for shard in cluster.shards:
        with Script(shard.endpoint) as call:
            slices = call("status")["slices"]
        total += sum(s["bytes"] for s in slices if s["object"] == table.description["object"])
    return total


def test_a_large_table_evicts_exactly_its_oldest_and_gives_memory_back(shared, new_table):
    table = new_table(dim=2, max_keys=90_000, max_age=40, init="zeros")
    ones = np.ones(2 * 9216, np.float32)
    for batch in range(30):
        # An aligned run of 1,024 keys has every slot once, so the shards fill at nearly one rate.
        table("push", keys=np.arange(9216) + batch * 9216, gradients=ones)
        table("push", keys=range(100), gradients=ones[:200])
    kept = np.array(table.keys())
    assert len(kept) == 90_000
    assert kept[:100].tolist() == list(range(100))
    assert kept[100] >= 20 * 9216
    assert (kept >= 21 * 9216).sum() == 9 * 9216
    full = bytes_of(shared, table)
    for _ in range(40):
        table("push", keys=[5], gradients=[1, 1])
    assert table.keys() == [5]
    assert bytes_of(shared, table) < full / 20


def test_keys_seen_once_take_no_more_memory_and_do_not_block_others(shared, new_table):
    table = new_table(dim=1, admit_after=3, max_candidates=30_000)
    empty = bytes_of(shared, table)
    for batch in range(1, 41):
        table("pull", keys=np.arange(5000) + 5000 * batch, create=True)
    assert (table.keys(), bytes_of(shared, table)) == ([], empty)
    for batch in range(41, 44):
        table("pull", keys=[*range(500), *range(5000 * batch, 5000 * batch + 999)], create=True)
    assert table.keys() == list(range(500))


def test_a_key_costs_at_most_24_bytes_beyond_its_row(shared, new_table):
    table = new_table(dim=1, optimizer="adagrad")
    for batch in range(1, 26):
        table("pull", keys=np.arange(2000) + 2000 * batch, create=True)
        assert bytes_of(shared, table) <= 2000 * batch * (8 + 24)


@pytest.mark.heavy
def test_memory_is_flat_over_300_epochs(new_cluster):
    cluster = new_cluster(shards=2, durable=True).start()

    def resident():
        paths = [Path(f"/proc/{service.process.pid}/statm") for service in cluster.services]
        return np.array([int(path.read_text().split()[1]) for path in paths]) * 4096

    with Script(cluster.endpoint) as script:
        table = Table(script, dim=128, optimizer="adam")
        session = script("open_session")["session"]
        gradients = np.ones((1000, 128), np.float32)
        for epoch in range(300):
            numbering = {"session": session, "acked": 2 * epoch}
            table("pull", keys=range(1000), create=True, seq=2 * epoch + 1, **numbering)
            table("push", keys=range(1000), gradients=gradients, seq=2 * epoch + 2, **numbering)
            if epoch == 0:
                early = resident()
    # Keeping each epoch's reply would take 75 MB on a shard.
    assert (resident() - early).max() < 4 << 20


def test_the_manuals_example_runs():
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/reference/tables.md").read_text(), re.S)[
        1
    ]
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "python", text=True)
    assert printed == code.split("  # ")[1]


def test_the_command_line_makes_lists_and_searches_a_table(shared):
    flags = ["--dim=2", "--optimizer=adam", "--lr=0.5", "--max-keys=9", "--set=beta1=0.8"]
    shared.cli("create", "items", *flags)
    shared.cli("create", "items", *flags, "--exist-ok")
    made = shared.call("lookup", name="items")
    assert (made["lr"], made["max_keys"], made["beta1"]) == (0.5, 9, 0.8)
    assert "items\ttable, dim 2, adam, lr 0.5\n" in shared.cli("ls").stdout
    shared.call("set_keys", name="items", keys=[-1, 1, 2], values=[1, 0, 3, 4, -1, 0])
    assert "entries=1" in shared.cli("status").stdout.split("items: table")[1]
    assert shared.cli("similar", "items", 2**64 - 1).stdout == "1\t0.6000\n2\t-1.0000\n"
    assert shared.cli("similar", "items", -1, "--top", 1).stdout == "1\t0.6000\n"
    for words, code, text in [
        ("similar items 3", 1, "has no key 3"),
        ("similar items cat", 1, "whole number"),
        ("create items --dim 2 --exist-ok", 1, "another 'optimizer'"),
        ("create t --dim 2 --rows 3", 2, "--rows is not for a table"),
        ("create t --rows 3 --cols 3 --lr 1", 2, "--lr is not for a matrix"),
        ("create t --dim 2 --set betta=1", 2, "no setting 'betta'"),
        ("create t --dim 2 --optimizer newton", 2, "no optimizer 'newton'"),
    ]:
        done = shared.cli(*words.split(), check=False)
        assert (done.returncode, text in done.stderr) == (code, True), done.stderr
    shared.cli("rename", "items", "goods")
    assert shared.call("count_keys", name="goods")["count"] == 3
    shared.cli("drop", "goods")


def test_a_pull_that_creates_says_what_it_found_though_the_merger_died_meanwhile(new_cluster):
    cluster = new_cluster(shards=1, durable=True)
    merger, shard = cluster.services
    killed = []

    def kill_before_the_reply(request):
        if request["op"] == "pull" and not killed:
            killed.append(request)
            merger.kill()
        return request

    with closing(Proxy(shard.endpoint, 0, kill_before_the_reply)) as proxy:
        shard.flags["advertise"] = proxy.endpoint
        table = cluster.start().call("create_table", name="t", dim=1)
        cluster.call("set_keys", name="t", keys=[1], values=[0.5])
        numbered = {"session": cluster.call("open_session")["session"], "seq": 1}
        pull = {"name": "t", "keys": [1, 2], "create": True, "found": True, **numbered}
        with Script(cluster.endpoint) as first, Script(shard.endpoint) as direct:
            first.send("pull", **pull)
            wait_for(lambda: direct("count_keys", object=table["object"])["count"] == 2, "the key")
        merger.start()
        with Script(cluster.endpoint) as again:
            assert persist(again, "pull", **pull)["found"] == [1, 0]
