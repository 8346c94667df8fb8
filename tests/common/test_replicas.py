"""Copies of a shard, with the merger as their authority."""

import json
import resource
import shutil
import signal
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pytest
from compat.test_compatibility import play
from harness import ROOT, Refused, Script, free_endpoint, run_gradbus, wait_for
from losses import await_states
from proxy import Proxy
from replicated import ReplicatedCluster

import gradbus

heavy = pytest.mark.heavy


@pytest.fixture
def replicated(tmp_path):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(ReplicatedCluster(tmp_path, 1, **options))


class Counter:
    """A table whose one value counts the pushes that were acknowledged."""

    def __init__(self, cluster):
        self.client = gradbus.connect(cluster.endpoint, key=cluster.key)
        self.table = self.client.create_table("n", dim=4, optimizer="sgd", lr=1, init="zeros")
        self.keys = np.arange(500)
        self.count = 0

    def add(self):
        self.table.push(self.keys, -np.ones((len(self.keys), 4), np.float32))
        self.count += 1

    def check(self):
        assert (self.table.pull(self.keys) == self.count).all()

    @contextmanager
    def counting(self):
        stop, errors = threading.Event(), []

        def count():
            try:
                while not stop.wait(0.002):
                    self.add()
                    self.check()
            except Exception as error:
                errors.append(error)

        def move_on():
            goal = self.count + 20
            wait_for(lambda: errors or self.count >= goal, "more pushes")
            assert not errors

        thread = threading.Thread(target=count)
        thread.start()
        try:
            move_on()
            yield move_on
            move_on()
        finally:
            stop.set()
            thread.join()
        self.check()


def lose(copy):
    copy.kill()
    shutil.rmtree(copy.flags["data_dir"])


@pytest.mark.parametrize("replicas", [2, 3])
def test_each_primary_in_turn_is_lost_with_its_disk(replicated, tmp_path, replicas):
    run_gradbus("keygen", tmp_path / "keys")
    cluster = replicated(replicas=replicas, journal_budget="256K", keys=tmp_path / "keys").start()
    with Counter(cluster).counting() as move_on:
        for _ in range(2):
            primary = cluster.wait_until_in_sync(0)[0]
            lose(primary)
            move_on()
            primary.start()


def test_a_paused_primary_serves_nothing_after_its_replacement(replicated):
    cluster = replicated().start()
    counter = Counter(cluster)
    counter.add()
    table = cluster.call("lookup", name="n")["object"]
    old, new = cluster.wait_until_in_sync(0)
    with Script(old.endpoint) as reader, Script(old.endpoint) as writer:
        assert reader("pull", object=table, keys=[0])["values"] == [1] * 4
        writer("hello")
        old.process.send_signal(signal.SIGSTOP)
        counter.add()
        reader.send("pull", object=table, keys=[0])
        writer.send("push", object=table, keys=[0], gradients=[9] * 4)
        old.process.send_signal(signal.SIGCONT)
        assert cluster.wait_until_in_sync(0) == [new, old]
        for script in (reader, writer):
            script.send("hello", id="last")
            while (reply := script.receive()).get("id") != "last":
                assert reply["error"]["code"] == "unavailable"
    lose(new)
    counter.check()


def test_restarts_in_turn_hand_over_and_need_no_snapshot(replicated):
    cluster = replicated().start()
    with Counter(cluster).counting() as move_on:
        snapshots = sum(copy.log.count("taking a snapshot") for copy in cluster.shards)
        for role in (1, 0, 0):
            copy = cluster.wait_until_in_sync(0)[role]
            assert copy.stop() == 0
            move_on()
            copy.start()
        cluster.wait_until_in_sync(0)
    assert sum(copy.log.count("taking a snapshot") for copy in cluster.shards) == snapshots


def test_copies_go_on_while_the_merger_is_away_and_all_restart(replicated):
    cluster = replicated().start()
    counter = Counter(cluster)
    with counter.counting() as move_on:
        cluster.merger.kill()
        wait_for(lambda: all("no copy can take over" in s.log for s in cluster.shards), "warnings")
        move_on()
        for copy in cluster.shards:
            copy.kill()
        cluster.merger.flags["replicas"] = None
        for service in cluster.services:
            service.start()
    assert cluster.report(0)["replicas"] == 2


