"""What `train mlp` learns, and what `eval` and `predict` make of its models."""

import json
import re
import signal
from contextlib import closing
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import pytest
from harness import BIN, refusal, run_gradbus, shared_data, wait_for
from networks import FASHION, QUICK, UNTRAINED, animals, evaluate, load, predict, train, write_table
from proxy import Proxy
from safetensors.numpy import save_file

XOR = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "xor": [0, 1, 1, 0]}


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """A folder with train.csv, test.csv and the model of the first."""
    folder = tmp_path_factory.mktemp("zoo")
    write_table(folder / "test.csv", animals(300, 2))
    train(write_table(folder / "train.csv", animals(600, 1)), folder / "m.safetensors", *QUICK)
    return folder


def test_a_sigmoid_network_learns_xor_through_a_merger(new_cluster, tmp_path, model):
    cluster = new_cluster(shards=1, workers=1).start()
    data = write_table(tmp_path / "xor.csv", XOR)
    flags = "--hidden 3 --activation sigmoid --cost squared --lr 0.6 --momentum 0.3 --epochs 2000"
    flags += " --batch 1 --local-batches 40 --schedule constant --weight-decay 0 --name xor --keep"
    result = train(data, model, *flags.split(), "--merger", cluster.endpoint)
    assert (result["sizes"], result["merges"]) == ([2, 3, 1], 200)
    assert predict(model, data)[:, 2].astype(float) == pytest.approx(XOR["xor"], abs=0.1)

    kept = cluster.call("lookup", name="xor", contents=True)
    assert kept["settings"]["sizes"] == [2, 3, 1]
    assert kept["weights"][0] == pytest.approx(load(model)[1]["layers.0.weight"].ravel())
    threads = Path(f"/proc/{cluster.workers[0].process.pid}/task").glob("*/comm")
    names = [thread.read_text() for thread in threads]
    assert names.count("gradbus-worker\n") == 1, "OpenBLAS has started threads"


@pytest.mark.parametrize("flags", ["--workers 5", "--workers 2 --mode sync"])
def test_defaults_learn_four_rows(tmp_path, model, flags):
    data = write_table(tmp_path / "xor.csv", XOR)
    train(data, model, *flags.split())
    assert predict(model, data)[:, 2].astype(float) == pytest.approx(XOR["xor"], abs=0.1)


def test_joined_files_with_quoted_headers_and_an_empty_cell(tmp_path, model):
    data = tmp_path / "a.csv"
    data.write_bytes(b'\xef\xbb\xbf"y","x1","x2"\r\n1,0.5,2\r\n0,,3\r\n' * 2)
    assert train(data, model, *QUICK)["rows"] == 4
    assert list(predict(model, data)[:, 0]) == ["1", "0", "1", "0"]
    assert load(model)[0]["features"][0].items() >= {"offset": 0.5, "marks_missing": True}.items()


def test_defaults_on_pima(tmp_path, model):
    lines = shared_data("pima/diabetes.csv").read_text().splitlines(keepends=True)
    (tmp_path / "test.csv").write_text("".join(lines[:1] + lines[-150:]))
    train("-", model, input="".join(lines[:-150]))
    assert evaluate(model, tmp_path / "test.csv")["auc"] >= 0.82


def test_a_small_table_trains_on_eight_workers_as_on_one(zoo, model):
    train(zoo / "train.csv", model, *QUICK[:-1], 8)
    assert model.read_bytes() == (zoo / "m.safetensors").read_bytes()


@pytest.mark.heavy
@pytest.mark.skipif(not FASHION.exists(), reason=f"there is no {FASHION}")
def test_sixteen_workers_get_further_than_their_average(model):
    """One worker reaches 0.87, and plain averaging 0.82."""
    images, test = (
        [FASHION / f"{p}-images-idx3-ubyte.gz", "--labels", FASHION / f"{p}-labels-idx1-ubyte.gz"]
        for p in ("train", "t10k")
    )
    flags = ["--hidden", 32, "--epochs", 3, "--workers", 16, "--mode", "async"]
    train(images[0], model, *images[1:], *flags)
    assert evaluate(model, *test)["accuracy"] > 0.85


