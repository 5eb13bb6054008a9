"""The thresholds of one precision of a model, and the evidence for them from the validation split."""

from flawgate.records import Record
from flawgate.rules.curve import OperatingRates
from flawgate.rules.disposition import Rules
from flawgate.settings.rules import RuleSettings


class Calibration(Record):
    thresholds: dict[str, float]
    review_thresholds: dict[str, float]
    anomaly_threshold: float
    rates: OperatingRates
    """On the validation images."""
    defective_parts: int
    escape_bound: float | None
    """Holds with 95% confidence. None unless `thresholds.max_escape_rate` is set."""
    notes: tuple[str, ...]
    """Each limit or target that could not be measured or met."""

    def build_rules(self, settings: RuleSettings) -> Rules:
        return Rules(self.thresholds, self.review_thresholds, self.anomaly_threshold, settings)
