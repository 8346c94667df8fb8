"""Health, readiness, metrics and logs. test_monitoring_tools.py has Prometheus and the browser."""

import contextlib
import json
import os
import signal
import socket
import subprocess

import numpy as np
import pytest
from harness import BIN, BUILD, Cluster, Refused, Script, free_endpoint, run_gradbus, wait_for
from texts import write_topics
from watching import HOSTILE_NAME, Metrics, fetch, overview, watch

pytestmark = pytest.mark.xdist_group("monitoring")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with watch(Cluster(tmp_path_factory.mktemp("watched"), workers=1, durable=True)) as watched:
        yield watched.start()


def await_metrics(service, condition):
    """A service that is slow to write a report serves its last one."""

    def scrape():
        metrics = Metrics(service)
        return condition(metrics) and metrics

    return wait_for(scrape, "the metrics to show it")


def await_readiness(service, status, words=""):
    def matches():
        answer = fetch(service, "/readyz")
        return answer[0] == status and words in answer[1]

    wait_for(matches, f"/readyz to give {status} {words}")


def await_curve(merger, name, merges):
    def find():
        curves = (overview(merger) or {}).get("curves", [])
        return [each for each in curves if (each["name"], each["merges"]) == (name, merges)]

    curve = wait_for(find, "the curve")[0]
    return {(series["source"], series["name"]): series for series in curve["series"]}


def test_readiness_follows_the_cluster(new_cluster):
    cluster = watch(new_cluster(shards=1, workers=1, durable=True))
    merger, shard, worker = cluster.services
    for early in shard, worker:
        early.start()
        await_readiness(early, 503, f"waiting for the merger at {cluster.endpoint}")
        assert fetch(early, "/healthz")[:2] == (200, "ok\n")
    merger.start()
    for service in cluster.services:
        await_readiness(service, 200)
    shard.kill()
    await_readiness(merger, 503, f"shard 0 at {shard.endpoint} is not answering")
    assert fetch(merger, "/healthz")[0] == 200
    metrics = await_metrics(merger, lambda m: m("shard_up", shard="0") == 0)
    assert metrics("ready") == 0
    shard.start()
    await_readiness(merger, 200)


def test_a_replay_is_healthy_but_not_ready(new_cluster, tmp_path):
    gate = tmp_path / "gate"
    cluster = watch(new_cluster(shards=1, durable=True))
    shard = cluster.shards[0]
    shard.flags["plugin"] = BUILD / "tests/support/gate_plugin.so"
    shard.env["GATE"] = str(gate)
    gate.touch()
    cluster.start().call("create_matrix", name="w", rows=1, cols=1)
    cluster.call("psf", name="w", function="pass_gate", args=[0])
    shard.kill()
    gate.unlink()
    shard.start()
    try:
        await_readiness(shard, 503, "loading the data directory")
        assert fetch(shard, "/healthz")[0] == 200
        assert Metrics(shard)("ready") == 0
        assert "loading the data directory" in fetch(shard, "/readyz")[1]
    finally:
        gate.touch()
    await_readiness(shard, 200)


