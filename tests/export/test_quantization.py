"""INT8 quantization, its acceptance limits, and the fallback to float32 on another processor."""

import itertools
import sys

import numpy as np
import pytest
import torch

from flawgate.artifacts.candidates import MODEL_DIRECTORY
from flawgate.artifacts.check_images import CheckResults
from flawgate.artifacts.model_card import CARD_FILE, INT8_FILE, ModelCard
from flawgate.errors import FlawgateError
from flawgate.export.int8_acceptance import find_metric_regression, get_untestable_reason
from flawgate.export.onnx_export import trace_onnx
from flawgate.export.quantization import QuantizedNetwork, generate_quantized_networks
from flawgate.imaging.decode import decode
from flawgate.imaging.framing import Framing
from flawgate.inference.checks import load_verified_detector
from flawgate.inference.detector import Detector
from flawgate.inference.devices import CPU_FLOAT
from flawgate.inference.runtime import Runtime, openvino, read_network
from flawgate.inspection.inspector import Inspector
from flawgate.stages import run_evaluate_stage
from tests.inference.stand_in import DARK
from tests.registry.publishing import make_half_recall_score
from tests.stored.test_int8 import unpacked
from tests.support import run

FRAMING = Framing(width=32, height=32)
TILES = list(np.random.default_rng(0).integers(60, 160, (8, 32, 32, 3), np.uint8))


class Chain(torch.nn.Module):
    """Eight layers. An unused outlier channel of the fifth widens the input range of the sixth."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.ModuleList(torch.nn.Conv2d(i, 8, 1) for i in (3, *[8] * 7))
        for layer in self.layers:
            torch.nn.init.orthogonal_(layer.weight, gain=1.5)
        self.layers[4].bias.data[0] = 100
        self.layers[5].weight.data[:, 0] = 0

    def forward(self, pixels):
        features = pixels.permute(0, 3, 1, 2).float() / 255
        for layer in self.layers:
            features = torch.nn.functional.silu(layer(features))
        return features.flatten(2).transpose(1, 2)


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    file = tmp_path_factory.mktemp("chain") / "model.onnx"
    trace_onnx(Chain(), FRAMING, file, ["boxes"])
    return file


@pytest.mark.end_to_end
def test_the_most_sensitive_layer_is_the_first_to_be_left_in_float(chain):
    full, partial = itertools.islice(generate_quantized_networks(chain, FRAMING, TILES), 2)
    expected = Runtime(chain, FRAMING)(TILES[0])
    errors = [
        np.abs(Runtime(quantized.network, FRAMING)(TILES[0]) - expected).mean()
        for quantized in (full, partial)
    ]
    assert (full.float_layer_count, partial.float_layer_count, partial.layer_count) == (0, 1, 8)
    assert 0 < errors[1] < errors[0] / 10


@pytest.mark.end_to_end
def test_the_same_network_gives_the_same_files(chain, tmp_path):
    for name in "ab":
        next(generate_quantized_networks(chain, FRAMING, TILES)).save(tmp_path / name / INT8_FILE)
    first, second = ({file.name: file.read_bytes() for file in (tmp_path / name).iterdir()} for name in "ab")
    assert first == second
    assert b"FakeQuantize" in first[INT8_FILE]


QUANTIZE_SCRIPT = """
import logging, pathlib, sys
import numpy
from flawgate.export.quantization import generate_quantized_networks
from flawgate.imaging.framing import Framing

def get_state():
    torch_level = logging.getLogger("torch.utils.cpp_extension").level
    is_blocked = "openvino_telemetry" in sys.modules
    return logging.getLoggerClass(), logging.root.manager.disable, torch_level, is_blocked, sys.stdout

