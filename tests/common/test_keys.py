"""Encryption, who may do what, and what those who may not are told."""

import copy
import json
import os
import pickle
import shutil
import socket
import stat
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.reduction import ForkingPickler

import msgpack
import pytest
import zmq
from harness import (
    BIN,
    BUILD,
    PATIENCE,
    Cluster,
    Refused,
    Script,
    free_endpoint,
    keyed_socket,
    run_gradbus,
    wait_for,
)
from proxy import Proxy, address

import gradbus
from protocol import play

# All that a read-only key may ask of either service.
READS = {
    *("hello", "status", "shards", "events", "list", "lookup", "describe", "job"),
    *("get", "entries", "psf", "psf_read", "pull", "count_keys", "scan", "nearest"),
    *("removed_session", "get_defaults", "notes"),
    *("await_changes", "curves", "exchange"),  # the last only without pushes
}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    run_gradbus("keygen", folder / "ours")
    run_gradbus("keygen", folder / "ours", "reader", "--read-only")
    run_gradbus("keygen", folder / "ours", "unknown")
    (folder / "ours/unknown.pub").unlink()
    run_gradbus("keygen", folder / "theirs", "foreign")
    shutil.copy(folder / "theirs/foreign.key", folder / "ours")
    return folder / "ours"


@pytest.fixture(scope="module")
def locked(tmp_path_factory, keys):
    with Cluster(tmp_path_factory.mktemp("locked"), shards=3, durable=True, keys=keys) as cluster:
        yield cluster.start()


@pytest.fixture(scope="module")
def unlocked(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("unlocked"), shards=1) as cluster:
        yield cluster.start()


@pytest.fixture
def admin(locked):
    with gradbus.connect(locked.endpoint, key=locked.key) as client:
        yield client
        for name in client.objects():
            client.drop(name)


def subscribe(cluster, key):
    events = keyed_socket(zmq.SUB, key)
    events.reconnect_ivl = 10
    events.subscribe(b"")
    events.connect(cluster.merger.flags["publish"])
    return events


def hear(events, model, error):
    """Merges until the subscriber has had an event with this error."""

    def heard():
        model.merge(error, [])
        while events.poll(20):
            if msgpack.unpackb(events.recv_multipart()[1]).get("last_error") == error:
                return True
        return False

    wait_for(heard, "an event")


def test_keygen_makes_private_files_and_replaces_none(tmp_path):
    folder = tmp_path / "keys"
    made = json.loads(run_gradbus("keygen", folder, "--json", umask=0).stdout)["made"]
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.iterdir()]}
    assert modes == {"keys": 0o700, "cluster.key": 0o600, "admin.key": 0o600, "admin.pub": 0o644}
    before = {path: open(path).read() for path in made}  # noqa: SIM115
    assert [json.loads(text)["format_version"] for text in before.values()] == [1, 1, 1]
    for words, code, complaint in [
        ([], 1, "has a key named 'admin' already"),
        (["cluster"], 2, "services' own key"),
        (["../out"], 2, "is not a name"),
        (["nobody", "--revoke"], 1, "no key named 'nobody'"),
        (["--read-only"], 2, "needs a NAME"),
    ]:
        done = run_gradbus("keygen", folder, *words, check=False)
        assert (done.returncode, complaint in done.stderr) == (code, True), done.stderr
    assert {str(path): path.read_text() for path in folder.iterdir()} == before


def test_a_pickled_handle_names_its_key_file_and_holds_no_secret(locked, tmp_path, monkeypatch):
    path = tmp_path / "own.key"
    path.write_bytes(locked.key.read_bytes())
    secret = json.loads(path.read_text())["secret"].encode()
    with gradbus.connect(locked.endpoint, key=path) as client:
        saved, sent = pickle.dumps(client), ForkingPickler.dumps(client)
        copied = copy.deepcopy(client)
    assert secret not in saved

    def works(client):
        with client:
            return client.status()["ready"]

    assert works(pickle.loads(saved))
    path.unlink()
    assert works(pickle.loads(sent)) and works(copied)
    with pytest.raises(gradbus.Error, match="can't read the key file .*own.key"):
        works(pickle.loads(saved))
    monkeypatch.setenv("GRADBUS_KEY", str(locked.key))
    assert works(pickle.loads(saved))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"format": "gradbus.grant"}, "is not a .key file"),
        ({"format_version": 2}, "has format version 2, and this release reads 1"),
        ({"format_version": "1"}, "'format_version' is not a whole number"),
        ({"format_version": 1.0}, "'format_version' is not a whole number"),
        ({}, "is empty"),
        ({"secret": "short"}, "'secret' is not a key"),
        ({"secret": "#" * 40}, "'secret' is not a key"),
        ({"cluster": "é" * 20}, "'cluster' is not a key"),
        (None, "can't read the key file"),
    ],
)
def test_a_bad_key_file_is_named(locked, tmp_path, change, complaint):
    path = tmp_path / "bad.key"
    if change is not None:
        path.write_text(json.dumps(json.loads(locked.key.read_text()) | change) if change else "")
    said = run_gradbus("ls", "--merger", locked.endpoint, "--key", path, check=False).stderr
    assert complaint in said and str(path) in said
    with pytest.raises(gradbus.Error, match=complaint):
        gradbus.connect(locked.endpoint, key=path)


