"""Fits the two scorers of a patch's feature vector: a memory bank and a classifier."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Matrix = NDArray[np.float32]

_RIDGE = 0.01
_BANK_SIZE = 256
_CORESET_BATCH_SIZE = 16
_MAX_CORESET_CANDIDATES = 40_000
_HIDDEN_WIDTH = 64
_LEARNING_RATES = (3e-3, 2e-3, 1e-3, 3e-4)
"""One for each round of hard-negative mining."""
_EXAMPLES_PER_ROUND = 48_000
_HARD_NEGATIVE_FRACTION = 1 / 30


class Linear(NamedTuple):
    weight: Matrix
    """inputs × outputs"""
    bias: Matrix

    def apply(self, rows: Matrix) -> Matrix:
        return rows @ self.weight + self.bias


class MemoryBank(NamedTuple):
    """Scores a patch by its distance to the nearest of `points`, after `whitening`."""

    whitening: Linear
    points: Matrix


class PatchClassifier(NamedTuple):
    """Scores a patch by the logit of a perceptron with one hidden ReLU layer."""

    hidden: Linear
    output: Linear

    def compute_logits(self, patches: Matrix) -> Matrix:
        return self.output.apply(np.maximum(self.hidden.apply(patches), 0))[:, 0]


def fit_memory_bank(good_patches: Matrix, rng: np.random.Generator) -> MemoryBank:
    candidates = good_patches[rng.permutation(len(good_patches))[:_MAX_CORESET_CANDIDATES]]
    mean = candidates.mean(axis=0)
    variances, directions = np.linalg.eigh(np.cov(candidates, rowvar=False))
    weight = (directions / np.sqrt(variances.clip(0) + _RIDGE * variances.mean() + 1e-9)).astype(np.float32)
    whitening = Linear(weight, -mean @ weight)
    return MemoryBank(whitening, select_coreset(whitening.apply(candidates), _BANK_SIZE))


def select_coreset(points: Matrix, size: int) -> Matrix:
    """Greedy k-center selection. Each step takes the farthest point of each of 16 shards of `points`."""
    shard_size = len(points) // _CORESET_BATCH_SIZE
    points = points[: shard_size * _CORESET_BATCH_SIZE]
    squared_norms, distances = np.square(points).sum(axis=1), np.full(len(points), np.inf, np.float32)
    selected = []
    for _ in range(size // _CORESET_BATCH_SIZE):
        indices = distances.reshape(-1, shard_size).argmax(axis=1) + np.arange(0, len(points), shard_size)
        selected.append(points[indices])
        to_selected = squared_norms[indices, None] - 2 * points[indices] @ points.T
        distances = np.minimum(distances, squared_norms + to_selected.min(axis=0))
    return np.concatenate(selected)


def fit_patch_classifier(
    good_patches: Matrix, defective_patches: Matrix, rng: np.random.Generator
) -> PatchClassifier:
    """An image's score is that of its worst patches, so half of the negatives are the hardest ones."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    mean, deviation = good_patches.mean(axis=0), good_patches.std(axis=0)
    deviation += _RIDGE * deviation.mean() + 1e-6
    perceptron = MLPClassifier(
        (_HIDDEN_WIDTH,), alpha=0.05, batch_size=512, max_iter=1, warm_start=True, random_state=0
    )
    labels, hard_patches = np.repeat([1, 0, 0], _EXAMPLES_PER_ROUND), good_patches
    for learning_rate in _LEARNING_RATES:
        sources = (defective_patches, good_patches, hard_patches)
        examples = np.concatenate([rng.choice(patches, _EXAMPLES_PER_ROUND) for patches in sources])
        examples -= mean
        examples /= deviation
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            perceptron.set_params(learning_rate_init=learning_rate).fit(examples, labels)
        weight = perceptron.coefs_[0] / deviation[:, None]
        classifier = PatchClassifier(
            Linear(weight, perceptron.intercepts_[0] - mean @ weight),
            Linear(perceptron.coefs_[1], perceptron.intercepts_[1]),
        )
        hard_count = round(_HARD_NEGATIVE_FRACTION * len(good_patches))
        hard_patches = good_patches[np.argsort(-classifier.compute_logits(good_patches))[:hard_count]]
    return classifier
