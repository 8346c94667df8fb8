"""Tables from Python, against a cluster that stays up."""

import copy
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
from harness import ROOT
from table_model import EDGE_KEYS

import gradbus
from gradbus import _layout, _table_calls

names = (f"table{number}" for number in itertools.count())


@pytest.fixture
def new(ps):
    def create(dim=2, optimizer="sgd", lr=1, init="zeros", **settings):
        return ps.create_table(next(names), dim, optimizer, lr, init=init, **settings)

    return create


@pytest.fixture
def small_messages(monkeypatch):
    monkeypatch.setattr(_table_calls, "_PART_BYTES", 100)
    monkeypatch.setattr(_layout, "PIECE_BYTES", 100)


def contents(table):
    pairs = [pair for keys, rows in table.scan() for pair in zip(keys, rows, strict=True)]
    assert len(pairs) == len(table)
    return {int(key): row.tolist() for key, row in pairs}


def test_a_pull_creates_keys_only_when_asked(ps):
    t = ps.create_table("items", dim=16, optimizer="adagrad", lr=0.05)
    first, found = t.pull([5, 6], return_found=True)
    assert (first.shape, first.dtype, found.tolist()) == ((2, 16), np.float32, [False, False])
    assert first.any() and len(t) == 0
    created, found = t.pull([5, 5], create=True, return_found=True)
    assert np.array_equal(created, first[[0, 0]]) and not found.any()
    assert ps.table("items").pull([6, 5], return_found=True)[1].tolist() == [False, True]
    assert len(t) == 1


def test_a_pull_of_wide_rows_with_many_repeats_keeps_their_places(new):
    t = new(dim=64)
    rows = np.arange(50 * 64).reshape(50, 64)
    t.set(np.arange(50), rows)
    keys = np.random.default_rng(1).integers(60, size=(30, 100))
    values, found = t.pull(keys, return_found=True)
    assert np.array_equal(values, np.vstack([rows, np.zeros((10, 64))])[keys])
    assert np.array_equal(found, keys < 50)


def test_keys_arrive_exactly_or_are_refused(new):
    t = new(dim=1)
    t.push(EDGE_KEYS, [-1, -2, -3, -4, -5])
    assert contents(t) == {key: [value] for value, key in enumerate(EDGE_KEYS, 1)}
    assert t.pull(np.array([-1], np.int8)).tolist() == [[5]]
    for bad in [2**64], [1.5], np.array([2.0**53]), np.array([2**24], "f4"), [True], [None]:
        with pytest.raises(gradbus.InvalidArgument):
            t.push(bad, [[1]])
    assert len(t) == 5


def test_any_shape_dtype_and_stride(new):
    t = new()
    keys = np.arange(12, dtype=">i2").reshape(3, 4)[:, ::-2]
    values = np.arange(12, dtype=">f8").reshape(2, 2, 3).T
    t.set(keys, values)
    assert np.array_equal(t.pull(keys), values)
    assert t.pull(3).tolist() == values[0, 0].tolist()
    t.set([3, 1], 7)
    assert t.pull([1, 3]).tolist() == [[7, 7], [7, 7]]
    with pytest.raises(gradbus.InvalidArgument, match=r"shape \(2, 3\) where .* needs \(3, 2\)"):
        t.push([1, 2, 3], np.ones((2, 3)))


def test_empty_calls(ps, new):
    t = new()
    t.push([], [])
    t.set([], np.empty((0, 2)))
    t.delete([])
    values, found = t.pull([], create=True, return_found=True)
    assert (values.shape, found.shape, contents(t)) == ((0, 2), (0,), {})
    assert len(t.nearest([1, 0]).keys) == 0
    assert ps.pull({}) == {}
    ps.push({})


def test_repeated_keys_are_summed_before_the_step(new):
    sgd, adagrad = new(dim=1), new(dim=1, optimizer="adagrad", initial_accumulator_value=16)
    for t in sgd, adagrad:
        t.push([7, 7, 9], [1, 2, 4])
    assert sgd.pull([7, 9]).tolist() == [[-3], [-4]]
    assert adagrad.pull(7) == pytest.approx(-3 / 5)


def test_split_pushes_follow_adam(ps, new, small_messages):
    """Some pushes are cut into many messages, and some have nothing for two of the shards."""
    random = np.random.default_rng(1)
    a, b = new(optimizer="adam", lr=0.1), new(optimizer="adam", lr=0.1)
    weights, mean, square = np.zeros((3, 60, 2))
    for step, size in enumerate([200, 1, 1, 150, 0, 2, 90], 1):
        keys, gradients = random.integers(60, size=size), random.normal(size=(size, 2))
        ps.push_async({a: (keys, gradients), b: (keys, -gradients)})
        sums = np.zeros((60, 2))
        np.add.at(sums, keys, gradients)
        at = np.unique(keys)
        mean[at] += 0.1 * (sums[at] - mean[at])
        square[at] += 0.001 * (sums[at] ** 2 - square[at])
        size = 0.1 * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        weights[at] -= size * mean[at] / (np.sqrt(square[at]) + 1e-8)
    pulled = ps.pull({a: range(60), b: range(59, -1, -1)})
    np.testing.assert_allclose(pulled[a], weights, atol=1e-5)
    np.testing.assert_allclose(pulled[b], -weights[::-1], atol=1e-5)


