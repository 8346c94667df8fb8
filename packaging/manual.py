"""Usage: manual.py PROGRAM. Prints a man page made from its --help, and from its commands'."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PROGRAMS = ["gradbus", "gradbus-merger", "gradbus-shard", "gradbus-worker"]
OPTION = re.compile(r" +(?:(-\w), )?(--[\w-]+) (?:([A-Z][^ a-z]*|[^ ]+\|[^ ]+) )? *(.*)")
# `train` shows the numbers that suit this machine, and a manual is read on others.
LOCAL_DEFAULT = re.compile(r"(--(?:shards|workers) N .*)\(default \d+\)")
FOOT = r""".SH ENVIRONMENT
Every option is also a variable: \fB\-\-some\-name\fR is \fBGRADBUS_SOME_NAME\fR.
An option wins over its variable.
.SH EXIT STATUS
0 when done, 1 after a failure, and 2 for wrong usage.
.SH SEE ALSO"""


def escape(text: str) -> str:
    return r"\&" + text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")


def item(term: str, value: str | None, meaning: str) -> str:
    argument = rf" \fI{escape(value)}\fR" if value else ""
    return f".TP\n\\fB{escape(term)}\\fR{argument}\n{escape(meaning)}"


class Help:
    """Paragraphs: the usage line, the summary, then options, subcommands or anything else."""

    def __init__(self, *words: str) -> None:
        self.words = words
        text = subprocess.check_output([*words, "--help"], encoding="utf-8")
        if "train" in words:
            text = LOCAL_DEFAULT.sub(r"\1(default: by the model and the cores)", text)
        usage, self.summary, *rest = text.strip().split("\n\n")
        self.usage = usage.removeprefix("Usage: ")
        self.options: list[str] = []
        self.commands: list[list[str]] = []
        self.notes: list[str] = []
        for paragraph in rest:
            title, *lines = paragraph.splitlines()
            if title.startswith("Options"):
                self.options = lines
            elif title.endswith("each with its own --help:"):
                self.commands = [line.split(maxsplit=1) for line in lines]
            else:
                self.notes.append(paragraph)

    def body(self) -> Iterator[str]:
        yield from map(escape, self.summary.splitlines())
        for line in self.options:
            match = OPTION.fullmatch(line)
            if not match:
                sys.exit(f"{self.usage}: can't read the option {line!r}")
            letter, name, value, meaning = match.groups()
            yield item(f"{letter}, {name}" if letter else name, value, meaning)
        for name, meaning in self.commands:
            yield item(name, None, meaning)
        for note in self.notes:
            yield from [".PP", ".nf", *map(escape, note.splitlines()), ".fi"]

    def subsections(self) -> Iterator[str]:
        for name, _ in self.commands:
            command = Help(*self.words, name)
            yield f".SS {escape(command.usage)}"
            yield from command.body()
            yield from command.subsections()


def manual(program: Path) -> Iterator[str]:
    top = Help(str(program.absolute()))
    release = subprocess.check_output([*top.words, "--version"], encoding="utf-8").strip()
    purpose = top.summary.splitlines()[0].rstrip(".")
    yield f'.TH {program.name.upper()} 1 "" "{release}"'
    yield f".SH NAME\n{program.name} \\- {purpose[0].lower()}{purpose[1:]}"
    yield f".SH SYNOPSIS\n{escape(top.usage)}\n.SH DESCRIPTION"
    yield from top.body()
    if top.commands:
        yield ".SH COMMANDS"
        yield from top.subsections()
    yield FOOT
    yield ",\n".join(f".BR {other} (1)" for other in PROGRAMS if other != program.name)


if __name__ == "__main__":
    print(*manual(Path(sys.argv[1])), sep="\n")
