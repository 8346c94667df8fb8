"""Today's code against what each release stored and named; see docs/reference/compatibility.md."""

import json
import re
import shutil
import struct

import numpy as np
import pytest
from compat import freeze, models, surface
from harness import ROOT, Refused, Script, persist, run_gradbus
from resharding import add_spares
from safetensors.numpy import load_file
from xxhash import xxh3_64_intdigest

import gradbus

RELEASES = sorted(path.parent for path in (ROOT / "tests/compat").glob("*/names.txt"))
CHANGED = re.compile(
    # The layers now inherit these from torch.nn.Module, whose source the list doesn't read.
    r"python: gradbus\.torch\.Embedding(Bag)?\.(zero_grad|requires_grad_|[gs]et_extra_state) .*"
    # The default is now one over the number of ranks. CHANGELOG.md has the upgrade step.
    r"|python: gradbus\.torch\.Optimizer has scale=1\.0"
)


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    """A copy of a release's files."""
    folder = shutil.copytree(request.param, tmp_path / "stored")
    for key in folder.glob("keys/*.key"):
        key.chmod(0o600)  # git does not keep this
    return folder


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


def assert_has(got, wanted, where):
    """Later releases may add fields, and round floats otherwise."""
    if isinstance(wanted, dict):
        for key, value in wanted.items():
            assert key in got, f"{where}: no '{key}' in {got}"
            assert_has(got[key], value, f"{where}: {key}")
    elif isinstance(wanted, list):
        for each, value in zip(got, wanted, strict=True):
            assert_has(each, value, where)
    elif isinstance(wanted, float):
        assert got == pytest.approx(wanted, rel=1e-5, abs=2e-6), where
    else:
        assert got == wanted, where


def play(cluster, checks_by_object):
    assert checks_by_object
    for name, checks in checks_by_object.items():
        for check in checks:
            at, request = check["at"], check["request"]
            service = cluster.merger if at == "merger" else cluster.shards[int(at[-1])]
            with Script(service.endpoint) as script:
                try:
                    reply = persist(script, **request)
                except Refused as refusal:
                    assert "error" in check["reply"], f"{name}: {refusal}"
                    reply = {"error": {"code": refusal.code}}
            assert_has(reply, check["reply"], f"{name}, {request['op']}")


def on_data_of(stored, new_cluster):
    cluster = new_cluster(shards=2, durable=True)
    shutil.copytree(stored / "cluster", cluster.folder, dirs_exist_ok=True)
    return cluster


def test_every_released_name_is_unchanged(tmp_path):
    freeze.write_release(tmp_path)
    today = set((tmp_path / "names.txt").read_text().splitlines())
    for release in RELEASES:
        then = set((release / "names.txt").read_text().splitlines())
        gone = [name for name in sorted(then - today) if not CHANGED.fullmatch(name)]
        assert not gone, f"{release.name} had:\n" + "\n".join(gone)


def test_this_release_has_one_number_and_its_files():
    assert run_gradbus("--version").stdout == f"gradbus {gradbus.__version__}\n"
    assert gradbus.__version__ in [release.name for release in RELEASES]
    for path in [
        *(ROOT / "deploy/kubernetes").glob("*.yaml"),
        ROOT / "docs/reference/containers.md",
    ]:
        tags = re.findall(r"(?:gradbus:|newTag: )(\d+\.\d+\.\d+)", path.read_text())
        assert set(tags) <= {gradbus.__version__}, path


def test_the_libraries_expose_only_what_they_declare():
    assert surface.c_symbols() == {name for kind, name in surface.c_functions() if kind == "GB_API"}
    public = {name for name in dir(gradbus) if name[0] != "_"}
    assert public - {"sklearn", "torch"} == set(gradbus.__all__)
    modules = [path.relative_to(surface.PACKAGE) for path in surface.PACKAGE.rglob("*.py")]
    assert [path for path in modules if all(part[0] != "_" for part in path.parts)] == []


