"""Reject rate and confidence distribution on the validation split; the reference for drift detection."""

from collections.abc import Sequence
from typing import Self

from flawgate.data_statistics import Distribution
from flawgate.records import Document
from flawgate.rules import Outcome

PREDICTION_STATISTICS_FILE = "habits.json"


class PredictionStatistics(Document):
    reject_rate: float
    confidence: Distribution
    """Of the most confident detection in each image that has one."""

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[Outcome]) -> Self:
        confidences = [outcome.detections[0].confidence for outcome in outcomes if outcome.detections]
        return cls(
            reject_rate=round(sum(outcome.disposition != "pass" for outcome in outcomes) / len(outcomes), 4),
            confidence=Distribution.from_values(confidences),
        )
