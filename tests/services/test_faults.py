"""Clients count while services are killed, paused and moved, and the network loses messages.

GRADBUS_TEST_KILLS and GRADBUS_TEST_SEED make it longer or different; -s shows what was done.
"""

import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from disk import watch
from harness import BUILD, Script, free_endpoint, wait_for
from proxy import Proxy

import gradbus

KILLS = int(os.environ.get("GRADBUS_TEST_KILLS", 20))
SEED = int(os.environ.get("GRADBUS_TEST_SEED", 1))
CLIENTS, WIDTH, LOSS, TIMEOUT = 3, 96, 0.004, 60
MERGER_SESSION = 1
KEYS = np.array([*range(WIDTH), *(k * 0x9E3779B97F4A7C15 % 2**64 for k in range(1, 200))], "u8")
# Rows 0 and 1 are shared. Row 2 holds ones, and each Python client has one of the rest to itself.
SHARED, ONES, ROWS = [0, 1], 2, 3 + CLIENTS


class WrongTotals(Exception):
    pass


def expect(what, got, wanted):
    if not np.array_equal(got, wanted):
        excess = np.asarray(got) - wanted
        raise WrongTotals(f"{what} is off by {excess.min()} to {excess.max()}")


class Ledger:
    """What the cluster should hold, kept with NumPy alone."""

    def __init__(self):
        self.dense = np.zeros((ROWS, WIDTH), np.int64)
        self.sparse = np.zeros((ROWS, len(KEYS)), np.int64)
        self.weights = np.zeros(WIDTH)
        self.merges = self.calls = 0

    def add(self, other):
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    def compare(self, ps):
        expect("dense", ps.matrix("dense").get(range(ROWS)), self.dense)
        expect("sparse", ps.matrix("sparse").get(range(ROWS), KEYS), self.sparse)
        model = ps.model("net").get()
        expect("net", model.weights[0], self.weights)
        expect("the count of merges", model.merges, self.merges)


class Counting:
    """A Python client. Its changes of shared rows commute; those of its own row must keep order."""

    def __init__(self, ps, number):
        self.ps, self.own_row, self.ledger = ps, ONES + 1 + number, Ledger()
        self.rng = np.random.default_rng([SEED, number])
        self.dense, self.sparse, self.net = ps.matrix("dense"), ps.matrix("sparse"), ps.model("net")

    def amounts(self, count):
        return self.rng.integers(1, 100, count)

    def increment_dense(self):
        for row in self.rng.choice(SHARED, 4):
            self.dense.increment_async(row, values := self.amounts(WIDTH))
            self.ledger.dense[row] += values

    def increment_sparse(self):
        for row in self.rng.choice(SHARED, 4):
            picked = self.rng.choice(len(KEYS), 60, replace=False)
            self.sparse.increment_async(row, values := self.amounts(60), KEYS[picked])
            self.ledger.sparse[row, picked] += values

    def call_functions(self):
        row, amount = int(self.rng.choice(SHARED)), int(self.amounts(1)[0])
        self.dense.psf("axpy", ONES, row, amount)
        self.ledger.dense[row] += amount
        self.sparse.psf("add_s", row, row, amount)
        self.ledger.sparse[row] += amount

    def merge(self):
        for _ in range(4):
            self.net.merge_async(1.0, [update := self.amounts(WIDTH).astype(float)])
            self.ledger.weights += update
            self.ledger.merges += 1

    def change_own_row_in_order(self):
        row, expected = self.own_row, self.ledger.dense[self.own_row]
        self.dense.increment_async(row, values := self.amounts(WIDTH))
        self.dense.psf_async("scale", row, -1)
        expected[:] = -(expected + values)
        got = self.dense.get(row)
        self.ps.flush()  # raises the error of a pipelined call, which would explain a difference
        expect("a client's own row", got, expected)
        expect("the sum of a client's own row", self.dense.psf("sum", row), expected.sum())

    def create_and_drop(self):
        scratch = self.ps.create_matrix(f"scratch {self.own_row}", 1, WIDTH, "int32")
        scratch.increment(0, values := self.amounts(WIDTH))
        expect("a new matrix", scratch.get(0), values)
        self.ps.drop(scratch.name)

    def run(self, stop):
        steps = [self.increment_dense, self.increment_sparse, self.merge] * 3
        steps += [self.call_functions, self.change_own_row_in_order, self.create_and_drop]
        with self.ps:
            while not stop.is_set():
                self.rng.choice(steps)()
                self.ledger.calls += 1
        return self.ledger