def test_data_directories_open(stored, expected, new_cluster):
    cluster = on_data_of(stored, new_cluster).start()
    for service in cluster.services:
        with Script(service.endpoint) as call:
            storage = call("status")["storage"]
        assert storage["snapshot_bytes"] and storage["replayed_records"]
    events = [[each["number"], each["event"]] for each in cluster.call("events", since=0)["events"]]
    assert events[: len(expected["events"])] == expected["events"]
    play(cluster, expected["portable"] | expected["local"])
    assert_neighbours(cluster.cli, "words", expected["models"]["word2vec"])


def test_data_directories_gain_and_lose_shards(stored, expected, new_cluster):
    cluster = on_data_of(stored, new_cluster).start()
    add_spares(cluster, 1)
    cluster.cli("reshard", 3)
    cluster.cli("reshard", 1)
    cluster.stop()
    cluster.start()
    assert len(cluster.call("shards")["shards"]) == 1
    play(cluster, expected["portable"])
    assert_neighbours(cluster.cli, "words", expected["models"]["word2vec"])


def test_a_checkpoint_restores_on_another_number_of_shards(stored, expected, cluster):
    cluster.cli("restore", stored / "checkpoint")
    play(cluster, expected["portable"])
    assert_neighbours(cluster.cli, "words", expected["models"]["word2vec"])
    with gradbus.connect(cluster.endpoint) as ps:
        assert ps.model("model").shapes == [(1, 2), (1,)]


def test_exported_files_import(stored, expected, cluster):
    paths = list((stored / "exports").iterdir())
    for path in paths:
        cluster.cli("import", path.stem, path)
    play(cluster, {path.stem: expected["portable"][path.stem] for path in paths})


def test_keys_open_their_cluster(stored, new_cluster):
    cluster = new_cluster(shards=1, keys=stored / "keys").start()
    cluster.cli("create", "w", "--rows=1", "--cols=2")
    with gradbus.connect(cluster.endpoint, key=stored / "keys/reader.key") as ps:
        assert ps.matrix("w").get(0).tolist() == [0, 0]
        with pytest.raises(gradbus.PermissionDenied):
            ps.drop("w")


def assert_neighbours(run, model, answers):
    found = json.loads(run("similar", model, answers["word"], "--top=100", "--json").stdout)
    cosines = {each["word"]: each["score"] for each in found["neighbours"]}
    assert cosines == pytest.approx(answers["cosines"], abs=1e-5)


def assert_predictions(model, answers):
    rows = model.with_name(models.TABLES[0])
    found = json.loads(run_gradbus("predict", model, rows, "--json").stdout)["predictions"]
    yes = [each["values"][-1] for each in found]
    assert yes == pytest.approx(answers["probabilities"], abs=1e-4)
    scores = json.loads(run_gradbus("eval", model, rows).stdout)
    assert scores["logloss"] == pytest.approx(answers["logloss"], abs=1e-4)


def continued(model, sequel, *flags):
    output = model.with_name("continued.safetensors")
    start = ["--init-from", model, "--shards=1", "--workers=1"]
    run_gradbus("train", model.stem, model.with_name(sequel), "-o", output, *start, *flags)
    return output


def rows_by(names, tensors):
    """What the tensors that have a row for each name hold for it."""
    per_name = {key: value for key, value in tensors.items() if len(value) == len(names)}
    return {
        name: {key: value[at].tolist() for key, value in per_name.items()}
        for at, name in enumerate(names)
    }


@pytest.mark.parametrize("kind", ["word2vec", "line"])
def test_vectors_answer_and_train_on(stored, expected, kind):
    model, sequel = stored / f"models/{kind}.safetensors", models.KINDS[kind][0][1]
    assert_neighbours(run_gradbus, model, expected["models"][kind])
    effort = "--edge-samples=500" if kind == "line" else "--epochs=1"
    before, after = (
        rows_by(models.words_of(tensors), tensors)
        for tensors in map(load_file, [model, continued(model, sequel, effort)])
    )
    trained = set(model.with_name(sequel).read_text().split())
    assert after.keys() == before.keys() | trained > before.keys()
    for word, rows in before.items():
        assert (after[word] == rows) == (word not in trained)