def test_a_copy_that_was_left_behind_leads_only_once_it_is_readmitted(replicated):
    cluster = replicated().start()
    counter = Counter(cluster)
    counter.add()
    primary, follower = cluster.wait_until_in_sync(0)
    follower.kill()
    counter.add()
    assert "1 of 2 copies" in cluster.cli("status", check=False).stderr
    primary.kill()
    follower.start()
    wait_for(lambda: "outdated" in cluster.report(0).get("problem", ""), "the merger to notice")
    assert cluster.report(0)["state"] == "away"
    assert primary.endpoint in cluster.report(0)["problem"]

    shutil.rmtree(primary.flags["data_dir"])
    primary.start()
    wait_for(lambda: cluster.report(0)["state"] == "lost", "the loss to show")
    cluster.cli("readmit", 0)
    assert cluster.wait_until_in_sync(0) == [follower, primary]
    assert cluster.call("pull", name="n", keys=[0])["values"] == [1] * 4


def test_a_running_cluster_gains_copies(replicated):
    cluster = replicated(replicas=1)
    for service in cluster.services:
        service.start()
    counter = Counter(cluster)
    with counter.counting():
        cluster.merger.stop()
        cluster.merger.start(replicas=2)
        cluster.add_copy(0).start()
        lose(cluster.wait_until_in_sync(0)[0])


def test_shards_that_1_0_0_stored_gain_copies(tmp_path):
    stored = ROOT / "tests/compat/1.0.0"
    expected = json.loads((stored / "expected.json").read_text())
    with ReplicatedCluster(tmp_path) as cluster:
        shutil.copytree(stored / "cluster", cluster.folder, dirs_exist_ok=True)
        cluster.start()
        for old, _ in cluster.copies:
            assert old.stop() == 0
        cluster.wait_until_ready()
        cluster.shards.sort(key=lambda copy: not copy.process)  # `play` asks the first ones
        play(cluster, expected["portable"] | expected["local"])


def test_a_spare_copy_steps_in_and_a_cloned_directory_becomes_a_copy_of_its_own(replicated):
    cluster = replicated().start()
    counter = Counter(cluster)
    counter.add()
    primary, follower = cluster.wait_until_in_sync(0)
    clone = cluster.add_copy(0)
    shutil.copytree(primary.flags["data_dir"], clone.flags["data_dir"])
    clone.start()
    wait_for(lambda: len(cluster.report(0)["copies"]) == 3 and "following" in clone.log, "a spare")
    assert cluster.in_sync(0) == [primary, follower]
    wait_for(lambda: "waits for a place" in cluster.cli("status").stdout, "it to say so")
    with counter.counting():
        lose(primary)
        assert cluster.wait_until_in_sync(0) == [follower, clone]
        lose(follower)


def test_a_clone_of_a_lone_shard_does_not_serve_beside_it(replicated):
    cluster = replicated(replicas=1)
    for service in cluster.services:
        service.start()
    counter = Counter(cluster)
    counter.add()
    original, clone = cluster.shards[0], cluster.add_copy(0)
    cluster.stop()
    shutil.copytree(original.flags["data_dir"], clone.flags["data_dir"])
    original.start()
    with counter.counting():
        clone.start()
        wait_for(lambda: "listening" in clone.log, "the clone to start")
        cluster.merger.start(replicas=2)
        wait_for(lambda: "with an empty directory" in clone.log, "its refusal")
    assert cluster.in_sync(0) == [original]


def test_a_clone_is_turned_away_by_a_merger_without_replicas(replicated):
    cluster = replicated(replicas=1)
    for service in cluster.services:
        service.start()
    counter = Counter(cluster)
    original, clone = cluster.shards[0], cluster.add_copy(0)
    original.stop()
    shutil.copytree(original.flags["data_dir"], clone.flags["data_dir"])
    original.start()
    wait_for(lambda: original.log.count("joined the merger") == 2, "the shard to join again")
    assert clone.start().wait() == 1
    assert "has no --replicas" in clone.log
    counter.add()
    counter.check()


def test_other_data_is_never_overwritten(replicated, new_cluster):
    other = new_cluster(shards=1, durable=True).start()
    other.call("create_matrix", name="kept", rows=1, cols=1)
    other.call("set", name="kept", rows=[0], values=[7])
    other.shards[0].stop()
    cluster = replicated().start()
    stranger = cluster.add_copy(0).start(data_dir=other.shards[0].flags["data_dir"])
    wait_for(lambda: "holds other data" in stranger.log, "its refusal")
    assert stranger.stop() == 0
    other.shards[0].start()
    other.wait_until_ready()
    assert other.call("get", name="kept", rows=[0])["values"] == [7]


