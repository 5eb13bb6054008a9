"""Chooses the review band, and the thresholds that meet the plant's limits, on validation images.

All classes move together along one scale, the level. At level 1 each class has its threshold of best F1.
A level `x` below 1 lowers every threshold to at most `x`, and a level `1 + x` raises every one to at
least `x`. An image's critical level is the highest at which it does not pass.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from flawgate.errors import FlawgateError
from flawgate.rules.calibration import Calibration
from flawgate.rules.curve import EvidenceTable, ImageEvidence
from flawgate.rules.disposition import Rules
from flawgate.settings.rules import MIN_CONFIDENCE, RuleSettings
from flawgate.settings.thresholds import ThresholdSettings
from flawgate.wording import count

SIGNIFICANCE = 0.05
MAX_DEFAULT_STOP_RATE = 0.5
"""The escape target never widens the band so far that more good parts than this are stopped."""

_STEP = 1e-6
_EPSILON = 1e-9
_MAX_LEVEL = 2.0


class LimitOutOfReachError(FlawgateError):
    """No thresholds make this model meet the limits in the `thresholds` settings."""


def calibrate_rules(
    images: Sequence[ImageEvidence],
    f1_thresholds: Mapping[str, float],
    limits: ThresholdSettings,
    settings: RuleSettings,
) -> Calibration:
    """Return the thresholds for `images`, whose proposals extend down to MIN_CONFIDENCE.

    Raises:
        LimitOutOfReachError: A `max_` limit cannot be met on `images`.
    """
    calibrator = _Calibrator(images, f1_thresholds, limits, settings)
    rules, table = calibrator.choose_rules(), calibrator.table
    return Calibration(
        thresholds=dict(rules.thresholds),
        review_thresholds=rules.stop_thresholds,
        anomaly_threshold=rules.anomaly_threshold,
        rates=table.measure_rates(rules),
        defective_parts=len(set(table.groups[table.is_defective])),
        escape_bound=calibrator.escape_bound,
        notes=tuple(calibrator.notes),
    )


def count_allowed_escapes(part_count: int, max_escape_rate: float) -> int:
    """Return the most escapes at which the Clopper–Pearson bound is within the rate, or -1."""
    return int((bdtr(np.arange(part_count), part_count, max_escape_rate) <= SIGNIFICANCE).sum()) - 1


class _Calibrator:
    def __init__(
        self,
        images: Sequence[ImageEvidence],
        f1_thresholds: Mapping[str, float],
        limits: ThresholdSettings,
        settings: RuleSettings,
    ) -> None:
        by_class = {label: rules for label, rules in settings.classes.items() if label in f1_thresholds}
        self._fixed = {label: rules.threshold for label, rules in by_class.items() if rules.threshold}
        self._fixed_review = {
            label: rules.review_threshold for label, rules in by_class.items() if rules.review_threshold
        }
        thresholds = {
            label: self._fixed.get(label, max(value, self._fixed_review.get(label, 0)))
            for label, value in f1_thresholds.items()
        }
        self._base = Rules(thresholds, {}, settings.anomaly_threshold or 1.0, settings)
        self._limits = limits
        self.table = EvidenceTable(images, self._base)
        self._is_good = ~self.table.is_defective
        self.notes: list[str] = []
        self.escape_bound: float | None = None

    def choose_rules(self) -> Rules:
        limits = self._limits
        self._limit_anomaly_reviews()
        if limits.max_escape_rate is not None:
            stop_level = min(1, max_stop_level := self._find_bound_level(limits.max_escape_rate))
        else:
            stop_level, max_stop_level = self._find_target_level(limits.target_escape_rate), _MAX_LEVEL
        min_fail_level = self._find_min_fail_level()
        fail_level = max(1, min_fail_level)
        # Reviews over the limit become failures first, and pass only if false rejects are limited too.
        fail_levels = self._list_levels(max(stop_level, min_fail_level), fail_level)[::-1]
        stop_levels = self._list_levels(stop_level, min(max_stop_level, fail_levels[-1]))
        if limits.max_review_rate == 0:  # an empty band, not only one that no validation image falls in
            stop_levels, fail_levels = stop_levels[-1:], fail_levels[-1:]
        for level in stop_levels:
            if self._meets_limits(rules := self._build_rules(level, fail_levels[-1])):
                rules = next(filter(self._meets_limits, (self._build_rules(level, x) for x in fail_levels)))
                self._note_unmet_goals(rules)
                return rules
        raise LimitOutOfReachError(self._describe_conflict(rules))

    def _build_rules(self, stop_level: float, fail_level: float) -> Rules:
        thresholds, review_thresholds = {}, {}
        for label, value in self._base.thresholds.items():
            moved = max(_move_threshold(value, fail_level), self._fixed_review.get(label, 0))
            thresholds[label] = self._fixed.get(label, moved)
            review_thresholds[label] = self._fixed_review.get(label, _move_threshold(value, stop_level))
        return replace(self._base, thresholds=thresholds, review_thresholds=review_thresholds)

    def _compute_levels(self, fixed: Mapping[str, float]) -> NDArray:
        """Return each image's critical level for each class. A class in `fixed` does not move."""
        confidences, thresholds = self.table.confidences, self._base.thresholds
        levels = confidences + (confidences >= list(thresholds.values()))
        for column, label in enumerate(thresholds):
            if label in fixed:
                levels[:, column] = np.where(confidences[:, column] >= fixed[label], np.inf, 0)
        return levels

    def _compute_stop_levels(self, *, by_confidence: bool = False) -> NDArray:
        levels = self._compute_levels(self._fixed_review)
        if by_confidence:
            levels = np.where(np.isinf(levels), np.inf, np.minimum(levels, self.table.confidences))
        is_stopped = self.table.is_over(self._fixed) | self.table.is_anomalous(self._base.anomaly_threshold)
        return np.where(is_stopped, np.inf, levels.max(axis=1, initial=0))

    def _find_bound_level(self, max_rate: float) -> float:
        """Return the highest stop level whose escape rate is within `max_rate`, with 95% confidence."""
        is_defective = self.table.is_defective
        if not is_defective.any():
            raise LimitOutOfReachError(
                "thresholds.max_escape_rate is set, and no validation image has a defect to measure it on. "
                "Import more defective parts."
            )
        # Plain confidences: a ranking by thresholds that these images chose would flatter them.
        confidences = self._compute_stop_levels(by_confidence=True)[is_defective]
        groups, part_indices = np.unique(self.table.groups[is_defective], return_inverse=True)
        by_part = np.full(len(groups), np.inf)
        np.minimum.at(by_part, part_indices, confidences)
        part_count, missed_count = len(by_part), int((by_part < MIN_CONFIDENCE).sum())
        allowed_count = count_allowed_escapes(part_count, max_rate)
        if missed_count > max(allowed_count, 0):
            raise LimitOutOfReachError(
                f"No threshold stops {missed_count} of {count(part_count, 'defective validation part')}, and "
                f"thresholds.max_escape_rate of {max_rate:g} allows {max(allowed_count, 0)} to escape. "
                "Train the model further, or raise the limit."
            )
        self.escape_bound = max_rate
        if allowed_count < 0:
            self.escape_bound = 1 - SIGNIFICANCE ** (1 / part_count)
            needed = math.ceil(math.log(SIGNIFICANCE) / math.log1p(-max_rate)) if max_rate else None
            self.notes.append(
                f"Validation has {count(part_count, 'defective part')}, which can vouch for an escape rate "
                f"of {self.escape_bound:.1%} with 95% confidence. thresholds.max_escape_rate of "
                f"{max_rate:g} needs {needed or 'infinitely many'}. The thresholds stop all that it has."
            )
        confidence = min(1.0, float(np.sort(by_part)[max(allowed_count, 0)])) - _STEP
        return confidence + (confidence >= max(self._base.thresholds.values(), default=0))

    def _find_target_level(self, target_rate: float | None) -> float:
        """Return the highest stop level, up to 1, whose expected escape rate is within `target_rate`."""
        if target_rate is None or not self._base.thresholds:
            return 1.0
        is_defective, all_levels = self.table.is_defective, self._compute_stop_levels()
        levels = all_levels[is_defective]
        level = -_find_quantile(-levels, self.table.weights[is_defective], target_rate) - _STEP
        if target_rate * (len(levels) + 1) < 1:
            level = min(level, min(self._base.thresholds.values()) / 2)
            self.notes.append(
                f"Validation has {count(len(levels), 'defective image')}, too few to aim at an escape rate "
                f"of {target_rate:.1%}. The review band extends to half of the lowest threshold, or lower."
            )
        is_movable = self._is_good & np.isfinite(all_levels)
        good_levels = np.where(is_movable, all_levels, _MAX_LEVEL)[self._is_good]
        cap = _find_quantile(good_levels, self.table.weights[self._is_good], MAX_DEFAULT_STOP_RATE)
        if level < (lowest := max(cap + _STEP, MIN_CONFIDENCE - _STEP)):
            # The narrowest band that stops the same defective images as the widest allowed.
            level = float(levels[levels >= lowest].min(initial=_MAX_LEVEL)) - _STEP
        return min(1.0, level)

    def _find_min_fail_level(self) -> float:
        if (max_rate := self._limits.max_false_reject_rate) is None:
            return 0.0
        levels = self._compute_levels(self._fixed).max(axis=1, initial=0)[self._is_good]
        level = _find_quantile(levels, self.table.weights[self._is_good], max_rate) + _STEP
        return min(max(level, 0.0), _MAX_LEVEL)

    def _limit_anomaly_reviews(self) -> None:
        limits = self._limits
        # Without a detector, a review is the only way to reject a part.
        rates = [limits.max_review_rate, None if self._base.thresholds else limits.max_false_reject_rate]
        max_rate = min((rate for rate in rates if rate is not None), default=None)
        if max_rate is None or self._base.settings.anomaly_threshold:
            return
        scores, weights = self.table.anomaly_scores[self._is_good], self.table.weights[self._is_good]
        self._base = replace(self._base, anomaly_threshold=max(1, _find_quantile(scores, weights, max_rate)))

    def _list_levels(self, low: float, high: float) -> list[float]:
        """Return `low`, `high`, and the levels between at which a good image changes its disposition."""
        levels = np.unique(self._compute_levels({})[self._is_good].max(axis=1, initial=0))
        edges = np.sort(np.concatenate([levels - _STEP, levels + _STEP]))
        return [low, *edges[(edges > low) & (edges < high)].tolist(), max(low, high)]

    def _meets_limits(self, rules: Rules) -> bool:
        rates, limits = self.table.measure_rates(rules), self._limits
        return not _exceeds(rates.false_reject_rate, limits.max_false_reject_rate) and not _exceeds(
            rates.review_rate, limits.max_review_rate
        )

    def _note_unmet_goals(self, rules: Rules) -> None:
        rates, limits = self.table.measure_rates(rules), self._limits
        if rates.escape_rate is None:
            self.notes.append("Validation has no defective part, so the escape rate is not measured.")
        elif limits.max_escape_rate is None and _exceeds(rates.escape_rate, limits.target_escape_rate):
            self.notes.append(
                f"{rates.escape_rate:.1%} of defective validation parts escape, against a target of "
                f"{limits.target_escape_rate:.1%}. The target would stop over half of the good parts, or "
                "conflicts with the other settings."
            )
        if rates.review_rate is None:
            self.notes.append("Validation has no good part, so false rejects and reviews are not measured.")

    def _describe_conflict(self, rules: Rules) -> str:
        rates = self.table.measure_rates(rules)
        limits = self._limits.model_dump(exclude={"target_escape_rate"}, exclude_none=True)
        return (
            f"No thresholds meet {' and '.join(f'thresholds.{key} of {v:g}' for key, v in limits.items())}. "
            f"At the closest, {rates.false_reject_rate:.1%} of good validation parts fail and "
            f"{rates.review_rate:.1%} go to review. Train the model further, raise a limit, or unset a "
            "fixed threshold."
        )


def _move_threshold(threshold: float, level: float) -> float:
    moved = min(threshold, level) if level <= 1 else max(threshold, level - 1)
    return min(1.0, max(MIN_CONFIDENCE, round(moved, 7)))


def _find_quantile(values: NDArray, weights: NDArray, rate: float) -> float:
    """Return the lowest of `values` that a new value is expected to exceed at most at `rate`.

    With k of n values above it, a new one exceeds it with probability (k + 1) / (n + 1). With too few
    values for `rate`, this is the highest, and with none it is -infinity.
    """
    if not len(values):
        return -math.inf
    order = np.argsort(-values, kind="stable")
    allowed_weight = (rate * (len(values) + 1) - 1) / len(values)
    index = np.searchsorted(np.cumsum(weights[order]), allowed_weight + _EPSILON, "right")
    return float(values[order[min(int(index), len(values) - 1)]])


def _exceeds(rate: float | None, limit: float | None) -> bool:
    return rate is not None and limit is not None and rate > limit + _EPSILON
