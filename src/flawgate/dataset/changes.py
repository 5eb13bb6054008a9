"""Makes a new dataset version, whole or not at all."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from flawgate.dataset.sample import Sample
from flawgate.dataset.split_checks import check_import, find_splits_without_defects
from flawgate.dataset.splitting import OpenSplits, assign_splits
from flawgate.dataset.versions import Dataset, DatasetVersion, newest_version, open_dataset, version_file
from flawgate.imaging.decode import Window

_UNUSABLE_SPLITS_NOTE = (
    "Not every split has defects now, so training cannot run. "
    "Import images of new parts, or import everything into a new workspace."
)


@dataclass(frozen=True)
class Change:
    """New files wait outside the dataset's directory, where DVC does not look, until `commit`."""

    directory: Path
    before: Dataset
    staging: Path

    def stage(self, sample: Sample, content: bytes) -> None:
        if sample.id in self.before.entries:
            stored = self.directory / sample.file
            if stored.exists() and stored.stat().st_size == len(content):
                return
        path = f"{self.staging}/{sample.file}"  # This runs for every image, and Path objects are slow.
        try:
            with open(path, "xb") as file:  # noqa: PTH123
                file.write(content)
        except FileNotFoundError:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            self.stage(sample, content)
        except FileExistsError:
            pass  # The same image under a second name.

    def staged_bytes(self, sample: Sample) -> bytes:
        return (self.staging / sample.file).read_bytes()

    def commit(
        self,
        samples: Iterable[Sample],
        description: str,
        *,
        classes: tuple[str, ...],
        window: Window | None,
        notes: Sequence[str] = (),
        open_splits: OpenSplits | None = None,
    ) -> tuple[Dataset, tuple[str, ...]]:
        """Stores `samples` over the entries of the same ids, then regroups and splits all entries.

        Returns the dataset, which is `before` if nothing differs, and the notes from splitting.
        Raises DatasetError if an import would leave the splits unusable, or its parts are ambiguous.
        """
        before = self.before
        given = {sample.id: sample for sample in samples}
        for sample in given.values():
            if sample.id in before.entries:
                self._move_in(sample.file)  # Staged only if its file was missing or cut short.
        has_same_metadata = (classes, window) == (before.classes, before.window)
        if not given and has_same_metadata:
            return before, ()
        assignment = assign_splits(list((before.entries | given).values()), open_splits)
        changed = tuple(sample for sample in assignment.samples if before.entries.get(sample.id) != sample)
        if not changed and has_same_metadata:
            return before, ()
        if open_splits is None:  # A pull has no option that could correct its grouping.
            check_import(before.entries, assignment)
        split_notes = assignment.notes
        if any(sample.withheld for sample in changed) and find_splits_without_defects(assignment.samples):
            split_notes += (_UNUSABLE_SPLITS_NOTE,)
        version = DatasetVersion(
            description=description,
            classes=classes,
            window=window,
            samples=changed,
            notes=(*notes, *split_notes),
        )
        self._publish(version)
        entries = before.entries | {sample.id: sample for sample in version.samples}
        after = Dataset(self.directory, before.version + 1, classes, window, entries, version.notes)
        return after, split_notes

    def _publish(self, version: DatasetVersion) -> None:
        directory, number = self.directory, self.before.version + 1
        # This copy lists what to take back if the images are not all moved in.
        version.save(version_file(self.staging, number))
        new = {sample.file for sample in version.samples if sample.id not in self.before.entries}
        if not directory.exists() and not directory.is_symlink():
            _drop_all_but(self.staging, new)
            self.staging.rename(directory)
            return
        for file in new:
            self._move_in(file)
        version.save(version_file(directory, number))

    def _move_in(self, file: str) -> None:
        if (self.staging / file).exists():
            target = self.directory / file
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.staging / file, target)


@contextmanager
def begin_change(directory: Path) -> Iterator[Change]:
    """The caller sees to it that one change runs at a time."""
    discard_unfinished(directory)
    try:
        yield Change(directory, open_dataset(directory), _staging(directory))
    finally:
        discard_unfinished(directory)


def regroup_dataset(directory: Path) -> tuple[str, ...]:
    """Apply the current grouping to a stored dataset, and return the notes. No image changes split.

    Makes a new version only if a group changes. The caller must hold the workspace's lock.
    """
    with begin_change(directory) as change:
        before = change.before
        _, notes = change.commit(
            before.entries.values(), "Regroup", classes=before.classes, window=before.window
        )
    return notes


def discard_unfinished(directory: Path) -> None:
    """Takes back what a stopped or killed change left, even if it was moving its images in."""
    staging = _staging(directory)
    if number := newest_version(staging):
        entries = open_dataset(directory).entries
        for sample in DatasetVersion.load(version_file(staging, number)).samples:
            if sample.id not in entries:
                (directory / sample.file).unlink(missing_ok=True)
    if staging.exists():
        shutil.rmtree(staging)


def _staging(directory: Path) -> Path:
    """In the workspace's scratch directory, and so on the dataset's file system, where a move is a rename."""
    return directory.absolute().parent / ".flawgate" / f"incoming-{directory.name}"


def _drop_all_but(staging: Path, files: set[str]) -> None:
    for shard in list(staging.glob("images/*")):
        for path in list(shard.iterdir()):
            if f"images/{shard.name}/{path.name}" not in files:
                path.unlink()
