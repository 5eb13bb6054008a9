"""Measures how well an image's labels and the champion's boxes bear each other out."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flawgate.boxes import area, intersection, iou

_NO_MATCH_IOU, _MATCH_IOU = 0.2, 0.7
_SAME_DEFECT_IOU = 0.3
_TINY = 1e-9


class Boxes(NamedTuple):
    """The boxes of one image, as arrays."""

    xyxy: NDArray
    """In fractions of the image."""
    kind: NDArray
    confidence: NDArray

    def take(self, rows: NDArray) -> "Boxes":
        return Boxes(*(column[rows] for column in self))


class Signs:
    def __init__(self, labels: Boxes, found: Boxes) -> None:
        self._labels, self._found = labels, found
        self._shared = area(intersection(labels.xyxy[:, None], found.xyxy[None]))
        self._label_area, self._found_area = area(labels.xyxy) + _TINY, area(found.xyxy) + _TINY
        self._same = labels.kind[:, None] == found.kind
        self._any_iou = self._shared / (self._label_area[:, None] + self._found_area - self._shared)
        self._iou = self._any_iou * self._same
        self._of_label = self._shared / self._label_area[:, None] * self._same
        self._of_found = self._shared / self._found_area * self._same
        self._match = np.clip((self._iou - _NO_MATCH_IOU) / (_MATCH_IOU - _NO_MATCH_IOU), 0, 1)
        # What is left of each box's confidence: past the label that matches it, and past all that cover it.
        self._unmatched = found.confidence * (1 - self._match.max(axis=0, initial=0))
        self._uncovered = self._unmatched * (1 - np.minimum(self._of_found.sum(axis=0), 1))

    def of_labels(self) -> NDArray:
        """A row for each label: what backs it, what else the champion would have, and its neighbours."""
        labels, confidence, same = self._labels, self._found.confidence, self._same
        log_sides, found_log_sides = (
            np.log(b.xyxy[:, 2:] - b.xyxy[:, :2] + _TINY) for b in (labels, self._found)
        )
        like_in_size = np.exp(-np.abs(log_sides[:, None] - found_log_sides).sum(axis=2))
        between_labels = area(intersection(labels.xyxy[:, None], labels.xyxy[None]))
        np.fill_diagonal(between_labels, 0)
        pairs = [
            self._match * confidence,
            self._iou**3 * confidence,
            self._iou,
            self._of_label**2 * confidence,
            self._of_found**2 * confidence,
            same * confidence,
            self._any_iou * ~same * self._unmatched,
            same * self._unmatched * like_in_size,
            self._unmatched * (self._iou > 0),
            same * self._uncovered,
            between_labels / np.minimum(self._label_area[:, None], self._label_area),
        ]
        of_its_kind = (labels.kind[:, None] == labels.kind).sum(axis=1)
        own = [
            of_its_kind - 1,
            len(labels.kind) - of_its_kind,
            np.sqrt(self._label_area),
            log_sides @ [1, -1],
        ]
        return np.column_stack([*(each.max(axis=1, initial=0) for each in pairs), *own])

    def of_a_miss(self) -> tuple[int, list[float]]:
        """The class of the box that the labels account for least, and how it stands. There must be a box."""
        found, box, unmatched = self._found, self._uncovered.argmax(), self._unmatched.argmax()
        return found.kind[box], [
            self._uncovered[box],
            self._unmatched[unmatched],
            found.confidence[box],
            self._uncovered[box] / (found.confidence.max() + _TINY),
            self._uncovered[iou(found.xyxy, found.xyxy[box]) > _SAME_DEFECT_IOU].sum(),
            self._iou[:, box].max(initial=0),
            self._of_found[:, box].max(initial=0),
            self._of_label[:, unmatched].max(initial=0),
            min(1, self._shared[:, box].sum() / self._found_area[box]),
            np.sqrt(self._found_area[box]),
            len(self._label_area),
            self._label_area.sum(),
        ]
