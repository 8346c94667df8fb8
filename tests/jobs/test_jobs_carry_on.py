"""Each kind of job goes on while its cluster is resharded, or fails over.

One worker with one thread trains in the same way on any number of shards, so the model must equal
that of an undisturbed job to the byte.
"""

import contextlib
import signal

import pytest
from etcd_server import Etcd
from harness import wait_for
from interrupted import Run, arguments_for
from merger_copies import EtcdCluster
from texts import topic_purity_of_file

FAMILIES = ["word2vec", *(pytest.param(k, marks=pytest.mark.heavy) for k in ("line", "mlp", "fm"))]


def job_of(kind, folder):
    sizes = {"word2vec": "--epochs=50", "line": "--edge-samples=10000000", "mlp": "--epochs=15"}
    return [*arguments_for(kind, folder), sizes.get(kind, "--epochs=30")]


def latest_job(cluster):
    return cluster.call("status")["jobs"][-1]


@contextlib.contextmanager
def held_after_tasks(cluster, worker):
    """The worker runs only between looks at the job, which so can't end unseen. Its lease may."""

    def tasks_done():
        worker.process.send_signal(signal.SIGSTOP)
        return latest_job(cluster)["tasks_done"]

    goal = tasks_done() + 2
    wait_for(
        lambda: tasks_done() >= goal or worker.process.send_signal(signal.SIGCONT),
        "the job to go on",
        interval=0.003,
    )
    assert latest_job(cluster)["state"] == "running"
    yield
    worker.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def job_without_worker(cluster, folder, arguments, name):
    """Its files are on the shards then, and in no worker's cache."""
    with Run(folder, *arguments, "--merger", cluster.endpoint, name=name) as run:
        run.wait_for(lambda: "is training '" in run.log, "the job")
        yield run


def calm_model(cluster, folder, arguments):
    with job_without_worker(cluster, folder, arguments, "calm.safetensors") as run:
        worker = cluster.add_worker().start(threads=1)
        run.finish()
    assert worker.stop() == 0
    return run.model.read_bytes()


def train_through_resharding(cluster, folder, arguments, name):
    with job_without_worker(cluster, folder, arguments, name) as run:
        cluster.reshard(2)
        worker = cluster.add_worker().start(threads=1)
        for count in 4, 1:
            with held_after_tasks(cluster, worker):
                cluster.reshard(count)
        run.finish()
    assert "starting over" not in worker.log
    assert worker.stop() == 0
    return run.model


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_job_gives_the_same_model_through_resharding(new_cluster, tmp_path, kind):
    cluster = new_cluster(shards=3).start()
    arguments = job_of(kind, tmp_path)
    expected = calm_model(cluster, tmp_path, arguments)
    model = train_through_resharding(cluster, tmp_path, arguments, "moved.safetensors")
    assert model.read_bytes() == expected


def test_vectors_by_columns_train_through_resharding(new_cluster, tmp_path):
    """Dot products are rounded on each shard, so only the quality can be compared."""
    arguments = [*arguments_for("word2vec", tmp_path), "--method=columns", "--dim=64"]
    model = train_through_resharding(new_cluster(shards=3).start(), tmp_path, arguments, "m.txt")
    assert topic_purity_of_file(model) == 1


@pytest.mark.heavy
@pytest.mark.parametrize("kind", FAMILIES)
def test_a_job_gives_the_same_model_through_failovers(tmp_path, kind):
    arguments = job_of(kind, tmp_path)
    # With syncs, a task counts only after the next one, by when a quick worker has done them all.
    with (
        Etcd(tmp_path / "etcd") as etcd,
        EtcdCluster(tmp_path / "cluster", etcd.merger_flags, replicas=2, sync="never") as cluster,
    ):
        expected = calm_model(cluster.grow(), tmp_path, arguments)
        with job_without_worker(cluster, tmp_path, arguments, "hit.safetensors") as run:
            primaries = cluster.wait_until_in_sync(1)[0], cluster.wait_until_mergers_in_sync()[0]
            worker = cluster.add_worker().start(threads=1)
            for primary in primaries:
                with held_after_tasks(cluster, worker):
                    primary.kill()
            run.finish()
        assert "starting over" not in worker.log
    assert run.model.read_bytes() == expected
