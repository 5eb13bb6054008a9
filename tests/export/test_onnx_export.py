import numpy as np
import pytest
import torch

from flawgate.export.onnx_export import DeploymentModule, write_onnx
from flawgate.export.quantization import generate_quantized_networks
from flawgate.imaging.framing import Framing
from flawgate.inference.runtime import openvino
from flawgate.models.network import Network
from flawgate.settings.candidate import CandidateSettings

FRAMING = Framing(width=96, height=64)
TILES = np.random.default_rng(0).integers(0, 255, (3, 8, 12, 3), np.uint8).repeat(8, 1).repeat(8, 2)


def export_network(path, **settings):
    torch.manual_seed(0)
    network = Network(CandidateSettings(**settings), 2)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1  # keeps the activations from vanishing
    with torch.no_grad():
        network.train()(torch.from_numpy(TILES).permute(0, 3, 1, 2) / 255)
    write_onnx(DeploymentModule(network), FRAMING, path)
    return path


def run_network(network, tiles):
    return openvino.Core().compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(tiles)


@pytest.mark.end_to_end
@pytest.mark.parametrize("architecture", ["fp-yolov8", "yolo26n"])
def test_a_stock_backbone_gives_one_embedding_for_each_tile(architecture, tmp_path):
    outputs = run_network(export_network(tmp_path / "model.onnx", architecture=architecture), TILES)
    assert [port.any_name for port in outputs] == ["boxes", "embedding"]
    assert outputs["embedding"].shape[0] == len(TILES)
    assert np.abs(outputs["embedding"][0] - outputs["embedding"][1]).max() > 0.01


@pytest.mark.end_to_end
def test_neither_flip_augmentation_nor_int8_changes_the_embedding(tmp_path):
    plain = export_network(tmp_path / "plain.onnx")
    expected = run_network(plain, TILES)["embedding"]
    flipped = run_network(export_network(tmp_path / "flipped.onnx", preset="thorough"), TILES)
    np.testing.assert_allclose(flipped["embedding"], expected, atol=1e-4)
    int8 = run_network(next(generate_quantized_networks(plain, FRAMING, list(TILES))).network, TILES[:1])
    assert np.corrcoef(int8["embedding"][0], expected[0])[0, 1] > 0.9
