"""The cluster of scripts/kubernetes, and a copy of the manifests in a namespace of it."""

import json
import os
import re
import subprocess
import threading
from contextlib import contextmanager

from containers import run
from harness import BUILD, ROOT, run_gradbus, wait_for

NODES = ["node-1", "node-2", "node-3"]
MINUTES = 60


def inside(*words, **options):
    container = os.environ["GRADBUS_TEST_KUBERNETES"]
    return run("docker", "exec", "-i", container, *map(str, words), **{"input": ""} | options)


def load_images(*tags):
    run(ROOT / "scripts/kubernetes", "load", *tags)


def eventually(condition, what, patience=8 * MINUTES):
    wait_for(condition, what, patience, interval=2)  # each look starts a process


@contextmanager
def cut_off(node):
    """The node's link drops everything, so its pods run on and nobody is told."""
    rules = [["FORWARD", "-i", node], ["FORWARD", "-o", node], ["INPUT", "-i", node]]
    for rule in rules:
        inside("iptables", "-A", *rule, "-j", "DROP")
    try:
        yield
    finally:
        for rule in rules:
            inside("iptables", "-D", *rule, "-j", "DROP")


def lookups_outside():
    """The node and the name of each query by a pod that a real cluster's DNS would forward."""
    log = inside("cat", "/var/lib/cluster/logs/coredns.log")
    queries = re.findall(r' 10\.244\.(\d+)\.\S+ - \d+ "\w+ IN (\S+)', log)
    return [(f"node-{number}", name) for number, name in queries]


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def volume(name, node):
    """A disk of one node, as a local provisioner makes them."""
    term = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    spec = {
        "storageClassName": "local",
        "capacity": {"storage": "20Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": f"/var/lib/volumes/{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}},
    }
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": {"namespace": name.split(".")[0]}},
        "spec": spec,
    }


STORAGE_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {
        "name": "local",
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    },
    "provisioner": "kubernetes.io/no-provisioner",
    "volumeBindingMode": "WaitForFirstConsumer",
}


