"""Computes the summary statistics of a list of samples."""

import math
from collections import Counter
from collections.abc import Sequence

from flawgate.data_statistics import DataStatistics, Distribution
from flawgate.dataset.sample import Sample


def compute_data_statistics(samples: Sequence[Sample]) -> DataStatistics:
    boxes = [box for sample in samples for box in sample.boxes or ()]
    measures: dict[str, Sequence[float]] = {
        "brightness": [sample.appearance.brightness for sample in samples],
        "contrast": [sample.appearance.contrast for sample in samples],
        "sharpness": [sample.appearance.sharpness for sample in samples],
        "image_size_px": [math.sqrt(sample.width * sample.height) for sample in samples],
        "box_size_px": [math.sqrt(box.width * box.height) for box in boxes],
        "boxes_per_defective_image": [len(sample.boxes) for sample in samples if sample.boxes],
    }
    return DataStatistics(
        images=len(samples),
        good_parts=sum(sample.boxes == () for sample in samples),
        boxes=dict(sorted(Counter(box.label for box in boxes).items())),
        distributions={name: Distribution.from_values(values) for name, values in measures.items() if values},
    )
