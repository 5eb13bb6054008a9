"""Distances of a frame from the training frames: in its pixel statistics, and in the network's embedding."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from flawgate.imaging.exposure import Exposure

EMBEDDING_OUTPUT = "embedding"
EXPOSURE_FEATURE_COUNT = 7
_SHARP_EDGE_RATIO = 0.2
"""One sharp edge in a fine texture can lower the ratio to about this."""


def compute_exposure_features(exposure: Exposure) -> NDArray[np.float32]:
    """Return statistics that a defect in a small part of the frame barely changes.

    They are logarithms, so that a change of light shifts the first four equally.
    """
    spread = exposure.upper_quartile - exposure.lower_quartile
    levels = exposure.median + 2, exposure.upper_quartile + 2, spread + 2, exposure.sharpness + 0.2
    ratios = exposure.step_ratio + 0.02, min(exposure.edge_ratio, _SHARP_EDGE_RATIO) + 0.001
    logarithms = map(math.log, (*levels, *ratios))
    return np.array([*logarithms, math.sqrt(exposure.white_fraction)], np.float32)


class NearestNeighbourIndex:
    def __init__(self, points: NDArray) -> None:
        self._centre = points.mean(axis=0)
        centred = points - self._centre
        self._weights, self._squared_norms = np.ascontiguousarray(-2 * centred.T), np.vecdot(centred, centred)

    def find_min_distances(self, queries: NDArray) -> NDArray:
        """Return the squared distance from each query to its nearest point."""
        centred = queries - self._centre
        return (centred @ self._weights + self._squared_norms).min(axis=-1) + np.vecdot(centred, centred)


def pool_embedding(outputs: Mapping[str, NDArray]) -> NDArray:
    """Return the mean embedding of a frame's tiles."""
    by_tile = outputs[EMBEDDING_OUTPUT]
    return by_tile[0] if len(by_tile) == 1 else by_tile.mean(axis=0)


def compute_embedding_distances(embeddings: NDArray, whitening: NDArray) -> NDArray:
    """Return the squared Mahalanobis distance of each embedding. `whitening` is as in WHITENING_FILE."""
    whitened = (np.arcsinh((embeddings - whitening[0]) * whitening[1]) - whitening[2]) @ whitening[3:]
    return np.vecdot(whitened, whitened)
