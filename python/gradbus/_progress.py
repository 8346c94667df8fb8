"""Shows the command's messages in a terminal, a notebook or a log."""

from __future__ import annotations

import os
import shutil
import sys
import time
from contextlib import suppress

from ._wire import Fields

_LONGEST_BAR, _SHORTEST_BAR, _BESIDE_BAR = 30, 5, 64
_NOTEBOOK_COLUMNS = 100
_PLAIN_SECONDS = 5


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or type(sys.stdout).__module__.startswith("ipykernel")


class Display:
    """Warnings are shown even if it is not `verbose`."""

    def __init__(self, verbose: bool = True) -> None:
        self._verbose = verbose
        self._columns = 0  # where a line can't be redrawn
        self._open = 0  # the length of the line that the next replaces
        self._shown_at = time.monotonic()
        if _in_notebook():  # which would paint stderr as an error
            self._stream, self._columns = sys.stdout, _NOTEBOOK_COLUMNS
            return
        self._stream = sys.stderr
        with suppress(AttributeError, ValueError, OSError):
            if self._stream.isatty() and os.environ.get("TERM") != "dumb":
                self._columns = shutil.get_terminal_size().columns
                self._columns = os.get_terminal_size(self._stream.fileno()).columns or 80

    def show(self, message: Fields) -> None:
        kind = message["type"]
        if kind == "warning" or (kind == "note" and self._verbose):
            self._line(message["text"], stays=True)
        elif kind in ("status", "stream") and self._verbose:
            self._line(message["text"], stays=False)
        elif kind == "progress" and self._verbose:
            self._line(f"Training {self._bar(message['share'])}{message['text']}", message["last"])

    def close(self) -> None:
        if self._open:
            self._write(f"\r{' ' * self._open}\r")
        self._open = 0

    def _bar(self, share: float) -> str:
        length = min(self._columns - _BESIDE_BAR, _LONGEST_BAR)
        return f"[{'#' * int(min(share, 1) * length):{length}}] " if length >= _SHORTEST_BAR else ""

    def _line(self, text: str, stays: bool) -> None:
        if self._columns and not stays:
            text = text[: self._columns - 1]
            self._write(f"\r{text.ljust(self._open)}")
            self._open = len(text)
        elif stays or time.monotonic() - self._shown_at >= _PLAIN_SECONDS:
            self._write(f"\r{text.ljust(self._open)}\n" if self._open else f"{text}\n")
            self._open, self._shown_at = 0, time.monotonic()

    def _write(self, text: str) -> None:
        # Losing the reader of the progress is no reason to lose the model.
        with suppress(AttributeError, ValueError, OSError):
            self._stream.write(text)
            self._stream.flush()
