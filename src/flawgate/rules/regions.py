"""The area of an image that the rules inspect."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from flawgate.settings.rules import Regions, RuleSettings

_UNBOUNDED = ((-1e9, -1e9, 1e9, 1e9),)


def is_inspected(boxes_xyxy: NDArray, settings: RuleSettings) -> NDArray[np.bool_]:
    """Return, for each box, whether any of it lies in the inspected area."""
    rectangles = _decompose_area(settings.inspect_regions, settings.ignore_regions)
    boxes = np.asarray(boxes_xyxy, float)[..., None, :]
    overlaps = (boxes[..., :2] < rectangles[:, 2:]) & (boxes[..., 2:] > rectangles[:, :2])
    return overlaps.all(axis=-1).any(axis=-1)


def has_regions(settings: RuleSettings) -> bool:
    return bool(settings.inspect_regions or settings.ignore_regions)


@lru_cache(maxsize=8)
def _decompose_area(inspect_regions: Regions, ignore_regions: Regions) -> NDArray:
    """Return rectangles whose union is `inspect_regions` minus `ignore_regions`."""
    rectangles = list(inspect_regions or _UNBOUNDED)
    for left, top, right, bottom in ignore_regions:
        remainders = []
        for x1, y1, x2, y2 in rectangles:
            if left >= x2 or right <= x1 or top >= y2 or bottom <= y1:
                remainders.append((x1, y1, x2, y2))
                continue
            y3, y4 = max(y1, top), min(y2, bottom)
            remainders += [(x1, y1, x2, top), (x1, bottom, x2, y2), (x1, y3, left, y4), (right, y3, x2, y4)]
        rectangles = [each for each in remainders if each[0] < each[2] and each[1] < each[3]]
    return np.array(rectangles, float).reshape(-1, 4)
