"""FP-YOLOv8's backbone block, after GhostNetV2."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import Conv

_MIDDLE_WIDTH = 16


class GhostUnit(nn.Module):
    """Computes half of its channels, and derives the other half from those cheaply."""

    def __init__(self, in_width: int, out_width: int, activation: nn.Module) -> None:
        super().__init__()
        half = out_width // 2
        self.primary = Conv(in_width, half, 1, act=activation)
        self.cheap = Conv(half, half, 3, g=half, act=activation)

    def forward(self, features: Tensor) -> Tensor:
        primary = self.primary(features)
        return torch.cat([primary, self.cheap(primary)], dim=1)


class GhostBottleneck(nn.Module):
    """Two ghost units, with a gate of decoupled fully connected (DFC) attention between them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        middle = _MIDDLE_WIDTH
        self.into = GhostUnit(width, middle, nn.ReLU())
        self.gate = nn.Sequential(
            Conv(width, middle, 1, act=False),
            Conv(middle, middle, (1, 5), g=middle, act=False),
            Conv(middle, middle, (5, 1), g=middle, act=False),
        )
        self.out_of = GhostUnit(middle, width, nn.Identity())

    def forward(self, features: Tensor) -> Tensor:
        gate = self.gate(functional.avg_pool2d(features, 2))
        gate = functional.interpolate(gate.sigmoid(), size=features.shape[2:], mode="nearest")
        return features + self.out_of(self.into(features) * gate)
