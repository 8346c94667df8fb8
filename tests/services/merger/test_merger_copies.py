"""Mergers that are copies of each other, with a real etcd."""

import json
import shutil
import signal
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager

import clients
import msgpack
import pytest
import zmq
from compat.test_compatibility import play
from etcd_server import Certificates, Etcd
from harness import (
    BIN,
    PATIENCE,
    ROOT,
    Script,
    Service,
    free_endpoint,
    refusal,
    run_gradbus,
    wait_for,
)
from merger_copies import EtcdCluster
from proxy import Proxy
from texts import topic_purity, write_topics
from watching import Metrics, fetch, overview, watch

import gradbus

heavy = pytest.mark.heavy


@pytest.fixture
def etcd(tmp_path):
    with Etcd(tmp_path / "etcd") as started:
        yield started


@pytest.fixture
def new_copies(tmp_path_factory, etcd):
    with ExitStack() as stack:
        yield lambda flags=None, **options: stack.enter_context(
            EtcdCluster(tmp_path_factory.mktemp("c"), etcd.merger_flags | (flags or {}), **options)
        )


@contextmanager
def counting(cluster):
    """A C and a Python client keep adding 1 to a row of their own, through the merger. It gives a
    function that waits for both to get further, and in the end checks that each addition counted
    once."""
    counts, stop = [0, 0], threading.Event()
    cluster.call("create_matrix", name="counts", rows=2, cols=4)

    def add(row, client):
        client.open("counts", table=False)
        while not stop.is_set():
            client.psf("counts", "add_s", row, row, 1)
            counts[row] += 1
            stop.wait(0.01)

    def progress():
        before = counts.copy()
        wait_for(lambda: all(map(lambda a, b: a > b + 1, counts, before)), "calls to go through")

    with ExitStack() as stack:
        for row, kind in enumerate([clients.C, clients.Python]):
            client = stack.enter_context(closing(kind(cluster.endpoint, PATIENCE)))
            thread = threading.Thread(target=add, args=[row, client])
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.set)
        progress()
        yield progress
        progress()
    with gradbus.connect(cluster.endpoint) as ps:
        assert ps.matrix("counts").get([0, 1]).tolist() == [[count] * 4 for count in counts]


def test_calls_and_events_go_on_whatever_happens_to_the_primary(new_copies, etcd):
    cluster = new_copies().grow()
    first, second = cluster.wait_until_mergers_in_sync()
    assert [each["endpoint"] for each in etcd.get()["in_sync"]] == [first.endpoint, second.endpoint]
    command = [BIN / "gradbus", "watch", "--since=0", "--json", f"--merger={cluster.endpoint}"]
    with (
        gradbus.connect(cluster.endpoint) as ps,
        subprocess.Popen([*command, "--count=6"], stdout=subprocess.PIPE) as watcher,
        zmq.Context.instance().socket(zmq.SUB) as subscriber,
        ExitStack() as cleanup,
    ):
        cleanup.callback(watcher.kill)
        events = ps.events(since=0, timeout=PATIENCE)
        subscriber.subscribe(b"catalog")
        subscriber.rcvtimeo = PATIENCE * 1000
        for copy in cluster.mergers:
            subscriber.connect(copy.flags["publish"])
        with counting(cluster) as progress:
            first.process.send_signal(signal.SIGSTOP)
            ps.create_matrix("paused", rows=1, cols=2)
            progress()
            first.process.send_signal(signal.SIGCONT)
            assert cluster.wait_until_mergers_in_sync() == [second, first]

            second.kill()
            shutil.rmtree(second.flags["data_dir"])
            ps.create_matrix("lost", rows=1, cols=2)
            progress()
            second.start()
            assert cluster.wait_until_mergers_in_sync() == [first, second]

            assert first.stop() == 0
            ps.create_matrix("stopped", rows=1, cols=2)
        kept = cluster.call("events", since=0)["events"]
        assert [each["number"] for each in kept] == list(range(1, 7))
        assert [each.get("name") for each in kept[-3:]] == ["paused", "lost", "stopped"]
        assert [next(events) for _ in kept] == kept
        assert list(map(json.loads, watcher.communicate(timeout=PATIENCE)[0].splitlines())) == kept
        published = [msgpack.unpackb(subscriber.recv_multipart()[1])]
        while published[-1]["name"] != "lost":
            published.append(msgpack.unpackb(subscriber.recv_multipart()[1]))
        assert all(published.count(each) == kept.count(each) == 1 for each in published)


