"""The files of a model directory, and the card that specifies how to run the model."""

from typing import Literal

from pydantic import Field

from flawgate.artifacts.anomaly import AnomalyModel
from flawgate.artifacts.frame_limits import FrameLimits
from flawgate.imaging.decode import Pixels, Window
from flawgate.imaging.framing import Framing
from flawgate.imaging.inputs import ImageInput, read_input
from flawgate.records import Document, Record
from flawgate.rules import Rules
from flawgate.rules.calibration import Calibration
from flawgate.settings import rules as rule_settings

CARD_FILE = "model.json"
ONNX_FILE = "model.onnx"
INT8_FILE = "int8.xml"
"""In OpenVINO's format, with its weights in int8.bin."""
WEIGHTS_FILE = "weights.safetensors"

Precision = Literal["float32", "int8", "float16"]

MIN_CONFIDENCE = rule_settings.MIN_CONFIDENCE
"""The lowest confidence that average precision is computed from."""


class NetworkInterface(Record):
    """The input and output specification of the exported network."""

    classes: tuple[str, ...]
    framing: Framing
    window: Window | None

    def decode_image(self, image: ImageInput) -> Pixels:
        """Return the 8-bit RGB pixels that this network is given for `image`. Raises ImageError."""
        return read_input(image).pixels(self.window)


class ModelCard(Document):
    NEWEST_FORMAT = 2

    format: int = 2
    network: NetworkInterface
    nms_iou: float
    thresholds: dict[str, float]
    """The minimum confidence of a detection in `precision`, by class."""
    precision: Literal["float32", "int8"] = "float32"
    """The precision that was evaluated and gated, which a CPU therefore serves."""
    precision_reason: str | None = None
    calibrations: dict[Precision, Calibration] = Field(default_factory=dict)
    """For each precision that the version can serve. Format 1 has none."""
    rules: rule_settings.RuleSettings = rule_settings.RuleSettings()
    frame_check: FrameLimits = FrameLimits()
    anomaly: AnomalyModel | None = None

    @property
    def has_detector(self) -> bool:
        return bool(self.network.classes)

    @property
    def precisions(self) -> tuple[Precision, ...] | None:
        """Those that have thresholds. None for format 1, whose thresholds apply to every precision."""
        return tuple(self.calibrations) or None

    def get_rules(self, precision: Precision | None = None) -> Rules:
        """Return the rules for `precision`, which defaults to the one that a CPU serves."""
        calibration = self.calibrations.get(precision or self.precision)
        return (
            calibration.build_rules(self.rules)
            if calibration
            else Rules(self.thresholds, settings=self.rules)
        )
