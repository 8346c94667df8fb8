"""The C and the Python client carry on while the cluster grows and shrinks under them."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest
from clients import C, Python
from harness import PATIENCE, Script, wait_for
from meddler import meddling
from proxy import Proxy
from table_model import Model
from test_c_tables import running

import gradbus

WIDTH = 600
EVERY = range(WIDTH)
DIRECT = {"push", "pull", "increment"}


class Scene:
    """Two tables with Adam and two matrices, each with a model, behind a client."""

    def __init__(self, cluster, kind):
        self.cluster, self.client = cluster, kind(cluster.endpoint, PATIENCE)
        self.tables, self.matrices, self.expected = {}, {}, []
        for name in "a", "b":
            self.add_table(name)
        for name in "dense", "sparse":
            shape = {"rows": 1, "cols": WIDTH, "dtype": "float64", "sparse": name == "sparse"}
            cluster.call("create_matrix", name=name, **shape)
            self.matrices[name] = np.zeros(WIDTH)
            self.client.open(name, table=False)

    def add_table(self, name):
        made = self.cluster.call("create_table", name=name, dim=2, optimizer="adam", lr=0.1)
        self.tables[name] = Model(made)
        self.client.open(name, table=True)

    def start(self, op, names, keys, value=0):
        self.client.start(op, names, keys, value)
        for name in names.split(","):
            if name in self.matrices:
                self._on_cells(op, self.matrices[name][keys.start : keys.stop], value)
            else:
                self._on_keys(op, self.tables[name], keys, np.full((len(keys), 2), value, float))

    def _on_cells(self, op, cells, value):
        if op == "get":
            self.expected += cells.tolist()
        else:
            cells[:] = value + (cells if op == "increment" else 0)

    def _on_keys(self, op, model, keys, rows):
        if op in ("pull", "create"):
            values, found = model.pull(keys, create=op == "create")
            self.expected += found if op == "create" else values.ravel().tolist()
        elif op == "delete":
            model.delete(keys)
        else:
            getattr(model, op)(keys, rows)

    def start_any(self, rng):
        first = rng.randrange(WIDTH - 40)
        keys, value = range(first, first + rng.randint(1, 40)), rng.randint(-9, 9) or 1
        if rng.random() < 0.4:
            op = rng.choice(["get", "set", "increment", "increment"])
            self.start(op, rng.choice(list(self.matrices)), keys, value)
            return
        op = rng.choice(["push"] * 8 + ["pull", "pull", "create", "set", "delete"])
        names = rng.sample(list(self.tables), 1 if op in ("set", "delete") else rng.randint(1, 2))
        self.start(op, ",".join(names), keys, value)

    def wait(self):
        expected, self.expected = self.expected, []
        np.testing.assert_allclose(self.client.wait(), expected, atol=2e-4, rtol=1e-4)

    def check(self):
        """Reads all, and asks each shard for its count of steps."""
        for name in [*self.tables, *self.matrices]:
            self.start("pull" if name in self.tables else "get", name, EVERY)
        self.wait()
        for name, model in self.tables.items():
            table = self.cluster.call("lookup", name=name)
            for shard in table["map"]["shards"]:
                with Script(self.cluster.shards[shard].endpoint) as script:
                    assert script("count_keys", object=table["object"])["step"] == model.step


@pytest.fixture(params=[C, Python])
def new_scene(request, new_cluster):
    """It needs `new_cluster`, so that the clients close before their cluster stops."""
    with ExitStack() as stack:

        def make(cluster):
            scene = Scene(cluster, request.param)
            stack.callback(scene.client.close)
            return scene

        yield make


@pytest.fixture
def background():
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit


def test_pipelined_calls_equal_the_model_through_growing_and_shrinking(
    new_cluster, new_scene, background
):
    cluster = new_cluster(shards=2).start()
    scene, rng = new_scene(cluster), random.Random(1)
    for count in 3, 1, 4, 2:
        resharding = background(cluster.reshard, count)
        while not resharding.done():
            for _ in range(rng.randint(1, 30)):
                scene.start_any(rng)
            scene.wait()
        resharding.result()
        scene.add_table(f"after-{count}")
        scene.check()


@pytest.mark.parametrize("counts", [[4], [1], [1, 3]])
def test_a_client_that_was_idle_catches_up(new_cluster, new_scene, counts):
    """Its shards may be gone, or be others with the same ids."""
    cluster = new_cluster(shards=3).start()
    scene = new_scene(cluster)
    for resharded in False, True:
        for count in counts * resharded:
            cluster.reshard(count)
        scene.start("increment", "dense", EVERY, 2)
        scene.start("increment", "sparse", EVERY, 3)
        scene.start("push", "a,b", EVERY, 1 + resharded)
        scene.wait()
    scene.add_table("new")
    scene.start("push", "new,a", EVERY, 5)
    scene.check()


def test_a_shard_with_a_removed_ones_id_counts_a_push_in_the_old_session(new_cluster, new_scene):
    cluster = new_cluster(shards=2).start()
    scene = new_scene(cluster)
    scene.start("push", "a", EVERY, 1)
    scene.wait()
    cluster.reshard(1)
    cluster.reshard(2)
    scene.add_table("new")
    # With no key for shard 1, the client reserves nothing there before it pushes.
    key = cluster.call("lookup", name="new")["map"]["slots"].index(0)
    scene.start("push", "new", range(key, key + 1), 2)
    scene.start("push", "a", EVERY, 3)
    scene.check()


class Spoiler:
    """Stands before a shard, and loses clients' changes or else the replies to them."""

    def __init__(self, shard, loses):
        self.loses, self.active, self.lost = loses, False, set()
        self.proxy = Proxy(shard.endpoint, 0, self._rewrite)
        shard.flags["advertise"] = self.proxy.endpoint

    def _rewrite(self, header):
        if not self.active or header["op"] not in DIRECT or "relayed" in header:
            return header
        self.lost.add(header["op"])
        return {"op": "hello", "id": 2**60} if self.loses == "requests" else header | {"id": 2**60}

    def close(self):
        self.proxy.close()


