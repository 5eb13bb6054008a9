"""Text and JSON output of the `models` commands."""

from datetime import datetime
from typing import Any

from tabulate import tabulate

from flawgate.artifacts.judgement import Judgement
from flawgate.artifacts.version_comparison import VersionComparison
from flawgate.evaluation.scoring import select_headings
from flawgate.registry.pointer import Pointer
from flawgate.registry.version import ModelVersion
from flawgate.wording import count, printable

_MAX_LISTED_IMAGES = 20


def summarize_version(model: ModelVersion, judgements: list[Judgement], pointer: Pointer) -> dict[str, Any]:
    return {
        "version": model.version,
        "champion": model.version == pointer.champion,
        "registered_at": model.model_dump(mode="json")["registered_at"],
        "candidate": model.lineage.candidate,
        "architecture": model.lineage.architecture,
        "data_version": model.lineage.data_version,
        "verdict": judgements[-1].comparison.verdict,
        "test": judgements[-1].test,
    }


def describe_version(model: ModelVersion, judgements: list[Judgement], pointer: Pointer) -> dict[str, Any]:
    return {
        **summarize_version(model, judgements, pointer),
        "reasons": judgements[-1].comparison.reasons,
        "validation": judgements[-1].validation,
        "lineage": model.lineage,
        "digest": model.digest,
        "files": model.files,
        "bento": model.bento,
        "judgements": judgements,
    }


def format_versions(summaries: list[dict[str, Any]]) -> str:
    if not summaries:
        return "No model is registered yet. Train one with `flawgate run`."
    headers = ("Version", "Registered", "Candidate", "Architecture", "Data", "mAP50", "F1", "Verdict")
    rows = [
        (
            f"{summary['version']} (champion)" if summary["champion"] else summary["version"],
            _format_local_time(datetime.fromisoformat(summary["registered_at"])),
            summary["candidate"],
            summary["architecture"],
            summary["data_version"],
            *(_format_metric(getattr(summary["test"], name, None)) for name in ("map50", "f1")),
            summary["verdict"],
        )
        for summary in summaries
    ]
    return tabulate(rows, headers, disable_numparse=True)


def format_version(model: ModelVersion, judgements: list[Judgement], pointer: Pointer) -> str:
    lineage, latest = model.lineage, judgements[-1]
    fields = {
        "Version": f"{model.version} (champion)" if model.version == pointer.champion else model.version,
        "Registered": _format_local_time(model.registered_at),
        "Candidate": lineage.candidate,
        "Architecture": lineage.architecture,
        "Data version": lineage.data_version,
        "Started from": lineage.parent and f"version {lineage.parent}",
        "Code": f"flawgate {lineage.code_version}",
        "Git commit": lineage.git_commit,
        "Judged against": f"version {latest.champion}" if latest.champion else "no champion",
    }
    rows = [(name, value) for name, value in fields.items() if value is not None]
    return "\n\n".join(
        [
            tabulate(rows, tablefmt="plain", disable_numparse=True),
            latest.comparison.summary(),
            f"Test: {latest.test.summary()}" if latest.test else "Test: nothing could be scored.",
        ]
    )


def format_version_comparison(comparison: VersionComparison) -> str:
    scores = [version.test for version in comparison.versions]
    headers = ["", *(f"Version {version.version}" for version in comparison.versions)]
    rows = [
        (title, *(_format_metric(getattr(score, name)) for score in scores))
        for name, title in select_headings(scores).items()
    ]
    rows += [
        (f"AP50 of {printable(name)}", *(_format_metric(score.classes[name].ap50) for score in scores))
        for name, class_score in scores[0].classes.items()
        if class_score.boxes
    ]
    parts = comparison.differing_parts
    blocks = [
        f"Test split: {count(scores[0].images, 'image')} of {count(scores[0].groups, 'part')}.",
        *map(printable, comparison.remarks),
        tabulate(rows, headers, disable_numparse=True),
        f"The dispositions differ on {count(len(parts), 'part')}.",
    ]
    image_rows = [
        (printable(image.file), "defective" if image.is_defective else "good", *image.dispositions)
        for part in parts
        for image in part.images
    ]
    if image_rows:
        blocks.append(
            tabulate(image_rows[:_MAX_LISTED_IMAGES], ["Image", "Label", *headers[1:]], disable_numparse=True)
        )
    if len(image_rows) > _MAX_LISTED_IMAGES:
        blocks.append(f"These are {_MAX_LISTED_IMAGES} of {len(image_rows):,} images. --json lists all.")
    return "\n\n".join([*blocks, f"Charts: {comparison.report}"])


def format_history(pointer: Pointer) -> str:
    if not pointer.history:
        return "No model has been promoted yet."
    rows = [
        (
            _format_local_time(move.at),
            move.action,
            "gate" if move.by_gate else "manual",
            move.previous or "-",
            move.champion,
            # A line break or an escape code in a reason must not forge a row of the history.
            printable(move.reason),
        )
        for move in pointer.history
    ]
    return tabulate(rows, ("When", "Action", "By", "From", "To", "Reason"), disable_numparse=True)


def _format_local_time(timestamp: datetime) -> str:
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M}"


def _format_metric(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
