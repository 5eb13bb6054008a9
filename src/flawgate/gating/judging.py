"""Compares the winner with its reference versions on the test split, and makes the decision."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from flawgate.artifacts.candidates import EvaluatedCandidate
from flawgate.artifacts.decision import Decision
from flawgate.artifacts.digests import select_identity_fields
from flawgate.artifacts.judgement import Judgement
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset
from flawgate.errors import ModelError
from flawgate.evaluation.attempts import compute_attempt
from flawgate.evaluation.checks import Check
from flawgate.evaluation.comparison import Comparison, ModelPredictions, compare
from flawgate.evaluation.limits import LimitChecker
from flawgate.evaluation.part_rates import RateName
from flawgate.evaluation.scoring import Score, score
from flawgate.evaluation.truth import Truth
from flawgate.gating.evidence import GatedModel, build_test_ground_truth, select_unseen_samples
from flawgate.gating.selection import References
from flawgate.records import compute_digest
from flawgate.registry.registry import Registry
from flawgate.settings.gate import GateSettings
from flawgate.settings.thresholds import ThresholdSettings
from flawgate.wording import count


class Evidence(NamedTuple):
    """Each model's results on the test images that none of the models has seen."""

    samples: Sequence[Sample]
    excluded_count: int
    ground_truth: Truth
    winner: ModelPredictions
    champion: ModelPredictions | None
    best_so_far: ModelPredictions | None
    other_precisions: Mapping[str, ModelPredictions]
    """The winner's results in the precisions that a CPU does not serve by default."""
    load_errors: Mapping[str, str]
    """The error of each such precision that could not be run."""
    calibration_notes: tuple[str, ...]

    def score_model(self, model: ModelPredictions | None) -> Score | None:
        if model is None or not self.samples:
            return None
        return score(self.ground_truth, model.predictions, model.thresholds, model.dispositions)


def collect_evidence(
    winner: GatedModel,
    references: References,
    dataset: Dataset,
    test_samples: Sequence[Sample],
    settings: GateSettings,
    cache_directory: Path,
) -> Evidence:
    reference_models = (references.champion, references.best_so_far)
    samples = select_unseen_samples(test_samples, dataset, [winner, *filter(None, reference_models)])
    predictions = winner.predict_samples(dataset, samples, cache_directory)
    if settings.max_latency_ms is not None and not references.serving_as:
        predictions = replace(predictions, latency_ms=winner.measure_latency_ms(dataset, samples))
    champion, best_so_far = (
        model.predict_samples(dataset, samples, cache_directory) if model else None
        for model in reference_models
    )
    other_precisions, load_errors = {}, {}
    for model in [] if references.serving_as else winner.list_other_precisions():
        try:
            other_precisions[str(model.precision)] = model.predict_samples(dataset, samples, cache_directory)
        except ModelError as error:
            load_errors[str(model.precision)] = str(error)
    calibration = winner.card.calibrations.get(winner.precision)
    return Evidence(
        samples,
        len(test_samples) - len(samples),
        build_test_ground_truth(samples, dataset, winner.rules),
        predictions,
        champion,
        best_so_far,
        other_precisions,
        load_errors,
        calibration.notes if calibration else (),
    )


def make_decision(
    ranked_candidates: tuple[EvaluatedCandidate, ...],
    winner_digest: str,
    references: References,
    evidence: Evidence,
    settings: GateSettings,
    registry: Registry,
) -> Decision:
    winner, ground_truth, champion = ranked_candidates[0], evidence.ground_truth, references.champion
    assert winner.validation is not None
    plant_limits = _select_plant_limits(winner.thresholds)
    key = compute_digest(
        winner_digest,
        compute_digest(ground_truth.boxes, ground_truth.groups),
        references.pointer.champion,
        references.pointer.best_so_far,
        select_identity_fields(settings),
        *([plant_limits] if plant_limits else []),
    )
    if references.serving_as:
        comparison = _find_promoting_comparison(registry, references.serving_as, key)
        withheld = registry.list_judgements(references.serving_as)[-1].withheld_precisions
    else:
        judge_model = partial(
            compare,
            ground_truth,
            champion=evidence.champion,
            best_so_far=evidence.best_so_far,
            plant_limits=plant_limits,
            attempt=_count_attempts(registry, champion.name, winner_digest, ground_truth) if champion else 1,
        )
        comparison = judge_model(evidence.winner, settings=settings)
        # Latency is measured for the CPU's precision only.
        untimed_settings = settings.model_copy(update={"max_latency_ms": None})
        withheld = dict(evidence.load_errors) | {
            precision: regressions
            for precision, model in evidence.other_precisions.items()
            if (
                regressions := _describe_regressions(
                    judge_model(model, settings=untimed_settings), comparison
                )
            )
        }
        if reason := registry.get_superseded_reason(winner_digest, winner.recipe):
            comparison, key = _block_promotion(comparison, reason), compute_digest(key, reason)
        notes = _list_notes(evidence, champion, withheld)
        comparison = comparison.model_copy(update={"reasons": (*comparison.reasons, *notes)})
    is_winner_serving = references.serving_as or comparison.verdict == "promote"
    serving = evidence.winner if is_winner_serving else evidence.champion
    warnings = (
        LimitChecker(settings, plant_limits).describe_missed_limits(ground_truth, serving) if serving else ()
    )
    comparison = comparison.model_copy(update={"champion_warnings": warnings})
    champion_dispositions = (evidence.champion and evidence.champion.dispositions) or {}
    return Decision(
        candidates=ranked_candidates,
        model_digest=winner_digest,
        judgement=Judgement(
            key=key,
            champion=champion.name if champion else None,
            comparison=comparison,
            test=evidence.score_model(evidence.winner),
            validation=winner.validation,
            withheld_precisions=withheld,
        ),
        champion_test=evidence.score_model(evidence.champion),
        champion_refused=list(champion_dispositions.values()).count("invalid"),
        left_out=evidence.excluded_count,
        generation=references.generation,
        serving_as=references.serving_as,
        calibration_notes=evidence.calibration_notes,
    )


