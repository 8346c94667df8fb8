"""The life of `gradbus train`: where it runs, what it shows, and what it leaves behind."""

import contextlib
import fcntl
import json
import os
import pty
import re
import signal
import subprocess
import termios
from pathlib import Path

import numpy as np
import psutil
import pytest
from gensim.models import KeyedVectors
from harness import BIN, PATIENCE, SANITIZED, free_endpoint, is_running, run_gradbus, wait_for
from proxy import Proxy
from texts import topic_purity, write_topics

ENDLESS = ["--epochs", "1000000"]
BRIEF = ["--epochs", "1"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_topics(tmp_path_factory.mktemp("text") / "text.txt", words=100, tokens=200_000)


@pytest.fixture
def working(new_cluster):
    return new_cluster(shards=2, workers=2).start()


@contextlib.contextmanager
def training(corpus, folder, *flags, stderr=subprocess.PIPE):
    """Both the scratch files and the model go to `folder`."""
    command = [BIN / "gradbus", "train", "word2vec", corpus, "-o", folder / "m.bin", *flags]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stderr=stderr,
        env=os.environ | {"TMPDIR": str(folder), "TERM": "xterm"},
        start_new_session=True,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def busy_children(process):
    """The cleanup process, the merger, two shards and two workers, once they are training."""

    def started():
        children = psutil.Process(process.pid).children()
        workers = [child for child in children if child.name() == "gradbus-worker"]
        return len(children) == 6 and workers and workers[0].cpu_times().user > 0.2 and children

    return wait_for(started, "training to start")


def await_reading(process):
    """Until it has taken a first, empty line from its standard input."""
    print(file=process.stdin, flush=True)
    nothing = bytes(4)
    wait_for(lambda: fcntl.ioctl(process.stdin, termios.FIONREAD, nothing) == nothing, "a read")


def running_job(cluster):
    def job():
        return next((job for job in cluster.call("status")["jobs"] if job["tasks_done"]), None)

    return wait_for(job, "a job to make progress")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_command_leaves_only_its_save_point(corpus, tmp_path, send, stop):
    with training(corpus, tmp_path, "--shards", "2", "--workers", "2", *ENDLESS) as process:
        children = busy_children(process)
        socket_name = re.search(r"@gradbus-\w+", " ".join(children[-1].cmdline()))[0]
        assert socket_name in Path("/proc/net/unix").read_text()
        assert list(tmp_path.iterdir())
        send(process.pid, stop)
        assert process.wait(PATIENCE) == -stop
    wait_for(lambda: not any(map(is_running, children)), "the services to end")
    wait_for(lambda: socket_name not in Path("/proc/net/unix").read_text(), "the sockets to go")
    assert {path.name for path in tmp_path.iterdir()} <= {"m.bin.resume"}


def test_ctrl_c_works_while_a_pipe_is_silent(tmp_path):
    with training("-", tmp_path) as process:
        await_reading(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == -signal.SIGINT
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("remote", [False, True])
def test_a_model_that_cannot_be_written_is_not_lost(new_cluster, corpus, tmp_path, remote):
    cluster = new_cluster(shards=1, workers=1)
    place = ["--merger", cluster.start().endpoint] if remote else ["--shards", "1"]
    gone = tmp_path / "gone"
    gone.mkdir()
    with training("-", tmp_path, *place, "--epochs", "1", "-o", gone / "m.bin") as process:
        await_reading(process)
        gone.rmdir()
        errors = process.communicate(corpus.read_text(), timeout=PATIENCE)[1]
    assert process.returncode == 1 and f"can't write {gone}" in errors
    if remote:
        cluster.cli(
            "attach", re.search(r"gradbus attach (\d+)", errors)[1], "-o", tmp_path / "m.bin"
        )
    (model,) = tmp_path.iterdir()
    assert remote or f"the model is in {model}" in errors
    assert remote or model.stat().st_mode & 0o777 == 0o600
    assert len(KeyedVectors.load_word2vec_format(model, binary=True)) == 100


def test_the_output_never_overwrites_an_input(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("a b " * 10)
    for source in (text, "-"):
        with text.open() as stdin:
            command = ["train", "word2vec", source, "-o", text.name]
            done = run_gradbus(*command, check=False, cwd=tmp_path, stdin=stdin)
        assert done.returncode == 2 and "overwrite an input" in done.stderr
    assert text.read_text() == "a b " * 10


@pytest.mark.parametrize("command", ["train", "import"])
def test_a_command_killed_while_its_objects_are_made_leaves_none(
    cluster, corpus, tmp_path, command
):
    np.save(tmp_path / "a.npy", np.ones((2, 64)))
    words = {
        "train": ["word2vec", corpus, "--detach", "--work-dir", tmp_path],
        "import": ["m", tmp_path / "a.npy"],
    }[command]

    def stop_before_the_reply(request):
        if request["op"] in ("create_matrix", "create_table"):
            run.send_signal(signal.SIGSTOP)
        return request

    with contextlib.closing(Proxy(cluster.endpoint, 0, stop_before_the_reply)) as proxy:
        run = subprocess.Popen([BIN / "gradbus", command, *words, "--merger", proxy.endpoint])
        try:
            wait_for(lambda: cluster.call("list")["objects"], "the first to be asked for")
            wait_for(lambda: psutil.Process(run.pid).status() == psutil.STATUS_STOPPED, "the stop")
        finally:
            run.kill()
            run.wait()
        wait_for(lambda: not cluster.call("list")["objects"], "them to go")


def test_a_job_outlasts_an_outage_longer_than_every_timeout(new_cluster, corpus, tmp_path):
    cluster = new_cluster(shards=1, workers=1, durable=True)
    worker = cluster.workers[0]
    worker.flags["timeout"] = 4
    cluster.start()
    with training(
        corpus, tmp_path, "--merger", cluster.endpoint, "--timeout", "2", *ENDLESS
    ) as run:
        job = running_job(cluster)["job"]
        cluster.shards[0].kill()
        cluster.merger.kill()
        assert f"gradbus attach {job}" in run.communicate(timeout=PATIENCE)[1]
    wait_for(lambda: "starting over" in worker.log, "the worker to give up")
    assert "can't go on" not in worker.log
    cluster.merger.start()
    cluster.shards[0].start()
    done = cluster.call("job", job=job)["tasks_done"]
    wait_for(lambda: cluster.call("job", job=job)["tasks_done"] > done, "progress")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_command_takes_a_young_job_out_of_a_cluster(working, corpus, tmp_path, stop):
    with training(corpus, tmp_path, "--merger", working.endpoint, *ENDLESS) as process:
        job = running_job(working)
        process.send_signal(stop)
        process.communicate(timeout=PATIENCE)
    assert working.call("job", job=job["job"])["state"] == "cancelled"
    assert working.names() == []
    assert not list(tmp_path.iterdir())


def test_max_workers_leaves_the_others_idle(working, corpus, tmp_path):
    wait_for(lambda: len(working.call("status")["workers"]) == 2, "both workers")
    flags = ["--merger", working.endpoint, "--max-workers", "1", "--epochs", "2"]
    with training(corpus, tmp_path, *flags) as process:
        assert process.wait(PATIENCE) == 0
    assert sum("working on job" in worker.log for worker in working.workers) == 1


def test_status_shows_a_running_model_and_cancel_stops_it(working, corpus, tmp_path):
    flags = ["--merger", working.endpoint, "--name", "mine", "--dim", "48", "--window", "3"]
    flags += ["--method", "columns"]
    with training(corpus, tmp_path, *flags, *ENDLESS) as process:
        job = running_job(working)

        def all_rows_touched():
            status = json.loads(working.cli("status", "--json").stdout)
            slices = [shard["slices"][0] for shard in status["shards"]]
            return [(s["cols"], s["input_rows"], s["output_rows"]) for s in slices] == [
                (32, 100, 100),
                (16, 100, 100),
            ]

        wait_for(all_rows_touched, "status to count the rows")
        text = working.cli("status").stdout
        assert re.search(r"mine: .*\n +settings: .*words=100 dim=48 window=3 negative=5", text)
        assert text.count("input_rows=100 output_rows=100") == 2
        working.cli("cancel", job["job"])
        assert "was cancelled" in process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == 1
    assert working.names() == []
    wait_for(lambda: all("job" not in w for w in working.call("status")["workers"]), "idle workers")


def test_a_terminal_gets_a_bar_that_is_redrawn(corpus, tmp_path):
    screen, terminal = pty.openpty()
    shown = b""
    with training(corpus, tmp_path, *ENDLESS, stderr=terminal):
        os.close(terminal)
        while shown.count(b" left") < 2:
            shown += os.read(screen, 4096)
    os.close(screen)
    bar = rb"\rTraining \[[# ]+\] +\d+% +[\d.]+M? words/s +error 0\.\d+ +[\d:]+ left\x1b\[K"
    assert re.search(bar, shown)


def test_elsewhere_progress_is_plain_and_the_result_is_on_stdout(corpus, tmp_path):
    done = run_gradbus("train", "word2vec", corpus, "-o", tmp_path / "m.bin", "--json", *BRIEF)
    assert not re.search("[\r\x1b]", done.stderr)
    assert re.search(r"^Training 100%", done.stderr, re.MULTILINE)
    result = json.loads(done.stdout)
    assert (result["model"], result["words"], result["dim"]) == (str(tmp_path / "m.bin"), 100, 128)


def test_a_flag_beats_the_environment_in_choosing_where_to_train(corpus, tmp_path, monkeypatch):
    absent = free_endpoint()
    monkeypatch.setenv("GRADBUS_MERGER", absent)
    monkeypatch.setenv("GRADBUS_DATA_DIR", str(tmp_path / "not-for-this-cluster"))
    command = ["train", "word2vec", corpus, "-o", tmp_path / "m.bin", "--epochs", 1]
    run_gradbus(*command, "--shards", 1, env=os.environ | {"GRADBUS_KEEP": "1"})
    assert [path.name for path in tmp_path.iterdir()] == ["m.bin"]
    done = run_gradbus(*command, "--timeout", 0.2, check=False)
    assert done.returncode == 1 and absent in done.stderr


def test_a_kept_model_answers_similar_as_its_file_does(working, corpus, tmp_path):
    model = tmp_path / "m.bin"
    command = ["train", "word2vec", corpus, "-o", model, "--name", "words", "--keep", *BRIEF]
    working.cli(*command)
    assert working.names() == ["words"]
    expected = KeyedVectors.load_word2vec_format(model, binary=True).most_similar("t1_3", topn=7)
    working.cli("export", "words", "-o", tmp_path / "words.safetensors")
    working.cli("import", "again", tmp_path / "words.safetensors")
    for name in ("words", "again"):
        found = json.loads(working.cli("similar", name, "t1_3", "--top", 7, "--json").stdout)
        assert [each["word"] for each in found["neighbours"]] == [word for word, _ in expected]
        scores = [each["score"] for each in found["neighbours"]]
        assert np.allclose(scores, [score for _, score in expected], atol=1e-5)
    assert "not among the 100 words" in working.cli("similar", "words", "x", check=False).stderr
    assert "already has" in working.cli(*command, check=False).stderr


def test_a_detached_job_goes_on_and_attach_fetches_it(new_cluster, corpus, tmp_path):
    cluster = new_cluster(shards=2).start()
    work = tmp_path / "work"
    job = cluster.cli(
        "train", "word2vec", corpus, "--detach", "--work-dir", work, "--dim", 32
    ).stdout.strip()
    assert cluster.call("job", job=int(job))["tasks_done"] == 0
    assert not list(work.iterdir())
    cluster.add_worker().start()
    cluster.cli("attach", job, "-o", tmp_path / "m.bin")
    assert topic_purity(KeyedVectors.load_word2vec_format(tmp_path / "m.bin", binary=True)) == 1
    assert cluster.names() == []
    assert cluster.call("status")["files"] == []
    again = cluster.cli("attach", job, "-o", tmp_path / "m.bin", check=False)
    assert again.returncode == 1 and "fetched before" in again.stderr


def test_a_job_outlives_each_service_and_takes_new_workers(new_cluster, corpus, tmp_path):
    cluster = new_cluster(shards=2, workers=2, durable=True).start()
    epochs = "4" if SANITIZED else "60"  # either way, a few seconds of work
    with training(corpus, tmp_path, "--merger", cluster.endpoint, "--epochs", epochs) as process:
        job = running_job(cluster)["job"]
        for service in (cluster.shards[1], cluster.merger, cluster.workers[0]):
            service.kill()
            service.start()
            done = cluster.call("job", job=job)["tasks_done"]
            wait_for(
                lambda done=done: cluster.call("job", job=job)["tasks_done"] > done, "progress"
            )
        assert cluster.workers[1].stop() == 0
        cluster.add_worker().start()
        errors = process.communicate(timeout=4 * PATIENCE)[1]
        assert process.returncode == 0, errors
    assert topic_purity(KeyedVectors.load_word2vec_format(tmp_path / "m.bin", binary=True)) == 1


def test_a_shard_that_never_returns_is_named(new_cluster, corpus, tmp_path):
    cluster = new_cluster(shards=2, workers=1)
    cluster.workers[0].flags["timeout"] = 2
    cluster.start()
    with training(corpus, tmp_path, "--merger", cluster.endpoint, *ENDLESS) as process:
        running_job(cluster)
        cluster.shards[1].kill()
        errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 1
    assert f"shard 1 at {cluster.shards[1].endpoint}" in errors
