import numpy as np
import pytest
import torch
from ultralytics.nn.tasks import yaml_model_load

from benchmarks.export_agreement import confidence_gaps
from benchmarks.training_step import generate_batch
from flawgate.models.network import Network
from flawgate.settings.architectures import STOCK
from flawgate.settings.candidate import CandidateSettings
from flawgate.training.step import TrainingStep
from tests.models.trained import briefly_trained

CANDIDATES = {
    "flawnet": {"pretrained": False},
    "fp-yolov8": {"architecture": "fp-yolov8"},
    "mrp-yolo": {"architecture": "mrp-yolo"},
    "mixed": {
        "architecture": "fp-yolov8",
        "msa_sppf": True,
        "dynamic_conv": True,
        "attention": "multiply",
        "routing": "sigmoid",
    },
    "yolo26n": {"architecture": "yolo26n"},
}


@pytest.fixture(scope="module", params=CANDIDATES)
def network(request):
    return briefly_trained(**CANDIDATES[request.param])


def test_every_parameter_gets_a_gradient(network):
    learned = {name: value for name, value in network.named_parameters() if ".dfl." not in name}
    assert [name for name, value in learned.items() if value.grad is None] == []
    # A level of the head that was assigned no box has nothing to learn about boxes in that step.
    idle = [name for name, value in learned.items() if not value.grad.any()]
    assert [name for name in idle if not name.startswith(f"model.{len(network.model) - 1}.cv2.")] == []


def test_folding_and_export_keep_the_confidences(network, tmp_path):
    tiles = np.random.default_rng(0).integers(0, 256, (3, 96, 128, 3), np.uint8)
    with torch.no_grad():
        confidences = network.eval()(torch.from_numpy(tiles).permute(0, 3, 1, 2) / 255)[0][:, 4:]
    assert (confidences[0] - confidences[1]).abs().max() > 0.05
    gaps = confidence_gaps(network, tiles, tmp_path)
    assert max(gaps.values()) < 1e-3, gaps


@pytest.mark.parametrize("architecture", ["flawnet", "fp-yolov8", "mrp-yolo"])
def test_the_smallest_batch_of_good_images_trains(architecture):
    network = Network(CandidateSettings(architecture=architecture), 6)
    TrainingStep(network, 64, 64, torch.device("cpu"))(*generate_batch(2, 64, 64, 0, 32))
    assert all(tensor.isfinite().all() for tensor in network.state_dict().values())


@pytest.mark.parametrize("architecture", ["flawnet", "yolov8n", "mrp-yolo", "yolov10n", "yolo26n"])
def test_boxes_start_a_few_cells_wide(architecture):
    network = Network(CandidateSettings(architecture=architecture), 2).eval()
    _, _, width, height = network(torch.zeros(1, 3, 64, 64))[0][0, :4, 0] / 8
    assert 3 < width < 6
    assert 3 < height < 6


def test_ultralytics_describes_every_stock_name():
    heads = {yaml_model_load(f"{name}.yaml")["head"][-1][2] for name in STOCK}
    assert heads == {"Detect", "v10Detect"}