@pytest.mark.parametrize("few_shards", [1, 8])
def test_split_calls_agree_with_a_dict(new, small_messages, monkeypatch, few_shards):
    monkeypatch.setattr(_layout, "_FEW_SHARDS", few_shards)
    random = np.random.default_rng(2)
    t, expected = new(), {}
    for _ in range(10):
        to_set, to_delete, to_pull = random.integers(80, size=(3, 50)).tolist()
        values = random.integers(9, size=(50, 2)).tolist()
        t.set_async(to_set, values)
        expected.update(zip(to_set, values, strict=True))
        t.delete_async(to_delete)
        expected = {key: row for key, row in expected.items() if key not in to_delete}
        rows, found = t.pull(to_pull, create=True, return_found=True)
        assert found.tolist() == [key in expected for key in to_pull]
        assert rows.tolist() == [expected.setdefault(key, [0, 0]) for key in to_pull]
    assert contents(t) == expected


def test_a_large_call(new):
    t = new(dim=200)
    keys = np.arange(40_000) % 30_000
    t.push(keys, -np.ones((40_000, 200), np.float32))
    assert np.array_equal(t.pull(keys), np.repeat(1 + (keys[:, None] < 10_000), 200, 1))


def test_pipelined_calls_copy_their_arguments():
    with gradbus.local(shards=1) as ps:
        t = ps.create_table("t", 1, lr=1, init="zeros")
        keys, gradients = np.zeros(20_000, np.uint64), np.zeros((20_000, 1), np.float32)
        for key in range(20):
            keys[:], gradients[:] = key, -key
            t.push_async(keys, gradients)
        assert t.pull(range(20)).ravel().tolist() == [20_000 * key for key in range(20)]


@pytest.mark.parametrize(
    "wire, bad",
    [("float32", np.nan), ("float32", -np.inf), ("float16", 65520), ("bfloat16", 3.4e38)],
)
def test_a_gradient_that_is_not_finite_changes_no_shard(ps, new, wire, bad):
    good, t = new(), new(wire=wire)
    gradients = np.ones((30, 2))
    gradients[17, 1] = bad
    with pytest.raises(gradbus.InvalidArgument, match=f"key 17 .* not a finite {wire}"):
        ps.push({good: ([1], 1), t: (range(30), gradients)})
    with pytest.raises(gradbus.InvalidArgument, match="key 1 "):
        good.push([0, 1, 2, 1], 2e38)
    assert len(good) == len(t) == 0


@pytest.mark.parametrize("wire, bits", [("float16", 11), ("bfloat16", 8)])
def test_narrow_wires_round_to_nearest_even(ps, new, wire, bits):
    exact = new(dim=4)
    narrow = ps.table(exact.name, wire=wire)
    half = 2.0**-bits
    row = np.array([1 + half, 1 + 3 * half, -1 - 1.25 * half, 0])
    rounded = [1, 1 + 4 * half, -1 - 2 * half, 0]
    narrow.push([1, 1], [16 - row, np.full(4, -16)])
    narrow.set(2, row)
    assert exact.pull([1, 2]).tolist() == [rounded, row.tolist()]
    assert narrow.pull(2).tolist() == rounded


def test_the_rate_changes_for_one_push_or_for_all(ps, new):
    t = new(dim=1)
    t.push_async([1], [-1], lr=10)
    t.push_async([1], [-1])
    t.set_lr(100)
    ps.table(t.name).push([1], [-1])
    assert t.pull(1) == 111 and t.settings()["lr"] == 100
    with pytest.raises(gradbus.InvalidArgument, match="lr"):
        t.push([1], [1], lr=-1)


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_nearest_agrees_with_numpy(new, metric):
    random = np.random.default_rng(3)
    t, rows, vector = new(dim=8), random.normal(size=(200, 8)), random.normal(size=8)
    t.set(range(200), rows)
    scores = rows @ vector
    if metric == "cosine":
        scores /= np.linalg.norm(rows, axis=1) * np.linalg.norm(vector)
    best = np.argsort(-scores)[:7]
    nearest = t.nearest(vector, 7, metric)
    assert nearest.keys.tolist() == best.tolist()
    np.testing.assert_allclose(nearest.scores, scores[best], rtol=1e-5)


