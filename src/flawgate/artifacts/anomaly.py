"""The description of a version's anomaly model. Its weights are part of the ONNX graph."""

from typing import Literal

from flawgate.records import Record

ANOMALY_MAP = "anomaly_map"
"""The graph's output: for each tile, a grid of patch scores that covers the whole tile."""

MIN_GOOD_IMAGES: dict[Literal["train", "val", "test"], int] = {"train": 20, "val": 5}
"""An anomaly model is fitted where each of these splits has at least this many good images."""


class AnomalyModel(Record):
    backbone: str | None
    """None where the detector's backbone is shared."""
    train_images: int
    """The number of good training images that it was fitted on."""
    validation_images: int
    """The number of good validation images that the score was normalized on."""
