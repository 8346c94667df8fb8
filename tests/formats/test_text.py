"""Text in the forms that people have it in, through `gradbus train word2vec`."""

import codecs
import gzip
import json
import os
import random
import re
import signal
import subprocess
import threading
import unicodedata
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
from harness import BIN, PATIENCE, run_gradbus
from pyarrow import csv, parquet
from safetensors.numpy import load_file

pytestmark = pytest.mark.usefixtures("in_tmp_path")

WORDS = [
    *("the", "The", "the,", "</s>", "-1", "twelve_bytes", "twelve_bytes+", "twelve_bytes-"),
    *("naïve", "слово", "言葉", "كلمة", "🙂", "là—bas", "«ひらがな。»", "，", "x" * 5000),
]
_random = random.Random(1)
LINES = [" ".join(_random.choices(WORDS, k=_random.randint(1, 12))) for _ in range(300)]
TEXT = "\n".join(LINES) + "\n"
CLEAN = TEXT.encode()
FIRST, SECOND = ("\n".join(half).encode() for half in (LINES[:150], LINES[150:]))
BOM = codecs.BOM_UTF8
QUICK = ("--dim", 4, "--epochs", 1, "--shards", 1, "--workers", 1)


def counted(text, min_count=1):
    """Words and counts, most frequent first and then by their bytes."""
    counts = [(word, n) for word, n in Counter(text.split()).items() if n >= min_count]
    return sorted(counts, key=lambda item: (-item[1], item[0]))


def write(*contents):
    names = [f"input-{i}" for i in range(len(contents))]
    for name, content in zip(names, contents, strict=True):
        with open(name, "wb") as file:
            file.write(content)
    return names


def train(*args, **options):
    args = ("-o", "v.safetensors", "--min-count", 1, *QUICK, *args)
    return run_gradbus("train", "word2vec", *args, **options)


def vocabulary():
    model = load_file("v.safetensors")
    words = model["words"].tobytes().split(b"\n")[:-1]
    return list(zip(words, model["counts"].tolist(), strict=True))


def refusal(*args, **options):
    done = train(*args, check=False, **options)
    assert done.returncode == 1, done.stderr
    assert not os.path.exists("v.safetensors")
    return done.stderr.splitlines()[-1]


