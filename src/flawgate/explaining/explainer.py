"""Traces served boxes back through the PyTorch copy of a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional

from flawgate.artifacts.anomaly import ANOMALY_MAP
from flawgate.artifacts.model_card import CARD_FILE, ModelCard
from flawgate.boxes import Box, area, intersection, iou
from flawgate.explaining.formulas import METHODS
from flawgate.export.onnx_export import CONFIDENCE_TOLERANCE
from flawgate.imaging.decode import Pixels
from flawgate.imaging.drawing import draw_boxes
from flawgate.imaging.tiles import Tiles, cut_tiles
from flawgate.inference.anomaly import Anomaly
from flawgate.inference.detector import Analysis
from flawgate.inference.seams import CREDIBLE_SHARE
from flawgate.models.weights import load_network

Heat = NDArray[np.float32]

_HOTTEST_OPACITY = 0.6
_INT8_TOLERANCE = 0.1


@dataclass(frozen=True)
class Explanation:
    pixels: Pixels
    boxes: Sequence[Box]
    maps: dict[str, Heat]
    """By method: the image's size, from 0 to 1. Each box's own map peaks at 1, and the hottest shows."""

    def tinted(self, method: str = "hirescam", part: tuple[slice, ...] = ()) -> Pixels:
        """`part` is rows and columns."""
        heat = self.maps[method][part]
        colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
        opacity = _HOTTEST_OPACITY * np.sqrt(heat)
        return np.asarray(cv2.blendLinear(self.pixels[part], colours, 1 - opacity, opacity), np.uint8)

    def overlay(self, method: str = "hirescam") -> Image.Image:
        return draw_boxes(self.tinted(method), self.boxes)


def explain_anomaly(analysis: Analysis, anomaly: Anomaly) -> Explanation:
    """Return the anomaly map of the whole image, as the method `anomaly`."""
    tiles = analysis.tiles
    scaled = np.zeros(tiles.layout.scaled_wh[::-1], np.float32)
    for (x1, y1, x2, y2), scores in zip(tiles.regions_xyxy, analysis.outputs[ANOMALY_MAP], strict=True):
        in_tile = cv2.resize(scores, (tiles.framing.width, tiles.framing.height))[: y2 - y1, : x2 - x1]
        np.maximum(scaled[y1:y2, x1:x2], in_tile, out=scaled[y1:y2, x1:x2])
    heat = np.asarray(cv2.resize(scaled / scaled.max(), tiles.image.shape[1::-1]), np.float32)
    return Explanation(tiles.image, [Box("anomaly", *anomaly.box_xyxy, anomaly.score)], {"anomaly": heat})


class Explainer:
    """Loads the model in `directory` once, for any number of images."""

    def __init__(self, directory: Path) -> None:
        card, network = ModelCard.load(directory / CARD_FILE), load_network(directory)
        self._interface = card.network
        self._tolerance = _INT8_TOLERANCE if card.precision == "int8" else CONFIDENCE_TOLERANCE
        self._network = network.eval().requires_grad_(False)
        self._levels: list[torch.Tensor] = []
        for index in network.model[-1].f:
            network.model[index].register_forward_hook(lambda _, __, output: self._levels.append(output))

    def explain(self, pixels: Pixels, boxes: Sequence[Box]) -> Explanation:
        """`boxes` are this model's own detections in `pixels`."""
        tiles = cut_tiles(pixels, self._interface.framing)
        scaled = {method: np.zeros(tiles.scaled.shape[:2], np.float32) for method in METHODS}
        for index, (x1, y1, x2, y2) in enumerate(tiles.regions_xyxy):
            for method, heat in self._heat_in_tile(tiles, index, boxes):
                shown = scaled[method][y1:y2, x1:x2]
                np.maximum(shown, heat[: y2 - y1, : x2 - x1], out=shown)
        size = pixels.shape[1], pixels.shape[0]
        maps = {method: np.asarray(cv2.resize(heat, size), np.float32) for method, heat in scaled.items()}
        return Explanation(pixels, boxes, maps)

    @torch.enable_grad()
    def _heat_in_tile(self, tiles: Tiles, index: int, boxes: Sequence[Box]) -> Iterator[tuple[str, Heat]]:
        """A map by each method for each box that this tile sees."""
        region = tiles.regions_xyxy[index]
        in_view = [(box, intersection(box.xyxy * tiles.scale_xyxy, region)) for box in boxes]
        in_view = [(box, xyxy) for box, xyxy in in_view if area(xyxy) > 0]
        if not in_view:
            return
        image = torch.tensor(tiles.pixels(index)).permute(2, 0, 1)[None] / 255
        rows = self._network.rows(image)[0].numpy()
        self._levels.clear()
        _, raw = self._network(image.requires_grad_())
        proposed_xyxy = intersection(rows[:, :4] + tiles.offset_xyxy(index), region)
        for box, xyxy in in_view:
            label = self._interface.classes.index(box.label)
            confidences = rows[:, 4 + label]
            # A point more confident than the box belongs to another box.
            could_be = confidences <= box.confidence + self._tolerance
            could_be &= confidences >= CREDIBLE_SHARE * box.confidence
            likeness = could_be * confidences * iou(proposed_xyxy, xyxy)
            if likeness.any():
                yield from self._heat_for(raw["scores"][0, label, likeness.argmax()], image.shape[2:])

    def _heat_for(self, score: torch.Tensor, size: torch.Size) -> Iterator[tuple[str, Heat]]:
        gradients = torch.autograd.grad(score, self._levels, retain_graph=True)
        for method, formula in METHODS.items():
            heat = torch.zeros(size)
            for features, gradient in zip(self._levels, gradients, strict=True):
                coarse = formula(features[0].detach(), gradient[0])
                heat += functional.interpolate(coarse[None, None], size, mode="bilinear")[0, 0]
            yield method, (heat / heat.max().clamp(min=1e-12)).numpy()
