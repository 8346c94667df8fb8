"""The benchmarks' arithmetic and reports. Nothing here judges a speed."""

import importlib
import re
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import chart
import pytest
import report
import run
import scaling_chart
from figure import Figure, least
from harness import ROOT
from section import Bench, Skipped

SVG = "{http://www.w3.org/2000/svg}"


def test_ratios_are_taken_within_a_round():
    ours, peer = Figure([1, 4, 2]), Figure([9, 8, 6])
    assert (peer / ours).samples == [9, 2, 3]
    assert f"{peer / ours}" == "3.00 (2.00–9.00)"  # the ratio of the medians is 4
    assert (Figure([8]) / ours).samples == (8 / ours).samples == [8, 2, 4]
    assert least([peer, ours]) is ours
    assert f"{Figure([1234.4, 1234.2])} {Figure([0.012345])}" == "1,234 0.0123"
    with pytest.raises(ValueError):
        peer / Figure([1, 2])


def test_contenders_take_turns_after_a_warm_up_that_does_not_count(tmp_path):
    bench, clock = Bench(report.Report("", 2, False), *[tmp_path] * 3), iter(range(99))
    runs = dict.fromkeys("abc", clock.__next__)
    assert bench.take_turns(runs, warm_up=True, once="c") == {"a": [3, 6], "b": [4, 7], "c": [5]}


@pytest.mark.parametrize(("limit", "rounds"), [(1, 2), (35, 3), (40, 4), (999, 5)])
def test_slow_contenders_get_fewer_rounds_but_two(tmp_path, monkeypatch, limit, rounds):
    bench, calls = Bench(report.Report("", 5, False), *[tmp_path] * 3), []
    monkeypatch.setattr("section.time", SimpleNamespace(perf_counter=lambda: 5 * len(calls)))
    turns = bench.take_turns(dict.fromkeys("ab", lambda: calls.append(1)), within_seconds=limit)
    assert len(turns["a"]) == len(turns["b"]) == bench.report.rounds == rounds


def test_a_bar_is_as_long_for_twice_the_speed_as_for_twice_the_time():
    faster = report.Comparison("a < b", "peer", [1.5, 2, 3], at_least=1)
    slower = report.Comparison("round trip", "echo", [2], at_most=1.25)
    drawing = ElementTree.fromstring(chart.draw([faster, slower], "caption"))
    right, left = ([float(r.get(k)) for k in ("x", "width")] for r in drawing.iter(f"{SVG}rect"))
    assert right == pytest.approx([left[0] + left[1], left[1]], abs=0.2)
    assert {"a < b", "2.00×", "0.50×"} <= {text.text for text in drawing.iter(f"{SVG}text")}


def test_a_projection_follows_the_law_that_the_measurements_follow():
    def speed(machines):
        return 1 / (0.029 + 0.97 / machines + 0.001 * machines)

    projected = scaling_chart.projection({n: speed(n) for n in (1, 4, 8, 16)})
    assert [projected(64), projected(256)] == pytest.approx([speed(64), speed(256)])
    drawing = ElementTree.fromstring(scaling_chart.draw({"a < b": {"1": 1, "4": 4, "8": 8}}))
    assert "a < b: 64× and 256×" in {text.text for text in drawing.iter(f"{SVG}text")}


def test_a_run_replaces_only_its_sections_and_outlives_a_failure(tmp_path, monkeypatch, capsys):
    def measure(**outcomes):
        for name, outcome in outcomes.items():

            def section(bench, name=name, outcome=outcome):
                if isinstance(outcome, Exception):
                    raise outcome
                bench.compare(name, "peer", outcome, at_least=2, chart=True)

            monkeypatch.setitem(sys.modules, f"sections.{name}", SimpleNamespace(measure=section))
        return run.main([*outcomes, f"--output={tmp_path}"])

    page = tmp_path / "benchmarks.md"
    page.write_text("Before\n<!-- bench summary -->\nstale\n<!-- end -->\nAfter\n")
    assert measure(mlp=3, psf=4, line=Skipped("no graph")) == 0
    assert measure(mlp=RuntimeError("broken"), psf=5) == 1
    assert measure(clicks=1) == 1
    assert page.read_text() == (
        "Before\n<!-- bench summary -->\n\n"
        "| Figure | Beside | Measured |\n|---|---|---|\n"
        "| mlp | peer | 3.00 |\n"
        "| clicks | peer | 1.00 |\n"
        "| psf | peer | 5.00 |\n"
        "\n<!-- end -->\nAfter\n"
    )
    assert "5.00×" in (tmp_path / "benchmarks.svg").read_text()
    printed = capsys.readouterr()
    assert "no graph" in printed.out and "broken" in printed.err and "Missed: clicks" in printed.err


def test_every_section_is_listed_and_has_a_place_in_the_manual():
    modules = {path.stem for path in (ROOT / "bench/sections").glob("[!_]*.py")}
    blocks = re.findall(r"<!-- bench (\w+) -->", (ROOT / "docs/benchmarks.md").read_text())
    assert modules <= set(run.SECTIONS)
    assert blocks == ["summary", *run.SECTIONS]


@pytest.mark.heavy
@pytest.mark.xdist_group("torch")
def test_every_section_imports():
    for path in (ROOT / "bench/sections").glob("[!_]*.py"):
        assert callable(importlib.import_module(f"sections.{path.stem}").measure)
