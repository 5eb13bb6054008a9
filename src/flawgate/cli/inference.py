"""Commands that run a registered model."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flawgate.cli.output import emit, json_option
from flawgate.errors import ImageError
from flawgate.serving.command import device_option, serve

if TYPE_CHECKING:
    from flawgate.api import Device

_model_option = click.option("--model", metavar="VERSION", help="The default is the champion.")


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
@_model_option
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the images with drawn boxes go. The default is build/predictions.",
)
@device_option
@json_option
def predict(
    paths: tuple[Path, ...],
    model: str | None,
    output_directory: Path | None,
    device: "Device | None",
    as_json: bool,
) -> None:
    """Find defects in images, or in directories of them, and draw the boxes."""
    import cv2

    from flawgate.api import load_inspector
    from flawgate.steps.predict import list_image_files, predict_files
    from flawgate.workspace.layout import WorkspaceLayout

    output_directory = output_directory or WorkspaceLayout.find_required().build / "predictions"
    images = list_image_files(paths)
    cv2.setNumThreads(1)  # each core has an image of its own
    inspector = load_inspector(version=model, device=device)
    replies = list(predict_files(inspector, images, output_directory))
    summary = (
        f"Version {inspector.version} ran on the {inspector.detector.backend}, "
        f"and drew its boxes in {output_directory}."
    )
    emit(as_json, replies, "\n".join([*map(_format_reply, replies), summary]))
    if failed := [reply for reply in replies if "error" in reply]:
        first = failed[0]
        raise ImageError(
            f"{len(failed)} of {len(replies)} not inspected, first {first['image']}: {first['error']}"
        )


def _format_reply(reply: dict[str, Any]) -> str:
    if "error" in reply:
        return f"error {reply['image']}: {reply['error']}"
    findings = [_format_detections(reply["detections"] + reply["review_detections"])]
    if "anomaly" in reply["reasons"]:
        findings.append(f"anomaly {reply['anomaly']['score']:.2f}")
    prefix = "review: " if reply["disposition"] == "review" else ""
    return f"{reply['verdict']}  {reply['image']}  {prefix}{', '.join(filter(None, findings))}".rstrip()


def _format_detections(detections: list[dict[str, Any]]) -> str:
    return ", ".join(
        f"{box['label']} {box['confidence']:.2f}"
        + (f" ({box['width_mm']:g}×{box['height_mm']:g} mm)" if "width_mm" in box else "")
        for box in detections
    )


@click.command()
@click.argument("image", type=click.Path(path_type=Path))
@_model_option
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the heat maps go. The default is build/explanations.",
)
@json_option
def explain(image: Path, model: str | None, output_directory: Path | None, as_json: bool) -> None:
    """Draw heat maps of what led to the detections in an image."""
    from flawgate.workspace.layout import WorkspaceLayout

    if not image.is_file():
        raise ImageError(f"{image} is not a file. Name one image.")
    workspace = WorkspaceLayout.find_required()
    version = model or workspace.registry.get_champion()
    model_directory = workspace.fetch_model(version)
    from flawgate.explaining.files import explain_file

    reply = explain_file(
        model_directory, version, image, output_directory or workspace.build / "explanations"
    )
    findings = _format_detections(reply["detections"]) or "no defect to explain"
    lines = [f"Version {version} finds {findings} in {image}."]
    emit(as_json, reply, "\n".join([*lines, *reply["heat_maps"].values()]))


COMMANDS: list[click.Command] = [predict, explain, serve]
