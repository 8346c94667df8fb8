"""The manifests, as far as they can be checked without a cluster. See also on_kubernetes.py."""

import base64
import copy
import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from containers import run
from harness import PATIENCE, ROOT, run_gradbus, wait_for
from texts import write_topics
from watching import fetch

pytestmark = pytest.mark.heavy

FOLDER = ROOT / "deploy/kubernetes"
OLDEST_RELEASE = "1.32"
NAMESPACE = "research"


def parse(text):
    import yaml

    return list(yaml.safe_load_all(text))


def render(folder, *edits):
    """What `kubectl apply -k` would send after these edits, and then the example's two files."""
    own = ROOT / ".venv/kubernetes-client/bin"
    kubectl = shutil.which("kubectl", path=own) or shutil.which("kubectl")
    if not kubectl:
        pytest.skip("needs kubectl")
    shutil.copytree(FOLDER, folder / "kubernetes", ignore=shutil.ignore_patterns("keys"))
    (folder / "image").symlink_to(ROOT / "deploy/image")
    folder /= "kubernetes"
    manual = (ROOT / "docs/reference/containers.md").read_text()
    for command in re.findall(r"^(?:gradbus |\.\./image/etcd-)keygen keys.*", manual, re.MULTILINE):
        run("sh", "-c", command, cwd=folder)
    text = (folder / "kustomization.yaml").read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    (folder / "kustomization.yaml").write_text(text)
    examples = [(FOLDER / name).read_text() for name in ("work.yaml", "train.yaml")]
    return parse("\n---\n".join([run(kubectl, "kustomize", folder), *examples]))


@pytest.fixture(scope="module")
def resources(tmp_path_factory):
    serve_key = "secretGenerator:\n  - {name: gradbus-serve, files: [keys/serve.key]}\n"
    edits = [("workers.yaml]", "workers.yaml, serve.yaml]"), ("secretGenerator:\n", serve_key)]
    return render(tmp_path_factory.mktemp("manifests"), ("count: 2", "count: 5"), *edits)


def named(resources, kind):
    return {each["metadata"].get("name"): each for each in resources if each["kind"] == kind}


def workloads(resources):
    return [each for each in resources if "template" in each.get("spec", {})]


def settings(workload):
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    return {each["name"]: each.get("value") for each in container["env"]}


def test_the_manifests_fit_the_schemas(resources):
    from kubernetes_validate import ValidationError, validate

    for resource in resources:
        validate(resource, OLDEST_RELEASE, strict=True)
    misspelt = copy.deepcopy(workloads(resources)[0])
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


def test_the_image_is_of_this_release(resources):
    image = run_gradbus("--version").stdout.strip().replace(" ", ":")
    pods = [each["spec"]["template"]["spec"] for each in workloads(resources)]
    assert {pod["containers"][0]["image"] for pod in pods} == {image}
    assert f"-t {image} " in (ROOT / "docs/reference/containers.md").read_text()


def test_each_pod_gets_only_its_own_keys(resources):
    secrets = named(resources, "Secret")
    mounted = {
        pod["containers"][0]["name"]: {
            name
            for volume in pod["volumes"]
            if "secret" in volume
            for name in secrets[volume["secret"]["secretName"]]["data"]
            if name.endswith(".key")
        }
        for pod in [each["spec"]["template"]["spec"] for each in workloads(resources)]
    }
    assert mounted == {
        "merger": {"cluster.key", "etcd.key"},
        "shard": {"cluster.key"},
        "etcd": {"etcd.key"},
        "worker": {"worker.key"},
        "serve": {"serve.key"},
        "train": {"admin.key"},
    }


def test_one_count_sizes_both_copies_and_the_merger(resources):
    sets = named(resources, "StatefulSet")
    first, second = sets["gradbus-shard"]["spec"], sets["gradbus-shard-b"]["spec"]
    assert first["replicas"] == second["replicas"] == 5
    assert named(resources, "ConfigMap")["gradbus"]["data"]["shards"] == "5"
    assert first["template"]["spec"] == second["template"]["spec"]
    assert first["volumeClaimTemplates"] == second["volumeClaimTemplates"]
    assert settings(sets["gradbus-merger"])["GRADBUS_REPLICAS"] == "2"


def test_copies_keep_apart_have_a_budget_and_share_no_volume(resources):
    budgets = [each["spec"] for each in named(resources, "PodDisruptionBudget").values()]
    sets = named(resources, "StatefulSet")
    assert len(sets) == 4
    for each in sets.values():
        template = each["spec"]["template"]
        labels = template["metadata"]["labels"].items()
        apart = template["spec"]["affinity"]["podAntiAffinity"]
        (rule,) = apart["requiredDuringSchedulingIgnoredDuringExecution"]
        assert rule["topologyKey"] == "kubernetes.io/hostname"
        (budget,) = [b for b in budgets if b["selector"]["matchLabels"].items() <= labels]
        assert budget["maxUnavailable"] == 1 and budget["selector"] == rule["labelSelector"]
        assert each["spec"]["updateStrategy"]["type"] == "OnDelete"
    assert "ReadWriteMany" not in json.dumps(resources)


