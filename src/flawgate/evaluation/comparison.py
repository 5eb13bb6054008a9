"""The gate's rule: whether a candidate may replace the champion."""

import math
from collections.abc import Mapping
from typing import Literal

from tabulate import tabulate

from flawgate.evaluation.checks import Check, Finding, check_latency
from flawgate.evaluation.metrics import ModelPredictions
from flawgate.evaluation.part_rates import RateName
from flawgate.evaluation.trial import MIN_PARTS, Trial
from flawgate.evaluation.truth import Truth
from flawgate.records import Record
from flawgate.settings.gate import GateSettings

__all__ = ["Comparison", "ModelPredictions", "Verdict", "compare"]

Verdict = Literal["promote", "hold", "reject"]

_ESCAPES_NOT_MEASURED = (
    "The escape rate is not measured: no test part is defective, so nothing shows that this model stops a "
    "defective part. It was judged on good parts only."
)


class Comparison(Record):
    verdict: Verdict
    reasons: tuple[str, ...]
    """The decisive reasons first, then what the test split could not show."""
    checks: tuple[Check, ...] = ()
    images: int = 0
    groups: int = 0
    more_images_needed: int | None = None
    """The number of images that `more_parts_needed` parts would have."""
    sets_new_best: bool = False
    """Whether the promoted candidate becomes the `best_so_far` of later comparisons."""
    more_parts_needed: int | None = None
    """Set on a hold that more test parts would settle."""
    attempt: float = 1
    """The effective number of comparisons with this champion on these test parts, this one included."""
    better_parts: int | None = None
    """The number of defective test parts on which the candidate's boxes are better than the champion's."""
    worse_parts: int | None = None
    champion_warnings: tuple[str, ...] = ()
    """The plant's limits that are missed by the model that is the champion after this verdict."""

    def summary(self) -> str:
        text = "\n".join([f"Verdict: {self.verdict}", *(f"- {reason}" for reason in self.reasons)])
        if not self.checks:
            return text
        headers = ("Check", "Candidate", "Against", "", "Difference", "Interval", "Margin", "Outcome")
        return f"{text}\n\n{tabulate(map(_format_row, self.checks), headers, disable_numparse=True)}"


def compare(
    truth: Truth,
    candidate: ModelPredictions,
    champion: ModelPredictions | None,
    settings: GateSettings,
    *,
    best_so_far: ModelPredictions | None = None,
    plant_limits: Mapping[RateName, float] | None = None,
    attempt: float = 1,
) -> Comparison:
    """Judge the candidate on test images that none of the models was trained on.

    Args:
        truth: The labels of the test images.
        candidate: The model to judge.
        champion: The model in service. Without one, the limits for a first model apply.
        settings: The margins and limits.
        best_so_far: The best earlier champion, if that is not `champion`. The margins also count from it,
            so that small losses cannot accumulate.
        plant_limits: The plant's upper limit on each rate that has one.
        attempt: The effective number of comparisons with `champion` on these parts, this one included.
    """
    if champion and champion.has_detector and not candidate.has_detector:
        reason = "The champion has a detector, and the candidate has none."
        return Comparison(verdict="reject", reasons=(reason,), images=len(truth.boxes))
    has_defects = any(map(truth.is_defective, truth.boxes))
    if not has_defects and candidate.has_detector:
        reason = "No test image shows a defect, so nothing can be measured. Import more defective parts."
        return Comparison(verdict="hold", reasons=(reason,), images=len(truth.boxes))
    if not truth.boxes:
        return Comparison(verdict="hold", reasons=("There is no test image. Import more parts.",))
    trial = Trial(truth, candidate, settings, plant_limits or {}, attempt)
    findings = trial.run_checks(champion, best_so_far)
    if settings.max_latency_ms is not None:
        findings.append(check_latency(candidate.latency_ms, settings.max_latency_ms))

    verdict, reasons, growth_factor = _decide_verdict(trial, findings)
    image_count, part_count = len(truth.boxes), trial.bootstrap.groups
    more_parts = _round_up(part_count * (growth_factor - 1)) if growth_factor else None
    if more_parts:
        reasons.append(
            f"About {more_parts:,} more test parts would settle it. More images of the same parts would not."
        )
    reasons += trial.notes + (_list_caveats(findings) if verdict == "promote" else [])
    if not has_defects:
        reasons.insert(0 if verdict == "promote" else len(reasons), _ESCAPES_NOT_MEASURED)
    record_holder = "champion" if best_so_far is None else "best_so_far"
    # A gain in mAP50 at the cost of another metric must not become the reference for later losses.
    has_loss = any(finding.has_loss for finding in findings if finding.check.against == record_holder)
    part_test = trial.part_tests.get("champion")
    return Comparison(
        verdict=verdict,
        reasons=tuple(dict.fromkeys(reasons)),
        checks=tuple(finding.check for finding in findings),
        images=image_count,
        groups=part_count,
        more_images_needed=more_parts and _round_up(more_parts * image_count / part_count),
        sets_new_best=verdict == "promote" and (record_holder in trial.outranked or not has_loss),
        more_parts_needed=more_parts,
        attempt=attempt,
        better_parts=part_test and part_test.better_count,
        worse_parts=part_test and part_test.worse_count,
    )


