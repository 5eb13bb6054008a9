"""bundle-2.zip is a stand-in model's directory with a format-2 card. Never regenerate it.

Its box has the confidence 1 - grey / 250, its embedding is the mean colour, and a patch's anomaly score is
its mean of 255 - grey, divided by 220.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from flawgate.errors import InvalidFrameError
from flawgate.inspection.inspector import Inspector


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bundle")
    shutil.unpack_archive(Path(__file__).with_name("bundle-2.zip"), directory)
    return directory


@pytest.fixture(scope="module")
def inspector(model_directory):
    return Inspector.load(model_directory, "1", "cpu")


def create_frame(colour, spot_left=None):
    frame = np.full((64, 64, 3), colour, np.uint8)
    if spot_left is not None:
        frame[40:56, spot_left : spot_left + 16] = 10
    return frame


def test_a_stored_bundle_applies_its_band_its_scale_and_its_regions(inspector):
    frames = [
        create_frame(220),
        create_frame(160),
        create_frame(100),
        create_frame(230, 8),
        create_frame(230, 48),
    ]
    replies = [result.to_dict() for result in inspector.inspect_images(frames)]
    assert [(reply["verdict"], reply["disposition"], reply["reasons"]) for reply in replies] == [
        ("pass", "pass", []),
        ("fail", "review", ["low_confidence"]),
        ("fail", "fail", ["detection"]),
        ("fail", "review", ["anomaly"]),
        ("pass", "pass", []),
    ]
    for box in (replies[1]["review_detections"][0], replies[2]["detections"][0]):
        assert (box["width_mm"], box["height_mm"]) == (1.6, 3.2)
    assert replies[3]["anomaly"] == {"score": pytest.approx(1.114, abs=0.01), "box_xyxy": [8, 40, 24, 56]}


def test_no_threshold_passes_an_anomalous_or_unfamiliar_frame(inspector):
    assert inspector.inspect_image(create_frame(230, 8), {"pit": 1.0}).disposition == "review"
    with pytest.raises(InvalidFrameError, match="its embedding distance"):
        inspector.inspect_image(create_frame((250, 220, 120)), {"pit": 1.0})


def test_each_precision_has_its_own_thresholds(model_directory):
    inspectors = [Inspector.load_precision(model_directory, "1", name) for name in ("float32", "float16")]
    assert [each.inspect_image(create_frame(115)).disposition for each in inspectors] == ["fail", "review"]


def test_an_anomaly_is_drawn(inspector):
    drawing = inspector.inspect_image(create_frame(230, 8)).draw_detections()
    assert drawing.convert("HSV").getchannel("S").getextrema()[1] > 150
