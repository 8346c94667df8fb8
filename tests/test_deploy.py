"""The Compose deployment, in real containers, used from the host."""

import json
import random
import subprocess
import time

import msgpack
import numpy as np
import pytest
import zmq
from containers import Deployment, health, inspect, run
from gensim.models import KeyedVectors
from harness import BIN, PATIENCE, shared_data, wait_for
from word_scores import score

import gradbus

# In one process, these share a deployment and the undisturbed scores.
pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200), pytest.mark.xdist_group("news")]

SERVERS = ["merger", "shard-0", "shard-1"]
# Past the 3 s after which a shard is away and the 5 s after which a silent worker loses its task.
CUT_OFF_SECONDS = 8


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("work")
    work_dir.chmod(0o755)
    deployment = Deployment(work_dir)
    try:
        deployment.up("--build")
        yield deployment
    finally:
        deployment.compose("down", "--volumes", "--timeout", "1")


@pytest.fixture
def deployment(running):
    yield running
    for container in running.containers():  # shown if the test failed
        subprocess.run(["docker", "logs", "--tail=30", container], check=False)


@pytest.fixture
def client(deployment):
    with gradbus.connect(deployment.endpoint) as client:
        yield client


@pytest.fixture
def small_text(tmp_path):
    rng = random.Random(1)
    words = [f"w{k}" for k in range(200)]
    path = tmp_path / "text"
    path.write_text("".join(" ".join(rng.choices(words, k=20)) + "\n" for _ in range(2000)))
    return path


def submit(deployment, text, *flags):
    flags += ("--detach", "--epochs=1", f"--work-dir={deployment.work_dir}")
    return int(deployment.cli("train", "word2vec", text, *flags).stdout)


def new_counters(client, name):
    counters = client.create_matrix(name, rows=1, cols=64, dtype="int64")
    counters.set(0, np.arange(64))
    return counters


def wait_for_health(container, wanted):
    def reached():
        time.sleep(0.5)  # each look starts a process
        return health(container) == wanted

    wait_for(reached, f"{inspect(container)['Name']} to be {wanted}")


def assert_kept_model_is(client, name, path):
    vectors = KeyedVectors.load_word2vec_format(path, binary=True).vectors
    assert np.array_equal(client.matrix(name).get(range(len(vectors))), vectors)


def test_every_container_is_healthy_unprivileged_and_on_loopback(deployment):
    containers = deployment.containers()
    assert len(containers) == 5
    for container in containers:
        wait_for_health(container, "healthy")
        assert run("docker", "exec", container, "id", "-u") == "10001"
    ports = [inspect(container)["NetworkSettings"]["Ports"] for container in containers]
    hosts = [bound["HostIp"] for each in ports for port in each.values() for bound in port]
    assert hosts == ["127.0.0.1"] * 4


def test_clients_reach_the_shards_from_the_host_and_from_a_container(deployment):
    inside = run("docker", "exec", deployment.container("merger"), "gradbus", "status", "--json")
    for report in deployment.cli("status", "--json").stdout, inside:
        assert ["kernels" in shard for shard in json.loads(report)["shards"]] == [True, True]


def test_a_script_on_the_host_can_subscribe(deployment):
    deployment.call("create_model", name="announced")
    with zmq.Context.instance().socket(zmq.SUB) as events:
        events.linger = 0
        events.subscribe(b"progress")
        events.connect(deployment.call("hello")["publish"])

        def heard():
            deployment.call("merge", name="announced", error=1, updates=[])
            return events.poll(50)

        wait_for(heard, "an event")
        assert msgpack.unpackb(events.recv_multipart()[1])["name"] == "announced"


def test_a_service_that_dies_comes_back_by_itself(deployment, client):
    counters = new_counters(client, "restarted")
    for service in "shard-1", "merger":
        container = deployment.container(service)
        # Docker takes `docker kill` for a wish that the container stay down.
        pid = run("docker", "exec", container, "pidof", f"gradbus-{service.split('-')[0]}")
        subprocess.run(["docker", "exec", container, "sh", "-c", f"kill -9 {pid}"], check=False)
        counters.increment(0, 1)
        assert client.matrix("restarted").psf("min", 0) == counters.get(0, cols=0)
        assert inspect(container)["RestartCount"] == 1
    assert np.array_equal(counters.get(0), np.arange(64) + 2)


def test_a_client_carries_on_while_each_container_is_replaced(deployment, client):
    counters = new_counters(client, "upgraded")
    for service in SERVERS:
        before = deployment.container(service)
        deployment.compose("up", "--detach", "--no-deps", "--force-recreate", service)
        assert deployment.container(service) != before
        counters.increment(0, 1)
        assert counters.psf("max", 0) == counters.get(0, cols=63)
    assert np.array_equal(counters.get(0), np.arange(64) + 3)


