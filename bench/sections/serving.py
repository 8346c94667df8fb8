"""`gradbus serve` under wrk, beside the same model in scikit-learn behind FastAPI."""

import csv
import json
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple
from urllib.request import ProxyHandler, Request, build_opener

import click_log
import numpy as np
import psutil
from figure import Figure
from processes import START_SECONDS, cluster_on_tcp, cores, free_port, program, run, running
from safetensors.numpy import load_file
from section import Bench
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from xxhash import xxh3_64_intdigest

BIAS_KEY = xxh3_64_intdigest(b"")
OPENER = build_opener(ProxyHandler({}))
BUSY_CONNECTIONS, BODIES = 16, 50
FILE, LIVE, PEER = "gradbus, a file", "gradbus, a live model", "scikit-learn behind FastAPI"
# Goes round the bodies, which are the lines of a file.
WRK_SCRIPT = """
local requests, sent = {}, 0
function init(args)
  for body in io.lines(args[1]) do
    table.insert(requests, wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body))
  end
end
function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""

Row = dict[str, str]


class Server(NamedTuple):
    url: str
    process: psutil.Process

    def cpu_seconds(self) -> float:
        family = [self.process, *self.process.children(recursive=True)]
        return sum(sum(member.cpu_times()[:2]) for member in family)

    def predict(self, rows: list[Row]) -> list[float]:
        request = Request(self.url, json.dumps({"rows": rows}).encode())
        with OPENER.open(request) as response:
            return [each["values"][0] for each in json.load(response)["predictions"]]


class Load(NamedTuple):
    rate: float
    median_ms: float
    p99_ms: float
    cpu_microseconds: float


def write_pipeline(model: Path, rows: list[Row], path: Path) -> None:
    """With the very weights of our model."""
    tensors = load_file(model)
    keys = tensors["keys"].view(np.uint64).tolist()
    weights = dict(zip(keys, tensors["weights"].ravel().tolist(), strict=True))
    encoder = DictVectorizer().fit(rows)
    pairs = (name.encode().split(b"=") for name in encoder.feature_names_)
    features = [xxh3_64_intdigest(value, xxh3_64_intdigest(column)) for column, value in pairs]
    classifier = LogisticRegression()
    classifier.classes_ = np.array([0, 1])
    classifier.coef_ = np.array([[weights.get(key, 0) for key in features]])
    classifier.intercept_ = tensors["bias"].astype(float) + weights.get(BIAS_KEY, 0)
    path.write_bytes(pickle.dumps(make_pipeline(encoder, classifier)))


@contextmanager
def serving(command: list[object], row: Row) -> Iterator[Server]:
    """PORT in the command stands for a free one."""
    port = free_port()
    with running(*(str(word).replace("PORT", str(port)) for word in command)) as process:
        server = Server(f"http://127.0.0.1:{port}/predict", process)
        deadline = time.monotonic() + START_SECONDS
        while True:
            with suppress(OSError):
                server.predict([row])
                break
            if time.monotonic() > deadline:
                raise TimeoutError(f"`{' '.join(map(str, command))}` did not start")
            time.sleep(0.05)
        yield server


def ours(*arguments: object) -> list[object]:
    return ["gradbus", "serve", *arguments, "--quiet", "--http=127.0.0.1:PORT"]


def theirs(pipeline: Path) -> list[object]:
    start = [
        "env",
        f"PIPELINE={pipeline}",
        "OPENBLAS_NUM_THREADS=1",
        sys.executable,
        "-m",
        "uvicorn",
    ]
    app = ["sklearn_server:app", f"--app-dir={Path(__file__).parents[1]}", "--port=PORT"]
    tuning = [f"--workers={cores()}", "--loop=uvloop", "--http=httptools", "--log-level=warning"]
    # Or uvicorn would kill a worker that is slow to import scikit-learn.
    return [*start, *app, *tuning, f"--timeout-worker-healthcheck={START_SECONDS}"]


def load(bench: Bench, server: Server, bodies: Path, connections: int) -> Load:
    (script := bench.folder / "post.lua").write_text(WRK_SCRIPT)
    flags = ["-t1", f"-c{connections}", f"-d{bench.size(2, quick=1)}", "--timeout=30", "-s", script]
    before = server.cpu_seconds()
    printed = run(program("wrk"), *flags, server.url, "--", bodies).output
    count, microseconds, median, p99, errors = map(float, printed.split()[-5:])
    if errors:
        raise RuntimeError(f"{errors:.0f} requests to {server.url} failed")
    cpu = (server.cpu_seconds() - before) / count
    return Load(count / microseconds * 1e6, median / 1e3, p99 / 1e3, cpu * 1e6)


def race(
    bench: Bench, servers: dict[str, Server], rows: list[Row], size: int, connections: int
) -> dict[str, dict[str, Figure]]:
    bodies = bench.folder / "bodies"
    batches = (rows[first : first + size] for first in range(0, BODIES * size, size))
    bodies.write_text("".join(json.dumps({"rows": batch}) + "\n" for batch in batches))
    runs = {name: partial(load, bench, each, bodies, connections) for name, each in servers.items()}
    return {
        name: dict(zip(Load._fields, map(Figure, zip(*loads, strict=True)), strict=True))
        for name, loads in bench.take_turns(runs).items()
    }


def compare_servers(bench: Bench, servers: dict[str, Server], rows: list[Row]) -> None:
    for name, server in servers.items():
        if not np.allclose(
            server.predict(rows[:500]), servers[FILE].predict(rows[:500]), atol=1e-5
        ):
            raise RuntimeError(f"{name} has another model")
    table = bench.table("Rows", "Server", "Requests a second", "CPU µs a request")
    for size in (1, 100):
        busy = race(bench, servers, rows, size, BUSY_CONNECTIONS)
        for name, found in busy.items():
            table.row(size, name, found["rate"], found["cpu_microseconds"])
        for name in (FILE, LIVE):
            work = f"requests of {size} row{'s' * (size > 1)} a second ({name})"
            ratio = busy[name]["rate"] / busy[PEER]["rate"]
            bench.compare(work, PEER, ratio, at_least=10)
    table = bench.table("100 rows while idle", "Median ms", "p99 ms")
    for name, found in race(bench, servers, rows, 100, 1).items():
        table.row(name, found["median_ms"], found["p99_ms"])
        if name != PEER:
            bench.compare(
                f"p99 of 100 rows, in ms ({name})", "the goal", found["p99_ms"], at_most=2
            )


def time_one_row(server: Server, pipe: IO[bytes], line: bytes, row: Row, pause: float) -> float:
    """From writing a row into an idle stream until the served prediction has moved."""
    before = None
    while before != (before := server.predict([row])):
        time.sleep(pause)
    start = time.perf_counter()
    pipe.write(line)
    while server.predict([row]) == before:
        if time.perf_counter() - start > START_SECONDS:
            raise TimeoutError("a row did not change the prediction")
        time.sleep(0.002)
    return time.perf_counter() - start


def ages_of_copy(server: Server, pipe: IO[bytes], text: bytes, seconds: float) -> list[float]:
    """While the stream learns as fast as it can."""
    until, ages = time.monotonic() + seconds, []

    def flood() -> None:
        while time.monotonic() < until:
            pipe.write(text)

    with ThreadPoolExecutor(1) as pool:
        flooding = pool.submit(flood)
        while not flooding.done():
            with OPENER.open(server.url.replace("predict", "healthz")) as response:
                ages.append(json.load(response)["stale_seconds"])
            time.sleep(0.02)
        flooding.result()
    return ages


def measure_delay(bench: Bench, merger: str, log: Path, rows: list[Row]) -> None:
    command = ["gradbus", "train", "logistic", "-", "--stream", "--name=stream", merger]
    lines = log.read_bytes().splitlines(keepends=True)
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as stream:
        assert stream.stdin
        stream.stdin.write(b"".join(lines[:5000]))
        with serving(ours("stream", merger), rows[0]) as server:
            # The pauses differ, or each row would meet the same moment of a poll.
            pauses = [0.5 + 0.013 * trial for trial in range(bench.size(15, quick=3))]
            delays = [time_one_row(server, stream.stdin, lines[1], rows[0], p) for p in pauses]
            ages = ages_of_copy(server, stream.stdin, b"".join(lines[1:]), bench.size(5, quick=1))
    table = bench.table("Freshness", "Seconds: median and range")
    for work, seconds in [("from a row to its prediction", delays), ("age of a busy copy", ages)]:
        table.row(work, Figure(seconds))
        bench.compare(f"longest time, in s: {work}", "the goal", max(seconds), at_most=1)


def measure(bench: Bench) -> None:
    stem, model = bench.folder / "clicks", bench.folder / "model.safetensors"
    click_log.write(stem, bench.size(100_000, quick=10_000), click_log.FIRST_TRAINING_SEED)
    log = stem.with_suffix(".csv")
    with log.open() as lines:
        rows = [{k: v for k, v in row.items() if k != "click"} for row in csv.DictReader(lines)]
    with cluster_on_tcp(shards=2, workers=1) as endpoint:
        merger, pipeline = f"--merger={endpoint}", bench.folder / "pipeline.pickle"
        run("gradbus", "train", "logistic", log, "-o", model, "--keep", "--name=clicks", merger)
        write_pipeline(model, rows, pipeline)
        commands = {FILE: ours(model), LIVE: ours("clicks", merger), PEER: theirs(pipeline)}
        with ExitStack() as stack:
            servers = {n: stack.enter_context(serving(c, rows[0])) for n, c in commands.items()}
            compare_servers(bench, servers, rows)
        measure_delay(bench, merger, log, rows)
