"""Copies a build's programs into a folder, with every library that they need and its license.

auditwheel can't do this: it doesn't see what is loaded on demand, and it renames what it copies.
Here the names stay. Nothing clashes with other packages, since Python never loads these libraries.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path

PROGRAMS = ["gradbus", "gradbus-merger", "gradbus-shard", "gradbus-worker"]
ARROW_MODULE = "formats/arrow/gradbus-arrow.so"
ON_DEMAND = ["libarchive.so.13", "libcurl.so.4", "libopenblas.so.0"]
# manylinux promises these. Plugins and the C library's own modules may need the system's versions.
OF_THE_SYSTEM = re.compile(
    r"ld-|lib(anl|c|c\.musl-\w+|dl|gcc_s|m|mvec|pthread|resolv|rt|stdc\+\+|util)\.so"
)


class Failure(Exception):
    pass


def run(*words: str | Path, env: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", env=env)
    except OSError as error:
        raise Failure(f"can't run {words[0]}: {error.strerror}") from None
    if done.returncode != 0:
        lines = (done.stdout + done.stderr).strip().splitlines()
        errors = [line for line in lines if "error:" in line.lower()]
        raise Failure("\n".join(errors[:3] or lines[-3:] or [f"{words[0]} failed"]))
    return done.stdout


def bundle(build: Path, folder: Path) -> list[str]:
    """Fills `folder`, and returns the names of the optional parts that this machine lacks."""
    programs, libraries = folder / "bin", folder / "lib/gradbus"
    programs.mkdir(parents=True)
    libraries.mkdir(parents=True)
    for name in PROGRAMS:
        run("strip", "-o", programs / name, build / "bin" / name)
    linked = [build / "bin" / name for name in PROGRAMS]
    lacking = []
    if (build / ARROW_MODULE).exists():
        linked.append(build / ARROW_MODULE)
        run("strip", "-o", libraries / linked[-1].name, linked[-1])
    else:
        lacking.append("the Arrow module")

    probe = folder / "probe"
    shutil.copy(programs / PROGRAMS[0], probe)
    run("patchelf", *(word for name in ON_DEMAND for word in ("--add-needed", name)), probe)
    needed = dict(
        re.findall(r"^\t(\S+) => (.*?)(?: \(0x\w+\))?$", run("ldd", *linked, probe), re.M)
    )
    probe.unlink()

    origins = {}
    for name, path in sorted(needed.items()):
        if path == "not found":
            lacking.append(name)
        elif not OF_THE_SYSTEM.match(os.path.basename(name)):
            shutil.copyfile(path, libraries / name)
            origins[name] = Path(path)

    # Unlike a RUNPATH, a program's RPATH also serves the libraries that have none, and comes before
    # LD_LIBRARY_PATH, which conda and CUDA setups fill with other versions.
    run("patchelf", "--remove-rpath", *libraries.iterdir())
    run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib/gradbus", *programs.iterdir())
    return lacking + _copy_licenses(origins, folder / "licenses")


def _copy_licenses(origins: dict[str, Path], folder: Path) -> list[str]:
    folder.mkdir()
    lacking, index = [], ["Each library in ../lib/gradbus, its source package, and its license:\n"]
    owners = _debian_owners() if shutil.which("dpkg-query") else {}
    for name, path in origins.items():
        source, files = _provenance(path, owners)
        files = [file for file in files if file.is_file()]
        if not files:
            lacking.append(f"the license of {name}")
        text = b"\n".join(file.read_bytes() for file in files)
        # Debian's files only refer to the text of the common licenses.
        for file in Path("/usr/share/common-licenses").glob("*"):
            if bytes(file) in text:
                shutil.copyfile(file, folder / file.name)
        license_file = f"{source.split()[0]}.txt"
        if files:
            (folder / license_file).write_bytes(text)
        index.append(f"{name}: {source}, {license_file if files else 'unknown'}")
    (folder / "README.txt").write_text("\n".join(index) + "\n")
    return lacking


def _debian_owners() -> dict[str, str]:
    """By their real paths, since dpkg may know /usr/lib as /lib."""
    found = re.findall(r"^([^ ,]+): (/.*)$", run("dpkg-query", "--search", "*/lib*.so*"), re.M)
    return {os.path.realpath(path): package for package, path in found}


def _provenance(library: Path, debian_owners: dict[str, str]) -> tuple[str, list[Path]]:
    """The name and version of its source, and the files with its license."""
    if (library.parent / "arrow-LICENSE.txt").exists():
        version = (library.parent / "version").read_text().strip()
        return f"pyarrow {version}", sorted(library.parent.glob("arrow-*.txt"))
    path = os.path.realpath(library)
    if package := debian_owners.get(path):
        source = run("dpkg-query", "-Wf", "${source:Package} ${source:Version}", package)
        return source, [Path("/usr/share/doc", package.split(":")[0], "copyright")]
    try:
        source = run("rpm", "-qf", "--queryformat", "%{NAME} %{SOURCERPM}", path)
        return source, [Path(line) for line in run("rpm", "-qfL", path).splitlines()]
    except Failure:
        return "unknown", []
