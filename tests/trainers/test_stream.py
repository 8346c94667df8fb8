"""`train --stream` from pipes and folders, against a plain implementation of what it learns."""

import fcntl
import json
import math
import os
import random
import signal
import termios
import threading
from collections import defaultdict
from functools import partial
from itertools import pairwise
from urllib.request import urlopen

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import Cluster, free_endpoint, refusal, run_gradbus, shared_data, wait_for
from replicated import ReplicatedCluster
from resharding import add_spares
from safetensors.numpy import load_file
from serving import Server
from streams import BIAS_KEY, Stream, keys_of, numbered, on

import gradbus

HEADER = "click,site,user\n"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    http = free_endpoint().removeprefix("tcp://")
    with Cluster(tmp_path_factory.mktemp("cluster"), shards=2, workers=1) as cluster:
        cluster.merger.flags["http"] = http
        yield cluster.start()


@pytest.fixture
def name(request):
    return request.node.name[5:45] + os.urandom(3).hex()


def clicks(count, seed=0):
    rng = random.Random(seed)
    pairs = [(rng.randrange(8), rng.randrange(200)) for _ in range(count)]
    return [(int(rng.random() < (site + 1) / 10), f"s{site}", f"u{user}") for site, user in pairs]


def as_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def rows_of(cluster, name):
    return cluster.call("notes", name=name)["notes"].get("rows", 0)


def learn_plainly(rows):
    """Returns each row's probability from before it was learnt, and the model at the end."""
    rate = 0.65 / math.sqrt(len(rows[0]))
    weights, squares = defaultdict(float), defaultdict(float)

    def predict(row):
        return 1 / (1 + math.exp(-sum(weights[key] for key in ["bias", *row[1:]])))

    predicted = []
    for row in rows:
        predicted.append(predict(row))
        gradient = predicted[-1] - row[0]
        for key in "bias", *row[1:]:
            squares[key] += gradient**2
            weights[key] -= rate * gradient / (0.4 + math.sqrt(squares[key]))
    return np.array(predicted), predict


def scores_of(rows):
    predicted, clicked = learn_plainly(rows)[0], np.array([row[0] == 1 for row in rows])
    gaps = predicted[clicked, None] - predicted[None, ~clicked]
    return {
        "logloss": -np.log(np.where(clicked, predicted, 1 - predicted)).mean(),
        "auc": (np.sign(gaps).mean() + 1) / 2,
    }


def assert_scores(result, rows):
    expected = scores_of(rows)
    assert result["rows"] == len(rows)
    assert result["logloss"] == pytest.approx(expected["logloss"], abs=1e-5)
    assert result["auc"] == pytest.approx(expected["auc"], abs=2e-3)


def once(cluster, name, text, *flags, kind="logistic", **options):
    words = "train", kind, "-", "--stream", "--json", *on(cluster, name), *flags
    return run_gradbus(*words, input=text, **options)


def predictions(model, path):
    return [float(line) for line in run_gradbus("predict", model, path).stdout.split()]


def unread_bytes(pipe):
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), "little")


