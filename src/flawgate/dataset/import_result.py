"""What an import did."""

from flawgate.dataset.findings import Finding, by_reason
from flawgate.records import Record
from flawgate.wording import count


class ImportResult(Record):
    """The dataset version after an import, with counts and the files that need attention."""

    version: int
    changed: bool
    """Whether `version` is a new one."""
    formats: tuple[str, ...]
    added: int
    """Images that the dataset did not have, or had removed."""
    relabelled: int
    unchanged: int
    defective: int
    """With `good` and `unlabelled`: the source's distinct images, as the dataset now has them."""
    good: int
    unlabelled: int
    classes: tuple[str, ...]
    repaired: tuple[Finding, ...]
    conflicts: tuple[Finding, ...]
    set_aside: tuple[Finding, ...]
    unused: tuple[Finding, ...]
    ignored: int
    """Hidden and system files."""
    notes: tuple[str, ...]

    def summary(self) -> str:
        state = "Dataset version" if self.changed else "Nothing changed. The dataset stays at version"
        lines = [
            f"Read {count(self.defective + self.good + self.unlabelled, 'image')} "
            f"({', '.join(self.formats) or 'no labels'}): "
            f"{self.defective:,} defective, {self.good:,} good, {self.unlabelled:,} unlabelled.",
            f"Classes: {', '.join(self.classes) or 'none yet'}",
        ]
        sections = {
            "Repaired": self.repaired,
            "Conflicting labels": self.conflicts,
            "Set aside": self.set_aside,
            "Not used": self.unused,
        }
        for title, findings in sections.items():
            if findings:
                lines += [f"{title} ({len({found.name for found in findings}):,}):", *by_reason(findings)]
        if self.ignored:
            lines.append(f"Ignored {count(self.ignored, 'hidden or system file')}.")
        lines += self.notes
        counts = f": {self.added:,} added, {self.relabelled:,} relabelled, {self.unchanged:,} already there"
        lines.append(f"{state} {self.version}{counts if self.changed else ''}.")
        return "\n".join(lines)
