#!/usr/bin/env python3
"""Writes tests/compat/RELEASE/ from the build: the public names, and samples of stored files.

Run it once for each release, and commit the result. docs/reference/compatibility.md has the rules.
"""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    _root = Path(__file__).resolve().parents[2]
    sys.path[:1] = [str(_root / folder) for folder in ("python", "tests", "tests/support")]

from compat import models, objects, surface
from harness import ROOT, Cluster, Script, persist, run_gradbus, wait_for
from safetensors.numpy import load_file
from watching import fetch, watch

# Also made after the snapshot, so that the journal has their whole lives.
ALSO_IN_JOURNAL = ["float32", "sparse_floats", "adam", "model", "shard_session", "half_a_round"]
# Also replaced from the checkpoint, so that the journal has the operations of a restore.
ALSO_RESTORED = ["sparse_floats", "model", "adam"]
EXPORTED = ["float64", "sparse_integers", "adam", "max_age"]
THROWAWAY = "A throwaway key for tests. It is public, and must never guard anything."
ROUTES = ["/", "/healthz", "/metrics", "/readyz"]


def call(cluster, op, at="merger", refused=False, held=False, **fields):
    service = cluster.merger if at == "merger" else cluster.shards[int(at[-1])]
    with Script(service.endpoint) as script:
        if not refused and not held:
            return persist(script, op, **fields)
        script.send(op, **fields)
        # A service takes requests in order, so a held one has been accepted by then.
        assert "role" in script("hello") if held else "error" in script.receive()
        return None


class Release:
    """Uses the product as a user would, and keeps the files and the names that it meets."""

    def __init__(self, folder, cluster):
        self.folder, self.cluster = folder, cluster
        self.names = set()
        self.expected = {"portable": {}, "local": {}, "models": {}}
        self._documented = surface.documented_fields()

    def note(self, area, lines):
        self.names.update(f"{area}: {line}" for line in lines)

    def call(self, op, at="merger", **fields):
        reply = call(self.cluster, op, at, **fields)
        if reply is not None:
            self.note_fields(f"reply of {at.split('-')[0]} to {op}", reply)
        return reply

    def note_fields(self, what, message, area="protocol"):
        for path in surface.field_paths(message):
            if self._documented.issuperset(path.split(".")) or path.startswith("storage."):
                self.note(area, [f"{what} has {path}"])

    def cli(self, command, *arguments, cluster=True):
        where = [f"--merger={self.cluster.endpoint}"] if cluster else []
        result = json.loads(run_gradbus(*command.split(), *arguments, *where, "--json").stdout)
        self.note("json", (f"{command} has {path}" for path in surface.field_paths(result)))

    def leave_a_command_pending(self, name, stop):
        """The merger has accepted it, one shard has not had it, and all services then end."""
        cluster = self.cluster
        self.call("create_matrix", name=name, rows=1, cols=64, dtype="int32")
        cluster.shards[1].process.send_signal(signal.SIGSTOP)
        os.waitpid(cluster.shards[1].process.pid, os.WUNTRACED)
        self.call("psf", name=name, function="add_s", args=[0, 0, 1], held=True)
        assert cluster.call("status")["pending"]
        cluster.shards[1].kill()
        for service in cluster.services:
            if service.process:
                stop(service)
        check = objects.check("get", {"values": [1] * 64}, name=name, rows=[0])
        self.expected["local"][name] = [check]

    def write_files(self):
        """Model files, and key files, need no data directory."""
        folder, keys = self.folder / "models", self.folder / "keys"
        folder.mkdir()
        models.write_inputs(folder)
        for kind in models.KINDS:
            valid = [f"--valid={models.TABLES[1]}"] if kind in ("mlp", "fm") else []
            if kind != "word2vec":
                self.expected["models"][kind] = models.train(self.cli, folder, kind, *valid)
        rows = folder / models.TABLES[0]
        for command in "eval", "predict":
            self.cli(command, folder / "mlp.safetensors", rows, cluster=False)
        word = self.expected["models"]["line"]["word"]
        self.cli("similar", folder / "line.safetensors", word, cluster=False)
        self.cli("keygen", keys, cluster=False)
        self.cli("keygen", keys, "reader", "--read-only", cluster=False)
        for path in keys.iterdir():
            path.write_text(json.dumps({"note": THROWAWAY, **json.loads(path.read_text())}) + "\n")

    def keep_word_vectors(self):
        """So that the journals have a job, with what its worker sent."""
        folder = self.folder / "models"
        answers = models.train(self.cli, folder, "word2vec", "--name=words", "--keep")
        self.expected["models"]["word2vec"] = answers
        vectors = load_file(folder / "word2vec.safetensors")["vectors"]
        rows = list(range(len(vectors)))
        check = objects.check("get", {"values": objects.flat(vectors)}, name="words", rows=rows)
        self.expected["portable"]["words"] = [check]

    def start(self, name, sample):
        steps = sample(self.call, name)
        next(steps)
        return steps

    def write_cluster(self):
        cluster, samples = self.cluster, objects.PORTABLE | objects.LOCAL
        started = {name: self.start(name, sample) for name, sample in samples.items()}
        assert cluster.shards[1].stop() == 0  # it is about to be killed, so this is its snapshot
        cluster.shards[1].start()
        self.leave_a_command_pending("pending_in_snapshot", lambda service: service.stop())
        cluster.start()
        restored = [f"{name}.restored" for name in ALSO_RESTORED]
        for name in [f"{name}.late" for name in ALSO_IN_JOURNAL] + restored:
            started[name] = self.start(name, samples[name.split(".")[0]])
        for name, steps in started.items():
            portable = name.split(".")[0] in objects.PORTABLE
            self.expected["portable" if portable else "local"][name] = next(steps)
        self.keep_word_vectors()
        self.cli("checkpoint", self.folder / "checkpoint")
        only = [f"--only={name}" for name in restored]
        self.cli("restore", self.folder / "checkpoint", "--replace", *only)
        (self.folder / "exports").mkdir()
        for name in EXPORTED:
            self.cli("export", name, "-o", self.folder / f"exports/{name}.safetensors")
        self.cli("import", "imported", self.folder / "exports/float64.safetensors")
        self.note_services()
        assert cluster.workers[0].stop() == 0
        self.note_history()
        self.leave_a_command_pending("pending_in_journal", lambda service: service.kill())
        for service in cluster.merger, *cluster.shards:
            kept = service.flags["data_dir"]
            shutil.copytree(kept, self.folder / "cluster" / kept.name)

    def note_history(self):
        """Jobs and events, as the release reported them."""
        checks = self.expected["local"]["history"] = []
        for job in self.cluster.call("status")["jobs"]:
            report = {key: job[key] for key in ["kind", "state", "tasks_done", "reason"]}
            checks.append(objects.check("job", report, job=job["job"]))
        events = self.cluster.call("events", since=0)["events"]
        for event in events:
            self.note_fields(f"event {event['event']}", event)
        self.expected["events"] = [[event["number"], event["event"]] for event in events]

    def note_services(self):
        cluster = self.cluster
        for at in "merger", "shard-0":
            for op in "hello", "status":
                self.call(op, at=at)
        for op in "list", "shards":
            self.call(op)
        for command, *arguments in ["ls"], ["status"], ["psf", "float64", "sum", 0]:
            printed = cluster.cli(command, *arguments, "--json").stdout
            self.note_fields(command, json.loads(printed), "json")
        self.call("job", job=cluster.call("status")["jobs"][0]["job"])
        self.call("lookup", name="model", contents=True)
        self.call("entries", name="sparse_floats", row=1)
        self.call("scan", name="max_age", state=True)
        self.call("nearest", name="adam", vector=[1, 1, 1])
        self.note("function", surface.functions(self.call("describe")["functions"]))
        for service in cluster.merger, cluster.shards[0], cluster.workers[0]:
            role = service.program.removeprefix("gradbus-")
            wait_for(lambda service=service: fetch(service, "/readyz")[0] == 200, "readiness")
            self.note("metric", surface.metrics(role, fetch(service, "/metrics")[1]))
            found = [route for route in ROUTES if fetch(service, route)[0] == 200]
            self.note("http", (f"{role} serves {route}" for route in found))


