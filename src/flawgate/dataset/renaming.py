"""Renames a class, or merges it into another, as a new dataset version."""

from pathlib import Path

from flawgate.dataset.changes import begin_change
from flawgate.dataset.classes import fold, tidy_name
from flawgate.dataset.labels import LabelError
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import describe_rename
from flawgate.errors import DatasetError
from flawgate.records import Record
from flawgate.wording import count


class RenameResult(Record):
    version: int
    changed: bool
    old: str
    new: str
    merged: bool
    """Whether `new` was another class of the dataset already."""
    boxes: int
    classes: tuple[str, ...]

    def format_summary(self) -> str:
        if not self.changed:
            return f"Nothing changed: {self.old!r} is {self.new!r} already in dataset version {self.version}."
        action = f"merged {self.old!r} into" if self.merged else f"renamed {self.old!r} to"
        return f"Dataset version {self.version}: {action} {self.new!r} ({count(self.boxes, 'box')})."


def rename_class(data_directory: Path, old_name: str, new_name: str) -> RenameResult:
    """Relabel every box of `old_name` as `new_name`. If that class exists, the two are merged.

    Names match as they do in an import, ignoring case and extra spaces. Repeating a rename changes nothing.

    Raises:
        DatasetError: `old_name` is not a class, or `new_name` is not a valid class name.
    """
    try:
        new_name = tidy_name(new_name)
    except LabelError as error:
        raise DatasetError(f"Invalid new class name {new_name!r}: {error}.") from None
    with begin_change(data_directory) as change:
        before = change.before
        by_key = {fold(name): name for name in before.classes}
        renames = {fold(old): fold(new) for old, new in before.renamed_classes.items()}
        if fold(old_name) not in by_key and renames.get(fold(old_name)) != fold(new_name):
            known = ", ".join(before.classes) or "none"
            raise DatasetError(f"The dataset has no class {old_name!r}. Its classes are: {known}.")
        old_name = by_key.pop(fold(old_name), old_name)
        new_name, is_merge = by_key.get(fold(new_name), new_name), fold(new_name) in by_key
        classes = [new_name if name == old_name else name for name in before.classes]
        after, _ = change.commit(
            # Removed images too, since an import can restore one with its stored boxes.
            [_rename_boxes(sample, old_name, new_name) for sample in before.entries.values() if sample.boxes],
            describe_rename(old_name, new_name),
            classes=tuple(by_key.values() if is_merge else classes),
            window=before.window,
        )
    return RenameResult(
        version=after.version,
        changed=after is not before,
        old=old_name,
        new=new_name,
        merged=is_merge and after is not before,
        boxes=sum(box.label == old_name for sample in before.samples for box in sample.boxes or ()),
        classes=after.classes,
    )


def _rename_boxes(sample: Sample, old_name: str, new_name: str) -> Sample:
    if all(box.label != old_name for box in sample.boxes or ()):
        return sample
    boxes = {box._replace(label=new_name) if box.label == old_name else box for box in sample.boxes or ()}
    return sample.model_copy(update={"boxes": tuple(sorted(boxes))})
