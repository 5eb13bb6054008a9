"""Settings for shadow trials."""

from typing import Annotated

from pydantic import Field

from flawgate.settings.section import Section


class ShadowSettings(Section):
    enabled: bool = True
    """Whether a held candidate becomes the challenger. `flawgate shadow start` works regardless."""
    cpu_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The maximum fraction of the service's cores that the challenger uses."""
    idle_priority: bool = True
    """Whether the challenger runs only on cores that nothing else wants."""
    audit_share: Annotated[float, Field(gt=0, le=1)] = 0.005
    """The probability that a part which both models pass is sampled for a label."""
    max_pending: Annotated[int, Field(ge=1)] = 200
    """Sampling pauses while this many parts have no label."""
    max_labels: Annotated[int, Field(ge=1, le=20_000)] = 3000
    """The number of labelled parts at which an undecided challenger is dropped."""
    max_days: Annotated[float, Field(gt=0, le=3650)] = 28
    """The age of a trial at which an undecided challenger is dropped."""
