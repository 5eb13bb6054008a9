"""The limits within which thresholds are chosen on validation."""

from typing import Annotated

from pydantic import Field

from flawgate.settings.section import Section

_Rate = Annotated[float, Field(ge=0, lt=1)]


class ThresholdSettings(Section):
    # The review band is widened to meet this on average. None gives no band.
    target_escape_rate: _Rate | None = 0.05
    # Replaces the target with a bound that holds with 95% confidence.
    max_escape_rate: _Rate | None = None
    # Fractions of good parts.
    max_false_reject_rate: _Rate | None = None
    max_review_rate: _Rate | None = None
