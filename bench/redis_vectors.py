"""Redis as a store of vectors, which the tables section reads beside a table."""

import socket
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import redis
from numpy.typing import NDArray
from processes import free_port, program, running
from section import seconds

import gradbus

KEYS_A_COMMAND = 1024

Array = NDArray[Any]


def bulk_strings(payloads: Array) -> Array:
    """Each row of bytes in Redis's wire format."""
    ends = b"$%d\r\n" % payloads.shape[1], b"\r\n"
    head, tail = (np.tile(np.frombuffer(end, np.uint8), (len(payloads), 1)) for end in ends)
    return np.hstack([head, payloads, tail])


class Redis:
    """Holds the same vectors as `table`, under the keys' 8 bytes."""

    def __init__(self, stack: ExitStack, folder: Path, table: gradbus.Table) -> None:
        port, self.dim = free_port(), table.dim
        flags = "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder
        server = stack.enter_context(running(program("redis-server"), *flags))
        while server.status() != psutil.STATUS_ZOMBIE:
            with suppress(ConnectionRefusedError):
                self.socket = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                break
            time.sleep(0.01)
        else:
            raise RuntimeError("redis-server did not start")
        self.replies = stack.enter_context(self.socket.makefile("rb"))
        self.client = stack.enter_context(redis.Redis("127.0.0.1", port))
        for keys, values in table.scan():
            self.load(keys, values)
        sample = keys[:100]
        if self.client.dbsize() != len(table) or not np.array_equal(
            self.get(self.names(sample)), table.pull(sample)
        ):
            raise RuntimeError("gradbus and Redis disagree")

    def load(self, keys: Array, values: Array) -> None:
        pairs = [bulk_strings(part.view(np.uint8)) for part in (keys[:, None], values)]
        self.socket.sendall(b"*%d\r\n$4\r\nMSET\r\n" % (1 + 2 * len(keys)))
        self.socket.sendall(np.hstack(pairs).tobytes())
        if (reply := self.replies.readline()) != b"+OK\r\n":
            raise RuntimeError(f"Redis answered {reply!r}")

    @staticmethod
    def names(keys: Array) -> list[bytes]:
        return list(keys.view("V8").tolist())

    def get(self, names: list[bytes]) -> Array:
        pipeline = self.client.pipeline(transaction=False)
        for first in range(0, len(names), KEYS_A_COMMAND):
            pipeline.mget(names[first : first + KEYS_A_COMMAND])
        joined = b"".join([b"".join(values) for values in pipeline.execute()])
        return np.frombuffer(joined, np.float32).reshape(len(names), self.dim)

    def pull(self, batches: Array) -> float:
        """Seconds a batch."""
        named = [self.names(keys) for keys in batches]
        return sum(seconds(partial(self.get, names)) for names in named) / len(batches)

    def pull_bare(self, batches: Array) -> float:
        """With no cost of a client: requests are encoded beforehand, and replies never decoded."""
        head = b"*%d\r\n$4\r\nMGET\r\n" % (1 + KEYS_A_COMMAND)
        commands = bulk_strings(batches.reshape(-1, 1).view(np.uint8)).reshape(
            len(batches), batches.shape[1] // KEYS_A_COMMAND, -1
        )
        value_bytes = bulk_strings(np.zeros((1, 4 * self.dim), np.uint8)).size
        reply_bytes = len(b"*%d\r\n" % KEYS_A_COMMAND) + KEYS_A_COMMAND * value_bytes
        replies = bytearray(commands.shape[1] * reply_bytes)

        def exchange(request: bytes) -> None:
            self.socket.sendall(request)
            self.replies.readinto(replies)

        requests = [b"".join(head + keys.tobytes() for keys in batch) for batch in commands]
        return sum(seconds(partial(exchange, request)) for request in requests) / len(batches)
