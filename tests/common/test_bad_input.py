"""Requests that are damaged, oversized or costly get an error, and the services carry on."""

import random
import signal
import struct

import msgpack
import pytest
import zmq
from capped import peak_memory
from harness import Refused, Script, wait_for
from mutants import mutant


def header(op, **fields):
    return msgpack.packb({"v": 1, "op": op, **fields})


def raw(dtype, frame=1, **extra):
    return {"dtype": dtype, "frame": frame, **extra}


def assert_refused(reply, code, words):
    assert reply["error"]["code"] == code and words in reply["error"]["message"], reply


def assert_commands_still_flow(cluster):
    cluster.call("create_matrix", name="after", rows=1, cols=len(cluster.shards))
    cluster.call("psf", name="after", function="fill", args=[0, 1])
    assert cluster.call("psf", name="after", function="sum", args=[0]) == {
        "result": len(cluster.shards)
    }


def requests_for_both(matrix):
    cells = {**matrix, "rows": [1], "cols": [0, 0, 0, 0]}
    return [
        *({"op": op, **cells, "values": raw("int64")} for op in ("set", "increment", "max_a")),
        {"op": "min_a", **matrix, "rows": [0], "start": 0, "count": 1, "values": [-3]},
        {"op": "get", **cells},
        {"op": "entries", **matrix, "row": 0, "limit": 2, "cursor": None},
        {"op": "set", **cells, "values": [1] * 4, "session": 5, "seq": 1, "acked": 0, "id": 3},
    ]


def requests_for_merger(model):
    job = {"kind": "k", "tasks": 3, "model": model, "owns": [], "settings": {"a": [1]}}
    shard = {"shard": 0, "boot": 2, "last_command": 0}
    return [
        *requests_for_both({"name": "w"}),
        *requests_for_both({"name": "s"}),
        {"op": "psf", "name": "w", "function": "axpy", "args": [0, 1, 2], "seed": 1},
        {"op": "psf", "name": "s", "function": "topk", "args": [0, 2]},
        {"op": "psf", "name": "s", "function": "map", "args": [0, 1, "abs"]},
        {"op": "merge", "name": "m", "error": 1, "updates": [raw("int64")], "metrics": {"a": 1}},
        {"op": "create_matrix", "name": "t", "rows": 1, "sparse": True, "row_names": raw("uint8")},
        {"op": "create_model", "name": "t", "weights": [[1]], "window": 2, "exist_ok": True},
        {"op": "rename", "name": "t", "to": "u", "replace": False},
        {"op": "drop", "name": "u"},
        {"op": "lookup", "name": "m", "contents": True},
        {"op": "submit_job", **job},
        {"op": "lease", "worker": "a", "finished": {"job": 1, "task": 0}},
        {"op": "fail_job", "job": 1, "reason": "why"},
        {"op": "events", "since": 3},
        {"op": "shard_heartbeat", **shard},
        {"op": "register_shard", **shard, "incarnation": 2, "objects": [1], "functions": [{}]},
    ]


def contents(call):
    objects = call("list")["objects"]
    cells = [call("get", name=name, rows=[0, 1], cols=[0, 1, 2]) for name in "ws"]
    jobs = call("status")["jobs"]
    return repr((objects, cells, jobs, call("lookup", name="m", contents=True)))


@pytest.mark.parametrize("target", ["merger", "shard"])
def test_mutated_requests_are_answered_and_refused_ones_change_nothing(new_cluster, target):
    cluster = new_cluster(durable=True).start()
    dense = cluster.call("create_matrix", name="w", rows=2, cols=4, dtype="int64")["object"]
    sparse = cluster.call("create_matrix", name="s", rows=2, sparse=True)["object"]
    model = cluster.call("create_model", name="m", weights=[[0] * 4])["object"]
    service, requests = cluster.merger, requests_for_merger(model)
    if target == "shard":
        service = cluster.shards[0]
        requests = [
            *requests_for_both({"object": dense, "map_version": 1, "shard": 0}),
            *requests_for_both({"object": sparse}),
            {"op": "psf_read", "object": dense, "function": "dot", "args": [0, 1]},
            {"op": "psf_write", "object": dense, "function": "fill", "args": [0, 1]},
        ]
    rng = random.Random(1)
    codes = set()
    with Script(service.endpoint) as subject, Script(cluster.endpoint) as witness:
        state = contents(witness)
        for _ in range(400):
            frames = mutant(rng.choice(requests), [struct.pack("<4q", 1, 0, 1, 0)], rng)
            error = subject.exchange(*frames).get("error")
            state, before = contents(witness), state
            assert not error or state == before, (frames, error)
            codes.add(error and error["code"])
    assert codes >= {None, "malformed", "unsupported_version", "out_of_range", "shape_mismatch"}
    for each in cluster.services:
        each.kill()
    with Script(cluster.start().endpoint) as witness:
        assert contents(witness) == state
    assert_commands_still_flow(cluster)