@heavy
def test_another_clusters_merger_keeps_no_trace_of_the_copies(replicated, new_cluster):
    def start_and_await_refusal(copy, **flags):
        earlier = len(copy.log)
        copy.start(**flags)
        wait_for(lambda: "holds other data" in copy.log[earlier:], "its refusal")

    other = new_cluster(shards=1, durable=True).start()
    other.call("create_matrix", name="theirs", rows=1, cols=1)
    other.stop()
    cluster = replicated().start()
    counter = Counter(cluster)
    counter.add()
    own = cluster.merger.flags["data_dir"]
    cluster.merger.stop()
    cluster.merger.start(data_dir=other.merger.flags["data_dir"], replicas=None)
    await_states(cluster, "foreign")
    counter.add()
    for copy in cluster.shards:
        copy.kill()
        start_and_await_refusal(copy)
    cluster.merger.stop()

    cluster.merger.start(data_dir=own, replicas=2)
    counter.check()
    assert other.start().names() == ["theirs"]
    stray = cluster.wait_until_in_sync(0)[1]
    stray.stop()
    start_and_await_refusal(stray, merger=other.endpoint)
    other.cli("status")


@heavy
@pytest.mark.parametrize("late", ["frozen", "restarted"])
def test_a_copy_with_data_may_reach_an_empty_merger_after_an_empty_copy(replicated, late):
    cluster = replicated().start()
    Counter(cluster).add()
    survivor, replaced = cluster.wait_until_in_sync(0)
    lose(cluster.merger)
    lose(replaced)
    if late == "frozen":
        survivor.process.send_signal(signal.SIGSTOP)
    else:
        survivor.kill()
    cluster.merger.start()
    replaced.start()
    assert cluster.wait_until_in_sync(0, 1) == [replaced]
    if late == "frozen":
        survivor.process.send_signal(signal.SIGCONT)
    else:
        survivor.start()
    wait_for(lambda: "rebuilt the catalog" in cluster.merger.log, "the rebuild")
    assert cluster.wait_until_in_sync(0) == [survivor, replaced]
    lose(survivor)
    with gradbus.connect(cluster.endpoint) as client:
        assert client.table("n").pull([0]).tolist() == [[1] * 4]


@heavy
def test_an_outdated_copy_waits_for_the_others_at_an_empty_merger(replicated):
    cluster = replicated().start()
    counter = Counter(cluster)
    counter.add()
    primary, follower = cluster.wait_until_in_sync(0)
    follower.kill()
    counter.add()
    primary.kill()
    lose(cluster.merger)
    cluster.merger.start(replicas=None)
    follower.start()
    wait_for(lambda: "may be outdated" in follower.log, "its doubt")
    cluster.merger.stop()
    cluster.merger.start(replicas=2)
    wait_for(lambda: "may be outdated" in cluster.cli("status", check=False).stdout, "its doubt")
    primary.start()
    assert cluster.wait_until_in_sync(0) == [primary, follower]
    counter.check()


def test_the_lag_of_a_copy_that_cannot_reach_its_primary_grows(replicated):
    cluster = replicated()
    primary, cut_off = cluster.shards
    with closing(Proxy(primary.endpoint, 0)) as proxy:
        cluster.merger.start()
        primary.start(advertise=proxy.endpoint)
        cluster.call("create_model", name="model", weights=[[0.0]])
        wait_for(lambda: "is the primary" in primary.log, "the first copy to lead")
    with Script(primary.endpoint) as script:
        for _ in range(30):
            script("open_session")
    cut_off.start()

    def lag():
        listed = cluster.report(0)["copies"]
        return sum(each["lag"] for each in listed if each["endpoint"] == cut_off.endpoint)

    wait_for(lambda: lag() > 30, "its lag to show")


@heavy
def test_two_copies_with_one_address_say_so(replicated):
    cluster = replicated().start()
    primary, follower = cluster.wait_until_in_sync(0)
    follower.stop()
    follower.start(advertise=primary.endpoint)
    wait_for(lambda: "its own --advertise" in follower.log, "its complaint")
    Counter(cluster).add()
    assert "is the primary" not in follower.log


def test_replicas_are_lowered_and_a_read_only_key_gets_no_journal(replicated, tmp_path):
    run_gradbus("keygen", tmp_path / "keys")
    run_gradbus("keygen", tmp_path / "keys", "reader", "--read-only")
    cluster = replicated(keys=tmp_path / "keys").start()
    primary, follower = cluster.wait_until_in_sync(0)
    for service, op in (primary, "follow"), (cluster.merger, "group"):
        for key, why in ("reader", "unknown_op|read-only"), ("admin", "invalid_argument"):
            script = Script(service.endpoint, tmp_path / f"keys/{key}.key")
            with script, pytest.raises(Refused, match=why):
                script(op, shard=0)
    with Counter(cluster).counting() as move_on:
        cluster.merger.stop()
        cluster.merger.start(replicas=1)
        assert primary.stop() == 0
        move_on()
        follower.kill()
        follower.start()
    cluster.cli("status")


