"""Training word vectors: its arithmetic on the shards, and the quality of what comes out."""

import json

import numpy as np
import pytest
from gensim.models import KeyedVectors
from harness import SANITIZED, Refused, Script, run_gradbus
from news import train_on_news
from texts import TOPICS, topic_purity, write_topics


def create_embedding(script, values, block=1):
    rows, cols = np.shape(values)
    made = script("create_matrix", name="e", rows=rows, cols=cols, block=block)
    script("set", name="e", rows=list(range(rows)), values=np.ravel(values).tolist())
    return made


def read_embedding(script, rows):
    return np.reshape(script("get", name="e", rows=list(range(rows)))["values"], (rows, -1))


def test_the_worked_example_on_two_shards(new_cluster):
    cluster = new_cluster(shards=2).start()
    with Script(cluster.endpoint) as script:
        made = create_embedding(script, [[1, 2, 0, -1], [0.5, 0.25, 3, 1], [1, 0, 2, -1]])
        group = [1, 2, 0, 1, 2]
        call = {"function": "embed_dot", "args": [group, 32]}
        partials = []
        for shard in cluster.shards:
            with Script(shard.endpoint) as direct:
                partials.append(direct("psf_read", object=made["object"], **call)["result"])
        assert partials == [[1, 1], [-1, 1]]
        dots = np.array(script("psf", name="e", **call)["result"])
        steps = 0.1 * ([1, 0] - 1 / (1 + np.exp(-dots)))
        assert steps == pytest.approx([0.05, -0.0880797])
        script("psf", name="e", function="embed_adjust", args=[group, list(steps), [1, 1, 1]])
        moved = read_embedding(script, 3)[0]
    assert moved == pytest.approx([0.936920, 2.0125, -0.026159, -0.861920], abs=1e-6)


@pytest.mark.parametrize("dim", [2, 50, 200])
def test_dot_and_adjust_agree_with_numpy(script, dim):
    random = np.random.default_rng(dim)
    model = random.uniform(-1, 1, (30, dim))
    create_embedding(script, model, block=16)
    groups = [[random.integers(30, size=random.integers(1, 12)) for _ in "io"] for _ in range(400)]
    words = [int(n) for i, o in groups for n in (len(i), len(o), *i, *o)]

    dots = script("psf", name="e", function="embed_dot", args=[words, 32])["result"]
    expected = np.concatenate([(model[i] @ model[o].T).ravel() for i, o in groups])
    assert dots == pytest.approx(expected, abs=1e-4)

    coefficients, scales = [], []
    for i, o in groups:
        g = random.uniform(-0.02, 0.02, (len(i), len(o)))
        scale = random.uniform(0, 1, (len(i) + len(o), 1))
        np.add.at(model, np.concatenate([i, o]), scale * np.vstack([g @ model[o], g.T @ model[i]]))
        coefficients += g.ravel().tolist()
        scales += scale.ravel().tolist()
    script("psf", name="e", function="embed_adjust", args=[words, coefficients, scales])
    assert read_embedding(script, 30) == pytest.approx(model, abs=1e-4)


def draw_cbow_group(random, negatives):
    """Its rows, its windows, and for each mean the places in the rows of its inputs and outputs."""
    inputs, sets = random.integers(1, 12), random.integers(1, 4)
    reaches = [(random.integers(c + 1), random.integers(inputs - c)) for c in range(inputs)]
    around = [[*range(c - b, c), *range(c + 1, c + 1 + a)] for c, (b, a) in enumerate(reaches)]
    around = [places for places in around if places]
    shared = inputs + len(around) + np.arange(sets * negatives).reshape(sets, -1)
    means = [(places, [inputs + n, *shared[n % sets]]) for n, places in enumerate(around)]
    rows = random.integers(30, size=shared.max() + 1)
    return rows, [int(before + 65536 * after) for before, after in reaches], means


