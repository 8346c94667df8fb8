"""A quantity that is measured once in each round."""

import itertools
import math
import statistics
from collections.abc import Iterable


class Figure:
    """Arithmetic goes round by round, so a ratio compares runs that were made side by side."""

    def __init__(self, samples: Iterable[float]) -> None:
        self.samples = [float(sample) for sample in samples]
        self.median = statistics.median(self.samples)
        self.low, self.high = min(self.samples), max(self.samples)

    def _pairs(self, other: "Figure | float") -> Iterable[tuple[float, float]]:
        """What was measured only once stands for every round."""
        ours, theirs = self.samples, other.samples if isinstance(other, Figure) else [other]
        if len(ours) == 1 or len(theirs) == 1:
            return itertools.product(ours, theirs)
        return zip(ours, theirs, strict=True)

    def __mul__(self, other: "Figure | float") -> "Figure":
        return Figure(a * b for a, b in self._pairs(other))

    def __truediv__(self, other: "Figure | float") -> "Figure":
        return Figure(a / b for a, b in self._pairs(other))

    def __rtruediv__(self, other: float) -> "Figure":
        return Figure(b / a for a, b in self._pairs(other))

    def __format__(self, spec: str) -> str:
        """The median, then the range unless it rounds to one value."""
        spec = spec or three_digits(self.median)
        median, low, high = (format(value, spec) for value in (self.median, self.low, self.high))
        return median if low == high else f"{median} ({low}–{high})"


def three_digits(value: float) -> str:
    """The format that shows at least three significant digits, and no exponent."""
    magnitude = math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 2
    return f",.{max(0, 2 - magnitude)}f"


def least(figures: Iterable[Figure]) -> Figure:
    """The one with the lowest median, such as a peer's time at its best setting."""
    return min(figures, key=lambda figure: figure.median)
