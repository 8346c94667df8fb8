"""The manifests on a real cluster. Only scripts/kubernetes runs these, and in this order."""

import json
import os
import re
import secrets
import subprocess
from pathlib import Path

import pytest
from containers import image_of_build
from harness import ROOT, run_gradbus
from kube import MINUTES, NODES, Load, Namespace, cut_off, eventually, inside, is_ready, load_images
from texts import topic_purity_of_file, write_topics

pytestmark = pytest.mark.timeout(20 * MINUTES)

MANIFESTS = ROOT / "deploy/kubernetes"
RELEASE_1_0_0 = "81c4905"


@pytest.fixture(scope="module")
def image():
    """The manifests' own tag, which Docker must not keep in place of a user's image."""
    image_of_build("gradbus-test:built")
    load_images("gradbus-test:built")
    tag = run_gradbus("--version").stdout.split()[1]
    for each in tag, "next":
        retag("gradbus-test:built", f"gradbus:{each}")
    return tag


def retag(old, new):
    for node in 1, 2, 3:
        ctr = ["ctr", f"--address=/run/cluster/node-{node}/containerd.sock", "--namespace=k8s.io"]
        inside(*ctr, "images", "tag", "--force", *[f"docker.io/library/{x}" for x in (old, new)])


@pytest.fixture(scope="class")
def running(image, tmp_path_factory):
    with Namespace(tmp_path_factory.mktemp("secrets") / "keys") as namespace:
        try:
            namespace.install(MANIFESTS)
            namespace.apply()
            namespace.script("roll")
            namespace.start_client()
            namespace.wait_until_ready()
            namespace.load = Load(namespace)
            yield namespace
            namespace.load.stop()
        finally:
            namespace.show()


@pytest.fixture
def cluster(running):
    """Each test runs under load, and leaves every copy in sync."""
    first = running.load.check()
    yield running
    running.wait_until_ready()
    running.wait_until_in_sync()
    last = running.load.check()
    print(f"{last - first} rounds; the longest wait was {max(running.load.waits[first:]):.1f} s")


def pod_at(endpoint):
    return re.match(r"tcp://([\w-]+)", endpoint)[1]


def primary(report):
    return next(pod_at(each["endpoint"]) for each in report["copies"] if each["role"] == "primary")


def delete_with_volume(cluster, pod):
    claim = cluster.get("pvc", f"data-{pod}")["spec"]["volumeName"]
    cluster.kubectl("delete", "pvc", f"data-{pod}", "--wait=false")
    cluster.kubectl("delete", "pod", pod, "--grace-period=1")
    eventually(lambda: pod in (pods := cluster.pods()) and is_ready(pods[pod]), f"a new {pod}")
    assert cluster.get("pvc", f"data-{pod}")["spec"]["volumeName"] != claim


