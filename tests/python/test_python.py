"""The Python client's API, against a cluster that stays up."""

import itertools
import pickle
import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from harness import Script, wait_for
from table_model import EDGE_KEYS

import gradbus
from gradbus import _events, _layout

names = (f"object{number}" for number in itertools.count())


@pytest.fixture
def new(ps):
    return lambda *shape, **options: ps.create_matrix(next(names), *shape, **options)


def refusal(call, *args, **options):
    with pytest.raises(gradbus.Error) as caught:
        call(*args, **options)
    return f"{caught.value.code}: {caught.value}"


def test_matrix_basics(ps):
    m = ps.create_matrix("w", rows=3, cols=4, dtype="float64")
    m.set(0, [0.3, -11.0, 2.0, 10.1])
    m.increment(1, [5.0], cols=[2])
    assert m.psf("axpy", 0, 1, -2.0) is None
    assert m.psf("amax", 0) == 11.0
    row = ps.matrix("w").get(1)
    assert row.tolist() == [-0.6, 22.0, 1.0, -20.2]
    assert row.flags.writeable and row.dtype == np.float64
    assert (m.get().shape, m.get([0]).shape, m.get(0, 1).shape) == ((3, 4), (1, 4), ())


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("sparse, width", [(False, 2), (False, 50), (True, 50)])
def test_random_calls_in_small_pieces_agree_with_numpy(new, monkeypatch, dtype, sparse, width):
    monkeypatch.setattr(_layout, "PIECE_BYTES", 64)
    random = np.random.default_rng(1)
    m, expected = new(5, width, dtype, sparse=sparse), np.zeros((5, width), dtype)
    combine = {"set": lambda _, value: value, "increment": np.add, "max_a": max, "min_a": min}
    reads = []
    for _ in range(30):
        rows = random.integers(5, size=random.integers(5))
        some = random.integers(width, size=random.integers(30))
        cols = [None, range(*sorted(random.integers(width + 1, size=2))), some][random.integers(3)]
        listed = range(width) if cols is None else cols
        values = random.integers(-99, 99, (len(rows), len(listed)))
        op = random.choice(list(combine))
        getattr(m, f"{op}_async")(rows, values, cols=cols)
        for (i, j), value in np.ndenumerate(values):
            expected[rows[i], listed[j]] = combine[op](expected[rows[i], listed[j]], value)
        reads.append((m.get_async(rows, cols), expected[rows][:, list(listed)]))
    for future, block in reads:
        np.testing.assert_array_equal(future.result(), block, strict=True)
    np.testing.assert_array_equal(m.get(), expected, strict=True)


def test_five_keys_stay_five(new):
    m = new(1, dtype="int64", sparse=True)
    m.set(0, [1, 2, 3, 4, 5], cols=EDGE_KEYS)
    m.increment(0, [10, 10, 10, 100], cols=[-1, 2**64 - 1, -(2**63), 2])
    unsigned = np.array(EDGE_KEYS, np.uint64)
    mixed = [np.int64(2), *unsigned[1:]]
    for keys in EDGE_KEYS, unsigned, unsigned.astype(">u8"), unsigned.view(np.int64), mixed:
        assert m.get(0, keys).tolist() == [101, 2, 3, 14, 25]
    assert m.entries(0).cols.tolist() == EDGE_KEYS
    assert m.psf("argmax", 0) == 2
    assert m.psf("topk", 0, 2)["cols"].tolist() == [2, 2**64 - 1]


def test_entries_come_in_pages_and_with_the_default(new):
    m = new(2, sparse=True)
    m.psf("fill", 1, -3)
    keys = np.unique(np.random.default_rng(2).integers(2**64, size=700_000, dtype=np.uint64))
    m.increment(1, np.arange(len(keys)), cols=keys)
    cols, values, default = m.entries(1)
    assert np.array_equal(cols, keys) and np.array_equal(values, np.arange(len(keys)) - 3)
    assert default == -3 and m.get(1, 7) == -3 and m.entries(0).cols.size == 0
    assert "needs cols" in refusal(m.get, 1)


