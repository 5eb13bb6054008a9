"""Edits a model card, so that a test can send a part to review."""

from flawgate.artifacts.model_card import CARD_FILE, ModelCard
from flawgate.rules.calibration import Calibration
from flawgate.rules.curve import OperatingRates
from flawgate.settings.rules import RuleSettings


def set_review_band(model_directory, lower_bound, upper_bound, mm_per_px=None):
    card = ModelCard.load(model_directory / CARD_FILE)
    calibration = Calibration(
        thresholds=dict.fromkeys(card.thresholds, upper_bound),
        review_thresholds=dict.fromkeys(card.thresholds, lower_bound),
        anomaly_threshold=1,
        rates=OperatingRates(escape_rate=None, false_reject_rate=None, review_rate=None),
        defective_parts=0,
        escape_bound=None,
        notes=(),
    )
    fields = {
        "format": ModelCard.NEWEST_FORMAT,
        "thresholds": calibration.thresholds,
        "calibrations": dict.fromkeys({"float32", card.precision}, calibration),
        "rules": RuleSettings(mm_per_px=mm_per_px),
    }
    card.model_copy(update=fields).save(model_directory / CARD_FILE)
