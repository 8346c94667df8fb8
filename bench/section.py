"""What a section is given: its settings, a way to take turns, and a report to fill."""

import math
import time
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from figure import Figure
from report import Comparison, Report, Table

USUAL_ROUNDS = 3

K = TypeVar("K")
T = TypeVar("T")


class Skipped(Exception):
    """The section can't run here, for the reason given. That is no failure."""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@dataclass
class Bench:
    report: Report
    folder: Path  # the section's own, removed after it
    cache: Path  # for inputs that several sections use
    data: Path  # the data sets, which may be absent

    @property
    def quick(self) -> bool:
        return self.report.quick

    @property
    def rounds(self) -> int:
        return self.report.rounds

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def take_turns(
        self,
        runs: Mapping[K, Callable[[], T]],
        rounds: int | None = None,
        warm_up: bool = False,
        once: Container[K] = (),
        within_seconds: float = math.inf,
    ) -> dict[K, list[T]]:
        """Calls each once a round, so that a slow spell of the machine falls on all alike. Those in
        `once` take part only in the first round. After the two that give a spread, no round starts
        that would end later than `within_seconds`."""
        for run in runs.values() if warm_up else ():
            run()
        results: dict[K, list[T]] = {name: [] for name in runs}
        start = ended = time.perf_counter()
        for turn in range(rounds or self.rounds):
            began = ended
            for name, run in runs.items():
                if turn == 0 or name not in once:
                    results[name].append(run())
            ended = time.perf_counter()
            if turn > 0 and (ended - start) + (ended - began) > within_seconds:
                self.report.rounds = turn + 1
                break
        return results

    def race(
        self,
        runs: Mapping[K, Callable[[], float]],
        rounds: int | None = None,
        warm_up: bool = False,
    ) -> dict[K, Figure]:
        """`take_turns` for runs that each return one number."""
        turns = self.take_turns(runs, rounds, warm_up)
        return {name: Figure(samples) for name, samples in turns.items()}

    def data_set(self, name: str) -> Path:
        if not (self.data / name).exists():
            raise Skipped(f"there is no {self.data / name}")
        return self.data / name

    def table(self, *header: str) -> Table:
        self.report.tables.append(Table(list(header)))
        return self.report.tables[-1]

    def compare(
        self,
        work: str,
        peer: str,
        figure: Figure | float,
        at_least: float | None = None,
        at_most: float | None = None,
        chart: bool = False,
    ) -> None:
        """A charted figure is a ratio: of speeds, or of times if it has `at_most`."""
        samples = figure.samples if isinstance(figure, Figure) else [figure]
        rounded = [float(f"{sample:.5g}") for sample in samples]
        self.report.comparisons.append(Comparison(work, peer, rounded, at_least, at_most, chart))

    def note(self, sentence: str) -> None:
        if sentence not in self.report.notes:
            self.report.notes.append(sentence)
