"""`gradbus.train` on data in memory, beside the command on a file of the same data."""

from collections.abc import Callable
from functools import partial

import inputs
import pandas as pd
from processes import run
from section import Bench, seconds

import gradbus


def measure(bench: Bench) -> None:
    log, corpus = inputs.clicks_as_parquet(bench), inputs.corpus(bench)
    images = inputs.images(bench)
    sentences = [line.split() for line in corpus.read_text().splitlines()]
    # For each kind: what Python has, that data, and the command's input.
    jobs: dict[str, tuple[str, object, list[object]]] = {
        "fm": ("a pandas frame", pd.read_parquet(log), [log]),
        "word2vec": ("lists of tokens", sentences, [corpus]),
        "mlp": ("NumPy arrays", images.read(), images.arguments()),
    }
    model = bench.folder / "model.safetensors"
    table = bench.table("Job", "Python has", "Seconds in Python", "Seconds of the command")
    for kind, (form, data, arguments) in jobs.items():
        runs: dict[str, Callable[[], object]] = {
            "Python": partial(gradbus.train, kind, data, verbose=False),
            "command": partial(run, "gradbus", "train", kind, *arguments, "-o", model),
        }
        times = bench.race({name: partial(seconds, work) for name, work in runs.items()})
        table.row(f"`{kind}`", form, times["Python"], times["command"])
        ratio = times["Python"] / times["command"]
        bench.compare(f"time of `{kind}` from Python", "the command", ratio, at_most=1.1)
