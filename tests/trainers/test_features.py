"""From cells to features and labels, in click models and networks."""

import json
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import ROOT, Cluster, refusal, run_gradbus
from networks import write_table
from safetensors import safe_open

pytestmark = pytest.mark.usefixtures("in_tmp_path")

MODEL = "model.safetensors"
both = pytest.mark.parametrize("kind", ["logistic", "mlp"])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), shards=1, workers=1).start() as started:
        yield started


@pytest.fixture
def train(cluster):
    def run(kind, data, *flags, check=True):
        """Gives what it says."""
        quick = ["--weight-decay=0.001", "--epochs=30", "--hidden=16"] if kind == "mlp" else []
        path = table(data, "train.csv") if isinstance(data, dict) else data
        done = cluster.cli("train", kind, path, "-o", MODEL, *quick, *flags, check=check)
        assert done.returncode == (not check), done.stderr
        return done.stderr

    return run


def table(columns, name="new.csv"):
    return write_table(name, columns)


def evaluate(data, *flags):
    path = table(data) if isinstance(data, dict) else data
    return json.loads(run_gradbus("eval", MODEL, path, *flags).stdout)


def predict(data, *flags):
    """Each row's probability of the last class."""
    path = table(data) if isinstance(data, dict) else data
    lines = run_gradbus("predict", MODEL, path, *flags).stdout.splitlines()
    return np.array([line.split("\t")[-1] for line in lines], float)


def settings():
    with safe_open(MODEL, "np") as file:
        return json.loads(file.metadata().get("settings") or file.metadata()["model"])


def roles():
    return {column["name"]: column["role"] for column in settings()["columns"]}


def signal(rows=400):
    """Normal values, their signs as labels, and uniform noise."""
    random = np.random.default_rng(0)
    z = random.normal(size=rows).round(4)
    return z, (z > 0).astype(int), random.random(rows)


def hide(values, where, by):
    return [by if hidden else value for value, hidden in zip(values, where, strict=True)]


# Each keeps the order of the values that it doesn't hide, so only hidden rows can be missed.
DISGUISES = {
    "placeholder": lambda z, u: hide(z, u < 0.25, "unknown"),
    "mostly placeholder": lambda z, u: hide(z, u < 0.7, "unasked"),
    "rare placeholder": lambda z, u: hide((100 * z).astype(int), u < 0.05, "tbd"),
    "outlier": lambda z, u: hide(z, u == u.min(), 99999),
    "sentinel": lambda z, u: hide(z, u < 0.2, -999),
    "two sentinels": lambda z, u: hide(hide(z, u < 0.2, 998), u < 0.1, 999),
    "long tail": lambda z, _: np.exp(4 * z),
    "large offset": lambda z, _: 1.7e9 + 10 * z,
    "time or zero": lambda z, u: hide(1.7e9 + 10 * z, u < 0.1, 0),
}


@pytest.mark.parametrize("kind", ["logistic", pytest.param("mlp", marks=pytest.mark.heavy)])
@pytest.mark.parametrize("disguise", DISGUISES)
def test_no_column_of_numbers_is_lost_or_flattened(train, kind, disguise):
    z, label, noise = signal()
    train(kind, {"x": DISGUISES[disguise](z, noise), "label": label})
    fresh = np.array([-1.5, -0.5, 0.5, 1.5, 0])
    scores = predict({"x": DISGUISES[disguise](fresh, np.array([1, 1, 1, 1, 0]))})
    assert (scores[:2] < 0.2).all() and (scores[2:4] > 0.8).all()


@pytest.mark.parametrize("share", [0.3, 1])
@pytest.mark.parametrize("disguise", ["outlier", "long tail", "large offset"])
def test_nor_is_an_index_of_a_sparse_format(train, tmp_path, disguise, share):
    z, label, noise = signal(1000)
    values = DISGUISES[disguise](z + 5 * (disguise == "outlier"), noise)
    lines = [f"{y} 1:1 7:{x:.12g}\n" for y, x in zip(label, values, strict=True)]
    (tmp_path / "train").write_text("".join(hide(lines, noise > share, "0 1:1\n")))
    (tmp_path / "test").write_text("".join(hide(lines, noise > share, "")))
    train("logistic", "train")
    assert evaluate("test")["accuracy"] > 0.9


