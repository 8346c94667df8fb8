"""Training jobs from file to model, on 1 to 16 machines that have a tenth of a core each."""

from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack

from hosts import require_root
from processes import cores
from section import Bench
from small_cluster import SHARE, Layout, Outcome, SmallCluster
from workloads import Workload, workloads

SIZES = 1, 4, 8, 16
SPARE = 0.25  # of a core, for the kernel and the switch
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


def cores_of(layout: Layout) -> float:
    """The machine of the merger is mostly idle."""
    return SHARE * (layout.machines + 0.5)


def measure(bench: Bench) -> None:
    require_root()
    bench.report.rounds = 1
    works = workloads(bench)
    runs = sorted((each, name) for name, work in works.items() for each in layouts(work).values())
    started: dict[tuple[Layout, str], Future[Outcome]] = {}
    with ThreadPoolExecutor(len(runs)) as pool:
        busy: dict[Future[Outcome], float] = {}
        for layout, name in runs:
            while busy and sum(busy.values()) + cores_of(layout) > cores() - SPARE:
                for ended in wait(busy, return_when=FIRST_COMPLETED).done:
                    del busy[ended]
            started[layout, name] = pool.submit(train, bench, layout, works[name])
            busy[started[layout, name]] = cores_of(layout)
    for name, work in works.items():
        report(bench, work, {each: started[each, name].result() for each in layouts(work).values()})