def test_a_write_that_would_outgrow_a_message_does_not_block_the_shard(cluster, script):
    script("create_matrix", name="w", rows=1, cols=1)
    request = header("increment", name="w", rows=raw("uint8"), values=raw("float32", 2))
    count = 22 * 2**20
    reply = script.exchange(request, bytes(count), bytes(4 * count))
    assert_refused(reply, "limit_exceeded", "too large to pass to shard 0")
    assert_commands_still_flow(cluster)


@pytest.mark.heavy
def test_a_function_whose_header_is_nearly_full_does_not_block_the_shard(cluster, script):
    script("create_matrix", name="w", rows=1, cols=1)
    most = script("hello")["limits"]["header_values"]
    codes = set()
    for spare in range(20, 46, 2):
        request = header("psf", name="w", function="reset", args=[[0] * (most - spare)])
        codes.add(script.exchange(request).get("error", {}).get("code"))
    assert codes == {"limit_exceeded", None}
    assert_commands_still_flow(cluster)


def test_a_reply_over_the_limits_becomes_an_error_with_its_id(script):
    script("create_matrix", name="w", rows=3, cols=2**21, dtype="int32")
    for rows, words in [([0, 1], "reply is too large"), ([0, 1, 2], "ask for fewer")]:
        reply = script.exchange(header("get", name="w", rows=rows, plain=True, id=7))
        assert_refused(reply, "limit_exceeded", words)
        assert reply["id"] == 7


def test_a_merge_whose_reply_would_not_fit_is_not_applied(script):
    ones = struct.pack("<f", 1) * 2**21
    script.exchange(header("create_model", name="m", weights=[raw("float32")]), ones)
    merge = header("merge", name="m", error=1, updates=[raw("float32")], plain=True)
    assert_refused(script.exchange(merge, ones), "limit_exceeded", "ask for raw arrays")
    assert script("lookup", name="m")["merges"] == 0


@pytest.mark.heavy
def test_a_client_that_does_not_read_is_held_back_alone(cluster):
    matrix = cluster.call("create_matrix", name="w", rows=1, cols=2**22, block=2**22)["object"]
    endpoint = cluster.shards[0].endpoint
    with zmq.Context.instance().socket(zmq.DEALER) as slow, Script(endpoint) as other:
        slow.rcvhwm, slow.linger = 1, 0
        slow.connect(endpoint)
        for _ in range(50):
            slow.send(header("get", object=matrix, rows=[0]))
        slow.send(header("open_session"))
        with Script(endpoint) as quick:
            wait_for(lambda: peak_memory(cluster.shards[0]) > 32 << 24, "the replies to pile up")
            # The shard takes turns between connections, so these outlast the slow one's requests.
            for _ in range(60):
                quick("hello")
        assert other("get", object=matrix, rows=[0], count=1) == {"values": [0]}
        replies = [msgpack.unpackb(slow.recv_multipart(copy=False)[0]) for _ in range(51)]
        assert "values" in replies[31]
        assert_refused(replies[-1], "unavailable", "replies to read first")
        assert other("status")["sessions"] == 0
        slow.send(header("open_session"))
        assert "session" in msgpack.unpackb(slow.recv())


def test_the_merger_holds_a_bounded_number_of_bytes_for_a_paused_shard(cluster, script):
    script("create_matrix", name="w", rows=1, cols=2**25, block=2**25)
    cluster.shards[0].process.send_signal(signal.SIGSTOP)
    for number in range(8):
        script.send("get", name="w", rows=[0], id=number)
    with pytest.raises(Refused, match="unavailable: the shards have yet to answer 8 requests"):
        script("get", name="w", rows=[0])
    assert script("hello")["waiting"] == list(range(8))
    cluster.shards[0].kill()


@pytest.mark.heavy
def test_a_read_that_outlasts_the_mergers_patience_gets_more_the_next_time(new_cluster):
    cluster = new_cluster(shards=1).start()
    cluster.call("create_matrix", name="w", rows=1, cols=1)
    shard = cluster.shards[0].process
    with Script(cluster.endpoint) as call, Script(cluster.endpoint) as clock:
        shard.send_signal(signal.SIGSTOP)
        with pytest.raises(Refused, match="unavailable: shard 0 at .* is not answering"):
            call("get", name="w", rows=[0])
        shard.send_signal(signal.SIGCONT)
        cluster.wait_until_ready()
        shard.send_signal(signal.SIGSTOP)
        call.send("get", name="w", rows=[0])
        wait_for(lambda: not clock("shards")["ready"], "the shard to count as away")
        assert not call.socket.poll(500)
        shard.send_signal(signal.SIGCONT)
        assert call.receive() == {"values": [0]}
