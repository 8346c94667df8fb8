"""Bounded and synchronous models, with scripts and Python clients playing the workers."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from harness import PATIENCE, ROOT, Script, wait_for

import gradbus


@pytest.fixture
def cluster(new_cluster):
    return new_cluster(shards=1, durable=True).start()


@pytest.fixture
def ps(cluster):
    with gradbus.connect(cluster.endpoint) as client:
        yield client


@pytest.fixture
def in_thread(cluster):
    """Runs work(model, ...) on a client of its own, and returns the future."""

    def run(work, *args):
        with gradbus.connect(cluster.endpoint) as client:
            return work(client.model("net"), *args)

    with ThreadPoolExecutor(4) as pool:
        yield lambda work, *args: pool.submit(run, work, *args)


def members(cluster):
    listed = cluster.call("lookup", name="net").get("members", [])
    return {each["worker"]: (each["round"], each["waiting"]) for each in listed}


def await_barrier(cluster, worker, round_):
    wait_for(lambda: members(cluster).get(worker) == (round_, True), f"{worker} to wait")


def merge_once(net, worker, update):
    with net.join(worker) as me:
        return me.merge(1, [[update]])


def test_synchronous_workers_with_unequal_data_match_numpy(ps, in_thread):
    rng = np.random.default_rng(5)
    data = [rng.normal(size=(count, 4)) for count in (10, 11, 0)]
    net = ps.create_model("net", [np.zeros(4)], workers=3, mode="sync")

    def train(net, rank):
        with net.join(rank) as me:
            for target in data[rank]:
                step = 0.3 * (target - me.state.weights[0])
                me.merge(step @ step, [step], [step])

    for future in [in_thread(train, rank) for rank in range(3)]:
        future.result(PATIENCE)
    weights = np.zeros(4)
    for round_ in range(11):
        step = np.mean([0.3 * (rows[round_] - weights) for rows in data if round_ < len(rows)], 0)
        weights += step
    state = net.get()
    assert state.merges == 11
    np.testing.assert_allclose([state.weights[0], state.momentum[0]], [weights, step], atol=1e-12)


def test_outer_momentum_in_lockstep_is_nesterovs(cluster, ps, in_thread):
    changes = np.random.default_rng(6).normal(size=(4, 5, 3))
    rules = {"workers": 4, "mode": "sync", "outer_momentum": 0.5, "dtype": "float64"}
    cluster.call("create_model", name="net", weights=[[0.0] * 3], **rules)

    def train(net, rank):
        with net.join(rank) as me:
            for change in changes[rank]:
                me.merge(1, [change])

    for future in [in_thread(train, rank) for rank in range(4)]:
        future.result(PATIENCE)
    weights = velocity = np.zeros(3)
    for mean in changes.mean(axis=0):
        velocity = 0.5 * velocity + mean
        weights = weights + mean + 0.5 * velocity
    np.testing.assert_allclose(ps.model("net").get().weights[0], weights, atol=1e-12)


@pytest.mark.parametrize("fate", ["kill", "stop"])
def test_outer_momentum_of_single_merges_outlasts_the_merger(cluster, ps, fate):
    cluster.call("create_model", name="net", weights=[[0.0]], workers=4, outer_momentum=0.9)
    net, weight, velocity, m = ps.model("net"), 0, 0, 1 - 1 / 4
    for step, update in enumerate([4.0, -2.0, 8.0, 1.0]):
        if step == 2:
            assert not getattr(cluster.merger, fate)()
            cluster.merger.start()
        weight += (update + m * m * velocity / 2) / 4
        velocity += (update - (1 - m) * velocity) / 4
        assert net.merge(1, [[update]]).weights[0] == pytest.approx(weight)
    plain = net.merge(1, [[4.0]], [[2.0]])
    assert [*plain.weights[0], *plain.momentum[0]] == pytest.approx([weight + 1, 0.5])


@pytest.mark.parametrize("staleness", [0, 1, 3])
def test_no_worker_is_ever_more_than_the_staleness_ahead(cluster, staleness):
    """A seeded schedule favours one worker, and mirrors what the merger should let through."""
    cluster.call(
        "create_model", name="net", weights=[[0]], workers=3, mode="bounded", staleness=staleness
    )
    rng, merged, held, leads = random.Random(staleness), dict.fromkeys("abc", 0), set(), set()
    with ExitStack() as stack:
        sockets = {worker: stack.enter_context(Script(cluster.endpoint)) for worker in merged}
        for worker, call in sockets.items():
            call("join_model", name="net", worker=worker)
        for _ in range(150):
            worker = rng.choice([each for each in "aaaabbc" if each not in held])
            fields = {"name": "net", "worker": worker, "round": merged[worker]}
            sockets[worker].send("merge", error=1, updates=[[3]], **fields)
            merged[worker] += 1
            held.add(worker)
            for each in sorted(held):
                lead = merged[each] - min(merged.values())
                if lead <= staleness:
                    assert sockets[each].receive()["round"] == merged[each]
                    held.remove(each)
                    leads.add(lead)
                else:  # the merger answers in order, so it is holding the merge back
                    assert "weights" not in sockets[each]("hello")
    assert leads == set(range(staleness + 1))
    assert cluster.call("lookup", name="net", contents=True)["weights"] == [[150]]


WORKER = """
import sys, gradbus
with gradbus.connect(sys.argv[1]) as ps, ps.model("net").join("b") as me:
    while me.state.round < 2:
        me.merge(1, [[10.0]])