def test_a_network_predicts_and_trains_on(stored, expected):
    model, answers = stored / "models/mlp.safetensors", expected["models"]["mlp"]
    assert_predictions(model, answers)
    assert_predictions(continued(model, models.TABLES[1], "--epochs=1", "--lr=1e-9"), answers)


@pytest.mark.parametrize("kind", ["logistic", "fm"])
def test_a_click_model_predicts_and_trains_on(stored, expected, kind):
    model = stored / f"models/{kind}.safetensors"
    assert_predictions(model, expected["models"][kind])
    before, after = (
        rows_by(tensors["keys"].view(np.uint64).tolist(), tensors)
        for tensors in map(load_file, [model, continued(model, models.TABLES[1], "--epochs=3")])
    )
    column = xxh3_64_intdigest(b"colour")
    red, blue, pink = (xxh3_64_intdigest(name, seed=column) for name in [b"red", b"blue", b"pink"])
    assert after[red] == before[red] and after[blue] != before[blue]
    assert after.keys() - before.keys() == {pink}


def make_newer(path):
    """Gives a file the format version 9, and leaves it sound."""
    data = path.read_bytes()
    if data.startswith(b"GB"):
        preamble = data[:8] + struct.pack("<I", 9)
        data = preamble + struct.pack("<I", xxh3_64_intdigest(preamble) % 2**32) + data[16:]
    else:
        data, count = re.subn(rb'("format_version": ?"?)\d', rb"\g<1>9", data)
        assert count == 1
    path.write_bytes(data)


def assert_names_the_version(said, path):
    assert path.name in said and re.search(r"version '?9", said), said


def test_files_of_a_later_release_are_refused_by_name(stored, cluster):
    merger = f"--merger={cluster.endpoint}"
    uses = {stored / "keys/admin.key": ["ls", merger, "--key", stored / "keys/admin.key"]}
    uses |= {path: ["import", "x", path, merger] for path in (stored / "exports").iterdir()}
    uses |= {path: ["restore", path.parent, merger] for path in (stored / "checkpoint").iterdir()}
    for kind, ((data, _), _) in models.KINDS.items():
        path = stored / f"models/{kind}.safetensors"
        of_words = kind in ("word2vec", "line")
        uses[path] = ["similar", path, "x"] if of_words else ["eval", path, path.with_name(data)]
    for path, command in uses.items():
        sound = path.read_bytes()
        make_newer(path)
        done = run_gradbus(*command, check=False)
        assert done.returncode == 1
        assert_names_the_version(done.stderr, path)
        path.write_bytes(sound)
    assert cluster.call("list")["objects"] == []


def test_keys_of_a_later_release_are_refused_by_name(stored, new_cluster):
    grant, key = stored / "keys/reader.pub", stored / "keys/reader.key"
    make_newer(grant)
    merger = new_cluster(shards=1, keys=stored / "keys").merger
    assert merger.start().wait() == 1
    assert_names_the_version(merger.log, grant)
    make_newer(key)
    with pytest.raises(gradbus.InvalidArgument) as refusal:
        gradbus.connect(merger.endpoint, key=key)
    assert_names_the_version(str(refusal.value), key)


@pytest.mark.parametrize("kind", ["snapshot", "journal", "crashes"])
def test_a_data_directory_of_a_later_release_is_left_alone(stored, new_cluster, kind):
    cluster = on_data_of(stored, new_cluster)
    for service in cluster.merger, cluster.shards[0]:
        folder = service.flags["data_dir"]
        latest = max(folder.glob(f"{kind}*"))
        make_newer(latest)
        before = {path: path.read_bytes() for path in folder.iterdir()}
        assert service.start().wait() == 1
        assert_names_the_version(service.log, latest)
        assert {path: path.read_bytes() for path in folder.iterdir()} == before
