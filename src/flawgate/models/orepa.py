"""MRP-YOLO's neck convolution: online re-parameterisation (OREPA)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import Conv

_EXPANSION = 8
# In the order of the branches in `kernel`.
_STARTING_SCALES = (0.25, 0.25, 0.0, 0.5, 1.0, 0.5)


class Orepa(nn.Module):
    """A 3×3 Conv whose kernel is the sum of six learned branches."""

    frequencies: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.plain = _kaiming(width, width, 3, 3)
        self.average = _kaiming(width, width, 1, 1)
        self.prior = _kaiming(width, width, 1, 1)
        self.serial_first = nn.Parameter(torch.zeros(width, width))
        self.serial_second = _kaiming(width, width, 3, 3)
        self.centre = _kaiming(width, width, 1, 1)
        self.depthwise = _kaiming(_EXPANSION * width, 1, 3, 3)
        self.pointwise = _kaiming(width, _EXPANSION * width)
        self.scales = nn.Parameter(torch.tensor(_STARTING_SCALES)[:, None].repeat(1, width))
        self.register_buffer("frequencies", _frequencies(width), persistent=False)
        self.bn = nn.BatchNorm2d(width)

    def kernel(self) -> Tensor:
        width = self.bn.num_features
        branches = (
            self.plain,
            self.average / 9,
            self.prior * self.frequencies,
            self.serial_second + torch.einsum("othw,ti->oihw", self.serial_second, self.serial_first),
            functional.pad(self.centre, (1, 1, 1, 1)),
            torch.einsum(
                "oie,iehw->oihw",
                self.pointwise.view(width, width, _EXPANSION),
                self.depthwise.reshape(width, _EXPANSION, 3, 3),
            ),
        )
        first, *rest = (
            branch * scale.view(-1, 1, 1, 1) for branch, scale in zip(branches, self.scales, strict=True)
        )
        return sum(rest, first)

    def forward(self, features: Tensor) -> Tensor:
        return functional.silu(self.bn(functional.conv2d(features, self.kernel(), padding=1)))

    def folded(self) -> Conv:
        plain = Conv(self.bn.num_features, self.bn.num_features, 3)
        plain.conv.weight.data, plain.bn = self.kernel().detach().contiguous(), self.bn
        return plain


def _kaiming(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.kaiming_uniform_(torch.empty(shape), a=math.sqrt(5)))


def _frequencies(width: int) -> Tensor:
    """Cosines down the rows for the first half of the outputs, and along the columns for the rest."""
    waves = torch.cos(math.pi / 3 * torch.outer(torch.arange(1, width // 2 + 1), torch.arange(3) + 0.5))
    down = waves[:, None, :, None].expand(-1, 1, 3, 3)
    return torch.cat([down, down.transpose(2, 3)])