def test_threads_that_share_a_networks_steps_reach_the_same_weights(zoo, model):
    def weights(threads):
        flags = ["--hidden", "300,500", "--epochs", 1, "--batch", 100, "--threads", threads]
        train(zoo / "train.csv", model, *QUICK[:2], "--workers", 1, *flags)
        return np.concatenate([tensor.ravel() for _, tensor in sorted(load(model)[1].items())])

    np.testing.assert_allclose(weights(3), weights(1), atol=1e-4)


def test_the_decay_gives_way_to_a_fine_pattern(tmp_path, model):
    turn = np.random.default_rng(1).uniform(1, 9, 800)
    arm = np.arange(800) % 2
    x, y = turn * np.cos(turn + np.pi * arm), turn * np.sin(turn + np.pi * arm)
    data = write_table(tmp_path / "spirals.csv", {"x": x, "y": y, "arm": arm})
    assert train(data, model, "--workers", 1)["weight_decay"] <= 0.001
    assert evaluate(model, data)["accuracy"] > 0.98


def test_an_untidy_sorted_table(zoo):
    description, tensors = load(zoo / "m.safetensors")
    roles = {column["name"]: column["role"] for column in description["columns"]}
    assert (roles["id"], roles["note"], roles["kind"]) == ("ignored", "ignored", "label")
    mass, habitat, age = description["features"]
    masses = animals(600, 1)["mass"]
    assert (mass["offset"], mass["scale"]) == pytest.approx((masses.mean(), masses.std()), abs=1e-5)
    assert sorted(habitat["categories"]) == ["", "barn", "sea", "town"]
    assert age["marks_missing"]
    assert tensors["layers.0.weight"].shape == (64, 7)

    lines = predict(zoo / "m.safetensors", zoo / "test.csv")
    truth = animals(300, 2)["kind"]
    chances = lines[:, 1:].astype(float)[np.arange(300), np.searchsorted(np.unique(truth), truth)]
    scores = evaluate(zoo / "m.safetensors", zoo / "test.csv")
    assert scores == pytest.approx(
        {"rows": 300, "accuracy": np.mean(lines[:, 0] == truth), "logloss": -np.log(chances).mean()}
    )
    assert scores["accuracy"] > 0.97


def test_predictions_need_only_the_used_columns_in_any_order(zoo, tmp_path):
    model, rows = zoo / "m.safetensors", animals(300, 2)
    data = write_table(tmp_path / "a.csv", {key: rows[key] for key in ["age", "habitat", "mass"]})
    lines = predict(model, zoo / "test.csv")
    assert np.array_equal(predict(model, data), lines)
    assert "kind" in refusal("eval", model, data)
    items = json.loads(run_gradbus("predict", model, data, "--json").stdout)["predictions"]
    assert [item["label"] for item in items] == list(lines[:, 0])

    rows["species"] = rows.pop("kind")
    renamed = write_table(tmp_path / "b.csv", rows)
    assert evaluate(model, renamed, "--label", "species") == evaluate(model, zoo / "test.csv")
    assert "label is 'kind'" in refusal("eval", model, renamed, "--label", "age")
    del rows["mass"]
    assert "mass" in refusal("predict", model, write_table(tmp_path / "c.csv", rows))


def test_auc_counts_ties_as_half(tmp_path, model):
    random = np.random.default_rng(3)
    x = random.integers(0, 6, 200)
    sick = random.random(200) < x / 6
    data = write_table(tmp_path / "a.csv", {"x": x, "sick": np.where(sick, "yes", "no")})
    train(data, model, *QUICK, "--hidden", "none")
    pairs = np.sign(x[sick][:, None] - x[~sick][None, :])
    assert evaluate(model, data)["auc"] == pytest.approx((pairs.mean() + 1) / 2, abs=0.01)
    other = write_table(tmp_path / "b.csv", {"x": [1, 2], "sick": ["no", "1"]})
    assert "line 3" in refusal("eval", model, other)


