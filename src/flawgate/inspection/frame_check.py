"""The frame check: refuses a frame that is unlike those the model was trained on."""

import math
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from flawgate.artifacts.frame_limits import EXPOSURES_FILE, WHITENING_FILE, FrameLimits
from flawgate.artifacts.model_card import ModelCard
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.errors import InvalidFrameError
from flawgate.imaging.decode import Pixels
from flawgate.imaging.exposure import Exposure, measure_exposure
from flawgate.inspection.frame_distances import (
    EXPOSURE_FEATURE_COUNT,
    NearestNeighbourIndex,
    compute_embedding_distances,
    compute_exposure_features,
    pool_embedding,
)

MIN_SIZE_TOLERANCE = 0.02
MAX_SIZE_TOLERANCE = 0.25

_FAILED_DISTANCE_RATIO = 2
_FORMAT_1_MARGIN = 0.7
_FORMAT_1_WHITE_FRACTION = 0.2
_FORMAT_1_STEP_RATIO = 0.29


class FrameCheck:
    """Each `find_` method returns the error for a frame that is outside `limits`, or None."""

    def __init__(self, limits: FrameLimits, arrays: Mapping[str, NDArray[np.float32]] | None = None) -> None:
        """`arrays` has the content of each file that `limits` needs, by its name."""
        self.limits, self._arrays = limits, arrays or {}
        if limits.max_exposure_distance:
            self._exposure_matrix, references = np.split(
                self._arrays[EXPOSURES_FILE], [EXPOSURE_FEATURE_COUNT]
            )
            self._exposure_index = NearestNeighbourIndex(references)
        self._is_size_accepted = lru_cache(maxsize=64)(self._match_size)

    @staticmethod
    def load(model_directory: Path, card: ModelCard) -> "FrameCheck":
        if card.format == 1:
            return _StatisticsCheck.from_provenance(Provenance.load(model_directory / PROVENANCE_FILE))
        limits = card.frame_check
        files = {EXPOSURES_FILE: limits.max_exposure_distance, WHITENING_FILE: limits.max_embedding_distance}
        return FrameCheck(limits, {name: np.load(model_directory / name) for name in files if files[name]})

    def find_format_error(self, width: int, height: int, is_high_bit_depth: bool) -> InvalidFrameError | None:
        if self.limits.high_bit_depth not in (None, is_high_bit_depth):
            return create_bit_depth_error(is_high_bit_depth)
        if not self._is_size_accepted(width, height):
            return InvalidFrameError(
                f"the frame is {width}×{height} px, and the training images {self._describe_sizes()}. "
                "Send whole frames at the camera's resolution, or import such frames and train again",
                "resolution",
            )
        return None

    def find_content_error(
        self, pixels: Pixels, outputs: Mapping[str, NDArray], is_failed: bool = False
    ) -> InvalidFrameError | None:
        """`outputs` are those of `Analysis`. A failed frame has higher limits, for large defects."""
        if error := self._find_exposure_error(exposure := measure_exposure(pixels)):
            return error
        ratio = _FAILED_DISTANCE_RATIO if is_failed else 1
        if limit := self.limits.max_exposure_distance:
            features = compute_exposure_features(exposure) @ self._exposure_matrix
            if (distance := float(self._exposure_index.find_min_distances(features))) > ratio * limit:
                return _create_error("unfamiliar", "exposure distance", distance, ratio * limit)
        if limit := self.limits.max_embedding_distance:
            distance = float(
                compute_embedding_distances(pool_embedding(outputs), self._arrays[WHITENING_FILE])
            )
            # Negated, so that NaN is refused.
            if not distance <= ratio * limit:
                return _create_error("unfamiliar", "embedding distance", distance, ratio * limit)
        return None

    def _find_exposure_error(self, exposure: Exposure) -> InvalidFrameError | None:
        limits = self.limits
        if exposure.highlight < limits.min_highlight:
            return _create_error("too_dark", "99th percentile", exposure.highlight, limits.min_highlight)
        if exposure.black_fraction > limits.max_black_fraction:
            fraction = exposure.black_fraction
            return _create_error("too_dark", "fraction of black pixels", fraction, limits.max_black_fraction)
        if exposure.white_fraction > limits.max_white_fraction:
            fraction = exposure.white_fraction
            return _create_error(
                "too_bright", "fraction of white pixels", fraction, limits.max_white_fraction
            )
        if exposure.contrast < limits.min_contrast:
            return _create_error("no_part", "contrast", exposure.contrast, limits.min_contrast)
        if exposure.step_ratio < limits.min_step_ratio:
            return _create_error("blurred", "step ratio", exposure.step_ratio, limits.min_step_ratio)
        if exposure.edge_ratio < limits.min_edge_ratio:
            return _create_error("blurred", "edge ratio", exposure.edge_ratio, limits.min_edge_ratio)
        if exposure.sharpness < limits.min_sharpness:
            return _create_error("blurred", "sharpness", exposure.sharpness, limits.min_sharpness)
        return None

    def _match_size(self, width: int, height: int) -> bool:
        if not self.limits.sizes:
            return True
        differences = np.abs(np.log(np.array(self.limits.sizes) / (width, height))).max(axis=1)
        return bool(differences.min() <= self.limits.size_tolerance)

    def _describe_sizes(self) -> str:
        sizes = self.limits.sizes
        if len(sizes) <= 3:
            return f"are {' or '.join(f'{width}×{height}' for width, height in sizes)} px"
        (min_width, min_height), (max_width, max_height) = np.min(sizes, axis=0), np.max(sizes, axis=0)
        return f"have other sizes, from {min_width}×{min_height} to {max_width}×{max_height} px"


