"""Chart geometry, in percent of the plot area so that a chart scales to any width.

templates/charts.html renders it as SVG.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

TARGET_TICK_INTERVALS = 4
MAX_LABELS = 5


class Axis(NamedTuple):
    low: float
    high: float
    step: float

    def to_percent(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[float]:
        return [self.low + n * self.step for n in range(round((self.high - self.low) / self.step) + 1)]

    @property
    def decimals(self) -> int:
        """The number of decimal places needed to distinguish adjacent ticks."""
        return max(0, -math.floor(math.log10(self.step) + 1e-9))


class Segment(NamedTuple):
    start: float
    size: float
    series_index: int


def build_axis(values: Sequence[float], *, from_zero: bool = True, min_step: float = 1e-6) -> Axis:
    """Return an axis that covers `values`, with a step of 1, 2 or 5 times 10^n."""
    domain_values = [*values, 0] if from_zero or not values else values
    low, high = min(domain_values), max(domain_values)
    raw_step = max(((high - low) or abs(high) or 1) / TARGET_TICK_INTERVALS, min_step)
    magnitude = 10.0 ** math.floor(math.log10(raw_step))
    step = next(magnitude * size for size in (1, 2, 5, 10) if magnitude * size >= raw_step * (1 - 1e-9))
    first_tick_index = math.floor(low / step)
    return Axis(first_tick_index * step, max(math.ceil(high / step), first_tick_index + 1) * step, step)


def stack_segments(values: Sequence[float], scale: Axis) -> list[Segment]:
    """Lay out a stacked bar: positive `values` accumulate above zero, and negative ones below it."""
    segments, offsets = [], {True: 0.0, False: 0.0}
    for series_index, value in enumerate(values):
        start = offsets[value > 0]
        offsets[value > 0] += value
        if value:
            low, high = sorted((scale.to_percent(start), scale.to_percent(start + value)))
            segments.append(Segment(low, round(high - low, 2), series_index))
    return segments


def build_stack_axis(stacks: Sequence[Sequence[float]]) -> Axis:
    """Return the smallest axis that contains every stacked bar in `stacks`."""
    low = min((sum(min(value, 0) for value in values) for values in stacks), default=0)
    high = max((sum(max(value, 0) for value in values) for values in stacks), default=0)
    return Axis(low, high if high > low else low + 1, 1)


def select_label_indices(count: int) -> range:
    """Return at most MAX_LABELS evenly spaced indices below `count`, including the last."""
    return range(count - 1, -1, -max(math.ceil(count / MAX_LABELS), 1))


def collect_non_null_values(series: Mapping[str, Sequence[float | None]]) -> list[float]:
    return [value for values in series.values() for value in values if value is not None]