def test_rows_are_shuffled_in_a_long_sorted_file(tmp_path, model):
    label = np.arange(40_000) // 10_000
    x = np.random.default_rng(4).normal(label * 8, 1).round(2)
    data = write_table(tmp_path / "a.csv", {"x": x, "label": label})
    train(data, model, *QUICK, "--epochs", 1, "--schedule", "constant", "--local-batches", 32)
    assert evaluate(model, data)["accuracy"] > 0.99


def test_a_frequent_category_is_found_among_many_rare_ones(tmp_path, model):
    city = [f"c{i}" if i < 25_000 or i % 50 else "late" for i in range(30_000)]
    train(write_table(tmp_path / "a.csv", {"city": city, "y": [0, 1] * 15_000}), model, *UNTRAINED)
    assert load(model)[0]["features"][0]["categories"] == ["late"]


@pytest.mark.heavy
def test_memory_does_not_grow_with_the_rows(new_cluster, model):
    def peak_megabytes(process):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1000

    def rows(first, end):
        return "".join(f"user{i},{i % 7},{i % 5},{i % 3},1,{i % 2}\n" for i in range(first, end))

    cluster = new_cluster(shards=1, workers=1).start()
    flags = ["-o", model, "--hidden=4", "--epochs=1", "--merger", cluster.endpoint]
    with Popen([BIN / "gradbus", "train", "mlp", "-", *flags], stdin=PIPE, text=True) as command:
        command.stdin.write("user,a,b,c,d,label\n" + rows(0, 800_000))  # fills its buffers
        early = peak_megabytes(command)
        command.stdin.write(rows(800_000, 1_600_000))
        assert peak_megabytes(command) < early + 3
    assert command.returncode == 0
    assert peak_megabytes(cluster.workers[0].process) < 40  # the parsed rows take 90


def test_regression_in_the_units_of_the_file_despite_an_outlier(tmp_path, model):
    x, z = np.random.default_rng(5).uniform(-2, 2, (2, 1000))
    z[0] = 1e6
    price = 5e6 + 1e5 * x * x
    data = write_table(tmp_path / "a.csv", {"x": x, "z": z, "fixed": [7] * 1000, "price": price})
    assert train(data, model, *QUICK)["task"] == "regress"
    predicted = predict(model, data)[:, 0].astype(float)
    rmse = np.sqrt(np.mean((predicted - price) ** 2))
    assert evaluate(model, data) == pytest.approx({"rows": 1000, "rmse": rmse})
    assert rmse < 0.1 * price.std()
    moved = write_table(tmp_path / "b.csv", {"x": x, "z": z, "fixed": [900] * 1000})
    assert predict(model, moved)[:, 0].astype(float) == pytest.approx(predicted)


@pytest.mark.parametrize("cost", ["squared", "binary"])
def test_an_autoencoder_finds_two_factors(tmp_path, model, cost):
    random = np.random.default_rng(6)
    rows = 50 + random.uniform(-1, 1, (500, 2)) @ random.normal(0, 10, (2, 8))
    data = write_table(tmp_path / "a.csv", dict(zip("abcdefgh", rows.T, strict=True)))
    train(data, model, "--task", "autoencode", "--hidden", "16,2,16", "--cost", cost, *QUICK)
    assert predict(model, data).shape == (500, 2)
    rmse = np.sqrt(np.mean((predict(model, data, "--reconstruct").astype(float) - rows) ** 2))
    assert evaluate(model, data)["rmse"] == pytest.approx(rmse)
    assert rmse < 0.2 * (rows - 50).std()


@pytest.mark.parametrize(
    "flags",
    [
        "--lr 1000",
        "--lr 30",
        "--lr 5 --clip 0 --task regress --label mass",
        "--lr 1e6 --activation sigmoid --cost squared --mode sync",
        "--lr 100 --epochs 1 --batch 600",
    ],
)
def test_divergence_stops_with_advice_and_no_model(zoo, model, flags):
    words = ["train", "mlp", zoo / "train.csv", "-o", model, *QUICK, *flags.split()]
    assert "diverged; lower --lr" in refusal(*words)
    assert not list(model.parent.iterdir())


