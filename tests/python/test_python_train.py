"""gradbus.train gives what the command gives, whatever form the data has."""

import datetime
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from doc_examples import program_in, promised_by
from harness import run_gradbus
from safetensors.numpy import load_file, save_file

import gradbus
from gradbus._training.sentences import write_sentences

ROWS = 300
# With these a job is quick, and gives the same model every time.
FIXED = {"workers": 1, "shards": 1, "epochs": 3}
TUNED = {"logistic": {"lr": 0.5, "l2": 0.1}, "mlp": {"weight_decay": 0, "hidden": [8, 4]}}
TUNED["fm"] = TUNED["logistic"] | {"factor_l2": 0.1, "dim": 2}

random = np.random.default_rng(1)
X = random.normal(size=(ROWS, 3))
ABOVE = X[:, 0] > 0
FRAME = pd.DataFrame(
    {
        "size": np.where(random.random(ROWS) < 0.1, np.nan, X[:, 0]),
        "zip": pd.Categorical(random.integers(1000, 1004, ROWS)),
        "city": random.choice(["Köln", "new york", None], ROWS),
        "bought": ABOVE.astype(int),
    },
    index=random.permutation(ROWS),
)
SENTENCES = [list(random.choice(topic, 6)) for topic in [["a", "b", "c"], ["x", "y", "é"]] * 100]


def train(kind, *data, **flags):
    return gradbus.train(kind, *data, **FIXED | TUNED.get(kind, {}) | {"verbose": False} | flags)


def by_command(kind, source, *words):
    flags = FIXED | TUNED.get(kind, {})
    spelled = {name: ",".join(map(str, np.atleast_1d(value))) for name, value in flags.items()}
    words += tuple(f"--{name.replace('_', '-')}={text}" for name, text in spelled.items())
    run_gradbus("train", kind, source, "-o", source.with_suffix(".safetensors"), *words)
    return source.with_suffix(".safetensors")


def assert_same(model, path):
    model.save(path.with_name("python.safetensors"))
    np.testing.assert_equal(load_file(path.with_name("python.safetensors")), load_file(path))


def printed_predictions(model, source):
    rows = json.loads(run_gradbus("predict", model, source, "--json").stdout)["predictions"]
    return np.array([row["values"] for row in rows], np.float32)


@pytest.fixture(scope="module")
def clicks():
    return train("logistic", FRAME, label="bought", valid=FRAME[:100])


@pytest.fixture(scope="module")
def words():
    return train("word2vec", iter(SENTENCES), dim=8)


@pytest.mark.parametrize("kind", ["fm", "mlp"])
def test_a_frame_gives_the_model_and_the_scores_of_its_csv_file(kind, tmp_path):
    FRAME.to_csv(source := tmp_path / "rows.csv", index=False)
    expected = by_command(kind, source, "--label=bought", "--categorical=zip")
    model = train(kind, FRAME, label="bought")
    assert_same(model, expected)
    assert model.kind == kind
    assert model.evaluate(FRAME) == json.loads(run_gradbus("eval", expected, source).stdout)
    probabilities = model.predict_proba(FRAME.iloc[:, 2::-1])
    assert np.array_equal(probabilities[:, 1], printed_predictions(expected, source)[:, -1])
    assert np.allclose(probabilities.sum(axis=1), 1)
    both = gradbus.load(expected).predict([source, str(source)])
    assert both.tolist() == 2 * probabilities.argmax(axis=1).tolist()


def test_other_forms_of_a_table_give_the_same_predictions(clicks):
    expected = clicks.predict_proba(FRAME)
    table = pa.Table.from_pandas(FRAME)
    pieces = pa.concat_tables(
        pa.table({**part, "city": pa.array(part["city"]).dictionary_encode()})
        for part in (table[:7].to_pydict(), table[7:].to_pydict())
    )
    rows = FRAME.to_numpy()[:, :3]
    for data in table.to_reader(), pieces, FRAME.to_dict("list"), iter(table.to_pylist()), rows:
        assert np.array_equal(clicks.predict_proba(data), expected)
    assert clicks.evaluate(rows, FRAME.bought) == clicks.evaluate(FRAME)


@pytest.mark.heavy
def test_one_row_may_be_a_series_or_a_dictionary_of_values(clicks):
    expected = clicks.predict_proba(FRAME[:1])
    for row in FRAME.iloc[0], FRAME.iloc[0].to_dict():
        assert np.array_equal(clicks.predict_proba(row), expected)
    cities = train("logistic", FRAME[["city", "bought"]], label="bought")
    one, column = (cities.predict_proba({"city": cell}) for cell in ("Köln", ["Köln"]))
    assert np.array_equal(one, column)


