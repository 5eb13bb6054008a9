"""Mosaic, zoom, shift, flip and brightness augmentation.

Each output image has four quadrants, and each quadrant shows an affine view of one example. Without mosaic,
the first quadrant covers the whole image. The host samples the views and transforms the boxes. The pixels
are rendered on the device if the examples are resident there, and otherwise by OpenCV.
"""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from flawgate.imaging.tiles import PADDING_GREY
from flawgate.training.examples import Examples

_MAX_LOG_ZOOM = 0.2
_MAX_LOG_GAIN = 0.25
_MAX_SHIFT = 0.1
_MIN_VISIBLE_FRACTION = 0.2
_QUADRANTS_XY = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
_VIEW_FIELD_WIDTHS = (1, 2, 2, 2, 2, 1)
"""Example index, top-left and bottom-right corners of the quadrant, scale, offset and brightness gain."""


def sample_views(
    examples: Examples, indices: NDArray, mosaic_probability: float, flips: bool, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Sample an augmentation of each example in `indices`.

    Returns the views (image × quadrant × field), and rows of image index, class index, x1, y1, x2 and y2.
    """
    count, size = len(indices), np.array([examples.width, examples.height])
    sources = np.column_stack([indices, rng.integers(len(examples), size=(count, 3))])
    is_mosaic = rng.random((count, 1, 1)) < mosaic_probability
    centre = np.where(is_mosaic, (size * rng.uniform(0.25, 0.75, (count, 1, 2))).round(), size)
    start, end = _QUADRANTS_XY * centre, np.where(_QUADRANTS_XY, size, centre)
    zoom = np.exp(rng.uniform(-_MAX_LOG_ZOOM, _MAX_LOG_ZOOM, (count, 4, 1)))
    gain = np.exp(rng.uniform(-_MAX_LOG_GAIN, _MAX_LOG_GAIN, (count, 4, 1)))
    is_flipped = rng.random((count, 4, 2)) < 0.5 * flips
    scale = np.where(is_flipped, -zoom, zoom)
    offset = start + (end - start - size * zoom) * rng.random((count, 4, 2)) + is_flipped * size * zoom
    offset += ~is_mosaic * size * rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, (count, 1, 2))
    views = np.concatenate([sources[..., None], start, end, scale, offset, gain], axis=2, dtype=np.float32)

    boxes_by_view = [examples.boxes[source] for source in sources.flat]
    boxes = np.concatenate(boxes_by_view)
    image, quadrant = np.divmod(np.repeat(np.arange(sources.size), list(map(len, boxes_by_view))), 4)
    view = image, quadrant, None
    corners = np.sort(boxes[:, 1:].reshape(-1, 2, 2) * scale[view] + offset[view], axis=1)
    clipped = corners.clip(start[view], end[view])
    full_area, visible_area = (np.diff(each, axis=1).prod(axis=(1, 2)) for each in (corners, clipped))
    rows = np.column_stack([image, boxes[:, 0], clipped.reshape(-1, 4)]).astype(np.float32)
    return views, rows[visible_area > _MIN_VISIBLE_FRACTION * full_area]


def render_on_host(examples: Examples, views: NDArray) -> NDArray:
    """Return the images that `views` describe, as bytes: image × height × width × 3."""
    images = np.empty((len(views), examples.height, examples.width, 3), np.uint8)
    for image, image_views in zip(images, views.tolist(), strict=True):
        for source, x1, y1, x2, y2, scale_x, scale_y, offset_x, offset_y, gain in image_views:
            region = image[int(y1) : int(y2), int(x1) : int(x2)]
            if region.size:
                # OpenCV's coordinates refer to pixel centres, and box coordinates to pixel edges.
                translation = offset_x - x1 + (scale_x - 1) / 2, offset_y - y1 + (scale_y - 1) / 2
                matrix = np.column_stack([np.diag([scale_x, scale_y]), translation])
                pixels = examples.read_pixels(int(source))
                warped = cv2.warpAffine(pixels, matrix, region.shape[1::-1], borderValue=(PADDING_GREY,) * 3)
                region[:] = cv2.convertScaleAbs(warped, alpha=gain)
    return images


def render_on_device(pixels: Tensor, views: Tensor) -> Tensor:
    """Return what `render_on_host` does, unrounded. `pixels` holds every example."""
    _, height, width, _ = pixels.shape
    source, start, end, scale, offset, gain = views.flatten(0, 1)[:, None, None].split(_VIEW_FIELD_WIDTHS, 3)
    centres = [torch.arange(length, device=pixels.device) + 0.5 for length in (width, height)]
    points = torch.stack(torch.meshgrid(*centres, indexing="xy"), dim=2)
    size = points[-1, -1] + 0.5
    sources = pixels[source.flatten().long()].permute(0, 3, 1, 2).float() - PADDING_GREY
    grid = (points - offset) / (scale * size / 2) - 1
    warped = functional.grid_sample(sources, grid, align_corners=False).permute(0, 2, 3, 1) + PADDING_GREY
    is_in_quadrant = ((points > start) & (points < end)).all(3, keepdim=True)
    return (warped * (gain * is_in_quadrant)).unflatten(0, (-1, 4)).sum(1).clamp(max=255)