@pytest.mark.parametrize("loses", ["requests", "replies"])
@pytest.mark.parametrize(("behind", "count"), [(0, 3), (1, 3), (1, 1)])
def test_calls_that_only_some_shards_had_applied(
    new_cluster, new_scene, background, behind, count, loses
):
    """With one shard left, the other is stopped before it has answered."""
    cluster = new_cluster(shards=2)
    with closing(Spoiler(cluster.shards[behind], loses)) as spoiler:
        scene = new_scene(cluster.start())
        scene.start("push", "a,b", EVERY, 1)
        scene.wait()
        spoiler.active = True

        def calls():
            for value in 4, -2, 7:
                scene.start("push", "a,b", range(value + 2, WIDTH), value)
                scene.start("increment", "dense", EVERY, value)
            scene.start("pull", "a", EVERY)
            scene.wait()

        calling = background(calls)
        wait_for(lambda: "push" in spoiler.lost, "a push to be lost")
        cluster.reshard(count)
        spoiler.active = False
        calling.result()
        scene.check()


def test_a_push_in_many_pieces_is_one_step(new_cluster, new_scene, background):
    cluster = new_cluster(shards=2)
    with closing(Spoiler(cluster.shards[1], "requests")) as spoiler:
        client = new_scene(cluster.start()).client
        cluster.call("create_table", name="wide", dim=1024, optimizer="adam", init="zeros", lr=1)
        client.open("wide", table=True)
        spoiler.active = True
        calling = background(client, "push", "wide", range(5000), 3)
        wait_for(lambda: spoiler.lost, "a push to be lost")
        cluster.reshard(3)
        spoiler.active = False
        calling.result()
        assert cluster.call("count_keys", name="wide").items() >= {"count": 5000, "step": 1}.items()
        with gradbus.connect(cluster.endpoint) as ps:
            # Only at step 1 is Adam's first move as long as the learning rate.
            np.testing.assert_allclose(ps.table("wide").pull(np.arange(5000)), -1, rtol=1e-4)


def test_a_python_scan_gives_each_key_once(new_cluster):
    cluster = new_cluster(shards=3).start()
    keys = np.arange(5000)
    with gradbus.connect(cluster.endpoint) as ps:
        table, sparse = ps.create_table("t", 1024), ps.create_matrix("m", 1, sparse=True)
        table.set(keys, np.broadcast_to(keys[:, None], (5000, 1024)))
        sparse.set(0, 1, keys)
        counts, seen = {1: 2, 7: 4}, []
        for page, (some, values) in enumerate(table.scan()):
            assert (values[:, -1] == some).all()
            seen += some.tolist()
            if page in counts:
                cluster.reshard(counts.pop(page))
        assert sorted(seen) == keys.tolist() and not counts
        cluster.reshard(1)
        assert len(table) == len(keys)
        assert sparse.entries(0).cols.tolist() == keys.tolist()


@pytest.mark.parametrize("language", ["C", "Python"])
def test_scans_give_each_key_once_while_shards_give_up_keys(new_cluster, tmp_path, language):
    cluster, keys = new_cluster(shards=1).start(), np.arange(30_000)
    with (
        gradbus.connect(cluster.endpoint) as ps,
        running(cluster, tmp_path) as program,
        ThreadPoolExecutor(1) as pool,
    ):
        table = ps.create_table("t", 512)
        table.set(keys, 1)

        def scan():
            if language == "Python":
                return np.concatenate([some for some, _ in table.scan()])
            program("scan", ["t"])
            return program.array("keys")

        for count in 3, 1, 2:
            moving = pool.submit(cluster.reshard, count)
            while not moving.done():
                assert np.array_equal(np.sort(scan()), keys)
            moving.result()


@pytest.mark.parametrize("count", [1, 3])
def test_a_c_scan_gives_each_key_once(new_cluster, tmp_path, count):
    cluster, keys = new_cluster(shards=2), np.arange(9000)
    with meddling(cluster) as meddler, running(cluster, tmp_path) as program:
        with gradbus.connect(cluster.endpoint) as ps:
            ps.create_table("t", 1024).set(keys, np.broadcast_to(keys[:, None], (len(keys), 1024)))
        with meddler.resharding(count, at="scan", nth=2):
            program("scan", ["t"])
        assert sorted(program.array("keys")) == keys.tolist()
        assert (program.array("values")[1023::1024] == program.array("keys")).all()
