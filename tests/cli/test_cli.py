"""The commands that drive a cluster."""

import json

import pytest
from harness import Script, free_endpoint, run_gradbus, wait_for
from table_model import EDGE_KEYS


def call(cluster, **request):
    return json.loads(cluster.cli("call", json.dumps(request)).stdout)


def test_a_matrix_from_create_to_drop(cluster):
    cluster.cli("create", "w", "--rows", 3, "--cols", 4, "--dtype", "float64")
    call(cluster, op="set", name="w", rows=[0], values=[0.3, -11, 2, 10.1])
    assert cluster.cli("psf", "w", "axpy", 0, 1, -2.5).stdout == ""
    assert cluster.cli("psf", "w", "amax", 1).stdout == "27.5\n"
    cluster.cli("psf", "w", "map", 1, 2, "abs")
    top = json.loads(cluster.cli("psf", "w", "topk", 2, 2, "--json").stdout)
    assert top == {"result": {"cols": [1, 3], "values": [27.5, 25.25]}}
    cluster.cli("rename", "w", "v")
    assert cluster.cli("ls").stdout == "v\tdense matrix, float64, 3 x 4\n"
    cluster.cli("drop", "v")
    assert json.loads(cluster.cli("ls", "--json").stdout) == {"objects": []}
    events = cluster.cli("watch", "--since", 3, "--count", 3, "--json").stdout.splitlines()
    assert [json.loads(event)["change"] for event in events] == ["created", "renamed", "dropped"]


def test_five_keys_stay_five_and_a_repeated_one_counts_each_time(cluster):
    cluster.cli("create", "s", "--rows", 1, "--sparse", "--dtype", "int64")
    call(
        cluster,
        op="increment",
        name="s",
        rows=[0],
        cols=[*EDGE_KEYS, -1],
        values=[1, 2, 3, 4, 5, 5],
    )
    assert call(cluster, op="get", name="s", rows=[0], cols=EDGE_KEYS)["values"] == [1, 2, 3, 4, 10]
    assert json.loads(cluster.cli("psf", "s", "topk", 0, 9).stdout)["cols"] == EDGE_KEYS[::-1]
    assert cluster.cli("psf", "s", "argmax", 0).stdout == f"{2**64 - 1}\n"


def test_an_integer_argument_is_exact(cluster):
    cluster.cli("create", "n", "--rows", 1, "--cols", 1, "--dtype", "int64")
    cluster.cli("psf", "n", "fill", 0, 2**53 + 1)
    assert cluster.cli("psf", "n", "sum", 0).stdout == f"{2**53 + 1}\n"


def test_an_array_argument_may_start_with_a_minus_but_has_no_gaps(cluster):
    cluster.cli("create", "w", "--rows", 2, "--cols", 2)
    cluster.cli("psf", "w", "diag", "-1,-3.5")
    assert [cluster.cli("psf", "w", "sum", row).stdout for row in (0, 1)] == ["-1.0\n", "-3.5\n"]
    assert "not a number" in cluster.cli("psf", "w", "diag", "1,,2", check=False).stderr


def test_failures_exit_with_one_line_that_names_the_cause(cluster):
    cluster.cli("create", "w", "--rows", 10, "--cols", 4)
    for words, cause in [
        ("psf w amax 10", "10"),
        ("psf w amax -1", "-1"),
        ("psf w amax zero", "'zero' is not a number"),
        ("psf w amax", "amax"),
        ("psf w nonsense 0", "nonsense"),
        ("psf absent amax 0", "'absent'"),
        ("create w --rows 1 --cols 1", "already"),
        ("drop absent", "'absent'"),
        ("cancel 7", "no job 7"),
        ("call {", "the request"),
        ("similar w word", "no words"),
    ]:
        done = cluster.cli(*words.split(), check=False)
        assert (done.returncode, done.stdout) == (1, ""), words
        assert cause in done.stderr and done.stderr.count("\n") == 1, words


@pytest.mark.parametrize(
    "words",
    [
        "",
        "frobnicate",
        "train",
        "train glove x -o y.bin",
        "train word2vec x",
        "train word2vec x -o y.csv",
        "train word2vec x -o y.bin --dim 0",
        "train word2vec x -o y.bin --epochs 1.5",
        "train word2vec x -o y.bin --shards 2 --merger tcp://127.0.0.1:1",
        "train word2vec x -o y.bin --keep",
        "create w --rows 3",
        "cancel one",
        "up --listen nowhere",
        "ls --colour",
        "ls --merger 127.0.0.1:7700",
        "eval rows.csv model.safetensors",
        "--merger tcp://127.0.0.1:1 ls",
        "up --listen ipc://socket --data-dir=",
        "train word2vec x -o y.bin --work-dir --cbow",
    ],
)
def test_wrong_usage_exits_with_2(words, tmp_path):
    done = run_gradbus(*words.split(), check=False, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--help" in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("up --data_dir=x", "; there is --data-dir"),
        ("up --shard", "; there is --shards"),
        ("up -workers", "; there is --workers"),
        ("up --repilcas", "; there is --replicas"),
        ("up --colour", "unknown option '--colour'"),
        ("sevre", "; there is 'serve'"),
        ("Reshard", "; there is 'reshard'"),
        ("frobnicate", "unknown command 'frobnicate'"),
        ("train word2vek", "; the kinds are word2vec, line, mlp, logistic and fm"),
    ],
)
def test_a_misspelt_word_gets_the_one_that_exists(typed, meant):
    assert f"{meant} (see " in run_gradbus(*typed.split(), check=False).stderr


def test_an_exported_table_is_not_taken_for_a_model(cluster, tmp_path):
    cluster.cli("create", "items", "--dim", 1)
    cluster.cli("export", "items", "-o", exported := tmp_path / "items.safetensors")
    assert "is an exported table" in run_gradbus("eval", exported, "-", check=False).stderr


def test_every_command_has_help():
    listing = run_gradbus("--help").stdout.split("--help:\n")[1]
    commands = [line.split()[0] for line in listing.splitlines()]
    assert {"train", "up", "down", "similar", "status", "psf"} <= set(commands)
    for command in commands:
        assert run_gradbus(command, "--help").stdout.startswith(f"Usage: gradbus {command} ")
    assert "amax" in run_gradbus("psf", "--help").stdout
    for words in [], ["train", "mlp"]:
        assert run_gradbus("help", *words).stdout == run_gradbus(*words, "--help").stdout


@pytest.mark.parametrize("words", ["status", "ls", "watch", "psf w amax 0", "call {}"])
def test_an_absent_merger_is_named(words):
    absent = free_endpoint()
    done = run_gradbus(*words.split(), "--merger", absent, "--timeout", 0.1, check=False)
    assert done.returncode == 1
    assert absent in done.stderr and done.stderr.count("\n") == 1


def test_a_drop_that_waits_for_a_shard_names_it_and_finishes_later(new_cluster):
    cluster = new_cluster(durable=True).start()
    cluster.cli("create", "w", "--rows", 1, "--cols", 2)
    cluster.shards[1].kill()
    done = cluster.cli("drop", "w", "--timeout", 7, check=False)
    assert f"shard 1 at {cluster.shards[1].endpoint}" in done.stderr
    assert [each["waiting_for"] for each in cluster.call("status")["pending"]] == [[1]]
    cluster.merger.kill()
    cluster.merger.start()
    cluster.shards[1].start()
    wait_for(lambda: not cluster.call("status")["pending"], "the drop to finish")
    with Script(cluster.shards[1].endpoint) as shard:
        assert shard("status")["slices"] == []
