"""A routine backup never destroys what it can't replace, and recovering from one just works."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest
from harness import Refused, wait_for
from losses import await_states, put, states

RELEASED = Path(__file__).parents[1] / "compat" / "1.0.0"


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.parent.rglob("*")}


def values(cluster):
    return {name: cluster.call("get", name=name, rows=[0])["values"][3] for name in cluster.names()}


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "backup"


@pytest.fixture
def live(new_cluster, backup):
    cluster = new_cluster(durable=True).start()
    put(cluster, "a", 1)
    put(cluster, "b", 2)
    cluster.cli("checkpoint", backup)
    return cluster


@pytest.fixture
def saved(new_cluster, backup):
    """What a restore of the backup gives."""

    def restore():
        cluster = new_cluster(shards=3).start()
        cluster.cli("restore", backup)
        return values(cluster)

    return restore


def refused(cluster, backup, *flags):
    before = files(backup)
    said = cluster.refusal("checkpoint", backup, "--replace", *flags)
    assert files(backup) == before
    return said


def restart(cluster, service, data_dir, *wanted):
    service.kill()
    service.start(data_dir=cluster.folder / data_dir)
    await_states(cluster, *wanted)


def keep_copy(cluster, service, name):
    assert service.stop() == 0
    shutil.copytree(service.flags["data_dir"], cluster.folder / name)
    service.start()
    cluster.wait_until_ready()


def test_a_rebuilt_merger_replaces_the_backup_only_by_force(live, backup):
    restart(live, live.merger, "empty", "up", "up")
    assert "--force" in refused(live, backup)
    live.cli("checkpoint", backup, "--replace", "--force")
    live.cli("checkpoint", backup, "--replace")


def test_the_merger_of_another_cluster_never_replaces_the_backup(live, backup, saved, new_cluster):
    other = new_cluster(durable=True).start()
    put(other, "theirs", 0)
    other.call("drop", name="theirs")
    other.stop()
    restart(live, live.merger, other.folder / "merger", "foreign", "foreign")
    assert "the merger has lost its own" in refused(live, backup)
    assert "nothing was saved" in live.refusal("checkpoint", backup.with_name("dated"))
    for shard in 0, 1:
        assert json.loads(live.cli("readmit", shard, "--json").stdout)["erased"] == 2
    assert "--force" in refused(live, backup)
    for name in "ab":  # as a program that starts again does
        put(live, name, 0)
    assert "another cluster" in refused(live, backup)
    assert "another cluster" in refused(live, backup, "--only", "a")

    live.cli("restore", backup, "--replace")
    put(live, "a", 5)
    live.cli("checkpoint", backup, "--replace")
    assert saved() == {"a": 5, "b": 2}


def test_deliberate_changes_need_no_flag(live, backup, saved):
    live.call("drop", name="a")
    live.call("rename", name="b", to="c")
    live.cli("checkpoint", backup, "--replace")
    live.call("drop", name="c")
    assert "no objects at all" in refused(live, backup)
    put(live, "c", 7)
    live.cli("checkpoint", backup, "--replace")
    assert saved() == {"c": 7}


def test_another_cluster_replaces_only_what_it_has_restored(live, backup, new_cluster, saved):
    other = new_cluster().start()
    other.cli("restore", backup, "--only", "a")
    assert "never had its 'b'" in refused(other, backup)
    older = shutil.copytree(backup, backup.with_name("older"))
    live.cli("checkpoint", backup, "--replace")
    other.cli("restore", backup, "--only", "b")
    assert "never had its 'a'" in refused(other, backup)
    other.cli("restore", backup, "--only", "a", "--replace")
    other.call("drop", name="a")
    for folder in backup, older:
        other.cli("checkpoint", folder, "--replace")
    assert saved() == {"b": 2}

    stranger = new_cluster().start()
    put(stranger, "z", 9)
    refused(stranger, backup)
    stranger.cli("checkpoint", backup, "--replace", "--force")
    assert saved() == {"z": 9}


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_what_a_readmit_dropped_stays_in_the_backup(live, backup, saved, ending):
    restart(live, live.shards[1], "empty", "up", "lost")
    assert "came back without its data" in refused(live, backup)
    live.cli("readmit", 1)
    getattr(live.merger, ending)()
    live.merger.start()
    live.wait_until_ready()
    put(live, "a", 0)
    assert "a readmit has cost the cluster data of its 'a'" in refused(live, backup)
    live.cli("restore", backup, "--only", "a", "--replace")
    assert "its 'b'" in refused(live, backup)
    live.cli("restore", backup, "--only", "b")
    live.cli("checkpoint", backup, "--replace")
    assert saved() == {"a": 1, "b": 2}


def test_a_slice_that_is_out_of_date_takes_force_once(live, backup):
    keep_copy(live, live.shards[1], "older")
    put(live, "a", 3)
    live.cli("checkpoint", backup, "--replace")
    restart(live, live.shards[1], "older", "up", "lost")
    assert "kept 'a', whose slice may be out of date" in live.cli("readmit", 1).stdout
    assert "readmit" in refused(live, backup)
    live.cli("checkpoint", backup, "--replace", "--force")
    live.cli("checkpoint", backup, "--replace")


def test_a_cluster_that_went_back_in_time_is_refused(live, backup):
    keep_copy(live, live.merger, "older")
    for name in "cde":
        live.call("create_model", name=name)
    live.cli("checkpoint", backup, "--replace")
    live.merger.kill()
    live.merger.start(data_dir=live.folder / "older")
    wait_for(lambda: "away" not in states(live), "the shards to be heard")
    for shard, state in enumerate(states(live)):
        if state != "up":
            live.cli("readmit", shard)
    for _ in range(3):
        assert "gone back" in refused(live, backup)
    live.cli("restore", backup, "--replace")
    for _ in range(2):
        live.cli("checkpoint", backup, "--replace")


def test_later_checkpoints_do_not_hide_that_a_cluster_went_back(live, backup, new_cluster, saved):
    services = [live.merger, *live.shards]

    def copy_directories(source, target):
        for service in reversed(services):
            assert service.stop() == 0
        for service in services:
            shutil.rmtree(f"{service.flags['data_dir']}{target}", ignore_errors=True)
            shutil.copytree(*(f"{service.flags['data_dir']}{end}" for end in (source, target)))
            service.start()
        live.wait_until_ready()

    copy_directories("", ".older")
    put(live, "a", 3)
    live.cli("checkpoint", backup, "--replace")
    copy_directories(".older", "")
    hourly = backup.with_name("hourly")
    for _ in range(3):
        live.cli("checkpoint", hourly, "--replace")
        assert "gone back" in refused(live, backup)
    for cluster in live, new_cluster().start():
        cluster.cli("restore", hourly, "--replace")
        refused(cluster, backup)
    assert saved() == {"a": 3, "b": 2}
    live.cli("restore", backup, "--replace")
    live.cli("checkpoint", backup, "--replace")


def test_a_rollback_does_not_give_up_the_newer_backup(live, backup, saved):
    weekly = shutil.copytree(backup, backup.with_name("weekly"))
    put(live, "a", 3)
    live.cli("checkpoint", backup, "--replace")
    live.cli("restore", weekly, "--replace")
    for _ in range(2):  # the second time, from a checkpoint that is newer than the backup
        assert "another checkpoint's version of its 'a'" in refused(live, backup)
        live.cli("checkpoint", weekly, "--replace")
        live.cli("restore", weekly, "--replace")
    assert saved() == {"a": 3, "b": 2}
    live.cli("checkpoint", backup, "--replace", "--force")
    for folder in backup, weekly:
        live.cli("checkpoint", folder, "--replace")


def test_restoring_an_older_version_beside_the_object_needs_no_flag(live, backup, saved):
    weekly = shutil.copytree(backup, backup.with_name("weekly"))
    put(live, "a", 3)
    live.cli("checkpoint", backup, "--replace")
    live.call("rename", name="a", to="newer")
    live.cli("restore", weekly, "--only", "a")
    live.cli("checkpoint", backup, "--replace")
    assert saved() == {"a": 1, "b": 2, "newer": 3}


def test_restoring_an_older_backup_does_not_give_up_the_newer(live, backup):
    older = shutil.copytree(backup, backup.with_name("older"))
    put(live, "a", 3)
    live.cli("checkpoint", backup, "--replace")
    restart(live, live.shards[1], "empty", "up", "lost")
    live.cli("readmit", 1)
    live.cli("restore", older)
    assert "readmit" in refused(live, backup)
    live.cli("checkpoint", older, "--replace")


def test_a_shard_that_is_away_leaves_the_backup(live, backup):
    live.shards[1].kill()
    assert "shard 1" in refused(live, backup, "--timeout", 1)


def test_only_keeps_the_other_objects(live, backup, saved):
    put(live, "a", 10)
    put(live, "b", 20)
    said = json.loads(live.cli("checkpoint", backup, "--replace", "--only", "a", "--json").stdout)
    assert (said["objects"], said["kept"]) == (["a"], ["b"])
    assert saved() == {"a": 10, "b": 2}
    live.call("rename", name="b", to="c")  # so two objects of the checkpoint had the same id
    assert "kept 2 more" in live.cli("checkpoint", backup, "--replace", "--only", "c").stdout
    assert saved() == {"a": 10, "b": 2, "c": 20}
    live.cli("checkpoint", backup, "--replace")
    assert saved() == {"a": 10, "c": 20}


def test_a_kept_object_is_still_known_as_another_clusters(live, backup, new_cluster):
    other = new_cluster().start()
    put(other, "z", 9)
    other.cli("checkpoint", backup, "--replace", "--only", "z")
    assert "never had its 'a'" in refused(other, backup)
    assert "never had its 'z'" in refused(live, backup)


def test_a_checkpoint_of_the_first_release_is_guarded_too(new_cluster, backup):
    shutil.copytree(RELEASED / "checkpoint", backup)
    cluster = new_cluster().start()
    put(cluster, "a", 1)
    assert "never had" in refused(cluster, backup)
    cluster.cli("restore", backup)
    cluster.cli("checkpoint", backup, "--replace")


def test_an_upgraded_cluster_replaces_its_own_checkpoint(new_cluster, backup):
    cluster = new_cluster(durable=True)
    shutil.copytree(RELEASED / "cluster", cluster.folder, dirs_exist_ok=True)
    shutil.copytree(RELEASED / "checkpoint", backup)
    # These were restored after that checkpoint, and have other ids than it knows.
    names = [f"{name}.restored" for name in ("sparse_floats", "model", "adam")]
    cluster.start().cli("restore", backup, "--replace", *(f"--only={name}" for name in names))
    cluster.cli("checkpoint", backup, "--replace")


def test_a_damaged_checkpoint_takes_force(live, backup, saved):
    os.truncate(backup / "catalog", (backup / "catalog").stat().st_size - 8)
    assert "--force" in refused(live, backup)
    live.cli("checkpoint", backup, "--replace", "--force")
    assert saved() == {"a": 1, "b": 2}


def test_only_a_restores_own_names_are_left_out(live, backup, saved):
    put(live, ".restore-mine", 3)
    put(live, ".restore-12-0", 4)
    live.cli("checkpoint", backup, "--replace")
    assert saved() == {".restore-mine": 3, "a": 1, "b": 2}


def test_only_the_owner_can_read_a_checkpoint(live, backup):
    backup.chmod(0o755)
    for folder, flags in (backup, ["--replace", "--only", "a"]), (backup.with_name("new"), []):
        live.cli("checkpoint", folder, *flags, umask=0)
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def test_the_next_checkpoint_removes_an_abandoned_draft(live, backup):
    shutil.copytree(backup, backup.with_name(".gradbus-checkpoint-0123456789abcdef.part"))
    live.cli("checkpoint", backup, "--replace")
    assert list(backup.parent.iterdir()) == [backup]


def test_status_fails_unless_the_cluster_is_ready(live):
    assert "ready" in live.cli("status").stdout
    restart(live, live.shards[1], "empty", "up", "lost")
    plain, as_json = (live.cli("status", *flags, check=False) for flags in ([], ["--json"]))
    assert (plain.returncode, as_json.returncode) == (1, 1)
    assert "not ready" in plain.stdout and "not ready: shard 1 came back" in plain.stderr
    assert json.loads(as_json.stdout)["ready"] is False


def test_readmit_says_what_it_drops_and_a_restore_can_follow(live, backup):
    restart(live, live.shards[1], "empty", "up", "lost")
    assert "will drop 'b'" in live.cli("readmit", 1, "--dry-run").stdout
    assert (states(live), live.names()) == (["up", "lost"], ["a", "b"])
    done = live.cli("readmit", 1, "--json")
    assert live.names() == []
    live.cli("restore", backup)
    assert "will drop 'a'" in done.stderr
    assert json.loads(done.stdout) == {"dropped": ["a", "b"], "kept": [], "erased": 0}
    assert values(live) == {"a": 1, "b": 2}


def test_the_operation_answers_once_the_shard_has_joined(live):
    restart(live, live.shards[1], "empty", "up", "lost")
    assert live.call("readmit", shard=1)["dropped"] == ["a", "b"]
    put(live, "a", 4)
    assert values(live) == {"a": 4}
    with pytest.raises(Refused, match="nothing to readmit"):
        live.call("readmit", shard=1)


def test_readmit_fails_while_the_shard_is_not_running(live):
    restart(live, live.shards[1], "empty", "up", "lost")
    live.shards[1].kill()
    assert "readmitted when it next starts" in live.refusal("readmit", 1, "--timeout", 1)
    live.shards[1].start()
    live.wait_until_ready()
    assert live.names() == []
