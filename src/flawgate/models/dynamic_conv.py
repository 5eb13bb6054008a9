"""MRP-YOLO's downsampling: a convolution whose kernel is mixed anew for each image."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

EXPERTS = 4


class DynamicConv(nn.Module):
    """3×3 at stride 2, then BatchNorm and SiLU."""

    def __init__(self, in_width: int, out_width: int, routing: str) -> None:
        super().__init__()
        # Stacked along the outputs, so that each starts as an ordinary convolution would.
        self.experts = nn.Parameter(torch.empty(EXPERTS * out_width, in_width, 3, 3))
        nn.init.kaiming_uniform_(self.experts, a=math.sqrt(5))
        self.router = nn.Linear(in_width, EXPERTS)
        self.shares = nn.Softmax(dim=1) if routing == "softmax" else nn.Sigmoid()
        self.bn = nn.BatchNorm2d(out_width)

    def forward(self, features: Tensor) -> Tensor:
        shares = self.shares(self.router(features.mean((2, 3))))
        mixed = shares @ self.experts.permute(0, 2, 3, 1).reshape(EXPERTS, -1)
        kernels = mixed.view(-1, self.bn.num_features, 3, 3, self.router.in_features)
        convolve = _image_by_image if self.training and not features.is_cuda else _as_patches
        return functional.silu(self.bn(convolve(features, kernels)))


def _image_by_image(features: Tensor, kernels: Tensor) -> Tensor:
    """The fastest backward pass on a CPU. An export of it would have a fixed batch size."""
    pairs = zip(features.split(1), kernels.permute(0, 1, 4, 2, 3), strict=True)
    outputs = [functional.conv2d(image, kernel, stride=2, padding=1) for image, kernel in pairs]
    # Joined channels-last, so that the gradient needs no change of layout either.
    return torch.cat([output.permute(0, 2, 3, 1) for output in outputs]).permute(0, 3, 1, 2)


def _as_patches(features: Tensor, kernels: Tensor) -> Tensor:
    height, width = features.shape[2:]
    padded = functional.pad(features, (1, 1, 1, 1))
    taps = [padded[:, :, y : y + height : 2, x : x + width : 2] for y in range(3) for x in range(3)]
    outputs = kernels.flatten(2) @ torch.cat(taps, dim=1).flatten(2)
    return outputs.view(-1, kernels.shape[1], *taps[0].shape[2:])
