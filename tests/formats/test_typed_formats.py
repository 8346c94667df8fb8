"""Parquet, Arrow and JSON Lines, as the trainers see them."""

import datetime as dt
import gzip
import io
import json
import os
import random
import shutil
import subprocess
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import BIN, BUILD, Cluster, refusal, run_gradbus
from safetensors.numpy import load_file

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def parquet(table, **options):
    out = io.BytesIO()
    pq.write_table(table, out, **options)
    return out.getvalue()


def arrow(table, start=pa.ipc.new_file, **options):
    out = io.BytesIO()
    with start(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=70)
    return out.getvalue()


def stream(table):
    return arrow(table, pa.ipc.new_stream)


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def saved(name, content):
    with open(name, "wb") as file:
        file.write(content)
    return name


def read(content, *flags, piped=False):
    """Each column's role and cells, or else the error."""
    command = [BUILD / "tests/support/read_table", "-" if piped else saved("rows", content), *flags]
    done = subprocess.run(command, input=content * piped, capture_output=True, check=False)
    if done.returncode != 0:
        assert done.returncode == 1 and done.stderr.count(b"\n") == 1, done.stderr
        return done.stderr.decode()
    head, *rows = map(json.loads, done.stdout.splitlines())
    return {c["name"]: (c["role"], [row[i] for row in rows]) for i, c in enumerate(head["columns"])}


def labelled(**columns):
    return pa.table({"label": [0, 1, 0], **columns})


MOMENTS = [dt.datetime(2024, 2, 29, 10, 30, 5, 250000), None, dt.datetime(1969, 12, 31)]
LONG = "longer than a view, " * 5 + "and than its padding"
WORDS = ["007", None, LONG]
TYPES = {
    "int8": (pa.array([-128, None, 127], pa.int8()), [-128, None, 127]),
    "uint32": (pa.array([2**32 - 1, None, 0], pa.uint32()), [2**32 - 1, None, 0]),
    "half": (pa.array([0.5, None, -3], pa.float16()), [0.5, None, -3]),
    "float": (pa.array([0.25, float("nan"), None], pa.float32()), [0.25, None, None]),
    "decimal": (pa.array([Decimal("-12.34"), None, Decimal("0.10")]), [-12.34, None, 0.1]),
    "spark decimal": (
        pa.array([Decimal("-12.34"), None, Decimal(5000)], pa.decimal128(38, 18)),
        [-12.34, None, 5000],
    ),
    "duration": (pa.array([1500, None, -1], pa.duration("ms")), [1.5, None, -0.001]),
    "boolean": (pa.array([True, None, False]), ["True", "", "False"]),
    "string": (pa.array([" a ", None, LONG]), ["a", "", LONG]),
    "large": (pa.array(WORDS, pa.large_string()), ["007", "", LONG]),
    "view": (pa.array(WORDS, pa.string_view()), ["007", "", LONG]),
    "dictionary": (pa.array(WORDS).dictionary_encode(), ["007", "", LONG]),
    "codes": (pa.array([7, None, 9]).dictionary_encode(), ["7", "", "9"]),
    "binary": (pa.array([b"id", None, b"\xff\x01"]), ["id", "", "ff01"]),
    "fixed": (pa.array([b"\0\1", None, b"ab"], pa.binary(2)), ["0001", "", "ab"]),
    "date": (
        pa.array([dt.date(2024, 2, 29), None, dt.date(1, 1, 1)]),
        ["2024-02-29", "", "0001-01-01"],
    ),
    "time": (pa.array([dt.time(1, 2, 3), None, dt.time()]), ["01:02:03", "", "00:00:00"]),
    "moment": (pa.array(MOMENTS, pa.timestamp("ns")), [str(MOMENTS[0]), "", "1969-12-31"]),
}


@pytest.mark.parametrize("write", [parquet, arrow, stream])
def test_types_come_from_the_schema(write):
    columns = read(write(labelled(**{name: array for name, (array, _) in TYPES.items()})))
    for name, (_, cells) in TYPES.items():
        assert columns[name] == ("categorical" if "" in cells else "numeric", cells), name


