"""Writes the files of the gate's report."""

from collections.abc import Sequence
from pathlib import Path

from flawgate.artifacts.decision import REPORT_FILE, SUMMARY_FILE, Decision
from flawgate.artifacts.splits import SplitLists
from flawgate.artifacts.validation import ValidationReport
from flawgate.dataset.versions import Dataset
from flawgate.evaluation.metrics import ModelPredictions
from flawgate.evaluation.scoring import select_headings
from flawgate.evaluation.truth import Truth
from flawgate.records import write_atomically
from flawgate.report.charts import build_forest_plots
from flawgate.report.operating_curve import build_operating_chart
from flawgate.report.phrases import describe_decision, format_verdict_label
from flawgate.report.pictures import Gallery, build_galleries
from flawgate.report.rendering import render_page
from flawgate.report.summary import format_summary
from flawgate.rules.curve import CurvePoint


def write_report(
    decision: Decision,
    dataset: Dataset,
    validation: ValidationReport,
    split_lists: SplitLists,
    ground_truth: Truth,
    candidate: ModelPredictions,
    champion: ModelPredictions | None,
    output_directory: Path,
    heat_maps: Sequence[Gallery] = (),
    curve: Sequence[CurvePoint] = (),
) -> None:
    """`ground_truth` has the test images that were compared, and `curve` the candidate's rates on them."""
    page = render_page(
        "report.html",
        decision=decision,
        dataset=dataset,
        validation=validation,
        lists=split_lists,
        verdict=format_verdict_label(decision),
        sentence=describe_decision(decision),
        forests=build_forest_plots(decision.judgement.comparison.checks),
        chart=build_operating_chart(
            curve, decision.champion_test, decision.winner.thresholds.max_escape_rate
        ),
        galleries=[*build_galleries(dataset, ground_truth, candidate, champion), *heat_maps],
        headings=select_headings([decision.judgement.test, decision.champion_test]),
    )
    write_atomically(output_directory / REPORT_FILE, page)
    write_atomically(output_directory / SUMMARY_FILE, format_summary(decision, validation).encode())
