"""The light load that runs through the faults, and all that checks its results."""

import json
import subprocess
import threading
import time

import msgpack
import numpy as np
import zmq
from harness import BUILD, PATIENCE, Script, wait_for
from texts import topic_purity_of_file, write_topics

WIDTH = 96
KEYS = np.arange(WIDTH)
PIPELINED = 2
BETWEEN_ROUNDS = 0.4
BETWEEN_JOBS = 60


class Loop(threading.Thread):
    """Does `round` until it is stopped. That returns the seconds of its longest wait."""

    interval = BETWEEN_ROUNDS

    def __init__(self):
        super().__init__(daemon=True)
        self.rounds, self.pause, self.failure = 0, 0.0, None
        self._wake, self._hurry_until, self._stopping = threading.Event(), 0.0, False

    def run(self):
        try:
            while not self._stopping:
                waited = self.round()
                self.pause = max(self.pause, waited)
                self.rounds += 1
                if time.monotonic() > self._hurry_until:
                    self._wake.wait(self.interval)
                    self._wake.clear()
        except BaseException as failure:
            self.failure = failure

    def hurry(self, seconds):
        """Leaves no gap between rounds for that long."""
        self._hurry_until = time.monotonic() + seconds
        self._wake.set()

    def stop(self):
        self._stopping = True
        self._wake.set()
        self.join()


class CLoop(Loop):
    def __init__(self, site):
        super().__init__()
        self.process = subprocess.Popen(
            [BUILD / "tests/support/steady_client", site.mergers, str(PATIENCE)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={"GRADBUS_KEY": str(site.key)},
        )

    def round(self):
        print(file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line[:1].isdigit(), f"the C client: {line}"
        return float(line)


class PythonLoop(Loop):
    """As tests/support/steady_client.c, and it also merges into a model."""

    def __init__(self, site):
        super().__init__()
        self._writer, self._reader = (self._open(site.connect()) for _ in range(2))

    @staticmethod
    def _open(ps):
        matrices = {name: ps.matrix(f"python-{name}") for name in ("dense", "sparse")}
        others = {"shared": ps.matrix("shared"), "model": ps.model("model")}
        return {"table": ps.table("python-table"), **matrices, **others}

    def _calls(self):
        writer, reader, started = self._writer, self._reader, []
        for _ in range(PIPELINED):
            started.append(writer["dense"].increment_async(0, 1 / PIPELINED, KEYS))
            started.append(writer["sparse"].increment_async(0, 1 / PIPELINED, KEYS))
            started.append(writer["table"].push_async(KEYS, -1 / PIPELINED))
        for future in started:
            yield future.result()
        yield writer["shared"].increment(0, 1)
        yield writer["model"].merge(1, [np.ones(4)])
        reads = {
            "dense": lambda: reader["dense"].get(0, KEYS),
            "sparse": lambda: reader["sparse"].get(0, KEYS),
            "table": lambda: reader["table"].pull(KEYS),
            "model": lambda: reader["model"].get().weights[0],
        }
        for name, read in reads.items():
            values = read()
            assert (values == self.rounds + 1).all(), f"round {self.rounds + 1}: {name} {values}"
            yield

    def round(self):
        return np.diff([time.monotonic(), *(time.monotonic() for _ in self._calls())]).max()


class Witness(Loop):
    """Reads from every copy, whatever its role. An answer must have all that was acknowledged
    before the question. Questions to a paused or cut off copy wait for it in its socket."""

    def __init__(self, site, writer, table):
        super().__init__()
        self._site, self._writer, self._table, self._scripts = site, writer, table, {}
        self.answers = self.refusals = 0

    def round(self):
        for copy in list(self._site.copies):
            if copy.endpoint not in self._scripts:
                self._scripts[copy.endpoint] = Script(copy.endpoint, self._site.key)
                self._scripts[copy.endpoint].socket.reconnect_ivl = 200
            script = self._scripts[copy.endpoint]
            if script.socket.poll(0, zmq.POLLOUT) and copy.shard is None:
                script.send("lookup", name="model", id=self._writer.rounds)
            elif script.socket.poll(0, zmq.POLLOUT):
                script.send("count_keys", object=self._table, id=self._writer.rounds * PIPELINED)
            while script.socket.poll(0):
                reply = msgpack.unpackb(script.socket.recv())
                self.refusals += "error" in reply
                self.answers += "error" not in reply
                has = reply.get("step", reply.get("merges"))
                assert "error" in reply or has >= reply["id"], f"{copy} is stale: {reply}"
        return 0


class Jobs(Loop):
    interval = BETWEEN_JOBS

    def __init__(self, site):
        super().__init__()
        self._site = site
        self._text = write_topics(site.folder / "text.txt", words=100, tokens=60_000)

    def round(self):
        model = self._site.folder / "words.txt"
        self._site.cli("train", "word2vec", self._text, "--dim=16", "--min-count=1", "-o", model)
        assert topic_purity_of_file(model) > 0.9, "a job's vectors are bad"
        return 0


class Load:
    def __init__(self, site):
        self._site, self._ps = site, site.connect()
        for owner in "c", "python":
            self._ps.create_matrix(f"{owner}-dense", 1, WIDTH, dtype="float64")
            self._ps.create_matrix(f"{owner}-sparse", 1, WIDTH, dtype="float64", sparse=True)
            self._ps.create_table(f"{owner}-table", 1, optimizer="sgd", lr=1, init="zeros")
        self._ps.create_matrix("shared", 1, WIDTH, dtype="int64")
        self._ps.create_model("model", [np.zeros(4)])
        self.c, self.python, self.jobs = CLoop(site), PythonLoop(site), Jobs(site)
        table = self._ps.objects()["python-table"]["object"]
        self.witness = Witness(site, self.python, table)
        self._clients = self.c, self.python
        self._loops = *self._clients, self.witness, self.jobs
        for loop in self._loops:
            loop.start()

    def check(self):
        self._site.check_running()
        for loop in self._loops:
            if loop.failure:
                raise loop.failure

    def hurry(self, seconds):
        for loop in self._clients:
            loop.hurry(seconds)

    def wait_for_round(self):
        """Until each client has done a whole one that began after this call."""
        goals = [(loop, loop.rounds + 2) for loop in self._clients]

        def done():
            self.check()
            self.hurry(0)
            return all(loop.rounds >= goal for loop, goal in goals)

        wait_for(done, "the clients to go on", timeout=PATIENCE + 5, interval=0.1)

    def take_pause(self):
        """The longest wait of a call since this was last asked."""
        pause = max(loop.pause for loop in self._clients)
        for loop in self._clients:
            loop.pause = 0.0
        return pause

    def finish(self):
        """Checks the totals, and returns how much was done."""
        for loop in self._loops:
            loop.stop()
        self.check()
        self.c.process.communicate()
        assert self.c.process.returncode == 0
        total = self.c.rounds + self.python.rounds
        assert (self._ps.matrix("shared").get(0) == total).all()
        for name, loop in ("c", self.c), ("python", self.python):
            counted = self._site.cli(
                "call", json.dumps({"op": "count_keys", "name": f"{name}-table"})
            )
            assert json.loads(counted.stdout)["step"] == loop.rounds * PIPELINED
        witness = {"answers": self.witness.answers, "refusals": self.witness.refusals}
        return {"rounds": total, "jobs": self.jobs.rounds, **witness}
