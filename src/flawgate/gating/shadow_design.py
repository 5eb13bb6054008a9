"""The parameters of a shadow trial's sequential test."""

from flawgate.evaluation.sequential import SequentialDesign
from flawgate.settings.gate import GateSettings
from flawgate.settings.shadow import ShadowSettings

# An absolute margin alone would let a champion with few escapes be replaced by one with twice as many.
_MAX_RELATIVE_ESCAPE_MARGIN = 0.25


def create_design(
    settings: ShadowSettings, gate_settings: GateSettings, champion_escape_rate: float | None, attempt: int
) -> SequentialDesign:
    """Return the design of trial number `attempt`, counted from 1, against one champion.

    The alphas of all attempts sum to `1 - gate.confidence`. `champion_escape_rate` is measured on the test
    split. If it is None, the challenger must have fewer escapes.
    """
    return SequentialDesign(
        alpha=(1 - gate_settings.confidence) / (attempt * (attempt + 1)),
        escape_margin=min(
            gate_settings.escape_margin, _MAX_RELATIVE_ESCAPE_MARGIN * (champion_escape_rate or 0)
        ),
        false_reject_margin=gate_settings.false_reject_margin,
        audit_share=settings.audit_share,
    )
