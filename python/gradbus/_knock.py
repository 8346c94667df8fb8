"""Asks a service whether it turns this process away, which libzmq keeps to itself.

A service that can't make sense of a handshake hangs up without a word, and so does a forwarded
port with nothing behind it. A knock therefore first reads the service's greeting, which says
whether it uses keys, and then watches a handshake of its own.
"""

from __future__ import annotations

import itertools
import struct

import zmq

from ._errors import Error, PermissionDenied
from ._network import Network

# ZMTP 3: a peer that has had the signature and the major version sends all of its greeting.
_OPENING = b"\xff\0\0\0\0\0\0\0\x01\x7f\x03"
_MECHANISM = slice(12, 32)
_HANDSHAKE_EVENTS = (
    zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)
_STATUS_FULL = 500
# One could be a service that was killed just then.
_HANG_UPS_TO_BE_SURE = 3
_knocks = itertools.count()


class Knock:
    def __init__(self, network: Network, endpoint: str) -> None:
        self._network, self._endpoint = network, endpoint
        self._socket: zmq.Socket[bytes] | None = None
        self._monitor: zmq.Socket[bytes] | None = None
        self._greeting = b""
        self._hang_ups = 0
        self._welcome = False

    def close(self) -> None:
        if self._socket and self._monitor:
            self._socket.disable_monitor()  # or libzmq's thread could block on it
            self._monitor.close(0)
        if self._socket:
            self._socket.close()
        self._socket = self._monitor = None
        self._greeting = b""

    def advance(self) -> None:
        """Does not wait. Raises the reason once it has found one."""
        try:
            if self._monitor:
                self._watch_handshake(self._monitor)
            elif self._socket:
                self._read_greeting(self._socket)
            elif not self._welcome:
                self._socket = self._network.dial(zmq.STREAM, self._endpoint)
        except zmq.ZMQError:  # out of descriptors, or hung up on
            self.close()

    def _read_greeting(self, socket: zmq.Socket[bytes]) -> None:
        while len(self._greeting) < _MECHANISM.stop:
            if not socket.poll(0):
                return
            route, data = socket.recv_multipart()
            # An empty frame marks the start or end of a connection. The service speaks first.
            if data and not self._greeting:
                socket.send_multipart([route, _OPENING], zmq.DONTWAIT)
            self._greeting = self._greeting + data if data else b""
        mechanism = self._greeting[_MECHANISM].rstrip(b"\0")
        if mechanism == b"CURVE" and not self._network.identity:
            raise PermissionDenied(
                f"{self._endpoint} needs a key, and none was given; "
                "name its file in key= or GRADBUS_KEY"
            )
        if mechanism == b"NULL" and self._network.identity:
            raise PermissionDenied(
                f"a key was given, but {self._endpoint} runs without keys and can't prove who it is"
            )
        self.close()
        self._socket = self._network.socket(zmq.DEALER, self._endpoint)
        self._monitor = self._socket.get_monitor_socket(
            _HANDSHAKE_EVENTS, f"inproc://knock-{next(_knocks)}"
        )
        self._socket.connect(self._endpoint)

    def _watch_handshake(self, monitor: zmq.Socket[bytes]) -> None:
        if not monitor.poll(0):
            return
        event, status = struct.unpack("=HI", monitor.recv_multipart()[0])
        self.close()
        self._welcome = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
        self._hang_ups += not self._welcome
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH and status == _STATUS_FULL:
            raise Error(f"{self._endpoint} is at its limit of connections", "limit_exceeded")
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise PermissionDenied(
                f"{self._endpoint} does not accept this key: it is unknown there, or was revoked"
            )
        if self._network.identity and self._hang_ups >= _HANG_UPS_TO_BE_SURE:
            raise PermissionDenied(f"this key is for another cluster than that at {self._endpoint}")
