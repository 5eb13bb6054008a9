"""Commands that read the registry and move the champion pointer."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flawgate.cli.output import emit, json_option

if TYPE_CHECKING:
    from flawgate.registry.pointer import Pointer
    from flawgate.registry.registry import Registry

_output_file_option = click.option(
    "--out",
    "output_path",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.",
)


@click.group()
def models() -> None:
    """List, compare, promote and roll back model versions."""


@models.command("list")
@json_option
def list_versions(as_json: bool) -> None:
    """List every version, including rejected ones."""
    from flawgate.api import Workspace
    from flawgate.report.registry_views import format_versions

    rows = Workspace().list_models()
    emit(as_json, rows, format_versions(rows))


@models.command("show")
@click.argument("version", required=False)
@json_option
def show_version(version: str | None, as_json: bool) -> None:
    """Show a version's scores, verdict and lineage. The default is the champion."""
    from flawgate.report.registry_views import describe_version, format_version

    registry = _open_workspace_registry()
    pointer = registry.read_pointer()
    model = registry.get_version(version or registry.get_champion())
    judgements = registry.list_judgements(model.version)
    emit(as_json, describe_version(model, judgements, pointer), format_version(model, judgements, pointer))


@models.command("report")
@click.argument("version", required=False)
@_output_file_option
@json_option
def download_report(version: str | None, output_path: Path, as_json: bool) -> None:
    """Save the gate's latest report on a version. The default is the champion."""
    from flawgate.errors import ModelError
    from flawgate.records import write_atomically

    registry = _open_workspace_registry()
    version = version or registry.get_champion()
    numbers = [record.number for record in registry.list_gate_records(version) if record.has_report]
    if not (report := numbers and registry.read_report(version, numbers[-1])):
        raise ModelError(f"Version {version} has no stored report. Release 0.1.0 did not keep them.")
    write_atomically(output_path, report)
    emit(
        as_json,
        {"version": version, "out": str(output_path)},
        f"Saved the report on version {version} as {output_path}.",
    )


@models.command("compare")
@click.argument("first")
@click.argument("second")
@click.option(
    "--out",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The HTML page to write. The default is build/compare/FIRST-SECOND.html.",
)
@json_option
def compare_versions(first: str, second: str, output_path: Path | None, as_json: bool) -> None:
    """Score two versions on the current test split, with charts and the parts on which they differ."""
    from flawgate.report.registry_views import format_version_comparison
    from flawgate.steps.compare import compare_workspace_versions
    from flawgate.workspace.layout import WorkspaceLayout

    comparison = compare_workspace_versions(WorkspaceLayout.find_required(), first, second, output_path)
    emit(as_json, comparison, format_version_comparison(comparison))


@models.command("history")
@json_option
def show_history(as_json: bool) -> None:
    """List every promotion and rollback."""
    from flawgate.report.registry_views import format_history

    pointer = _open_workspace_registry().read_pointer()
    emit(as_json, pointer.history, format_history(pointer))


@models.command("promote")
@click.argument("version")
@click.option("--reason", required=True, help="The reason to record in the history.")
@json_option
def promote_version(version: str, reason: str, as_json: bool) -> None:
    """Make a version the champion, regardless of the gate's verdict."""
    from flawgate.api import Workspace

    before = _open_workspace_registry().read_pointer()
    after = Workspace().promote_model(version, reason)
    state = "already" if before.champion == version else "now"
    emit(as_json, _summarize_pointer(after), f"Version {version} is the champion {state}.")


@models.command("rollback")
@click.option("--to", metavar="VERSION", help="An earlier champion. The default is the previous one.")
@click.option("--reason", default="no reason given", help="The reason to record in the history.")
@json_option
def roll_back_champion(to: str | None, reason: str, as_json: bool) -> None:
    """Restore an earlier champion. The gate will not undo this."""
    from flawgate.api import Workspace

    pointer = Workspace().roll_back_model(reason, to=to)
    move = pointer.history[-1]
    emit(
        as_json,
        _summarize_pointer(pointer),
        f"Rolled back from version {move.previous} to version {move.champion}.",
    )


@models.command("bento")
@click.argument("version", required=False)
@_output_file_option
@json_option
def download_bento(version: str | None, output_path: Path, as_json: bool) -> None:
    """Save a version's Bento archive. The default is the champion."""
    registry = _open_workspace_registry()
    version = version or registry.get_champion()
    registry.download_bento(version, output_path)
    emit(
        as_json,
        {"version": version, "out": str(output_path)},
        f"Saved the Bento of version {version} as {output_path}.",
    )


@models.command("download")
@click.argument("version", required=False)
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A new directory.",
)
@json_option
def download_model(version: str | None, output_directory: Path, as_json: bool) -> None:
    """Save a version's ONNX file, weights and card. The default is the champion."""
    registry = _open_workspace_registry()
    version = version or registry.get_champion()
    registry.download_model(version, output_directory)
    emit(
        as_json,
        {"version": version, "out": str(output_directory)},
        f"Saved the files of version {version} in {output_directory}.",
    )


def _open_workspace_registry() -> "Registry":
    from flawgate.workspace.layout import WorkspaceLayout

    return WorkspaceLayout.find_required().registry


def _summarize_pointer(pointer: "Pointer") -> dict[str, Any]:
    return {
        "champion": pointer.champion,
        "best_so_far": pointer.best_so_far,
        "generation": pointer.generation,
    }


COMMANDS: list[click.Command] = [models]
