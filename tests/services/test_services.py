"""Merger and shards as processes: starting, finding each other, stopping and coming back."""

import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import time

import msgpack
import pytest
import zmq
from harness import BIN, PATIENCE, Refused, Script, Service, free_endpoint, wait_for
from losses import states


def fill(cluster, name="w"):
    matrix = cluster.call("create_matrix", name=name, rows=1, cols=4, dtype="int64")
    cluster.call("set", name=name, rows=[0], values=[1, 2, 3, 4])
    return matrix["object"]


def row(cluster, name="w"):
    return cluster.call("get", name=name, rows=[0])["values"]


def twin(service, **flags):
    """Another process with the same flags but for these."""
    log_path = service.log_path.with_name("twin.log")
    return Service(service.program, log_path, **service.flags | flags)


def last_words(service):
    """Runs a service that must fail, and returns the one line that it says beyond its address."""
    assert service.start().wait() == 1
    (line,) = [line for line in service.log.splitlines() if "listening on" not in line]
    return line


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_services_start_in_any_order(new_cluster, order):
    cluster = new_cluster()
    for index in order:
        service = cluster.services[index].start()
        wait_for(lambda service=service: "listening on" in service.log, "it to listen")
    cluster.wait_until_ready()
    fill(cluster)
    assert row(cluster) == [1, 2, 3, 4]


def test_a_shard_names_an_absent_merger_once_and_waits_for_it(new_cluster):
    cluster = new_cluster(shards=1)
    shard = cluster.shards[0].start()
    wait_for(lambda: "waiting" in shard.log, "the warning")
    cluster.merger.start()
    cluster.wait_until_ready()
    (line,) = [line for line in shard.log.splitlines() if "waiting" in line]
    assert line.endswith(f"waiting for the merger at {cluster.endpoint}")


@pytest.mark.parametrize("scheme", ["tcp", "ipc"])
@pytest.mark.parametrize("index", [0, 1], ids=["merger", "shard"])
def test_a_busy_address_is_named_and_a_quick_restart_binds(new_cluster, scheme, index):
    cluster = new_cluster(shards=1, durable=True)
    service = cluster.services[index]
    if scheme == "ipc":
        service.flags["listen"] = f"ipc://{cluster.folder}/socket"
        cluster.endpoint = cluster.shards[0].flags["merger"] = cluster.merger.endpoint
    fill(cluster.start())
    line = last_words(twin(service, data_dir=None))
    assert line.endswith(f"can't listen on {service.endpoint}: Address already in use")
    assert row(cluster) == [1, 2, 3, 4]
    service.kill()
    service.start()
    cluster.wait_until_ready()
    assert row(cluster) == [1, 2, 3, 4]


def test_a_busy_publish_port_is_named(new_cluster):
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = f"tcp://127.0.0.1:{other.getsockname()[1]}"
        assert f"can't listen on {taken}" in last_words(twin(new_cluster().merger, publish=taken))


def test_a_file_is_not_replaced_by_a_socket(new_cluster):
    cluster = new_cluster()
    notes = cluster.folder / "notes"
    notes.write_text("precious")
    assert f"ipc://{notes}: it is a file" in last_words(
        twin(cluster.merger, listen=f"ipc://{notes}")
    )
    assert notes.read_text() == "precious"


def test_host_names_work(new_cluster):
    cluster = new_cluster()
    for service in cluster.services:
        for flag in {"listen", "merger", "publish"} & set(service.flags):
            service.flags[flag] = service.flags[flag].replace("127.0.0.1", "localhost")
    fill(cluster.start())
    assert row(cluster) == [1, 2, 3, 4]
    status = cluster.call("status")
    assert status["publish"].startswith("tcp://localhost:")
    assert [each["endpoint"] for each in status["shards"]] == [s.endpoint for s in cluster.shards]


def test_the_merger_uses_the_advertised_address_and_follows_a_move(new_cluster):
    cluster = new_cluster(shards=1, durable=True)
    shard = cluster.shards[0]
    alias = cluster.folder / "alias"
    shard.flags.update(listen=f"ipc://{cluster.folder}/socket", advertise=f"ipc://{alias}")
    cluster.start()
    assert cluster.call("shards")["shards"][0]["endpoint"] == f"ipc://{alias}"
    with Script(cluster.endpoint) as call:
        call.send("create_matrix", name="w", rows=1, cols=1)
        assert call("status")["pending"][0]["waiting_for"] == [0]
        alias.symlink_to("socket")
        assert call.receive()["name"] == "w"
        shard.kill()
        call.send("increment", name="w", rows=[0], values=[1])
        shard.start(listen=free_endpoint("127.0.0.2"), advertise=None)
        assert call.receive() == {}
    assert row(cluster) == [1]


