"""The one inspector. The gate, `predict`, relabelling, the Python API and the service all call it."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Self

import numpy as np

from flawgate.artifacts.frame_limits import FrameLimits
from flawgate.artifacts.model_card import MIN_CONFIDENCE, Precision
from flawgate.boxes import Box
from flawgate.errors import InvalidFrameError, SettingsError
from flawgate.imaging.decode import Pixels
from flawgate.imaging.inputs import ImageInput
from flawgate.inference.anomaly import Anomaly, score_anomaly
from flawgate.inference.checks import load_verified_detector, verify_detector
from flawgate.inference.detector import Detector
from flawgate.inference.devices import Backend
from flawgate.inference.streaming import map_in_parallel
from flawgate.inspection.frame_check import FrameCheck, create_bit_depth_error
from flawgate.inspection.result import InspectionResult
from flawgate.rules import Rules
from flawgate.rules.regions import has_regions, is_inspected


class Inspector:
    """One model version, ready to inspect images. It is thread-safe.

    Attributes:
        version: The version that each result names.
        rules: The rules and the thresholds for the precision that is running.
        thresholds: The model's minimum confidence for a detection, by class.
    """

    def __init__(self, detector: Detector, version: str, frame_check: FrameCheck | None = None) -> None:
        self.detector, self.version = detector, version
        self.frame_check = frame_check or FrameCheck(FrameLimits())
        self.rules = detector.card.get_rules(detector.backend.precision)
        self.thresholds = self.rules.thresholds
        self._min_confidence = detector.compute_min_confidence(self.rules.stop_thresholds)

    @classmethod
    def load(
        cls, model_directory: Path, version: str, device: str | None = None, core_count: int | None = None
    ) -> Self:
        """Load a model on the fastest back end that reproduces the results of its check images."""
        detector = load_verified_detector(model_directory, version, device, core_count)
        return cls(detector, version, FrameCheck.load(model_directory, detector.card))

    @classmethod
    def load_precision(cls, model_directory: Path, version: str, precision: Precision) -> Self:
        """Load a model on the CPU in `precision`, to evaluate it. float16 is emulated."""
        detector = Detector(model_directory, Backend("cpu", precision))
        verify_detector(detector, model_directory)
        return cls(detector, version, FrameCheck.load(model_directory, detector.card))

    def inspect_image(
        self,
        image: ImageInput,
        thresholds: Mapping[str, float] | None = None,
        *,
        min_confidence: float = 1.0,
        check_frame: bool = True,
    ) -> InspectionResult:
        """Inspect one image.

        Args:
            image: A path, the bytes of an image file, a PIL image, or an array. An array is uint8, or uint16
                for a model trained on high-bit-depth images, with the shape (height, width) for grey or
                (height, width, 3) for RGB.
            thresholds: Confidence thresholds by class, which replace the model's own for this call.
            min_confidence: Also keep boxes down to this confidence in the result's `proposals`.
            check_frame: False gives boxes for any frame, to label it. Never ship a part on such a result.

        Returns:
            The disposition, and the findings that led to it.

        Raises:
            InvalidFrameError: The frame is unlike those that the model was trained on.
            ImageError: The image is unreadable, or its scale or layout is ambiguous.
            SettingsError: `thresholds` has an unknown class, or a value outside 0.001 to 1.
        """
        detector, rules = self.detector, self.rules
        min_confidence = min(min_confidence, self._min_confidence)
        if thresholds:
            self.validate_thresholds(thresholds)
            rules = rules.override_thresholds(thresholds)
            min_confidence = min(min_confidence, detector.compute_min_confidence(rules.stop_thresholds))
        pixels = self._decode_frame(image, check_frame)
        analysis = detector.analyze_image(pixels, min_confidence)
        anomaly = score_anomaly(analysis, rules.settings)
        result = self._apply_rules(self.rules, pixels, analysis.boxes, anomaly)
        is_failed = result.disposition == "fail"
        if check_frame and (
            error := self.frame_check.find_content_error(pixels, analysis.outputs, is_failed)
        ):
            error.result = result
            raise error
        return self._apply_rules(rules, pixels, analysis.boxes, anomaly, result) if thresholds else result

    def inspect_images(self, images: Iterable[ImageInput]) -> Iterator[InspectionResult]:
        """Inspect `images` on all cores, and yield the results in order.

        Only a few images are read ahead, so `images` may be of any length. The first image that cannot be
        inspected raises ImageError, as in `inspect_image`.
        """
        return map_in_parallel(self.detector, self.inspect_image, images)

    def validate_thresholds(self, thresholds: Mapping[str, float]) -> None:
        """Raise SettingsError unless each key is a class of the model, and each value is from 0.001 to 1."""
        for label, threshold in thresholds.items():
            if label not in self.thresholds:
                classes = ", ".join(self.thresholds)
                raise SettingsError(
                    f"A threshold names the class {label!r:.80}. The model's classes are {classes}."
                )
            if not MIN_CONFIDENCE <= threshold <= 1:
                raise SettingsError(
                    f"The threshold of {label!r} must be from {MIN_CONFIDENCE} to 1, got {threshold}."
                )

    def __repr__(self) -> str:
        return f"<Inspector of version {self.version} on the {self.detector.backend}>"

    def _decode_frame(self, image: ImageInput, check_frame: bool) -> Pixels:
        frame, window = self.detector.read_frame(image), self.detector.card.network.window
        if frame.is_deep and window is None:
            raise create_bit_depth_error(is_high_bit_depth=True)
        if check_frame:
            height, width = frame.values.shape[:2]
            if error := self.frame_check.find_format_error(width, height, frame.is_deep):
                raise error
            settings = self.rules.settings
            if has_regions(settings) and not is_inspected(np.array([0, 0, width, height]), settings):
                message = (
                    f"the frame is {width}×{height} px, and the rules' regions leave none of it to inspect"
                )
                raise InvalidFrameError(message, "resolution")
        return frame.pixels(window)

    def _apply_rules(
        self,
        rules: Rules,
        pixels: Pixels,
        proposals: list[Box],
        anomaly: Anomaly | None,
        without_overrides: InspectionResult | None = None,
    ) -> InspectionResult:
        outcome = rules.decide_disposition(proposals, anomaly.score if anomaly else None)
        height, width = pixels.shape[:2]
        return InspectionResult(
            self.version,
            outcome.disposition,
            width,
            height,
            outcome.detections,
            proposals,
            pixels,
            rules.thresholds,
            outcome.reasons,
            outcome.review_detections,
            anomaly,
            rules.settings.mm_per_px,
            without_overrides,
        )