before = get_state()
tiles = [numpy.zeros((32, 32, 3), numpy.uint8)]
next(generate_quantized_networks(pathlib.Path(sys.argv[1]), Framing(width=32, height=32), tiles))
assert get_state() == before, (get_state(), before)
assert "openvino_telemetry" not in sys.modules
assert sys.modules["nncf.common.logging.logger"].stdout_handler.stream is sys.stdout
"""


@pytest.mark.end_to_end
def test_quantization_prints_nothing_and_restores_the_state_of_the_process(chain):
    result = run(sys.executable, "-c", QUANTIZE_SCRIPT, chain)
    assert (result.stdout, result.stderr) == ("", "")


def make_score(map50=0.7, crack=0.7, **overall):
    classes = {"crack": make_half_recall_score().classes["crack"].model_copy(update={"ap50": crack})}
    return make_half_recall_score().model_copy(
        update={"images": 100, "map50": map50, "classes": classes, **overall}
    )


@pytest.mark.parametrize(
    ("int8_score", "expected"),
    [
        (make_score(0.696, 0.685), None),
        (make_score(map50=0.694), "mAP50 falls from 0.700 to 0.694"),
        (make_score(map50=0.72, crack=0.67), "AP50 of crack falls from 0.700 to 0.670"),
        (make_score(f1=0.6), "F1 falls from 0.667 to 0.600"),
        (make_score(escape_rate=0.52), "the escape rate rises from 0.500 to 0.520"),
    ],
)
def test_regressions_are_limited_overall_and_for_each_class(int8_score, expected):
    assert find_metric_regression(make_score(), int8_score) == expected


def test_int8_is_skipped_if_validation_cannot_detect_a_regression():
    assert get_untestable_reason(make_score()) is None
    assert "too few" in get_untestable_reason(make_score(images=29))
    assert "mAP50 is 0.050" in get_untestable_reason(make_score(map50=0.05))
    score = make_score()
    score.classes["old name"] = score.classes["crack"].model_copy(update={"boxes": 0})
    assert "no old name box" in get_untestable_reason(score)
    assert get_untestable_reason(score, unused_classes=["old name"]) is None


def test_an_int8_network_that_regresses_on_validation_is_discarded(workspace, monkeypatch):
    def generate_zero_output_network(onnx, framing, _):
        network = read_network(onnx, framing)
        result = network.output("boxes").get_node()
        zeros = openvino.opset13.multiply(result.input_value(0), np.float32(0)).output(0)
        result.input(0).replace_source_output(zeros)
        zeros.set_names({"boxes"})
        yield QuantizedNetwork(network, 1, 0)

    monkeypatch.setattr("flawgate.steps.evaluate.generate_quantized_networks", generate_zero_output_network)
    name = workspace.registry.get_version("1").lineage.candidate
    assert run_evaluate_stage(workspace, name).validation.map50 > 0.8
    model = workspace.build / "evaluated" / name / MODEL_DIRECTORY
    card = ModelCard.load(model / CARD_FILE)
    assert (card.precision, (model / INT8_FILE).exists()) == ("float32", False)
    assert card.precision_reason.startswith("in INT8 mAP50 falls")


def test_an_accepted_int8_network_is_served_with_equal_boxes_on_any_number_of_cores(workspace, monkeypatch):
    # Whether a candidate's INT8 scores are accepted depends on the processor, so acceptance is forced.
    monkeypatch.setattr("flawgate.steps.evaluate.find_metric_regression", lambda *_: None)
    name = workspace.registry.get_version("1").lineage.candidate
    run_evaluate_stage(workspace, name)
    model = workspace.build / "evaluated" / name / MODEL_DIRECTORY
    pixels = decode(next(model.glob("checks/1.*")).read_bytes())
    detector = load_verified_detector(model, "1", "cpu", core_count=2)
    detector.runtime.optimize_for_latency()
    assert detector.backend.precision == "int8"
    assert detector.rank_boxes(pixels) == Detector(model, core_count=1).rank_boxes(pixels)
    assert detector.rank_boxes(pixels) != Detector(model, CPU_FLOAT).rank_boxes(pixels)


def test_int8_that_differs_on_this_machine_falls_back_to_float_with_a_warning(tmp_path, caplog):
    model = unpacked(tmp_path)
    file = model / "checks/expected.json"
    stored = CheckResults.load(file)
    different_boxes = {name: (boxes[0]._replace(confidence=0.8),) for name, boxes in stored.boxes.items()}
    stored.model_copy(update={"boxes": different_boxes}).save(file)
    detector = load_verified_detector(model, "7", "cpu")
    assert detector.backend == CPU_FLOAT
    assert Inspector(detector, "7").inspect_image(DARK).verdict == "fail"
    assert "(CPU in int8), so it runs on the CPU in float32" in caplog.text

    CheckResults(boxes=different_boxes, float_boxes=different_boxes).save(file)
    with pytest.raises(FlawgateError, match="so it is not served"):
        load_verified_detector(model, "7", "cpu")
