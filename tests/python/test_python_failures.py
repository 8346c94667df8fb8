"""Failures that only the Python client can meet: of models, events, threads and interrupts.

test_client_failures.py has those that it shares with the C client.
"""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from harness import Script, free_endpoint, wait_for

import gradbus


@pytest.fixture
def durable(new_cluster):
    return new_cluster(shards=2, durable=True).start()


@contextmanager
def paused(service):
    service.process.send_signal(signal.SIGSTOP)
    os.waitpid(service.process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        service.process.send_signal(signal.SIGCONT)


def test_merges_and_events_stay_exact_while_services_restart_and_move(durable):
    shard = durable.shards[1]
    shard.stop()
    shard.start(listen=free_endpoint("127.0.0.2"))
    with gradbus.connect(durable.endpoint) as ps, ThreadPoolExecutor(1) as pool:
        m = ps.create_matrix("counts", 1, dtype="int64", sparse=True)
        net = ps.create_model("net", [[0.0]])
        events = ps.events(timeout=0)
        stop, rounds = threading.Event(), [0]

        def count():
            while not stop.is_set():
                for _ in range(5):
                    m.increment_async(0, 1, cols=range(100))
                net.merge_async(0, [[1.0]])
                m.psf("add_s", 0, 0, 1)
                rounds[0] += 1

        def await_progress():
            goal = rounds[0] + 5
            wait_for(lambda: rounds[0] > goal or (counting.done() and counting.result()), "counts")

        counting = pool.submit(count)
        try:
            moved = {"listen": free_endpoint("127.0.0.3")}
            for service, flags in (shard, {}), (durable.merger, {}), (shard, moved):
                await_progress()
                service.kill()
                service.start(**flags)
            await_progress()
        finally:
            stop.set()
        counting.result()
        assert m.get(0, range(100)).tolist() == [6 * rounds[0]] * 100
        assert net.get().weights[0][0] == rounds[0]
        merges = [event["merges"] for event in events if event["event"] == "progress"]
        assert merges == list(range(1, rounds[0] + 1))


def test_a_blocked_thread_holds_up_no_other(cluster):
    with gradbus.connect(cluster.endpoint) as ps, ThreadPoolExecutor(2) as pool:
        m, net = ps.create_matrix("w", 1, 3), ps.create_model("net", [[0.0]])
        with paused(cluster.shards[2]):
            blocked = [pool.submit(m.increment, 0, 1, 2), pool.submit(m.psf, "add_s", 0, 0, 1)]
            wait_for(lambda: ps.status()["pending"], "the function to reach the merger")
            m.increment(0, 1, cols=0)
            assert net.merge(0, [[1.0]]).merges == 1
            assert not any(call.done() for call in blocked)
        assert [call.result() for call in blocked] == [None, None]
        assert m.get(0).tolist() == [2, 1, 2]


@pytest.mark.timeout(method="thread")
def test_interrupts_at_any_moment_leave_the_client_usable(cluster):
    chance, finished, interrupted = random.Random(2), 0, 0
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with gradbus.connect(cluster.endpoint) as ps:
        m = ps.create_matrix("w", 1, 3, "int64")
        while interrupted < 200:
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 2e-3))
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    m.increment(0, 1)
                    finished += 1
            except KeyboardInterrupt:
                interrupted += 1
                assert m.psf("sum", 0) == m.get(0).sum()
        signal.signal(signal.SIGALRM, earlier)
        counts = m.get(0)
        assert np.ptp(counts) == 0 and finished <= counts[0] <= finished + interrupted


@pytest.fixture
def ctrl_c():
    """A shell has the commands that it starts in the background ignore it."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def test_ctrl_c_leaves_no_large_write_half_applied(cluster, ctrl_c):
    cols = 12_000_000
    with pytest.raises(KeyboardInterrupt), gradbus.connect(cluster.endpoint) as ps:
        m = ps.create_matrix("w", 1, cols, "int32")

        def interrupt_once_begun():
            with Script(cluster.shards[0].endpoint) as script:
                cell = {"object": ps.objects()["w"]["object"], "rows": [0], "cols": [0]}
                wait_for(lambda: script("get", **cell)["values"] == [1], "the first message")
            os.kill(os.getpid(), signal.SIGINT)
            cluster.shards[2].process.send_signal(signal.SIGCONT)

        # The call can't hand over its last messages while a shard takes none.
        with paused(cluster.shards[2]), ThreadPoolExecutor(1) as pool:
            pool.submit(interrupt_once_begun)
            m.increment(0, 1)
    assert cluster.call("psf", name="w", function="sum", args=[0])["result"] == cols


def test_an_exception_loses_no_write_that_was_started(cluster):
    with pytest.raises(ZeroDivisionError), gradbus.connect(cluster.endpoint) as ps:
        m = ps.create_matrix("w", 1, 3)
        for _ in range(100):
            m.increment_async(0, 1)
        raise ZeroDivisionError
    assert cluster.call("get", name="w", rows=[0])["values"] == [100] * 3