class Distant(Proxy):
    """As over a network, the client has spoken by the time that the service gets the connection.
    The service then hangs up before libzmq has learnt its mechanism."""

    def _serve(self, client):
        time.sleep(0.02)
        super()._serve(client)


@pytest.mark.parametrize("distant", [False, True])
@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        (None, "needs a key, and none was given"),
        ("unknown", "does not accept this key"),
        ("foreign", "key is for another cluster"),
        ("admin", "runs without keys"),
    ],
)
def test_clients_say_what_is_wrong_with_their_key(
    locked, unlocked, keys, name, complaint, distant, request
):
    """Each would otherwise outlast the test's own time limit."""
    endpoint = (unlocked if name == "admin" else locked).endpoint
    if distant:
        proxy = Distant(endpoint, seed=0)
        request.addfinalizer(proxy.close)
        endpoint = proxy.endpoint
    key = str(keys / f"{name}.key") if name else ""
    with pytest.raises(gradbus.PermissionDenied, match=complaint):
        gradbus.connect(endpoint, timeout=3600, key=key)
    command = [BUILD / "tests/support/c_client", endpoint, "keys", "3600", key]
    said = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stderr
    assert said.startswith("permission_denied") and complaint in said
    for words in ["ls"], ["call", '{"op": "hello"}']:
        flags = ["--merger", endpoint, "--timeout=3600"]
        done = run_gradbus(*words, *flags, check=False, env=os.environ | {"GRADBUS_KEY": key})
        assert done.returncode == 1 and complaint in done.stderr


def test_services_say_what_is_wrong_with_their_key(locked, keys, new_cluster):
    strangers = new_cluster(shards=1, workers=1)
    shard = strangers.shards[0].start(merger=locked.endpoint)
    worker = strangers.workers[0].start(merger=locked.endpoint, key=keys / "unknown.key")
    wait_for(lambda: "needs a key" in shard.log, "the shard's complaint")
    wait_for(lambda: "does not accept this key" in worker.log, "the worker's complaint")
    assert locked.call("status")["workers"] == []


def test_a_port_that_only_hangs_up_is_not_taken_for_a_wrong_key(locked):
    """Docker's forwarded ports do so while their container restarts."""
    endpoint = free_endpoint()

    def hang_up(listener):
        with suppress(OSError):
            while True:
                listener.accept()[0].close()

    with socket.create_server(address(endpoint)) as listener:
        threading.Thread(target=hang_up, args=[listener], daemon=True).start()
        with pytest.raises(gradbus.Timeout):
            gradbus.connect(endpoint, timeout=0.5, key=locked.key)
        flags = ["--merger", endpoint, "--key", locked.key, "--timeout=0.5"]
        assert "gave up" in run_gradbus("ls", *flags, check=False).stderr
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("name", [None, "unknown", "foreign"])
def test_strangers_get_nothing_from_any_socket(locked, keys, admin, name):
    key = name and keys / f"{name}.key"
    matrix, model = admin.create_matrix("w", rows=1, cols=3), admin.create_model("m", [])
    target = {"object": admin.objects()["w"]["object"], "rows": [0], "count": 1}
    with ExitStack() as stack:
        sockets = [stack.enter_context(subscribe(locked, key))]
        for start, service in zip([0, 0, 1, 2], locked.services, strict=True):
            script = stack.enter_context(Script(service.endpoint, key))
            script.socket.sndtimeo = 0
            with suppress(zmq.Again):  # it has been turned away already
                script.send("set", **target, start=start, values=[1])
                script.send("get", **target, start=start)
            sockets.append(script.socket)
        # Those who come later with a good key are served meanwhile.
        for service in locked.services:
            with pytest.raises(gradbus.PermissionDenied):
                gradbus.connect(service.endpoint, key=key or "")
        hear(stack.enter_context(subscribe(locked, keys / "reader.key")), model, 1)
        assert not any(each.poll(0) for each in sockets)
    assert matrix.get(0).tolist() == [0, 0, 0]


