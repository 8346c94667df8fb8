"""`gradbus train fm` on ratings, and `gradbus recommend`."""

import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from harness import Cluster, refusal, run_gradbus, shared_data
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import gradbus

pytestmark = pytest.mark.usefixtures("in_tmp_path")

USERS, ITEMS, NOISE = 80, 50, 0.3


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), shards=2, workers=2).start() as cluster:
        yield cluster


def ratings(count, seed=1):
    """Users, items and ratings of rank 2, with the same tastes whatever the seed."""
    tastes = np.random.default_rng(0).normal(size=(USERS + ITEMS, 3))
    random = np.random.default_rng(seed)
    user, item = random.integers(USERS, size=count), random.integers(ITEMS, size=count)
    own, other = tastes[user], tastes[USERS + item]
    stars = 3 + 0.4 * other[:, 0] + 0.6 * (own[:, 1:] * other[:, 1:]).sum(axis=1)
    return user, item, stars + random.normal(0, NOISE, count)


def table(name, **columns):
    rows = [columns, *zip(*(np.asarray(own).tolist() for own in columns.values()), strict=True)]
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return name


def rating_table(name, count, seed=1, scale=1, offset=0):
    user, item, stars = ratings(count, seed)
    return table(name, user_id=user, item_id=item, rating=stars * scale + offset)


def train(cluster, data, *flags, model="m.safetensors"):
    return cluster.cli("train", "fm", data, *flags, "-o", model)


def evaluate(data, *flags, model="m.safetensors"):
    return json.loads(run_gradbus("eval", model, data, *flags).stdout)


def predict(data, *flags, model="m.safetensors"):
    return np.array(run_gradbus("predict", model, data, *flags).stdout.split(), float)


def recommend(*words, model="m.safetensors"):
    return json.loads(run_gradbus("recommend", model, *words, "--json").stdout)["recommendations"]


def assert_best(found, values, scores, top=10):
    """`scores` are those that `predict` gives for all the `values` that may be listed."""
    score_of = dict(zip(values, scores, strict=True))
    assert len(set(found["values"])) == len(found["values"]) == min(top, len(values))
    assert found["scores"] == pytest.approx([score_of[v] for v in found["values"]], abs=1e-5)
    assert found["scores"] == pytest.approx(sorted(scores, reverse=True)[:top], abs=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e12, -1e13), (1, 1e9)])
def test_ratings_of_any_scale_are_learned_down_to_their_noise(workers, scale, offset):
    train(workers, rating_table("train.csv", 5000, 1, scale, offset))
    rmse = evaluate(rating_table("test.csv", 1000, 2, scale, offset))["rmse"]
    assert rmse < 1.2 * NOISE * scale
    errors = predict("test.csv") - (ratings(1000, 2)[2] * scale + offset)
    assert rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)


def test_two_workers_validation_and_a_second_job_all_regress(workers):
    rating_table("test.csv", 1000, 2)
    train(workers, rating_table("few.csv", 500), "--valid", "test.csv")
    first = evaluate("test.csv")["rmse"]
    more = [rating_table("more.csv", 6000, 3), "--init-from", "m.safetensors"]
    assert "is to regress, not to classify" in workers.refusal(
        "train", "fm", *more, "--task", "classify", "-o", "m.safetensors"
    )
    assert "rmse" in train(workers, *more, "--valid", "test.csv", "--mode", "async").stderr
    assert evaluate("test.csv")["rmse"] < 1.25 * NOISE < first

    rows = [np.concatenate(both) for both in zip(ratings(500), ratings(6000, 3), strict=True)]
    found = recommend("item_id", "user_id=3", "--top", ITEMS)[0]
    assert set(found["values"]) == set(range(ITEMS)) - set(rows[1][rows[0] == 3])


def test_weights_give_the_weighted_mean(workers):
    y, w = np.tile([1.5, 5.5, 2.5, 10.5], 200), np.tile([3, 1, 1, 1], 200)
    table("train.csv", a=np.tile(list("xxyy"), 200), y=y, w=w)
    train(workers, "train.csv", "--label", "y", "--weight", "w")
    assert predict(table("new.csv", a=["x", "y"])) == pytest.approx([2.5, 6.5], abs=0.1)


@pytest.mark.parametrize("form", ["{y},u{u}", "{y} {u}:1"])
@pytest.mark.parametrize(
    ("labels", "flags", "metric"),
    [
        ([1, 5], [], "auc"),
        ([1, 5], ["--task", "regress"], "rmse"),
        ([1, 2, 3], [], "rmse"),
    ],
)
def test_a_third_number_makes_a_regression(workers, form, labels, flags, metric):
    """The rows are sorted by label, and each label has a file of its own."""
    Path("rows").mkdir()
    is_table = "," in form
    for y in labels:
        lines = ["y,user"] * is_table + [form.format(y=y, u=y + u % 2) for u in range(50)]
        Path(f"rows/{y}.txt").write_text("\n".join(lines) + "\n")
    train(workers, "rows", *["--label", "y"] * is_table, *flags)
    assert metric in evaluate("rows")


