"""Training jobs from file to model, on 1 to 16 machines that have a tenth of a core each."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from hosts import require_root
from processes import cores
from section import Bench
from small_cluster import SHARE, Layout, Outcome, SmallCluster
from workloads import Workload, workloads

SIZES = 1, 4, 8, 16
SPARE = 0.15  # of a core, for the kernel and the switch
SLOW = "one slow worker"
ROLES = "worker", "shard", "merger", "command"


def variants(machines: int) -> dict[str, Layout]:
    return {
        "streamed": Layout(machines, streamed=True),
        "1 ms of delay": Layout(machines, delay=0.001),
        SLOW: Layout(machines, straggler=True),
    }


def layouts(work: Workload) -> dict[str, Layout]:
    plain = {f"{n}": Layout(n) for n in SIZES if n <= work.machines}
    return plain | {f"{work.machines}, {how}": v for how, v in variants(work.machines).items()}


def train(bench: Bench, layout: Layout, work: Workload) -> Outcome:
    with ExitStack() as stack:
        cluster = SmallCluster(stack, layout, bench.cache)
        return cluster.train([*work.arguments, "-o", cluster.head.folder / f"model{work.suffix}"])


def report(bench: Bench, work: Workload, outcomes: dict[Layout, Outcome]) -> None:
    cpu_columns = (f"CPU s, {role}" for role in ROLES)
    table = bench.table(
        f"{work.title}: machines", "Seconds", "Speed", *cpu_columns, "MB a machine", "MB, merger"
    )
    speed = {each: outcomes[Layout(1)].seconds / o.seconds for each, o in outcomes.items()}
    for name, layout in layouts(work).items():
        seconds, cpu, *traffic = outcomes[layout]
        table.row(name, seconds, speed[layout], *map(cpu.get, ROLES), *(n / 1e6 for n in traffic))

    most, name = Layout(work.machines), f"{work.title}, {work.machines} machines"
    bench.compare(name, "one machine", speed[most], at_least=work.target, chart=True)
    slowed = speed[most] / speed[variants(work.machines)[SLOW]]
    bench.compare(f"{name}, time with {SLOW}", "none slow", slowed, at_most=1.15)
    sizes = (n for n in SIZES if n <= work.machines)
    bench.report.speedups[work.title] = {f"{n}": round(speed[Layout(n)], 3) for n in sizes}


def measure(bench: Bench) -> None:
    require_root()
    bench.report.rounds = 1
    works = workloads(bench)
    outcomes: dict[str, dict[Layout, Outcome]] = {name: {} for name in works}
    for layout in sorted({each for work in works.values() for each in layouts(work).values()}):
        names = [name for name, work in works.items() if layout in layouts(work).values()]
        at_once = int((cores() - SPARE) / (SHARE * (layout.machines + 1)))
        with ThreadPoolExecutor(max(1, at_once)) as pool:
            done = pool.map(partial(train, bench, layout), (works[name] for name in names))
            for name, outcome in zip(names, done, strict=True):
                outcomes[name][layout] = outcome
    for name, work in works.items():
        report(bench, work, outcomes[name])
