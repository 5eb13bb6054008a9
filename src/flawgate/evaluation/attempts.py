"""Alpha spending over repeated comparisons on one test split."""

from collections.abc import Iterable

_SPENDING_EXPONENT = 1.5


def compute_attempt(earlier_part_counts: Iterable[int], part_count: int) -> float:
    """Return the effective number of attempts, this one included.

    An earlier attempt counts by the fraction of today's `part_count` test parts that it used, so new test
    parts restore the gate's power.
    """
    return 1 + sum(min(earlier / max(part_count, 1), 1) for earlier in earlier_part_counts)


def compute_attempt_alpha(confidence: float, attempt: float) -> float:
    """Return the significance level of one attempt. On a fixed split, 52 sum to 2.3 times the first."""
    return (1 - confidence) / attempt**_SPENDING_EXPONENT
