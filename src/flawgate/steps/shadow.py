"""Starts, evaluates and ends shadow trials. A pipeline run does so around its `publish` step."""

import logging
from contextlib import suppress
from datetime import UTC, datetime

from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.dataset.versions import open_dataset
from flawgate.errors import ModelError, StorageError
from flawgate.gating.shadow_design import create_design
from flawgate.gating.shadow_verdicts import get_shadow_blocker, record_shadow_verdict
from flawgate.monitoring.shadow.evidence import EvidenceStore
from flawgate.monitoring.shadow.status import MAX_CRASHES, ShadowStatus, evaluate_trial
from flawgate.monitoring.webhook import send_event
from flawgate.records import ReadablePath
from flawgate.registry.pointer import Pointer
from flawgate.registry.registry import ChampionChangedError, Registry
from flawgate.registry.shadow_pointer import (
    SeenParts,
    ShadowEntry,
    ShadowPointer,
    Trial,
    TrialChangedError,
    TrialState,
)
from flawgate.report.webhook import notify_shadow_verdict
from flawgate.settings.gate import GateSettings
from flawgate.settings.shadow import ShadowSettings

logger = logging.getLogger(__name__)


def get_shadow_status(registry: Registry) -> ShadowStatus:
    """Return the running trial's status from its current evidence, or else the last trial's outcome."""
    status = _evaluate_entry(registry, ShadowPointer(registry.store).read_latest_entry())
    if status.state == "running" and (champion := registry.read_pointer().champion) != status.champion:
        reason = f"The champion changed to version {champion}, so the next pipeline run ends this trial."
        return status.model_copy(update={"verdict": "hold", "reasons": (reason,)})
    return status


def start_trial(
    registry: Registry,
    version: str,
    data: ReadablePath,
    settings: ShadowSettings,
    gate_settings: GateSettings,
) -> ShadowStatus:
    """Make `version` the challenger.

    Raises:
        ModelError: `version` does not exist or is the champion, there is no champion, or a trial is running.
    """
    pointer = ShadowPointer(registry.store)
    entries, champion = pointer.list_entries(), registry.get_champion()
    previous = entries[-1] if entries else None
    if registry.get_version(version).version == champion:
        raise ModelError(f"Version {version} is the champion. Choose another from `flawgate models list`.")
    if previous and previous.state == "running":
        raise ModelError(
            f"Version {previous.trial.challenger} is the challenger. Run `flawgate shadow stop` first."
        )
    attempt = 1 + len({entry.trial.number for entry in entries if entry.trial.champion == champion})
    trial = Trial(
        number=previous.trial.number + 1 if previous else 1,
        challenger=version,
        champion=champion,
        started_at=datetime.now(UTC),
        design=create_design(settings, gate_settings, _get_test_escape_rate(registry, champion), attempt),
        seen_parts=pointer.write_seen_parts(_collect_seen_parts(registry, (champion, version), data)),
        **settings.model_dump(exclude={"enabled", "audit_share"}),
    )
    reasons = ["The service compares it with the champion on live parts."]
    if blocker := get_shadow_blocker(registry, version):
        reasons.append(f"The trial can measure it, but cannot promote it. {blocker}")
    return ShadowStatus.from_entry(pointer.append_entry(previous, trial, "running", tuple(reasons)))


def stop_trial(registry: Registry) -> ShadowStatus:
    """End the running trial without a verdict. Raises ModelError if there is none."""
    entry = ShadowPointer(registry.store).read_latest_entry()
    if entry is None or entry.state != "running":
        raise ModelError("No shadow trial is running.")
    status = ShadowStatus.from_entry(entry)
    with suppress(StorageError):  # A trial whose evidence is corrupt must still be stoppable.
        status = _evaluate_entry(registry, entry)
    return _end_trial(registry, entry, status, "stopped", "It was stopped with `flawgate shadow stop`.")


def conclude_trial(registry: Registry) -> ShadowStatus | None:
    """Promote or drop the challenger if the evidence has a verdict, and return the outcome of an ended trial.

    This is idempotent, and completes a call that was interrupted.
    """
    entry = ShadowPointer(registry.store).read_latest_entry()
    if entry is None or entry.state != "running":
        return None
    pointer = registry.read_pointer()
    try:
        outcome = _apply_verdict(registry, pointer, entry, _evaluate_entry(registry, entry))
    except (TrialChangedError, ChampionChangedError, ModelError) as error:
        if isinstance(error, ModelError) and registry.read_pointer() == pointer:
            raise
        return conclude_trial(registry)  # A concurrent run or command has moved one of the pointers.
    logger.info("%s", outcome.format_summary())
    return None if outcome.state == "running" else outcome


