"""Changing the number of shards of a running cluster."""

import json
import signal
import subprocess
from contextlib import closing, contextmanager

import numpy as np
import pytest
from harness import BIN, BUILD, Refused, Script, persist, wait_for
from proxy import Proxy
from replicated import ReplicatedCluster
from resharding import Session, Workload, add_spares, wait_for_spares
from table_model import mix
from watching import Metrics, overview, watch

import gradbus

PHASES = ["preparing", "copying", "switching", "clearing", "done"]


def reshard(cluster, count):
    return json.loads(cluster.cli("reshard", count, "--json").stdout)


def shard_status(shard):
    with Script(shard.endpoint) as call:
        return call("status")


def await_phase(cluster, phase):
    """Returns at that phase, or as soon after it as the test gets to look."""

    def reached():
        move = call("shards").get("move", {"phase": "done"})
        return PHASES.index(move["phase"]) >= PHASES.index(phase)

    with Script(cluster.endpoint) as call:
        wait_for(reached, f"the move to be {phase}")


@contextmanager
def stalled_move(cluster, count):
    """The last shard stands still from before it has heard of the move."""
    cluster.shards[-1].process.send_signal(signal.SIGSTOP)
    try:
        cluster.call("reshard", shards=count)
        yield
    finally:
        if cluster.shards[-1].process:
            cluster.shards[-1].process.send_signal(signal.SIGCONT)


def test_every_kind_of_object_follows_under_changes(new_cluster):
    cluster = new_cluster(shards=2).start()
    add_spares(cluster, 3)
    work = Workload(cluster)
    for count in (3, 5, 2, 1):
        with work.running():
            assert reshard(cluster, count)["shards"] == count
        work.check()
    assert [shard_status(shard)["memory_bytes"] for shard in cluster.shards[1:]] == [0] * 4
    for shard in cluster.shards[1:]:
        assert shard.stop() == 0
    work.change()
    work.check()
    assert cluster.call("status")["ready"]


def survive(cluster, faults):
    add_spares(cluster, 1)
    work = Workload(cluster)
    for turn, (victim, phase, how) in enumerate(faults):
        count = 3 - turn % 2
        service = cluster.merger if victim == "merger" else cluster.shards[victim]
        with work.running():
            with Script(cluster.endpoint) as call:
                persist(call, "reshard", shards=count)
            await_phase(cluster, phase)
            getattr(service, how)()
            service.start()
            assert reshard(cluster, count)["shards"] == count
        work.check()
    for service in cluster.services:
        service.kill()
    cluster.start()
    assert len(cluster.call("shards")["shards"]) == count
    work.check()


def test_a_move_survives_the_end_of_any_party(new_cluster):
    """A stop leaves a snapshot from the middle of the move, and a kill only the journal."""
    faults = [(2, "switching", "stop"), (0, "switching", "kill"), ("merger", "switching", "stop")]
    survive(new_cluster(shards=2, durable=True, sync="never").start(), faults)


@pytest.mark.heavy
@pytest.mark.parametrize("victim", ["merger", 0, 2])
@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_move_survives_that_in_every_phase(new_cluster, victim, how):
    faults = [(victim, phase, how) for phase in PHASES[:-1] for _ in ("growing", "shrinking")]
    survive(new_cluster(shards=2, durable=True).start(), faults)


@pytest.mark.heavy
@pytest.mark.parametrize("phase", PHASES[1:-1])
def test_followers_take_a_move_over(tmp_path, phase):
    with ReplicatedCluster(tmp_path, shards=2, sync="never").start() as cluster:
        cluster.copies.append([cluster.add_shard().start()])
        cluster.add_copy(2).start()
        wait_for_spares(cluster, {2})
        work = Workload(cluster)
        for count in (3, 2):
            lost = cluster.wait_until_in_sync(0)[0]
            with work.running():
                cluster.call("reshard", shards=count)
                await_phase(cluster, phase)
                lost.kill()
                assert reshard(cluster, count)["shards"] == count
            lost.start()
            for k in range(count):
                primary = cluster.wait_until_in_sync(k)[0]
                assert primary.stop() == 0
                work.check()
                primary.start()


def test_it_moves_the_least_and_gives_the_memory_back(new_cluster):
    cluster = new_cluster(shards=3).start()
    add_spares(cluster, 1)
    with gradbus.connect(cluster.endpoint) as ps:
        table = ps.create_table("t", 30, "sgd")
        table.pull(np.arange(40_000) * 7919, create=True)
        cluster.call("create_matrix", name="blocks", rows=2, cols=1000, block=16)
        old = {name: cluster.call("lookup", name=name)["map"] for name in ("t", "blocks")}
        before = shard_status(cluster.shards[0])["memory_bytes"]
        moved = reshard(cluster, 4)["moved_bytes"]
        new = {name: cluster.call("lookup", name=name)["map"] for name in old}
        assert len(table) == 40_000
    assert moved == pytest.approx(10_000 * (8 + 30 * 4), rel=0.05)
    assert shard_status(cluster.shards[0])["memory_bytes"] < 0.8 * before
    assert np.bincount(new["t"]["slots"]).tolist() == [256] * 4
    assert (np.array(old["t"]["slots"]) != new["t"]["slots"]).sum() == 256
    assert new["blocks"]["bounds"] == [0, 256, 512, 752, 1000]
    assert new["blocks"]["shards"] in ([0, 3, 1, 2], [0, 1, 3, 2])
    assert cluster.call("create_table", name="later", dim=1)["map"]["slots"] == new["t"]["slots"]


