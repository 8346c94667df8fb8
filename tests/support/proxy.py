"""A TCP proxy for ZeroMQ that drops replies, and cuts connections in the middle of a message."""

import random
import socket
import threading
from collections import Counter
from contextlib import suppress

import msgpack
from harness import free_endpoint

GREETING_BYTES = 64
MORE, LONG, COMMAND = 1, 2, 4


def address(endpoint):
    if endpoint.startswith("ipc://@"):
        return endpoint.replace("ipc://@", "\0")
    host, port = endpoint.removeprefix("tcp://").split(":")
    return host, int(port)


class Proxy:
    """Forwards `endpoint` to `target`. It spoils the share `loss` of all messages, and lets
    `rewrite` change the header of each request."""

    def __init__(self, target, seed, rewrite=None, endpoint=None):
        self.endpoint, self.target, self.rewrite = endpoint or free_endpoint(), target, rewrite
        self.loss = 0
        self.faults = Counter()
        self._rng = random.Random(seed)
        self._family = socket.AF_UNIX if target.startswith("ipc://") else socket.AF_INET
        self._listener = socket.create_server(address(self.endpoint), family=self._family)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        """Open connections last until either end closes."""
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.socket(self._family) as server:
            server.connect(address(self.target))
            for end in [client, server] if self._family == socket.AF_INET else []:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._pump, args=[server, client, True], daemon=True)
            replies.start()
            self._pump(client, server, False)
            replies.join()

    def _pump(self, source, sink, replies):
        with suppress(OSError, EOFError), source.makefile("rb") as stream:
            # Each side sends its greeting in steps, and waits for the other's.
            left = GREETING_BYTES
            while left and (part := stream.read1(left)):
                sink.sendall(part)
                left -= len(part)
            while self._forward(read_message(stream), sink, replies):
                pass
        for end in source, sink:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _forward(self, frames, sink, is_reply):
        """False if the connection is to be cut."""
        is_message = not frames[0][0] & COMMAND
        if is_message and self.rewrite and not is_reply:
            header = self.rewrite(msgpack.unpackb(frames[0][1]))
            frames[0] = frames[0][0], msgpack.packb(header)
        data = b"".join(
            bytes([flags | LONG]) + len(body).to_bytes(8, "big") + body for flags, body in frames
        )
        if not is_message or self._rng.random() >= self.loss:
            sink.sendall(data)
            return True
        if is_reply and self._rng.random() < 0.5:
            self.faults["replies dropped"] += 1
            return True
        self.faults["connections cut"] += 1
        sink.sendall(data[: self._rng.choice([0, len(data) // 2, len(data)])])
        return False


def read_message(stream):
    def read(size):
        if len(data := stream.read(size)) < size:
            raise EOFError
        return data

    frames = []
    while not frames or frames[-1][0] & MORE:
        flags = read(1)[0]
        frames.append((flags, read(int.from_bytes(read(8 if flags & LONG else 1), "big"))))
    return frames