def test_integers_arrive_exactly(new):
    m = new(1, 3, "int64")
    m.set(0, [2**53 + 1, 2.0, np.uint64(2**63 - 1)])
    assert m.get(0).tolist() == [2**53 + 1, 2, 2**63 - 1]
    m.psf("fill", 0, np.int64(2**53 + 1))
    assert m.psf("sum", 0) == 3 * (2**53 + 1)


@pytest.mark.parametrize(
    "values, cols, expected",
    [
        ([1, 2.5], [0, 1], "invalid_argument: values: 2.5 is not an exact integer"),
        (np.array([1, np.nan]), [0, 1], "nan is not an exact integer"),
        (np.array([1, 2**24 + 1], np.float32), [0, 1], "below 2^24"),
        ([1, 2**31], [0, 1], "out_of_range: values: 2147483648 does not fit in int32"),
        (np.array([1, 2**32 - 1], np.uint32), [0, 1], "4294967295 does not fit"),
        ([1, 1], [0, 2**64], "18446744073709551616 does not fit in 64 bits"),
        ([1, 1], [0, -(2**63) - 1], "does not fit in 64 bits"),
        ([1, 1], np.array([2, 2**53 + 1], np.float64), "below 2^53"),
        ([1, 1], [0, 0.5], "0.5 is not an exact integer"),
        ([1, 1], [True, False], "not booleans"),
        ([1, 1], [[0, 1]], "flat list"),
        ([1, None], [0, 1], "None is not a real number"),
        (["1", "2"], [0, 1], "must be real numbers"),
        ([1, 1j], [0, 1], "must be real numbers"),
        ([1, [2, 3]], [0, 1], "invalid_argument: values"),
        ([1], [0, 1], "shape_mismatch"),
        ([], [0, 1], "shape_mismatch"),
    ],
)
def test_what_would_change_on_the_way_is_refused(new, values, cols, expected):
    m = new(1, dtype="int32", sparse=True)
    assert expected in refusal(m.increment, 0, values, cols=cols)
    assert m.psf("stored", 0) == 0


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", ">i8", "u8", "f2", ">f4", "g", "O"])
def test_any_dtype_and_stride(new, dtype):
    given = (np.arange(48).reshape(6, 8) % 5).astype(dtype)[::-2, 1::2].T
    for m in new(4, 3, "float32"), new(4, 3, "int32"):
        m.set(np.arange(4, dtype=">i2"), given)
        assert m.get().tolist() == given.tolist()


def test_empty_inputs(new):
    for m in new(2, 4), new(2, 4, "int64", sparse=True):
        m.set(0, [], cols=[])
        m.increment([], [])
        assert (m.get([]).shape, m.get([0, 1], []).shape) == ((0, 4), (2, 0))
        assert not m.get().any()


@pytest.mark.parametrize("row", [-1, 10])
def test_a_bad_index_is_named_and_nothing_is_written(new, row):
    m = new(10, 6)
    for message in (
        refusal(m.get, row),
        refusal(m.set, [0, row], np.ones((2, 6))),
        refusal(m.psf, "copy", 0, row),
        refusal(m.psf, "reset", [0, row]),
    ):
        assert message.startswith("out_of_range") and f"row {row} is not in 0..9" in message
    assert "column 6 is not in 0..5" in refusal(m.set, 0, 1, cols=range(7))
    assert not m.get().any()


def test_a_hundred_thousand_rows_in_one_call(ps):
    m = ps.create_matrix("tall", 100_000, 200)
    random = np.random.default_rng(3)
    rows, values = random.permutation(100_000), random.random((100_000, 200), np.float32)
    m.increment(rows, values)
    assert np.array_equal(m.get(rows), values)
    assert np.array_equal(m.get(rows[7]), values[7])
    ps.drop("tall")


@pytest.mark.heavy
def test_a_row_of_one_gibibyte_in_one_call(ps):
    m = ps.create_matrix("wide", 1, 2**28, "int32")
    values = np.arange(2**28, dtype=np.int32)
    m.set(0, values)
    assert m.psf("sum", 0) == 2**27 * (2**28 - 1)
    assert np.array_equal(m.get(0), values)
    ps.drop("wide")