"""


@pytest.mark.parametrize("merger_fate", [None, "kill", "stop"])
def test_a_worker_killed_at_the_barrier_returns_and_counts_once(cluster, ps, merger_fate):
    def start():
        command = [sys.executable, "-c", WORKER, cluster.endpoint]
        return subprocess.Popen(command, cwd=ROOT / "python")

    with ps.create_model("net", [[0.0]], workers=2, mode="sync").join("a") as me:
        with start() as first:
            await_barrier(cluster, "b", 1)
            first.kill()
        with start() as second:
            if merger_fate:
                assert not getattr(cluster.merger, merger_fate)()
                cluster.merger.start()
            assert me.merge(1, [[2.0]]).weights[0] == 6
            assert me.merge(1, [[4.0]]).weights[0] == 13
        assert second.returncode == 0
    assert (me.state.merges, members(cluster)) == (2, {})


@pytest.mark.parametrize("fate", ["kill", "stop"])
def test_a_held_reply_outlasts_the_merger(cluster, ps, in_thread, fate):
    net = ps.create_model("net", [[0.0]], workers=2, mode="sync")
    early = in_thread(merge_once, "early", 2.0)
    await_barrier(cluster, "early", 1)
    assert not getattr(cluster.merger, fate)()
    cluster.merger.start()
    assert merge_once(net, "late", 4.0).weights[0] == early.result(PATIENCE).weights[0] == 3


def test_replies_held_at_the_barrier_are_not_saved_with_the_sessions(cluster, ps, in_thread):
    def merge_zeros(net, worker):
        return net.join(worker).merge(1, [zeros])

    zeros = np.zeros(1 << 18, np.float32)
    ps.create_model("net", [zeros], workers=4, mode="sync")
    for merge in [in_thread(merge_zeros, worker) for worker in "abcd"]:
        assert merge.result(PATIENCE).merges == 1
    assert not cluster.merger.stop()
    saved = max(path.stat().st_size for path in (cluster.folder / "merger").glob("snapshot*"))
    assert saved < 5 * zeros.nbytes  # weights, momentum and the sum of each


def test_silent_workers_and_those_that_never_came_expire(cluster, ps):
    net = ps.create_model("net", [[0.0]], workers=3, mode="sync", expiry=0.3)
    silent = net.join("silent")
    assert merge_once(net, "busy", 2.0).weights[0] == 2
    assert "worker silent is silent" in cluster.merger.log
    assert "never joined" in cluster.merger.log
    with pytest.raises(gradbus.Error, match="has left or expired.*join again") as caught:
        silent.merge(1, [[100.0]])
    assert caught.value.code == "not_member"
    assert merge_once(net, "silent", 1.0).weights[0] == 3


def test_a_drop_ends_the_wait(cluster, ps, in_thread):
    ps.create_model("net", [[0.0]], workers=2, mode="sync")
    waiting = in_thread(merge_once, "a", 1.0)
    await_barrier(cluster, "a", 1)
    ps.drop("net")
    assert isinstance(waiting.exception(PATIENCE), gradbus.NotFound)


@pytest.mark.parametrize("rules", [{"mode": "sync"}, {"mode": "bounded", "staleness": 0}])
def test_convergence_ends_the_wait(cluster, ps, in_thread, rules):
    cluster.call("create_model", name="net", weights=[[0]], workers=2, valid_patience=2, **rules)
    waiting = in_thread(merge_once, "a", 1.0)
    await_barrier(cluster, "a", 1)
    replies = [cluster.call("report_validation", name="net", error=e) for e in (3, 4, 2, 2, 5, 3)]
    assert [reply["converged"] for reply in replies] == [False] * 5 + [True]
    assert waiting.result(PATIENCE).reason == "validation_rose"
    kinds = [event["event"] for event in cluster.call("events")["events"]]
    assert kinds[-7:] == ["validation"] * 6 + ["converged"]


def test_a_job_waits_only_for_those_that_hold_its_tasks(cluster, in_thread):
    model = cluster.call("create_model", name="net", weights=[[0]], mode="sync")["object"]
    job = cluster.call("submit_job", kind="demo", tasks=2, model=model, owns=[], settings={})["job"]
    assert [bool(cluster.call("lease", worker=worker)) for worker in "abc"] == [True, True, False]
    with pytest.raises(gradbus.Error, match="'c' holds no task"):
        in_thread(merge_once, "c", 1.0).result(PATIENCE)
    cluster.call("join_model", name="net", worker="b")
    waiting = in_thread(merge_once, "a", 8.0)
    await_barrier(cluster, "a", 1)
    cluster.call("lease", worker="b", finished={"job": job, "task": 1})
    assert waiting.result(PATIENCE).weights[0] == 8
