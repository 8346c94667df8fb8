"""`export` and `import`, against NumPy and the safetensors package."""

import json
import os
import threading

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from table_model import EDGE_KEYS

import gradbus

DTYPES = ["float32", "float64", "int32", "int64"]
KEYS = np.array(EDGE_KEYS, dtype=np.uint64)


@pytest.fixture
def ps(cluster):
    with gradbus.connect(cluster.endpoint) as client:
        yield client


def any_bits(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(size).bytes(size), dtype).reshape(shape)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_dense_matrix_goes_out_and_back_bit_for_bit(cluster, ps, tmp_path, dtype):
    values = any_bits((7, 301), dtype)
    ps.create_matrix("m", 7, 301, dtype).set(list(range(7)), values)
    readers = {"m.npy": np.load, "m.safetensors": lambda path: load_file(path)["values"]}
    for name, read in readers.items():
        cluster.cli("export", "m", "-o", tmp_path / name)
        cluster.cli("import", name, tmp_path / name)
        for got in (read(tmp_path / name), ps.matrix(name).get()):
            assert (got.dtype, got.shape) == (values.dtype, values.shape)
            assert got.tobytes() == values.tobytes()


@pytest.mark.parametrize("shape", [(2, 2_200_000), (2_200_000, 2)])
def test_arrays_larger_than_a_block(cluster, tmp_path, shape):
    values = any_bits(shape, "int32")
    np.save(tmp_path / "in.npy", np.asfortranarray(values))
    cluster.cli("import", "m", tmp_path / "in.npy")
    cluster.cli("export", "m", "-o", tmp_path / "out.npy")
    assert np.array_equal(np.load(tmp_path / "out.npy"), values)


@pytest.mark.parametrize(("dtype", "cols"), [("float32", None), ("int64", 2**64 - 1)])
def test_a_sparse_matrix_keeps_its_keys_and_defaults(cluster, ps, tmp_path, dtype, cols):
    keys = KEYS[:-1] if cols else KEYS
    matrix = ps.create_matrix("s", 3, cols, dtype, sparse=True)
    matrix.psf("fill", 2, -7)
    matrix.set(2, np.arange(len(keys)), cols=keys)
    matrix.set(0, [9], cols=[0])
    cluster.cli("export", "s", "-o", tmp_path / "s.safetensors")
    tensors = {
        name: array.tolist() for name, array in load_file(tmp_path / "s.safetensors").items()
    }
    assert tensors == {
        "offsets": [0, 1, 1, 1 + len(keys)],
        "cols": [0, *keys.tolist()],
        "values": [9, *range(len(keys))],
        "defaults": [0, 0, -7],
    }
    cluster.cli("import", "t", tmp_path / "s.safetensors")
    cluster.cli("export", "t", "-o", tmp_path / "t.safetensors")
    assert (tmp_path / "t.safetensors").read_bytes() == (tmp_path / "s.safetensors").read_bytes()
    assert ps.matrix("t").cols == matrix.cols
    cluster.cli("import", "defaults", tmp_path / "s.safetensors", "--tensor=defaults")
    assert ps.matrix("defaults").get().tolist() == [[0, 0, -7]]
    assert "safetensors" in cluster.cli("export", "s", "-o", tmp_path / "s.npy", check=False).stderr


def test_a_model_exports_its_weights(cluster, ps, tmp_path):
    ps.create_model("net", [np.arange(6.0), np.ones(2)])
    cluster.cli("export", "net", "-o", tmp_path / "net.safetensors")
    tensors = {name: a.tolist() for name, a in load_file(tmp_path / "net.safetensors").items()}
    assert tensors == {"weights.0": [0, 1, 2, 3, 4, 5], "weights.1": [1, 1]}


def test_other_programs_files(cluster, ps, tmp_path):
    values = np.arange(12.0).reshape(3, 4)
    for name, array in {"big": values.astype(">f8"), "turned": values.T, "flat": values[0]}.items():
        np.save(tmp_path / "a.npy", array)
        cluster.cli("import", name, tmp_path / "a.npy")
        assert np.array_equal(ps.matrix(name).get(), np.atleast_2d(array))
    with (tmp_path / "b.npy").open("wb") as file:
        np.lib.format.write_array(file, values, version=(2, 0))
    cluster.cli("import", "second", tmp_path / "b.npy")
    save_file({"bias": values[0], "weight": values}, tmp_path / "c.safetensors")
    cluster.cli("import", "layer", tmp_path / "c.safetensors", "--tensor", "weight")
    assert np.array_equal(ps.matrix("second").get(), values)
    assert np.array_equal(ps.matrix("layer").get(), values)
    signed = {"offsets": np.array([0, 2]), "cols": np.array([-1, 4]), "values": values[1, :2]}
    metadata = {"format": "gradbus.matrix", "format_version": "1", "sparse": "true"}
    save_file(signed | {"defaults": np.ones(1)}, tmp_path / "d.safetensors", metadata)
    cluster.cli("import", "signed", tmp_path / "d.safetensors")
    assert ps.matrix("signed").get(0, [2**64 - 1, 4, 0]).tolist() == [4, 5, 1]


