"""int8-1.zip is a stand-in model's directory with an INT8 network and its habits. Never regenerate it."""

import shutil
from pathlib import Path

from flawgate.inference.checks import load_verified_detector
from flawgate.inspection.inspector import Inspector
from flawgate.monitoring.drift import DriftReference
from tests.inference.stand_in import DARK, LIGHT


def unpacked(directory):
    shutil.unpack_archive(Path(__file__).with_name("int8-1.zip"), directory / "model")
    return directory / "model"


def test_a_stored_int8_model_serves_in_int8(tmp_path):
    model = unpacked(tmp_path)
    detector = load_verified_detector(model, "1", "cpu")
    assert detector.backend.precision == "int8"
    assert [len(Inspector(detector, "1").inspect_image(image).detections) for image in (DARK, LIGHT)] == [
        1,
        0,
    ]
    reference = DriftReference.from_model_directory(model)
    assert (reference.reject_rate, reference.distributions["confidence"].median) == (0.5, 0.9)
