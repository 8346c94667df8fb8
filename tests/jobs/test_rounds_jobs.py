"""Jobs that train in rounds: their threads, and what becomes of them when services come and go."""

import json
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE, run_gradbus, wait_for
from proxy import Proxy
from safetensors.numpy import load_file
from test_modes import attach, detach
from texts import write_topics

ROWS = 60_000


@pytest.fixture
def job_flags(tmp_path):
    """Each row has a feature of its own. A step of SGD moves its weight towards the row's label."""
    path = tmp_path / "rows.svm"
    path.write_text("".join(f"{row % 2} {row + 1}:1\n" for row in range(ROWS)))
    return ["logistic", path, "--epochs=1", "--optimizer=sgd", "--l1=0"]


def assert_every_row_was_seen(model):
    tensors = load_file(model)
    keys, weights = tensors["keys"].view(np.uint64), tensors["weights"].ravel()
    rows = np.isin(keys, np.arange(1, ROWS + 1))
    assert rows.sum() == ROWS
    np.testing.assert_array_equal(np.sign(weights[rows]), np.where(keys[rows] % 2, -1, 1))


class Turnstile:
    """Holds up the pushes to a shard, so that a job stands still in the middle of a round."""

    def __init__(self, shard):
        self.changed = threading.Condition()
        self.allowed, self.seen = 0, {}
        self.proxy = Proxy(shard.endpoint, seed=1, rewrite=self.admit)
        shard.flags["advertise"] = self.proxy.endpoint

    def admit(self, header):
        if header.get("op") == "exchange" and "seq" in header:
            with self.changed:
                place = self.seen.setdefault((header["session"], header["seq"]), len(self.seen))
                self.changed.notify_all()
                self.changed.wait_for(lambda: place < self.allowed)
        return header

    def let_through(self, more):
        with self.changed:
            self.allowed += more
            self.changed.notify_all()

    def hold_after(self, more):
        self.let_through(more)
        with self.changed:
            assert self.changed.wait_for(lambda: len(self.seen) > self.allowed, PATIENCE)

    def close(self):
        self.let_through(float("inf"))
        self.proxy.close()


def test_each_push_applies_once_when_a_shard_or_the_merger_dies(new_cluster, job_flags, tmp_path):
    cluster = new_cluster(shards=2, workers=1, durable=True)
    models = [tmp_path / f"{name}.safetensors" for name in ("disturbed", "calm")]
    with closing(Turnstile(cluster.shards[0])) as gate:
        job = detach(cluster.start(), tmp_path, *job_flags, "--seed=3")
        for service in *cluster.shards, cluster.merger:
            gate.hold_after(1)
            service.kill()
            service.start()
        gate.let_through(float("inf"))
        gate.proxy.loss = 0.1
        result = attach(cluster, job, models[0])
        gate.proxy.loss = 0
        attach(cluster, detach(cluster, tmp_path, *job_flags, "--seed=3"), models[1])
    assert result["merges"] == cluster.call("job", job=job)["tasks"]
    assert_every_row_was_seen(models[0])
    disturbed, calm = map(load_file, models)
    assert disturbed["weights"].tobytes() == calm["weights"].tobytes()


def test_each_row_is_seen_while_workers_die_leave_and_join(new_cluster, job_flags, tmp_path):
    cluster = new_cluster(shards=2, workers=3, durable=True)
    with closing(Turnstile(cluster.shards[0])) as gate:
        job = detach(cluster.start(), tmp_path, *job_flags, "--mode=async")  # on all workers
        gate.hold_after(3)
        wait_for(lambda: cluster.call("job", job=job)["active_workers"] == 3, "all to take part")
        cluster.workers[0].kill()
        cluster.add_worker().start()
        gate.hold_after(4)
        assert cluster.workers[1].stop() == 0
        gate.hold_after(2)
        cluster.shards[1].kill()
        cluster.shards[1].start()
        gate.let_through(float("inf"))
        attach(cluster, job, tmp_path / "m.safetensors")
    assert_every_row_was_seen(tmp_path / "m.safetensors")


def test_a_job_has_the_workers_threads_unless_it_asks_for_fewer(new_cluster, tmp_path):
    cluster = new_cluster(shards=1, workers=1)
    worker = cluster.workers[0]
    worker.flags["threads"] = 4
    cluster.start()
    text = write_topics(tmp_path / "text.txt", words=50, tokens=100_000)

    def threads_in_job(*flags):
        job = detach(cluster, tmp_path, "word2vec", text, "--epochs=1000", *flags)
        wait_for(lambda: cluster.call("job", job=job)["tasks_done"], "a task")
        count = len(list(Path(f"/proc/{worker.process.pid}/task").iterdir()))
        cluster.cli("cancel", job)
        return count

    one = threads_in_job("--threads=1")
    more = [threads_in_job(*flags.split()) - one for flags in ("", "--threads=2", "--seed=7")]
    assert more == [3, 1, 0]
    assert threads_in_job("--max-workers=1") == one


def test_many_threads_learn_as_much_from_a_short_text_as_one(tmp_path):
    text = write_topics(tmp_path / "text.txt", words=100, tokens=5000)
    flags = ["--dim=16", "--subsample=0", "--epochs=2", "--shards=1", "--json"]
    one, many = (
        json.loads(
            run_gradbus("train", "word2vec", text, "-o", tmp_path / "m.bin", *flags, threads).stdout
        )["last_error"]
        for threads in ("--threads=1", "--threads=256")
    )
    assert many == pytest.approx(one, rel=0.05)
