"""`gradbus train logistic` and `fm`, and `eval` and `predict` with their models."""

import csv
import gzip
import io
import json
import re
import signal

import numpy as np
import pytest
from harness import ROOT, SANITIZED, Cluster, run_gradbus, shared_data, wait_for
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import gradbus

pytestmark = pytest.mark.usefixtures("in_tmp_path")

MANUAL = (ROOT / "docs/reference/clicks.md").read_text()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), shards=2, workers=2).start() as cluster:
        yield cluster


@pytest.fixture
def train(shared_cluster):
    def run(kind, *args, model="model.safetensors", check=True):
        done = shared_cluster.cli("train", kind, *args, "-o", model, check=check)
        return load_file(model) if check else done

    return run


def saved(name, content):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def evaluate(data, *flags, model="model.safetensors"):
    return json.loads(run_gradbus("eval", model, data, *flags).stdout)


def predict(data, model="model.safetensors"):
    return np.array(run_gradbus("predict", model, data).stdout.split(), dtype=float)


def keys_of(model):
    return model["keys"].view(np.uint64).tolist()


def split(name, held_out):
    content = shared_data(name).read_bytes()
    content = gzip.decompress(content) if name.endswith(".gz") else content
    header, *rows = content.splitlines(keepends=True)
    return (
        saved("train.csv", header + b"".join(rows[:-held_out])),
        saved("test.csv", header + b"".join(rows[-held_out:])),
    )


def log_loss(logits, clicked):
    return np.logaddexp(0, np.where(clicked, -logits, logits)).mean()


def planted(rows, seed=0, first=1):
    """LIBSVM lines, and the log loss of the true model. Features differ vastly in size."""
    random = np.random.default_rng(seed)
    x, ids = random.normal(size=(rows, 2)), random.integers(20, size=rows)
    logits = 2 * x[:, 0] - x[:, 1] + np.where(ids % 2, 1, -1)
    clicked = random.logistic(size=rows) < logits
    lines = [
        f"{y:d} {first}:{1e6 + 1e4 * a:.1f} {first + 1}:{1e-5 * b:.3e} {first + 2 + i}:1\n"
        for y, (a, b), i in zip(clicked.tolist(), x, ids, strict=True)
    ]
    return lines, log_loss(logits, clicked)


def planted_pair(rows=3000):
    lines, best = planted(2000, seed=1)
    return saved("train", "".join(sorted(planted(rows)[0]))), saved("test", "".join(lines)), best


def test_a9a(train):
    train("logistic", shared_data("a9a/a9a.gz"))
    scores = evaluate(shared_data("a9a/a9a.t.gz"))
    assert scores["auc"] >= 0.900 and scores["logloss"] <= 0.327


def test_avazu(train):
    rows, held_out = split("avazu/avazu_10k.csv.gz", 2000)
    train("logistic", rows)
    assert evaluate(held_out)["auc"] >= 0.675


def test_whole_numbers_also_count_as_quantities(train):
    rows, held_out = split("pima/diabetes.csv", 150)
    train("logistic", rows)
    assert evaluate(held_out)["auc"] >= 0.82


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["logistic", "fm"])
@pytest.mark.parametrize("workers", [1, 16])
def test_scores_hold_for_any_number_of_workers_on_sorted_rows(kind, workers):
    lines = gzip.decompress(shared_data("a9a/a9a.gz").read_bytes()).splitlines(keepends=True)
    flags = ["-o", "model.safetensors", "--workers", workers, "--seed", workers, "--mode", "async"]
    run_gradbus("train", kind, saved("sorted", b"".join(sorted(lines))), *flags)
    scores = evaluate(shared_data("a9a/a9a.t.gz"))
    assert scores["auc"] >= 0.900 and scores["logloss"] <= 0.327


@pytest.mark.heavy
@pytest.mark.parametrize("optimizer", ["ftrl", "sgd", "rmsprop", "adadelta", "adam"])
def test_each_optimizers_state_bears_rounds_of_many_workers(optimizer):
    rows, held_out, best = planted_pair(20_000)
    flags = ["--workers", 8, "--shards", 1, "--optimizer", optimizer, "--epochs", 10]
    run_gradbus("train", "logistic", rows, "-o", "model.safetensors", *flags)
    assert evaluate(held_out)["logloss"] < best + 0.005


