"""A model that needs no training: the darker the image, the surer it is of one box. White breaks it."""

import io

import numpy as np
import onnx
from PIL import Image

from flawgate.artifacts.model_card import CARD_FILE, ONNX_FILE, ModelCard, NetworkInterface
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.data_statistics import DataStatistics, Distribution
from flawgate.imaging.decode import decode
from flawgate.imaging.framing import Framing
from flawgate.inference.checks import write_check_images
from flawgate.inference.detector import Detector
from tests.registry.publishing import make_judgement, make_lineage

FRAMING = Framing(width=64, height=64)

_GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
stand_in (uint8[N, 64, 64, 3] pixels) => (float[N, 1, 5] boxes)
<float[1, 3, 1, 1] weight = {-0.00133, -0.00133, -0.00133}, float[1] bias = {1}, int64[3] shape = {-1, 1, 1},
 float[1, 1, 5] last = {0, 0, 0, 0, 1}, float[1, 1, 5] corners = {8, 8, 24, 40, 0}>
{
    planes = Transpose<perm = [0, 3, 1, 2]>(pixels)
    values = Cast<to = 1>(planes)
    darkness = Conv(values, weight, bias)
    mean = GlobalAveragePool(darkness)
    flat = Reshape(mean, shape)
    root = Sqrt(flat)
    confidence = Mul(root, root)
    placed = Mul(confidence, last)
    boxes = Add(placed, corners)
}
"""


def png(grey, size=(64, 64)):
    content = io.BytesIO()
    Image.new("L", size, grey).save(content, "PNG")
    return content.getvalue()


DARK, LIGHT, WHITE = png(25), png(225), png(255)
"""Confidences of 0.9 and 0.1, and one that is not a number."""


def write_stand_in(directory, label="pit"):
    directory.mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(_GRAPH), directory / ONNX_FILE)
    network = NetworkInterface(classes=(label,), framing=FRAMING, window=None)
    ModelCard(network=network, nms_iou=0.5, thresholds={label: 0.5}).save(directory / CARD_FILE)
    usual = {"brightness": Distribution.from_values(np.arange(256.0).tolist())}
    statistics = DataStatistics(images=256, good_parts=0, boxes={}, distributions=usual)
    Provenance(settings={}, seen_images=(), statistics=statistics).save(directory / PROVENANCE_FILE)
    write_check_images(directory, {"1.png": (DARK, Detector(directory).rank_boxes(decode(DARK)))})
    return directory


def register(registry, model):
    return registry.register_model(
        model, lambda *_: b"bento", make_lineage(model.name), make_judgement(model.name)
    ).version
