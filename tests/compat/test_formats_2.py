"""Today's code against the samples in formats-2/, which freeze_formats.py wrote."""

import json
import shutil
import signal

import pytest
from compat.freeze_formats import draw_rows, write_rows
from compat.test_compatibility import assert_names_the_version, make_newer, play
from etcd_server import Etcd
from harness import ROOT, run_gradbus, wait_for
from merger_copies import EtcdCluster
from safetensors import safe_open
from streams import Stream

import gradbus

FORMATS = ROOT / "tests/compat/formats-2"
EXPECTED = json.loads((FORMATS / "expected.json").read_text())
QUERIES = FORMATS / "models/queries.csv"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMATS, tmp_path / "stored")


def filled(cluster, name):
    shutil.copytree(FORMATS / name, cluster.folder, dirs_exist_ok=True)
    return cluster


def assert_predictions(model, wanted, run=run_gradbus):
    found = json.loads(run("predict", model, QUERIES, "--json").stdout)["predictions"]
    assert [each["values"][-1] for each in found] == pytest.approx(wanted, abs=1e-4)


def cursor_in(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()["cursor"]


def assert_cursors_hold(cluster, folder, changes):
    first, second = changes
    both = {name: sorted(first[name] + second[name]) for name in first}
    with gradbus.connect(cluster.endpoint) as ps:
        for name, wanted in ("whole", both), ("delta", second):
            found = ps.table("items").changes(cursor_in(folder / f"{name}.safetensors"))
            assert {field: getattr(found, field).tolist() for field in wanted} == wanted


def assert_stream_goes_on(stored, *flags):
    """It learns the file that is new, and no row of the others."""
    write_rows(stored / "stream/logs/2.csv", list(draw_rows(9, 7)))
    with Stream(stored / "stream/logs", *flags, kind="fm") as stream:
        stream.wait_until(lambda: stream.figures["rows"] >= 7, "the new rows")
        result = stream.end(signal.SIGTERM)
    assert (result["rows"], result["model_rows"]) == (
        7,
        EXPECTED["resharded"]["stream"]["rows"] + 7,
    )


@pytest.mark.parametrize("name", EXPECTED["models"]["predictions"])
def test_a_model_predicts(name):
    model = FORMATS / f"models/{name}.safetensors"
    with safe_open(model, "numpy") as file:
        metadata = json.dumps(file.metadata())
    assert "sentinels" in metadata and "pivot" in metadata
    assert_predictions(model, EXPECTED["models"]["predictions"][name])


def test_a_model_remembers_what_a_user_has_seen():
    model = FORMATS / "models/ratings.safetensors"
    done = run_gradbus("recommend", model, "item", "user=u7", "--top=100", "--json")
    (found,) = json.loads(done.stdout)["recommendations"]
    assert sorted(found["values"]) == EXPECTED["models"]["unseen_by_u7"]


def test_the_file_of_a_stream_predicts_and_has_its_place(stored):
    model = stored / "stream/clicks.safetensors"
    assert_predictions(model, EXPECTED["resharded"]["stream"]["predictions"])
    assert_stream_goes_on(stored, "--init-from", model, "-o", model, "--shards=1")


@pytest.mark.parametrize("way", ["directories", "shards alone", "checkpoint"])
def test_a_resharded_cluster_comes_back(stored, new_cluster, way):
    expected = EXPECTED["resharded"]
    if way == "checkpoint":
        cluster = new_cluster(shards=1).start()
        cluster.cli("restore", stored / "checkpoint")
    else:
        cluster = filled(new_cluster(shards=2, durable=True), "resharded")
        if way == "shards alone":
            shutil.rmtree(cluster.merger.flags["data_dir"])
        cluster.start()
        play(cluster, expected["local"])
        assert_cursors_hold(cluster, stored / "deltas", expected["changes"])
    play(cluster, expected["portable"])
    assert_predictions("clicks", expected["stream"]["predictions"], cluster.cli)
    if way != "shards alone":  # only a merger has models, and a stream's latest place
        play(cluster, expected["model"])
        assert_stream_goes_on(stored, "--name=clicks", f"--merger={cluster.endpoint}")


def test_a_delta_applies_once_to_a_new_import_and_to_a_stored_one(new_cluster):
    cluster = filled(new_cluster(shards=2, durable=True), "resharded").start()
    cluster.cli("import", "new", FORMATS / "deltas/whole.safetensors")
    delta, change = FORMATS / "deltas/delta.safetensors", EXPECTED["resharded"]["changes"][0]
    wanted = {key: [key, 0] for key in range(30) if key not in change["deleted"]}
    wanted |= dict(zip(change["keys"], change["values"], strict=True))
    with gradbus.connect(cluster.endpoint) as ps:
        for name in "new", "items.copy":
            cluster.cli("import", name, delta, "--update")
            table = ps.table(name)
            assert len(table) == len(wanted)
            assert table.pull(list(wanted)).tolist() == list(wanted.values())
            assert "already" in cluster.refusal("import", name, delta, "--update")


def test_a_move_that_was_under_way_ends(new_cluster):
    cluster = new_cluster(shards=2, durable=True)
    cluster.add_shard()
    filled(cluster, "moving").start()
    wait_for(lambda: "move" not in cluster.call("shards"), "the move to end")
    assert len(cluster.call("shards")["shards"]) == 3
    play(cluster, EXPECTED["moving"]["checks"])
    assert_cursors_hold(cluster, FORMATS / "moving/deltas", EXPECTED["moving"]["changes"])


@pytest.fixture
def etcd(tmp_path):
    with Etcd(tmp_path / "etcd") as started:
        started.put((FORMATS / "copies/etcd.json").read_text())
        yield started


def one_copy_of_each(folder, etcd, role):
    cluster = filled(EtcdCluster(folder, etcd.merger_flags, mergers=1, shards=1), "copies")
    for service, name in zip(cluster.services, EXPECTED["copies"][role], strict=True):
        service.flags["data_dir"] = folder / name
    cluster.merger.flags["replicas"] = None
    return cluster


@pytest.mark.parametrize("role", ["primaries", "followers"])
def test_any_copy_is_known_to_the_record_and_has_everything(tmp_path, etcd, role):
    before = etcd.get()
    with one_copy_of_each(tmp_path / "cluster", etcd, role) as cluster:
        for service in cluster.services:
            service.start()
        wait_for(lambda: cluster.call("shards")["shards"][0]["state"] == "up", "the shard to lead")
        play(cluster, EXPECTED["copies"]["checks"])
        after = etcd.get()
    assert after["group"] == before["group"] and after["epoch"] > before["epoch"] > 1
    assert after["in_sync"][0]["copy"] == before["in_sync"][role == "followers"]["copy"]


def test_a_later_record_or_copy_id_is_refused_and_left_alone(tmp_path, etcd):
    merger = one_copy_of_each(tmp_path / "cluster", etcd, "primaries").merger
    later = etcd.get() | {"format_version": 9}
    etcd.put(json.dumps(later))
    assert merger.start().wait() == 1
    assert "format version 9" in merger.log and etcd.get() == later
    path = merger.flags["data_dir"] / "copy-id"
    make_newer(path)
    before = path.read_bytes()
    assert merger.start().wait() == 1
    assert_names_the_version(merger.log.splitlines()[-1], path)
    assert path.read_bytes() == before


def test_later_deltas_cursors_and_notes_are_refused(stored, new_cluster):
    cluster = filled(new_cluster(shards=2, durable=True), "resharded").start()
    delta = stored / "deltas/delta.safetensors"
    cursor = cursor_in(delta).replace("c1-", "c9-", 1)
    export = "export", "items", "-o", stored / "next.safetensors"
    assert "version 9" in cluster.refusal(*export, f"--since={cursor}", code=2)
    with (
        gradbus.connect(cluster.endpoint) as ps,
        pytest.raises(gradbus.InvalidArgument, match="version 9"),
    ):
        ps.table("items").changes(cursor)
    make_newer(delta)
    assert_names_the_version(cluster.refusal("import", "items.copy", delta, "--update"), delta)
    assert_names_the_version(cluster.refusal(*export, f"--since={delta}", code=2), delta)

    revision = cluster.call("notes", name="clicks")["notes"]["revision"]
    cluster.call("write_notes", name="clicks", revision=revision, notes={"clicks_version": 9})
    assert "version 9" in cluster.refusal("predict", "clicks", QUERIES)
    stream = "train", "fm", stored / "stream/logs/0.csv", "--stream", "--name=clicks"
    assert "version 9" in cluster.refusal(*stream)