def test_init_from_adds_to_a_model_without_changing_it(zoo, tmp_path, model):
    rows = animals(90, 7)
    rows["habitat"] = ["nest" if kind == "dog" else "barn" for kind in rows["kind"]]
    rows["kind"] = ["bird" if kind == "dog" else "cat" for kind in rows["kind"]]
    rows["mass"] = [""] + list(rows["mass"][1:] + 1)
    more = write_table(tmp_path / "more.csv", {"legs": [2, 4] * 45} | dict(reversed(rows.items())))
    test = write_table(tmp_path / "test.csv", animals(300, 2) | {"legs": [3] * 300})
    earlier = ["--init-from", zoo / "m.safetensors"]

    train(more, model, *earlier, *UNTRAINED)
    before = predict(zoo / "m.safetensors", test)[:, 1:].astype(float)
    after = predict(model, test)[:, 1:4].astype(float)
    assert after / after.sum(axis=1, keepdims=True) == pytest.approx(before, abs=1e-5)

    train(more, model, *earlier, *QUICK, "--hidden", "64,64")
    (old, old_tensors), (new, new_tensors) = load(zoo / "m.safetensors"), load(model)
    assert new["classes"] == ["cat", "dog", "fish", "bird"]
    assert new["features"][0]["offset"] == old["features"][0]["offset"]
    assert new["features"][1]["categories"] == old["features"][1]["categories"] + ["nest"]
    assert new["sizes"][0] == old["sizes"][0] + 3
    assert evaluate(model, more)["accuracy"] > 0.95
    sea = 1 + old["features"][1]["categories"].index("sea")
    kept = new_tensors["layers.0.weight"][:, sea + 1]  # after the input that marks a missing mass
    assert kept == pytest.approx(old_tensors["layers.0.weight"][:, sea], abs=1e-6)

    start = ["train", "mlp", "-o", model, *earlier]
    assert "keeps the model's layers" in refusal(*start, more, "--hidden", 5)
    del rows["age"]
    assert "age" in refusal(*start, write_table(tmp_path / "less.csv", rows))


def test_init_from_splits_the_one_output_of_two_classes(tmp_path, model):
    two = write_table(tmp_path / "a.csv", {"x": [0, 1, 8, 9], "y": ["p", "p", "q", "q"]})
    three = write_table(tmp_path / "b.csv", {"x": [20, 21], "y": ["a", "a"]})
    train(two, model, "--cost", "binary", *QUICK)
    train(three, model, "--init-from", model, *UNTRAINED)
    assert load(model)[0]["classes"] == ["p", "q", "a"]
    assert list(predict(model, two)[:, 0]) == ["p", "p", "q", "q"]


