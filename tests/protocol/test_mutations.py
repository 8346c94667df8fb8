"""Services outlast damaged copies of every request in tests/protocol/, under a memory cap."""

import json
import random
from collections import Counter
from contextlib import suppress

import msgpack
import pytest
from capped import capped_cluster
from harness import PATIENCE, Refused, Script, persist
from mutants import mutant

from protocol import play

# Of each request in each pass. The scripts have fewer for a shard.
COPIES = {"merger": 4, "shard": 16}
END = msgpack.packb({"op": "hello", "id": "the end"})


def decode(header):
    with suppress(Exception):
        return msgpack.unpackb(header, strict_map_key=False, unicode_errors="ignore")
    return None


def numbers_in(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(item)
    elif isinstance(value, int | float):
        yield value


class Siege:
    """Plays the scripts, so that mutants meet the objects, sessions and jobs that they name."""

    def __init__(self, cluster, bystander, goal, scale):
        self.cluster, self.spared = cluster, set(bystander.objects.values())
        self.goal, self.scale = goal, scale
        self.rng = random.Random(1)
        self.sent, self.outcomes = Counter(), Counter()
        self.scripts = {
            "merger": Script(cluster.endpoint),
            "shard": Script(cluster.shards[0].endpoint),
        }

    def is_fair(self, header, run):
        """A well-formed change to the bystander's objects or session would rightly succeed."""
        request = decode(header)
        if not isinstance(request, dict):
            return True
        ids = [request.get(key) for key in ("object", "model", "owns", "tables")]
        session = request.get("session")
        return (
            self.spared.isdisjoint(numbers_in(ids))
            and (not isinstance(session, int) or session in run.values.values() or session < 2**31)
            and "://" not in str(request.get("endpoint"))  # the merger would connect there
        )

    def exchange(self, role, messages):
        """Returns the replies so far. Some wait for a shard, and some for a barrier for ever."""
        script = self.scripts[role]
        for frames in [*messages, [END]]:
            script.socket.send_multipart(frames)
        replies = []
        while not replies or replies[-1].get("id") != "the end":
            replies.append(decode(script.socket.recv_multipart()[0]))
        return replies[:-1]

    def attack(self, role, request, frames, run):
        if self.sent[role] >= self.goal:
            return
        mutants = [mutant(request, frames, self.rng) for _ in range(COPIES[role] * self.scale)]
        mutants = [each for each in mutants if self.is_fair(each[0], run)]
        self.sent[role] += len(mutants)
        for reply in self.exchange(role, mutants):
            self.outcomes[role, reply.get("error", {}).get("code")] += 1

    def send_unchanged(self, role, request, frames):
        header = msgpack.packb({"v": 1, "plain": True} | request | {"id": "genuine"})
        replies, script = self.exchange(role, [[header, *frames]]), self.scripts[role]
        while not (found := [each for each in replies if each.get("id") == "genuine"]):
            if not script.socket.poll(100):
                return {}
            replies = [decode(script.socket.recv_multipart()[0])]
        return found[0]

    def play(self, steps, mutants_first):
        run, role, reply = play.Run(self.cluster.endpoint, PATIENCE), "merger", {}
        run.prefix = f"pass-{self.rng.getrandbits(32):08x}-"
        run.clean_up()  # it only keeps the script's variables
        for _, verb, rest, frames in steps:
            if verb == "to":
                role = rest.split()[0]
            elif verb == "<":
                run.matches(run.fill(json.loads(rest)), reply)
            elif verb == ">" and not rest.startswith("hex"):
                request = run.fill(json.loads(rest))
                if mutants_first:
                    self.attack(role, request, frames, run)
                if self.is_fair(msgpack.packb(request), run):
                    reply = self.send_unchanged(role, request, frames)
                if not mutants_first:
                    self.attack(role, request, frames, run)
        self.clear_away()

    def clear_away(self):
        with Script(self.cluster.endpoint) as call:
            status = call("status")
            for job in status["jobs"]:
                if job["state"] == "running":
                    persist(call, "cancel_job", job=job["job"])
            for each in status["objects"]:
                if each["object"] not in self.spared:
                    with suppress(Refused):
                        persist(call, "drop", object=each["object"])


@pytest.mark.parametrize(
    ("goal", "scale"), [(1500, 1), pytest.param(50_000, 10, marks=pytest.mark.heavy)]
)
def test_services_outlast_mutated_requests(tmp_path, goal, scale):
    scripts = [play.parse(path.read_text()) for path in play.SCRIPTS]
    with capped_cluster(tmp_path) as (cluster, bystander):
        siege, passes = Siege(cluster, bystander, goal, scale), 0
        with siege.scripts["merger"], siege.scripts["shard"]:
            while min(siege.sent[role] for role in COPIES) < goal:
                for steps in scripts:
                    siege.play(steps, mutants_first=passes % 2)
                bystander.assert_served()
                passes += 1
        for role in COPIES:
            # Mutants get past the envelope, and some all the way.
            for code in None, "malformed", "invalid_argument", "out_of_range", "shape_mismatch":
                assert siege.outcomes[role, code], (role, code)
