"""Generates defects on images of good parts. They are the positive examples of the patch classifier."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

type FloatImage = NDArray[np.float32]

_DEFECTS_PER_IMAGE = 5
_MIN_RADIUS_PX = 2.5
_MIN_RELATIVE_CHANGE = 0.02


def generate_defects(
    pixels: NDArray[np.uint8], rng: np.random.Generator
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Return a copy of the RGB image `pixels` with random defects, and the mask of the changed pixels."""
    result, changed = pixels.copy(), np.zeros(pixels.shape[:2], bool)
    height, width = changed.shape
    size = math.sqrt(height * width)
    for index in range(_DEFECTS_PER_IMAGE):
        is_area = index == 0 and rng.random() < 0.6
        bounds = (size / 8, size / 2) if is_area else (_MIN_RADIUS_PX, _MIN_RADIUS_PX + size / 8)
        radius = _draw_log_uniform(rng, *bounds)
        is_stroke = not is_area and rng.random() < 0.35
        mask = _draw_stroke(rng, radius + 8) if is_stroke else _draw_blob(rng, radius)
        # The centre may be near a border, which cuts the mask, as it does a chipped edge.
        top, left = (int(rng.integers(side)) - len(mask) // 2 for side in (height, width))
        mask = mask[max(-top, 0) : height - top, max(-left, 0) : width - left]
        top, left = max(top, 0), max(left, 0)
        region = np.s_[top : top + mask.shape[0], left : left + mask.shape[1]]
        original = result[region].astype(np.float32)
        # A small defect needs more contrast than a large one to stand out from the surface's texture.
        fill = _draw_fill(rng, original, pixels, is_small=is_stroke or radius < 16)
        difference = mask[..., None] * (fill.clip(0, 255) - original)
        is_inside = mask > 0.4
        if is_inside.any() and np.abs(difference[is_inside]).mean() > _MIN_RELATIVE_CHANGE * pixels.mean():
            result[region] = (original + difference).round()
            changed[region] |= is_inside
    return result, changed


def _draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _draw_noise(rng: np.random.Generator, shape: tuple[int, ...], cell_px: float) -> FloatImage:
    grid = rng.standard_normal([math.ceil(side / cell_px) + 1 for side in shape[:2]], np.float32)
    return np.asarray(cv2.resize(grid, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC), np.float32)


def _draw_blob(rng: np.random.Generator, radius: float) -> FloatImage:
    """Return the opacity of a rotated ellipse with an irregular outline."""
    half_side = math.ceil(1.5 * radius) + 2
    y, x = np.ogrid[-half_side : half_side + 1, -half_side : half_side + 1]
    angle, aspect = rng.uniform(0, math.pi), rng.uniform(0.35, 1)
    along, across = x * math.cos(angle) + y * math.sin(angle), y * math.cos(angle) - x * math.sin(angle)
    distance = np.hypot(along, across / aspect) / radius
    distance += rng.uniform(0.05, 0.25) * _draw_noise(rng, distance.shape, radius / 2)
    return (0.5 + (1 - distance) * radius / rng.uniform(1, 3)).clip(0, 1).astype(np.float32)


def _draw_stroke(rng: np.random.Generator, half_length: float) -> FloatImage:
    """Return the opacity of a thin random walk."""
    headings = rng.uniform(0, math.tau) + rng.normal(0, rng.uniform(0.05, 0.4), 8).cumsum()
    points = (half_length / 4 * np.column_stack([np.cos(headings), np.sin(headings)])).cumsum(axis=0)
    half_side = math.ceil(half_length) + 4
    mask = np.zeros((2 * half_side + 1,) * 2, np.uint8)
    points = (points - points.mean(axis=0) + half_side).astype(np.int32)
    cv2.polylines(mask, [points], False, (255,), int(rng.choice([1, 1, 2, 3])), cv2.LINE_AA)
    return _blur(np.divide(mask, 255, dtype=np.float32), rng.uniform(0.4, 0.9))


def _blur(image: FloatImage, sigma: float) -> FloatImage:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def _draw_fill(
    rng: np.random.Generator, original: FloatImage, pixels: NDArray[np.uint8], is_small: bool
) -> FloatImage:
    """Return `original` with another texture, brightness or colour."""
    smooth = _blur(original, rng.uniform(2, 6))
    log_gain = rng.uniform(0.25, 1.2) if is_small else 0.7 * rng.random() ** 3
    match rng.integers(6):
        case 0:
            fill = smooth + (original - smooth) * rng.uniform(0, 0.4)
        case 1 | 2:
            fill = smooth + (original - smooth) * rng.uniform(1.8, 4)
        case 3:
            noise = _draw_noise(rng, original.shape, rng.uniform(1.5, 6))
            fill = smooth * (1 + rng.uniform(0.05, 0.3) * noise[..., None])
        case 4:
            fill = _copy_rotated_region(rng, pixels, original.shape)
            fill *= (original.mean() + 1) / (fill.mean() + 1)
        case _:
            fill, log_gain = original, log_gain + 0.15
    gain = np.full(3, math.exp(log_gain / 1.5 if rng.random() < 0.3 else -log_gain))
    if rng.random() < 0.3 and np.ptp(original, axis=2).any():
        gain *= np.exp(rng.normal(0, 0.2, 3))
    return (fill * gain).astype(np.float32)


def _copy_rotated_region(
    rng: np.random.Generator, pixels: NDArray[np.uint8], shape: tuple[int, ...]
) -> FloatImage:
    matrix = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), rng.uniform(0.6, 1.2))
    matrix[:, 2] = rng.random(2) * pixels.shape[1::-1]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    region = cv2.warpAffine(pixels, matrix, (shape[1], shape[0]), flags=flags, borderMode=cv2.BORDER_REFLECT)
    return region.astype(np.float32)
