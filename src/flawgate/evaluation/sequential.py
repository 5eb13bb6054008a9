"""The anytime-valid sequential test of a challenger against the champion, on sampled parts.

Each hypothesis has an e-process: the wealth of a mixture of constant bets on inverse-probability-weighted
scores. By Ville's inequality it ever reaches 1/alpha with probability at most alpha under the null
hypothesis, so the test may be evaluated any number of times.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flawgate.records import Record

_BET_FRACTIONS = np.array([0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 0.95])
# Parts that both models stop are rare, and estimate the number of defective parts.
_STOPPED_AUDIT_RATIO = 20


class SequentialDesign(Record):
    """The parameters of the test, which are fixed before the first part is sampled."""

    alpha: float
    escape_margin: float
    false_reject_margin: float
    audit_share: float

    def get_sampling_probability(self, champion_passes: bool, challenger_passes: bool) -> float:
        """Return the probability that a part with these two outcomes is sampled for a label."""
        if champion_passes != challenger_passes:
            return 1.0
        return self.audit_share if champion_passes else min(1.0, _STOPPED_AUDIT_RATIO * self.audit_share)


class SampledParts(NamedTuple):
    """One element for each sampled part, in the order of sampling."""

    champion_passes: NDArray[np.bool_]
    challenger_passes: NDArray[np.bool_]
    probability: NDArray[np.float64]
    is_labelled: NDArray[np.bool_]
    is_defective: NDArray[np.bool_]
    """Ignored where `is_labelled` is false."""


class ErrorComparison(Record):
    """The evidence on one kind of error: escapes, or false rejects.

    The counts are of labelled parts, and the rates are weighted estimates. `better`, `within_margin` and
    `worse` are log(e-value) / log(1/alpha), clipped to [0, 1], so 1 means that the hypothesis is proven.
    """

    champion_only: int
    challenger_only: int
    shared: int
    champion_rate: float | None
    challenger_rate: float | None
    better: float
    within_margin: float
    worse: float


class SequentialResult(NamedTuple):
    escapes: ErrorComparison
    false_rejects: ErrorComparison

    @property
    def verdict(self) -> Literal["promote", "hold", "reject"]:
        """A promotion requires a proven gain in one rate, and a loss within the margin in the other."""
        escapes, false_rejects = self
        if escapes.worse == 1 or false_rejects.worse == 1:
            return "reject"
        is_proven = (
            escapes.better == false_rejects.within_margin == 1
            or false_rejects.better == escapes.within_margin == 1
        )
        return "promote" if is_proven else "hold"


def run_sequential_test(parts: SampledParts, design: SequentialDesign) -> SequentialResult:
    """Test the challenger's escape rate and false-reject rate against the champion's.

    A part without a label gets, for each hypothesis, the label that is least favourable to it. The error
    rate therefore holds in whatever order the parts are labelled, and whichever are skipped.
    """
    return SequentialResult(
        # Any proven rise in escapes rejects the challenger.
        escapes=_compare_errors(parts, design, True, design.escape_margin, harm_margin=0.0),
        false_rejects=_compare_errors(
            parts, design, False, design.false_reject_margin, harm_margin=design.false_reject_margin
        ),
    )


def _compare_errors(
    parts: SampledParts, design: SequentialDesign, on_defective: bool, margin: float, harm_margin: float
) -> ErrorComparison:
    in_population = parts.is_labelled & (parts.is_defective == on_defective)
    champion_errs = parts.champion_passes == on_defective
    challenger_errs = parts.challenger_passes == on_defective
    weights = 1 / parts.probability
    losses = challenger_errs.astype(float) - champion_errs

    def compute_progress(scores: NDArray[np.float64], max_negative_score: float) -> float:
        weighted = weights * scores
        imputed = np.where(parts.is_labelled, weighted * in_population, np.minimum(weighted, 0))
        log_e_value = _compute_max_log_wealth(imputed / max_negative_score)
        return min(1.0, log_e_value / -math.log(design.alpha))

    def estimate_rate(errs: NDArray[np.bool_]) -> float | None:
        total = weights[in_population].sum()
        return float(weights[in_population & errs].sum() / total) if total else None

    return ErrorComparison(
        champion_only=int((in_population & champion_errs & ~challenger_errs).sum()),
        challenger_only=int((in_population & ~champion_errs & challenger_errs).sum()),
        shared=int((in_population & champion_errs & challenger_errs).sum()),
        champion_rate=estimate_rate(champion_errs),
        challenger_rate=estimate_rate(challenger_errs),
        # Only a disagreement, whose weight is 1, has a negative score in these two.
        better=compute_progress(-losses, 1.0),
        within_margin=compute_progress(margin - losses, 1.0),
        worse=compute_progress(losses - harm_margin, max(1 + harm_margin, harm_margin / design.audit_share)),
    )


def _compute_max_log_wealth(scores: NDArray[np.float64]) -> float:
    """Return the running maximum of the mixture's log wealth, which starts at 0. Scores are at least -1."""
    scores = scores[scores != 0]
    log_wealth = np.log1p(np.outer(scores, _BET_FRACTIONS)).cumsum(axis=0)
    largest = log_wealth.max(axis=1)
    mixture = largest + np.log(np.exp(log_wealth - largest[:, None]).mean(axis=1))
    return float(mixture.max(initial=0.0))
