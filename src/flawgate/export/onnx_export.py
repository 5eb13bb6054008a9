"""Exports trained weights as an ONNX file that runs without PyTorch or ultralytics."""

import io
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import onnx
import torch

from flawgate.export.graph import EMBEDDING, FEATURE_MAPS, PIXELS
from flawgate.imaging.framing import Framing
from flawgate.inference.outputs import BOXES_OUTPUT
from flawgate.models.backbone import Backbone
from flawgate.models.network import Network

CONFIDENCE_TOLERANCE = 1e-3
"""The maximum absolute difference between the confidences of an export and of PyTorch."""


class DeploymentModule(torch.nn.Module):
    """Maps uint8 RGB (batch × height × width × 3) to xyxy coordinates and confidences for each grid point."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network.eval().fuse(verbose=False)
        # Trace the grid's construction, instead of exporting the one cached by an earlier call.
        network.set_head_attr(export=True, dynamic=True)
        self.eval()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network.rows(scale_pixels(pixels))


class _BackboneOutputs(torch.nn.Module):
    """Returns the embedding of a tile, and the feature maps that it is pooled from."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.eval()

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        feature_maps = self.backbone(scale_pixels(pixels))[: len(FEATURE_MAPS)]
        return _pool_features(feature_maps), *feature_maps


class _AllOutputs(torch.nn.Module):
    """Returns the rows of a `DeploymentModule`, the embedding, and the maps that it is pooled from."""

    def __init__(self, module: DeploymentModule) -> None:
        super().__init__()
        self.module = module
        self.eval()

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        network, by_stride = self.module.network, {}

        def record_features(_module: object, _inputs: object, output: torch.Tensor | list) -> None:
            for features in output if isinstance(output, list | tuple) else [output]:
                by_stride[int(pixels.shape[1]) // int(features.shape[2])] = features

        # flawnet's backbone is its first layer. A stock network lists the backbone's layers.
        backbone_layers = network.model[: len(network.yaml.get("backbone", [None]))]
        with ExitStack() as hooks:
            for layer in backbone_layers:
                hooks.enter_context(layer.register_forward_hook(record_features))
            rows = self.module(pixels)
        feature_maps = [by_stride[stride] for stride in FEATURE_MAPS]
        if int(feature_maps[0].shape[0]) != int(pixels.shape[0]):
            # Flip augmentation appends the flipped views to the batch.
            feature_maps = [features[: pixels.shape[0]] for features in feature_maps]
        return rows, _pool_features(feature_maps), *feature_maps


def scale_pixels(pixels: torch.Tensor) -> torch.Tensor:
    """Convert the graph's input to channels-first values from 0 to 1."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def _pool_features(feature_maps: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return the embedding: the mean of each channel of each map over all positions."""
    return torch.cat([features.mean((2, 3)) for features in feature_maps], dim=1)


def write_onnx(module: DeploymentModule, framing: Framing, path: Path) -> None:
    """Write a graph with the outputs `boxes` and `embedding`, in which the feature maps are named."""
    trace_onnx(_AllOutputs(module), framing, path, [BOXES_OUTPUT, EMBEDDING], list(FEATURE_MAPS.values()))


def write_backbone_onnx(backbone: Backbone, framing: Framing, path: Path) -> None:
    """Write a graph like that of `write_onnx`, but without `boxes`."""
    trace_onnx(_BackboneOutputs(backbone), framing, path, [EMBEDDING], list(FEATURE_MAPS.values()))


def trace_onnx(
    module: torch.nn.Module,
    framing: Framing,
    path: Path,
    output_names: Sequence[str],
    intermediate_names: Sequence[str] = (),
) -> None:
    """`module` returns the outputs, then the tensors that are named but are not outputs of the graph."""
    example = torch.zeros(1, framing.height, framing.width, 3, dtype=torch.uint8)
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module,
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=[PIXELS],
            output_names=[*output_names, *intermediate_names],
            dynamic_axes={name: {0: "batch"} for name in (PIXELS, *output_names, *intermediate_names)},
            opset_version=18,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    del model.graph.output[len(output_names) :]
    onnx.save(model, path)
