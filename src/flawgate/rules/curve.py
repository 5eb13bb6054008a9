"""The rates of escapes, false rejects and reviews that rules give on labelled images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flawgate.boxes import Box
from flawgate.records import Record
from flawgate.rules.disposition import Rules
from flawgate.settings.rules import MIN_CONFIDENCE

_CURVE_FACTORS = 2.0 ** (np.arange(32, -41, -1) / 4)


class ImageEvidence(NamedTuple):
    """What a model found in one labelled image."""

    proposals: Sequence[Box]
    anomaly_score: float | None
    is_defective: bool
    group: str


class OperatingRates(Record):
    """Each part has equal weight. A rate is None where there is no image to measure it on."""

    escape_rate: float | None
    """The fraction of defective images that pass."""
    false_reject_rate: float | None
    """The fraction of good images that fail."""
    review_rate: float | None
    """The fraction of good images that go to review."""


class CurvePoint(OperatingRates):
    factor: float
    """On the lower end of the review band. The chosen point has 1."""


class EvidenceTable:
    """Images as arrays, to evaluate many thresholds under the same sizes, counts and regions.

    Attributes:
        confidences: Images × classes. The highest threshold at which the class stops the image, or 0.
        weights: Equal for each part. They sum to 1 over the defective images, and to 1 over the good ones.
    """

    def __init__(self, images: Sequence[ImageEvidence], rules: Rules) -> None:
        self.classes = list(rules.thresholds)
        self.is_defective = np.array([image.is_defective for image in images], bool)
        self.groups = np.array([image.group for image in images], str)
        self.weights = np.zeros(len(images))
        for mask in (self.is_defective, ~self.is_defective):
            _, indices, sizes = np.unique(self.groups[mask], return_inverse=True, return_counts=True)
            self.weights[mask] = 1 / (sizes[indices] * len(sizes))
        self.anomaly_scores = np.array([image.anomaly_score or 0 for image in images], float)
        self.confidences = np.zeros((len(images), len(self.classes)))
        for row, image in zip(self.confidences, images, strict=True):
            by_class: dict[str, list[float]] = {label: [] for label in self.classes}
            for box in rules.filter_boxes(image.proposals):
                by_class[box.label].append(box.confidence)
            for column, (label, confidences) in enumerate(by_class.items()):
                if len(confidences) > (max_count := rules.get_class_rules(label).max_count):
                    row[column] = sorted(confidences, reverse=True)[max_count]

    def is_over(self, thresholds: Mapping[str, float]) -> NDArray[np.bool_]:
        """Return, for each image, whether one of the classes in `thresholds` stops it."""
        return (self.confidences >= [thresholds.get(label, np.inf) for label in self.classes]).any(axis=1)

    def is_anomalous(self, threshold: float) -> NDArray[np.bool_]:
        return ~(self.anomaly_scores <= threshold)

    def measure_rates(self, rules: Rules) -> OperatingRates:
        is_failed = self.is_over(rules.thresholds)
        is_stopped = self.is_over(rules.stop_thresholds) | self.is_anomalous(rules.anomaly_threshold)
        return OperatingRates(
            escape_rate=self._compute_rate(~is_stopped, self.is_defective),
            false_reject_rate=self._compute_rate(is_failed, ~self.is_defective),
            review_rate=self._compute_rate(is_stopped & ~is_failed, ~self.is_defective),
        )

    def _compute_rate(self, flags: NDArray, mask: NDArray) -> float | None:
        return round(float(self.weights[flags & mask].sum()), 10) if mask.any() else None


def compute_operating_curve(images: Sequence[ImageEvidence], rules: Rules) -> list[CurvePoint]:
    """Return the rates as the review band's lower end moves, from the most escapes to the fewest.

    A threshold that the band passes on its way up moves with it. Without a detector, the anomaly
    threshold moves. `proposals` must extend down to MIN_CONFIDENCE.
    """
    table, points = EvidenceTable(images, rules), []
    for factor in _CURVE_FACTORS.tolist():
        lower = {label: max(MIN_CONFIDENCE, factor * value) for label, value in rules.stop_thresholds.items()}
        upper = {label: max(value, lower[label]) for label, value in rules.thresholds.items()}
        moved = replace(rules, thresholds=upper, review_thresholds=lower)
        if not rules.thresholds:
            moved = replace(rules, anomaly_threshold=rules.anomaly_threshold * factor**0.2)
        points.append(CurvePoint(factor=factor, **dict(table.measure_rates(moved))))
    return points