def _apply_verdict(
    registry: Registry, pointer: Pointer, entry: ShadowEntry, status: ShadowStatus
) -> ShadowStatus:
    trial, summary = entry.trial, status.evidence
    assert summary is not None
    if pointer.champion != trial.champion:
        is_gated = pointer.champion == trial.challenger and pointer.history[-1].by_gate
        if is_gated and registry.list_judgements(trial.challenger)[-1].source == "shadow":
            return _end_trial(registry, entry, status, "promoted")
        reason = f"The champion changed to version {pointer.champion}."
        return _send_status(_end_trial(registry, entry, status, "stopped", reason))
    if status.verdict == "hold":
        return status
    blocker = get_shadow_blocker(registry, trial.challenger) if status.verdict == "promote" else None
    if blocker and registry.read_pointer() == pointer:
        reason = f"It won the trial, but only `flawgate models promote` can promote it. {blocker}"
        return _send_status(_end_trial(registry, entry, status, "stopped", reason))
    is_harmful = summary.crashes >= MAX_CRASHES or 1 in (summary.escapes.worse, summary.false_rejects.worse)
    if status.verdict == "reject" and not is_harmful:
        # Not a gate record of rejection, which would rule out a later trial of this version.
        return _send_status(_end_trial(registry, entry, status, "dropped"))
    judgement = record_shadow_verdict(
        registry,
        trial.challenger,
        expected_generation=pointer.generation,
        verdict="promote" if status.verdict == "promote" else "reject",
        reasons=status.reasons,
        image_count=summary.labelled,
        part_count=summary.labelled,
    )
    outcome = _end_trial(registry, entry, status, "promoted" if status.verdict == "promote" else "dropped")
    notify_shadow_verdict(registry, trial.challenger, judgement)
    return outcome


def start_trial_if_held(
    registry: Registry,
    version: str | None,
    data: ReadablePath,
    settings: ShadowSettings,
    gate_settings: GateSettings,
) -> ShadowStatus | None:
    """Make `version` the challenger, if the gate holds it and a trial could promote it.

    A running trial is not replaced, because a frequent schedule would then never let one finish. A version
    is started only once against each champion.
    """
    champion = registry.read_pointer().champion
    if not settings.enabled or version is None or champion in (None, version):
        return None
    entries = ShadowPointer(registry.store).list_entries()
    if any((entry.trial.challenger, entry.trial.champion) == (version, champion) for entry in entries):
        return None
    if registry.list_judgements(version)[-1].comparison.verdict != "hold":
        return None
    if blocker := get_shadow_blocker(registry, version):
        logger.info("Version %s does not become the challenger. %s", version, blocker)
        return None
    if entries and entries[-1].state == "running":
        logger.info("Version %s waits for the trial of version %s.", version, entries[-1].trial.challenger)
        return None
    try:
        status = start_trial(registry, version, data, settings, gate_settings)
    except TrialChangedError:
        return None  # A concurrent run has started a trial.
    logger.info("%s", status.format_summary())
    return _send_status(status)


def _evaluate_entry(registry: Registry, entry: ShadowEntry | None) -> ShadowStatus:
    if entry is None or entry.state != "running":
        return ShadowStatus.from_entry(entry)
    return evaluate_trial(entry, EvidenceStore(registry.store, entry.trial.number).read_evidence())


def _end_trial(
    registry: Registry,
    entry: ShadowEntry,
    status: ShadowStatus,
    state: TrialState,
    reason: str | None = None,
) -> ShadowStatus:
    """`reason` replaces the decisive reason of `status`."""
    reasons = (reason, *status.reasons[1:]) if reason else status.reasons
    final_entry = ShadowPointer(registry.store).append_entry(
        entry, entry.trial, state, reasons, status.evidence
    )
    EvidenceStore(registry.store, entry.trial.number).delete_frames()
    return ShadowStatus.from_entry(final_entry)


def _send_status(status: ShadowStatus) -> ShadowStatus:
    fields = status.model_dump(include={"state", "trial", "challenger", "champion", "reasons"})
    send_event("shadow", f"flawgate: {status.format_summary()}".splitlines(), **fields)
    return status


def _get_test_escape_rate(registry: Registry, champion: str) -> float | None:
    score = registry.list_judgements(champion)[-1].test
    return score.escape_rate if score else None


def _collect_seen_parts(registry: Registry, versions: tuple[str, ...], data: ReadablePath) -> SeenParts:
    """Return the images that the versions were trained or tuned on, extended to their whole groups."""
    image_ids = {
        image_id
        for version in versions
        for image_id in Provenance.parse(
            registry.read_file(version, PROVENANCE_FILE), f"{PROVENANCE_FILE} of version {version}"
        ).seen_images
    }
    entries = open_dataset(data).entries
    groups = {entries[image_id].group for image_id in image_ids & entries.keys()}
    samples = [sample for sample in entries.values() if sample.group in groups]
    return SeenParts(
        image_ids=tuple(sorted(image_ids | {sample.id for sample in samples})),
        serials=tuple(sorted({sample.part for sample in samples if sample.part})),
    )
