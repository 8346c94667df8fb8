"""Training node vectors with LINE."""

import gzip
import json

import numpy as np
import pytest
from gensim.models import KeyedVectors
from graphs import group_purity, planted_edges, unit, write_edges
from harness import Cluster, run_gradbus, wait_for
from safetensors.numpy import load_file

pytestmark = pytest.mark.xdist_group("line")
ORDERS = ["1", "2", "both"]
METHODS = ["rows", "columns"]


@pytest.fixture(scope="module")
def working(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), shards=2, workers=2) as cluster:
        yield cluster.start()


@pytest.fixture
def planted(tmp_path):
    return write_edges(tmp_path / "planted.txt", planted_edges())


def load(path):
    model = load_file(path)
    return model | {"words": model["words"].tobytes().decode().split("\n")[:-1]}


def train(cluster, edges, *flags):
    path = edges.with_suffix(".safetensors")
    cluster.cli("train", "line", edges, "-o", path, *flags)
    return load(path)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("method", METHODS)
def test_planted_groups_are_found(working, planted, order, method):
    flags = "--dim=33", "--edge-samples=200000", f"--method={method}"
    model = train(working, planted, "--order", order, *flags)
    assert model["vectors"].shape == (200, 33)
    assert group_purity(model["words"], model["vectors"]) > 0.9
    assert ("output_vectors" in model) == (order != "1")
    if order == "both":
        assert not model["first_order"][:, 16].any()
        halves = [unit(model["first_order"][:, :16]), unit(model["second_order"])]
        assert model["vectors"] == pytest.approx(np.hstack(halves), abs=1e-6)


def test_groups_are_found_in_a_graph_of_several_parts(working, tmp_path):
    edges = write_edges(tmp_path / "e.txt", planted_edges(nodes=2000))
    model = train(working, edges, "--order=both", "--dim=32")
    for half in "first_order", "second_order":
        assert group_purity(model["words"], model[half]) > 0.9


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_the_second_order_reaches_the_optimum_of_its_loss(working, tmp_path, directed, method):
    """Given room, u.v is the log of a pair's positive examples over its negative ones."""
    weights = np.exp(np.random.default_rng(1).uniform(0, 2.5, (6, 6)))
    edges = write_edges(tmp_path / "e.txt", [(*pair, w) for pair, w in np.ndenumerate(weights)])
    flags = ["--dim", 16, "--edge-samples", 80_000, "--method", method] + ["--directed"] * directed
    model = train(working, edges, *flags)
    rows = np.argsort(model["words"])
    dots = model["vectors"][rows] @ model["output_vectors"][rows].T

    positives = weights if directed else weights + weights.T
    noise = positives.sum(axis=0) ** 0.75
    others = positives.sum(axis=1, keepdims=True) - positives
    negatives = 5 * others * noise / noise.sum()
    assert dots == pytest.approx(np.log(positives / negatives), abs=0.3)


FOUR_NODES = ["a b 3", "b a 3", "a c 1", "c a 1", "c d 4", "d c 4"]
STAR = [f"hub {leaf}" for leaf in range(1000)]


@pytest.mark.parametrize(
    ("lines", "flags"),
    [
        *((FOUR_NODES, f"--order {order} --directed") for order in ORDERS),
        (STAR, "--order both"),
        (STAR, "--order both --method columns"),
        (STAR, "--order both --directed"),
        (["a a"], "--order both"),
        (["a b 1e30", "c d 1e-30", "e f 0"], "--order both"),
    ],
)
def test_lopsided_graphs_give_modest_vectors(working, tmp_path, lines, flags):
    edges = write_edges(tmp_path / "e.txt", map(str.split, lines))
    model = train(working, edges, "--dim", 16, "--edge-samples", 30_000, *flags.split())
    assert set(model.pop("words")) == {name for line in lines for name in line.split()[:2]}
    del model["counts"]
    assert all(np.abs(tensor).max() < 10 for tensor in model.values())


def test_divergence_stops_the_job_with_advice_and_no_model(working, tmp_path):
    edges = write_edges(tmp_path / "e.txt", planted_edges(nodes=20_000, degree=3))
    flags = ["-o", tmp_path / "m.bin", "--lr", 50, "--edge-samples", 100_000]
    done = working.cli("train", "line", edges, *flags, check=False)
    assert done.returncode == 1 and "diverged" in done.stderr and "--lr" in done.stderr
    assert not (tmp_path / "m.bin").exists()


