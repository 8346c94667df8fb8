"""A quick set of seeds, and the checks that the simulation tests something."""

import fcntl
import re
import subprocess
from pathlib import Path

import pytest
import tomllib
from harness import BUILD

BUGS = tomllib.loads(Path(__file__).with_name("bugs.toml").read_text())
SEEDS = 1000
MOST_SEEDS_FOR_A_BUG = 5000

# Each must happen in the quick set. Those that were logged are the services' own words.
RARE_PATHS = [
    "faults: lost its disk",
    "faults: all machines lost power",
    "faults: a clock jumped",
    "changes: given up",
    "changes: a call paused",
    "records: a copy left",
    "records: a new epoch of a shard",
    "records: a new epoch of the merger",
    "etcd: an answer was lost",
    "resharding: grown",
    "resharding: shrunk",
    "resharding: cancelled",
    "scenarios: a cluster gained copies",
    "logged: %s has a torn tail",
    "logged: taking a snapshot",
]


def built(name):
    target = f"tests/simulation/{name}"
    with (BUILD / "simulation.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ninja = subprocess.run(["ninja", "-C", BUILD, target], capture_output=True, text=True)
    assert ninja.returncode == 0, ninja.stdout + ninja.stderr

    def run(*arguments):
        command = [BUILD / target, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def simulate():
    return built("simulate")


@pytest.fixture(scope="module")
def planted():
    return built("simulate-planted")


def test_no_seed_breaks_a_promise_and_rare_paths_are_reached(simulate):
    run = simulate("--seeds", SEEDS, "--jobs", 2, "--counts")
    assert run.returncode == 0, run.stdout + run.stderr
    assert f"{SEEDS} seeds, 0 failed" in run.stdout
    assert [path for path in RARE_PATHS if path not in run.stdout] == []


def fingerprints(run):
    assert run.returncode == 0, run.stdout + run.stderr
    return dict(re.findall(r"^seed (\d+): (\w{16})$", run.stdout, re.M))


def test_a_seed_replays_exactly(simulate):
    first = fingerprints(simulate("--seeds", 40, "--fingerprints"))
    assert len(set(first.values())) == 40
    assert fingerprints(simulate("--seeds", 40, "--jobs", 3, "--fingerprints")) == first
    alone = simulate("--seed", 17, "--messages", "--fingerprints")
    assert fingerprints(alone) == {"17": first["17"]}
    assert '"op": "register_shard"' in alone.stdout


def test_bugs_that_are_turned_off_change_nothing(simulate, planted):
    arguments = ("--seeds", 40, "--fingerprints")
    assert fingerprints(planted(*arguments)) == fingerprints(simulate(*arguments))


@pytest.mark.heavy
@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(planted, name):
    """It may break other promises too, which don't count."""
    seed, promise = 0, None
    while promise not in BUGS[name]["breaks"]:
        assert seed < MOST_SEEDS_FOR_A_BUG, promise
        seeds = ("--seed", seed + 1, "--seeds", MOST_SEEDS_FOR_A_BUG - seed)
        run = planted("--plant", name, *seeds, "--failures", 1)
        broken = re.search(r"^seed (\d+) at [\d.]+ s: ([\w ]+):", run.stdout, re.M)
        assert broken, run.stdout + run.stderr
        seed, promise = int(broken[1]), broken[2]
