"""Chooses the dataset's intensity window, and finds the deep images that it does not suit."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flawgate.imaging.decode import Window

Levels = tuple[int, ...]
"""An image's raw values at the quantiles below. The outer two pass over dead and hot pixels."""

_QUANTILES = np.linspace(0.0005, 0.9995, 101)
_SAMPLED_VALUES = 250_000
_HEADROOM = 0.25
_FEWER_BITS = 12
"""12-bit values reach a sixteenth of a 16-bit window."""


def measure_levels(values: NDArray) -> Levels:
    step = max(1, int((values.size / _SAMPLED_VALUES) ** 0.5))
    return tuple(np.quantile(values[::step, ::step], _QUANTILES, method="nearest").tolist())


def choose_window(images: Sequence[Levels]) -> Window:
    """The range that the images use, with room for defects and drift, within their bit depth."""
    low, high = min(levels[0] for levels in images), max(levels[-1] for levels in images)
    room = max(1, round((high - low) * _HEADROOM))
    return max(0, low - room), min(2 ** max(8, high.bit_length()) - 1, high + room)


def misfit(levels: Levels, window: Window, chosen_by_user: bool) -> str | None:
    """Why too little of the image would show through the window, if so. A user may mean to clip much."""
    low, high = window
    outside = sum(not low <= level <= high for level in levels) / len(levels)
    if outside > (0.9 if chosen_by_user else 0.05):
        problem = "lie outside"
    elif not chosen_by_user and levels[-1] * _FEWER_BITS < high:
        problem = "fill only the dark end of"
    else:
        return None
    return (
        f"its values ({levels[0]} to {levels[-1]}) {problem} the dataset's window ({low} to {high}). "
        "Check the camera's bit depth, or set data.window in params.yaml"
    )
