"""What this machine is."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from processes import cores


class Kernels(NamedTuple):
    title: str
    cpu_flags: set[str]


# By their names in GRADBUS_KERNELS, the widest first.
KERNELS = {
    "avx512": Kernels("AVX-512", {"avx512f", "avx512bw", "avx512dq", "avx512vl"}),
    "avx2": Kernels("AVX2", {"avx2", "fma"}),
    "portable": Kernels("portable", set()),
}
# With one of these set, the figures are not what the CPU would give.
OVERRIDES = "GRADBUS_KERNELS", "OPENBLAS_CORETYPE"


def cpu_field(name: str) -> str:
    found = re.search(rf"^{name}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""


def kernels() -> list[str]:
    """Those that the CPU can run."""
    flags = set(cpu_field("flags").split())
    return [name for name, each in KERNELS.items() if each.cpu_flags <= flags]


def description() -> str:
    model = cpu_field("model name") or "An unnamed CPU"
    overrides = "".join(f", {name}={os.environ[name]}" for name in OVERRIDES if os.getenv(name))
    return f"{model} ({KERNELS[kernels()[0]].title}), {cores()} cores{overrides}"
