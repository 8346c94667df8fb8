"""The cluster of `gradbus up`: where its data is, and the supervisor that restarts it."""

import json
import os
import re
import resource
import shutil
import socket
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from harness import BIN, Script, free_endpoint, is_running, refusal, run_gradbus, wait_for
from texts import write_topics

import gradbus


class Up:
    def __init__(self, endpoint, *flags, **options):
        self.endpoint = endpoint
        said = run_gradbus("up", "--listen", endpoint, "--json", *flags, **options).stdout
        result = json.loads(said)
        self.data, self.log = Path(result["data_dir"]), Path(result["log"])
        self.supervisor = psutil.Process(result["supervisor"])
        self.services = [psutil.Process(pid) for pid in result["pids"]]

    def kill(self, index):
        """Returns once the supervisor has started that service again."""
        self.services[index].kill()

        def newcomers():
            return [each for each in self.supervisor.children() if each not in self.services]

        (self.services[index],) = wait_for(newcomers, "a restart")
        listed = f"\n{self.services[index].pid} "
        wait_for(lambda: listed in self.log.with_suffix(".pids").read_text(), "the pid file")

    def count(self):
        """Adds 1 to cells on every shard, and returns what they have reached."""
        with gradbus.connect(self.endpoint) as ps:
            m = ps.create_matrix("w", rows=1, cols=600, dtype="int64", exist_ok=True)
            m.increment(0, 1)
            (reached,) = set(m.get(0).tolist())
            return reached

    def down(self):
        processes = [self.supervisor, *self.services]
        with suppress(psutil.NoSuchProcess):
            processes += self.supervisor.children(recursive=True)
        run_gradbus("down", "--merger", self.endpoint)
        assert not any(map(is_running, processes))
        assert not list(self.log.parent.glob(f"{self.log.stem}.*"))

    def crash(self):
        for process in self.supervisor, *self.services:
            process.kill()
            wait_for(lambda p=process: not is_running(p), "a process to end")


