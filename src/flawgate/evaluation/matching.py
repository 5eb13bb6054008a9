"""Pairs detections with true boxes, by the COCO rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flawgate.boxes import Box, iou
from flawgate.errors import FlawgateError
from flawgate.evaluation.truth import Predictions, Truth

HIT_IOU = 0.5
UNMATCHED = -1


@dataclass(frozen=True)
class BoxTable:
    """Boxes as columns. Images and labels are positions in the truth's images and a class list."""

    image: NDArray
    label: NDArray
    xyxy: NDArray
    confidence: NDArray

    @classmethod
    def of(cls, boxes_by_image: Sequence[Sequence[Box]], classes: Sequence[str]) -> "BoxTable":
        boxes = [box for of_image in boxes_by_image for box in of_image]
        position = {name: index for index, name in enumerate(classes)}
        numbers = np.array([box[1:] for box in boxes], dtype=float).reshape(-1, 5)
        return cls(
            image=np.repeat(np.arange(len(boxes_by_image)), [len(of_image) for of_image in boxes_by_image]),
            label=np.array([position[box.label] for box in boxes], dtype=int),
            xyxy=numbers[:, :4],
            confidence=numbers[:, 4],
        )

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: NDArray) -> "BoxTable":
        return BoxTable(self.image[rows], self.label[rows], self.xyxy[rows], self.confidence[rows])


class Overlaps:
    """The detections and true boxes of one image that overlap enough to be paired."""

    def __init__(self, detected: BoxTable, true: BoxTable, *, same_class: bool) -> None:
        """`detected` is in falling order of confidence, and `true` in image order."""
        first = np.searchsorted(true.image, detected.image, side="left")
        count = np.searchsorted(true.image, detected.image, side="right") - first
        detection = np.repeat(np.arange(len(detected)), count)
        target = np.arange(count.sum()) + np.repeat(first - (count.cumsum() - count), count)
        if same_class:
            agree = detected.label[detection] == true.label[target]
            detection, target = detection[agree], target[agree]
        overlap = iou(detected.xyxy[detection], true.xyxy[target])
        close = overlap >= HIT_IOU
        detection, target, overlap = detection[close], target[close], overlap[close]
        # Of two true boxes that fit equally well, COCO takes the later.
        order = np.lexsort((-target, -overlap, detection))
        self._pairs = np.stack([detection, target], axis=1)[order]
        self._overlap = overlap[order]
        self._detections = len(detected)

    def assign(self, min_iou: float = HIT_IOU) -> NDArray:
        """Each detection's true box, or UNMATCHED. The more confident detection chooses first."""
        targets = [UNMATCHED] * self._detections
        taken = set()
        for detection, target in self._pairs[self._overlap >= min_iou].tolist():
            if targets[detection] == UNMATCHED and target not in taken:
                targets[detection] = target
                taken.add(target)
        return np.array(targets, dtype=int)


class Matches:
    """One model's detections, most confident first, set against the truth."""

    def __init__(self, truth: Truth, predictions: Predictions) -> None:
        true = list(truth.boxes.values())
        detected = [predictions.get(image, ()) for image in truth.boxes]
        seen = {box.label for boxes in (*true, *detected) for box in boxes}
        self.classes = list(dict.fromkeys([*truth.classes, *sorted(seen)]))
        self.image_ids, self.images = list(truth.boxes), len(true)
        self.is_defective = np.array([truth.is_defective(image_id) for image_id in truth.boxes], dtype=bool)
        self.true = BoxTable.of(true, self.classes)
        unordered = BoxTable.of(detected, self.classes)
        self.detected = unordered[np.argsort(-unordered.confidence, kind="stable")]
        self.overlaps = Overlaps(self.detected, self.true, same_class=True)
        self.targets = self.overlaps.assign()
        self.is_hit = self.targets != UNMATCHED

    @cached_property
    def rank(self) -> NDArray:
        """Each detection's place, from 0, among those of its image and class."""
        key = self.detected.image * len(self.classes) + self.detected.label
        order = np.argsort(key, kind="stable")
        rank = np.empty(len(key), dtype=int)
        rank[order] = np.arange(len(key)) - np.searchsorted(key[order], key[order])
        return rank

    def is_of(self, table: BoxTable, classes: Sequence[str]) -> NDArray:
        return np.array([name in classes for name in self.classes], dtype=bool)[table.label]

    def per_image(self, table: BoxTable, chosen: NDArray) -> NDArray:
        return np.bincount(table.image[chosen], minlength=self.images)

    def is_served(self, thresholds: Mapping[str, float]) -> NDArray:
        for label in np.unique(self.detected.label):
            if self.classes[label] not in thresholds:
                raise FlawgateError(f"The model detects {self.classes[label]} and has no threshold for it.")
        by_label = np.array([thresholds.get(name, np.inf) for name in self.classes])
        return self.detected.confidence >= by_label[self.detected.label]

    def is_found(self, is_served: NDArray) -> NDArray:
        """For each true box, whether a served detection hits it."""
        return np.isin(np.arange(len(self.true)), self.targets[is_served])
