"""Temporary folders that outlast nothing, not even a kill -9."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ._errors import Error
from ._interrupts import first_interrupt_deferred

# Its input ends when every process that might still write to the folder has.
_GUARD = 'trap "" HUP INT TERM; read -r line; command -p rm -rf -- "$0"'


class PrivateFolder:
    """Only this user can enter it. A process that is to use it inherits the descriptor `hold`."""

    def __init__(self, parent: str | os.PathLike[str] | None = None) -> None:
        parent = os.path.abspath(tempfile.gettempdir() if parent is None else parent)
        self.path = os.path.join(parent, f"gradbus-python-{os.urandom(8).hex()}")
        reader, self.hold = os.pipe()
        self._guard: subprocess.Popen[bytes] | None = None
        try:
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, self.path],
                stdin=reader,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            os.makedirs(self.path, 0o700)
        except OSError as cause:
            self.remove()
            raise Error(f"can't make a folder in {parent}: {cause}", "io_error") from None
        finally:
            os.close(reader)

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def remove(self) -> None:
        if self.hold < 0:
            return
        with first_interrupt_deferred():
            shutil.rmtree(self.path, ignore_errors=True)
            if self._guard:
                self._guard.kill()
                self._guard.wait()
            os.close(self.hold)
            self.hold = -1


@contextmanager
def private_folder(parent: str | os.PathLike[str] | None = None) -> Iterator[PrivateFolder]:
    with ExitStack() as stack:
        with first_interrupt_deferred():
            folder = PrivateFolder(parent)
            stack.callback(folder.remove)
        yield folder
