"""The split step: lists each split's images from the dataset's own record, and checks the lists."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path

from flawgate.artifacts.anomaly import MIN_GOOD_IMAGES
from flawgate.artifacts.splits import SplitCounts, SplitLists
from flawgate.dataset.sample import SPLITS, Sample, Split
from flawgate.dataset.split_checks import find_splits_without_defects
from flawgate.dataset.splitting import SPLIT_FRACTIONS
from flawgate.dataset.versions import Dataset, open_dataset
from flawgate.errors import DatasetError
from flawgate.evaluation.truth import effective_count
from flawgate.records import ReadablePath
from flawgate.wording import count, some_of

MIN_LABELLED_IMAGES = 10
_MIN_GOOD_IMAGES_ALONE: dict[Split, int] = {**MIN_GOOD_IMAGES, "test": MIN_GOOD_IMAGES["val"]}
_MAX_FRACTION_DEVIATION = 0.1
_MIN_EFFECTIVE_PARTS = 10


def split_dataset(data: ReadablePath, output_path: Path) -> SplitLists:
    """Save the lists at `output_path`. Splits are assigned when images are labelled; this step moves none."""
    dataset = open_dataset(data)
    members = {name: sorted(dataset.in_split(name), key=lambda sample: sample.id) for name in SPLITS}
    _require_consistent_splits(dataset, members)
    require_splittable(dataset)
    counts = {name: _count_split(samples, dataset.classes) for name, samples in members.items()}
    train, val, test = (tuple(sample.id for sample in members[name]) for name in SPLITS)
    lists = SplitLists(
        data_digest=dataset.digest,
        train=train,
        val=val,
        test=test,
        counts=counts,
        notes=_build_notes(dataset, counts),
    )
    lists.save(output_path)
    return lists


def require_splittable(dataset: Dataset) -> None:
    """Raise DatasetError, stating what is missing, if the splits suffice for neither kind of model."""
    requirement = (
        f"A split needs at least {MIN_LABELLED_IMAGES} labelled images, "
        "with defects on 3 or more different parts"
    )
    labelled = dataset.labelled
    if not labelled:
        raise DatasetError(
            f"The dataset has no labelled images. {requirement}. Add them with `flawgate import`."
        )
    empty_splits = find_splits_without_defects(labelled)
    good_counts = {name: sum(not sample.boxes for sample in dataset.in_split(name)) for name in SPLITS}
    if (len(labelled) >= MIN_LABELLED_IMAGES and not empty_splits) or all(
        good_counts[name] >= minimum for name, minimum in _MIN_GOOD_IMAGES_ALONE.items()
    ):
        return
    parts = len({sample.group for sample in labelled if sample.boxes})
    missing = []
    if len(labelled) < MIN_LABELLED_IMAGES:
        missing.append(count(MIN_LABELLED_IMAGES - len(labelled), "more labelled image"))
    if empty_splits:
        missing.append(
            f"{count(len(empty_splits), 'new part')} with defects, for {' and '.join(empty_splits)}"
        )
    message = (
        f"Too little data to split: {count(len(labelled), 'labelled image')}, with defects on "
        f"{count(parts, 'part')} (copies and shots of one part count once). {requirement}. "
        f"Import at least {', with '.join(missing)}. A model from good parts alone needs "
        f"{_format_counts(_MIN_GOOD_IMAGES_ALONE)} good images; there are {_format_counts(good_counts)}."
    )
    if withheld := sum(sample.withheld for sample in labelled):
        message += (
            f" Images never change split, so {withheld:,} that were tied to another split later are withheld."
            " Undo a wrong --group-by with `flawgate data revert`, or import everything into a new workspace."
        )
    raise DatasetError(message)


def _format_counts(counts: Mapping[Split, int]) -> str:
    return ", ".join(f"{counts[name]:,} {name}" for name in SPLITS)


def _require_consistent_splits(dataset: Dataset, members: dict[Split, list[Sample]]) -> None:
    advice = "The dataset's record is damaged: restore it with `dvc checkout --force data.dvc`."
    if unassigned := [
        sample.source_name for sample in dataset.labelled if not (sample.split and sample.group)
    ]:
        raise DatasetError(f"No split is recorded for {some_of(unassigned)}. {advice}")
    for first, second in combinations(SPLITS, 2):
        # Removed images count on the earlier side: a model may have learnt from them.
        earlier = {s.group: s.source_name for s in dataset.entries.values() if s.split == first}
        for sample in members[second]:
            if sample.group in earlier:
                raise DatasetError(
                    f"{earlier[sample.group]} in {first} and {sample.source_name} in {second} "
                    f"show the same part or picture. {advice}"
                )


def _count_split(samples: Sequence[Sample], classes: Sequence[str]) -> SplitCounts:
    boxes = Counter(box.label for sample in samples for box in sample.boxes or ())
    return SplitCounts(
        images=len(samples),
        groups=len({sample.group for sample in samples}),
        good_parts=sum(not sample.boxes for sample in samples),
        boxes={label: boxes[label] for label in classes},
    )


def _build_notes(dataset: Dataset, counts: dict[Split, SplitCounts]) -> tuple[str, ...]:
    notes = []
    if empty_splits := find_splits_without_defects(dataset.labelled):
        notes.append(
            f"No labelled defects in {some_of(empty_splits)}, so the version will have an anomaly model "
            "and no detector. A detector needs defects on 3 or more parts."
        )
    if withheld := sorted(sample.source_name for sample in dataset.labelled if sample.withheld):
        notes.append(f"Withheld, as the same part or picture is in an earlier split: {some_of(withheld)}.")
    listed = sum(each.images for each in counts.values())
    if abs(counts["train"].images / listed - SPLIT_FRACTIONS["train"]) > _MAX_FRACTION_DEVIATION:
        groups = sum(each.groups for each in counts.values())
        notes.append(f"The split fractions are uneven: the images form {groups:,} groups, each kept whole.")
    sizes = Counter(sample.group for sample in dataset.in_split("test")).values()
    parts = effective_count(list(sizes))
    if parts < min(_MIN_EFFECTIVE_PARTS, sum(sizes) / 3):
        notes.append(
            f"The {sum(sizes):,} test images weigh as about {count(round(parts), 'part')}, since most are "
            "shots of the same few. Intervals will be wide until you import images of more parts."
        )
    if unmeasured := [label for label, boxes in counts["test"].boxes.items() if not boxes]:
        notes.append(f"Not measured, because there are no test boxes: {some_of(unmeasured)}.")
    return tuple(notes)
