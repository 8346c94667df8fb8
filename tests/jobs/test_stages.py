"""Preparing an input in parts: on this machine, and on workers that share no folder with it."""

import gzip
import os
import random
import re
import threading

import pytest
from harness import Cluster, refusal, run_gradbus, wait_for
from interrupted import Run
from texts import write_topics
from web import Handler, Site, environment

SENT = "Sending the input to the cluster"
TINY = {"word2vec": ["--dim=8"], "line": ["--dim=8"], "mlp": ["--hidden=4", "--weight=w"]}


def in_parts(size=3000):
    return environment(GRADBUS_PART_BYTES=str(size))


def write_input(kind, path, rows=1500):
    rng = random.Random(1)
    if kind == "word2vec":
        return write_topics(path, words=400, tokens=4 * rows)
    # The first parts have no weights, and sums of these depend on their order.
    weights = [1] * (rows // 3) + [rng.lognormvariate(0, 3) for _ in range(rows - rows // 3)]
    ends = [(rng.randrange(60), rng.randrange(60)) for _ in weights]
    if kind == "line":
        lines = [f"n{a} n{b} {w!r}\n" for (a, b), w in zip(ends, weights, strict=True)]
    else:
        cells = zip(ends, weights, strict=True)
        lines = ["c,x,w,y\n", *(f"c{a % 7},{b / 7},{w!r},k{(a + b) % 3}\n" for (a, b), w in cells)]
    path.write_text("".join(lines))
    return path


def arguments(kind, source, model):
    return "train", kind, source, *TINY[kind], "--epochs=1", "--seed=3", "-o", model


def alone(kind, source, model, **options):
    run_gradbus(*arguments(kind, source, model), "--shards=2", "--workers=1", **options)
    return model.read_bytes()


@pytest.fixture(scope="module")
def site():
    with Site(b"") as site:
        yield site


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, site):
    with Cluster(tmp_path_factory.mktemp("cluster"), workers=2, durable=True) as cluster:
        cluster.allowed = cluster.folder / "allowed"
        cluster.allowed.mkdir()
        for worker in cluster.workers:
            worker.flags |= {"read_from": [cluster.allowed, f"{site.url}/open"], "threads": 2}
            worker.env = {"no_proxy": "*"}
        yield cluster.start()


def on_workers(cluster, kind, source, model, **options):
    """The model, and whether the command had to send the input."""

    def preparations():
        return sum(worker.log.count("preparing the data") for worker in cluster.workers)

    before = preparations()
    wait_for(lambda: not any("job" in each for each in cluster.call("status")["workers"]), "rest")
    done = cluster.cli(
        *arguments(kind, source, model), "--max-workers=1", env=in_parts(), **options
    )
    assert preparations() > before
    return model.read_bytes(), SENT in done.stderr


@pytest.mark.parametrize("kind", TINY)
def test_the_model_is_the_same_wherever_the_input_is_cut_and_read(cluster, kind, tmp_path):
    model, hidden = tmp_path / "m.safetensors", write_input(kind, tmp_path / "input")
    expected = alone(kind, hidden, model)
    assert alone(kind, hidden, model, env=in_parts(701)) == expected
    shown = write_input(kind, cluster.allowed / kind)
    assert on_workers(cluster, kind, shown, model) == (expected, False)
    assert on_workers(cluster, kind, hidden, model) == (expected, True)
    assert on_workers(cluster, kind, "-", model, input=hidden.read_text())[0] == expected
    wait_for(lambda: not list(cluster.folder.glob("shard-*/files-*")), "the jobs' files to go")


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """A corpus, and its model."""
    path = write_input("word2vec", tmp_path_factory.mktemp("text") / "text")
    return path.read_bytes(), alone("word2vec", path, path.with_name("m.bin"))


def test_a_folder_of_packed_and_empty_parts_is_one_text(cluster, text, tmp_path):
    lines, folder = text[0].splitlines(keepends=True), cluster.allowed / "parts \N{SNOWMAN}"
    folder.mkdir()
    for number, part in enumerate([lines[:5], lines[5:200], [], lines[200:]]):
        (folder / f"part-{number}.gz").write_bytes(gzip.compress(b"".join(part)))
    assert on_workers(cluster, "word2vec", folder, tmp_path / "m.bin") == (text[1], False)


