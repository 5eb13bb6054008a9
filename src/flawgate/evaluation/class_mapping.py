"""Translates a model's predictions into the dataset's current class names."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from flawgate.boxes import Box


class ClassMapping:
    """Renames boxes without changing the model's verdict on any image.

    Classes that map to one name share the highest of their thresholds. Their confidences are rescaled so
    that each box stays on its side of the threshold, and duplicates among them are suppressed.

    Attributes:
        names: The current name of each class of the model.
        thresholds: The confidence threshold by current name.
    """

    def __init__(
        self, names: Mapping[str, str], model_thresholds: Mapping[str, float], nms_iou: float
    ) -> None:
        self.names, self._model_thresholds, self._nms_iou = names, model_thresholds, nms_iou
        self.thresholds = self.map_scores(model_thresholds)
        self._class_indices = {name: index for index, name in enumerate(self.thresholds)}

    def map_scores(self, scores: Mapping[str, float]) -> dict[str, float]:
        """Return `scores` by current name, with the maximum for merged classes."""
        mapped: dict[str, float] = {}
        for name, score in scores.items():
            mapped[self.names[name]] = max(score, mapped.get(self.names[name], score))
        return mapped

    def map_boxes(self, boxes: Sequence[Box]) -> list[Box]:
        """Return `boxes` under their current names. Boxes in descending confidence stay in that order."""
        if len(self.thresholds) == len(self.names):
            return [box._replace(label=self.names[box.label]) for box in boxes]
        merged = [self._rescale_box(box) for box in boxes]
        kept_indices = cv2.dnn.NMSBoxesBatched(
            [(box.x1, box.y1, box.width, box.height) for box in merged],
            [box.confidence for box in merged],
            [self._class_indices[box.label] for box in merged],
            0.0,
            self._nms_iou,
        )
        return [merged[index] for index in kept_indices]

    def _rescale_box(self, box: Box) -> Box:
        label = self.names[box.label]
        source, target = self._model_thresholds[box.label], self.thresholds[label]
        confidence = float(np.interp(box.confidence, (0, source, 1), (0, target, 1)))
        return box._replace(label=label, confidence=confidence)
