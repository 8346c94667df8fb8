"""Runs, times and weighs programs."""

import itertools
import json
import os
import re
import resource
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

START_SECONDS = 60


class Usage(NamedTuple):
    """Of a program and all that it starts. Memory is the sum of each process's own peak."""

    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str


def cores() -> int:
    return len(os.sched_getaffinity(0))


def program(name: str) -> Path:
    """Finds it on PATH, or among the C programs of bench/ that were built with `gradbus`."""
    gradbus = shutil.which("gradbus")
    beside = gradbus and shutil.which(name, path=Path(gradbus).parents[1] / "bench")
    if not (found := beside or shutil.which(name)):
        raise FileNotFoundError(f"can't find {name}; scripts/bench would provide it")
    return Path(found)


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def record_peaks(pid: int, peaks: dict[int, int], ended: threading.Event) -> None:
    """Peaks are read often, since one may come just before the end, as a model is written. Finding
    new processes costs more, so it is done seldom once the program has started."""
    family = {pid}
    for look in itertools.count():
        if ended.wait(0.025):
            return
        if look < 20 or look % 40 == 0:
            with suppress(psutil.NoSuchProcess):
                family |= {child.pid for child in psutil.Process(pid).children(recursive=True)}
        for member in family:
            with suppress(FileNotFoundError, ProcessLookupError):
                status = Path(f"/proc/{member}/status").read_text()
                if found := re.search(r"VmHWM:\s*(\d+)", status):
                    peaks[member] = 1024 * int(found[1])


def run(*command: object, env: Mapping[str, str] | None = None, weigh: bool = False) -> Usage:
    """Runs it to its end, with `env` added to the environment. Only `weigh` measures memory."""
    words, environment = [str(word) for word in command], {**os.environ, **(env or {})}
    peaks: dict[int, int] = {}
    ended, pipe = threading.Event(), subprocess.PIPE
    start, cpu_start = time.perf_counter(), children_cpu_seconds()
    with subprocess.Popen(words, env=environment, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            if weigh:
                threading.Thread(target=record_peaks, args=(process.pid, peaks, ended)).start()
            output, errors = process.communicate()
        finally:
            ended.set()
    seconds, cpu_seconds = time.perf_counter() - start, children_cpu_seconds() - cpu_start
    if process.returncode != 0:
        raise RuntimeError(f"`{' '.join(words)}` ended with {process.returncode}:\n{errors}")
    return Usage(seconds, cpu_seconds, sum(peaks.values()) / 1e6, output)


@contextmanager
def running(*command: object, announces: bool = False) -> Iterator[psutil.Process]:
    """A server, for the length of the block. One that `announces` prints a line once ready."""
    output = subprocess.PIPE if announces else subprocess.DEVNULL
    with subprocess.Popen([str(word) for word in command], stdout=output) as process:
        try:
            if process.stdout and not process.stdout.readline():
                raise RuntimeError(f"`{' '.join(map(str, command))}` did not start")
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return int(holder.getsockname()[1])


@contextmanager
def cluster_on_tcp(
    shards: int,
    workers: int,
    data: Path | None = None,
    keys: Path | None = None,
    sync: str = "auto",
) -> Iterator[str]:
    """Yields the merger's endpoint. Unlike `gradbus up`, it has no journal without `data`."""
    endpoint = f"tcp://127.0.0.1:{free_port()}"
    join = [f"--merger={endpoint}", *([f"--key={keys / 'admin.key'}"] if keys else [])]

    def is_complete() -> bool:
        asked = subprocess.run(["gradbus", "status", "--json", *join], capture_output=True)
        status = json.loads(asked.stdout or "{}")
        return bool(status.get("ready")) and len(status["workers"]) == workers

    with ExitStack() as stack:

        def serve(role: str, name: str, *flags: str) -> None:
            stored = [f"--data-dir={data / name}", f"--sync={sync}"] if data else []
            locked = [f"--keys={keys}"] if keys else []
            stack.enter_context(running(f"gradbus-{role}", "--quiet", *flags, *stored, *locked))

        serve("merger", "merger", f"--listen={endpoint}", f"--shards={shards}")
        for k in range(shards):
            serve("shard", f"shard-{k}", join[0], f"--id={k}", "--listen=tcp://127.0.0.1:*")
        for _ in range(workers):
            stack.enter_context(running("gradbus-worker", "--quiet", *join))
        deadline = time.monotonic() + START_SECONDS
        while not is_complete():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the cluster was not ready within {START_SECONDS} s")
            time.sleep(0.02)
        yield endpoint
