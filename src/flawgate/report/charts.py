"""The layout of the forest plots and precision-recall curves, in percent of the width of a chart."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from flawgate.evaluation.checks import REFERENCE_TITLES, Check
from flawgate.report.phrases import format_percent, format_points

_TICK_STEPS = (0.01, 0.02, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)


class Marks(NamedTuple):
    low: float
    value: float
    high: float
    bound: float
    """The margin or the limit. Beyond it lies the side that `Check.lower_is_better` names as worse."""


class Row(NamedTuple):
    check: Check
    candidate: str
    reference: str
    difference: str
    interval: str
    marks: Marks | None


class ForestPlot(NamedTuple):
    """Checks that fraction an axis."""

    title: str
    has_reference_model: bool
    ticks: dict[float, str]
    rows: list[Row]


def build_forest_plots(checks: Sequence[Check]) -> list[ForestPlot]:
    """Rates and classes get axes of their own: their wide intervals would flatten those of mAP50 and F1."""
    grouped = defaultdict(list)
    for check in checks:
        kind = "By class" if check.class_name is not None else "Parts" if check.lower_is_better else "Overall"
        grouped[("limit", "") if check.is_against_limit else (check.against, kind)].append(check)
    return [
        _build_paired_plot(members, f"{kind}, against {REFERENCE_TITLES[against]}")
        if kind
        else _build_limit_plot(members)
        for (against, kind), members in grouped.items()
    ]


def build_pr_path(precisions: Sequence[float]) -> str:
    """Steps in a square of 100, with full precision position the top."""
    heights = [round(100 - 100 * precision, 1) for precision in precisions]
    drops = (
        f"H{position - 1}V{y:g}"
        for position, y in enumerate(heights)
        if position and y != heights[position - 1]
    )
    return f"M0 {heights[0]:g}{''.join(drops)}H100"


def _build_paired_plot(checks: list[Check], title: str) -> ForestPlot:
    max_extent = max(abs(value or 0) for check in checks for value in (check.margin, *(check.interval or ())))
    step = next((step for step in _TICK_STEPS if 2 * step >= 1.05 * max_extent), _TICK_STEPS[-1])

    def compute_position(difference: float) -> float:
        return round(50 + 25 * difference / step, 2)

    def compute_marks(check: Check) -> Marks | None:
        if check.interval is None or check.difference is None or check.margin is None:
            return None
        bound = check.margin if check.lower_is_better else -check.margin
        return Marks(*map(compute_position, (check.interval[0], check.difference, check.interval[1], bound)))

    ticks = {
        compute_position(n * step): format_points(n * step).removesuffix(".0") if n else "0"
        for n in range(-2, 3)
    }
    return ForestPlot(title, True, ticks, [_build_row(check, compute_marks(check)) for check in checks])


def _build_limit_plot(checks: list[Check]) -> ForestPlot:
    def compute_marks(check: Check) -> Marks | None:
        if check.interval is None or check.candidate is None or check.reference is None:
            return None
        low, high = (check.reference + end for end in check.interval)
        return Marks(
            *(round(100 * fraction, 2) for fraction in (low, check.candidate, high, check.reference))
        )

    rows = [_build_row(check, compute_marks(check)) for check in checks]
    ticks = (
        {float(position): f"{position}%" for position in range(0, 101, 25)}
        if any(row.marks for row in rows)
        else {}
    )
    return ForestPlot("Against fixed limits", False, ticks, rows)


def _build_row(check: Check, marks: Marks | None) -> Row:
    is_latency = check.metric == "latency_ms"

    def format_value(value: float | None) -> str:
        return "" if value is None else f"{value:.1f} ms" if is_latency else format_percent(value)

    reference = format_value(check.reference)
    if check.is_against_limit:
        reference = f"{'≤' if check.lower_is_better else '≥'} {reference}"
    difference = "" if check.difference is None or is_latency else format_points(check.difference)
    interval = " to ".join(map(format_points, check.interval or ()))
    return Row(check, format_value(check.candidate), reference, difference, interval, marks)
