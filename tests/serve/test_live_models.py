"""`gradbus serve NAME --merger`: a model that changes in the cluster."""

import json
import signal
import subprocess
from math import exp, log

import numpy as np
import pytest
import xxhash
from harness import BIN, run_gradbus, wait_for
from replicated import ReplicatedCluster
from serving import OLD_MODELS, Server, as_lines, predicted

import gradbus

ROWS = [{"price": 3, "colour": "teal"}, {"price": 5, "colour": "blue"}]
BODY = {"rows": ROWS}
TEAL = xxhash.xxh3_64_intdigest(b"teal", xxhash.xxh3_64_intdigest(b"colour"))


def train(cluster, kind="fm", seed=1, name="m"):
    """Leaves the model in the cluster, and returns what its file predicts."""
    model = cluster.folder / "m.safetensors"
    flags = ["--keep", f"--name={name}", f"--seed={seed}", "--epochs=3", "--lr=0.1", "--l2=1"]
    cluster.cli("train", kind, OLD_MODELS / "rows.csv", *flags, "-o", model)
    return predicted(model, ROWS)


def teal_probability(answer):
    return json.loads(answer)["predictions"][0]["values"][0]


def follows(server, table, start, weight):
    """Gives a category that training lacked a weight, which must add to the first row's logit."""
    table.set(np.array([TEAL], np.uint64), [[weight]])
    p = teal_probability(start)
    wanted = pytest.approx(1 / (1 + exp(-log(p / (1 - p)) - weight)), abs=1e-6)
    wait_for(lambda: teal_probability(server.predict(ROWS)) == wanted, f"the weight {weight}")


def check_recommendations(server, folder):
    """They are those of the model's file."""
    request = {"column": "colour", "rows": [{"price": 2}, {"price": None}]}
    assert "'candidates'" in server.refusal(400, "/recommend", request)
    request |= {
        "candidates": [{"colour": c} for c in ("red", "teal", "blue")],
        "include_seen": True,
    }
    for field in ("rows", "candidates"):
        (folder / field).write_text(as_lines(request[field]))
    flags = ["--queries=rows", "--candidates=candidates", "--include-seen", "--json"]
    wanted = run_gradbus("recommend", "m.safetensors", "colour", *flags, cwd=folder).stdout
    assert server.text("/recommend", request) == wanted


@pytest.mark.parametrize("source", ["copy", "shards"])
def test_changes_and_successors_are_followed_with_a_read_only_key(new_cluster, tmp_path, source):
    run_gradbus("keygen", keys := tmp_path / "keys")
    run_gradbus("keygen", keys, "reader", "--read-only")
    cluster = new_cluster(workers=1, keys=keys).start()
    flags = {"key": keys / "reader.key", "max_memory": None if source == "copy" else 0}
    with (
        Server(tmp_path, "m", merger=cluster.endpoint, **flags) as server,
        gradbus.connect(cluster.endpoint, key=cluster.key) as client,
    ):
        assert "waiting for the model" in server.refusal(503, "/predict", BODY)
        assert server.send("/readyz").status == 503
        first = train(cluster)
        wait_for(lambda: server.send("/predict", BODY).text == first, "the model")
        wait_for(lambda: server.health()["source"] == source, f"the source '{source}'")
        check_recommendations(server, cluster.folder)
        second = train(cluster, "logistic", name="next")
        with server.under_load("/predict", BODY):
            follows(server, client.table("m"), first, 1.5)
            client.table("m").delete(np.array([TEAL], np.uint64))
            wait_for(lambda: server.predict(ROWS) == first, "the deletion")
            cluster.cli("rename", "next", "m", "--replace")
            wait_for(lambda: server.predict(ROWS) == second, "the successor")
            follows(server, client.table("m"), second, -1)


def test_the_copy_answers_while_the_cluster_is_down_and_says_how_stale_it_is(new_cluster, tmp_path):
    cluster = new_cluster(workers=1, durable=True).start()
    start = train(cluster)
    with (
        Server(tmp_path, "m", merger=cluster.endpoint, timeout=1) as server,
        gradbus.connect(cluster.endpoint) as client,
        server.under_load("/predict", BODY),
    ):
        table = client.table("m")
        cluster.merger.kill()
        wait_for(lambda: "problem" in server.health(), "the merger to be missed")
        follows(server, table, start, 1)
        for shard in cluster.shards:
            shard.kill()
        wait_for(lambda: server.health()["stale_seconds"] > 1, "the copy to age")
        assert server.metric("model_stale_seconds") > 1 and server.ask("/readyz")
        for service in (cluster.merger, *cluster.shards):
            service.start()
        follows(server, table, start, 2)
        wait_for(lambda: server.health()["stale_seconds"] < 1, "the copy to be fresh")
        wait_for(lambda: "problem" not in server.health(), "the problem to pass")


def test_a_cursor_that_is_too_old_leads_to_a_new_copy(new_cluster, tmp_path):
    cluster = new_cluster(shards=1, workers=1).start()
    start = train(cluster, "logistic")
    with (
        Server(tmp_path, "m", merger=cluster.endpoint) as server,
        gradbus.connect(cluster.endpoint) as client,
        server.under_load("/predict", BODY),
    ):
        table = client.table("m")
        follows(server, table, start, 1)
        server.process.send_signal(signal.SIGSTOP)
        try:
            table.delete(np.array([TEAL], np.uint64))
            for keys in np.arange(600_000).reshape(6, -1):
                table.set(keys, np.ones((len(keys), 1), np.float32))
                table.delete(keys)
        finally:
            server.process.send_signal(signal.SIGCONT)
        wait_for(lambda: "copying the whole model again" in server.log, "a new copy")
        wait_for(lambda: server.predict(ROWS) == start, "the deletion")
        follows(server, table, start, 2)


