"""Turns a dataset into the tables of numbers that the suite checks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from flawgate.boxes import iou
from flawgate.data_statistics import DataStatistics
from flawgate.dataset.duplicates import filter_similar, find_duplicates
from flawgate.dataset.sample import SPLITS, Sample
from flawgate.dataset.splitting import assign_splits
from flawgate.dataset.validation.statistics import compute_data_statistics
from flawgate.dataset.versions import Dataset
from flawgate.imaging.framing import choose_framing

TableName = Literal[
    "dataset", "classes", "images", "boxes", "duplicates", "conflicts", "look_alikes", "shifts"
]

_SAME_PLACE_IOU = 0.9


@dataclass(frozen=True, slots=True)
class Row:
    values: dict[str, float]
    subject: str = ""
    """What a message calls this row."""
    files: tuple[str, ...] = ()
    """The source names of the images to look at when this row fails."""


def tabulate(dataset: Dataset, baseline: DataStatistics | None) -> dict[TableName, list[Row]]:
    """Covers the images that are trained on or scored, in the order of their names."""
    samples = sorted((s for s in dataset.labelled if not s.withheld), key=lambda s: (s.source_name, s.id))
    train = [sample for sample in samples if sample.split == "train"]
    scored = [sample for sample in samples if sample.split != "train"]
    look_alikes = _find_possible_leaks(dataset, scored, train)
    copies = _copies(samples)
    shifts = compute_data_statistics(train).find_shifts(baseline) if baseline else []
    return {
        "dataset": [Row({"good_share": sum(not sample.boxes for sample in samples) / len(samples)})],
        "classes": _class_rows(samples, dataset.classes),
        "images": [_image_row(sample, dataset) for sample in samples],
        "boxes": _box_rows(samples, train),
        "duplicates": [_share_row([second for _, second in copies], samples)],
        "conflicts": [_share_row(_in_conflict(samples, copies), samples)],
        "look_alikes": [_share_row(look_alikes, scored)],
        "shifts": [Row({"distance": shift.distance}, shift.description) for shift in shifts],
    }


def _find_possible_leaks(dataset: Dataset, scored: Sequence[Sample], train: Sequence[Sample]) -> list[Sample]:
    """Return `scored` images that regrouping would withhold, or that are unnamed and resemble `train`."""
    assignment = assign_splits(list(dataset.entries.values()))
    withheld_ids = {sample.id for sample in assignment.samples if sample.withheld}
    unnamed = [s for s in scored if s.part is None and s.id not in assignment.grouping.inferred_ids]
    return [sample for sample in scored if sample.id in withheld_ids] + filter_similar(unnamed, train)


def _class_rows(samples: Sequence[Sample], classes: Sequence[str]) -> list[Row]:
    counts: dict[str, Counter[str | None]] = defaultdict(Counter)
    files: dict[str, list[str]] = defaultdict(list)
    for sample in samples:
        for box in sample.boxes or ():
            counts[box.label][sample.split] += 1
            files[box.label].append(sample.source_name)
    commonest = max((count.total() for count in counts.values()), default=0)
    rows = []
    for label in classes:
        train, val, test = (counts[label][split] for split in SPLITS)
        imbalance = commonest / counts[label].total() if files[label] else 1
        values = {"train_boxes": train, "scored_boxes": min(val, test), "imbalance": imbalance}
        rows.append(Row(values, f"{label} ({train} train, {val} val, {test} test)", tuple(files[label])))
    return rows


def _image_row(sample: Sample, dataset: Dataset) -> Row:
    contrast = sample.appearance.contrast
    values = {
        "file_is_missing": not (dataset.directory / sample.file).is_file(),
        "boxes": len(sample.boxes or ()),
        "contrast": contrast,
        "contrast_with_boxes": contrast if sample.boxes else np.inf,
    }
    return Row(values, sample.source_name, (sample.source_name,))


def _box_rows(samples: Sequence[Sample], train: Sequence[Sample]) -> list[Row]:
    framing = choose_framing(train)
    rows = []
    for sample in samples:
        scale = framing.scale_for(sample.width, sample.height)
        for box in sample.boxes or ():
            short, long = sorted((box.width, box.height))
            values = {
                "short_side_px": short,
                "network_short_side_px": short * scale,
                "area_share": short * long / (sample.width * sample.height),
                "aspect_ratio": long / short,
            }
            subject = f"{sample.source_name} ({box.label}, {box.width:.4g}×{box.height:.4g} px)"
            rows.append(Row(values, subject, (sample.source_name,)))
    return rows


def _copies(samples: Sequence[Sample]) -> list[tuple[Sample, Sample]]:
    """Copies share a group, so only images with company need a search."""
    sizes = Counter(sample.group for sample in samples)
    ordered = sorted(samples, key=lambda sample: sample.id)
    found = find_duplicates(ordered, [sizes[s.group] > 1 for s in ordered])
    pairs = [(ordered[min(pair)], ordered[max(pair)]) for pair in found]
    return [(first, second) for first, second in pairs if first.group == second.group]


def _in_conflict(samples: Sequence[Sample], copies: Sequence[tuple[Sample, Sample]]) -> list[Sample]:
    def defects(sample: Sample) -> Counter[str]:
        return Counter(box.label for box in sample.boxes or ())

    disagreeing = [sample for pair in copies if defects(pair[0]) != defects(pair[1]) for sample in pair]
    return disagreeing + [sample for sample in samples if _names_one_defect_twice(sample)]


def _names_one_defect_twice(sample: Sample) -> bool:
    labels = np.array([box.label for box in sample.boxes or ()])
    if len(set(labels)) < 2:
        return False
    corners = np.array([box.xyxy for box in sample.boxes or ()])
    return any(
        (iou(own, corners[labels != label]) >= _SAME_PLACE_IOU).any()
        for label, own in zip(labels, corners, strict=True)
    )


def _share_row(affected: Sequence[Sample], samples: Sequence[Sample]) -> Row:
    names = tuple(sorted({sample.id: sample.source_name for sample in affected}.values()))
    return Row({"share": len(names) / len(samples)}, files=names)
