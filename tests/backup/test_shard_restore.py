"""`gradbus restore --shard`: a lost shard costs only what it held."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from harness import BIN, ROOT, Refused, Script, refusal, wait_for
from losses import await_states, despite_loss, lose_disk, put, row, states
from replicated import ReplicatedCluster
from resharding import add_spares

import gradbus

KEYS = np.arange(400, dtype=np.uint64)
COLS = np.arange(200)


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "backup"


def rows_on(cluster, shard, name):
    """All that a shard has of a table: each key's values and optimizer state, and its step."""
    table = cluster.call("lookup", name=name)["object"]
    with Script(cluster.shards[shard].endpoint) as call:
        page = call("scan", object=table, state=True)
        step = call("count_keys", object=table)["step"]
    count = len(page["keys"])
    rows = np.hstack([np.reshape(page[part], (count, -1)) for part in ("values", "state")])
    return dict(zip(page["keys"], rows.tolist(), strict=True)), step


def fill(client):
    table = client.create_table("t", dim=2, optimizer="adam", lr=0.1)
    table.push(KEYS, np.random.default_rng(1).normal(size=(len(KEYS), 2)))
    dense = client.create_matrix("d", 2, 6)
    dense.set([0, 1], np.arange(1, 13).reshape(2, 6))
    sparse = client.create_matrix("s", 3, sparse=True)
    sparse.psf("fill", 1, 5)
    sparse.set([0], [COLS + 1], COLS)
    return table, dense, sparse


def restore(cluster, backup, *flags):
    return json.loads(cluster.cli("restore", backup, "--shard", 1, "--json", *flags).stdout)


def test_the_other_shards_keep_their_newer_data_and_clients_go_on(new_cluster, backup):
    cluster = new_cluster(durable=True).start()
    with gradbus.connect(cluster.endpoint) as client:
        table, dense, sparse = fill(client)
        cluster.cli("checkpoint", backup)
        saved, _ = rows_on(cluster, 1, "t")
        with Script(cluster.shards[1].endpoint) as call:
            lost_cols = call("entries", object=client.objects()["s"]["object"], row=0)["cols"]
        for _ in range(3):
            table.push(KEYS, np.ones((len(KEYS), 2)))
        table.set_lr(0.5)
        dense.psf("scale", 0, 10)
        sparse.increment([0], [np.full(len(COLS), 1000)], COLS)
        sparse.psf("fill", 1, 0)
        sparse.psf("fill", 2, 7)
        client.rename("t", "renamed")
        newer, before = rows_on(cluster, 0, "renamed"), cluster.call("list")

        assert "has lost nothing" in cluster.refusal("restore", backup, "--shard", 1)
        assert "no shard 2" in cluster.refusal("restore", backup, "--shard", 2)
        lose_disk(cluster.shards[1])
        await_states(cluster, "up", "lost")
        plan = restore(cluster, backup, "--dry-run")
        assert sorted(plan["restored"]) == ["d", "renamed", "s"]
        assert states(cluster) == ["up", "lost"]
        assert restore(cluster, backup) == plan

        assert states(cluster) == ["up", "up"] and cluster.call("list") == before
        assert rows_on(cluster, 0, "renamed") == newer
        assert rows_on(cluster, 1, "renamed") == (saved, 4)
        assert despite_loss(lambda: dense.get([0])).tolist() == [[10, 20, 30, 4, 5, 6]]
        expected = np.where(np.isin(COLS, lost_cols), COLS + 1, COLS + 1001)
        assert sparse.get([0, 1, 2], COLS).tolist() == [list(expected), [0] * 200, [7] * 200]
        table.push(KEYS, np.ones((len(KEYS), 2)))
        assert [rows_on(cluster, shard, "renamed")[1] for shard in (0, 1)] == [5, 5]
    cluster.cli("checkpoint", backup, "--replace")


def test_a_checkpoint_from_another_number_of_shards(new_cluster, backup):
    small = new_cluster(shards=2).start()
    with gradbus.connect(small.endpoint) as client:
        fill(client)
    small.cli("checkpoint", backup)
    cluster = new_cluster(shards=3, durable=True).start()
    cluster.call("create_model", name="shifts-the-ids", weights=[[0.0]])
    cluster.cli("restore", backup)
    saved = rows_on(cluster, 1, "t")
    for _ in range(2):  # the first loss must not hide where the objects came from
        lose_disk(cluster.shards[1])
        await_states(cluster, "up", "lost", "up")
        assert sorted(restore(cluster, backup)["restored"]) == ["d", "s", "t"]
        assert rows_on(cluster, 1, "t") == saved
    assert cluster.call("get", name="d", rows=[0, 1])["values"] == list(range(1, 13))
    assert cluster.call("get", name="s", rows=[0, 1], cols=COLS.tolist())["values"] == [
        *range(1, 201),
        *[5] * 200,
    ]


@pytest.mark.parametrize("rule", ["keep", "drop"])
def test_objects_that_the_checkpoint_lacks(new_cluster, backup, rule):
    cluster = new_cluster(durable=True).start()
    put(cluster, "old", 1)
    put(cluster, "remade", 2)
    cluster.cli("checkpoint", backup)
    cluster.call("drop", name="remade")
    put(cluster, "remade", 3)
    lose_disk(cluster.shards[1])
    await_states(cluster, "up", "lost")
    assert restore(cluster, backup, "--dry-run")["missing"] == ["remade"]
    assert "lacks 'remade'" in cluster.refusal("restore", backup, "--shard", 1)
    assert states(cluster) == ["up", "lost"]
    restore(cluster, backup, "--missing", rule)
    expected = {"old": [1] * 4} | ({"remade": [3, 3, 0, 0]} if rule == "keep" else {})
    assert {name: row(cluster, name) for name in cluster.names()} == expected


