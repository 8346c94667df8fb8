"""The worker's side of training in rounds, driven by a trainer that only counts."""

import math
import random
import subprocess

import numpy as np
import pytest
from harness import BUILD, PATIENCE

import gradbus

DIM = 100
NARROW_KEYS = np.arange(1000, dtype=np.uint64) << np.uint64(40)


def create_tables(cluster):
    cluster.call("create_table", name="narrow", dim=1, init="zeros")
    cluster.call("create_table", name="wide", dim=DIM, init="zeros")


def start_driver(cluster, threads, workers, examples, wide_keys):
    numbers = map(str, (threads, workers, examples, wide_keys))
    command = [BUILD / "tests/support/rounds_driver", cluster.endpoint, *numbers]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def finish(driver, tasks=0):
    output = driver.communicate("\n" * tasks, PATIENCE)[0]
    assert driver.returncode == 0, output
    return [float(line) for line in output.split()]


def assert_counted(cluster, tasks, examples, wide_keys):
    with gradbus.connect(cluster.endpoint) as client:
        narrow = client.table("narrow").pull(NARROW_KEYS)
        wide = client.table("wide").pull(np.arange(wide_keys))
    np.testing.assert_array_equal(narrow.ravel(), tasks * np.bincount(np.arange(examples) % 1000))
    seen = tasks * np.bincount(np.arange(examples) % wide_keys, minlength=wide_keys)
    np.testing.assert_array_equal(wide, np.outer(seen, [1, *[0] * (DIM - 2), -2]))


@pytest.mark.parametrize(("shards", "threads", "wide_keys"), [(3, 1, 999), (1, 4, 50_000)])
def test_each_round_sees_the_one_before(new_cluster, shards, threads, wide_keys):
    """With 50,000 keys, a round takes several messages."""
    cluster = new_cluster(shards=shards).start()
    create_tables(cluster)
    first, *errors = finish(start_driver(cluster, threads, 1, 50_000, wide_keys), tasks=3)
    assert math.isnan(first)
    assert errors == [np.mean(range(50 * task, 50 * task + 50)) for task in range(3)]
    assert_counted(cluster, 3, 50_000, wide_keys)
    assert cluster.call("count_keys", name="wide")["step"] == 3


def test_the_first_rounds_of_several_workers_are_short(cluster):
    create_tables(cluster)
    finish(start_driver(cluster, 1, 2, 5000, 50), tasks=1)
    assert cluster.call("count_keys", name="wide")["step"] == 5000 / 500


def test_each_push_applies_once_while_services_are_killed(new_cluster):
    cluster = new_cluster(shards=2, durable=True, journal_budget="4M").start()
    create_tables(cluster)
    drivers = [start_driver(cluster, 2, 3, 3000, 2000) for _ in range(3)]
    chance = random.Random(1)
    victims = [*cluster.shards, cluster.merger, *cluster.shards]
    for victim in victims:
        for driver in drivers:
            driver.stdin.write("\n" * 8)
            driver.stdin.flush()
        for _ in range(chance.randrange(1, 4)):
            drivers[0].stdout.readline()
        victim.kill()
        victim.start()
        for _ in range(4):
            drivers[0].stdout.readline()
    for driver in drivers:
        finish(driver)
    cluster.wait_until_ready()
    assert_counted(cluster, 3 * 8 * len(victims), 3000, 2000)
