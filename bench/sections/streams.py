"""One pass as a stream beside Vowpal Wabbit, by progressive log loss and by speed, and the memory
of a stream of ids that never stop coming.
"""

import csv
import gzip
import json
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import click_log
import numpy as np
import psutil
import vowpalwabbit
from figure import Figure
from processes import run
from section import Bench, Skipped

PEER = "Vowpal Wabbit"
LOSS_TOLERANCE, MEMORY_TOLERANCE = 0.003, 1.05
VW_FLAGS = "--loss_function=logistic", "--bit_precision=21", "--quiet"
STREAM = "gradbus", "train", "logistic", "-", "--stream", "--json"
PROCESSES = "gradbus", "gradbus-shard", "gradbus-merger"
BLOCK_ROWS = 500_000
LARGEST_GROUP = "7"  # of BlogCatalog

Outcome = tuple[float, float, float]  # seconds, CPU seconds and the progressive log loss


def gradbus(data: Path) -> Outcome:
    """Through a pipe, and with the start of its cluster."""
    usage = run("sh", "-c", 'cat "$0" | "$@"', data, *STREAM)
    return usage.seconds, usage.cpu_seconds, json.loads(usage.output)["logloss"]


def vowpal_wabbit(data: Path) -> Outcome:
    start, cpu_start = time.perf_counter(), time.process_time()
    learner = vowpalwabbit.Workspace(arg_list=[*VW_FLAGS, "-d", str(data)])
    loss = learner.get_sum_loss() / learner.get_weighted_examples()
    learner.finish()
    return time.perf_counter() - start, time.process_time() - cpu_start, loss


def race(bench: Bench) -> None:
    log, rows = bench.folder / "log", bench.size(4_000_000, quick=50_000)
    click_log.write(log, rows, click_log.FIRST_TRAINING_SEED)
    click_log.write_vw(log.with_suffix(".vw"), rows, click_log.FIRST_TRAINING_SEED)
    os.sync()  # or the writing would go on during the timing
    formats = {"LIBSVM": ".svm", "CSV": ".csv", "VW's format": ".vw"}
    runs: dict[str, Callable[[], Outcome]] = {
        f"gradbus, {name}": partial(gradbus, log.with_suffix(suffix))
        for name, suffix in formats.items()
    }
    runs[PEER] = partial(vowpal_wabbit, log.with_suffix(".vw"))
    table = bench.table("One pass", "Seconds", "CPU seconds", "Progressive log loss")
    seconds, losses = {}, {}
    for name, rounds in bench.take_turns(runs, within_seconds=50).items():
        seconds[name], cpu_seconds, loss = map(Figure, zip(*rounds, strict=True))
        losses[name] = loss.median
        table.row(name, seconds[name], cpu_seconds.median, f"{loss.median:.4f}")
    for name in formats:
        ratio = seconds[PEER] / seconds[f"gradbus, {name}"]
        bench.compare(f"`logistic` as a stream of {name}", PEER, ratio, at_least=2)
    excess = losses["gradbus, LIBSVM"] - losses[PEER]
    bench.compare("its log loss, less the peer's", PEER, excess, at_most=LOSS_TOLERANCE)


def public_logs(bench: Bench) -> dict[str, list[list[str]]]:
    """Each row is a label, 0 or 1, and then categories."""

    def lines(name: str) -> list[str]:
        return gzip.decompress(bench.data_set(name).read_bytes()).decode().splitlines()

    ratings = sorted(csv.reader(lines("movielens/ratings.csv.gz")[1:]), key=lambda row: int(row[3]))
    friends = defaultdict(list)
    for one, other in map(str.split, lines("blogcatalog/edges.txt.gz")):
        friends[one].append(f"f{other}")
        friends[other].append(f"f{one}")
    groups = map(str.split, bench.data_set("blogcatalog/labels.txt").read_text().splitlines())
    sentences = [
        line.split() for line in lines("news/news.txt.gz")[: bench.size(50_000, quick=5000)]
    ]
    return {
        "a9a": [
            [str(int(line[0] == "+")), *(pair.split(":")[0] for pair in line.split()[1:])]
            for line in lines("a9a/a9a.gz")
        ],
        "Avazu": [
            [row[0], *(f"{place}={cell}" for place, cell in enumerate(row[1:]))]
            for row in csv.reader(lines("avazu/avazu_10k.csv.gz")[1:])
        ],
        "MovieLens": [
            [str(int(float(row[2]) >= 4)), f"u{row[0]}", f"m{row[1]}"] for row in ratings
        ],
        "BlogCatalog": [
            [str(int(LARGEST_GROUP in own)), *friends[blogger]] for blogger, *own in groups
        ],
        "News": [
            [str(int("said" in words)), *sorted(set(filter(str.isalpha, words)) - {"said"})]
            for words in sentences
        ],
    }


