"""Confidence thresholds alone, for the scoring of boxes. `Rules` gives an image's disposition."""

from collections.abc import Iterable, Mapping
from typing import overload

import numpy as np
from numpy.typing import NDArray

from flawgate.boxes import Box


def filter_by_threshold(boxes: Iterable[Box], class_thresholds: Mapping[str, float]) -> list[Box]:
    return [box for box in boxes if box.confidence >= class_thresholds[box.label]]


@overload
def is_failing(detection_count: int) -> bool: ...
@overload
def is_failing(detection_count: NDArray) -> NDArray[np.bool_]: ...
def is_failing(detection_count: int | NDArray) -> bool | NDArray[np.bool_]:
    """Return whether a part with `detection_count` detections fails. An array has one count for each part."""
    return detection_count > 0
