"""Runs a program under torchrun, on loopback."""

import os
import subprocess
import sys
from contextlib import contextmanager

from harness import ROOT, free_endpoint


@contextmanager
def torchrun(ranks, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_endpoint().split(':')[-1]}"]
    settings = {"PYTHONPATH": ROOT / "python", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [*command, *arguments], env=os.environ | settings, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
