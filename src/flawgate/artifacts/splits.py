"""The image lists of the training, validation and test splits."""

from flawgate.dataset.sample import Sample, Split
from flawgate.dataset.versions import Dataset
from flawgate.errors import WorkspaceError
from flawgate.records import Document, Record


class SplitCounts(Record):
    images: int
    groups: int
    good_parts: int
    boxes: dict[str, int]
    """Box count by class."""


class SplitLists(Document):
    data_digest: str
    """The digest of the labelled data. Later stages depend on it, so unlabelled images invalidate none."""
    train: tuple[str, ...]
    val: tuple[str, ...]
    test: tuple[str, ...]
    counts: dict[Split, SplitCounts]
    notes: tuple[str, ...]

    @property
    def can_train_detector(self) -> bool:
        """Whether each split has a defective image. Otherwise the version has an anomaly model alone."""
        return all(counts.images > counts.good_parts for counts in self.counts.values())

    def get_samples(self, name: Split, dataset: Dataset) -> list[Sample]:
        if self.data_digest != dataset.digest:
            raise WorkspaceError("The data has changed since it was split. Run `flawgate run`.")
        return [dataset.entries[id_] for id_ in getattr(self, name)]

    def format_summary(self) -> str:
        total = sum(counts.images for counts in self.counts.values())
        fractions = ", ".join(
            f"{counts.images:,} {name} ({counts.images / total:.0%})" for name, counts in self.counts.items()
        )
        return f"Split {total:,} images: {fractions}.\n{' '.join(self.notes)}".strip()
