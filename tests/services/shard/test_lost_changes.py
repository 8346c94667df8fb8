"""A shard never comes back as `up` with less than it has acknowledged."""

import shutil
import signal

import msgpack
import pytest
from disk import watch
from harness import Refused, Script, wait_for
from snapshots import assert_fields_are_required

COLS = 1000


def state(cluster):
    return cluster.call("shards")["shards"][0]["state"]


def write(cluster, value, **fields):
    """Straight to the shard, so that the merger sees nothing of it."""
    matrix = cluster.call("lookup", name="w")["object"]
    with Script(cluster.shards[0].endpoint) as call:
        call("set", object=matrix, rows=[0], values=[value] * COLS, **fields)


def values(cluster):
    return set(cluster.call("get", name="w", rows=[0])["values"])


def started(cluster):
    cluster.start().call("create_matrix", name="w", rows=1, cols=COLS)
    write(cluster, 1)
    return cluster


def rejoin(cluster, **flags):
    """Starts the shard, and returns its state once the merger has judged this run of it."""
    shard = cluster.shards[0]
    known = len(shard.log)
    shard.start(**flags)
    verdicts = "joined the merger", "gradbus readmit"
    wait_for(lambda: any(each in shard.log[known:] for each in verdicts), "the merger's verdict")
    return state(cluster)


def await_heartbeat(cluster):
    """Until the merger has noted all that the shard has on its disk."""
    with Script(cluster.shards[0].endpoint) as call:
        position = call("sync")["synced"]
    noted = b"durable" + msgpack.packb(position)  # as the journal has the field
    folder = cluster.merger.flags["data_dir"]
    wait_for(lambda: noted in max(folder.glob("journal-*")).read_bytes(), "a heartbeat")


@pytest.mark.parametrize(("end", "sync"), [("stop", "auto"), ("kill", "auto"), ("stop", "never")])
def test_an_older_directory_is_lost_even_if_only_direct_writes_are_missing(new_cluster, end, sync):
    cluster = started(new_cluster(shards=1, durable=True, sync=sync))
    merger, shard = cluster.services
    newer, older = shard.flags["data_dir"], cluster.folder / "older"
    assert shard.stop() == 0
    shutil.copytree(newer, older)
    assert rejoin(cluster) == "up"
    write(cluster, 2)
    if end == "kill":
        await_heartbeat(cluster)
    for service in shard, merger:
        assert not getattr(service, end)()
    merger.start()
    assert rejoin(cluster, data_dir=older) == "lost"
    with pytest.raises(Refused, match="data_lost: shard 0 has lost changes"):
        values(cluster)

    shard.kill()
    assert (rejoin(cluster, data_dir=newer), values(cluster)) == ("up", {2})

    shard.kill()
    assert rejoin(cluster, data_dir=older) == "lost"
    assert cluster.call("readmit", shard=0)["kept"] == ["w"]
    shard.kill()
    assert (rejoin(cluster), values(cluster)) == ("up", {1})


def test_a_recovery_that_gives_up_records_is_lost_until_readmitted(new_cluster):
    cluster = started(new_cluster(shards=1, durable=True))
    shard = cluster.shards[0]
    write(cluster, 2)
    write(cluster, 3)
    shard.kill()
    journal = max(shard.flags["data_dir"].glob("journal-*"))
    with journal.open("r+b") as file:
        file.seek(-COLS * 3 // 2, 2)  # in the last write but one, at a byte a value
        file.write(b"XXXX")
    (journal.parent / "recover").touch()
    assert rejoin(cluster) == "lost"
    shard.kill()
    assert rejoin(cluster) == "lost"
    cluster.call("readmit", shard=0)
    shard.kill()
    assert (rejoin(cluster), values(cluster)) == ("up", {1})


def test_a_recovery_that_loses_nothing_is_up(new_cluster):
    cluster = started(new_cluster(shards=1, durable=True))
    shard = cluster.shards[0]
    assert shard.stop() == 0
    snapshot = max(shard.flags["data_dir"].glob("snapshot-*"))
    snapshot.write_bytes(snapshot.read_bytes()[:-100])
    (snapshot.parent / "recover").touch()
    assert (rejoin(cluster), values(cluster)) == ("up", {1})


def test_a_power_loss_that_takes_only_unsynced_writes_is_up(new_cluster):
    cluster = new_cluster(shards=1, durable=True)
    disk = watch(cluster.shards[0], record=True)
    started(cluster)
    await_heartbeat(cluster)
    write(cluster, 2, sync=False)
    cluster.merger.kill()
    cluster.merger.start()
    cluster.wait_until_ready()  # so a heartbeat has come since the write
    assert disk.cut_power(cluster.shards[0]) > 0
    assert (rejoin(cluster), values(cluster)) == ("up", {1})


def test_a_snapshot_without_a_field_is_refused_with_its_name(new_cluster):
    cluster = started(new_cluster(shards=1, durable=True))
    cluster.call("create_table", name="t", dim=2)
    assert cluster.shards[0].stop() == 0
    required = {
        "owner": ["position", "salt"],
        "first_id": ["next_id", "sessions"],
        "outcomes": ["id", "last", "waiting"],
        "incarnation": ["cluster", "slices", "tables"],
        "part": ["format"],
        "marks": ["marks"],
        "evicted": ["shard", "step", "clock", "oldest", "count"],
    }
    assert_fields_are_required(cluster.shards[0], required)
    assert (rejoin(cluster), values(cluster)) == ("up", {1})


def test_an_empty_shard_that_may_have_been_replaced_denies_no_object(new_cluster):
    cluster = new_cluster(shards=1).start()

    def refusal():
        with Script(cluster.shards[0].endpoint) as call, pytest.raises(Refused) as refused:
            call("get", object=1, map_version=1, rows=[0])
        return refused.value.code

    wait_for(lambda: refusal() == "not_found", "the shard to join")
    cluster.merger.process.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: refusal() == "unavailable", "the shard to miss the merger")
    finally:
        cluster.merger.process.send_signal(signal.SIGCONT)
    wait_for(lambda: refusal() == "not_found", "the shard to hear from the merger")
