"""Settings for frame capture in the service, and for the batches that are sent to Label Studio."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from flawgate.settings.section import Section

Fraction = Annotated[float, Field(ge=0, le=1)]


class CaptureLimits(Section):
    max_mb: Annotated[float, Field(gt=0)] = 2000
    """The maximum total size of the captured frames. The oldest are evicted first."""
    random_share: Fraction = 0.01
    """The fraction of all frames that is sampled independently of the model's output."""
    uncertain_per_minute: Annotated[int, Field(ge=0)] = 60
    """The rate limit on uncertain frames, for each worker."""
    invalid_per_minute: Annotated[int, Field(ge=0)] = 6
    """The rate limit on frames that the frame check refuses, for each worker."""


class CaptureSettings(CaptureLimits):
    enabled: bool = False


class RelabelSettings(Section):
    project: Annotated[str, Field(min_length=3, max_length=50, pattern=r"^\S(.*\S)?$")] | None = None
    """The project's title in Label Studio. The default is derived from the dataset's first version."""
    budget: Annotated[int, Field(ge=1)] = 100
    """The number of open tasks after a push."""
    random_share: Fraction = 0.2
    """The fraction of a batch that is sampled at random, for the validation and test splits."""
    suspect_share: Fraction = 0.2
    """The fraction of a batch for suspected label errors. They also make up any shortfall of the pool."""

    @model_validator(mode="after")
    def _check_fractions(self) -> Self:
        if self.random_share + self.suspect_share > 1:
            raise ValueError("random_share and suspect_share add up to more than 1")
        return self