@pytest.mark.parametrize("metric", ["cosine", "dot"])
@pytest.mark.parametrize("for_each", [False, True])
def test_nearest_takes_many_vectors_and_keys_to_exclude(new, metric, for_each):
    random = np.random.default_rng(4)
    t, rows, vectors = new(dim=8), random.normal(size=(200, 8)), random.normal(size=(70, 8))
    t.set(range(200), rows)
    scores = vectors @ rows.T
    if metric == "cosine":
        scores /= np.outer(np.linalg.norm(vectors, axis=1), np.linalg.norm(rows, axis=1))
    seen = [set(random.integers(300, size=3 * number).tolist()) for number in range(70)]
    for row, keys in zip(scores, seen if for_each else [seen[50]] * 70, strict=True):
        row[[key for key in keys if key < 200]] = -np.inf
    nearest = t.nearest(vectors, 7, metric, exclude=seen if for_each else seen[50])
    assert nearest.keys.tolist() == np.argsort(-scores)[:, :7].tolist()
    np.testing.assert_allclose(nearest.scores, -np.sort(-scores)[:, :7], rtol=1e-5)


def test_nearest_with_few_keys_left(new):
    (t := new()).set([1, 2], [[1, 0], [0, 1]])
    assert t.nearest([1, 0], exclude=1).keys.tolist() == [2]
    assert t.nearest(np.eye(2), exclude=[[], [2]]).scores.tolist() == [[1, 0], [0, -np.inf]]
    assert t.nearest(np.empty((0, 2))).keys.shape == (0, 0)
    with pytest.raises(gradbus.InvalidArgument, match="1 lists, for 2 vectors"):
        t.nearest(np.eye(2), exclude=[[1]])


def test_strings_are_ids(ps, new):
    t = new(dim=1)
    t.push(["é", "7", "é", "a\0"], [1, 2, 4, 8])
    ps.push({t: (np.array(["7"], object), 1)})
    assert t.pull([["é", "7"], ["a", b"a\0"]]).tolist() == [[[-5], [-3]], [[0], [-8]]]
    assert t.pull(np.array(["7"])).tolist() == [[-3]] and t.pull(7) == 0
    assert gradbus.keys_of("") == 0x2D06800538D394C2  # XXH3's published value
    t.delete("é")
    assert t.nearest([-1], exclude=["a\0"]).keys.tolist() == [gradbus.keys_of("7")]
    for mixed in ["a", 1], [1, "a"], ["a", None], ["\ud800"], [["a"], "b"]:
        with pytest.raises(gradbus.InvalidArgument):
            t.push(mixed, 1)
    assert len(t) == 2


def test_admission_and_eviction_settings_reach_the_shards(new):
    picky, small = new(admit_after=3), new(max_keys=30)
    for expected in 0, 0, 1:
        picky.push([4, 4], 1)
        assert len(picky) == expected
    for first in range(0, 300, 10):
        small.push(range(first, first + 10), 1)
    assert 0 < len(small) <= 30


def test_a_split_push_evicts_none_of_its_own_keys(new, small_messages):
    t = new(max_keys=300)
    t.pull(range(1000, 2000), create=True)
    kept = sorted(contents(t))[::2]
    t.push(kept, -1)
    t.pull([key for key in contents(t) if key not in kept], create=True)
    t.push([*range(60), *kept], -1)  # the new keys come first, and those after them are the oldest
    assert len(t) == 300 and (t.pull(kept) == 2).all()


def test_settings_are_checked(ps, new):
    t = new(optimizer="adam", weight_decay=0.5, seed=2**64 - 1)
    assert ps.create_table(t.name, t.dim, **t.settings(), exist_ok=True) == t
    with pytest.raises(gradbus.Error, match=t.name):
        ps.create_table(t.name, t.dim, exist_ok=True)
    for name, value in ("learning_rate", 1), ("wire", "int8"), ("optimizer", "lion"), ("dim", 0):
        with pytest.raises(gradbus.InvalidArgument, match=name):
            new(**{name: value})
    with pytest.raises(gradbus.InvalidArgument, match="is a table, not a matrix"):
        ps.matrix(t.name)


def test_handles_follow_their_table(ps, new):
    t = new()
    t.set(1, [1, 2])
    ps.rename(t.name, "renamed")
    for twin in pickle.loads(pickle.dumps(t)), copy.deepcopy(t), ps.table("renamed"):
        assert twin == t != new() and twin.pull(1).tolist() == [1, 2]
    with gradbus.local(shards=1) as other, pytest.raises(gradbus.InvalidArgument, match="cluster"):
        other.pull({t: [1]})
    ps.drop("renamed")
    for call in t.settings, t.__len__, lambda: t.pull([]), lambda: t.push(1, 1):
        with pytest.raises(gradbus.NotFound):
            call()


def test_pytorch_is_optional():
    code = """
import sys, gradbus
assert "torch" not in sys.modules
sys.modules["torch"] = None
gradbus.torch
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT / "python", capture_output=True, text=True
    )
    assert "gradbus.torch needs PyTorch: pip install 'gradbus[torch]'" in done.stderr
