"""compose.replicated.yaml and deploy/reshard, in real containers, used from the host."""

import re
import subprocess

import numpy as np
import pytest
from containers import Deployment, build_image, copy_of_deploy, health, run
from harness import wait_for

import gradbus

# In the process of test_deploy.py, whose image it shares.
pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200), pytest.mark.xdist_group("deploy")]


@pytest.fixture
def deployment(tmp_path):
    build_image()
    deployment = Deployment(tmp_path / "admin.key", copy_of_deploy(tmp_path / "deploy"))
    (deployment.folder / ".env").write_text("GRADBUS_WORKERS=1\n")
    yield deployment
    for container in deployment.containers():  # shown if the test failed
        subprocess.run(["docker", "logs", "--tail=30", container], check=False)
    deployment.compose("down", "--volumes", "--timeout", "1")


def primary(report):
    endpoint = next(each["endpoint"] for each in report["copies"] if each["role"] == "primary")
    return re.match(r"tcp://([\w-]+)", endpoint)[1]


def wait_until_in_sync(client, shards):
    def copies_in_sync():
        status = client.status()
        reports = status, *status["shards"]
        return [sum(each["in_sync"] for each in report.get("copies", [])) for report in reports]

    wait_for(lambda: copies_in_sync() == [2] * (1 + shards), "every copy to be in sync")


def volumes(deployment):
    names = run("docker", "volume", "ls", "--quiet", f"--filter=name={deployment.project}_")
    return {name.removeprefix(f"{deployment.project}_") for name in names.split()}


def test_a_cluster_gains_copies_loses_disks_and_is_resharded(deployment):
    deployment.up(workers=1)
    mergers = ",".join(deployment.endpoints[name] for name in ("MERGER", "MERGER_B"))
    with gradbus.connect(mergers, key=deployment.key) as client:
        counters = client.create_matrix("counters", rows=1, cols=96, dtype="int64")
        counters.set(0, np.arange(96))

        def add_and_check(total):
            counters.increment(0, 1)
            assert np.array_equal(client.matrix("counters").get(0), np.arange(96) + total)

        with (deployment.folder / ".env").open("a") as settings:
            print("COMPOSE_FILE=compose.yaml:compose.replicated.yaml", file=settings)
        deployment.compose("up", "--detach")
        wait_until_in_sync(client, 2)
        add_and_check(1)

        for total, leader in (2, lambda status: status["shards"][0]), (3, lambda status: status):
            service = primary(leader(client.status()))
            run("docker", "rm", "--force", deployment.container(service))
            run("docker", "volume", "rm", f"{deployment.project}_{service}")
            add_and_check(total)
            deployment.compose("up", "--detach", "--no-deps", service)
            wait_until_in_sync(client, 2)

        before = volumes(deployment)
        deployment.run("./reshard", "3")
        wait_until_in_sync(client, 3)
        add_and_check(4)
        assert volumes(deployment) - before == {"shard-2", "shard-2-b"}
        ended = {deployment.container(service) for service in ("keys", "etcd-key")}
        for container in set(deployment.containers()) - ended:
            wait_for(lambda c=container: health(c) == "healthy", "health", interval=0.5)

        deployment.run("./reshard", "2")
        assert volumes(deployment) == before
        add_and_check(5)