def test_a_detached_job_waits_for_workers_to_be_scaled_up(deployment, small_text, tmp_path):
    deployment.up("--scale", "worker=0", workers=0)
    job = submit(deployment, small_text)
    deployment.up("--scale", "worker=3", workers=3)
    fetched = deployment.cli("attach", job, "-o", tmp_path / "model.bin", "--json")
    assert json.loads(fetched.stdout)["words"] == 200
    assert not any(deployment.work_dir.iterdir())
    deployment.up()


def test_the_data_outlasts_down_and_up(deployment, client, small_text, tmp_path):
    counters = new_counters(client, "lasting")
    job = submit(deployment, small_text, "--name", "small", "--keep")
    deployment.cli("attach", job, "-o", tmp_path / "model.bin")
    deployment.compose("down")
    assert not deployment.containers()
    deployment.up()
    assert np.array_equal(counters.get(0), np.arange(64))
    assert_kept_model_is(client, "small", tmp_path / "model.bin")
    status = json.loads(deployment.cli("status", "--json").stdout)
    assert [shard["storage"]["replayed_records"] for shard in status["shards"]] == [0, 0]


def test_a_shard_that_lost_its_volume_is_unhealthy_until_it_is_readmitted(deployment, client):
    new_counters(client, "doomed")
    deployment.compose("rm", "--stop", "--force", "shard-1")
    run("docker", "volume", "rm", f"{deployment.project}_shard-1")
    deployment.compose("up", "--detach", "--no-deps", "shard-1")
    wait_for(lambda: deployment.state_of_shard(1) == "lost", "the merger to refuse it")
    container = deployment.container("shard-1")
    checks_before = len(inspect(container)["State"]["Health"]["Log"])
    wait_for(lambda: len(inspect(container)["State"]["Health"]["Log"]) > checks_before, "a check")
    assert health(container) != "healthy"
    deployment.cli("readmit", 1)
    wait_for_health(container, "healthy")
    assert "doomed" not in client.objects()


def kill_and_start(container, meanwhile=lambda: None):
    run("docker", "kill", container)
    meanwhile()
    run("docker", "start", container)


def kill_a_shard(deployment):
    def until_it_is_missed():
        wait_for(lambda: deployment.state_of_shard(0) == "away", "the shard to be away")

    kill_and_start(deployment.container("shard-0"), until_it_is_missed)


def kill_the_merger(deployment):
    kill_and_start(deployment.container("merger"))


def kill_a_worker(deployment):
    def busy():
        return [each["worker"] for each in deployment.call("status")["workers"] if "job" in each]

    name = wait_for(busy, "a worker with a task")[0]
    kill_and_start(name.split("-")[0])  # its host name, which is its container's id


def cut_off_a_shard(deployment):
    container = deployment.container("shard-1")
    run("docker", "network", "disconnect", deployment.network, container)
    time.sleep(CUT_OFF_SECONDS)
    assert deployment.state_of_shard(1) == "away"
    run("docker", "network", "connect", "--alias", "shard-1", deployment.network, container)


def test_word2vec_keeps_its_scores_through_faults(deployment, client, news_scores, tmp_path):
    counters = new_counters(client, "bystander")
    model = tmp_path / "news.bin"
    command = [BIN / "gradbus", "train", "word2vec", shared_data("news/news.txt.gz"), "-o", model]
    command += ["--merger", deployment.endpoint, "--work-dir", deployment.work_dir]
    with subprocess.Popen([*command, "--name", "news", "--keep"]) as train:

        def share_done():
            time.sleep(0.1)
            assert train.poll() is None, "it ended before the last fault"
            jobs = [job for job in deployment.call("status")["jobs"] if job["state"] == "running"]
            return jobs[0]["done"] / jobs[0]["tasks"] if jobs else 0

        try:
            for fault in kill_a_shard, kill_the_merger, kill_a_worker, cut_off_a_shard:
                goal = share_done() + 0.1
                wait_for(lambda goal=goal: share_done() > goal, "progress", 5 * PATIENCE)
                fault(deployment)
            assert share_done() < 1
            assert train.wait(10 * PATIENCE) == 0
        finally:
            train.terminate()

    scores = score(model, shared_data("word-eval"))
    print(f"with faults: {scores}\nundisturbed: {news_scores}")
    # Two undisturbed runs differ by about 0.01, and scoring higher is no fault.
    assert np.all(np.array(scores) >= np.array(news_scores) - 0.02)
    deployment.compose("down")
    deployment.up()
    assert_kept_model_is(client, "news", model)
    assert np.array_equal(counters.get(0), np.arange(64))
