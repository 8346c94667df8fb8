"""`gradbus predict` on a pipe that stays open."""

import csv
import io
import json
import select
import subprocess
from contextlib import contextmanager

import pytest
from harness import BIN, PATIENCE, ROOT, run_gradbus, wait_for
from streams import Stream, on

MODELS = ROOT / "tests/compat/1.0.0/models"
HEADER, *LINES = (MODELS / "rows.csv").read_text().splitlines()[:6]


@contextmanager
def open_pipe(*args):
    """Gives a function that writes some text, and returns the line that answers it."""
    command = [BIN / "gradbus", "predict", *map(str, args), "-"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0) as process:

        def ask(*pieces):
            for piece in pieces[:-1]:
                process.stdin.write(piece.encode())
                assert not select.select([process.stdout], [], [], 0.1)[0], "an answer to no row"
            process.stdin.write(pieces[-1].encode())
            assert select.select([process.stdout], [], [], PATIENCE)[0], "no answer"
            return process.stdout.readline().decode()

        try:
            yield ask
            process.stdin.close()
            assert (process.stdout.read(), process.wait(PATIENCE)) == (b"", 0)
        finally:
            process.kill()


def quoted(line):
    return ",".join(f'"{cell}"' for cell in next(csv.reader([line]))) + "\r\n"


def as_json(line):
    return json.dumps(next(csv.DictReader(io.StringIO(f"{HEADER}\n{line}")))) + "\n"


@pytest.mark.parametrize("kind", ["fm", "mlp"])
@pytest.mark.parametrize(
    ("top", "spell"),
    [
        (["Rows of today\n", HEADER + "\n"], "{}\n".format),
        ([quoted(HEADER)], quoted),
        ([], "{}\n".format),
        ([], as_json),
    ],
    ids=["title", "quotes", "no header", "json"],
)
def test_each_line_is_answered_before_the_next_and_as_in_a_file(kind, top, spell):
    model = MODELS / f"{kind}.safetensors"
    wanted = run_gradbus("predict", model, MODELS / "rows.csv").stdout.splitlines(True)
    first, second, *others = map(spell, LINES)
    with open_pipe(model) as ask:
        answers = [ask(*top, first + second[:-4]), ask(second[-4:]), *map(ask, others)]
    assert answers == wanted[: len(LINES)]


@pytest.mark.parametrize("form", ["{} 3:0.5 {}:1\n", "{} |user u{} age:0.5\n"])
def test_sparse_lines_are_answered_one_by_one(tmp_path, form):
    lines = [form.format(k % 2, 4 + k % 6) for k in range(60)]
    (data := tmp_path / "rows.txt").write_text("".join(lines))
    run_gradbus("train", "logistic", data, "-o", model := tmp_path / "m.safetensors")
    with open_pipe(model) as ask:
        answers = [ask(line) for line in lines[:4]]
    assert answers == run_gradbus("predict", model, data).stdout.splitlines(True)[:4]
    assert answers[0] != answers[1]


def test_a_model_in_the_cluster_is_followed_to_its_successor(new_cluster, tmp_path):
    cluster = new_cluster(workers=1).start()
    rows, model = MODELS / "rows.csv", tmp_path / "m.safetensors"

    def train(seed):
        cluster.cli("train", "fm", rows, "--keep", "--name=m", "--seed", seed, "-o", model)
        return run_gradbus("predict", model, rows).stdout

    wanted = train(1)
    assert cluster.cli("predict", "m", rows).stdout == wanted
    assert "'absent'" in cluster.refusal("predict", "absent", rows)
    with open_pipe("m", "--merger", cluster.endpoint) as ask:
        assert ask(f"{HEADER}\n{LINES[0]}\n") == wanted.splitlines(True)[0]
        for name in cluster.names():
            cluster.cli("drop", name)
        later = train(2)
        assert later != wanted
        assert ask(f"{LINES[0]}\n") == later.splitlines(True)[0]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_young_stream_is_followed_as_it_revises_its_columns(cluster, form):
    """The first row leaves open that a price is an id, and that a site has one spelling."""
    top, probe = "site,price\n", "NEWS,2\n"
    if form == "jsonl":
        top, probe = "", '{"site": "NEWS", "price": 2}\n'

    def afresh():
        return cluster.cli("predict", "m", "-", input=top + probe).stdout

    with Stream("-", *on(cluster, "m")) as stream:
        stream.send("click,site,price\n1,shop,2\n")
        stream.wait_for(rows=1)
        with open_pipe("m", "--merger", cluster.endpoint) as ask:
            assert ask(top + probe) == (first := afresh())
            stream.send("1,news,7.5\n0,shop,1.5\n" * 200)
            stream.end()
            assert (later := afresh()) != first
            wait_for(lambda: ask(probe) == later, "the revised model")
