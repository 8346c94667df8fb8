"""The files that training writes, and `gradbus similar` on ours and on other tools'."""

import gzip
import json
import os
import pickle
import resource
from collections import Counter

import numpy as np
import pytest
from gensim.models import KeyedVectors
from harness import run_gradbus
from safetensors import safe_open
from safetensors.numpy import load_file, save

DIM = 50
WORDS = [f"w{i}" for i in range(300)] + ["naïve", "言葉", "zero\u200dwidth", 'a"b\\c']
TOKENS = [WORDS[-rank % len(WORDS)] for rank in np.random.default_rng(1).zipf(1.3, 3000)]
KEPT = {word: count for word, count in Counter(TOKENS).items() if count >= 3}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "text"
    path.write_bytes(" ".join(TOKENS).encode())
    return path


def train(corpus, model, *args, **options):
    settings = ("--dim", DIM, "--min-count", 3, "--shards", 3, "--workers", 1)
    return run_gradbus("train", "word2vec", corpus, "-o", model, *settings, *args, **options)


@pytest.fixture(scope="module")
def trained(corpus):
    """One worker and one seed give the same vectors each time."""
    paths = {kind: corpus.with_name(f"v.{kind}") for kind in ("bin", "txt", "safetensors")}
    for path in paths.values():
        train(corpus, path)
    return paths


def test_all_formats_hold_the_same_vectors(trained):
    binary = KeyedVectors.load_word2vec_format(trained["bin"], binary=True)
    text = KeyedVectors.load_word2vec_format(trained["txt"])
    tensors = load_file(trained["safetensors"])
    words = tensors["words"].tobytes().decode().split("\n")[:-1]
    assert len(KEPT) < len(set(TOKENS))
    assert dict(zip(words, tensors["counts"].tolist(), strict=True)) == KEPT
    assert binary.index_to_key == text.index_to_key == words
    assert trained["txt"].read_bytes().count(b"\n") == 1 + len(words)
    assert binary.vectors.shape == (len(KEPT), DIM) and binary.vectors.all()
    np.testing.assert_array_equal(text.vectors, binary.vectors)
    np.testing.assert_array_equal(tensors["vectors"], binary.vectors)
    assert tensors["output_vectors"].shape == binary.vectors.shape
    assert tensors["output_vectors"].any() and (tensors["output_vectors"] != binary.vectors).all()


def test_safetensors_carries_a_version_and_the_settings(trained):
    with safe_open(trained["safetensors"], "np") as file:
        metadata = file.metadata()
    assert (metadata["format"], metadata["format_version"]) == ("gradbus.vectors", "1")
    assert json.loads(metadata["settings"]).items() >= {"dim": DIM, "min_count": 3}.items()


def test_an_unknown_extension_is_wrong_usage(corpus, tmp_path):
    done = train(corpus, tmp_path / "v.model", check=False)
    assert done.returncode == 2 and ".safetensors" in done.stderr


@pytest.mark.parametrize("name", ["v.bin", "v.vec", "v.safetensors"])
def test_a_model_is_replaced_only_by_a_complete_one(corpus, tmp_path, name):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    model = tmp_path / name
    model.write_text("old")
    done = train(corpus, model, "--dim", 400, check=False, preexec_fn=limit_file_size)
    assert done.returncode == 1 and f"{model}: File too large" in done.stderr
    assert os.listdir(tmp_path) == [name] and model.read_text() == "old"
    train(corpus, model)
    assert len(similar(model, next(iter(KEPT)))) == 10


def similar(model, word, *args):
    result = json.loads(run_gradbus("similar", model, word, "--json", *args).stdout)
    return [(each["word"], each["score"]) for each in result["neighbours"]]


def assert_agrees(found, expected):
    assert [word for word, _ in found] == [word for word, _ in expected]
    np.testing.assert_allclose([s for _, s in found], [s for _, s in expected], atol=1e-5)


@pytest.mark.parametrize("kind", ["bin", "txt", "safetensors"])
def test_similar_agrees_with_gensim_on_our_files(trained, kind):
    vectors = KeyedVectors.load_word2vec_format(trained["bin"], binary=True)
    word = vectors.index_to_key[-1]
    found = similar(trained[kind], word, "--top", 10**9)
    assert dict(found) == pytest.approx(dict(vectors.most_similar(word, topn=10**4)), abs=1e-5)
    assert found == sorted(found, key=lambda each: -each[1])


RANDOM = KeyedVectors(7)
RANDOM.add_vectors(WORDS, np.random.default_rng(2).normal(size=(len(WORDS), 7)).astype("f4"))
HEADER = f"{len(WORDS)} 7\n".encode()
ROWS = [" ".join([word, *map(str, RANDOM[word])]).encode() for word in WORDS]
TEXT = HEADER + b"\n".join(ROWS) + b"\n"
BINARY = HEADER + b"".join(f"{word} ".encode() + RANDOM[word].tobytes() + b"\n" for word in WORDS)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("name", ["v.bin", "v.txt", "v.gz"])
def test_similar_reads_what_gensim_writes_under_any_name(tmp_path, name, binary):
    RANDOM.save_word2vec_format(str(tmp_path / name), binary=binary)
    assert_agrees(similar(tmp_path / name, "言葉"), RANDOM.most_similar("言葉"))


