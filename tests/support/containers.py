"""The deployment in deploy/, under a project name, ports and volumes of its own."""

import functools
import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BIN, ROOT, Script, free_endpoint, run_gradbus, wait_for

IMAGE = "gradbus-test"
PORTS = [
    name + copy
    for name in ("MERGER", "EVENTS", "SHARD_0", "SHARD_1", "SHARD_2")
    for copy in ("", "_B")
]


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def works(*words):
    if not shutil.which(words[0]):
        return False
    return subprocess.run(words, capture_output=True, check=False).returncode == 0


def find_compose():
    """$GRADBUS_TEST_COMPOSE chooses between versions."""
    if not works("docker", "info"):
        pytest.skip("needs a running Docker")
    if chosen := os.environ.get("GRADBUS_TEST_COMPOSE"):
        return chosen.split()
    for command in ["docker", "compose"], ["docker-compose"]:
        if works(*command, "version"):
            return command
    pytest.skip("needs Docker Compose")


def base_image():
    """A minimal copy of this machine's Debian release, so that no registry is needed."""
    system = platform.freedesktop_os_release()
    if system["ID"] != "debian" or not shutil.which("mmdebstrap"):
        pytest.skip("needs Debian with mmdebstrap, to make a base image")
    release = system["VERSION_CODENAME"]
    tag = f"{IMAGE}-base:{release}"
    if not works("docker", "image", "inspect", tag):
        query = ["--no-release-info", "--format=$(REPO_URI)", f"Release: {release}"]
        mirror = run("apt-get", "indextargets", *query, "Component: main").split()[0]
        slim = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")]
        options = ["--quiet", "--variant=apt", "--dpkgopt=force-unsafe-io", *slim]
        command = ["mmdebstrap", *options, release, "-", mirror]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as tar:
            image = run("docker", "import", "-", stdin=tar.stdout)
        assert tar.returncode == 0, "mmdebstrap failed"
        run("docker", "tag", image, tag)
    return tag


def image_of_build(tag, programs=BIN):
    """The Dockerfile's last stage around programs that are already built, without Arrow."""
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    with tempfile.TemporaryDirectory() as name:
        context = Path(name)
        shutil.copytree(ROOT / "deploy/image", context / "deploy/image")
        (context / "module/usr/local/lib/gradbus").mkdir(parents=True)
        sources = [programs / f"gradbus{end}" for end in ("", "-merger", "-shard", "-worker")]
        run("install", "-Ds", "-t", context / "out", *sources)
        needed = re.findall(r"NEEDED +(\S+)", run("objdump", "-p", *sources))
        owners = run("dpkg-query", "--search", *{f"*/{each}" for each in needed})
        packages = set(re.findall(r"^(\S+?):[a-z0-9]+:", owners, re.MULTILINE)) | {"libcurl4"}
        (context / "packages").write_text("\n".join(sorted(packages)))
        stages = "ARG BASE\nFROM scratch AS build\nCOPY . /\n"
        (context / "Dockerfile").write_text(stages + dockerfile[dockerfile.rindex("FROM ") :])
        run("docker", "build", f"--tag={tag}", f"--build-arg=BASE={base_image()}", context)


def inspect(container):
    return json.loads(run("docker", "inspect", container))[0]


def health(container):
    return inspect(container)["State"]["Health"]["Status"]


def copy_of_deploy(folder):
    """Without the files in which a user of this tree may have set up a cluster."""
    shutil.copytree(
        ROOT / "deploy", folder, ignore=lambda *_: ["compose.shards.yaml", "keys", ".env"]
    )
    (folder / ".env").touch()
    return folder


@functools.cache
def build_image():
    """$GRADBUS_TEST_KEEP_IMAGE saves compiling, if only the Compose files have changed."""
    if not os.environ.get("GRADBUS_TEST_KEEP_IMAGE"):
        Deployment(None, ROOT / "deploy").compose("--file", "compose.yaml", "build")


class Deployment:
    def __init__(self, key, folder):
        self.project = f"gradbus-test-{os.urandom(4).hex()}"
        self.network = f"{self.project}_default"
        self.key = key
        self.folder = folder
        self._command = find_compose()
        self.endpoints = endpoints = {name: free_endpoint() for name in PORTS}
        self.endpoint = endpoints["MERGER"]
        self._variables = {
            "COMPOSE_PROJECT_NAME": self.project,
            **{f"GRADBUS_{name}_PORT": each.split(":")[-1] for name, each in endpoints.items()},
            "GRADBUS_BASE": base_image(),
            "GRADBUS_IMAGE": IMAGE,
            "GRADBUS_OPTIMIZATION": "0",  # compiling is most of what these tests cost
        }

    def compose(self, *words):
        return self.run(*self._command, *words)

    def run(self, *words):
        return run(*words, cwd=self.folder, env=os.environ | self._variables)

    def containers(self, service=None):
        labels = [f"project={self.project}", *([f"service={service}"] if service else [])]
        filters = [f"--filter=label=com.docker.compose.{label}" for label in labels]
        return run("docker", "ps", "--all", "--quiet", *filters).split()

    def container(self, service):
        return self.containers(service)[0]

    def call(self, op, **fields):
        with Script(self.endpoint, self.key) as script:
            return script(op, **fields)

    def cli(self, *args, **options):
        return run_gradbus(*args, "--merger", self.endpoint, "--key", self.key, **options)

    def state_of_shard(self, shard):
        return self.call("shards")["shards"][shard]["state"]

    def up(self, *options, workers=2):
        def ready():
            status = self.call("status")
            return status["ready"] and len(status["workers"]) == workers

        self.compose("up", "--detach", *options)
        if not self.key.exists():
            self.key.write_text(self.compose("exec", "-T", "merger", "cat", "/keys/admin.key"))
        wait_for(ready, "the cluster to be ready")
