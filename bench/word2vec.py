"""Times word2vec from file to saved model beside gensim, and scores and weighs each run.

Usage: PATH=build/bin:$PATH python bench/word2vec.py CORPUS TASKS
CORPUS is text, gzipped or not, and TASKS the folder that word_scores.py takes. It exits with 1 if a
figure misses its target.
"""

import argparse
import gzip
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from word_scores import Scores, score

MIN_COUNT = 5
REPEATS = 10
MB = 1e6

GENSIM = """
import sys
from gensim.models import Word2Vec
corpus, model, skip_gram = sys.argv[1:]
Word2Vec(corpus_file=corpus, sg=int(skip_gram), workers=2, vector_size=128, window=5, negative=5,
         sample=0.001, min_count=5, alpha=0.025, epochs=5
).wv.save_word2vec_format(model, binary=True)
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    scores: Scores


def peak_bytes(process: psutil.Process) -> int:
    for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
        if line.startswith("VmHWM:"):
            return 1024 * int(line.split()[1])
    return 0


def measure(command: list[object]) -> tuple[float, float]:
    """Seconds, and the sum of each process's own peak memory, which bounds that of all together."""
    peaks: dict[int, int] = {}
    start = time.perf_counter()
    with psutil.Popen([str(word) for word in command], stdout=subprocess.DEVNULL) as top:
        while top.poll() is None:
            with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                for process in [top, *top.children(recursive=True)]:
                    peaks[process.pid] = max(peak_bytes(process), peaks.get(process.pid, 0))
            with suppress(psutil.TimeoutExpired):
                top.wait(0.25)
        if top.wait() != 0:
            sys.exit(f"failed: {command}")
    return time.perf_counter() - start, sum(peaks.values()) / MB


@contextmanager
def cluster_on_tcp(*flags: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        endpoint = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    up = ["gradbus", "up", "--shards=2", "--workers=2", f"--listen={endpoint}", *flags]
    subprocess.run(up, check=True, stdout=subprocess.DEVNULL)
    try:
        yield f"--merger={endpoint}"
    finally:
        subprocess.run(["gradbus", "down", f"--merger={endpoint}"], check=True)


class Bench:
    def __init__(self, folder: Path, corpus: Path, tasks: Path) -> None:
        self.corpus, self.model, self.tasks = folder / "corpus.txt", folder / "model.bin", tasks
        opener = gzip.open if corpus.suffix == ".gz" else open
        with opener(corpus, "rb") as packed, self.corpus.open("wb") as plain:
            shutil.copyfileobj(packed, plain)
        print(
            "| Run | Seconds | Peak MB | WordSim-353 | MEN | Analogies |\n|---|---|---|---|---|---|"
        )

    def run(self, name: str, command: list[object], weighed: bool = True) -> Run:
        run = Run(*measure(command), score(self.model, self.tasks))
        cells = [name, f"{run.seconds:.1f}", f"{run.megabytes:.0f}" if weighed else ""]
        print("|", " | ".join(cells + [f"{each:.3f}" for each in run.scores]), "|", flush=True)
        return run

    def gensim(self, name: str, skip_gram: bool) -> Run:
        return self.run(name, [sys.executable, "-c", GENSIM, self.corpus, self.model, +skip_gram])

    def train(self, name: str, *arguments: object, weighed: bool = True) -> Run:
        command = ["gradbus", "train", "word2vec", self.corpus, "-o", self.model, *arguments]
        return self.run(name, command, weighed)


def compare(bench: Bench, folder: Path) -> list[tuple[str, float, float]]:
    """Each figure, with the least that it should be."""
    layout = ["--shards=2", "--workers=2"]
    ours = bench.train("skip-gram", *layout)
    vectors = bench.model.stat().st_size / MB
    peer = bench.gensim("skip-gram, gensim", skip_gram=True)
    with cluster_on_tcp() as merger:
        plain = bench.train("skip-gram over TCP", merger, weighed=False)
    with cluster_on_tcp(f"--data-dir={folder / 'data'}") as merger:
        journaled = bench.train("the same, with the journal", merger, weighed=False)
    cbow = bench.train("CBOW", "--cbow", *layout)
    cbow_peer = bench.gensim("CBOW, gensim", skip_gram=False)
    longer = bench.train(
        f"skip-gram, corpus {REPEATS} times, 1 epoch",
        *[bench.corpus] * (REPEATS - 1),
        f"--min-count={MIN_COUNT * REPEATS}",
        "--epochs=1",
        *layout,
    )
    gaps = [abs(a - b) for a, b in zip(cbow.scores, cbow_peer.scores, strict=True)]
    return [
        ("skip-gram's speed over gensim's", peer.seconds / ours.seconds, 4),
        ("the same over TCP", peer.seconds / plain.seconds, 4),
        ("speed with the journal over speed without", plain.seconds / journaled.seconds, 0.8),
        ("CBOW's speed over gensim's", cbow_peer.seconds / cbow.seconds, 1),
        ("0.02 over CBOW's largest gap in score", 0.02 / max(gaps), 1),
        ("3 times the vectors plus 200 MB, over memory", (3 * vectors + 200) / ours.megabytes, 1),
        ("memory over that for the longer corpus", ours.megabytes / longer.megabytes, 0.9),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("tasks", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        figures = compare(Bench(Path(name), given.corpus, given.tasks), Path(name))
    print("\n| Ratio | Measured | Target |\n|---|---|---|")
    for what, value, least in figures:
        print(f"| {what} | {value:.2f} | {least} |")
    return int(any(value < least for _, value, least in figures))


if __name__ == "__main__":
    sys.exit(main())
