#!/usr/bin/env python3
"""Plays protocol scripts against a running merger or shard. Needs only pyzmq and msgpack.

    tests/protocol/play.py tcp://127.0.0.1:7700 [SCRIPT]...

A script has one step a line. An indented line continues the one before, and # starts a comment.

    needs WHAT     skip the script unless the service is a `merger` with all its shards up, one that
                   is also `idle` (no workers or jobs), or one that is `waiting` for a shard
    to shard K     talk to that shard of the merger's cluster, until `to merger`
    > JSON         send a request; `v`, `id` and `"plain": true` are added unless it has them
    > hex BYTES    send these bytes as the header
    + DTYPE JSON   a raw frame of the request or reply above
    < JSON         the reply has these fields; null is an absent field, and "*" any value
    ! CODE TEXT    the reply is this error, with TEXT in its message

"@w" is an object name that is fresh for each run. "$x" takes the value that it first meets in a
reply, and stands for it from then on. "$fresh" is a number that is new for each run. Objects, jobs
and sessions are removed afterwards.
For a cluster with keys, GRADBUS_KEY names the file of one that may write.
"""

import argparse
import json
import os
import re
import secrets
import struct
import sys
from pathlib import Path

import msgpack
import zmq

SCRIPTS = sorted(Path(__file__).parent.glob("*.script"))
RETRYABLE = {"sequence_gap", "stale_map", "unavailable", "disk_full"}
PACKING = {
    "float16": "e",
    "float32": "f",
    "float64": "d",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint64": "Q",
}


class Failure(Exception):
    pass


def parse(text):
    """Returns (line number, verb, rest of the line, frames) for each step."""
    lines = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith(" ") and lines:
            lines[-1][2] += line
        elif line.strip() and not line.startswith("#"):
            lines.append([number, *line.partition(" ")[::2]])
    steps = []
    for number, verb, rest in lines:
        if verb == "+":
            dtype, values = rest.split(maxsplit=1)
            values = json.loads(values)
            steps[-1][3].append(struct.pack(f"<{len(values)}{PACKING[dtype]}", *values))
        else:
            steps.append((number, verb, rest, []))
    return steps


class Peer:
    def __init__(self, endpoint, timeout):
        self.endpoint = endpoint
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.linger = 0
        self.socket.rcvtimeo = int(timeout * 1000)
        if path := os.environ.get("GRADBUS_KEY"):
            key = json.loads(Path(path).read_text())
            self.socket.curve_serverkey = key["cluster"].encode()
            self.socket.curve_secretkey = key["secret"].encode()
            self.socket.curve_publickey = zmq.curve_public(key["secret"].encode())
        self.socket.connect(endpoint)

    def exchange(self, frames):
        self.socket.send_multipart(frames)
        try:
            header, *arrays = self.socket.recv_multipart()
        except zmq.Again:
            raise Failure(f"no reply from {self.endpoint}") from None
        return msgpack.unpackb(header), arrays

    def call(self, op, **fields):
        return self.exchange([msgpack.packb({"v": 1, "op": op, **fields})])[0]


