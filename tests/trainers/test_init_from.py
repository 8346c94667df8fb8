"""--init-from for word2vec and LINE."""

import json
from collections import Counter

import numpy as np
import pytest
from gensim.models import KeyedVectors
from graphs import group_purity, planted_edges, write_edges
from harness import Cluster, run_gradbus
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from texts import topic_purity, write_topics

pytestmark = pytest.mark.xdist_group("init_from")


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), shards=2, workers=1) as cluster:
        cluster.start()

        def run(kind, source, model, *flags):
            cluster.cli("train", kind, source, "-o", model, *flags)
            return model

        yield run


def rows_of(path):
    """For each tensor, its rows by word."""
    if path.suffix != ".safetensors":
        vectors = KeyedVectors.load_word2vec_format(path, binary=path.suffix == ".bin")
        return {"vectors": dict(zip(vectors.index_to_key, vectors.vectors, strict=True))}
    tensors = load_file(path)
    words = tensors.pop("words").tobytes().decode().split("\n")[:-1]
    return {name: dict(zip(words, rows, strict=True)) for name, rows in tensors.items()}


def metadata_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


def write_ring(path, numbers):
    """Both a text and an edge list."""
    return write_edges(path, [*zip(numbers, np.roll(numbers, 1), strict=True)] * 3)


@pytest.mark.parametrize(
    ("kind", "flags", "suffix"),
    [
        ("word2vec", "--cbow --window 3", ".safetensors"),
        ("word2vec", "", ".txt"),
        ("word2vec", "--method columns", ".txt"),
        ("line", "--order 1", ".safetensors"),
        ("line", "--order 2 --directed", ".safetensors"),
        ("line", "--order both", ".safetensors"),
        ("line", "--order both", ".bin"),
    ],
)
def test_absent_words_keep_every_bit_and_new_ones_join(train, tmp_path, kind, flags, suffix):
    first = write_ring(tmp_path / "first.txt", range(1000))
    second = write_ring(tmp_path / "second.txt", range(990, 1010))
    flags = [*flags.split(), "--dim", 35] + ["--subsample", 0, "--min-count", 2] * (
        kind == "word2vec"
    )
    old_path = train(kind, first, tmp_path / f"old{suffix}", *flags, "--epochs", 1)
    again = [] if suffix == ".safetensors" else flags
    new_path = tmp_path / f"new{suffix}"
    train(kind, second, new_path, "--init-from", old_path, "--epochs", 2, *again)

    old, new = rows_of(old_path), rows_of(new_path)
    assert old.keys() == new.keys()
    for name, rows in new.items():
        assert rows.keys() == set(map(str, range(1010)))
        changed = {word for word in old[name] if rows[word].tobytes() != old[name][word].tobytes()}
        assert changed == set(map(str, range(990, 1000))), name
    if suffix == ".safetensors":
        assert new["counts"] == Counter(first.read_text().split() + second.read_text().split())
        assert list(new["counts"].values()) == sorted(new["counts"].values(), reverse=True)
        before, after = (json.loads(metadata_of(path)["settings"]) for path in (old_path, new_path))
        differing = {key for key in before if before[key] != after[key]}
        assert differing <= {"words", "nodes", "epochs", "samples"}


def test_training_starts_from_the_old_values(train, tmp_path):
    edges = write_edges(tmp_path / "e.txt", planted_edges())
    model = train("line", edges, tmp_path / "m.safetensors", "--dim", 16, "--epochs", 10)
    old = rows_of(model)
    shuffled = write_edges(tmp_path / "f.txt", planted_edges(seed=1))
    new = rows_of(train("line", shuffled, model, "--init-from", model, "--lr", 1e-9, "--epochs", 1))
    for name in ("vectors", "output_vectors"):
        assert max(np.abs(new[name][word] - row).max() for word, row in old[name].items()) < 1e-6


def test_new_nodes_find_their_groups(train, tmp_path):
    edges = planted_edges()
    late = (edges % 5 == 0).any(axis=1)
    model = tmp_path / "m.safetensors"
    train("line", write_edges(tmp_path / "a.txt", edges[~late]), model, "--dim", 16, "--epochs", 50)
    train(
        "line",
        write_edges(tmp_path / "b.txt", edges[late]),
        model,
        "--init-from",
        model,
        "--epochs",
        50,
    )
    vectors = rows_of(model)["vectors"]
    assert len(vectors) == 200
    assert group_purity(list(vectors), np.array(list(vectors.values()))) > 0.9


def test_the_second_half_of_a_text_improves_on_the_first(train, tmp_path):
    lines = write_topics(tmp_path / "all.txt", words=200, tokens=20_000).read_text().splitlines()
    (tmp_path / "a.txt").write_text("\n".join(lines[:40]))
    (tmp_path / "b.txt").write_text("\n".join(lines[40:]))
    flags = ["--dim", 16, "--min-count", 1, "--subsample", 0, "--epochs", 1]
    old = train("word2vec", tmp_path / "a.txt", tmp_path / "a.bin", *flags)
    new = train("word2vec", tmp_path / "b.txt", tmp_path / "b.bin", "--init-from", old, *flags)
    before, after = (KeyedVectors.load_word2vec_format(path, binary=True) for path in (old, new))
    assert set(after.index_to_key) == set(" ".join(lines).split())
    assert topic_purity(after) > max(topic_purity(before) + 0.2, 0.9)


def test_a_known_word_is_trained_however_rare_and_a_repeat_counts_once(train, tmp_path):
    (tmp_path / "glove.txt").write_text("gone 1 2\nrare 0.1 0.2\ngone 3 4\n")
    (tmp_path / "text.txt").write_text("a b " * 50 + "rare a unknown")
    flags = ["--init-from", tmp_path / "glove.txt", "--subsample", 0]
    vectors = rows_of(train("word2vec", tmp_path / "text.txt", tmp_path / "m.txt", *flags))[
        "vectors"
    ]
    assert list(vectors) == ["a", "b", "rare", "gone"]
    assert vectors["gone"].tolist() == [1, 2]
    assert vectors["rare"].tolist() != np.float32([0.1, 0.2]).tolist()


def test_a_model_that_does_not_fit_is_refused(train, tmp_path):
    edges = write_ring(tmp_path / "e.txt", range(5))
    model = train("line", edges, tmp_path / "m.safetensors", "--dim", 4, "--epochs", 1)
    tensors = load_file(model)
    tensors["output_vectors"] = tensors["output_vectors"][1:]
    save_file(tensors, tmp_path / "cut.safetensors", metadata_of(model))
    (tmp_path / "nan.txt").write_text("1 2\na 1 nan\n")
    for kind, old, flags, complaint in [
        ("line", model, ["--dim", 8], "have 4 values, not 8"),
        ("line", model, ["--order", 1], "has order 2, not 1"),
        ("word2vec", model, [], "is a line model, not a word2vec one"),
        ("line", tmp_path / "cut.safetensors", [], "'output_vectors' do not match"),
        ("line", tmp_path / "nan.txt", [], "the vector of 'a' is not finite"),
        ("line", tmp_path / "absent.bin", [], "can't read"),
        ("line", "-", [], "is a pipe"),
    ]:
        command = ["train", kind, edges, "-o", tmp_path / "new.bin", "--init-from", old, *flags]
        done = run_gradbus(*command, "--shards", 1, "--workers", 1, check=False)
        assert done.returncode == 1 and complaint in done.stderr
        assert not (tmp_path / "new.bin").exists()
