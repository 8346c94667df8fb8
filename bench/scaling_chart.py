"""Draws speed against machines, as measured and as projected beyond that."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from chart import INK, line, text
from scipy.optimize import nnls

LEFT, TOP, PLOT_WIDTH, PLOT_HEIGHT, LEGEND_WIDTH = 44, 30, 520, 330, 250
MOST_MACHINES, TOP_SPEED = 256, 64
MARKED = 64, 256
COLOURS = "#2f7de1", "#c2661a", "#2a9060", "#a062d0", "#d1495b"


def projection(speedups: dict[int, float]) -> Callable[[float], float]:
    """Fits the time as a + b / n + c n, as in the universal scalability law: what one process does,
    what the machines share, and what each machine adds for the others. Errors count as relative."""
    machines, speeds = np.array(list(speedups.items())).T
    terms = np.column_stack([machines**0, 1 / machines, machines])
    (a, b, c), _ = nnls(terms * speeds[:, None], np.ones(len(speeds)))
    return lambda n: float(1 / (a + b / n + c * n))


def x_of(machines: float) -> float:
    return LEFT + PLOT_WIDTH * math.log2(machines) / math.log2(MOST_MACHINES)


def y_of(speed: float) -> float:
    return TOP + PLOT_HEIGHT * (1 - math.log2(max(speed, 1)) / math.log2(TOP_SPEED))


def path(points: Iterable[tuple[float, float]], style: str) -> str:
    corners = " ".join(f"{x_of(n):.1f},{y_of(min(speed, TOP_SPEED)):.1f}" for n, speed in points)
    return f'<polyline points="{corners}" fill="none" {style}/>'


def axes() -> list[str]:
    faint, bottom, right = 'stroke-opacity="0.25"', TOP + PLOT_HEIGHT, LEFT + PLOT_WIDTH
    parts = [text(0, TOP - 14, "Speed over that of one machine", 'font-weight="600"')]
    for tick in (2**power for power in range(MOST_MACHINES.bit_length())):
        parts.append(line(x_of(tick), TOP, x_of(tick), bottom, faint))
        parts.append(text(x_of(tick), bottom + 18, f"{tick}", 'text-anchor="middle"'))
        if tick <= TOP_SPEED:
            parts.append(line(LEFT, y_of(tick), right, y_of(tick), faint))
            parts.append(text(LEFT - 6, y_of(tick) + 4, f"{tick}×", 'text-anchor="end"'))
    caption = "Machines. Dots are measured; dashed lines are projections."
    return [*parts, text(LEFT, bottom + 40, caption)]


def draw(works: dict[str, dict[str, float]]) -> str:
    legend = LEFT + PLOT_WIDTH + 16
    parts = [*axes(), path([(1, 1), (TOP_SPEED, TOP_SPEED)], f'stroke="{INK}"')]
    parts.append(text(legend, TOP + 4, f"Projected at {' and '.join(map(str, MARKED))}"))
    for row, ((work, saved), colour) in enumerate(zip(works.items(), COLOURS, strict=False)):
        measured = {int(machines): speed for machines, speed in saved.items()}
        projected, pen = projection(measured), f'stroke="{colour}" stroke-width="2"'
        beyond = np.geomspace(max(measured), MOST_MACHINES, 20)
        parts.append(path(measured.items(), pen))
        parts.append(path(((n, projected(n)) for n in beyond), f'{pen} stroke-dasharray="5 4"'))
        for n, speed in measured.items():
            parts.append(f'<circle cx="{x_of(n):.1f}" cy="{y_of(speed):.1f}" r="3" {pen}/>')
        speeds = map(projected, MARKED)
        figures = " and ".join(f"{speed:.{int(speed < 1)}f}×" for speed in speeds)
        label = f"{work.replace('`', '')}: {figures}"
        parts.append(text(legend, TOP + 28 + 22 * row, label, f'fill="{colour}" font-weight="600"'))
    width, height = legend + LEGEND_WIDTH, TOP + PLOT_HEIGHT + 50
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">\n'
        "<title>The speed of training against the number of machines</title>\n"
        + "\n".join(parts)
        + "\n</svg>\n"
    )
