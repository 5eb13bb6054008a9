"""The `anomaly` section of params.yaml. A change refits the anomaly model, and retrains no detector."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from flawgate.settings.section import Section

_TIMM_NAMES = {"dinov2": "vit_small_patch14_dinov2.lvd142m"}


class AnomalySettings(Section):
    enabled: bool = True
    backbone: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    """`dinov2`, or a name in timm. None shares the detector's pass through its backbone."""
    pretrained: str | None = None
    """The file or directory that has the weights of `backbone`. None downloads them from Hugging Face."""
    scale: Annotated[float, Field(ge=0.5, le=2)] = 1.0
    """The input size of `backbone`, relative to the detector's."""

    @property
    def timm_name(self) -> str | None:
        return self.backbone and _TIMM_NAMES.get(self.backbone, self.backbone)

    @model_validator(mode="after")
    def _require_backbone(self) -> Self:
        if not self.backbone and (self.pretrained or self.scale != 1):
            raise ValueError("pretrained and scale require backbone. Set it, or remove them")
        return self
