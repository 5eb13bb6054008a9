"""Our own detector: a pretrained backbone, a thin pyramid, and ultralytics' head."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import Conv, Detect, Index

from flawgate.models.backbone import STRIDES, Backbone

_WIDTH = 64
_FINEST_PRIOR = 0.005
"""The confidence that training starts from at the finest level. It doubles with each coarser one."""


def build_flawnet_layers(backbone: Backbone, class_count: int) -> nn.Sequential:
    levels = range(len(STRIDES))
    layers: list[Any] = [
        backbone,
        _Pyramid(backbone.widths),
        *(Index(level) for level in levels),
        _build_head(class_count),
    ]
    inputs = [-1, -1, *(1 for _ in levels), [2 + level for level in levels]]
    # ultralytics routes tensors by each layer's index and its inputs.
    for index, (layer, source) in enumerate(zip(layers, inputs, strict=True)):
        layer.i, layer.f, layer.type = index, source, type(layer).__name__
    return nn.Sequential(*layers)


class _Pyramid(nn.Module):
    """Mixes the levels downwards and then upwards."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(_build_convolution(width, 1) for width in widths)
        # Faint textures, such as crazing, are distinguished by the statistics of the whole input.
        self.context = nn.Conv2d(widths[-1], _WIDTH, 1)
        self.downwards = nn.ModuleList(_build_convolution(_WIDTH, 3) for _ in widths)
        self.upwards = nn.ModuleList(_build_convolution(_WIDTH, 3) for _ in widths[1:])

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        levels = [layer(level) for layer, level in zip(self.lateral, features, strict=True)]
        levels[-1] = self.downwards[-1](levels[-1] + self.context(features[-1].mean((2, 3), keepdim=True)))
        for index in reversed(range(len(levels) - 1)):
            coarser = functional.interpolate(levels[index + 1], scale_factor=2.0)
            levels[index] = self.downwards[index](levels[index] + coarser)
        for index, layer in enumerate(self.upwards, start=1):
            levels[index] = layer(levels[index] + functional.max_pool2d(levels[index - 1], 2))
        return levels


def _build_head(class_count: int) -> Detect:
    head = Detect(class_count, ch=[_WIDTH] * len(STRIDES))
    head.stride = torch.tensor(STRIDES, dtype=torch.float32)
    head.cv2, head.cv3 = _build_branches(4 * head.reg_max), _build_branches(class_count)
    for level, branch in enumerate(head.cv3):
        nn.init.constant_(branch[-1].bias, math.log(_FINEST_PRIOR * 2**level))
    return head


def _build_branches(outputs: int) -> nn.ModuleList:
    """The finest level has three quarters of the grid points, so it gets no convolution of its own."""
    return nn.ModuleList(
        nn.Sequential(*([_build_convolution(_WIDTH, 3)] if level else []), nn.Conv2d(_WIDTH, outputs, 1))
        for level in range(len(STRIDES))
    )


def _build_convolution(inputs: int, kernel: int) -> Conv:
    return Conv(inputs, _WIDTH, kernel, act=nn.ReLU(inplace=True))
