"""The webhook events of a pipeline run."""

from typing import TYPE_CHECKING

from flawgate.errors import FlawgateError
from flawgate.monitoring.webhook import WEBHOOK_URL_VARIABLE, send_event
from flawgate.report.phrases import describe_verdict, select_first_reasons

if TYPE_CHECKING:
    from flawgate.artifacts.decision import Publication
    from flawgate.artifacts.judgement import Judgement
    from flawgate.registry.registry import Registry

__all__ = ["WEBHOOK_URL_VARIABLE"]

_MAX_LINES = 12


def notify_verdict(publication: "Publication") -> None:
    """Send a verdict that did not move the champion pointer. `notify_promotion` sends the others."""
    decision = publication.decision
    _send_verdict(decision.winner.name, decision.judgement, publication.version, publication.champion)


def notify_shadow_verdict(registry: "Registry", version: str, judgement: "Judgement") -> None:
    """Send the result of `record_shadow_verdict`."""
    if judgement.comparison.verdict == "promote":
        notify_promotion(registry)
    else:
        _send_verdict(registry.get_version(version).lineage.candidate, judgement, version, judgement.champion)


def notify_promotion(registry: "Registry") -> None:
    """Send the gate's latest promotion, unless the registry records that it was delivered.

    The message derives from the registry alone, so a later run sends what a killed one did not.
    """
    pointer = registry.read_pointer()
    if pointer.champion is None or not pointer.history[-1].by_gate:
        return
    receipt_key = f"notified/{pointer.generation:06d}"
    if registry.store.read(receipt_key) is not None:
        return
    records = reversed(registry.list_gate_records(pointer.champion))
    record = next((each for each in records if each.judgement.comparison.verdict == "promote"), None)
    # Release 0.1.0 stored neither a report nor a receipt, and has sent its own message.
    if record is None or not (record.has_report or record.judgement.source == "shadow"):
        return
    name = registry.get_version(pointer.champion).lineage.candidate
    if _send_verdict(name, record.judgement, pointer.champion, pointer.champion):
        registry.store.create(receipt_key, b"")


def notify_champion_warnings(champion: str | None, warnings: tuple[str, ...]) -> None:
    """Report that the champion misses the plant's limits."""
    if warnings:
        lines = [
            f"flawgate: The champion, version {champion}, misses a limit.",
            *(f"• {w}" for w in warnings),
        ]
        send_event("limit", lines, champion=champion, reasons=warnings)


def _send_verdict(name: str, judgement: "Judgement", version: str | None, champion: str | None) -> bool:
    comparison, sentence = judgement.comparison, describe_verdict(name, judgement)
    if version == champion:
        champion_state = f"Version {version} is the new champion."
    else:
        kept = f"Version {champion} stays the champion." if champion else "There is no champion yet."
        champion_state = f"It is kept as version {version}. {kept}"
    return send_event(
        "verdict",
        [
            f"flawgate: {comparison.verdict.capitalize()}. {sentence} {champion_state}",
            *(f"• {reason}" for reason in select_first_reasons(comparison.reasons)),
        ],
        verdict=comparison.verdict,
        reasons=comparison.reasons,
        version=version,
        champion=champion,
    )


def notify_failure(step: str, error: Exception) -> None:
    message = str(error) if isinstance(error, FlawgateError) else f"{type(error).__name__}: {error}"
    lines = [f"flawgate: The {step} step failed.", *message.splitlines()[:_MAX_LINES]]
    send_event("failure", lines, step=step, message=message)


def notify_run_end(pipeline: str, state: str, message: str) -> None:
    """Report a Kubeflow run that ends without a verdict."""
    send_event("ending", f"flawgate: {message}".splitlines()[:_MAX_LINES], pipeline=pipeline, state=state)
