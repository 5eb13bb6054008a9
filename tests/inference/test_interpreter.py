"""The GPU's ONNX interpreter runs every graph that the project exports, as OpenVINO does."""

import numpy as np
import onnx
import pytest
import torch

from flawgate.artifacts.anomaly import ANOMALY_MAP
from flawgate.export.anomaly_backbone import export_anomaly_backbone
from flawgate.export.anomaly_graph import AnomalyGraph
from flawgate.export.onnx_export import DeploymentModule, write_backbone_onnx, write_onnx
from flawgate.export.patch_scorers import Linear, MemoryBank, PatchClassifier
from flawgate.imaging.framing import Framing, Tiling
from flawgate.imaging.tiles import cut_tiles
from flawgate.inference.cuda.emulation import EmulatedRuntime
from flawgate.inference.cuda.program import Graph
from flawgate.inference.cuda.scaling import cut_device_tiles
from flawgate.inference.runtime import Runtime, openvino
from flawgate.models.backbone import Backbone, TransformerBackbone, build_backbone
from flawgate.models.network import Network
from flawgate.settings.anomaly import AnomalySettings
from flawgate.settings.architectures import PRESETS
from flawgate.settings.candidate import CandidateSettings

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
FRAMING = Framing(width=96, height=64)
TILES = np.random.default_rng(0).integers(0, 256, (3, 8, 12, 3), np.uint8).repeat(8, 1).repeat(8, 2)


def export_detector(settings, path):
    torch.manual_seed(0)
    network = Network(CandidateSettings(**settings), 3)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1  # Otherwise the activations vanish, and a wrong layer would not show.
    with torch.no_grad():
        network.train()(torch.from_numpy(TILES).permute(0, 3, 1, 2) / 255)
    write_onnx(DeploymentModule(network), FRAMING, path)


def append_anomaly_model(path, backbone=None):
    graph, rng = AnomalyGraph(onnx.load(path)), np.random.default_rng(0)
    features = graph.add_backbone(backbone) if backbone else graph.add_shared_features()
    network = openvino.Core().read_model(graph.serialize_up_to(features))
    network.reshape(TILES.shape)
    channel_count = network.output().shape[1]

    def create_linear(input_count, output_count):
        return Linear(rng.normal(size=(input_count, output_count)), rng.normal(size=output_count))

    # The squared distances exceed the range of float16.
    bank = MemoryBank(create_linear(channel_count, 16), 200 * rng.normal(size=(32, 16)))
    classifier = PatchClassifier(create_linear(channel_count, 8), create_linear(8, 1))
    graph.add_output(graph.add_channel_maximum(graph.add_scorers(features, bank, classifier)), ANOMALY_MAP, 3)
    onnx.save(graph.model, path)


def assert_matches_openvino(path, output_names):
    network = openvino.Core().read_model(path)
    network.reshape(TILES.shape)
    expected = openvino.Core().compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(TILES)
    pixels = torch.from_numpy(TILES).to(DEVICE)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        outputs = Graph(path.read_bytes(), DEVICE, torch.float32).compile_program(pixels * 0)(pixels)
    assert list(outputs) == output_names
    for name, values in outputs.items():
        assert np.abs(expected[name][0] - expected[name][1]).max() > 1e-4 * np.abs(expected[name]).max()
        np.testing.assert_allclose(values.cpu(), expected[name], atol=0.01, rtol=0.002)


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preset": "thorough"},
        {"backbone": "convnext_atto.d2_in1k"},
        {"backbone": DINOV2},
        *({"architecture": name} for name in (*PRESETS, "yolov6n")),
    ],
    ids=str,
)
def test_a_detector_with_an_anomaly_model_runs(settings, tmp_path):
    export_detector(settings, path := tmp_path / "model.onnx")
    append_anomaly_model(path)
    assert_matches_openvino(path, ["boxes", "embedding", ANOMALY_MAP])


@pytest.mark.end_to_end
def test_an_anomaly_model_with_its_own_backbone_and_no_detector_runs(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("flawgate.export.anomaly_backbone.find_pretrained_weights", lambda _: None)
    for backbone_type in (Backbone, TransformerBackbone):
        monkeypatch.setattr(backbone_type, "load_pretrained", lambda *_: None)
    path = tmp_path / "model.onnx"
    write_backbone_onnx(build_backbone(CandidateSettings().backbone, is_pretrained=True), FRAMING, path)
    append_anomaly_model(path, export_anomaly_backbone(AnomalySettings(backbone="dinov2"), FRAMING))
    tiles = cut_tiles(TILES[0], FRAMING)
    expected, actual = (runtime(path, FRAMING).run_tiles(tiles, 0) for runtime in (Runtime, EmulatedRuntime))
    assert len(expected.rows) == len(actual.rows) == 0
    assert expected.outputs[ANOMALY_MAP].max() > 256
    np.testing.assert_allclose(actual.outputs[ANOMALY_MAP], expected.outputs[ANOMALY_MAP], rtol=0.01)


def test_emulated_float16_rounds_weights_and_results_as_native_float16_does():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        scale (float[N, 1, 1, 3] x) => (float[N, 1, 1, 3] y) <float[1, 1, 1, 1] w = {1.2345678}>
        { y = Conv(x, w) }
    """)
    values = torch.tensor([[[[0.1, 3.3333, 60000.0]]]])
    program = Graph(model.SerializeToString(), "cpu", torch.float16).compile_program(values)
    expected = (values.half() * torch.tensor([1.2345678]).half()).float()
    assert program(values)["y"].tolist() == expected.tolist()
    assert expected.isinf().sum() == 1


@pytest.mark.parametrize("scale", [None, 1, 0.5, 0.37, 0.83, 1.6])
@pytest.mark.parametrize("size_hw", [(203, 317), (40, 500), (31, 17)], ids=str)
def test_tiles_cut_on_the_device_match_the_hosts(scale, size_hw):
    framing = Framing(width=96, height=64, tiling=scale and Tiling(scale=scale, overlap_px=16))
    image = np.random.default_rng(0).integers(0, 256, (*size_hw, 3), np.uint8)
    tiles = cut_tiles(image, framing)
    expected = np.stack([tiles.pixels(index) for index in range(len(tiles))])
    actual = cut_device_tiles(torch.from_numpy(image), framing).numpy()
    np.testing.assert_allclose(actual.astype(int), expected, atol=0 if scale == 1 else 1)
