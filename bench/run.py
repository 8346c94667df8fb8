"""Measures gradbus beside its peers, prints Markdown, and saves the results and a chart of them.

A section's results replace those saved before, and the others stay. It exits with 1 if a section
fails, or if a full run misses a target.
"""

import argparse
import importlib
import sys
import tempfile
import time
import traceback
from pathlib import Path

import chart
import machine
import report
import scaling_chart
from report import Report
from section import USUAL_ROUNDS, Bench, Skipped

ROOT = Path(__file__).resolve().parents[1]
SECTIONS = [
    "machines",
    "word2vec",
    "mlp",
    "clicks",
    "streams",
    "tables",
    "dlrm",
    "wire",
    "parsing",
    "kernels",
    "tenfold",
    "scaling",
    "continued",
    "line",
    "psf",
    "reservations",
    "durability",
    "replicas",
    "resharding",
    "restart",
    "deltas",
    "serving",
    "long_calls",
    "saving",
    "from_python",
]
FULL_ONLY = {"continued", "dlrm", "line", "machines"}  # which mean nothing on small input


def measure(name: str, options: argparse.Namespace, cache: Path) -> Report:
    """Prints what the section found, even if it then failed."""
    found = Report(machine.description(), options.rounds, options.quick)
    start = time.perf_counter()
    try:
        with tempfile.TemporaryDirectory() as folder:
            section = importlib.import_module(f"sections.{name}")
            section.measure(Bench(found, Path(folder), cache, options.data))
    finally:
        found.seconds = round(time.perf_counter() - start, 1)
        if found.tables or found.comparisons:
            print(found.markdown(), end="\n\n", flush=True)
    return found


def publish(fresh: dict[str, Report], folder: Path) -> None:
    """Merges into the results in `folder`, and brings the chart and the page there up to date."""
    merged = report.load(folder / "benchmarks.json") | fresh
    reports = {name: merged[name] for name in SECTIONS if name in merged}
    folder.mkdir(parents=True, exist_ok=True)
    report.save(reports, folder / "benchmarks.json")

    charted = [each for each in reports.values() if any(c.chart for c in each.comparisons)]
    caption = "; ".join(sorted({each.machine for each in charted}))
    caption += ", shared by all services. Bars are medians, and lines the range of the runs."
    caption += " Quick mode, on small input." * any(each.quick for each in charted)
    drawing = chart.draw(report.charted(reports), caption)
    (folder / "benchmarks.svg").write_text(drawing, encoding="utf-8")
    if speedups := {work: s for each in reports.values() for work, s in each.speedups.items()}:
        (folder / "scaling.svg").write_text(scaling_chart.draw(speedups), encoding="utf-8")

    page = folder / "benchmarks.md"
    if page.exists():
        blocks = {name: each.markdown() for name, each in reports.items()}
        blocks["summary"] = report.summary(reports)
        page.write_text(report.fill_in(page.read_text("utf-8"), blocks), encoding="utf-8")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"all by default: {', '.join(SECTIONS)}")
    add("--rounds", type=int, help="runs to take the median of: 3, or 1 with --quick")
    add("--quick", action="store_true", help="small input, about a minute in all")
    add("--data", type=Path, default=ROOT.parent / "shared/data", help="the data sets' folder")
    add("--output", type=Path, default=ROOT / "build/results", help="`docs` updates the manual")
    add("--list", action="store_true", help="print the sections that would run")
    add("--redraw", action="store_true", help="measure nothing, and use the saved results")
    options = parser.parse_args(arguments)
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(sorted(unknown))}; there are {', '.join(SECTIONS)}")
    if options.rounds is None:
        options.rounds = 1 if options.quick else USUAL_ROUNDS
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    usual = [name for name in SECTIONS if not (options.quick and name in FULL_ONLY)]
    options.sections = [] if options.redraw else options.sections or usual
    return options


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    if options.list:
        print(*options.sections, sep="\n")
        return 0
    reports: dict[str, Report] = {}
    failed = []
    with tempfile.TemporaryDirectory() as cache:
        for name in options.sections:
            print(f"## {name}\n", flush=True)
            try:
                reports[name] = measure(name, options, Path(cache))
            except Skipped as reason:
                print(f"Skipped: {reason}.\n")
            except Exception:
                traceback.print_exc()
                failed.append(name)
            else:
                publish(reports, options.output)  # now, in case a later section is interrupted
    publish(reports, options.output)

    if len(reports) > 1:
        print("## summary", report.summary(reports), sep="\n\n")
    print(f"\nThe results and the chart are in {options.output}.")
    missed = [c.work for each in reports.values() for c in each.comparisons if c.missed]
    if options.quick:
        print("This was the quick mode. Starting up is much of each time, so it has no targets.")
    elif missed:
        print(f"Missed: {'; '.join(missed)}", file=sys.stderr)
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed or (missed and not options.quick)))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
