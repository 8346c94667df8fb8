"""What all trainers share: the modes of merging, the rules for stopping, and sharing a cluster."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from harness import run_gradbus, wait_for
from texts import write_topics

KINDS = ["word2vec", "line", "mlp", "logistic", "fm"]


def write_rows(path, seed, count=600, noise=0.0):
    """The label says whether a + b is above 0, and is flipped in a share of the rows."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(count, 2))
    labels = (values.sum(axis=1) > 0) ^ (rng.random(count) < noise)
    table = np.column_stack([values, labels])
    np.savetxt(path, table, "%.4f,%.4f,%d", header="a,b,label", comments="")
    return path


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """For each kind, the arguments of a small job with a good many tasks."""
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "edges").write_text("".join(f"{n} {(n + 1) % 5000}\n" for n in range(5000)))
    rows = write_rows(folder / "rows.csv", 1)
    return {
        "word2vec": [write_topics(folder / "text", 100, 4000), "--dim", 16, "--epochs", 40],
        "line": [folder / "edges", "--dim", 16, "--order", 1],
        "mlp": [rows, "--hidden", 8, "--epochs", 200],
        "logistic": [rows, "--epochs", 200],
        "fm": [rows, "--epochs", 200],
    }


def train(cluster, model, *arguments):
    return json.loads(cluster.cli("train", *arguments, "-o", model, "--json").stdout)


def detach(cluster, folder, *arguments):
    return int(cluster.cli("train", *arguments, "--detach", "--work-dir", folder).stdout)


def attach(cluster, job, model):
    return json.loads(cluster.cli("attach", job, "-o", model, "--json").stdout)


@pytest.mark.parametrize("kind", KINDS)
def test_every_trainer_runs_in_every_mode_to_its_merge_limit(new_cluster, inputs, tmp_path, kind):
    cluster = new_cluster(shards=1, workers=2).start()
    for mode in "async", "bounded", "sync":
        model = tmp_path / f"{mode}.safetensors"
        result = train(cluster, model, kind, *inputs[kind], "--mode", mode, "--merge-limit", 2)
        assert (result["reason"], result["merges"], model.exists()) == ("merge_limit", 2, True)
    assert cluster.names() == []


def test_a_synchronous_job_with_more_workers_than_tasks_finishes(new_cluster, tmp_path):
    cluster = new_cluster(shards=1, workers=3).start()
    text = write_topics(tmp_path / "text.txt", words=50, tokens=600)
    result = train(cluster, tmp_path / "m.bin", "word2vec", text, "--epochs=1", "--mode=sync")
    assert result["reason"] == "all_tasks_done"
    assert cluster.call("job", job=result["job"])["tasks"] < 3


def hold_back_two_workers(cluster, job):
    """Takes a task and never merges. Returns the model once two real workers wait for it."""
    model = cluster.call("job", job=job)["model"]
    cluster.call("lease", worker="slow")
    cluster.call("join_model", object=model, worker="slow")
    for _ in range(2):
        cluster.add_worker().start()

    def both_wait():
        cluster.call("worker_heartbeat", worker="slow")
        found = cluster.call("lookup", object=model)
        return sum(member["waiting"] for member in found["members"]) == 2 and found

    return wait_for(both_wait, "the workers to wait for the slow one")


def test_workers_stop_at_the_staleness_bound(new_cluster, inputs, tmp_path):
    cluster = new_cluster(shards=1).start()
    job = detach(cluster, tmp_path, "word2vec", *inputs["word2vec"], "--staleness", 3)
    model = hold_back_two_workers(cluster, job)
    assert (model["round"], model["merges"]) == (0, 2 * 4)  # each has trained rounds 0 to 3
    cluster.call("leave", worker="slow")
    assert attach(cluster, job, tmp_path / "m.bin")["reason"] == "all_tasks_done"


def test_a_job_finishes_after_a_worker_is_killed_at_the_barrier(new_cluster, inputs, tmp_path):
    cluster = new_cluster(shards=1).start()
    job = detach(cluster, tmp_path, "mlp", *inputs["mlp"], "--mode", "sync")
    assert hold_back_two_workers(cluster, job)["merges"] == 0
    cluster.workers[0].kill()
    cluster.call("leave", worker="slow")
    assert attach(cluster, job, model := tmp_path / "m.safetensors")["reason"] == "all_tasks_done"
    assert accuracy(model, tmp_path) > 0.95


