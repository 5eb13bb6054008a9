"""The rates of a model's dispositions, in which each part has the same weight."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from flawgate.evaluation.bootstrap import Bootstrap, Figure
from flawgate.rules import Disposition

Dispositions = Mapping[str, Disposition | Literal["invalid"]]
"""By image id. "invalid" is a frame that the model refused to inspect."""
RateName = Literal["escape_rate", "false_reject_rate", "review_rate", "stop_rate", "refusal_rate"]


class PartRates:
    """A rate is the mean, over the parts, of the fraction of a part's images with the event.

    A line need not take all of a part's test images, so one image that fails does not excuse the others.
    Refused frames count only in `refusal_rate`.
    """

    def __init__(
        self, dispositions: NDArray, is_defective: NDArray, bootstrap: Bootstrap, *, has_detector: bool
    ) -> None:
        self._bootstrap = bootstrap
        self.is_inspected = dispositions != "invalid"
        is_stopped, is_good = dispositions != "pass", ~is_defective & self.is_inspected
        # For each rate: the images with the event, and the images in the denominator.
        self._events: dict[RateName, tuple[NDArray, NDArray]] = {
            "escape_rate": (~is_stopped, is_defective & self.is_inspected),
            # Without a detector, a review is the only way in which a part is rejected.
            "false_reject_rate": (dispositions == "fail" if has_detector else is_stopped, is_good),
            "review_rate": (dispositions == "review", is_good),
            "stop_rate": (is_stopped, is_good),
            "refusal_rate": (~self.is_inspected, np.ones_like(is_defective)),
        }

    def has_event(self, name: RateName) -> bool:
        return bool(np.logical_and(*self._events[name]).any())

    def estimate_rate(self, name: RateName, image_mask: NDArray | bool = True) -> Figure | None:
        """Return the rate over the images in `image_mask`, or None if none of them counts towards it."""
        has_event, is_counted = self._events[name]
        weights = self._bootstrap.compute_equal_group_weights(is_counted & image_mask)
        return self._bootstrap.ratio(has_event * weights, weights)

    def compute_part_rates(self, name: RateName, image_mask: NDArray | bool = True) -> NDArray:
        """Return each part's own rate, which is 0 for a part with no image that counts."""
        has_event, is_counted = self._events[name]
        weights = self._bootstrap.compute_equal_group_weights(is_counted & image_mask)
        return self._bootstrap.per_group(has_event * weights)
