"""The page of `flawgate models compare`: bar charts, radar charts, and the parts that differ."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from flawgate.artifacts.version_comparison import VersionComparison
from flawgate.evaluation.checks import METRIC_TITLES
from flawgate.evaluation.scoring import HEADINGS, ClassScore, Score
from flawgate.records import write_atomically
from flawgate.report.pictures import Gallery
from flawgate.report.rendering import render_page

_MAX_LISTED_PARTS = 200
_RADAR_AXIS_COUNTS = range(3, 17)


class Bar(NamedTuple):
    value: float
    low: float
    high: float


BarGroup = tuple[str, list[Bar | None]]
"""A title, and each version's bar, or None where the metric was not measured."""


class RadarAxis(NamedTuple):
    title: str
    x: float
    y: float
    anchor: str


class Radar(NamedTuple):
    """Coordinates are in a circle of radius 100 around the origin, with the first axis pointing up."""

    axes: list[RadarAxis]
    rings: list[str]
    polygons: list[str]


class ChartSection(NamedTuple):
    id: str
    title: str
    note: str
    bars: list[BarGroup]
    radar: Radar | None


def write_version_page(
    comparison: VersionComparison, galleries: Sequence[Gallery], output_path: Path
) -> None:
    first, second = comparison.versions
    scores = [first.test, second.test]
    detection = _build_bar_groups(
        (HEADINGS[name], scores, name) for name in ("map50", "map50_95", "precision", "recall", "f1")
    )
    by_class = _build_bar_groups(
        (name, [score.classes.get(name) for score in scores], "ap50") for name in first.test.classes
    )
    rates = _build_bar_groups(
        (METRIC_TITLES[name], scores, name)
        for name in ("escape_rate", "false_reject_rate", "review_rate", "refusal_rate")
    )
    sections = [
        ChartSection("rates", "Dispositions", "Percent of parts. Lower is better.", rates, None),
        ChartSection(
            "detection", "Detection", "Percent. Higher is better.", detection, build_radar(detection)
        ),
        ChartSection(
            "classes", "AP50 by class", "Percent. Higher is better.", by_class, build_radar(by_class)
        ),
    ]
    page = render_page(
        "versions.html",
        comparison=comparison,
        first=first,
        second=second,
        sections=sections,
        galleries=galleries,
        max_listed_parts=_MAX_LISTED_PARTS,
    )
    write_atomically(output_path, page)


def build_radar(bar_groups: Sequence[BarGroup]) -> Radar | None:
    """Return None for too few or too many axes to read. A value that was not measured is drawn as 0."""
    if len(bar_groups) not in _RADAR_AXIS_COUNTS:
        return None
    axes = []
    for index, (title, _) in enumerate(bar_groups):
        angle = math.tau * index / len(bar_groups)
        x, y = round(100 * math.sin(angle), 1), round(-100 * math.cos(angle), 1)
        axes.append(RadarAxis(title, x, y, "middle" if abs(x) < 1 else "start" if x > 0 else "end"))

    def format_polygon(values: Sequence[float]) -> str:
        return " ".join(f"{v * axis.x:z.1f},{v * axis.y:z.1f}" for v, axis in zip(values, axes, strict=True))

    by_version = zip(*(bars for _, bars in bar_groups), strict=True)
    return Radar(
        axes,
        rings=[format_polygon([radius] * len(axes)) for radius in (0.25, 0.5, 0.75, 1)],
        polygons=[format_polygon([bar.value if bar else 0 for bar in bars]) for bars in by_version],
    )


def _build_bar_groups(rows: Iterable[tuple[str, Sequence[Score | ClassScore | None], str]]) -> list[BarGroup]:
    """Each row has a title, each version's scores, and the metric's name. Unmeasured rows are omitted."""
    groups = (
        (
            title,
            [
                Bar(getattr(s, name), *s.intervals[name]) if s and name in s.intervals else None
                for s in scores
            ],
        )
        for title, scores, name in rows
    )
    return [(title, bars) for title, bars in groups if any(bars)]
