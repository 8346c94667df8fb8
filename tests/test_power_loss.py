"""Cuts the power after every write, sync, rename and removal that the store makes."""

import os
import shutil
import subprocess
from pathlib import Path

from disk import Disk

BUILD = Path(os.environ.get("GRADBUS_TEST_BUILD", Path(__file__).parent.parent / "build"))
DRIVER = BUILD / "tests/storage/tally_driver"


def drive(arguments, environment):
    run = subprocess.run(
        [DRIVER, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout.splitlines()


def crashes_that_lose_records(tmp_path, sync):
    """Fails if any crash leaves a directory that won't open, or records out of order."""
    disk = Disk(BUILD, tmp_path)
    drive(["write", disk.path, sync], disk.environment(record=True))
    assert sum(call[:2] == ("rename", "snapshot.part") for call in disk.calls()) >= 5
    crashes = disk.crashes(mixtures=4)
    images = [crash.write_to(disk.root / f"crash{i}") for i, crash in enumerate(crashes)]
    counts = drive(["count", *images], disk.environment(rebooted=True))
    for crash, count, image in zip(crashes, counts, images, strict=True):
        assert count.isdigit(), (crash, count)
        shutil.rmtree(image)
    return [c for c, count in zip(crashes, counts, strict=True) if int(count) < c.acknowledged]


def test_with_sync_always_no_crash_loses_an_acknowledged_record(tmp_path):
    assert crashes_that_lose_records(tmp_path, "always") == []


def test_without_sync_a_power_loss_loses_records_but_a_kill_does_not(tmp_path):
    losses = crashes_that_lose_records(tmp_path, "never")
    assert {crash.kept for crash in losses} == {"none", "some"}