OTHER_FORMS = {
    "word2vec binary": BINARY,
    "fastText, with a space before each newline": TEXT.replace(b"\n", b" \n"),
    "GloVe, with no header": b"\n".join(ROWS),
    "saved on Windows": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n") + b"\r\n",
    "tabs": TEXT.replace(b" ", b"\t"),
}


@pytest.mark.parametrize("form", OTHER_FORMS)
def test_similar_reads_other_tools_files(tmp_path, form):
    (tmp_path / "v").write_bytes(OTHER_FORMS[form])
    assert_agrees(similar(tmp_path / "v", "w0", "--top", 3), RANDOM.most_similar("w0", topn=3))


def test_similar_prints_a_line_for_each_word(tmp_path):
    (tmp_path / "v").write_text("4 2\na 1 0\nzero 0 0\nb 3e30 4e30\nc -1 0\n")
    lines = run_gradbus("similar", tmp_path / "v", "a").stdout
    assert lines == "b\t0.6000\nzero\t0.0000\nc\t-1.0000\n"


@pytest.mark.parametrize("header", ["", "4 2\n"])
@pytest.mark.parametrize("end", ["\n", "\r", "\r\r\n"])
def test_words_with_spaces_and_any_line_end(tmp_path, header, end):
    text = header + "new york 3 4\nsun 1 0 \n\n. . . 0 1\nroute 66\t-1 0\n"
    (tmp_path / "v").write_bytes(text.replace("\n", end).encode())
    lines = run_gradbus("similar", tmp_path / "v", "sun").stdout
    assert lines == "new york\t0.6000\n. . .\t0.0000\nroute 66\t-1.0000\n"


def test_a_word_is_found_however_its_accent_is_stored(tmp_path):
    (tmp_path / "v").write_text("caf\xe9 1 0\nthe\u0301 0 1\n")
    assert run_gradbus("similar", tmp_path / "v", "cafe\u0301").stdout == "the\u0301\t0.0000\n"
    assert run_gradbus("similar", tmp_path / "v", "th\xe9").stdout == "caf\xe9\t0.0000\n"


def refusal(model, word):
    done = run_gradbus("similar", model, word, check=False)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert str(model) in done.stderr
    return done.stderr


def test_an_unknown_word_gets_close_spellings(tmp_path):
    (tmp_path / "v").write_text("kings 1 0\nqueen 0 1\nking 1 1\n")
    assert "close spellings: 'king' 'kings'\n" in refusal(tmp_path / "v", "King")
    assert "--min-count" in refusal(tmp_path / "v", "aardvark")


def tensors(version="1", words=b"w0\nw1\n", dtype="f4"):
    arrays = {"vectors": np.ones((2, 3), dtype), "words": np.frombuffer(words, "u1")}
    return save(arrays, {"format": "gradbus.vectors", "format_version": version})


def test_a_header_whose_length_begins_like_a_pickle_is_read(tmp_path):
    whole = tensors()
    end = 8 + int.from_bytes(whole[:8], "little")
    padded = (0x280).to_bytes(8, "little") + whole[8:end].ljust(0x280) + whole[end:]
    (tmp_path / "v").write_bytes(padded)
    assert run_gradbus("similar", tmp_path / "v", "w0").stdout == "w1\t1.0000\n"


DAMAGED = {
    "empty": (b"", "is empty"),
    "prose": (b"the quick brown fox\n", "not a file of word vectors"),
    "absurd dim": (b"1 99999999999999999999\nw0 1\n", "not a file of word vectors"),
    "binary, cut in a row": (BINARY[:-9], "truncated: it ends in word 304 of 304"),
    "binary, wrong dim": (BINARY.replace(b" 7\n", b" 6\n", 1), "do not have 6 values"),
    "rows missing": (HEADER + b"\n".join(ROWS[:9]), "truncated: it has 9 of the 304"),
    "rows to spare": (TEXT + ROWS[1], "goes on with 'w1'"),
    "short row": (b"2 2\nw0 1 2\nw1 1\n", "line 3: 'w1' has 1 numbers, not 2"),
    "long row": (b"2 2\nw0 1 2 3\nw1 1 2\n", "line 2: 'w0' has 3 numbers, not 2"),
    "bare word": (b"2 2\nw0 1 2\nw1", "line 3: 'w1' has no numbers"),
    "decimal comma": (b"2 2\nw0 1 2\n\nw1 0,5 1\n", "line 4: '0,5' is not a number"),
    "NaN": (b"2 2\nw0 1 2\nw1 nan 1\n", "'w1' is not finite"),
    "truncated gzip": (gzip.compress(TEXT)[:-20], "truncated"),
    "fastText model": ((793712314).to_bytes(4, "little") + bytes(99), ".vec"),
    "pickle": (pickle.dumps(RANDOM), "save_word2vec_format"),
    "truncated tensors": (tensors()[:-1], "truncated"),
    "truncated header": (tensors()[:30], "truncated"),
    "damaged header": (tensors().replace(b":", b";", 1), "damaged header"),
    "wrong shape": (tensors().replace(b"[2,3]", b"[2,9]"), "do not fit its shape"),
    "wrong type": (tensors(dtype="f8"), "F32"),
    "too few words": (tensors(words=b"w0\n"), "do not match"),
    "newer version": (tensors(version="2"), "format version '2'"),
    "another model": (save({"weight": np.ones(3)}), "not word vectors"),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, kind):
    content, cause = DAMAGED[kind]
    (tmp_path / "v").write_bytes(content)
    assert cause in refusal(tmp_path / "v", "w0")
