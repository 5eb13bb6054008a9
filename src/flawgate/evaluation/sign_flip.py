"""A paired sign-flip test over parts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

_MAX_ENUMERATED_PARTS = 16
_TOLERANCE = 1e-6


class SignFlipResult(NamedTuple):
    better_count: int
    worse_count: int
    p_value: float
    """One-sided, against the hypothesis that each part's gain is as likely to be a loss."""


def run_sign_flip_test(gains: NDArray) -> SignFlipResult:
    """Test whether the sum of `gains`, one for each part, is above zero.

    Up to 16 nonzero gains, the result is the mid-p value over all sign assignments. Beyond that, it is the
    normal approximation to it.

    Example:
        Eight gains of 1 and any number of ties give a p-value of 1/512.
    """
    gains = gains[np.abs(gains) > _TOLERANCE]
    if len(gains) > _MAX_ENUMERATED_PARTS:
        p_value = ndtr(-gains.sum() / np.sqrt((gains**2).sum()))
    else:
        excess = np.array([-gains.sum()])
        for gain in gains:
            excess = np.concatenate([excess + gain, excess - gain])
        p_value = ((excess > _TOLERANCE).mean() + (excess > -_TOLERANCE).mean()) / 2
    return SignFlipResult(int((gains > 0).sum()), int((gains < 0).sum()), float(p_value))
