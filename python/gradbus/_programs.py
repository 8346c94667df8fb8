"""Where the gradbus programs are."""

from __future__ import annotations

import shutil
import sysconfig
from pathlib import Path

from ._errors import NotFound

# The wheel has the programs in bin/ here, or else missing.txt, which says why not.
BUNDLE = Path(__file__).absolute().parent / "_bin"


def find_program(name: str) -> str:
    """The package's own copy comes first, since it is of the same release as this code. That of an
    editable install comes last, since the sources may have changed since.
    """
    editable = Path(sysconfig.get_path("platlib"), "gradbus", "_bin")
    for folder in BUNDLE / "bin", None, editable / "bin":
        if path := shutil.which(name, path=folder):
            return str(Path(path).absolute())
    notes = [each / "missing.txt" for each in (BUNDLE, editable)]
    reason = next((note.read_text(encoding="utf-8") for note in notes if note.exists()), None)
    raise NotFound(
        f"{name} is not on PATH, and this installation of gradbus has only the Python client, "
        "without the programs. "
        + (reason or "Install gradbus with pip on Linux, or build it and add build/bin to PATH.")
        + "\nTo use a cluster that runs elsewhere, gradbus.connect needs no programs."
    )
