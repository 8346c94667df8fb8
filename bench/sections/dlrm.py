"""A DLRM with 26 tables beside TorchRec, on CPUs. bench/dlrm.py trains it."""

import json
import os
from pathlib import Path

from figure import Figure
from processes import run
from section import Bench, Skipped

PEER = "TorchRec"


def measure(bench: Bench) -> None:
    if not (python := os.environ.get("TORCHREC_PYTHON")):
        raise Skipped("TORCHREC_PYTHON is not set; scripts/bench would provide it")
    program = Path(__file__).parents[1] / "dlrm.py"
    sizes = bench.size((20, 1_000_000), quick=(2, 1000))
    usage = run(python, program, bench.rounds, *sizes, env={"GLOO_SOCKET_IFNAME": "lo"})
    results = json.loads(usage.output.splitlines()[-1])
    times = {name: Figure(samples) for name, (samples, _) in results.items()}
    table = bench.table("Tables", "Milliseconds a step", f"Speed, over {PEER}'s", "Last loss")
    for name, (_, loss) in results.items():
        table.row(name, times[name], times[PEER] / times[name], loss)
    ours = times["gradbus, `prefetch`"]
    bench.compare("DLRM, 26 tables", PEER, times[PEER] / ours, at_least=1, chart=True)