def _decide_verdict(trial: Trial, findings: list[Finding]) -> tuple[Verdict, list[str], float | None]:
    """Return the verdict, its reasons, and for a hold the factor by which the test split must grow."""
    if failed := [finding.sentence for finding in findings if finding.check.outcome == "fail"]:
        return "reject", failed, None
    unsure = [finding for finding in findings if finding.check.outcome == "unsure"]
    reasons = [finding.sentence for finding in unsure]
    growth_factors = [finding.growth_factor for finding in unsure if finding.growth_factor]
    if trial.part_count < MIN_PARTS:
        kind = "defective test parts" if trial.candidate.has_detector else "test parts"
        needed = f"A promotion needs at least {MIN_PARTS} separate {kind} to compare on"
        reasons.insert(0, f"{needed}, and there are {trial.part_count}.")
        growth_factors.append(MIN_PARTS / max(trial.part_count, 1))
    if reasons:
        return "hold", reasons, max(growth_factors, default=None)
    measured = [finding for finding in findings if finding.check.outcome not in ("not_measured", "waived")]
    decisive = [
        each for each in measured if each.check.is_against_limit or each.check.metric in ("map50", "f1")
    ]
    if trial.is_judged_by_dispositions:
        decisive = [each for each in measured if each.check.lower_is_better and not each.check.class_name]
    # `_list_caveats` names the tolerated checks together.
    sentences = [
        each.measurement
        if each.check.outcome == "tolerated" and not each.check.is_against_limit
        else each.sentence
        for each in decisive
    ]
    return "promote", trial.decisive_notes + sentences, None


def _list_caveats(findings: list[Finding]) -> list[str]:
    """Return what a promotion does not vouch for."""
    caveats = [each.sentence for each in findings if each.check.outcome in ("waived", "not_measured")]
    checks = [finding.check for finding in findings if not finding.check.is_against_limit]
    if titles := dict.fromkeys(check.title for check in checks if check.outcome == "tolerated"):
        caveats.append(
            f"There are too few test parts to rule out a loss beyond the margin in: {', '.join(titles)}."
        )
    return caveats


def _round_up(estimate: float) -> int:
    """Round up to two significant digits, and to at least 1."""
    whole = max(math.ceil(estimate), 1)
    step = 10 ** max(len(str(whole)) - 2, 0)
    return math.ceil(whole / step) * step


def _format_row(check: Check) -> tuple[str, ...]:
    def format_number(value: float | None, sign: str = "") -> str:
        return "" if value is None else f"{value:{sign}.{1 if check.metric == 'latency_ms' else 3}f}"

    return (
        check.title,
        format_number(check.candidate),
        check.against.replace("_", " "),
        format_number(check.reference),
        format_number(check.difference, "+"),
        " to ".join(format_number(bound, "+") for bound in check.interval or ()),
        format_number(check.margin),
        check.outcome.replace("_", " "),
    )
