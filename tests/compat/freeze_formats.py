#!/usr/bin/env python3
"""Writes tests/compat/formats-2/ from the build: samples of what 1.0.0 could not store.

test_formats_2.py opens them. docs/reference/compatibility.md has the rules.
"""

import csv
import io
import random
import shutil
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack, closing
from pathlib import Path

if __name__ == "__main__":
    _root = Path(__file__).resolve().parents[2]
    sys.path[:1] = [str(_root / folder) for folder in ("python", "tests", "tests/support")]

from compat import freeze, models, objects
from etcd_server import Etcd
from harness import Cluster, run_gradbus, wait_for
from merger_copies import EtcdCluster
from proxy import Proxy
from resharding import wait_for_spares
from streams import Stream

SAMPLES = objects.PORTABLE | objects.LOCAL
ONE_SHARD = ["--shards=1", "--workers=1", "--seed=1", "--epochs=3"]
TRAINED = {
    "mlp": ["mlp", "--label=sold", "--hidden=4"],
    "logistic": ["logistic", "--label=sold", "--lr=0.1", "--l2=1"],
    "ratings": ["fm", "--label=stars", "--dim=2", "--lr=0.1", "--remember=user,item"],
}


def draw_rows(seed, count):
    """Prices have a long tail and ages a sentinel, so that both need a scaler."""
    draw = random.Random(seed)
    for _ in range(count):
        user, item, price = draw.randrange(30), draw.randrange(20), draw.lognormvariate(0, 3)
        yield {
            "user": f"u{user}",
            "item": f"ärt{item}",
            "price": f"{price:.3g}",
            "age": str(draw.choice([-999, *(draw.randrange(20, 60) for _ in range(7))])),
            "stars": str(1 + user % 3 + item % 2 + draw.randrange(2)),
            "sold": "yes" if (price < 1) == (draw.random() < 0.9) else "no",
        }