def test_workers_read_nothing_outside_what_they_are_allowed(cluster, text, tmp_path):
    beside = cluster.folder / "allowed-too"
    beside.write_bytes(text[0])
    (cluster.allowed / "link").symlink_to(beside)
    for path in beside, cluster.allowed / "link", cluster.allowed / ".." / beside.name:
        assert on_workers(cluster, "word2vec", path, tmp_path / "m.bin") == (text[1], True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a worker a folder of its own")
def test_a_workers_own_file_of_that_name_is_not_taken_for_the_input(new_cluster, text, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for folder, data in (ours, text[0]), (theirs, text[0].replace(b"t0_", b"t9_")):
        folder.mkdir()
        (folder / "text").write_bytes(data)
        os.utime(folder / "text", (1, 1))
    cluster = new_cluster(workers=1)
    script = f'mount --bind {theirs} {ours} && exec "$@"'
    cluster.workers[0].launcher = ["unshare", "--mount", "sh", "-c", script, "sh"]
    cluster.workers[0].flags["read_from"] = ours
    found = on_workers(cluster.start(), "word2vec", ours / "text", tmp_path / "m.bin")
    assert found == (text[1], True)


class Redirecting(Handler):
    def do_GET(self):
        if self.path != "/open/moved":
            return super().do_GET()
        self.send_response(302)
        self.send_header("Location", "/closed/text")
        self.send_header("Content-Length", 0)
        return self.end_headers()


def test_workers_fetch_only_allowed_urls_and_hear_no_secret(cluster, site, text, tmp_path):
    site.usual["body"], site.RequestHandlerClass = text[0], Redirecting
    sent = {"open/text": False, "opened": True, "open/moved": True, "open/a?key=hunter2": True}
    sent["open/%2e%2e/closed/text"] = True
    for path, expected in sent.items():
        found = on_workers(cluster, "word2vec", f"{site.url}/{path}", tmp_path / "m.bin")
        assert found == (text[1], expected), path
    secret = f"{site.url}/open/a?key=hunter2"
    job = cluster.cli(*arguments("word2vec", secret, "")[:-2], "--detach", env=in_parts()).stdout
    stored = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert any(path.name.startswith("files-") for path in stored)
    assert not any(b"hunter2" in path.read_bytes() for path in stored)
    cluster.cli("attach", int(job), "-o", tmp_path / "m.bin")


def test_workers_read_s3_with_their_own_key(new_cluster, text, tmp_path, monkeypatch):
    with Site(text[0]) as store:
        for name in [name for name in os.environ if name not in environment()]:
            monkeypatch.delenv(name)
        cluster = new_cluster(workers=1, durable=True)
        keys = {"AWS_ENDPOINT_URL": store.url, "AWS_SECRET_ACCESS_KEY": "hunter2"}
        cluster.workers[0].env = keys | {"AWS_ACCESS_KEY_ID": "OFWORKER"}
        cluster.workers[0].flags["read_from"] = "s3://texts"
        command = arguments("word2vec", "s3://texts/news", tmp_path / "m.bin")
        own = in_parts() | keys | {"AWS_ACCESS_KEY_ID": "OFCOMMAND"}
        assert SENT not in cluster.start().cli(*command, env=own).stderr
    assert (tmp_path / "m.bin").read_bytes() == text[1]
    assert sum("OFWORKER" in headers["Authorization"] for _, headers in store.requests) > 10
    stored = [path.read_bytes() for path in cluster.folder.glob("*/journal-*")]
    assert stored and not any(b"OFCOMMAND" in data for data in stored)


def test_row_groups_of_parquet_are_parts(cluster, tmp_path):
    from pyarrow import csv, parquet

    rows, model = write_input("mlp", tmp_path / "rows.csv"), tmp_path / "m.safetensors"
    expected = alone("mlp", rows, model)
    for folder, sent in (cluster.allowed, False), (tmp_path, True):
        parquet.write_table(csv.read_csv(rows), folder / "rows.parquet", row_group_size=100)
        assert on_workers(cluster, "mlp", folder / "rows.parquet", model) == (expected, sent)


class Gated(Handler):
    """Keeps back what follows the first half of the file, until the gate is opened."""

    def do_GET(self):
        start = re.match(r"bytes=(\d+)", self.headers.get("Range", ""))
        if start and int(start[1]) > len(self.server.usual["body"]) // 2:
            self.server.reached.set()
            self.server.gate.wait()
        super().do_GET()


@pytest.mark.parametrize(
    "victims", ["merger shard", pytest.param("workers", marks=pytest.mark.heavy)]
)
def test_a_stage_outlasts_kills(new_cluster, text, tmp_path, monkeypatch, victims):
    monkeypatch.setenv("GRADBUS_PART_BYTES", "3000")
    monkeypatch.setenv("no_proxy", "*")
    with Site(text[0]) as site:
        site.RequestHandlerClass = Gated
        site.reached, site.gate = threading.Event(), threading.Event()
        cluster = new_cluster(workers=2, durable=True)
        for worker in cluster.workers:
            worker.flags["read_from"] = site.url
        flags = *arguments("word2vec", f"{site.url}/text", "")[1:-2], "--max-workers=1"
        with Run(tmp_path, *flags, "--merger", cluster.start().endpoint, name="m.bin") as run:
            run.wait_for(site.reached.is_set, "the workers to be half way")
            killed = cluster.workers if victims == "workers" else [cluster.merger, *cluster.shards]
            for service in killed:
                service.kill()
            site.gate.set()
            for service in killed:
                service.start()
            assert SENT not in run.finish()
    assert run.model.read_bytes() == text[1]


def with_faults(folder, lines):
    rows = write_input("mlp", folder / "rows.csv").read_text().splitlines(keepends=True)
    for line in lines:
        rows[line - 1] = "c1,2\n"
    (folder / "rows.csv").write_text("".join(rows))
    return arguments("mlp", folder / "rows.csv", folder / "m.safetensors")


def test_faults_are_placed_and_counted_over_all_parts(cluster, tmp_path):
    lines = [300, 301, 650, 900, 1200, 1400, 1501]
    command = with_faults(tmp_path, lines)
    assert "rows.csv, line 300, " in cluster.refusal(*command, env=in_parts())
    told = refusal(*command, "--max-bad-rows=4", env=in_parts()).splitlines()[-1]
    assert "--max-bad-rows 4" in told and "line 1200, " in told
    told = cluster.cli(*command, "--max-bad-rows=7", env=in_parts()).stderr
    assert list(map(int, re.findall(r"rows.csv, line (\d+)", told))) == lines[:5]
    assert "7 bad rows in all" in told


def test_line_ends_in_quotes_do_not_cut_a_row(cluster, tmp_path):
    """They are too far into the file to be seen before it is cut."""
    folder, model = cluster.allowed / "quoted", tmp_path / "m.safetensors"
    folder.mkdir()
    write_input("mlp", folder / "a.csv")
    rows = write_input("mlp", folder / "b.csv", 40_000).read_text().splitlines(keepends=True)
    rows[39_000] = '"c1\n' + "c2,1,1,k1\n" * 30_000 + '",1,1,k0\n'
    (folder / "b.csv").write_text("".join(rows))
    expected = alone("mlp", folder, model, env=in_parts(10**9))
    assert alone("mlp", folder, model, env=in_parts(100_000)) == expected
    job = cluster.cli(
        *arguments("mlp", folder, "")[:-2], "--max-workers=1", "--detach", env=in_parts(100_000)
    )
    assert cluster.call("job", job=int(job.stdout))["settings"]["files"]["generation"] == 1
    cluster.cli("attach", int(job.stdout), "-o", model)
    assert model.read_bytes() == expected


def test_what_only_two_parts_show_together_is_found(tmp_path):
    path = tmp_path / "edges.csv"
    filler = "".join(f"{k},{k + 5000}\n" for k in range(1000, 2000))
    command = arguments("line", path, tmp_path / "m.bin")
    path.write_text(f"user,item\n7,8\n{filler}9,7\n")
    assert "'7' is both a user and a" in refusal(*command, env=in_parts())
    path.write_text(f"source,target\na b,c\n{filler}a_b,d\n")
    assert "written as 'a_b'" in refusal(*command, env=in_parts())


def test_a_very_wide_table_is_surveyed(tmp_path):
    rng, path = random.Random(1), tmp_path / "wide.csv"
    rows = ([*(f"{rng.random():.3f}" for _ in range(2100)), 1, k % 2] for k in range(20))
    header = [*(f"x{k}" for k in range(2100)), "w", "y"]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))
    model = tmp_path / "m.safetensors"
    assert alone("mlp", path, model) == alone("mlp", path, model, env=in_parts(90_000))
