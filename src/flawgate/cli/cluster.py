"""Commands that run the pipelines on Kubeflow."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from flawgate.cli.output import emit, json_option

if TYPE_CHECKING:
    from flawgate.workspace.layout import WorkspaceLayout

_pipeline_option = click.option(
    "--pipeline", type=click.Choice(["retrain", "relabel"]), default="retrain", show_default=True
)
_host_option = click.option(
    "--host", metavar="URL", help="Kubeflow Pipelines' URL, in place of cluster.host."
)
_revision_option = click.option(
    "--revision", help="A branch, tag or full commit id. The default is the current branch's upstream."
)


@click.group()
def cluster() -> None:
    """Compile, submit and schedule the Kubeflow pipelines."""


@cluster.command("compile")
@click.argument("output_directory", metavar="OUT", type=click.Path(file_okay=False, path_type=Path))
@json_option
def compile_pipelines(output_directory: Path, as_json: bool) -> None:
    """Write retrain.yaml and relabel.yaml into the directory OUT.

    They use the workspace's `cluster` settings, or the defaults outside a workspace.
    """
    from flawgate.pipelines.catalogue import PIPELINES, compile_pipeline
    from flawgate.settings.cluster import ClusterSettings
    from flawgate.workspace.layout import WorkspaceLayout

    workspace = WorkspaceLayout.find()
    settings = workspace.settings.cluster if workspace else ClusterSettings()
    files = {name: str(compile_pipeline(name, settings, output_directory)) for name in PIPELINES}
    emit(as_json, files, "\n".join(f"Wrote {file}." for file in files.values()))


@cluster.command("submit")
@_pipeline_option
@_revision_option
@click.option("--force", is_flag=True, help="Retrain even if data and settings are those of the last run.")
@click.option("--local", is_flag=True, help="Run on kfp's local runner, and wait for completion.")
@_host_option
@json_option
def submit_run(
    pipeline: str, revision: str | None, force: bool, local: bool, host: str | None, as_json: bool
) -> None:
    """Start one run, from what has been pushed to git and the bucket."""
    if force and pipeline != "retrain":
        raise click.UsageError("--force is for the retrain pipeline.")
    if local and host:
        raise click.UsageError("--local and --host are mutually exclusive.")
    from flawgate.cluster.source import build_cluster_arguments, build_local_arguments
    from flawgate.workspace.layout import WorkspaceLayout

    workspace = WorkspaceLayout.find_required()
    arguments = (build_local_arguments if local else build_cluster_arguments)(workspace, revision)
    if force:
        arguments["force"] = True
    _warn_about_unpushed_files(workspace, revision)
    if local:
        _submit_local_run(workspace, pipeline, arguments, as_json)
        return
    from flawgate.cluster.kubeflow import open_experiment

    with open_experiment(workspace.settings, host) as experiment:
        run = experiment.submit_run(pipeline, arguments)
    emit(as_json, run, f"Started a {pipeline} run of {arguments['revision']}: {run.url}")


@cluster.command("schedule")
@click.argument("cron")
@_pipeline_option
@click.option("--branch", help="The branch to follow. The default is the current one.")
@_host_option
@json_option
def set_schedule(cron: str, pipeline: str, branch: str | None, host: str | None, as_json: bool) -> None:
    """Create or update the recurring run. CRON has five fields: '0 2 * * 1' is Mondays at 02:00."""
    from flawgate.cluster.cron import convert_cron
    from flawgate.cluster.source import build_cluster_arguments
    from flawgate.workspace.layout import WorkspaceLayout

    expression, workspace = convert_cron(cron), WorkspaceLayout.find_required()
    arguments = build_cluster_arguments(workspace, branch)
    _warn_about_unpushed_files(workspace, branch)
    from flawgate.cluster.kubeflow import open_experiment

    with open_experiment(workspace.settings, host) as experiment:
        schedule = experiment.set_schedule(pipeline, arguments, expression)
    emit(
        as_json,
        schedule,
        f"The {pipeline} schedule is {schedule.change}: '{cron}' by the cluster's clock, "
        f"following {arguments['revision']}.",
    )


@cluster.command("unschedule")
@_pipeline_option
@_host_option
@json_option
def delete_schedule(pipeline: str, host: str | None, as_json: bool) -> None:
    """Delete the recurring run."""
    from flawgate.cluster.kubeflow import open_experiment
    from flawgate.workspace.layout import WorkspaceLayout

    with open_experiment(WorkspaceLayout.find_required().settings, host) as experiment:
        deleted = experiment.delete_schedule(pipeline)
    text = f"Deleted the {pipeline} schedule." if deleted else f"There is no {pipeline} schedule."
    emit(as_json, {"deleted": deleted}, text)


def _warn_about_unpushed_files(workspace: "WorkspaceLayout", revision: str | None) -> None:
    from flawgate.cluster.source import find_unpushed_files

    if not revision and (files := find_unpushed_files(workspace)):
        click.echo(f"Warning: runs ignore the unpushed changes to {', '.join(files)}.", err=True)


def _submit_local_run(
    workspace: "WorkspaceLayout", pipeline: str, arguments: dict[str, object], as_json: bool
) -> None:
    from flawgate.artifacts.decision import REPORT_FILE, Publication
    from flawgate.cluster.local import run_local_pipeline

    run_directory = run_local_pipeline(pipeline, arguments, workspace.state_directory / "kubeflow")
    publication_path = next(run_directory.glob("*/publish/publication"), None)
    for report in run_directory.glob("*/publish/report"):
        (run_directory / REPORT_FILE).write_bytes(report.read_bytes())  # a browser needs the suffix
    stopped_early = pipeline == "retrain" and publication_path is None
    result = {"state": "unchanged" if stopped_early else "finished", "folder": str(run_directory)}
    emit(
        as_json,
        result | (Publication.load(publication_path).to_summary() if publication_path else {}),
        f"The run's files are in {run_directory}.",
    )


COMMANDS: list[click.Command] = [cluster]
