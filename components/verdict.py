"""The steps that read the champion, and so are never cached."""

from typing import List  # noqa: UP035  (kfp recognizes only this type as a list of artifacts)

from kfp.dsl import HTML, Artifact, Dataset, Input, Markdown, Metrics, Model, Output

from flawgate.components.decorator import component


@component
def gate(
    run: str,
    data: str,
    validation: Input[Artifact],
    splits: Input[Dataset],
    evaluated: Input[List[Model]],  # noqa: UP006
    decision: Output[Artifact],
    report: Output[HTML],
    summary: Output[Markdown],
    metrics: Output[Metrics],
) -> None:
    """Select the best candidate on the validation split, and compare it with the champion on test."""
    import shutil
    from pathlib import Path

    from flawgate.artifacts.decision import REPORT_FILE, SUMMARY_FILE
    from flawgate.components.gate_inputs import build_gate_inputs
    from flawgate.components.step_context import run_step, write_metrics
    from flawgate.report.terminal import format_decision, select_headline_metrics
    from flawgate.steps.gate import run_gate

    with run_step("gate") as temporary_directory:
        inputs = build_gate_inputs(run, data, validation, splits, evaluated, temporary_directory)
        result = run_gate(inputs, Path(decision.path))
        shutil.copyfile(Path(decision.path, REPORT_FILE), report.path)
        shutil.copyfile(Path(decision.path, SUMMARY_FILE), summary.path)
        print(format_decision(result))
    decision.metadata.update(winner=result.winner.name, verdict=result.judgement.comparison.verdict)
    write_metrics(metrics, select_headline_metrics(result.judgement.test))


@component
def publish(
    run: str,
    data: str,
    validation: Input[Artifact],
    splits: Input[Dataset],
    evaluated: Input[List[Model]],  # noqa: UP006
    decision: Input[Artifact],
    publication: Output[Artifact],
    report: Output[HTML],
) -> None:
    """Register the winner, and make it the champion only if the verdict is `promote`."""
    import shutil
    from pathlib import Path

    from flawgate.artifacts.decision import REPORT_FILE
    from flawgate.components.completion import Completion, record_completion
    from flawgate.components.gate_inputs import build_gate_inputs
    from flawgate.components.plan import RunPlan
    from flawgate.components.runs import record_finished_run
    from flawgate.components.step_context import run_step
    from flawgate.report.terminal import format_publication
    from flawgate.steps.publish_and_shadow import publish_and_shadow

    with run_step("publish") as temporary_directory:
        inputs = build_gate_inputs(run, data, validation, splits, evaluated, temporary_directory)
        plan = RunPlan.model_validate_json(run)
        # A copy, since the gate runs again if the champion has changed.
        gate_directory = Path(shutil.copytree(decision.path, temporary_directory / "gate"))
        result = publish_and_shadow(inputs, plan.shadow, gate_directory, plan.commit)
        result.save(Path(publication.path))
        shutil.copyfile(gate_directory / REPORT_FILE, report.path)
        record_finished_run(inputs.registry.store, plan.key, plan.commit, result)
        record_completion(inputs.registry.store, plan.id, Completion.from_publication(result))
        print(format_publication(result, Path(report.path)))
