"""A merger without its catalog takes it from the shards, and harms nothing if that was a slip."""

import shutil
from contextlib import ExitStack, closing

import msgpack
import pytest
from harness import ROOT, Refused, Script, persist, run_gradbus, wait_for
from losses import await_states, lose_disk, put, row
from proxy import Proxy
from replicated import ReplicatedCluster
from resharding import Session, Workload, wait_for_spares

import gradbus

heavy = pytest.mark.heavy


def restart_with(cluster, data_dir):
    if cluster.merger.process:
        cluster.merger.kill()
    cluster.merger.start(data_dir=cluster.folder / data_dir)
    cluster.wait_until_ready()


def inventory(shard):
    with Script(shard.endpoint) as call:
        return call("inventory")["objects"]


def descriptions(cluster):
    found = (cluster.call("lookup", name=name, contents=True) for name in cluster.names())
    return [each for each in found if each["kind"] != "model"]


def test_all_that_describes_a_matrix_or_table_comes_back(new_cluster, tmp_path):
    cluster = new_cluster(shards=3, durable=True).start()
    create = {"v": 1, "op": "create_matrix", "name": "words", "rows": 2, "cols": 8, "block": 4}
    create |= {"settings": {"kind": "glove"}, "row_names": {"frame": 1, "dtype": "uint8"}}
    with Script(cluster.endpoint) as call:
        assert "error" not in call.exchange(msgpack.packb(create), b"a\nb\n")
    cluster.cli("checkpoint", tmp_path / "saved")
    cluster.call("rename", name="words", to="first")
    cluster.cli("restore", tmp_path / "saved")
    with gradbus.connect(cluster.endpoint) as client:
        table = client.create_table("t", dim=2, optimizer="sgd", lr=1, init="zeros", max_keys=99)
        table.set_lr(0.5)
        put(cluster, "replaced", 1)
        put(cluster, "new", 2)
        client.rename("new", "replaced", replace=True)
        put(cluster, "dropped", 3)
        client.drop("dropped")
        model = cluster.call("create_model", name="model", weights=[[0.0]])["object"]
        assert cluster.shards[0].stop() == 0  # so that labels come from a snapshot too
        cluster.shards[0].start()
        before, identity = descriptions(cluster), cluster.call("hello")["cluster"]
        assert [bool(each.get("row_names")) for each in before] == [True, False, False, True]

        used = [model]
        for _ in range(2):
            lose_disk(cluster.merger)
            cluster.wait_until_ready()
            assert (descriptions(cluster), cluster.call("hello")["cluster"]) == (before, identity)
            assert "model" not in cluster.names()
            used.append(cluster.call("create_model", name="model", weights=[[0.0]])["object"])
            assert used[-1] > used[-2]
        table.push([7], [[2, 4]])
        assert table.pull([7]).tolist() == [[-1, -2]]
        client.rename("t", "u")  # in a session that the merger has lost
        client.matrix("replaced").psf("scale", 0, 10)
    for _ in "kill", "and replay":
        restart_with(cluster, "merger")
        assert row(cluster, "replaced") == [20] * 4
    cluster.cli("checkpoint", tmp_path / "again")


def test_a_streamed_model_comes_back(new_cluster, tmp_path):
    cluster = new_cluster(durable=True).start()
    where = "--name=clicks", "--merger", cluster.endpoint
    rows = ["click,price\n", *(f"{int(price > 150)},{price}\n" for price in range(100, 200))]

    def train(lines):
        saved = tmp_path / "model.safetensors"
        run_gradbus("train", "logistic", "-", "--stream", *where, "-o", saved, input="".join(lines))
        return run_gradbus("predict", saved, "-", input="".join(rows)).stdout

    def notes():
        return cluster.call("notes", name="clicks")["notes"]

    train(rows[:2])
    predicted = train(rows[2:])  # which scales the prices anew
    before = notes()
    wait_for(lambda: not cluster.call("status")["pending"], "the shards to have the head")
    restart_with(cluster, "empty")
    assert notes()["head"] == before["head"] and notes()["revision"] < before["revision"]
    assert train([]) == predicted
    put(cluster, "interim", 1)
    restart_with(cluster, "merger")
    assert cluster.names() == ["clicks", "interim"]
    assert notes() == before


