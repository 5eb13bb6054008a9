"""Chooses the pool images that promise most, one after another.

An image's promise is the product of three things:
- need: its chance of each class, times how weak the champion is on that class and how few examples it has;
- doubt: how near its boxes are to their thresholds;
- novelty: how far it lies from all that is labelled or already chosen.

A detector can't see a class that it has hardly met, which is when that class matters most. So the chance of
a class comes from the champion only as far as its AP goes, and for the rest from the nearest labelled images.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flawgate.labelling.looks import Look

_EXAMPLES_PER_CLASS = 500
_LENT_EXAMPLES = 3
_LEAST_WEAKNESS = 0.1
_LEAST_DOUBT = 0.5
"""A rare defect that the champion misses outright raises no doubt, and must still have its chance."""
_DIMINISHING = 1.5
"""Error falls about as one over the root of a class's examples, and so one more is worth this power less."""
_SHARPNESS = 6
_UNFAMILIAR_QUANTILE = 0.95
_ALIKE_SHARE = 0.25
"""An image at this share of the usual distance from a known one keeps half its promise."""
_TINY = 1e-6


class Example(NamedTuple):
    """A training image."""

    look: Look
    labels: Collection[str]


class Choice(NamedTuple):
    position: int
    reason: str


def most_informative(
    pool: Sequence[Look], examples: Sequence[Example], ap50: Mapping[str, float]
) -> Iterator[Choice]:
    """All of `pool`, the most promising first. `ap50` is by class, in the order of each look's evidence."""
    if not pool:
        return
    classes = list(ap50)
    textures = _whitened(np.array([look.texture for look in (*pool, *(each.look for each in examples))]))
    own, known = textures[: len(pool)], textures[len(pool) :]
    # After the champion's classes come good parts, and then whatever resembles nothing labelled.
    members = [[i for i, each in enumerate(examples) if name in each.labels] for name in classes]
    members += [[i for i, each in enumerate(examples) if not each.labels], []]
    distances = np.column_stack([_nearest(own, known[rows[:_EXAMPLES_PER_CLASS]]) for rows in members])
    nearest = np.minimum(distances.min(axis=1), own.shape[1] * 100)
    distances[:, -1] = np.quantile(nearest, _UNFAMILIAR_QUANTILE)
    alike = _ALIKE_SHARE * np.median(nearest) + _TINY

    trust = np.array([*ap50.values(), 0, 0], np.float32)
    evidence = np.pad(np.array([look.evidence for look in pool]), ((0, 0), (0, 2)))
    chances = trust * evidence + (1 - trust) * _shares(distances)
    # A good part teaches only where the champion takes it for a defect, which the classes' evidence counts.
    chances[:, -2] = 0
    # An anomaly without a detection may be a class that does not exist yet.
    chances[[look.anomaly_score is not None for look in pool], -1] = 1
    weakness = 1 - trust + _LEAST_WEAKNESS
    counts = np.array([len(rows) for rows in members], np.float32) + _LENT_EXAMPLES
    doubts = np.array([look.doubt for look in pool], np.float32)
    is_left = np.ones(len(pool), bool)
    for _ in pool:
        need = weakness / counts**_DIMINISHING
        promise = (chances @ need + _TINY) * (_LEAST_DOUBT + doubts) * nearest / (nearest + alike)
        best = int(np.where(is_left, promise, -1).argmax())
        yield Choice(best, _reason(classes, int((chances[best] * need).argmax()), members, ap50, pool[best]))
        is_left[best] = False
        counts += chances[best]
        nearest = np.minimum(nearest, _nearest(own, own[[best]]))


def _whitened(textures: NDArray) -> NDArray[np.float32]:
    """Many of the measures move together, and would count several times. Faint directions stay faint."""
    standard = (textures - textures.mean(axis=0)) / (textures.std(axis=0) + 1e-3)
    variances, directions = np.linalg.eigh(standard.T @ standard / len(standard))
    return (standard @ directions / np.sqrt(variances + 1)).astype(np.float32)


def _nearest(points: NDArray, others: NDArray) -> NDArray[np.float32]:
    """Each point's squared distance to the nearest of `others`."""
    lengths = np.square(others).sum(axis=1)
    blocks = np.array_split(points, 1 + len(points) * len(others) // 2**22)
    closest = np.concatenate(
        [(lengths - 2 * block @ others.T).min(axis=1, initial=np.inf) for block in blocks]
    )
    return np.maximum(closest + np.einsum("ij,ij->i", points, points), 0)


def _shares(distances: NDArray) -> NDArray[np.float32]:
    weights = ((distances.min(axis=1, keepdims=True) + _TINY) / (distances + _TINY)) ** _SHARPNESS
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _reason(
    classes: Sequence[str],
    column: int,
    members: Sequence[Sequence[int]],
    ap50: Mapping[str, float],
    look: Look,
) -> str:
    if look.anomaly_score is not None:
        return f"Flagged by the anomaly model (score {look.anomaly_score:.2f}), with no detection."
    unsure = ", and the champion is unsure of a box" if look.doubt > 0.8 else ""
    if column >= len(classes):
        return f"Unlike the training images{unsure}."
    name = classes[column]
    return f"May show {name} (AP50 {ap50[name]:.2f}, training images: {len(members[column]):,}){unsure}."
