"""A shard's copies hold the same bits, whatever their CPUs, and notice when they don't."""

import itertools
import re
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
from etcd_server import Etcd
from harness import BUILD, wait_for
from merger_copies import EtcdCluster
from replicated import ReplicatedCluster
from resharding import Workload

import gradbus

heavy = pytest.mark.heavy
PLUGINS = BUILD / "tests/support"
DIFFERS = "differs from the primary"
OPTIMIZERS = ["sgd", "adagrad", "rowwise_adagrad", "rmsprop", "adadelta", "adam", "ftrl"]


@pytest.fixture
def pair(tmp_path):
    """One shard with two copies, not yet started."""
    with ExitStack() as stack:
        yield stack.enter_context(ReplicatedCluster(tmp_path, 1))


def fail_over(cluster):
    primary, _ = cluster.wait_until_in_sync(0)
    assert primary.stop() == 0
    cluster.wait_until_in_sync(0)


def train_tables(tables, random):
    for table in tables:
        keys = random.integers(0, 3000, 700)
        table.push(keys, random.normal(size=(len(keys), table.dim)))


def train_embeddings(matrix, random):
    def factors(count):
        return random.normal(size=count).astype(np.float32) / 10

    pairs = np.array([3, 4, *random.choice(20, 7, replace=False)], np.uint32)
    matrix.psf("embed_adjust", pairs, factors(12), factors(7))
    means = np.array([3, 3, *random.choice(20, 6, replace=False)], np.uint32)
    matrix.psf(
        "cbow_adjust", means, np.array([0, 1 + 65536, 0], np.uint32), 2, factors(3), factors(6)
    )


def test_copies_with_other_kernels_agree_bit_for_bit(pair):
    pair.copies[0][0].env["GRADBUS_KERNELS"] = "portable"
    random = np.random.default_rng(17)
    with gradbus.connect(pair.start().endpoint) as client:
        limits = [{}, {"max_keys": 900}, {"max_age": 3, "admit_after": 2, "max_candidates": 64}]
        tables = [
            client.create_table(rule, dim=dim, optimizer=rule, lr=0.1, l2=0.01, **limits[k % 3])
            for k, (rule, dim) in enumerate(zip(OPTIMIZERS, [1, 7, 37, 16, 21, 45, 3], strict=True))
        ]
        vectors = client.create_matrix("vectors", 20, 150)
        vectors.psf("embed_init", 20)
        wide = client.create_matrix("wide", 4, 77, dtype="float64")
        for turn in range(8):
            if turn == 4:  # what a snapshot leaves out, such as the queue of evictions, is no help
                follower = pair.wait_until_in_sync(0)[1]
                assert follower.stop() == 0
                follower.start()
                pair.wait_until_in_sync(0)
            train_tables(tables, random)
            train_embeddings(vectors, random)
            wide.psf("random_normal", 0, 0, 1)
            wide.psf("exp", 0, 1)
            wide.psf("axpy", 1, 2, 0.3)
            wide.psf("mul", 1, 2, 3)

        def contents():
            pages = [part.tobytes() for table in tables for page in table.scan() for part in page]
            return [*pages, vectors.get().tobytes(), wide.get().tobytes()]

        before = contents()
        fail_over(pair)
        assert contents() == before
    assert not any(DIFFERS in copy.log for copy in pair.shards)


@pytest.mark.parametrize("sparse", [False, pytest.param(True, marks=heavy)])
def test_a_plugin_that_is_not_deterministic(pair, sparse):
    for copy in pair.shards:
        copy.flags["plugin"] = PLUGINS / "fickle_plugin.so"
    primary, follower = pair.start().wait_until_in_sync(0)
    with gradbus.connect(pair.endpoint) as client:
        matrix = client.create_matrix("m", 1, 2, dtype="float64", sparse=sparse)
        matrix.psf("add_pid", 0)
        assert re.search(f"{DIFFERS}.*'m' after the function 'add_pid'", follower.log)
        expected = [[primary.process.pid] * 2]
        wait_for(lambda: "taking a snapshot" in follower.log.split(DIFFERS)[1], "a snapshot")
        fail_over(pair)
        assert matrix.get([0], [0, 1]).tolist() == expected


