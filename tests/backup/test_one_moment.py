"""Exports and checkpoints among writes hold only rows that have existed."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import clients
import numpy as np
import psutil
import pytest
from harness import BIN, PATIENCE, Cluster, Refused, Script, persist, run_gradbus, wait_for
from proxy import Proxy
from safetensors.numpy import load_file

import gradbus

KEYS = np.arange(3000, dtype=np.uint64)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("shared"), shards=3) as cluster:
        yield cluster.start()


@contextmanager
def writing(cluster, *writers):
    """Each writer takes a client and returns a step. Yields a wait for more steps of all."""
    stop, done = threading.Event(), [0] * len(writers)

    def keep_writing(index):
        with gradbus.connect(cluster.endpoint) as ps:
            step = writers[index](ps)
            while not stop.is_set():
                step()
                done[index] += 1

    def wait_for_steps():
        goals = [count + 2 for count in done]
        wait_for(lambda: all(map(int.__ge__, done, goals)), "more writes")

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(keep_writing, index) for index in range(len(writers))]
        try:
            yield wait_for_steps
        finally:
            stop.set()
            for each in running:
                each.result()


def make(cluster, kind, name):
    """An object of zeros, and writers that each add 1 to all of it."""
    if kind == "table":
        cluster.call("create_table", name=name, dim=2, optimizer="sgd", lr=1, init="zeros")
        push = {"keys": KEYS.tolist(), "gradients": [-1] * (2 * len(KEYS))}
        cluster.call("push", name=name, **push)
        down = -np.ones((len(KEYS), 2), np.float32)
        return {
            "direct": lambda ps: partial(ps.table(name).push, KEYS, down),
            "relayed": lambda ps: lambda: cluster.call("push", name=name, **push),
        }
    sparse = kind == "sparse"
    cols = 3_000_000 if kind == "wide" else len(KEYS)
    cluster.call("create_matrix", name=name, rows=1, cols=cols, sparse=sparse, dtype="int32")
    ones, where = np.ones(cols, np.int32), {"cols": KEYS} if sparse else {}
    with gradbus.connect(cluster.endpoint) as ps:
        ps.matrix(name).increment(0, ones, **where)
    return {
        "direct": lambda ps: partial(ps.matrix(name).increment, 0, ones, **where),
        "relayed": lambda ps: partial(ps.matrix(name).psf, "add_s", 0, 0, 1),
    }


def exported(cluster, name, folder):
    cluster.cli("export", name, "-o", folder / "out.safetensors")
    return load_file(folder / "out.safetensors")["values"]


def checkpointed(cluster, name, folder):
    cluster.cli("checkpoint", folder / "saved", "--replace", "--only", name)
    with Cluster(folder / "other", shards=1) as other:
        other.start().cli("restore", folder / "saved")
        return exported(other, name, folder)


@pytest.mark.parametrize("kind", ["dense", "wide", "sparse", "table"])
@pytest.mark.parametrize(
    ("way", "copy"), [("relayed", exported), ("direct", exported), ("direct", checkpointed)]
)
def test_every_cell_has_had_the_same_writes(shared, tmp_path, kind, way, copy):
    name = f"{kind} {way} {copy.__name__}"
    writer = make(shared, kind, name)[way]
    seen = []
    with writing(shared, writer, writer) as wait_for_steps:
        for _ in range(6 if copy is exported else 3):
            wait_for_steps()
            (value,) = np.unique(copy(shared, name, tmp_path))
            seen.append(value)
    assert seen == sorted(set(seen))


@pytest.mark.parametrize("kind", ["dense", "wide", "table"])
def test_pipelined_calls_of_the_c_client_are_whole(shared, tmp_path, kind):
    name, table = f"c_{kind}", kind == "table"
    cols = range(1_500_000 if kind == "wide" else len(KEYS))
    if table:
        make(shared, kind, name)
    else:
        shared.call("create_matrix", name=name, rows=1, cols=len(cols), dtype="float64")
    with closing(clients.C(shared.endpoint, PATIENCE)) as client:
        client.open(name, table)

        def step():
            for _ in range(3 if kind == "wide" else 50):
                client.start("push" if table else "increment", name, cols, 1)
            client.wait()

        with writing(shared, lambda ps: step) as wait_for_steps:
            wait_for_steps()
            for _ in range(6):
                assert len(np.unique(exported(shared, name, tmp_path))) == 1


def test_pipelined_calls_of_threads_that_share_a_client_are_whole(shared, tmp_path):
    shared.call("create_matrix", name="threads", rows=2, cols=300, dtype="int32")
    with gradbus.connect(shared.endpoint) as one:
        matrix = one.matrix("threads")

        def step(row):
            for future in [matrix.increment_async(row, np.ones(300, np.int32)) for _ in range(50)]:
                future.result()

        writers = [lambda ps, row=row: partial(step, row) for row in (0, 0, 1)]
        with writing(shared, *writers) as wait_for_steps:
            wait_for_steps()
            for _ in range(8):
                values = exported(shared, "threads", tmp_path)
                assert (values == values[:, :1]).all()


def test_writes_to_one_shard_each_are_there_in_order(shared, tmp_path):
    shared.call("create_matrix", name="turns", rows=1, cols=3, dtype="int64")

    def writer(ps):
        matrix = ps.matrix("turns")
        return lambda: [matrix.increment(0, [1], cols=[col]) for col in (2, 1, 0)]

    with writing(shared, writer) as wait_for_steps:
        for _ in range(8):
            wait_for_steps()
            ((last, middle, first),) = exported(shared, "turns", tmp_path)
            assert first >= middle >= last >= first - 1


def start_export(cluster, name, path):
    command = [BIN / "gradbus", "export", name, "-o", path, "--merger", cluster.endpoint]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def send_part(cluster, matrix, shard, mark):
    with Script(cluster.shards[shard].endpoint) as call:
        persist(call, "increment", object=matrix, rows=[0], cols=[shard], values=[1], mark=mark)


@pytest.mark.parametrize(
    "marks",
    [[[0, 1, 1, 1]] * 3, [[1, 1], [1, 1, 1], [0, 1, 1, 1]]],
    ids=["one piece", "three pieces"],
)
def test_an_export_waits_for_the_rest_of_a_call(cluster, tmp_path, marks):
    matrix = cluster.call("create_matrix", name="w", rows=1, cols=3)["object"]
    send_part(cluster, matrix, 0, [9, 1, *marks[0]])
    with start_export(cluster, "w", tmp_path / "w.npy") as export:
        with Script(cluster.shards[0].endpoint) as call:

            def is_held():
                try:
                    call(
                        "increment",
                        object=matrix,
                        rows=[0],
                        cols=[0],
                        values=[0],
                        mark=[8, 1, 0, 1],
                    )
                except Refused as refusal:
                    return refusal.retry
                return False

            wait_for(is_held, "the export to hold writes")
            wait_for(lambda: not is_held(), "other writers to go on meanwhile")
        for shard in 1, 2:
            send_part(cluster, matrix, shard, [9, 1, *marks[shard]])
        assert export.wait(PATIENCE) == 0
    assert np.load(tmp_path / "w.npy").tolist() == [[1, 1, 1]]


def test_a_call_whose_client_has_died_is_taken_as_it_is(cluster, tmp_path):
    matrix = cluster.call("create_matrix", name="w", rows=1, cols=3)["object"]
    send_part(cluster, matrix, 0, [9, 1, 0, 1, 1, 1])
    assert exported(cluster, "w", tmp_path).tolist() == [[1, 0, 0]]


def test_a_restarted_shard_still_knows_the_calls_that_it_has_had(new_cluster):
    """Or an export would wait for them. A kill leaves the journal, and a stop a snapshot."""
    cluster = new_cluster(shards=1, durable=True, sync="never").start()
    (shard,) = cluster.shards
    matrix = cluster.call("create_matrix", name="w", rows=1, cols=1)["object"]
    for number, end in enumerate([shard.kill, shard.stop], 1):
        send_part(cluster, matrix, 0, [9, number, 0, 1])
        end()
        shard.start()
        with Script(shard.endpoint) as call:
            *part, age_ms = persist(call, "hold_writes", view=1)["heard"]
            call("release_writes", view=1)
        assert part == [9, 0, number, 1, 0]
        assert age_ms >= 60_000  # so nothing waits for its parts on other shards


def test_a_read_only_key_exports_and_leaves_nothing_behind(new_cluster, tmp_path):
    run_gradbus("keygen", tmp_path / "keys")
    run_gradbus("keygen", tmp_path / "keys", "reader", "--read-only")
    cluster = new_cluster(keys=tmp_path / "keys", durable=True).start()
    cluster.call("create_matrix", name="w", rows=1, cols=2)
    cluster.call("set", name="w", rows=[0], values=[3, 4])
    cluster.key = tmp_path / "keys" / "reader.key"
    assert exported(cluster, "w", tmp_path).tolist() == [[3, 4]]
    with Script(cluster.shards[0].endpoint, cluster.key) as call:
        assert call("status")["exports"] == 0


def test_more_exports_than_views_take_turns(shared, tmp_path):
    shared.call("create_matrix", name="popular", rows=3, cols=500_000)
    shared.call("psf", name="popular", function="random")
    with ExitStack() as stack:
        paths = [tmp_path / f"{index}.npy" for index in range(7)]
        exports = [stack.enter_context(start_export(shared, "popular", path)) for path in paths]
        assert [export.wait(PATIENCE) for export in exports] == [0] * 7
    with gradbus.connect(shared.endpoint) as ps:
        assert all(np.array_equal(np.load(path), ps.matrix("popular").get()) for path in paths)


@pytest.mark.parametrize("victim", ["view", "command"])
def test_a_kill_in_the_middle_of_an_export(new_cluster, tmp_path, victim):
    reached, opened = threading.Event(), threading.Event()

    def hold(header):
        if header["op"] == "read_export" and header["piece"] == 2 and not reached.is_set():
            reached.set()
            opened.wait(PATIENCE)
        return header

    cluster = new_cluster(shards=1)
    shard = cluster.shards[0]
    proxy = Proxy(shard.endpoint, 1, hold)
    shard.flags["advertise"] = proxy.endpoint
    cluster.start().call("create_matrix", name="w", rows=2, cols=1_000_000)
    cluster.call("psf", name="w", function="random")
    with start_export(cluster, "w", tmp_path / "w.npy") as export:
        assert reached.wait(PATIENCE)
        (export if victim == "command" else psutil.Process(shard.process.pid).children()[0]).kill()
        opened.set()
        said = export.communicate(timeout=PATIENCE)[1]
    with Script(shard.endpoint) as call:
        assert call("status")["exports"] == 0
    if victim == "view":
        assert "starting the export again" in said
        with gradbus.connect(cluster.endpoint) as ps:
            assert np.array_equal(np.load(tmp_path / "w.npy"), ps.matrix("w").get())
    else:
        assert not list(tmp_path.iterdir())
    proxy.close()
