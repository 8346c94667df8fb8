"""gradbus checkpoint and restore, over real processes."""

import json
import resource
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgpack
import numpy as np
import psutil
import pytest
from harness import BIN, PATIENCE, Cluster, Script, is_running, wait_for
from proxy import Proxy
from table_model import EDGE_KEYS

import gradbus

DTYPES = ["float32", "float64", "int32", "int64"]
FAR_ROW = 2**62
ROW_NAMES = b"one\ntwo\n"
ERRORS = [9, 7, 5, 3, 6, 6, 6, 6]  # the windows' means are 8, 4, 6 and 6


def random_bits(rng, dtype, *shape):
    """Any bit patterns, so NaNs with payloads too. The first few are the most fragile ones."""
    values = np.frombuffer(rng.bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype).copy()
    if values.dtype.kind == "f":
        values[:4] = -0.0, np.nan, -np.inf, np.inf
        values.view(f"u{values.itemsize}")[3] += 1  # a signalling NaN
    else:
        values[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return values.reshape(shape)


def merge(model, step):
    rng = np.random.default_rng(step)
    updates, momentum = ([rng.normal(size=(2, 3)), rng.normal(size=4)] for _ in range(2))
    state = model.merge(ERRORS[step], updates, momentum)
    arrays = [array.tobytes() for array in state.weights + state.momentum]
    return state.converged, state.merges, state.reason, state.window_mean, arrays


def new_model(ps, name):
    return ps.create_model(name, [np.ones((2, 3)), np.zeros(4)], workers=2, window=2, patience=2)


def populate(cluster):
    """Returns the bytes that some cells must have, whatever the cluster says."""
    rng = np.random.default_rng(4)
    written = {}
    with gradbus.connect(cluster.endpoint) as ps:
        for dtype in DTYPES:
            dense = written[f"dense {dtype}"] = random_bits(rng, dtype, 5, 7)
            ps.create_matrix(f"dense {dtype}", 5, 7, dtype).set(range(5), dense)
            sparse = ps.create_matrix(f"sparse {dtype}", FAR_ROW + 1, dtype=dtype, sparse=True)
            sparse.psf("full_fill", 3)
            sparse.psf("fill", 1, -0.0 if dtype.startswith("float") else 0)
            sparse.psf("fill", 2, 8)
            values = written[f"sparse {dtype}"] = random_bits(rng, dtype, 2, 5)
            sparse.set([2, FAR_ROW], values, cols=EDGE_KEYS)
        # Each of these takes several pieces on a shard.
        for name, shape in ("wide", (2, 900_001)), ("tall", (140_000, 6)):
            written[name] = random_bits(rng, "int64", *shape)
            ps.create_matrix(name, *shape, "int64").set(range(shape[0]), written[name])
        long = ps.create_matrix("long", 2, 10**6, sparse=True)
        long.set(0, rng.normal(size=250_000), cols=np.arange(250_000) * 4)
        many = ps.create_matrix("many", 70_000, dtype="int32", sparse=True)
        many.set(range(70_000), np.arange(70_000).reshape(-1, 1), cols=[7])
        ps.create_matrix("zeros", 1000, 3000)
        model = new_model(ps, "net")
        for step in range(7):
            merge(model, step)
    header = {"v": 1, "op": "create_matrix", "name": "vectors", "rows": 2, "cols": 50, "block": 16}
    header |= {"settings": {"window": 5}, "row_names": {"dtype": "uint8", "frame": 1}}
    with Script(cluster.endpoint) as script:
        assert "error" not in script.exchange(msgpack.packb(header), ROW_NAMES)
    return {name: values.tobytes() for name, values in written.items()}


def contents(cluster):
    """All that can be read of each object, but for where it lies."""
    found = {}
    with gradbus.connect(cluster.endpoint) as ps:
        for name in ps.objects():
            facts = found[name] = cluster.call("lookup", name=name, contents=True)
            del facts["object"]
            if facts.pop("map", None) is None:
                continue
            matrix = ps.matrix(name)
            if not facts["sparse"]:
                facts["values"] = matrix.get().tobytes()
                continue
            rows = [row for row in (0, 1, 2, 3, FAR_ROW) if row < facts["rows"]]
            entries = [matrix.entries(row) for row in rows]
            facts["rows read"] = [(c.tobytes(), v.tobytes(), repr(d)) for c, v, d in entries]
            if name == "many":
                facts["values"] = matrix.get(range(facts["rows"]), cols=[7, 8]).tobytes()
            elif "cols" not in facts:
                facts["values"] = matrix.get([2, FAR_ROW], cols=EDGE_KEYS).tobytes()
    return found


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def wait_until_tidy(cluster):
    for service in cluster.services:
        with Script(service.endpoint) as call:
            wait_for(lambda: call("status")["views"] == 0, "the views to be closed")
        process = psutil.Process(service.process.pid)
        wait_for(lambda process=process: not process.children(), "the children to be reaped")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Three shards with some of everything, and their checkpoint."""
    with Cluster(tmp_path_factory.mktemp("source"), shards=3) as cluster:
        cluster.written = populate(cluster.start())
        cluster.saved = cluster.folder / "new" / "saved"
        cluster.result = json.loads(cluster.cli("checkpoint", cluster.saved, "--json").stdout)
        cluster.contents = contents(cluster)
        yield cluster


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("untouched"), shards=1) as cluster:
        yield cluster.start()


class Gated:
    """A durable cluster whose requests to shard 1 can be held back, from the second of a kind."""

    def __init__(self, cluster, stack):
        self.cluster, self.stack = cluster, stack
        self.op, self.passed = None, 0
        self.reached, self.opened = threading.Event(), threading.Event()
        self.proxy = Proxy(cluster.shards[1].endpoint, 1, self._hold)
        stack.callback(self.proxy.close)
        stack.callback(self.opened.set)
        cluster.shards[1].flags["advertise"] = self.proxy.endpoint
        cluster.start()

    def _hold(self, header):
        self.passed += header["op"] == self.op
        if header["op"] == self.op and self.passed > 1:
            self.reached.set()
            self.opened.wait(PATIENCE)
        return header

    def run_until(self, op, *args):
        """Starts the command line, and returns it once it is held at the gate."""
        self.op = op
        command = [BIN / "gradbus", *map(str, args), "--merger", self.cluster.endpoint]
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        assert self.reached.wait(PATIENCE)
        return process

    def let_finish(self, process):
        self.opened.set()
        return process.communicate(timeout=PATIENCE)[1]


@pytest.fixture
def gated(new_cluster):
    with ExitStack() as stack:
        yield Gated(new_cluster(shards=2, durable=True), stack)


def add_bulk(cluster):
    """More than the pipes and the first pieces hold."""
    cluster.call("create_matrix", name="bulk", rows=2, cols=1_000_000)
    cluster.call("psf", name="bulk", function="random")


@pytest.mark.parametrize("shards", [2, 5])
def test_restores_on_another_number_of_shards(source, new_cluster, shards):
    target = new_cluster(shards=shards, durable=shards == 2).start()
    assert json.loads(target.cli("restore", source.saved, "--json").stdout) == source.result
    if shards == 2:
        for service in target.services:
            service.kill()
        target.start()
    restored = contents(target)
    assert [name for name in restored if restored[name] != source.contents.get(name)] == []
    assert list(restored) == list(source.contents)
    assert [name for name, bits in source.written.items() if restored[name]["values"] != bits] == []
    assert bytes(restored["vectors"]["row_names"]) == ROW_NAMES
    assert restored["sparse float32"]["rows read"][1][2] == "-0.0"
    bounds = target.call("lookup", name="vectors")["map"]["bounds"]
    assert bounds == {2: [0, 32, 50], 5: [0, 16, 32, 50]}[shards]

    # It stopped in the middle of a window, with one worse window behind it.
    with gradbus.connect(target.endpoint) as ps:
        twin = new_model(ps, "twin")
        trace = [merge(twin, step) for step in range(8)]
        assert merge(ps.model("net"), 7) == trace[7]
        assert [state[0] for state in trace] == [False] * 7 + [True]


def test_result_names_what_was_saved(source):
    saved = {path.name: path.stat().st_size for path in source.saved.iterdir()}
    assert set(saved) == {"catalog", "shard-0", "shard-1", "shard-2"}
    assert source.result == {
        "directory": str(source.saved),
        "bytes": sum(saved.values()),
        "objects": source.names(),
    }
    assert list(source.saved.parent.iterdir()) == [source.saved]
    wait_until_tidy(source)


def test_only_and_replace(source, cluster, tmp_path):
    said = source.cli("checkpoint", tmp_path, "--only", "net", "--only", "vectors", "--only", "net")
    assert said.stdout.startswith(f"saved 2 objects to {tmp_path.resolve()} ")
    assert "nothing named 'wide'" in cluster.refusal("restore", tmp_path, "--only", "wide")
    assert "nothing is named 'x'" in source.refusal("checkpoint", tmp_path / "x", "--only", "x")
    assert len(list(tmp_path.iterdir())) == 4

    cluster.call("create_model", name="vectors")
    assert "model named 'vectors'; use --replace" in cluster.refusal("restore", tmp_path)
    assert cluster.names() == ["vectors"]
    cluster.cli("restore", source.saved, "--only", "sparse int64")
    cluster.cli("restore", tmp_path, "--replace")
    assert contents(cluster) == {n: source.contents[n] for n in ("net", "sparse int64", "vectors")}


def test_an_empty_cluster_and_models_need_no_shard(new_cluster, tmp_path):
    cluster = new_cluster()
    cluster.merger.start()
    cluster.cli("checkpoint", tmp_path)
    assert cluster.cli("restore", tmp_path).stdout.startswith("restored 0 objects from ")
    cluster.call("create_model", name="huge", weights=[[3e38]])
    cluster.call("merge", name="huge", error=1, updates=[[3e38]])
    cluster.cli("checkpoint", tmp_path, "--replace")
    cluster.cli("restore", tmp_path, "--replace")
    assert cluster.call("lookup", name="huge", contents=True)["weights"] == [[np.inf]]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) * 2 // 3] ^= 1
    path.write_bytes(data)


FAULTS = {
    "missing": lambda path, other: path.unlink(),
    "truncated": lambda path, other: path.write_bytes(path.read_bytes()[:-48]),
    "damaged": lambda path, other: flip_a_bit(path),
    "misnamed": lambda path, other: shutil.copy(path.with_name("shard-0"), path),
    "foreign": lambda path, other: shutil.copy(other / path.name, path),
}


def test_a_folder_without_a_checkpoint_is_told_so(untouched, tmp_path):
    assert f"there is no checkpoint in {tmp_path}" in untouched.refusal("restore", tmp_path)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_file_is_refused_by_name_before_anything_changes(source, untouched, tmp_path, fault):
    only = ["--only", "dense int64", "--only", "sparse float32", "--only", "net"]
    source.cli("checkpoint", tmp_path / "other", *only)
    for name in ["shard-2"] if fault == "foreign" else ["shard-2", "catalog"]:
        source.cli("checkpoint", tmp_path / name, *only)
        FAULTS[fault](tmp_path / name / name, tmp_path / "other")
        before = untouched.call("events")["last"]
        assert f"{tmp_path / name / name}" in untouched.refusal("restore", tmp_path / name)
        assert untouched.call("events")["last"] == before


def test_what_is_there_is_never_damaged(source, tmp_path):
    for name in "saved", "mixed":
        source.cli("checkpoint", tmp_path / name, "--only", "vectors")
    (tmp_path / "mixed" / "notes").write_text("mine")
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "catalog").write_text("shoes, socks and other wares")
    (tmp_path / "file").write_text("mine")
    before = files(tmp_path)
    assert "use --replace" in source.refusal("checkpoint", tmp_path / "saved")
    for name, why in ("mixed", "'notes'"), ("shop", "not a checkpoint"), ("file", "Not a dir"):
        assert why in source.refusal("checkpoint", tmp_path / name, "--replace")

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    for name in "saved", "absent":
        said = source.refusal("checkpoint", tmp_path / name, "--replace", preexec_fn=fill_the_disk)
        assert "can't write" in said
    assert files(tmp_path) == before
    wait_until_tidy(source)

    (tmp_path / "link").symlink_to("saved")
    (tmp_path / "saved").chmod(0o700)
    source.cli("checkpoint", f"{tmp_path}/link/", "--replace", "--only", "net")
    assert sorted(path.name for path in (tmp_path / "saved").iterdir()) == ["catalog", "shard-0"]
    assert (tmp_path / "saved").stat().st_mode & 0o777 == 0o700
    assert not list(tmp_path.glob(".*"))


def test_is_one_moment_while_writes_go_on(gated, untouched, tmp_path):
    cluster = gated.cluster
    done = {"ordered": 0, "direct": 0}
    stop = threading.Event()

    def keep_writing(kind, step):
        with gradbus.connect(cluster.endpoint) as ps:
            while not stop.is_set():
                step(ps)
                done[kind] += 1

    def ordered(ps):
        ps.matrix("first").psf("add_s", 0, 0, 1)
        ps.matrix("second").psf("add_s", 0, 0, 1)
        ps.model("third").merge(1, [[1]])

    def wait_for_writes():
        goal = {kind: count + 3 for kind, count in done.items()}
        wait_for(lambda: all(done[kind] >= goal[kind] for kind in goal), "more writes")

    add_bulk(cluster)
    cluster.call("create_matrix", name="first", rows=1, cols=1_500_000, dtype="int32")
    cluster.call("create_matrix", name="second", rows=1, dtype="int64", sparse=True)
    cluster.call("set", name="second", rows=[0], cols=EDGE_KEYS, values=[0] * 5)
    cluster.call("create_model", name="third", weights=[[0]])
    cluster.call("create_matrix", name="direct", rows=1, cols=4, dtype="int64")
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        stack.callback(stop.set)
        steps = {"ordered": ordered, "direct": lambda ps: ps.matrix("direct").increment(0, [1] * 4)}
        writers = [pool.submit(keep_writing, *each) for each in steps.items()]
        wait_for_writes()
        before = dict(done)
        process = gated.run_until("read_view", "checkpoint", tmp_path)
        after = dict(done)
        wait_for_writes()
        assert (gated.let_finish(process), process.returncode) == ("", 0)
    for writer in writers:
        writer.result()

    untouched.cli("restore", tmp_path)
    with gradbus.connect(untouched.endpoint) as ps:
        (first,) = np.unique(ps.matrix("first").get())
        (second,) = np.unique(ps.matrix("second").get(0, cols=[*EDGE_KEYS, *range(10)]))
        third = ps.model("third").get()
        direct = ps.matrix("direct").get(0)
    assert first >= second >= third.merges == third.weights[0][0] >= first - 1
    assert before["ordered"] <= first <= after["ordered"] + 1
    assert before["direct"] <= direct.min() <= direct.max() <= after["direct"] + 1
    assert direct[0] == direct[1] and direct[2] == direct[3]


@pytest.mark.parametrize("victim", ["shard", "child"])
def test_starts_again_after_a_kill(gated, tmp_path, victim):
    cluster = gated.cluster
    add_bulk(cluster)
    process = gated.run_until("read_view", "checkpoint", tmp_path)
    shard = cluster.shards[1]
    if victim == "shard":
        shard.kill()
        shard.start()
    else:
        psutil.Process(shard.process.pid).children()[0].kill()
    assert "starting the checkpoint again: shard 1" in gated.let_finish(process)
    assert process.returncode == 0
    wait_until_tidy(cluster)
    before = contents(cluster)
    cluster.call("drop", name="bulk")
    cluster.cli("restore", tmp_path)
    assert contents(cluster) == before


def test_outlasts_a_restart_of_the_merger_and_lost_messages(gated, tmp_path):
    cluster = gated.cluster
    add_bulk(cluster)
    cluster.call("create_model", name="net", weights=[[1.5] * 500_000])
    process = gated.run_until("read_view", "checkpoint", tmp_path)
    cluster.merger.kill()
    cluster.merger.start()
    gated.proxy.loss = 0.25
    assert "starting the checkpoint again: the merger" in gated.let_finish(process)
    assert process.returncode == 0
    assert gated.proxy.faults
    gated.proxy.loss = 0
    before = contents(cluster)
    cluster.cli("restore", tmp_path, "--replace")
    assert contents(cluster) == before


ENDINGS = {"kill": -signal.SIGKILL, "interrupt": -signal.SIGINT, "shard gone": 1}


def end_early(gated, ending, op, *args):
    process = gated.run_until(op, *args, *(["--timeout", 2] if ending == "shard gone" else []))
    if ending == "shard gone":
        gated.cluster.shards[1].kill()
    else:
        process.send_signal(-ENDINGS[ending])
    # The cleanup process has the same stderr, so this waits for it too.
    said = process.communicate(timeout=PATIENCE)[1]
    gated.opened.set()
    assert process.returncode == ENDINGS[ending], said
    if ending == "shard gone":
        assert "shard 1" in said
        gated.cluster.shards[1].start()
        gated.cluster.wait_until_ready()


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_checkpoint_that_ends_early_leaves_the_old_one(gated, tmp_path, ending):
    gated.cluster.cli("checkpoint", tmp_path / "saved")
    before = files(tmp_path)
    add_bulk(gated.cluster)
    end_early(gated, ending, "read_view", "checkpoint", tmp_path / "saved", "--replace")
    assert files(tmp_path) == before
    wait_until_tidy(gated.cluster)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_restore_that_ends_early_changes_nothing(source, gated, ending):
    cluster = gated.cluster
    cluster.call("create_model", name="net", weights=[[7]])
    before = contents(cluster)
    end_early(gated, ending, "load_rows", "restore", source.saved, "--replace")
    assert contents(cluster) == before
    for shard in cluster.shards:
        with Script(shard.endpoint) as call:
            wait_for(lambda: not call("status")["slices"], "the slices to be dropped")


def test_a_name_taken_during_a_restore_stops_all_of_it(source, gated):
    process = gated.run_until("load_rows", "restore", source.saved)
    gated.cluster.call("create_model", name="zeros")
    assert "already a model named 'zeros'" in gated.let_finish(process)
    assert (process.returncode, gated.cluster.names()) == (1, ["zeros"])


def test_views_are_limited_and_end_with_their_service(new_cluster, tmp_path):
    cluster = new_cluster(durable=True).start()
    add_bulk(cluster)
    for view in range(1, 5):
        cluster.call("checkpoint", view=view)
    assert "limit of 4 checkpoints" in cluster.refusal("checkpoint", tmp_path)
    children = [psutil.Process(shard.process.pid).children() for shard in cluster.shards]
    assert [len(each) for each in children] == [4, 4]

    assert cluster.shards[0].stop() == 0
    cluster.shards[1].kill()
    cluster.merger.kill()
    wait_for(lambda: not any(map(is_running, children[0] + children[1])), "the children to end")
    wait_until_tidy(cluster.start())
