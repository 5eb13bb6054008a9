"""Derives from the dataset's history what a class of an earlier version is called now.

A class is identified by its boxes, so one rule covers `rename_class`, aliases, relabelled files, and any
sequence of renames, swaps, merges and reverts.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from flawgate.boxes import Box, iou
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset, open_dataset, replay_versions

_MIN_BOXES_FOR_ALIAS = 5
"""A class that loses fewer boxes than this may only have had its labels corrected."""


def count_boxes(samples: Iterable[Sample]) -> Counter[str]:
    return Counter(box.label for sample in samples for box in sample.boxes or ())


def find_version_by_digest(dataset: Dataset, version: int, digest: str) -> Dataset | None:
    """Return that version of `dataset`, or None if it has another digest, as on another branch."""
    if digest == dataset.digest:
        return dataset
    earlier = open_dataset(dataset.directory, min(version, dataset.version))
    return earlier if earlier.digest == digest else None


def find_version_by_box_counts(
    dataset: Dataset, classes: tuple[str, ...], train_box_counts: Mapping[str, int]
) -> Dataset | None:
    """Return the latest version before `dataset` that has these classes and training boxes, if any."""
    found = None
    for earlier in replay_versions(dataset.directory, dataset.version - 1):
        if earlier.classes == classes and count_boxes(earlier.in_split("train")) == train_box_counts:
            found = earlier
    return found


def trace_classes(classes: Sequence[str], earlier: Dataset | None, dataset: Dataset) -> dict[str, str]:
    """Return the name in `dataset` of each of `classes`, which are named as in the version `earlier`.

    A class takes the name that more than half of its boxes have now. Where the two versions share none of
    its images, or `earlier` is None, only explicit renames are followed.
    """
    current_labels: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in earlier.labelled if earlier else ():
        current = dataset.entries[sample.id]
        if sample.boxes and current.boxes is not None and not current.removed:
            for old_label, new_label in _match_labels(sample.boxes, current.boxes):
                current_labels[old_label][new_label] += 1
    names = {}
    for name in classes:
        counts = current_labels[name]
        target = next((label for label in counts if 2 * counts[label] > counts.total()), name)
        names[name] = dataset.renamed_classes.get(target, target)
    return names


def find_imported_renames(dataset: Dataset) -> dict[str, str]:
    """Return the current name of each class that is still listed, but whose boxes an import has renamed."""
    empty_classes = set(dataset.classes) - count_boxes(dataset.labelled).keys()
    renames: dict[str, str] = {}
    for earlier in replay_versions(dataset.directory, dataset.version - 1) if empty_classes else ():
        box_counts = count_boxes(earlier.labelled)
        if names := [name for name in sorted(empty_classes) if box_counts[name] >= _MIN_BOXES_FOR_ALIAS]:
            renames |= trace_classes(names, earlier, dataset)
    return {name: target for name, target in renames.items() if name != target}


def _match_labels(old_boxes: Sequence[Box], new_boxes: Sequence[Box]) -> Iterator[tuple[str, str]]:
    """Pair each old box's label with that of the changed box it overlaps most, or else with itself."""
    changed = [box for box in new_boxes if box not in old_boxes]
    for box in old_boxes:
        label = box.label
        if changed and box not in new_boxes:
            overlaps = iou(np.array(box.xyxy), np.array([other.xyxy for other in changed]))
            label = changed[overlaps.argmax()].label if overlaps.any() else label
        yield box.label, label
