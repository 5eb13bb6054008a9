"""Counts the positive grid points that each label assigner gives a NEU-DET box. It trains nothing.

The predictions are simulated: `initial` boxes are 4.8 cells wide, and `converged` ones are the ground truth
with Gaussian noise of 8% of its sides. FLAWGATE_TEST_DATA names the directory that contains neu-det/.
"""

import tempfile
from pathlib import Path

import torch
from tabulate import tabulate
from torch import Tensor

from benchmarks.small_models import neu_det
from flawgate.training.assignment import (
    DynamicAtssAssigner,
    Grid,
    Targets,
    TaskAlignedAssigner,
    build_grid,
)

BOX_COUNT = 300
INPUT_SIDES_PX = (224, 640)


def simulate_predictions(grid: Grid, targets: Targets) -> dict[str, Tensor]:
    """Return box × point × 4 corners, by stage of training. Each box has an image of its own."""
    points, xyxy = grid.points_xy, targets.xyxy[:, None]
    half_sides = 2.4 * grid.point_strides
    initial = torch.cat([points - half_sides, points + half_sides], dim=1).expand(len(xyxy), -1, -1)
    noise = 0.08 * (xyxy[..., 2:] - xyxy[..., :2]).repeat(1, 1, 2) * torch.randn(initial.shape)
    is_inside = ((points > xyxy[..., :2]) & (points < xyxy[..., 2:])).all(2, keepdim=True)
    return {"initial": initial, "converged": torch.where(is_inside, xyxy + noise, initial)}


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        samples = neu_det(Path(temporary_directory, "data")).in_split("train")
    samples.sort(key=lambda sample: sample.id)
    boxes = torch.tensor([box.xyxy for sample in samples for box in sample.boxes][:BOX_COUNT])
    indices = torch.tensor([[index, 0] for index in range(BOX_COUNT)])
    columns: dict[str, dict[str, float]] = {}
    for side in INPUT_SIDES_PX:
        grid = build_grid(side, side, (8, 16, 32), torch.device("cpu"))
        targets = Targets.from_rows(torch.cat([indices, boxes * side / samples[0].width], dim=1))
        confidences = torch.full((BOX_COUNT, 1, len(grid.points_xy)), 0.3)
        assigners = {"Task-aligned": TaskAlignedAssigner(grid)} | {
            f"Dynamic ATSS, anchor_size {size}": DynamicAtssAssigner(grid, size) for size in (8, 5, 3)
        }
        for stage, predictions in simulate_predictions(grid, targets).items():
            for name, assigner in assigners.items():
                positive_count = assigner.assign(confidences, predictions, targets).quality.count_nonzero()
                columns.setdefault(name, {})[f"{side} px, {stage}"] = float(positive_count) / BOX_COUNT
    rows = [{"Positives per box": name} | values for name, values in columns.items()]
    print(tabulate(rows, "keys", "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
