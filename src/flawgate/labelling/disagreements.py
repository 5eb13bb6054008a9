"""Says to a labeller where an image's labels and the champion's boxes part ways."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from flawgate.boxes import Box, iou
from flawgate.dataset.sample import Sample

SAME_PLACE_IOU = 0.5
_PLACES = (
    ("at the top left", "at the top", "at the top right"),
    ("on the left", "in the middle", "on the right"),
    ("at the bottom left", "at the bottom", "at the bottom right"),
)


def disagreements(sample: Sample, served: Sequence[Box], thresholds: Mapping[str, float]) -> Iterator[str]:
    def named(box: Box) -> str:
        row, column = (
            int(1.5 * (box.y1 + box.y2) / sample.height),
            int(1.5 * (box.x1 + box.x2) / sample.width),
        )
        return f"{box.label} {_PLACES[min(row, 2)][min(column, 2)]}"

    drawn = sample.boxes or ()
    first, second = (np.array([box.xyxy for box in boxes]).reshape(-1, 4) for boxes in (drawn, served))
    overlap = iou(first[:, None], second[None])
    # The champion can only call a class that it has never learnt by another name.
    may_match = [
        [label.label == box.label or label.label not in thresholds for box in served] for label in drawn
    ]
    agrees = (overlap >= SAME_PLACE_IOU) & np.array(may_match, bool).reshape(overlap.shape)
    lone = [row for row, label in enumerate(drawn) if label.label in thresholds and not agrees[row].any()]
    for column in np.flatnonzero(~agrees.any(axis=0)).tolist():
        box = served[column]
        row = max(lone, key=lambda row: overlap[row, column], default=None)
        if row is not None and overlap[row, column] >= SAME_PLACE_IOU:
            yield f"Misnamed? The champion takes the {named(drawn[row])} for {box.label}."
        elif row is not None and drawn[row].label == box.label and overlap[row, column] > 0:
            yield f"Misplaced? The champion draws the {named(drawn[row])} differently."
        else:
            yield f"Missed? The champion sees {named(box)} ({box.confidence:.2f})."
            continue
        lone.remove(row)
    for row in lone:
        yield f"Not a defect? The champion does not see the {named(drawn[row])}."