@both
def test_a_stray_word_among_numbers_is_a_fault_that_can_be_skipped(train, kind):
    z, label, _ = signal()
    rows = {"x": hide(z, np.arange(len(z)) == 5, "1.2.3"), "label": label}
    said = train(kind, rows, check=False)
    assert re.search(r"line 7, column 1 \(x\): '1.2.3' is not a number.*--missing", said)
    assert "skipped" in train(kind, rows, "--max-bad-rows=1")
    assert np.isnan(predict(rows, "--max-bad-rows=1")).nonzero()[0].tolist() == [5]
    train(kind, rows, "--missing=1.2.3")
    assert predict(rows)[5] == predict({"x": ["NA"], "other": [1]})[0]


@both
def test_row_numbers_and_ids_are_no_features(train, kind):
    rows = np.arange(60)
    shuffled = rows // 30 * 30 + rows * 7 % 30
    ids = {"Unnamed: 0": shuffled, "PassengerId": rows + 1, "id": [f"r{row}" for row in rows]}
    data = {**ids, "day": rows, "shop_id": rows % 4, "paid": shuffled, "label": rows // 30}
    assert "row numbers or ids" in train(kind, data)
    assert {name for name, role in roles().items() if role == "ignored"} == set(ids)
    assert roles()["shop_id"] == "categorical"
    train(kind, data, "--numeric=PassengerId")
    assert roles()["PassengerId"] == "numeric"


def test_doubtful_roles_are_reported(train):
    z, label, noise = signal(200)
    odd = hide(z.astype(str), noise < 0.3, None)
    odd = [cell or f"<{row}" for row, cell in enumerate(odd)]
    said = train("logistic", {"odd": odd, "tag": [f"t{u}" for u in noise], "label": label})
    assert re.search("'odd' has many numbers.*--missing", said)
    assert re.search("'tag' has another value.*--ignore", said)


@pytest.mark.parametrize("name", ["X", "...1", "_c0", "level_0", ""])
def test_an_index_that_a_program_renamed_is_no_feature(train, name):
    z, label, _ = signal(30)
    rows = np.arange(30)
    data = {"town": ["a", "b"] * 15, name: rows, "n": rows + 5, "key": rows**2, "x": z}
    said = train("logistic", data | {"label": label})
    assert list(roles().values()).count("ignored") == 1 and list(roles().values())[1] == "ignored"
    assert re.search("'n' counts up.*--ignore", said) and re.search("'key' rises.*--ignore", said)


@pytest.mark.parametrize("form", ["(3,[0,2],[{},1.0])", "[{} 1. ]", "price:{}"])
def test_numbers_inside_text_are_not_flattened_unasked(train, form):
    z, label, _ = signal(30)
    data = {"x": [form.format(value) for value in z], "z": z, "label": label}
    assert re.search("'x' has numbers inside text.*--categorical", train("fm", data, check=False))
    train("mlp", data, "--categorical=x", "--epochs=1")
    assert "Column" not in train("mlp", data, "--init-from", MODEL, "--epochs=1")


def test_text_that_may_be_no_category_is_pointed_out(train):
    z, label, _ = signal(30)
    doubtful = {
        "mass": [f"{value} kg" for value in z],
        "day": [f"1/{day + 1}/2024" for day in range(30)],
        "tags": [["['a', 'b']", "['c']"][one] for one in label],
    }
    plain = {
        "term": ["36 months", "60 months"] * 15,
        "bin": [f"({row}.5, {row + 1}.5]" for row in range(30)],
        "seat": [f"{row}B" for row in range(30)],
        "host": [f"10.1.2.{row + 100}" for row in range(30)],
    }
    said = train("logistic", doubtful | plain | {"label": label})
    assert dict(re.findall(r"Column '(\w+)' has (\w+)", said)) == {
        "mass": "numbers",
        "day": "dates",
        "tags": "lists",
    }


@both
def test_times_are_the_same_seconds_in_text_as_in_parquet(train, kind):
    z, label, _ = signal(100)
    times = np.datetime64("2024-03-01T00:00:00") + (z * 1e6).astype("timedelta64[s]")
    data = {"at": times.astype(str), "label": label}
    train(kind, data, "--numeric=at")
    train(kind, data, "--init-from", MODEL, "--epochs=1")
    assert evaluate(data)["accuracy"] > 0.9
    pq.write_table(pa.table({"at": times}), "new.parquet")
    zoned = [f"{time + 7200}.000+02:00".replace("T", " ") for time in times]
    assert predict(data).tolist() == predict("new.parquet").tolist()
    assert predict(data).tolist() == predict({"at": zoned}).tolist()
    assert predict({"at": ["2024-03-01"]}) == predict({"at": ["2024-03-01T00:00Z"]})
    assert "not a date" in refusal("predict", MODEL, table({"at": ["2024-02-30"]}))


@both
def test_booleans_and_dollars_can_be_numbers(train, kind):
    z, label, _ = signal(100)
    for cells in z > 0, [f"${1000 * value + 5000:,.0f}" for value in z]:
        train(kind, {"x": cells, "label": label}, "--numeric=x")
        assert evaluate("train.csv")["accuracy"] > 0.9


def test_a_third_class_does_not_make_another_column_the_label(train):
    data = {"x": [0.5, 1.5, 2.5], "label": ["yes", "no", "yse"], "member": [0, 1, 0]}
    assert "line 4, column 2 (label)" in train("logistic", data, check=False)


@both
def test_spellings_of_a_category_or_label_are_one(train, kind):
    clean = {"city": ["São Paulo", "Oslo"] * 30, "label": ["Spam", "ham"] * 30}
    variants = [unicodedata.normalize("NFD", "São Paulo"), "São\u00a0Paulo", "SÃO PAULO"]
    train(kind, clean)
    expected = predict(clean)
    assert predict({"city": variants, "extra": [1] * 3}).tolist() == [expected[0]] * 3
    messy = {"city": list(clean["city"]), "label": list(clean["label"])}
    messy["city"][2:8:2], messy["label"][4], messy["label"][7] = variants, "spam", "ham\u00a0"
    assert "--case-sensitive" in train(kind, messy)
    assert predict(clean) == pytest.approx(expected, abs=0.02)
    assert len(set(predict({"city": ["São Paulo", *variants], "extra": [1] * 4}))) == 1
    assert settings()["classes"] == ["ham", "Spam"]


@both
def test_a_model_of_version_1_compares_bytes_as_it_did(kind, tmp_path):
    (tmp_path / MODEL).write_bytes(
        (ROOT / f"tests/compat/1.0.0/models/{kind}.safetensors").read_bytes()
    )
    colours = ["grün", "unseen", "GRÜN", unicodedata.normalize("NFD", "grün")]
    known, *others = predict({"price": [5] * 4, "colour": colours})
    assert known not in others and len(set(others)) == 1


@both
def test_ids_that_differ_by_case_stay_apart_and_the_flag_is_named(train, kind):
    data = {"item": ["aB3", "Ab3"] * 30, "other": [0.5] * 60, "label": [0, 1] * 30}
    assert "--ignore-case" in train(kind, data)
    assert evaluate(data)["accuracy"] == 1
    train(kind, data, "--ignore-case=item")
    assert evaluate(data)["auc"] == 0.5
    words = data | {"item": ["polish", "Polish"] * 30}
    train(kind, words, "--case-sensitive=item")
    assert evaluate(words)["accuracy"] == 1


@pytest.mark.heavy
@both
def test_a_spelling_beyond_the_first_rows_is_reported(train, kind):
    rows = 6000
    data = {"city": ["Oslo", "Lima"] * (rows // 2), "note": ["x" * 300] * rows}
    data["city"][-1], data["label"] = "LIMA", [0, 1] * (rows // 2)
    said = train(kind, data, "--ignore=note", "--epochs=1")
    assert "both 'Lima' and 'LIMA'" in said and "--ignore-case" in said


@pytest.mark.parametrize(
    ("positive", "negative"),
    [
        ("click", "no_click"),
        ("junk", "not spam"),
        ("fraud", "non-fraud"),
        ("paid", "unpaid"),
        ("Attended", "NoShow"),
        ("normal", "abnormal"),
        ("yes", "no"),
    ],
)
def test_the_positive_class_is_not_the_negated_one(train, positive, negative):
    train("logistic", {"x": [0.5, 9.5] * 5, "label": [negative, positive] * 5})
    done = run_gradbus("predict", MODEL, table({"x": [9.5]}))
    assert float(done.stdout) > 0.7 and f"probability of '{positive}'" in done.stderr


@both
def test_the_positive_class_can_be_chosen(train, kind):
    data = {"x": [0.5, 9.5] * 20, "label": ["stayed", "left"] * 20}
    assert "neither of the classes" in train(kind, data, "--positive=gone", check=False)
    train(kind, data, "--positive=left")
    assert predict({"x": [9.5]}) > 0.7
    answer = json.loads(run_gradbus("predict", MODEL, "new.csv", "--json").stdout)
    assert answer["classes"][-1] == "left"
    assert "keeps" in train(kind, data, "--init-from", MODEL, "--positive=stayed", check=False)
    if kind == "logistic":
        assert predict({"x": [9.5]}, "--positive=stayed") < 0.3


@both
def test_shifted_columns_are_refused(train, kind, tmp_path):
    z, label, noise = signal(40)
    train(kind, {"a": z, "b": noise, "label": label})
    (tmp_path / "plain").write_text("0.1,0.5,1\n1.9,0.5,\n")
    assert predict("plain").tolist() == predict({"a": [0.1, 1.9], "b": [0.5, 0.5]}).tolist()
    (tmp_path / "shifted").write_text("7,0.1,0.5\n8,1.9,0.5\n")
    assert "'0.5' is in the label's place" in refusal("predict", MODEL, "shifted")


def test_labels_that_a_network_lacks_are_named(train):
    train("mlp", {"x": [0.5, 1.5, 2.5] * 20, "label": ["a", "b", "c"] * 20})
    strange = table({"x": [0.5, 1.5], "label": ["a.", "b."]})
    assert "line 2, column 2 (label): the label 'a.' is no" in refusal("eval", MODEL, strange)
    done = run_gradbus("eval", MODEL, table({"x": [0.5, 1.5], "label": ["a", "d"]}))
    assert json.loads(done.stdout)["accuracy"] == 0.5
    assert "'d' is no class" in done.stderr and "1 of 2" in done.stderr


@pytest.mark.heavy
@both
def test_types_are_kept_and_a_list_is_a_bag(train, kind):
    random = np.random.default_rng(0)
    tags = [random.choice(list("abcdef"), random.integers(4)).tolist() for _ in range(400)]
    codes = random.integers(4, size=400)
    label = [int("a" in own or code == 2) for own, code in zip(tags, codes, strict=True)]
    numbers = [[ord(tag) for tag in own] for own in tags]
    for bags in tags, numbers:
        columns = {"tags": [None, *bags], "code": ["0", *map(str, codes)], "label": [0, *label]}
        pq.write_table(pa.table(columns), "rows.parquet")
        train(kind, "rows.parquet")
        assert roles()["code"] == "categorical" and evaluate("rows.parquet")["accuracy"] == 1
    pq.write_table(pa.table({"tags": [[97, 98], [98, 97, 97]], "code": ["1", "1"]}), "new.parquet")
    first, second = predict("new.parquet")
    assert first == pytest.approx(second, abs=1e-6)


def weighted_rows():
    """The heavy rows follow another rule than the light ones."""
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 2)).round(3)
    weight = random.choice([0, 0.5, 2, 40], len(x), p=[0.1, 0.4, 0.3, 0.2])
    logit = x[:, 0] + np.where(weight > 2, 2, -2) * x[:, 1]
    label = (random.logistic(size=len(x)) < logit).astype(int)
    return x, weight, label, {"a": x[:, 0], "b": x[:, 1], "label": label, "w": weight}


@pytest.mark.heavy
def test_weights_mean_what_they_do_in_scikit_learn(train, tmp_path):
    from sklearn import metrics
    from sklearn.linear_model import LogisticRegression

    x, weight, label, data = weighted_rows()
    lines = [f"{y}:{w} 1:{a} 2:{b}\n" for a, b, y, w in zip(*data.values(), strict=True)]
    (tmp_path / "rows.svm").write_text("".join(lines))
    z = (x - x[weight > 0].mean(axis=0)) / x[weight > 0].std(axis=0)
    for kind, path, flags, tolerance in [
        ("logistic", table(data, "rows.csv"), ["--weight=w"], 0.01),
        ("logistic", "rows.svm", [], 0.01),
        ("mlp", "rows.csv", ["--weight=w"], 0.02),
    ]:
        own = ["--l2=1"] if kind == "logistic" else ["--hidden=none"]
        train(kind, path, *flags, *own)
        peer = LogisticRegression(C=1).fit(z, label, sample_weight=weight)
        scores = predict(path)
        assert np.abs(scores - peer.predict_proba(z)[:, 1]).mean() < tolerance
        assert evaluate(path, *flags) == pytest.approx(
            {
                "rows": len(x),
                "accuracy": metrics.accuracy_score(label, scores > 0.5, sample_weight=weight),
                "logloss": metrics.log_loss(label, scores, sample_weight=weight),
                "auc": metrics.roc_auc_score(label, scores, sample_weight=weight),
            },
            abs=1e-5,
        )


def test_penalties_keep_their_proportion_to_the_weights():
    *_, data = weighted_rows()
    scores = []
    for weight in 2, 8:
        rows = table(data | {"w": [weight] * len(data["w"])})
        flags = ["--weight=w", f"--l2={128 * weight}", "--epochs=3", "--workers=1", "--threads=1"]
        run_gradbus("train", "logistic", rows, "-o", MODEL, *flags)
        scores.append(predict(rows))
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)


@both
def test_weights_go_on_with_a_model_and_bad_ones_are_named(train, kind):
    _, weight, _, data = weighted_rows()
    train(kind, data, "--weight=w", "--epochs=2", "--valid", table(data, "valid.csv"))
    plain = {name: data[name] for name in ("a", "b", "label")}
    assert "weigh alike" in train(kind, data, "--weight=w", "--epochs=2", "--valid", table(plain))
    assert "no column 'w'" in refusal("eval", MODEL, "new.csv", "--weight=w")
    assert "no column 'w'" in train(kind, data, "new.csv", "--weight=w", check=False)
    assert evaluate(data) == evaluate(plain) != evaluate(data, "--weight=w")
    assert evaluate(plain | {"n": weight}, "--weight=n") == evaluate(data, "--weight=w")
    assert "model's feature" in refusal("eval", MODEL, "valid.csv", "--weight=a")
    assert "weight: w" in train(kind, data, "--init-from", MODEL, "--epochs=1")
    assert "weight: w" not in train(kind, plain, "--init-from", MODEL, "--epochs=1")
    for bad, fault in (-1, "the weight -1 is negative"), ("", "the weight is missing"):
        said = train(kind, data | {"w": [1, bad, *weight[2:]]}, "--weight=w", check=False)
        assert f"line 3, column 4 (w): {fault}" in said
    said = train(kind, data | {"w": 0 * weight}, "--weight=w", check=False)
    assert "weight above 0" in said or "weigh 0" in said


@pytest.mark.parametrize("kind", ["fm", pytest.param("mlp", marks=pytest.mark.heavy)])
def test_the_manual_predicts_untidy_rows_as_gradbus_does(train, kind):
    z, label, noise = signal(200)
    data = {name: DISGUISES[name](z, np.roll(noise, i)) for i, name in enumerate(DISGUISES)}
    data |= {"city": hide(["Köln"] * len(z), z > 0.5, "Oslo"), "label": label}
    data["town"] = hide(hide(["Bern"] * len(z), z > 0, "Rome"), z > 1, "ROME")
    train(kind, data)
    data["city"][:2] = "KÖLN", unicodedata.normalize("NFD", "Köln")
    expected = predict(data)
    names = {"print": id}
    manual = (ROOT / f"docs/reference/{'clicks' if kind == 'fm' else 'networks'}.md").read_text()
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    rows = [dict(zip(data, map(str, row), strict=True)) for row in zip(*data.values(), strict=True)]
    found = [*map(names["predict"], rows)] if kind == "fm" else names["x"][:, 1].tolist()
    assert found == pytest.approx(expected, abs=1e-5)
