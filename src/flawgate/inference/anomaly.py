"""Reduces the anomaly maps of an image's tiles to one score and one region."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flawgate.artifacts.anomaly import ANOMALY_MAP
from flawgate.imaging.framing import Framing
from flawgate.imaging.tiles import Tiles, compute_layout
from flawgate.rules.regions import has_regions, is_inspected
from flawgate.settings.rules import Regions, RuleSettings

if TYPE_CHECKING:
    from flawgate.inference.detector import Analysis

TOP_PATCH_COUNT = 4
_REGION_LEVEL = 0.7
"""The region is the connected patches that reach this fraction of the highest patch score."""


class Anomaly(NamedTuple):
    """An image's anomaly score, for which 1.0 is the default threshold, and the region that has it."""

    score: float
    box_xyxy: tuple[float, float, float, float]


def score_anomaly(analysis: "Analysis", rules: RuleSettings | None = None) -> Anomaly | None:
    """Return the mean of the highest patch scores and their region, or None without an anomaly model.

    A patch that lies wholly outside the area that `rules` inspects has the score 0.
    """
    if (maps := analysis.outputs.get(ANOMALY_MAP)) is None:
        return None
    tiles = analysis.tiles
    geometry = tiles.image.shape[:2], tiles.framing, maps.shape[1:]
    if rules and has_regions(rules):
        maps = maps * _compute_inspected_mask(*geometry, rules.inspect_regions, rules.ignore_regions)
    maps = crop_padding(maps, tiles)

    tile_index, row, column = map(int, np.unravel_index(maps.argmax(), maps.shape))
    is_high = maps[tile_index] >= _REGION_LEVEL * maps[tile_index, row, column]
    x1, y1, columns, rows = cv2.floodFill(is_high.astype(np.uint8), None, (column, row), (2,), flags=8)[3]
    patch_boxes = _compute_patch_boxes(*geometry)[tile_index]
    left, top = patch_boxes[y1, x1, :2].tolist()
    right, bottom = patch_boxes[y1 + rows - 1, x1 + columns - 1, 2:].tolist()
    return Anomaly(round(compute_top_mean(maps), 4), (left, top, right, bottom))


def crop_padding(maps: NDArray[np.float32], tiles: Tiles) -> NDArray[np.float32]:
    """Drop the rows and columns of patches that show only padding, which all of `tiles` have alike."""
    _, _, width, height = tiles.regions_xyxy[0].tolist()
    row_count = math.ceil(height * maps.shape[-2] / tiles.framing.height)
    return maps[..., :row_count, : math.ceil(width * maps.shape[-1] / tiles.framing.width)]


def compute_top_mean(patch_scores: NDArray[np.float32]) -> float:
    count = min(TOP_PATCH_COUNT, patch_scores.size)
    return sum(np.partition(patch_scores, -count, axis=None)[-count:].tolist()) / count


@lru_cache(maxsize=16)
def _compute_patch_boxes(
    image_hw: tuple[int, int], framing: Framing, grid_hw: tuple[int, int]
) -> NDArray[np.float64]:
    """Return tiles × rows × columns × xyxy, in pixels of the image."""
    layout = compute_layout(image_hw[1], image_hw[0], framing)
    y, x = np.indices(grid_hw)
    patch_wh = [framing.width / grid_hw[1], framing.height / grid_hw[0]]
    regions = layout.regions_xyxy[:, None, None]
    boxes = np.stack([x, y, x + 1, y + 1], axis=-1) * (patch_wh * 2) + regions[..., [0, 1, 0, 1]]
    return (np.minimum(boxes, regions[..., [2, 3, 2, 3]]) / layout.scale_xyxy).round(2)


@lru_cache(maxsize=16)
def _compute_inspected_mask(
    image_hw: tuple[int, int],
    framing: Framing,
    grid_hw: tuple[int, int],
    inspect_regions: Regions,
    ignore_regions: Regions,
) -> NDArray[np.bool_]:
    rules = RuleSettings(inspect_regions=inspect_regions, ignore_regions=ignore_regions)
    return is_inspected(_compute_patch_boxes(image_hw, framing, grid_hw), rules)
