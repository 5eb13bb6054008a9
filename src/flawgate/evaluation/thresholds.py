"""Chooses the confidence thresholds on validation images."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from flawgate.evaluation.matching import Matches
from flawgate.evaluation.truth import Predictions, Truth

USUAL_THRESHOLD = 0.25
_GRID = expit(np.linspace(logit(0.002), logit(0.98), 200)).round(4)
# Confidences are smoothed by this much, in log odds. The peak of F1 then lies in the gap between
# hits and false alarms, and not at the confidence of a single box.
_SMOOTHING = 0.15
# Each class's counts get a prior of this many boxes of the average class, which stabilizes a rare one.
_PRIOR_BOX_COUNT = 5
_F1_TOLERANCE = 0.001


def choose_thresholds(ground_truth: Truth, predictions: Predictions) -> dict[str, float]:
    """Return each class's threshold of best F1."""
    matches = Matches(ground_truth, predictions)
    return dict(zip(matches.classes, _maximize_f1(matches).tolist(), strict=True))


def _maximize_f1(matches: Matches) -> NDArray:
    classes = len(matches.classes)
    if not matches.is_hit.any():
        return np.full(classes, USUAL_THRESHOLD)
    label, is_hit = matches.detected.label, matches.is_hit
    log_odds = logit(matches.detected.confidence)
    hits, detected = np.empty((2, classes, len(_GRID)))
    for column, choice in enumerate(_GRID):
        fraction = expit((log_odds - logit(choice)) / _SMOOTHING)
        hits[:, column] = np.bincount(label[is_hit], fraction[is_hit], classes)
        detected[:, column] = np.bincount(label, fraction, classes)
    true = np.bincount(matches.true.label, minlength=classes)[:, None]

    common = _find_peak(2 * hits.sum(axis=0) / (detected + true).sum(axis=0), near=USUAL_THRESHOLD)
    prior_weight = _PRIOR_BOX_COUNT / true.sum()
    f1 = (
        2
        * (hits + prior_weight * hits.sum(axis=0))
        / (detected + true + prior_weight * (detected + true).sum(axis=0))
    )
    own = np.array([_find_peak(curve, near=common) for curve in f1])
    # With no hit, a class's own boxes can only support a higher threshold.
    return np.where(np.isin(np.arange(classes), label[is_hit]), own, np.maximum(own, common))


def _find_peak(f1: NDArray, near: float) -> float:
    best = _GRID[f1 >= f1.max() - _F1_TOLERANCE]
    return float(best[np.abs(best - near).argmin()])
