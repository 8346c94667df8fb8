"""Orders of events around a takeover that the simulation has found."""

import shutil
import threading
from contextlib import closing

import pytest
from harness import BUILD, PATIENCE, Refused, Script, wait_for
from proxy import Proxy
from replicated import ReplicatedCluster
from resharding import Session, wait_for_spares

import gradbus


@pytest.fixture
def cluster(tmp_path):
    with ReplicatedCluster(tmp_path, 1) as made:
        yield made


def test_a_follower_does_not_vouch_for_the_mergers_commands(cluster):
    """The merger relays `hello` for `await_changes`."""
    _, follower = cluster.start().wait_until_in_sync(0)
    with Script(follower.endpoint) as script:
        assert script("hello")["standby"]
        with pytest.raises(Refused, match="not the primary"):
            script("hello", relayed=True, session=1, after=1)


def test_a_copy_that_holds_only_dropped_objects_follows_its_empty_successor(cluster):
    old, empty = cluster.start().wait_until_in_sync(0)
    empty.kill()
    shutil.rmtree(empty.flags["data_dir"])
    cluster.call("create_matrix", name="dropped", rows=1, cols=4)
    old.kill()
    with Script(cluster.endpoint) as script:
        script.send("drop", name="dropped")
        wait_for(lambda: cluster.call("status")["pending"], "the drop to wait for the shard")
        empty.start()
        assert "error" not in script.receive()
    wait_for(lambda: cluster.report(0)["endpoint"] == empty.endpoint, "the takeover")
    old.start()
    assert cluster.wait_until_in_sync(0) == [empty, old]


def test_a_move_begins_again_if_the_new_primary_had_yet_to_replay_its_start(cluster):
    for copy in cluster.shards:
        copy.flags["plugin"] = BUILD / "tests/support/gate_plugin.so"
        copy.env = {name: str(copy.log_path.with_suffix(f".{name}")) for name in ("GATE", "BEGUN")}
    primary, follower = cluster.start().wait_until_in_sync(0)
    parcel_came, go_on = threading.Event(), threading.Event()

    def lose_later_parcels(header):
        if header["op"] == "move_in" and header["number"] > 1 and not go_on.is_set():
            parcel_came.set()
            go_on.wait(PATIENCE)
            raise EOFError
        return header

    spare = cluster.add_shard()
    with (
        gradbus.connect(cluster.endpoint) as ps,
        closing(Proxy(spare.flags["listen"], 0, lose_later_parcels)) as proxy,
        closing(Session(cluster.endpoint)) as operator,
    ):
        spare.start(advertise=proxy.endpoint, plugin=primary.flags["plugin"])
        wait_for_spares(cluster, {1})
        matrix = ps.create_matrix("m", 1, 1 << 20)
        primary.log_path.with_suffix(".GATE").touch()
        matrix.psf("crawl_add", 0)  # in which the follower stays
        operator.change("reshard", shards=2)
        assert parcel_came.wait(PATIENCE)
        matrix.psf("add_s", 0, 0, 1)  # which the first parcel lacks
        primary.kill()
        go_on.set()
        wait_for(lambda: cluster.report(0)["endpoint"] == follower.endpoint, "the takeover")
        follower.log_path.with_suffix(".GATE").touch()
        wait_for(lambda: "move" not in cluster.call("status"), "the move to end")
        assert len(cluster.call("shards")["shards"]) == 2
        assert (matrix.get(0) == 2).all()


def test_a_lone_shard_that_was_cut_off_as_it_gained_copies_is_not_called_lost(cluster):
    lone, added = cluster.shards
    cut_off, reaches = threading.Event(), threading.Event()

    def hold(header):
        if header["op"] == "group":
            cut_off.set()
        if cut_off.is_set():
            reaches.wait(PATIENCE)
        return header

    cluster.merger.start(replicas=None)
    with closing(Proxy(cluster.endpoint, 0, hold)) as proxy:
        lone.start(merger=proxy.endpoint)
        wait_for(lambda: cluster.call("status")["ready"], "the shard")
        cluster.call("create_matrix", name="m", rows=1, cols=4)
        cluster.merger.stop()
        cluster.merger.start(replicas=2)
        assert cut_off.wait(PATIENCE)
        added.start()
        wait_for(lambda: "start the one at" in cluster.merger.log, "the merger to miss it")
        reaches.set()
        assert cluster.wait_until_in_sync(0) == [lone, added]
        assert "put the data back" not in cluster.merger.log
        cluster.stop()
