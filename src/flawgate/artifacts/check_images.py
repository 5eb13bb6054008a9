"""The stored results that a back end must reproduce before it serves a model."""

from flawgate.boxes import Box
from flawgate.records import Document

CHECKS_DIRECTORY = "checks"
CHECK_RESULTS_FILE = f"{CHECKS_DIRECTORY}/expected.json"
CHECK_ANOMALY_SCORES_FILE = f"{CHECKS_DIRECTORY}/anomaly.json"


class CheckResults(Document):
    boxes: dict[str, tuple[Box, ...]]
    """The most confident boxes in the gated precision, by the name of an image in CHECKS_DIRECTORY."""
    float_boxes: dict[str, tuple[Box, ...]] | None = None
    """The same in float32, where INT8 was gated. The two precisions scored equally on validation."""


class CheckAnomalyScores(Document):
    """Only a version with an anomaly model has this file."""

    scores: dict[str, dict[str, float]]
    """By precision, "float32" or "int8", and then by the name of an image in CHECKS_DIRECTORY."""
