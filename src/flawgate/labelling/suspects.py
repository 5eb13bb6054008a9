"""Ranks labelled images by the likelihood of a missing, misclassified or misplaced box.

The disagreement between a correct label and the champion's boxes depends on the dataset, the class and the
champion's overfitting, so there is no fixed rule. Synthetic errors are injected into copies of the labels, a
logistic regression learns to separate the copies from the originals, and the originals are ranked by it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from flawgate.boxes import Box, area, iou
from flawgate.dataset.sample import Sample
from flawgate.labelling.disagreements import SAME_PLACE_IOU, disagreements
from flawgate.labelling.signs import Boxes, Signs
from flawgate.rules import filter_by_threshold

_INJECTIONS_PER_IMAGE = 3
_MAX_INJECTED_IMAGES = 1500
_MAX_FITTED_ROWS = 10_000
_CLASS_EMBEDDING_SIZE = 5
_L2_PENALTY = 50
_MAX_REASONS = 3


class Suspect(NamedTuple):
    sample_index: int
    reason: str


@dataclass
class _FeatureRows:
    """Feature vectors, each with its class index and the index of its image."""

    features: list[Sequence[float]] = field(default_factory=list)
    class_indices: list[int] = field(default_factory=list)
    image_indices: list[int] = field(default_factory=list)

    def add(self, image_index: int, class_index: int, features: Sequence[float]) -> None:
        self.features.append(features)
        self.class_indices.append(class_index)
        self.image_indices.append(image_index)


def rank_suspects(
    samples: Sequence[Sample], predictions: Sequence[Sequence[Box]], thresholds: Mapping[str, float]
) -> Iterator[Suspect]:
    """Yield the images whose labels disagree with the thresholded predictions, most suspect first.

    `predictions` include boxes below the thresholds. `samples` must be in an arbitrary order, such as by id.
    """
    if not thresholds:  # the version has no detector
        return
    rng, class_indices = np.random.default_rng(0), {name: index for index, name in enumerate(thresholds)}
    original_labels, injected_labels, original_misses, injected_misses = (_FeatureRows() for _ in range(4))
    for index, (sample, boxes) in enumerate(zip(samples, predictions, strict=True)):
        labels, predicted = _select_comparable_boxes(sample, boxes, class_indices)
        extractor = Signs(labels, predicted)
        for class_index, row in zip(labels.kind, extractor.of_labels(), strict=True):
            original_labels.add(index, class_index, row)
        if len(predicted.kind):
            original_misses.add(index, *extractor.of_a_miss())
        if len(labels.kind) and index < _MAX_INJECTED_IMAGES:
            for box_index in np.resize(rng.permutation(len(labels.kind)), _INJECTIONS_PER_IMAGE).tolist():
                for corrupted in _corrupt_label(labels, box_index, len(class_indices), rng):
                    injected_labels.add(
                        index, corrupted.kind[box_index], Signs(corrupted, predicted).of_labels()[box_index]
                    )
                if len(predicted.kind):
                    others = labels.take(np.arange(len(labels.kind)) != box_index)
                    injected_misses.add(index, *Signs(others, predicted).of_a_miss())
            spurious = _append_spurious_label(labels, rng)
            injected_labels.add(index, spurious.kind[-1], Signs(spurious, predicted).of_labels()[-1])

    class_embeddings = _compute_class_embeddings(original_labels, len(class_indices))
    # A label can be wrong in more ways than it can be missing.
    scores = 2 * _compute_likelihood_ratios(original_labels, injected_labels, class_embeddings, len(samples))
    scores += _compute_likelihood_ratios(original_misses, injected_misses, class_embeddings, len(samples))
    for index in np.argsort(-scores, kind="stable").tolist():
        descriptions = disagreements(
            samples[index], filter_by_threshold(predictions[index], thresholds), thresholds
        )
        if reason := " ".join(islice(descriptions, _MAX_REASONS)):
            yield Suspect(index, reason)


def _select_comparable_boxes(
    sample: Sample, boxes: Sequence[Box], class_indices: Mapping[str, int]
) -> tuple[Boxes, Boxes]:
    """Return labels and predictions, except labels of classes new to the champion and predictions on them."""
    labels, predicted = (
        Boxes(
            np.array([box.xyxy for box in group]).reshape(-1, 4) / ([sample.width, sample.height] * 2),
            np.array([class_indices.get(box.label, -1) for box in group], int),
            np.array([box.confidence for box in group]),
        )
        for group in (sample.boxes or (), boxes)
    )
    is_new = labels.kind < 0
    is_on_new_label = (iou(labels.xyxy[is_new, None], predicted.xyxy[None]) >= SAME_PLACE_IOU).any(axis=0)
    return labels.take(~is_new), predicted.take(np.flatnonzero(~is_on_new_label))


def _corrupt_label(
    labels: Boxes, box_index: int, class_count: int, rng: np.random.Generator
) -> Iterator[Boxes]:
    """Yield copies of `labels` in which box `box_index` has a wrong class, and then a wrong position."""
    if class_count > 1:
        classes = labels.kind.copy()
        classes[box_index] = (classes[box_index] + rng.integers(1, class_count)) % class_count
        yield labels._replace(kind=classes)
    xyxy, original_xyxy = labels.xyxy.copy(), labels.xyxy[box_index]
    shift = np.tile(rng.uniform(-1, 1, 2), 2) + rng.normal(0, 0.1, 4)
    xyxy[box_index] = np.clip(original_xyxy + shift * np.tile(original_xyxy[2:] - original_xyxy[:2], 2), 0, 1)
    if (
        area(xyxy[box_index]) > area(original_xyxy) / 4
        and iou(xyxy[box_index], original_xyxy) < SAME_PLACE_IOU
    ):
        yield labels._replace(xyxy=xyxy)


def _append_spurious_label(labels: Boxes, rng: np.random.Generator) -> Boxes:
    """Return `labels` with a duplicate of the first box appended at a random position."""
    extended = labels.take(np.append(np.arange(len(labels.kind)), 0))
    size = extended.xyxy[-1, 2:] - extended.xyxy[-1, :2]
    corner = rng.random(2) * (1 - size)
    extended.xyxy[-1] = [*corner, *(corner + size)]
    return extended


def _compute_class_embeddings(labels: _FeatureRows, class_count: int) -> NDArray:
    """Embed each class by the principal components of its mean feature vector."""
    if not labels.features:
        return np.zeros((class_count, 0))
    features, members = np.array(labels.features), np.equal.outer(range(class_count), labels.class_indices)
    means = members @ (features - features.mean(axis=0)) / (members.sum(axis=1, keepdims=True) + 1)
    directions, _, _ = np.linalg.svd(means / (features.std(axis=0) + 1e-6), full_matrices=False)
    return directions[:, : min(_CLASS_EMBEDDING_SIZE, class_count - 1)]


def _compute_likelihood_ratios(
    original: _FeatureRows, injected: _FeatureRows, class_embeddings: NDArray, image_count: int
) -> NDArray:
    """Return each image's mean likelihood ratio of injected errors to original labels."""
    if not injected.features:
        return np.zeros(image_count)
    negatives, positives = (
        np.column_stack(
            [np.sign(rows.features) * np.sqrt(np.abs(rows.features)), class_embeddings[rows.class_indices]]
        )
        for rows in (original, injected)
    )
    fitted = negatives[:_MAX_FITTED_ROWS]
    classifier = make_pipeline(
        StandardScaler(), PolynomialFeatures(2), LogisticRegression(alpha=_L2_PENALTY, max_iter=1000)
    )
    classifier.fit(np.vstack([fitted, positives]), np.repeat([False, True], [len(fitted), len(positives)]))
    blocks = np.array_split(negatives, 1 + len(negatives) // _MAX_FITTED_ROWS)
    log_odds = np.concatenate([classifier.decision_function(block) for block in blocks])
    ratios = np.exp(np.minimum(log_odds, 50)) * len(fitted) / len(positives)
    totals, counts = (np.bincount(original.image_indices, weights, image_count) for weights in (ratios, None))
    return totals / np.maximum(counts, 1)