def make_private(cluster):
    """Data directories remember endpoints. Nothing will ever listen on these again."""
    mergers = getattr(cluster, "mergers", [cluster.merger])
    stem = f"ipc://@gradbus-sample-{os.urandom(8).hex()}"
    for k, service in enumerate(mergers + cluster.shards):
        service.flags["listen"] = f"{stem}-{k}"
    cluster.endpoint = ",".join(merger.endpoint for merger in mergers)
    for service in cluster.shards + cluster.workers:
        service.flags["merger"] = cluster.endpoint
    for shard in cluster.shards:
        shard.flags["max_memory"] = "1G"
    return cluster


def new_cluster(folder, **options):
    return make_private(watch(Cluster(folder, shards=2, workers=1, **options)))


def write_release(folder):
    with tempfile.TemporaryDirectory() as scratch:
        with new_cluster(Path(scratch, "plain")) as cluster:
            release = Release(folder, cluster.start())
            release.write_files()
        with new_cluster(Path(scratch, "durable"), durable=True) as cluster:
            release.cluster = cluster.start()
            release.write_cluster()
    release.note("c", surface.c())
    release.note("python", surface.python())
    release.note("command", surface.commands())
    release.note("protocol", surface.protocol())
    release.note("metric", surface.metric_labels())
    (folder / "names.txt").write_text("".join(f"{line}\n" for line in sorted(release.names)))
    write_expected(folder, release.expected)


def write_expected(folder, expected):
    (folder / "expected.json").write_text(json.dumps(expected).replace('{"at"', '\n{"at"') + "\n")


def refuse_local_paths(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        for local in ROOT, folder.resolve():
            if bytes(local) in path.read_bytes():
                sys.exit(f"{path.relative_to(folder)} would give away the path {local}")


def freeze(name, write, advice):
    """Has `write` fill tests/compat/NAME/."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--replace", action="store_true", help="only before it is released")
    replace = parser.parse_args().replace
    for variable in [each for each in os.environ if each.startswith("GRADBUS_")]:
        del os.environ[variable]
    os.environ["TMPDIR"] = "/tmp"  # the journal has the name of a job's scratch folder
    target = ROOT / "tests/compat" / name
    if target.exists() and not replace:
        sys.exit(f"{target} exists: {advice}")
    with tempfile.TemporaryDirectory() as draft:
        write(Path(draft))
        refuse_local_paths(Path(draft))
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(draft, target)
    target.chmod(0o755)
    print(f"Wrote {target}")


if __name__ == "__main__":
    release = run_gradbus("--version").stdout.split()[1]
    freeze(release, write_release, "raise the version in python/gradbus/_version.py, and build")
