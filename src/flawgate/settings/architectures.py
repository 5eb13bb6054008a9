"""The architectures that a candidate can have, and the settings that belong to each."""

import difflib
from typing import Annotated, Literal

from pydantic import Field

from flawgate.settings.section import Section

FLAWNET = "flawnet"
DEFAULT_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"

PARTS_HOST = "yolov8n"
"""The network whose layers the papers' parts replace."""

PRESETS = {
    PARTS_HOST: (),
    "fp-yolov8": ("ghost_v2", "dynamic_atss", "fadh"),
    "mrp-yolo": ("msa_sppf", "dynamic_conv", "orepa", "rep_head"),
}
PARTS = tuple(part for parts in PRESETS.values() for part in parts)
_PART_BY_SETTING = {"anchor_size": "dynamic_atss", "attention": "msa_sppf", "routing": "dynamic_conv"}

# ultralytics' detectors with strides up to 32, which is what images are framed for.
_SCALES = {
    "yolov5{}": "nsmlx",
    "yolov6{}": "nsmlx",
    "yolov8{}": "nsmlx",
    "yolov8{}-p2": "nsmlx",
    "yolov8{}-ghost": "nsmlx",
    "yolov9{}": "tsmce",
    "yolov10{}": "nsmblx",
    "yolo11{}": "nsmlx",
    "yolo12{}": "nsmlx",
    "yolo26{}": "nsmlx",
    "yolo26{}-p2": "nsmlx",
    "yolov3{}": ("-tiny", "", "-spp"),
}
STOCK = tuple(family.format(scale) for family, scales in _SCALES.items() for scale in scales)
ARCHITECTURES = tuple(dict.fromkeys([FLAWNET, *PRESETS, *STOCK]))


def validate_architecture(name: str) -> str:
    if name in ARCHITECTURES:
        return name
    matches = difflib.get_close_matches(name.lower(), ARCHITECTURES, n=1)
    advice = f"Did you mean {matches[0]}?" if matches else "`flawgate architectures` lists them"
    raise ValueError(f"no such architecture. {advice}")


class FlawnetSettings(Section):
    backbone: Annotated[str, Field(pattern=r"^[\w.-]+$")] = DEFAULT_BACKBONE
    """A model name in timm."""
    pretrained: bool | str = True
    """True downloads the backbone's weights from Hugging Face. A path names their file or directory."""

    def validate_backbone(self, architecture: str) -> None:
        """Raise ValueError if these settings are changed for an `architecture` that does not have them."""
        if architecture != FLAWNET and (self.backbone != DEFAULT_BACKBONE or self.pretrained is not True):
            raise ValueError(f"backbone and pretrained are settings of {FLAWNET}. For others, use start_from")


class PartSettings(Section):
    """The settings of YOLOv8n, FP-YOLOv8 and MRP-YOLO. A switch that is None follows the architecture."""

    ghost_v2: bool | None = None
    dynamic_atss: bool | None = None
    fadh: bool | None = None
    msa_sppf: bool | None = None
    dynamic_conv: bool | None = None
    orepa: bool | None = None
    rep_head: bool | None = None
    anchor_size: Annotated[float, Field(gt=0, le=64)] = 8.0
    """The side of Dynamic ATSS's anchors, in grid cells."""
    attention: Literal["add", "multiply"] = "add"
    routing: Literal["softmax", "sigmoid"] = "softmax"

    def resolve_parts(self, architecture: str) -> tuple[str, ...]:
        """Return the enabled parts: those of `architecture`, overridden by the switches."""
        defaults = PRESETS.get(architecture, ())
        switches = {part: getattr(self, part) for part in PARTS}
        return tuple(
            part for part, is_on in switches.items() if (part in defaults if is_on is None else is_on)
        )

    def validate_parts(self, architecture: str) -> None:
        """Raise ValueError if the parts conflict with `architecture` or with each other."""
        parts = self.resolve_parts(architecture)
        if parts and architecture not in PRESETS:
            raise ValueError(f"{parts[0]} fits only {', '.join(PRESETS)}, and not {architecture}")
        if "fadh" in parts and "rep_head" in parts:
            raise ValueError("fadh and rep_head are both heads. Set one of them to false")
        for setting, part in _PART_BY_SETTING.items():
            if part not in parts and getattr(self, setting) != PartSettings.model_fields[setting].default:
                raise ValueError(f"{setting} is a setting of {part}, which is off. Remove it, or set {part}")