def await_start(service):
    with Script(service.endpoint) as script:
        script("hello")


class Trial(ExitStack):
    """A cluster whose every connection goes through a proxy, with clients at work on it."""

    def __init__(self, cluster, rewrite=None, timeout=TIMEOUT):
        super().__init__()
        self.cluster, self.rewrite, self.timeout = cluster, rewrite, timeout
        self.rng, self.done, self.stop = random.Random(SEED), Counter(), threading.Event()
        self.proxies, self.ledger = [], Ledger()
        self.endpoint = self.proxy_to(cluster.merger)
        for shard in cluster.shards:
            shard.flags.update(merger=self.endpoint, advertise=self.proxy_to(shard))
        self.disks = {each: watch(each) for each in cluster.services if each.flags["data_dir"]}

    def proxy_to(self, service):
        proxy = Proxy(service.endpoint, f"{SEED} {len(self.proxies)}", self.rewrite)
        proxy.loss = self.proxies[0].loss if self.proxies else 0
        self.proxies.append(proxy)
        self.callback(proxy.close)
        return proxy.endpoint

    def connect(self):
        return gradbus.connect(self.endpoint, timeout=self.timeout)

    def start(self, loss):
        self.cluster.start()
        with self.connect() as ps:
            ps.create_matrix("dense", ROWS, WIDTH, "int64").psf("fill", ONES, 1)
            self.ledger.dense[ONES] = 1
            ps.create_matrix("sparse", ROWS, dtype="int64", sparse=True)
            ps.create_model("net", [np.zeros(WIDTH)])
        self.clients = [Counting(self.connect(), number) for number in range(CLIENTS)]
        pool = self.enter_context(ThreadPoolExecutor(CLIENTS))
        self.callback(self.stop.set)
        self.futures = [pool.submit(client.run, self.stop) for client in self.clients]
        command = [BUILD / "tests/support/counting_client", self.endpoint, str(self.timeout)]
        self.c_client = self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        self.callback(self.c_client.kill)
        self.await_progress()
        for proxy in self.proxies:
            proxy.loss = loss

    def wait_for(self, condition, what):
        """Also raises what has ended a client or a service."""

        def checked():
            for future in self.futures:
                if future.done():
                    future.result()
            for service in self.cluster.services:
                assert not service.process or service.process.poll() is None, service.log[-2000:]
            return condition()

        wait_for(checked, what, timeout=2 * TIMEOUT)

    def await_progress(self, calls=2):
        goals = [(client.ledger, client.ledger.calls + calls) for client in self.clients]
        self.wait_for(lambda: all(ledger.calls >= goal for ledger, goal in goals), "the clients")

    def kill(self, service, when):
        service.kill()
        self.done["kills"] += 1
        self.done[f"kills {when}"] += 1
        self.done["kills of the merger"] += service is self.cluster.merger

    def kill_at_work(self, service):
        time.sleep(self.rng.uniform(0, 0.02))
        self.kill(service, "at work")
        service.start()

    def kill_several(self, _):
        services = self.rng.sample(self.cluster.services, self.rng.randint(2, 4))
        for service in services:
            self.kill(service, "together with others")
        for service in reversed(services):
            service.start()

    def kill_during_snapshot(self, service):
        with self.disks[service].stall_snapshot as stall:
            self.wait_for(stall.has_caught, "a snapshot")
            self.kill(service, "during a snapshot")
        service.start()

    def kill_during_replay(self, service):
        """A snapshot is held up, to be sure of a journal that is long enough."""
        await_start(service)
        with self.disks[service].stall_replay as stall:
            self.kill_during_snapshot(service)
            self.wait_for(stall.has_caught, "the replay")
            self.kill(service, "during a replay")
        service.start()

    def kill_and_move(self, _):
        shard = self.rng.choice(self.cluster.shards)
        self.kill(shard, "and a move to another address")
        shard.flags["listen"] = free_endpoint()
        shard.start(advertise=self.proxy_to(shard))

    def pause(self, service):
        service.process.send_signal(signal.SIGSTOP)
        time.sleep(self.rng.uniform(0.05, 0.5))
        service.process.send_signal(signal.SIGCONT)
        self.done["pauses"] += 1

    def restart(self, service):
        await_start(service)
        assert service.stop() == 0, service.log[-2000:]
        service.start()
        self.done["restarts by SIGTERM"] += 1

    def torment(self, kills):
        faults = [self.kill_at_work] * 4 + [self.kill_several, self.kill_and_move, self.pause]
        faults += [self.kill_during_snapshot, self.kill_during_replay, self.restart]
        while self.done["kills"] < kills:
            for fault in self.rng.sample(faults, len(faults)):
                fault(self.rng.choice(self.cluster.services))
                self.await_progress()

    def check_totals(self):
        self.stop.set()
        rounds = self.c_client.communicate(timeout=2 * TIMEOUT)[0]
        for future in self.futures:
            self.ledger.add(future.result())
        assert self.c_client.returncode == 0, rounds
        self.ledger.dense[SHARED] += int(rounds)
        self.ledger.sparse[0, :WIDTH] += int(rounds)
        self.done.update({"Python steps": self.ledger.calls, "C rounds": int(rounds)})
        for proxy in self.proxies:
            self.done.update(proxy.faults)
        with self.connect() as ps:
            self.ledger.compare(ps)


