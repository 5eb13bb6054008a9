"""The steps that run for each candidate. A candidate's own failure is a result, which they propagate."""

from kfp.dsl import Dataset, Input, Metrics, Model, Output

from flawgate.components.decorator import component


@component
def train(data: str, candidate: str, splits: Input[Dataset], trained: Output[Model]) -> None:
    """Train one candidate."""
    from pathlib import Path

    from flawgate.components.plan import CandidatePlan, DataPlan
    from flawgate.components.runs import download_weights
    from flawgate.components.step_context import run_step
    from flawgate.report.terminal import format_candidate
    from flawgate.steps.train import train_candidate
    from flawgate.storage.store import open_store

    with run_step("train") as temporary_directory:
        plan = CandidatePlan.model_validate_json(candidate)
        data_directory = DataPlan.model_validate_json(data).open_directory()
        store = open_store(plan.store, temporary_directory)
        weights_path = (
            download_weights(store, plan.start_weights, temporary_directory) if plan.start_weights else None
        )
        result = train_candidate(
            plan.name, plan.settings, data_directory, Path(splits.path), weights_path, Path(trained.path)
        )
        print(format_candidate(result))
    trained.metadata.update(candidate=result.name, architecture=result.settings.title)


@component
def export(trained: Input[Model], exported: Output[Model]) -> None:
    """Export one candidate, and compare the export's output with that of PyTorch."""
    from pathlib import Path

    from flawgate.components.step_context import run_step
    from flawgate.report.terminal import format_candidate
    from flawgate.steps.export import export_candidate

    with run_step("export"):
        print(format_candidate(export_candidate(Path(trained.path), Path(exported.path))))
    exported.metadata.update(trained.metadata)


@component
def evaluate(
    data: str,
    thresholds: str,
    splits: Input[Dataset],
    exported: Input[Model],
    evaluated: Output[Model],
    metrics: Output[Metrics],
) -> None:
    """Select one candidate's thresholds, score it on the validation split, and render its heat maps."""
    from pathlib import Path

    from flawgate.components.plan import HEAT_MAPS_FILE, DataPlan
    from flawgate.components.step_context import run_step, write_metrics
    from flawgate.report.terminal import format_candidate, select_headline_metrics
    from flawgate.settings.inspection import InspectionSettings
    from flawgate.steps.evaluate import evaluate_candidate
    from flawgate.steps.illustrate import illustrate_candidate

    with run_step("evaluate") as temporary_directory:
        data_directory = DataPlan.model_validate_json(data).open_directory(temporary_directory)
        splits_path, output_directory = Path(splits.path), Path(evaluated.path)
        settings = InspectionSettings.model_validate_json(thresholds)
        result = evaluate_candidate(
            Path(exported.path), data_directory, splits_path, settings, output_directory
        )
        illustrate_candidate(output_directory, data_directory, splits_path, output_directory / HEAT_MAPS_FILE)
        print(format_candidate(result))
    evaluated.metadata.update(candidate=result.name, architecture=result.settings.title)
    write_metrics(metrics, select_headline_metrics(result.validation))
