"""What the relabelling commands did."""

from collections import Counter

from flawgate.dataset.findings import Finding, by_reason
from flawgate.dataset.sample import Split
from flawgate.labelling.tasks import PickedAs
from flawgate.records import Record
from flawgate.wording import count, printable, some_of


class SentImage(Record):
    id: str
    source_name: str
    picked_as: PickedAs
    reason: str


class PushResult(Record):
    project: str
    url: str | None
    champion: str | None
    sent: tuple[SentImage, ...]
    waiting: int
    """Tasks that now wait for a person, those just sent included."""
    pool: int
    """Unlabelled images that have not been sent."""
    notes: tuple[str, ...]

    def summary(self) -> str:
        kinds = Counter(image.picked_as for image in self.sent)
        detail = ", ".join(f"{number:,} {kind}" for kind, number in sorted(kinds.items()))
        sent = f"Sent {count(len(self.sent), 'image')} ({detail})." if self.sent else "Sent nothing."
        state = (
            f"Waiting in {_where(self.project, self.url)}: {self.waiting:,}. Left in the pool: {self.pool:,}."
        )
        return "\n".join([sent, *self.notes, state])


class PullResult(Record):
    """Images are given by their source names."""

    version: int
    changed: bool
    """Whether `version` is a new one."""
    labelled: tuple[str, ...]
    """For the first time."""
    corrected: tuple[str, ...]
    confirmed: tuple[str, ...]
    splits: dict[Split, int]
    """Where the newly labelled images went."""
    new_classes: tuple[str, ...]
    shadow_labels: int
    """The number of labels that the running shadow trial has gained."""
    waiting: int
    skipped: int
    repaired: tuple[Finding, ...]
    set_aside: tuple[Finding, ...]
    notes: tuple[str, ...]

    def summary(self) -> str:
        lines = []
        if self.labelled:
            splits = ", ".join(f"{number:,} to {split}" for split, number in self.splits.items())
            lines.append(f"Labelled ({len(self.labelled):,}): {splits}")
        named = {"Corrected": self.corrected, "Confirmed": self.confirmed, "New classes": self.new_classes}
        lines += [f"{title} ({len(names):,}): {some_of(names)}" for title, names in named.items() if names]
        for title, findings in {"Repaired": self.repaired, "Set aside": self.set_aside}.items():
            if findings:
                lines += [f"{title}:", *by_reason(findings)]
        if self.shadow_labels:
            lines.append(f"The shadow trial has {count(self.shadow_labels, 'new label')}.")
        state = "Dataset version" if self.changed else "Nothing changed. The dataset stays at version"
        left = f"Still waiting: {self.waiting:,}. Skipped: {self.skipped:,}."
        return "\n".join([*lines, *self.notes, left, f"{state} {self.version}."])


class RelabelStatus(Record):
    project: str
    url: str | None
    """None before the first push."""
    waiting: int
    to_pull: int
    """Finished or edited since the last pull, or set aside by it."""
    pulled: int
    skipped: int
    imported: int
    """With the next four, the pool."""
    captured_uncertain: int
    captured_random: int
    captured_invalid: int
    captured_reviewed: int

    def summary(self) -> str:
        return (
            f"Project: {_where(self.project, self.url)}\n"
            f"Tasks: {self.waiting:,} waiting, {self.to_pull:,} to pull, {self.pulled:,} pulled, "
            f"{self.skipped:,} skipped\n"
            f"Pool: {self.imported:,} imported, {self.captured_uncertain:,} captured as uncertain, "
            f"{self.captured_random:,} captured at random, {self.captured_invalid:,} invalid, "
            f"{self.captured_reviewed:,} reviewed"
        )


def _where(title: str, url: str | None) -> str:
    return f"{printable(title)} ({url or 'not made yet'})"
