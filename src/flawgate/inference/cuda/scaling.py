"""Scales a frame and cuts its tiles on the device, as `imaging.tiles` does on the host."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flawgate.imaging.framing import Framing
from flawgate.imaging.tiles import PADDING_GREY, compute_layout


def cut_device_tiles(image: Tensor, framing: Framing) -> Tensor:
    """Return tiles × height × width × RGB. A scaled pixel is within one grey level of OpenCV's."""
    height, width = image.shape[:2]
    layout = compute_layout(width, height, framing)
    scaled_width, scaled_height = layout.scaled_wh
    if (scaled_width, scaled_height) != (width, height):
        image = _resample_axis(image, 0, scaled_height, layout.is_downscaled)
        image = _resample_axis(image, 1, scaled_width, layout.is_downscaled).round_().to(torch.uint8)
    right, bottom = max(0, framing.width - scaled_width), max(0, framing.height - scaled_height)
    if right or bottom:
        image = functional.pad(image, (0, 0, 0, right, 0, bottom), value=PADDING_GREY)
    # A view of the window at every offset, of which indexing copies only the tiles.
    windows = image.unfold(0, framing.height, 1).unfold(1, framing.width, 1).permute(0, 1, 3, 4, 2)
    origins = torch.tensor(layout.regions_xyxy[:, :2], device=image.device)
    return windows[origins[:, 1], origins[:, 0]]


def _resample_axis(image: Tensor, axis: int, length: int, is_downscaled: bool) -> Tensor:
    indices, weights = _compute_taps(image.shape[axis], length, is_downscaled, image.device)
    weights = weights[..., None, None] if axis == 0 else weights[..., None]
    result = image.index_select(axis, indices[0]) * weights[0]
    for tap in range(1, len(indices)):
        result.addcmul_(image.index_select(axis, indices[tap]), weights[tap])
    return result


@lru_cache(maxsize=16)
def _compute_taps(
    source_length: int, length: int, is_downscaled: bool, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the source indices and the weights, each taps × `length`, of area or linear interpolation."""
    step = source_length / length
    # Linear interpolation is the average over a window one source pixel wide.
    window = step if is_downscaled else 1.0
    starts = (np.arange(length) + 0.5) * step - window / 2
    indices = np.floor(starts) + np.arange(int(np.ceil(window)) + 1)[:, None]
    weights = (np.minimum(indices + 1, starts + window) - np.maximum(indices, starts)).clip(0) / window
    return (
        torch.tensor(indices.clip(0, source_length - 1), dtype=torch.int64, device=device),
        torch.tensor(weights, dtype=torch.float32, device=device),
    )
