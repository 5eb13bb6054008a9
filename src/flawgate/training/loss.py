"""YOLOv8's loss (binary cross-entropy, CIoU and distribution focal loss), with static shapes."""

import torch
from torch import Tensor
from torch.nn import functional
from ultralytics.utils.metrics import bbox_iou

from flawgate.models.network import Network
from flawgate.settings.architectures import FLAWNET
from flawgate.training.assignment import DynamicAtssAssigner, Targets, TaskAlignedAssigner, build_grid

_IOU_WEIGHT = 7.5
_DISTANCE_WEIGHT = 1.5
_STOCK_CLASS_WEIGHT = 0.5
# Defects have no sharp outline, so flawnet weights classification more than the stock loss does.
_FLAWNET_CLASS_WEIGHT = 2.0


class DetectionLoss:
    def __init__(self, network: Network, width: int, height: int, device: torch.device) -> None:
        candidate = network.candidate
        self._grid = grid = build_grid(width, height, network.stride.int().tolist(), device)
        self.assigner = (
            DynamicAtssAssigner(grid, candidate.anchor_size)
            if "dynamic_atss" in candidate.parts
            else TaskAlignedAssigner(grid)
        )
        self._class_weight = (
            _FLAWNET_CLASS_WEIGHT if candidate.architecture == FLAWNET else _STOCK_CLASS_WEIGHT
        )
        self._bins = torch.arange(network.model[-1].reg_max, dtype=torch.float32, device=device)
        self._input_size = torch.tensor([width, height] * 2, device=device)

    def __call__(self, outputs: dict[str, Tensor], box_rows: Tensor) -> Tensor:
        """Return the loss of the head's training `outputs`. `Targets.from_rows` describes `box_rows`."""
        # In float32, because bfloat16 would round box corners to whole pixels or worse.
        class_logits, box_outputs = outputs["scores"].float(), outputs["boxes"].float()
        image_count, class_count, point_count = class_logits.shape
        box_outputs = box_outputs.unflatten(1, (4, -1))
        targets, grid = Targets.from_rows(box_rows), self._grid
        with torch.no_grad():
            offsets = self._decode_distances(box_outputs).mT * grid.point_strides
            predicted_xyxy = _convert_to_xyxy(grid.points_xy, offsets)
            box_indices, quality = self.assigner.assign(class_logits.sigmoid(), predicted_xyxy, targets)
        classes = torch.arange(class_count, device=quality.device)[:, None]
        class_targets = (targets.class_indices[box_indices][:, None] == classes) * quality[:, None]
        class_loss = functional.binary_cross_entropy_with_logits(class_logits, class_targets, reduction="sum")

        # A fixed number of points that includes every positive. The others have a weight of 0.
        selected_count = min(len(box_rows) * self.assigner.max_positives_per_box, image_count * point_count)
        weights, selected = quality.flatten().topk(selected_count, sorted=False)
        images, points = selected // point_count, selected % point_count
        box_losses = self._compute_box_losses(
            box_outputs.permute(0, 3, 1, 2).flatten(0, 1).index_select(0, selected),
            targets.xyxy[box_indices[images, points]],
            points,
        )
        return (self._class_weight * class_loss + (box_losses * weights).sum()) / quality.sum().clamp(min=1)

    def _compute_box_losses(self, box_outputs: Tensor, target_xyxy: Tensor, points: Tensor) -> Tensor:
        """`box_outputs` is point × side × bin. Distances are in grid cells."""
        strides = self._grid.point_strides[points]
        centres, target_xyxy = self._grid.points_xy[points] / strides, target_xyxy / strides
        distances = self._decode_distances(box_outputs)
        iou = bbox_iou(_convert_to_xyxy(centres, distances), target_xyxy, xywh=False, CIoU=True)[:, 0]
        target_distances = torch.cat([centres - target_xyxy[:, :2], target_xyxy[:, 2:] - centres], dim=1)
        if len(self._bins) == 1:  # YOLO26 regresses the distances directly, with an L1 loss
            side_losses = (distances - target_distances).abs() * strides / self._input_size
        else:
            bin_offsets = target_distances.clamp(0, len(self._bins) - 1.01)[..., None] - self._bins
            side_losses = -((1 - bin_offsets.abs()).clamp(min=0) * box_outputs.log_softmax(2)).sum(2)
        return _IOU_WEIGHT * (1 - iou) + _DISTANCE_WEIGHT * side_losses.mean(1)

    def _decode_distances(self, box_outputs: Tensor) -> Tensor:
        """Return the expected value over the bins, which are dimension 2."""
        if len(self._bins) == 1:
            return box_outputs.squeeze(2)
        return (box_outputs.softmax(2) * self._bins.view(-1, *[1] * (box_outputs.ndim - 3))).sum(2)


def _convert_to_xyxy(centres_xy: Tensor, distances: Tensor) -> Tensor:
    return torch.cat([centres_xy - distances[..., :2], centres_xy + distances[..., 2:]], dim=-1)