def on_public_data(bench: Bench) -> None:
    try:
        logs = public_logs(bench)
    except Skipped as reason:
        bench.note(f"The public data sets are left out, since {reason}.")
        return
    table, path = bench.table("Progressive log loss", "gradbus", PEER), bench.folder / "public.vw"
    for name, rows in logs.items():
        path.write_text("".join(f"{2 * int(row[0]) - 1} | {' '.join(row[1:])}\n" for row in rows))
        ours, theirs = gradbus(path)[2], vowpal_wabbit(path)[2]
        table.row(name, f"{ours:.4f}", f"{theirs:.4f}")
        bench.compare(f"the same on {name}", PEER, ours - theirs, at_most=LOSS_TOLERANCE)
    bench.note(
        "BlogCatalog predicts the largest group from a blogger's friends, and News the word 'said' "
        "from a sentence's other words. gradbus's defaults were chosen on all of these but News."
    )


def new_ids(rows: int) -> Iterator[bytes]:
    """Each request has one row, which admission keeps out. Each user has four, and is evicted."""
    digits = np.frombuffer(b"".join(b"%04d" % k for k in range(10_000)), np.uint32)
    random = np.random.default_rng(0)
    yield b"click,site,user,request\n"
    block = np.tile(
        np.frombuffer(b"0,s0000,u000000000000,r000000000000\n", np.uint8), (BLOCK_ROWS, 1)
    )
    for start in range(0, rows, BLOCK_ROWS):
        numbers, sites = np.arange(start, start + BLOCK_ROWS), random.integers(100, size=BLOCK_ROWS)
        block[:, 0] = ord("0") + (random.integers(300, size=BLOCK_ROWS) < sites)
        for at, values, groups in (3, sites, 1), (9, numbers // 4, 3), (23, numbers, 3):
            parts = [digits[values // 10_000**power % 10_000] for power in range(groups)][::-1]
            block[:, at : at + 4 * groups] = np.column_stack(parts).view(np.uint8)
        yield block.tobytes()


def megabytes(command: psutil.Process) -> list[float]:
    """Of each kind of process. A fork that writes a snapshot shares its parent's memory."""
    sums = dict.fromkeys(PROCESSES, 0.0)
    for process in command, *command.children():
        with suppress(psutil.NoSuchProcess, KeyError):
            sums[process.name()] += process.memory_info().rss / 1e6
    return list(sums.values())


def follow_memory(rows: int, readings: int) -> dict[int, list[float]]:
    """The most that each kind of process has held since the reading before, by the rows sent."""
    found: dict[int, list[float]] = {}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(STREAM, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet) as stream:
        assert stream.stdin
        for number, block in enumerate(new_ids(rows)):
            stream.stdin.write(block)
            step = rows // readings
            due = max(-(-number * BLOCK_ROWS // step), 1) * step
            now = megabytes(psutil.Process(stream.pid))
            found[due] = list(map(max, now, found.get(due, now)))
    if stream.returncode != 0:
        raise RuntimeError(f"the stream ended with {stream.returncode}")
    return found


def over_new_ids(bench: Bench) -> None:
    found = follow_memory(bench.size(100_000_000, quick=2_500_000), readings=5)
    table = bench.table("Megabytes, up to so many rows", "The command", "Shards", "Merger")
    for rows, sizes in found.items():
        table.row(f"{rows:,}", *sizes)
    totals = [sum(sizes) for sizes in found.values()]
    work, peer = "memory in the last fifth of the new ids", "that in the second"
    bench.compare(work, peer, totals[-1] / totals[1], at_most=MEMORY_TOLERANCE)


def measure(bench: Bench) -> None:
    race(bench)
    on_public_data(bench)
    over_new_ids(bench)
    bench.note(f"Vowpal Wabbit is version {vowpalwabbit.__version__}.")
