"""Word vectors trained on half of the news corpus and continued on the other half, with scores."""

from collections import Counter

import inputs
from processes import run
from safetensors.numpy import load_file
from section import Bench
from word_scores import TASKS, Scores, score

MIN_COUNT = 5


def measure(bench: Bench) -> None:
    bench.data_set(inputs.NEWS)
    tasks = bench.data_set("word-eval")
    lines = inputs.corpus(bench).read_bytes().splitlines(keepends=True)
    halves = {"first half": lines[: len(lines) // 2], "continued": lines[len(lines) // 2 :]}
    text, model = bench.folder / "half.txt", bench.folder / "words.safetensors"
    wanted: set[bytes] = set()
    scores: list[Scores] = []
    table = bench.table("Model", "Words", *TASKS)
    for name, half in halves.items():
        text.write_bytes(b"".join(half))
        start = [f"--init-from={model}"] if scores else []
        run("gradbus", "train", "word2vec", text, "-o", model, *start)
        counts = Counter(text.read_bytes().split())
        wanted |= {word for word, count in counts.items() if count >= MIN_COUNT}
        words = set(load_file(model)["words"].tobytes().split())
        if words != wanted:
            raise RuntimeError(f"{name}: {len(words ^ wanted)} words are missing or unexpected")
        scores.append(score(model, tasks))
        table.row(name, len(words), *scores[-1])
    gain = min(after - before for before, after in zip(*scores, strict=True))
    bench.compare("smallest gain in score", "the first half", gain, at_least=0.001)
