"""Which frames a version refuses to inspect."""

from typing import Annotated, Literal

from pydantic import Field

from flawgate.settings.section import Section

FrameErrorReason = Literal[
    "resolution", "bit_depth", "too_dark", "too_bright", "no_part", "blurred", "unfamiliar"
]


class FrameCheckSettings(Section):
    enabled: bool = True
    # The reasons for which no frame is refused.
    skip: tuple[FrameErrorReason, ...] = ()
    # Multiplies the margin between the held-out frames and each limit.
    tolerance: Annotated[float, Field(ge=0.25, le=10)] = 1.0
