"""Runs `gradbus train --stream`, and follows what it says."""

import json
import os
import subprocess
import threading
from contextlib import suppress

from harness import BIN, PATIENCE, wait_for

import gradbus

BIAS_KEY = 0x2D06800538D394C2


def on(cluster, name):
    return "--name", name, "--merger", cluster.endpoint


def numbered(ids):
    """Each row has a feature of its own, whose key is its id."""
    return "".join(f"{each % 2} {each}:1\n" for each in ids)


def keys_of(cluster, name):
    with gradbus.connect(cluster.endpoint) as ps:
        return {int(key) for keys, _ in ps.table(name).scan() for key in keys} - {BIAS_KEY}


class Stream:
    """With the input "-", `send` writes to its pipe. `figures` are the latest that it has shown."""

    def __init__(self, source, *flags, kind="logistic", env=None):
        self.process = subprocess.Popen(
            [BIN / "gradbus", "train", kind, *map(str, [source, "--stream", "--json", *flags])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=(env or os.environ) | {"GRADBUS_MESSAGES": "json"},
        )
        self.said, self.figures = "", {"rows": 0, "bad_rows": 0, "bad_files": 0}
        self.listener = threading.Thread(target=self._listen)
        self.listener.start()

    def _listen(self):
        for line in self.process.stderr:
            message = json.loads(line) if line.startswith(b"{") else {"text": line.decode()}
            if message.get("type") == "stream":
                self.figures = message
            else:
                self.said += message["text"] + "\n"

    def send(self, text):
        self.process.stdin.write(text.encode() if isinstance(text, str) else text)
        self.process.stdin.flush()

    def wait_until(self, condition, what):
        def holds():
            has_ended = not self.listener.is_alive()
            assert (held := condition()) or not has_ended, self.said
            return held

        try:
            wait_for(holds, what)
        except AssertionError as failure:
            raise AssertionError(f"{failure}\n{self.said}{self.figures}") from None

    def wait_for(self, **counts):
        self.wait_until(lambda: counts.items() <= self.figures.items(), counts)

    def wait_to_say(self, text):
        self.wait_until(lambda: text in self.said, repr(text))

    def end(self, signal=None, code=0):
        """Closes the pipe, or sends a signal. Returns the result, if there is one."""
        if signal:
            self.process.send_signal(signal)
        else:
            self.process.stdin.close()
        ended = self.process.wait(PATIENCE)
        self.listener.join()
        assert ended == code, self.said
        return json.loads(self.process.stdout.read() or "null")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.listener.join()
        with suppress(BrokenPipeError):
            self.process.__exit__(None, None, None)