def test_a_second_shard_with_the_same_id_is_refused(new_cluster):
    cluster = new_cluster().start()
    fill(cluster)
    line = last_words(twin(cluster.shards[1], listen=free_endpoint()))
    assert f"shard 1 is already running at {cluster.shards[1].endpoint}" in line
    assert row(cluster) == [1, 2, 3, 4]


def test_a_shard_that_moves_while_the_merger_is_held_up_is_no_duplicate(new_cluster):
    cluster = new_cluster(shards=1, durable=True).start()
    fill(cluster)
    shard = cluster.shards[0]
    shard.kill()
    shard.start(listen=free_endpoint())
    with Script(shard.endpoint) as script:
        for _ in range(20):  # in which time it has asked to register
            script("hello"), cluster.call("hello")
    cluster.merger.process.send_signal(signal.SIGSTOP)
    wait_for(lambda: "waiting for the merger" in shard.log, "the shard to miss it")
    cluster.merger.process.send_signal(signal.SIGCONT)
    wait_for(lambda: shard.log.count("joined the") == 2 or shard.process.poll(), "its verdict")
    assert row(cluster) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "change",
    [
        {"op": "increment", "name": "w", "rows": [0], "values": [1, 1, 1, 1]},
        {"op": "push", "name": "t", "keys": [1], "gradients": [1]},
        {"op": "psf", "name": "w", "function": "fill", "args": [0, 1]},
    ],
)
def test_a_change_through_the_merger_closes_abandoned_sessions(new_cluster, change):
    cluster = new_cluster(shards=1).start()
    fill(cluster)
    cluster.call("create_table", name="t", dim=1)
    with Script(cluster.shards[0].endpoint) as shard:
        session = shard("open_session")["session"]
        cluster.call(**change, abandoned=[{"shard": 0, "session": session}])
        with pytest.raises(Refused, match="session_expired"):
            shard("sync", session=session)


def test_req_sockets_get_replies_and_errors(cluster):
    def exchange(frame):
        req.send(frame)
        return msgpack.unpackb(req.recv())

    fill(cluster)
    with zmq.Context.instance().socket(zmq.REQ) as req:
        req.rcvtimeo = PATIENCE * 1000
        req.connect(cluster.endpoint)
        assert exchange(b"")["error"]["code"] == "malformed"
        get = {"v": 1, "op": "get", "name": "w", "rows": [0], "plain": True}
        assert exchange(msgpack.packb(get)) == {"values": [1, 2, 3, 4]}


def test_every_flag_is_an_environment_variable(new_cluster):
    budgets = {"replay_budget": 7, "journal_budget": 2**20}
    cluster = new_cluster(shards=1, durable=True, sync="always", quiet="1", **budgets)
    merger, shard = cluster.services
    advertised = shard.flags["advertise"] = shard.endpoint.replace("127.0.0.1", "localhost")
    publish = merger.flags["publish"]
    for service in cluster.services:
        service.env = {f"GRADBUS_{flag.upper()}": str(v) for flag, v in service.flags.items()}
        service.flags = {}
    status = cluster.start().call("status")
    assert (status["publish"], status["shards"][0]["endpoint"]) == (publish, advertised)
    assert budgets.items() <= status["storage"].items()
    fill(cluster)
    assert any((cluster.folder / "merger").iterdir()) and any(
        (cluster.folder / "shard-0").iterdir()
    )
    assert merger.log == shard.log == ""
    extended = twin(shard)
    extended.env = shard.env | {"GRADBUS_PLUGIN": str(cluster.folder / "absent.so")}
    assert "absent.so" in last_words(extended)


def test_a_flag_wins_over_its_variable(new_cluster):
    cluster = new_cluster(shards=1)
    for service in cluster.services:
        service.env = {f"GRADBUS_{flag}": "nonsense" for flag in ("LISTEN", "MERGER", "ID")}
    cluster.merger.env["GRADBUS_SHARDS"] = "7"
    assert states(cluster.start()) == ["up"]


