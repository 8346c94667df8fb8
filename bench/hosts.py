"""Small machines within this one. Each is a cgroup, a network namespace and a mount namespace."""

import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from processes import program, running
from section import Skipped

CGROUPS = Path("/sys/fs/cgroup")
QUOTA_MICROSECONDS = 1000  # the least that the kernel takes


def require_root() -> None:
    if os.geteuid() != 0:
        raise Skipped("it needs root, to make cgroups and namespaces")


def make_cgroup(stack: ExitStack, share: float) -> Path:
    """For that share of a core, ahead of this machine's other work."""
    period = round(QUOTA_MICROSECONDS / share)
    if (CGROUPS / "cgroup.controllers").exists():
        parent, settings = CGROUPS, {"max": f"{QUOTA_MICROSECONDS} {period}", "weight": "2000"}
    else:
        parent = CGROUPS / "cpu"
        settings = {"cfs_period_us": f"{period}", "cfs_quota_us": f"{QUOTA_MICROSECONDS}"}
        settings["shares"] = "20480"
    group = Path(tempfile.mkdtemp(prefix="gradbus-bench-", dir=parent))
    stack.callback(group.rmdir)
    for name, value in settings.items():
        (group / f"cpu.{name}").write_text(value)
    return group


class Namespace:
    """Lasts until `stack` closes."""

    def __init__(self, stack: ExitStack) -> None:
        hold = "unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"
        holder = subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.enter_context(holder)
        assert holder.stdout and holder.stdout.readline()
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount"]

    def shell(self, script: str) -> None:
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)


class Host(Namespace):
    def __init__(self, stack: ExitStack, number: int, share: float, folder: Path) -> None:
        super().__init__(stack)
        self.address, self.port = f"10.77.0.{number + 1}", f"port{number}"
        self.folder = folder / f"host-{number}"
        self.folder.mkdir()
        self.group = make_cgroup(stack, share)

    def command(self, *words: object) -> list[object]:
        """Runs `words` on this host."""
        join = f'echo $$ >{self.group}/cgroup.procs; TMPDIR={self.folder} exec "$@"'
        return [*self.enter, "sh", "-c", join, "-", *words]

    def hide(self, folder: Path) -> None:
        self.shell(f"mount -t tmpfs none {folder}")

    def traffic(self) -> int:
        """Bytes to and from other hosts."""
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        counts = next(line.split(":")[1].split() for line in lines if f"{self.port}:" in line)
        return int(counts[0]) + int(counts[8])


def network(stack: ExitStack, shares: list[float], folder: Path, delay: float) -> list[Host]:
    """A host for each share of a core, on one switch. A packet takes `delay` seconds to cross."""
    switch = Namespace(stack)
    hosts = [Host(stack, number, share, folder) for number, share in enumerate(shares)]
    if delay:
        words = *switch.enter, program("slow_switch"), len(hosts), round(1e6 * delay)
        stack.enter_context(running(*words, announces=True))
    else:
        switch.shell("ip link add switch up type bridge")
        for host in hosts:
            peer = f"name to-{host.port} up master switch"
            switch.shell(f"ip link add {peer} type veth peer name {host.port}")
    for host in hosts:
        switch.shell(f"ip link set {host.port} netns {host.pid}")
        address = f"ip address add {host.address}/24 dev {host.port}"
        host.shell(f"ip link set lo up; {address}; ip link set {host.port} up")
    return hosts
