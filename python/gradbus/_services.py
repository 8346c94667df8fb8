"""The processes of a local cluster."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from ._errors import Error
from ._folder import PrivateFolder
from ._programs import find_program

# Becomes a service that the kernel kills when the thread that started it ends. Doing this in a
# process of its own avoids running Python between fork and exec, which threads make unsafe.
_LAUNCHER = """
import ctypes, os, sys
PR_SET_PDEATHSIG, SIGKILL = 1, 9
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(SIGKILL))
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""
# Settings for one service of some other cluster.
_NOT_INHERITED = {
    "GRADBUS_ADVERTISE",
    "GRADBUS_ADVERTISE_LOOPBACK",
    "GRADBUS_ADVERTISE_PUBLISH",
    "GRADBUS_DATA_DIR",
    "GRADBUS_ETCD",
    "GRADBUS_HTTP",
    "GRADBUS_INSECURE",
    "GRADBUS_KEY",
    "GRADBUS_KEYS",
    "GRADBUS_PUBLISH",
}
_STOP_SECONDS = 30


class Services:
    """A merger, its shards and its workers, on abstract Unix sockets, which leave no files."""

    def __init__(
        self,
        shards: int,
        workers: int,
        data_dir: str | os.PathLike[str] | None,
        plugins: Iterable[str | os.PathLike[str]],
        keys: str | os.PathLike[str] | None,
    ) -> None:
        self.endpoint = f"ipc://@gradbus-{os.urandom(8).hex()}"

        def command(program: str, name: str, endpoint: str, *flags: str) -> list[str]:
            stored = [] if data_dir is None else [f"--data-dir={os.path.join(data_dir, name)}"]
            locked = [] if keys is None else [f"--keys={os.path.abspath(keys)}"]
            return [
                find_program(program),
                "--quiet",
                f"--listen={endpoint}",
                *stored,
                *locked,
                *flags,
            ]

        shard_flags = [f"--merger={self.endpoint}"]
        shard_flags += [f"--plugin={os.path.abspath(plugin)}" for plugin in plugins]
        self._commands = [command("gradbus-merger", "merger", self.endpoint, f"--shards={shards}")]
        self._commands += [
            command(
                "gradbus-shard", f"shard-{k}", f"{self.endpoint}-{k}", f"--id={k}", *shard_flags
            )
            for k in range(shards)
        ]
        self._worker_folder: PrivateFolder | None = None
        self._workers: list[list[str]] = []
        if workers:
            worker = [find_program("gradbus-worker"), "--quiet", f"--merger={self.endpoint}"]
            if keys is not None:
                worker.append(f"--key={os.path.join(os.path.abspath(keys), 'cluster.key')}")
            if workers > 1 and not os.environ.get("GRADBUS_THREADS"):
                worker.append(f"--threads={max(len(os.sched_getaffinity(0)) // workers, 1)}")
            self._workers = [worker] * workers
        dropped = _NOT_INHERITED | ({"GRADBUS_SYNC"} if data_dir is None else set())
        self._environment = {name: text for name, text in os.environ.items() if name not in dropped}
        self._owner = os.getpid()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._log: deque[str] = deque(maxlen=10)
        self._launched = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="gradbus-local", daemon=True)

    def start(self) -> None:
        if self._workers:
            parent = os.environ.get("GRADBUS_WORK_DIR", "").partition(":")[0]
            self._worker_folder = PrivateFolder(parent or None)
            flag = f"--work-dir={self._worker_folder.path}"
            self._commands += [[*worker, flag] for worker in self._workers]
        self._keeper.start()
        self._launched.wait()

    def _keep(self) -> None:
        """Starts the services and passes on their warnings, so it lives as long as they do."""
        reader, writer = os.pipe()
        try:
            for command in self._commands:
                self._processes.append(self._launch(command, writer))
        except OSError as cause:
            self._log.append(f"{cause}\n")
        finally:
            os.close(writer)
            self._launched.set()
        with open(reader, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                self._log.append(line)
                with contextlib.suppress(Exception):  # a broken stderr must not end the cluster
                    sys.stderr.write(line)

    def _launch(self, command: list[str], stderr: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _LAUNCHER, str(self._owner), *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            env=self._environment,
            pass_fds=[self._worker_folder.hold] if self._worker_folder else [],
            start_new_session=True,  # Ctrl-C is for the Python program
        )

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Raises, with the services' last words, if one of them ends first."""
        while sum(process.poll() is None for process in self._processes) == len(self._commands):
            time.sleep(0.005)
            if condition():
                return
        self.stop()
        self._keeper.join(1)
        raise Error(f"the local cluster did not start:\n{''.join(self._log).rstrip()}")

    def stop(self) -> None:
        if os.getpid() != self._owner or not self._keeper.ident:
            return
        self._launched.wait()
        for process in reversed(self._processes):
            process.terminate()
        for process in self._processes:
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        if self._worker_folder:
            self._worker_folder.remove()