def test_requests_are_counted_and_timed(cluster, script):
    script("create_matrix", name="counted", rows=1, cols=1000, dtype="float64")
    before = await_metrics(cluster.merger, lambda m: m("requests_total", op="create_matrix"))
    for _ in range(7):
        script("max_a", name="counted", rows=[0], values=[0.5] * 1000)
    for op in ["max_a", *(f"made_up_{i}" for i in range(20))]:
        with pytest.raises(Refused):
            script(op, name="absent")
    assert "error" in script.exchange(b"not msgpack")

    merger = await_metrics(cluster.merger, lambda m: m("requests_total", op="unknown") == 21)
    assert "made_up" not in merger.text
    assert merger("requests_total", op="max_a", code="ok") == 7
    assert merger("requests_total", op="max_a", code="not_found") == 1
    assert merger("calls_total", op="max_a", code="ok") == 14
    buckets = [each.value for each in merger.find("request_duration_seconds_bucket", op="max_a")]
    assert buckets == sorted(buckets) and buckets[-1] == 8
    # A relayed request lasts until the shards have answered.
    waited = merger("call_duration_seconds_sum", op="max_a") / 2
    assert 0 < waited < merger("request_duration_seconds_sum", op="max_a")
    assert merger("received_bytes_total") - before("received_bytes_total") > 7 * 9000
    assert merger("sent_bytes_total") - before("sent_bytes_total") > 7 * 8000

    shard = await_metrics(cluster.shards[1], lambda m: m("requests_total", op="max_a", code="ok"))
    with Script(cluster.shards[1].endpoint) as direct:
        storage = direct("status")["storage"]
    await_metrics(cluster.shards[1], lambda m: m("journal_bytes") == storage["journal_bytes"] > 0)
    assert shard("shard_id") == 1 and shard("process_resident_memory_bytes") > 1 << 20
    await_metrics(cluster.workers[0], lambda m: m("calls_total", op="worker_heartbeat"))


def test_repeats_and_retries_are_counted(cluster, script):
    session = script("open_session")["session"]
    for _ in range(3):
        script("status", session=session, seq=1)  # which reads again, and so doesn't count
    for _ in range(3):
        script("create_model", name="once", weights=[[0]], session=session, seq=2)
    await_metrics(cluster.merger, lambda m: m("repeated_requests_total") == 2)

    script("create_matrix", name="retried", rows=1, cols=64)
    cluster.shards[0].process.send_signal(signal.SIGSTOP)
    script.send("increment", name="retried", rows=[0], values=[1] * 64)
    wait_for(lambda: cluster.call("status")["pending"], "the command to be sent")
    cluster.shards[0].kill()
    cluster.shards[0].start()
    assert "error" not in script.receive()
    await_metrics(cluster.merger, lambda m: m("call_retries_total") >= 1)


def test_keys_are_counted_under_any_name(cluster, script):
    name = HOSTILE_NAME + "\\n\\ é"
    script("create_matrix", name=name, rows=2, sparse=True)
    script("set", name=name, rows=[1], cols=list(range(500)), values=[1] * 500)
    metrics = await_metrics(cluster.merger, lambda m: m("object_keys", name=name) == 500)
    assert metrics("object_bytes", name=name, kind="matrix") > 500 * 12
    script("create_table", name="items", dim=1)
    script("push", name="items", keys=list(range(70)), gradients=[1] * 70)
    await_metrics(cluster.merger, lambda m: m("object_keys", name="items", kind="table") == 70)
    wait_for(lambda: sum(Metrics(s)("shard_keys") or 0 for s in cluster.shards) == 570, "the keys")
    script("drop", name=name)


def test_a_curve_spans_a_models_life_in_bounded_memory(cluster, script):
    merges = 1500
    script("create_model", name="long", weights=[[0]])
    for merge in range(1, merges + 1):
        script(
            "merge",
            name="long",
            updates=[[0]],
            error=merges - merge,
            metrics={"rate": 0.5, "note": "text"},
        )
        if merge % 500 == 0:
            script("report_validation", name="long", error=1 / merge, metrics={"auc": merge / 2000})
    series = await_curve(cluster.merger, "long", merges)
    error = series["error", "error"]
    assert 128 <= len(error["x"]) <= 256 and error["x"][0] < 10 and error["x"][-1] > merges - 10
    np.testing.assert_allclose(error["y"], merges - np.array(error["x"]), atol=1e-3)
    metrics = await_metrics(cluster.merger, lambda m: m("model_validation", metric="auc") == 0.75)
    auc = await_curve(cluster.merger, "long", merges)["validation", "auc"]
    assert (auc["x"], auc["y"]) == ([500, 1000, 1500], [0.25, 0.5, 0.75])
    assert metrics("model_merges_total", name="long") == merges
    assert metrics("model_error", name="long") == 0
    assert metrics("model_metric", name="long") == 0.5
    assert metrics("model_validation", name="long", metric="error") == 1 / merges

    assert cluster.merger.stop() == 0
    cluster.merger.start()
    assert await_curve(cluster.merger, "long", merges)["error", "error"]["x"][0] < 600
    cluster.wait_until_ready()


