"""From the names that a user gives to their bytes: folders, patterns, archives and encodings."""

import bz2
import gzip
import io
import lzma
import random
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
from harness import run_gradbus
from sources import attempt, joined, read, refusal

pytestmark = pytest.mark.usefixtures("in_tmp_path")

_random = random.Random(1)
TEXT = "".join(f"{_random.random()},café {i}\n" for i in range(12000))
DATA = TEXT.encode()


def write(content, name="input"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return name


def zstd(data):
    return subprocess.run(["zstd"], input=data, capture_output=True, check=True).stdout


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


CODECS = {
    "gzip": lambda data: gzip.compress(data, 1),
    "zstd": zstd,
    "xz": lambda data: lzma.compress(data, preset=0),
    "bzip2": lambda data: bz2.compress(data, 1),
}
ARCHIVES = {
    "zip": zipped,
    "stored zip": lambda files: zipped(files, zipfile.ZIP_STORED),
    "tar.gz": lambda files: CODECS["gzip"](tarred(files)),
    "tar.xz": lambda files: CODECS["xz"](tarred(files)),
}
SPARK = {
    "_SUCCESS": b"",
    ".part-0.csv.crc": b"crc\0",
    "_temporary/0/part-0.csv": b"unfinished\n",
    "day=1/_kind=a%2Fb é/part-2.csv": b"a\n",
    "day=1/_kind=a%2Fb é/part-10.csv.gz": gzip.compress(b"b\n"),
    "day=1/_kind=c/part-0.csv": b"",
    "day=1/_kind=c/part-1.csv.gz": gzip.compress(b""),
    "day=__HIVE_DEFAULT_PARTITION__/_kind=c/part-0.csv": b"c\n",
}
PARTITIONED = [
    ("day=1", "_kind=a/b é", b"a\n"),
    ("day=1", "_kind=a/b é", b"b\n"),
    ("day=NULL", "_kind=c", b"c\n"),
]


@pytest.mark.parametrize(
    "paths, count",
    [
        (["run=7/out"], 3),
        (["run=7/out/"], 3),
        (["run=7/out/*"], 3),
        (["run=7/out/**/*.csv*"], 3),
        (["run=7/out/*/*/part-?.csv"], None),
        (["run=7/out/day=[0-9]"], 2),
        (["run=7/out/_SUCCESS", "run=7/out/day=1"], 2),
        ([f"run=7/out/{name}" for name in SPARK if name.startswith("day")], 3),
    ],
)
def test_a_folder_as_spark_writes_it(paths, count):
    for name, content in SPARK.items():
        write(content, f"run=7/out/{name}")
    expected = PARTITIONED[:count] if count else PARTITIONED[::2]
    assert [file[1:] for file in read(*paths)] == expected


def test_a_name_that_exists_is_no_pattern_and_has_no_partitions():
    write(b"other", "lr=1/a1")
    assert read(write(b"x", "lr=1/a[1]")) == [("lr=1/a[1]", b"x")]


@pytest.mark.parametrize(
    "files, path, cause",
    [
        ({"a/_SUCCESS": b""}, "a", "a has no files of data"),
        ({"a/part-0": b""}, "a", "a has only empty files"),
        ({"a/part-0": gzip.compress(b"")}, "a", "a/part-0 is empty"),
        ({"a/b.csv": b"x"}, "a/*.tsv", "no file matches a/*.tsv"),
        ({"a/b": b"x", "a/_delta_log/0.json": b"{}"}, "a", "Delta Lake"),
        ({"a": zipped({"[Content_Types].xml": b"<a/>"})}, "a", "a is an office document"),
        ({"a": zipped({"folder/": b""})}, "a", "a is empty"),
        ({"a": tarred({"b": b"x", "c": b"y"})[:1024]}, "a", "a is truncated"),
    ],
)
def test_what_leads_to_no_data_is_refused(files, path, cause):
    for name, content in files.items():
        write(content, name)
    assert cause in refusal(path)


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_streams_may_follow_each_other(codec):
    packed = b"".join(map(CODECS[codec], (DATA[:999], b"", DATA[999:])))
    assert joined(write(packed), env={"PATH": ""}) == DATA
    assert joined("-", how="backwards", input=packed) == DATA
    assert joined(write(CODECS[codec](b"a"))) == b"a"
    assert joined(write(CODECS[codec](b""))) == b""


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_is_read_like_a_folder(kind):
    packed = ARCHIVES[kind](SPARK | {"__MACOSX/._a": b"\0"})
    assert [file[1:] for file in read(write(packed))] == PARTITIONED
    assert read("-", input=packed)[0][0] == "standard input/day=1/_kind=a%2Fb é/part-2.csv"
    assert "input has several files" in refusal("input", how="one")
    assert read(write(ARCHIVES[kind]({"a": DATA})), how="one") == [("input/a", DATA)]


@pytest.mark.parametrize("kind", [*CODECS, *ARCHIVES])
def test_damage_is_an_error_unless_it_changes_nothing(kind):
    first, second = DATA[:3000], DATA[3000:6000]
    if kind in CODECS:
        head = CODECS[kind](first)
        packed, joint = head + CODECS[kind](second), len(head)
    else:
        packed = ARCHIVES[kind]({"aa": first, "bb": second})
        joint = max(packed.rfind(b"PK\3\4"), 40)
    pick = random.Random(2)
    places = {joint + 1, joint + 3, *range(len(packed) - 12, len(packed), 2)}
    for at in places | set(pick.sample(range(32, len(packed)), 8)) - {joint}:
        assert "input" in refusal(write(packed[:at]))
        message = attempt(write(packed[:at] + bytes([packed[at] ^ 4]) + packed[at + 1 :]))
        assert "input" in message if message else joined("input") == first + second
    if kind in CODECS:
        assert "input is truncated or damaged" in refusal(write(packed + b"more rows\n"))


@pytest.mark.parametrize(
    "start", [b"PK001", b"BZh91AY&SY", b"begin 644 a\n", b"]\0\0", bytes(2000)]
)
def test_a_plain_file_may_start_like_a_packed_one(start):
    assert joined(write(start + DATA)) == start + DATA


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-be", "gb18030", "cp1258", "iso2022_jp"])
def test_encodings(encoding):
    text = TEXT.replace("é", "言葉") if encoding == "iso2022_jp" else TEXT + "ends in a letter"
    name = {"utf-16-be": "utf-16be", "iso2022_jp": "iso-2022-jp"}.get(encoding, encoding)
    assert joined(write(text.encode(encoding)), how=f"encoding={name}") == text.encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_overrules_the_flag(encoding):
    text = "\ufeff" + TEXT
    assert joined(write(text.encode(encoding)), how="encoding=latin1") == text.encode()


def test_bytes_are_never_dropped_or_replaced():
    assert "byte 3 is not" in refusal(write(b"ab\x81"), how="encoding=cp1252")
    assert "no encoding 'cp1252//IGNORE'" in refusal("input", how="encoding=cp1252//IGNORE")


@pytest.mark.parametrize("size", [1, 2, 7, 64])
def test_ranges_give_each_line_once(size):
    content = b"a\n\nbb\r\n" + b"c " * 50 + b"\n\n\nlast"
    starts = [0] + [at + 1 for at, byte in enumerate(content) if byte == ord("\n")]
    expected = [b""] * -(-len(content) // size)
    for start, line in zip(starts, content.splitlines(keepends=True), strict=True):
        expected[start // size] += line
    assert [part for _, part in read(write(content), how=f"ranges={size}")] == expected


@pytest.mark.parametrize("size", [20011, 300007])
def test_a_long_line_is_cut_between_words(size):
    content = DATA + DATA.replace(b"\n", b" ") * 2 + b"x" * 70000 + b" " + DATA
    parts = [part for _, part in read(write(content), how=f"words={size}")]
    assert b"".join(parts) == content
    assert [word for part in parts for word in part.split()] == content.split()
    assert max(map(len, parts)) < size + 140000
    assert joined("input", how=f"ranges={size}") == content


@pytest.mark.parametrize("kind", ["logistic", "mlp"])
def test_parts_give_the_model_and_the_predictions_of_one_file(kind):
    def table(rows):
        return "size,shop,label\n" + "".join(
            f"{i % 7},café {i % 5},{int(i % 7 > 3)}\n" for i in rows
        )

    parts = [table(range(i, i + 100)).encode("cp1252") for i in (0, 100, 200)]
    write(table(range(300)).encode(), "whole.csv")
    write(b"", "parts/_SUCCESS")
    write(table([]).encode(), "parts/part-0.csv")
    write(zipped({"a.csv": parts[0], "b.csv.zst": zstd(parts[1])}), "parts/part-1.zip")
    write(parts[2], "last.csv")
    flags = ("--epochs", 1, "--shards", 1, "--workers", 1, "-o")
    run_gradbus("train", kind, "whole.csv", *flags, "a.safetensors")
    run_gradbus("train", kind, "parts", "last.csv", "--encoding", "cp1252", *flags, "b.safetensors")
    expected = run_gradbus("predict", "a.safetensors", "whole.csv").stdout.splitlines()
    got = run_gradbus("predict", "b.safetensors", "parts/*", "--encoding", "cp1252").stdout
    assert got.splitlines() == expected[:200]


def test_the_model_never_replaces_a_file_of_the_input():
    write(DATA, "texts/a.txt")
    done = run_gradbus("train", "word2vec", "texts", "-o", "texts/a.txt", check=False)
    assert "would overwrite an input" in done.stderr
