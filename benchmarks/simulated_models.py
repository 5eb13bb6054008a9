"""Simulated detectors on NEU-DET's real labels, for the gate's benchmarks.

Two models see the same hard defects and the same look-alike spots, and each adds noise of its own.
The constants give NEU-DET's usual AP for each class, and the noise measured between real models.
"""

import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.special import expit

from flawgate.boxes import Box
from flawgate.evaluation.truth import Truth

# By class: how plain its defects are, and how much of a model's judgement of them is its own.
TRAITS = {
    "crazing": (-0.5, 0.27),
    "inclusion": (1.1, 0.27),
    "patches": (1.9, 0.35),
    "pitted_surface": (1.2, 0.16),
    "rolled-in_scale": (0.3, 0.19),
    "scratches": (1.3, 0.2),
}
CLASSES = list(TRAITS)
PLAINNESS, OWN_SHARE = np.array(list(TRAITS.values())).T
LOOK_ALIKES_PER_BOX = 3


def neu_det_labels() -> list[list[Box]]:
    if "FLAWGATE_TEST_DATA" not in os.environ:
        sys.exit("Set FLAWGATE_TEST_DATA to a folder that holds neu-det/.")
    return [
        [
            Box(
                found.findtext("name"),
                *(float(found.findtext(f"bndbox/{corner}")) for corner in ("xmin", "ymin", "xmax", "ymax")),
            )
            for found in ElementTree.parse(path).iter("object")
        ]
        for path in sorted(Path(os.environ["FLAWGATE_TEST_DATA"], "neu-det").glob("*/*.xml"))
    ]


class Scene:
    """Images drawn at random from the labels, with what every model finds hard in them."""

    def __init__(self, labels, images, random, look_alikes_per_box=LOOK_ALIKES_PER_BOX):
        drawn = [labels[index] for index in random.integers(len(labels), size=images)]
        ids = [str(index + 1) for index in range(images)]
        self.truth = Truth(dict(zip(ids, drawn, strict=True)), {key: key for key in ids}, CLASSES)

        # A spot is a true box, or a look-alike of the same size elsewhere in its image.
        spots = 1 + look_alikes_per_box
        boxes = [box for of_image in drawn for box in of_image]
        self.image = np.repeat(np.repeat(ids, [len(of_image) for of_image in drawn]), spots)
        self.label = np.repeat([CLASSES.index(box.label) for box in boxes], spots)
        self.xyxy = np.repeat([box.xyxy for box in boxes], spots, axis=0)
        self.place = np.tile(np.arange(spots), len(boxes))
        self.size = np.tile(self.xyxy[:, 2:] - self.xyxy[:, :2], 2)
        offset = np.tile(random.choice([-1, 1], (len(self.label), 2)), 2) * self.size / 2
        self.xyxy += np.where(self.place[:, None] > 0, offset, 0)
        self.shared = random.normal(size=(len(self.label), 5))

    def detect(self, skill, random):
        """One model's predictions. `skill` is added to each class's plainness."""
        own_share = OWN_SHARE[self.label, None]
        noise = np.sqrt(1 - own_share**2) * self.shared + own_share * random.normal(size=self.shared.shape)
        ease = (PLAINNESS + skill)[self.label]
        log_odds = (
            np.where(self.place == 0, 0.6 * ease - 0.3, -1.1 - 0.7 * self.place**0.7) + 1.1 * noise[:, 0]
        )
        xyxy = self.xyxy + noise[:, 1:] * self.size * (0.17 * np.exp(-0.22 * ease))[:, None]
        xyxy[:, 2:] = np.maximum(xyxy[:, 2:], xyxy[:, :2] + 1)
        predictions = {key: [] for key in self.truth.boxes}
        rows = np.column_stack([xyxy, expit(log_odds).clip(0.001)]).tolist()
        for image, label, row in zip(self.image.tolist(), self.label.tolist(), rows, strict=True):
            predictions[image].append(Box(CLASSES[label], *row))
        return predictions
