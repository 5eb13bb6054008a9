"""DINOv2, a self-supervised vision transformer, for any input whose sides are multiples of 16."""

import re
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

PATCH_PX = 14
TOKEN_STRIDE_PX = 16
"""The input is scaled by 14/16, so that the tokens are aligned with the detector's grid."""


def is_dinov2(timm_name: str) -> bool:
    """The variants with register tokens are not supported."""
    return re.fullmatch(r"vit_(small|base|large)_patch14_dinov2(\.\w+)?", timm_name) is not None


def compute_block_features(transformer: Any, images: Tensor, block_indices: tuple[int, ...]) -> list[Tensor]:
    """Return the layer-normalized output of each block in `block_indices`: image × channel × row × column.

    `transformer` is timm's model, and `images` are normalized. timm's own resampling of the position
    embedding is antialiased, which the ONNX exporter does not support.
    """
    grid = [int(side) // TOKEN_STRIDE_PX for side in images.shape[2:]]
    images = functional.interpolate(images, [side * PATCH_PX for side in grid], mode="bilinear")
    class_position, positions = transformer.pos_embed[:, :1], transformer.pos_embed[:, 1:]
    positions = positions.reshape(1, *transformer.patch_embed.grid_size, -1).permute(0, 3, 1, 2)
    patches = transformer.patch_embed.proj(images) + functional.interpolate(positions, grid, mode="bicubic")
    class_tokens = (transformer.cls_token + class_position).expand(images.shape[0], -1, -1)
    tokens, features = torch.cat([class_tokens, patches.flatten(2).transpose(1, 2)], dim=1), []
    for index, block in enumerate(transformer.blocks[: max(block_indices) + 1]):
        tokens = block(tokens)
        if index in block_indices:
            normalized = transformer.norm(tokens[:, 1:]).reshape(-1, *grid, transformer.embed_dim)
            features.append(normalized.permute(0, 3, 1, 2))
    return features
