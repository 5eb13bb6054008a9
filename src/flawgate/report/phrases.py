"""The formatting of verdicts and numbers, shared by the page, the summary and the webhook."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flawgate.artifacts.decision import Decision
    from flawgate.artifacts.judgement import Judgement

NOT_MEASURED = "not measured"
_MAX_REASONS = 6


def format_percent(fraction: float | None) -> str:
    return NOT_MEASURED if fraction is None else f"{fraction:.1%}"


def format_points(difference: float) -> str:
    """Format a difference of two fractions in percentage points, without a negative zero."""
    return f"{difference * 100:+z.1f}".replace("-", "−")


def format_verdict_label(decision: "Decision") -> str:
    return "No change" if decision.serving_as else decision.judgement.comparison.verdict.capitalize()


def describe_decision(decision: "Decision") -> str:
    if decision.serving_as:
        return f"Candidate {decision.winner.name} is the champion already, as version {decision.serving_as}."
    return describe_verdict(decision.winner.name, decision.judgement)


def describe_verdict(candidate_name: str, judgement: "Judgement") -> str:
    """State what the gate allows. Whether the run then published is not known yet."""
    name = f"Candidate {candidate_name}"
    role = f"replace version {judgement.champion}" if judgement.champion else "be the first champion"
    return {
        "promote": f"{name} is fit to {role}.",
        "hold": f"{name} has not been shown fit to {role}.",
        "reject": f"{name} is not fit to {role}.",
    }[judgement.comparison.verdict]


def select_first_reasons(reasons: Sequence[str]) -> list[str]:
    if len(reasons) <= _MAX_REASONS + 1:
        return list(reasons)
    return [*reasons[:_MAX_REASONS], f"The report gives {len(reasons) - _MAX_REASONS} more reasons."]
