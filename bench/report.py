"""What a section found, and its forms as Markdown and JSON."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from figure import Figure, three_digits

Cell = str | int | float | Figure | None


def cell_text(cell: Cell) -> str:
    if isinstance(cell, float):
        return format(cell, three_digits(cell))
    if isinstance(cell, int):
        return f"{cell:,}"
    return "" if cell is None else format(cell)


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)

    def row(self, *cells: Cell) -> None:
        if len(cells) != len(self.header):
            raise ValueError(f"{len(cells)} cells under the headings {self.header}")
        self.rows.append([cell_text(cell) for cell in cells])

    def markdown(self) -> str:
        lines = [f"| {' | '.join(cells)} |" for cells in [self.header, *self.rows]]
        return "\n".join([lines[0], "|---" * len(self.header) + "|", *lines[1:]])


@dataclass
class Comparison:
    """A figure for each round and its target. With a peer, it is a ratio to that peer's figure."""

    work: str
    peer: str
    samples: list[float]
    at_least: float | None = None
    at_most: float | None = None
    chart: bool = False

    @property
    def figure(self) -> Figure:
        return Figure(self.samples)

    @property
    def missed(self) -> bool:
        median = self.figure.median
        too_low = self.at_least is not None and not median >= self.at_least
        return too_low or (self.at_most is not None and not median <= self.at_most)


def comparison_table(comparisons: list[Comparison]) -> Table:
    table = Table(["Figure", "Beside", "Measured"])
    for each in comparisons:
        table.row(each.work, each.peer, each.figure)
    return table


@dataclass
class Report:
    machine: str
    rounds: int
    quick: bool
    seconds: float = 0
    tables: list[Table] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # For each work, its speed over that of one machine, by the number of machines.
    speedups: dict[str, dict[str, float]] = field(default_factory=dict)

    def markdown(self) -> str:
        tables = [*self.tables, comparison_table(self.comparisons)]
        rounds = f"{self.rounds} round{'s' * (self.rounds != 1)}"
        scale = " of the quick mode, on small input" * self.quick
        origin = f"*{self.machine}; {rounds}{scale}.*"
        return "\n\n".join([*(t.markdown() for t in tables if t.rows), *self.notes, origin])


def charted(reports: dict[str, Report]) -> list[Comparison]:
    return [each for report in reports.values() for each in report.comparisons if each.chart]


def summary(reports: dict[str, Report]) -> str:
    return comparison_table(charted(reports)).markdown()


def save(reports: dict[str, Report], path: Path) -> None:
    fields = {name: asdict(report) for name, report in reports.items()}
    text = json.dumps(fields, indent=1, ensure_ascii=False)
    # A list of plain values reads better on one line.
    text = re.sub(r"\[\n[^\[\]{}]*\]", lambda found: re.sub(r"\n *", " ", found[0]), text)
    path.write_text(text + "\n", encoding="utf-8")


def load(path: Path) -> dict[str, Report]:
    def report(fields: dict[str, Any]) -> Report:
        fields["tables"] = [Table(**each) for each in fields["tables"]]
        fields["comparisons"] = [Comparison(**each) for each in fields["comparisons"]]
        return Report(**fields)

    saved = json.loads(path.read_bytes()) if path.exists() else {}
    return {name: report(fields) for name, fields in saved.items()}


def fill_in(page: str, blocks: dict[str, str]) -> str:
    """Replaces what stands between `<!-- bench NAME -->` and `<!-- end -->`, for each block."""

    def filled(found: re.Match[str]) -> str:
        if (name := found[1]) not in blocks:
            return found[0]
        return f"<!-- bench {name} -->\n\n{blocks[name]}\n\n<!-- end -->"

    return re.sub(r"<!-- bench (\w+) -->\n.*?<!-- end -->", filled, page, flags=re.DOTALL)
