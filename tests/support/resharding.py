"""Changes of every kind, sent to the merger and to a plain model, while shards come and go."""

import threading
from contextlib import contextmanager

import numpy as np
import zmq
from harness import Refused, Script, wait_for
from table_model import Model

TABLES = {
    "plain": {},
    "aging": {"max_age": 25},
    "choosy": {"admit_after": 3, "max_candidates": 50_000},
}
DENSE = {"wide": (3, 9000), "tall": (90, 5), "narrow": (4, 1)}
SPARSE_ROWS, SPARSE_COLS, KEYS, DIM = 3, 3000, 400, 3


class Session:
    """Numbers its changes, and repeats each request until it has a final reply."""

    def __init__(self, endpoint, key=None):
        self.endpoint, self.key, self.seq = endpoint, key, 0
        self.script = None
        self.id = self.read("open_session")["session"]

    def read(self, op, **fields):
        def attempt():
            if not self.script:
                self.script = Script(self.endpoint, self.key)
                self.script.socket.rcvtimeo = 1000
            try:
                return [self.script(op, **fields)]
            except zmq.Again:
                self.close()
            except Refused as refusal:
                if not refusal.retry:
                    raise
            return None

        return wait_for(attempt, f"an answer to '{op}'")[0]

    def change(self, op, **fields):
        self.seq += 1
        return self.read(op, session=self.id, seq=self.seq, acked=self.seq - 1, **fields)

    def pages(self, op, **fields):
        page = self.read(op, **fields)
        yield page
        while "cursor" in page:
            yield (page := self.read(op, cursor=page["cursor"], **fields))

    def close(self):
        if self.script:
            self.script.socket.close()
        self.script = None


class Workload:
    def __init__(self, cluster, seed=0):
        self.session = Session(cluster.endpoint, cluster.key)
        self.random = np.random.default_rng(seed)
        self.tables, self.matrices, self.changes = {}, {}, 0
        for name, settings in TABLES.items():
            self.create_table(name, **settings)
        for name, shape in DENSE.items():
            self.create_matrix(name, *shape)
        self.create_matrix("sparse", SPARSE_ROWS, SPARSE_COLS, sparse=True)
        for _ in range(100):
            self.change()

    def create_table(self, name, **settings):
        made = self.session.change("create_table", name=name, dim=DIM, optimizer="adam", **settings)
        self.tables[name] = Model(made)

    def create_matrix(self, name, rows, cols, **options):
        self.session.change(
            "create_matrix", name=name, rows=rows, cols=cols, dtype="int64", **options
        )
        self.matrices[name] = np.zeros((rows, cols), np.int64)

    def pick(self, choices):
        return list(choices)[self.random.integers(len(choices))]

    def change_table(self):
        name = self.pick(self.tables)
        model, send = self.tables[name], self.session.change
        keys = (self.random.integers(KEYS, size=30) * 7919).tolist()
        values = self.random.normal(size=(len(keys), DIM)).astype(np.float32)
        match self.random.integers(12):
            case 0:
                send("delete_keys", name=name, keys=keys)
                model.delete(keys)
            case 1:
                model.lr = self.pick([0.01, 0.02, 0.04])
                send("set_lr", name=name, lr=model.lr)
            case 2:
                found = send("pull", name=name, keys=keys, create=True, found=True)["found"]
                assert found == model.pull(keys, create=True)[1]
            case _:
                send("push", name=name, keys=keys, gradients=values.ravel().tolist())
                model.push(keys, values)

    def change_matrix(self):
        name = self.pick(self.matrices)
        model, send = self.matrices[name], self.session.change
        x, y = self.random.integers(len(model), size=2).tolist()
        match self.random.integers(40):
            case 0:
                send("psf", name=name, function="full_fill", args=[x + 1])
                model[:] = x + 1
            case 1 | 2:
                send("psf", name=name, function="fill", args=[x, y])
                model[x] = y
            case 3 | 4 | 5:
                send("psf", name=name, function="copy", args=[x, y])
                model[y] = model[x]
            case 6 | 7 | 8 | 9:
                send("psf", name=name, function="add_s", args=[x, y, 3])
                model[y] = model[x] + 3
            case _:
                cols = self.random.integers(model.shape[1], size=40)
                values = self.random.integers(1, 9, size=len(cols))
                send("increment", name=name, rows=[x], cols=cols.tolist(), values=values.tolist())
                np.add.at(model[x], cols, values)

    def replace_object(self):
        name = self.pick(["passing table", "passing matrix"])
        objects = self.tables if name == "passing table" else self.matrices
        if objects.pop(name, None) is not None:
            self.session.change("drop", name=name)
        elif objects is self.tables:
            self.create_table(name)
        else:
            self.create_matrix(name, 2, 50, sparse=bool(self.random.integers(2)))

    def change(self):
        self.pick([self.change_table] * 7 + [self.change_matrix] * 7 + [self.replace_object])()
        self.changes += 1

    @contextmanager
    def running(self):
        stop, failures = threading.Event(), []

        def run():
            try:
                while not stop.is_set():
                    self.change()
            except BaseException as failure:
                failures.append(failure)

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        if failures:
            raise failures[0]

    def check_table(self, name, model):
        counted = self.session.read("count_keys", name=name)
        assert (counted["count"], counted["step"]) == (len(model.rows), model.step), name
        keys = []
        for page in self.session.pages("scan", name=name, state=True):
            keys += page["keys"]
            rows = np.reshape([model.rows[key] for key in page["keys"]], (-1, 3 * DIM))
            close = {"rtol": 1e-3, "atol": 1e-5, "err_msg": name}
            np.testing.assert_allclose(page["values"], rows[:, :DIM].ravel(), **close)
            np.testing.assert_allclose(page["state"], rows[:, DIM:].ravel(), **close)
            if model.settings["max_age"]:
                assert page["ages"] == [model.clock - model.used[key] for key in page["keys"]]
        assert sorted(keys) == sorted(model.rows), name

    def check(self):
        for name, model in self.tables.items():
            self.check_table(name, model)
        for name, model in self.matrices.items():
            rows, cols = (list(range(size)) for size in model.shape)
            values = self.session.read("get", name=name, rows=rows, cols=cols)["values"]
            assert values == model.ravel().tolist(), name
            total = self.session.read("psf", name=name, function="sum", args=[0])["result"]
            assert total == model[0].sum(), name


def add_spares(cluster, count, **flags):
    """Starts that many more shards, and waits until the merger lists them."""
    added = [cluster.add_shard().start(**flags) for _ in range(count)]
    wait_for_spares(cluster, {shard.flags["id"] for shard in added})
    return added


def wait_for_spares(cluster, ids):
    def listed():
        return ids <= {s["shard"] for s in cluster.call("shards")["spares"] if s["state"] == "up"}

    wait_for(listed, "the spares to register")
