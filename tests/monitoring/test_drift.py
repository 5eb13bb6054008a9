import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.data_statistics import Distribution
from flawgate.dataset.appearance import measure_appearance
from flawgate.imaging.exposure import measure_brightness_and_sharpness
from flawgate.inspection.inspector import Inspector
from flawgate.monitoring.drift import DriftDetector, DriftReference
from flawgate.monitoring.observation import Observation
from tests.inference.stand_in import DARK, LIGHT, png, write_stand_in

REFERENCE = DriftReference({"confidence": Distribution.from_values(np.linspace(0.7, 1, 200))}, 0.8)


@pytest.fixture(scope="module")
def inspector(tmp_path_factory):
    return Inspector.load(write_stand_in(tmp_path_factory.mktemp("drift") / "model"), "1", "cpu")


@given(st.integers(1, 300), st.integers(1, 300))
def test_frames_are_measured_like_the_training_images(width, height):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    expected = measure_appearance(pixels)
    assert measure_brightness_and_sharpness(pixels) == pytest.approx(
        (expected.brightness, expected.sharpness), abs=0.1
    )


def test_a_large_frame_is_measured_from_a_sample():
    pixels = np.random.default_rng(0).integers(0, 256, (700, 900, 3), np.uint8) // 4 + 90
    expected = measure_appearance(pixels)
    assert measure_brightness_and_sharpness(pixels) == pytest.approx(
        (expected.brightness, expected.sharpness), rel=0.02
    )


@pytest.mark.parametrize(("grey", "distance"), [(100, 0), (90, 1), (110, 1)])
def test_a_shift_in_either_direction_from_a_constant_reference_is_detected(grey, distance):
    drift = DriftDetector(window_size=50)
    reference = DriftReference({"brightness": Distribution.from_values([100.0] * 500)}, None)
    for _ in range(50):
        assert drift.compute_readings(reference) == {}
        drift.observe_pixels(np.full((8, 8, 3), grey, np.uint8))
    assert drift.compute_readings(reference) == {"brightness": (distance, bool(distance), grey, 100)}


def test_lower_confidence_raises_an_alarm_and_a_lower_reject_rate_does_not(inspector):
    drift = DriftDetector(window_size=50)
    failed, passed = inspector.inspect_image(png(112)), inspector.inspect_image(LIGHT)
    for index in range(500):
        drift.observe(Observation("1", failed if index % 10 == 0 else passed, None, b""))
    readings = drift.compute_readings(REFERENCE)
    assert readings["confidence"].alarm
    assert readings["reject_rate"] == (pytest.approx(0.7), False, 0.1, 0.8)
    drift.clear_predictions()
    assert drift.compute_readings(REFERENCE) == {}


@pytest.mark.parametrize(
    ("image", "threshold", "verdict", "reject_rate"),
    [pytest.param(DARK, 0.95, "pass", 1, id="raised"), pytest.param(LIGHT, 0.05, "fail", 0, id="lowered")],
)
def test_a_threshold_override_does_not_affect_drift(inspector, image, threshold, verdict, reject_rate):
    drift, result = DriftDetector(window_size=1), inspector.inspect_image(image, {"pit": threshold})
    drift.observe(Observation("1", result, None, image))
    assert result.verdict == verdict
    assert result.without_overrides == inspector.inspect_image(image)
    assert drift.compute_readings(REFERENCE)["reject_rate"].current == reject_rate
