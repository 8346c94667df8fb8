"""The manifests, as far as they can be checked without Kubernetes."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from harness import PATIENCE, ROOT, run_gradbus, wait_for
from texts import write_topics
from watching import fetch

pytestmark = pytest.mark.heavy

FOLDER = ROOT / "deploy/kubernetes"
OLDEST_RELEASE = "1.32"
NAMESPACE = "research"


def read(*names):
    import yaml

    return [each for name in names for each in yaml.safe_load_all((FOLDER / name).read_text())]


@pytest.fixture
def kustomization():
    return read("kustomization.yaml")[0]


@pytest.fixture
def resources(kustomization):
    return read(*kustomization["resources"], "work.yaml", "train.yaml")


def workloads(resources):
    return [each for each in resources if "template" in each["spec"]]


def test_the_manifests_fit_the_schemas(resources):
    from kubernetes_validate import ValidationError, validate

    for resource in resources:
        validate(resource, OLDEST_RELEASE, strict=True)
    misspelt = workloads(resources)[0]
    misspelt["spec"]["template"]["spec"]["containers"][0]["livenesProbe"] = {}
    with pytest.raises(ValidationError):
        validate(misspelt, OLDEST_RELEASE, strict=True)


def test_every_pod_runs_as_the_images_user_and_no_more(resources):
    user = re.search(r"^USER (\d+)", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)[1]
    for workload in workloads(resources):
        pod = workload["spec"]["template"]["spec"]
        rights = pod["securityContext"] | pod["containers"][0]["securityContext"]
        assert rights["runAsNonRoot"] and rights["runAsUser"] == rights["fsGroup"] == int(user)
        assert rights["readOnlyRootFilesystem"] and not rights["allowPrivilegeEscalation"]


def test_the_image_is_of_this_release(kustomization, resources):
    image = run_gradbus("--version").stdout.strip().replace(" ", ":")
    assert [f"{each['name']}:{each['newTag']}" for each in kustomization["images"]] == [image]
    assert resources[-1]["spec"]["template"]["spec"]["containers"][0]["image"] == image
    assert f"-t {image} " in (ROOT / "docs/reference/containers.md").read_text()


def test_only_the_merger_and_shards_get_the_clusters_key(kustomization, resources):
    secrets = {each["name"]: each["files"] for each in kustomization["secretGenerator"]}
    mounted = {
        pod["containers"][0]["name"]: secrets[volume["secret"]["secretName"]]
        for pod in [each["spec"]["template"]["spec"] for each in workloads(resources)]
        for volume in pod["volumes"]
        if "secret" in volume
    }
    assert mounted["worker"] == ["keys/worker.key"] and mounted["train"] == ["keys/admin.key"]
    for server in "merger", "shard":
        assert [each for each in mounted[server] if each.endswith(".key")] == ["keys/cluster.key"]


class Pod:
    """A process with a loopback address of its own, and folders for volumes."""

    def __init__(self, workload, index, address):
        self.workload, self.address = workload, address
        template = workload["spec"]["template"]
        self.spec, self.labels = template["spec"], template.get("metadata", {}).get("labels", {})
        (self.container,) = self.spec["containers"]
        self.name = f"{workload['metadata'].get('name', 'job')}-{index}"
        self.fields = {"metadata.name": self.name, "metadata.namespace": NAMESPACE}
        if workload["kind"] == "StatefulSet":
            self.fields["metadata.labels['apps.kubernetes.io/pod-index']"] = str(index)

    def mounts(self, folder):
        volumes = {}
        for claim in self.workload["spec"].get("volumeClaimTemplates", []):
            volumes[claim["metadata"]["name"]] = folder / self.name
            (folder / self.name / "lost+found").mkdir(parents=True, exist_ok=True)
        for each in self.spec["volumes"]:
            if "emptyDir" in each:
                volumes[each["name"]] = folder / self.name
                (folder / self.name).mkdir(exist_ok=True)
                continue
            source = each.get("secret") or each["persistentVolumeClaim"]
            volumes[each["name"]] = folder / (source.get("secretName") or source["claimName"])
        return {each["mountPath"]: volumes[each["name"]] for each in self.container["volumeMounts"]}

    def start(self, folder, addresses):
        """Only paths and hosts are changed, and one that the manifests lack is an error."""
        mounts = self.mounts(folder)

        def localise(text):
            text = re.sub(r"^/\w+", lambda top: str(mounts[top[0]]), text)
            text = re.sub(r"(?<=//)[\w.-]+:\d+", lambda host: addresses[host[0]], text)
            return text.replace("*:", f"{self.address}:")

        variables = {}
        for each in self.container["env"]:
            value = each.get("value") or self.fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            variables[each["name"]] = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], value)
        env = {name: localise(value) for name, value in variables.items()}
        command = map(localise, self.container["command"])
        with (folder / f"{self.name}.log").open("a") as log:
            self.process = subprocess.Popen(
                list(command), env=env | {"PATH": os.environ["PATH"]}, stderr=log
            )

    def passes(self, probe):
        target = self.container[probe]["httpGet"]
        ports = {each["name"]: each["containerPort"] for each in self.container["ports"]}
        return fetch(f"{self.address}:{ports[target['port']]}", target["path"])[0] == 200

    def stop(self):
        self.process.kill()
        self.process.wait()


def resolve(resources, pods):
    """Each HOST:PORT that the Services provide before any pod is ready."""
    addresses = {}
    for service in [each for each in resources if each["kind"] == "Service"]:
        name, spec = service["metadata"]["name"], service["spec"]
        chosen = [pod for pod in pods if spec["selector"].items() <= pod.labels.items()]
        for pod in chosen if spec.get("publishNotReadyAddresses") else []:
            has_own_name = spec.get("clusterIP") and pod.workload["spec"]["serviceName"] == name
            host = f"{pod.name}.{name}" if has_own_name else name
            for port in [each["port"] for each in spec["ports"]]:
                for full_name in host, f"{host}.{NAMESPACE}.svc":
                    addresses[f"{full_name}:{port}"] = f"{pod.address}:{port}"
    return addresses


def make_volumes(folder, kustomization, resources):
    manual = (ROOT / "docs/reference/containers.md").read_text()
    for command in re.findall(r"^gradbus (keygen [\w ]+)", manual, re.MULTILINE):
        run_gradbus(*command.split(), cwd=folder)
    for secret in kustomization["secretGenerator"]:
        # The kubelet mounts links into a hidden folder.
        hidden = folder / secret["name"] / "..data"
        hidden.mkdir(parents=True)
        for source in [folder / each for each in secret["files"]]:
            shutil.copy(source, hidden)
            (hidden / source.name).chmod(0o440)
            (hidden.parent / source.name).symlink_to(f"..data/{source.name}")
    for claim in [each for each in resources if each["kind"] == "PersistentVolumeClaim"]:
        (folder / claim["metadata"]["name"]).mkdir()


def test_the_pods_commands_make_a_cluster_that_trains(kustomization, resources, tmp_path):
    make_volumes(tmp_path, kustomization, resources)
    network = f"127.{78 + (os.getpid() >> 8) % 100}.{os.getpid() & 255}"
    pods = []
    for workload in workloads(resources):
        for index in range(workload["spec"].get("replicas", 1)):
            pods.append(Pod(workload, index, f"{network}.{len(pods) + 1}"))
    addresses = resolve(resources, pods)
    *services, job = pods
    merger, shard = services[:2]

    def await_all(probe):
        wait_for(lambda: all(pod.passes(probe) for pod in services), probe)

    def cli(*words, **options):
        return run_gradbus(
            *words, "--merger", f"tcp://{addresses['gradbus-merger:7700']}", **options
        )

    with ExitStack() as stack:
        for pod in services:
            pod.start(tmp_path, addresses)
            stack.callback(pod.stop)
        await_all("livenessProbe")
        await_all("readinessProbe")
        admin = ["--key", tmp_path / "keys/admin.key"]
        assert "key" in cli("ls", check=False).stderr
        cli("create", "w", "--rows", 1, "--cols", 64, *admin)
        cli("psf", "w", "fill", 0, 2, *admin)

        for pod in merger, shard:
            pod.stop()
            pod.start(tmp_path, addresses)
        await_all("readinessProbe")
        assert cli("psf", "w", "sum", 0, *admin).stdout == "128.0\n"

        work = job.mounts(tmp_path)["/work"]
        write_topics(work / "corpus.txt", 100, tokens=20_000)
        job.start(tmp_path, addresses)
        stack.callback(job.stop)
        assert job.process.wait(PATIENCE) == 0, (tmp_path / f"{job.name}.log").read_text()
        assert run_gradbus("similar", work / "vectors.bin", "t0_0").stdout
    assert all(map(json.loads, (tmp_path / f"{shard.name}.log").read_text().splitlines()))
