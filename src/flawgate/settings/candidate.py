"""A candidate: an architecture, that architecture's own settings, and the training settings."""

from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from flawgate.settings.architectures import (
    DEFAULT_BACKBONE,
    FLAWNET,
    PARTS_HOST,
    PRESETS,
    FlawnetSettings,
    PartSettings,
    validate_architecture,
)
from flawgate.settings.section import Section
from flawgate.settings.training import TrainingSettings


class _ArchitectureChoice(Section):
    architecture: Annotated[str, AfterValidator(validate_architecture)] = FLAWNET


# pydantic lists the fields of the last base first.
class CandidateSettings(TrainingSettings, PartSettings, FlawnetSettings, _ArchitectureChoice):
    """The keys are flat, as in params.yaml. Those of another architecture must keep their defaults."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The papers' parts that are enabled."""
        return self.resolve_parts(self.architecture)

    @property
    def base(self) -> str:
        """The stock network that the parts are substituted into."""
        return PARTS_HOST if self.architecture in PRESETS else self.architecture

    @property
    def is_pretrained(self) -> bool:
        return self.architecture == FLAWNET and self.pretrained is not False

    @property
    def uses_flip_averaging(self) -> bool:
        """Whether the model uses four-way flip test-time augmentation."""
        return self.architecture == FLAWNET and self.preset == "thorough" and self.flips

    @property
    def title(self) -> str:
        """The canonical name of the network: `fp-yolov8`, or `yolov8n+ghost_v2`."""
        if self.backbone != DEFAULT_BACKBONE:
            return f"{FLAWNET}+{self.backbone}"
        names = [name for name, parts in PRESETS.items() if parts and parts == self.parts]
        return "+".join(names or [self.base, *self.parts])

    @model_validator(mode="after")
    def _validate_architecture_settings(self) -> Self:
        self.validate_parts(self.architecture)
        self.validate_backbone(self.architecture)
        return self