class Namespace:
    def __init__(self, keys):
        self.name = f"test-{os.urandom(2).hex()}"
        self.folder = f"/var/lib/cluster/{self.name}"
        self.keys = keys
        run_gradbus("keygen", keys)
        run_gradbus("keygen", keys, "worker")
        run(ROOT / "deploy/image/etcd-keygen", keys)

    def __enter__(self):
        self._earlier_lookups = len(lookups_outside())
        inside("kubectl", "create", "namespace", self.name)
        self.kubectl(
            "label", "namespace", self.name, "pod-security.kubernetes.io/enforce=restricted"
        )
        disks = {f"{self.name}.{node}-{i}": node for node in NODES for i in range(8)}
        inside(
            "mkdir", "-p", *[f"/var/lib/cluster/{n}/var/lib/volumes/{d}" for d, n in disks.items()]
        )
        self.create(STORAGE_CLASS, *[volume(*disk) for disk in disks.items()])
        return self

    def __exit__(self, *_):
        self.kubectl("delete", "statefulsets,deployments,jobs", "--all")
        self.kubectl("delete", "pods", "--all", "--grace-period=1")
        self.kubectl("delete", "namespace", self.name, "--wait=false")
        self.kubectl("delete", "pv", f"--selector=namespace={self.name}", "--wait=false")

    def kubectl(self, *words, **options):
        return inside("kubectl", "--namespace", self.name, *words, **options)

    def lookups_outside(self):
        return lookups_outside()[self._earlier_lookups :]

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "--output=json"))

    def create(self, *items):
        listing = {"apiVersion": "v1", "kind": "List", "items": items}
        self.kubectl("apply", "--filename=-", input=json.dumps(listing))

    def install(self, manifests):
        """With less CPU asked for, since all the nodes are one machine."""
        container = os.environ["GRADBUS_TEST_KUBERNETES"]
        inside("rm", "-rf", self.folder)
        run("docker", "cp", manifests, f"{container}:{self.folder}")
        run("docker", "cp", self.keys, f"{container}:{self.folder}/keys")
        for name in "shards.yaml", "workers.yaml":
            self.edit(name, 'requests: {cpu: "1"', "requests: {cpu: 100m")

    def edit(self, name, old, new):
        text = inside("cat", f"{self.folder}/{name}")
        assert old in text
        inside("tee", f"{self.folder}/{name}", input=text.replace(old, new) + "\n")

    def apply(self):
        self.kubectl("apply", "--kustomize", self.folder)

    def script(self, name, *words):
        return inside(f"{self.folder}/{name}", *words, "--namespace", self.name)

    def pods(self, component=None):
        label = f"component={component}" if component else "name=gradbus"
        pods = self.get("pods", f"--selector=app.kubernetes.io/{label}")["items"]
        return {pod["metadata"]["name"]: pod for pod in pods}

    def wait_until_ready(self):
        def all_ready():
            wanted = sum(
                s["spec"]["replicas"] for s in self.get("statefulsets,deployments")["items"]
            )
            return [is_ready(pod) for pod in self.pods().values()] == [True] * wanted

        eventually(all_ready, "every pod to be ready")

    def wait_until_in_sync(self):
        probe = ["sh", "-c", "gradbus status >/dev/null 2>&1; echo $?"]
        eventually(lambda: self.in_client(*probe) == "0", "every copy to be in sync")

    def start_client(self):
        """A pod like train.yaml's, which waits for commands. It stays on its node."""
        self.kubectl("apply", "--filename", f"{self.folder}/work.yaml")
        dry = [
            "create",
            "--dry-run=client",
            "--output=json",
            f"--filename={self.folder}/train.yaml",
        ]
        spec = json.loads(self.kubectl(*dry))["spec"]["template"]["spec"]
        spec["containers"][0]["command"] = ["sleep", "infinity"]
        self.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "client"}, "spec": spec}
        )
        eventually(lambda: is_ready(self.get("pod", "client")), "the client's pod")

    def in_client(self, *words, **options):
        return self.kubectl("exec", "-i", "client", "--", *words, **options)

    def put(self, path, name):
        container = os.environ["GRADBUS_TEST_KUBERNETES"]
        run("docker", "cp", "--follow-link", path, f"{container}:{self.folder}/upload")
        self.kubectl("cp", f"{self.folder}/upload", f"client:/work/{name}")

    def cli(self, *words):
        return self.in_client("gradbus", *words)

    def call(self, op, **fields):
        return json.loads(self.cli("call", json.dumps({"op": op, **fields})))

    def show(self):
        """pytest prints this if the test failed."""
        print(self.kubectl("get", "pods,pdb", "--output=wide"))
        for name, pod in self.pods().items():
            if pod["status"]["phase"] == "Running":
                print(name, self.kubectl("logs", name, "--tail=12"), sep="\n")


class Load:
    """One steady_client for all the tests. It ends if a sum is ever wrong or a call fails."""

    def __init__(self, namespace):
        self.namespace, self.waits, self.fault = namespace, [], None
        dense = ["--rows", 1, "--cols", 96, "--dtype", "float64"]
        namespace.cli("create", "c-dense", *dense)
        namespace.cli("create", "shared", *dense)
        namespace.cli("create", "c-sparse", "--rows", 1, "--sparse", "--dtype", "float64")
        namespace.call("create_table", name="c-table", dim=1, optimizer="sgd", lr=1, init="zeros")
        namespace.put(BUILD / "tests/support/steady_client", "steady_client")
        namespace.put(BUILD / "client/libgradbus.so.1", "libgradbus.so.1")
        command = "LD_LIBRARY_PATH=/work exec /work/steady_client $GRADBUS_MERGER 120"
        self._process = subprocess.Popen(
            [
                *["docker", "exec", "-i", os.environ["GRADBUS_TEST_KUBERNETES"], "kubectl"],
                *["--namespace", namespace.name, "exec", "-i", "client", "--", "sh", "-c", command],
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._drive, daemon=True)
        self._thread.start()

    def _drive(self):
        while not self._stopping.wait(0.1):
            print(file=self._process.stdin, flush=True)
            line = self._process.stdout.readline()
            if not line[:1].isdigit():
                self.fault = line or "it ended"
                break
            self.waits.append(float(line))
        self._process.stdin.close()

    def check(self):
        """Waits until it has read its own sums once more, and returns the number of rounds."""
        rounds = len(self.waits)
        eventually(lambda: self.fault or len(self.waits) > rounds + 1, "the load to go on")
        assert not self.fault
        return len(self.waits)

    def stop(self):
        self._stopping.set()
        self._thread.join()
        self._process.wait()
