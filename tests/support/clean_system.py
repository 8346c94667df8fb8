"""A container with a minimal Debian, to install gradbus in."""

from contextlib import contextmanager

import pytest
from containers import base_image, run, works


class Container:
    def __init__(self, name):
        self.name = name

    def shell(self, script, user="nobody"):
        return run("docker", "exec", f"--user={user}", "-w/tmp", self.name, "sh", "-ec", script)

    def copy(self, *paths):
        for path in paths:
            run("docker", "cp", path, f"{self.name}:/tmp/")

    def install(self, packages):
        install = f"apt-get -qq update; apt-get -qq install --no-install-recommends {packages}"
        self.shell(f"export DEBIAN_FRONTEND=noninteractive; {install}", user="root")


@contextmanager
def clean_container():
    if not works("docker", "info"):
        pytest.skip("needs a running Docker")
    name = run("docker", "run", "--detach", "--init", base_image(), "sleep", "1200")
    try:
        yield Container(name)
    finally:
        run("docker", "rm", "--force", name)
