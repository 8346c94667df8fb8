"""Parsing text, LIBSVM and CSV on one thread, beside `wc -w` in its faster locale, and
Parquet beside CSV."""

from collections.abc import Callable
from functools import partial

import inputs
from figure import least
from processes import program, run
from section import Bench

LOCALES = "C", "C.UTF-8"


def seconds_of(*command: object, locale: str = "C") -> float:
    return run(*command, env={"LC_ALL": locale}).seconds


def measure(bench: Bench) -> None:
    files = {"text": inputs.corpus(bench, bench.size(None, quick=50_000)), **inputs.clicks(bench)}
    peers = (f"`LC_ALL={locale} wc -w`, MB/s" for locale in LOCALES)
    table = bench.table("File", "MB", "gradbus, MB/s", *peers)
    for kind, path in files.items():
        parse = program("parse"), "words" if kind == "text" else "rows", path
        runs: dict[str, Callable[[], float]] = {"gradbus": partial(seconds_of, *parse)}
        runs |= {locale: partial(seconds_of, "wc", "-w", path, locale=locale) for locale in LOCALES}
        ours, *counts = bench.race(runs).values()
        megabytes = path.stat().st_size / 1e6
        table.row(kind, megabytes, *(megabytes / seconds for seconds in [ours, *counts]))
        bench.compare(f"parsing {kind}", "`wc -w`", least(counts) / ours, at_least=1, chart=True)

    forms = {"CSV": files["CSV"], "Parquet": inputs.clicks_as_parquet(bench)}
    csv, parquet = bench.race(
        {kind: partial(seconds_of, program("parse"), "rows", path) for kind, path in forms.items()}
    ).values()
    bench.compare("parsing Parquet", "the same rows in CSV", csv / parquet, at_least=1)
