"""Finds other shots of one part (other exposures, shifted frames, overlapping crops) from thumbnails.

A descriptor is the thumbnail's local texture, whitened over the dataset. Whitening removes what many images
have in common, such as a fixture or the product's shape, and leaves what identifies one part.

Descriptors are rounded to integers, whose float32 products are exact, so every machine finds the same links.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flawgate.dataset.appearance import GREY_LEVEL, GRID, decode_thumbnails
from flawgate.dataset.neighbours import Indices, Link, generate_blocks, generate_leaves, label_components
from flawgate.dataset.sample import Sample

_MIN_THRESHOLD = 0.5
"""Eight standard deviations of the correlation between independent descriptors, which is 1 / GRID."""
_MAX_THRESHOLD = 0.95
_NOISE_DEVIATIONS = 8
_POSE_DEVIATIONS = 3.3
_DENSITY_RANK = 13
_DENSITY_FACTOR = 5
"""Among independent descriptors, that rank in the reference sample is at 1.3 standard deviations."""
_MIN_CANDIDATE_CORRELATION = 3.5 / GRID
_MIN_SIMILAR_CORRELATION = 0.6
_MAX_SHOTS = 32
"""A larger component is a chain of similar frames, and is left unresolved."""
_MIN_TEXTURED_CELLS = 32

_NEIGHBOUR_COUNTS = {(0, 0): 6, (0, 1): 1, (1, 0): 1, (1, 1): 1, (1, -1): 1}
"""The neighbours to find at each shift in cells. The other image of a pair finds the opposite shift."""
_LEAF_SIZE = 512
_REFERENCE_SAMPLE_SIZE = 127
_WHITENING_SAMPLE_SIZE = 4096
_NORM = 2048
"""The norm of a rounded descriptor. Its square is below 2**24."""

_SCALE_STEPS_PER_OCTAVE = 24
_MAX_SCALE_STEPS = 16
_OFFSET_COUNT = 13
_MAX_SHIFT_CELLS = 1.5

Floats = NDArray[np.floating]


class ShotMatches(NamedTuple):
    links: list[Link]
    similar: dict[int, int]
    """For an image that is similar to another without being linked to it, the index of that image."""
    unresolved: dict[int, int]
    """The subset of `similar` that chance cannot explain, although a shared pose could."""


def match_shots(samples: Sequence[Sample]) -> ShotMatches:
    """Match all `samples`, which must be in random order, such as that of their ids."""
    if len(samples) < 2:
        return ShotMatches([], {}, {})
    thumbnails = decode_thumbnails([sample.appearance for sample in samples])
    textures = _compute_centred_textures(thumbnails)
    descriptors = _whiten_textures(textures)
    pairs, correlations = _find_neighbours(descriptors, _compute_index_keys(thumbnails))
    noise_bound = _compute_noise_bound(descriptors)
    pose_bounds = _compute_pose_bounds(textures).clip(noise_bound, _MAX_THRESHOLD)
    thresholds = np.maximum(pose_bounds, _compute_density_bounds(descriptors))[pairs].max(axis=1)

    is_link = correlations > thresholds
    components = np.array(label_components(len(samples), pairs[is_link].tolist()))
    log_sizes = np.log2([(sample.width, sample.height) for sample in samples])
    for block in generate_blocks(_select_external_pairs(pairs, components)):
        is_link[block] = _correlate_aligned(descriptors, log_sizes, pairs[block]) > thresholds[block]

    components = np.array(label_components(len(samples), pairs[is_link].tolist()))
    is_oversized = np.bincount(components)[components] > _MAX_SHOTS
    components[is_oversized] = -1 - np.flatnonzero(is_oversized)
    links = pairs[is_link & ~is_oversized[pairs[:, 0]]]
    similar = _select_external_pairs(pairs, components)
    similar = similar[correlations[similar] > _MIN_SIMILAR_CORRELATION]
    return ShotMatches(
        links=[(first, second) for first, second in links.tolist()],
        similar=dict(pairs[similar].tolist()),
        unresolved=dict(pairs[similar[correlations[similar] > noise_bound]].tolist()),
    )


def _compute_centred_textures(thumbnails: NDArray[np.int32]) -> Floats:
    textures = np.concatenate([_extract_texture(block) for block in generate_blocks(thumbnails)])
    is_blank = ~textures.any(axis=1)
    textures -= textures.mean(axis=0)
    textures[is_blank] = 0
    return _normalise_rows(textures)


def _estimate_deviations(vectors: Floats) -> Floats:
    """Return the standard deviation of the products of each row with the rows of unrelated images."""
    reference = vectors[:_REFERENCE_SAMPLE_SIZE]
    # Most pairs are unrelated, so the median absolute deviation ignores the shots of one part.
    products = (block @ reference.T for block in generate_blocks(vectors))
    return 1.4826 * np.concatenate(
        [np.median(np.abs(rows - np.median(rows, axis=1, keepdims=True)), axis=1) for rows in products]
    )


def _compute_noise_bound(descriptors: Floats) -> float:
    """Return the correlation that unrelated descriptors do not reach, which is higher with less detail."""
    deviation = np.median(_estimate_deviations(descriptors[:_REFERENCE_SAMPLE_SIZE].astype(float))) / _NORM**2
    return float(np.clip(np.tanh(_NOISE_DEVIATIONS * deviation), _MIN_THRESHOLD, _MAX_THRESHOLD))


def _compute_pose_bounds(textures: Floats) -> Floats:
    """Return the correlation that each image can reach with a different part in the same pose.

    Under a fixed camera, such parts correlate even after whitening, so this uses the textures before it.
    """
    deviations = _estimate_deviations(textures)
    # The dataset's median is the better estimate, except for images of a product that is in the minority.
    return _POSE_DEVIATIONS * np.minimum(np.median(deviations), 2 * deviations)


def _compute_density_bounds(descriptors: Floats) -> Floats:
    """Return a bound that is high for images that resemble a tenth of the dataset, as one product's do."""
    reference = descriptors[:_REFERENCE_SAMPLE_SIZE]
    rank = -min(_DENSITY_RANK, len(reference))
    products = [np.partition(block @ reference.T, rank)[:, rank] for block in generate_blocks(descriptors)]
    return np.tanh(_DENSITY_FACTOR * np.concatenate(products).astype(float) / _NORM**2)


