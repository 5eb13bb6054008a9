"""How an image is scaled and cut to fit the network, and how that is chosen from the data."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from flawgate.boxes import Box
from flawgate.records import Record

STRIDE_PX = 32
SMALLEST_INPUT_PX = 64
LARGEST_INPUT_PX = 640
SMALLEST_TILE_PX = 256
VISIBLE_DEFECT_PX = 6
"""A box is predicted from a grid point inside it, and the points are 8 px apart. Thinner ones are missed."""
LARGEST_SCALE = 2.0


class LabelledImage(Protocol):
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def boxes(self) -> Sequence[Box] | None: ...


class Tiling(Record):
    scale: float
    overlap_px: int


class Framing(Record):
    width: int
    height: int
    """Of the network's input."""
    tiling: Tiling | None = None
    """None where the whole image is scaled to fit the input."""

    def scale_for(self, width: int, height: int) -> float:
        """Network pixels per image pixel."""
        return self.tiling.scale if self.tiling else min(self.width / width, self.height / height)

    def __str__(self) -> str:
        size = f"{self.width}×{self.height} px"
        return f"tiles of {size} at {self.tiling.scale:.0%} scale" if self.tiling else size


def choose_framing(images: Sequence[LabelledImage], whole_image_px: int | None = None) -> Framing:
    """The whole image at up to 640 px where small defects survive that, and tiles where they don't.

    `whole_image_px` overrides the choice with the whole image at that long side.
    """
    width = _compute_90th_percentile(image.width for image in images)
    height = _compute_90th_percentile(image.height for image in images)
    long_side = max(width, height)

    by_class: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for image in images:
        for box in image.boxes or ():
            scale = min(LARGEST_SCALE, VISIBLE_DEFECT_PX / min(box.width, box.height))
            by_class[box.label].append((scale, max(image.width, image.height)))
    # The class that needs the largest scale decides, however rare it is.
    needed_long_side = max(
        (_compute_90th_percentile(scale * side for scale, side in boxes) for boxes in by_class.values()),
        default=0,
    )

    if whole_image_px or needed_long_side <= LARGEST_INPUT_PX:
        target = min(max(long_side, needed_long_side), LARGEST_INPUT_PX)
        fit = _round_input_side(whole_image_px or target) / long_side
        return Framing(width=_round_input_side(width * fit), height=_round_input_side(height * fit))

    scale = max(_compute_90th_percentile(scale for scale, _ in boxes) for boxes in by_class.values())
    scale = math.ceil(scale * 100) / 100
    # By thickness, not length: a long scratch is known from any piece of it, and the pieces are joined.
    defect_px = scale * _compute_90th_percentile(
        min(box.width, box.height) for image in images for box in image.boxes or ()
    )
    side = min(max(4 * defect_px, SMALLEST_TILE_PX), LARGEST_INPUT_PX)
    tile_width, tile_height = (_round_input_side(min(side, extent * scale)) for extent in (width, height))
    overlap_px = round(min(max(defect_px, STRIDE_PX), min(tile_width, tile_height) / 3))
    return Framing(width=tile_width, height=tile_height, tiling=Tiling(scale=scale, overlap_px=overlap_px))


def smallish_defect_px(images: Sequence[LabelledImage], framing: Framing) -> float:
    """The lower quartile of the boxes' sizes at the network's input."""
    sizes = [
        math.sqrt(box.width * box.height) * framing.scale_for(image.width, image.height)
        for image in images
        for box in image.boxes or ()
    ]
    return float(np.percentile(sizes, 25))


def _compute_90th_percentile(values: Iterable[float]) -> float:
    """Unlike the maximum, it ignores an outlying image or a mislabelled box."""
    return float(np.percentile(list(values), 90, method="nearest"))


def _round_input_side(pixels: float) -> int:
    return max(SMALLEST_INPUT_PX, math.ceil(round(pixels) / STRIDE_PX) * STRIDE_PX)
