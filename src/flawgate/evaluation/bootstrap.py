"""Bootstrap resamples of a test set's groups, and the confidence intervals that derive from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from flawgate.evaluation.truth import Truth, effective_count

SEED = 0
# Resamples are processed in blocks, which bounds memory and fits the CPU cache.
BLOCK_SIZE = 128
# With no escape in 20 parts, every resample has none, and the bootstrap variance is 0.
# So each variance also includes the effect of this many unobserved groups with the opposite result.
UNSEEN_GROUPS = 2


class Bootstrap:
    """How often each group occurs in each draw. Draw 0 is the test set as it is."""

    def __init__(self, truth: Truth, resamples: int) -> None:
        position: dict[str, int] = {}
        self.group_of_image = np.array(
            [position.setdefault(truth.groups[image], len(position)) for image in truth.boxes], dtype=int
        )
        self.groups = len(position)
        self.draws = resamples + 1
        rng = np.random.default_rng(SEED)
        self.blocks = [
            self._draw_resamples(rng, min(BLOCK_SIZE, self.draws - start))
            for start in range(0, self.draws, BLOCK_SIZE)
        ]
        self.blocks[0][:, 0] = 1

    def _draw_resamples(self, rng: np.random.Generator, draws: int) -> NDArray:
        picked = rng.integers(max(self.groups, 1), size=(self.groups, draws))
        counts = np.bincount((picked * draws + np.arange(draws)).ravel(), minlength=picked.size)
        return counts.reshape(picked.shape).astype(np.float32)

    def per_group(self, per_image: NDArray) -> NDArray:
        return np.bincount(self.group_of_image, per_image, self.groups)

    def count_groups(self, per_image: NDArray) -> int:
        """Return the number of groups with a nonzero value."""
        return int(np.count_nonzero(self.per_group(per_image)))

    def compute_equal_group_weights(self, image_mask: NDArray) -> NDArray:
        """Return weights that sum to 1 over each group's images in `image_mask`, and are 0 elsewhere."""
        return image_mask / np.maximum(self.per_group(image_mask), 1)[self.group_of_image]

    def total(self, per_image: NDArray) -> NDArray:
        """The sum of a count over the images of each draw."""
        per_group = self.per_group(per_image).astype(np.float32)
        return np.concatenate([per_group @ block for block in self.blocks], dtype=float)

    def effective_groups(self, per_image: NDArray) -> float:
        return effective_count(self.per_group(per_image))

    def ratio(self, part: NDArray, whole: NDArray) -> "Figure | None":
        if not whole.any():
            return None
        with np.errstate(invalid="ignore"):
            return Figure(self.total(part) / self.total(whole), self.effective_groups(whole))


@dataclass(frozen=True)
class Figure:
    """A metric's value in each resample (NaN where it is undefined), and its effective group count."""

    draws: NDArray
    groups: float

    @property
    def value(self) -> float:
        return float(self.draws[0])

    @cached_property
    def seen_variance(self) -> float:
        return float(np.nanvar(self.draws)) * self.groups / max(self.groups - 1, 1)

    @property
    def unseen_variance(self) -> float:
        return UNSEEN_GROUPS / self.groups**2

    @property
    def standard_error(self) -> float:
        return math.sqrt(self.seen_variance + self.unseen_variance)

    def compute_half_width(self, confidence: float) -> float:
        """Return the half-width of the interval whose ends each hold at `confidence`."""
        return float(stdtrit(max(self.groups - 1, 1), confidence)) * self.standard_error

    def bounds(self, confidence: float, lowest: float = 0.0) -> tuple[float, float]:
        """The lower and the upper bound, each of which holds at that confidence."""
        half_width = self.compute_half_width(confidence)
        return max(self.value - half_width, lowest), min(self.value + half_width, 1.0)

    def estimate_growth_factor(self, distance: float, confidence: float) -> float:
        """Return the factor by which the test set must grow for the half-width to shrink to `distance`."""
        allowed = (distance / float(ndtri(confidence))) ** 2
        # Solves seen / growth + unseen / growth² = allowed.
        root = math.sqrt(self.seen_variance**2 + 4 * allowed * self.unseen_variance)
        return (self.seen_variance + root) / (2 * allowed)

    def __sub__(self, other: "Figure") -> "Figure":
        """The paired difference: both figures come from the same draws."""
        return Figure(self.draws - other.draws, min(self.groups, other.groups))


def mean_of(figures: Sequence[Figure | None]) -> Figure | None:
    """The mean over the classes that can be measured."""
    measured = [figure for figure in figures if figure is not None]
    if not measured:
        return None
    draws = np.array([figure.draws for figure in measured])
    groups = np.array([figure.groups for figure in measured])
    with np.errstate(invalid="ignore"):
        mean = np.nansum(draws, axis=0) / np.isfinite(draws).sum(axis=0)
    # An unseen group of a rare class moves the mean most. With even classes this is the sum of groups.
    return Figure(mean, len(groups) * math.sqrt(groups.sum() / (1 / groups).sum()))
