"""The gate's checks of one metric, each with the sentence that explains its outcome."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray
from scipy.special import ndtri

from flawgate.evaluation.bootstrap import Figure
from flawgate.evaluation.part_rates import RateName
from flawgate.evaluation.sign_flip import run_sign_flip_test
from flawgate.records import Record

Metric = Literal["map50", "f1", "ap50", RateName, "latency_ms"]
Against = Literal["champion", "best_so_far", "limit", "plant_limit"]
Outcome = Literal["pass", "tolerated", "waived", "unsure", "fail", "not_measured"]

REFERENCE_TITLES = {"champion": "the champion", "best_so_far": "the best earlier champion"}
METRIC_TITLES = {
    "map50": "mAP50",
    "f1": "F1",
    "ap50": "AP50",
    "escape_rate": "Escape rate",
    "false_reject_rate": "False-reject rate",
    "review_rate": "Review rate",
    "stop_rate": "False-reject and review rate",
    "refusal_rate": "Refused-frame rate",
    "latency_ms": "Latency",
}
# No sample size settles a value that equals its limit, so the sample-size estimate assumes this distance.
_MIN_LIMIT_DISTANCE = 0.02
# The family-wise significance level at which a guard's loss counts as a regression.
_GUARD_ALPHA = 0.25
_SHADOW_METRICS = ("escape_rate", "false_reject_rate", "review_rate", "stop_rate")


class Check(Record):
    """One metric of the candidate, compared with a reference model's or with a limit.

    `difference` is `candidate - reference`, and `interval` bounds it. The outcomes:
    pass: the whole interval is acceptable, or the paired test over parts shows a gain.
    tolerated: the check does not block, though it does not pass.
    waived: the check would block, but the candidate meets a plant limit that the reference model misses.
    unsure: holds the candidate.
    fail: rejects it.
    not_measured: the test split cannot measure it.
    """

    metric: Metric
    class_name: str | None = None
    against: Against
    candidate: float | None = None
    reference: float | None = None
    difference: float | None = None
    interval: tuple[float, float] | None = None
    margin: float | None = None
    outcome: Outcome
    is_regression: bool | None = None
    """Whether the measured loss exceeds both the margin and the noise. None in a format-1 record."""
    p_value: float | None = None
    """Of the sign-flip test over parts, where that test decided the outcome."""

    @property
    def title(self) -> str:
        return METRIC_TITLES[self.metric] + (f" of {self.class_name}" if self.class_name is not None else "")

    @property
    def lower_is_better(self) -> bool:
        return self.metric not in ("map50", "f1", "ap50")

    @property
    def is_against_limit(self) -> bool:
        return self.against not in REFERENCE_TITLES

    @property
    def loss(self) -> float:
        """By how much the candidate is worse. 0 if that was not measured."""
        return (self.difference or 0.0) * (1 if self.lower_is_better else -1)

    @property
    def blocks_shadow_promotion(self) -> bool:
        """Whether this check counts against the candidate in a way that a shadow test cannot settle."""
        if self.outcome != "unsure" or self.metric in _SHADOW_METRICS:
            return self.outcome == "fail"
        if self.is_regression is not None:
            return self.is_regression
        return self.margin is None or self.loss > self.margin


class Finding(NamedTuple):
    check: Check
    measurement: str
    """A sentence with the values."""
    conclusion: str = ""
    growth_factor: float | None = None
    """The factor by which the test split must grow to settle an unsure check, where more parts would."""
    has_loss: bool = False
    """Any loss in mAP50 or F1. For another metric, a loss that is significant at `_GUARD_ALPHA`."""

    @property
    def sentence(self) -> str:
        return f"{self.measurement} {self.conclusion}".rstrip()

    def override_outcome(self, outcome: Outcome, conclusion: str, **check_fields: Any) -> "Finding":
        check = self.check.model_copy(update={"outcome": outcome, **check_fields})
        return self._replace(check=check, conclusion=conclusion)


@dataclass(frozen=True)
class PairedMetric:
    """One metric of the candidate and of a reference model, from the same bootstrap resamples."""

    metric: Metric
    candidate: Figure | None
    reference: Figure | None
    against: Against
    margin: float
    class_name: str | None = None
    part_losses: NDArray | None = None
    """For a rate, each part's rate under the candidate minus that under the reference model."""

    def check_non_inferiority(self, alpha: float) -> Finding:
        """Pass only if a loss beyond the margin is ruled out at the significance level `alpha`."""
        return self._run_check(alpha, 1, "unsure")

    def check_regression(self, alpha: float, guard_count: int) -> Finding:
        """Block only on evidence of a loss, with a Bonferroni correction for `guard_count` guards."""
        return self._run_check(alpha / guard_count, guard_count, "tolerated")

    def _run_check(self, alpha: float, guard_count: int, inconclusive_outcome: Outcome) -> Finding:
        fields: dict[str, Any] = {
            "metric": self.metric,
            "class_name": self.class_name,
            "against": self.against,
            "margin": self.margin,
        }
        if self.candidate is None or self.reference is None:
            return _report_not_measured(Check(**fields, outcome="not_measured"))
        difference = self.candidate - self.reference
        low, high = difference.bounds(1 - alpha, lowest=-1)
        check = Check(
            **fields,
            candidate=self.candidate.value,
            reference=self.reference.value,
            difference=difference.value,
            interval=(low, high),
            outcome=inconclusive_outcome,
        )
        loss, half_width, guard_alpha = (
            check.loss,
            difference.compute_half_width(1 - alpha),
            _GUARD_ALPHA / guard_count,
        )
        p_value = 1.0 if self.part_losses is None else run_sign_flip_test(self.part_losses).p_value
        is_significant = loss > -ndtri(guard_alpha) * difference.standard_error or p_value < guard_alpha
        is_regression = bool(loss > self.margin and is_significant)
        margin = f"the {self.margin * 100:g} points allowed"

        outcome: Outcome
        if loss + half_width <= self.margin:
            outcome, conclusion = "pass", f"A loss of more than {margin} is ruled out."
        elif loss > self.margin and (loss > half_width or p_value < alpha):
            outcome, conclusion = "fail", f"That is worse by more than {margin}, and not by chance."
        elif is_regression:
            outcome, conclusion = "unsure", f"That is worse by more than {margin}, though it may be chance."
        else:
            outcome = inconclusive_outcome
            conclusion = f"There are too few test parts to rule out a loss of more than {margin}."

        measurement = (
            f"{check.title} is {self.candidate.value:.1%} against {self.reference.value:.1%} for "
            f"{REFERENCE_TITLES[self.against]} ({difference.value * 100:+.1f} points, likely between "
            f"{low * 100:+.1f} and {high * 100:+.1f})."
        )
        # Whichever needs fewer parts: confirming the measured difference, or showing equal models equal.
        distance = max(self.margin - loss, self.margin, loss)
        has_loss = loss > 0 if self.metric in ("map50", "f1") else bool(is_significant)
        finding = Finding(
            check, measurement, "", difference.estimate_growth_factor(distance, 1 - alpha), has_loss
        )
        is_decided_by_test = outcome == "fail" and loss <= half_width
        return finding.override_outcome(
            outcome, conclusion, is_regression=is_regression, p_value=p_value if is_decided_by_test else None
        )


