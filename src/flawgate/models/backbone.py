"""Feature extractors from timm, which form the first half of flawnet."""

import logging
from pathlib import Path
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from flawgate.errors import FlawgateError
from flawgate.models.dinov2 import compute_block_features, is_dinov2

STRIDES = (8, 16, 32)
_PROBE_PX = 64
_TRANSFORMER_LEARNING_RATE_FACTORS = (0.025, 0.05, 0.1, 0.2)
"""For each quarter of the blocks. A transformer needs lower rates than a convolutional network."""


class Backbone(nn.Module):
    """Maps images with values from 0 to 1 to their features at each of `STRIDES`."""

    mean: Tensor
    std: Tensor
    widths: list[int]

    def __init__(self, name: str) -> None:
        super().__init__()
        logging.getLogger("timm").setLevel(logging.ERROR)  # it warns about the unused classifier weights
        if not timm.is_model(name):
            raise FlawgateError(f"timm has no backbone called {name}. Check the candidate's backbone.")
        self._name = name
        self.body = self._create_body()
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(self.body.pretrained_cfg[statistic]).view(3, 1, 1))

    def _create_body(self, **options: Any) -> Any:
        return timm.create_model(self._name, **options)

    def load_pretrained(self, path: Path) -> None:
        options = {"pretrained": True, "pretrained_cfg_overlay": {"file": str(path)}}
        try:
            timm.create_model(self._name, **options)  # only a whole model is checked for missing weights
            loaded = self._create_body(**options)
        except Exception as error:  # timm propagates the exceptions of its readers
            raise FlawgateError(
                f"{path} does not hold the weights of {self._name}. Copy it again."
            ) from error
        self.body.load_state_dict(loaded.state_dict())

    def get_learning_rate_factors(self) -> dict[Tensor, float]:
        """Return each pretrained parameter's learning rate, relative to the backbone's."""
        return dict.fromkeys(self.parameters(), 1.0)


def build_backbone(name: str, is_pretrained: bool) -> Backbone:
    """Return timm's model `name` with random weights. `is_pretrained` freezes the costliest layers."""
    return TransformerBackbone(name) if is_dinov2(name) else ConvolutionalBackbone(name, is_pretrained)


class TransformerBackbone(Backbone):
    """DINOv2's tokens have a stride of 16, so an early block is upsampled and the last is pooled."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.widths = [self.body.embed_dim] * len(STRIDES)
        depth = len(self.body.blocks)
        self._block_indices = depth // 3, 2 * depth // 3, depth - 1
        self.body.pos_embed.requires_grad_(False)  # bicubic resampling has a slow backward pass

    def forward(self, images: Tensor) -> list[Tensor]:
        normalized = (images - self.mean) / self.std
        early, middle, last = compute_block_features(self.body, normalized, self._block_indices)
        return [functional.interpolate(early, scale_factor=2.0), middle, functional.avg_pool2d(last, 2)]

    def get_learning_rate_factors(self) -> dict[Tensor, float]:
        factors, blocks = _TRANSFORMER_LEARNING_RATE_FACTORS, self.body.blocks
        return dict.fromkeys(self.parameters(), factors[0]) | {
            parameter: factors[len(factors) * index // len(blocks)]
            for index, block in enumerate(blocks)
            for parameter in block.parameters()
        }


class ConvolutionalBackbone(Backbone):
    def __init__(self, name: str, is_pretrained: bool) -> None:
        super().__init__(name)
        self.widths = self.body.feature_info.channels()
        slow_layers = {name: layer for name, layer in self.body.named_modules() if _is_slow_depthwise(layer)}
        for layer in slow_layers.values():
            layer.__class__ = _Float32Convolution
        # The stem's edge and texture filters transfer well, and cost the most to train. So do wide kernels.
        self._stem = _find_layers_before_stride(STRIDES[0], self.body) if is_pretrained else []
        self.frozen = [*self._stem, *slow_layers] if is_pretrained else []
        """Names within `body`."""
        for layer_name in self.frozen:
            self.body.get_submodule(layer_name).requires_grad_(False)

    def _create_body(self, **options: Any) -> Any:
        try:
            body = super()._create_body(features_only=True, out_indices=(-3, -2, -1), **options)
        except (RuntimeError, AssertionError) as error:
            raise FlawgateError(f"timm can't make a backbone of {self._name}: {error}") from error
        if tuple(body.feature_info.reduction()) != STRIDES or body.pretrained_cfg.get("fixed_input_size"):
            raise FlawgateError(
                f"{self._name} can't be a backbone: it must take any size, and end in strides {STRIDES}."
            )
        return body

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self._stem:
            self.body.get_submodule(name).eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.body((images - self.mean) / self.std)


def _is_slow_depthwise(layer: nn.Module) -> bool:
    return type(layer) is nn.Conv2d and layer.groups > 1 and (layer.stride[0] > 1 or layer.kernel_size[0] > 3)


class _Float32Convolution(nn.Conv2d):
    """On a CPU, PyTorch's bfloat16 gradients for these are up to a hundred times slower than float32's."""

    def forward(self, features: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(features)
        with torch.autocast("cpu", enabled=False):
            return super().forward(features.float()).to(features.dtype)


def _find_layers_before_stride(stride: int, body: nn.Module) -> list[str]:
    """Return the names of the layers with weights that run before the features first reach `stride`."""
    sides: dict[str, int] = {}
    hooks = [
        layer.register_forward_hook(lambda _, __, output, name=name: sides.update({name: output.shape[2]}))
        for name, layer in body.named_modules()
        if list(layer.parameters(recurse=False))
    ]
    with torch.no_grad():
        body.eval()(torch.zeros(1, 3, _PROBE_PX, _PROBE_PX))
    body.train()
    for hook in hooks:
        hook.remove()
    return list(sides)[: list(sides.values()).index(_PROBE_PX // stride)]
