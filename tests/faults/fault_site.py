"""A replicated cluster on three machines, with keys and an etcd.

The process that uses it must have a network namespace of its own. That is the switch, and also
where the clients, the worker and etcd run.
"""

import shutil
import subprocess
from contextlib import ExitStack

from etcd_server import Etcd
from harness import PATIENCE, Script, Service, run_gradbus, wait_for
from machines import Machine

import gradbus

NETWORK = "10.88.0"
CLIENTS, ETCD = f"{NETWORK}.100", f"{NETWORK}.101"
MERGER_PORT, EVENTS_PORT, FIRST_SHARD_PORT = 7700, 7701, 7710
MACHINES = 3


class Host(Machine):
    def __init__(self, folder, number):
        super().__init__(folder, f"m{number}")
        self.address = f"{NETWORK}.{number + 1}"
        shell(f"ip link add {self.name} up master switch type veth peer name wire netns {self.pid}")
        self.shell(
            f"ip address add {self.address}/24 dev wire; ip link set wire up; nft add table cuts;"
            "nft add chain cuts in '{type filter hook input priority 0;}'"
        )

    def __repr__(self):
        return self.name

    def drop(self, match):
        """Silently loses the packets that come in and match, in the words of nft."""
        self.run("nft", f"add rule cuts in iif wire {match} drop")


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


class Copy(Service):
    """Of the merger, if `shard` is None."""

    def __init__(self, host, shard, **flags):
        name = "merger" if shard is None else f"shard-{shard}"
        port = MERGER_PORT if shard is None else FIRST_SHARD_PORT + shard
        super().__init__(
            f"gradbus-{name.partition('-')[0]}",
            host.folder / f"{name}.log",
            listen=f"tcp://{host.address}:{port}",
            data_dir=host.folder / name,
            id=shard,
            **flags,
        )
        self.host, self.shard, self.launcher = host, shard, host.launcher

    def __repr__(self):
        return f"{self.host.name}/{self.log_path.stem}"

    def says_in_sync(self):
        with Script(self.endpoint, self.flags["keys"] / "admin.key") as script:
            return script("hello").get("in_sync")

    def wipe(self):
        shutil.rmtree(self.flags["data_dir"])


class Site:
    def __init__(self, folder, replicas, shards=2):
        self.folder, self.replicas, self.shard_count = folder, replicas, shards
        self.key = folder / "keys/admin.key"
        self.copies, self.hosts = [], []
        self._stack = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start(self, stack):
        shell("ip link set lo up; ip link add switch up type bridge")
        shell(f"for each in {CLIENTS} {ETCD}; do ip address add $each/24 dev switch; done")
        shell("nft add table cuts; nft add chain cuts in '{type filter hook input priority 0;}'")
        run_gradbus("keygen", self.folder / "keys")
        self.etcd = Etcd(self.folder / "etcd")
        self.etcd.members[0].url = self.etcd.merger_flags["etcd"] = f"http://{ETCD}:2379"
        stack.enter_context(self.etcd)
        for number in range(MACHINES):
            self.hosts.append(Host(self.folder, number))
            stack.callback(self.hosts[-1].close)
        stack.callback(self._kill_all)
        self.mergers = ",".join(f"tcp://{host.address}:{MERGER_PORT}" for host in self.hosts)
        self.worker = Service(
            "gradbus-worker",
            self.folder / "worker.log",
            merger=self.mergers,
            key=self.key,
            threads=1,
        )
        for host in self.hosts:
            flags = {"shards": self.shard_count, "replicas": self.replicas}
            flags |= {"publish": f"tcp://{host.address}:{EVENTS_PORT}", **self.etcd.merger_flags}
            self.copies.append(Copy(host, None, keys=self.key.parent, **flags).start())
        for shard in range(self.shard_count):
            self.add_shard(shard)
        self.worker.start()
        self._ps = stack.enter_context(self.connect())
        self.wait_until_whole()

    def _kill_all(self):
        for each in [self.worker, *self.copies]:
            if each.process:
                each.kill()

    def connect(self):
        return gradbus.connect(self.mergers, PATIENCE, key=self.key)

    def cli(self, *words):
        return run_gradbus(*words, "--merger", self.mergers, "--key", self.key)

    def add_shard(self, shard):
        for i in range(self.replicas):
            host = self.hosts[(shard + i) % MACHINES]
            self.copies.append(Copy(host, shard, merger=self.mergers, keys=self.key.parent).start())

    def remove_shard(self, shard):
        for copy in self.group(shard):
            self.copies.remove(copy)
            copy.kill()
            copy.wipe()

    def group(self, shard):
        return [copy for copy in self.copies if copy.shard == shard]

    def reports(self):
        """What the merger says of each copy, by endpoint."""
        status = self._ps.status()
        groups = [status, *status["shards"], *status.get("spares", [])]
        return {copy["endpoint"]: copy for group in groups for copy in group.get("copies", [])}

    def primary(self, shard):
        """None while there is none."""
        reports = self.reports()
        roles = {reports.get(copy.endpoint, {}).get("role"): copy for copy in self.group(shard)}
        return roles.get("primary")

    def in_sync(self):
        reports = self.reports()
        return [copy for copy in self.copies if reports.get(copy.endpoint, {}).get("in_sync")]

    def check_running(self):
        for each in [self.worker, *self.copies]:
            ended = each.process and each.process.poll() is not None
            assert not ended, f"{each.log_path} ends with:\n{each.log[-2000:]}"

    def wait_until_whole(self):
        def whole():
            self.check_running()
            listed = self._ps.status()["ready"] and len(self.in_sync()) == len(self.copies)
            return listed and all(copy.says_in_sync() for copy in self.copies)

        wait_for(whole, "all copies to be in sync", interval=0.2)

    def cut_etcd_from(self, host):
        shell(f"nft add rule cuts in ip saddr {host.address} ip daddr {ETCD} drop")

    def cut_switch_from(self, host):
        shell(f"nft add rule cuts in ip saddr {host.address} drop")

    def mend_network(self):
        shell("nft flush chain cuts in")
        for host in self.hosts:
            host.run("nft", "flush chain cuts in")