def test_a_healthy_cluster_goes_on_while_etcd_is_away_or_wiped(new_copies, etcd):
    cluster = watch(new_copies()).grow()
    first, second = cluster.wait_until_mergers_in_sync()
    record = etcd.get()
    wait_for(lambda: fetch(second, "/readyz")[0] == 200, "the follower to be ready")
    assert (
        f"the primary is at {first.endpoint}"
        in wait_for(lambda: overview(second), "a page")["problem"]
    )
    assert f"follower  {second.endpoint}" in cluster.cli("status").stdout
    assert (Metrics(first)("shard_up"), Metrics(second)("shard_up")) == (2, None)
    with counting(cluster) as progress:
        etcd.stop()
        wait_for(lambda: Metrics(first)("copy_authority_up") == 0, "etcd to be missed")
        progress()
        assert "etcd at http://" in first.log
        assert "etcd at http://" in cluster.cli("status", check=False).stderr
        etcd.wipe()
        assert wait_for(etcd.get, "the record to be written again")["in_sync"] == record["in_sync"]
        for damage in '{"version": 1000}', "a note":
            etcd.put(damage)
            progress()
        wait_for(lambda: "not a record" in first.log, "the damage to be noticed")
        etcd.put(json.dumps(record))
        wait_for(lambda: etcd.get() != record, "the record to be brought up to date")
        assert first.stop() == 0
    assert etcd.get()["epoch"] == record["epoch"] + 1


@heavy
def test_losses_while_etcd_is_away_are_made_good_when_it_returns(new_copies, etcd):
    cluster = new_copies().grow()
    first, second = cluster.wait_until_mergers_in_sync()
    with counting(cluster) as progress:
        etcd.stop()
        second.process.send_signal(signal.SIGSTOP)
        with Script(first.endpoint) as script:
            wait_for(lambda: script("hello").get("lease_lapsed"), "the lease to run out")
        first.kill()
        second.process.send_signal(signal.SIGCONT)
        wait_for(lambda: "no copy can take over" in second.log, "etcd to be missed")
        assert "is the primary" not in second.log
        etcd.start()
        progress()
        assert "only 1 of 2 copies in sync" in cluster.cli("status", check=False).stderr

        second.kill()
        etcd.wipe()
        (second.flags["data_dir"] / "take-over").touch()
        second.start()
        progress()
        first.start()
        assert cluster.wait_until_mergers_in_sync() == [second, first]
        assert first.stop() == 0
        first.start()
        cluster.wait_until_mergers_in_sync()
        assert second.stop() == 0


def test_a_merger_of_1_0_0_gains_copies_with_tls_a_password_and_keys(tmp_path):
    stored = ROOT / "tests/compat/1.0.0"
    expected = json.loads((stored / "expected.json").read_text())
    with Etcd(tmp_path / "etcd", tls=True) as etcd:
        flags = etcd.merger_flags | etcd.add_user("merger", "open sesame")
        etcd.require_login()
        with EtcdCluster(tmp_path / "cluster", flags) as cluster:
            shutil.copytree(stored / "cluster", cluster.folder, dirs_exist_ok=True)
            old, new = cluster.mergers
            old.start()
            cluster.call("hello")
            for service in new, *cluster.shards:
                service.start()
            cluster.wait_until_ready()
            assert old.stop() == 0
            cluster.merger = new
            cluster.wait_until_ready()
            play(cluster, expected["portable"] | expected["local"])
            assert "sesame" not in old.log + new.log

            alone = dict.fromkeys(flags)
            assert old.start(**alone).wait() == 1
            assert "start it with --etcd" in old.log
            assert old.start(**flags | {"etcd_ca": Certificates(tmp_path / "ca").ca}).wait() == 1
            assert "certificate can't be trusted" in old.log


