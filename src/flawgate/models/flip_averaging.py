"""Four-way flip test-time augmentation, which averages a detector's outputs at each grid point."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_FLIPPED_AXES = ((), (1,), (0,), (0, 1))
"""0 is the vertical axis, and 1 the horizontal."""


def average_flips(predict_rows: Callable[[Tensor], Tensor], images: Tensor, strides: Sequence[int]) -> Tensor:
    """`predict_rows` returns a row for each grid point, level by level: xyxy, then the confidences."""
    height, width = map(int, images.shape[2:])
    views = [images.flip([2 + axis for axis in axes]) if axes else images for axes in _FLIPPED_AXES]
    rows = predict_rows(torch.cat(views))
    by_view = rows.reshape(len(views), -1, *map(int, rows.shape[1:]))
    grids = [(height // stride, width // stride) for stride in strides]
    unflipped = [by_view[0]]
    for index, axes in enumerate(_FLIPPED_AXES[1:], start=1):
        unflipped.append(_unflip_corners(_unflip_points(by_view[index], grids, axes), axes, width, height))
    return sum(unflipped[1:], unflipped[0]) / len(views)


def _unflip_points(rows: Tensor, grids: Sequence[tuple[int, int]], axes: Sequence[int]) -> Tensor:
    columns = int(rows.shape[2])
    levels = rows.split([height * width for height, width in grids], dim=1)
    flipped = [
        level.reshape(-1, *grid, columns).flip([1 + axis for axis in axes]).flatten(1, 2)
        for level, grid in zip(levels, grids, strict=True)
    ]
    return torch.cat(flipped, dim=1)


def _unflip_corners(rows: Tensor, axes: Sequence[int], width: int, height: int) -> Tensor:
    x1, y1, x2, y2, confidences = rows.split([1, 1, 1, 1, int(rows.shape[2]) - 4], dim=2)
    if 0 in axes:
        y1, y2 = height - y2, height - y1
    if 1 in axes:
        x1, x2 = width - x2, width - x1
    return torch.cat([x1, y1, x2, y2, confidences], dim=2)
