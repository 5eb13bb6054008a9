"""Finds re-encoded, resized, flipped and rotated duplicates among images, from their thumbnails.

Frames from a fixed camera can be as close to each other as a duplicate is to its original, so a small
distance is not sufficient. A duplicate also passes a ratio test: the next nearest image is much farther away.

Distances are sums of integers, which floats hold exactly, so every machine finds the same pairs.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from flawgate.dataset.appearance import GREY_LEVEL, GRID, decode_thumbnails
from flawgate.dataset.neighbours import Indices, Link, generate_blocks, generate_leaves
from flawgate.dataset.sample import Sample

_MAX_DUPLICATES = 32
"""An image with more near-identical neighbours than this is one of many similar frames."""

_MIN_DISTANCE_RATIO = 2
"""The distance to an image's next neighbour, relative to the distance to its duplicates."""

_LEAF_SIZE = 64

_CELLS = np.arange(GRID * GRID).reshape(GRID, GRID)
_POSES = np.array([np.rot90(side, turns).ravel() for side in (_CELLS, _CELLS.T) for turns in range(4)])
"""The order of the cells after each of the eight flips and 90° rotations."""


def find_duplicates(samples: Sequence[Sample], is_query: Sequence[bool]) -> list[Link]:
    """Return the index pairs of duplicates. The first index of each pair is a query."""
    if not any(is_query):
        return []
    thumbnails = _decode_flat_thumbnails(samples)
    queries = np.flatnonzero(is_query)
    neighbours, distances = _find_neighbours(thumbnails, np.array(is_query))
    max_distances = [_compute_max_distances(thumbnails[block]) for block in generate_blocks(queries)]
    is_close = distances < np.concatenate(max_distances)[:, None]
    is_candidate = _apply_ratio_test(distances, is_close, len(samples))
    # A fixed camera's frames all have one size, so a close image of another size needs no ratio test.
    sizes = np.array([(sample.width, sample.height) for sample in samples])
    is_candidate[:, 0] |= is_close[:, 0] & (sizes[queries] != sizes[neighbours[:, 0]]).any(axis=1)
    rows, ranks = np.nonzero(is_candidate)
    return [
        (first, second)
        for first, second in zip(queries[rows].tolist(), neighbours[rows, ranks].tolist(), strict=True)
        if _match_all_cells(thumbnails[first], thumbnails[second])
    ]


def filter_similar(samples: Sequence[Sample], references: Sequence[Sample]) -> list[Sample]:
    """Return the `samples` that correlate with one of `references` by about 0.99 or more."""
    if not samples:
        return []
    thumbnails = _decode_flat_thumbnails([*samples, *references])
    neighbours, distances = _find_neighbours(thumbnails, np.arange(len(thumbnails)) < len(samples))
    is_close = distances < _sum_squared_deviations(thumbnails[: len(samples)])[:, None] // 50
    rows = np.flatnonzero((is_close & (neighbours >= len(samples))).any(axis=1))
    return [samples[row] for row in rows.tolist()]


def _decode_flat_thumbnails(samples: Sequence[Sample]) -> NDArray[np.int32]:
    return decode_thumbnails([sample.appearance for sample in samples]).reshape(len(samples), -1)


def _sum_squared_deviations(thumbnails: NDArray[np.int32]) -> NDArray[np.int64]:
    return np.square(thumbnails, dtype=np.int64).sum(axis=1) - thumbnails.sum(axis=1) ** 2 // GRID**2


