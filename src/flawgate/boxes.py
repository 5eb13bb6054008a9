"""The one box type."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Box(NamedTuple):
    """A labelled or detected defect, by its corners in pixels of the upright image."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    confidence: float = 1.0

    @property
    def xyxy(self) -> tuple[float, float, float, float]:
        return self.x1, self.y1, self.x2, self.y2

    @property
    def width(self) -> float:
        return self.x2 - self.x1

    @property
    def height(self) -> float:
        return self.y2 - self.y1


def area(xyxy: NDArray) -> NDArray:
    return np.maximum(xyxy[..., 2] - xyxy[..., 0], 0) * np.maximum(xyxy[..., 3] - xyxy[..., 1], 0)


def intersection(first_xyxy: NDArray, second_xyxy: NDArray) -> NDArray:
    """Corners of the overlap, broadcast over leading axes. Its area is 0 where there is none."""
    top_left = np.maximum(first_xyxy[..., :2], second_xyxy[..., :2])
    bottom_right = np.minimum(first_xyxy[..., 2:], second_xyxy[..., 2:])
    return np.concatenate([top_left, bottom_right], axis=-1)


def iou(first_xyxy: NDArray, second_xyxy: NDArray) -> NDArray:
    """Intersection over union, broadcast over leading axes."""
    shared = area(intersection(first_xyxy, second_xyxy))
    return shared / np.maximum(area(first_xyxy) + area(second_xyxy) - shared, 1e-12)


class Region(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)