@pytest.mark.heavy
def test_eval_agrees_with_scikit_learn(train):
    from sklearn import metrics

    rows, held_out, _ = planted_pair()
    train("logistic", rows)
    labels = np.loadtxt(held_out, usecols=0)
    probabilities = predict(held_out)
    assert evaluate(held_out) == pytest.approx(
        {
            "rows": len(labels),
            "accuracy": metrics.accuracy_score(labels, probabilities > 0.5),
            "logloss": metrics.log_loss(labels, probabilities),
            "auc": metrics.roc_auc_score(labels, probabilities),
        },
        abs=1e-5,
    )


@pytest.mark.parametrize("optimizer", ["ftrl", "adagrad", "sgd", "adam"])
def test_unscaled_features_sorted_by_label(train, optimizer):
    rows, held_out, best = planted_pair()
    train("logistic", rows, "--optimizer", optimizer)
    assert evaluate(held_out)["logloss"] < best + 0.02


def test_sparse_features_may_be_tiny(train):
    rows = saved("rows", "".join(f"{i % 2} {i % 10}:{1 + i % 3}e-6\n" for i in range(1000)))
    train("logistic", rows)
    assert evaluate(rows)["logloss"] < 0.1


def test_values_of_one_kind_keep_their_proportions(train):
    """As with tf-idf. Newton's method, told the spread of the true weights, gives the bar."""
    random, rows, spread = np.random.default_rng(0), 1000, 60
    x = (random.random((3000, 400)) < 0.03) * 0.01 * 3 ** random.uniform(-1, 1, 400)
    logits = x @ random.normal(0, spread, 400)
    clicked = np.random.default_rng(1).logistic(size=len(x)) < logits
    lines = [
        f"{y:d} " + " ".join(f"{i}:{row[i]:.7g}" for i in row.nonzero()[0]) + "\n"
        for y, row in zip(clicked.tolist(), x, strict=True)
    ]
    train("logistic", saved("train", "".join(lines[:rows])))
    known, weights, l2 = x[:rows], np.zeros(400), spread**-2
    for _ in range(5):
        p = 1 / (1 + np.exp(-known @ weights))
        curvature = known.T * (p * (1 - p)) @ known + l2 * np.eye(400)
        weights -= np.linalg.solve(curvature, known.T @ (p - clicked[:rows]) + l2 * weights)
    best = log_loss(x[rows:] @ weights, clicked[rows:])
    assert evaluate(saved("test", "".join(lines[rows:])))["logloss"] < best + 0.01


def test_cells_with_colons_are_categories(train):
    rows = saved("rows", "".join(f"{i % 2}\tuser:{i % 10}\tad:{i % 3}\n" for i in range(200)))
    assert len(train("logistic", rows)["keys"]) == 13
    assert evaluate(rows)["accuracy"] == 1


def test_only_fm_learns_pairs(train):
    pairs = np.random.default_rng(0).integers(10, size=(2000, 2))
    rows = saved("rows", "".join(f"{(a + b) % 2} {a}:1 {10 + b}:1\n" for a, b in pairs))
    train("logistic", rows)
    assert evaluate(rows)["accuracy"] < 0.7
    assert train("fm", rows, "--dim", 11)["factors"].shape == (20, 11)
    assert evaluate(rows)["accuracy"] == 1


def test_two_workers_learn_a_sorted_table_from_its_parts(train, monkeypatch):
    """Parts begin with either class, and later rows have keys that the first ones lack."""
    monkeypatch.setenv("GRADBUS_PART_BYTES", "20000")
    random = np.random.default_rng(0)
    user, item = np.sort(random.integers(300, size=24_000)), random.integers(20, size=24_000)
    logits = 2.0 * (user % 2) - 2.0 * (item % 2)
    clicked = random.logistic(size=len(user)) < logits
    cells = zip(np.where(clicked, "yes", "no"), user, item, strict=True)
    rows = saved("rows", "click,user,item\n" + "".join(f"{y},u{u},i{i}\n" for y, u, i in cells))
    assert len(train("logistic", rows)["keys"]) == 320
    assert evaluate(rows)["logloss"] < log_loss(logits, clicked)