def test_a_worker_that_loses_its_lease_keeps_the_job_open(new_cluster, inputs, tmp_path):
    """Or one that takes longer than a lease to open it would start over for ever."""
    cluster = new_cluster(shards=1).start()
    job = detach(cluster, tmp_path, "mlp", *inputs["mlp"], "--mode", "sync")
    for member in hold_back_two_workers(cluster, job)["members"]:
        if member["waiting"]:
            cluster.call("leave", worker=member["worker"])
    cluster.call("leave", worker="slow")
    assert attach(cluster, job, tmp_path / "m.safetensors")["reason"] == "all_tasks_done"
    assert [worker.log.count("working on job") for worker in cluster.workers] == [1, 1]


def test_an_idle_worker_keeps_a_job_open_until_it_ends(new_cluster, inputs, tmp_path):
    cluster = new_cluster(shards=1).start()
    job = detach(cluster, tmp_path, "word2vec", *inputs["word2vec"], "--epochs", 2)
    cluster.call("lease", worker="slow")
    worker = cluster.add_worker().start()

    def the_other_task_is_done():
        cluster.call("worker_heartbeat", worker="slow")
        return cluster.call("job", job=job)["tasks_done"]

    def holds_a_file():
        with suppress(FileNotFoundError):  # one was closed just then
            links = Path(f"/proc/{worker.process.pid}/fd").iterdir()
            return any("gradbus-job-" in str(link.readlink()) for link in links)
        return True

    wait_for(the_other_task_is_done, "the worker to run out of tasks")
    cluster.call("leave", worker="slow")
    assert attach(cluster, job, tmp_path / "m.bin")["reason"] == "all_tasks_done"
    assert worker.log.count("working on job") == 1
    wait_for(lambda: not holds_a_file(), "the worker to close the job")


def accuracy(model, folder):
    scores = run_gradbus("eval", model, write_rows(folder / "test.csv", 2), "--json")
    return json.loads(scores.stdout)["accuracy"]


def test_a_job_stops_when_its_error_stops_falling(inputs, tmp_path):
    flags = ["--epochs", 10**6, "--converge-window", 2, "--patience", 2]
    done = run_gradbus("train", "word2vec", *inputs["word2vec"], *flags, "-o", tmp_path / "m.bin")
    assert "merges: the error has stopped falling (--converge-window)" in done.stderr


@pytest.mark.parametrize("kind", ["mlp", "logistic"])
def test_validation_is_published_and_stops_a_job(new_cluster, inputs, tmp_path, kind):
    """The held-out labels are the opposite ones, so the more it learns, the worse it scores."""
    cluster = new_cluster(shards=1, workers=1).start()
    flags = ["--valid", write_rows(tmp_path / "valid.csv", 3, noise=1), "--valid-patience", 2]
    result = train(cluster, tmp_path / "m.safetensors", kind, *inputs[kind], *flags)
    events = [each for each in cluster.call("events")["events"] if each["event"] == "validation"]
    errors = [each["validation"]["last_error"] for each in events]
    assert result["reason"] == "validation_rose"
    assert min(errors[-2:]) > min(errors[:-2])
    assert result["validation"] == events[errors.index(min(errors))]["metrics"]
    assert result["validation"]["auc"] < 0.1


def test_different_jobs_share_a_cluster(new_cluster, inputs, tmp_path):
    cluster = new_cluster(shards=2).start()
    jobs = {kind: detach(cluster, tmp_path, kind, *inputs[kind]) for kind in ("mlp", "logistic")}
    for _ in range(3):
        cluster.add_worker().start()
    for kind, job in jobs.items():
        attach(cluster, job, model := tmp_path / f"{kind}.safetensors")
        assert accuracy(model, tmp_path) > 0.95


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--mode lockstep", "async, bounded or sync"),
        ("--mode sync --staleness 1", "is for --mode bounded"),
        ("--patience 3", "needs --converge-window"),
        ("--valid-patience 3", "needs --valid"),
    ],
)
def test_rules_that_make_no_sense_are_wrong_usage(inputs, tmp_path, flags, complaint):
    model = tmp_path / "m.safetensors"
    done = run_gradbus("train", "mlp", *inputs["mlp"], "-o", model, *flags.split(), check=False)
    assert done.returncode == 2 and complaint in done.stderr
