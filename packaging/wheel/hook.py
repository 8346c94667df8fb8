"""Hatchling's build hook: puts the programs in the wheel, or else a note of why it couldn't."""

from __future__ import annotations

import os
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
sys.path.insert(0, str(HERE))

from bundle import ARROW_MODULE, PROGRAMS, Failure, bundle, run  # noqa: E402

FINISHED_BUILD = os.environ.get("GRADBUS_WHEEL_BUILD")
LAUNCHER = "_gradbus_launcher"


def obstacle() -> str | None:
    """What rules out the programs before any build tool is downloaded."""
    if FINISHED_BUILD:
        return None
    if os.environ.get("GRADBUS_CLIENT_ONLY", "0") not in ("", "0"):
        return "GRADBUS_CLIENT_ONLY was set."
    if sys.platform != "linux" or sys.maxsize < 2**32 or sys.byteorder != "little":
        return f"They need Linux on a little-endian 64-bit CPU, and this is {platform.platform()}."
    compilers = os.environ.get("CC", "").split()[:1] or ["cc", "gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return with_advice(f"There was no C compiler ({' or '.join(compilers)}).")
    return None


def with_advice(reason: str) -> str:
    listed = re.findall(r"build_packages=\((.*?)\)", (ROOT / "scripts/common.sh").read_text(), re.S)
    return (
        f"{reason}\nOn Debian or Ubuntu, run: apt-get install {' '.join(listed[0].split())}\n"
        "Then install gradbus again, with pip's --force-reinstall and --no-cache-dir."
    )


def platform_tag() -> str:
    library, version = platform.libc_ver()
    kind = "_".join(["manylinux", *version.split(".")[:2]]) if library == "glibc" else "linux"
    return f"{kind}_{platform.machine()}"


class ProgramsHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        if obstacle():
            return []
        return ["patchelf>=0.17", *([] if FINISHED_BUILD else ["meson>=1", "ninja", "pip"])]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="gradbus-wheel-")
        scratch = Path(self._scratch.name)
        reason = obstacle() or self._add_programs(scratch, build_data)
        if reason:
            self.app.display_warning(f"Leaving out the gradbus programs. {reason}")
            (scratch / "missing.txt").write_text(reason, encoding="utf-8")
            build_data["force_include"][str(scratch / "missing.txt")] = "gradbus/_bin/missing.txt"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _add_programs(self, scratch: Path, build_data: dict[str, Any]) -> str | None:
        """Returns why it couldn't. A finished build's wheel is for others, and must be whole."""
        try:
            build = Path(FINISHED_BUILD) if FINISHED_BUILD else self._compile(scratch)
            lacking = ", ".join(bundle(build, scratch / "_bin"))
        except Failure as failure:
            if FINISHED_BUILD:
                self.app.abort(str(failure))
            return with_advice(f"Building them failed: {failure}")
        if lacking:
            complain = self.app.abort if FINISHED_BUILD else self.app.display_warning
            complain(f"The wheel lacks {lacking}.")
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag()}")
        build_data["force_include"][str(scratch / "_bin")] = "gradbus/_bin"
        build_data["force_include"][str(HERE / "launcher.py")] = f"{LAUNCHER}.py"
        # Not in pyproject.toml, or a client alone would hide or overwrite the system's programs.
        for name in PROGRAMS:
            self.metadata.core.scripts[name] = f"{LAUNCHER}:{name.replace('-', '_')}"
        return None

    def _compile(self, scratch: Path) -> Path:
        build, arrow = scratch / "build", ROOT / ".arrow" / platform.machine()
        if not arrow.exists():
            arrow = scratch / "arrow"
        run("meson", "setup", build, ROOT, "-Ddebug=false", "-Db_pie=true", "-Darrow=disabled")
        run("ninja", "-C", build, *(f"bin/{name}" for name in PROGRAMS))
        # The programs are of use without the module, which needs a download and a C++20 compiler.
        try:
            run("bash", ROOT / "scripts/arrow", arrow, env={**os.environ, "PYTHON": sys.executable})
            options = ["-Darrow=enabled", f"-Darrow_dir={arrow}"]
            run("meson", "setup", "--reconfigure", build, ROOT, *options)
            run("ninja", "-C", build, ARROW_MODULE)
        except Failure as failure:
            self.app.display_warning(str(failure))
        return build
