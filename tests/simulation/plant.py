#!/usr/bin/env python3
"""Usage: plant.py OUTPUT_FOLDER

Writes a copy of each source file that bugs.toml names, with all of its bugs in it, and the list of
their names. A bug whose place is gone is an error, so that none is lost when the code changes.
"""

import re
import sys
from pathlib import Path

import tomllib

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUGS = tomllib.loads((HERE / "bugs.toml").read_text())


def plant(source: str, edit: dict[str, str], number: int) -> str:
    """White space may differ, so that reformatting the source loses no bug."""
    pattern = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", edit["find"])))
    found = list(re.finditer(pattern, source))
    if len(found) != 1:
        raise LookupError(f"{edit['file']} has `{edit['find']}` {len(found)} times, not once")
    put = edit["put"].replace("BUG", f"(planted_bug == {number})").replace("FOUND", found[0][0])
    return source[: found[0].start()] + put + source[found[0].end() :]


def planted_sources() -> dict[str, str]:
    sources: dict[str, str] = {}
    for number, (name, bug) in enumerate(BUGS.items(), 1):
        for edit in bug["edit"]:
            path = edit["file"]
            try:
                sources[path] = plant(sources.get(path) or (ROOT / path).read_text(), edit, number)
            except (LookupError, OSError) as error:
                sys.exit(f"tests/simulation/bugs.toml: can't plant {name}: {error}")
    return sources


def write(path: Path, text: str) -> None:
    """Leaves an unchanged file alone, so that it isn't compiled again."""
    text = f'#include "tests/simulation/bugs.h"\n{text}'
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


if __name__ == "__main__":
    output = Path(sys.argv[1])
    for path, text in planted_sources().items():
        write(output / path.replace("/", "-"), f'#line 1 "{path}"\n{text}')
    names = "".join(f'"{name}", ' for name in BUGS)
    write(output / "bug_names.c", f"const char *const bug_names[] = {{{names}0}};\n")
