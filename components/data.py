"""The steps before training."""

from typing import NamedTuple

from kfp.dsl import Artifact, Dataset, Metrics, Output

from flawgate.components.decorator import component


@component
def pull(run_id: str, git_url: str, revision: str, store_endpoint: str, force: bool) -> NamedTuple(  # type: ignore[valid-type]
    "Plan",
    [
        ("is_due", bool),
        ("run", str),
        ("data", str),
        ("baseline", str),
        ("limits", str),
        ("thresholds", str),
        ("candidates", list),
    ],
):
    """Resolve `revision` to a commit, and identify its data and settings by their content."""
    from flawgate.components.planning import plan_retrain
    from flawgate.components.step_context import run_step

    with run_step("pull") as temporary_directory:
        plan = plan_retrain(run_id, git_url, revision, store_endpoint, temporary_directory)
        print(plan.format_summary())
    records = plan.run, plan.data, plan.baseline, plan.settings.validation, plan.settings.inspection
    return (
        force or plan.has_changes,
        *(record.model_dump_json() for record in records),
        [candidate.model_dump_json() for candidate in plan.candidates],
    )


@component
def validate(
    data: str, baseline: str, limits: str, report: Output[Artifact], metrics: Output[Metrics]
) -> None:
    """Validate the annotations and images. An error stops the run."""
    from pathlib import Path

    from flawgate.artifacts.baseline import Baseline
    from flawgate.components.plan import DataPlan
    from flawgate.components.step_context import run_step, write_metrics
    from flawgate.settings.validation import ValidationSettings
    from flawgate.steps.validate import validate_dataset

    with run_step("validate"):
        result = validate_dataset(
            DataPlan.model_validate_json(data).open_directory(),
            Baseline.model_validate_json(baseline).statistics,
            ValidationSettings.model_validate_json(limits),
            Path(report.path),
        )
        print(result.format_summary())
    write_metrics(metrics, {"images": result.images, "boxes": result.boxes, "warnings": len(result.findings)})


@component
def split(data: str, splits: Output[Dataset]) -> None:
    """Assign the images to the training, validation and test splits."""
    from pathlib import Path

    from flawgate.components.plan import DataPlan
    from flawgate.components.step_context import run_step
    from flawgate.steps.split import split_dataset

    with run_step("split"):
        result = split_dataset(DataPlan.model_validate_json(data).open_directory(), Path(splits.path))
        print(result.format_summary())
    splits.metadata.update({name: counts.images for name, counts in result.counts.items()})