def test_a_full_table_keeps_its_keys_and_evicts_the_oldest_next(new_cluster):
    cluster = new_cluster(shards=2).start()
    add_spares(cluster, 1)
    with gradbus.connect(cluster.endpoint) as ps:
        table = ps.create_table("t", 1, max_keys=3000)
        for first in range(0, 4000, 500):
            table.pull(np.arange(first, first + 500) * 7919, create=True)

        def held():
            return {int(key) // 7919 for keys, _ in table.scan() for key in keys}

        for count, first in (3, 4000), (2, 4200):
            kept = held()
            reshard(cluster, count)
            assert held() == kept and len(kept) == 3000
            table.pull(np.arange(first, first + 200) * 7919, create=True)
            assert len(kept - held()) == 200 and max(kept - held()) < 2000


def test_open_rounds_move_with_their_rows(new_cluster):
    """Equal changes in one round are averaged, and would be added if the sums were lost."""
    cluster = new_cluster(shards=1).start()
    add_spares(cluster, 1)
    keys = list(range(100))
    cluster.call("create_table", name="t", dim=1, init="zeros")
    for count in (2, 1, None):
        cluster.call("exchange", name="t", runs=[1, 0], round=1, keys=keys, changes=[4] * 100)
        assert cluster.call("pull", name="t", keys=keys)["values"] == pytest.approx([4] * 100)
        if count:
            reshard(cluster, count)


@pytest.mark.parametrize("op", ["pull", "exchange"])
def test_a_relayed_read_that_a_switch_has_overtaken_may_be_tried_again(new_cluster, op):
    def age(request):
        for item in request["tables"] if request["op"] == op else []:
            if "map_version" in item:
                item["map_version"] -= 1
        return request

    cluster = new_cluster(shards=1)
    with closing(Proxy(cluster.shards[0].endpoint, 0, age)) as proxy:
        cluster.shards[0].flags["advertise"] = proxy.endpoint
        cluster.start().call("create_table", name="t", dim=1)
        cluster.reshard(2)
        asked = {"keys": [1]} if op == "pull" else {"wanted": [1], "runs": [1, 0]}
        with pytest.raises(Refused, match="resharded") as refusal:
            cluster.call(op, tables=[{"name": "t", **asked}])
    assert refusal.value.retry


def test_an_old_map_is_refused_for_good_and_cursors_notice(new_cluster):
    cluster = new_cluster(shards=2).start()
    table = cluster.call("create_table", name="t", dim=1)
    cluster.call("create_matrix", name="s", rows=1, sparse=True)
    keys = list(range(50))
    cluster.call("set", name="s", rows=[0], cols=keys, values=[1] * 50)
    cluster.call("pull", name="t", keys=keys, create=True)
    page = cluster.call("scan", name="t", limit=5)
    entry_cursor = cluster.call("entries", name="s", row=0, limit=5)["cursor"]
    old = {"object": table["object"], "map_version": 1}
    sessions = [Session(shard.endpoint) for shard in cluster.shards]
    own = [key for key in keys if table["map"]["slots"][(key + mix(key >> 10)) % 1024] == 1]
    applied = {"keys": own, "create": True, "session": sessions[1].id, "seq": 1, **old}
    assert "values" in sessions[1].change("pull", keys=own, create=True, **old)
    reshard(cluster, 1)

    assert sessions[1].read("pull", **applied) == {"moved": True}
    for session in sessions:
        with pytest.raises(Refused) as refused:
            session.change("push", keys=[], gradients=[], **old)
        assert (refused.value.code, refused.value.retry) == ("moved", False)
    sessions[0].change("push", keys=[], gradients=[], object=table["object"], map_version=2)
    assert cluster.call("count_keys", name="t") == {"count": 50, "step": 1}
    assert sorted(cluster.call("scan", name="t", cursor=page["cursor"])["keys"]) == keys
    with pytest.raises(Refused, match=r"out_of_range.*resharded"):
        cluster.call("entries", name="s", row=0, cursor=entry_cursor)


@pytest.mark.parametrize("kind", ["table", "matrix"])
def test_without_room_nothing_changes(new_cluster, kind):
    cluster = new_cluster(shards=1).start()
    (small,) = add_spares(cluster, 1, max_memory="1M")
    with gradbus.connect(cluster.endpoint) as ps:
        if kind == "table":
            ps.create_table("big", 100).pull(np.arange(10_000), create=True)
        else:
            ps.create_matrix("big", 1, 1_000_000)
    before = cluster.call("lookup", name="big"), shard_status(cluster.shards[0])["memory_bytes"]
    said = cluster.refusal("reshard", 2)
    assert "the move was undone, and the cluster has 1 shard: shard 1:" in said
    assert "more bytes are needed" in said
    assert before == (
        cluster.call("lookup", name="big"),
        shard_status(cluster.shards[0])["memory_bytes"],
    )
    assert shard_status(small)["memory_bytes"] == 0


def test_a_full_shard_can_give_keys_away(new_cluster):
    cluster = new_cluster(shards=1)
    cluster.shards[0].flags["max_memory"] = "4M"
    add_spares(cluster.start(), 1)
    with gradbus.connect(cluster.endpoint) as ps:
        table = ps.create_table("t", 100)
        with pytest.raises(gradbus.Error, match="max-memory"):
            for first in range(0, 20_000, 100):
                table.pull(np.arange(first, first + 100), create=True)
        reshard(cluster, 2)
        table.pull(np.arange(first, first + 5000), create=True)
        assert len(table) == first + 5000


def test_a_move_shows_outlives_its_command_and_can_be_cancelled(new_cluster):
    cluster = watch(new_cluster(shards=1))

    def await_metric(name, value):
        wait_for(lambda: Metrics(cluster.merger)(name) == value, f"{name} to be {value}")

    cluster.start()
    cluster.call("create_matrix", name="w", rows=1, cols=8)
    cluster.call("set", name="w", rows=[0], values=list(range(8)))
    assert "start 'gradbus-shard --id 1' first" in cluster.refusal("reshard", 2, "--timeout=1")
    assert "from 1 to 256" in cluster.refusal("reshard", 0, code=2)
    assert cluster.cli("reshard", 1).stdout == "The cluster has 1 shard.\n"
    add_spares(cluster, 1, http=None)
    assert 'Spare shards\n  shard=1 state="up"' in cluster.cli("status").stdout

    with stalled_move(cluster, 2):
        command = [BIN / "gradbus", "reshard", "2", "--merger", cluster.endpoint]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as follower:
            assert follower.stderr.readline().startswith("1 to 2 shards: preparing")
            follower.send_signal(signal.SIGINT)
            assert "the move goes on" in follower.stderr.read()
        assert 'from=1 to=2 phase="preparing"' in cluster.cli("status").stdout
        assert overview(cluster.merger)["move"]["to"] == 2
        await_metric("move_target_shards", 2)
        assert "cancel it with 'gradbus reshard 1'" in cluster.refusal("reshard", 3)
        cluster.call("reshard", shards=1)
    assert reshard(cluster, 1)["shards"] == 1
    assert cluster.call("shards")["last_move"]["reason"] == "the move was cancelled"

    cluster.cli("reshard", 2)
    await_metric("reshards_total", 1)
    assert cluster.cli("reshard", 1).stdout.endswith("Shard 1 can be stopped.\n")
    assert cluster.call("get", name="w", rows=[0])["values"] == list(range(8))


def test_a_new_shard_must_have_the_plugins(new_cluster):
    cluster = new_cluster(shards=1)
    cluster.shards[0].flags["plugin"] = next(BUILD.glob("examples/*plugin*.so"))
    add_spares(cluster.start(), 1, plugin=None)
    assert "start it with the same plugins" in cluster.refusal("reshard", 2)


@pytest.mark.heavy
def test_checkpoints_and_restores_go_on_during_moves(new_cluster, tmp_path):
    cluster = new_cluster(shards=2).start()
    add_spares(cluster, 1)
    work = Workload(cluster)
    for turn, phase in enumerate(PHASES[:-1] * 2):
        count, folder = 3 - turn % 2, tmp_path / str(turn)
        cluster.call("reshard", shards=count)
        await_phase(cluster, phase)
        cluster.cli("checkpoint", folder)
        reshard(cluster, count)
        cluster.call("reshard", shards=5 - count)
        await_phase(cluster, phase)
        cluster.cli("restore", folder, "--replace")
        reshard(cluster, 5 - count)
        work.check()


@pytest.mark.heavy
def test_long_rows_move_while_functions_keep_rewriting_them(new_cluster):
    """Each call changes all that a shard holds, so only the calls themselves can keep up."""
    cluster = new_cluster(shards=2).start()
    add_spares(cluster, 1)
    cols = 8_000_000
    with gradbus.connect(cluster.endpoint) as ps:
        matrix = ps.create_matrix("w", 2, cols, dtype="int32")
        expected = np.array([np.zeros(cols), np.arange(cols) % 7], np.int32)
        matrix.set([0, 1], expected)
        random = np.random.default_rng(0)
        for count in (3, 2):
            cluster.call("reshard", shards=count)
            while "move" in cluster.call("shards"):
                some = random.choice(cols, 20, replace=False)
                matrix.increment(1, np.ones(20, np.int32), some)
                expected[1, some] += 1
                for call in [matrix.psf_async("add", 0, 1, 0) for _ in range(4)]:
                    call.result()
                expected[0] += 4 * expected[1]
            assert np.array_equal(matrix.get(), expected)
            moved = cluster.call("shards")["last_move"]["moved_bytes"]
            assert moved < 1.5 * expected.nbytes / 3
