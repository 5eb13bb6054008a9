"""Label assignment with static shapes: task-aligned (YOLOv8) and Dynamic ATSS (FP-YOLOv8).

The boxes of a batch form one flat list, so the cost follows their total count and not the fullest image.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from ultralytics.utils.metrics import bbox_iou

_EPSILON = 1e-9


class Grid(NamedTuple):
    """The head's grid points, level by level, in pixels."""

    points_xy: Tensor
    point_strides: Tensor
    strides: Sequence[int]
    level_sizes: Sequence[int]


def build_grid(width: int, height: int, strides: Sequence[int], device: torch.device) -> Grid:
    levels = [
        torch.cartesian_prod(*(torch.arange(stride / 2, side, stride) for side in (height, width))).flip(1)
        for stride in strides
    ]
    level_sizes = list(map(len, levels))
    point_strides = torch.tensor(strides).float().repeat_interleave(torch.tensor(level_sizes))
    return Grid(torch.cat(levels).to(device), point_strides[:, None].to(device), strides, level_sizes)


class Targets(NamedTuple):
    """The ground-truth boxes of a batch."""

    image_indices: Tensor
    class_indices: Tensor
    xyxy: Tensor
    is_valid: Tensor
    """A column that is false for padding."""

    @classmethod
    def from_rows(cls, rows: Tensor) -> "Targets":
        """`rows` holds image index, class index, x1, y1, x2 and y2. Padding rows are all zero."""
        return cls(rows[:, 0].long(), rows[:, 1].long(), rows[:, 2:], rows[:, 4:5] > rows[:, 2:3])


class Assignment(NamedTuple):
    """Both tensors are image × point."""

    box_indices: Tensor
    quality: Tensor
    """The class target and the weight of the box loss. It is 0 at background points."""


class TaskAlignedAssigner(NamedTuple):
    """Selects the points in each box with the highest `sqrt(confidence) * CIoU**6`, as ultralytics does."""

    grid: Grid
    max_positives_per_box: int = 10

    def assign(self, confidences: Tensor, predicted_xyxy: Tensor, targets: Targets) -> Assignment:
        """`confidences` is image × class × point, and `predicted_xyxy` is image × point × 4."""
        images, xyxy = targets.image_indices, targets.xyxy[:, None]
        # Thin boxes are widened, so that they contain grid points.
        half_sides = (xyxy[..., 2:] - xyxy[..., :2]).clamp(min=self.grid.strides[1]) / 2
        margins = half_sides - (self.grid.points_xy - _compute_centres(xyxy)).abs()
        is_inside = (torch.minimum(*margins.unbind(2)) > _EPSILON) & targets.is_valid
        iou = bbox_iou(xyxy, predicted_xyxy[images], xywh=False, CIoU=True)[..., 0].clamp(min=0) * is_inside
        alignment = confidences[images, targets.class_indices].sqrt() * iou**6
        top_points = alignment.topk(self.max_positives_per_box).indices
        is_selected = torch.zeros_like(iou).scatter_(1, top_points, 1) * is_inside

        # A point that several boxes select goes to the box with the highest IoU.
        selection_counts = torch.zeros_like(confidences[:, 0]).index_add_(0, images, is_selected)
        priority = torch.where(selection_counts[images] > 1, iou, is_selected)
        box_indices, is_assigned = _resolve_conflicts(priority, images, len(confidences))
        alignment, iou = alignment * is_assigned, iou * is_assigned
        quality = alignment * iou.amax(1, keepdim=True) / (alignment.amax(1, keepdim=True) + _EPSILON)
        return Assignment(box_indices, quality.gather(0, box_indices.clamp(min=0)) * (box_indices >= 0))


class DynamicAtssAssigner(NamedTuple):
    """ATSS on the sum of the anchor's IoU and the prediction's IoU."""

    grid: Grid
    anchor_size: float
    """The side of the anchors, in grid cells."""
    candidates_per_level: int = 9

    @property
    def max_positives_per_box(self) -> int:
        return self.candidates_per_level * len(self.grid.strides)

    def assign(self, confidences: Tensor, predicted_xyxy: Tensor, targets: Targets) -> Assignment:
        images, xyxy = targets.image_indices, targets.xyxy[:, None]
        distances = (_compute_centres(xyxy) - self.grid.points_xy).square().sum(2)
        candidates = self._select_candidates(distances)
        centres, half_sides = self.grid.points_xy[candidates], self.grid.point_strides[candidates] / 2
        half_sides = half_sides * self.anchor_size
        anchor_iou = _compute_iou(torch.cat([centres - half_sides, centres + half_sides], dim=2), xyxy)
        predicted_iou = _compute_iou(predicted_xyxy[images[:, None], candidates], xyxy)
        combined_iou = anchor_iou + predicted_iou

        is_eligible = torch.minimum(centres - xyxy[..., :2], xyxy[..., 2:] - centres).amin(2) > 0.01
        # A box so thin that it contains no candidate takes the nearest one.
        nearest = distances.gather(1, candidates).argmin(1, keepdim=True)
        is_eligible.scatter_(1, nearest, is_eligible.gather(1, nearest) | ~is_eligible.any(1, keepdim=True))
        threshold = self._compute_threshold(anchor_iou, predicted_iou)
        # The published threshold often exceeds every candidate, which would leave the box without positives.
        threshold = torch.minimum(threshold, (combined_iou * is_eligible).amax(1))
        is_selected = is_eligible & (combined_iou >= threshold[:, None]) & targets.is_valid

        priority = torch.zeros_like(distances).scatter_(1, candidates, combined_iou * is_selected)
        box_indices, _ = _resolve_conflicts(priority, images, len(confidences))
        quality = torch.zeros_like(distances).scatter_(1, candidates, predicted_iou)
        return Assignment(box_indices, quality.gather(0, box_indices.clamp(min=0)) * (box_indices >= 0))

    def _compute_threshold(self, anchor_iou: Tensor, predicted_iou: Tensor) -> Tensor:
        return (anchor_iou + predicted_iou).mean(1) + anchor_iou.std(1) + predicted_iou.std(1)

    def _select_candidates(self, distances: Tensor) -> Tensor:
        """Return the indices of each level's nearest points: box × candidate."""
        candidates, first_index = [], 0
        for level in distances.split(list(self.grid.level_sizes), dim=1):
            count = min(self.candidates_per_level, level.shape[1])
            candidates.append(first_index + level.topk(count, largest=False).indices)
            first_index += level.shape[1]
        return torch.cat(candidates, dim=1)


def _resolve_conflicts(priority: Tensor, image_indices: Tensor, image_count: int) -> tuple[Tensor, Tensor]:
    """Assign each point to the box of its image with the highest positive `priority` (box × point).

    Returns the box indices (image × point, and -1 for background), and the same as a box × point mask.
    """
    box_count, point_count = priority.shape
    images = image_indices[:, None].expand_as(priority)
    highest = priority.new_zeros(image_count, point_count).scatter_reduce_(0, images, priority, "amax")
    indices = torch.arange(box_count, device=priority.device)[:, None]
    winners = torch.where((priority == highest[image_indices]) & (priority > 0), indices, -1)
    box_indices = winners.new_full(highest.shape, -1).scatter_reduce_(0, images, winners, "amax")
    return box_indices, box_indices[image_indices] == indices


def _compute_centres(xyxy: Tensor) -> Tensor:
    return (xyxy[..., :2] + xyxy[..., 2:]) / 2


def _compute_iou(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    return bbox_iou(first_xyxy, second_xyxy, xywh=False)[..., 0]
