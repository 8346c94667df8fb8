"""A cluster of small machines, each with a shard and a worker, and one more for the merger and the
command. It has journals, as a real one would."""

import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from hosts import Host, network
from metered import cpu_seconds
from processes import START_SECONDS, running

SHARE = 0.1  # of a core
SLOW_SHARE = SHARE / 4


class Layout(NamedTuple):
    machines: int
    delay: float = 0  # seconds, each way
    streamed: bool = False  # the machines can't see the input
    straggler: bool = False  # the last worker has a quarter of the speed


class Outcome(NamedTuple):
    seconds: float  # from the start of the command to its end
    cpu_seconds: dict[str, float]  # of all processes of each role
    machine_bytes: int  # received and sent by the busiest
    merger_bytes: int  # by the machine of the merger and the command


class SmallCluster:
    """It is ready when it has been made, and runs until `stack` closes."""

    def __init__(self, stack: ExitStack, layout: Layout, inputs: Path) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # The straggler's shard stays on its machine: only the worker is slow.
        shares = [SHARE] * (1 + layout.machines) + [SLOW_SHARE] * layout.straggler
        self.head, *self.hosts = network(stack, shares, folder, layout.delay)
        self.merger = f"--merger=tcp://{self.head.address}:7700"
        self.pids: dict[str, list[int]] = {"merger": [], "shard": [], "worker": []}

        def start(host: Host, role: str, *flags: str) -> None:
            command = host.command(f"gradbus-{role}", "--quiet", "--insecure", *flags)
            self.pids[role].append(stack.enter_context(running(*command)).pid)

        def serving(host: Host, port: int) -> tuple[str, str]:
            return f"--listen=tcp://{host.address}:{port}", f"--data-dir={host.folder}/data"

        start(self.head, "merger", f"--shards={layout.machines}", *serving(self.head, 7700))
        for host in self.hosts if layout.streamed else ():
            host.hide(inputs)
        for k, host in enumerate(self.hosts[: layout.machines]):
            start(host, "shard", self.merger, f"--id={k}", *serving(host, 7701))
        for host in [*self.hosts[: layout.machines - 1], self.hosts[-1]]:
            allowed = f"--work-dir={host.folder}", f"--read-from={inputs}"
            start(host, "worker", self.merger, *allowed)

        deadline = time.monotonic() + START_SECONDS
        while not self._is_complete():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the cluster was not ready within {START_SECONDS} s")
            time.sleep(0.1)

    def _is_complete(self) -> bool:
        ask = *self.head.enter, "gradbus", "status", "--json", self.merger
        status = json.loads(subprocess.run(ask, capture_output=True).stdout or "{}")
        return bool(status.get("ready")) and len(status["workers"]) == len(self.pids["worker"])

    def _cpu_seconds(self) -> dict[str, float]:
        return {role: sum(map(cpu_seconds, pids)) for role, pids in self.pids.items()}

    def train(self, arguments: Sequence[object]) -> Outcome:
        """Once for each cluster, since the bytes are counted from its start."""
        used = self.head.folder / "used"
        timed = "time", "--format=%U %S", f"--output={used}"
        command = self.head.command(*timed, "gradbus", "train", *arguments, self.merger)
        before, start = self._cpu_seconds(), time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode != 0:
            raise RuntimeError(f"training ended with {done.returncode}:\n{done.stderr}")
        cpu = {role: after - before[role] for role, after in self._cpu_seconds().items()}
        cpu["command"] = sum(map(float, used.read_text().split()))
        return Outcome(seconds, cpu, max(h.traffic() for h in self.hosts), self.head.traffic())