@pytest.mark.parametrize(("dim", "negatives"), [(2, 1), (50, 5), (400, 11)])
def test_cbow_dot_and_adjust_agree_with_numpy(script, dim, negatives):
    random = np.random.default_rng(dim)
    model = random.uniform(-1, 1, (30, dim))
    create_embedding(script, model, block=16)
    groups = [draw_cbow_group(random, negatives) for _ in range(200)]
    words = [int(n) for rows, w, _ in groups for n in (len(w), len(rows) - len(w), *rows)]
    shape = [words, [window for _, windows, _ in groups for window in windows], negatives]

    dots = script("psf", name="e", function="cbow_dot", args=[*shape, 32])["result"]
    expected = [model[r[o]] @ model[r[i]].mean(axis=0) for r, _, means in groups for i, o in means]
    assert dots == pytest.approx(np.concatenate(expected), abs=1e-4)

    coefficients, scales = [], []
    for rows, _, means in groups:
        found, steps = model[rows], np.zeros((len(rows), dim))
        scale = random.uniform(0, 1, (len(rows), 1))
        for inputs, outputs in means:
            for output in outputs:
                coefficients.append(g := random.uniform(-0.02, 0.02))
                steps[inputs] += g * model[rows[output]]
                model[rows[output]] += scale[output] * g * found[inputs].mean(axis=0)
        np.add.at(model, rows, scale * steps)
        scales += scale.ravel().tolist()
    script("psf", name="e", function="cbow_adjust", args=[*shape, coefficients, scales])
    assert read_embedding(script, 30) == pytest.approx(model, abs=1e-4)


@pytest.mark.parametrize(
    ("inputs", "means", "negatives"), [(1023, 0, 1), (1022, 1, 1), (500, 500, 24), (2, 1, 1021)]
)
def test_the_fullest_cbow_groups(script, inputs, means, negatives):
    create_embedding(script, np.ones((2, 400)), block=16)
    group = [inputs, means + negatives, *[0] * inputs, *[1] * (means + negatives)]
    windows = [c + 65536 * (inputs - 1 - c) for c in range(means)] + [0] * (inputs - means)
    shape, pairs = [group * 3, windows * 3, negatives], 3 * means * (1 + negatives)
    dots = script("psf", name="e", function="cbow_dot", args=[*shape, 32])["result"]
    assert np.shape(dots) == (pairs,) and np.allclose(dots, 400)

    scales = [2**-20] * inputs + [0] * (means + negatives)
    script("psf", name="e", function="cbow_adjust", args=[*shape, [1] * pairs, scales * 3])
    moved, kept = read_embedding(script, 2)
    assert moved == pytest.approx(1 + pairs * (inputs - 1) * 2**-20, rel=1e-4)
    assert (kept == 1).all()


@pytest.mark.parametrize(
    ("function", "args", "code"),
    [
        ("embed", [[1, 1, 0, 1, 1, 1, 0, 2], [1, 1], [1] * 4], "out_of_range"),
        ("embed", [[1, 1, 0, 1, 1, 2, 0, 1], [1, 1], [1] * 4], "shape_mismatch"),
        ("embed", [[1, 1, 0, 1, 1], [1], [1, 1]], "shape_mismatch"),
        ("embed", [[0, 1, 0], [], [1]], "shape_mismatch"),
        ("embed", [[1, 1, 0, 1], [1, 1], [1, 1]], "shape_mismatch"),
        ("embed", [[1, 1, 0, 1], [float("nan")], [1, 1]], "invalid_argument"),
        ("embed", [[1, 1, 0, 1], [1], [1, float("inf")]], "invalid_argument"),
        ("embed", [[1, 1024] + [0] * 1025, [1] * 1024, [1] * 1025], "limit_exceeded"),
        ("cbow", [[2, 2, 0, 1, 0, 1], [0], 1, [1, 1], [1] * 4], "shape_mismatch"),
        ("cbow", [[2, 2, 0, 1, 0, 1], [0, 2], 1, [1, 1], [1] * 4], "out_of_range"),
        ("cbow", [[2, 2, 0, 1, 0, 1], [0, 65536], 1, [1, 1], [1] * 4], "out_of_range"),
        ("cbow", [[2, 2, 0, 1, 0, 1], [65536, 1], 1, [1] * 4, [1] * 4], "shape_mismatch"),
        ("cbow", [[2, 2, 0, 1, 0, 1], [0, 1], 2, [1] * 3, [1] * 4], "shape_mismatch"),
        ("cbow", [[2, 2, 0, 1, 0, 1], [0, 1], 0, [1], [1] * 4], "out_of_range"),
        ("cbow", [[2, 2, 0, 1, 0, 1], [0, 1], 2**64 - 1, [], [1] * 4], "shape_mismatch"),
    ],
)
def test_a_bad_adjust_changes_nothing(script, function, args, code):
    create_embedding(script, np.ones((2, 48)))
    with pytest.raises(Refused) as refusal:
        script("psf", name="e", function=f"{function}_adjust", args=args)
    assert refusal.value.code == code
    assert (read_embedding(script, 2) == 1).all()


def train(corpus, *flags, **options):
    model = corpus.with_suffix(".bin")
    done = run_gradbus("train", "word2vec", corpus, "-o", model, "--json", *flags, **options)
    return json.loads(done.stdout), KeyedVectors.load_word2vec_format(model, binary=True)


