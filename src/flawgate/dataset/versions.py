"""The dataset on disk: image files named by content, and one immutable file of changes per version."""

import json
import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from flawgate.dataset.sample import Sample, Split
from flawgate.errors import DatasetError
from flawgate.imaging.decode import Pixels, Window, decode
from flawgate.records import Document, ReadablePath, compute_digest

# These two descriptions are part of the stored format.
_RENAME_DESCRIPTION = re.compile(r'Rename class ("(?:[^"\\]|\\.)+") to (".+")')
_REVERT_DESCRIPTION = re.compile(r"Revert to version (\d+)")


class DatasetVersion(Document):
    """Holds no time and no absolute path, so that the same import gives the same bytes anywhere."""

    description: str
    classes: tuple[str, ...]
    window: Window | None = None
    samples: tuple[Sample, ...]
    """Those that are new or differ from the version before."""
    notes: tuple[str, ...] = ()
    """What was repaired, set aside or withheld, for the report."""


@dataclass(frozen=True)
class Dataset:
    directory: ReadablePath
    version: int = 0
    classes: tuple[str, ...] = ()
    window: Window | None = None
    entries: dict[str, Sample] = field(default_factory=dict)
    """Every image ever added, by id. Removed ones stay, so that they keep their split if they return."""
    notes: tuple[str, ...] = ()
    renamed_classes: Mapping[str, str] = field(default_factory=dict)
    """The current name of each class name that `rename_class` has removed."""

    @cached_property
    def samples(self) -> list[Sample]:
        return [sample for sample in self.entries.values() if not sample.removed]

    @cached_property
    def labelled(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.boxes is not None]

    @cached_property
    def digest(self) -> str:
        """Names the labelled content. Version numbers alone repeat across branches and workspaces."""
        labels = sorted((s.id, s.boxes, s.group, s.split, s.withheld) for s in self.labelled)
        return compute_digest(self.classes, self.window, labels)

    def in_split(self, split: Split) -> list[Sample]:
        return [sample for sample in self.labelled if sample.split == split and not sample.withheld]

    def image_bytes(self, sample: Sample) -> bytes:
        try:
            return (self.directory / sample.file).read_bytes()
        except FileNotFoundError:
            raise DatasetError(
                f"The file of {sample.source_name} is missing from {self.directory}. "
                "Restore it with `flawgate run`."
            ) from None

    def pixels(self, sample: Sample) -> Pixels:
        return decode(self.image_bytes(sample), self.window)


def version_file[AnyPath: ReadablePath](directory: AnyPath, version: int) -> AnyPath:
    return directory / "versions" / f"{version:06d}.json"


def newest_version(directory: ReadablePath) -> int:
    """0 where nothing has been imported."""
    return max((int(path.stem) for path in directory.glob(f"versions/{'[0-9]' * 6}.json")), default=0)


def open_dataset(directory: ReadablePath, version: int | None = None) -> Dataset:
    """The newest version, or the one named. A directory with no version opens as an empty dataset."""
    newest = newest_version(directory)
    last_version = newest if version is None else version
    if not 0 <= last_version <= newest:
        raise DatasetError(f"There is no dataset version {version}. The newest is {newest}.")
    return (
        deque(replay_versions(directory, last_version), maxlen=1).pop()
        if last_version
        else Dataset(directory)
    )


def replay_versions(data_directory: ReadablePath, last_version: int) -> Iterator[Dataset]:
    """Yield the dataset at each version from 1 to `last_version`."""
    entries: dict[str, Sample] = {}
    renames_by_version: list[dict[str, str]] = [{}]
    for number in range(1, last_version + 1):
        change = DatasetVersion.load(version_file(data_directory, number))
        entries = entries | {sample.id: sample for sample in change.samples}
        renames = renames_by_version[-1]
        if match := _RENAME_DESCRIPTION.fullmatch(change.description):
            old, new = map(json.loads, match.groups())
            renames = {name: new if target == old else target for name, target in renames.items()} | {
                old: new
            }
        elif match := _REVERT_DESCRIPTION.fullmatch(change.description):
            renames = renames_by_version[int(match[1])]
        current_names = {name.casefold() for name in change.classes}
        renames = {name: target for name, target in renames.items() if name.casefold() not in current_names}
        renames_by_version.append(renames)
        yield Dataset(data_directory, number, change.classes, change.window, entries, change.notes, renames)


def describe_rename(old_name: str, new_name: str) -> str:
    old, new = (json.dumps(name, ensure_ascii=False) for name in (old_name, new_name))
    return f"Rename class {old} to {new}"


def describe_revert(version: int) -> str:
    return f"Revert to version {version}"
