"""Pixel statistics of a frame, from a sample whose cost does not grow with the frame's size."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flawgate.imaging.decode import Pixels

SMOOTH_STEP_RATIO = 1 / 4
SMOOTH_EDGE_RATIO = (2**2 - 1**2) / (8**2 - 2**2)
"""The two ratios in an image that is linear over 8 px, to which blur makes them converge."""

_OFFSETS_PX = (0, 1, 2, 4, 8)
_SAMPLE_COUNT = 1024
_QUANTILE_RANKS = _SAMPLE_COUNT * np.array([25, 50, 75, 99]) // 100
_NOISE_ALLOWANCE = 0.08
"""Two standard errors of the difference between two mean squares of pure noise, relative to either."""
_CHANNEL_CYCLE = (1, 0, 1, 1, 0, 1, 2, 1, 0, 1)
"""Red, green and blue in the proportions of luma. Reading one channel of a pixel is three times as fast."""
_BLACK_LEVEL, _WHITE_LEVEL = 3, 250
_LINE_COUNT, _MAX_SMALL_FRAME_PX, _LARGE_FRAME_SAMPLE_COUNT = 64, 512, 16_384


class Exposure(NamedTuple):
    """Grey levels run from 0 to 255."""

    brightness: float
    """The mean."""
    contrast: float
    """The standard deviation."""
    sharpness: float
    """The mean absolute difference between adjacent pixels."""
    step_ratio: float
    """`sharpness` over the same at 4 px, along the more blurred axis. Light does not change it."""
    edge_ratio: float
    """(V2 - V1) / (V8 - V2), where Vn is the mean squared difference at n px. Sensor noise cancels in it."""
    highlight: float
    """The 99th percentile, which a large dark defect does not change."""
    lower_quartile: float
    median: float
    upper_quartile: float
    black_fraction: float
    white_fraction: float


def measure_exposure(pixels: Pixels) -> Exposure:
    """Estimate the statistics from a fixed, evenly spread sample of pixels."""
    origins, at_1, at_2, at_4, at_8 = pixels.ravel().take(_compute_value_indices(*pixels.shape[:2]))
    origin = origins[0]
    near_x, near_y, far_x, far_y = (cv2.norm(origin, values, cv2.NORM_L1) for values in (*at_1, *at_4))
    v1, v2, v8 = (cv2.norm(origins, values, cv2.NORM_L2SQR) for values in (at_1, at_2, at_8))
    mean, deviation = cv2.meanStdDev(origin)
    ranks = np.bincount(origin, minlength=256).cumsum()
    lower_quartile, median, upper_quartile, highlight = ranks.searchsorted(_QUANTILE_RANKS).tolist()
    return Exposure(
        mean.item(),
        deviation.item(),
        (near_x + near_y) / (2 * _SAMPLE_COUNT),
        min(near_x / far_x if far_x else 1.0, near_y / far_y if far_y else 1.0),
        (max(v2 - v1, 0) + _NOISE_ALLOWANCE * v1) / (v8 - v2) if v8 > v2 else 1.0,
        highlight,
        lower_quartile,
        median,
        upper_quartile,
        ranks.item(_BLACK_LEVEL) / _SAMPLE_COUNT,
        1 - ranks.item(_WHITE_LEVEL - 1) / _SAMPLE_COUNT,
    )


def measure_brightness_and_sharpness(pixels: Pixels) -> tuple[float, float]:
    """Return both as the dataset records them. Drift detection needs more precision than `Exposure` has."""
    height, width = pixels.shape[:2]
    if max(height, width) <= _MAX_SMALL_FRAME_PX:
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        steps = []
        for lines in (grey, cv2.transpose(grey)):
            stride = max(1, len(lines) // _LINE_COUNT)
            lower, upper = lines[1::stride], lines[:-1:stride]
            steps.append(cv2.norm(lower, upper, cv2.NORM_L1) / lower.size if lower.size else 0.0)
        return cv2.mean(grey)[0], sum(steps) / 2
    indices = _compute_pixel_indices(height, width, _LARGE_FRAME_SAMPLE_COUNT, (0, 1)).reshape(4, -1)[1:]
    origin, right, below = cv2.cvtColor(pixels.reshape(-1, 3).take(indices, axis=0), cv2.COLOR_RGB2GRAY)
    step_sum = cv2.norm(origin, right, cv2.NORM_L1) + cv2.norm(origin, below, cv2.NORM_L1)
    return float(origin.mean()), step_sum / (2 * len(origin))


@lru_cache(maxsize=16)
def _compute_value_indices(height: int, width: int) -> NDArray[np.intp]:
    channels = np.resize(_CHANNEL_CYCLE, _SAMPLE_COUNT)
    return 3 * _compute_pixel_indices(height, width, _SAMPLE_COUNT, _OFFSETS_PX) + channels


@lru_cache(maxsize=8)
def _compute_pixel_indices(
    height: int, width: int, sample_count: int, offsets_px: tuple[int, ...]
) -> NDArray[np.intp]:
    """Return flat indices, as offsets × axes (x, y) × sample points."""
    numbers, margin = np.arange(sample_count), max(offsets_px)
    # A golden-ratio lattice covers the frame evenly, and does not alias with a periodic texture.
    x = (numbers * 0.6180339887498949 % 1 * max(1, width - margin)).astype(np.intp)
    y = numbers * max(1, height - margin) // sample_count
    return np.minimum(y * width + x + np.outer(offsets_px, (1, width))[..., None], height * width - 1)
