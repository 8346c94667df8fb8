"""Lists of endpoints. Stand-ins in front of one real merger play its copies, so that a test decides
which of them leads, and which is silent."""

import json
import threading
from contextlib import ExitStack, closing

import clients
import msgpack
import pytest
import zmq
from harness import free_endpoint, refusal, run_gradbus, wait_for

import gradbus

both_clients = pytest.mark.parametrize("kind", [clients.C, clients.Python])


class Copy:
    """As "primary" it forwards to `target`, as "standby" it refuses, and as "busy" it reads
    nothing. When "cut off" from its followers, it answers only `hello`."""

    def __init__(self, target, role):
        self.endpoint, self.role, self.seen = free_endpoint(), role, []
        self._front = zmq.Context.instance().socket(zmq.ROUTER)
        self._front.linger = 0
        self._front.bind(self.endpoint)
        self._target, self._backs = target, {}
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def close(self):
        self.role = None
        self._thread.join()

    def _run(self):
        while self.role:
            watched = [*self._backs.values(), *[self._front] * (self.role != "busy")]
            ready = zmq.select(watched, [], [self._front], 0.01)[0]
            for caller, back in self._backs.items():
                if back in ready:
                    self._front.send_multipart([caller, *back.recv_multipart()])
            if self._front in ready and self.role in ("primary", "standby", "cut off"):
                self._serve(*self._front.recv_multipart())
        for each in self._front, *self._backs.values():
            each.close(0)

    def _serve(self, caller, *frames):
        request = msgpack.unpackb(frames[0])
        self.seen.append(request["op"])
        if self.role == "cut off":
            reply = {"id": request.get("id", 0), "lease_lapsed": True}
            if request["op"] == "hello":
                self._front.send_multipart([caller, msgpack.packb(reply)])
            return
        if self.role == "standby":
            reply = {"id": request.get("id", 0), "standby": True}
            if request["op"] != "hello":
                reply["error"] = {"code": "unavailable", "message": "a standby", "retry": True}
            self._front.send_multipart([caller, msgpack.packb(reply)])
            return
        if caller not in self._backs:
            self._backs[caller] = zmq.Context.instance().socket(zmq.DEALER)
            self._backs[caller].connect(self._target)
        self._backs[caller].send_multipart(frames)


@pytest.fixture
def copies(cluster):
    """A standby and a primary, and a list that also has an endpoint where nothing listens."""
    with gradbus.connect(cluster.endpoint) as ps:
        ps.create_matrix("a", rows=1, cols=3)
    with ExitStack() as stack:
        made = [stack.enter_context(closing(Copy(cluster.endpoint, "standby"))) for _ in range(2)]
        made[1].role = "primary"
        yield *made, f"{free_endpoint()}, {made[0].endpoint},{made[1].endpoint} ,"


@both_clients
@pytest.mark.parametrize("fate", ["standby", "busy", "cut off", None])
def test_a_client_follows_the_primary(cluster, copies, kind, fate):
    successor, first, endpoints = copies
    with closing(kind(endpoints, 30)) as client:
        client.rename("a", "b")
        assert "rename" in first.seen
        first.role, successor.role = fate, "primary"
        client.rename("b", "c")
    assert "rename" in successor.seen
    assert cluster.names() == ["c"]


@both_clients
def test_a_busy_primary_is_not_left(cluster, copies, kind):
    standby, primary, endpoints = copies
    with closing(kind(endpoints, 30)) as client:
        primary.role = "busy"
        call = threading.Thread(target=client.rename, args=["a", "b"])
        standby.seen.clear()
        call.start()
        wait_for(lambda: len(standby.seen) > 3, "the client to ask the other copy")
        primary.role = "primary"
        call.join()
    assert set(standby.seen) == {"hello"}
    assert cluster.names() == ["b"]


def test_commands_shards_and_workers_take_a_list(new_cluster, monkeypatch):
    cluster = new_cluster(shards=1, workers=1)
    endpoints = f"{free_endpoint()}, {cluster.endpoint}"
    monkeypatch.setenv("GRADBUS_MERGER", endpoints)
    cluster.shards[0].flags["merger"], cluster.workers[0].flags["merger"] = endpoints, None
    cluster.start()
    joined = f"joined the merger at {cluster.endpoint}"
    wait_for(lambda: joined in cluster.workers[0].log, "the worker to join")
    with gradbus.connect() as ps:
        ps.create_matrix("a", rows=1, cols=3)
    listed = json.loads(run_gradbus("call", '{"op": "list"}').stdout)
    assert [each["name"] for each in listed["objects"]] == ["a"]


def test_a_timeout_says_what_each_copy_did(copies):
    standby, other, endpoints = copies
    other.role = "busy"
    expected = f"{standby.endpoint} is not the primary"
    said = refusal("status", "--merger", endpoints, "--timeout=1")
    assert expected in said and "name all the merger's copies" in said
    with pytest.raises(gradbus.Timeout, match=expected):
        gradbus.connect(endpoints, timeout=1)


def test_a_wrong_key_is_reported_while_a_copy_is_down(cluster, tmp_path):
    run_gradbus("keygen", tmp_path / "keys")
    key, endpoints = tmp_path / "keys/admin.key", f"{free_endpoint()},{cluster.endpoint}"
    assert "runs without keys" in refusal("status", "--merger", endpoints, "--key", key)
    with pytest.raises(gradbus.PermissionDenied, match="runs without keys"):
        gradbus.connect(endpoints, key=key)


@pytest.mark.parametrize(
    ("endpoints", "named"),
    [("tcp://127.0.0.1:1, b:7700", "'b:7700'"), (",", "','"), ("tcp://a,tcp://b:1", "'tcp://a'")],
)
def test_a_bad_endpoint_in_a_list_is_named(endpoints, named):
    assert f"{named} is not an endpoint" in refusal("status", "--merger", endpoints, code=2)
    with pytest.raises(gradbus.InvalidArgument, match=f"{named} is not an endpoint"):
        gradbus.connect(endpoints)


def test_a_path_may_have_a_comma(new_cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    merger = new_cluster(shards=1).merger.start(listen=f"ipc://{folder}/a,b")
    for endpoints in merger.endpoint, f"ipc://{folder}/c,d, {merger.endpoint},{free_endpoint()}":
        hello = run_gradbus("call", '{"op": "hello"}', "--merger", endpoints).stdout
        assert json.loads(hello)["role"] == "merger"
        gradbus.connect(endpoints).close()
