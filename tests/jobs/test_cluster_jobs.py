"""What becomes of a job on a running cluster when `train` is cut off, and who can read its data."""

import contextlib
import os
import shutil
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from disk import Disk
from gensim.models import KeyedVectors
from harness import BIN, run_gradbus, wait_for
from interrupted import Run, train
from proxy import Proxy
from texts import topic_purity, write_topics

SMALL_PARTS = {"GRADBUS_PART_BYTES": "200000"}
NOBODY = 65534
AS_NOBODY = {"user": NOBODY, "group": NOBODY, "extra_groups": []}


@pytest.fixture
def cluster(new_cluster):
    """With no worker yet, so that a job waits."""
    return new_cluster(shards=1).start()


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    text = write_topics(tmp_path_factory.mktemp("text") / "text.txt", words=100, tokens=200_000)
    return ["word2vec", text, "--dim=32"]


@contextlib.contextmanager
def waiting(folder, endpoint, *arguments):
    with Run(folder, *arguments, "--merger", endpoint, name="m.bin") as run:
        run.wait_for(lambda: "is training '" in run.log or "Resuming" in run.log, "the job")
        yield run


def states(cluster):
    return [each["state"] for each in cluster.call("status")["jobs"]]


def is_good(model):
    return topic_purity(KeyedVectors.load_word2vec_format(model, binary=True)) == 1


@pytest.mark.parametrize("stop", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_a_kept_job_outlasts_its_command(cluster, job, tmp_path, stop):
    with waiting(tmp_path, cluster.endpoint, *job, "--keep", "--name=words") as run:
        errors = run.cut_off(stop)
    assert stop == signal.SIGKILL or "gradbus attach 1 " in errors
    assert states(cluster) == ["running"]
    cluster.add_worker().start()
    cluster.cli("attach", 1, "-o", run.model)
    assert is_good(run.model) and cluster.names() == ["words"]
    assert not list(run.temporary.iterdir())


def test_a_kept_job_outlasts_a_lost_connection(cluster, job, tmp_path):
    flags = [*job, "--keep", "--name=words", "--timeout=1"]
    with (
        contextlib.closing(Proxy(cluster.endpoint, 0)) as proxy,
        waiting(tmp_path, proxy.endpoint, *flags) as run,
    ):
        proxy.loss = 1
        assert "stays in the cluster" in run.finish(1)
    assert states(cluster) == ["running"] and cluster.call("status")["files"]


def test_ctrl_c_drops_a_kept_job_also_after_a_resume(cluster, job, tmp_path):
    flags = [*job, "--keep", "--name=words", "--resume"]
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGINT:
        with waiting(tmp_path, cluster.endpoint, *flags) as run:
            run.cut_off(stop)
    assert states(cluster) == ["cancelled"] * 2 and cluster.names() == []
    assert not list(run.temporary.iterdir())


def test_a_closed_stderr_harms_neither_job_nor_model(cluster, job, tmp_path):
    cluster.add_worker().start()
    command = [BIN / "gradbus", "train", *job, "--merger", cluster.endpoint, "--keep", "--name=w"]
    closing = ["sh", "-c", 'exec "$@" 2>&-', "sh"]
    subprocess.run([*closing, *command, "-o", tmp_path / "m.bin"], check=True)
    assert is_good(tmp_path / "m.bin") and cluster.names() == ["w"]


def test_resume_follows_the_job_that_a_hang_up_left(cluster, job, tmp_path):
    with waiting(tmp_path, cluster.endpoint, *job, "--resume") as run:
        assert "starts from the beginning" in run.cut_off(signal.SIGHUP)
    again = [*job, "--merger", cluster.endpoint, "--resume"]
    assert "it had --dim 32, not 8" in train(tmp_path, *again, "--dim=8", code=1, name="m.bin").log
    with waiting(tmp_path, cluster.endpoint, *job) as run:
        assert "Job 1 for the same output is still in the cluster" in run.cut_off()
    cluster.add_worker().start()
    assert "Resuming job 1" in train(tmp_path, *again, name="m.bin").log
    assert is_good(run.model) and states(cluster) == ["done", "cancelled"]
    assert cluster.names() == [] and not list(run.temporary.iterdir())


def test_a_job_waits_for_a_shard_that_is_away_and_says_so(new_cluster, job, tmp_path):
    cluster = new_cluster(shards=2, durable=True).start()
    with waiting(tmp_path, cluster.endpoint, *job) as run:
        cluster.shards[1].kill()
        cluster.add_worker().start()
        run.wait_for(lambda: "Waiting for shard 1" in run.log, "the note")
        cluster.shards[1].start()
        run.finish()
    assert is_good(run.model)


@pytest.mark.heavy
def test_a_job_of_over_a_minute_outlasts_kill_9_without_keep(cluster, job, tmp_path):
    cluster.add_worker().start()
    with waiting(tmp_path, cluster.endpoint, *job, "--epochs=1000000") as run:
        wait_for(lambda: run.log.count("Training ") > 13, "lines that come every 5 s", timeout=180)
        run.cut_off(signal.SIGKILL)
    assert states(cluster) == ["running"]


def stored(cluster):
    return list(cluster.folder.glob("shard-*/files-*"))


def test_the_data_of_a_job_is_synced_private_and_goes_with_it(new_cluster, job):
    cluster = new_cluster(shards=1, durable=True)
    disk = Disk(cluster.shards[0].flags["data_dir"])
    cluster.shards[0].env = disk.environment(record=True)
    cluster.start().cli("train", *job, "--detach", umask=0)
    (file,) = stored(cluster)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert f"sync {file.name} ".encode() in disk.log.read_bytes()
    assert (
        sum(path.stat().st_size for path in disk.path.glob("journal-*")) < file.stat().st_size / 4
    )
    cluster.shards[0].kill()
    cluster.cli("cancel", 1)
    cluster.shards[0].start()
    wait_for(lambda: not stored(cluster), "the shard to erase the job's files")


def test_dropping_a_kept_model_erases_the_data_of_its_detached_job(new_cluster, tmp_path):
    cluster = new_cluster(shards=1, workers=1, durable=True).start()
    text = write_topics(tmp_path / "text.txt", words=50, tokens=2000)
    cluster.cli("train", "word2vec", text, "--dim=8", "--detach", "--keep", "--name=words")
    wait_for(lambda: states(cluster) == ["done"], "the job")
    assert stored(cluster)
    cluster.cli("drop", "words")
    wait_for(lambda: not stored(cluster), "the shard to erase the job's files")


@pytest.fixture
def public():
    """A directory that all can reach, unlike pytest's."""
    with tempfile.TemporaryDirectory() as path:
        os.chmod(path, 0o755)
        yield Path(path)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_users_worker_trains_on_a_private_file(new_cluster, job, public):
    keys = public / "keys"
    run_gradbus("keygen", keys)
    cluster = new_cluster(shards=1, keys=keys).start()
    key = shutil.copy(keys / "admin.key", public)
    os.chown(key, NOBODY, NOBODY)
    worker = cluster.add_worker()
    worker.program = shutil.copy(BIN / "gradbus-worker", public)
    worker.start(AS_NOBODY | {"cwd": "/"}, key=key, work_dir=public, read_from="/")
    cluster.wait_until_ready()
    cluster.cli("train", *job, "-o", public / "m.bin", env=os.environ | SMALL_PARTS)
    assert is_good(public / "m.bin")
