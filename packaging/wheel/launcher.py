"""The commands of the gradbus wheel, each of which becomes the program of its name.

This is installed outside the package, because importing that takes longer than most commands.
"""

import os
import signal
import sys


def _become(name: str) -> None:
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), "gradbus", "_bin", "bin", name)
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(path, [name, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{name}: can't run {path}: {error.strerror}")


def gradbus() -> None:
    _become("gradbus")


def gradbus_merger() -> None:
    _become("gradbus-merger")


def gradbus_shard() -> None:
    _become("gradbus-shard")


def gradbus_worker() -> None:
    _become("gradbus-worker")
