"""Checkpoints, restores, exports and imports that are under way when the cluster is resharded."""

import numpy as np
import pytest
from meddler import meddling

import gradbus

KEYS = np.arange(3000)
ROWS = np.column_stack([KEYS, -KEYS]).astype(np.float32)


@pytest.fixture
def scene(new_cluster):
    cluster = new_cluster(shards=2)
    with meddling(cluster) as meddler, gradbus.connect(cluster.endpoint) as ps:
        ps.create_table("table", 2).set(KEYS, ROWS)
        ps.create_matrix("dense", 2, len(KEYS)).set([0, 1], ROWS.T)
        ps.create_matrix("sparse", 2, sparse=True).set([0, 1], ROWS.T, KEYS)
        yield cluster, meddler, ps


def check(ps, name):
    if name == "table":
        assert len(ps.table(name)) == len(KEYS) and (ps.table(name).pull(KEYS) == ROWS).all()
    else:
        assert (ps.matrix(name).get([0, 1], KEYS) == ROWS.T).all()


@pytest.mark.parametrize(
    ("saving", "counts", "loading"),
    [("hold_writes", (3, 1), "load_rows"), ("read_view", (1, 3), "set_keys")],
)
def test_a_checkpoint_and_its_restore(scene, tmp_path, saving, counts, loading):
    cluster, meddler, ps = scene
    with meddler.resharding(counts[0], at=saving):
        cluster.cli("checkpoint", tmp_path / "saved")
    with meddler.resharding(counts[1], at=loading):
        cluster.cli("restore", tmp_path / "saved", "--replace")
    for name in "table", "dense", "sparse":
        check(ps, name)


@pytest.mark.parametrize(
    ("name", "saving", "counts", "loading"),
    [
        ("table", "hold_writes", (1, 3), "set_keys"),
        ("dense", "hold_writes", (3, 1), "set"),
        ("sparse", "read_export", (1, 2), "set"),
    ],
)
def test_an_export_and_its_import(scene, tmp_path, name, saving, counts, loading):
    cluster, meddler, ps = scene
    path = tmp_path / "saved.safetensors"
    with meddler.resharding(counts[0], at=saving):
        cluster.cli("export", name, "-o", path)
    ps.drop(name)
    with meddler.resharding(counts[1], at=loading):
        cluster.cli("import", name, path)
    check(ps, name)
