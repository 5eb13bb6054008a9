"""Random numbers and textures that are the same on every machine.

The whole package keeps to elementwise +, −, ×, ÷, square roots and comparisons, which IEEE 754 fixes to the
last bit. Trigonometry, powers, sums over arrays and `np.interp` vary with the processor and the library.
"""

import math

import numpy as np
from numpy.typing import NDArray

SIDE_PX = 128
PIXEL_CENTRES = np.arange(SIDE_PX, dtype=np.float32) + 0.5


class PortableRng:
    """Draws from PCG64's raw bits, since numpy's distributions may change between releases."""

    def __init__(self, *seeds: int) -> None:
        self._bits = np.random.PCG64(seeds)

    def sample_uniform(self, low: float, high: float) -> float:
        return low + (high - low) * (int(self._bits.random_raw()) >> 40) / (1 << 24)

    def sample_bernoulli(self, probability: float) -> bool:
        return self.sample_uniform(0, 1) < probability

    def sample_direction(self) -> tuple[float, float]:
        """A unit vector at any angle."""
        while True:
            x, y = self.sample_uniform(-1, 1), self.sample_uniform(-1, 1)
            length = math.sqrt(x * x + y * y)
            if 0.1 < length < 1:
                return x / length, y / length

    def sample_white_noise(self, rows: int, columns: int) -> NDArray:
        """Independent values from −1 to 1."""
        return (self._bits.random_raw((rows, columns)) >> 40).astype(np.float32) / (1 << 23) - 1

    def sample_noise_1d(self, position_px: NDArray, step_px: float) -> NDArray:
        """Piecewise linear noise from −1 to 1 with a knot every `step_px`, at each position."""
        knots = self.sample_white_noise(1, 256)[0]
        index, fraction = _split_fraction(position_px / step_px)
        return blend(knots.take(index & 255), knots.take((index + 1) & 255), fraction)

    def sample_noise_2d(self, cell_px: float) -> NDArray:
        """An image of value noise from −1 to 1, on a grid of `cell_px`."""
        index, fraction = _split_fraction(PIXEL_CENTRES / cell_px + self.sample_uniform(0, 1))
        weight = fraction * fraction * (3 - 2 * fraction)
        knots = self.sample_white_noise(index[-1] + 2, index[-1] + 2)
        rows = blend(knots[:, index], knots[:, index + 1], weight)
        return blend(rows[index], rows[index + 1], weight[:, None])


def blend(background: NDArray | float, foreground: NDArray | float, coverage: NDArray) -> NDArray:
    return background + (foreground - background) * coverage


def compute_coverage(depth_px: NDArray) -> NDArray:
    """Return the fraction of each pixel that a shape covers, from the signed distance of its centre."""
    return np.clip(depth_px + 0.5, 0, 1)


def _split_fraction(values: NDArray) -> tuple[NDArray, NDArray]:
    integer_part = np.floor(values)
    return integer_part.astype(np.intp), values - integer_part
