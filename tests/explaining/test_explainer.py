import numpy as np
import pytest
import torch
from PIL import Image

from flawgate.artifacts.model_card import CARD_FILE, ONNX_FILE, WEIGHTS_FILE, ModelCard, NetworkInterface
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.dataset.validation.statistics import compute_data_statistics
from flawgate.errors import FlawgateError
from flawgate.explaining.explainer import Explainer
from flawgate.explaining.files import explain_file
from flawgate.explaining.formulas import gradcam_plus_plus, hirescam
from flawgate.export.onnx_export import DeploymentModule, write_onnx
from flawgate.imaging.framing import Framing, Tiling
from flawgate.inference.checks import write_check_images
from flawgate.inference.detector import Detector
from flawgate.inspection.inspector import Inspector
from flawgate.models.weights import save_weights
from tests.models.trained import briefly_trained

TILED = Framing(width=128, height=96, tiling=Tiling(scale=0.5, overlap_px=32))
PIXELS = np.random.default_rng(0).integers(0, 256, (150, 300, 3), np.uint8).repeat(2, 0).repeat(2, 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory, network = tmp_path_factory.mktemp("model"), briefly_trained(architecture="fp-yolov8")
    save_weights(network.state_dict(), (), directory / WEIGHTS_FILE)
    settings = network.candidate.model_dump(mode="json")
    Provenance(settings=settings, seen_images=(), statistics=compute_data_statistics([])).save(
        directory / PROVENANCE_FILE
    )
    write_onnx(DeploymentModule(network), TILED, directory / ONNX_FILE)
    interface = NetworkInterface(classes=tuple("abcdef"), framing=TILED, window=None)
    serve_from(0.5, interface, directory)
    serve_from(Detector(directory).rank_boxes(PIXELS)[5].confidence, interface, directory)
    write_check_images(directory, {})
    return directory


def serve_from(confidence, interface, directory):
    thresholds = dict.fromkeys(interface.classes, confidence)
    ModelCard(network=interface, nms_iou=0.5, thresholds=thresholds).save(directory / CARD_FILE)


def test_the_formulas_on_two_channels_of_two_cells():
    features, gradients = torch.tensor([[[1.0, 3]], [[2, 0]]]), torch.tensor([[[2.0, 0]], [[-0.5, 1]]])
    assert hirescam(features, gradients).tolist() == [[1, 0]]
    # The channels weigh 2 / (2 + 4 × 2) and 1 / (2 + 2 × 1).
    assert gradcam_plus_plus(features, gradients)[0].tolist() == pytest.approx([0.7, 0.6])


def test_a_tiled_models_heat_lies_at_the_box_that_it_explains(model):
    explainer, boxes = Explainer(model), Inspector(Detector(model), "1").inspect_image(PIXELS).detections
    assert max(box.x1 for box in boxes) > 256, "no box lies beyond the first tile"
    for box in boxes:
        heat = explainer.explain(PIXELS, [box]).maps["hirescam"]
        assert heat.shape == PIXELS.shape[:2]
        assert 0.9 < heat.max() <= 1
        y, x = np.unravel_index(heat.argmax(), heat.shape)
        assert box.x1 - 32 <= x <= box.x2 + 32
        assert box.y1 - 32 <= y <= box.y2 + 32


def test_no_box_leaves_the_image_as_it_is(model):
    assert np.array_equal(Explainer(model).explain(PIXELS, []).tinted(), PIXELS)


def test_a_file_gets_a_picture_by_each_method(model, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "part.png")
    answer = explain_file(model, "3", tmp_path / "part.png", tmp_path / "out")
    assert (answer["model"], answer["verdict"]) == ("3", "fail")
    sizes = {method: Image.open(path).size for method, path in answer["heat_maps"].items()}
    assert sizes == {"hirescam": (600, 300), "gradcam++": (600, 300)}


def test_a_file_that_is_no_image_is_named(model, tmp_path):
    (tmp_path / "part.png").write_text("not an image")
    with pytest.raises(FlawgateError, match=r"part.png cannot be explained"):
        explain_file(model, "3", tmp_path / "part.png", tmp_path / "out")
