"""A short run of run_faults.py. Its pauses are reported, and not tested."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from etcd_server import PROGRAM as ETCD
from machines import need_namespaces

KINDS = [
    "lost_machine",
    "machine_reached_only_by_clients",
    "shard_wakes_after_replacement",
    "merger_wakes_after_replacement",
    "etcd_away",
    "reshard_with_a_kill",
]


@pytest.mark.heavy
def test_totals_stay_exact_through_faults(tmp_path):
    need_namespaces()
    if not ETCD or not shutil.which("nft"):
        pytest.skip("needs etcd and nftables")
    command = [sys.executable, Path(__file__).with_name("run_faults.py"), "--folder", tmp_path]
    command += ["--faults", str(len(KINDS)), "--kinds", *KINDS]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"| all | {len(KINDS)} |" in done.stdout
