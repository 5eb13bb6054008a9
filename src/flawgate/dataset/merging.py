"""Merges labelled images into the dataset, wherever their labels were read from."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from flawgate.dataset.appearance import measure_appearance
from flawgate.dataset.classes import add_rename_aliases, fold, match_classes
from flawgate.dataset.findings import Finding, finding
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset
from flawgate.imaging.decode import Window, decode
from flawgate.settings.data import DataSettings
from flawgate.wording import count

_SAME_BOX_PX = 0.5
"""Two formats of one label differ by their rounding."""


@dataclass
class Merge:
    classes: tuple[str, ...]
    samples: list[Sample] = field(default_factory=list)
    """One for each distinct image that came in, as it is to be stored."""
    conflicts: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def merge_samples(
    dataset: Dataset, incoming: Sequence[Sample], settings: DataSettings, listed_classes: Sequence[str] = ()
) -> Merge:
    """Incoming labels replace stored ones, and a missing label replaces nothing. Writes nothing.

    Raises FlawgateError where a class name looks misspelt.
    """
    written = Counter(box.label for sample in incoming for box in sample.boxes or ())
    settings = add_rename_aliases(settings, dataset.renamed_classes)
    class_of, classes = match_classes(written, dataset.classes, listed_classes, settings)
    merge = Merge(classes)
    renamed = {name: meant for name, meant in sorted(class_of.items()) if name != meant}
    merge.notes += [f"Read {a!r} as {b!r} ({count(written[a], 'box')})." for a, b in renamed.items()]
    twins = defaultdict(list)
    for sample in incoming:
        if sample.boxes and any(box.label in renamed for box in sample.boxes):
            boxes = {box._replace(label=class_of[box.label]) for box in sample.boxes}
            sample = sample.model_copy(update={"boxes": tuple(sorted(boxes))})
        twins[sample.id].append(sample)
    for id, same_image in twins.items():
        sample = _choose(same_image, merge.conflicts)
        if stored := dataset.entries.get(id):
            boxes_now = stored.boxes if sample.boxes is None else sample.boxes
            sample = stored.model_copy(
                update={"boxes": boxes_now, "part": sample.part or stored.part, "removed": False}
            )
        merge.samples.append(sample)
    merge.notes += _left_behind(dataset, twins.keys(), settings)
    return merge


def remeasure(dataset: Dataset, samples: Sequence[Sample], window: Window | None) -> list[Sample]:
    """`samples`, and if the window is a new one, every stored deep image as it looks through it."""
    merged = {sample.id: sample for sample in samples}
    if window != dataset.window:
        for stored in dataset.entries.values():
            if stored.deep:
                appearance = measure_appearance(decode(dataset.image_bytes(stored), window))
                merged[stored.id] = merged.get(stored.id, stored).model_copy(
                    update={"appearance": appearance}
                )
    return list(merged.values())


def _left_behind(dataset: Dataset, incoming_ids: Container[str], settings: DataSettings) -> list[str]:
    """An alias acts on what is read, so one that renames a stored class leaves it under two names."""
    renamed = {fold(written) for written, meant in settings.aliases.items() if fold(written) != fold(meant)}
    kept = Counter(box.label for s in dataset.samples if s.id not in incoming_ids for box in s.boxes or ())
    return [
        f"{name!r} is an alias, but {count(boxes, 'box')} imported earlier kept that name. "
        "Rename them with `flawgate data rename-class`."
        for name, boxes in kept.items()
        if fold(name) in renamed
    ]


def _choose(twins: list[Sample], conflicts: list[Finding]) -> Sample:
    """The first that has boxes, since a defect taken for a good part is the costlier slip."""
    if len(twins) == 1:
        return twins[0]
    kept = max(twins, key=lambda sample: (bool(sample.boxes), sample.boxes is not None))
    for other in twins:
        if other.boxes is not None and not _same_boxes(kept, other):
            twin = "labelled twice" if other.source_name == kept.source_name else f"also {kept.source_name}"
            reason = f"the same image is {twin}, and the labels differ; kept the first that has boxes"
            conflicts.append(finding(other.source_name, reason))
    return kept.model_copy(update={"part": kept.part or next((s.part for s in twins if s.part), None)})


def _same_boxes(first: Sample, second: Sample) -> bool:
    ours, theirs = first.boxes or (), second.boxes or ()
    return len(ours) == len(theirs) and all(
        any(
            a.label == b.label
            and all(abs(p - q) <= _SAME_BOX_PX for p, q in zip(a.xyxy, b.xyxy, strict=True))
            for b in theirs
        )
        for a in ours
    )