@pytest.fixture
def up(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    (tmp_path / "tmp").mkdir()
    endpoints = set()

    def start(*flags, at=None, **options):
        endpoints.add(at := at or free_endpoint())
        return Up(at, *flags, **options)

    yield start
    for endpoint in endpoints:
        run_gradbus("down", "--merger", endpoint, check=False)


def test_a_plain_up_finds_its_data_and_its_shards_again(up, tmp_path):
    first = up("--shards=3", "--workers=0", umask=0)
    assert first.data.parent == tmp_path / "state/gradbus" and first.count() == 1
    for path in *(tmp_path / "state").rglob("*"), first.log, first.log.with_suffix(".pids"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    other = up("--shards=1", "--workers=0")
    assert other.data != first.data and other.count() == 1
    assert f"{first.endpoint} is running already" in refusal("up", "--listen", first.endpoint)
    first.down()
    assert "started no cluster" in refusal("down", "--merger", first.endpoint)
    said = refusal("up", "--listen", first.endpoint, "--shards=2")
    assert f"{first.data} has 3 shards, not 2" in said
    second = up("--workers=0", at=first.endpoint)
    assert len(second.services) == 4 and second.count() == 2
    second.crash()
    said = run_gradbus("up", "--listen", first.endpoint, "--workers=0").stdout
    assert "3 shards" in said and f"data is in {first.data}\n" in said
    assert second.count() == 3


def test_without_a_state_directory_the_data_is_in_the_home(up, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "relative/paths/do/not/count")
    monkeypatch.setenv("HOME", str(tmp_path))
    flags = "--shards=1", "--workers=0"
    places = {up(*flags, at=f"ipc://{tmp_path}/{name}").data for name in ("a", "b")}
    assert len(places) == 2
    assert {place.parent for place in places} == {tmp_path / ".local/state/gradbus"}
    monkeypatch.setenv("HOME", os.devnull)
    assert "--data-dir or --temporary" in refusal("up", "--listen", free_endpoint())


@pytest.mark.parametrize("flags", [[], ["--temporary"]])
def test_each_service_is_restarted_and_loses_nothing(up, flags):
    cluster = up("--shards=2", "--workers=1", *flags)
    assert cluster.count() == 1
    with gradbus.connect(cluster.endpoint) as lasting:
        m = lasting.matrix("w")
        for index in range(4):
            cluster.kill(index)
            assert cluster.count() == 2 + index
            assert set(m.get(0).tolist()) == {2 + index}
    with Script(cluster.endpoint) as merger:
        wait_for(lambda: merger("status")["workers"], "a worker")
    assert len(re.findall("ended by signal 9; it starts again", cluster.log.read_text())) == 4
    cluster.down()


def test_a_service_that_cannot_start_is_tried_ever_less_often(up):
    cluster = up("--shards=1", "--workers=0")
    assert cluster.count() == 1
    folder = cluster.data / "shard-0"
    cluster.services[1].suspend()
    folder.rename(cluster.data / "aside")
    folder.touch()
    cluster.services[1].kill()

    def delays():
        return [float(each) for each in re.findall(r"again in (\S+) s", cluster.log.read_text())]

    wait_for(lambda: len(delays()) >= 4, "four attempts")
    assert delays()[:4] == [0.1, 0.2, 0.4, 0.8]
    cluster.supervisor.suspend()
    wait_for(lambda: sum(map(is_running, cluster.supervisor.children())) == 1, "the last attempt")
    folder.unlink()
    (cluster.data / "aside").rename(folder)
    cluster.supervisor.resume()
    assert cluster.count() == 2


@pytest.mark.parametrize("killed", ["nothing", "supervisor", "all"])
def test_down_leaves_nothing_of_a_temporary_cluster(up, tmp_path, killed):
    cluster = up("--temporary", "--shards=1", "--workers=1")
    assert cluster.data.parent == tmp_path / "tmp" and cluster.count() == 1
    assert stat.S_IMODE(cluster.data.stat().st_mode) == 0o700
    cluster.kill(1)
    if killed == "supervisor":
        cluster.supervisor.kill()
        assert cluster.count() == 2
        assert "running already" in refusal("up", "--listen", cluster.endpoint, "--temporary")
    elif killed == "all":
        cluster.crash()
    cluster.down()
    assert [path.name for path in tmp_path.rglob("*")] == ["tmp"]


def test_a_temporary_cluster_neither_sees_nor_harms_the_kept_data(up, tmp_path):
    kept = up("--shards=1", "--workers=0")
    assert kept.count() == 1
    kept.down()
    variable = os.environ | {"GRADBUS_DATA_DIR": str(kept.data)}
    temporary = up("--temporary", "--workers=0", at=kept.endpoint, env=variable)
    assert temporary.count() == 1
    temporary.crash()
    assert up("--workers=0", at=kept.endpoint).count() == 2
    assert not temporary.data.exists()
    assert "either" in refusal("up", "--temporary", "--data-dir", tmp_path, code=2)


def test_a_supervisor_that_is_told_to_stop_takes_its_services_along(up):
    cluster = up("--shards=1", "--workers=1")
    cluster.supervisor.terminate()
    wait_for(lambda: not is_running(cluster.supervisor), "the supervisor to end")
    assert not any(map(is_running, cluster.services))
    assert up(at=cluster.endpoint).count() == 1


def test_a_start_that_fails_says_why_and_leaves_nothing(up, tmp_path):
    endpoint = free_endpoint()
    broken = os.environ | {"GRADBUS_PLUGIN": str(tmp_path / "absent.so")}
    assert "absent.so" in refusal("up", "--listen", endpoint, "--temporary", env=broken)
    assert not list((tmp_path / "tmp").iterdir())
    assert up("--temporary", "--workers=0", at=endpoint).count() == 1


def test_of_several_starts_at_once_one_succeeds(up):
    first = up("--shards=1", "--workers=0")
    first.down()
    command = [BIN / "gradbus", "up", "--listen", first.endpoint, "--workers=0"]
    starts = [subprocess.Popen(command) for _ in range(3)]
    assert sorted(each.wait() for each in starts) == [0, 1, 1]
    assert first.count() == 1
    first.down()


def test_replicas_outlast_a_lost_directory_and_are_remembered(up):
    cluster = up("--shards=2", "--replicas=2", "--workers=0")
    assert len(cluster.services) == 5 and cluster.count() == 1
    cluster.services[1].suspend()
    shutil.rmtree(cluster.data / "shard-0")
    cluster.kill(1)
    assert cluster.count() == 2
    cluster.down()
    assert "2 copies of each shard" in refusal("up", "--listen", cluster.endpoint, "--replicas=1")
    again = up("--workers=0", at=cluster.endpoint)
    assert len(again.services) == 5 and again.count() == 3


@pytest.mark.heavy
def test_it_starts_without_a_copy_that_cannot_join(up):
    cluster = up("--shards=1", "--workers=0")
    assert cluster.count() == 1
    cluster.down()
    shutil.copytree(cluster.data / "shard-0", cluster.data / "shard-0-copy-2")
    again = up("--replicas=2", "--workers=0", at=cluster.endpoint)
    assert again.count() == 2
    status = run_gradbus("status", "--merger", cluster.endpoint, check=False)
    assert "1 of 2 copies" in status.stderr and "with an empty directory" in status.stdout


@pytest.mark.parametrize("replicas", [1, 2])
def test_reshard_has_the_supervisor_start_and_stop_shards(up, replicas):
    cluster = up("--shards=2", f"--replicas={replicas}", "--workers=1")
    assert cluster.count() == 1
    for reached, shards in enumerate([3, 1], start=2):
        run_gradbus("reshard", shards, "--merger", cluster.endpoint)
        running = 2 + shards * replicas
        wait_for(lambda n=running: len(cluster.supervisor.children()) == n, f"{shards} shards")
        assert cluster.count() == reached
    cluster.down()
    again = up("--workers=0", at=cluster.endpoint)
    assert len(again.services) == 1 + replicas and again.count() == 4


def test_without_the_note_of_its_shards_it_refuses_to_run_too_few(up, tmp_path):
    cluster = up("--data-dir", tmp_path, "--shards=3")
    cluster.down()
    (tmp_path / "shards").unlink()
    flags = "--listen", cluster.endpoint, "--data-dir", tmp_path, "--shards=2"
    refused = run_gradbus("up", *flags, check=False)
    assert refused.returncode == 1 and "has 3 shards" in refused.stderr


def test_down_reports_a_save_that_failed(up):
    cluster = up("--shards=1", "--workers=0")
    merger = "--merger", cluster.endpoint
    for words in "create w --rows 1 --cols 100000", "psf w fill 0 7":
        run_gradbus(*words.split(), *merger)
    resource.prlimit(cluster.services[1].pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    done = run_gradbus("down", *merger, check=False)
    assert done.returncode == 1 and "File too large" in done.stderr
    up("--workers=0", at=cluster.endpoint)
    assert run_gradbus("psf", "w", "sum", 0, *merger).stdout == "700000.0\n"


def test_a_cluster_that_has_trained_stops_whole_and_keeps_the_model(up, tmp_path):
    cluster = up()
    merger = "--merger", cluster.endpoint
    text = write_topics(tmp_path / "topics.txt", 100, tokens=20_000)
    flags = "-o", tmp_path / "m.bin", "--dim=32", "--name=m", "--keep"
    run_gradbus("train", "word2vec", text, *flags, *merger)
    neighbours = run_gradbus("similar", "m", "t0_0", *merger).stdout
    assert neighbours.count("\n") == 10
    cluster.down()
    up(at=cluster.endpoint)
    with Script(cluster.endpoint) as script:
        assert script("status")["storage"]["replayed_records"] == 0
    assert run_gradbus("similar", "m", "t0_0", *merger).stdout == neighbours


def test_up_on_a_busy_port_names_it():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        endpoint = f"tcp://127.0.0.1:{taken.getsockname()[1]}"
        said = refusal("up", "--listen", endpoint)
    assert said == f"gradbus: can't listen on {endpoint}: Address already in use\n"
