"""One command for each step of the pipeline. dvc.yaml calls these."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from flawgate.cli.output import emit, json_option
from flawgate.errors import FlawgateError

if TYPE_CHECKING:
    from flawgate.workspace.layout import WorkspaceLayout


@contextmanager
def _enter_stage(name: str) -> Iterator["WorkspaceLayout"]:
    """Yield the workspace. In a pipeline run, which may be unattended, send a failure to the webhook."""
    from flawgate.workspace.layout import WorkspaceLayout

    workspace = WorkspaceLayout.find_required()
    try:
        yield workspace
    except Exception as error:
        if "DVC_STAGE" in os.environ and not workspace.is_experiment:
            from flawgate.report.webhook import notify_failure

            notify_failure(name, error)
        raise


@click.command()
@click.option("--for-stages", is_flag=True, help="Write what each DVC stage depends on, and print nothing.")
@json_option
def settings(for_stages: bool, as_json: bool) -> None:
    """Check params.yaml, and print every setting with the defaults filled in."""
    with _enter_stage("settings") as workspace:
        if for_stages:
            from flawgate.stages import write_stage_settings

            write_stage_settings(workspace)
        else:
            import yaml

            values = workspace.settings.model_dump(mode="json")
            emit(as_json, values, yaml.safe_dump(values, sort_keys=False, allow_unicode=True).rstrip())


@click.command()
@json_option
def baseline(as_json: bool) -> None:
    """Pin the champion's data statistics, for `validate` to compare with."""
    from flawgate import stages

    with _enter_stage("baseline") as workspace:
        pinned = stages.run_baseline_stage(workspace)
    if pinned.version or as_json:
        emit(as_json, pinned, f"The data is compared with that of version {pinned.version}.")


@click.command()
@json_option
def validate(as_json: bool) -> None:
    """Check the annotations and images. An error stops the run."""
    from flawgate import stages

    with _enter_stage("validate") as workspace:
        report = stages.run_validate_stage(workspace)
    emit(as_json, report, report.format_summary())


@click.command()
@json_option
def split(as_json: bool) -> None:
    """List the training, validation and test images."""
    from flawgate import stages

    with _enter_stage("split") as workspace:
        lists = stages.run_split_stage(workspace)
    emit(as_json, lists, lists.format_summary())


def _select_candidates(workspace: "WorkspaceLayout", names: tuple[str, ...]) -> list[str]:
    known = workspace.settings.candidates
    if unknown := [name for name in names if name not in known]:
        raise FlawgateError(f"params.yaml has no candidate {unknown[0]}. It has {', '.join(known)}.")
    return list(names or known)


def _build_candidate_command(step: str, purpose: str) -> click.Command:
    @click.command(step, help=f"{purpose} The default is every candidate.")
    @click.argument("candidates", nargs=-1)
    @json_option
    def command(candidates: tuple[str, ...], as_json: bool) -> None:
        from flawgate import stages
        from flawgate.report.terminal import format_candidate

        with _enter_stage(step) as workspace:
            records = [
                getattr(stages, f"run_{step}_stage")(workspace, name)
                for name in _select_candidates(workspace, candidates)
            ]
        emit(as_json, records, "\n".join(map(format_candidate, records)))

    return command


@click.command()
@click.argument("candidates", nargs=-1)
@json_option
def illustrate(candidates: tuple[str, ...], as_json: bool) -> None:
    """Draw heat maps for the report. The default is every candidate."""
    from flawgate import stages
    from flawgate.wording import count

    with _enter_stage("illustrate") as workspace:
        map_counts = {
            name: len(stages.run_illustrate_stage(workspace, name).maps)
            for name in _select_candidates(workspace, candidates)
        }
    emit(
        as_json,
        map_counts,
        "\n".join(f"Drew {count(maps, 'heat map')} for {name}." for name, maps in map_counts.items()),
    )


@click.command()
@json_option
def gate(as_json: bool) -> None:
    """Judge the best candidate against the champion, and write the report."""
    from flawgate import stages
    from flawgate.report.terminal import format_decision

    with _enter_stage("gate") as workspace:
        decision = stages.run_gate_stage(workspace)
    if "DVC_STAGE" not in os.environ:  # in a run, `publish` sums up next
        emit(
            as_json,
            decision.to_summary(),
            f"{format_decision(decision)}\n\n{decision.judgement.comparison.summary()}",
        )


@click.command()
@json_option
def publish(as_json: bool) -> None:
    """Register the winner with its Bento, and promote it if the gate said so."""
    from flawgate import stages
    from flawgate.artifacts.decision import REPORT_FILE
    from flawgate.report.terminal import format_publication

    with _enter_stage("publish") as workspace:
        publication = stages.run_publish_stage(workspace)
    emit(
        as_json,
        publication.to_summary(),
        format_publication(publication, workspace.build / "gate" / REPORT_FILE),
    )


COMMANDS: list[click.Command] = [
    settings,
    baseline,
    validate,
    split,
    _build_candidate_command("train", "Train candidates."),
    _build_candidate_command("export", "Export trained candidates to ONNX."),
    _build_candidate_command("evaluate", "Choose thresholds and score candidates on validation."),
    illustrate,
    gate,
    publish,
]
