"""Selects and runs the checks of one candidate on one test split."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from flawgate.evaluation.attempts import compute_attempt_alpha
from flawgate.evaluation.bootstrap import Bootstrap, mean_of
from flawgate.evaluation.checks import REFERENCE_TITLES, Against, Check, Finding, PairedMetric
from flawgate.evaluation.limits import LimitChecker
from flawgate.evaluation.metrics import Metrics, ModelPredictions, count_true_boxes
from flawgate.evaluation.part_rates import RateName
from flawgate.evaluation.sign_flip import SignFlipResult, run_sign_flip_test
from flawgate.evaluation.truth import Truth
from flawgate.settings.gate import GateSettings
from flawgate.wording import count

MIN_PARTS = 5
"""Fewer parts support no promotion, and no class's inclusion in the gate's mAP50."""
# The part test shows superiority, which is more than the non-inferiority that `alpha` is set for. With this
# factor, three gains and no loss (p = 1/16) suffice at the default confidence.
_PART_TEST_ALPHA_FACTOR = 4 / 3


class Trial:
    """One candidate on one test split. All models share the same bootstrap resamples.

    Attributes:
        part_count: The number of parts behind the decisive metric that has the fewest.
        part_tests: The paired test of the boxes on defective parts, by reference model.
        outranked: The reference models that miss a limit which the candidate meets.
        is_judged_by_dispositions: Whether the verdict does not rest on the detector's metrics.
        decisive_notes: Sentences that lead the reasons of a promotion.
        notes: Sentences that follow the reasons of any verdict.
    """

    def __init__(
        self,
        truth: Truth,
        candidate: ModelPredictions,
        settings: GateSettings,
        plant_limits: Mapping[RateName, float],
        attempt: float,
    ) -> None:
        self.truth, self.candidate, self.settings = truth, candidate, settings
        self.limits = LimitChecker(settings, plant_limits)
        self.attempt, self.alpha = attempt, compute_attempt_alpha(settings.confidence, attempt)
        self._part_test_alpha = _PART_TEST_ALPHA_FACTOR * self.alpha
        self.bootstrap = Bootstrap(truth, settings.resamples)
        self._metrics_by_id: dict[int, Metrics] = {}
        self.metrics = self._measure_model(candidate)
        self.part_count = len(truth.boxes)
        self.part_tests: dict[Against, SignFlipResult] = {}
        self.outranked: set[Against] = set()
        self.is_judged_by_dispositions = not candidate.has_detector
        self.decisive_notes: list[str] = []
        self.notes: list[str] = []

    def run_checks(
        self, champion: ModelPredictions | None, best_so_far: ModelPredictions | None
    ) -> list[Finding]:
        if champion is None:
            return self.limits.check_plant_limits(self.metrics, None) + self._check_first_model_limits()
        if self.candidate.has_detector and self.candidate.has_same_detector(champion):
            self.is_judged_by_dispositions = True
            self.decisive_notes.append("The detector is the champion's, so the dispositions decide.")
        champion_metrics = self._measure_model(champion)
        findings = self._compare_models(champion, "champion") + self._check_changed_classes(champion)
        if best_so_far is not None:
            findings += self._compare_models(best_so_far, "best_so_far")
        # Where a comparison is missing or waived, the limits for a first model bound the loss.
        if self.outranked or not self._count_class_groups(self._list_shared_classes(champion)):
            exempt = set(self.limits.plant_limits)
            if self._has_fewer_escapes(champion_metrics):
                exempt.add("escape_rate")
            findings = [
                f for f in self._check_first_model_limits() if f.check.metric not in exempt
            ] + findings
        elif (
            any(f.check.outcome == "waived" for f in findings)
            and "review_rate" not in self.limits.plant_limits
        ):
            findings += [f for f in self._check_first_model_limits() if f.check.metric == "review_rate"]
        return self.limits.check_plant_limits(self.metrics, champion_metrics) + findings

    def _measure_model(self, model: ModelPredictions) -> Metrics:
        if id(model) not in self._metrics_by_id:
            self._metrics_by_id[id(model)] = model.compute_metrics(self.truth, self.bootstrap)
        return self._metrics_by_id[id(model)]

    def _count_class_groups(self, classes: Sequence[str]) -> int:
        return self.bootstrap.count_groups(count_true_boxes(self.metrics.matches, classes))

    def _list_shared_classes(self, reference: ModelPredictions) -> list[str]:
        return [
            name
            for name in self.truth.classes
            if name in self.candidate.classes and name in reference.classes
        ]

    def _check_first_model_limits(self) -> list[Finding]:
        if self.candidate.has_detector:
            # Images, not groups: these limits are coarse, and a plant with few parts needs a first model.
            self.part_count = min(self.part_count, int(self.metrics.matches.is_defective.sum()))
        return self.limits.check_first_model(self.metrics, has_detector=self.candidate.has_detector)

    def _find_restored_limit(self, reference: ModelPredictions, against: Against) -> str | None:
        """Describe a limit that `reference` misses and the candidate meets, unless that may be chance."""
        theirs = self._measure_model(reference)
        for name, sentence in self.limits.find_restored_limits(
            self.metrics, theirs, REFERENCE_TITLES[against]
        ).items():
            losses = self._pair_rates(name, theirs, against).part_losses
            assert losses is not None
            if (
                self.candidate.has_same_detector(reference)
                or run_sign_flip_test(-losses).p_value <= self._part_test_alpha
            ):
                return sentence
        return None

    def _compare_models(self, reference: ModelPredictions, against: Against) -> list[Finding]:
        ours, theirs, settings = self.metrics, self._measure_model(reference), self.settings
        shared_classes, headlines = self._list_shared_classes(reference), []
        if shared_group_count := self._count_class_groups(shared_classes):
            self.part_count = min(self.part_count, shared_group_count)
            averaged = self._select_averaged_classes(shared_classes)
            our_map50, their_map50 = (mean_of([m.ap50[name] for name in averaged]) for m in (ours, theirs))
            headlines = [PairedMetric("map50", our_map50, their_map50, against, settings.map50_margin)]
            # With one detector, a change in F1 only reflects the rules, which the dispositions judge.
            if not self.is_judged_by_dispositions:
                our_f1, their_f1 = ours.f1(shared_classes), theirs.f1(shared_classes)
                headlines.append(PairedMetric("f1", our_f1, their_f1, against, settings.f1_margin))
            gains = ours.compute_part_f1(shared_classes) - theirs.compute_part_f1(shared_classes)
            self.part_tests[against] = run_sign_flip_test(gains)
        guards = self._pair_guarded_rates(theirs, shared_classes, against) + [
            PairedMetric("ap50", ours.ap50[name], theirs.ap50[name], against, settings.class_margin, name)
            for name in shared_classes
        ]
        guard_count = sum(guard.candidate is not None for guard in guards) or 1
        if self.is_judged_by_dispositions:
            headlines, guards = [], headlines + guards
        findings = [pair.check_non_inferiority(self.alpha) for pair in headlines]
        has_interval_proof = bool(findings) and all(finding.check.outcome == "pass" for finding in findings)
        if findings and not has_interval_proof:
            findings = self._apply_part_test(findings, against)
        findings += [pair.check_regression(1 - settings.confidence, guard_count) for pair in guards]

        if restored_limit := self._find_restored_limit(reference, against):
            self.outranked.add(against)
            self.decisive_notes.insert(0, restored_limit)
            findings = [_waive_check(f, "The plant's limit takes precedence.") for f in findings]
        elif self._has_fewer_escapes(theirs):
            traded = ("stop_rate",) if reference.has_detector else ("stop_rate", "false_reject_rate")
            conclusion = "Fewer defective parts escape in return."
            findings = [_waive_check(f, conclusion) if f.check.metric in traded else f for f in findings]
        return (
            findings
            if has_interval_proof and not restored_limit
            else list(map(_block_more_escapes, findings))
        )

    def _apply_part_test(self, headlines: list[Finding], against: Against) -> list[Finding]:
        """Pass measured gains in mAP50 and F1, if the candidate is significantly better part by part."""
        test = self.part_tests[against]
        counts = f"better on {count(test.better_count, 'defective part')} and worse on {test.worse_count}"
        sentence = f"Against {REFERENCE_TITLES[against]}, its boxes are {counts} (p = {test.p_value:.2g})."
        has_gains = all(finding.check.loss < 0 for finding in headlines)
        if has_gains and test.p_value <= self._part_test_alpha:
            self.decisive_notes.append(sentence)
            return [
                each
                if each.check.outcome == "pass"
                else each.override_outcome("pass", "", p_value=test.p_value)
                for each in headlines
            ]
        if test.better_count or test.worse_count:
            self.notes.insert(0, sentence)
        if self.attempt > 1:
            self.notes.append(
                f"Earlier candidates were compared on these test parts, so this counts as attempt "
                f"{self.attempt:.3g}, and the significance level is {self.alpha:.2g}."
            )
        if not has_gains or test.p_value >= 0.5:
            return headlines
        growth_factor = float(ndtri(self._part_test_alpha) / ndtri(test.p_value)) ** 2
        return [
            each._replace(growth_factor=min(growth_factor, each.growth_factor or np.inf))
            for each in headlines
        ]

    def _has_fewer_escapes(self, reference: Metrics) -> bool:
        pair = self._pair_rates("escape_rate", reference, "champion")
        return bool(pair.candidate and pair.reference and pair.candidate.value < pair.reference.value)

    def _pair_rates(
        self,
        name: RateName,
        reference: Metrics,
        against: Against,
        class_title: str | None = None,
        image_mask: NDArray | bool = True,
    ) -> PairedMetric:
        ours, theirs, settings = self.metrics.rates, reference.rates, self.settings
        if name != "refusal_rate":
            image_mask = image_mask & ours.is_inspected & theirs.is_inspected
        margins = {"escape_rate": settings.escape_margin, "stop_rate": settings.review_margin}
        return PairedMetric(
            name,
            ours.estimate_rate(name, image_mask),
            theirs.estimate_rate(name, image_mask),
            against,
            margins.get(name, settings.false_reject_margin),
            class_title,
            ours.compute_part_rates(name, image_mask) - theirs.compute_part_rates(name, image_mask),
        )

    def _pair_guarded_rates(
        self, reference: Metrics, shared_classes: list[str], against: Against
    ) -> list[PairedMetric]:
        """Each class that a model lacks has its own escape guard, so a gain on it cannot offset a loss."""
        matches, rates = self.metrics.matches, self.metrics.rates
        others = [
            name
            for name in matches.classes
            if name not in shared_classes and self._count_class_groups([name])
        ]
        if not reference.has_detector:
            shared_classes, others = others, []
        class_sets: dict[str | None, list[str]] = {}
        if self._count_class_groups(shared_classes):
            class_sets[None] = shared_classes
        class_sets |= {name: [name] for name in others}
        if len(others) > 1:
            class_sets[" or ".join(others)] = others
        names: list[RateName] = ["false_reject_rate"]
        names += ["stop_rate"] if self.candidate.has_detector and rates.has_event("review_rate") else []
        names += ["refusal_rate"] if rates.has_event("refusal_rate") else []
        return [
            self._pair_rates("escape_rate", reference, against, title, count_true_boxes(matches, classes) > 0)
            for title, classes in class_sets.items()
        ] + [self._pair_rates(name, reference, against) for name in names]

    def _select_averaged_classes(self, shared_classes: list[str]) -> list[str]:
        """Omit rare classes, since one box of such a class would move the mean by more than any margin."""
        rare = [name for name in shared_classes if 0 < self._count_class_groups([name]) < MIN_PARTS]
        common = [name for name in shared_classes if self._count_class_groups([name]) >= MIN_PARTS]
        if rare and common:
            self.notes.append(
                f"mAP50 here leaves out {', '.join(rare)}: a class on fewer than {MIN_PARTS} test parts "
                "is checked only on its own."
            )
        return common or shared_classes

    def _check_changed_classes(self, champion: ModelPredictions) -> list[Finding]:
        """Check the dataset's classes that only one of the two models knows."""
        findings = []
        for name in self.truth.classes:
            if name in champion.classes and name not in self.candidate.classes:
                check = Check(metric="ap50", class_name=name, against="champion", outcome="fail")
                findings.append(Finding(check, f"The champion detects {name}, and the candidate does not."))
            elif name in self.candidate.classes and name not in champion.classes and champion.has_detector:
                findings.append(self.limits.check_new_class(self.metrics, name))
        return findings


def _waive_check(finding: Finding, conclusion: str) -> Finding:
    check = finding.check
    is_waivable = check.outcome in ("unsure", "fail") and check.metric not in ("escape_rate", "refusal_rate")
    return finding.override_outcome("waived", conclusion) if is_waivable else finding


def _block_more_escapes(finding: Finding) -> Finding:
    """Where no interval bounds the detector's loss, a measured rise in escapes is not excused as noise."""
    check = finding.check
    if check.metric == "escape_rate" and check.outcome == "tolerated" and check.loss > (check.margin or 0):
        return finding.override_outcome("unsure", "More defective parts escape, though that may be chance.")
    return finding
