"""The flared end of a brake pipe, seen head-on. Brightness runs from 0 to 1."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flawgate.demo.noise import PIXEL_CENTRES, SIDE_PX, PortableRng, blend, compute_coverage


@dataclass(frozen=True)
class Part:
    """Where the part lies. `x`, `y` and `radius` give each pixel's offset from its axis."""

    x: NDArray
    y: NDArray
    radius: NDArray
    bore_px: float
    chamfer_px: float
    rim_px: float

    @property
    def metal(self) -> NDArray:
        return compute_coverage(np.minimum(self.radius - self.bore_px, self.rim_px - self.radius))


def sample_part(rng: PortableRng) -> Part:
    x = PIXEL_CENTRES[None, :] - (SIDE_PX / 2 + rng.sample_uniform(-6, 6))
    y = PIXEL_CENTRES[:, None] - (SIDE_PX / 2 + rng.sample_uniform(-6, 6))
    rim_px = rng.sample_uniform(45, 56)
    bore_px = rim_px * rng.sample_uniform(0.3, 0.38)
    radius = np.maximum(np.sqrt(x * x + y * y), 0.01)
    return Part(x, y, radius, bore_px, bore_px + rng.sample_uniform(5, 8), rim_px)


def draw_part(part: Part, rng: PortableRng) -> NDArray:
    """A good part against its fixture."""
    lamp_x, lamp_y = rng.sample_direction()
    fill_x, fill_y = rng.sample_direction()
    to_lamp = (part.x * lamp_x + part.y * lamp_y) / part.radius
    to_fill = (part.x * fill_x + part.y * fill_y) / part.radius
    sheen = rng.sample_uniform(0.14, 0.27) * _compute_specular_lobes(to_lamp, 4) + rng.sample_uniform(
        0.03, 0.12
    ) * _compute_specular_lobes(to_fill, 5)

    # The chamfer slopes in and the rim rolls away, so they catch the lamp on opposite sides.
    face = 0.41 + sheen + 0.045 * to_lamp
    chamfer = 0.29 - 0.09 * to_lamp + sheen * (0.8 - 0.6 * to_lamp)
    steel = blend(face, chamfer, compute_coverage(part.chamfer_px - part.radius))
    steel += compute_coverage(0.5 - np.abs(part.radius - part.chamfer_px - 0.6)) * (0.05 + 0.4 * sheen)
    roll = np.clip((part.radius - part.rim_px) / 4.5 + 1, 0, 1)
    steel *= 1 + roll * (0.3 * to_lamp - 0.42 * roll)

    turning_marks = rng.sample_noise_1d(part.radius, rng.sample_uniform(0.9, 1.4)) * (
        1 + 0.5 * rng.sample_noise_2d(22)
    )
    steel *= 1 + rng.sample_uniform(0.06, 0.11) * turning_marks + 0.04 * rng.sample_noise_1d(part.radius, 5)
    steel *= 1 + 0.08 * rng.sample_noise_2d(15) + 0.035 * rng.sample_noise_2d(1.6)

    wall = np.minimum(part.radius / part.bore_px, 1)
    bore = 0.025 + 0.05 * wall * wall * wall * (1 - to_lamp)
    shadow = np.clip((part.radius - part.rim_px) / (7 - 5 * to_lamp), 0, 1)
    fixture = (rng.sample_uniform(0.08, 0.15) + 0.04 * rng.sample_noise_2d(24)) * (0.5 + 0.5 * shadow)
    return blend(blend(fixture, bore, compute_coverage(part.chamfer_px - part.radius)), steel, part.metal)


def simulate_camera(scene: NDArray, rng: PortableRng) -> NDArray:
    """The camera's 8-bit view, with uneven light, lens blur and sensor noise."""
    across = PIXEL_CENTRES / SIDE_PX - 0.5
    slope = rng.sample_uniform(-0.3, 0.3) * across[None, :] + rng.sample_uniform(-0.3, 0.3) * across[:, None]
    light = scene * (rng.sample_uniform(0.85, 1.15) + slope)

    softness = rng.sample_uniform(0.03, 0.1)
    padded = np.pad(light, 1, mode="edge")
    neighbours = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    light = light * (1 - 4 * softness) + neighbours * softness

    noise = rng.sample_white_noise(SIDE_PX, SIDE_PX) + rng.sample_white_noise(SIDE_PX, SIDE_PX)
    light += noise * rng.sample_uniform(0.008, 0.02) * (0.5 + light)
    return np.floor(np.clip(light, 0, 1) * 255 + 0.5).astype(np.uint8)


def _compute_specular_lobes(cosine: NDArray, sharpness: int) -> NDArray:
    """Return the two opposite highlights of a turned metal face."""
    for _ in range(sharpness):
        cosine = np.maximum(cosine * cosine, 1e-6)  # some processors flush subnormal numbers to zero
    return cosine
