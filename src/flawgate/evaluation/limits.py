"""Checks a model against fixed limits: the plant's, and the gate's for a first model or a new class."""

from collections.abc import Mapping
from dataclasses import dataclass

from flawgate.evaluation.bootstrap import Bootstrap, Figure, mean_of
from flawgate.evaluation.checks import Finding, Metric, check_limit
from flawgate.evaluation.metrics import Metrics, ModelPredictions
from flawgate.evaluation.part_rates import RateName
from flawgate.evaluation.truth import Truth
from flawgate.settings.gate import GateSettings


@dataclass(frozen=True)
class LimitChecker:
    settings: GateSettings
    plant_limits: Mapping[RateName, float]

    def check_first_model(self, metrics: Metrics, *, has_detector: bool) -> list[Finding]:
        rates, estimates = metrics.rates, dict[Metric, Figure | None]()
        if has_detector:
            estimates["map50"] = mean_of(list(metrics.ap50.values()))
            estimates["f1"] = metrics.f1(metrics.matches.classes)
        is_checked: dict[RateName, bool] = {
            "escape_rate": bool(metrics.matches.is_defective.any()),
            "false_reject_rate": True,
            "review_rate": has_detector and rates.has_event("review_rate"),
            "refusal_rate": rates.has_event("refusal_rate"),
        }
        estimates.update((name, rates.estimate_rate(name)) for name in is_checked if is_checked[name])
        return [self._check_first_model_limit(metric, estimate) for metric, estimate in estimates.items()]

    def check_new_class(self, metrics: Metrics, class_name: str) -> Finding:
        limit, setting = self.settings.new_class_min_ap50, "gate.new_class_min_ap50"
        finding = check_limit(
            "ap50",
            metrics.ap50[class_name],
            limit,
            self.settings.confidence,
            setting=setting,
            class_name=class_name,
        )
        if finding.check.outcome != "not_measured" or limit == 0:
            return finding
        return Finding(
            finding.check.model_copy(update={"outcome": "unsure"}),
            f"The new class {class_name} is on no test image, so it can't be shown to work. "
            "Import more parts that have it.",
        )

    def check_plant_limits(self, candidate: Metrics, champion: Metrics | None) -> list[Finding]:
        """A missed limit blocks if the champion meets it. It blocks a first model if it is significant."""
        findings = []
        for name in self.plant_limits:
            finding = self._check_rate(candidate, name)
            if finding.check.is_regression:
                if champion and self._check_rate(champion, name).check.is_regression:
                    finding = finding.override_outcome("tolerated", "The champion misses it too.")
                elif champion is None and finding.check.outcome == "unsure":
                    finding = finding.override_outcome("tolerated", "")
            findings.append(finding)
        return findings

    def describe_missed_limits(self, truth: Truth, model: ModelPredictions) -> tuple[str, ...]:
        if not self.plant_limits:
            return ()
        metrics = model.compute_metrics(truth, Bootstrap(truth, self.settings.resamples))
        findings = (self._check_rate(metrics, name) for name in self.plant_limits)
        return tuple(finding.sentence for finding in findings if finding.check.is_regression)

    def find_restored_limits(
        self, candidate: Metrics, reference: Metrics, reference_title: str
    ) -> dict[RateName, str]:
        """Return a sentence for each limit that `reference` misses and `candidate` meets.

        The limit on refused frames counts too: a champion may refuse a new camera's frames.
        """
        restored, names = {}, list[RateName]([*self.plant_limits, "refusal_rate"])
        for name in names:
            ours, theirs = (self._check_rate(metrics, name).check for metrics in (candidate, reference))
            if ours.is_regression is False and theirs.is_regression:
                restored[name] = (
                    f"{ours.title} is {ours.candidate:.1%} against {theirs.candidate:.1%} for "
                    f"{reference_title}, so only the candidate meets the limit of {ours.reference:.1%}."
                )
        return restored

    def _check_rate(self, metrics: Metrics, name: RateName) -> Finding:
        estimate = metrics.rates.estimate_rate(name)
        if name not in self.plant_limits:
            return self._check_first_model_limit(name, estimate)
        limit, setting = self.plant_limits[name], f"thresholds.max_{name}"
        return check_limit(name, estimate, limit, self.settings.confidence, setting=setting)

    def _check_first_model_limit(self, metric: Metric, estimate: Figure | None) -> Finding:
        key = f"first_{'min' if metric in ('map50', 'f1') else 'max'}_{metric}"
        limit = getattr(self.settings, key)
        return check_limit(metric, estimate, limit, self.settings.confidence, setting=f"gate.{key}")
