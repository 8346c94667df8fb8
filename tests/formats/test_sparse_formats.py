"""Vowpal Wabbit's, libffm's and XGBoost's lines, as the trainers see them."""

import random
import subprocess
from collections import Counter

import pytest
from harness import BUILD, refusal, run_gradbus
from xxhash import xxh3_64_intdigest as xxh3


@pytest.fixture
def read(tmp_path):
    def run(text, *flags):
        (tmp_path / "rows").write_bytes(text.encode())
        command = [BUILD / "tests/support/read_examples", "rows", *flags]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            assert done.returncode == 1, done.stderr
            return done.stderr
        name, *lines = done.stdout.splitlines()
        return name, [
            (
                float(label),
                float(weight),
                {int(k): float(v) for k, v in (p.split(":") for p in rest)},
            )
            for label, weight, *rest in map(str.split, lines)
        ]

    return run


def key(namespace, name):
    return xxh3(name.encode(), xxh3(namespace.encode()) if namespace else 0)


def test_vw_features_have_the_documented_keys(read):
    text = (
        "\ufeff-1 2.5 'a |user u7 age:31 u7 |ad:0.5 007 w:3|\tfree 12:2 :4\r\n\r\n1 id|ad c:red\r"
    )
    first = {key("user", "u7"): 2, key("user", "age"): 31, key("ad", "7"): 0.5}
    first |= {key("ad", "w"): 1.5, key("", "free"): 1, 12: 2, 0: 4}
    assert read(text) == ("vw", [(-1, 2.5, first), (1, 1, {xxh3(b"red", key("ad", "c")): 1})])


def random_vw_line(rng):
    def feature():
        name = rng.choice(["a", "b", "A", "é", "#", "0", "1", "01", "a=b", "x,y", ""])
        # A word after the colon needs a space after it, or VW takes the next bar into it.
        values = [":2", ":-0.5", ":.25", ":1e1", ":0", ":+3"]
        return name + rng.choice(values + (["", "", ":red ", ":blue "] if name else []))

    line = rng.choice(["1", "-1", "0", "1.0"]) + rng.choice(["", "", " 2", " 0.5", " 3 0"])
    line += rng.choice([" ", " ", " 'tag ", " 'tag", " tag", " 7"])
    for _ in range(rng.randint(1, 3)):
        line += "|" + rng.choice(["", "n", "name", "m:2", "n:0.5"])
        line += "".join(" " + feature() for _ in range(rng.randint(0, 4))) + rng.choice(["", " "])
    return line


@pytest.mark.heavy
def test_vw_lines_mean_what_they_do_to_vw(read):
    """Keys differ, but rows that share the same features have the same dot products."""
    from vowpalwabbit import Workspace  # noqa: PLC0415

    rng = random.Random(1)
    lines = [random_vw_line(rng) for _ in range(300)]
    workspace, theirs = Workspace(quiet=True, noconstant=True, b=28, sparse_weights=True), []
    for line in lines:
        example, features = workspace.parse(line), Counter()
        for index, value in example.iter_features():
            features[index % 2**28] += value
        theirs.append((example.get_simplelabel_label(), example.get_simplelabel_weight(), features))
        workspace.finish_example(example)

    def summary(rows):
        products = [sum(v * b.get(k, 0) for k, v in a.items()) for *_, a in rows for *_, b in rows]
        return [row[:2] for row in rows], products

    name, ours = read("\n".join(lines))
    assert name == "vw" and summary(ours) == summary(theirs)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1:0.5 2:1 |f a", "column 1: '1:0.5' is for VW's cost-sensitive labels"),
        ("2:1:0.4 |f a", "contextual bandits"),
        ("1,3 |f a", "multilabel"),
        ("shared |f a", "shared features"),
        ("ccb action |f a", "conditional contextual bandits"),
        ("1 1 0.3 |f a", "column 5: '0.3' is for VW's initial prediction"),
        ("save_model", "command to save"),
        ("1|f a:2", "a label needs a space after it"),
        ("1 -2 |f a", "negative importance"),
        ("1 |f a:nan", "column 6: 'a:nan' needs a finite number"),
        ("1 |f a:", "is not FEATURE or FEATURE:VALUE"),
        ("1 |f a:1,5", "has a comma"),
        ("1 |f:x a", "is not NAMESPACE"),
    ],
)
def test_vw_refuses_by_name(read, line, message):
    said = read(f"1 |f a\n0 |f b\n{line}\n")
    assert said.startswith("rows, line 3") and message in said


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("1 | a b c\n0 | d\n", "vw"),
        ("1 | price:.23\n", "vw"),
        ("1 1.0 zebra|m height:1.5|o NumberOfLegs:4\n", "vw"),
        ("1 |a x |b y\n", "vw"),
        ("1|red|7\n0|New York|8\n", "csv"),
        ("1 | red | 7\n0 | New York | 10:30\n", "csv"),
        ("y | text\n1 | a b c\n0 | d e\n", "csv"),
        ("1,a|b c\n0,d|e f\n", "csv"),
        ("1\ta|b c\n0\td|e f\n", "csv"),
        ("1 10:30:00\n0 11:45:10\n", "csv"),
        ("1 10:30:10 2:5:1\n", "libffm"),
    ],
)
def test_each_format_is_told_from_its_neighbours(read, text, name):
    assert read(text)[0] == name


def test_libffm_is_libsvm_with_fields(read):
    rows = [(1, 1, {3: 0.5, 7: 1}), (0, 2, {4: 1})]
    assert read("1 0:7:1 1:3:0.5\n0:2 0:4:1\n") == ("libffm", rows)
    assert read("1 7:1 3:0.5\n0:2 4:1\n") == ("libsvm", rows)
    assert "line 2, column 9: '4:1' is not FIELD" in read("1 0:7:1 1:3:1\n0 0:2:1 4:1 2:5:1\n")
    assert "'1:-2' is not a label" in read("-1:1 3:1\n1:-2 3:1\n")


def test_bad_lines_can_be_skipped_but_other_kinds_of_label_cannot(read):
    assert len(read("1 |f a\n1 |f a:\n0 |f b\n", "--max-bad-rows=1")[1]) == 2
    assert "cost-sensitive" in read("1 |f a\n1:2 |f a\n", "--max-bad-rows=1")


def test_a_first_pair_is_never_taken_for_a_feature_by_chance(tmp_path):
    def predict(text, *flags, run=run_gradbus):
        return run("predict", tmp_path / "m.safetensors", "-", *flags, input=text)

    rows = "0 1:1 5:0.2\n1 2:1 5:0.8\n" * 20
    run_gradbus("train", "logistic", "-", "-o", tmp_path / "m.safetensors", input=rows)
    plain = predict("1 2:1 5:0.8\n").stdout
    assert "LABEL:WEIGHT" in predict("1:2 2:1 5:0.8\n", run=refusal)
    assert predict("1:2 2:1 5:0.8\n", "--format=libsvm-weighted").stdout == plain
    assert predict("1:2 2:1 5:0.8\n-1:3 2:1 5:0.8\n").stdout == plain * 2
    featured = predict("0 1:2 2:1 5:0.8\n").stdout
    assert predict("1:2 2:1 5:0.8\n", "--format=libsvm").stdout == featured != plain
    dense = predict("1:2 2:1 5:0.8\n" * 2)
    assert dense.stdout == featured * 2 and "LABEL:WEIGHT" in dense.stderr
    assert "LABEL:WEIGHT" in predict("1:2 2:1\n0:2 2:1\n", run=refusal)
    assert predict("1:2 2:1 5:0.8\n2:1 5:0.8\n").stdout == featured + plain