@heavy
def test_no_copy_guesses_that_it_is_the_newest_when_etcd_has_lost_the_record(new_copies, etcd):
    cluster = new_copies(shards=1).grow()
    newest, outdated = cluster.wait_until_mergers_in_sync()
    outdated.stop()
    cluster.call("create_model", name="model", weights=[[0.0]])
    newest.kill()
    etcd.wipe()
    for copy in outdated, newest:
        copy.start()
    wait_for(lambda: all("may be outdated" in copy.log for copy in cluster.mergers), "both to wait")
    (newest.flags["data_dir"] / "take-over").touch()
    assert cluster.wait_until_mergers_in_sync() == [newest, outdated]
    assert cluster.names() == ["model"]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_merger_can_give_up_its_copies_and_etcd(new_copies, etcd, end):
    cluster = new_copies(mergers=1, shards=1).grow()
    cluster.call("create_model", name="model", weights=[[0.0]])
    merger, marker = cluster.merger, cluster.merger.flags["data_dir"] / "stand-alone"
    getattr(merger, end)()
    etcd.stop()
    assert merger.start(etcd=None).wait() == 1
    assert "make the file 'stand-alone'" in merger.log
    marker.touch()
    for _ in "with the marker", "and without":
        merger.start()
        assert cluster.names() == ["model"]
        assert "copies" not in cluster.call("status") and not marker.exists()
        merger.kill()


def test_a_merger_that_was_started_without_etcd_by_mistake_is_passed_over(new_copies):
    cluster = new_copies(shards=1).grow()
    real, stray = cluster.wait_until_mergers_in_sync()
    cluster.call("create_matrix", name="m", rows=1, cols=1)
    stray.stop()
    shutil.rmtree(stray.flags["data_dir"])
    with gradbus.connect(cluster.endpoint, timeout=2) as ps:
        stray.start(etcd=None)
        wait_for(lambda: "listening" in stray.log.rpartition("stopped")[2], "the stray merger")
        real.kill()
        with pytest.raises(gradbus.Timeout, match=f"{stray.endpoint} runs without --etcd"):
            ps.objects()
    assert "shard 0" not in stray.log
    stray.stop()
    real.start()
    cluster.wait_until_ready()
    assert cluster.call("get", name="m", rows=[0])["values"] == [0]


@heavy
def test_a_merger_with_data_joins_etcd_after_an_empty_copy(new_copies):
    cluster = new_copies(shards=1)
    old, empty = cluster.mergers
    etcd_urls = old.flags["etcd"]
    old.start(etcd=None)
    cluster.call("create_model", name="model", weights=[[0.0]])
    old.stop()
    empty.start()
    cluster.call("create_model", name="other", weights=[[0.0]])
    (old.flags["data_dir"] / "take-over").touch()
    old.start(etcd=etcd_urls)
    wait_for(lambda: "stop that one" in old.log, "its advice")
    with pytest.raises(gradbus.Timeout):  # for longer than a takeover needs
        gradbus.connect(old.endpoint, timeout=3).objects()
    empty.stop()
    assert cluster.names() == ["model"]


@heavy
def test_every_copy_of_the_merger_is_lost(new_copies):
    cluster = new_copies(shards=1).grow()
    cluster.call("create_matrix", name="m", rows=1, cols=1)
    cluster.call("set", name="m", rows=[0], values=[7])
    for copy in cluster.mergers:
        copy.kill()
    for copy in cluster.mergers:
        shutil.rmtree(copy.flags["data_dir"])
        copy.start()
    words = "status", "--merger", cluster.endpoint, "--timeout=1"
    wait_for(lambda: "make the file 'take-over'" in refusal(*words), "its advice")
    (cluster.merger.flags["data_dir"] / "take-over").touch()
    cluster.wait_until_ready()
    assert cluster.call("get", name="m", rows=[0])["values"] == [7]


@heavy
def test_two_clusters_share_an_etcd_only_under_two_names(new_copies):
    ours = new_copies(mergers=1, shards=1)
    theirs = new_copies({"cluster_name": "theirs"}, mergers=1, shards=1)
    for service in *ours.services, *theirs.services:
        service.start()
    for cluster, name in (ours, "ours"), (theirs, "theirs"):
        cluster.wait_until_ready()
        cluster.call("create_matrix", name=name, rows=1, cols=1)
    theirs.merger.stop()
    theirs.merger.start(cluster_name=None)
    wait_for(lambda: "holds other data" in theirs.merger.log, "the mistake to be noticed")
    theirs.merger.stop()
    theirs.merger.start(cluster_name="theirs")
    assert (ours.names(), theirs.names()) == (["ours"], ["theirs"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"data_dir": None}, "--etcd needs --data-dir"),
        ({"etcd": "127.0.0.1:1"}, "is not a URL"),
        ({"etcd": None, "etcd_ca": "ca.pem"}, "--etcd-ca needs --etcd"),
        ({"advertise": "tcp://*:7700"}, "name one host"),
    ],
)
def test_wrong_usage(tmp_path, flags, expected):
    usual = {"shards": 1, "etcd": "http://127.0.0.1:1", "data_dir": tmp_path / "data"}
    merger = Service("gradbus-merger", tmp_path / "log", listen=free_endpoint(), **usual | flags)
    assert merger.start().wait() == 2
    assert expected in merger.log


