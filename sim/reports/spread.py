"""A mean over seeds, with how far they lie apart."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Literal

from flower_amc.metrics.intervals import mean_interval
from sim.reports.table import Number, number

Spread = Literal["interval", "sd"]

NOTES = {
    "interval": "Means over seeds with 95 % Student-t intervals; of two seeds, both values.",
    "sd": "Means over seeds with their standard deviation.",
}


def _half_width(values: Sequence[float], spread: Spread) -> float | None:
    if len(values) < 2 or not all(map(math.isfinite, values)):
        return None
    return statistics.stdev(values) if spread == "sd" else mean_interval(values)[1]


def _shows_both(values: Sequence[float], spread: Spread) -> bool:
    """The interval of two seeds is thirteen times as wide as they lie apart."""
    return spread == "interval" and len(values) == 2


def ends_of(values: Sequence[float], spread: Spread) -> tuple[float, float, float]:
    """The mean, and the ends of its band or bar: NaN where there is none."""
    mean, half = sum(values) / len(values), _half_width(values, spread)
    if _shows_both(values, spread):
        return mean, min(values), max(values)
    return (mean, math.nan, math.nan) if half is None else (mean, mean - half, mean + half)


def with_interval(
    values: Iterable[float], form: str = ".1f", spread: Spread = "interval"
) -> Number:
    if not (values := list(values)):
        return number(None)
    mean, half = sum(values) / len(values), _half_width(values, spread)
    text: str = number(mean, form)
    if _shows_both(values, spread):
        text += f" ({number(min(values), form)}, {number(max(values), form)})"
    elif half is not None:
        text += f" ± {number(half, form.lstrip('+').replace('3g', '2g'))}"
    return Number(text, mean, half)