def test_more_than_two_to_the_31_elements(ps):
    m = ps.create_matrix("vast", 1, 2**31 + 8)
    m.set(0, [1, 2], cols=[3, 2**31 + 3])
    assert m.get(0, range(2**31 + 2, 2**31 + 5)).tolist() == [0, 2, 0]
    ps.drop("vast")
    assert "limit_exceeded" in refusal(ps.create_matrix, "vast", 2**40, 2**40)
    assert "does not fit in 64 bits" in refusal(ps.create_matrix, "vast", 1, 2**70)
    assert "vast" not in ps.objects()


def test_functions(ps, new):
    m = new(3, 3)
    m.psf("random_uniform", 0, -1, 1, seed=7)
    first = m.get(0)
    m.psf("random_uniform", 0, -1, 1)
    assert not np.array_equal(m.get(0), first)
    m.psf("random_uniform", np.int8(0), np.float32(-1), 1, seed=np.uint64(7))
    assert np.array_equal(m.get(0), first)
    m.psf("zero")
    m.psf("diag", np.array([9, 0, 4, 0, 1], ">i2")[::2])
    m.psf("map_in_place", 0, "sqrt")
    assert m.get().tolist() == np.diag([3, 4, 1]).tolist()
    assert "writes" in ps.functions()["axpy"]["flags"]
    assert refusal(m.psf, "nope") == "unknown_function: there is no function 'nope'"
    assert "axpy(x, t, a)" in refusal(m.psf, "axpy", 0)
    assert "not a list" in refusal(m.psf, "sum", [0, 1])


def test_pipelined_calls_keep_their_order_and_copy_their_buffers(new):
    m, buffer = new(1, 30_000, "int64"), np.empty(30_000, np.int64)
    sums, expected, cell = [], [], 0
    for step in range(40):
        buffer[:] = step
        m.increment_async(0, buffer)
        buffer[:] = -1
        m.psf_async("scale", 0, 2)
        sums.append(m.psf_async("sum", 0))
        cell = 2 * (cell + step)
        expected.append(30_000 * cell)
    assert [future.result() for future in sums] == expected


def test_flush_raises_only_what_nobody_asked_for(ps, new):
    m = new(1, 4)
    claimed = m.psf_async("fill", 5, 1)
    m.psf_async("fill", 6, 1)
    assert "row 5" in refusal(claimed.result)
    assert "row 6" in refusal(ps.flush)
    ps.flush()
    for _ in range(1200):
        last = m.increment_async(0, 1)
    ps.flush()
    assert last.done() and m.get(0).tolist() == [1200] * 4


def test_threads_share_a_client(new):
    m = new(9, 5, "int64")

    def work(row):
        for step in range(1, 41):
            m.increment_async([0, row], 1)
            m.psf("add_s", row, row, 1)
            assert m.get(row).tolist() == [2 * step] * 5

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(1, 9)))
    assert m.get(0).tolist() == [320] * 5


def test_catalog(ps):
    old = ps.create_matrix("live", 1, 4)
    assert ps.create_matrix("live", 1, 4, np.float32, exist_ok=True).cols == 4
    assert "already_exists" in refusal(ps.create_matrix, "live", 1, 4)
    assert "other settings" in refusal(ps.create_matrix, "live", 1, 5, exist_ok=True)
    staged = ps.create_matrix("staged", 1, 2)
    assert "already_exists" in refusal(ps.rename, "staged", "live")
    ps.rename("staged", "live", replace=True)
    staged.psf("fill", 0, 3)
    assert ps.matrix("live").get(0).tolist() == [3, 3]
    assert "not_found" in refusal(old.psf, "sum", 0) and "not_found" in refusal(old.get)
    assert ps.objects()["live"]["cols"] == 2 and ps.status()["ready"]
    assert "is a matrix, not a model" in refusal(ps.model, "live")
    staged.set_async(0, 1)
    ps.drop("live")
    ps.flush()
    with pytest.raises(gradbus.NotFound):
        ps.matrix("live")


