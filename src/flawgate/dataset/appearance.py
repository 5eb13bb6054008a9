"""Measures what an image looks like. The sums are integers, so every machine stores the same values."""

import base64
import math
import struct
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flawgate.dataset.sample import Appearance
from flawgate.imaging.decode import Pixels

GRID = 16
"""Cells along each side of a thumbnail, whatever the image's shape."""

GREY_LEVEL = 256
"""One grey level, in the units of a thumbnail."""

_FORMAT = 1
_HEADER = struct.Struct(">BHH")  # format, darkest cell, brightest cell
_LEVELS = np.arange(256, dtype=np.int64)


def measure_appearance(pixels: Pixels) -> Appearance:
    """Brightness is the mean grey level, contrast its deviation, sharpness the mean step between pixels.

    `pixels` is RGB or grey.
    """
    image = Image.fromarray(pixels).convert("L")
    grey = np.asarray(image)
    histogram = np.array(image.histogram(), dtype=np.int64)
    total, squares = int(histogram @ _LEVELS), int(histogram @ _LEVELS**2)
    return Appearance(
        brightness=round(total / grey.size, 2),
        contrast=round(math.sqrt(grey.size * squares - total * total) / grey.size, 2),
        sharpness=round((_mean_step(grey) + _mean_step(grey.T)) / 2, 2),
        fingerprint=_encode(_thumbnail(grey)),
    )


def decode_thumbnails(appearances: Sequence[Appearance]) -> NDArray[np.int32]:
    """The mean grey of each cell, from the fingerprints: images × GRID × GRID."""
    layout = np.dtype([("format", "u1"), ("low", ">u2"), ("high", ">u2"), ("cells", "u1", (GRID, GRID))])
    stored = np.frombuffer(b"".join(base64.b64decode(each.fingerprint) for each in appearances), layout)
    low, high = (stored[end].astype(np.int32)[:, None, None] for end in ("low", "high"))
    return low + (stored["cells"] * (high - low) + 127) // 255


def _mean_step(grey: NDArray[np.uint8]) -> float:
    # About 64 pairs of rows tell as much as all of them.
    stride = max(1, len(grey) // 64)
    steps = np.abs(np.subtract(grey[1::stride], grey[:-1:stride], dtype=np.int16))
    return int(steps.sum(dtype=np.int64)) / max(1, steps.size)


def _thumbnail(grey: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Exact area means, so that a flipped or turned image gives the flipped or turned thumbnail."""
    height, width = grey.shape
    # These floats hold whole numbers far below 2**53, which makes the products exact in any order.
    rows = _overlaps(height)
    block = max(1, 2**16 // width)
    bands = sum(rows[:, top : top + block] @ grey[top : top + block] for top in range(0, height, block))
    sums = (bands @ _overlaps(width).T).astype(np.int64)
    return sums * GREY_LEVEL // grey.size


@lru_cache(maxsize=16)
def _overlaps(length: int) -> NDArray[np.float64]:
    """How much of each pixel lies in each cell, in GRIDths of a pixel: GRID × length."""
    pixel, cell = np.arange(length) * GRID, np.arange(GRID)[:, None] * length
    return np.maximum(np.minimum(pixel + GRID, cell + length) - np.maximum(pixel, cell), 0).astype(np.float64)


def _encode(thumbnail: NDArray[np.int64]) -> str:
    # Stretched over its own range, a byte per cell keeps the faint pattern of a nearly even surface.
    low, high = int(thumbnail.min()), int(thumbnail.max())
    span = max(1, high - low)
    cells = ((thumbnail - low) * 255 + span // 2) // span
    return base64.b64encode(_HEADER.pack(_FORMAT, low, high) + cells.astype(np.uint8).tobytes()).decode()