FORMS = {
    "clean": [CLEAN],
    "two files, the first with no last newline": [FIRST, SECOND],
    "gzip": [gzip.compress(CLEAN)],
    "gzip members that split a word": [gzip.compress(CLEAN[:999]) + gzip.compress(CLEAN[999:])],
    "gzip padded with zeros": [gzip.compress(CLEAN) + bytes(512)],
    "CRLF": [CLEAN.replace(b"\n", b"\r\n")],
    "CR": [CLEAN.replace(b"\n", b"\r")],
    "tabs and runs of spaces": [CLEAN.replace(b" ", b" \t ").replace(b"\n", b" \n")],
    "concatenated files with marks": [BOM + FIRST + b"\r\n" + BOM + SECOND + b"\x1a"],
    "UTF-16LE": [codecs.BOM_UTF16_LE + TEXT.encode("utf-16-le")],
    "UTF-16BE in gzip": [gzip.compress(codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"))],
    "accents apart from their letters": [
        FIRST,
        unicodedata.normalize("NFD", SECOND.decode()).encode(),
    ],
    "no-break spaces": [TEXT.replace(" ", "\xa0").encode()],
    "UTF-32": [TEXT.encode("utf-32")],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_files_words_and_lines(form):
    done = train(*write(*FORMS[form]))
    assert vocabulary() == counted(CLEAN)
    assert f"{len(CLEAN.split())} words in {len(LINES)} lines" in done.stderr


def write_table(form, **columns):
    """In a folder of parts, one of which has no rows."""
    table = pa.table(columns)
    os.makedirs("table/day=1")
    for i, part in enumerate([table[:0], table[:100], table[100:]]):
        path = f"table/day=1/part-{i}"
        if form == "parquet":
            parquet.write_table(part, path)
        elif form == "csv":
            csv.write_csv(part, path)
        else:
            Path(path).write_text("".join(json.dumps(row) + "\n" for row in part.to_pylist()))


@pytest.mark.parametrize(
    "form, column, cells, flags",
    [
        ("parquet", "text", LINES, []),
        ("parquet", "words", [line.split() for line in LINES], ["--column", "words"]),
        ("jsonl", "text", LINES, []),
        ("csv", "body", LINES, ["--column", "body"]),
    ],
)
def test_a_column_of_a_table_is_read_as_lines(form, column, cells, flags):
    write_table(form, id=range(len(LINES) + 1), **{column: [*cells, None]})
    done = train("table", *flags)
    assert vocabulary() == counted(CLEAN)
    assert done.stderr.count(f"text in column '{column}'") == 1


def test_each_item_of_a_list_is_one_word():
    train(*write(b'{"basket": ["ice cream", 7, null]}\n{"basket": [7]}\n'))
    assert vocabulary() == [(b"7", 2), (b"ice_cream", 1)]


def test_a_table_is_never_taken_for_prose_unasked():
    Path("a.csv").write_text("id,body\n1,a b\n")
    assert "--column, or pass --format text" in refusal("a.csv")
    assert "a table of id, body; choose" in refusal(*write(b'{"id": 1, "body": "a b"}\n'))
    train("a.csv", "--format", "text")
    assert vocabulary() == counted(b"id,body 1,a b")


def test_the_flag_names_an_encoding():
    train(*write(TEXT.encode("gb18030")), "--encoding", "gb18030")
    assert vocabulary() == counted(CLEAN)


def test_standard_input_and_a_named_pipe_mix_with_files():
    os.mkfifo("pipe")

    def feed():
        with open("pipe", "wb") as pipe:
            pipe.write(gzip.compress(SECOND))

    threading.Thread(target=feed, daemon=True).start()
    train(*write(FIRST), "-", "pipe", input=TEXT)
    assert vocabulary() == counted(CLEAN * 2)


def test_every_character_separates_tokens_or_stays_in_one():
    points = [*range(1, 0xD800), *range(0xE000, 0x10000), 0x10FFFF]
    text = " ".join(f"a{chr(point)}b" for point in points)
    train(*write(text.encode()), "--window", 1, "--negative", 1)
    expected = " ".join(re.split(r"[\s\x01-\x1f\ufeff]+", text))
    expected = re.sub("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060]", "", expected)
    assert vocabulary() == counted(unicodedata.normalize("NFC", expected).encode())


def test_min_count_keeps_exactly_the_words_that_reach_it():
    middle = counted(CLEAN)[len(WORDS) // 2][1]
    train(*write(CLEAN), "--min-count", middle)
    assert vocabulary() == counted(CLEAN, middle)


def test_one_line_of_100_mb_with_no_newline():
    words = [f"{i:0{10 + i % 180}}".encode() for i in range(1000)]
    giant = b"y" * 3_000_000
    phrase = b" ".join(words) + b" "
    repeats = 100_000_000 // len(phrase) + 1
    names = write(phrase * repeats + giant)
    train(*names, "--window", 1, "--negative", 1, "--subsample", 1e-6)
    os.remove(names[0])
    assert vocabulary() == [(word, repeats) for word in sorted(words)] + [(giant, 1)]


BAD_FILES = {
    "empty": (b"", "is empty"),
    "only white space": (BOM + b" \r\n\t\n", "no words"),
    "empty gzip": (gzip.compress(b""), "no words"),
    "binary": (b"one\r\ntwo\rthree \0\x01", "line 3: a NUL byte, so this is a binary file"),
    "UTF-16 with no mark": (TEXT.encode("utf-16-le"), "--encoding utf-16le"),
    "Latin-1": (CLEAN + "\nle café".encode("latin-1"), "line 302: 'caf?' is not UTF-8"),
    "PDF": (b"%PDF-1.7\n1 0 obj\n", "is a PDF document"),
    "a surrogate": (b"a\n\xed\xa0\x80\n", "line 2: '???' is not UTF-8"),
    "cut inside a character": ("a 言葉".encode()[:-1], "truncated"),
    "truncated gzip": (gzip.compress(CLEAN)[:500], "is truncated"),
    "truncated UTF-16": (TEXT.encode("utf-16")[:-1], "is truncated"),
    "broken UTF-16": (b"\xff\xfea\0\0\xdcb\0", "byte 5"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(kind):
    content, cause = BAD_FILES[kind]
    message = refusal(*write(CLEAN, content))
    assert "input-1" in message and cause in message


@pytest.fixture
def silent_pipe():
    reader, writer = os.pipe()
    yield reader
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize(
    "args, cause",
    [
        (["absent"], "absent: No such file"),
        (["."], ". has no files of data"),
        (["-"], "only once"),
        (["-o", "absent/v.bin"], "can't write absent/v.bin"),
    ],
)
def test_paths_are_checked_before_any_input_is_read(args, cause, silent_pipe):
    assert cause in refusal("-", *args, stdin=silent_pipe, timeout=PATIENCE)


def test_nothing_left_at_min_count_says_what_would_work():
    message = refusal(*write(b"a b a"), "--min-count", 5)
    assert "input-0" in message and "--min-count to 2" in message


def test_ctrl_c_ends_the_wait_for_a_silent_pipe():
    os.mkfifo("pipe")
    command = [BIN / "gradbus", "train", "word2vec", "pipe", "-o", "v.bin", "--work-dir", "."]
    with subprocess.Popen(command) as process, open("pipe", "wb"):
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == -signal.SIGINT
    assert os.listdir() == ["pipe"]
