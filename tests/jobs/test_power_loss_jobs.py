"""Training jobs, whose traffic doesn't wait for the disk, under power losses."""

import json
import signal
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from disk import watch
from harness import run_gradbus, wait_for
from safetensors.numpy import load_file
from test_modes import attach, detach, write_rows
from texts import write_topics


class Site:
    """A cluster with the default --sync, whose services can lose power."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.disks = {each: watch(each, record=True) for each in (cluster.merger, *cluster.shards)}
        cluster.start()

    def named(self, who):
        cluster = self.cluster
        return {"merger": [cluster.merger], "shard": cluster.shards[1:], "all": [*self.disks]}[who]

    def stalled(self, services):
        stack = ExitStack()
        for service in services:
            stack.enter_context(self.disks[service].stall_sync)
        return stack

    def cut_power(self, services):
        for service in services:
            service.kill()
        return sum(self.disks[service].cut_power(service) for service in services)

    def restart(self, services):
        for service in services:
            service.start()

    def job(self, job):
        report = self.cluster.call("job", job=job, sync=False)
        assert report["state"] in ("running", "done"), report["reason"]
        return report

    def await_merges(self, job, more):
        goal = self.job(job)["merges"] + more
        wait_for(lambda: self.job(job)["merges"] >= goal, "the job to go on")

    def finish(self, job, model):
        """Fetches the model only after one more power loss, which must change nothing."""
        wait_for(lambda: self.cluster.call("job", job=job)["state"] != "running", "the job's end")
        ended = self.job(job)
        self.cut_power(self.named("all"))
        self.restart(self.named("all"))
        assert self.job(job) == ended
        return attach(self.cluster, job, model)


@contextmanager
def paused(service):
    service.process.send_signal(signal.SIGSTOP)
    yield
    service.process.send_signal(signal.SIGCONT)


@pytest.fixture
def site(new_cluster):
    return Site(new_cluster(shards=2, workers=2, durable=True))


def one_feature_each(path, rows=2000):
    """Only a row's own update can give its feature a weight, which then has the label's sign."""
    path.write_text("".join(f"{row % 2} {row + 1}:1\n" for row in range(rows)))
    return ["logistic", path, "--epochs", 1, "--optimizer", "sgd", "--l1", 0]


def rows_learned(model):
    tensors = load_file(model)
    keys, weights = tensors["keys"].view(np.uint64), tensors["weights"].ravel()
    return np.count_nonzero(weights[np.isin(keys, np.arange(1, 2001))])


@pytest.mark.parametrize("who", ["shard", "merger", "all"])
def test_every_example_reaches_the_model(new_cluster, tmp_path, who):
    site = Site(new_cluster(shards=2, workers=1, durable=True))
    cluster, model = site.cluster, tmp_path / "model.safetensors"
    arguments = one_feature_each(tmp_path / "rows.svm")
    # This opens the worker's sessions, for which it would wait.
    attach(cluster, detach(cluster, tmp_path, *arguments), model)
    assert rows_learned(model) == 2000

    with ExitStack() as stack:
        with paused(cluster.workers[0]):
            job = detach(cluster, tmp_path, *arguments)
            stack.enter_context(site.stalled(cluster.shards))
        wait_for(lambda: site.job(job)["merges"] == site.job(job)["tasks"], "all the training")
        assert site.job(job)["tasks_done"] == 0
        assert site.cut_power(site.named(who)) > 0
    site.restart(site.named(who))
    assert site.finish(job, model)["reason"] == "all_tasks_done"
    assert rows_learned(model) == 2000


def lose_power_again_and_again(site, job, victims):
    """Returns how often a worker has started over."""
    for who in victims:
        site.await_merges(job, 4)
        with site.stalled(set(site.named(who)) - {site.cluster.merger}):
            site.await_merges(job, 4)
            assert site.job(job)["state"] == "running"
            assert site.cut_power(site.named(who)) > 0
        site.restart(site.named(who))
    site.await_merges(job, 4)
    return sum(each.log.count("starting over") for each in site.cluster.workers)


def test_word_vectors_outlast_many_power_losses(site, tmp_path):
    text = write_topics(tmp_path / "text", 100, 4000)
    job = detach(site.cluster, tmp_path, "word2vec", text, "--dim", 32, "--epochs", 100)
    # A shard surely loses some of the one busy worker's changes. The merger may have just synced.
    assert lose_power_again_and_again(site, job, ["shard", "shard", "merger", "all", "shard"]) >= 4
    assert site.finish(job, tmp_path / "m.bin")["reason"] == "all_tasks_done"


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_a_network_outlasts_many_power_losses(site, tmp_path, mode):
    rows, model = write_rows(tmp_path / "rows.csv", 1), tmp_path / "model.safetensors"
    flags = ["--hidden", 8, "--epochs", 200, "--local-batches", 1, "--mode", mode]
    job = detach(site.cluster, tmp_path, "mlp", rows, *flags)
    assert lose_power_again_and_again(site, job, ["merger", "merger", "all"]) >= 3
    result = site.finish(job, model)
    assert result["reason"] == "all_tasks_done"
    assert result["merges"] * (2 if mode == "sync" else 1) >= site.job(job)["tasks"]
    held_out = write_rows(tmp_path / "test.csv", 2)
    assert json.loads(run_gradbus("eval", model, held_out).stdout)["accuracy"] > 0.97


def test_a_network_trains_without_syncs(site, tmp_path):
    rows = write_rows(tmp_path / "rows.csv", 1)
    job = detach(
        site.cluster, tmp_path, "mlp", rows, "--hidden", 8, "--epochs", 50, "--local-batches", 1
    )
    merges = attach(site.cluster, job, tmp_path / "model.safetensors")["merges"]
    syncs = sum(verb == "sync" for verb, *_ in site.disks[site.cluster.merger].calls())
    assert syncs < 40 and merges >= 300


def test_a_job_that_stops_early_has_its_model_on_the_disks(new_cluster, tmp_path):
    site = Site(new_cluster(shards=2, workers=1, durable=True))
    arguments = one_feature_each(tmp_path / "rows.svm")
    attach(site.cluster, detach(site.cluster, tmp_path, *arguments), tmp_path / "m.safetensors")
    with ExitStack() as stack:
        with paused(site.cluster.workers[0]):
            job = detach(site.cluster, tmp_path, *arguments, "--merge-limit", 1)
            stack.enter_context(site.stalled(site.cluster.shards))
        wait_for(site.disks[site.cluster.shards[1]].stall_sync.has_caught, "a sync")
        site.cut_power(site.named("shard"))
    site.restart(site.named("shard"))
    assert site.finish(job, tmp_path / "m.safetensors")["reason"] == "merge_limit"
    assert rows_learned(tmp_path / "m.safetensors") == 2000 / site.job(job)["tasks"]


def test_a_shard_that_has_really_lost_its_data_fails_the_job(new_cluster, tmp_path):
    cluster = new_cluster(shards=2, workers=1).start()
    text = write_topics(tmp_path / "text", 100, 4000)
    job = detach(cluster, tmp_path, "word2vec", text, "--dim", 32, "--epochs", 100000)
    wait_for(lambda: cluster.call("job", job=job)["merges"], "progress")
    cluster.shards[1].kill()
    cluster.shards[1].start()
    wait_for(lambda: cluster.call("job", job=job)["state"] == "failed", "the job to fail")