class Run:
    """One playing of one script."""

    def __init__(self, endpoint, timeout):
        self.timeout = timeout
        self.service = self.peer = Peer(endpoint, timeout)
        self.shards = {}
        self.prefix = f"script-{secrets.token_hex(6)}-"
        self.values = {"$fresh": 1 + secrets.randbits(52)}
        self.undo = []
        self.reply = self.frames = None
        self.seen = set()

    def offers(self, what):
        if self.service.call("hello")["role"] != "merger":
            return False
        status = self.service.call("status")
        busy = status["workers"] or any(job["state"] == "running" for job in status["jobs"])
        ready = status["ready"]
        return {"merger": ready, "idle": ready and not busy, "waiting": not ready}[what]

    def turn_to(self, where):
        self.peer = self.service
        if where != "merger":
            word = where.removeprefix("shard ")
            shard = self.values[word] if word.startswith("$") else int(word)
            if shard not in self.shards:
                endpoint = self.service.call("shards")["shards"][shard]["endpoint"]
                self.shards[shard] = Peer(endpoint, self.timeout)
            self.peer = self.shards[shard]

    def fill(self, value):
        if isinstance(value, dict):
            return {key: self.fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        if isinstance(value, str) and value.startswith("@"):
            return self.prefix + value[1:]
        return self.values.get(value, value) if isinstance(value, str) else value

    def send(self, text, frames):
        if text.startswith("hex"):
            self.reply, self.frames = self.peer.exchange([bytes.fromhex(text[3:]), *frames])
            return
        request = {"v": 1, "id": secrets.randbits(32), "plain": True} | self.fill(json.loads(text))
        self.reply, self.frames = self.peer.exchange([msgpack.packb(request), *frames])
        self.note_what_to_undo(request)
        self.seen.add((self.peer.call("hello")["role"], str(request.get("op"))))
        if not isinstance(request["id"], list | dict) and self.reply.get("id") != request["id"]:
            raise Failure(f"the reply does not repeat the id {request['id']!r}: {self.reply}")

    def note_what_to_undo(self, request):
        op = request.get("op")
        if "error" in self.reply:
            return
        if op == "open_session":
            self.undo.append((self.peer, "close_session", {"session": self.reply["session"]}))
        elif op == "submit_job":
            self.undo.append((self.peer, "cancel_job", {"job": self.reply["job"]}))
        elif op in ("lease", "worker_heartbeat"):
            self.undo.append((self.peer, "leave", {"worker": request["worker"]}))
        elif op in ("create_matrix", "create_table", "create_model") and request["name"].startswith(
            self.prefix
        ):
            self.undo.append((self.peer, "drop", {"object": self.reply["object"]}))

    def matches(self, want, got):
        if isinstance(want, dict):
            return isinstance(got, dict) and all(self.matches(want[k], got.get(k)) for k in want)
        if isinstance(want, list):
            same_length = isinstance(got, list) and len(got) == len(want)
            return same_length and all(map(self.matches, want, got))
        if isinstance(want, str) and re.fullmatch(r"\*|\$\w+", want):
            return got is not None and (want == "*" or self.values.setdefault(want, got) == got)
        return type(want) is type(got) and want == got

    def expect_reply(self, text, frames):
        want = {"error": None} | self.fill(json.loads(text))
        if not self.matches(want, self.reply):
            raise Failure(f"expected {want}, got {self.reply}")
        if frames != self.frames:
            raise Failure(f"expected the frames {frames}, got {self.frames}")

    def expect_error(self, text):
        code, _, words = text.partition(" ")
        want = {"error": {"code": code, "message": "*", "retry": code in RETRYABLE}}
        if not self.matches(want, self.reply) or words not in self.reply["error"]["message"]:
            raise Failure(f"expected the error {text!r}, got {self.reply}")
        self.seen.add(("error", code))

    def step(self, verb, rest, frames):
        if verb == "to":
            self.turn_to(rest)
        elif verb == ">":
            self.send(rest, frames)
        elif verb == "<":
            self.expect_reply(rest, frames)
        elif verb == "!":
            self.expect_error(rest)
        else:
            raise Failure(f"{verb!r} starts no step")

    def clean_up(self):
        try:
            for peer, op, fields in reversed(self.undo):
                peer.call(op, **fields)
        finally:
            for peer in [self.service, *self.shards.values()]:
                peer.socket.close()


def play(text, endpoint, name="script", timeout=60):
    """Returns the (role, operation) and ("error", code) pairs that it met, or None if skipped."""
    run = Run(endpoint, timeout)
    try:
        for number, verb, rest, frames in parse(text):
            try:
                if verb != "needs":
                    run.step(verb, rest, frames)
                elif not run.offers(rest):
                    return None
            except (Failure, KeyError, ValueError) as failure:
                raise Failure(f"{name}:{number}: {failure}") from None
        return run.seen
    finally:
        run.clean_up()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("endpoint")
    parser.add_argument("scripts", nargs="*", type=Path, default=SCRIPTS)
    parser.add_argument("--timeout", type=float, default=10, help="seconds to wait for a reply")
    options = parser.parse_args()
    failed = False
    for path in options.scripts:
        try:
            seen = play(path.read_text(), options.endpoint, path.name, options.timeout)
            print("skipped" if seen is None else "passed", path.name)
        except (Failure, OSError, zmq.ZMQError) as failure:
            print("FAILED", failure)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