def damage_memory(process, old, new):
    """As a faulty memory chip would."""
    with open(f"/proc/{process.pid}/mem", "r+b", buffering=0) as memory:
        for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
            span, access, *_ = line.split()
            start, end = (int(address, 16) for address in span.split("-"))
            if access != "rw-p" or end - start > 1 << 28:
                continue
            with suppress(OSError):  # the process runs on, and may have unmapped it since
                memory.seek(start)
                for found in re.finditer(re.escape(old), memory.read(end - start)):
                    memory.seek(start + found.start())
                    memory.write(new)


@pytest.mark.parametrize(
    "kind", [pytest.param("dense", marks=heavy), pytest.param("sparse", marks=heavy), "table"]
)
def test_damage_anywhere_is_found_and_mended(pair, kind):
    _, follower = pair.start().wait_until_in_sync(0)
    places = np.arange(300_000 if kind == "dense" else 100_000)  # more than one piece
    values = np.zeros(len(places), np.float32)
    values[-2:] = [1234.5678, 8765.4321]
    with gradbus.connect(pair.endpoint) as client:
        other = client.create_matrix("other", 1, 1)
        if kind == "table":
            table = client.create_table("hit", dim=1, optimizer="sgd")
            table.set(places, values[:, None])
        else:
            matrix = client.create_matrix("hit", 1, len(places), sparse=kind == "sparse")
            matrix.set([0], [values], places)
        looks = itertools.count()

        def is_found():
            if next(looks) % 100 == 0:  # at first it may have yet to apply the large change
                damage_memory(follower.process, values[-2:].tobytes(), bytes(8))
            other.increment([0], [[1]])
            return re.search(f"{DIFFERS}.*a piece of 'hit'", follower.log)

        wait_for(is_found, "the damage to be found")
        wait_for(lambda: "taking a snapshot" in follower.log.split(DIFFERS)[1], "a snapshot")
        fail_over(pair)
        read = table.pull(places[-2:]) if kind == "table" else matrix.get([0], places[-2:])
        assert read.ravel().tolist() == values[-2:].tolist()


@heavy
def test_copies_with_other_plugins_say_so(pair):
    for copy in pair.shards:
        copy.flags["plugin"] = PLUGINS / "fragile_plugin_1.so"
    _, follower = pair.start().wait_until_in_sync(0)
    assert follower.stop() == 0
    follower.start(plugin=PLUGINS / "fragile_plugin_2.so")
    pair.wait_until_in_sync(0)
    with gradbus.connect(pair.endpoint) as client:
        matrix = client.create_matrix("m", 1, 1, dtype="int32")
        said = r"other plugins than the primary.*\[bump version 2.*primary \[bump version 1"
        wait_for(lambda: re.search(said, follower.log), "the error")
        matrix.psf("bump", 0)
        assert follower.wait() == 1
        assert "version 1 of 'bump', and this shard has version 2" in follower.log
        assert matrix.get().tolist() == [[1]]


@heavy
def test_copies_stay_alike_through_resharding(tmp_path):
    with ReplicatedCluster(tmp_path, shards=2) as cluster:
        work = Workload(cluster.start())
        for count in 1, 2:
            with work.running():
                cluster.cli("reshard", count)
        work.check()
        follower = cluster.wait_until_in_sync(0)[1]
        # The last object is compared after all the others, so only it must be found to differ.
        work.session.change("create_matrix", name="last", rows=1, cols=4)
        work.session.change("set", name="last", rows=[0], values=[1234.5678, 8765.4321] * 2)
        damage_memory(follower.process, np.float32([1234.5678, 8765.4321]).tobytes(), bytes(8))
        wait_for(lambda: DIFFERS in follower.log, "the damage to be found")
        work.session.close()
        said = [
            line for copy in cluster.shards for line in copy.log.splitlines() if DIFFERS in line
        ]
        assert len(said) == 1 and "'last'" in said[0]


@heavy
def test_a_merger_whose_model_differs_is_mended(tmp_path):
    weights = np.float32([1234.5678, 8765.4321])
    with Etcd(tmp_path / "etcd") as etcd, EtcdCluster(tmp_path, etcd.merger_flags) as cluster:
        cluster.start().call("create_model", name="model", weights=[weights.tolist()])
        primary, follower = cluster.wait_until_mergers_in_sync()
        damage_memory(follower.process, weights.tobytes(), bytes(8))
        wait_for(lambda: re.search(f"(?s){DIFFERS}.*'model'.*has arrived", follower.log), "mending")
        cluster.wait_until_mergers_in_sync()
        assert primary.stop() == 0
        assert cluster.call("lookup", name="model", contents=True)["weights"] == [weights.tolist()]
