"""The Python client and processes: fork, exit and local clusters."""

import gc
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from doc_examples import program_in, promised_by
from harness import BUILD, ROOT, Script, is_running, wait_for

import gradbus

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")

WITH_PACKAGE = {"PYTHONPATH": str(ROOT / "python")}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stderr
    return done


def run_python(code, *args):
    return run(sys.executable, "-c", code, *args, env=os.environ | WITH_PACKAGE)


def sessions(service):
    with Script(service.endpoint) as script:
        return script("status")["sessions"]


def services_of(ps):
    children = psutil.Process().children()
    return [
        child for child in children if is_running(child) and ps.endpoint in str(child.cmdline())
    ]


def count_in_child(m):
    for _ in range(50):
        assert m.get(0).min() >= 1
        m.increment_async(1, 1)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_use_the_handles_of_a_busy_parent(cluster, method):
    with gradbus.connect(cluster.endpoint) as ps:
        m = ps.create_matrix("w", 2, 3, "int64")
        m.increment(0, 1)
        context, pushes = multiprocessing.get_context(method), 1
        children = [context.Process(target=count_in_child, args=[m], daemon=True) for _ in range(2)]
        for child in children:
            m.increment_async(0, 0)
            child.start()
        while any(child.is_alive() for child in children):
            m.increment(0, 1)
            pushes += 1
        assert [child.exitcode for child in children] == [0, 0]
        assert m.get().tolist() == [[pushes] * 3, [100] * 3]
        assert sessions(cluster.shards[0]) == 1


def test_a_forked_child_cannot_wait_for_its_parents_call(cluster):
    with gradbus.connect(cluster.endpoint) as ps:
        m = ps.create_matrix("w", 1, 3)
        psutil.Process(cluster.shards[0].process.pid).suspend()
        future = m.increment_async(0, 1)
        child = multiprocessing.get_context("fork").Process(
            target=pytest.raises, args=[gradbus.Error, future.result]
        )
        child.start()
        child.join()
        psutil.Process(cluster.shards[0].process.pid).resume()
        assert child.exitcode == 0 and m.get(0).tolist() == [1] * 3


def test_exit_finishes_pipelined_calls_and_closes_sessions(cluster):
    code = """if True:
        import sys, gradbus
        m = gradbus.connect(sys.argv[1]).create_matrix("w", 1, 3)
        m.psf_async("fill", 7, 0)
        for _ in range(100):
            m.increment_async(0, 1)
    """
    done = run_python(code, cluster.endpoint)
    assert re.fullmatch("a pipelined gradbus call failed: .*row 7 is not in 0..0\n", done.stderr)
    assert cluster.call("get", name="w", rows=[0])["values"] == [100] * 3
    assert [sessions(service) for service in cluster.services] == [0] * 4


@pytest.mark.parametrize("clients", [100, pytest.param(1500, marks=pytest.mark.heavy)])
def test_short_lived_clients_leave_everything_level(new_cluster, clients):
    cluster = new_cluster(shards=2).start()
    cluster.call("create_matrix", name="w", rows=1, cols=2)
    processes = [psutil.Process(), *(psutil.Process(s.process.pid) for s in cluster.services)]

    def visit(times):
        for _ in range(times):
            gradbus.connect(cluster.endpoint).matrix("w").increment(0, 1)

    def live_blocks():
        gc.collect()
        return sys.getallocatedblocks()

    visit(clients // 10)
    before = [(process.num_fds(), process.memory_info().rss) for process in processes]
    blocks = live_blocks()
    visit(clients - clients // 10)
    assert live_blocks() < blocks + 1000
    assert cluster.call("get", name="w", rows=[0])["values"] == [clients] * 2
    assert [sessions(service) for service in cluster.services] == [0] * 3
    for process, (descriptors, _) in zip(processes, before, strict=True):
        wait_for(lambda p=process, most=descriptors: p.num_fds() <= most, "descriptors to close")
    # This process's own RSS also moves with what earlier tests left in the allocator.
    for process, (_, memory) in zip(processes[1:], before[1:], strict=True):
        holds_freed_memory = any("libasan" in each.path for each in process.memory_maps())
        assert holds_freed_memory or process.memory_info().rss < memory + (2 << 20)


def test_a_local_cluster_outlives_its_thread_and_ends_with_its_client():
    with ThreadPoolExecutor(1) as pool:
        ps = pool.submit(gradbus.local).result()
    with ps:
        assert ps.create_matrix("w", 1, 2).psf("sum", 0) == 0
        services = services_of(ps)
    assert len(services) == 3 and not any(map(is_running, services))
    with pytest.raises(gradbus.Error, match="closed"):
        ps.status()


def test_a_local_cluster_ends_with_its_last_handle():
    ps = gradbus.local(1)
    services, m = services_of(ps), ps.create_matrix("w", 1, 2)
    del ps
    assert m.get(0).tolist() == [0, 0]
    del m
    wait_for(lambda: not any(map(is_running, services)), "the services to stop")


def test_a_local_cluster_survives_a_forked_child_but_not_kill_9(tmp_path):
    code = """if True:
        import os, sys, gradbus
        with gradbus.local() as ps:
            m = ps.create_matrix("w", 1, 2)
            if os.fork() == 0:
                m.increment(0, 1)
                sys.exit()
            os.wait()
            print(m.psf("sum", 0), flush=True)
            sys.stdin.read()
    """
    env = os.environ | WITH_PACKAGE | {"TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, env=env, **pipes) as python:
        assert python.stdout.readline() == b"2.0\n"
        services = psutil.Process(python.pid).children()
        python.kill()
    wait_for(lambda: not any(map(is_running, services)), "the services to die")
    assert len(services) == 3 and not list(tmp_path.iterdir())


def test_a_local_cluster_keeps_its_data_dir(tmp_path):
    folder = tmp_path / "state"
    with gradbus.local(data_dir=folder) as ps:
        ps.create_matrix("w", 1, 2).set(0, [1, 2])
    with gradbus.local(data_dir=folder) as ps:
        assert ps.matrix("w").get(0).tolist() == [1, 2]
    with pytest.raises(gradbus.Error, match="this cluster has 2 shards, not 3"):
        gradbus.local(3, data_dir=folder)
    shutil.rmtree(folder / "shard-1")
    with pytest.raises(gradbus.DataLost, match="shard 1 came back without its data"):
        gradbus.local(data_dir=folder)


def test_a_local_cluster_loads_plugins():
    with gradbus.local(1) as plain, gradbus.local(1, plugins=[BUILD / "examples/plugin.so"]) as ps:
        assert set(ps.functions()) > set(plain.functions())


def test_local_says_what_is_missing(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(gradbus.NotFound, match="gradbus-merger is not on PATH"):
        gradbus.local()


def test_a_local_cluster_ignores_settings_for_another(monkeypatch, tmp_path):
    monkeypatch.setenv("GRADBUS_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("GRADBUS_SYNC", "always")
    with gradbus.local(shards=1) as ps:
        assert "storage" not in ps.status()
    assert not list(tmp_path.iterdir())


def test_the_manuals_examples_print_what_they_say():
    code = program_in("docs/reference/python.md")
    assert run_python(code).stdout.splitlines() == promised_by(code)
