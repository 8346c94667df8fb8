"""Draws speed ratios as bars, in colours that show on light and dark pages alike."""

import math
from html import escape

from figure import Figure
from report import Comparison

ROW, TOP, BOTTOM = 26, 34, 28
PLOT_WIDTH, FIGURE_WIDTH, GAP = 310, 48, 20
LETTER_WIDTH = 6.9  # on average, in the widest font that a browser is likely to pick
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
    heads = "Speed of gradbus at", "over that of"
    labels = [(each.work.replace("`", ""), each.peer.replace("`", "")) for each in comparisons]
    work_width, peer_width = (
        LETTER_WIDTH * max(map(len, column)) for column in zip(heads, *labels, strict=True)
    )
    peer_x = work_width + GAP
    figure_end = peer_x + peer_width + FIGURE_WIDTH
    width = round(max(figure_end + PLOT_WIDTH + 2 * GAP, LETTER_WIDTH * len(caption)))

    def x_of(ratio: float) -> float:
        return figure_end + GAP + PLOT_WIDTH * (math.log2(ratio) - first) / (last - first)

    bold = 'font-weight="600"'
    parts = [text(x, TOP - 12, head, bold) for x, head in zip((0, peer_x), heads, strict=True)]
    for tick in (2.0**power for power in range(first, last + 1)):
        faint = "" if tick == 1 else 'stroke-opacity="0.25"'
        parts.append(line(x_of(tick), TOP - 4, x_of(tick), bottom, faint))
        parts.append(text(x_of(tick), TOP - 12, f"{tick:g}×", 'text-anchor="middle"'))
    for row, ((work, peer), ratio) in enumerate(zip(labels, speeds, strict=True)):
        y, colour = TOP + ROW * (row + 0.5), AHEAD if ratio.median >= 1 else BEHIND
        left, right = sorted([x_of(1), x_of(ratio.median)])
        figure_style = f'fill="{colour}" text-anchor="end" {bold}'
        parts += [
            text(0, y + 4.5, work),
            text(peer_x, y + 4.5, peer),
            text(figure_end, y + 4.5, f"{ratio.median:.2f}×", figure_style),
            f'<rect x="{left:.1f}" y="{y - 8}" width="{right - left:.1f}" height="16" '
            f'fill="{colour}" fill-opacity="0.6"/>',
            line(x_of(ratio.low), y, x_of(ratio.high), y, 'stroke-width="2"'),
            *(line(x_of(end), y - 4, x_of(end), y + 4) for end in (ratio.low, ratio.high)),
        ]
    parts.append(text(0, bottom + 20, caption, 'font-size="12"'))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + BOTTOM}" '
        f'width="{width}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">\n'
        "<title>The speed of gradbus over that of its peers</title>\n"
        + "\n".join(parts)
        + "\n</svg>\n"
    )
