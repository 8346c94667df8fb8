"""What gradbus.train, checkpoint and restore do with processes, files, keys and clusters."""

import io
import os
import shutil
import signal
import subprocess
import sys
import tempfile

import numpy as np
import psutil
import pytest
from harness import ROOT, is_running, run_gradbus, wait_for

import gradbus

SENTENCES = [["a", "b", "c"]] * 50
ENDLESS = """
import signal, sys, gradbus
signal.signal(signal.SIGINT, signal.default_int_handler)
cluster = gradbus.connect(sys.argv[1]) if sys.argv[1:] else None
sys.stderr.isatty = lambda: True
try:
    gradbus.train("word2vec", [list("abcdefgh")] * 9999, epochs=10**6, subsample=0, threads=1,
                  cluster=cluster)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def training(tmp_path):
    """Starts a Python that trains for ever, and gives it with all that it has started."""
    started = []

    def start(*arguments):
        env = os.environ | {"PYTHONPATH": str(ROOT / "python"), "TMPDIR": str(tmp_path)}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, "-c", ENDLESS, *arguments]
        started.append(python := subprocess.Popen(command, env=env | {"TERM": "xterm"}, **pipes))
        shown = b""
        while b"\rTraining [" not in shown:
            assert (some := python.stderr.read1()), shown
            shown += some
        (folder,) = tmp_path.glob("gradbus-python-*")
        assert folder.stat().st_mode & 0o777 == 0o700
        return python, psutil.Process(python.pid).children(recursive=True)

    yield start
    for python in started:
        python.kill()
        python.communicate()


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys")
    run_gradbus("keygen", keys)
    run_gradbus("keygen", keys, "reader", "--read-only")
    with gradbus.local(1, workers=2, keys=keys) as ps:
        yield ps, keys


def test_ctrl_c_has_left_no_process_or_file_by_the_time_it_is_raised(training, tmp_path):
    python, family = training()
    python.send_signal(signal.SIGINT)
    assert python.stdout.readline() == b"interrupted\n"
    assert not any(map(is_running, family)) and not list(tmp_path.iterdir())


def test_nothing_outlasts_a_python_that_is_killed(training, tmp_path):
    python, family = training()
    python.kill()
    wait_for(lambda: not any(map(is_running, family)), "the processes to end")
    assert not list(tmp_path.iterdir())


def test_ctrl_c_cancels_the_job_on_a_cluster(training, keyed, monkeypatch):
    ps, keys = keyed
    monkeypatch.setenv("GRADBUS_KEY", str(keys / "admin.key"))
    python, family = training(ps.endpoint)
    secret = gradbus.connect(ps.endpoint)._connection.cluster.identity.secret.decode()
    assert not any(secret in str([*each.cmdline(), *each.environ().values()]) for each in family)
    python.send_signal(signal.SIGINT)
    assert python.stdout.readline() == b"interrupted\n"
    assert ps.status()["jobs"][-1]["state"] == "cancelled" and not ps.objects()


def test_the_command_gets_the_clients_own_key_even_if_its_file_is_gone(keyed, tmp_path):
    ps, keys = keyed
    assert len(ps.status()["workers"]) == 2
    with gradbus.connect(ps.endpoint, key=shutil.copy(keys / "admin.key", tmp_path)) as admin:
        (tmp_path / "admin.key").unlink()
        model = gradbus.train("word2vec", SENTENCES, cluster=admin, dim=4, name="v", keep=True)
    assert np.array_equal(ps.matrix("v").get([0, 1, 2]), model.vectors)
    ps.drop("v")
    reader = gradbus.connect(ps.endpoint, key=keys / "reader.key")
    with reader, pytest.raises(gradbus.PermissionDenied):
        gradbus.train("word2vec", SENTENCES, cluster=reader)


def test_a_cluster_without_workers_is_refused_before_the_data_is_used_up(ps):
    sentences = iter(SENTENCES)
    with pytest.raises(gradbus.NotFound, match=r"no workers.*local\(workers=1\)"):
        gradbus.train("word2vec", sentences, cluster=ps)
    assert list(sentences) == SENTENCES


def test_a_notebook_gets_the_notes_and_the_bar_on_stdout(monkeypatch, capfd):
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stdout", stream)
    gradbus.train("word2vec", SENTENCES, dim=4, shards=1)
    assert (
        "Read 150 words in 50 lines; 3 of the 3 distinct ones reach min_count=5"
        in stream.getvalue()
    )
    assert f"Training [{'#' * 30}] 100%" in stream.getvalue() and not capfd.readouterr().err


def test_a_generators_own_exception_comes_through_and_leaves_nothing(tmp_path, monkeypatch):
    def sentences():
        yield ["a"]
        raise FileNotFoundError("part 2")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="part 2"):
        gradbus.train("word2vec", sentences())
    with gradbus.local(1, workers=1):
        assert list(tmp_path.iterdir())
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_has_the_pipelined_writes_and_restores_elsewhere(keyed, ps, tmp_path):
    source, _ = keyed
    source.create_matrix("other", 1, 1)
    source.create_matrix("w", 1, 3).set_async(0, [1, 2, 3])
    assert source.checkpoint(tmp_path / "saved", only=["w"])["objects"] == ["w"]
    source.drop("w")
    source.drop("other")
    assert ps.restore(tmp_path / "saved")["objects"] == ["w"]
    assert ps.matrix("w").get(0).tolist() == [1, 2, 3]
    with pytest.raises(gradbus.AlreadyExists, match="replace=True"):
        ps.restore(tmp_path / "saved")
    ps.restore(tmp_path / "saved", replace=True)