def test_a_marker_that_was_not_needed_does_not_stay(replicated):
    cluster = replicated().start()
    markers = [copy.flags["data_dir"] / "take-over" for copy in cluster.shards]
    for marker in markers:
        marker.touch()
    wait_for(lambda: not any(marker.exists() for marker in markers), "the markers to go")


@heavy
def test_a_follower_with_a_full_disk_says_so_and_catches_up_later(replicated):
    cluster = replicated().start()
    primary, follower = cluster.wait_until_in_sync(0)
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    counter = Counter(cluster)
    with counter.counting() as move_on:
        resource.prlimit(follower.process.pid, resource.RLIMIT_FSIZE, (10_000, unlimited[1]))
        cluster.wait_until_in_sync(0, 1)
        move_on()
        wait_for(lambda: "can't follow" in cluster.cli("status", check=False).stdout, "the cause")
        resource.prlimit(follower.process.pid, resource.RLIMIT_FSIZE, unlimited)
        cluster.wait_until_in_sync(0)
    lose(primary)
    counter.check()


def test_a_shard_without_a_directory_keeps_its_data_when_replicas_are_asked_for(new_cluster):
    cluster = new_cluster(shards=1, durable=True)
    cluster.shards[0].flags["data_dir"] = None
    counter = Counter(cluster.start())
    counter.add()
    cluster.merger.stop()
    cluster.merger.start(replicas=2)
    wait_for(lambda: "goes on alone" in cluster.shards[0].log, "its warning")
    counter.check()


def test_large_records_reach_a_follower_from_memory_and_from_the_journal(replicated):
    cluster = replicated().start()
    primary, follower = cluster.wait_until_in_sync(0)
    values = np.random.default_rng(0).random((2, 1_500_000), np.float32)
    with gradbus.connect(cluster.endpoint) as client:
        matrix = client.create_matrix("m", *values.shape)
        matrix.set([0], values[:1])
        follower.stop()
        primary.stop()  # so that it keeps nothing in memory
        primary.start()
        matrix.set([1], values[1:])
        follower.start()
        lose(cluster.wait_until_in_sync(0)[0])
        assert (matrix.get([0, 1]) == values).all()
    assert "error" not in follower.log


def test_a_damaged_snapshot_is_written_again_for_a_new_copy(replicated):
    cluster = replicated().start()
    counter = Counter(cluster)
    counter.add()
    primary, follower = cluster.wait_until_in_sync(0)
    lose(follower)
    newest = max(primary.flags["data_dir"].glob("snapshot-0*"))
    newest.write_bytes(newest.read_bytes()[:-60] + bytes(60))
    follower.start()
    cluster.wait_until_in_sync(0)
    assert "damaged" in follower.log
    lose(primary)
    counter.check()


def test_a_copy_needs_a_directory_and_a_follower_says_who_leads(replicated):
    cluster = replicated().start()
    primary, follower = cluster.wait_until_in_sync(0)
    with Script(follower.endpoint) as script:
        assert script("hello")["primary"] == primary.endpoint
        with pytest.raises(Refused, match="unavailable: this shard is not the primary"):
            script("open_session")
    bare = cluster.add_copy(0).start(data_dir=None)
    assert bare.wait() == 1
    assert "needs --data-dir" in bare.log


def test_status_and_metrics_show_each_copy(replicated):
    cluster = replicated()
    sites = {each: free_endpoint().removeprefix("tcp://") for each in cluster.services}
    for service, address in sites.items():
        service.flags["http"] = address
    primary, follower = cluster.start().wait_until_in_sync(0)
    shown = cluster.cli("status").stdout
    assert f"primary   {primary.endpoint}" in shown and f"follower  {follower.endpoint}" in shown

    def shows(service, path, *lines):
        def has_lines():
            with suppress(HTTPError), urlopen(f"http://{sites[service]}/{path}") as page:
                return set(lines) <= set(page.read().decode().splitlines())

        wait_for(has_lines, f"{lines} at /{path}")

    shows(primary, "metrics", "gradbus_copy_primary 1", "gradbus_copies_in_sync 2")
    shows(
        follower, "metrics", "gradbus_copy_primary 0", "gradbus_copy_in_sync 1", "gradbus_ready 1"
    )
    labels = f'{{shard="0",endpoint="{follower.endpoint}"}}'
    figures = {"primary": 0, "in_sync": 1, "lag_records": 0}
    shows(
        cluster.merger,
        "metrics",
        *(f"gradbus_shard_copy_{name}{labels} {value}" for name, value in figures.items()),
    )
    cluster.merger.kill()
    primary.kill()
    shows(follower, "metrics", "gradbus_ready 0", "gradbus_copy_authority_up 0")
