"""What a shard makes of the changes that workers push in rounds, against the rule in NumPy."""

from collections import defaultdict

import numpy as np
import pytest
from harness import Refused, Script, persist

COMBINED, ADDED, AVERAGED = range(3)


class Model:
    """Keeps every change, and works out the rows from all of them."""

    def __init__(self, runs, initial):
        self.runs, self.initial = runs, initial
        self.newest = 0
        self.changes = defaultdict(list)  # by round and key

    def each_run(self):
        at = 0
        for columns, rule in self.runs:
            yield slice(at, at := at + columns), rule

    def push(self, named, keys, changes):
        joined = max(named, self.newest - 1)
        self.newest = max(self.newest, joined)
        for key, change in zip(keys, changes.astype(float), strict=True):
            others = self.changes[joined, key]
            for run, rule in self.each_run():
                change[run] /= 1 + (rule != ADDED) * len(others) * (joined - named)
            others.append(change)

    def rows(self):
        rows = self.initial.copy()
        for (_, key), changes in self.changes.items():
            for run, rule in self.each_run():
                d = np.array(changes)[:, run]
                total = d.sum(axis=0)
                combined = min(1, (d**2).sum() / max(total @ total, 1e-300))
                rows[key, run] += total * (combined, 1, 1 / len(d))[rule]
        return rows


class Table:
    """On a cluster's only shard."""

    def __init__(self, cluster, runs, **settings):
        self.shard = cluster.shards[0]
        made = cluster.call("create_table", name="t", **settings)
        self.fields = {"object": made["object"], "runs": [n for run in runs for n in run]}

    def __call__(self, op="exchange", **fields):
        with Script(self.shard.endpoint) as shard:
            return persist(shard, op, **self.fields | fields)

    def pull(self, count, **fields):
        reply = self(wanted=list(range(count)), **fields)
        return np.reshape(reply["values"], (count, -1)), reply["round"]


def test_changes_that_agree_are_averaged_and_unrelated_ones_added(new_cluster):
    table = Table(new_cluster(shards=1).start(), [(2, COMBINED)], dim=2, init="zeros")
    _, named = table.pull(3)
    table(round=named, keys=[0, 1, 2], changes=[4, 0, 1, 0, 5, 6])
    rows, following = table.pull(3, round=named, keys=[0, 1], changes=[4, 0, 0, 3])
    assert rows.tolist() == [[4, 0], [1, 3], [5, 6]]
    rows, _ = table.pull(1, round=following, keys=[0], changes=[4, 0])
    assert rows.tolist() == [[8, 0]]


@pytest.mark.parametrize(
    ("dim", "runs", "wire"),
    [
        (1, [(1, COMBINED), (1, ADDED)], "float32"),
        (3, [(1, AVERAGED), (2, COMBINED), (2, ADDED), (1, COMBINED)], "float32"),
        (77, [(77, COMBINED), (30, ADDED)], "bfloat16"),
    ],
)
def test_workers_of_any_speed_follow_the_rule_across_restarts(new_cluster, dim, runs, wire):
    cluster = new_cluster(shards=1, durable=True).start()
    table = Table(cluster, runs, dim=dim, optimizer="adagrad", init="normal", init_scale=1)
    initial, first = table.pull(60)
    model = Model(runs, initial)
    random = np.random.default_rng(dim)
    named = [first] * 5
    drift = random.integers(-8, 9, initial.shape)
    late = 0
    for step in range(90):
        worker = random.choice(5, p=[0.3, 0.3, 0.2, 0.15, 0.05])
        keys = random.choice(60, 25).tolist()
        changes = (drift[keys] + random.integers(-8, 9, drift[keys].shape)) / 16
        late += named[worker] < model.newest - 1
        model.push(named[worker], keys, changes)
        push = {"round": named[worker], "keys": keys, "changes": changes.ravel().tolist()}
        rows, named[worker] = table.pull(60, wire=wire, **push)
        assert named[worker] == model.newest + 1
        if step % 30 not in (10, 20):
            continue
        # The journal is replayed with other kernels, and a clean stop leaves a snapshot.
        before, _ = table.pull(60)
        table.shard.kill() if step % 30 == 10 else table.shard.stop()
        table.shard.env = {"GRADBUS_KERNELS": ("portable", "avx2", "avx512")[step // 30]}
        table.shard.start()
        np.testing.assert_array_equal(table.pull(60)[0], before)
    assert late > 5
    np.testing.assert_allclose(rows, model.rows(), rtol=2**-8, atol=1e-4)
    np.testing.assert_allclose(table.pull(60)[0], model.rows(), atol=1e-4)


def test_rows_travel_as_a_unit_and_a_byte_for_each_column(new_cluster):
    table = Table(new_cluster(shards=1).start(), [(70, ADDED)], dim=70, init="normal")
    layout = np.dtype([("unit", "<f4"), ("steps", "i1", 70)])
    before, _ = table.pull(3)
    sent = np.zeros(3, layout)
    sent["unit"], sent["steps"] = [0.5, 0, 1e-4], np.arange(-105, 105).reshape(3, 70)
    push = {"wire": "uint8", "keys": [0, 1, 2]}
    raw, _ = table.pull(3, changes=list(sent.tobytes()), **push)
    after, _ = table.pull(3)
    np.testing.assert_allclose(after, before + sent["unit"][:, None] * sent["steps"], atol=1e-5)
    got = raw.astype(np.uint8).view(layout).ravel()
    np.testing.assert_allclose(got["unit"], abs(after).max(axis=1) / 127, rtol=1e-6)
    assert abs(got["steps"] - after / got["unit"][:, None]).max() < 0.501

    sent["unit"][2] = 1e37
    with pytest.raises(Refused, match="not finite"):
        table(changes=list(sent.tobytes()), **push)


def test_a_deletion_leaves_no_sums_for_the_key_that_takes_its_place(new_cluster):
    table = Table(new_cluster(shards=1).start(), [(1, COMBINED)], dim=1, init="zeros")
    table(round=1, keys=[0, 1], changes=[100, 1])
    table("delete_keys", keys=[0])
    rows, _ = table.pull(3, round=1, keys=[2], changes=[1])
    assert rows.ravel().tolist() == [0, 1, 1]


def test_sums_that_do_not_fit_the_memory_are_refused_whole(new_cluster):
    cluster = new_cluster(shards=1, max_memory="8M").start()
    table = Table(cluster, [(512, COMBINED)], dim=512, init="zeros")
    push = {"keys": list(range(500)), "changes": [1] * (500 * 512)}
    for first in range(0, 2500, 500):
        table(**push | {"keys": list(range(first, first + 500))})
    with pytest.raises(Refused) as refusal:
        for first in range(0, 2500, 500):
            table(**push | {"keys": list(range(first, first + 500))}, round=1)
    assert refusal.value.code == "out_of_memory"
    counts = cluster.call("pull", name="t", keys=[0, first, first + 499])["values"][::512]
    assert counts == [2, 1, 1]
    assert table("status")["memory_bytes"] <= 8 << 20