def write_rows(path, rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    path.write_text(text.getvalue())


QUERIES = list(draw_rows(2, 24))


def predictions_of(path):
    by_numpy = models.network_probabilities if path.stem == "mlp" else models.click_probabilities
    return by_numpy(path, QUERIES).tolist()


def write_models(folder, scratch):
    rows = list(draw_rows(1, 400))
    write_rows(scratch / "rows.csv", rows)
    write_rows(folder / "queries.csv", QUERIES)
    expected = {}
    for name, (kind, *flags) in TRAINED.items():
        path = folder / f"{name}.safetensors"
        run_gradbus("train", kind, "rows.csv", "-o", path, *ONE_SHARD, *flags, cwd=scratch)
        expected[name] = predictions_of(path)
    unseen = {row["item"] for row in rows} - {row["item"] for row in rows if row["user"] == "u7"}
    return {"predictions": expected, "unseen_by_u7": sorted(unseen)}


def open_round(call, name):
    """Equal changes in one round are averaged, and would be added if the sums were lost."""
    call("create_table", name=name, dim=1, init="zeros")
    keys = {"name": name, "keys": list(range(12))}
    push = {**keys, "runs": [1, 0], "round": 1, "changes": [4] * 12}
    call("exchange", **push)
    yield
    yield [
        objects.check("exchange", {}, **push),
        objects.check("pull", {"values": [4] * 12}, **keys),
    ]


class Samples:
    """Objects of objects.py in a cluster, each made in two halves."""

    def __init__(self, cluster, *names, **more):
        self.cluster = cluster
        samples = {name: SAMPLES[name] for name in names} | more
        self._steps = {name: sample(self.call, name) for name, sample in samples.items()}
        for steps in self._steps.values():
            next(steps)

    def call(self, op, **fields):
        return freeze.call(self.cluster, op, **fields)

    def finish(self):
        return {name: next(steps) for name, steps in self._steps.items()}


def keep_directories(services, folder):
    """Kills what still runs, so that its journal has records."""
    running = [service for service in services if service.process]
    for service in running:  # so that none reacts to the end of another
        service.process.send_signal(signal.SIGSTOP)
    for service in running:
        service.kill()
    for service in services:
        kept = service.flags["data_dir"]
        shutil.copytree(kept, folder / kept.name)


def follow_a_table(cluster, folder):
    """Like a sample. `items` is exported whole and then as a delta, and changes once more."""

    def change(turn, keys, deleted):
        values = [[key, turn] for key in keys]
        cluster.call("set_keys", name="items", keys=keys, values=objects.flat(values))
        cluster.call("delete_keys", name="items", keys=deleted)
        return {"keys": keys, "values": values, "deleted": deleted}

    def export(name, since):
        path = folder / f"{name}.safetensors"
        cluster.cli("export", "items", "-o", path, f"--since={since}")
        return path

    folder.mkdir(parents=True)
    cluster.call("create_table", name="items", dim=2, optimizer="adagrad")
    change(0, list(range(30)), [])
    whole = export("whole", "start")
    cluster.cli("import", "items.copy", whole)
    first = change(1, [3, 17, 40], [4, 5, 21])
    export("delta", whole)
    yield
    yield [first, change(2, [6, 22, 41], [7, 23])]


def stream_a_model(cluster, folder):
    """Leaves the model `clicks` in the cluster, and its file."""
    (folder / "logs").mkdir(parents=True)
    for number in 0, 1:
        write_rows(folder / f"logs/{number}.csv", list(draw_rows(3 + number, 60)))
    path = folder / "clicks.safetensors"
    flags = "--name=clicks", "--label=sold", "--dim=2", "--max-keys=1000", "-o", path
    with Stream(folder / "logs", *flags, f"--merger={cluster.endpoint}", kind="fm") as stream:
        stream.wait_for(rows=120)
        stream.end(signal.SIGTERM)
    return {"rows": 120, "predictions": predictions_of(path)}


def write_resharded(folder, scratch):
    """It has gone from three shards to two, with a snapshot since."""
    with freeze.make_private(Cluster(scratch, shards=3, durable=True)).start() as cluster:
        portable = Samples(cluster, "float32", "sparse_floats", "adam", "renamed")
        model = Samples(cluster, "model")
        local = Samples(cluster, "admit_after")
        following = follow_a_table(cluster, folder / "deltas")
        next(following)
        expected = {"stream": stream_a_model(cluster, folder / "stream")}
        cluster.reshard(2)
        cluster.stop()
        cluster.start()
        expected |= {"portable": portable.finish(), "local": local.finish()}
        expected |= {"model": model.finish(), "changes": next(following)}
        cluster.cli("checkpoint", folder / "checkpoint")
        keep_directories(cluster.services, folder / "resharded")
    return expected


def write_moving(folder, scratch):
    """From two shards to three. The merger has switched, and no shard has heard of that."""
    cluster = Cluster(scratch, shards=2, durable=True)
    cluster.add_shard()
    freeze.make_private(cluster)
    waiting, ended = set(), threading.Event()

    def hold_the_switch(request):
        if request.get("step") == "switch":
            waiting.add(request["shard"])
            ended.wait()
        return request

    with cluster, ExitStack() as stack:
        for shard in cluster.shards:
            shard.flags["advertise"] = front = f"{shard.endpoint}-proxy"
            stack.enter_context(closing(Proxy(shard.endpoint, 0, hold_the_switch, front)))
        stack.callback(ended.set)
        cluster.start()
        wait_for_spares(cluster, {2})
        names = "int64", "sparse_integers", "adam", "max_age", "admit_after"
        checks = Samples(cluster, *names, open_round=open_round).finish()
        _, changes = follow_a_table(cluster, folder / "moving/deltas")
        cluster.call("reshard", shards=3)
        wait_for(lambda: len(waiting) == 3, "the switch")
        for service in cluster.merger, cluster.shards[0], cluster.shards[2]:
            assert service.stop() == 0
        keep_directories(cluster.services, folder / "moving")
    return {"checks": checks, "changes": changes}


def write_copies(folder, scratch):
    """Two copies each of the merger and of one shard, which have both changed their primary."""
    with Etcd(scratch / "etcd") as etcd:
        cluster = EtcdCluster(scratch, etcd.merger_flags, shards=1, replicas=2)
        with freeze.make_private(cluster).grow():
            samples = Samples(cluster, "float64", "sparse_floats", "ftrl", "max_keys", "model")
            for in_sync in (
                cluster.wait_until_mergers_in_sync,
                lambda: cluster.wait_until_in_sync(0),
            ):
                cluster.merger = cluster.wait_until_mergers_in_sync()[0]
                primary, _ = in_sync()
                assert primary.stop() == 0
                primary.start()
                in_sync()
            checks = samples.finish()
            pairs = zip(
                cluster.wait_until_mergers_in_sync(), cluster.wait_until_in_sync(0), strict=True
            )
            roles = [[copy.flags["data_dir"].name for copy in pair] for pair in pairs]
            keep_directories(cluster.services, folder / "copies")
        (folder / "copies/etcd.json").write_text(etcd.text())
    return {"checks": checks, "primaries": roles[0], "followers": roles[1]}


def write_formats(folder):
    (folder / "models").mkdir()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        expected = {
            "models": write_models(folder / "models", scratch),
            "resharded": write_resharded(folder, scratch / "resharded"),
            "moving": write_moving(folder, scratch / "moving"),
            "copies": write_copies(folder, scratch / "copies"),
        }
    freeze.write_expected(folder, expected)


if __name__ == "__main__":
    freeze.freeze("formats-2", write_formats, "what a release can store is never written again")