def test_a_shard_with_older_data_keeps_the_slices_that_the_checkpoint_lacks(new_cluster, backup):
    cluster = new_cluster(durable=True).start()
    shard, older = cluster.shards[1], cluster.folder / "older"
    put(cluster, "a", 1)
    put(cluster, "b", 1)
    shard.stop()
    shutil.copytree(shard.flags["data_dir"], older)
    shard.start()
    wait_for(lambda: shard.log.count("joined") == 2, "it to join again")
    put(cluster, "a", 2)
    put(cluster, "b", 2)
    cluster.cli("checkpoint", backup, "--only", "a")
    shard.kill()
    shard.start(data_dir=older)
    await_states(cluster, "up", "lost")
    assert restore(cluster, backup, "--missing", "keep")["kept"] == ["b"]
    assert (row(cluster, "a"), row(cluster, "b")) == ([2] * 4, [2, 2, 1, 1])


def test_an_interrupted_restore_shows_nothing_and_can_be_run_again(new_cluster, backup):
    cluster = new_cluster(durable=True).start()
    with gradbus.connect(cluster.endpoint) as client:
        fill(client)
    cluster.cli("checkpoint", backup)
    saved, table = rows_on(cluster, 1, "t"), cluster.call("lookup", name="t")["object"]
    lose_disk(cluster.shards[1])
    await_states(cluster, "up", "lost")
    cluster.shards[0].kill()  # whose step the restore then waits for, with all the keys loaded
    words = [BIN / "gradbus", "restore", backup, "--shard=1", f"--merger={cluster.endpoint}"]
    with subprocess.Popen(words) as command, Script(cluster.shards[1].endpoint) as call:
        try:
            wait_for(lambda: any(each.get("entries") for each in call("status")["slices"]), "keys")
        finally:
            command.kill()
    for service in cluster.merger, cluster.shards[1]:
        service.kill()
    for service in cluster.services:
        service.start()
    await_states(cluster, "up", "restoring")
    with pytest.raises(Refused, match="unavailable: shard 1 is being restored.*again"):
        cluster.call("count_keys", name="t")
    with Script(cluster.shards[1].endpoint) as call, pytest.raises(Refused, match="being restored"):
        call("count_keys", object=table)
    restore(cluster, backup)
    assert rows_on(cluster, 1, "t") == saved


def test_a_machine_with_the_merger_and_a_shard_is_lost(new_cluster, backup):
    cluster = new_cluster(durable=True).start()
    put(cluster, "a", 1)
    cluster.cli("checkpoint", backup)
    put(cluster, "a", 2)
    cluster.merger.kill()
    lose_disk(cluster.shards[1])
    lose_disk(cluster.merger.start())
    await_states(cluster, "up", "lost")
    restore(cluster, backup)
    assert row(cluster, "a") == [2, 2, 1, 1]


@pytest.mark.parametrize(
    "flags", [["--dry-run"], ["--shard=0", "--only=a"], ["--shard=0", "--missing=ignore"]]
)
def test_flags_that_do_not_go_together(flags):
    assert flags[-1].split("=")[0] in refusal("restore", ROOT, *flags, code=2)


@pytest.mark.heavy
def test_every_copy_of_a_shard_is_lost(tmp_path, backup):
    with ReplicatedCluster(tmp_path / "cluster", shards=2) as cluster:
        put(cluster.start(), "a", 1)
        cluster.cli("checkpoint", backup)
        put(cluster, "a", 2)
        for copy in cluster.copies[1]:
            copy.kill()
        for copy in cluster.copies[1]:
            shutil.rmtree(copy.flags["data_dir"])
            copy.start()
        await_states(cluster, "up", "lost")
        restore(cluster, backup)
        assert cluster.wait_until_in_sync(1)[0].stop() == 0
        cluster.wait_until_ready()
        assert row(cluster, "a") == [2, 2, 1, 1]


@pytest.mark.heavy
def test_a_checkpoint_from_before_resharding(new_cluster, backup):
    cluster = new_cluster(durable=True).start()
    with gradbus.connect(cluster.endpoint) as client:
        fill(client)
    cluster.cli("checkpoint", backup)
    put(cluster, "later", 1)
    add_spares(cluster, 1)
    cluster.cli("reshard", 3)
    saved = rows_on(cluster, 1, "t")
    lose_disk(cluster.shards[1])
    await_states(cluster, "up", "lost", "up")
    assert restore(cluster, backup, "--missing=keep")["kept"] == ["later"]
    assert rows_on(cluster, 1, "t") == saved
    assert cluster.call("get", name="d", rows=[0, 1])["values"] == list(range(1, 13))


def test_without_a_checkpoint_the_other_shards_parts_can_be_kept(new_cluster):
    cluster = new_cluster(durable=True).start()
    with gradbus.connect(cluster.endpoint) as client:
        fill(client)
    kept = rows_on(cluster, 0, "t")
    lose_disk(cluster.shards[1])
    await_states(cluster, "up", "lost")
    assert "kept 't'" in cluster.cli("restore", "--shard=1", "--missing=keep").stdout
    assert rows_on(cluster, 0, "t") == kept
    counted = cluster.call("count_keys", name="t")
    assert (counted["count"], counted["step"]) == (len(kept[0]), 1)
    assert cluster.call("get", name="s", rows=[1], cols=COLS.tolist())["values"] == [5] * 200
