"""Decides an image's disposition from its proposals and its anomaly score."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Literal, NamedTuple, Self

import numpy as np

from flawgate.boxes import Box
from flawgate.rules.regions import has_regions, is_inspected
from flawgate.settings.rules import ClassRules, RuleSettings

Disposition = Literal["pass", "review", "fail"]
Reason = Literal["detection", "count", "low_confidence", "anomaly"]

_BY_SEVERITY: tuple[Disposition, ...] = ("pass", "review", "fail")
_DEFAULT_CLASS_RULES = ClassRules()


class Outcome(NamedTuple):
    disposition: Disposition
    reasons: list[Reason]
    detections: list[Box]
    """The boxes that count, at or above their class's threshold."""
    review_detections: list[Box]
    """The boxes that count, in their class's review band."""


@dataclass(frozen=True)
class Rules:
    """All that decides a disposition, for one model in one precision.

    Attributes:
        thresholds: The minimum confidence of a detection, by class.
        review_thresholds: The lower end of the review band, by class. A class that is absent has no band.
        anomaly_threshold: An anomaly score above this sends an image to review.
        settings: The scale, the minimum sizes, the maximum counts and the regions.
    """

    thresholds: Mapping[str, float]
    review_thresholds: Mapping[str, float] = field(default_factory=dict)
    anomaly_threshold: float = 1.0
    settings: RuleSettings = field(default_factory=RuleSettings)

    @cached_property
    def stop_thresholds(self) -> dict[str, float]:
        """The lowest confidence that can keep an image from passing, by class."""
        return {
            label: min(threshold, self.review_thresholds.get(label, threshold))
            for label, threshold in self.thresholds.items()
        }

    def decide_disposition(self, proposals: Iterable[Box], anomaly_score: float | None = None) -> Outcome:
        """Return the outcome for an image. `proposals` must extend down to `stop_thresholds`."""
        thresholds, stop_thresholds = self.thresholds, self.stop_thresholds
        boxes = self.filter_boxes([box for box in proposals if box.confidence >= stop_thresholds[box.label]])
        detections = [box for box in boxes if box.confidence >= thresholds[box.label]]
        review_detections = [box for box in boxes if box.confidence < thresholds[box.label]]
        reasons: list[Reason] = []
        if failing_labels := self._find_labels_over_count(detections):
            has_allowance = {bool(self.get_class_rules(label).max_count) for label in failing_labels}
            reasons += ["count" if each else "detection" for each in sorted(has_allowance)]
        elif self._find_labels_over_count(boxes):
            reasons.append("low_confidence")
        # Negated, so that a score of NaN does not pass.
        if anomaly_score is not None and not anomaly_score <= self.anomaly_threshold:
            reasons.append("anomaly")
        disposition: Disposition = "fail" if failing_labels else "review" if reasons else "pass"
        return Outcome(disposition, reasons, detections, review_detections)

    def is_defective(self, labelled_boxes: Sequence[Box]) -> bool:
        """Return whether an image with these ground-truth boxes ought to fail under the rules."""
        return bool(self._find_labels_over_count(self.filter_boxes(labelled_boxes)))

    def filter_boxes(self, boxes: Sequence[Box]) -> list[Box]:
        """Return the boxes that count: those that reach into the inspected area and are large enough."""
        settings = self.settings
        if boxes and has_regions(settings):
            boxes = list(compress(boxes, is_inspected(np.array([box.xyxy for box in boxes]), settings)))
        if not (mm_per_px := settings.mm_per_px):
            return list(boxes)
        return [
            box
            for box in boxes
            if convert_to_mm(max(box.width, box.height), mm_per_px)
            >= (self.get_class_rules(box.label).min_size_mm or 0)
        ]

    def get_class_rules(self, label: str) -> ClassRules:
        return self.settings.classes.get(label, _DEFAULT_CLASS_RULES)

    def override_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        """Return rules with other `thresholds` for some classes.

        A raised threshold has no review band. A lowered one keeps it, and so never passes more images.
        """
        raised = {label: value for label, value in thresholds.items() if value > self.thresholds[label]}
        return replace(
            self,
            thresholds={**self.thresholds, **thresholds},
            review_thresholds=self.stop_thresholds | raised,
        )

    def _find_labels_over_count(self, boxes: Sequence[Box]) -> list[str]:
        labels = [box.label for box in boxes]
        return [label for label in set(labels) if labels.count(label) > self.get_class_rules(label).max_count]


def convert_to_mm(length_px: float, mm_per_px: float) -> float:
    """Rounded, so that a size in a reply is the one that was compared with `min_size_mm`."""
    return float(f"{length_px * mm_per_px:.4g}")


def combine_dispositions(dispositions: Iterable[Disposition]) -> Disposition:
    """Return a part's disposition: the most severe of its images'. Raises ValueError if there are none."""
    return max(dispositions, key=_BY_SEVERITY.index)