def test_a_column_that_is_not_read_may_hold_anything(clicks):
    frame = FRAME.assign(notes=[{"a": 1}, [2], "three"] * (ROWS // 3))
    model = train("logistic", frame, label="bought", valid=frame[:100], ignore="notes")
    for each in model, clicks:
        assert np.array_equal(each.predict_proba(frame), clicks.predict_proba(FRAME))


def test_labels_in_a_frame_of_one_column_are_no_feature(clicks):
    model = train("logistic", FRAME, FRAME[["bought"]], valid=FRAME[:100])
    assert np.array_equal(model.predict_proba(FRAME.iloc[:, :3]), clicks.predict_proba(FRAME))


def test_one_query_keeps_its_types():
    frame = FRAME[["zip", "bought"]].assign(day=pd.to_datetime(ABOVE.astype(int), unit="D"))
    model = train("fm", frame, label="bought")
    queries = frame[["day"]][:1]
    (expected,) = model.recommend("zip", queries, include_seen=True)
    for query in queries.iloc[0], queries.iloc[0].to_dict():
        assert model.recommend("zip", query, include_seen=True) == expected


@pytest.mark.heavy
def test_polars_gives_the_same_model(clicks):
    import polars as pl

    frame = pl.from_pandas(FRAME).with_columns(
        pl.col("zip").cast(str).cast(pl.Categorical), pl.col("city").cast(pl.Categorical)
    )
    model = train("logistic", frame.lazy(), frame["bought"], valid=frame[:100])
    assert np.array_equal(model.predict_proba(frame), clicks.predict_proba(FRAME))


def test_a_sparse_matrix_gives_the_model_of_its_libsvm_file(tmp_path):
    matrix = scipy.sparse.coo_matrix(np.where(abs(X) > 0.5, X, 0))
    weights = random.integers(1, 4, ROWS)
    lines = (
        f"{2 * label - 1}:{weight} " + " ".join(f"{i}:{x}" for i, x in enumerate(row) if x) + "\n"
        for label, weight, row in zip(ABOVE, weights, matrix.toarray(), strict=True)
    )
    (source := tmp_path / "rows.svm").write_text("".join(lines))
    model = train("logistic", matrix, 2 * ABOVE - 1, weight=weights)
    assert_same(model, by_command("logistic", source))
    assert model.classes.tolist() == [-1, 1]
    assert np.array_equal(model.predict(matrix.toarray()), model.predict(matrix))
    agreed = np.average(model.predict(matrix) == 2 * ABOVE - 1, weights=weights)
    assert model.evaluate(matrix, 2 * ABOVE - 1, weight=weights)["accuracy"] == pytest.approx(
        agreed
    )


def test_a_sparse_matrix_of_another_width_is_refused_unless_it_trains(tmp_path):
    narrow, wide = scipy.sparse.csr_matrix(X[:, :2]), scipy.sparse.csr_matrix(X)
    train("logistic", narrow, ABOVE).save(path := tmp_path / "m.safetensors")
    for rows in wide, X:
        with pytest.raises(gradbus.InvalidArgument, match="has 3 columns, and the model 2"):
            gradbus.load(path).predict(rows)
    assert len(train("logistic", wide, ABOVE, init_from=path).predict(wide)) == ROWS


def test_a_regression_on_arrays_keeps_every_digit():
    rows, target = X + [1e9, 0, 0], X[:, 0] + 1e9  # float32 has no digit left for X
    model = train("mlp", rows, target, epochs=20, weight=np.ones(ROWS), valid=(rows, target))
    predicted = model.predict(scipy.sparse.csr_matrix(rows))
    rmse = np.sqrt(np.mean((predicted - target) ** 2))
    assert predicted.shape == (ROWS,) and rmse < 0.3 and model.classes is None
    assert model.history["valid"]["rmse"].min() == pytest.approx(rmse, rel=1e-4)
    with pytest.raises(gradbus.InvalidArgument, match="has 2 columns, and the model 3"):
        model.predict(rows[:, :2])


def test_images_give_the_model_of_their_idx_files(tmp_path):
    images = random.integers(0, 256, (ROWS, 2, 3), np.uint8)
    digits = images[:, 0].argmax(axis=1).astype(np.uint8)
    for name, array in ("images", images), ("digits", digits):
        head = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (tmp_path / name).write_bytes(head + array.tobytes())
    source, labels = tmp_path / "images", tmp_path / "digits"
    expected = by_command("mlp", source, f"--labels={labels}")
    names = np.array(["a", "b", "c"])
    model = train("mlp", images, names[digits])
    assert_same(model, expected)
    assert np.array_equal(model.predict(images), names[gradbus.load(expected).predict(source)])
    scores = gradbus.load(expected).evaluate(source, labels)
    assert model.evaluate(images.reshape(ROWS, -1), names[digits]) == scores


DAYS = np.array([datetime.date(2024, 1, 1), datetime.date(2024, 2, 29)], "datetime64[D]")


@pytest.mark.parametrize(
    ("classes", "form"),
    [
        (np.array(["10", "007"], object), np.asarray),
        (np.array(["spam", "not spam"], object), scipy.sparse.csr_matrix),
        (np.array([False, True]), scipy.sparse.csr_matrix),
        (np.array([0.1, 2], np.float32), np.asarray),
        (DAYS, np.asarray),
    ],
)
def test_labels_come_back_with_their_type_even_from_a_file(classes, form, tmp_path):
    labels = classes[ABOVE.astype(int)]
    train("logistic", form(X), labels, output=tmp_path / "m.safetensors")
    predicted = gradbus.load(tmp_path / "m.safetensors").predict(form(X))
    assert predicted.dtype == labels.dtype and np.mean(predicted == labels) > 0.9


def test_labels_taken_from_the_frame_are_no_feature_and_odd_columns_are_categories():
    odd = FRAME.assign(band=pd.cut(X[:, 1], 3), mixed=[1, "one", None] * (ROWS // 3))
    columns = train("logistic", odd, odd.bought).report["input"]["columns"]
    assert [(column["name"], column["role"]) for column in columns[1:]] == [
        (name, "label" if name == "bought" else "categorical") for name in odd.columns[1:]
    ]


def test_a_model_pickles_with_its_history_and_can_be_continued(clicks):
    copy = pickle.loads(pickle.dumps(clicks))
    curves = copy.history
    assert curves["train"]["merges"].tolist() == list(range(1, copy.report["merges"] + 1))
    assert curves["valid"]["logloss"].min() == pytest.approx(copy.evaluate(FRAME[:100])["logloss"])
    tiny_steps = train("logistic", FRAME[:50], init_from=copy, lr=1e-9, epochs=1, optimizer="sgd")
    assert np.allclose(tiny_steps.predict_proba(FRAME), clicks.predict_proba(FRAME), atol=0.01)


def test_token_lists_give_the_vectors_and_neighbours_of_their_text(words, tmp_path):
    (source := tmp_path / "text.txt").write_text("\n".join(map(" ".join, SENTENCES)))
    expected = by_command("word2vec", source, "--dim=8")
    assert_same(words, expected)
    assert_same(train("word2vec", pd.Series(SENTENCES), dim=8), expected)
    found = json.loads(run_gradbus("similar", expected, "é", "--json").stdout)["neighbours"]
    nearest = [(each["word"], pytest.approx(each["score"], abs=1e-5)) for each in found]
    assert words.similar("e\u0301") == nearest
    assert words.similar(3 * words.vector("é"), top=3) == [("é", pytest.approx(1)), *nearest[:2]]
    with pytest.raises(gradbus.NotFound, match="'queen' is not among the model's 6 names"):
        words.similar("queen")

    pairs = [("a", "b", 9), ("a", "x", 1.5), ("x", "y", 7)]
    (tmp_path / "pairs").write_text("".join(f"{a}\t{b}\t{score}\n" for a, b, score in pairs))
    scores = json.loads(run_gradbus("eval", expected, tmp_path / "pairs").stdout)
    assert words.evaluate(pairs) == scores


@pytest.mark.parametrize("name", ["v.bin", "v.vec"])
def test_vectors_are_saved_and_loaded_in_the_formats_of_word2vec(words, name, tmp_path):
    words.save(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(f"6 8\n{words.names[0]} ".encode())
    loaded = gradbus.load(tmp_path / name)
    assert loaded.names == words.names and np.array_equal(loaded.vectors, words.vectors)


def test_a_token_stays_one_word_and_a_generator_may_reuse_its_list(tmp_path):
    def sentences(rows):
        tokens = []
        for tokens[:] in rows:
            yield tokens

    for number, (rows, text, integers) in enumerate(
        [
            ([["a", "b"], [], ["c"]], "a b\n\nc\n", False),
            ([["new york", "a\nb"], [], ["c"]], "new_york a_b\n\nc\n", False),
            ([[2**64, np.int8(-3), 4.0, None]], f"{2**64} -3 4 \n", True),
        ]
    ):
        assert write_sentences(sentences(rows), tmp_path / str(number)) == integers
        assert (tmp_path / str(number)).read_text() == text


@pytest.mark.parametrize("form", [list, pd.Series])
def test_a_token_stays_one_word_with_a_space_of_any_script(form):
    spaces = [space for space in map(chr, range(0x80, 0x3001)) if space.isspace()]
    tokens = [f"{number}{space}–" for number, space in enumerate(spaces)]
    model = train("word2vec", form([tokens] * 20), dim=4)
    assert set(model.names) == {f"{number}_–" for number in range(len(spaces))}
    assert all(token in model for token in tokens)


def test_edges_give_the_vectors_of_their_list_under_integer_names(tmp_path):
    edges = [(10, 2, 1.5), (2, 3, 1), (3, 10, 4), (3, 2**40, 2)]
    (source := tmp_path / "edges.txt").write_text("".join(f"{a} {b} {w}\n" for a, b, w in edges))
    model = train("line", edges, dim=4)
    assert_same(model, by_command("line", source, "--dim=4"))
    assert sorted(model.names) == [2, 3, 10, 2**40] and 10 in model and 4 not in model
    assert {name for name, _ in model.similar(3)} == {2, 10, 2**40}


@pytest.mark.parametrize(
    ("kind", "data", "flags", "error", "message"),
    [
        ("fn", [FRAME], {}, ValueError, "'fn' is no kind of model; there are word2vec, "),
        ("fm", [FRAME], {"lable": "y"}, ValueError, "no keyword 'lable'; did you mean 'label'"),
        ("fm", [FRAME], {"factor_l2": -1}, ValueError, "^factor_l2: -1 is not a number of at"),
        ("fm", [FRAME], {"label": "y"}, ValueError, "^label: <data> has no column 'y'"),
        ("fm", [FRAME], {"label": 1}, ValueError, "^label: <data> has no column named 1; give"),
        ("fm", [X, ABOVE], {"categorical": [0, 3]}, ValueError, "has no column named 3"),
        ("fm", [{"a": "xy", "b": [0, 1]}], {}, ValueError, "'a' must have a value for each row"),
        ("fm", [FRAME[["size", "zip"]]], {}, ValueError, "pass label=COLUMN"),
        ("fm", ["absent.csv"], {}, gradbus.NotFound, "can't read absent.csv"),
        ("fm", [X], {}, ValueError, "an array needs its labels"),
        ("fm", [X, ABOVE[1:]], {}, ValueError, "there are 299 labels for 300 rows"),
        ("fm", [np.r_[X[1:], [[0, np.inf, 0]]], ABOVE], {}, ValueError, "<data>, row 300, col"),
        ("fm", [FRAME[["zip", "zip"]]], {}, ValueError, "has 2 columns named 'zip'"),
        ("word2vec", [["a b", "c d"]], {}, ValueError, "pass lists of tokens"),
        ("word2vec", [[["a"], "b c"]], {}, ValueError, "sentence 1 must be a list of tokens"),
        ("word2vec", [[["a"], [0.5]]], {}, ValueError, "sentence 1: the token 0.5 is neither"),
    ],
)
def test_bad_input_is_named(kind, data, flags, error, message):
    with pytest.raises(error, match=message) as caught:
        train(kind, *data, **flags)
    assert isinstance(caught.value, gradbus.Error)


def test_load_refuses_what_is_no_whole_model(clicks, tmp_path):
    clicks.save(path := tmp_path / "m.safetensors")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(gradbus.InvalidArgument, match="cut short"):
        gradbus.load(path)
    save_file({"w": X}, path, {"model": "another's"})
    with pytest.raises(gradbus.InvalidArgument, match="not a model that gradbus trains"):
        gradbus.load(path)
    with pytest.raises(gradbus.NotFound):
        gradbus.load(tmp_path / "absent")


@pytest.mark.parametrize("page", ["README.md", "docs/reference/python-training.md"])
def test_the_examples_print_what_they_say(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code := program_in(page), {})
    assert capsys.readouterr().out.splitlines() == promised_by(code)


@pytest.mark.parametrize("in_frame", [False, True])
def test_labels_that_would_merge_are_refused(in_frame):
    frame = pd.DataFrame({"x": range(60), "code": ["01", "1", "b"] * 20})
    given = {"label": "code"} if in_frame else {"labels": frame.pop("code")}
    with pytest.raises(gradbus.InvalidArgument, match="'01' and '1' spell the same number"):
        gradbus.train("mlp", frame, **given)
