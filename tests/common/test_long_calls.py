"""Long calls run in slices. A plugin's function crawls until the test opens its gate."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from harness import BUILD, PATIENCE, Cluster, Script, persist, wait_for
from replicated import ReplicatedCluster
from resharding import add_spares
from safetensors.numpy import load_file

import gradbus

COLS = 1 << 20  # which take 80 s at a crawl


class Scene:
    """One shard with a matrix `m` of three rows, of 0, 1 and 2, and a table `t`."""

    def __init__(self, stack, cluster, sparse):
        self.stack, self.cluster = stack, cluster
        self.gate = cluster.folder / "gate"
        for shard in cluster.shards:
            shard.flags["plugin"] = BUILD / "tests/support/gate_plugin.so"
            shard.env = {"GATE": str(self.gate), "BEGUN": str(shard.log_path.with_suffix(".begun"))}
        cluster.start()
        self.pool = stack.enter_context(ThreadPoolExecutor(8))
        self.ps = self.connect()
        stack.callback(self.gate.touch)
        self.m = self.ps.create_matrix("m", 3, COLS, sparse=sparse)
        self.m.set(0, np.zeros(COLS), cols=np.arange(COLS) if sparse else None)
        for row in 1, 2:
            self.m.psf("fill", row, row)
        self.t = self.ps.create_table("t", dim=1, optimizer="sgd", lr=1, init="zeros")

    def connect(self):
        return self.stack.enter_context(gradbus.connect(self.cluster.endpoint))

    def later(self, work):
        """On a client of its own."""
        client = gradbus.connect(self.cluster.endpoint)

        def run():
            with client:
                return work(client)

        return self.pool.submit(run)

    def crawl(self, function):
        call = self.later(lambda ps: ps.matrix("m").psf(function, 0))
        for shard in self.cluster.shards:
            wait_for(shard.log_path.with_suffix(".begun").exists, "the call to begin")
        return call

    def pending(self):
        return len(self.cluster.call("status")["pending"])

    def ends(self, row=0):
        return self.m.get(row, cols=[0, COLS - 1]).tolist()


@pytest.fixture
def scene(tmp_path):
    with ExitStack() as stack:

        def make(kind=Cluster, sparse=False, **flags):
            return Scene(stack, stack.enter_context(kind(tmp_path, 1, **flags)), sparse)

        yield make


@pytest.mark.parametrize("sparse", [False, True])
def test_all_else_goes_on_beside_a_long_change_whose_row_is_seen_whole(scene, sparse):
    s = scene(sparse=sparse)
    change = s.crawl("crawl_add")
    direct = s.later(lambda ps: ps.matrix("m").get(0, cols=[0, COLS - 1]).tolist())
    merger = s.stack.enter_context(Script(s.cluster.endpoint))
    merger.send("psf", name="m", function="sum", args=[0])
    assert "objects" in merger("list")  # so the sum has been passed on
    waiting = [change, direct]
    if not sparse:  # whose changes need no dry run, and so can queue at the shard
        waiting.append(s.later(lambda ps: ps.matrix("m").psf("scale", 0, 3)))
        wait_for(lambda: s.pending() == 2, "the merger to pass the change on")
        s.m.psf("add_s", 2, 2, 5)
        assert s.ends(2) == [7, 7]

    assert s.ends(1) == [1, 1]
    s.t.push([7], [[-1]])
    assert s.t.pull([7]).tolist() == [[1]]
    other = s.ps.create_matrix("other", 1, 4)
    other.psf("fill", 0, 2)
    assert other.psf("sum", 0) == 8
    s.ps.drop("other")
    assert not any(call.done() for call in waiting)

    s.gate.touch()
    for call in waiting:
        call.result(PATIENCE)
    assert direct.result() in ([1, 1], [3, 3])
    assert merger.receive() == {"result": COLS}
    assert s.ends() == ([1, 1] if sparse else [3, 3])


def test_reads_go_on_beside_a_long_read_and_a_change_waits_for_it(scene):
    s = scene()
    total = s.crawl("crawl_sum")
    made = s.cluster.call("lookup", name="m")["object"]
    cell = {"object": made, "rows": [0], "cols": [COLS - 1]}
    with Script(s.cluster.shards[0].endpoint) as shard:
        shard.send("set", id=1, values=[5], **cell)
        shard.send("get", id=2, **cell)
        assert shard("get", id=3, **cell | {"rows": [1]}) == {"values": [1], "id": 3}
        assert shard("hello", id=4)["waiting"] == [1, 2]
        shard.send("get", **cell | {"rows": [2]})  # without an id, it keeps its place
        assert s.ends() == [0, 0]
        s.gate.touch()
        assert [shard.receive() for _ in range(3)] == [
            {"id": 1},
            {"values": [5], "id": 2},
            {"values": [2]},
        ]
    assert total.result(PATIENCE) == 0


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_long_change_is_applied_once_and_saved_whole_whatever_ends_the_shard(scene, how):
    s = scene(durable=True, journal_budget="16M")
    shard = s.cluster.shards[0]

    def storage():
        with Script(shard.endpoint) as script:
            return script("status")["storage"]

    wait_for(lambda: not storage()["snapshot_running"], "the snapshot")
    change = s.crawl("crawl_add")
    queued = s.later(lambda ps: ps.matrix("m").psf("scale", 0, 3))
    wait_for(lambda: s.pending() == 2, "the merger to pass the change on")
    snapshots, pushes = storage()["snapshots"], 0
    while storage()["journal_bytes"] < 9 << 20:  # so a snapshot is due
        s.t.push(np.arange(100_000), -1)
        pushes += 1
    assert (storage()["snapshots"], storage()["snapshot_running"]) == (snapshots, False)
    shard.process.kill() if how == "kill" else shard.process.terminate()
    s.gate.touch()
    assert shard.wait() == (-9 if how == "kill" else 0)
    shard.start()
    change.result(PATIENCE), queued.result(PATIENCE)
    assert (s.m.get(0) == 3).all()
    assert s.t.pull([0]).tolist() == [[pushes]]


def test_an_export_waits_for_a_long_change(scene, tmp_path):
    s = scene()
    change = s.crawl("crawl_add")
    export = s.pool.submit(s.cluster.cli, "export", "m", "-o", tmp_path / "m.safetensors")
    for _ in range(10):
        s.t.push([7], [[-1]])
    assert not export.done()
    s.gate.touch()
    change.result(PATIENCE), export.result(PATIENCE)
    assert (load_file(tmp_path / "m.safetensors")["values"][0] == 1).all()


def test_an_export_begins_among_long_functions_that_never_let_up(new_cluster, tmp_path):
    cluster = new_cluster(shards=1).start()
    cluster.call("create_matrix", name="w", rows=1, cols=8_000_000)
    done = threading.Event()

    def keep_adding():
        with gradbus.connect(cluster.endpoint) as ps:
            while not done.is_set():
                ps.matrix("w").psf("add_s", 0, 0, 1)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(keep_adding) for _ in range(3)]
        try:
            for _ in range(3):
                export = cluster.cli("export", "w", "-o", tmp_path / "w.safetensors")
                assert "again" not in export.stderr
                assert np.ptp(load_file(tmp_path / "w.safetensors")["values"]) == 0
        finally:
            done.set()
    for writer in writers:
        writer.result()


def test_a_resharding_moves_a_long_change_whole(scene):
    s = scene()
    plugin = s.cluster.shards[0].flags["plugin"]
    change = s.crawl("crawl_add")
    add_spares(s.cluster, 1, plugin=plugin)
    moving = s.pool.submit(s.cluster.cli, "reshard", 2)
    wait_for(lambda: "move" in s.cluster.call("status"), "the move to begin")
    s.t.push([7], [[-1]])
    s.gate.touch()
    change.result(PATIENCE), moving.result(PATIENCE)
    assert (s.m.get(0) == 1).all()


def test_a_follower_replays_in_slices_and_takes_over_halfway(scene):
    s = scene(ReplicatedCluster)
    primary, follower = s.cluster.wait_until_in_sync(0)
    change = s.crawl("crawl_add")
    queued = s.later(lambda ps: ps.matrix("m").psf("scale", 0, 3))
    wait_for(lambda: s.pending() == 2, "the merger to pass the change on")
    s.t.push([7], [[-1]])  # which the follower has acknowledged, or else it was dropped
    assert s.cluster.in_sync(0) == [primary, follower]
    cursor = s.t.changes().cursor
    primary.kill()
    s.t.push([7], [[-1]])
    assert s.t.changes(cursor).values.tolist() == [[2]]
    assert s.ends(1) == [1, 1] and not change.done()
    s.gate.touch()
    change.result(PATIENCE), queued.result(PATIENCE)
    assert (s.m.get(0) == 3).all()


def test_a_late_refusal_is_the_same_after_a_replay(new_cluster):
    cluster = new_cluster(shards=1, durable=True).start()
    made = cluster.call("create_table", name="t", dim=1, lr=1, init="zeros")["object"]
    keys = [*range(1_000_000), 0]
    bad = {"object": made, "keys": keys, "gradients": [3e38] * len(keys), "seq": 1}
    with Script(cluster.shards[0].endpoint) as shard:
        bad["session"] = session = shard("open_session")["session"]
        for _ in range(2):
            shard.send("push", **bad)
            assert "key 0 is inf" in shard.receive()["error"]["message"]
            persist(shard, "push", object=made, keys=[1], gradients=[1], session=session, seq=2)
            assert shard("count_keys", object=made) == {"count": 1, "step": 1}
            cluster.shards[0].kill()
            cluster.shards[0].start()
            shard.socket.disconnect(cluster.shards[0].endpoint)
            shard.socket.connect(cluster.shards[0].endpoint)


def test_readers_of_a_table_see_large_changes_whole_and_a_replay_agrees(new_cluster, tmp_path):
    """Each set is one message, gives all its keys one value, and makes the table grow or evict."""
    cluster = new_cluster(shards=1, durable=True, sync="never").start()
    kept, done = np.arange(200_000), threading.Event()

    def watch():
        with gradbus.connect(cluster.endpoint) as ps:
            table, seen = ps.table("t"), set()
            while not done.is_set():
                values, found = table.pull(kept[::9999], return_found=True)
                assert found.all() and len(set(values.ravel())) == 1
                seen.add(values[0, 0])
            return seen

    def exported():
        cluster.cli("export", "t", "-o", path := tmp_path / "t.safetensors")
        return path.read_bytes()

    with gradbus.connect(cluster.endpoint) as ps, ThreadPoolExecutor(1) as pool:
        table = ps.create_table("t", dim=1, max_keys=600_000)
        table.set(kept, 0)
        watcher = pool.submit(watch)
        try:
            for turn in range(1, 9):
                table.set(np.r_[kept, np.arange(100_000) + turn * 10**6], turn)
            for turn in range(1, 9):
                table.delete(np.arange(100_000) + turn * 10**6)
        finally:
            done.set()
        assert watcher.result(PATIENCE) and len(table) == len(kept)
    before = exported()
    cluster.shards[0].kill()
    cluster.shards[0].start()
    cluster.wait_until_ready()
    assert exported() == before


def test_a_hold_for_an_export_reports_a_long_change_only_once_it_is_applied(new_cluster):
    """Pulls may read a table while a change looks up its keys, but an export would be torn."""
    cluster = new_cluster(shards=1).start()
    keys = np.arange(300_000)
    with (
        gradbus.connect(cluster.endpoint) as ps,
        Script(cluster.shards[0].endpoint) as shard,
        ThreadPoolExecutor(1) as pool,
    ):
        table = ps.create_table("t", dim=1)
        made = cluster.call("lookup", name="t")["object"]
        setting = pool.submit(table.set, keys, 1)
        while not persist(shard, "hold_writes", view=1)["heard"]:
            shard("release_writes", view=1)
        assert shard("count_keys", object=made)["count"] > 0
        shard("release_writes", view=1)
        setting.result(PATIENCE)


def test_readers_see_a_change_to_two_tables_whole(new_cluster):
    cluster = new_cluster(shards=1).start()
    made = [cluster.call("create_table", name=name, dim=32)["object"] for name in "ab"]
    keys, endpoint = list(range(100_000)), cluster.shards[0].endpoint
    with Script(endpoint) as writer, Script(endpoint) as reader:
        small, large = ({"object": each, "keys": [0], "create": True} for each in made)
        writer.send("pull", tables=[small, large | {"keys": keys}], plain=False)

        def found():
            tables = [{"object": each, "keys": [0], "found": True} for each in made]
            seen = [table["found"][0] for table in reader("pull", tables=tables)["tables"]]
            return any(seen) and seen

        assert all(wait_for(found, "the keys", interval=0))


def test_a_long_repeat_keeps_its_first_found_though_the_session_forgets_it(new_cluster):
    cluster = new_cluster(shards=1).start()
    big, other = (cluster.call("create_table", name=name, dim=16)["object"] for name in "ab")
    keys = list(range(200_000))
    with Script(cluster.shards[0].endpoint) as shard:
        session = shard("open_session")["session"]
        pull = {"object": big, "keys": keys, "create": True, "found": True, "keep_found": True}
        assert not any(persist(shard, "pull", id=1, session=session, seq=1, **pull)["found"])
        shard.send("pull", id=2, session=session, seq=1, **pull)
        shard.send("delete_keys", id=3, session=session, seq=2, acked=1, object=other, keys=[1])
        replies = {reply["id"]: reply for reply in (shard.receive(), shard.receive())}
    assert replies[2]["found"] == [0] * len(keys)
    assert "error" not in replies[3]
