"""The labels that models are measured against."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from flawgate.boxes import Box

Predictions = Mapping[str, Sequence[Box]]


@dataclass(frozen=True)
class Truth:
    """True boxes and groups by image id.

    An image with no boxes is a good part. Images of one group, such as shots of one part, are not
    independent evidence. Predictions for images that are not here are ignored.
    """

    boxes: Mapping[str, Sequence[Box]]
    groups: Mapping[str, str]
    classes: Sequence[str]
    tolerated_images: Collection[str] = frozenset()
    """The images whose labelled defects are all within the plant's rules. They count as good."""

    def is_defective(self, image_id: str) -> bool:
        return bool(self.boxes[image_id]) and image_id not in self.tolerated_images


def effective_count(group_sizes: ArrayLike) -> float:
    """How many groups of equal size would carry as much evidence (Kish's formula)."""
    sizes = np.asarray(group_sizes)
    return float(sizes.sum() ** 2 / (sizes**2).sum())
