"""Seeds and runs the fuzz targets that scripts/fuzz has built."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import seeds
from harness import ROOT

FUZZ_BUILD = ROOT / "build-fuzz"
TARGETS = sorted(
    path.stem for path in Path(__file__).parent.glob("*.c") if "int LLVMFuzzer" in path.read_text()
)
LIMITS = ["-timeout=60", "-rss_limit_mb=4096", "-max_len=16384", "-close_fd_mask=3"]


def fuzz(target, seconds):
    """A long run adds to the inputs that earlier ones have found. A brief one starts afresh."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder = Path(name)
        (first := folder / "seeds").mkdir()
        for number, seed in enumerate(getattr(seeds, target)(folder)):
            (first / str(number)).write_bytes(seed)
        found = FUZZ_BUILD / "inputs" / target if seconds else folder / "found"
        found.mkdir(parents=True, exist_ok=True)
        length = [f"-max_total_time={seconds}"] if seconds else ["-seed=1", "-runs=1500"]
        command = [FUZZ_BUILD / "tests/fuzz" / target, found, first, *LIMITS, *length]
        done = subprocess.run(
            [*command, f"-artifact_prefix={FUZZ_BUILD}/{target}-"],
            env=os.environ | {"TMPDIR": name, "ASAN_OPTIONS": "allocator_may_return_null=1"},
            capture_output=True,
            errors="replace",
            check=False,
        )
    last = re.findall(r"^#(\d+)\s.* cov: (\d+)", done.stderr, re.MULTILINE)[-1:]
    for runs, edges in last:
        print(f"{target}: {runs} inputs reached {edges} edges\n", end="", flush=True)
    if done.returncode:
        print(f"{target} FAILED:", re.sub(r"(?m)^#\d+\s.*\n", "", done.stderr)[-8000:], flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, help="for each target")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no target is named {min(unknown)}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda t: fuzz(t, options.seconds), options.targets or TARGETS))
    print(f"fuzz: {sum(passed)} passed, {passed.count(False)} failed")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
