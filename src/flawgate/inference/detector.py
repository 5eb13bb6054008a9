"""Runs an exported network on an image: tiling, inference, non-maximum suppression and tile merging."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flawgate.artifacts.model_card import (
    CARD_FILE,
    INT8_FILE,
    MIN_CONFIDENCE,
    ONNX_FILE,
    ModelCard,
    NetworkInterface,
)
from flawgate.boxes import Box
from flawgate.imaging.decode import Frame, Orientation, Pixels
from flawgate.imaging.framing import Framing
from flawgate.imaging.inputs import ImageInput, read_if_path, read_input
from flawgate.imaging.tiles import Tiles, cut_tiles
from flawgate.inference.cuda.client import GpuRuntime
from flawgate.inference.devices import Backend
from flawgate.inference.outputs import TileRuntime
from flawgate.inference.seams import CREDIBLE_SHARE
from flawgate.inference.suppression import select_boxes


class Analysis(NamedTuple):
    """The results of one forward pass over an image."""

    boxes: list[Box]
    """In pixels of the image, the most confident first."""
    tiles: Tiles
    outputs: dict[str, NDArray[np.float32]]
    """Each ONNX output other than "boxes", by name, with one row for each tile."""


def create_runtime(
    network_path: Path, framing: Framing, backend: Backend, core_count: int | None = None
) -> TileRuntime:
    """Load a network on `backend`. `network_path` is an ONNX file, or OpenVINO's XML file for INT8."""
    if backend.device == "cuda":
        return GpuRuntime(network_path, framing, core_count)
    if backend.precision == "float16":
        from flawgate.inference.cuda.emulation import EmulatedRuntime

        return EmulatedRuntime(network_path, framing)
    from flawgate.inference.runtime import Runtime

    return Runtime(network_path, framing, core_count)


class Proposer:
    """An exported network whose NMS and confidence thresholds are not yet chosen. It is thread-safe."""

    def __init__(self, runtime: TileRuntime, interface: NetworkInterface) -> None:
        self.runtime, self.concurrency = runtime, runtime.concurrency
        self._interface = interface

    def decode_image(self, image: ImageInput) -> Pixels:
        """Return the 8-bit RGB pixels that the network is given for `image`. Raises ImageError."""
        return self.read_frame(image).pixels(self._interface.window)

    def read_frame(self, image: ImageInput) -> Frame:
        """Return the upright image at its own bit depth. Raises ImageError."""
        if isinstance(self.runtime, GpuRuntime):
            image = read_if_path(image)
            if isinstance(image, bytes) and (pixels := self.runtime.decode_jpeg(image)) is not None:
                return Frame(pixels, ".jpg", Orientation())
        return read_input(image)

    def analyze_at_nms_ious(
        self, pixels: Pixels, nms_ious: Sequence[float], min_confidence: float = MIN_CONFIDENCE
    ) -> list[Analysis]:
        """Return the analysis for each threshold in `nms_ious`, from one forward pass."""
        tiles, classes = cut_tiles(pixels, self._interface.framing), self._interface.classes
        result = self.runtime.run_tiles(tiles, min_confidence)
        return [
            Analysis(select_boxes(result, tiles, classes, nms_iou, min_confidence), tiles, result.outputs)
            for nms_iou in nms_ious
        ]


class Detector(Proposer):
    def __init__(
        self, model_directory: Path, backend: Backend | None = None, core_count: int | None = None
    ) -> None:
        """`backend` defaults to the CPU, in the precision that the model card names."""
        self.card = ModelCard.load(model_directory / CARD_FILE)
        self.backend = backend or Backend("cpu", self.card.precision)
        self.notice: str | None = None
        """Why a faster back end is not in use."""
        network_path = model_directory / (INT8_FILE if self.backend.precision == "int8" else ONNX_FILE)
        runtime = create_runtime(network_path, self.card.network.framing, self.backend, core_count)
        super().__init__(runtime, self.card.network)

    def analyze_image(self, pixels: Pixels, min_confidence: float = MIN_CONFIDENCE) -> Analysis:
        """Return every box down to `min_confidence`, and the network's other outputs. Raises ModelError."""
        return self.analyze_at_nms_ious(pixels, [self.card.nms_iou], min_confidence)[0]

    def rank_boxes(self, pixels: Pixels, min_confidence: float = MIN_CONFIDENCE) -> list[Box]:
        """Return every box down to `min_confidence`, the most confident first."""
        return self.analyze_image(pixels, min_confidence).boxes

    def compute_min_confidence(self, thresholds: Mapping[str, float]) -> float:
        """Return the lowest confidence that can affect the detections at `thresholds`."""
        ratio = CREDIBLE_SHARE if self.card.network.framing.tiling else 1
        return max(MIN_CONFIDENCE, ratio * min(thresholds.values(), default=1.0))
