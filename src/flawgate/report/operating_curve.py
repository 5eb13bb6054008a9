"""The layout of the chart of escapes against false rejects and reviews, in a square of 100 units."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from flawgate.evaluation.scoring import Score
from flawgate.rules.curve import CurvePoint

_AXIS_MAXIMA = (0.04, 0.08, 0.12, 0.2, 0.4, 0.6, 0.8, 1.0)
_MAX_TABLE_ROWS = 9

Position = tuple[float, float]


class OperatingChart(NamedTuple):
    x_ticks: dict[int, str]
    y_ticks: dict[int, str]
    stop_line: str
    """The points of a polyline: escapes against false rejects plus reviews."""
    false_reject_line: str
    chosen: Position
    champion: Position | None
    escape_limit_y: float | None
    rows: list[CurvePoint]
    """The chosen point, and the nearest points with other escape rates."""


def build_operating_chart(
    curve: Sequence[CurvePoint], champion: Score | None, escape_limit: float | None
) -> OperatingChart | None:
    """Return None if the test split lacks good or defective parts."""
    chosen = next((point for point in curve if point.factor == 1), None)
    if chosen is None or chosen.escape_rate is None or chosen.false_reject_rate is None:
        return None
    chosen_rates = _get_stop_and_escape_rates(chosen)
    champion_rates = None
    if champion and champion.escape_rate is not None and champion.false_reject_rate is not None:
        champion_rates = _get_stop_and_escape_rates(champion)
        if not champion.has_detector:  # its reviews are counted in both rates
            champion_rates = champion.false_reject_rate, champion.escape_rate
    marked = [chosen_rates, champion_rates or chosen_rates, (0.05, escape_limit or 0.1)]
    x_max, y_max = (_choose_axis_max(rates) for rates in zip(*marked, strict=True))

    def compute_position(good_rate: float, escape_rate: float) -> Position:
        return round(100 * good_rate / x_max, 2), round(100 - 100 * escape_rate / y_max, 2)

    def format_polyline(rates: Iterable[tuple[float, float]]) -> str:
        return " ".join("{:g},{:g}".format(*compute_position(*each)) for each in dict.fromkeys(rates))

    return OperatingChart(
        x_ticks=_format_ticks(x_max),
        y_ticks=_format_ticks(y_max),
        stop_line=format_polyline(map(_get_stop_and_escape_rates, curve)),
        false_reject_line=format_polyline((p.false_reject_rate or 0, p.escape_rate or 0) for p in curve),
        chosen=compute_position(*chosen_rates),
        champion=compute_position(*champion_rates) if champion_rates else None,
        escape_limit_y=None if escape_limit is None else compute_position(0, escape_limit)[1],
        rows=_select_table_rows(curve, chosen),
    )


def _get_stop_and_escape_rates(rates: CurvePoint | Score) -> tuple[float, float]:
    return (rates.false_reject_rate or 0) + (rates.review_rate or 0), rates.escape_rate or 0


def _format_ticks(axis_max: float) -> dict[int, str]:
    return {tick: f"{tick * axis_max:g}%" for tick in range(0, 101, 25)}


def _choose_axis_max(rates: Iterable[float]) -> float:
    required = 1.8 * max(rates)
    return next((axis_max for axis_max in _AXIS_MAXIMA if axis_max >= required), 1.0)


def _select_table_rows(curve: Sequence[CurvePoint], chosen: CurvePoint) -> list[CurvePoint]:
    # For each escape rate, the first point stops the fewest good parts.
    cheapest = {point.escape_rate: point for point in reversed(curve) if point.escape_rate != 1}
    cheapest[chosen.escape_rate] = chosen
    rows = sorted(cheapest.values(), key=lambda point: -point.factor)
    start = max(min(rows.index(chosen) - _MAX_TABLE_ROWS // 2, len(rows) - _MAX_TABLE_ROWS), 0)
    return rows[start : start + _MAX_TABLE_ROWS]