class _StatisticsCheck(FrameCheck):
    """The check of a version in format 1, which stores the ranges of four statistics and no limits."""

    def __init__(self, ranges: Mapping[str, tuple[float, float]]) -> None:
        unbounded = (0.0, math.inf)
        self._brightness, self._size_px = (
            ranges.get(key, unbounded) for key in ("brightness", "image_size_px")
        )
        contrast, sharpness = (ranges.get(key, unbounded)[0] for key in ("contrast", "sharpness"))
        self._min_sharpness = sharpness
        super().__init__(
            FrameLimits(min_contrast=_FORMAT_1_MARGIN * contrast, min_sharpness=_FORMAT_1_MARGIN * sharpness)
        )

    @classmethod
    def from_provenance(cls, provenance: Provenance) -> Self:
        distributions = provenance.statistics.distributions
        return cls({key: (each.steps[0][0], each.steps[-1][0]) for key, each in distributions.items()})

    def _find_exposure_error(self, exposure: Exposure) -> InvalidFrameError | None:
        low, high = _FORMAT_1_MARGIN * self._brightness[0], self._brightness[1]
        # With a second sign of the fault, a frame outside the training range gets no margin.
        if exposure.white_fraction < _FORMAT_1_WHITE_FRACTION:
            high = min(high / _FORMAT_1_MARGIN**2, (high + 255) / 2)
        if exposure.brightness < low:
            return _create_error("too_dark", "brightness", exposure.brightness, low)
        if exposure.brightness > high:
            return _create_error("too_bright", "brightness", exposure.brightness, high)
        if error := super()._find_exposure_error(exposure):
            return error
        if exposure.step_ratio < _FORMAT_1_STEP_RATIO and exposure.sharpness < self._min_sharpness:
            return _create_error("blurred", "sharpness", exposure.sharpness, self._min_sharpness)
        return None

    def _match_size(self, width: int, height: int) -> bool:
        low, high = self._size_px
        ratio = math.exp(MIN_SIZE_TOLERANCE if low == high else MAX_SIZE_TOLERANCE)
        return low / ratio <= math.sqrt(width * height) <= high * ratio

    def _describe_sizes(self) -> str:
        pixel_counts = dict.fromkeys(f"{side**2:,.0f}" for side in self._size_px)
        return f"have about {' to '.join(pixel_counts)} pixels"


def create_bit_depth_error(is_high_bit_depth: bool) -> InvalidFrameError:
    actual, expected = ("more than 8", "8") if is_high_bit_depth else ("8", "more")
    return InvalidFrameError(
        f"the image has {actual} bits a channel, and the training images had {expected}. "
        "Send frames at the bit depth of the training images, or import such frames and train again",
        "bit_depth",
    )


_DESCRIPTIONS = {
    "too_dark": ("is too dark", "Check the light, the lens cap, the exposure and the camera's bit depth"),
    "too_bright": ("is saturated", "Check the light, the exposure and the camera's bit depth"),
    "no_part": ("shows no part", "Check the trigger and the camera's view"),
    "blurred": ("is blurred", "Check the focus, the lens and the exposure time"),
    "unfamiliar": (
        "is unlike the training images",
        "Check the part, the focus and the light. For a new product, import its frames and train again",
    ),
}


def _create_error(reason: str, statistic: str, value: float, limit: float) -> InvalidFrameError:
    problem, advice = _DESCRIPTIONS[reason]
    bound = "minimum" if value < limit else "maximum"
    return InvalidFrameError(
        f"the frame {problem}: its {statistic} is {value:.4g}, and the {bound} is {limit:.4g}. {advice}",
        reason,
    )