@pytest.mark.parametrize(
    ("words", "variables", "complaint"),
    [
        ("gradbus-merger", {}, "--shards is required"),
        ("gradbus-merger --shards 0", {}, "--shards: 0 is not"),
        ("gradbus-merger", {"GRADBUS_SHARDS": "two"}, "GRADBUS_SHARDS: 'two'"),
        ("gradbus-merger --shards 1", {"GRADBUS_SYNC": "always"}, "needs --data-dir"),
        ("gradbus-shard --id 256", {}, "over the limit of 255"),
        ("gradbus-shard --id 0", {"GRADBUS_SYNC": "often"}, "never or always"),
        ("gradbus-shard --id 0 --merger localhost:1", {}, "'localhost:1' is not an endpoint"),
        ("gradbus-shard --id 0 --advertise tcp://*:1", {}, "name one host"),
        ("gradbus-shard --id 0 --advertise-loopback 7710", {}, "'7710' is not an endpoint"),
        ("gradbus-merger --shards 1 --advertise-publish tcp://*:1", {}, "name one host"),
    ],
)
def test_wrong_usage_gets_one_line_and_exit_code_2(words, variables, complaint):
    program, *arguments = words.split()
    done = subprocess.run(
        [BIN / program, *arguments],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert done.returncode == 2
    assert re.fullmatch(f"{program}: .*{re.escape(complaint)}.*\n", done.stderr)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_exits_0(new_cluster, number):
    cluster = new_cluster(durable=True).start()
    fill(cluster)
    for service in cluster.services:
        service.process.send_signal(number)
        assert service.wait() == 0
    assert cluster.start().call("status")["storage"]["replayed_records"] == 0
    assert row(cluster) == [1, 2, 3, 4]


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_command_under_way_is_applied_once_across_restarts(new_cluster, end):
    cluster = new_cluster(durable=True).start()
    fill(cluster)
    session = cluster.call("open_session")["session"]
    change = {"name": "w", "function": "scale", "args": [0, 10], "session": session, "seq": 1}
    cluster.shards[1].kill()
    with Script(cluster.endpoint) as call:
        call.send("psf", **change)
        wait_for(lambda: call("status")["pending"][0]["waiting_for"] == [1], "shard 0 to answer")
    assert not getattr(cluster.merger, end)()
    cluster.merger.start()
    with pytest.raises(Refused, match="unavailable: shard"):
        cluster.call("psf", **change)
    cluster.shards[1].start()
    cluster.wait_until_ready()
    cluster.call("psf", **change)
    assert row(cluster) == [10, 20, 30, 40]


def test_a_full_disk_refuses_a_change_without_using_its_number(new_cluster):
    cluster = new_cluster(shards=1, durable=True).start()
    cells = {"object": fill(cluster), "rows": [0]}
    shard = cluster.shards[0]
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Script(shard.endpoint) as call:
        change = cells | {"values": [1] * 4, "session": call("open_session")["session"], "seq": 1}
        resource.prlimit(shard.process.pid, resource.RLIMIT_FSIZE, (1, most))
        with pytest.raises(Refused, match="disk_full") as refusal:
            call("increment", **change)
        assert refusal.value.retry and call("get", **cells)["values"] == [1, 2, 3, 4]
        resource.prlimit(shard.process.pid, resource.RLIMIT_FSIZE, (most, most))
        call("increment", **change)
    assert row(cluster) == [2, 3, 4, 5]


@pytest.mark.parametrize("fault", ["came back without its data", "has lost changes"])
def test_a_shard_that_lost_data_is_reported_and_can_be_readmitted(new_cluster, fault):
    cluster = new_cluster(durable=True).start()
    shard, old = cluster.shards[1], cluster.folder / "old"
    old.mkdir()
    if fault == "has lost changes":
        assert shard.stop() == 0
        shutil.copytree(shard.flags["data_dir"], old, dirs_exist_ok=True)
        shard.start()
    lost = fill(cluster)
    assert cluster.call("create_matrix", name="spare", rows=1, cols=1)["map"]["shards"] == [1]
    assert cluster.call("create_matrix", name="kept", rows=1, cols=1)["map"]["shards"] == [0]
    shard.kill()
    shard.start(data_dir=old)
    wait_for(lambda: states(cluster) == ["up", "lost"] and fault in shard.log, "the report")
    with pytest.raises(Refused, match=f"data_lost: shard 1 {fault}.*gradbus readmit 1"):
        row(cluster)
    with Script(shard.endpoint) as call, pytest.raises(Refused, match="data_lost"):
        call("get", object=lost, rows=[0], cols=[3])
    assert row(cluster, "kept") == [0]

    cluster.call("readmit", shard=1)
    cluster.wait_until_ready()
    assert cluster.names() == ["kept"]
    fill(cluster)
    cluster.merger.kill()
    cluster.merger.start()
    cluster.wait_until_ready()
    assert row(cluster) == [1, 2, 3, 4]


def test_the_merger_of_another_cluster_is_reported_and_erases_nothing_until_told(new_cluster):
    other = new_cluster(shards=1, durable=True).start()
    other.call("create_model", name="theirs", weights=[[0.0]])
    other.stop()
    cluster = new_cluster(shards=1, durable=True).start()
    merger, shard = cluster.services
    old = fill(cluster)
    identity = cluster.call("hello")["cluster"]

    def return_with(data_dir, state):
        merger.kill()
        merger.start(data_dir=data_dir)
        wait_for(lambda: states(cluster) == [state], f"the shard to be {state}")

    return_with(other.folder / "merger", "foreign")
    assert "the merger has lost its own" in merger.log
    with pytest.raises(Refused, match="wrong_cluster"):
        cluster.call("list", cluster=identity)
    return_with(cluster.folder / "merger", "up")
    assert row(cluster) == [1, 2, 3, 4]

    return_with(other.folder / "merger", "foreign")
    cluster.call("readmit", shard=0)
    cluster.wait_until_ready()
    new = fill(cluster)
    with Script(shard.endpoint) as call:
        assert [held["object"] for held in call("status")["slices"]] == [new] != [old]


def test_an_empty_shard_rejoins_by_itself_if_nothing_was_lost(new_cluster):
    cluster = new_cluster().start()
    fill(cluster)
    cluster.call("drop", name="w")
    shard = cluster.shards[0]
    shard.kill()
    shard.start()
    wait_for(lambda: shard.log.count("joined") == 2, "it to join again")
    fill(cluster)
    assert row(cluster) == [1, 2, 3, 4]


def test_a_registration_whose_reply_was_lost_is_accepted_again(new_cluster):
    cluster = new_cluster(shards=1)
    cluster.merger.start()
    stranger = {"shard": 0, "boot": 2, "incarnation": 2, "member_of": 2, "last_command": 0}
    stranger |= {"endpoint": free_endpoint(), "functions": [], "objects": [7]}
    with pytest.raises(Refused, match="wrong_cluster"):
        cluster.call("register_shard", **stranger)
    cluster.call("readmit", shard=0)
    assert cluster.call("register_shard", **stranger) == cluster.call("register_shard", **stranger)
    assert len(cluster.call("status")["pending"]) == 1


def test_a_request_is_sent_again_only_if_the_peer_does_not_have_it(new_cluster):
    def receive():
        route, frame = merger.recv_multipart()
        return route, msgpack.unpackb(frame)

    def answer_probes(waiting, count):
        """Returns the first request that is no probe, if one comes before `count` of them."""
        for _ in range(count):
            route, request = receive()
            if request["op"] != "hello":
                return request
            merger.send_multipart([route, msgpack.packb({"id": request["id"], "waiting": waiting})])
        return None

    shard = new_cluster(shards=1).shards[0]
    with zmq.Context.instance().socket(zmq.ROUTER) as merger:
        merger.rcvtimeo, merger.linger = PATIENCE * 1000, 0
        port = merger.bind_to_random_port("tcp://127.0.0.1")
        shard.start(merger=f"tcp://127.0.0.1:{port}")
        _, first = receive()
        assert answer_probes([first["id"]], count=2) is None
        assert answer_probes([], count=20)["op"] == first["op"] == "register_shard"


@pytest.mark.heavy
def test_a_merger_that_was_held_up_does_not_take_the_shards_for_away(new_cluster):
    cluster = new_cluster(shards=1).start()
    for service in cluster.services:
        service.process.send_signal(signal.SIGSTOP)
    time.sleep(3.2)  # The pause is the input: it must exceed what a shard is allowed.
    cluster.merger.process.send_signal(signal.SIGCONT)
    assert states(cluster) == ["up"]
