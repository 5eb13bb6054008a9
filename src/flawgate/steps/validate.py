"""The validate step: checks the dataset against the limits in the settings."""

from pathlib import Path

from flawgate.artifacts.validation import ValidationReport
from flawgate.data_statistics import DataStatistics
from flawgate.dataset.validation.checks import Finding, rules_from
from flawgate.dataset.validation.tables import tabulate
from flawgate.dataset.versions import open_dataset
from flawgate.errors import DatasetError
from flawgate.records import ReadablePath
from flawgate.settings.validation import Limits, ValidationSettings
from flawgate.steps.split import require_splittable
from flawgate.wording import some_of


def validate_dataset(
    data: ReadablePath, baseline: DataStatistics | None, settings: ValidationSettings, output_path: Path
) -> ValidationReport:
    """Save the report at `output_path`, then raise DatasetError if it holds an error.

    `baseline` describes the champion's training data, where there is a champion.
    """
    dataset = open_dataset(data)
    require_splittable(dataset)
    # Great Expectations takes seconds to load.
    from flawgate.dataset.validation.suite import run_suite

    tables = tabulate(dataset, baseline)
    findings = run_suite(tables, rules_from(settings))
    report = ValidationReport(
        images=len(tables["images"]), boxes=len(tables["boxes"]), findings=_drop_duplicate_findings(findings)
    )
    report.save(output_path)
    if errors := report.filter_by_severity("error"):
        problems = "".join(f"\n  {_format_error(error)}" for error in errors)
        raise DatasetError(f"The data failed validation:{problems}\nEvery file is listed in {output_path}.")
    return report


def _drop_duplicate_findings(findings: list[Finding]) -> tuple[Finding, ...]:
    """Drop each warning that the same check has also reported as an error."""
    first: dict[tuple[str, tuple[str, ...]], Finding] = {}
    for finding in findings:
        first.setdefault((finding.check, finding.files), finding)
    return tuple(first.values())


def _format_error(error: Finding) -> str:
    text = error.message
    if error.files and error.files[0] not in text:
        text += f" See {some_of(error.files)}."
    if error.check in Limits.model_fields:
        text += f" (validation.stop.{error.check})"
    return text