@pytest.mark.timeout(300 + 5 * KILLS)
def test_totals_are_exact_whatever_fails(new_cluster):
    cluster = new_cluster(shards=3, durable=True, journal_budget="96K")
    with Trial(cluster) as trial:
        trial.start(LOSS)
        trial.torment(KILLS)
        trial.check_totals()
        for service in cluster.services:
            service.kill()
        cluster.start()
        with trial.connect() as ps:
            trial.ledger.compare(ps)
            assert sorted(ps.objects()) == ["dense", "net", "sparse"]
    print(dict(sorted(trial.done.items())))
    assert all(trial.done[fault] for fault in ["replies dropped", "connections cut", "C rounds"])


def test_without_duplicate_detection_the_totals_are_wrong(new_cluster):
    def unnumbered(header):
        to_shard = header.get("shard") is not None and "object" in header
        numbering = ["session", "seq", "acked", "after"]
        strip = numbering if to_shard and header.get("session") != MERGER_SESSION else []
        return {key: value for key, value in header.items() if key not in strip}

    with Trial(new_cluster(shards=3, durable=True), unnumbered) as trial:
        trial.start(loss=0.02)
        with pytest.raises(WrongTotals):
            trial.wait_for(lambda: sum(p.faults.total() for p in trial.proxies) > 50, "faults")
            trial.check_totals()


@pytest.mark.parametrize("victim", [0, 1], ids=["merger", "shard"])
def test_without_a_journal_one_kill_is_reported_as_a_loss(new_cluster, victim):
    cluster = new_cluster(shards=3, durable=False)
    with Trial(cluster, timeout=4) as trial:
        trial.start(loss=0)
        trial.kill_at_work(cluster.services[victim])
        failures = [future.exception(TIMEOUT) for future in trial.futures]
    assert all(isinstance(failure, gradbus.Error) for failure in failures), failures
    cause = ["rebuilt its catalog", "without its data"][victim]
    assert any(cause in str(failure) for failure in failures), failures
