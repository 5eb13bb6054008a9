"""The four defects, each drawn as layers that are blended over a part."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flawgate.boxes import Box, area, intersection
from flawgate.demo.noise import SIDE_PX, PortableRng, blend, compute_coverage
from flawgate.demo.part import Part

_MIN_SIDE_PX = 10
_GAP_PX = 3
_MIN_VISIBLE_COVERAGE = 0.25


class Layer(NamedTuple):
    coverage: NDArray
    brightness: NDArray | float


def add_defect(scene: NDArray, part: Part, label: str, existing_boxes: list[Box], rng: PortableRng) -> Box:
    """Draw a defect into `scene`, inside the image and apart from `existing_boxes`."""
    while True:
        layers = DEFECTS[label](part, rng)
        mask = reduce(np.maximum, (layer.coverage for layer in layers)) > _MIN_VISIBLE_COVERAGE
        rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        box = Box(label, int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
        if _is_valid_position(box, existing_boxes):
            break
    window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    for layer in layers:
        scene[window] = blend(scene, layer.brightness, layer.coverage)[window]
    return box


def _is_valid_position(box: Box, existing_boxes: list[Box]) -> bool:
    with_gap = np.array(box.xyxy) + _GAP_PX * np.array([-1, -1, 1, 1])
    return (
        min(box.width, box.height) >= _MIN_SIDE_PX
        and min(box.xyxy) > 0
        and max(box.xyxy) < SIDE_PX
        and not any(area(intersection(with_gap, np.array(other.xyxy))) for other in existing_boxes)
    )


def _draw_crack(part: Part, rng: PortableRng) -> list[Layer]:
    """A split that opens at the rim or the bore and narrows as it runs, often with a fork."""
    from_rim = rng.sample_bernoulli(0.7)
    outward, across = _sample_local_axes(part, rng, part.rim_px if from_rim else part.bore_px)
    along = -outward if from_rim else outward
    length = (part.rim_px - part.bore_px) * rng.sample_uniform(0.65, 0.92)
    path = (
        rng.sample_uniform(-0.35, 0.35) * along
        + 2.8 * rng.sample_noise_1d(along, 7)
        + 1.4 * rng.sample_noise_1d(along, 2.3)
    )
    half_width = rng.sample_uniform(1.5, 2.2) * (1 - 0.6 * along / length)
    depth = np.minimum(half_width - np.abs(across - path), length - along)
    if rng.sample_bernoulli(0.6):
        past_fork = along - length * rng.sample_uniform(0.25, 0.5)
        fork = path + past_fork * rng.sample_uniform(0.6, 1) * (1 if rng.sample_bernoulli(0.5) else -1)
        ends = np.minimum(past_fork, length * 0.38 - past_fork)
        depth = np.maximum(depth, np.minimum(0.75 * half_width - np.abs(across - fork), ends))
    return [
        Layer(compute_coverage(np.minimum(depth, along + 3)) * part.metal, rng.sample_uniform(0.03, 0.09))
    ]


def _draw_scratch(part: Part, rng: PortableRng) -> list[Layer]:
    """A groove of fresh metal across the turning marks, shaded on one side."""
    along, across = _rotate_randomly(*_sample_local_axes(part, rng, _sample_face_radius(part, rng)), rng)
    across = across + rng.sample_uniform(-0.012, 0.012) * along * along
    half_length = rng.sample_uniform(12, 20)
    relative_position = along / half_length
    half_width = rng.sample_uniform(0.85, 1.3) * (1 - 0.45 * relative_position * relative_position)
    face = compute_coverage(np.minimum(part.radius - part.chamfer_px, part.rim_px - 2 - part.radius))
    extent = compute_coverage(half_length - np.abs(along)) * face
    glint = rng.sample_uniform(0.88, 1) + 0.13 * rng.sample_noise_1d(along, 1.8)
    return [
        Layer(0.4 * compute_coverage(half_width - np.abs(across - 1.3)) * extent, 0.2),
        Layer(compute_coverage(half_width - np.abs(across)) * extent, glint),
    ]


def _draw_flash(part: Part, rng: PortableRng) -> list[Layer]:
    """A thin, torn fin of metal squeezed out past the rim or into the bore."""
    at_rim = rng.sample_bernoulli(0.7)
    outward, across = _sample_local_axes(part, rng, part.rim_px if at_rim else part.bore_px)
    past_edge = part.radius - part.rim_px if at_rim else part.bore_px - part.radius
    spread = across / (rng.sample_uniform(11, 17) if at_rim else rng.sample_uniform(9, 12))
    teeth = 1 + 0.35 * rng.sample_noise_1d(across, 1.9) + 0.15 * rng.sample_noise_1d(across, 5)
    height = rng.sample_uniform(9, 12.5) * np.maximum(1 - spread * spread, -1) * teeth - 2
    root = compute_coverage((past_edge + 1.8) / 3.5) * (np.abs(outward) < 18)
    crumpled = (
        rng.sample_uniform(0.68, 0.8)
        + 0.13 * rng.sample_noise_1d(across, 1.5)
        + 0.14 * rng.sample_noise_2d(2.5)
    )
    return [Layer(compute_coverage(height - past_edge) * root, crumpled - 0.008 * past_edge)]


def _draw_skin(part: Part, rng: PortableRng) -> list[Layer]:
    """A patch where the coating has peeled: dull and mottled, with one edge curled up into the light."""
    outward, across = _sample_local_axes(part, rng, _sample_face_radius(part, rng))
    half_width = rng.sample_uniform(7.5, 10)
    across = across * rng.sample_uniform(0.65, 1)
    distance = np.sqrt(outward * outward + across * across)
    depth = half_width - distance + 2 * rng.sample_noise_2d(6) + 0.9 * rng.sample_noise_2d(2.5)
    patch = compute_coverage(depth) * part.metal
    lifted = np.clip(_rotate_randomly(outward, across, rng)[0] / 3 + 0.3, 0, 1)
    mottle = (
        rng.sample_uniform(0.22, 0.29) + 0.13 * rng.sample_noise_2d(2.2) + 0.06 * rng.sample_noise_2d(4.5)
    )
    return [
        Layer(patch, mottle),
        Layer(patch * compute_coverage(1.2 + 2.6 * lifted - depth) * 0.7, 0.1),
        Layer(patch * compute_coverage(2 - depth) * lifted, 0.85 + 0.12 * rng.sample_noise_2d(3)),
    ]


def _sample_face_radius(part: Part, rng: PortableRng) -> float:
    return part.chamfer_px + (part.rim_px - part.chamfer_px) * rng.sample_uniform(0.36, 0.58)


def _sample_local_axes(part: Part, rng: PortableRng, radius_px: float) -> tuple[NDArray, NDArray]:
    """Each pixel's offset, outward and sideways, from a random point at that radius."""
    outward, across = _rotate_randomly(part.x, part.y, rng)
    return outward - radius_px, across


def _rotate_randomly(x: NDArray, y: NDArray, rng: PortableRng) -> tuple[NDArray, NDArray]:
    cosine, sine = rng.sample_direction()
    return x * cosine + y * sine, y * cosine - x * sine


DEFECTS: dict[str, Callable[[Part, PortableRng], list[Layer]]] = {
    "crack": _draw_crack,
    "scratch": _draw_scratch,
    "flash": _draw_flash,
    "skin": _draw_skin,
}
