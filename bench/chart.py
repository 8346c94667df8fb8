"""Draws speed ratios as bars, in colours that show on light and dark pages alike."""

import math
from html import escape

from figure import Figure, three_digits
from report import Comparison

WIDTH, ROW, TOP, BOTTOM = 820, 26, 34, 28
WORK_X, PEER_X, PLOT_X, PLOT_WIDTH = 0, 290, 440, 325
# Each has a contrast of about 4 with both white and GitHub's dark background.
INK, AHEAD, BEHIND = "#757d87", "#2f7de1", "#c2661a"


def speed(comparison: Comparison) -> Figure:
    return comparison.figure if comparison.at_most is None else 1 / comparison.figure


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, style: str = "") -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{INK}" {style}/>'


def draw(comparisons: list[Comparison], caption: str) -> str:
    """Bars start at 1 on a logarithmic axis, so twice as fast is as long as half as fast."""
    speeds = [speed(comparison) for comparison in comparisons]
    first = min([-1, *(math.floor(math.log2(each.low)) for each in speeds)])
    last = max([1, *(math.ceil(math.log2(each.high)) for each in speeds)])
    bottom = TOP + ROW * len(comparisons)

    def x_of(ratio: float) -> float:
        return PLOT_X + PLOT_WIDTH * (math.log2(ratio) - first) / (last - first)

    bold = 'font-weight="600"'
    parts = [text(WORK_X, TOP - 12, "Speed of gradbus at", bold)]
    parts.append(text(PEER_X, TOP - 12, "over that of", bold))
    for tick in (2.0**power for power in range(first, last + 1)):
        faint = "" if tick == 1 else 'stroke-opacity="0.25"'
        parts.append(line(x_of(tick), TOP - 4, x_of(tick), bottom, faint))
        parts.append(text(x_of(tick), TOP - 12, f"{tick:g}×", 'text-anchor="middle"'))
    for row, (comparison, ratio) in enumerate(zip(comparisons, speeds, strict=True)):
        y, colour = TOP + ROW * (row + 0.5), AHEAD if ratio.median >= 1 else BEHIND
        left, right = sorted([x_of(1), x_of(ratio.median)])
        label = f"{ratio.median:{three_digits(ratio.median)}}×"
        parts += [
            text(WORK_X, y + 4.5, comparison.work.replace("`", "")),
            text(PEER_X, y + 4.5, comparison.peer.replace("`", "")),
            f'<rect x="{left:.1f}" y="{y - 8}" width="{right - left:.1f}" height="16" '
            f'fill="{colour}" fill-opacity="0.8"/>',
            line(x_of(ratio.low), y, x_of(ratio.high), y, 'stroke-width="2"'),
            text(max(x_of(1), x_of(ratio.high)) + 6, y + 4.5, label, f'fill="{colour}" {bold}'),
        ]
    parts.append(text(WORK_X, bottom + 20, caption, 'font-size="12"'))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + BOTTOM}" '
        f'width="{WIDTH}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">\n'
        "<title>The speed of gradbus over that of its peers</title>\n"
        + "\n".join(parts)
        + "\n</svg>\n"
    )