SPELLINGS = {
    "csv": lambda rows: HEADER + as_csv(rows),
    "crlf and tabs": lambda rows: (HEADER + as_csv(rows)).replace(",", "\t").replace("\n", "\r\n"),
    "no last line end": lambda rows: (HEADER + as_csv(rows))[:-1],
    "jsonl": lambda rows: "".join(
        json.dumps(dict(zip(["click", "site", "user"], row, strict=True))) + "\n" for row in rows
    ),
    "libsvm": lambda rows: "".join(f"{y} 1{s[1:]}:1 100{u[1:]}:1\n" for y, s, u in rows),
    "vw": lambda rows: "".join(f"{2 * y - 1} |a {s} |b {u}\n" for y, s, u in rows),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_row_is_scored_before_it_is_learnt(shared, name, spelling):
    rows = clicks(1500)
    assert_scores(json.loads(once(shared, name, SPELLINGS[spelling](rows)).stdout), rows)


@pytest.mark.parametrize("spelling", ["csv", "jsonl", "vw"])
def test_rows_that_trickle_in_give_the_model_of_a_flood(shared, name, tmp_path, spelling):
    rows, model, probe = clicks(600), tmp_path / "m.safetensors", tmp_path / "probe"
    lines = SPELLINGS[spelling](rows).splitlines(keepends=True)
    top = len(lines) - len(rows)
    with Stream("-", *on(shared, name), "-o", model) as stream:
        stream.send("".join(lines[:top]))
        for start, end in [(0, 1), (1, 2), (2, 40), (40, 600)]:
            stream.send("".join(lines[top + start : top + end]))
            stream.wait_for(rows=end)
            assert rows_of(shared, name) == end
        assert_scores(stream.end(signal.SIGTERM), rows)
    probe.write_text(SPELLINGS[spelling](rows[:50]))
    predict = learn_plainly(rows)[1]
    assert predictions(model, probe) == pytest.approx(list(map(predict, rows[:50])), abs=1e-5)


def test_a_long_row_takes_a_shorter_step(shared, name, tmp_path):
    """The usual row has one feature, so one with 50 weighs 2/50, but not in the scores."""
    once(shared, name, numbered(range(1, 101)))
    with gradbus.connect(shared.endpoint) as ps:
        bias = ps.table(name).pull([BIAS_KEY]).item()
        long = "1 " + " ".join(f"{key}:1" for key in range(1001, 1051)) + "\n"
        result = json.loads(once(shared, name, long + "0 9999:1\n").stdout)
        weight, last = ps.table(name).pull([1001, 9999]).ravel()

    def gradient_of(step):
        return 0.4 * step / (0.65 / math.sqrt(2) - step)

    chance = 1 / (1 + math.exp(-bias))
    assert gradient_of(weight) == pytest.approx((1 - chance) * 2 / 50, rel=1e-4)
    losses = -math.log(chance), -math.log(1 - gradient_of(-last))
    assert result["logloss"] == pytest.approx(np.mean(losses), abs=1e-5)


def test_numbers_are_scaled_by_more_than_the_first_row(shared, name):
    rng = random.Random(1)
    prices = [rng.gauss(5e4, 1e3) for _ in range(3000)]
    lines = [f"{int(price > 5e4)},{price:.2f}\n" for price in prices]
    once(shared, name, "click,price\n" + lines[0])
    assert json.loads(once(shared, name, "".join(lines[1:])).stdout)["auc"] > 0.98


@pytest.mark.parametrize(
    ("first", "second", "flags", "classes"),
    [
        ("1", "-1", [], ["-1", "1"]),
        ("no", "yes", [], ["no", "yes"]),
        ("spam", "ham", ["--positive", "spam"], ["ham", "spam"]),
        ("ham", "spam", ["--positive", "ham"], ["spam", "ham"]),
    ],
)
def test_the_second_class_may_come_in_a_later_run(
    shared, name, tmp_path, first, second, flags, classes
):
    once(shared, name, f"label,site\n{first},a\n", *flags)
    done = once(shared, name, f"label,site\n{second},b\n", "-o", tmp_path / "m.safetensors")
    assert json.loads(done.stdout)["bad_rows"] == 0
    assert list(map(str, gradbus.load(tmp_path / "m.safetensors").classes)) == classes


def test_fm_regresses_ratings_from_the_first_row_on(shared, name):
    rng = random.Random(2)
    pairs = [(rng.randrange(5), rng.randrange(50)) for _ in range(3000)]
    with Stream("-", *on(shared, name), kind="fm") as stream:
        stream.send("user_id,item_id,rating\n3,7,4\n")
        stream.wait_for(rows=1)
        stream.send("".join(f"{user},{item},{user + 1}\n" for user, item in pairs))
        result = stream.end()
    assert (result["rows"], result["bad_rows"]) == (3001, 0)
    assert result["rmse"] < 0.4  # the mean would give 1.41


def test_headers_may_come_again_and_cells_may_span_lines(shared, name):
    rows = clicks(90)
    swapped = as_csv((user, click, site) for click, site, user in rows[60:])
    with Stream("-", *on(shared, name)) as stream:
        stream.send(HEADER + as_csv(rows[:30]) + HEADER + as_csv(rows[30:60]) + '1,"s\n')
        stream.send('9",u1\n')
        stream.wait_for(rows=61)
        stream.send("user,click,site\n" + swapped)
        assert_scores(stream.end(), [*rows[:60], (1, "s\n9", "u1"), *rows[60:]])


def test_a_header_with_other_columns_applies_to_the_rows_below_it(shared, name):
    rows = clicks(600)
    wider = as_csv((user, click, "x", site) for click, site, user in rows[300:])
    text = HEADER + as_csv(rows[:300]) + "click,s1,u1\nuser,click,ad,site\n" + wider
    result = json.loads(once(shared, name, text).stdout)
    assert_scores(result, rows)
    assert result["bad_rows"] == 1
    renamed = HEADER + as_csv(rows) + "click,uid,site\n" + "1,u1,s1\n" * 9
    assert "line 602: the header has no column 'user'" in (
        once(shared, f"{name}2", renamed, check=False).stderr
    )
    assert rows_of(shared, f"{name}2") == 600


def test_a_late_key_is_named_once_and_added_by_the_next_run(shared, name):
    early, late = '{"click": 0, "site": "a"}\n', '{"click": 1, "site": "a", "ad": "b"}\n'
    assert once(shared, name, early * 50_000 + late * 20_000).stderr.count("the key 'ad'") == 1
    assert "categorical: site, ad" in once(shared, name, late).stderr


def test_bad_rows_are_counted_and_shown(shared, name):
    rows = clicks(300)
    bad = [b"maybe,s1,u1\n", b"1,s1\n", b"1,s\0,u1\n", b"1,\xff,u1\n", b'1,"s1,u1\n']
    with Stream("-", *on(shared, name)) as stream:
        stream.send(HEADER + as_csv(rows[:1]))
        for k, line in enumerate(bad):
            stream.send(line + as_csv(rows[1 + 50 * k : 51 + 50 * k]).encode())
        stream.send(as_csv(rows[251:]))
        stream.wait_for(rows=300, bad_rows=5)
        assert_scores(stream.end(), rows)
    for k in range(len(bad)):
        assert f"skipped standard input, line {3 + 51 * k}" in stream.said


@pytest.mark.parametrize("seed", range(6))
def test_a_text_gives_the_same_however_it_is_cut(shared, name, seed):
    """Its faults begin in the first row."""
    rng, rows = random.Random(seed), clicks(80, seed)
    faults = [b"1,s\0,u1\n", b"1,s1\n", b"x,s1,u1\n", b"1,\xff,u1\n"]
    lines = [as_csv([row]).encode() for row in rows]
    for place in *rng.sample(range(80), 5), 0:
        lines.insert(place, faults[(seed + place) % len(faults)])
    text = HEADER.encode() + b"".join(lines)
    cuts = [0, *sorted(rng.sample(range(150), 3)), len(text)]
    with Stream("-", *on(shared, name)) as stream:
        stream.wait_to_say("Waiting for the first rows")
        for start, end in pairwise(cuts):
            stream.send(text[start:end])
            wait_for(lambda: unread_bytes(stream.process.stdin) == 0, "the pipe to be read")
        result = stream.end()
    assert result["bad_rows"] == 6
    assert_scores(result, rows)


def test_a_flood_of_bad_rows_ends_it_and_keeps_the_model(shared, name):
    text = HEADER + as_csv(clicks(500)) + "1,2\n" * 300
    done = once(shared, name, text, check=False)
    assert done.returncode == 1 and "too many of the latest rows are bad" in done.stderr
    assert rows_of(shared, name) == 500
    assert json.loads(once(shared, name, text, "--max-bad-rows", 300).stdout)["bad_rows"] == 300
    assert once(shared, name, text, "--max-bad-rows", 299, check=False).returncode == 1


def test_scores_are_in_the_events_the_page_and_the_metrics(shared, name):
    rows = clicks(400)
    once(shared, name, HEADER + as_csv(rows))
    events = [each for each in shared.call("events")["events"] if each.get("name") == name]
    assert events[-1]["event"] == "progress"
    assert_scores(events[-1]["metrics"], rows)
    auc, site = events[-1]["metrics"]["auc"], f"http://{shared.merger.flags['http']}"
    curves = json.load(urlopen(f"{site}/overview.json"))["curves"]
    (curve,) = [each for each in curves if each["name"] == name]
    assert {each["name"]: each["last"] for each in curve["series"]}["auc"] == pytest.approx(auc)

    def auc_lines():
        """The merger rests after writing the page, and meanwhile serves its last metrics."""
        lines = urlopen(f"{site}/metrics").read().decode().splitlines()
        return [each for each in lines if name in each and 'metric="auc"' in each]

    (line,) = wait_for(auc_lines, "the score in the metrics")
    assert float(line.split()[-1]) == pytest.approx(auc)


def test_a_second_run_carries_the_model_on(shared, name, tmp_path):
    rows, model, probe = clicks(900), tmp_path / "m.safetensors", tmp_path / "probe.csv"
    once(shared, name, HEADER + as_csv(rows[:600]))
    assert "is a model of 'train logistic'" in once(shared, name, "", kind="fm", check=False).stderr
    done = once(shared, name, as_csv(rows[600:]), "-o", model, "--max-keys", 5000)
    assert json.loads(done.stdout)["model_rows"] == 900
    assert shared.call("lookup", name=name)["max_keys"] == 5000
    probe.write_text(HEADER + as_csv(rows[:50]))
    predict = learn_plainly(rows)[1]
    assert predictions(model, probe) == pytest.approx(list(map(predict, rows[:50])), abs=1e-5)


@pytest.mark.parametrize("kind", ["logistic", "fm"])
def test_it_carries_on_what_a_job_has_left_or_written(shared, name, tmp_path, kind):
    data, first = tmp_path / "rows.csv", tmp_path / "first.safetensors"
    data.write_text(HEADER + as_csv(clicks(2000)))
    run_gradbus("train", kind, data, "-o", first, "--keep", "--epochs", 2, *on(shared, name))
    more = clicks(1, seed=1)
    (tmp_path / "more.csv").write_text(HEADER + as_csv(more))
    loss = json.loads(run_gradbus("eval", first, tmp_path / "more.csv").stdout)["logloss"]
    for each, flags in (name, []), (f"{name}2", ["--init-from", first]):
        result = json.loads(once(shared, each, HEADER + as_csv(more), *flags, kind=kind).stdout)
        assert (result["model_rows"], result["logloss"]) == (2001, pytest.approx(loss, abs=1e-5))
        assert shared.call("lookup", name=each)["max_keys"] > 0


def test_one_name_has_one_stream(shared, name):
    with Stream("-", *on(shared, name)) as first:
        first.send(numbered(range(1, 11)))
        first.wait_for(rows=10)
        assert "another stream is training" in once(shared, name, "1 5:1\n", check=False).stderr
        first.process.send_signal(signal.SIGSTOP)
        once(shared, name, numbered([11]))
        first.end(signal.SIGCONT, code=1)
    assert "another stream is training" in first.said
    assert keys_of(shared, name) == set(range(1, 12))


def test_admission_and_eviction_bound_the_keys(shared, name):
    text = numbered([*range(1, 3001), *range(1, 1001)])
    once(shared, name, text, "--admit-after", 2)
    assert keys_of(shared, name) == set(range(1, 1001))
    once(shared, f"{name}2", text, "--max-keys", 1000, kind="fm")
    for table in f"{name}2", f"{name}2.factors":
        assert 900 < shared.call("count_keys", name=table)["count"] <= 1000
    assert shared.call("pull", name=f"{name}2", keys=[BIAS_KEY], found=True)["found"] == [1]


def test_a_long_file_goes_on_below_its_last_header(shared, name, tmp_path):
    log, model = tmp_path / "log.csv", tmp_path / "m.safetensors"
    filler = "x" * 1000

    def learn():
        words = "train", "logistic", log, "--stream", "--json", "--ignore", "user", "-o", model
        return json.loads(run_gradbus(*words, *on(shared, name)).stdout)

    log.write_text(HEADER + f"0,a,{filler}\n1,b,{filler}\n" * 1200 + "site,user,click\n")
    for count in 1200, 1200, 3:
        with log.open("a") as file:
            file.write(f"a,{filler},0\nb,{filler},1\n" * count)
        result = learn()
        assert result["bad_rows"] == 0
    assert (result["rows"], result["model_rows"], learn()["rows"]) == (6, 7206, 0)
    assert (
        "no new rows" in run_gradbus("train", "logistic", log, "--stream", *on(shared, name)).stderr
    )


def test_parquet_files_and_damaged_ones(shared, name, tmp_path):
    rows = clicks(300)

    def write(path, some):
        columns = dict(zip(["click", "site", "user"], zip(*some, strict=True), strict=True))
        pq.write_table(pa.table({key: list(cells) for key, cells in columns.items()}), path)

    write(tmp_path / "1.parquet", rows[:100])
    write(tmp_path / "2.parquet", rows[200:])
    whole = (tmp_path / "2.parquet").read_bytes()
    (tmp_path / "2.parquet").write_bytes(whole[:-50])
    os.utime(tmp_path / "2.parquet", (0, 0))
    (tmp_path / "3.csv").write_text(HEADER + as_csv(rows[100:200]))
    with Stream(tmp_path, *on(shared, name)) as stream:
        stream.wait_for(rows=200, bad_files=1)
        stream.wait_to_say("2.parquet")
        (tmp_path / "2.parquet").write_bytes(whole)
        stream.wait_for(rows=300)
        assert_scores(stream.end(signal.SIGTERM), rows)
    with Stream("-", *on(shared, name)) as stream:
        stream.send(whole)
        stream.wait_to_say("can't be streamed through a pipe")


def fill(folder, files, rows=100):
    for k in files:
        (folder / f"part-{k}").write_text(numbered(range(1 + k * rows, 1 + (k + 1) * rows)))


def test_no_row_is_skipped_whatever_is_killed(new_cluster, tmp_path):
    cluster, folder = new_cluster(durable=True).start(), tmp_path / "in"
    folder.mkdir()
    with Stream(folder, *on(cluster, "m")) as stream:
        fill(folder, [0])
        stream.wait_for(rows=100)
        for k, service in enumerate([cluster.merger, cluster.shards[0]], 1):
            service.kill()
            fill(folder, [k])
            service.start()
            stream.wait_for(rows=100 * (k + 1))
        cluster.cli("checkpoint", tmp_path / "saved")
        cluster.shards[1].process.send_signal(signal.SIGSTOP)
        fill(folder, [3])
        with pytest.raises(AssertionError):
            wait_for(lambda: rows_of(cluster, "m") > 300, "rows that it can't learn", timeout=0.6)
    cluster.shards[1].process.send_signal(signal.SIGCONT)
    other = new_cluster(shards=3).start()
    other.cli("restore", tmp_path / "saved")
    with Stream(folder, *on(cluster, "m")) as one, Stream(folder, *on(other, "m")) as two:
        for stream, each in (one, cluster), (two, other):
            stream.wait_for(rows=100)
            assert stream.end(signal.SIGTERM)["model_rows"] == 400
            assert keys_of(each, "m") == set(range(1, 401))


def test_it_goes_on_through_a_failover(tmp_path):
    cluster = ReplicatedCluster(tmp_path, shards=1)
    with cluster, Stream("-", *on(cluster.start(), "m")) as stream:
        stream.send(HEADER + as_csv((rows := clicks(400))[:300]))
        stream.wait_for(rows=300)
        cluster.wait_until_in_sync(0)[0].kill()
        stream.send(as_csv(rows[300:]))
        assert_scores(stream.end(), rows)


def test_it_goes_on_through_resharding(new_cluster):
    cluster, rows = new_cluster(durable=True).start(), clicks(400)
    add_spares(cluster, 1)
    with Stream("-", *on(cluster, "m")) as stream:
        stream.send(HEADER + as_csv(rows[:300]))
        stream.wait_for(rows=300)
        cluster.cli("reshard", 3)
        stream.send(as_csv(rows[300:]))
        assert_scores(stream.end(), rows)


def test_a_cluster_that_stalls_holds_the_source_back(shared, name):
    block, sent = (numbered([1, 2]) * 100_000).encode(), [0]

    def flood():
        while sent[0] < 200 and not has_stalled.is_set():
            stream.send(block)
            sent[0] += 1

    def is_still():
        before = sent[0]
        return not has_stalled.wait(0.5) and sent[0] == before > 0

    has_stalled = threading.Event()
    with Stream("-", *on(shared, name)) as stream:
        stream.send(numbered([1, 2]))
        stream.wait_for(rows=2)
        shared.shards[0].process.send_signal(signal.SIGSTOP)
        shared.shards[1].process.send_signal(signal.SIGSTOP)
        try:
            (writer := threading.Thread(target=flood)).start()
            wait_for(is_still, "the pipe to fill")
            assert sent[0] < 12
        finally:
            has_stalled.set()
            for shard in shared.shards:
                shard.process.send_signal(signal.SIGCONT)
        writer.join()
        assert stream.end()["rows"] == 2 + 200_000 * sent[0]


def test_without_a_cluster_the_file_has_the_model_and_its_place(tmp_path):
    folder, model = tmp_path / "in", tmp_path / "m.safetensors"
    folder.mkdir()
    fill(folder, [0])
    with Stream(folder, "--name", "m", "-o", model, "--save-every", 0.01) as stream:
        stream.wait_until(model.exists, "the first save")
        children = psutil.Process(stream.process.pid).children()
        next(each for each in children if each.name() == "gradbus-shard").kill()
        fill(folder, [1])
        stream.wait_for(rows=200)
        stream.end(signal.SIGINT)
    fill(folder, [2])
    with Stream(folder, "--init-from", model, "-o", model) as stream:
        stream.wait_for(rows=100)
        assert stream.end(signal.SIGTERM)["model_rows"] == 300
    assert list(load_file(model)["keys"]) == list(range(1, 301))


def test_a_named_pipe_without_a_writer_can_be_stopped(shared, name, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with Stream(tmp_path / "pipe", *on(shared, name)) as stream:
        stream.wait_to_say("Waiting for the first rows")
        assert stream.end(signal.SIGINT)["rows"] == 0


def test_a_row_changes_what_is_served(shared, name, tmp_path):
    rows = clicks(30)

    def serves(count):
        expected = learn_plainly(rows[:count])[1](rows[0])
        reply = server.send("/predict", {"rows": [{"site": rows[0][1], "user": rows[0][2]}]})
        found = reply.status == 200 and json.loads(reply.text)["predictions"][0]["values"]
        return found == pytest.approx([expected], abs=1e-5)

    with Stream("-", *on(shared, name)) as stream:
        stream.send(HEADER + as_csv(rows[:1]))
        stream.wait_for(rows=1)
        with Server(tmp_path, name, merger=shared.endpoint) as server:
            for count in 1, 2, 3:
                wait_for(partial(serves, count), f"row {count} to count")
                stream.send(as_csv(rows[count : count + 1]))


def test_python_adds_a_table_to_a_live_model(shared, name):
    rows = clicks(400)
    with gradbus.connect(shared.endpoint) as ps:
        for some in rows[:200], rows[200:]:
            table = pa.table([*map(list, zip(*some, strict=True))], names=["click", "site", "user"])
            model = gradbus.train("logistic", table, stream=True, name=name, cluster=ps)
    expected = list(map(learn_plainly(rows)[1], rows[200:]))
    assert model.predict_proba(table)[:, 1] == pytest.approx(expected, abs=1e-5)


def test_wrong_usage_is_named(shared, name, tmp_path):
    train = "train", "logistic", "-"
    assert "--epochs is not for --stream" in refusal(*train, "--stream", "--epochs", 2, code=2)
    assert "--max-keys needs --stream" in refusal(*train, "--max-keys", 5000, code=2)
    assert "one INPUT" in refusal(*train, tmp_path, "--stream", code=2)
    assert "--name" in shared.refusal(*train, "--stream", code=2)
    assert "--stream" in refusal("train", "mlp", "-", "--stream", code=2)
    assert "no row has come" in once(shared, name, HEADER, check=False).stderr
    typo = once(shared, name, HEADER + "1,a,b\n", "--label", "clik", check=False)
    assert "has no column 'clik'" in typo.stderr
    shared.call("create_table", name=name, dim=1)
    assert "is not a model" in once(shared, name, "1 1:1\n", check=False).stderr


@pytest.mark.parametrize("kind", ["logistic", "fm"])
def test_the_loss_on_a9a_is_near_that_of_vowpal_wabbit(shared, name, kind):
    vowpal_wabbit = 0.3322  # 9.11, with --loss_function logistic
    words = "train", kind, shared_data("a9a/a9a.gz"), "--stream", "--json", *on(shared, name)
    assert json.loads(run_gradbus(*words).stdout)["logloss"] < vowpal_wabbit + 0.003
