"""Lists and compares the dataset's versions, and removes images."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from flawgate.dataset.changes import begin_change
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset, DatasetVersion, newest_version, open_dataset, version_file
from flawgate.errors import DatasetError
from flawgate.imaging.decode import Window
from flawgate.records import Record
from flawgate.wording import count, printable, some_of

_SHORT_ID = 12
_NAMES_SHOWN = 10


class VersionSummary(Record):
    version: int
    description: str
    images: int
    labelled: int
    boxes: int
    classes: tuple[str, ...]
    notes: tuple[str, ...]


class Difference(Record):
    """Images by their source names."""

    first: int
    second: int
    added: tuple[str, ...]
    removed: tuple[str, ...]
    relabelled: tuple[str, ...]
    regrouped: tuple[str, ...]
    withheld: tuple[str, ...]
    no_longer_withheld: tuple[str, ...]
    added_classes: tuple[str, ...]
    removed_classes: tuple[str, ...]
    windows: tuple[Window | None, Window | None]

    def summary(self) -> str:
        lines = [
            f"  {key.replace('_', ' ').capitalize()} ({len(names):,}): {some_of(names, _NAMES_SHOWN)}"
            for key, names in self.model_dump(exclude={"first", "second", "windows"}).items()
            if names
        ]
        if self.windows[0] != self.windows[1]:
            lines.append(f"  Window: from {self.windows[0]} to {self.windows[1]}")
        return "\n".join([f"From version {self.first} to {self.second}:", *(lines or ["  No difference."])])


class Removal(Record):
    version: int
    removed: tuple[str, ...]

    def summary(self) -> str:
        names = some_of(self.removed, _NAMES_SHOWN)
        return f"Dataset version {self.version}: removed {count(len(self.removed), 'image')} ({names})."


def list_versions(directory: Path) -> list[VersionSummary]:
    summaries = []
    entries: dict[str, Sample] = {}
    for number in range(1, newest_version(directory) + 1):
        version = DatasetVersion.load(version_file(directory, number))
        entries.update((sample.id, sample) for sample in version.samples)
        labels = [sample.boxes for sample in entries.values() if not sample.removed]
        summaries.append(
            VersionSummary(
                version=number,
                description=version.description,
                images=len(labels),
                labelled=sum(boxes is not None for boxes in labels),
                boxes=sum(len(boxes or ()) for boxes in labels),
                classes=version.classes,
                notes=version.notes,
            )
        )
    return summaries


def compare_versions(directory: Path, first: int, second: int) -> Difference:
    return compare_datasets(open_dataset(directory, first), open_dataset(directory, second))


def compare_datasets(before: Dataset, after: Dataset) -> Difference:
    old, new = ({sample.id: sample for sample in dataset.samples} for dataset in (before, after))
    both = [(old[id], sample) for id, sample in new.items() if id in old]
    return Difference(
        first=before.version,
        second=after.version,
        added=tuple(sample.source_name for id, sample in new.items() if id not in old),
        removed=tuple(sample.source_name for id, sample in old.items() if id not in new),
        relabelled=tuple(b.source_name for a, b in both if a.boxes != b.boxes),
        regrouped=tuple(b.source_name for a, b in both if (a.part, a.group) != (b.part, b.group)),
        withheld=tuple(b.source_name for a, b in both if b.withheld and not a.withheld),
        no_longer_withheld=tuple(b.source_name for a, b in both if a.withheld and not b.withheld),
        added_classes=tuple(name for name in after.classes if name not in before.classes),
        removed_classes=tuple(name for name in before.classes if name not in after.classes),
        windows=(before.window, after.window),
    )


def remove_images(directory: Path, names: Sequence[str]) -> Removal:
    """Each name is a source name, the end of one, or an id. Files and entries stay, for earlier versions."""
    with begin_change(directory) as change:
        before = change.before
        by_key = defaultdict(list)
        for sample in before.entries.values():
            for key in {posixpath.basename(sample.source_name), sample.id, sample.id[:_SHORT_ID]}:
                by_key[key].append(sample)
        chosen = {sample.id: sample for sample in (_find(name, by_key) for name in names)}
        after, _ = change.commit(
            [sample.model_copy(update={"removed": True}) for sample in chosen.values()],
            f"Remove {count(len(chosen), 'image')}",
            classes=before.classes,
            window=before.window,
        )
    return Removal(version=after.version, removed=tuple(sample.source_name for sample in chosen.values()))


def _find(written: str, by_key: dict[str, list[Sample]]) -> Sample:
    name = printable(unicodedata.normalize("NFC", written))
    fits = by_key.get(posixpath.basename(name), [])
    if "/" in name:
        fits = [sample for sample in fits if f"/{sample.source_name}".endswith(f"/{name}")]
    fits = [sample for sample in fits if sample.source_name == name] or fits
    # One that is gone already still counts, so that a removal which was cut short can be given again.
    fits = [sample for sample in fits if not sample.removed] or fits[:1]
    if not fits:
        raise DatasetError(f"Nothing was removed: no image in the dataset is called {name}.")
    if len(fits) > 1:
        choices = some_of((f"{s.source_name} (id {s.id[:_SHORT_ID]})" for s in fits), _NAMES_SHOWN)
        raise DatasetError(f"Nothing was removed: {name} fits {choices}. Give the whole name, or the id.")
    return fits[0]