def test_local_clusters_ignore_the_variable(monkeypatch, etcd):
    monkeypatch.setenv("GRADBUS_ETCD", etcd.merger_flags["etcd"])
    with gradbus.local(shards=1) as ps:
        assert "copies" not in ps.status()
    endpoint = free_endpoint()
    run_gradbus("up", "--listen", endpoint, "--shards=1", "--workers=0")
    run_gradbus("down", "--merger", f"{free_endpoint()},{endpoint}")
    assert not etcd.get()


@heavy
def test_a_machine_is_lost_with_the_primaries_of_the_merger_and_a_shard(new_copies, tmp_path):
    run_gradbus("keygen", tmp_path / "keys")
    cluster = new_copies(mergers=3, replicas=2, keys=tmp_path / "keys").start()
    with gradbus.connect(cluster.endpoint, key=cluster.key) as ps:
        matrix = ps.create_matrix("m", rows=1, cols=4)
        for round_, stop in enumerate([signal.SIGSTOP, signal.SIGKILL], 1):
            lost = cluster.wait_until_mergers_in_sync()[0], cluster.wait_until_in_sync(0)[0]
            for service in lost:
                service.process.send_signal(stop)
            matrix.increment(0, 1)
            assert matrix.psf("sum", 0) == 4 * round_
            for service in lost:
                service.kill()
                service.start()


def run_through_failover(cluster, op, times, *words):
    """Runs a command, and kills the primary as the command sends it that op for the nth time."""
    primary, follower = cluster.wait_until_mergers_in_sync()
    seen = []

    def count(request):
        seen.append(request["op"])
        if seen[-1] == op and seen.count(op) == times:
            primary.kill()
        return request

    with closing(Proxy(primary.endpoint, 0, count)) as proxy:
        done = run_gradbus(*words, f"--merger={proxy.endpoint},{follower.endpoint}")
    assert not primary.process, seen
    primary.start()
    return done


@heavy
@pytest.mark.parametrize(("op", "times"), [("post_stage", 2), ("job", 3)])
def test_a_job_outlasts_a_failover(new_copies, tmp_path, monkeypatch, op, times):
    from gensim.models import KeyedVectors  # it takes seconds

    monkeypatch.setenv("GRADBUS_PART_BYTES", "200000")  # or the workers get no stage
    cluster = new_copies(workers=2).grow()
    corpus, model = write_topics(tmp_path / "text", 500), tmp_path / "vectors.bin"
    run_through_failover(cluster, op, times, "train", "word2vec", corpus, "-o", model, "--dim=16")
    assert topic_purity(KeyedVectors.load_word2vec_format(model, binary=True)) > 0.95
    assert cluster.names() == []


@heavy
def test_a_checkpoint_and_a_restore_outlast_failovers(new_copies, tmp_path):
    cluster = new_copies().grow()
    cluster.call("create_model", name="net", weights=[[1.5, 2.5]])
    cluster.call("create_matrix", name="m", rows=1, cols=2)
    cluster.call("set", name="m", rows=[0], values=[3, 4])
    done = run_through_failover(cluster, "read_view", 1, "checkpoint", tmp_path / "saved")
    assert "starting the checkpoint again: the merger" in done.stderr
    for name in cluster.names():
        cluster.call("drop", name=name)
    run_through_failover(cluster, "commit_restore", 1, "restore", tmp_path / "saved")
    assert cluster.names() == ["m", "net"]
    with gradbus.connect(cluster.endpoint) as ps:
        assert ps.matrix("m").get(0).tolist() == [3, 4]


@heavy
def test_a_reshard_outlasts_a_failover(new_copies):
    cluster = new_copies().grow()
    with gradbus.connect(cluster.endpoint) as ps:
        ps.create_matrix("m", rows=1, cols=3000).set(0, range(3000))
    cluster.add_shard().start()
    wait_for(lambda: cluster.call("shards").get("spares"), "the new shard")
    run_through_failover(cluster, "shards", 2, "reshard", 3)  # its first look at the progress
    assert cluster.wait_until_mergers_in_sync()[0].stop() == 0
    with gradbus.connect(cluster.endpoint) as ps:
        assert len(ps.status()["shards"]) == 3
        assert ps.matrix("m").get(0).tolist() == list(range(3000))
