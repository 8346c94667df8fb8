"""Where the gradbus programs are."""

from __future__ import annotations

import os
import shutil

from ._errors import NotFound

# A wheel for Linux has them here. One with only the client has no such folder.
BUNDLED = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_bin", "bin")


def find_program(name: str) -> str:
    """The package's own copy comes first, since it is of the same release as this code."""
    path = shutil.which(name, path=BUNDLED) or shutil.which(name)
    if not path:
        raise NotFound(
            f"{name} is not on PATH, and this installation of gradbus has only the Python client. "
            "On Linux, install a gradbus wheel that includes the programs, or build them and add "
            "build/bin to PATH; see docs/reference/install.md. gradbus.connect works without them."
        )
    return os.path.abspath(path)