def test_ids_stay_exact_and_flags_choose_the_reading():
    table = labelled(
        a=pa.array([2**64 - 1, 2**53 + 1, 0], pa.uint64()),
        b=pa.array([Decimal(-(10**30) - 1), Decimal(2**62 + 1), None], pa.decimal256(50, 2)),
        c=pa.array([0.1, 2, None], pa.float32()),
        d=MOMENTS,
    )
    columns = read(parquet(table), "--categorical=a,b,c", "--numeric=d")
    assert columns["a"][1] == [str(2**64 - 1), str(2**53 + 1), "0"]
    assert columns["b"][1] == [str(-(10**30) - 1), str(2**62 + 1), ""]
    assert columns["c"][1] == ["0.1", "2", ""]
    assert columns["d"][1] == [1709202605.25, None, -86400]
    ids = [2**64 - 1, 2**53 + 1, -(2**63), 10**30]
    rows = [{"label": i % 2, "a": each} for i, each in enumerate(ids)]
    assert read(jsonl(rows), "--categorical=a")["a"][1] == list(map(str, ids))


@pytest.mark.parametrize("write", [parquet, stream, lambda table: jsonl(table.to_pylist())])
def test_structs_and_vectors_become_columns(write):
    user = [{"age": 31.5, "home": {"town": "Oslo"}}, None, {"age": None, "home": None}]
    columns = read(write(labelled(user=user, v=[[0.5, 1], None, [2, 3]])))
    assert list(columns.items())[1:] == [
        ("user.age", ("numeric", [31.5, None, None])),
        ("user.home.town", ("categorical", ["Oslo", "", ""])),
        ("v[0]", ("numeric", [0.5, None, 2])),
        ("v[1]", ("numeric", [1, None, 3])),
    ]


def test_spark_vectors_become_columns():
    parts = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32())}
    kind = pa.struct(parts | {"values": pa.list_(pa.float64())})
    vectors = pa.array([(1, None, None, [1, 2]), (0, 2, [1], [5]), (0, 2, [], [])], kind)
    columns = read(parquet(labelled(x=vectors)))
    assert [columns["x[0]"][1], columns["x[1]"][1]] == [[1, 0, 0], [2, 5, 0]]


@pytest.mark.parametrize("write", [parquet, arrow])
def test_an_unsupported_type_is_refused_only_if_it_is_used(write):
    pairs = pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int8()))
    content = write(labelled(m=pairs, deep=[[[1]], None, []], x=[0.5, 1, 2]))
    assert "rows: column 'm' has the type map<string, int8" in read(content)
    assert "column 'deep' has the type list<" in read(content, "--ignore=m")
    assert read(content, "--ignore=m,deep")["x"] == ("numeric", [0.5, 1, 2])


def test_a_pandas_index_comes_first_or_not_at_all():
    table = pa.table(
        {"x": [0.5, 1], "sold": [0, 1], "user": ["a", "b"], "__index_level_1__": [7, 3]}
    )
    notes = {"pandas": json.dumps({"index_columns": ["user", "__index_level_1__"]})}
    columns = read(parquet(table.replace_schema_metadata(notes)))
    assert list(columns) == ["user", "x", "sold"] and columns["sold"][0] == "label"


def test_json_keys_may_be_in_any_order_missing_or_late():
    rows = [{"label": 0, "a": "x", "n": float("nan")}, {"n": 0.5, "label": 1, "q": "1.5"}]
    padding = [{"label": 0, "a": "y" * 4000}] * 300
    content = b"\xef\xbb\xbf" + jsonl(rows).replace(b"\n", b"\r\n\r\n")
    content += jsonl([*padding, {"late": 2.5, "label": 1}])
    for columns in read(content), read(gzip.compress(content)), read(content, piped=True):
        assert {name: (role, cells[:2], cells[-1]) for name, (role, cells) in columns.items()} == {
            "label": ("label", ["0", "1"], "1"),
            "a": ("categorical", ["x", ""], ""),
            "n": ("numeric", [None, 0.5], None),
            "q": ("numeric", [None, 1.5], None),
            "late": ("numeric", [None, None], 2.5),
        }


def test_a_key_that_comes_too_late_on_a_pipe_is_an_error():
    rows = [*[{"label": 0, "a": "y", "pad": "z" * 100_000}] * 400, {"label": 1, "late": 1}]
    assert "line 401: the key 'late' is new" in read(jsonl(rows), "--ignore=pad", piped=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"label": 1, "a": "x', "line 2: this is not valid JSON"),
        ('{"label": 1,', "line 2: the line ends inside its object"),
        ('{"label": 1} {"label": 0}', "line 2: a line must hold one object"),
        ('{"label": 1} 5', "line 2: a row must be a JSON object"),
        ("[1, 2]", "line 2: a row must be a JSON object"),
        ('{"label": 1, "a": 1, "a": 2}', "line 2: the key 'a' occurs twice"),
        ('{"label": 1, "a": "caf\xe9 x"}', "--encoding"),
    ],
)
def test_a_bad_json_line_is_named(line, message):
    good = '{"label": 0, "a": "x"}'
    assert message in read(f"{good}\n{line}\n{good}\n".encode("latin1"))


