"""The summaries that the steps print."""

from pathlib import Path
from typing import Any

from tabulate import tabulate

from flawgate.artifacts.candidates import EvaluatedCandidate, ExportedCandidate, TrainedCandidate
from flawgate.artifacts.decision import Decision, Publication
from flawgate.evaluation.scoring import Score
from flawgate.report.phrases import NOT_MEASURED, format_percent
from flawgate.wording import count


def format_candidate(candidate: TrainedCandidate) -> str:
    if candidate.failure:
        return f"Skipping {candidate.name}: {candidate.failure}"
    if isinstance(candidate, EvaluatedCandidate) and candidate.validation:
        return f"Evaluated {candidate.name} on validation: {_format_score(candidate.validation)}."
    if isinstance(candidate, ExportedCandidate) and candidate.parameters:
        return f"Exported {candidate.name}: {candidate.parameters / 1e6:.1f} million parameters."
    return f"Trained {candidate.name} on {candidate.network.framing} in {candidate.training_seconds:.0f} s."


def format_decision(decision: Decision) -> str:
    return f"Judged {decision.winner.name} on the test images: {decision.judgement.comparison.verdict}."


def format_publication(publication: Publication, report: Path) -> str:
    decision = publication.decision
    judgement, winner = decision.judgement, decision.winner.name
    rows = [
        (
            candidate.name,
            _format_score(candidate.validation) if candidate.validation else f"failed: {candidate.failure}",
        )
        for candidate in decision.candidates
    ]
    lines = ["", "Validation", _format_table(rows)]
    if judgement.test:
        tested = [(winner, judgement.test), (f"version {judgement.champion}", decision.champion_test)]
        lines += [
            f"Test, {judgement.test.images} images of {count(judgement.test.groups, 'part')}",
            _format_table([(name, _format_score(score)) for name, score in tested if score]),
        ]
    lines += [f"  {remark}" for remark in decision.remarks]
    if not decision.serving_as:
        lines += [
            f"Verdict: {judgement.comparison.verdict}",
            *(f"  {r}" for r in judgement.comparison.reasons),
        ]
    return "\n".join([*lines, f"Report: {report}", "", _describe_effect(publication)])


def _describe_effect(publication: Publication) -> str:
    version, champion, winner = publication.version, publication.champion, publication.decision.winner.name
    if version is None:
        return "This was an experiment, so nothing was published."
    if publication.decision.serving_as:
        return f"Nothing new to publish: {winner} is the champion already, as version {version}."
    if version == champion:
        return f"Version {version} ({winner}) is the new champion."
    champion_state = f"Version {champion} stays the champion." if champion else "There is no champion yet."
    state = "kept" if publication.is_new else "already registered"
    return f"{champion_state} {winner} is {state} as version {version}."


def _format_score(score: Score) -> str:
    metrics = {"mAP50": score.map50, "F1": score.f1}
    fields = [
        f"{name} {NOT_MEASURED if value is None else f'{value:.3f}'}" for name, value in metrics.items()
    ]
    fields += [
        f"escapes {format_percent(score.escape_rate)}",
        f"false rejects {format_percent(score.false_reject_rate)}",
    ]
    optional = {"reviews": score.review_rate, "refused": score.refusal_rate}
    return ", ".join(fields + [f"{name} {format_percent(rate)}" for name, rate in optional.items() if rate])


def _format_table(rows: list[tuple[str, str]]) -> str:
    return "\n".join(f"  {line}" for line in tabulate(rows, tablefmt="plain").splitlines())


def select_headline_metrics(score: Score | None) -> dict[str, Any]:
    """Return the main metrics, few enough for `dvc metrics show` to fit a terminal."""
    names = ("map50", "f1", "escape_rate", "false_reject_rate", "review_rate")
    return {name: round(value, 4) for name in names if (value := getattr(score, name, None)) is not None}
