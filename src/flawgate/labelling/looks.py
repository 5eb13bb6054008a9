"""What the picker knows of an image: its boxes in brief, and the texture round the strongest."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flawgate.boxes import Box
from flawgate.imaging.decode import Pixels
from flawgate.inference.anomaly import Anomaly

_SCALES = 4
_LEAST_PATCH_PX = 192
_DESCRIBED_PX = 256


class Look(NamedTuple):
    evidence: NDArray[np.float32]
    """For each class, its strongest box, on a scale where the served threshold is a half."""
    doubt: float
    """1 where some box lies at its threshold, and 0 where all are certain."""
    texture: NDArray[np.float32]
    anomaly_score: float | None = None
    """Set where the anomaly model flags an image without a detection."""


def look_at(
    pixels: Pixels, boxes: Sequence[Box], thresholds: Mapping[str, float], anomaly: Anomaly | None = None
) -> Look:
    """`boxes` are ranked, and `thresholds` gives the order of the classes. `anomaly` is a flagged one."""
    evidence, doubt = dict.fromkeys(thresholds, 0.0), 0.0
    for box in boxes:
        chance = centred(box.confidence, thresholds[box.label])
        evidence[box.label] = max(evidence[box.label], chance)
        doubt = max(doubt, 4 * chance * (1 - chance))
    by_class = np.array(list(evidence.values()), np.float32)
    if anomaly:
        return Look(by_class, 1.0, _texture(_around(pixels, Box("", *anomaly.box_xyxy))), anomaly.score)
    return Look(by_class, doubt, _texture(_around(pixels, boxes[0]) if boxes else pixels))


def centred(confidence: float, threshold: float) -> float:
    """Scales the odds, so that classes with different thresholds can be compared."""
    above, below = confidence * (1 - threshold), threshold * (1 - confidence)
    return above / (above + below) if above else 0.0


def _around(pixels: Pixels, box: Box) -> Pixels:
    """In a large frame a defect hardly changes the texture of the whole."""
    return pixels[_span(box.y1, box.y2, pixels.shape[0]), _span(box.x1, box.x2, pixels.shape[1])]


def _span(start: float, end: float, side: int) -> slice:
    length = min(side, max(_LEAST_PATCH_PX, round(1.5 * (end - start))))
    first = min(side - length, max(0, round((start + end - length) / 2)))
    return slice(first, first + length)


def _texture(pixels: Pixels) -> NDArray[np.float32]:
    """Brightness and contrast; then at each scale the grain across and down, and how spotty it is."""
    height, width = (min(_DESCRIBED_PX, max(2**_SCALES, side)) for side in pixels.shape[:2])
    if (height, width) != pixels.shape[:2]:
        pixels = cv2.resize(pixels, (width, height)).astype(np.uint8, copy=False)
    grey: NDArray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    measures = [float(value[0, 0]) for value in cv2.meanStdDev(grey)]
    for _ in range(_SCALES):
        detail = grey - cv2.blur(grey, (5, 5))
        darkest, brightest = cv2.minMaxLoc(detail)[:2]
        measures += [
            cv2.norm(grey[:, 1:], grey[:, :-1], cv2.NORM_L1) / grey.size,
            cv2.norm(grey[1:], grey[:-1], cv2.NORM_L1) / grey.size,
            cv2.norm(detail, cv2.NORM_L1) / grey.size,
            cv2.norm(detail, cv2.NORM_L2) / grey.size**0.5,
            abs(darkest),
            abs(brightest),
        ]
        grey = cv2.pyrDown(grey)
    return np.log(np.array(measures, np.float32) + 0.1)