def may_evict(cluster, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{cluster.name}/pods/{pod}/eviction"
    command = ["sh", "-c", f"kubectl create --raw {path} -f - 2>&1 || true"]
    return "disruption budget" not in inside(*command, input=json.dumps(eviction))


def set_tag(cluster, old, new):
    cluster.edit("kustomization.yaml", f"newTag: {old}", f"newTag: {new}")
    cluster.apply()


class TestReplicated:
    def test_copies_are_on_different_nodes(self, cluster):
        nodes = {name: pod["spec"]["nodeName"] for name, pod in cluster.pods().items()}
        status = cluster.call("status")
        for report in status, *status["shards"]:
            assert len({nodes[pod_at(each["endpoint"])] for each in report["copies"]}) == 2
        assert len({nodes[f"gradbus-etcd-{i}"] for i in range(3)}) == 3

    def test_the_example_job_trains(self, cluster, tmp_path):
        cluster.put(write_topics(tmp_path / "topics", 100, tokens=100_000), "corpus.txt")
        cluster.edit("train.yaml", "/work/vectors.bin]", "/work/vectors.txt, --dim, '32']")
        job = cluster.kubectl("create", "-f", f"{cluster.folder}/train.yaml", "--output=name")
        cluster.kubectl("wait", job, "--for=condition=Complete", "--timeout=5m")
        (tmp_path / "vectors.txt").write_text(cluster.in_client("cat", "/work/vectors.txt"))
        assert topic_purity_of_file(tmp_path / "vectors.txt") > 0.9

    def test_the_example_server_predicts(self, cluster):
        rows = "label,site\n" + "1,news\n0,shop\n" * 500
        cluster.in_client("tee", "/work/clicks.csv", input=rows)
        flags = ["--name", "clicks", "--keep", "-o", "/work/clicks.safetensors"]
        cluster.cli("train", "logistic", "/work/clicks.csv", *flags)
        token = secrets.token_hex()
        run_gradbus("keygen", cluster.keys, "serve", "--read-only")
        for name, text in [(n, (cluster.keys / n).read_text()) for n in ("serve.key", "serve.pub")]:
            inside("tee", f"{cluster.folder}/keys/{name}", input=text)
        inside("tee", f"{cluster.folder}/keys/token", input=token)
        cluster.edit("kustomization.yaml", "keys/worker.pub]", "keys/worker.pub, keys/serve.pub]")
        cluster.edit("kustomization.yaml", "workers.yaml]", "workers.yaml, serve.yaml]")
        secret = "  - {name: gradbus-serve, files: [keys/serve.key, keys/token]}\n"
        cluster.edit("kustomization.yaml", "secretGenerator:\n", f"secretGenerator:\n{secret}")
        cluster.apply()
        cluster.wait_until_ready()
        body = json.dumps({"rows": [{"site": "news"}, {"site": "shop"}]})
        head = [
            "POST /predict HTTP/1.0",
            "Host: gradbus-serve:8700",
            f"Authorization: Bearer {token}",
            "Content-Type: application/json",
            f"Content-Length: {len(body)}",
        ]
        # The image has no HTTP client.
        ask = "exec 3<>/dev/tcp/gradbus-serve/8700; cat >&3; cat <&3"
        reply = cluster.in_client("bash", "-c", ask, input="\r\n".join([*head, "", body]))
        news, shop = json.loads(reply.splitlines()[-1])["predictions"]
        assert news["values"][0] > 0.5 > shop["values"][0]
        cluster.edit("kustomization.yaml", ", serve.yaml]", "]")
        cluster.kubectl("delete", "deployment", "gradbus-serve")

    def test_a_primary_shard_is_deleted_with_its_volume(self, cluster):
        delete_with_volume(cluster, primary(cluster.call("status")["shards"][0]))

    def test_a_member_of_etcd_and_then_the_primary_merger_lose_their_volumes(self, cluster):
        delete_with_volume(cluster, "gradbus-etcd-0")
        delete_with_volume(cluster, primary(cluster.call("status")))

    def test_the_name_of_1_0_0_reaches_whichever_merger_leads(self, cluster):
        for _ in range(6):
            assert "c-dense" in cluster.cli("ls", "--merger", "tcp://gradbus-merger:7700")

    def test_the_last_copy_in_sync_cannot_be_evicted(self, cluster):
        eventually(lambda: may_evict(cluster, "gradbus-shard-1"), "the first eviction")
        assert not may_evict(cluster, "gradbus-shard-b-1")

    def test_it_grows_and_the_next_apply_keeps_that(self, cluster):
        cluster.script("reshard", 3)
        cluster.apply()
        shards = cluster.call("status")["shards"]
        assert [len(shard["copies"]) for shard in shards] == [2, 2, 2]
        assert len(cluster.pods("shard")) == 6

    def test_it_shrinks(self, cluster):
        cluster.script("reshard", 2)
        eventually(lambda: len(cluster.pods("shard")) == 4, "the empty shards to go")
        assert len(cluster.call("status")["shards"]) == 2

    def test_a_release_that_cannot_start_takes_only_one_copy(self, cluster, image):
        retag("gradbus-test-pause:latest", "gradbus:broken")
        set_tag(cluster, image, "broken")
        roll = f"timeout 25 {cluster.folder}/roll --namespace {cluster.name} || echo stuck"
        assert re.fullmatch(r"Replacing \S+\nstuck", inside("sh", "-c", roll))
        cluster.load.check()
        set_tag(cluster, "broken", image)
        cluster.script("roll")

    def test_a_rolling_upgrade(self, cluster, image):
        set_tag(cluster, image, "next")
        cluster.script("roll")
        cluster.wait_until_ready()
        images = {pod["spec"]["containers"][0]["image"] for pod in cluster.pods().values()}
        assert images == {"gradbus:next"}

    def test_no_pod_that_was_away_was_searched_for_outside(self, cluster):
        assert cluster.lookups_outside() == []
        # A name without its domain and last dot is.
        away = f"away.{cluster.name}.svc"
        cluster.in_client("sh", "-c", f"timeout 3 getent ahostsv4 {away} || true")
        assert f"{away}.corp.example." in [name for _, name in cluster.lookups_outside()]

    def test_a_node_with_a_primary_is_cut_off(self, cluster):
        nodes = {name: pod["spec"]["nodeName"] for name, pod in cluster.pods().items()}
        status, home = cluster.call("status"), cluster.get("pod", "client")["spec"]["nodeName"]
        leaders = [nodes[primary(report)] for report in (status, *status["shards"])]
        node = max(set(NODES) - {home}, key=leaders.count)
        if node not in leaders:
            pytest.skip("every primary is on the client's node")
        before = len(cluster.lookups_outside())
        with cut_off(node):
            cluster.load.check()
            cluster.cli("create", "meanwhile", "--rows", 1, "--cols", 64)
            status = cluster.call("status")
            assert node not in [nodes[primary(report)] for report in (status, *status["shards"])]
        cluster.wait_until_in_sync()
        assert "meanwhile" in cluster.cli("ls")
        # Its own pods had no DNS, and so went on through their search lists.
        assert {source for source, _ in cluster.lookups_outside()[before:]} <= {node}

    def test_no_packet_was_meant_for_an_address_outside(self):
        assert "-A strays -c 0 0 -j DROP" in inside("iptables", "-t", "raw", "-vS", "strays")

    def test_the_totals_are_exact(self, running):
        running.load.stop()
        assert not running.load.fault
        for name in "c-dense", "shared":
            for function in "min", "max":
                assert float(running.cli("psf", name, function, 0)) == len(running.load.waits)


def test_a_cluster_of_1_0_0_keeps_its_data_and_gains_copies(image, tmp_path):
    """$GRADBUS_TEST_OLD_PROGRAMS is a folder with the programs of 1.0.0. Without it, today's run
    under the old manifests."""
    old = Path(os.environ.get("GRADBUS_TEST_OLD_PROGRAMS", ""))
    image_of_build("gradbus-test:old", *[old] * bool(old.name))
    load_images("gradbus-test:old")
    retag("gradbus-test:old", "gradbus:old")
    archive = subprocess.check_output(["git", "archive", RELEASE_1_0_0, "deploy"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)

    with Namespace(tmp_path / "keys") as cluster:

        def cli(*words):
            command = ["gradbus", *words, "--key", "/keys/cluster.key"]
            return cluster.kubectl("exec", "gradbus-shard-0", "--", *command)

        try:
            cluster.install(tmp_path / "deploy/kubernetes")
            cluster.edit("kustomization.yaml", ", workers.yaml", "")  # they need ReadWriteMany
            set_tag(cluster, "1.0.0", "old")
            cluster.wait_until_ready()
            cli("create", "w", "--rows", 1, "--cols", 64)
            cli("psf", "w", "fill", 0, 2)

            cluster.install(MANIFESTS)
            cluster.apply()
            # The new, empty copies are there first, and must not start a cluster of their own.
            eventually(lambda: is_ready(cluster.pods()["gradbus-etcd-0"]), "etcd")
            step = re.search(r"kubectl (delete pod .*)", (ROOT / "CHANGELOG.md").read_text())[1]
            cluster.kubectl(*step.split())
            cluster.wait_until_ready()
            cli("status")
            for pod in "gradbus-shard-0", "gradbus-merger-0":
                delete_with_volume(cluster, pod)
            assert cli("psf", "w", "sum", 0) == "128.0"
        finally:
            cluster.show()
