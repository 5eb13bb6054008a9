"""Drift detection: compares a sliding window of frames and predictions with the model's reference data."""

import logging
from collections import deque
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from flawgate.artifacts.prediction_statistics import PREDICTION_STATISTICS_FILE, PredictionStatistics
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.data_statistics import Distribution, compute_critical_distance
from flawgate.imaging.decode import Pixels
from flawgate.imaging.exposure import measure_brightness_and_sharpness
from flawgate.monitoring.observation import Observation

logger = logging.getLogger(__name__)

WINDOW_FRAMES = 200
MIN_WINDOW_FRAMES = 50
ALARM_DISTANCE = 0.2
MEASURES = ("brightness", "sharpness", "confidence", "reject_rate")


class DriftReference(NamedTuple):
    """Reference statistics: of the training images, and of the model's predictions on validation."""

    distributions: dict[str, Distribution]
    reject_rate: float | None

    @classmethod
    def from_model_directory(cls, model_directory: Path) -> Self:
        distributions = Provenance.load(model_directory / PROVENANCE_FILE).statistics.distributions
        if not (model_directory / PREDICTION_STATISTICS_FILE).exists():
            return cls(distributions, None)
        predictions = PredictionStatistics.load(model_directory / PREDICTION_STATISTICS_FILE)
        return cls(distributions | {"confidence": predictions.confidence}, predictions.reject_rate)


class DriftReading(NamedTuple):
    """`current` and `reference` are medians, or reject rates."""

    distance: float
    """From 0, for identical distributions, to 1, for disjoint ones."""
    alarm: bool
    current: float
    reference: float

    def format_message(self, measure: str) -> str:
        medians = f"the median is {self.current:.3g}, and the reference median is {self.reference:.3g}"
        return f"Drift in {measure}: {medians}."

    def to_dict(self) -> dict[str, float]:
        """Return the reading with the keys that `/status` uses."""
        return {"distance": self.distance, "alarm": self.alarm, "now": self.current, "usual": self.reference}


class DriftDetector:
    """Its observing methods are thread-safe."""

    def __init__(self, window_size: int = WINDOW_FRAMES) -> None:
        self._window_size = window_size
        self._windows: dict[str, deque[float]] = {name: deque(maxlen=window_size) for name in MEASURES}
        self._active_alarms: set[str] = set()

    def observe(self, observation: Observation) -> None:
        if not (result := observation.result):
            return
        self.observe_pixels(result.pixels)
        # The reference was computed at the model's own thresholds.
        result = result.without_overrides
        self._windows["reject_rate"].append(result.verdict == "fail")
        self._windows["confidence"].extend(box.confidence for box in result.detections[:1])

    def observe_pixels(self, pixels: Pixels) -> None:
        brightness, sharpness = measure_brightness_and_sharpness(pixels)
        self._windows["brightness"].append(brightness)
        self._windows["sharpness"].append(sharpness)

    def clear_predictions(self) -> None:
        """Discard the previous model's predictions after a reload."""
        self._windows["confidence"].clear()
        self._windows["reject_rate"].clear()

    def compute_readings(self, reference: DriftReference) -> dict[str, DriftReading]:
        """Return a reading for each full window. A partial window may hold only one kind of part."""
        readings = {}
        for measure, window in self._windows.items():
            values = np.array(window.copy(), float)
            if len(values) < self._window_size:
                continue
            if measure == "reject_rate" and (expected_rate := reference.reject_rate) is not None:
                rate = float(values.mean())
                # No alarm: a dataset nearly always has a higher defect rate than production.
                readings[measure] = DriftReading(abs(rate - expected_rate), False, rate, expected_rate)
            elif (expected := reference.distributions.get(measure)) and expected.count:
                distance = _compute_ks_distance(np.sort(values.round(2)), expected)
                alarm = distance > max(ALARM_DISTANCE, compute_critical_distance(len(values), expected.count))
                readings[measure] = DriftReading(distance, alarm, float(np.median(values)), expected.median)
        return readings

    def log_new_alarms(self, readings: dict[str, DriftReading]) -> None:
        alarms = {measure for measure, reading in readings.items() if reading.alarm}
        new_alarms, self._active_alarms = alarms - self._active_alarms, alarms
        for measure in new_alarms:
            logger.warning("%s", readings[measure].format_message(measure))


def _compute_ks_distance(sorted_values: np.ndarray, reference: Distribution) -> float:
    """Return the Kolmogorov–Smirnov statistic, evaluated at the quantiles of `reference`."""
    quantiles, fractions = np.array(reference.steps).T
    differences = np.abs(np.searchsorted(sorted_values, quantiles, "right") / len(sorted_values) - fractions)
    fraction_below_min = np.searchsorted(sorted_values, quantiles[0], "left") / len(sorted_values)
    return float(max(differences.max(), fraction_below_min))