def _whiten_textures(textures: Floats) -> Floats:
    """Return ZCA-whitened descriptors, which keep the layout of the cells."""
    reference = textures[:_WHITENING_SAMPLE_SIZE]
    # The 1 is one image's variance. Without it, a small dataset's images would all become orthogonal.
    variances, axes = np.linalg.eigh(reference.T @ reference)
    whitening = axes / np.sqrt(variances + 0.1 * variances.mean() + 1) @ axes.T
    descriptors = _normalise_rows(textures @ whitening)
    # One mark on an even surface does not identify a part. 1 / sum(x**4) is the effective cell count.
    descriptors[np.square(np.square(descriptors)).sum(axis=1) * _MIN_TEXTURED_CELLS > 1] = 0
    return np.rint(descriptors * _NORM).astype(np.float32)


def _extract_texture(thumbnails: NDArray[np.int32]) -> Floats:
    """Return unit vectors that do not depend on exposure, shading, or stripes along either axis."""
    values = np.log(thumbnails + 4.0 * GREY_LEVEL)
    values -= _blur_cells(values, sigma=1)
    values -= values.mean(axis=1, keepdims=True)
    values -= values.mean(axis=2, keepdims=True)
    # The constant is a contrast of 0.1%, below which there is only rounding error.
    values /= np.sqrt(_blur_cells(values * values, sigma=1.5) + 1e-6)
    return _normalise_rows(values.reshape(len(values), -1))


def _blur_cells(values: Floats, sigma: float) -> Floats:
    kernel = np.exp(-0.5 * np.square((np.arange(GRID)[:, None] - np.arange(GRID)) / sigma))
    kernel /= kernel.sum(axis=1, keepdims=True)
    return kernel @ values @ kernel.T


def _normalise_rows(rows: Floats) -> Floats:
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows / np.where(norms > 1e-6, norms, np.inf)