def test_labels_are_bounded(new_cluster):
    cluster = watch(new_cluster(shards=1))
    cluster.shards[0].flags["max_memory"] = "1G"
    cluster.start()
    with Script(cluster.endpoint) as script:
        for i in range(120):
            script("create_matrix", name=f"w{i}", rows=1, cols=1000 * (i + 1))
            script("create_model", name=f"m{i}", weights=[[0]])
            script(
                "merge",
                name=f"m{i}",
                updates=[[0]],
                error=1,
                metrics={f"k{k}": k for k in range(30)},
            )
    metrics = await_metrics(cluster.merger, lambda m: m("object_bytes", name="w119"))
    metrics = await_metrics(cluster.merger, lambda m: m("model_error", name="m119"))
    assert metrics("objects") == 240
    shard = await_metrics(cluster.shards[0], lambda m: m("shard_slices") == 120)
    assert shard("shard_bytes") <= shard("shard_memory_bytes") < shard("shard_max_memory_bytes")
    largest = {f"w{i}" for i in range(20, 120)}
    assert {each.labels["name"] for each in metrics.find("object_bytes")} == largest
    assert len(metrics.find("model_error")) == 16 and len(metrics.find("model_metric")) == 16 * 8


def test_a_strange_load_does_no_harm(cluster, script):
    def loads():
        # Sent again and again, or the worker might expire before a report is written.
        for load in 7, [], {"cores": "all", "resident_bytes": float("nan"), "slices": [1, 2]}:
            script("worker_heartbeat", worker="odd", load=load)
        workers = (overview(cluster.merger) or {}).get("workers", [])
        return [each.get("load") for each in workers if each["worker"] == "odd"]

    assert "resident_bytes" not in (wait_for(loads, "the worker")[0] or {})
    script("leave", worker="odd")


def test_slow_clients_hold_nothing_up(cluster, script):
    host, port = cluster.merger.flags["http"].split(":")
    half_asked = b"GET /metrics HTTP/1.1\r\nHost: loc"
    never_read = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n" * 500
    with contextlib.ExitStack() as stack:
        for i in range(200):
            client = stack.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.bind(("127.0.0.2", 0))
            with contextlib.suppress(ConnectionError):  # past its share, a host is hung up on
                client.connect((host, int(port)))
                client.sendall(half_asked if i % 8 else never_read)
        assert script("hello")["role"] == "merger"
        assert fetch(cluster.merger, "/healthz")[0] == 200
        assert Metrics(cluster.merger)("build_info", role="merger") == 1
        assert cluster.merger.stop() == 0
    cluster.merger.start()
    cluster.wait_until_ready()


def test_the_page_is_read_only_and_for_localhost(cluster, new_cluster):
    status, page, headers = fetch(cluster.merger, "/")
    assert status == 200 and "<title>gradbus</title>" in page
    policy = headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert policy != fetch(cluster.merger, "/")[2]["Content-Security-Policy"]
    assert fetch(cluster.merger, "/", method="POST", data=b"")[0] == 405
    assert fetch(cluster.merger, "/healthz", method="HEAD")[:2] == (200, "")
    assert fetch(cluster.merger, "/../etc/passwd")[0] == fetch(cluster.shards[0], "/")[0] == 404

    renamed = {"headers": {"Host": "rebound.example:7780"}}
    for path in "/", "/overview.json":
        status, text, _ = fetch(cluster.merger, path, **renamed)
        assert status == 403 and "--public-page" in text
    for service in cluster.merger, cluster.shards[0]:
        status, text, _ = fetch(service, "/metrics", **renamed)
        assert status == 403 and "localhost" in text
        assert fetch(service, "/metrics", headers={"Host": "localhost:9"})[0] == 200
        assert fetch(service, "/readyz", **renamed)[0] == 200
    assert fetch(cluster.merger, "/", headers={"Host": "[::1]"})[0] == 200
    public = watch(new_cluster()).merger.start(public_page=True)
    wait_for(lambda: fetch(public, "/overview.json", **renamed)[0] == 200, "the public page")
    assert fetch(public, "/metrics", **renamed)[0] == 200


