"""What a candidate must show to be promoted."""

from typing import Annotated

from pydantic import Field

from flawgate.settings.section import Section

Margin = Annotated[float, Field(gt=0, le=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class GateSettings(Section):
    """Scores and rates run from 0 to 1, so a margin of 0.015 is 1.5 points."""

    confidence: Annotated[float, Field(ge=0.8, lt=1)] = 0.95
    resamples: Annotated[int, Field(ge=200, le=20_000)] = 2000

    # The loss against the champion that is tolerated.
    map50_margin: Margin = 0.015
    f1_margin: Margin = 0.03
    class_margin: Margin = 0.10
    escape_margin: Margin = 0.02
    false_reject_margin: Margin = 0.02
    review_margin: Margin = 0.05

    # Where there is no champion to compare with.
    first_min_map50: Fraction = 0.25
    first_min_f1: Fraction = 0.2
    first_max_escape_rate: Fraction = 0.15
    first_max_false_reject_rate: Fraction = 0.5
    first_max_review_rate: Fraction = 0.7
    first_max_refusal_rate: Fraction = 0.1
    new_class_min_ap50: Fraction = 0.1

    max_latency_ms: Annotated[float, Field(gt=0)] | None = None
