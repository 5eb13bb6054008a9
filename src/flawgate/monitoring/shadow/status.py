"""The state of a trial: the sequential test on its evidence, and the reasons for the verdict."""

from datetime import UTC, datetime
from typing import Literal, Self

import numpy as np

from flawgate.evaluation.sequential import (
    ErrorComparison,
    SampledParts,
    SequentialResult,
    run_sequential_test,
)
from flawgate.monitoring.shadow.evidence import Evidence
from flawgate.records import Record
from flawgate.registry.shadow_pointer import EvidenceSummary, ShadowEntry, Trial, TrialState
from flawgate.wording import count, printable

MAX_CRASHES = 3
"""A challenger is rejected once its process has crashed on this many parts."""

Verdict = Literal["promote", "hold", "reject"]
_FINAL_VERDICTS: dict[TrialState, Verdict] = {"promoted": "promote", "dropped": "reject"}


class ShadowStatus(Record):
    """The body of `GET /shadow`, and the output of `flawgate shadow status --json`."""

    state: TrialState | Literal["none"] = "none"
    trial: int | None = None
    challenger: str | None = None
    champion: str | None = None
    started_at: datetime | None = None
    expires_at: datetime | None = None
    verdict: Verdict | None = None
    """In a running trial, the verdict that the next pipeline run acts on."""
    reasons: tuple[str, ...] = ()
    problem: str | None = None
    """Why the service is not comparing parts."""
    evidence: EvidenceSummary | None = None

    @classmethod
    def from_entry(cls, entry: ShadowEntry | None) -> Self:
        """Return the status that the pointer alone gives, which has no evidence for a running trial."""
        if entry is None:
            return cls()
        return cls(
            state=entry.state,
            trial=entry.trial.number,
            challenger=entry.trial.challenger,
            champion=entry.trial.champion,
            started_at=entry.trial.started_at,
            expires_at=entry.trial.expires_at,
            verdict=_FINAL_VERDICTS.get(entry.state, "hold"),
            reasons=entry.reasons,
            evidence=entry.evidence,
        )

    def format_summary(self) -> str:
        if self.state == "none":
            return "There has been no shadow trial. One starts when the gate holds a candidate."
        pair = f"version {self.challenger} against version {self.champion}"
        lines = [f"Shadow trial {self.trial}, {pair}: {self.state}."]
        if evidence := self.evidence:
            lines.append(
                f"Compared {count(evidence.compared, 'part')}: "
                f"{count(evidence.disagreements, 'disagreement')} and {count(evidence.audits, 'audit')}, "
                f"of which {evidence.labelled:,} are labelled and {evidence.pending:,} are pending."
            )
        lines += [f"- {reason}" for reason in self.reasons]
        if self.state == "running" and self.verdict != "hold":
            lines.append(
                f"The next pipeline run will {'drop' if self.verdict == 'reject' else 'promote'} it."
            )
        if self.problem:
            lines.append(f"The service reports: {printable(self.problem)}")
        return "\n".join(lines)


def evaluate_trial(entry: ShadowEntry, evidence: Evidence) -> ShadowStatus:
    """Return the status of the running trial that `entry` started."""
    trial, samples = entry.trial, evidence.samples
    labels = [evidence.get_part_label(sample) for sample in samples]
    parts = SampledParts(
        champion_passes=np.array([sample.champion_passes for sample in samples], bool),
        challenger_passes=np.array([sample.challenger_passes for sample in samples], bool),
        probability=np.array([sample.probability for sample in samples], float),
        is_labelled=np.array([label in ("defective", "good") for label in labels], bool),
        is_defective=np.array([label == "defective" for label in labels], bool),
    )
    result = run_sequential_test(parts, trial.design)
    disagreement_count = int((parts.champion_passes != parts.challenger_passes).sum())
    pending_count = labels.count(None)
    summary = EvidenceSummary(
        compared=max(len(samples), sum(worker.compared for worker in evidence.workers)),
        disagreements=disagreement_count,
        audits=len(samples) - disagreement_count,
        labelled=int(parts.is_labelled.sum()),
        pending=pending_count,
        crashes=sum(worker.crashes for worker in evidence.workers),
        is_paused=pending_count >= trial.max_pending or len(samples) >= trial.max_labels,
        escapes=result.escapes,
        false_rejects=result.false_rejects,
    )
    verdict, reason = _decide_verdict(trial, result, summary)
    counts = (
        _describe_counts("Escapes", result.escapes),
        _describe_counts("False rejects", result.false_rejects),
    )
    latest_worker = max(evidence.workers, key=lambda worker: worker.updated_at, default=None)
    return ShadowStatus.from_entry(entry).model_copy(
        update={
            "verdict": verdict,
            "reasons": (reason, *(counts if summary.labelled else ()), *entry.reasons[1:]),
            "problem": latest_worker.problem if latest_worker else None,
            "evidence": summary.model_copy(update={"is_paused": summary.is_paused or verdict != "hold"}),
        }
    )


def _decide_verdict(trial: Trial, result: SequentialResult, summary: EvidenceSummary) -> tuple[Verdict, str]:
    design = trial.design
    escape_margin, false_reject_margin = (
        f"{100 * margin:.2g} points" for margin in (design.escape_margin, design.false_reject_margin)
    )
    if summary.crashes >= MAX_CRASHES:
        return "reject", f"The challenger's process crashed on {count(summary.crashes, 'part')}."
    if result.verdict != "hold":
        if result.escapes.worse == 1:
            finding = "more escapes than the champion"
        elif result.false_rejects.worse == 1:
            finding = f"a false-reject rate more than {false_reject_margin} above the champion's"
        elif result.escapes.better == result.false_rejects.within_margin == 1:
            finding = f"fewer escapes than the champion, and false rejects within {false_reject_margin} of it"
        else:
            finding = f"fewer false rejects than the champion, and escapes within {escape_margin} of it"
        return result.verdict, f"On live parts the challenger has {finding} (alpha {design.alpha:.2g})."
    if datetime.now(UTC) >= trial.expires_at:
        return "reject", f"No gain was proven within shadow.max_days, which is {trial.max_days:g}."
    if summary.disagreements + summary.audits - summary.pending >= trial.max_labels:
        return "reject", f"No gain was proven within shadow.max_labels, which is {trial.max_labels:,}."
    if summary.pending:
        pause = "Sampling is paused. " if summary.is_paused else ""
        return "hold", (
            f"{pause}The test needs labels for {count(summary.pending, 'part')}: use the console's review "
            "queue, or `flawgate relabel push` and `flawgate relabel pull`."
        )
    return "hold", "The test needs more parts from the service."


def _describe_counts(title: str, comparison: ErrorComparison) -> str:
    return (
        f"{title} among the labelled parts: {comparison.champion_only:,} by the champion alone, "
        f"{comparison.challenger_only:,} by the challenger alone, {comparison.shared:,} by both."
    )
