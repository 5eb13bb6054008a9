"""Exports a pretrained backbone for the anomaly model alone."""

import tempfile
from pathlib import Path

import onnx
import torch
from torch.nn import functional

from flawgate.export.onnx_export import scale_pixels, trace_onnx
from flawgate.imaging.framing import Framing
from flawgate.models.backbone import Backbone, TransformerBackbone, build_backbone
from flawgate.models.dinov2 import compute_block_features
from flawgate.models.pretrained import find_pretrained_weights
from flawgate.settings.anomaly import AnomalySettings
from flawgate.settings.candidate import CandidateSettings

_BLOCK_INDICES = (3, 7)
_SIDE_MULTIPLE_PX = 16


class _PatchFeatures(torch.nn.Module):
    """Maps the graph's input to one feature map, with a stride of 16 at `size_hw`."""

    def __init__(self, backbone: Backbone, size_hw: list[int]) -> None:
        super().__init__()
        self.backbone, self._size_hw = backbone, size_hw
        self.eval()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        backbone, images = self.backbone, scale_pixels(pixels)
        if list(map(int, images.shape[2:])) != self._size_hw:
            images = functional.interpolate(images, self._size_hw, mode="bilinear")
        if isinstance(backbone, TransformerBackbone):
            normalized = (images - backbone.mean) / backbone.std
            return torch.cat(compute_block_features(backbone.body, normalized, _BLOCK_INDICES), dim=1)
        fine, coarse, _ = backbone(images)
        return torch.cat([functional.avg_pool2d(fine, 2), coarse], dim=1)


def export_anomaly_backbone(settings: AnomalySettings, framing: Framing) -> onnx.ModelProto:
    """Return the graph of `settings.backbone`, downloading its weights if necessary."""
    assert settings.timm_name
    backbone = build_backbone(settings.timm_name, is_pretrained=True)
    source = CandidateSettings(backbone=settings.timm_name, pretrained=settings.pretrained or True)
    backbone.load_pretrained(find_pretrained_weights(source))
    size_hw = [
        _SIDE_MULTIPLE_PX * round(settings.scale * side / _SIDE_MULTIPLE_PX)
        for side in (framing.height, framing.width)
    ]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "backbone.onnx")
        trace_onnx(_PatchFeatures(backbone, size_hw), framing, path, ["anomaly_features"])
        return onnx.load(path)