def _select_plant_limits(settings: ThresholdSettings) -> dict[RateName, float]:
    names: tuple[RateName, ...] = ("escape_rate", "false_reject_rate", "review_rate")
    return {name: limit for name in names if (limit := getattr(settings, f"max_{name}")) is not None}


def _count_attempts(registry: Registry, champion: str, winner_digest: str, ground_truth: Truth) -> float:
    """Count the comparisons with `champion`. Reruns of one model on one test split count once."""
    records = sorted(
        (record.recorded_at, model.digest, comparison.images, comparison.groups)
        for model in registry.list_versions()
        if int(model.version) > int(champion)
        for record in registry.list_gate_records(model.version)
        if (record.judgement.champion, record.judgement.source) == (champion, "test")
        and (comparison := record.judgement.comparison).checks
    )
    attempts = list(dict.fromkeys(record[1:] for record in records))
    part_count = len(set(ground_truth.groups.values()))
    if (current := (winner_digest, len(ground_truth.boxes), part_count)) in attempts:
        attempts = attempts[: attempts.index(current)]
    return compute_attempt((earlier_part_count for _, _, earlier_part_count in attempts), part_count)


def _describe_regressions(comparison: Comparison, primary: Comparison) -> str:
    """Describe the measured losses that block one precision and not the primary one. "" if there are none.

    The primary precision carries the burden of proof, so a wide interval alone withholds no other.
    """

    def is_measured_loss(check: Check) -> bool:
        is_loss = check.is_regression or check.metric == "escape_rate"
        return check.outcome == "fail" or (check.outcome == "unsure" and bool(is_loss))

    shared = {(check.title, check.against) for check in primary.checks if is_measured_loss(check)}
    return " ".join(
        f"{check.title} is {check.candidate:.1%} against {check.reference:.1%} "
        f"({check.against.replace('_', ' ')})."
        for check in comparison.checks
        if is_measured_loss(check)
        and (check.title, check.against) not in shared
        and check.candidate is not None
    )


def _list_notes(evidence: Evidence, champion: GatedModel | None, withheld: Mapping[str, str]) -> list[str]:
    notes = [f"It is not served in {precision}: {reason}" for precision, reason in withheld.items()]
    if champion and evidence.champion:
        renames = evidence.champion.renamed_classes.items()
        notes += [f"Version {champion.name}'s class {old} is compared as {new}." for old, new in renames]
    if tolerated_count := len(evidence.ground_truth.tolerated_images):
        images = count(tolerated_count, "test image")
        notes.append(f"Counted as good, since the rules allow their labelled defects: {images}.")
    return notes


def _find_promoting_comparison(registry: Registry, version: str, key: str) -> Comparison:
    """Return the comparison that promoted `version`, if it was made on this evidence or in shadow."""
    for judgement in registry.list_judgements(version):
        if judgement.comparison.verdict == "promote" and (
            judgement.key == key or judgement.source == "shadow"
        ):
            return judgement.comparison
    return Comparison(verdict="hold", reasons=(f"This model is the champion already, as version {version}.",))


def _block_promotion(comparison: Comparison, superseded_reason: str) -> Comparison:
    reasons = (f"{superseded_reason} Only `flawgate models promote` can bring it back.",)
    if comparison.verdict == "reject":
        return comparison.model_copy(update={"reasons": comparison.reasons + reasons})
    return comparison.model_copy(
        update={
            "verdict": "hold",
            "reasons": reasons,
            "more_images_needed": None,
            "more_parts_needed": None,
            "sets_new_best": False,
        }
    )
