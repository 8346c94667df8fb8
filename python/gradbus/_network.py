from __future__ import annotations

import zmq

from ._keys import Identity


class Network:
    """Makes one thread's sockets."""

    def __init__(self, identity: Identity | None) -> None:
        self.identity = identity
        self.context = zmq.Context()

    def socket(self, kind: int, endpoint: str) -> zmq.Socket[bytes]:
        socket: zmq.Socket[bytes] = self.context.socket(kind)
        socket.linger = 0
        # Queues nothing without a connection, so that a restarted service gets no stale requests.
        socket.immediate = kind != zmq.SUB
        socket.rcvhwm = 0
        socket.reconnect_ivl = 10
        socket.reconnect_ivl_max = 250
        socket.ipv6 = "[" in endpoint
        socket.tcp_keepalive = 1
        socket.tcp_keepalive_idle = 60
        if self.identity:
            socket.curve_serverkey = self.identity.cluster
            socket.curve_publickey = self.identity.public
            socket.curve_secretkey = self.identity.secret
        return socket

    def dial(self, kind: int, endpoint: str) -> zmq.Socket[bytes]:
        socket = self.socket(kind, endpoint)
        try:
            socket.connect(endpoint)
        except zmq.ZMQError:
            socket.close()
            raise
        return socket