def test_json_lines_are_never_taken_for_a_table():
    rows = jsonl([{"label": 0, "a": "x"}, {"label": 1, "a": "y"}])
    assert read(b"```json\n// two rows\n" + rows + b"```\n") == read(rows)
    assert "rows, line 1: " in read(rows[3:] + rows)


def test_one_json_document_gets_advice():
    assert "lines=True" in read(b'{"label":{"0":1,"1":0},"a":{"0":"x","1":"y"}}')


def clicks(count=400):
    rng = random.Random(1)
    for _ in range(count):
        site, price = rng.choice(["news", "mail", None]), rng.choice([None, rng.gauss(50, 10)])
        click = int(rng.random() < (0.8 if site == "news" else 0.2))
        yield {
            "click": click,
            "site": site,
            "price": price,
            "ad": rng.randrange(9),
            "new": rng.random() < 0.5,
        }


def csv(rows):
    lines = [rows[0], *(row.values() for row in rows)]
    return "".join(
        ",".join("" if c is None else str(c) for c in line) + "\n" for line in lines
    ).encode()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), shards=1, workers=1).start() as started:
        yield started


def weights(cluster, kind, content):
    cluster.cli(
        "train", kind, saved("rows", content), "-o", "m.safetensors", "--epochs=2", "--threads=1"
    )
    return {name: tensor.tobytes() for name, tensor in load_file("m.safetensors").items()}


@pytest.mark.parametrize("kind", ["fm", "mlp"])
def test_the_same_rows_give_the_same_model_in_every_format(cluster, kind):
    rows = list(clicks())
    table = pa.Table.from_pylist(rows)
    first, *others = rows
    sparse = [first, *({k: v for k, v in reversed(r.items()) if v is not None} for r in others)]
    expected = weights(cluster, kind, csv(rows))
    scores = run_gradbus("predict", "m.safetensors", "rows").stdout
    forms = parquet(table, row_group_size=90), arrow(table, compression="zstd"), stream(table)
    for content in *forms, jsonl(sparse):
        assert weights(cluster, kind, content) == expected
        assert run_gradbus("predict", "m.safetensors", saved("new", content)).stdout == scores
    piped = subprocess.run(
        [BIN / "gradbus", "predict", "m.safetensors", "-"],
        input=forms[2],
        capture_output=True,
        check=True,
    )
    assert piped.stdout.decode() == scores
    assert "none of the keys" in refusal("predict", "m.safetensors", "-", input='{"other": 1}\n')


def test_the_same_features_give_the_same_model_in_every_sparse_format(cluster):
    rows = [(r["click"], r["ad"], 10 + len(r["site"] or ""), r["price"] or 1) for r in clicks()]
    forms = "{} {}:1 {}:{}\n", "{}:1 {}:1 {}:{}\n", "{} 0:{}:1 1:{}:{}\n", "{} | {} {}:{}\n"
    models = [weights(cluster, "fm", "".join(f.format(*r) for r in rows).encode()) for f in forms]
    assert all(model == models[0] for model in models)


def test_a_sparse_matrix_in_arrow_is_like_libsvm(cluster):
    rows = [
        {"label": r["click"], "weight": 1 + r["new"], "indices": [20, r["ad"]], "values": [0.5, 2]}
        for r in clicks()
    ]
    text = "".join("{label}:{weight} {indices[1]}:2 20:0.5\n".format(**row) for row in rows)
    table = pa.Table.from_pylist(rows, metadata={"gradbus:sparse": ""})
    assert weights(cluster, "fm", stream(table)) == weights(cluster, "fm", text.encode())


@pytest.mark.parametrize("kind", ["logistic", "mlp"])
def test_a_part_may_lack_a_json_key_and_a_later_column_is_named(cluster, kind):
    rows = list(clicks(60))
    bare = [{key: value for key, value in row.items() if key != "price"} for row in rows]
    command = "train", kind, "-o", "m.safetensors", "--epochs=1"
    said = cluster.cli(*command, saved("a", jsonl(bare)), saved("b", jsonl(rows))).stderr
    assert "price\n" in said and "left out" not in said
    said = cluster.cli(*command, saved("a", csv(bare)), saved("b", csv(rows))).stderr
    assert "The column 'price' is left out" in said


def test_a_key_that_comes_late_in_a_later_file_gets_a_note(cluster):
    rows = list(clicks(100))
    padded = [row | {"site": "x" * 20_000} for row in rows]
    files = saved("a", jsonl(rows)), saved("b", jsonl([*padded, rows[0] | {"late": 1}]))
    said = cluster.cli("train", "logistic", *files, "-o", "m.safetensors").stderr
    assert "b, line 101: the key 'late' is not in the first rows" in said


