"""From keywords to the command's flags, which the command itself lists."""

from __future__ import annotations

import difflib
import functools
import json
import numbers
import os
import re
import subprocess
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ._errors import Error, InvalidArgument
from ._programs import find_program
from ._wire import Fields

# They say how the command talks to its caller, which is this package's business.
_OURS = {"json", "npy", "detach"}
_COLLECTIONS = list, tuple, set, frozenset, range
# A flag, before a colon or with the space before what is clearly its value.
_MENTION = re.compile(
    r"(?<!\S)--([a-z][a-z0-9-]*)(?:(?=(:))| (?=\d|[A-Z]+\b|(?!or |and )\w+ --|\w+, in ))?"
)


class Flags:
    """Of a command such as `Flags("train", "fm")`."""

    def __init__(self, *command: str) -> None:
        self.command = command
        self._known = _ask(find_program("gradbus"), command)

    def __contains__(self, keyword: str) -> bool:
        return keyword in self._known

    def check(self, keywords: Iterable[str]) -> None:
        for keyword in keywords:
            if keyword in self._known:
                continue
            close = difflib.get_close_matches(keyword, self._known, 1, 0.7)
            hint = f"did you mean '{close[0]}'? " if close else ""
            raise InvalidArgument(
                f"{self.command[-1]} has no keyword '{keyword}'; {hint}"
                f"{'It' if close else 'it'} takes {', '.join(sorted(self._known))}"
            )

    def check_columns(self, keywords: Mapping[str, object], names: Collection[str]) -> None:
        """The command would count an integer from 1, where its writer may have counted from 0."""
        for keyword, value in keywords.items():
            if not names or not self._known.get(keyword, {}).get("value", "").startswith("COLUMN"):
                continue
            for item in listed(value):
                if isinstance(item, numbers.Integral) and str(item) not in names:
                    raise InvalidArgument(
                        f"{keyword}: <data> has no column named {item}; give one of the names "
                        f"{list(names)!r:.200}"
                    )

    def words(self, keywords: Mapping[str, object]) -> list[str]:
        """None leaves a flag out."""
        self.check(keywords)
        return [
            f"--{self._known[keyword]['name']}={text}"
            for keyword, value in keywords.items()
            if value is not None
            for text in _spell(keyword, value, self._known[keyword])
        ]

    def reword(self, text: str) -> str:
        """Where a message names a flag, it gets the keyword."""

        def keyword(match: re.Match[str]) -> str:
            name = match[1].replace("-", "_")
            if name not in self._known or name == "merger":  # it comes in hints for the shell
                return match[0]
            if match[2]:
                return name
            if "value" in self._known[name]:
                return f"{name}="
            return f"{name}=True" + " " * match[0].endswith(" ")

        return _MENTION.sub(keyword, text)


@functools.cache
def _ask(program: str, command: tuple[str, ...]) -> dict[str, Fields]:
    done = subprocess.run(
        [program, *command, "--help=json"], stdin=subprocess.DEVNULL, capture_output=True
    )
    try:
        flags = json.loads(done.stdout)["flags"]
    except ValueError:
        said = done.stderr.decode(errors="replace").strip()
        if "unknown kind" in said:
            raise InvalidArgument(
                f"'{command[-1]}' is no kind of model; {_kinds(program)}"
            ) from None
        raise Error(f"{program} doesn't work, or is older than this package: {said}") from None
    return {flag["name"].replace("-", "_"): flag for flag in flags if flag["name"] not in _OURS}


def _kinds(program: str) -> str:
    page = subprocess.run([program, "train", "--help"], capture_output=True, text=True).stdout
    return "there are " + ", ".join(re.findall(r"^  (\w+) ", page, re.M))


def listed(value: Any) -> list[Any]:
    """The items of a keyword that takes one value or several."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, _COLLECTIONS) else [value]


def _spell(keyword: str, value: Any, flag: Fields) -> list[str]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, _COLLECTIONS):
        return [_spell_one(keyword, value, flag)]
    texts = [_spell_one(keyword, item, flag) for item in value]
    return texts if flag["repeats"] else [",".join(texts) or "none"]


def _spell_one(keyword: str, value: Any, flag: Fields) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bool) and flag.get("value") == "yes|no":
        return "yes" if value else "no"
    if isinstance(value, (str, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, numbers.Real):
        return str(value)
    raise InvalidArgument(f"{keyword}= takes text or numbers, not {type(value).__name__}")
