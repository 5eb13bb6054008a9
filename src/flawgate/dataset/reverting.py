"""Restores the content of an earlier dataset version, as a new version."""

from collections import Counter
from pathlib import Path

from flawgate.dataset.changes import begin_change
from flawgate.dataset.history import Difference, compare_datasets
from flawgate.dataset.merging import remeasure
from flawgate.dataset.sample import SPLITS, Sample
from flawgate.dataset.versions import Dataset, DatasetVersion, describe_revert, open_dataset, version_file
from flawgate.records import Record
from flawgate.wording import count, some_of


class RevertResult(Record):
    version: int
    changed: bool
    reverted_to: int
    difference: Difference
    notes: tuple[str, ...]

    def format_summary(self) -> str:
        if not self.changed:
            return f"Nothing changed: dataset version {self.version} equals version {self.reverted_to}."
        headline = f"Dataset version {self.version}: reverted to version {self.reverted_to}."
        return "\n".join([headline, self.difference.summary(), *self.notes])


def revert_dataset(data_directory: Path, version: int) -> RevertResult:
    """Add a version with the images, labels, classes, groups and window of `version`. 0 is the empty dataset.

    No image changes split, and images added since then still count as leaks into a later split.

    Raises:
        DatasetError: There is no such version.
    """
    with begin_change(data_directory) as change:
        before, target = change.before, open_dataset(data_directory, version)
        after, split_notes, description = before, tuple[str, ...](), describe_revert(version)
        if version != before.version and description != _read_description(before):
            samples = [_restore_sample(s, target.entries.get(s.id)) for s in before.entries.values()]
            after, split_notes = change.commit(
                remeasure(before, samples, target.window) if target.window else samples,
                description,
                classes=target.classes,
                window=target.window,
                open_splits={},  # Not an import, so its checks of the grouping must not refuse it.
            )
    return RevertResult(
        version=after.version,
        changed=after is not before,
        reverted_to=version,
        difference=compare_datasets(before, after),
        notes=(*_build_notes(before, after), *split_notes),
    )


def _read_description(dataset: Dataset) -> str:
    return DatasetVersion.load(version_file(dataset.directory, dataset.version)).description


def _restore_sample(current: Sample, earlier: Sample | None) -> Sample:
    # With no group, an added image is grouped again by its content, so its duplicates stay withheld.
    absent = {"removed": True, "boxes": None, "part": None, "group": "", "withheld": False}
    restored = earlier or current.model_copy(update=absent)
    # An image that was labelled from a model's boxes has a split now, and a later pull cannot detect that.
    may_be_biased = current.withheld and current.pulled is not None and restored.boxes is None
    return restored.model_copy(
        update={
            "split": current.split,
            "withheld": restored.withheld or may_be_biased,
            # Otherwise the next pull would apply the reverted annotation again.
            "pulled": current.pulled,
        }
    )


def _build_notes(before: Dataset, after: Dataset) -> list[str]:
    notes = []
    if released := [s for s in after.entries.values() if before.entries[s.id].withheld and not s.withheld]:
        notes.append(
            f"The revert stops withholding {count(len(released), 'image')} "
            f"({some_of(sample.source_name for sample in released)}). If the reverted grouping was correct, "
            f"their parts now leak between splits: undo it with `flawgate data revert {before.version}`."
        )
    splits = Counter(sample.split for sample in before.labelled if after.entries[sample.id].removed)
    if splits and not after.labelled:
        split_sizes = ", ".join(f"{splits[name]:,} {name}" for name in SPLITS)
        notes.append(
            f"An image that is imported again keeps its split ({split_sizes}). "
            "To split these images anew, run `flawgate init NEW_DIRECTORY` and import them there."
        )
    return notes