def test_a_wrong_or_empty_directory_destroys_nothing(new_cluster):
    other = new_cluster(durable=True).start()
    put(other, "theirs", 9)
    other.stop()
    cluster = new_cluster(durable=True).start()
    put(cluster, "a", 1)
    cluster.call("create_model", name="model", weights=[[0.0]])
    cluster.call("open_files", files=77)
    with Script(cluster.shards[0].endpoint) as call:
        call("put_block", files=77, file="rows", block=0, data=[1, 2, 3])
    cluster.shards[1].kill()
    with Script(cluster.endpoint) as call:
        call.send("psf", name="a", function="scale", args=[0, 10])
        wait_for(lambda: call("status")["pending"][0]["waiting_for"] == [1], "shard 0 to answer")

    cluster.merger.kill()
    cluster.shards[1].start()
    restart = cluster.merger.start(data_dir=cluster.folder / "empty")
    cluster.wait_until_ready()
    assert cluster.names() == ["a"] and "the wrong --data-dir" in restart.log
    cluster.merger.kill()
    cluster.merger.start(data_dir=other.merger.flags["data_dir"])
    await_states(cluster, "foreign", "foreign")

    restart_with(cluster, "merger")
    assert cluster.names() == ["a", "model"] and row(cluster, "a") == [10] * 4
    assert (cluster.shards[0].flags["data_dir"] / f"files-{77:020}").exists()
    assert restart.log.count("rebuilt the catalog") == 1


def test_the_right_merger_takes_in_what_was_done_while_it_was_away(new_cluster):
    cluster = new_cluster(durable=True).start()
    put(cluster, "a", 1)
    put(cluster, "b", 2)
    cluster.call("create_model", name="model", weights=[[0.0]])
    restart_with(cluster, "empty")
    cluster.call("drop", name="a")
    cluster.call("rename", name="b", to="c")
    interim = put(cluster, "d", 4)
    restart_with(cluster, "merger")
    assert cluster.names() == ["c", "d", "model"]
    assert put(cluster, "e", 5) > interim
    restart_with(cluster, "empty")
    assert {name: row(cluster, name)[3] for name in cluster.names()} == {"c": 2, "d": 4, "e": 5}


@pytest.mark.parametrize("op", ["create_matrix", "drop", "rename"])
def test_a_merger_is_lost_in_the_middle_of_a_change(new_cluster, op):
    cluster = new_cluster(durable=True).start()
    first = put(cluster, "a", 1)
    fields = {"create_matrix": {"name": "b", "rows": 1, "cols": 4}, "rename": {"to": "b"}}
    cluster.shards[1].kill()
    with Script(cluster.endpoint) as call, Script(cluster.endpoint) as watch:
        call.send(op, **{"name": "a"} | fields.get(op, {}))
        wait_for(
            lambda: [each["waiting_for"] for each in watch("status")["pending"]] == [[1]],
            "only shard 0 to have it",
        )
    lose_disk(cluster.merger)
    wait_for(lambda: "rebuilding its catalog, but shard 1" in cluster.merger.log, "it to say why")
    with pytest.raises(Refused, match="unavailable.*rebuilding"):
        cluster.names()
    cluster.shards[1].start()
    cluster.wait_until_ready()
    whole, leftovers = {
        "create_matrix": (["a"], [f".unfinished-{first + 1}"]),
        "drop": ([], [f".unfinished-{first}"]),
        "rename": (["b"], []),
    }[op]
    assert cluster.names() == leftovers + whole
    assert all(row(cluster, name) == [1] * 4 for name in whole)
    for name in leftovers:
        cluster.call("drop", name=name)
    assert [len(inventory(shard)) for shard in cluster.shards] == [len(whole)] * 2


def test_a_rename_does_not_wait_for_a_shard_that_is_away(new_cluster):
    cluster = new_cluster(durable=True).start()
    put(cluster, "a", 1)
    cluster.shards[0].kill()
    cluster.call("rename", name="a", to="b")
    assert inventory(cluster.shards[1])[0]["label"]["name"] == "b"
    assert cluster.merger.stop() == 0
    cluster.merger.start(), cluster.shards[0].start()
    wait_for(lambda: inventory(cluster.shards[0])[0]["label"]["name"] == "b", "it to catch up")


@heavy
def test_a_catalog_of_many_pages(new_cluster):
    cluster = new_cluster(shards=1).start()
    with Script(cluster.endpoint) as call:
        for k in range(300):
            call("create_matrix", name=f"m{k}", rows=1, cols=1)
    before = cluster.call("list")
    cluster.merger.kill()
    cluster.merger.start()
    cluster.wait_until_ready()
    assert cluster.call("list") == before


