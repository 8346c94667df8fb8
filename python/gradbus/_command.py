"""Runs the `gradbus` command, and turns what it says into values and exceptions."""

from __future__ import annotations

import errno
import json
import math
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple

from ._cluster import Cluster
from ._errors import Error, InvalidArgument, NotFound, PermissionDenied, error_for
from ._flags import Flags
from ._folder import PrivateFolder
from ._interrupts import first_interrupt_deferred
from ._programs import find_program
from ._progress import Display
from ._wire import Fields

_TICK_MS = 100
_STOP_SECONDS = 10
_EXIT_USAGE = 2
_LAST_LINES = 10
# They would change what the command gives back.
_NOT_INHERITED = {"GRADBUS_DETACH", "GRADBUS_JSON", "GRADBUS_NPY"}


class Outcome(NamedTuple):
    result: Fields
    messages: list[Fields]  # those with data, rather than text for people

    def of_type(self, kind: str) -> list[Fields]:
        return [message for message in self.messages if message["type"] == kind]


def run_command(
    flags: Flags,
    arguments: Sequence[str],
    keywords: Mapping[str, object],
    *,
    cluster: Cluster | None = None,
    folder: PrivateFolder | None = None,
    verbose: bool = True,
    lets_save: bool = False,
    more_words: Sequence[str] = ("--json",),
) -> Outcome:
    """An exception here, such as KeyboardInterrupt, stops the command and waits for its clean-up.
    With `lets_save` the command may take its time over that, until a second interrupt.
    """
    words = [find_program("gradbus"), *flags.command, *more_words]
    environment = {name: text for name, text in os.environ.items() if name not in _NOT_INHERITED}
    environment.update(GRADBUS_MESSAGES="json", GRADBUS_PARENT=str(os.getpid()))
    inherited = [folder.hold] if folder else []
    with ExitStack() as stack:
        if cluster:
            words += [f"--merger={cluster.merger}", f"--timeout={min(cluster.timeout, 1e9)}"]
            environment["GRADBUS_KEY"] = ""
        if cluster and cluster.identity:
            key = stack.enter_context(_nameless_file())
            key.write(cluster.identity.as_file())
            key.flush()
            inherited.append(key.fileno())
            environment["GRADBUS_KEY"] = f"/dev/fd/{key.fileno()}"
        words += [*flags.words(keywords), "--", *arguments]
        if any("\0" in word for word in words):
            raise InvalidArgument("a path or a keyword's value has a NUL character")
        printed = stack.enter_context(_nameless_file())
        listener = _Listener(flags, folder, Display(verbose))
        stack.callback(listener.display.close)
        with first_interrupt_deferred():
            process = _Process(words, environment, inherited, printed)
            stack.callback(process.stop, listener if lets_save else None)
        for line in process.lines():
            listener.hear(line)
        if process.code != 0:
            raise listener.failure(process.code)
        printed.seek(0)
        return Outcome(json.loads(printed.read() or "{}"), listener.messages)


def _nameless_file() -> IO[bytes]:
    """In memory where Python can do that, so that a key doesn't reach the disk."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("gradbus"), "w+b")
    return tempfile.TemporaryFile()


class _Process:
    def __init__(
        self, words: list[str], environment: dict[str, str], inherited: list[int], stdout: IO[bytes]
    ) -> None:
        self._pipe, writer = os.pipe()
        self._unfinished = b""
        try:
            self._child = subprocess.Popen(
                words,
                stdin=None if "-" in words else subprocess.DEVNULL,
                stdout=stdout,
                stderr=writer,
                env=environment,
                pass_fds=inherited,
                start_new_session=True,  # Ctrl-C is for the Python program, which passes it on
            )
        except OSError as cause:
            os.close(self._pipe)
            raise Error(f"can't run {words[0]}: {cause.strerror}", "io_error") from None
        finally:
            os.close(writer)

    @property
    def code(self) -> int:
        return self._child.wait()

    def lines(self) -> Iterator[str]:
        """Until the command and all that it started have ended. A pause gives an empty line."""
        poller = select.poll()
        poller.register(self._pipe, select.POLLIN)
        deadline = math.inf
        while time.monotonic() < deadline:
            if not poller.poll(_TICK_MS):
                if self._child.poll() is not None:  # a fork of this process may hold the pipe
                    deadline = min(deadline, time.monotonic() + _STOP_SECONDS)
                yield ""
            elif some := os.read(self._pipe, 1 << 16):
                *whole, self._unfinished = (self._unfinished + some).split(b"\n")
                yield from (line.decode(errors="replace") for line in whole)
            else:
                return

    def stop(self, patient_listener: _Listener | None) -> None:
        """At the first SIGINT the command saves its progress, and at another it leaves."""
        try:
            if self._child.returncode is not None:
                return
            self._child.send_signal(signal.SIGINT)
            deadline = time.monotonic() + _STOP_SECONDS
            for line in self.lines():
                if patient_listener:
                    patient_listener.hear(line)
                else:
                    late = time.monotonic() > deadline
                    self._child.send_signal(signal.SIGKILL if late else signal.SIGINT)
        finally:
            self._child.kill()
            self._child.wait()
            os.close(self._pipe)


class _Listener:
    def __init__(self, flags: Flags, folder: PrivateFolder | None, display: Display) -> None:
        self._flags, self._folder, self.display = flags, folder, display
        self.messages: list[Fields] = []
        self._error: Fields | None = None
        self._complaint = ""  # about usage, which comes as plain text
        self._log: list[str] = []

    def hear(self, line: str) -> None:
        message = None
        with suppress(ValueError):
            message = json.loads(line)
        if not isinstance(message, dict) or "type" not in message:
            if line.startswith("gradbus") and line.endswith("--help')"):
                self._complaint = line
            elif line:
                self._log = [*self._log[1 - _LAST_LINES :], line]
                self.display.show({"type": "warning", "text": line})
        elif message["type"] == "error":
            self._error = message
        elif "text" in message:
            self.display.show({**message, "text": self._reword(message["text"])})
        else:
            self.messages.append(message)

    def failure(self, code: int) -> Error:
        if self._error:
            return _exception(self._error["code"], self._reword(self._error["text"]))
        if code == _EXIT_USAGE and self._complaint:
            complaint = self._complaint.partition(": ")[2].rpartition(" (see ")[0]
            return InvalidArgument(self._reword(complaint))
        ending = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
        return Error("\n".join([f"the gradbus command {ending}", *self._log]))

    def _reword(self, text: str) -> str:
        """A file in the folder is named after the argument that it stands for."""
        if self._folder:
            text = re.sub(re.escape(self._folder.path) + r"/(\w+)[.\w]*\b", r"<\1>", text)
        return self._flags.reword(text)


def _exception(code: str, text: str) -> Error:
    if code in ("malformed", "unsupported"):
        return InvalidArgument(text, code)
    if code == "io_error" and text.endswith(os.strerror(errno.ENOENT)):
        return NotFound(text)
    if code == "io_error" and text.endswith(os.strerror(errno.EACCES)):
        return PermissionDenied(text)
    return error_for(code, text)
