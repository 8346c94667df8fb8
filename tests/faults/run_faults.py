#!/usr/bin/env python3
"""Strikes replicated clusters with faults while they are under load, and checks that no change is
lost or doubled and no read is stale. It needs root, for network namespaces.

A seed fixes the kinds of fault and their order, but not how the processes interleave.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "tests/support")]

from fault_kinds import KINDS, Faults  # noqa: E402
from fault_load import Load  # noqa: E402
from fault_site import Site  # noqa: E402


def schedule(rng, kinds, count):
    """Each kind comes once before any comes again."""
    order = []
    while len(order) < count:
        order += rng.sample(kinds, len(kinds))
    return order[:count]


def strike(folder, seed, kinds, count):
    """One cluster. Odd seeds have two copies of each shard, and even ones three."""
    rng = random.Random(seed)
    order = schedule(rng, kinds, count)
    with Site(folder, replicas=3 - seed % 2) as site, (folder / "results").open("w", 1) as results:
        load = Load(site)
        faults = Faults(site, load, rng)
        load.wait_for_round()
        for kind in order:
            print(time.strftime("%T"), kind, flush=True)
            load.take_pause()
            getattr(faults, kind)()
            site.wait_until_whole()
            load.wait_for_round()
            print(json.dumps({"kind": kind, "pause": load.take_pause()}), file=results)
        print(json.dumps(load.finish()), file=results)


def start_cluster(folder, seed, kinds, count):
    """Whatever it starts ends with it, as it has the process ids' namespace to itself."""
    folder.mkdir(parents=True)
    command = ["setpriv", "--pdeathsig=KILL"]
    command += ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", sys.executable]
    command += [__file__, "--inside", f"--folder={folder}", f"--seed={seed}", f"--faults={count}"]
    with (folder / "log").open("w") as log:
        # Linux shares the processors out by session, and a starved cluster seems to have faults.
        return subprocess.Popen(
            [*command, "--kinds", *kinds], stdout=log, stderr=log, start_new_session=True
        )


def summarize(folders):
    pauses, work = defaultdict(list), Counter()
    for path in (folder / "results" for folder in folders):
        for record in map(json.loads, path.read_text().splitlines() if path.exists() else []):
            if "kind" in record:
                pauses[record["kind"]].append(record["pause"])
            else:
                work.update(record)
    rows = {**dict(sorted(pauses.items())), "all": [p for each in pauses.values() for p in each]}
    print("| Fault | Count | Median pause, s | Longest pause, s |\n|---|--:|--:|--:|")
    for kind, each in rows.items():
        if each:
            middle = statistics.median(each)
            print(f"| {kind.replace('_', ' ')} | {len(each)} | {middle:.2f} | {max(each):.2f} |")
    print(", ".join(f"{count} {what}" for what, count in work.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=len(KINDS), help="how many, in all")
    parser.add_argument("--clusters", type=int, default=1, help="how many run side by side")
    parser.add_argument("--seed", type=int, default=1, help="of the first cluster")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, metavar="KIND")
    parser.add_argument("--folder", type=Path, help="for data and logs; by default a new one")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return strike(options.folder, options.seed, options.kinds, options.faults)
    top = (options.folder or Path(tempfile.mkdtemp(prefix="gradbus-faults-"))).resolve()
    running = {}
    for i in range(options.clusters):
        seed, count = options.seed + i, len(range(i, options.faults, options.clusters))
        folder = top / f"seed-{seed}"
        running[folder] = start_cluster(folder, seed, options.kinds, count)
    failed = [folder for folder, process in running.items() if process.wait() != 0]
    summarize(running)
    for folder in failed:
        print(f"\n{folder} failed:\n{(folder / 'log').read_text()[-3000:]}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