def test_validation_matches_eval_and_can_stop_the_job(zoo, tmp_path, model):
    result = train(zoo / "train.csv", model, *QUICK, "--valid", zoo / "test.csv")
    assert result["validation"] | {"rows": 300} == pytest.approx(evaluate(model, zoo / "test.csv"))

    rows = animals(300, 2)
    wrong = write_table(tmp_path / "wrong.csv", rows | {"kind": rows["kind"][::-1]})
    stopped = train(zoo / "train.csv", model, *QUICK, "--valid", wrong, "--valid-patience", 1)
    assert stopped["reason"] != result["reason"]
    assert stopped["merges"] < result["merges"]


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_a_job_survives_the_death_of_the_merger_and_of_a_worker(new_cluster, zoo, model, mode):
    cluster = new_cluster(shards=1, durable=True).start()
    worker, merges = cluster.add_worker(), []

    def pause_now_and_then(request):
        if request["op"] == "merge":
            if len(merges) + 1 in (10, 20):
                worker.process.send_signal(signal.SIGSTOP)
            merges.append(request)
        return request

    flags = [*QUICK[:4], "--local-batches", 4, "--mode", mode, "--work-dir", model.parent]
    job = int(cluster.cli("train", "mlp", zoo / "train.csv", "--detach", *flags).stdout)
    with closing(Proxy(cluster.endpoint, 0, pause_now_and_then)) as proxy:
        worker.start(merger=proxy.endpoint)
        wait_for(lambda: len(merges) >= 10, "some merges")
        cluster.merger.kill()
        cluster.merger.start()
        worker.process.send_signal(signal.SIGCONT)
        wait_for(lambda: len(merges) >= 20, "merges after the restart")
        worker.kill()
    assert cluster.call("job", job=job)["state"] == "running"
    cluster.add_worker().start()
    cluster.add_worker().start()
    cluster.cli("attach", job, "-o", model)
    assert evaluate(model, zoo / "test.csv")["accuracy"] > 0.97


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--hidden 8,,4", "--hidden takes sizes"),
        ("--hidden 0", "--hidden takes sizes"),
        ("--activation softmax", "relu, sigmoid, tanh or identity"),
        ("--hidden 4,4,4 --activation relu,tanh", "3 hidden layers"),
        ("--cost hinge", "softmax, binary, squared"),
        ("--task regress --cost softmax", "needs --task classify"),
        ("--task autoencode --hidden none", "needs a hidden layer"),
        ("--cost binary --output-activation tanh", "outputs of sigmoid"),
        ("--schedule steps", "linear, cosine, constant"),
        ("--valid-labels x", "needs --valid"),
        ("-o model.bin", ".safetensors"),
    ],
)
def test_wrong_usage(model, flags, complaint):
    assert complaint in refusal("train", "mlp", "absent.csv", "-o", model, *flags.split(), code=2)


@pytest.mark.parametrize(
    ("text", "flags", "complaint"),
    [
        ("x,y\n1,a\n2,a\n", "", "every row has the label 'a'"),
        ("x,y\n1,0.5\n2,\n3,0.7\n4,1\n", "", "line 3, column 2"),
        ("x,y\n" + "1,0\n2,1\n" * 5 + "3x,1\n", "", "line 12, column 1"),
        ("x,y\n" + "".join(f"t{i},{i % 2}\n" for i in range(20)), "", "ids or free text"),
        ("x,y\n1,0\n2,1\n", "--hidden 9000,9000", "limit of 32000000 weights"),
        ("+1 1:1 7:0.5\n-1 2:1 9:0.5\n" * 5, "", "looks like a LIBSVM file"),
        ("x,y\n1,0\n2,1\n", "--labels y", "a table's column goes in --label"),
    ],
    ids=["one class", "no label", "bad number", "no features", "too large", "libsvm", "labels"],
)
def test_tables_that_cannot_be_learnt(tmp_path, model, text, flags, complaint):
    (tmp_path / "a.csv").write_text(text)
    assert complaint in refusal("train", "mlp", tmp_path / "a.csv", "-o", model, *flags.split())


def test_damaged_models_are_refused(zoo, model):
    description, tensors = load(zoo / "m.safetensors")
    metadata = {"format": "gradbus.mlp", "format_version": "1"}

    def complaint(changes=None, tensor_changes=None, **more):
        text = json.dumps(description | (changes or {}))
        save_file(tensors | (tensor_changes or {}), model, metadata | {"model": text} | more)
        return refusal("predict", model, zoo / "test.csv")

    assert "format version '3'" in complaint(format_version="3")
    assert "not a model" in complaint(format="other")
    assert "do not fit" in complaint({"classes": ["cat", "dog"]})
    assert "do not fit" in complaint({"features": []})
    assert "features[0]" in complaint({"features": [{"column": 99, "offset": 0, "scale": 1}]})
    assert "limit" in complaint({"sizes": [7, 2**63, 64, 3]})
    assert "suit its cost" in complaint({"cost": "binary"})
    assert "layers.2.bias" in complaint(None, {"layers.2.bias": np.zeros(4, "f4")})
    assert "not finite" in complaint(None, {"layers.2.bias": np.full(3, np.nan, "f4")})
