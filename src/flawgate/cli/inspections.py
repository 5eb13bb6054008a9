"""Commands that query the inspection log."""

from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flawgate.cli.output import emit, json_option
from flawgate.errors import ImageError

if TYPE_CHECKING:
    from flawgate.monitoring.log.export import ExportFormat
    from flawgate.monitoring.log.store import InspectionLog

_DEFAULT_TABLE_ROWS = 100
_DISPOSITIONS = ("pass", "review", "fail", "invalid")
_TIME_HELP = "2027-01-06T14:00 (local time, unless it has an offset), or an age such as 15m, 8h or 7d."
_FILTER_OPTIONS = (
    click.option("--serial"),
    click.option("--station"),
    click.option("--lot"),
    click.option("--model", metavar="VERSION"),
    click.option("--class", "class_name", metavar="NAME"),
    click.option("--disposition", multiple=True, help="pass, review, fail or invalid. Repeatable."),
    click.option("--since", metavar="TIME", help=f"Inclusive. {_TIME_HELP}"),
    click.option("--until", metavar="TIME", help="Exclusive."),
)


def _add_filter_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_FILTER_OPTIONS):
        command = option(command)
    return command


@click.group()
def inspections() -> None:
    """Search, summarize and export what the service has inspected.

    These commands read the database in FLAWGATE_LOG_URL, or else the workspace's.
    """


@inspections.command("list")
@_add_filter_options
@click.option(
    "--limit", type=click.IntRange(1), help=f"The default is {_DEFAULT_TABLE_ROWS}, or all with --json."
)
@json_option
def list_inspections(limit: int | None, as_json: bool, **filters: Any) -> None:
    """List inspections, newest first."""
    import json

    rows = _open_log().iterate_inspections(newest_first=True, **filters)
    if as_json:
        # Streamed, because the log can be larger than memory.
        separator = "["
        for row in islice(rows, limit):
            click.echo(separator + json.dumps(row), nl=False)
            separator = ", "
        click.echo("[]" if separator == "[" else "]")
        return
    table = [
        (
            *(_format_time(row["timestamp"]), row["serial"], row["station"], row["model"]),
            *(_format_disposition(row), _format_findings(row), row["inspection_id"]),
        )
        for row in islice(rows, limit or _DEFAULT_TABLE_ROWS)
    ]
    headers = ("time", "serial", "station", "model", "disposition", "findings", "id")
    click.echo(_format_table(table, headers) if table else "No inspection matches.")
    if next(rows, None):
        click.echo(f"These are the newest {len(table)}. Raise --limit, or use `flawgate inspections export`.")


@inspections.command("show")
@click.argument("inspection_id", metavar="ID")
@click.option(
    "--image",
    "image_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save its image to this file.",
)
@json_option
def show_inspection(inspection_id: str, image_path: Path | None, as_json: bool) -> None:
    """Show one inspection: its disposition, the reasons and the model."""
    log = _open_log()
    row = log.get_inspection(inspection_id)
    if image_path:
        if (content := log.get_image(inspection_id)) is None:
            raise ImageError(f"The image of inspection {inspection_id} is not kept.")
        image_path.write_bytes(content)
    review = row["review"] or {}
    fields = [
        ("id", inspection_id),
        ("time", _format_time(row["timestamp"])),
        *((name, row[name]) for name in ("serial", "station", "lot", "file", "model")),
        ("disposition", _format_disposition(row)),
        ("reasons", ", ".join(row["reasons"])),
        ("error", row.get("error")),
        *(("detection", _format_detection(detection)) for detection in row["detections"]),
        *(("review band", _format_detection(detection)) for detection in row["review_detections"]),
        ("anomaly score", row["anomaly"] and f"{row['anomaly']['score']:.2f}"),
        ("reviewed at", review.get("decided_at") and _format_time(review["decided_at"])),
        ("reviewer", review.get("reviewer")),
        ("latency", f"{row['latency_ms']:.1f} ms"),
    ]
    emit(as_json, row, _format_table(field for field in fields if field[1]))


@inspections.command("summary")
@_add_filter_options
@json_option
def summarize_inspections(as_json: bool, **filters: Any) -> None:
    """Count inspections by disposition and by class."""
    summary = _open_log().summarize_inspections(**filters)
    total = summary["total"]
    counts = {"disposition": {name: summary[name] for name in _DISPOSITIONS}}
    counts |= {"class": summary["classes"], "reason": summary["reasons"], "station": summary["stations"]}
    sections = [f"{total} inspections."] + [
        _format_table(
            ((name, count, f"{count / total:.2%}") for name, count in values.items()),
            (title, "frames", "of all"),
        )
        for title, values in counts.items()
        if total and values
    ]
    if summary["lost"]:
        sections.append(
            f"{summary['lost']} more in this period were lost while the database was unavailable."
        )
    emit(as_json, summary, "\n\n".join(sections))


@inspections.command("export")
@_add_filter_options
@click.option(
    "--out",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The default is standard output.",
)
@click.option(
    "--format",
    "export_format",
    type=click.Choice(["csv", "jsonl"]),
    help="The default is csv, unless --out ends in .jsonl.",
)
def export_inspections(
    output_path: Path | None, export_format: "ExportFormat | None", **filters: Any
) -> None:
    """Write the inspections as CSV or JSON Lines, oldest first."""
    if output_path:
        _open_log().export_inspections(output_path, export_format, **filters)
    else:
        for chunk in _open_log().stream_export(export_format or "csv", **filters):
            click.echo(chunk, nl=False)


def _open_log() -> "InspectionLog":
    from flawgate.api import open_inspection_log

    return click.get_current_context().with_resource(open_inspection_log())


def _format_table(rows: Iterable[Iterable[Any]], headers: tuple[str, ...] = ()) -> str:
    """Control characters are escaped, because a terminal would execute them."""
    from tabulate import tabulate

    cells = [
        [
            "".join(c if c.isprintable() else repr(c)[1:-1] for c in str("" if cell is None else cell))
            for cell in row
        ]
        for row in rows
    ]
    return tabulate(cells, headers, tablefmt="simple" if headers else "plain", disable_numparse=True)


def _format_time(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone().isoformat(" ", "seconds")


def _format_disposition(row: dict[str, Any]) -> str:
    decision = (row["review"] or {}).get("decision")
    return f"{row['disposition']} (reviewed: {decision})" if decision else row["disposition"]


def _format_findings(row: dict[str, Any]) -> str:
    labels = [detection["label"] for detection in row["detections"]]
    return ", ".join(
        dict.fromkeys([*labels, *(reason for reason in row["reasons"] if reason != "detection")])
    )


def _format_detection(detection: dict[str, Any]) -> str:
    x1, y1, x2, y2 = detection["box_xyxy"]
    size = f"{x2 - x1:.0f} × {y2 - y1:.0f} px"
    if "width_mm" in detection:
        size = f"{detection['width_mm']:g} × {detection['height_mm']:g} mm"
    return f"{detection['label']} {detection['confidence']:.2f}, {size} at ({x1:.0f}, {y1:.0f}) px"


COMMANDS: list[click.Command] = [inspections]