def test_a_little_of_a_sorted_list_is_a_fair_sample(working, tmp_path):
    """Each source has 100 edges in a row, so 5% of the list misses only 0.6% of them."""
    edges = write_edges(tmp_path / "e.txt", [(i // 100, f"t{i % 100}") for i in range(150_001)])
    flags = ["--directed", "--dim", 4, "--order", 1]
    before, after = (train(working, edges, *flags, "--edge-samples", n) for n in (1, 7500))
    sources = [not word.startswith("t") for word in after["words"]]
    moved = (before["vectors"] != after["vectors"]).any(axis=1)
    assert moved[sources].mean() > 0.98
    assert after["counts"].sum() == 2 * 150_001


def test_one_worker_repeats_its_model_from_a_pipe_or_gzip(planted, tmp_path):
    (tmp_path / "e.gz").write_bytes(gzip.compress(planted.read_bytes()))
    flags = ["-o", tmp_path / "m.txt", "--workers", 1, "--shards", 1, "--epochs", 3, "--json"]
    models = []
    for source, seed in [("-", 5), (tmp_path / "e.gz", 5), (planted, 6)]:
        command = ["train", "line", source, "--seed", seed, *flags]
        done = run_gradbus(*command, input=planted.read_text())
        assert json.loads(done.stdout)["nodes"] == 200
        assert "drawing 12000 samples" in done.stderr
        models.append(KeyedVectors.load_word2vec_format(tmp_path / "m.txt").vectors)
    assert (models[0] == models[1]).all() and not np.allclose(models[0], models[2])


@pytest.mark.parametrize("order", ["1", "both"])
def test_a_kept_model_has_the_neighbours_of_its_file(working, planted, tmp_path, order):
    name, model = f"nodes-{order}", tmp_path / "m.bin"
    flags = ["--order", order, "--epochs", 5, "--name", name, "--keep", "--detach"]
    job = working.cli("train", "line", planted, *flags).stdout.strip()
    working.cli("attach", job, "-o", model)
    expected = KeyedVectors.load_word2vec_format(model, binary=True).most_similar("7", topn=5)
    for done in (
        working.cli("similar", name, 7, "--top", 5, "--json"),
        run_gradbus("similar", model, 7, "--top", 5, "--json"),
    ):
        found = {each["word"]: each["score"] for each in json.loads(done.stdout)["neighbours"]}
        assert list(found.values()) == pytest.approx([score for _, score in expected], abs=1e-5)


@pytest.mark.parametrize("flags", [[], ["--merge-limit=5"]])
def test_workers_leave_a_kept_matrix_and_nothing_else(new_cluster, planted, tmp_path, flags):
    cluster = new_cluster(shards=2, workers=1).start()
    flags = ["--order=both", "--dim=35", "--epochs=5", "--max-workers=1", *flags]
    alone = train(cluster, planted, *flags)
    job = int(
        cluster.cli("train", "line", planted, *flags, "--name=n", "--keep", "--detach").stdout
    )
    wait_for(lambda: cluster.call("job", job=job)["state"] == "done", "the job to end")
    reason = "merge_limit" if "--merge-limit=5" in flags else "all_tasks_done"
    assert cluster.call("job", job=job)["reason"] == reason
    kept = cluster.call("get", name="n", rows=list(range(600)))["values"]
    blocks = [alone[name] for name in ("first_order", "second_order", "output_vectors")]
    assert np.array_equal(np.float32(kept), np.ravel(blocks))
    cluster.cli("attach", job, "-o", tmp_path / "m.bin")
    assert cluster.names() == ["n"]


def test_a_job_survives_the_killing_of_a_shard(new_cluster, planted, tmp_path):
    cluster = new_cluster(shards=2, workers=2, durable=True).start()
    flags = ["--dim", 32, "--edge-samples", 200_000, "--detach"]
    job = int(cluster.cli("train", "line", planted, *flags).stdout)
    wait_for(lambda: cluster.call("job", job=job)["tasks_done"], "the job to make progress")
    cluster.shards[1].kill()
    cluster.shards[1].start()
    cluster.cli("attach", job, "-o", tmp_path / "m.safetensors")
    model = load(tmp_path / "m.safetensors")
    assert group_purity(model["words"], model["vectors"]) > 0.9
    assert group_purity(model["words"], model["vectors"][:, 16:]) > 0.75


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--order 3", "1, 2 or both"),
        ("--order both --dim 1", "at least 2"),
        ("--epochs 1 --edge-samples 1", "not both"),
        ("--method diagonal", "rows or columns"),
        ("--header maybe", "yes or no"),
    ],
)
def test_wrong_usage_is_named(planted, tmp_path, flags, complaint):
    done = run_gradbus(
        "train", "line", planted, "-o", tmp_path / "m.bin", *flags.split(), check=False
    )
    assert done.returncode == 2 and complaint in done.stderr
