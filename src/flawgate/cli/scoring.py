"""Commands that score and compare any model's results."""

from pathlib import Path
from typing import Any

import click

from flawgate.cli.output import emit, json_option

FILE = click.Path(path_type=Path)


class Confidence(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        if not 0 <= number <= 1:  # NaN passes click's own range check
            self.fail(f"{value} is not in the range 0<=x<=1.", param, ctx)
        return number


CONFIDENCE = Confidence(0, 1)

threshold_option = click.option(
    "--threshold",
    type=CONFIDENCE,
    default=0.25,
    show_default=True,
    help="The confidence from which a box counts as served. It does not affect mAP.",
)


@click.command()
@click.argument("truth", type=FILE)
@click.argument("predictions", type=FILE)
@threshold_option
@json_option
def score(truth: Path, predictions: Path, threshold: float, as_json: bool) -> None:
    """Score a COCO results file against a COCO annotation file."""
    from flawgate.evaluation import scoring
    from flawgate.evaluation.coco_files import CocoTruth

    coco = CocoTruth.read(truth)
    thresholds = dict.fromkeys(coco.truth.classes, threshold)
    result = scoring.score(coco.truth, coco.read_results(predictions), thresholds)
    emit(as_json, result, result.summary())


@click.command()
@click.argument("truth", type=FILE)
@click.argument("champion", type=FILE)
@click.argument("candidate", type=FILE)
@threshold_option
@click.option("--candidate-threshold", type=CONFIDENCE, help="The candidate's own, if it differs.")
@json_option
def compare(
    truth: Path,
    champion: Path,
    candidate: Path,
    threshold: float,
    candidate_threshold: float | None,
    as_json: bool,
) -> None:
    """Apply the gate's rule to two COCO results files.

    Inside a workspace, its gate settings apply.
    """
    from flawgate.evaluation import comparison
    from flawgate.evaluation.coco_files import CocoTruth
    from flawgate.settings.gate import GateSettings
    from flawgate.workspace.layout import WorkspaceLayout

    workspace = WorkspaceLayout.find()
    settings = workspace.settings.gate if workspace else GateSettings()
    settings = settings.model_copy(update={"max_latency_ms": None})  # a results file says nothing of it

    coco = CocoTruth.read(truth)
    old, new = coco.read_results(champion), coco.read_results(candidate)
    # Nor does it list its model's classes. One that the candidate never reports counts as missed.
    old_classes = sorted({box.label for boxes in old.values() for box in boxes})
    new_classes = sorted({box.label for boxes in new.values() for box in boxes}.union(old_classes))
    new_threshold = threshold if candidate_threshold is None else candidate_threshold
    result = comparison.compare(
        coco.truth,
        candidate=comparison.ModelPredictions(new, dict.fromkeys(new_classes, new_threshold), new_classes),
        champion=comparison.ModelPredictions(old, dict.fromkeys(old_classes, threshold), old_classes),
        settings=settings,
    )
    emit(as_json, result, result.summary())


COMMANDS: list[click.Command] = [score, compare]
