"""Real gradbus processes on loopback, and a bare client that uses only pyzmq and msgpack."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import msgpack
import psutil
import pytest
import zmq

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("GRADBUS_TEST_BUILD", "build")
BIN = BUILD / "bin"
SANITIZED = "sanitize" in BUILD.name
PATIENCE = 60


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name} beside the checkout")
    return path


def wait_for(condition, what, timeout=PATIENCE, interval=0.01):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(interval)
    return value


def is_running(process):
    """Of a psutil.Process. A zombie has ended."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def catches(pid, number):
    mask = Path(f"/proc/{pid}/status").read_text().split("SigCgt:")[1].split()[0]
    return bool(int(mask, 16) >> (number - 1) & 1)


_held_ports = []


def free_endpoint(host="127.0.0.1"):
    """A port that stays reserved, so that no other test takes it while its service is down."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((host, 0))
    _held_ports.append(holder)
    if len(_held_ports) > 200:
        _held_ports.pop(0).close()
    return f"tcp://{host}:{holder.getsockname()[1]}"


def run_gradbus(*args, check=True, timeout=600, **options):
    """Runs the command line, and returns the finished process with its output as text."""
    done = subprocess.run(
        [BIN / "gradbus", *map(str, args)],
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        check=False,
        **options,
    )
    assert done.returncode == 0 or not check, done.stderr
    return done


def refusal(*args, code=1, run=run_gradbus, **options):
    """What the command line says as it fails with this exit code, and prints no result."""
    done = run(*args, check=False, **options)
    assert (done.returncode, done.stdout) == (code, ""), done.stderr
    return done.stderr


class Refused(Exception):
    def __init__(self, error):
        super().__init__(f"{error['code']}: {error['message']}")
        self.code, self.message, self.retry = error["code"], error["message"], error["retry"]


def keyed_socket(kind, key=None):
    """A socket that connects with the key in this file."""
    made = zmq.Context.instance().socket(kind)
    made.linger = 0
    if key:
        fields = json.loads(Path(key).read_text())
        made.curve_serverkey = fields["cluster"].encode()
        made.curve_secretkey = fields["secret"].encode()
        made.curve_publickey = zmq.curve_public(fields["secret"].encode())
    return made


class Script:
    """One DEALER socket, with no sessions and no retries."""

    def __init__(self, endpoint, key=None):
        self.socket = keyed_socket(zmq.DEALER, key)
        self.socket.rcvtimeo = PATIENCE * 1000
        self.socket.reconnect_ivl = 10
        self.socket.connect(endpoint)

    def send(self, op, **fields):
        self.socket.send(msgpack.packb({"v": 1, "op": op, "plain": True, **fields}))

    def receive(self):
        return msgpack.unpackb(self.socket.recv_multipart()[0])

    def exchange(self, *frames):
        self.socket.send_multipart(frames)
        return self.receive()

    def __call__(self, op, **fields):
        self.send(op, **fields)
        reply = self.receive()
        if "error" in reply:
            raise Refused(reply["error"])
        return reply

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()


def persist(script, op, **fields):
    """Repeats a request for as long as it is refused for a retryable reason."""

    def attempt():
        try:
            return [script(op, **fields)]
        except Refused as refusal:
            if not refusal.retry:
                raise
            return None

    return wait_for(attempt, f"'{op}' to be accepted")[0]


class Service:
    """One process, which can be stopped and started again with the same or other flags."""

    def __init__(self, program, log_path, **flags):
        self.program, self.log_path, self.flags = program, log_path, flags
        self.env = {}
        self.launcher = []  # words before the program's
        self.process = None

    @property
    def endpoint(self):
        return self.flags["listen"]

    @property
    def log(self):
        return self.log_path.read_text()

    def command(self):
        words = [*self.launcher, BIN / self.program]
        for name, value in self.flags.items():
            for each in value if isinstance(value, list) else [value]:
                words += [] if each is None else [f"--{name.replace('_', '-')}={each}"]
        return words

    def start(self, popen=None, **flags):
        self.flags.update(flags)
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                self.command(), stderr=log, env=os.environ | self.env, **(popen or {})
            )
        return self

    def wait(self):
        process, self.process = self.process, None
        try:
            return process.wait(PATIENCE)
        finally:
            process.kill()

    def stop(self):
        """Asks it to stop, and returns its exit code."""
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        return self.wait()

    def stops_cleanly(self):
        """One that has only just started may not catch the signal yet, and then dies of it."""
        is_starting = self.process.poll() is None and not catches(self.process.pid, signal.SIGTERM)
        code = self.stop()
        return code == 0 or (is_starting and code == -signal.SIGTERM)

    def kill(self):
        self.process.kill()
        self.wait()


class Cluster:
    """With `durable`, each service has a data directory. Nothing runs until `start`."""

    def __init__(self, folder, shards=2, workers=0, durable=False, **server_flags):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        keys = server_flags.get("keys")
        self.key = keys and keys / "admin.key"

        def server(program, name, **flags):
            return Service(
                program,
                self.folder / f"{name}.log",
                listen=free_endpoint(),
                data_dir=self.folder / name if durable else None,
                **flags,
                **server_flags,
            )

        self.merger = server("gradbus-merger", "merger", shards=shards, publish=free_endpoint())
        self.endpoint = self.merger.endpoint
        self.shards = [
            server("gradbus-shard", f"shard-{k}", merger=self.endpoint, id=k) for k in range(shards)
        ]
        self.workers = []
        for _ in range(workers):
            self.add_worker()

    @property
    def services(self):
        return [self.merger, *self.shards, *self.workers]

    def add_shard(self):
        """The next id, with the flags of shard 0."""
        k = 1 + max(shard.flags["id"] for shard in self.shards)
        flags = self.shards[0].flags | {"id": k, "listen": free_endpoint(), "advertise": None}
        flags["data_dir"] = flags["data_dir"] and self.folder / f"shard-{k}"
        self.shards.append(Service("gradbus-shard", self.folder / f"shard-{k}.log", **flags))
        return self.shards[-1]

    def reshard(self, count):
        """Starts the shards that it lacks, and kills those that are removed at once."""
        while len(self.shards) < count:
            self.add_shard().start()
        self.cli("reshard", count)
        while len(self.shards) > count:
            removed = self.shards.pop()
            removed.kill()
            if removed.flags["data_dir"]:
                shutil.rmtree(removed.flags["data_dir"])

    def add_worker(self):
        log_path = self.folder / f"worker-{len(self.workers)}.log"
        self.workers.append(Service("gradbus-worker", log_path, merger=self.endpoint, key=self.key))
        return self.workers[-1]

    def call(self, op, **fields):
        """One request to the merger on a new socket, so a restart in between does no harm."""
        with Script(self.endpoint, self.key) as script:
            return script(op, **fields)

    def names(self):
        return [each["name"] for each in self.call("list")["objects"]]

    def cli(self, *args, **options):
        key = [f"--key={self.key}"] if self.key else []
        return run_gradbus(*args, "--merger", self.endpoint, *key, **options)

    def refusal(self, *args, **options):
        return refusal(*args, run=self.cli, **options)

    def wait_until_ready(self):
        def ready():
            status = self.call("status")
            running = [worker for worker in self.workers if worker.process]
            return status["ready"] and len(status["workers"]) >= len(running)

        wait_for(ready, "the cluster to be ready")

    def start(self):
        for service in self.services:
            service.start()
        self.wait_until_ready()
        return self

    def stop(self):
        """Stops what still runs. Each must exit 0, which under the sanitizers means no report."""
        running = [service for service in reversed(self.services) if service.process]
        failed = [service for service in running if not service.stops_cleanly()]
        assert not failed, failed[0].log

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