def check_limit(
    metric: Metric,
    estimate: Figure | None,
    limit: float,
    confidence: float,
    *,
    setting: str,
    class_name: str | None = None,
) -> Finding:
    """Compare the measured value with `limit`, which is the value of the setting named `setting`."""
    against: Against = "limit" if setting.startswith("gate.") else "plant_limit"
    check = Check(
        metric=metric, class_name=class_name, against=against, reference=limit, outcome="not_measured"
    )
    if estimate is None:
        return _report_not_measured(check)
    # Rounded, so that 3 parts of 20 meet a limit of 0.15 despite float32 sums.
    slack = round(limit - estimate.value if check.lower_is_better else estimate.value - limit, 6)
    is_certain = abs(slack) >= estimate.compute_half_width(confidence)
    certain, uncertain = ("pass", "tolerated") if slack >= 0 else ("fail", "unsure")
    low, high = estimate.bounds(confidence)
    check = check.model_copy(
        update={
            "candidate": estimate.value,
            "difference": estimate.value - limit,
            "interval": (low - limit, high - limit),
            "outcome": certain if is_certain else uncertain,
            "is_regression": slack < 0,
        }
    )
    measurement = (
        f"{check.title} is {estimate.value:.1%} (likely between {low:.1%} and {high:.1%}), which "
        f"{'meets' if slack >= 0 else 'misses'} the limit of {limit:.1%} in {setting}"
        f"{'.' if is_certain else ', though that may be chance.'}"
    )
    growth_factor = estimate.estimate_growth_factor(max(abs(slack), _MIN_LIMIT_DISTANCE), confidence)
    return Finding(check, measurement, growth_factor=growth_factor)


def check_latency(latency_ms: float | None, budget_ms: float) -> Finding:
    check = Check(metric="latency_ms", against="limit", reference=budget_ms, outcome="unsure")
    if latency_ms is None:
        return Finding(check, f"Latency has a budget of {budget_ms:g} ms, and was not measured.")
    fits = latency_ms <= budget_ms
    measured = {"candidate": latency_ms, "difference": latency_ms - budget_ms}
    return Finding(
        check.model_copy(update={**measured, "outcome": "pass" if fits else "fail"}),
        f"An image takes {latency_ms:.1f} ms, {'within' if fits else 'over'} the budget of {budget_ms:g} ms.",
    )


def _report_not_measured(check: Check) -> Finding:
    missing = "such defect" if check.metric in ("map50", "f1", "ap50", "escape_rate") else "good part"
    return Finding(check, f"{check.title} is not measured: the test images show no {missing}.")
