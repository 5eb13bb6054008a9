"""The sections of params.yaml that `evaluate` reads. A change to one retrains no detector."""

from flawgate.settings.anomaly import AnomalySettings
from flawgate.settings.frame_check import FrameCheckSettings
from flawgate.settings.rules import RuleSettings
from flawgate.settings.section import Section
from flawgate.settings.thresholds import ThresholdSettings


class InspectionSettings(Section):
    thresholds: ThresholdSettings = ThresholdSettings()
    rules: RuleSettings = RuleSettings()
    frame_check: FrameCheckSettings = FrameCheckSettings()
    anomaly: AnomalySettings = AnomalySettings()