def test_a_read_only_key_changes_nothing_by_any_request(locked, keys, monkeypatch):
    """Every request of the protocol's scripts is first sent with that key."""
    allowed, denied = set(), set()
    exchange = play.Peer.exchange

    def state(call):
        status = call("status")
        status["storage"] = status["storage"]["journal_bytes"]
        return status, call("events", since=2**63) if "publish" in status else None

    def try_first(peer, frames):
        with suppress(Exception):
            op = None
            op = str(msgpack.unpackb(frames[0])["op"])
        if op != "hello":
            reader = readers[peer.endpoint]
            # The script's own earlier changes may still be on their way to a shard.
            wait_for(lambda: not readers[locked.endpoint]("status")["pending"], "a quiet moment")
            # A lease or the like may run out meanwhile, but a change would be journaled each time.
            for _ in range(3):
                before = state(reader)
                code = reader.exchange(*frames).get("error", {}).get("code")
                {None: allowed, "permission_denied": denied}.get(code, set()).add(op)
                if (after := state(reader)) == before:
                    break
            assert after == before, op
        return exchange(peer, frames)

    monkeypatch.setenv("GRADBUS_KEY", str(locked.key))
    monkeypatch.setattr(play.Peer, "exchange", try_first)
    with ExitStack() as stack:
        readers = {
            each.endpoint: stack.enter_context(Script(each.endpoint, keys / "reader.key"))
            for each in locked.services
        }
        for path in play.SCRIPTS:
            play.play(path.read_text(), locked.endpoint, path.name)
    assert allowed == READS - {"hello"}
    assert denied >= {"set", "psf", "open_session", "close_session", "get", "close_view"}
    assert denied >= {"read_view", "worker_heartbeat", "shard_heartbeat"}


def test_a_read_only_client_reads_and_follows_events(locked, keys, admin):
    admin.create_matrix("w", rows=1, cols=3).set(0, [1, 2, 3])
    with gradbus.connect(locked.endpoint, key=keys / "reader.key") as reader:
        matrix, events = reader.matrix("w"), reader.events()
        for change in lambda: matrix.set(0, 0), lambda: matrix.psf("fill", 0, 0):
            with pytest.raises(gradbus.PermissionDenied, match=r"read-only.*\)$"):
                change()
        assert (matrix.get(0).tolist(), matrix.psf("sum", 0)) == ([1, 2, 3], 6)
        admin.create_model("m", [])
        assert next(events)["name"] == "m"
        events.close()
    flags = ["--merger", locked.endpoint, "--key", keys / "reader.key"]
    assert float(run_gradbus("psf", "w", "sum", 0, *flags).stdout) == 6
    assert "read-only" in run_gradbus("drop", "w", *flags, check=False).stderr


def test_a_key_is_added_and_revoked_while_the_cluster_runs(locked, keys, admin, tmp_path):
    model = admin.create_model("m", [])
    run_gradbus("keygen", keys, "guest")
    key = shutil.copy(keys / "guest.key", tmp_path)
    with (
        Script(locked.endpoint, key) as guest,
        subscribe(locked, key) as revoked,
        subscribe(locked, locked.key) as kept,
    ):
        guest("create_model", name="guest's")
        hear(revoked, model, 1)
        hear(kept, model, 1)
        cut = revoked.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        run_gradbus("keygen", keys, "guest", "--revoke")
        assert cut.poll(PATIENCE * 1000)
        revoked.disable_monitor()
        cut.close()
        with pytest.raises(Refused, match="permission_denied: this key was revoked"):
            guest("list")
        hear(kept, model, 2)
        while revoked.poll(0):
            assert msgpack.unpackb(revoked.recv_multipart()[1]).get("last_error") != 2