def _compute_index_keys(thumbnails: NDArray[np.int32]) -> NDArray[np.int16]:
    """Return the shading without the exposure, which changes less between shots than the texture does."""
    shading = np.log(thumbnails.reshape(-1, GRID // 2, 2, GRID // 2, 2).sum(axis=(2, 4)) + 16.0 * GREY_LEVEL)
    shading = shading.reshape(len(thumbnails), -1)
    return np.rint(_normalise_rows(shading - shading.mean(axis=1, keepdims=True)) * _NORM).astype(np.int16)


def _find_neighbours(descriptors: Floats, keys: NDArray[np.int16]) -> tuple[Indices, Floats]:
    """Return pairs of an image and one of its nearest neighbours, by descending correlation."""
    results = []
    for leaf in generate_leaves(keys, _LEAF_SIZE):
        leaf_descriptors = descriptors[leaf]
        for block in generate_blocks(np.arange(len(leaf))):
            rows = np.arange(len(block))
            padded = np.pad(leaf_descriptors[block].reshape(-1, GRID, GRID), ((0, 0), (1, 1), (1, 1)))
            for (y, x), neighbour_count in _NEIGHBOUR_COUNTS.items():
                shifted = padded[:, 1 + y : 1 + y + GRID, 1 + x : 1 + x + GRID].reshape(len(block), -1)
                products = shifted @ leaf_descriptors.T
                products[rows, block] = 0
                for _ in range(neighbour_count):
                    best = products.argmax(axis=1)
                    results.append((leaf[block], leaf[best], products[rows, best]))
                    products[rows, best] = 0
    first, second, products = map(np.concatenate, zip(*results, strict=True))
    order = np.argsort(-products, kind="stable")
    order = order[products[order] > _MIN_CANDIDATE_CORRELATION * _NORM**2]
    return np.column_stack([first[order], second[order]]), products[order] / _NORM**2


def _select_external_pairs(pairs: Indices, components: Indices) -> Indices:
    """Return the row in `pairs` of each image's nearest neighbour outside its own component."""
    rows = np.flatnonzero(components[pairs[:, 0]] != components[pairs[:, 1]])
    return rows[np.unique(pairs[rows, 0], return_index=True)[1]]


def _build_resamplers() -> Floats:
    """Return Lanczos matrices from an image's cells to a crop's: scales × offsets × GRID × GRID."""
    scales = 2 ** (np.arange(-_MAX_SCALE_STEPS, _MAX_SCALE_STEPS + 1) / _SCALE_STEPS_PER_OCTAVE)
    margins = GRID * (1 - scales)
    lower, upper = np.minimum(margins, 0) - _MAX_SHIFT_CELLS, np.maximum(margins, 0) + _MAX_SHIFT_CELLS
    offsets = np.linspace(lower, upper, _OFFSET_COUNT, axis=1)
    centres = offsets[:, :, None] + scales[:, None, None] * (np.arange(GRID) + 0.5) - 0.5
    distances = centres[..., None] - np.arange(GRID)
    return np.sinc(distances) * np.sinc(distances / 3) * (np.abs(distances) < 3)


_RESAMPLERS = _build_resamplers()


def _correlate_aligned(descriptors: Floats, log_sizes: Floats, pairs: Indices) -> Floats:
    """Return each pair's correlation at the best offset, taking both as crops at one pixel scale."""
    first, second = (descriptors[indices].reshape(-1, 1, GRID, GRID).astype(float) for indices in pairs.T)
    scale_steps = np.rint((log_sizes[pairs[:, 1]] - log_sizes[pairs[:, 0]]) * _SCALE_STEPS_PER_OCTAVE)
    scale_indices = scale_steps.clip(-_MAX_SCALE_STEPS, _MAX_SCALE_STEPS).astype(int) + _MAX_SCALE_STEPS
    x_resamplers, y_resamplers = _RESAMPLERS[scale_indices.T]
    # <Y A X', B> = <Y A, B X>, so all combinations of an x and a y offset are one matrix product.
    y_shifted, x_shifted = y_resamplers @ first, second @ x_resamplers
    shape, rows = (len(pairs), _OFFSET_COUNT, -1), np.arange(len(pairs))
    products = (y_shifted.reshape(shape) @ x_shifted.reshape(shape).mT).reshape(len(pairs), -1)
    best_y, best_x = np.divmod(products.argmax(axis=1), _OFFSET_COUNT)
    aligned = y_shifted[rows, best_y] @ x_resamplers[rows, best_x].mT
    return products.max(axis=1) / (np.linalg.norm(aligned, axis=(1, 2)) * _NORM + 1)