METHODS = ["rows", "columns"]
long_training = pytest.mark.skipif(SANITIZED, reason="shorter jobs run the same code")


@long_training
@pytest.mark.parametrize(
    "flags",
    [
        "--shards 3 --workers 16",
        "--shards 3 --workers 8 --subsample 0 --epochs 1 --method columns",
        "--shards 3 --workers 8 --subsample 0 --epochs 1 --cbow --method columns",
        "--shards 3 --workers 8 --subsample 0 --epochs 1",
        "--shards 3 --workers 8 --subsample 0 --epochs 1 --cbow",
        "--shards 1 --workers 1 --dim 10",
        "--shards 5 --workers 2 --dim 100 --window 10 --negative 15 --lr 0.1 --epochs 2",
        "--shards 2 --workers 2 --window 40 --negative 40 --epochs 1 --cbow",
    ],
)
def test_fifty_words_neither_diverge_nor_fail_to_learn(tmp_path, flags):
    result, vectors = train(write_topics(tmp_path / "few.txt", words=50), *flags.split())
    assert len(vectors) == 50
    assert result["last_error"] < 0.45
    assert np.abs(vectors.vectors).max() < 5
    assert topic_purity(vectors) == 1


@long_training
@pytest.mark.parametrize("method", METHODS)
def test_the_portable_kernels_train_too(tmp_path, monkeypatch, method):
    monkeypatch.setenv("GRADBUS_KERNELS", "portable")
    _, vectors = train(write_topics(tmp_path / "text.txt", words=20 * TOPICS), f"--method={method}")
    assert topic_purity(vectors) == 1


@pytest.mark.parametrize("text", ["a a a a a a", "a\nb\na\nb\n", "a b"])
@pytest.mark.parametrize("flags", [[], ["--cbow"], ["--method=columns"]])
def test_a_corpus_with_almost_nothing_to_learn_gives_finite_vectors(tmp_path, text, flags):
    (tmp_path / "tiny.txt").write_text(text)
    _, vectors = train(tmp_path / "tiny.txt", "--min-count", 1, *flags)
    assert set(vectors.index_to_key) == set(text.split())
    assert np.isfinite(vectors.vectors).all()


@pytest.mark.parametrize("flags", [[], ["--cbow"]])
@pytest.mark.parametrize("method", METHODS)
def test_the_widest_settings_fit_a_group(tmp_path, flags, method):
    """A long line gives the widest windows, and short ones the most lines in a group."""
    text = " ".join(f"w{n % 50}" for n in range(450)) + "\n" + "w1 w2\n" * 40
    (tmp_path / "text.txt").write_text(text)
    widest = "--window=200", "--negative=200", "--subsample=0", "--epochs=1", "--dim=16"
    result, vectors = train(tmp_path / "text.txt", *widest, *flags, f"--method={method}")
    assert result["method"] == method
    assert len(vectors) == 50 and result["last_error"] < np.log(2)  # that of untrained vectors


@pytest.mark.parametrize("method", METHODS)
def test_divergence_stops_the_job_with_advice_and_no_model(tmp_path, method):
    corpus = write_topics(tmp_path / "text.txt", words=20_000, tokens=400_000)
    model = tmp_path / "model.bin"
    flags = "--lr=50", f"--method={method}"
    done = run_gradbus("train", "word2vec", corpus, "-o", model, *flags, check=False)
    assert done.returncode == 1
    assert "diverged" in done.stderr and "--lr" in done.stderr
    assert not model.exists()


@pytest.mark.parametrize("method", METHODS)
def test_one_worker_repeats_its_model_for_a_seed(tmp_path, method):
    corpus = write_topics(tmp_path / "text.txt", words=50, tokens=10_000)
    flags = "--workers=1", "--cbow", f"--method={method}"
    first, again, other = (train(corpus, *flags, "--seed", seed)[1].vectors for seed in (5, 5, 6))
    assert (first == again).all()
    assert not np.allclose(first, other)


@pytest.mark.heavy
@pytest.mark.xdist_group("news")
def test_skip_gram_scores_on_news(news_scores):
    assert np.all(np.greater_equal(news_scores, [0.49, 0.41, 0.18])), news_scores


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_skip_gram_scores_on_news_with_more_in_flight(tmp_path):
    scores = train_on_news(tmp_path, "--shards", 3, "--workers", 8)
    assert np.all(np.greater_equal(scores, [0.47, 0.39, 0.16])), scores


@pytest.mark.heavy
def test_cbow_scores_on_news(tmp_path):
    scores = train_on_news(tmp_path, "--cbow")
    assert np.all(np.greater_equal(scores, [0.41, 0.365, 0.13])), scores
