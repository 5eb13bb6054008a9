"""The static-shape assignment and loss, against ultralytics' implementations."""

import pytest
import torch
from ultralytics.cfg import get_cfg
from ultralytics.utils.loss import v8DetectionLoss
from ultralytics.utils.ops import xyxy2xywh
from ultralytics.utils.tal import TaskAlignedAssigner as ReferenceAssigner

from benchmarks.training_step import CLASS_COUNT, generate_batch
from flawgate.models.network import Network
from flawgate.settings.candidate import CandidateSettings
from flawgate.training.assignment import Targets, TaskAlignedAssigner, build_grid
from flawgate.training.loss import DetectionLoss
from tests.training.data import CPU

IMAGE_COUNT, WIDTH, HEIGHT = 3, 128, 96


@pytest.mark.parametrize("seed", range(10))
def test_task_aligned_assignment_equals_ultralytics(seed):
    torch.manual_seed(seed)
    grid, box_count = build_grid(WIDTH, HEIGHT, [8, 16, 32], CPU), 1 + 6 * seed
    _, rows = generate_batch(IMAGE_COUNT, WIDTH, HEIGHT, box_count, 64)
    confidences = torch.rand(IMAGE_COUNT, CLASS_COUNT, len(grid.points_xy))
    distances = 30 * torch.rand(2, IMAGE_COUNT, *grid.points_xy.shape)
    predicted = torch.cat([grid.points_xy - distances[0], grid.points_xy + distances[1]], dim=2)
    targets = Targets.from_rows(rows)
    box_indices, quality = TaskAlignedAssigner(grid).assign(confidences, predicted, targets)

    # Each image gets every box, and a mask hides those of the other images.
    is_own = (targets.image_indices == torch.arange(IMAGE_COUNT)[:, None])[..., None] & targets.is_valid
    labels, xyxy = (rows[:, 1:] * is_own).split([1, 4], dim=2)
    _, _, expected_scores, _, expected_indices = ReferenceAssigner(10, CLASS_COUNT, alpha=0.5)(
        confidences.mT, predicted, grid.points_xy, labels, xyxy, is_own.float()
    )
    assert (quality > 0).sum() >= box_count
    torch.testing.assert_close(quality, expected_scores.sum(2))
    assert box_indices[quality > 0].equal(expected_indices[quality > 0])


@pytest.fixture(
    scope="module",
    params=[("flawnet", 2.0), ("yolov8n", 0.5), ("yolov8n-p2", 0.5), ("yolo26n", 0.5)],
    ids=lambda parameter: parameter[0],
)
def network(request):
    architecture, class_weight = request.param
    network = Network(CandidateSettings(architecture=architecture), CLASS_COUNT)
    network.args = get_cfg(overrides={"cls": class_weight})
    return network


@pytest.mark.parametrize("box_count", [0, 1, 12, 200])
def test_loss_and_gradients_equal_ultralytics(network, box_count):
    torch.manual_seed(box_count)
    images, rows = generate_batch(IMAGE_COUNT, WIDTH, HEIGHT, box_count, box_count + 5)
    with torch.no_grad():
        outputs = network(images.permute(0, 3, 1, 2) / 255)
    leaves = [
        outputs[key].add_(0.5 * torch.randn_like(outputs[key])).requires_grad_()
        for key in ("boxes", "scores")
    ]
    batch = {
        "batch_idx": rows[:box_count, 0],
        "cls": rows[:box_count, 1],
        "bboxes": xyxy2xywh(rows[:box_count, 2:]) / torch.tensor([WIDTH, HEIGHT] * 2),
    }
    expected = v8DetectionLoss(network)(outputs, batch)[0].sum() / IMAGE_COUNT
    loss = DetectionLoss(network, WIDTH, HEIGHT, CPU)(outputs, rows)
    results = [(each, *torch.autograd.grad(each, leaves)) for each in (loss, expected)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