@pytest.mark.parametrize("in_rounds", [[], ["--mode", "sync"]])
def test_l1_leaves_noise_out_of_the_file(train, in_rounds):
    lines, best = planted(2000)
    rows = saved("rows", "".join(f"{line[:-1]} {1000 + i}:1\n" for i, line in enumerate(lines)))
    assert len(train("logistic", rows)["keys"]) == 2022
    sparse = train("logistic", rows, "--l1", 1.5, *in_rounds)
    assert keys_of(sparse) == list(range(1, 23)) and sparse["weights"].all()
    assert evaluate(rows)["logloss"] < best + 0.02


LARGE_KEYS = [2, 2**32 + 2, 2**53 + 1, 2**63, 2**64 - 1]


def test_libsvm_in_every_form(train):
    clean = ["1", "0 3:1", "1 0:2", "1 2:0.5 9:0.001", "0 2:1 9:1", "0 3:3 5:1"]
    clean += [f"{i % 2} {key}:1" for i, key in enumerate(LARGE_KEYS)]
    messy = "\ufeff# rows\r\n1.0\r\n\r\n-1\t3:1 7:0 \r\n\ufeff1 0:2\r"
    messy += "+1 qid:4 2:0.5 9:1e-3 # note\n-1 9:1 2:1\n0 3:1 5:1 3:+2\n" + "\n".join(clean[6:])
    assert set(keys_of(train("logistic", saved("messy", messy)))) == {0, 3, 5, 9, *LARGE_KEYS}
    expected = predict(saved("clean", "\n".join(clean)))
    assert predict("messy").tolist() == expected.tolist()
    assert evaluate("messy") == evaluate("clean")
    assert predict(saved("unlabelled", "3:1\n0:2\n")).tolist() == expected[1:3].tolist()
    bias = load_file("model.safetensors")["bias"][0]
    assert expected[0] == pytest.approx(1 / (1 + np.exp(-bias)))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 3:1 4", "rows, line 3, column 7: '4' is not INDEX:VALUE"),
        ("1 -3:1", "line 3, column 3: '-3:1' is not INDEX:VALUE"),
        ("1 18446744073709551616:1", "with an index from 0 to 2^64-1"),
        ("1 3: 4:1", "line 3, column 3: '3:' needs a finite number"),
        ("1 3:nan", "'3:nan' needs a finite number"),
        ("1 2:3:1", "'2:3:1' needs a finite number"),
        ("1,0 3:1", "line 3, column 1: '1,0' is not a label"),
        ("3:1", "line 3: the line must start with a label"),
        ("2 3:1", "line 3: the label 2 would be a third class"),
        ("1 3:1\0", "line 3: a NUL byte"),
    ],
)
def test_a_bad_line_is_named(train, line, message):
    done = train("logistic", saved("rows", f"1 1:1\n0 2:1\n{line}\n"), check=False)
    assert done.returncode == 1 and message in done.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 1:1\n1 2:1\n", "every row has the label 1"),
        ("# nothing\n", "has no rows"),
        ("a,b\n1,x\n2,y\n3,z\n", "pass --label"),
        ("click,b\n1,x\n,y\n", "line 3, column 1 (click): the label is missing"),
    ],
)
def test_input_without_two_classes_is_refused(train, content, message):
    done = train("logistic", saved("rows", content), check=False)
    assert done.returncode != 0 and message in done.stderr


def log_rows():
    random = np.random.default_rng(0)
    for _ in range(600):
        site, price = random.choice(["a99f214a", "Köln", ""]), random.random()
        clicked = random.logistic() < 3 * (site == "Köln") - 4 * price
        yield {
            "click": "yes" if clicked else "no",
            "site": site,
            "price": f"{price:.2f}" if price > 0.1 else "",
            "slot": str(random.integers(5)),
        }


