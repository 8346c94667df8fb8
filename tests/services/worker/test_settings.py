"""What a job's settings can make a worker do."""

import random
from contextlib import suppress

import pytest
from capped import start_capped
from harness import Cluster, Refused, wait_for
from mutants import mutate
from texts import write_topics

NAME = "gradbus-job-0123456789abcdef"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), shards=1, workers=1) as cluster:
        cluster.work = cluster.folder / "work"
        cluster.work.mkdir()
        cluster.workers[0].flags["work_dir"] = [cluster.folder / "absent", cluster.work]
        cluster.merger.start()
        cluster.shards[0].start(max_memory="256M")
        start_capped(cluster.workers[0])
        cluster.wait_until_ready()
        yield cluster


def inputs_for(kind, folder):
    path, rng = folder / kind, random.Random(1)
    rows = [(rng.randrange(9), rng.randrange(9)) for _ in range(60)]
    if kind == "word2vec":
        return [write_topics(path, words=20, tokens=400), "--dim=8", "--epochs=1"]
    if kind == "line":
        path.write_text("".join(f"n{a} m{b}\n" for a, b in rows))
        return [path, "--dim=8", "--edge-samples=500"]
    path.write_text("a,b,y\n" + "".join(f"{a},{b},{int(a > b)}\n" for a, b in rows))
    return [path, "--label=y", "--epochs=1", "--valid", path]


def ended(cluster, job):
    def report():
        found = cluster.call("job", job=job)
        return found["state"] != "running" and found

    return wait_for(report, "the job to end")


def finished_job(cluster, kind, folder):
    """Its objects and files stay, since nobody attaches to it."""
    flags = [*inputs_for(kind, folder), "--detach"]
    job = ended(cluster, int(cluster.cli("train", kind, *flags).stdout))
    assert job["state"] == "done", job["reason"]
    return job


@pytest.fixture(scope="module")
def genuine(cluster):
    return finished_job(cluster, "word2vec", cluster.folder)


def submit_like(cluster, job, settings):
    fields = {"kind": job["kind"], "tasks": 1, "model": job["model"], "owns": []}
    return cluster.call("submit_job", **fields, settings=settings)["job"]


def test_a_worker_reads_no_folder_that_a_job_names(cluster, genuine):
    (cluster.work / NAME).mkdir()
    settings = {key: value for key, value in genuine["settings"].items() if key != "files"}
    for folder in cluster.work, cluster.work / NAME:
        job = submit_like(cluster, genuine, settings | {"scratch": str(folder)})
        assert "its folder is not this worker's" in ended(cluster, job)["reason"]


def test_a_job_that_fails_leaves_the_files_of_another(cluster, genuine):
    job = submit_like(cluster, genuine, {"files": genuine["settings"]["files"]})
    assert ended(cluster, job)["state"] == "failed"
    assert ended(cluster, submit_like(cluster, genuine, genuine["settings"]))["state"] == "done"
    assert genuine["settings"]["files"]["id"] in cluster.call("status")["files"]


@pytest.mark.parametrize("count", [6, pytest.param(60, marks=pytest.mark.heavy)])
def test_a_worker_outlasts_jobs_with_mutated_settings(cluster, tmp_path, count):
    listing = cluster.cli("train", "--help").stdout.split("Kinds")[1].splitlines()[1:]
    rng, states = random.Random(count), set()
    for kind in [line.split()[0] for line in listing]:
        job = finished_job(cluster, kind, tmp_path)
        for settings in [*(mutate(job["settings"], rng, stop=0) for _ in range(count)), None]:
            with suppress(Refused):
                number = submit_like(cluster, job, settings or job["settings"])
                states.add(ended(cluster, number)["state"])
        assert cluster.workers[0].process.poll() is None
    assert states == {"done", "failed"}