@pytest.mark.parametrize(
    ("labels", "flags", "complaint"),
    [
        ([0, 1] * 200 + [2], [], "all but 1 of the 401 labels are 0, 1 or -1"),
        ([1, 2, 3], ["--task", "classify"], "line 4, column 2 (y): the label '3' is not one"),
        ([1.5, 2.5, 3.5, 4.5, 5.5, "good"], [], "line 7, column 2 (y): 'good' is not a number"),
        ([1.5, 2.5, 3.5, ""], [], "line 5, column 2 (y): the label is missing"),
        ([2.5] * 3, ["--task", "regress"], "every row has the label 2.5"),
        ([1, 2, 3], ["--positive", "3"], "the task is to regress"),
        ([1, 2, 3], ["--remember", "b"], "no column 'b'"),
    ],
)
def test_doubtful_labels_are_refused(workers, labels, flags, complaint):
    table("train.csv", a=[f"v{i % 2}" for i in range(len(labels))], y=np.array(labels, object))
    words = ["train", "fm", "train.csv", "--label", "y", *flags, "-o", "m.safetensors"]
    assert complaint in workers.refusal(*words)


def test_a_few_huge_labels_are_no_divergence(workers):
    user, item, stars = ratings(4000)
    stars[::2000] = 1e6
    train(workers, table("train.csv", user_id=user, item_id=item, rating=stars))
    assert evaluate("train.csv")["rmse"] < 1.01 * stars.std()


