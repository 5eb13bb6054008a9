"""The report of the `validate` step."""

from flawgate.dataset.validation.checks import Finding, Severity
from flawgate.records import Document
from flawgate.wording import count


class ValidationReport(Document):
    images: int
    boxes: int
    findings: tuple[Finding, ...]
    """Errors first."""

    def filter_by_severity(self, severity: Severity) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == severity]

    def format_summary(self) -> str:
        errors, warnings = self.filter_by_severity("error"), self.filter_by_severity("warning")
        heading = (
            f"Checked {count(self.images, 'image')} and {count(self.boxes, 'box')}: "
            f"{count(len(errors), 'error')}, {count(len(warnings), 'warning')}."
        )
        return heading + "".join(f"\n  {finding.severity}: {finding.message}" for finding in self.findings)