def table(name, columns):
    out = io.StringIO()
    writer = csv.DictWriter(out, columns, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(log_rows())
    return saved(name, out.getvalue())


@pytest.mark.parametrize("kind", ["logistic", "fm"])
def test_the_manual_predicts_as_gradbus_does(train, kind):
    flags = ["--factor-l2", 0] if kind == "fm" else []
    model = train(kind, table("log", ["click", "site", "price", "slot"]), *flags)
    assert evaluate("log")["auc"] > 0.8
    documented = {int(key, 16) for key in re.findall(r"\| 0x(\w{16}) \|", MANUAL)}
    assert len(documented) == 4 and documented < set(keys_of(model))
    manual = {}
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], manual)
    expected = [manual["predict"](row) for row in log_rows()]
    assert predict(table("new", ["slot", "price", "site"])) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("columns", [["site"], ["site", "price"]])
def test_predict_gives_a_line_for_a_row_of_empty_cells(train, columns):
    train("logistic", table("log", ["click", *columns]))

    def lines(*cells, header=True):
        rows = [columns] * header + [[cell, cell and "NA"][: len(columns)] for cell in cells]
        return predict(saved("new", "".join(",".join(row) + "\n" for row in rows))).tolist()

    missing, known = lines("NA", "Köln")
    assert missing != known
    assert lines("", "Köln", "", "Köln", "") == [missing, known, missing, known, missing]
    assert lines("", "Köln", header=False) == [missing, known]
    assert lines("") == [missing]


@pytest.mark.parametrize("kind", ["logistic", "fm"])
def test_init_from_keeps_the_old_features_and_adds_new_ones(train, kind):
    first = planted_pair(1000)[0]
    old = train(kind, first, "--epochs", 3, model="old.safetensors")
    second = saved("second", "".join(planted(1000, seed=2, first=100)[0]) + "1 3:1\n")
    new = train(kind, second, "--init-from", "old.safetensors", "--epochs", 3)
    assert keys_of(new) == [*range(1, 23), *range(100, 122)]
    for name in set(old) - {"bias", "keys", "scaled_keys", "scales", "idle_keys", "idle_states"}:
        assert np.array_equal(old[name][3:], new[name][3:22]), name
    squared_gradients = new["weight_states"][2, 1] - old["weight_states"][2, 1]
    assert 0 < squared_gradients <= 3 * 2**2


@pytest.mark.parametrize("epochs", [2, 8, 32])
def test_init_from_adds_to_the_evidence_that_l1_held_back(train, epochs):
    """A row pulls its features by a half, so four rows are short of 3, and eight are not."""
    day = saved("day", "0\n1\n" * 200 + "1 7:1\n" * 4 + "0\n" * 5 + "1 8:1\n")
    old = train("logistic", day, "--l1", 3, "--epochs", 8, model="old.safetensors")
    assert keys_of(old) == [] and old["idle_keys"].tolist() == [7]
    assert old["idle_states"][0].tolist() == pytest.approx([-2 * 8, 8], rel=0.5)

    again = ["--init-from", "old.safetensors", "--epochs", epochs]
    assert keys_of(train("logistic", day, *again)) == [7]
    new = train("logistic", saved("other", "0\n1\n" * 200 + "1 9:1\n0\n" * 4), *again)
    assert keys_of(new) == [] and new["idle_keys"].tolist() == [7, 9]
    carried, gathered = new["idle_states"][:, 0]
    assert carried == pytest.approx(old["idle_states"][0, 0] * epochs / 8)
    # Each pull is a half, less the mean of a step's 34 rows, which has a deviation of 0.5 / √34.
    assert gathered == pytest.approx(-2 * epochs, rel=1 / 34 + 3 / np.sqrt(34 * 4 * epochs))


def test_init_from_keeps_the_penalties_of_one_pass(train):
    rows = planted_pair(1000)[0]
    train("logistic", rows, "--l1", 0.5, "--l2", 4, "--epochs", 10, model="old.safetensors")
    flags = ["--init-from", "old.safetensors", "--epochs", 2]
    done = train("logistic", saved("few", "1 1:1e6\n0 1:1e6\n"), *flags, check=False)
    assert "--l1 0.5 --l2 4" in done.stderr
    assert predict(rows) == pytest.approx(predict(rows, "old.safetensors"), abs=0.01)