@contextmanager
def wiretap(target):
    """Forwards one connection, and keeps what passes in both directions."""
    endpoint, seen = free_endpoint(), bytearray()

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                seen.extend(data)
                sink.sendall(data)

    def serve():
        client = stack.enter_context(listener.accept()[0])
        threading.Thread(target=copy, args=[server, client], daemon=True).start()
        copy(client, server)

    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(address(endpoint)))
        server = stack.enter_context(socket.create_connection(address(target)))
        threading.Thread(target=serve, daemon=True).start()
        yield endpoint, seen
        server.shutdown(socket.SHUT_RDWR)


def test_nothing_crosses_the_network_in_the_clear(locked, unlocked):
    for cluster in locked, unlocked:
        with wiretap(cluster.endpoint) as (endpoint, seen), Script(endpoint, cluster.key) as call:
            with pytest.raises(Refused, match="a secret name"):
                call("lookup", name="a secret name")
            assert seen.count(b"a secret name") == (2 if cluster is unlocked else 0)


def test_a_local_cluster_has_its_own_keys_or_none(keys, monkeypatch):
    monkeypatch.setenv("GRADBUS_KEY", str(keys / "foreign.key"))
    monkeypatch.setenv("GRADBUS_KEYS", str(keys.parent / "theirs"))
    with gradbus.local(1, keys=keys) as own:
        own.create_matrix("w", rows=1, cols=1).set(0, [7])
        with gradbus.connect(own.endpoint, key=keys / "reader.key") as reader:
            assert reader.matrix("w").get(0) == [7]
        with pytest.raises(gradbus.PermissionDenied, match="another cluster"):
            gradbus.connect(own.endpoint)
    with gradbus.local(1) as own, gradbus.connect(own.endpoint, key="") as other:
        assert other.objects() == {}


def test_up_and_train_with_keys(keys, tmp_path):
    endpoint, text = free_endpoint(), tmp_path / "text"
    text.write_text("one two three four five\n" * 50)
    train = ["train", "word2vec", text, "--dim=8", "--epochs=1", "--key", keys / "admin.key"]
    run_gradbus("up", "--listen", endpoint, "--keys", keys, "--shards=1", "--workers=1")
    try:
        assert "needs a key" in run_gradbus("ls", "--merger", endpoint, check=False).stderr
        run_gradbus(*train, "--merger", endpoint, "-o", tmp_path / "remote.txt")
        with Script(endpoint, keys / "reader.key") as call:
            assert call("list")["objects"] == []
    finally:
        run_gradbus("down", "--merger", endpoint)
    run_gradbus(*train, "--shards=1", "--workers=1", "-o", tmp_path / "local.txt")
    for name in "remote.txt", "local.txt":
        assert (tmp_path / name).read_text().startswith("5 8\n")


def test_listening_beyond_loopback_needs_keys_or_a_flag(keys, tmp_path):
    """Nothing can listen on this address, so no test opens a port beyond loopback."""
    beyond, http = "tcp://[:]:1", "--http=[:]:1"

    def complaint(*words):
        done = subprocess.run([BIN / words[0], *words[1:]], capture_output=True, text=True)
        return done.returncode, "--insecure" in done.stderr, "can't listen" in done.stderr

    for words in [
        ("gradbus-merger", "--shards=1", f"--listen={beyond}"),
        ("gradbus-merger", "--shards=1", f"--listen={free_endpoint()}", f"--publish={beyond}"),
        ("gradbus-shard", "--id=0", f"--merger={free_endpoint()}", f"--listen={beyond}"),
        ("gradbus", "up", f"--listen={beyond}"),
        ("gradbus-merger", "--shards=1", f"--listen={free_endpoint()}", http),
        ("gradbus-shard", "--id=0", f"--merger={free_endpoint()}", http),
        ("gradbus", "up", f"--listen={free_endpoint()}", http),
    ]:
        assert complaint(*words) == (2, True, False)
        for remedy in "--insecure", f"--keys={keys}":
            assert complaint(*words, remedy) == (1, False, True)

    worker = ("gradbus-worker", f"--merger={free_endpoint()}", http)
    text = tmp_path / "text.txt"
    text.write_text("one two three four five\n" * 50)
    train = ("gradbus", "train", "word2vec", text, "-o", tmp_path / "vectors.bin", http)
    key = f"--key={keys}/admin.key"
    # The cluster that `train` starts has no keys, whichever the command was given.
    for words in worker, train, (*train, key):
        assert complaint(*words) == (2, True, False)
    for words in (*worker, key), (*worker, "--insecure"), (*train, "--insecure"):
        assert complaint(*words) == (1, False, True)