def test_memory_limits_allow_for_a_snapshot_and_a_checkpoint_at_once(resources):
    def mebibytes(text):
        number, unit = re.fullmatch(r"(\d+)([MG])i?", text).groups()
        return int(number) * {"M": 1, "G": 1024}[unit]

    for name in "gradbus-merger", "gradbus-shard", "gradbus-shard-b":
        workload = named(resources, "StatefulSet")[name]
        limits = workload["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]
        data = mebibytes(settings(workload)["GRADBUS_MAX_MEMORY"])
        assert mebibytes(limits["memory"]) >= 3 * data + 512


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

    def start(self, folder, addresses, config):
        """Only paths and hosts are changed, and one that the manifests lack is an error."""
        mounts = self.mounts(folder)

        def localise(text):
            text = re.sub(r"^/\w+", lambda top: str(mounts[top[0]]), text)
            text = re.sub(r"(?<=//)[\w.-]+:\d+", lambda host: addresses[host[0]], text)
            return text.replace("*:", f"{self.address}:")

        variables = {}
        for each in self.container["env"]:
            match each:
                case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                    value = self.fields[path]
                case {"valueFrom": {"configMapKeyRef": {"name": "gradbus", "key": key}}}:
                    value = config[key]
                case _:
                    value = each["value"]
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
                # A pod's name is missing while it is away, so only its absolute form will do.
                absolute = f"{host}.{NAMESPACE}.svc.cluster.local."
                for full_name in [absolute] if has_own_name else [host, f"{host}.{NAMESPACE}.svc"]:
                    addresses[f"{full_name}:{port}"] = f"{pod.address}:{port}"
    return addresses


def make_volumes(folder, resources):
    for name, secret in named(resources, "Secret").items():
        # The kubelet mounts links into a hidden folder.
        hidden = folder / name / "..data"
        hidden.mkdir(parents=True)
        for file, content in secret["data"].items():
            (hidden / file).write_bytes(base64.b64decode(content))
            (hidden / file).chmod(0o440)
            (hidden.parent / file).symlink_to(f"..data/{file}")
    for name in named(resources, "PersistentVolumeClaim"):
        (folder / name).mkdir()


def test_without_copies_the_pods_commands_make_a_cluster_that_trains(tmp_path):
    resources = render(tmp_path, ("components: [replicas]", ""))
    config = named(resources, "ConfigMap")["gradbus"]["data"]
    make_volumes(tmp_path, resources)
    network = f"127.{78 + (os.getpid() >> 8) % 100}.{os.getpid() & 255}"
    pods = []
    for workload in workloads(resources):
        for index in range(workload["spec"].get("replicas", 1)):
            pods.append(Pod(workload, index, f"{network}.{len(pods) + 1}"))
    addresses = resolve(resources, pods)
    *services, job = pods
    merger, shard = [pod for pod in pods if pod.name in ("gradbus-merger-0", "gradbus-shard-0")]

    def await_all(probe):
        wait_for(lambda: all(pod.passes(probe) for pod in services), probe)

    def cli(*words, **options):
        return run_gradbus(
            *words, "--merger", f"tcp://{addresses['gradbus-merger:7700']}", **options
        )

    with ExitStack() as stack:
        for pod in services:
            pod.start(tmp_path, addresses, config)
            stack.callback(pod.stop)
        await_all("livenessProbe")
        await_all("readinessProbe")
        admin = ["--key", tmp_path / "kubernetes/keys/admin.key"]
        assert "key" in cli("ls", check=False).stderr
        cli("create", "w", "--rows", 1, "--cols", 64, *admin)
        cli("psf", "w", "fill", 0, 2, *admin)

        for pod in merger, shard:
            pod.stop()
            pod.start(tmp_path, addresses, config)
        await_all("readinessProbe")
        assert cli("psf", "w", "sum", 0, *admin).stdout == "128.0\n"

        work = job.mounts(tmp_path)["/work"]
        write_topics(work / "corpus.txt", 100, tokens=20_000)
        job.start(tmp_path, addresses, config)
        stack.callback(job.stop)
        assert job.process.wait(PATIENCE) == 0, (tmp_path / f"{job.name}.log").read_text()
        assert run_gradbus("similar", work / "vectors.bin", "t0_0").stdout
    assert all(map(json.loads, (tmp_path / f"{shard.name}.log").read_text().splitlines()))
