"""Summary statistics of training data, stored with each model, and the distance between two summaries."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from typing import Self

from flawgate.records import Record

_QUANTILE_COUNT = 20


class Distribution(Record):
    """An empirical cumulative distribution, sampled at evenly spaced quantiles."""

    count: int
    steps: tuple[tuple[float, float], ...]
    """Ascending values, each with the fraction of the data that is at or below it."""

    @classmethod
    def from_values(cls, values: Iterable[float]) -> Self:
        ordered = sorted(round(value, 2) for value in values)
        count = len(ordered)
        indices = [(count - 1) * step // _QUANTILE_COUNT for step in range(_QUANTILE_COUNT + 1) if ordered]
        quantiles = sorted({ordered[index] for index in indices})
        steps = tuple((value, round(bisect_right(ordered, value) / count, 4)) for value in quantiles)
        return cls(count=count, steps=steps)

    @property
    def median(self) -> float:
        return next(value for value, fraction in self.steps if fraction >= 0.5)

    def evaluate_cdf(self, limit: float) -> float:
        return max((fraction for value, fraction in self.steps if value <= limit), default=0.0)


class Shift(Record):
    distance: float
    """From 0, for identical distributions, to 1, for disjoint ones."""
    description: str


class DataStatistics(Record):
    images: int
    good_parts: int
    boxes: dict[str, int]
    """Box count by class."""
    distributions: dict[str, Distribution]

    def find_shifts(self, baseline: Self) -> list[Shift]:
        """Return the statistically significant differences from `baseline`."""
        shifts = [
            _find_distribution_shift(name, baseline.distributions[name], current)
            for name, current in self.distributions.items()
            if name in baseline.distributions
        ]
        shifts.append(_find_proportion_shift(baseline.boxes, self.boxes, "boxes"))
        shifts.append(_find_proportion_shift(baseline._count_parts(), self._count_parts(), "images"))
        return [shift for shift in shifts if shift]

    def _count_parts(self) -> dict[str, int]:
        return {"good parts": self.good_parts, "defective parts": self.images - self.good_parts}


def compute_critical_distance(first_count: int, second_count: int) -> float:
    """Return the two-sample Kolmogorov–Smirnov critical value at 0.1%, strict because of multiple testing."""
    return 1.95 * math.sqrt(1 / first_count + 1 / second_count)


def _find_distribution_shift(name: str, baseline: Distribution, current: Distribution) -> Shift | None:
    values = [value for value, _ in baseline.steps + current.steps]
    distance = max(abs(baseline.evaluate_cdf(value) - current.evaluate_cdf(value)) for value in values)
    description = f"{name.replace('_', ' ')} (median {baseline.median:g}, now {current.median:g})"
    is_significant = distance > compute_critical_distance(baseline.count, current.count)
    return Shift(distance=distance, description=description) if is_significant else None


def _find_proportion_shift(baseline: dict[str, int], current: dict[str, int], unit: str) -> Shift | None:
    baseline_total, current_total = sum(baseline.values()), sum(current.values())
    if not baseline_total or not current_total:
        return None
    fractions = {
        key: (baseline.get(key, 0) / baseline_total, current.get(key, 0) / current_total)
        for key in baseline | current
    }
    changes = {key: abs(new - old) for key, (old, new) in fractions.items()}
    key = max(changes, key=lambda key: round(changes[key], 6))
    description = f"{key} ({fractions[key][0]:.0%} of {unit}, now {fractions[key][1]:.0%})"
    distance = sum(changes.values()) / 2
    is_significant = distance > compute_critical_distance(baseline_total, current_total)
    return Shift(distance=distance, description=description) if is_significant else None
