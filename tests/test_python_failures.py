"""The Python client while services die, move and lose messages."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgpack
import numpy as np
import pytest
import zmq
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


@contextmanager
def proxy(listen, target, drops, on_request=lambda frames: None):
    """Passes messages on, except where `drops(is_reply)` is true."""
    stop = threading.Event()

    def run():
        with zmq.Context() as context:
            front = context.socket(zmq.ROUTER)
            front.bind(listen)
            routes = {}
            while not stop.is_set():
                readable = zmq.select([front, *routes], [], [], 0.02)[0]
                for socket in readable:
                    frames = socket.recv_multipart()
                    if drops(socket is not front):
                        continue
                    if socket is not front:
                        front.send_multipart([routes[socket], *frames])
                        continue
                    on_request(frames)
                    if frames[0] not in routes.values():
                        back = context.socket(zmq.DEALER)
                        back.connect(target)
                        routes[back] = frames[0]
                    next(s for s in routes if routes[s] == frames[0]).send_multipart(frames[1:])
            context.destroy(linger=0)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield listen
    finally:
        stop.set()
        thread.join()


def expire_latest_session(service):
    with Script(service.endpoint) as script:
        script("close_session", session=script("open_session")["session"] - 1)


def test_counts_stay_exact_while_services_restart_and_move(durable):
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


def test_lost_requests_and_replies_apply_once(new_cluster):
    cluster, chance, dropped = new_cluster(shards=1), random.Random(1), []
    shard = cluster.shards[0]
    shard.flags["advertise"] = free_endpoint()

    def drops(is_reply):
        lost = chance.random() < 0.03
        dropped.extend([is_reply] * lost)
        return lost

    with (
        proxy(shard.flags["advertise"], shard.endpoint, drops),
        gradbus.connect(cluster.start().endpoint) as ps,
    ):
        m = ps.create_matrix("counts", 1, 1, "int64")
        reads = [(m.increment_async(0, 1), m.get_async(0, 0))[1] for _ in range(100)]
        assert all(read.result() > step for step, read in enumerate(reads))
        assert m.get(0, 0) == 100
    assert set(dropped) == {False, True}


def test_a_read_that_the_merger_holds_is_not_sent_again(cluster):
    requests = []

    def note(frames):
        requests.append(msgpack.unpackb(frames[1]).get("op"))

    with (
        proxy(free_endpoint(), cluster.endpoint, lambda _: False, note) as endpoint,
        gradbus.connect(endpoint) as ps,
        ThreadPoolExecutor(1) as pool,
    ):
        m = ps.create_matrix("w", 1, 3)
        m.psf("fill", 0, 2)
        with paused(cluster.shards[2]):
            requests.clear()
            total = pool.submit(m.psf, "sum", 0)
            wait_for(lambda: requests.count("hello") >= 2, "a second probe")
            assert requests.count("psf") == 1
        assert total.result() == 6


def test_reads_and_writes_flow_while_the_merger_is_down(durable):
    with gradbus.connect(durable.endpoint, timeout=2) as ps:
        m = ps.create_matrix("w", 1, 4)
        durable.merger.kill()
        m.increment(0, 2)
        assert m.get(0).tolist() == [2] * 4
        with pytest.raises(gradbus.Timeout, match=f"the merger at {durable.endpoint}"):
            ps.status()


def test_a_timeout_names_the_shard_and_leaves_the_client_usable(durable):
    shard = durable.shards[1]
    with gradbus.connect(durable.endpoint, timeout=2) as ps:
        m = ps.create_matrix("w", 1, 2)
        m.set(0, 1)
        shard.kill()
        with pytest.raises(TimeoutError, match=f"shard 1 at {shard.endpoint}.*outcome is unknown"):
            m.increment(0, 1)
        wait_for(lambda: not ps.status()["ready"], "the merger to miss the shard")
        with pytest.raises(gradbus.Timeout, match="last refusal: shard 1 at .* is not answering"):
            m.psf("fill", 0, 9)
        shard.start()
        durable.wait_until_ready()
        m.increment(0, 1)
        m.psf("scale", 0, 10)
        assert m.get(0).tolist() == [30, 20]
        with Script(shard.endpoint) as script:
            assert script("status")["sessions"] == 1


@pytest.mark.parametrize("moves", [False, True])
def test_a_shard_that_comes_back_empty_is_reported(cluster, moves):
    shard = cluster.shards[0]
    with gradbus.connect(cluster.endpoint) as ps:
        m = ps.create_matrix("w", 1, 3)
        m.set(0, 1)
        shard.kill()
        shard.start(listen=free_endpoint() if moves else shard.endpoint)
        for call in m.get, lambda: m.increment(0, 1), lambda: m.psf("fill", 0, 1):
            with pytest.raises(gradbus.DataLost, match="shard 0"):
                call()


def test_an_expired_session_is_replaced(cluster):
    with gradbus.connect(cluster.endpoint) as ps:
        m = ps.create_matrix("w", 1, 3)
        m.set(0, 1)
        expire_latest_session(cluster.shards[0])
        expire_latest_session(cluster.merger)
        m.increment(0, 1)
        m.psf("scale", 0, 2)
        expire_latest_session(cluster.shards[1])
        assert m.get(0).tolist() == [4] * 3


def test_a_session_that_expires_with_a_reply_lost_is_an_error(new_cluster):
    cluster, armed = new_cluster(shards=1), []
    shard = cluster.shards[0]
    shard.flags["advertise"] = free_endpoint()

    def drops(is_reply):
        if is_reply and armed:
            expire_latest_session(armed.pop())
            return True

    with (
        proxy(shard.flags["advertise"], shard.endpoint, drops),
        gradbus.connect(cluster.start().endpoint) as ps,
    ):
        m = ps.create_matrix("w", 1, 1)
        m.increment(0, 1)
        armed.append(shard)
        with pytest.raises(gradbus.Error, match="has expired; the outcome is unknown"):
            m.increment(0, 1)
        assert m.get(0, 0) == 2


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
