"""Cuts an image into network inputs. A whole image is the case of one tile."""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flawgate.imaging.decode import Pixels
from flawgate.imaging.framing import Framing

PADDING_GREY = 114  # The fill value of ultralytics' augmentations.


class TileLayout(NamedTuple):
    """The geometry of the tiles for one image size. Its arrays are shared, and read-only."""

    scaled_wh: tuple[int, int]
    is_downscaled: bool
    scale_xyxy: NDArray[np.float64]
    column_spans: NDArray[np.int_]
    """The start and end of each column of tiles, in the scaled image."""
    row_spans: NDArray[np.int_]
    regions_xyxy: NDArray[np.int_]
    bounds_xyxy: NDArray[np.float64]
    """2 × tiles × 4: the lower and the upper bound of each coordinate of a box in each tile."""


class Tiles:
    """The tiles of one image. The image is scaled on first use, since a GPU scales its own copy.

    Attributes:
        image: The pixels at their own size.
        regions_xyxy: The part of `scaled` that each tile shows, row by row.
        scale_xyxy: Multiplies a box in the image into a box in `scaled`.
    """

    def __init__(self, image: Pixels, framing: Framing) -> None:
        self.image, self.framing = image, framing
        self.layout = compute_layout(image.shape[1], image.shape[0], framing)
        self.regions_xyxy, self.scale_xyxy = self.layout.regions_xyxy, self.layout.scale_xyxy
        self._scaled = image if self.layout.scaled_wh == image.shape[1::-1] else None

    def __len__(self) -> int:
        return len(self.regions_xyxy)

    @property
    def scaled(self) -> Pixels:
        if self._scaled is None:
            self._scaled = self._resize_image()
        return self._scaled

    def pixels(self, index: int) -> Pixels:
        """Return one network input, padded at the right and the bottom."""
        tile = np.empty((self.framing.height, self.framing.width, 3), np.uint8)
        self.write_pixels(index, tile)
        return tile

    def write_pixels(self, index: int, destination: Pixels) -> None:
        """Write `pixels(index)` into `destination`."""
        x1, y1, x2, y2 = self.regions_xyxy[index].tolist()
        width, height = x2 - x1, y2 - y1
        destination[:height, :width] = self.scaled[y1:y2, x1:x2]
        if width < self.framing.width:
            destination[:height, width:] = PADDING_GREY
        if height < self.framing.height:
            destination[height:] = PADDING_GREY

    def offset_xyxy(self, index: int) -> NDArray[np.int_]:
        """Return the offset that converts a box in a tile to a box in `scaled`."""
        return self.regions_xyxy[index, [0, 1, 0, 1]]

    def _resize_image(self) -> Pixels:
        # Area averaging preserves thin lines that sampling would skip.
        interpolation = cv2.INTER_AREA if self.layout.is_downscaled else cv2.INTER_LINEAR
        return np.asarray(
            cv2.resize(self.image, self.layout.scaled_wh, interpolation=interpolation), np.uint8
        )


def cut_tiles(pixels: Pixels, framing: Framing) -> Tiles:
    return Tiles(pixels, framing)


@lru_cache(maxsize=64)
def compute_layout(width: int, height: int, framing: Framing) -> TileLayout:
    scale = framing.scale_for(width, height)
    scaled_width, scaled_height = max(1, round(width * scale)), max(1, round(height * scale))
    overlap_px = framing.tiling.overlap_px if framing.tiling else 0
    columns = _compute_spans(scaled_width, framing.width, overlap_px)
    rows = _compute_spans(scaled_height, framing.height, overlap_px)
    regions_xyxy = np.array([(x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns])
    layout = TileLayout(
        scaled_wh=(scaled_width, scaled_height),
        is_downscaled=scale < 1,
        scale_xyxy=np.array([scaled_width / width, scaled_height / height] * 2),
        column_spans=np.array(columns),
        row_spans=np.array(rows),
        regions_xyxy=regions_xyxy,
        bounds_xyxy=np.array([regions_xyxy[:, [0, 1, 0, 1]], regions_xyxy[:, [2, 3, 2, 3]]], np.float64),
    )
    for array in layout[2:]:
        array.flags.writeable = False
    return layout


def _compute_spans(length: int, tile_length: int, overlap: int) -> list[tuple[int, int]]:
    if length <= tile_length:
        return [(0, length)]
    step_count = math.ceil((length - tile_length) / (tile_length - overlap))
    starts = (step * (length - tile_length) // step_count for step in range(step_count + 1))
    return [(start, start + tile_length) for start in starts]
