"""The plant's rules: from detections and an anomaly score to a disposition."""

from flawgate.rules.detections import filter_by_threshold, is_failing
from flawgate.rules.disposition import Disposition, Outcome, Reason, Rules, combine_dispositions

__all__ = [
    "Disposition",
    "Outcome",
    "Reason",
    "Rules",
    "combine_dispositions",
    "filter_by_threshold",
    "is_failing",
]
