"""The trainable detector."""

import math
from typing import Any

import torch
from ultralytics.nn.tasks import BaseModel, DetectionModel
from ultralytics.utils.torch_utils import initialize_weights

from flawgate.models.backbone import STRIDES, Backbone, build_backbone
from flawgate.models.dynamic_conv import DynamicConv
from flawgate.models.flawnet import build_flawnet_layers
from flawgate.models.flip_averaging import average_flips
from flawgate.models.ghost import GhostBottleneck
from flawgate.models.heads import RepHead, make_asymmetric
from flawgate.models.msa_sppf import MsaSppf
from flawgate.models.orepa import Orepa
from flawgate.settings.architectures import FLAWNET
from flawgate.settings.candidate import CandidateSettings

_FINEST_CELL_PX = 8
_INITIAL_DISTANCE_RANGE_CELLS = (0.4, 2.4)

# Indices of YOLOv8n's layers.
_DOWNSAMPLING = (0, 1, 3, 5, 7, 16, 19)
_BACKBONE_BLOCKS = (2, 4, 6, 8)
_PYRAMID = 9
_NECK_BLOCKS = (12, 15, 18, 21)
_HEAD = 22


class Network(DetectionModel):
    """flawnet, or a stock detector with the modules that the candidate enables substituted for its own."""

    model: Any

    def __init__(self, candidate: CandidateSettings, class_count: int, defect_px: float = math.inf) -> None:
        """`defect_px` is the side of a small defect at the input, and sets the initial box size."""
        self.candidate = candidate
        if candidate.architecture == FLAWNET:
            BaseModel.__init__(self)  # ultralytics' YAML cannot describe a timm backbone
            backbone = build_backbone(candidate.backbone, candidate.is_pretrained)
            self.model = build_flawnet_layers(backbone, class_count)
            self.yaml, self.stride = {"nc": class_count, "channels": 3}, self.model[-1].stride
            self.save = [1, *self.model[-1].f]
        else:
            super().__init__(f"{candidate.base}.yaml", nc=class_count, verbose=False)
            # YOLO26 and YOLOv10 have a second, NMS-free head, which is neither trained nor served.
            self.end2end = False
            self.model[-1].fuse()
            self._substitute_parts()
            initialize_weights(self)
        self._initialize_box_biases(defect_px)

    @property
    def pretrained_backbone(self) -> Backbone | None:
        return self.model[0] if self.candidate.is_pretrained else None

    def rows(self, images: torch.Tensor) -> torch.Tensor:
        """Return, for each image and grid point, a box's corners and then a confidence for each class."""
        self.set_head_attr(xyxy=True)
        if self.candidate.uses_flip_averaging:
            return average_flips(self._predict_single_view, images, STRIDES)
        return self._predict_single_view(images)

    def _predict_single_view(self, images: torch.Tensor) -> torch.Tensor:
        decoded = self(images)
        return (decoded if self.model[-1].export else decoded[0]).transpose(1, 2)

    def get_class_parameters(self) -> dict[str, torch.Tensor]:
        """Return the parameters that have one row per class, by name."""
        output_ids = {id(tensor) for branch in self.model[-1].cv3 for tensor in branch[-1].parameters()}
        return {name: tensor for name, tensor in self.named_parameters() if id(tensor) in output_ids}

    def _substitute_parts(self) -> None:
        layers, candidate, parts = self.model, self.candidate, self.candidate.parts
        if "ghost_v2" in parts:
            for block in (layers[index] for index in _BACKBONE_BLOCKS):
                block.m = torch.nn.ModuleList(GhostBottleneck(block.c) for _ in block.m)
        if "fadh" in parts:
            make_asymmetric(layers[_HEAD])
        if "msa_sppf" in parts:
            self._replace_layer(_PYRAMID, MsaSppf(layers[_PYRAMID].cv1.conv.in_channels, candidate.attention))
        if "dynamic_conv" in parts:
            for index in _DOWNSAMPLING:
                stock = layers[index].conv
                self._replace_layer(
                    index, DynamicConv(stock.in_channels, stock.out_channels, candidate.routing)
                )
        if "orepa" in parts:
            for block in (layers[index] for index in _NECK_BLOCKS):
                block.m[0].cv2 = Orepa(block.c)
        if "rep_head" in parts:
            self._replace_layer(_HEAD, RepHead(layers[_HEAD]))

    def _replace_layer(self, index: int, layer: Any) -> None:
        # ultralytics requires each layer's index, input indices, type name and parameter count.
        layer.i, layer.f, layer.type = index, self.model[index].f, type(layer).__name__
        layer.np = sum(parameter.numel() for parameter in layer.parameters())
        self.model[index] = layer

    def _initialize_box_biases(self, defect_px: float) -> None:
        """Stock boxes start 15 cells wide. Their IoU with a defect is near 0, and so is the loss weight."""
        head = self.model[-1]
        if head.reg_max == 1:
            return  # such a head regresses distances directly, and starts 4 cells wide
        min_cells, max_cells = _INITIAL_DISTANCE_RANGE_CELLS
        distance_cells = min(max(defect_px / 2 / _FINEST_CELL_PX, min_cells), max_cells)
        # Each side's distance is a distribution over cells. This makes it geometric, with that mean.
        decay = math.log(1 + 1 / distance_cells)
        for branch in head.cv2:
            branch[-1].bias.data[:] = -decay * torch.arange(head.reg_max).repeat(4)

    def fuse(self, *arguments: Any, **keywords: Any) -> "Network":
        for name, module in list(self.named_modules()):
            if isinstance(module, Orepa):
                self.set_submodule(name, module.folded())
        return super().fuse(*arguments, **keywords)
