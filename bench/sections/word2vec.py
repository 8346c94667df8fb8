"""Skip-gram and CBOW from text file to saved model, beside gensim, with each run's scores."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import inputs
from figure import Figure
from processes import Usage, cluster_on_tcp, cores, run
from section import USUAL_ROUNDS, Bench
from word_scores import TASKS, score

GENSIM = """
import sys
from gensim.models import Word2Vec
corpus, model, skip_gram, threads = sys.argv[1:]
Word2Vec(corpus_file=corpus, sg=int(skip_gram), workers=int(threads), vector_size=128, window=5,
         negative=5, sample=0.001, min_count=5, alpha=0.025, epochs=5
).wv.save_word2vec_format(model, binary=True)
"""
PEER = f"gensim, {cores()} threads"
TCP_SHARDS, TCP_WORKERS = 2, 2
WORKERS: tuple[int, ...] = 1, 16, 64
JUDGED_WORKERS = 16


class Outcome(NamedTuple):
    seconds: Figure
    megabytes: Figure
    scores: list[Figure]


class Trainers:
    def __init__(self, bench: Bench) -> None:
        self.folder, self.model = bench.folder, bench.folder / "model.bin"
        self.corpus, self.tasks = inputs.corpus(bench), bench.data / "word-eval"
        self.scoring = inputs.has_news(bench) and self.tasks.exists() and not bench.quick
        self.command = "gradbus", "train", "word2vec", self.corpus, "-o", self.model

    def local(self, *flags: str) -> Usage:
        return run(*self.command, *flags, weigh=True)

    def over_tcp(self, journal: bool) -> Usage:
        with (
            tempfile.TemporaryDirectory(dir=self.folder) as data,
            cluster_on_tcp(TCP_SHARDS, TCP_WORKERS, Path(data) if journal else None) as merger,
        ):
            return run(*self.command, f"--merger={merger}")

    def gensim(self, skip_gram: bool) -> Usage:
        arguments = self.corpus, self.model, +skip_gram, cores()
        return run(sys.executable, "-c", GENSIM, *arguments, weigh=True)

    def scored(self, train: Callable[[], Usage]) -> list[float]:
        usage = train()
        scores = score(self.model, self.tasks) if self.scoring else ()
        return [usage.seconds, usage.megabytes, *scores]


def measure_workers(bench: Bench, trainers: Trainers, peers: dict[str, list[Figure]]) -> None:
    """One run each. All share this machine's cores, so CPU time tells more than the clock."""
    table = bench.table("Workers", "CPU seconds", *TASKS * trainers.scoring)
    for name, flags in ("skip-gram", []), ("CBOW", ["--cbow"]):
        for count, method in [*((n, "rows") for n in bench.size(WORKERS, (1, 4))), (1, "columns")]:
            usage = run(*trainers.command, *flags, f"--workers={count}", f"--method={method}")
            scores = score(trainers.model, trainers.tasks) if trainers.scoring else ()
            table.row(f"{name}, {count} by {method}", usage.cpu_seconds, *scores)
            if scores and count == JUDGED_WORKERS:
                lag = max(peer.median - own for own, peer in zip(scores, peers[name], strict=True))
                work = f"{name}'s largest lag in score, {count} workers"
                bench.compare(work, PEER, lag, at_most=0.015)


def measure(bench: Bench) -> None:
    trainers = Trainers(bench)
    journal = "the same, with the journal"
    trainings: dict[str, Callable[[], Usage]] = {
        "skip-gram": trainers.local,
        "skip-gram, gensim": partial(trainers.gensim, skip_gram=True),
        "skip-gram over TCP": partial(trainers.over_tcp, journal=False),
        journal: partial(trainers.over_tcp, journal=True),
        "CBOW": partial(trainers.local, "--cbow"),
        "CBOW, gensim": partial(trainers.gensim, skip_gram=False),
    }
    runs = {name: partial(trainers.scored, train) for name, train in trainings.items()}
    table = bench.table("Run", "Seconds", "Peak MB", *TASKS * trainers.scoring)
    outcomes = []
    if bench.rounds > USUAL_ROUNDS:
        turns = bench.take_turns(runs, once=[journal])
    else:  # gensim takes minutes a round
        turns = bench.take_turns(runs, once=[journal, "skip-gram, gensim"], within_seconds=240)
        if bench.rounds > 1:
            bench.note("gensim's skip-gram ran once, so ranges beside it are only gradbus's.")
    for name, rounds in turns.items():
        seconds, megabytes, *scores = map(Figure, zip(*rounds, strict=True))
        table.row(name, seconds, megabytes.median or None, *(each.median for each in scores))
        outcomes.append(Outcome(seconds, megabytes, scores))

    ours, peer, tcp, journaled, cbow, cbow_peer = outcomes
    for work, ratio, target in [
        ("skip-gram, file to model", peer.seconds / ours.seconds, 12),
        ("skip-gram over TCP, 2 shards, 2 workers", peer.seconds / tcp.seconds, 5),
        ("CBOW, file to model", cbow_peer.seconds / cbow.seconds, 6),
    ]:
        bench.compare(work, PEER, ratio, at_least=target, chart=True)
    kept = tcp.seconds.samples[0] / journaled.seconds
    bench.compare("skip-gram with the journal", "the same without", kept, at_least=0.8)
    allowed = round(3 * trainers.model.stat().st_size / 1e6 + 200)
    bench.compare("peak MB of skip-gram", "", ours.megabytes, at_most=allowed)
    if trainers.scoring:
        for name, own, theirs in ("skip-gram", ours, peer), ("CBOW", cbow, cbow_peer):
            lag = max(b.median - a.median for a, b in zip(own.scores, theirs.scores, strict=True))
            bench.compare(f"{name}'s largest lag in score", PEER, lag, at_most=0.02)
    else:
        bench.note("Scores are left out: they need the whole news corpus and word-eval/.")
    measure_workers(bench, trainers, {"skip-gram": peer.scores, "CBOW": cbow_peer.scores})
