"""Commands that start, show and stop a shadow trial."""

import click

from flawgate.cli.output import emit, json_option


@click.group()
def shadow() -> None:
    """Compare a challenger with the champion on live frames."""


@shadow.command("start")
@click.argument("version")
@json_option
def start_shadow(version: str, as_json: bool) -> None:
    """Make VERSION the challenger. A running service picks it up within seconds."""
    from flawgate.steps.shadow import start_trial
    from flawgate.workspace.layout import WorkspaceLayout

    workspace = WorkspaceLayout.find_required()
    workspace.registry.verify_identity()
    settings = workspace.settings
    status = start_trial(workspace.registry, version, workspace.data, settings.shadow, settings.gate)
    emit(as_json, status, status.format_summary())


@shadow.command("status")
@json_option
def show_shadow_status(as_json: bool) -> None:
    """Show the evidence of the running trial, or the outcome of the last one."""
    from flawgate.steps.shadow import get_shadow_status
    from flawgate.workspace.layout import WorkspaceLayout

    status = get_shadow_status(WorkspaceLayout.find_required().registry)
    emit(as_json, status, status.format_summary())


@shadow.command("stop")
@json_option
def stop_shadow(as_json: bool) -> None:
    """End the running trial without a verdict."""
    from flawgate.steps.shadow import stop_trial
    from flawgate.workspace.layout import WorkspaceLayout

    status = stop_trial(WorkspaceLayout.find_required().registry)
    emit(as_json, status, status.format_summary())


COMMANDS: list[click.Command] = [shadow]
