"""Commands that send images to Label Studio, and bring their labels back."""

import click

from flawgate.cli.output import emit, json_option


@click.group()
def relabel() -> None:
    """Have the images that matter most labelled in Label Studio.

    Connects by LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY.
    """


@relabel.command()
@click.option(
    "--budget",
    type=click.IntRange(min=1),
    help="How many tasks are to wait for a person. The default is relabel.budget, which is 100.",
)
@json_option
def push(budget: int | None, as_json: bool) -> None:
    """Pick unlabelled images and suspect labels, and send them."""
    from flawgate.steps.push_batch import push_batch
    from flawgate.workspace.layout import WorkspaceLayout

    workspace = WorkspaceLayout.find_required()
    settings = workspace.settings.relabel.model_copy(update={"budget": budget} if budget else {})
    result = push_batch(workspace.data, settings, workspace.registry, workspace.state_directory / "models")
    emit(as_json, result, result.summary())


@relabel.command()
@json_option
def pull(as_json: bool) -> None:
    """Merge finished work into the dataset, as a new version."""
    from flawgate.steps.relabel import pull_labels
    from flawgate.workspace.layout import WorkspaceLayout
    from flawgate.workspace.tracking import track_data_change

    workspace = WorkspaceLayout.find_required()
    settings = workspace.settings
    with track_data_change(workspace):
        result = pull_labels(workspace.data, settings.relabel, settings.data, workspace.registry)
    emit(as_json, result, result.summary())


@relabel.command()
@json_option
def status(as_json: bool) -> None:
    """Count the tasks and the pool."""
    from flawgate.steps.relabel import get_relabel_status
    from flawgate.workspace.layout import WorkspaceLayout

    workspace = WorkspaceLayout.find_required()
    result = get_relabel_status(workspace.data, workspace.settings.relabel, workspace.registry)
    emit(as_json, result, result.summary())


COMMANDS: list[click.Command] = [relabel]