def test_a_copy_that_outgrows_its_memory_gives_way_to_the_shards(new_cluster, tmp_path):
    cluster = new_cluster(workers=1).start()
    start = train(cluster, "logistic")
    with (
        Server(tmp_path, "m", merger=cluster.endpoint, max_memory="10K") as server,
        gradbus.connect(cluster.endpoint) as client,
        server.under_load("/predict", BODY),
    ):
        assert 0 < server.metric("model_copy_keys") == len(client.table("m"))
        client.table("m").set(np.arange(1000), np.ones((1000, 1), np.float32))
        wait_for(lambda: server.health()["source"] == "shards", "the copy to go")
        follows(server, client.table("m"), start, 1)


def test_a_cluster_that_starts_afresh_is_followed(new_cluster, tmp_path):
    cluster = new_cluster(shards=1, workers=1).start()
    first = train(cluster)
    with (
        Server(tmp_path, "m", merger=cluster.endpoint, timeout=1) as server,
        server.under_load("/predict", BODY),
    ):
        cluster.stop()
        second = train(cluster.start(), seed=2)
        assert second != first
        wait_for(lambda: server.predict(ROWS) == second, "the new cluster's model")


@pytest.mark.heavy
@pytest.mark.parametrize("max_memory", [None, 0])
def test_a_failover_fails_no_request(tmp_path, max_memory):
    with ReplicatedCluster(tmp_path, shards=1, workers=1).start() as cluster:
        start = train(cluster)
        with (
            Server(tmp_path, "m", merger=cluster.endpoint, max_memory=max_memory) as server,
            gradbus.connect(cluster.endpoint) as client,
            server.under_load("/predict", BODY),
        ):
            follows(server, client.table("m"), start, 1)
            cluster.wait_until_in_sync(0)[0].kill()
            follows(server, client.table("m"), start, 2)
        assert "copying the whole model again" not in server.log


@pytest.mark.parametrize("max_memory", [None, 0])
def test_resharding_fails_no_request(new_cluster, tmp_path, max_memory):
    cluster = new_cluster(shards=1, workers=1).start()
    start = train(cluster)
    cluster.add_shard().start()
    with (
        Server(tmp_path, "m", merger=cluster.endpoint, max_memory=max_memory) as server,
        gradbus.connect(cluster.endpoint) as client,
        server.under_load("/predict", BODY),
    ):
        wait_for(lambda: cluster.call("status").get("spares"), "the spare")
        for shards in (2, 1):
            cluster.cli("reshard", shards)
            follows(server, client.table("m"), start, shards)
        client.table("m").delete(np.array([TEAL], np.uint64))
        wait_for(lambda: server.predict(ROWS) == start, "the deletion")
    assert "copying the whole model again" not in server.log


def test_a_stream_is_served_while_it_learns(new_cluster, tmp_path):
    cluster, model = new_cluster().start(), tmp_path / "m.safetensors"
    command = [BIN / "gradbus", "train", "fm", "-", "--stream", "--name=m", "-o", model]
    with (
        subprocess.Popen([*command, "--merger", cluster.endpoint], stdin=-1, bufsize=0) as stream,
        Server(tmp_path, "m", merger=cluster.endpoint) as server,
    ):
        stream.stdin.write((OLD_MODELS / "rows.csv").read_bytes())
        wait_for(lambda: server.send("/predict", BODY).status == 200, "the first rows")
        with server.under_load("/predict", BODY):
            stream.stdin.write(b"3,teal,yes\n3,red,no\n" * 2000)
            wait_for(lambda: teal_probability(server.predict(ROWS)) > 0.8, "teal to sell")
            stream.stdin.close()
            assert stream.wait() == 0
            wanted = predicted(model, ROWS)
            wait_for(lambda: server.predict(ROWS) == wanted, "the stream's last state")


def test_vectors_are_served_from_the_shards_and_networks_are_refused(new_cluster, tmp_path):
    cluster = new_cluster(workers=1).start()
    text, kept = OLD_MODELS / "text.txt", ["--keep", "-o", tmp_path / "m.safetensors"]
    cluster.cli("train", "word2vec", text, "--min-count=1", "--dim=4", "--name=words", *kept)
    cluster.cli("train", "mlp", OLD_MODELS / "rows.csv", "--epochs=1", "--name=net", *kept)
    with gradbus.connect(cluster.endpoint) as client:
        client.create_table("items", dim=2).set([1, 2, 3], [[1, 0], [1, 1], [0, 1]])
        client.create_matrix("plain", 2, 2)
    for name, word in [("words", "wört1"), ("items", 3)]:
        with Server(tmp_path, name, merger=cluster.endpoint) as server:
            wanted = cluster.cli("similar", name, word, "--json").stdout
            assert server.text("/similar", {"word": word}) == wanted
            assert "77" in server.refusal(404, "/similar", {"word": 77})
    assert "serve the file" in cluster.refusal("serve", "net", "--http=127.0.0.1:0")
    assert "without words" in cluster.refusal("serve", "plain", "--http=127.0.0.1:0")
