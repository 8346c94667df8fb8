"""What gradbus finds in some inputs, by way of tests/support/read_input.c."""

import subprocess

from harness import BUILD, PATIENCE


def _run(paths, how, **options):
    command = [BUILD / "tests/support/read_input", how, *paths]
    return subprocess.run(command, capture_output=True, check=False, timeout=PATIENCE, **options)


def read(*paths, how="all", **options):
    """A tuple for each file: its name, any partitions, and its bytes."""
    done = _run(paths, how, **options)
    assert done.returncode == 0, done.stderr
    files, rest = [], done.stdout
    while rest:
        line, _, rest = rest.partition(b"\n")
        *about, size = line.decode().split("\t")
        files.append((*about, rest[: int(size)]))
        rest = rest[int(size) :]
    return files


def joined(*paths, **options):
    return b"".join(file[-1] for file in read(*paths, **options))


def attempt(*paths, how="all", **options):
    """The error, or None."""
    done = _run(paths, how, **options)
    assert done.returncode in (0, 1), done.stderr
    return done.stderr.decode() if done.returncode else None


def refusal(*paths, **options):
    message = attempt(*paths, **options)
    assert message
    return message