@pytest.mark.heavy
def test_movielens_needs_only_its_label(workers):
    header, *lines = gzip.decompress(shared_data("movielens/ratings.csv.gz").read_bytes()).split()
    lines = np.random.default_rng(0).permutation(lines)
    for name, part in zip(["test", "train"], np.split(lines, [len(lines) // 10]), strict=True):
        Path(f"{name}.csv").write_bytes(b"\n".join([header, *part]))
    train(workers, "train.csv", "--label", "rating")
    assert evaluate("test.csv")["rmse"] < 0.865


@pytest.mark.parametrize("task", ["regress", "classify", "negative"])
def test_recommendations_are_the_best_predictions_of_unseen_pairs(workers, task):
    """Items are bare whole numbers, and so quantities too. Each has a genre."""
    user, item, stars = ratings(2000)
    genres = np.array(["drama", "comedy", "horror"])
    hours = np.random.default_rng(0).uniform(0, 24, 2000).round(1)
    y = stars if task == "regress" else (stars > 3).astype(int)
    names = np.char.add("ü", user.astype(str))
    table("train.csv", who=names, item=item, genre=genres[item % 3], hour=hours, y=y)
    train(workers, "train.csv", "--label", "y")
    flags = ["--positive", "0"] * (task == "negative")

    asked = ["ü5", "nobody", "ü70"]
    every = np.tile(np.arange(ITEMS), 3)
    rows = {"who": np.repeat(asked, ITEMS), "item": every, "genre": genres[every % 3]}
    scores = predict(table("all.csv", **rows, hour=[20.5] * len(every)), *flags).reshape(3, -1)
    queries = table("queries.csv", hour=[20.5] * 3, who=asked)
    lists = recommend("item", "--queries", queries, *flags)
    for who, found, own in zip(asked, lists, scores, strict=True):
        unseen = np.setdiff1d(np.arange(ITEMS), item[names == who])
        assert_best(found, unseen.tolist(), own[unseen])
    assert recommend("item", "who=ü5", "hour=20.5", *flags) == lists[:1]

    texts = table("texts.csv", note=["new", "old"], who=asked[:2])
    assert (
        recommend("item", "--queries", texts, *flags)[0] == recommend("item", "who=ü5", *flags)[0]
    )

    timeless = predict(table("all.csv", **rows, hour=[""] * len(every)), *flags)[:ITEMS]
    found = recommend("item", "who=ü5", "--include-seen", "--top", 99, *flags)[0]
    assert_best(found, range(ITEMS), timeless, top=99)

    done = run_gradbus("recommend", "m.safetensors", "item", "--queries", queries, *flags)
    assert done.stdout.split("\n")[10].split("\t")[:3] == [
        "nobody",
        "20.5",
        str(lists[1]["values"][0]),
    ]
    assert "does not know the who 'nobody'" in done.stderr


def test_a_model_that_remembers_nothing_takes_its_values_from_tables(workers):
    rating_table("train.csv", 2000)
    flags = ["--max-workers", 1]
    assert "--remember none" in train(workers, "train.csv", *flags).stderr
    train(workers, "train.csv", *flags, "--remember", "none", model="bare.safetensors")
    assert "seen" not in load_file("bare.safetensors")
    words = ["recommend", "bare.safetensors", "item_id", "user_id=7"]
    assert "does not remember the values of 'item_id'" in refusal(*words)
    assert "--seen" in refusal(*words, "--candidates", "train.csv")
    table("items.csv", item_id=[*range(ITEMS), 0])
    tables = ["--candidates", "items.csv", "--seen", "train.csv"]
    assert recommend(*words[2:], *tables, model=words[1]) == recommend(*words[2:])


def test_wide_tables_and_columns_that_hardly_recur_are_not_remembered(workers):
    user, item, stars = ratings(400)
    wide = {f"c{i}": np.char.add("v", (user % (i + 2)).astype(str)) for i in range(7)}
    table("wide.csv", user_id=user, item_id=item, rating=stars, **wide)
    train(workers, "wide.csv")
    assert "seen" not in load_file("m.safetensors")
    table("timed.csv", user_id=user, item_id=item, rating=stars, time=10**9 + 7 * np.arange(400))
    for words in ["timed.csv"], ["wide.csv", "--remember", "user_id,item_id"]:
        train(workers, *words)
        model = load_file("m.safetensors")
        ends = model["value_ends"]
        values = [int(text.tobytes()) for text in np.split(model["value_text"], ends[:-1])]
        users, items = np.split(values, [len(set(user))])
        pairs = [(users[own], items[other]) for own, other in model["seen"]]
        assert sorted(pairs) == sorted(set(zip(user, item, strict=True)))


def test_columns_without_names_go_by_their_numbers(workers):
    user, item, stars = ratings(600)
    times = 10**9 + 7 * np.arange(600)
    np.savetxt("u.data", np.c_[user, item, stars.round(), times], "%d", "\t")
    assert "'4' hardly recur" in train(workers, "u.data", "--label", 3).stderr
    Path("users.txt").write_text("7\n9999\n")
    known, anyone = recommend(2, "1=7"), recommend(2)
    assert recommend(2, "--queries", "users.txt") == known + anyone
    assert not set(known[0]["values"]) & set(item[user == 7])


def test_wrong_queries_and_damaged_histories_are_refused(workers):
    train(workers, rating_table("train.csv", 200))
    for words, complaint in [
        ("rating user_id=1", "columns of categories (user_id, item_id)"),
        ("item_id 1", "NAME=VALUE"),
        ("item_id usr=1", "'usr' is not among"),
        ("item_id item_id=1", "is the column to recommend"),
        ("item_id user_id=1 user_id=2", "--queries"),
        (f"item_id --queries {table('other.csv', who=['a', 'b'], item_id=[1, 2])}", "must have"),
    ]:
        assert complaint in refusal("recommend", "m.safetensors", *words.split())
    with safe_open("m.safetensors", "numpy") as file:
        metadata = file.metadata()
    for name in "seen", "value_ends", "value_keys":
        tensors = load_file("m.safetensors")
        tensors[name] = np.full_like(tensors[name], 10**6)
        save_file(tensors, "damaged.safetensors", metadata)
        assert "value" in refusal("recommend", "damaged.safetensors", "item_id", "user_id=1")


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([2**64 - 1 - i for i in range(ITEMS)], pa.uint64()),
        pa.array([str(i) for i in range(ITEMS - 3)] + ["7.5", 'a "b",\nc', "007"]),
    ],
)
def test_python_gets_its_ids_back_in_their_types(workers, ids):
    user, item, stars = ratings(1500)
    rows = pa.table({"user_id": user, "item_id": ids.take(item), "rating": stars})
    with gradbus.connect(workers.endpoint) as ps:
        model = gradbus.train("fm", rows, label="rating", cluster=ps, verbose=False)
    scores = model.predict(pa.table({"user_id": [4] * ITEMS, "item_id": ids}))
    unseen = np.setdiff1d(np.arange(ITEMS), item[user == 4])
    found = model.recommend("item_id", {"user_id": np.int64(4)}, top=ITEMS)
    values, best = zip(*found, strict=True)
    assert_best(
        {"values": values, "scores": list(best)},
        ids.take(unseen).to_pylist(),
        scores[unseen],
        ITEMS,
    )
    assert model.recommend("item_id", {"user_id": [9, 4]}, top=3)[1] == found[:3]
    assert model.recommend("item_id", {"user_id": 4}, candidates=values[1:3]) == found[1:3]
