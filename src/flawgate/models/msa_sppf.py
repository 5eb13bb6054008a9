"""MRP-YOLO's pooling pyramid, with deformable large-kernel attention."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import Conv

# An offset sums tens of thousands of inputs. At full gain AdamW throws the taps off the map,
# where they get no gradient to bring them back.
OFFSET_GAIN = 0.01
# A table's cost grows with the square of the cells, and sampling's only in step with them.
_MAX_TABLE_CELLS = 196


class DeformableDepthwise(nn.Module):
    """A depthwise convolution whose taps move by predicted offsets, shared by all channels."""

    taps_yx: Tensor

    def __init__(self, width: int, size: int, dilation: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.kaiming_uniform_(torch.empty(width, size**2), a=math.sqrt(5)))
        self.offsets = nn.Conv2d(width, 2 * size**2, size, padding=dilation * (size // 2), dilation=dilation)
        steps = dilation * (torch.arange(size, dtype=torch.float32) - size // 2)
        self.register_buffer("taps_yx", torch.cartesian_prod(steps, steps), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        height, width = features.shape[2:]
        # Positions stay in float32: batch × tap × (y, x) × row × column.
        offsets = OFFSET_GAIN * self.offsets(features).float()
        moves = offsets.reshape(-1, len(self.taps_yx), 2, height, width) + self.taps_yx[:, :, None, None]
        y = (moves[:, :, 0] + torch.arange(height, device=moves.device)[:, None]).flatten(2)
        x = (moves[:, :, 1] + torch.arange(width, device=moves.device)).flatten(2)
        if self.training and height * width <= _MAX_TABLE_CELLS:
            return self._by_table(features, y, x)
        return self._by_sampling(features, y, x)

    def _by_sampling(self, features: Tensor, y: Tensor, x: Tensor) -> Tensor:
        height, width = features.shape[2:]
        grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)
        sampled = functional.grid_sample(features, grid, align_corners=False)
        return (self.weight[:, None] @ sampled).reshape(features.shape)

    def _by_table(self, features: Tensor, y: Tensor, x: Tensor) -> Tensor:
        """The same as matrix products, which on a small map are far quicker to differentiate."""
        height, width = features.shape[2:]
        # How much each tap of each output cell takes from each input cell.
        rows, columns = _bilinear(y.transpose(1, 2), height), _bilinear(x.transpose(1, 2), width)
        table = (rows[..., :, None] * columns[..., None, :]).flatten(3).transpose(2, 3)
        outputs = []
        # One image at a time stays in the processor's cache.
        for shares, cells in zip(table, features.permute(0, 2, 3, 1).flatten(1, 2), strict=True):
            kernels = shares @ self.weight.T
            outputs.append((kernels * cells.to(kernels.dtype)).sum(1))
        return torch.stack(outputs).unflatten(1, (height, width)).permute(0, 3, 1, 2)


def _bilinear(positions: Tensor, length: int) -> Tensor:
    """Each position's share of each cell along one axis."""
    cells = torch.arange(length, device=positions.device)
    before = positions.detach().floor()[..., None]
    past = positions[..., None] - before
    return (cells == before) * (1 - past) + (cells == before + 1) * past


class MsaSppf(nn.Module):
    def __init__(self, width: int, attention: str) -> None:
        super().__init__()
        pooled_width = 6 * (width // 2)
        self.cv1 = Conv(width, width // 2, 1)
        self.attention = nn.Sequential(
            DeformableDepthwise(pooled_width, 5, dilation=1),
            DeformableDepthwise(pooled_width, 7, dilation=3),
            nn.Conv2d(pooled_width, pooled_width, 1),
        )
        self.multiplies = attention == "multiply"
        self.cv2 = Conv(pooled_width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        scales = [self.cv1(features)]
        for _ in range(3):
            scales.append(functional.max_pool2d(scales[-1], 5, stride=1, padding=2))
        whole = scales[0].amax((2, 3), keepdim=True), scales[0].mean((2, 3), keepdim=True)
        # Added, since `expand` would make the joined map lose its channels-last layout.
        blank = torch.zeros_like(scales[0])
        pooled = torch.cat([*scales, *(blank + summary for summary in whole)], dim=1)
        attention = self.attention(pooled)
        return self.cv2(pooled * attention if self.multiplies else pooled + attention)
