"""Rejects an import whose splits would be unusable or would leak, before it is stored."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from flawgate.dataset.grouping import Ambiguity
from flawgate.dataset.sample import SPLITS, Sample, Split
from flawgate.dataset.splitting import Assignment, assign_splits
from flawgate.errors import DatasetError
from flawgate.wording import count, some_of

_MIN_CHECKED_IMAGES = 50
"""Fewer images are too little evidence of a wrong grouping, and later imports can compensate for them."""


def find_splits_without_defects(samples: Iterable[Sample]) -> list[Split]:
    splits = {sample.split for sample in samples if sample.boxes and not (sample.withheld or sample.removed)}
    return [split for split in SPLITS if split not in splits]


def check_import(stored: Mapping[str, Sample], assignment: Assignment) -> None:
    """Raise DatasetError if `assignment`, which replaces the entries `stored`, must not be committed."""
    pairs = [(stored.get(sample.id), sample) for sample in assignment.samples]
    newly_split = [new for old, new in pairs if new.split and not (old and old.split)]
    if not newly_split and all(old and new.part in (None, old.part) for old, new in pairs):
        return
    for ambiguity in assignment.grouping.ambiguities:
        if any(sample.id in ambiguity.image_ids for sample in newly_split):
            raise DatasetError(_describe_ambiguity(ambiguity))
    if find_splits_without_defects(stored.values()):
        problem = _get_first_split_problem(newly_split, assignment.samples)
    elif problem := _get_withholding_problem(stored.values(), assignment.samples):
        # Leaks that the stored images already had are withheld by any change, so the import is not the cause.
        regrouped = assign_splits(list(stored.values())).samples
        problem = _get_withholding_problem(regrouped, assignment.samples)
    if problem:
        largest = max(assignment.grouping.groups.values(), key=len)
        raise DatasetError(
            f"Nothing was imported, because the splits would be unusable: {problem}. "
            f"The images form {count(len(assignment.grouping.groups), 'group')}, and the largest has "
            f"{count(len(largest), 'image')}: {some_of(sorted(sample.source_name for sample in largest))}. "
            "Check that --group-by or --group-table names single parts or lots. If it does, import more "
            "parts at once, or import everything into a new workspace, since no image can change split."
        )


def _get_first_split_problem(newly_split: Collection[Sample], samples: Collection[Sample]) -> str | None:
    defective_count = sum(bool(sample.boxes) for sample in newly_split)
    if defective_count >= _MIN_CHECKED_IMAGES and (splits := find_splits_without_defects(samples)):
        return f"{' and '.join(splits)} would have no defects"
    image_counts = Counter(label for s in newly_split for label in {box.label for box in s.boxes or ()})
    trained = {box.label for sample in samples if sample.split == "train" for box in sample.boxes or ()}
    untrained = {label for label, total in image_counts.items() if total >= _MIN_CHECKED_IMAGES} - trained
    return f"train would have no {some_of(sorted(untrained))}" if untrained else None


def _get_withholding_problem(before: Collection[Sample], after: Collection[Sample]) -> str | None:
    scored = {s.id for s in before if s.split in ("val", "test") and not (s.withheld or s.removed)}
    lost_count = sum(sample.withheld and sample.id in scored for sample in after)
    problem = f"{lost_count:,} of the {len(scored):,} val and test images would be withheld"
    if lost_count >= max(_MIN_CHECKED_IMAGES, len(scored) / 2):
        return problem
    splits = find_splits_without_defects(after)
    if lost_count and splits and not find_splits_without_defects(before):
        return f"{problem}, and {' and '.join(splits)} would have no defects"
    return None


def _describe_ambiguity(ambiguity: Ambiguity) -> str:
    first, second = min(ambiguity.matches)
    options = [f"{field.format_option()}, if that field names the part" for field in ambiguity.candidates[:3]]
    options = options or ["--group-by REGEX, if the names contain the part"]
    options += ["--group-table FILE, with each file's part or lot", "--group-by '.+', if no part repeats"]
    return (
        f"Nothing was imported. Parts seem to repeat: {len(ambiguity.matches):,} of "
        f"{count(len(ambiguity.image_ids), 'image')} closely match another, such as {first} and {second}. "
        "Neither content nor names identify the parts, and a part in two splits would inflate the scores. "
        "Import again with one of:\n  " + "\n  ".join(options)
    )
