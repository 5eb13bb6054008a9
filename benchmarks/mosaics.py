"""A dataset of images side by side, on which weights trained at a small size work at a large one."""

import random
from pathlib import Path

import cv2
import numpy as np

from flawgate.artifacts.digests import compute_checksum
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.sample import SPLITS, Sample
from flawgate.dataset.versions import Dataset, DatasetVersion, open_dataset, version_file
from flawgate.records import write_atomically

_PER_SPLIT = {"train": 128, "val": 90, "test": 90}


def write_mosaics(
    dataset: Dataset, lists: SplitLists, across: int, size: int, data: Path, splits: Path
) -> None:
    """Each mosaic is made of one split's images alone."""
    chance = random.Random(0)
    members = {
        split: [
            _mosaic(dataset, chance.sample(lists.get_samples(split, dataset), across**2), across, size, data)
            for _ in range(_PER_SPLIT[split])
        ]
        for split in SPLITS
    }
    samples = tuple(sample for split in SPLITS for sample in members[split])
    DatasetVersion(description="Mosaics", classes=dataset.classes, samples=samples).save(
        version_file(data, 1)
    )
    ids = {split: tuple(sample.id for sample in members[split]) for split in SPLITS}
    lists.model_copy(update={**ids, "data_digest": open_dataset(data).digest}).save(splits)


def _mosaic(dataset: Dataset, parts: list[Sample], across: int, size: int, data: Path) -> Sample:
    side = size // across
    canvas, boxes = np.zeros((side * across, side * across, 3), np.uint8), []
    for place, part in enumerate(parts):
        top, left = (side * index for index in divmod(place, across))
        canvas[top : top + side, left : left + side] = cv2.resize(dataset.pixels(part), (side, side))[
            ..., ::-1
        ]
        for box in part.boxes or ():
            corners = np.array(box.xyxy) * side / ([part.width, part.height] * 2) + [left, top] * 2
            boxes.append(type(box)(box.label, *corners.tolist()))
    content = cv2.imencode(".jpg", canvas)[1].tobytes()
    name = compute_checksum(content)
    changes = {"id": name, "group": name, "suffix": ".jpg", "boxes": tuple(boxes)}
    sample = parts[0].model_copy(update=changes | {"width": len(canvas), "height": len(canvas)})
    write_atomically(data / sample.file, content)
    return sample
