"""Sets the limits of the frame check from a model's training and validation frames."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flawgate.artifacts.frame_limits import EXPOSURES_FILE, WHITENING_FILE, FrameLimits
from flawgate.dataset.sample import Sample
from flawgate.imaging.exposure import SMOOTH_EDGE_RATIO, SMOOTH_STEP_RATIO, Exposure
from flawgate.inspection.frame_check import MAX_SIZE_TOLERANCE, MIN_SIZE_TOLERANCE
from flawgate.inspection.frame_distances import (
    NearestNeighbourIndex,
    compute_embedding_distances,
    compute_exposure_features,
)
from flawgate.settings.frame_check import FrameCheckSettings

_OUTLIER_FRACTION = 0.004
_MARGIN = 2.0
"""The ratio between the most extreme sound frame and a limit."""
_DETAIL_MARGIN = 1.5
_DISTANCE_MARGIN = 1.5
_ROUNDING_MARGIN = 10
_FRACTION_MARGIN = 0.2
_RIDGE = 0.01
_FOLD_COUNT = 5
_MAX_VALIDATION_FRAMES = 1000

# In the order of `compute_exposure_features`.
_MIN_DEVIATIONS = (0.07, 0.07, 0.2, 0.08, 0.12, 0.12, 0.3)
_LIGHT_DEVIATIONS = (0.2, 0.2, 0.2, 0.2, 0, 0, 0)
_MIN_EXPOSURE_DISTANCE = 2.0

# The edges of a large defect lower both ratios of a fine texture, so their limits have an upper bound.
_RATIO_LIMIT_RANGES = {"step_ratio": (SMOOTH_STEP_RATIO, 0.35), "edge_ratio": (SMOOTH_EDGE_RATIO, 0.1)}

_FIELDS_BY_REASON = {
    "resolution": ("sizes",),
    "bit_depth": ("high_bit_depth",),
    "too_dark": ("min_highlight", "max_black_fraction"),
    "too_bright": ("max_white_fraction",),
    "no_part": ("min_contrast",),
    "blurred": ("min_sharpness", "min_step_ratio", "min_edge_ratio"),
    "unfamiliar": (),
}


class FrameRecord(NamedTuple):
    """The measurements of one sound frame."""

    group: str
    exposure: Exposure
    embedding: NDArray | None


def fit_frame_limits(
    samples: Sequence[Sample],
    training: Sequence[FrameRecord],
    validation: Sequence[Sequence[FrameRecord]],
    settings: FrameCheckSettings,
) -> tuple[FrameLimits, dict[str, NDArray[np.float32]]]:
    """Return the limits, and the arrays that they need, by file name.

    Args:
        samples: All training and validation samples, for their sizes and bit depths.
        training: Frames of the training split.
        validation: The frames of the validation split, once for each precision.
        settings: The checks to skip, and the factor on the margins.
    """
    bit_depths = {sample.deep for sample in samples}
    values: dict[str, Any] = {"high_bit_depth": bit_depths.pop() if len(bit_depths) == 1 else None}
    values |= _fit_sizes(samples, settings.tolerance)
    frames, tolerance = [*training, *validation[0][:_MAX_VALIDATION_FRAMES]], settings.tolerance
    values |= _fit_exposure_limits([frame.exposure for frame in frames], tolerance)
    arrays = {}
    if "unfamiliar" not in settings.skip:
        arrays[EXPOSURES_FILE], values["max_exposure_distance"] = _fit_exposure_distance(frames, tolerance)
        if training[0].embedding is not None:
            fitted = _fit_embedding_distance(training, validation, tolerance)
            arrays[WHITENING_FILE], values["max_embedding_distance"] = fitted
    skipped = {name for reason in settings.skip for name in _FIELDS_BY_REASON[reason]}
    return FrameLimits(**{name: value for name, value in values.items() if name not in skipped}), arrays


def _fit_sizes(samples: Sequence[Sample], tolerance: float) -> dict[str, Any]:
    """The tolerance follows the gaps between each part's size and the nearest size of another part."""
    groups_by_size = defaultdict(set)
    for sample in samples:
        groups_by_size[sample.width, sample.height].add(sample.group)
    sizes = sorted(groups_by_size, key=lambda size: (-len(groups_by_size[size]), size))
    log_sizes = np.log(sizes)
    owners = np.array([min(groups_by_size[size]) if len(groups_by_size[size]) == 1 else "" for size in sizes])
    gaps = [
        np.abs(log_sizes[owners != owner] - log_size).max(axis=1).min(initial=MAX_SIZE_TOLERANCE)
        for log_size, owner in zip(log_sizes, owners, strict=True)
        if owner
    ]
    gaps = gaps or [0.0]
    gap = max(_MARGIN * np.quantile(gaps, 0.99, method="higher"), 1.25 * max(gaps))
    size_tolerance = np.clip(gap, MIN_SIZE_TOLERANCE, MAX_SIZE_TOLERANCE)
    # Near-equal sizes are stored once.
    distinct: dict[tuple[int, ...], tuple[int, int]] = {}
    for cell, size in zip((6 * log_sizes // size_tolerance).tolist(), sizes, strict=True):
        distinct.setdefault(tuple(cell), size)
    return {"sizes": sorted(distinct.values()), "size_tolerance": round(tolerance * size_tolerance, 4)}


def _fit_exposure_limits(exposures: Sequence[Exposure], tolerance: float) -> dict[str, float]:
    columns = dict(zip(Exposure._fields, np.array(exposures).T, strict=True))
    margin = _MARGIN**tolerance
    limits = {
        f"min_{name}": _find_min_inlier(columns[name]) / margin
        for name in ("highlight", "contrast", "sharpness")
    }
    for name, (smooth_ratio, max_limit) in _RATIO_LIMIT_RANGES.items():
        detail = _find_min_inlier(columns[name] - smooth_ratio)
        limit = min(smooth_ratio + detail / _DETAIL_MARGIN**tolerance, max_limit)
        # Where sound frames have almost no fine detail, a ratio cannot tell them from blurred ones.
        limits[f"min_{name}"] = limit if detail > smooth_ratio / 5 else 0.0
    for name in ("black_fraction", "white_fraction"):
        unclipped = _find_min_inlier(1 - columns[name])
        limits[f"max_{name}"] = 1 - max(unclipped - _FRACTION_MARGIN * tolerance, unclipped / margin)
    return {name: round(value, 4) for name, value in limits.items()}


def _fit_exposure_distance(
    frames: Sequence[FrameRecord], tolerance: float
) -> tuple[NDArray[np.float32], float]:
    features = np.array([compute_exposure_features(frame.exposure) for frame in frames])
    # However uniform the training frames are, a moderate change of light or focus is drift, not a fault.
    prior = np.diag(np.square(_MIN_DEVIATIONS)) + np.outer(_LIGHT_DEVIATIONS, _LIGHT_DEVIATIONS)
    variances, axes = np.linalg.eigh(np.cov(features.T, bias=True) + prior)
    points = features @ (matrix := axes / np.sqrt(variances))
    distances = np.zeros(len(frames))
    for is_held_out in _generate_folds(frames):
        distances[is_held_out] = NearestNeighbourIndex(points[~is_held_out]).find_min_distances(
            points[is_held_out]
        )
    limit = _compute_distance_limit(np.maximum(distances, _MIN_EXPOSURE_DISTANCE), tolerance)
    return np.vstack([matrix, points]).astype(np.float32), limit


def _fit_embedding_distance(
    training: Sequence[FrameRecord], validation: Sequence[Sequence[FrameRecord]], tolerance: float
) -> tuple[NDArray[np.float32], float]:
    """The limit comes from frames whose parts were held out, since those in the fit lie much closer."""
    embeddings = np.array([frame.embedding for frame in training])
    by_precision = np.array([[frame.embedding for frame in frames] for frames in validation])
    rounding_error = np.ptp(by_precision, axis=0).mean(axis=0)
    whitening = _fit_whitening(embeddings, rounding_error)
    distances = [compute_embedding_distances(by_precision, whitening).max(axis=0)]
    distances += [
        compute_embedding_distances(embeddings[mask], _fit_whitening(embeddings[~mask], rounding_error))
        for mask in _generate_folds(training)
    ]
    return whitening, _compute_distance_limit(np.concatenate(distances), tolerance)


def _generate_folds(frames: Sequence[FrameRecord]) -> Iterator[NDArray[np.bool_]]:
    """Yield masks that each hold out whole parts. Frames of a single part have none."""
    folds = np.unique([frame.group for frame in frames], return_inverse=True)[1] % _FOLD_COUNT
    return (folds == fold for fold in np.unique(folds) if (folds != fold).any())


def _compute_distance_limit(held_out_distances: NDArray, tolerance: float) -> float:
    distance = max(1.0, float(np.quantile(held_out_distances, 1 - _OUTLIER_FRACTION, method="higher")))
    return round(distance * _DISTANCE_MARGIN**tolerance, 2)


def _fit_whitening(embeddings: NDArray, rounding_error: NDArray) -> NDArray[np.float32]:
    """The channels differ a thousandfold in scale and have heavy tails, so each is scaled and compressed."""
    lower, centre, upper = np.quantile(embeddings, [0.25, 0.5, 0.75], axis=0)
    # A nearly constant channel must not magnify the difference between two precisions.
    gain = 2 / np.maximum(upper - lower, _ROUNDING_MARGIN * rounding_error + 1e-3)
    compressed = np.arcsinh((embeddings - centre) * gain)
    centred = compressed - (mean := compressed.mean(axis=0))
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    matrix = axes / np.sqrt(np.maximum(variances, 0) + _RIDGE * variances.mean() + 1e-9)
    return np.vstack([centre, gain, mean, matrix]).astype(np.float32)


def _find_min_inlier(values: NDArray) -> float:
    """Return the minimum, ignoring a few values far below the rest: a dataset may hold a black frame."""
    reference = np.quantile(values, _OUTLIER_FRACTION, method="higher")
    return float(values[values >= min(reference, reference / _MARGIN)].min())
