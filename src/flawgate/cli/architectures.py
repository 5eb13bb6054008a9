"""The commands that compare architectures and their training settings."""

import click

from flawgate.cli.output import emit, json_option

_LISTED = (
    "flawnet",
    "yolov8n",
    "fp-yolov8",
    "mrp-yolo",
    "yolov8s",
    "yolov5n",
    "yolov10n",
    "yolo11n",
    "yolo26n",
)


@click.command()
@click.argument("names", nargs=-1)
@click.option("--classes", default=6, show_default=True, type=click.IntRange(1, 1000), help="Defect classes.")
@json_option
def architectures(names: tuple[str, ...], classes: int, as_json: bool) -> None:
    """List what can be trained, with sizes. Give NAMES to size other detectors."""
    from tabulate import tabulate

    from flawgate.settings.architectures import ARCHITECTURES, validate_architecture
    from flawgate.settings.candidate import CandidateSettings

    try:
        candidates = [
            CandidateSettings(architecture=validate_architecture(name)) for name in names or _LISTED
        ]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="NAMES") from error
    from flawgate.models.size import PUBLISHED_SIDE_PX, compute_size

    sizes = [compute_size(candidate, classes) for candidate in candidates]
    rows = [(size.name, size.parameters, size.fused_parameters, size.gflops) for size in sizes]
    headers = ("Architecture", "Parameters", "As served", f"GFLOPs at {PUBLISHED_SIDE_PX} px")
    text = tabulate(rows, headers, intfmt=",", floatfmt=".2f")
    if not names:
        others = ", ".join(name for name in ARCHITECTURES if name not in _LISTED)
        text += "\n\n" + click.wrap_text(f"Also: {others}.")
    emit(as_json, sizes, text)


@click.command()
@click.argument("candidate", required=False)
@click.option(
    "--learning-rate",
    "learning_rates",
    multiple=True,
    type=float,
    help="Repeat it for each value. The default is half, once and twice the candidate's.",
)
@click.option(
    "--batch-size",
    "batch_sizes",
    multiple=True,
    type=int,
    help="Repeat it for each value. The default is half, once and twice the candidate's.",
)
@json_option
def sweep(
    candidate: str | None, learning_rates: tuple[float, ...], batch_sizes: tuple[int, ...], as_json: bool
) -> None:
    """Train CANDIDATE at each learning rate and batch size, and draw the grid of validation mAP50.

    Each cell is a DVC experiment. CANDIDATE defaults to the first in params.yaml.
    """
    from flawgate.report.sweep_grid import draw_sweep_grid, format_sweep_table
    from flawgate.workspace.layout import WorkspaceLayout
    from flawgate.workspace.sweep import run_sweep

    workspace = WorkspaceLayout.find_required()
    name = next(iter(workspace.settings.candidates)) if candidate is None else candidate
    cells = run_sweep(workspace, name, learning_rates, batch_sizes)
    scores = {(cell.learning_rate, cell.batch_size): cell.map50 for cell in cells}
    chart_path = workspace.build / "sweeps" / f"{name}.png"
    draw_sweep_grid(name, scores, chart_path)
    document = {"candidate": name, "cells": cells, "chart": str(chart_path)}
    emit(as_json, document, f"{format_sweep_table(scores)}\n\nThe grid is drawn in {chart_path}.")


COMMANDS: list[click.Command] = [architectures, sweep]