def test_json_logs_keep_text_as_text(new_cluster):
    cluster = new_cluster(shards=1, log_format="json")
    cluster.add_worker().flags["log_format"] = "json"
    cluster.start()
    model = cluster.call("create_model", name="m", weights=[[0]])["object"]
    kind = '", "level": "error\\'
    job = cluster.call("submit_job", model=model, tasks=1, kind=kind, settings={}, owns=[])["job"]
    wait_for(lambda: cluster.call("job", job=job)["state"] == "failed", "the job to fail")
    cluster.stop()
    logs = [[json.loads(line) for line in each.log.splitlines()] for each in cluster.services]
    for name, log in zip(["merger", "shard 0", "worker"], logs, strict=True):
        assert all(list(line) == ["time", "level", "service", "message"] for line in log)
        assert {line["service"] for line in log} == {name}
    assert [line["level"] for line in logs[0] if kind in line["message"]] == ["info"]


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--http=7780", "'7780' is not an address"),
        ("--http=localhost:70000", "is not an address"),
        ("--http=http://localhost:80", "is not an address"),
        ("--log-format=xml", "text or json"),
    ],
)
def test_wrong_flags_are_named(flag, words):
    done = subprocess.run(
        [BIN / "gradbus-worker", flag], capture_output=True, text=True, check=False
    )
    assert done.returncode == 2 and words in done.stderr


def test_a_busy_port_is_named(cluster, new_cluster):
    taken = cluster.merger.flags["http"]
    merger = new_cluster().merger.start(http=taken)
    assert merger.wait() == 1
    assert f"can't listen on {taken}: Address already in use" in merger.log


def own_host(network):
    """A loopback address of one test's own, where the ports that follow are free too."""
    return f"127.{network}.{os.getpid() >> 8 & 255}.{os.getpid() % 250 + 1}"


def test_up_gives_each_service_a_port():
    host, endpoint = own_host(77), free_endpoint()
    run_gradbus("up", "--listen", endpoint, "--workers", 1, "--http", f"{host}:7780")
    try:
        found = [Metrics(f"{host}:{7780 + i}").find("build_info")[0] for i in range(4)]
    finally:
        run_gradbus("down", "--merger", endpoint)
    assert [each.labels["role"] for each in found] == ["merger", "shard", "shard", "worker"]
    assert run_gradbus("up", "--http", f"{host}:65535", check=False).returncode == 2


def test_train_serves_its_own_cluster(tmp_path):
    host, text = own_host(78), write_topics(tmp_path / "text", words=20, tokens=400)
    train = ["train", "word2vec", text, "-o", tmp_path / "m.bin", "--dim=8", "--epochs=1000000"]
    local = ["--shards=1", "--workers=1", f"--http={host}:7780"]
    with subprocess.Popen([BIN / "gradbus", *train, *local]) as training:
        try:
            await_readiness(f"{host}:7780", 200)
            await_metrics(f"{host}:7780", lambda m: m("job_tasks", kind="word2vec"))
            assert Metrics(f"{host}:7782")("build_info", role="worker") == 1
        finally:
            training.terminate()
    for flags, words in [
        (["--http=7780"], "is not an address"),
        ([local[-1], "--merger", free_endpoint()], "a cluster that this command starts"),
    ]:
        done = run_gradbus(*train, *flags, check=False)
        assert done.returncode == 2 and words in done.stderr


def test_the_client_library_does_not_link_the_http_library():
    def links_it(path):
        return b"libmicrohttpd" in subprocess.check_output(["objdump", "-p", path])

    assert links_it(BIN / "gradbus-shard")
    assert not links_it(BUILD / "client/libgradbus.so")
