"""`export --since`, `import --update` and `Table.changes`, against whole reads of the table."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import Script, persist, run_gradbus, wait_for
from replicated import ReplicatedCluster
from resharding import add_spares
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from table_model import EDGE_KEYS

import gradbus

KEYS = np.array([*range(300), *EDGE_KEYS[1:]], np.uint64)


@pytest.fixture
def durable(new_cluster):
    return new_cluster(shards=2, durable=True, sync="never").start()


def contents(table):
    return {
        key: row.tobytes()
        for keys, rows in table.scan()
        for key, row in zip(keys.tolist(), rows, strict=True)
    }


class Follower:
    def __init__(self, table):
        self.table, self.cursor, self.rows = table, None, {}

    def catch_up(self):
        delta = self.table.changes(self.cursor)
        assert not set(delta.keys.tolist()) & set(delta.deleted.tolist())
        for key in delta.deleted.tolist():
            self.rows.pop(key, None)
        self.rows.update(zip(delta.keys.tolist(), map(bytes, delta.values), strict=True))
        self.cursor = delta.cursor
        return delta


def change_at_random(table, rng):
    """Returns the keys that it named."""
    keys = rng.choice(KEYS, rng.integers(1, 40))
    rows = rng.normal(size=(len(keys), table.dim))
    rng.choice(
        [
            lambda: table.push(keys, rows),
            lambda: table.push(keys, rows),
            lambda: table.set(keys, rows),
            lambda: table.delete(keys),
            lambda: table.pull(keys, create=True),
        ]
    )()
    return set(keys.tolist())


def export(cluster, name, path, since):
    return cluster.cli("export", name, "-o", path, "--since", since).stdout.strip()


def metadata(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


def exported(cluster, name, folder):
    cluster.cli("export", name, "-o", path := folder / "whole.safetensors")
    tensors = {name: array.tobytes() for name, array in load_file(path).items()}
    return tensors, json.loads(metadata(path)["table"])


def restart(service, kill):
    service.kill() if kill else service.stop()
    service.start()


def tracked(cluster):
    def reports(shard):
        with Script(shard.endpoint) as script:
            return script("status")["slices"]

    return [each.get("tracked", False) for shard in cluster.shards for each in reports(shard)]


@pytest.mark.parametrize(
    "settings", [{}, {"max_age": 6}, {"max_keys": 60, "admit_after": 2}], ids=str
)
def test_a_table_and_its_deltas_equal_the_later_table_through_restarts(durable, tmp_path, settings):
    rng = np.random.default_rng(len(settings))
    with gradbus.connect(durable.endpoint) as ps:
        table = ps.create_table("t", dim=3, optimizer="adam", **settings)
        for _ in range(10):
            change_at_random(table, rng)
        follower = Follower(table)
        follower.catch_up()
        cursor = export(durable, "t", tmp_path / "0.safetensors", "start")
        durable.cli("import", "copy", tmp_path / "0.safetensors")
        for turn in range(1, 7):
            for _ in range(4):
                before = dict(follower.rows)
                named = set().union(*(change_at_random(table, rng) for _ in range(3)))
                delta = follower.catch_up()
                assert follower.rows == contents(table)
                assert set(delta.keys.tolist()) <= named
                assert set(delta.deleted.tolist()) <= named | before.keys()
            change_at_random(table, rng)
            if turn % 2:
                restart(durable.services[turn // 2], kill=turn != 3)
                durable.wait_until_ready()
            table.set_lr(0.01 * turn)
            cursor = export(durable, "t", path := tmp_path / f"{turn}.safetensors", cursor)
            durable.cli("import", "copy", path, "--update")
            follower.catch_up()
            copy, original = (exported(durable, name, tmp_path) for name in ("copy", "t"))
            if "max_keys" in settings:  # each shard has a clock of its own
                del copy[0]["ages"], original[0]["ages"]
            assert copy == original
        assert len(table.changes(cursor).keys) == 0


def test_cursors_outlast_resharding_and_bring_only_the_changes(durable, tmp_path):
    rng = np.random.default_rng(1)
    add_spares(durable, 2)
    with gradbus.connect(durable.endpoint) as ps, ThreadPoolExecutor(1) as pool:
        table = ps.create_table("t", dim=3, optimizer="adam")
        table.set(np.arange(5000), 1)
        eager, each_time, at_the_end = followers = [Follower(table) for _ in range(3)]
        for follower in followers:
            follower.catch_up()
        cursor = export(durable, "t", tmp_path / "0.safetensors", "start")
        durable.cli("import", "copy", tmp_path / "0.safetensors")
        for count in (4, 3, 1):
            named = set().union(*(change_at_random(table, rng) for _ in range(8)))
            moving = pool.submit(durable.cli, "reshard", count)
            while not moving.done():
                named |= change_at_random(table, rng)
                eager.catch_up()
            moving.result()
            named |= change_at_random(table, rng)
            assert set(each_time.catch_up().keys.tolist()) <= named
            eager.catch_up()
            assert eager.rows == each_time.rows == contents(table)
            restart(durable.shards[0], kill=count == 3)
            durable.wait_until_ready()
            cursor = export(durable, "t", path := tmp_path / f"{count}.safetensors", cursor)
            durable.cli("import", "copy", path, "--update")
        assert set(at_the_end.catch_up().keys.tolist()) <= set(KEYS.tolist())
        assert at_the_end.rows == contents(table)
    assert exported(durable, "copy", tmp_path) == exported(durable, "t", tmp_path)


def test_slots_that_come_back_untracked_refuse_an_old_cursor(new_cluster):
    """Shard 0 has tracked them before and goes on tracking, while shard 1 has stopped."""
    cluster = new_cluster(shards=1).start()
    add_spares(cluster, 1)
    with gradbus.connect(cluster.endpoint) as ps, Script(cluster.shards[0].endpoint) as shard:
        table = ps.create_table("t", dim=1)
        table.set(KEYS, 0)
        cursor = table.changes(keep=2).cursor
        cluster.call("reshard", shards=2)
        wait_for(lambda: table.changes(keep=2) and "move" not in cluster.call("shards"), "the move")
        persist(shard, "changes", object=cluster.call("lookup", name="t")["object"], keep=3600)
        wait_for(lambda: tracked(cluster) == [True, False], "shard 1 to stop tracking")
        table.set(KEYS, 1)
        cluster.cli("reshard", 1)
        with pytest.raises(gradbus.CursorExpired, match="too old"):
            table.changes(cursor)


def test_a_cursor_outlasts_failovers(tmp_path):
    rng = np.random.default_rng(2)
    with (
        ReplicatedCluster(tmp_path, 1).start() as cluster,
        gradbus.connect(cluster.endpoint) as ps,
    ):
        table = ps.create_table("t", dim=3, max_keys=100)
        follower = Follower(table)
        follower.catch_up()
        for kill in True, False:
            primary, _ = cluster.wait_until_in_sync(0)
            for _ in range(8):
                change_at_random(table, rng)
            primary.kill() if kill else primary.stop()
            change_at_random(table, rng)
            follower.catch_up()
            assert follower.rows == contents(table)
            primary.start()
        cluster.wait_until_in_sync(0)


def test_a_delta_has_just_the_changes_and_a_file_or_either_client_gives_the_cursor(
    cluster, tmp_path
):
    with gradbus.connect(cluster.endpoint) as ps:
        table = ps.create_table("t", dim=2, optimizer="sgd", lr=1, init="zeros")
        table.set(np.arange(100_000), 1)
        first = table.changes()
        assert np.array_equal(first.keys, np.arange(100_000))
        export(cluster, "t", tmp_path / "0.safetensors", "start")
        table.push([70_000, 5], [[1, 2], [3, 4]])
        table.delete([8, 9, 200_000])
        table.set([9], [[7, 7]])
        table.pull([1, 100_000], create=True)
        wanted = {
            "keys": [5, 9, 70_000, 100_000],
            "values": [[-2, -3], [7, 7], [0, -1], [0, 0]],
            "deleted": [8],
        }
        delta = table.changes(first.cursor)
        assert {name: getattr(delta, name).tolist() for name in wanted} == wanted
        for since in (tmp_path / "0.safetensors", f" {first.cursor}\r\n"):
            path = tmp_path / "1.safetensors"
            said = cluster.cli("export", "t", "-o", path, "--since", since, "--json").stdout
            assert {name: array.tolist() for name, array in load_file(path).items()} == wanted
            assert json.loads(said) == {
                "file": str(path),
                "cursor": delta.cursor,
                "keys": 4,
                "deleted": 1,
            }


def test_training_in_rounds_counts(new_cluster):
    cluster = new_cluster(shards=1).start()
    with gradbus.connect(cluster.endpoint) as ps, Script(cluster.shards[0].endpoint) as shard:
        table = ps.create_table("t", dim=1, init="zeros")
        table.set([1, 2], 1)
        cursor = table.changes().cursor
        made = cluster.call("lookup", name="t")["object"]
        shard("exchange", object=made, runs=[1, 0], round=1, keys=[2, 3], changes=[5, 7])
        delta = table.changes(cursor)
        assert (delta.keys.tolist(), delta.values.tolist()) == ([2, 3], [[6], [7]])


def test_a_follower_misses_nothing_that_changes_between_its_pages(new_cluster):
    cluster = new_cluster(shards=1).start()
    with gradbus.connect(cluster.endpoint) as ps, gradbus.connect(cluster.endpoint) as other:
        table = ps.create_table("t", dim=1)
        table.set(np.arange(80_000), 0)
        rng = np.random.default_rng(0)
        done = threading.Event()

        def write(table=other.table("t")):  # noqa: B008
            while not done.is_set():
                table.delete(rng.integers(80_000, size=9000))
                table.set(rng.integers(80_000, size=20_000), rng.normal())

        (writer := threading.Thread(target=write)).start()
        follower = Follower(table)
        try:
            for _ in range(4):
                follower.catch_up()
        finally:
            done.set()
            writer.join()
        follower.catch_up()
        assert follower.rows == contents(table)


def test_a_cursor_of_changes_that_were_lost_is_refused_and_an_earlier_one_works(durable):
    """Putting back an earlier copy of the directory does what a power loss does."""
    shard = durable.shards[0]
    folder = shard.flags["data_dir"]
    with gradbus.connect(durable.endpoint) as ps:
        table = ps.create_table("t", dim=1)
        table.set(KEYS, 0)
        follower = Follower(table)
        follower.catch_up()
        shutil.copytree(folder, earlier := folder.with_name("earlier"))
        table.set(KEYS[:50], 1)
        lost = table.changes(follower.cursor).cursor
    shard.kill()
    shard.start(data_dir=earlier)
    durable.wait_until_ready()
    with gradbus.connect(durable.endpoint) as ps:
        follower.table = table = ps.table("t")
        for value in range(5):  # the same versions are used again, and more
            table.set(KEYS[100:], value)
        restart(shard, kill=True)
        with pytest.raises(gradbus.CursorExpired, match="has lost changes"):
            table.changes(lost)
        follower.catch_up()
        assert follower.rows == contents(table)


def test_tracking_ends_with_its_followers_and_removals_are_bounded(
    new_cluster, tmp_path, monkeypatch
):
    cluster = new_cluster(shards=1).start()
    with gradbus.connect(cluster.endpoint) as ps:
        table = ps.create_table("t", dim=1, max_keys=50_000)
        table.set(np.arange(1000), 0)
        monkeypatch.setenv("GRADBUS_KEEP", "true")  # a switch of train, and nothing to export
        cluster.cli("export", "t", "-o", path := tmp_path / "t.safetensors")
        assert tracked(cluster) == [False]
        cluster.cli(
            "export", "t", "-o", tmp_path / "0.safetensors", "--since=start", "--keep-for=1"
        )
        brief = table.changes(keep=1).cursor
        wait_for(lambda: tracked(cluster) == [False], "the tracking to end")
        with pytest.raises(gradbus.CursorExpired, match="too old"):
            table.changes(brief)
        assert tracked(cluster) == [False]

        cursors = []
        for first in range(0, 500_000, 50_000):
            cursors.append(table.changes(cursors[-1] if cursors else None).cursor)
            table.set(np.arange(first, first + 50_000), 0)
        assert tracked(cluster) == [True]
        assert len(table.changes(cursors[-4]).deleted) == 200_000
        for cursor in (brief, cursors[0]):
            said = cluster.refusal("export", "t", "-o", path, "--since", cursor)
            assert "too old" in said and "--since start" in said
        assert "cursor" not in metadata(path)


def test_cursors_of_other_tables_and_wrong_uses_are_refused(cluster, tmp_path):
    path = tmp_path / "t.safetensors"
    with gradbus.connect(cluster.endpoint) as ps:
        cursor = ps.create_table("t", dim=1).changes().cursor
        ps.drop("t")
        table = ps.create_table("t", dim=1)
        ps.create_matrix("m", 1, 1)
        with pytest.raises(gradbus.CursorExpired, match="another table"):
            table.changes(cursor)
        assert "another table" in cluster.refusal("export", "t", "-o", path, "--since", cursor)
        good = table.changes().cursor
        for wrong in (good[:-1], good.replace("-1-", "-2-", 1), good + "-0", "c1-", "7"):
            with pytest.raises(gradbus.InvalidArgument, match="cursor"):
                table.changes(wrong)
            assert "cursor" in cluster.refusal("export", "t", "-o", path, "--since", wrong, code=2)
        with pytest.raises(gradbus.InvalidArgument, match="keep"):
            table.changes(keep=0)
    assert "only tables" in cluster.refusal("export", "m", "-o", path, "--since", "start")
    said = cluster.refusal("export", "t", "-o", tmp_path / "t.npy", "--since", "start", code=2)
    assert "deletions" in said
    cluster.cli("export", "t", "-o", path)
    assert "has no cursor" in cluster.refusal("export", "t", "-o", path, "--since", path, code=2)


def test_an_update_that_does_not_fit_changes_nothing(durable, tmp_path):
    def files(name):
        table = ps.create_table(name, dim=2, optimizer="adagrad")
        paths, since = [tmp_path / f"{name}{i}.safetensors" for i in range(3)], "start"
        for i, path in enumerate(paths):
            table.push(KEYS[i * 10 :][:20], 1)
            table.delete(KEYS[:i])
            since = export(durable, name, path, since)
        return paths

    def refusal(name, path, *flags):
        return durable.refusal("import", name, path, *flags)

    with gradbus.connect(durable.endpoint) as ps:
        (full, first, second), others = files("t"), files("u")
        ps.create_table("narrow", dim=1, optimizer="adagrad")
    durable.cli("import", "copy", full)
    restart(durable.shards[0], kill=False)
    restart(durable.shards[1], kill=False)
    before = exported(durable, "copy", tmp_path)
    assert "out of order" in refusal("copy", second, "--update")
    assert "another table" in refusal("copy", others[1], "--update")
    assert "'dim' differs" in refusal("narrow", first, "--update")
    assert "itself" in refusal("t", first, "--update")
    assert "not a delta" in refusal("copy", full, "--update")
    assert "with --update" in refusal("copy", first, "--replace")
    tensors, bad = load_file(first), tmp_path / "bad.safetensors"
    for name, array, said in [
        ("keys", tensors["keys"] * 0, "comes twice"),
        ("values", tensors["values"][1:], "'values' must be"),
        ("deleted", np.zeros(1, np.float32), "'deleted' must be"),
    ]:
        save_file({**tensors, name: array}, bad, metadata(first))
        assert said in refusal("copy", bad, "--update")
    del tensors["state.sum"]
    save_file(tensors, bad, metadata(first))
    assert "no tensor 'state.sum'" in refusal("copy", bad, "--update")
    bad.write_bytes(first.read_bytes()[:-4])
    assert "bad.safetensors" in refusal("copy", bad, "--update")
    assert exported(durable, "copy", tmp_path) == before

    durable.cli("import", "copy", first, "--update")
    assert "already" in refusal("copy", first, "--update")
    durable.cli("import", "copy", second, "--update")
    assert exported(durable, "copy", tmp_path) == exported(durable, "t", tmp_path)


def test_a_read_only_key_is_enough(new_cluster, tmp_path):
    run_gradbus("keygen", keys := tmp_path / "keys")
    run_gradbus("keygen", keys, "reader", "--read-only")
    cluster = new_cluster(shards=2, keys=keys).start()
    with Script(cluster.endpoint, cluster.key) as admin:
        persist(admin, "create_table", name="t", dim=1)
        cluster.key = keys / "reader.key"
        cursor = export(cluster, "t", tmp_path / "0.safetensors", "start")
        admin("set_keys", name="t", keys=[4], values=[2])
    with gradbus.connect(cluster.endpoint, key=cluster.key) as ps:
        assert ps.table("t").changes(cursor).keys.tolist() == [4]