def _compute_max_distances(thumbnails: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return the maximum squared distance to each image's duplicates, which is 0 for a blank frame."""
    allowed = np.square(_compute_tolerances(thumbnails), dtype=np.int64).sum(axis=1) // 4
    return np.minimum(allowed, _sum_squared_deviations(thumbnails) // 2)


def _compute_tolerances(thumbnails: NDArray) -> NDArray:
    """Return each cell's tolerance: a constant for compression, plus more where resizing can move an edge."""
    cells = thumbnails.reshape(-1, GRID, GRID)
    padded = np.pad(cells, ((0, 0), (1, 1), (1, 1)), mode="edge")
    adjacent = padded[:, :-2, 1:-1], padded[:, 2:, 1:-1], padded[:, 1:-1, :-2], padded[:, 1:-1, 2:]
    max_gradient = reduce(np.maximum, (np.abs(other - cells) for other in adjacent))
    return (3 * GREY_LEVEL + max_gradient // 4).reshape(thumbnails.shape)


def _apply_ratio_test(
    distances: NDArray[np.float64], is_close: NDArray[np.bool_], image_count: int
) -> NDArray[np.bool_]:
    """Mark each image's nearest neighbours, up to the last close one that is followed by a wide gap."""
    # A cluster that contains most of the dataset is the camera's scene, not one duplicated image.
    max_rank = min(_MAX_DUPLICATES, max(len(_POSES), image_count // 2 - 1))
    current, following = distances[:, :max_rank], distances[:, 1 : max_rank + 1]
    has_gap = is_close[:, :max_rank] & (following > _MIN_DISTANCE_RATIO**2 * current)
    return np.logical_or.accumulate(has_gap[:, ::-1], axis=1)[:, ::-1]


def _match_all_cells(first: NDArray[np.int32], second: NDArray[np.int32]) -> bool:
    """A small defect hardly changes the total distance, but it exceeds the tolerance in its own cell."""
    return bool((np.abs(second[_POSES] - first) <= _compute_tolerances(first)).all(axis=1).any())


def _find_neighbours(
    thumbnails: NDArray[np.int32], is_query: NDArray[np.bool_]
) -> tuple[Indices, NDArray[np.float64]]:
    """Return each query's nearest neighbours in any pose, nearest first, and their squared distances."""
    query_rows = np.cumsum(is_query) - 1
    neighbours = np.full((is_query.sum(), _MAX_DUPLICATES + 1), -1)
    distances = np.full(neighbours.shape, np.inf)
    # Fewer queries get larger leaves, at the same total cost as a first import.
    leaf_size = _LEAF_SIZE * len(thumbnails) // len(neighbours)
    for leaf in generate_leaves(_compute_pose_invariant_keys(thumbnails), leaf_size):
        queries = leaf[is_query[leaf]]
        rows = query_rows[queries]
        merged = _compute_squared_distances(thumbnails[queries], thumbnails[leaf])
        # An image is not its own neighbour, and a neighbour from an earlier tree counts once.
        known = np.column_stack([queries, neighbours[rows]])
        columns = np.searchsorted(leaf, known).clip(max=len(leaf) - 1)
        is_known = leaf[columns] == known
        merged[np.nonzero(is_known)[0], columns[is_known]] = np.inf
        merged = np.hstack([distances[rows], merged])
        candidates = np.hstack([neighbours[rows], np.broadcast_to(leaf, (len(rows), len(leaf)))])
        nearest = np.argsort(merged, axis=1, kind="stable")[:, : _MAX_DUPLICATES + 1]
        distances[rows] = np.take_along_axis(merged, nearest, axis=1)
        neighbours[rows] = np.take_along_axis(candidates, nearest, axis=1)
    return neighbours, distances


def _compute_squared_distances(queries: NDArray[np.int32], others: NDArray[np.int32]) -> NDArray[np.float64]:
    first, second = queries.astype(np.float64), others.astype(np.float64)
    products = reduce(np.maximum, (first.take(pose, axis=1) @ second.T for pose in _POSES))
    return (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * products


def _compute_pose_invariant_keys(thumbnails: NDArray[np.int32]) -> NDArray[np.uint16]:
    """Sort the cells that flips and rotations exchange, which gives the same key in every pose."""
    orbits = np.unique(np.sort(_POSES.T, axis=1), axis=0)
    return np.sort(thumbnails.astype(np.uint16).take(orbits, axis=1), axis=2).reshape(len(thumbnails), -1)
