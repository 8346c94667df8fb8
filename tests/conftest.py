import itertools
import os
from collections import defaultdict
from contextlib import ExitStack

import pytest
from harness import BIN, Cluster, Script

import gradbus

for name in [name for name in os.environ if name.startswith("GRADBUS_")]:
    if not name.startswith("GRADBUS_TEST_"):
        del os.environ[name]
os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"


def pytest_addoption(parser):
    parser.addoption("--heavy", action="store_true", help="also run the tests marked heavy")
    parser.addoption("--sample", action="store_true", help="run a third of most files' tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "heavy: needs Docker, a large install or minutes")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--sample"):
        return
    whole, seen = {"engine", "formats", "protocol", "serve"}, defaultdict(itertools.count)
    items[:] = [i for i in items if i.path.parent.name in whole or next(seen[i.path]) % 3 == 0]


def pytest_runtest_setup(item):
    if item.get_closest_marker("heavy") and not item.config.getoption("--heavy"):
        pytest.skip("needs --heavy")


@pytest.fixture(autouse=True)
def own_state_directory(tmp_path_factory, monkeypatch):
    """Keeps `gradbus up` out of the real home directory."""
    base = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("XDG_STATE_HOME", str(base / f"state-{os.urandom(8).hex()}"))


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def new_cluster(tmp_path_factory):
    """Makes clusters, not yet started, that are stopped after the test."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Cluster(tmp_path_factory.mktemp("cluster"), **options)
        )


@pytest.fixture
def cluster(new_cluster):
    return new_cluster(shards=3).start()


@pytest.fixture
def script(cluster):
    with Script(cluster.endpoint) as merger:
        yield merger


@pytest.fixture(scope="module")
def ps():
    """A Python client on a local cluster, which a module's tests share."""
    with gradbus.local(shards=3) as client:
        yield client


@pytest.fixture(scope="session")
def news_scores(tmp_path_factory):
    """The scores of an undisturbed run with the default settings."""
    from news import train_on_news  # it imports gensim, which takes seconds

    return train_on_news(tmp_path_factory.mktemp("news"), "--shards", 2, "--workers", 2)