@pytest.mark.parametrize("has_run", [True, False])
def test_a_cluster_of_the_first_release(new_cluster, has_run):
    stored = ROOT / "tests/compat/1.0.0/cluster"
    cluster = new_cluster(shards=len(list(stored.glob("shard-*"))), durable=True)
    shutil.copytree(stored, cluster.folder, dirs_exist_ok=True)
    if not has_run:
        cluster.merger.flags["data_dir"] = cluster.folder / "empty"
        cluster.start()
        unnamed = cluster.names()
        assert unnamed and all(name.startswith(("unnamed-", ".unfinished-")) for name in unnamed)
        put(cluster, "new", 1)
        restart_with(cluster, "merger")
        assert "new" in cluster.names() and not set(unnamed) & set(cluster.names())
        return
    cluster.start()
    for shard in cluster.shards:
        wait_for(lambda s=shard: all("label" in each for each in inventory(s)), "the labels")
    before = descriptions(cluster)
    restart_with(cluster, "empty")
    assert before and descriptions(cluster) == before
    with Script(cluster.endpoint) as call:
        persist(call, "drop", name=before[0]["name"])


@heavy
def test_the_merger_of_replicated_shards_is_lost(tmp_path):
    with ReplicatedCluster(tmp_path, shards=2) as cluster:
        put(cluster.start(), "a", 1)
        lose_disk(cluster.merger)
        cluster.wait_until_ready()
        put(cluster, "b", 2)
        assert cluster.wait_until_in_sync(0)[0].stop() == 0
        cluster.wait_until_ready()
        cluster.call("psf", name="a", function="scale", args=[0, 10])
        assert (row(cluster, "a"), row(cluster, "b")) == ([10] * 4, [2] * 4)


@pytest.mark.parametrize(
    ("to", "step", "stalled", "afterwards"),
    [
        pytest.param(3, "pause", {1}, 2, marks=heavy),
        pytest.param(3, "switch", {0, 1, 2}, 2, marks=heavy),
        pytest.param(3, "switch", {0, 1}, 3, marks=heavy),
        pytest.param(3, "switch", {2}, 3, marks=heavy),
        (1, "switch", {0}, 1),  # the shard that has switched holds nothing any more
    ],
)
def test_a_merger_is_lost_in_the_middle_of_a_move(new_cluster, to, step, stalled, afterwards):
    cluster = new_cluster(durable=True)
    cluster.add_shard()
    stalling, reached = True, set()

    def stall(request):
        if not stalling or request.get("step") != step:
            return request
        reached.add(request["shard"])
        return request | {"term": 99} if request["shard"] in stalled else request

    with ExitStack() as stack:
        for shard in cluster.shards:
            proxy = stack.enter_context(closing(Proxy(shard.endpoint, 0, stall)))
            shard.flags["advertise"] = proxy.endpoint
        cluster.start()
        wait_for_spares(cluster, {2})
        work = Workload(cluster)
        cluster.call("reshard", shards=to)
        taking_part = set(range(max(2, to)))

        def has_taken_step(k):
            with Script(cluster.shards[k].endpoint) as call:
                return step != "switch" or call("inventory")["registration"]["switched"]

        wait_for(lambda: reached == taking_part, "the step")
        wait_for(lambda: all(map(has_taken_step, taking_part - stalled)), "the others to take it")
        cluster.merger.kill()
        stalling = False
        for data_dir in "empty", "merger":  # the right one finds the move settled for it
            restart_with(cluster, data_dir)
            names = sorted(work.tables | work.matrices)
            assert (len(cluster.call("shards")["shards"]), cluster.names()) == (afterwards, names)
            work.session.close()
            work.session = Session(cluster.endpoint)
            work.check()
            for _ in range(30):
                work.change()
        wait_for_spares(cluster, {0, 1, 2} - set(range(afterwards)))
        cluster.cli("reshard", 3 if afterwards < 3 else 2)
        work.check()
        work.session.close()


def test_the_shards_know_their_number_better_than_the_flag(new_cluster):
    cluster = new_cluster(shards=2, durable=True).start()
    put(cluster, "a", 1)
    cluster.merger.flags["shards"] = 1
    restart_with(cluster, "first")
    assert row(cluster, "a") == [1] * 4
    cluster.cli("reshard", 1)
    assert cluster.shards[1].stop() == 0
    cluster.merger.flags["shards"] = 2
    restart_with(cluster, "second")
    assert row(cluster, "a") == [1] * 4