@pytest.mark.parametrize("kind", ["F16", "BF16", "<f2", ">f2"])
def test_every_half_precision_value_is_imported_exactly(cluster, ps, tmp_path, kind):
    bits = np.arange(2**16, dtype="u2").reshape(256, 256)
    values = (bits.astype("u4") << 16).view("f4") if kind == "BF16" else bits.view("f2")
    if kind.endswith("F16"):
        entry = {"dtype": kind, "shape": bits.shape, "data_offsets": [0, bits.nbytes]}
        header, path = json.dumps({"values": entry}).encode(), tmp_path / "half.safetensors"
        path.write_bytes(len(header).to_bytes(8, "little") + header + bits.tobytes())
    else:
        np.save(path := tmp_path / "half.npy", np.asfortranarray(values.astype(kind)))
    cluster.cli("import", "half", path)
    imported = ps.matrix("half").get()
    assert imported.dtype == np.float32
    np.testing.assert_array_equal(imported, values)


def test_a_bad_file_is_named_and_changes_nothing(cluster, ps, tmp_path):
    ps.create_matrix("m", 1, 2).set(0, [1, 2])
    np.save(tmp_path / "whole.npy", np.ones((5, 5)))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "whole.npy").read_bytes()[:-1])
    (tmp_path / "page.npy").write_text("<html>Not found</html>")
    np.save(tmp_path / "cube.npy", np.ones((2, 2, 2)))
    np.save(tmp_path / "complex.npy", np.ones(2, np.complex64))
    np.save(tmp_path / "none.npy", np.ones((0, 2)))
    save_file({"other": np.ones(2)}, tmp_path / "other.safetensors")
    save_file({"values": np.ones(2, np.uint8)}, tmp_path / "bytes.safetensors")
    os.mkfifo(tmp_path / "fifo.npy")
    sparse = {"offsets": np.array([0, 1, 3]), "cols": KEYS[:2], "values": np.ones(2)}
    metadata = {"format": "gradbus.matrix", "format_version": "1", "sparse": "true"}
    save_file(sparse | {"defaults": np.ones(2)}, tmp_path / "torn.safetensors", metadata)
    save_file(sparse, tmp_path / "newer.safetensors", metadata | {"format_version": "2"})
    np.save(tmp_path / "fields.npy", np.zeros(2, "f4,i4"))
    save_file(sparse, tmp_path / "bare.safetensors")
    twice = {"offsets": np.array([0, 0, 3]), "cols": np.array([7, 2, 7]), "values": np.ones(3)}
    save_file(twice | {"defaults": np.ones(2)}, tmp_path / "twice.safetensors", metadata)
    for name, cause in {
        "absent.npy": "No such file",
        "cut.npy": "truncated",
        "page.npy": "neither",
        "cube.npy": "axes",
        "complex.npy": "<c8",
        "none.npy": "some values",
        "other.safetensors": "no tensor 'values'; it has other",
        "fields.npy": "named fields",
        "bytes.safetensors": "uint8",
        "fifo.npy": "pipe",
        "torn.safetensors": "row 1",
        "newer.safetensors": "version '2'",
        "bare.safetensors": "not the metadata",
        "twice.safetensors": "row 1: 7 comes twice",
    }.items():
        done = cluster.cli("import", "m", tmp_path / name, "--replace", check=False)
        assert done.returncode == 1 and name in done.stderr and cause in done.stderr, done.stderr
    assert "already" in cluster.cli("import", "m", tmp_path / "whole.npy", check=False).stderr
    named = cluster.cli("import", "n", tmp_path / "whole.npy", "--tensor=x", check=False)
    assert "leave out --tensor" in named.stderr
    assert list(ps.objects()) == ["m"]
    assert ps.matrix("m").get(0).tolist() == [1, 2]


def test_a_replaced_name_is_never_absent_or_half_loaded(cluster, ps, tmp_path):
    np.save(tmp_path / "ones.npy", np.ones((50, 1000)))
    cluster.cli("import", "m", tmp_path / "ones.npy")

    def replace_often():
        for _ in range(5):
            cluster.cli("import", "m", tmp_path / "ones.npy", "--replace")

    replacing = threading.Thread(target=replace_often)
    replacing.start()
    while replacing.is_alive():
        assert cluster.call("psf", name="m", function="sum", args=[49])["result"] == 1000
    assert ps.objects()["m"]["object"] == 6
