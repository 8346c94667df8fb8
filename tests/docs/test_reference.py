"""The reference pages agree with the programs."""

import importlib
import os
import re

import pytest
from harness import BIN, ROOT, run_gradbus, wait_for
from replicated import ReplicatedCluster
from watching import fetch, watch


@pytest.fixture
def generator(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "packaging")
    return importlib.import_module("reference")


@pytest.mark.parametrize("cores", ["all", "one"])
def test_the_generated_pages_are_current(generator, cores):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)} if cores == "one" else allowed)
    try:
        pages = dict(generator.pages(BIN))
    finally:
        os.sched_setaffinity(0, allowed)
    assert pages
    for path, text in pages.items():
        assert path.read_text() == text, f"{path.name} is stale; run packaging/reference.py"


def test_every_public_function_has_a_row():
    public = run_gradbus("psf", "--help").stdout.split("\nInternal functions")[0]
    names = [line.split()[4] for line in public.splitlines() if "$ gradbus psf w" in line]
    page = (ROOT / "docs/reference/psf.md").read_text()
    assert names and [name for name in names if f"\n| `{name}(" not in page] == []


def test_the_page_on_monitoring_lists_every_metric(tmp_path, request):
    cluster = watch(ReplicatedCluster(tmp_path, shards=1, workers=1))
    request.addfinalizer(cluster.stop)
    cluster.shards[0].flags["max_memory"] = "1G"
    served = set()
    for service in cluster.start().services:
        wait_for(lambda service=service: fetch(service, "/readyz")[0] == 200, "readiness")
        served |= set(re.findall(r"^# TYPE gradbus_(\w+)", fetch(service, "/metrics")[1], re.M))
    page = (ROOT / "docs/reference/monitoring.md").read_text()
    assert set(re.findall(r"\w+", " ".join(re.findall(r"^\| (`[^|]*)", page, re.M)))) == served