@pytest.mark.parametrize(
    "write", [partial(parquet, row_group_size=30), arrow, lambda t: jsonl(t.to_pylist())]
)
def test_parts_give_each_row_once(write):
    content = write(pa.Table.from_pylist([row | {"v": [0.5, row["ad"]]} for row in clicks(200)]))
    assert read(content, "--parts=700") == read(content)
    faulty = write(pa.table({"label": [0, 1] * 100, "x": [0.5] * 170 + [1e300] * 30}))
    assert " 171, column 2 (x)" in read(faulty, "--parts=700")


def test_a_list_is_a_bag(cluster):
    rng = random.Random(2)
    bags = [rng.sample(["a", "b", "c", "d"], rng.randint(0, 3)) for _ in range(400)]
    table = pa.table({"label": [int("a" in bag) for bag in bags], "tags": bags})
    expected = weights(cluster, "logistic", parquet(table))
    assert json.loads(run_gradbus("eval", "m.safetensors", "rows").stdout)["auc"] == 1
    views = table.set_column(1, "tags", pa.array(bags, pa.large_list_view(pa.string())))
    assert weights(cluster, "logistic", arrow(views)) == expected
    assert weights(cluster, "logistic", jsonl(table.to_pylist())) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"row_group_size": 1100},
        {"dictionary_pagesize_limit": 500, "data_page_version": "2.0"},
        {"use_dictionary": False, "column_encoding": {"a": "DELTA_BYTE_ARRAY"}},
    ],
)
def test_columns_stay_in_step_across_pages_and_row_groups(options):
    rng = random.Random(3)
    cells = {
        "a": [rng.choice([None, f"a{rng.randrange(900)}"]) for _ in range(3000)],
        "b": [None] * 1500 + ["b" * rng.randrange(9) for _ in range(1500)],
        "n": [i / 2 for i in range(3000)],
    }
    table = pa.table({"label": [0, 1] * 1500, **cells})
    columns = read(parquet(table, data_page_size=300, write_batch_size=37, **options))
    assert columns["n"][1] == cells["n"]
    for name in "ab":
        assert columns[name][1] == [cell or "" for cell in cells[name]]


@pytest.mark.parametrize("write", [partial(parquet, compression=None), stream])
def test_no_changed_byte_crashes_the_reader(write):
    arrays = {name: array for name, (array, _) in TYPES.items()}
    content = write(labelled(**arrays, bag=[["a"], None, []], v=[[0.5], [1], None]))
    rng = random.Random(4)
    for _ in range(int(os.environ.get("GRADBUS_TEST_MUTANTS", 20))):
        changed = bytearray(content)
        changed[rng.randrange(8, len(content))] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
        command = [BUILD / "tests/support/read_table", saved("rows", changed)]
        done = subprocess.run(command, capture_output=True, check=False)
        assert done.returncode == 0 or (done.returncode == 1 and b"rows" in done.stderr), done


def spoiled(content, column):
    chunk = pq.read_metadata(io.BytesIO(content)).row_group(1).column(column)
    at = chunk.data_page_offset + chunk.total_compressed_size - 9
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def test_a_damaged_file_is_an_error_and_gives_no_model(cluster, tmp_path):
    table = pa.Table.from_pylist(list(clicks()))
    plain = {"compression": None, "use_dictionary": False, "row_group_size": 200}
    whole = parquet(table, write_page_checksum=True, **plain)
    for content, message in [
        (spoiled(whole, 2), "checksum"),
        (whole[:-20], "as Parquet"),
        (arrow(table)[:-20], "as Arrow"),
        (stream(table)[:-8], "cut short"),
        (stream(table) * 2, "more data follows"),
    ]:
        said = refusal(
            "train", "logistic", saved("bad", content), "-o", "m.safetensors", run=cluster.cli
        )
        assert "bad can't be read" in said and message in said
        assert not (tmp_path / "m.safetensors").exists()
    unchecked = parquet(table, **plain).replace(b"news", b"n\xe9ws")
    assert "rows, column 'site': a string is not UTF-8" in read(unchecked)
    assert read(spoiled(whole, 2), "--ignore=price") == read(whole, "--ignore=price")


def test_without_the_module_the_error_says_what_to_do():
    program = shutil.copy(BUILD / "tests/support/read_table", ".")
    done = subprocess.run(
        [program, saved("rows", parquet(labelled()))], capture_output=True, text=True, check=False
    )
    assert (
        done.returncode == 1 and "rows as Parquet" in done.stderr and "scripts/arrow" in done.stderr
    )