def test_init_from_with_another_optimizer_starts_from_the_same_weights(train):
    rows, held_out, best = planted_pair()
    train("logistic", rows, "--optimizer", "adam", model="old.safetensors")
    flags = ["--init-from", "old.safetensors", "--optimizer", "ftrl", "--lr", 1e-5]
    train("logistic", rows, *flags, "--epochs", 1)
    assert predict(held_out) == pytest.approx(predict(held_out, "old.safetensors"), abs=0.01)
    assert "is a model of 'train logistic'" in train("fm", rows, *flags, check=False).stderr


def test_validation_and_kept_tables(shared_cluster):
    rows, held_out, best = planted_pair()
    flags = ["--valid", held_out, "--name", "kept", "--keep", "--json", "--epochs", 5]
    done = shared_cluster.cli("train", "fm", rows, "-o", "model.safetensors", *flags)
    assert json.loads(done.stdout)["validation"]["logloss"] == pytest.approx(best, abs=0.05)
    model = load_file("model.safetensors")
    with gradbus.connect(shared_cluster.endpoint) as ps:
        assert np.array_equal(ps.table("kept").pull(model["keys"])[:, 0], model["weights"])
        assert np.array_equal(ps.table("kept.factors").pull(model["keys"]), model["factors"])


def test_divergence_gives_advice_and_no_model(train, tmp_path):
    done = train("logistic", planted_pair()[0], "--optimizer", "sgd", "--lr", 1e5, check=False)
    assert done.returncode == 1 and "diverged" in done.stderr and "lower --lr" in done.stderr
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(("rows", "columns"), [(30, 300), *[(2000, 600)] * (not SANITIZED)])
def test_default_factors_bear_many_columns_that_most_rows_share(train, rows, columns):
    random = np.random.default_rng(0)
    cells = random.random((rows, columns)) < 0.1
    logits = (cells - 0.1) @ random.normal(size=columns) * 6 / columns**0.5 - 1
    clicked = random.random(rows) < 1 / (1 + np.exp(-logits))
    header = ",".join(["y", *(f"f{i}" for i in range(columns))])
    np.savetxt("wide.csv", np.c_[clicked, cells], "%d", ",", header=header, comments="")
    train("fm", "wide.csv", "--label", "y")
    assert evaluate("wide.csv")["logloss"] < log_loss(logits, clicked) + 0.1


def test_a_damaged_model_is_refused(train):
    model = train("logistic", saved("rows", "1 1:1\n0 2:1\n"))
    with safe_open("model.safetensors", "numpy") as file:
        metadata = file.metadata()
    for name, value in [("weights", model["weights"][:1]), ("bias", model["bias"] * np.nan)]:
        save_file(model | {name: value}, "damaged.safetensors", metadata)
        done = run_gradbus("predict", "damaged.safetensors", "rows", check=False)
        assert done.returncode == 1 and f"the tensor '{name}'" in done.stderr


def test_a_job_survives_the_death_of_a_shard(new_cluster):
    """A lone worker is deterministic, so an update lost or repeated would show."""
    cluster = new_cluster(shards=2, workers=1, durable=True).start()
    rows, held_out, best = planted_pair()
    flags = ["train", "fm", rows, "--epochs", "30", "--seed", "1"]
    cluster.cli(*flags, "-o", "calm.safetensors")

    cluster.workers[0].stop()
    job = int(cluster.cli(*flags, "--detach").stdout)
    cluster.shards[1].process.send_signal(signal.SIGSTOP)  # so the job can't end before it dies
    cluster.workers[0].start()
    wait_for(lambda: cluster.call("job", job=job)["active_workers"], "the worker to begin")
    cluster.shards[1].kill()
    cluster.shards[1].start()
    wait_for(lambda: cluster.call("job", job=job)["tasks_done"] > 0, "some updates")
    cluster.shards[0].kill()
    cluster.shards[0].start()
    cluster.cli("attach", job, "-o", "model.safetensors")
    calm, disturbed = load_file("calm.safetensors"), load_file("model.safetensors")
    assert all(np.array_equal(calm[name], disturbed[name]) for name in calm)
    assert evaluate(held_out)["logloss"] < best + 0.03
