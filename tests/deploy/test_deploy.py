"""The Compose deployment, in real containers, used from the host."""

import json
import subprocess
import time

import msgpack
import numpy as np
import pytest
import zmq
from containers import IMAGE, Deployment, build_image, copy_of_deploy, health, inspect, run
from gensim.models import KeyedVectors
from harness import PATIENCE, keyed_socket, wait_for
from parquet_files import write_clicks
from texts import topic_purity, write_topics

import gradbus

# In one process, these share a deployment.
pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200), pytest.mark.xdist_group("deploy")]

SERVERS = ["merger", "shard-0", "shard-1"]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    build_image()
    folder = tmp_path_factory.mktemp("compose")
    deployment = Deployment(folder / "admin.key", copy_of_deploy(folder / "deploy"))
    try:
        deployment.up()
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
    with gradbus.connect(deployment.endpoint, key=deployment.key) as client:
        yield client


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_topics(tmp_path_factory.mktemp("text") / "topics", words=100, tokens=100_000)


def submit(deployment, text, epochs, *flags):
    flags += ("--detach", "--dim=32", f"--epochs={epochs}")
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
    containers = set(deployment.containers()) - {deployment.container("keys")}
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


def test_the_image_reads_parquet(deployment, tmp_path):
    tmp_path.chmod(0o755)
    write_clicks(tmp_path / "a.parquet")
    script = "gradbus train logistic /in/a.parquet -o m.safetensors >&2"
    script += " && gradbus predict m.safetensors /in/a.parquet"
    options = ["--rm", "--network=none", "-w/tmp", f"--volume={tmp_path}:/in:ro"]
    assert len(run("docker", "run", *options, IMAGE, "sh", "-c", script).split()) == 40


def test_every_port_wants_a_key_and_keys_can_be_added(deployment, client, tmp_path):
    shards = [shard["loopback_endpoint"] for shard in client.status()["shards"]]
    for endpoint in deployment.endpoint, client.status()["publish"], *shards:
        with pytest.raises(gradbus.PermissionDenied, match="needs a key"):
            gradbus.connect(endpoint)
    keygen = ["run", "--rm", "-T", "keys", "gradbus", "keygen", "/keys", "serving", "--read-only"]
    deployment.compose(*keygen)
    key = tmp_path / "serving.key"
    key.write_text(deployment.compose("exec", "-T", "merger", "cat", "/keys/serving.key"))
    new_counters(client, "served")
    with gradbus.connect(deployment.endpoint, key=key) as reader:
        assert np.array_equal(reader.matrix("served").get(0), np.arange(64))
        with pytest.raises(gradbus.PermissionDenied, match="read-only"):
            reader.drop("served")


def test_a_script_on_the_host_can_subscribe(deployment):
    deployment.call("create_model", name="announced")
    with keyed_socket(zmq.SUB, deployment.key) as events:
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


def test_a_detached_job_waits_for_workers_to_be_scaled_up(deployment, text, tmp_path):
    deployment.up("--scale", "worker=0", workers=0)
    job = submit(deployment, text, 1)
    deployment.up("--scale", "worker=3", workers=3)
    fetched = deployment.cli("attach", job, "-o", tmp_path / "model.bin", "--json")
    assert json.loads(fetched.stdout)["words"] == 100
    deployment.up()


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
    busy = [each["worker"] for each in deployment.call("status")["workers"] if "job" in each]
    if busy:
        kill_and_start(busy[0].split("-")[0])  # its host name, which is its container's id


def cut_off_a_shard(deployment):
    container = deployment.container("shard-1")
    run("docker", "network", "disconnect", deployment.network, container)
    wait_for(lambda: deployment.state_of_shard(1) == "away", "the shard to be away")
    run("docker", "network", "connect", "--alias", "shard-1", deployment.network, container)


def survives(deployment, job, fault):
    """Strikes once the job has moved on. False if it may have ended before the fault."""

    def report():
        time.sleep(0.05)
        return deployment.call("job", job=job)

    done = report()["tasks_done"]
    wait_for(
        lambda: (now := report())["tasks_done"] > done or now["state"] != "running",
        "progress",
        5 * PATIENCE,
    )
    fault(deployment)
    return report()["state"] == "running"


def test_training_outlasts_faults_and_its_model_outlasts_the_containers(
    deployment, client, text, tmp_path
):
    counters, model = new_counters(client, "bystander"), tmp_path / "model.bin"
    faults = [kill_a_shard, kill_the_merger, cut_off_a_shard, kill_a_worker]
    # A job that ends too soon is followed by a longer one, for the faults that it escaped.
    for epochs in 20, 40, 80, 160, 320:
        name = f"topics-{epochs}"
        job = submit(deployment, text, epochs, "--name", name, "--keep")
        while faults and survives(deployment, job, faults[0]):
            faults.pop(0)
        deployment.cli("attach", job, "-o", model)
        # Undisturbed it is 1, and by chance 0.2.
        assert topic_purity(KeyedVectors.load_word2vec_format(model, binary=True)) > 0.9
        if not faults:
            break
    assert not faults

    deployment.compose("down")
    assert not deployment.containers()
    deployment.up()
    assert_kept_model_is(client, name, model)
    assert np.array_equal(counters.get(0), np.arange(64))
    status = json.loads(deployment.cli("status", "--json").stdout)
    assert [shard["storage"]["replayed_records"] for shard in status["shards"]] == [0, 0]
