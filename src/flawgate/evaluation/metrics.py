"""Each metric, defined once, for a test set and all its bootstrap resamples together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from flawgate.evaluation.bootstrap import Bootstrap, Figure
from flawgate.evaluation.matching import Matches
from flawgate.evaluation.part_rates import Dispositions, PartRates
from flawgate.evaluation.truth import Predictions, Truth
from flawgate.rules import is_failing

# COCO's constants, built as pycocotools builds them, since a recall can fall exactly on a step.
RECALL_STEPS = np.linspace(0, 1, 101)
IOU_STEPS = np.linspace(0.5, 0.95, 10)
MAX_DETECTIONS = 100


@dataclass(frozen=True)
class ModelPredictions:
    """A model's results on the test images, and what it is served with."""

    predictions: Predictions
    thresholds: Mapping[str, float]
    classes: Sequence[str]
    latency_ms: float | None = None
    renamed_classes: Mapping[str, str] = field(default_factory=dict)
    """The names used here, by the model's own, where they differ."""
    dispositions: Dispositions | None = None
    """If None, an image fails if it has a box at or above its class's threshold, and passes otherwise."""
    detector_digest: str | None = None
    """Equal for two bundles that differ only in their rules, frame check or anomaly model."""

    @property
    def has_detector(self) -> bool:
        return bool(self.thresholds) or self.dispositions is None

    def compute_metrics(self, truth: Truth, bootstrap: Bootstrap) -> "Metrics":
        return Metrics(Matches(truth, self.predictions), self.thresholds, bootstrap, self.dispositions)

    def has_same_detector(self, other: "ModelPredictions") -> bool:
        return self.detector_digest is not None and self.detector_digest == other.detector_digest


def select_ranked_detections(matches: Matches, name: str) -> NDArray:
    """Which detections count towards a class's AP."""
    return matches.is_of(matches.detected, [name]) & (matches.rank < MAX_DETECTIONS)


def count_true_boxes(matches: Matches, classes: Sequence[str]) -> NDArray:
    return matches.per_image(matches.true, matches.is_of(matches.true, classes))


def average_precision(matches: Matches, bootstrap: Bootstrap, name: str, is_hit: NDArray) -> Figure | None:
    """COCO's 101-point AP.

    A resample changes how often each detection counts, and neither their order nor their matches.
    Precision peaks only at hits, so the detections between two hits are summed ahead of the draws.
    """
    true = count_true_boxes(matches, [name])
    if not true.any():
        return None
    chosen = select_ranked_detections(matches, name)
    hit, group = is_hit[chosen], bootstrap.group_of_image[matches.detected.image[chosen]]
    hits = int(hit.sum())
    next_hit = hit.cumsum() - hit
    counts = next_hit < hits
    up_to_hit = csr_array(
        (np.ones(counts.sum(), np.float32), (next_hit[counts], group[counts])), (hits, bootstrap.groups)
    )
    true_in_group = bootstrap.per_group(true)
    draws = [
        _compute_pr_area(
            block[group[hit]].cumsum(axis=0), (up_to_hit @ block).cumsum(axis=0), true_in_group @ block
        )
        for block in bootstrap.blocks
    ]
    return Figure(np.concatenate(draws), bootstrap.effective_groups(true))


def _compute_pr_area(found: NDArray, detected: NDArray, true: NDArray) -> NDArray:
    """Rows are hits, most confident first, and columns are draws."""
    best_precision = np.maximum.accumulate((found / np.maximum(detected, 1))[::-1], axis=0)[::-1]
    recall = found / np.maximum(true, 1)
    nearest = (recall * 100 + 0.5).astype(int)
    steps_reached = nearest + (RECALL_STEPS[nearest] <= recall)
    area = (np.diff(steps_reached, axis=0, prepend=0) * best_precision).sum(axis=0) / len(RECALL_STEPS)
    return np.where(true > 0, area, np.nan)


class Metrics:
    """One model's figures at its served thresholds. None means that the test set can't measure it."""

    def __init__(
        self,
        matches: Matches,
        thresholds: Mapping[str, float],
        bootstrap: Bootstrap,
        dispositions: Dispositions | None = None,
    ) -> None:
        self.matches = matches
        self.bootstrap = bootstrap
        self.is_served = matches.is_served(thresholds)
        self.ap50 = {
            name: average_precision(matches, bootstrap, name, matches.is_hit) for name in matches.classes
        }
        if dispositions is None:
            by_image = np.where(
                is_failing(matches.per_image(matches.detected, self.is_served)), "fail", "pass"
            )
        else:
            by_image = np.array([dispositions[image_id] for image_id in matches.image_ids], dtype=str)
        self.has_detector = bool(thresholds) or dispositions is None
        self.rates = PartRates(by_image, matches.is_defective, bootstrap, has_detector=self.has_detector)

    def counts(self, classes: Sequence[str]) -> tuple[NDArray, NDArray, NDArray]:
        """Hits, served boxes and true boxes in each image."""
        matches = self.matches
        served = self.is_served & matches.is_of(matches.detected, classes)
        return (
            matches.per_image(matches.detected, served & matches.is_hit),
            matches.per_image(matches.detected, served),
            count_true_boxes(matches, classes),
        )

    def precision(self, classes: Sequence[str]) -> Figure | None:
        hits, served, _ = self.counts(classes)
        return self.bootstrap.ratio(hits, served)

    def recall(self, classes: Sequence[str]) -> Figure | None:
        hits, _, true = self.counts(classes)
        return self.bootstrap.ratio(hits, true)

    def f1(self, classes: Sequence[str]) -> Figure | None:
        hits, served, true = self.counts(classes)
        return self.bootstrap.ratio(2 * hits, served + true) if true.any() else None

    def compute_part_f1(self, classes: Sequence[str]) -> NDArray:
        """Return each part's mean F1 over its images with a defect of `classes`, or 0 if it has none."""
        hits, served, true = self.counts(classes)
        weights = self.bootstrap.compute_equal_group_weights(true > 0)
        return self.bootstrap.per_group(weights * 2 * hits / np.maximum(served + true, 1))