def test_two_workers_merge_until_the_error_rises(ps):
    net = ps.create_model("turns", [[0.0]], workers=2, window=3)
    errors = [6, 4, 2, 5, 4, 3, 4, 4, 7, 1]
    sent = zip(
        errors, [2, 4, -2, 2, 2, -4, 1, 1, 2, 8], [2, 4, 6, 2, 2, 2, 4, 4, 1, 8], strict=True
    )
    futures = [net.merge_async(error, [[step]], [[momentum]]) for error, step, momentum in sent]
    replies = [future.result() for future in futures]
    assert [reply.weights[0][0] for reply in replies] == [1, 3, 2, 3, 4, 2, 2.5, 3, 4, 4]
    assert [reply.momentum[0][0] for reply in replies] == [1, 2, 3, 1, 1, 1, 2, 2, 0.5, 0.5]
    assert [reply.converged for reply in replies] == [False] * 8 + [True] * 2
    assert (net.get().reason, net.get().merges, net.get().window_mean) == ("error_rose", 9, 5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_model_keeps_shapes_and_dtype(ps, dtype):
    name = next(names)
    weights = [
        np.arange(6, dtype=dtype).reshape(3, 2).T,
        np.ones((), dtype),
        np.ones(0, dtype),
    ] * 99
    ps.create_model(name, weights, merge_limit=1)
    net = ps.model(name)
    assert "shape_mismatch" in refusal(net.merge, 1, [array.T for array in weights])
    assert "shape_mismatch" in refusal(net.merge, 1, weights[:2])
    assert "not finite" in refusal(net.merge, np.nan, weights)
    reply = net.merge(np.float32(1), weights)
    assert reply.reason == "merge_limit"
    for got, start in zip(reply.weights, weights, strict=True):
        np.testing.assert_array_equal(got, 2 * start, strict=True)
        assert got.flags.writeable
    assert ps.create_model(name, weights, merge_limit=1, exist_ok=True).get().merges == 1
    assert "already_exists" in refusal(ps.create_model, name, weights, exist_ok=True)


def test_a_slow_reader_misses_no_event(ps):
    events = ps.events(timeout=0)
    net = ps.create_model("busy", [], merge_limit=1500)
    created = next(events)
    assert (created["event"], created["name"]) == ("catalog", "busy")
    for step in range(1500):
        net.merge_async(1, [], metrics={"step": step})
    ps.flush()
    *progress, last = events
    assert [event["metrics"]["step"] for event in progress] == list(range(1500))
    assert last["event"] == "converged"
    assert list(ps.events(last["number"] - 1, timeout=0)) == [last]
    assert "no longer has the events 1 to" in refusal(next, ps.events(since=0))


def test_a_subscription_that_connects_late_misses_no_event(ps, monkeypatch):
    held, run = queue.Queue(), _events._Subscription._run
    monkeypatch.setattr(_events._Subscription, "_run", lambda self: held.put(self))
    net = ps.create_model("early", [])
    events = ps.events(timeout=0)
    net.merge(1, [])  # before anyone listens
    subscription = held.get()
    with ThreadPoolExecutor(1) as pool, closing(events):
        pool.submit(run, subscription)
        wait_for(lambda: net.merge(1, []) and subscription.wait(0), "the subscription to connect")
        for _ in range(1100):
            net.merge_async(1, [])
        ps.flush()
        assert [event["merges"] for event in events] == list(range(1, net.get().merges + 1))


def test_errors_can_cross_processes():
    for error in gradbus.Timeout("late"), gradbus.InvalidArgument("far", "out_of_range"):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), copy.code, str(copy)) == (type(error), error.code, str(error))


@pytest.mark.parametrize(
    "endpoint",
    ["", "localhost:7700", "tcp://*:7700", "tcp://127.0.0.1:70000", ["tcp://127.0.0.1:7700"]],
)
def test_a_bad_endpoint_is_refused_at_once(endpoint):
    assert "is not an endpoint" in refusal(gradbus.connect, endpoint)


@pytest.mark.parametrize("shapes", ["square", "3x3", "2x2,1", 4])
def test_a_script_s_model_is_flat_unless_its_shapes_fit(ps, shapes):
    name = next(names)
    with Script(ps.endpoint) as call:
        call("create_model", name=name, weights=[[1, 2, 3, 4]], settings={"shapes": shapes})
    assert ps.model(name).get().weights[0].tolist() == [1, 2, 3, 4]


def test_one_plugin_is_not_taken_for_a_list_of_letters():
    with pytest.raises(gradbus.InvalidArgument, match="must be a list of files"):
        gradbus.local(plugins="count.so")
