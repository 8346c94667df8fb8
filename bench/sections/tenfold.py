"""Time and memory of one epoch on the usual input, and on that input ten times over."""

from functools import partial

import inputs
from processes import run
from section import Bench

TIMES = 10
MIN_COUNT = 5


def measure(bench: Bench) -> None:
    text, rows = inputs.corpus(bench), inputs.clicks(bench)["LIBSVM"]
    images, image_count = inputs.fashion("train"), bench.size(60_000, quick=3000)

    def arguments(kind: str, times: int) -> list[object]:
        if kind == "word2vec":  # with the same vocabulary
            return [*[text] * times, f"--min-count={MIN_COUNT * times}"]
        if kind == "mlp":
            return [*images.resized(image_count * times, bench.folder).arguments(), "--hidden=256"]
        return [rows] * times

    output = "-o", bench.folder / "model.safetensors", "--epochs=1"
    table = bench.table("Trainer", "Seconds", "Tenfold", "Peak MB", "Tenfold")
    for kind in "word2vec", "logistic", "mlp":
        train = partial(run, "gradbus", "train", kind, *output, weigh=True)
        usual, long = (train(*arguments(kind, times)) for times in (1, TIMES))
        table.row(f"`{kind}`", usual.seconds, long.seconds, usual.megabytes, long.megabytes)
        growth = long.megabytes / usual.megabytes
        bench.compare(f"memory of `{kind}`, tenfold", "the usual input", growth, at_most=1.15)
