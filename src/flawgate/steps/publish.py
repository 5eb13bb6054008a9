"""The `publish` step: registers the winner, promotes it if the gate decided so, and notifies the webhook."""

import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from flawgate import __version__
from flawgate.artifacts.candidates import MODEL_DIRECTORY
from flawgate.artifacts.decision import DECISION_FILE, REPORT_FILE, Decision, Publication
from flawgate.artifacts.digests import compute_model_digest
from flawgate.artifacts.model_card import WEIGHTS_FILE
from flawgate.artifacts.withheld_precisions import serialize_withheld_precisions
from flawgate.errors import FlawgateError
from flawgate.registry.registry import ChampionChangedError
from flawgate.registry.version import Lineage
from flawgate.report.webhook import notify_champion_warnings, notify_promotion, notify_verdict
from flawgate.serving.bento import build_bento
from flawgate.steps.gate import GateInputs, run_gate

_MAX_ATTEMPTS = 10


def publish_winner(
    inputs: GateInputs, gate_directory: Path, git_commit: str | None = None, *, is_experiment: bool = False
) -> Publication:
    """Publish the decision in `gate_directory`. This is idempotent.

    If the champion has changed since the gate ran, the gate runs again. An experiment publishes nothing. The
    webhook is sent the verdict unless the winner was the champion already.
    """
    decision = Decision.load(gate_directory / DECISION_FILE)
    if is_experiment:
        return Publication(decision=decision, champion=inputs.registry.read_pointer().champion)
    notify_promotion(inputs.registry)  # an earlier run may have been killed before it sent this
    publication = _publish_decision(decision, inputs, gate_directory, git_commit)
    if not publication.decision.serving_as:
        if publication.verdict == "promote":
            notify_promotion(inputs.registry)
        else:
            notify_verdict(publication)
    notify_champion_warnings(
        publication.champion, publication.decision.judgement.comparison.champion_warnings
    )
    return publication


def _publish_decision(
    decision: Decision, inputs: GateInputs, gate_directory: Path, git_commit: str | None
) -> Publication:
    for _ in range(_MAX_ATTEMPTS):
        if not _is_current(decision, inputs):
            decision = run_gate(inputs, gate_directory)
        if decision.serving_as:
            return Publication(decision=decision, version=decision.serving_as, champion=decision.serving_as)
        with suppress(ChampionChangedError):
            report = (gate_directory / REPORT_FILE).read_bytes()
            return _register_and_promote(decision, report, inputs, git_commit)
    raise FlawgateError(f"The champion changed {_MAX_ATTEMPTS} times during publishing. Run it again.")


def _is_current(decision: Decision, inputs: GateInputs) -> bool:
    """False if the champion moved or the winner was evaluated again: a verdict applies to one pair only."""
    directory = inputs.evaluated.get(decision.winner.name)
    return (
        decision.generation == inputs.registry.read_pointer().generation
        and directory is not None
        and compute_model_digest(directory / MODEL_DIRECTORY) == decision.model_digest
    )


def _register_and_promote(
    decision: Decision, report: bytes, inputs: GateInputs, git_commit: str | None
) -> Publication:
    registry, comparison = inputs.registry, decision.judgement.comparison
    is_new = registry.find_version(decision.model_digest) is None
    model_directory = inputs.evaluated[decision.winner.name] / MODEL_DIRECTORY
    lineage = _build_lineage(decision, inputs, git_commit)
    build_archive = partial(_build_gated_bento, decision.judgement.withheld_precisions)
    version = registry.register_model(
        model_directory, build_archive, lineage, decision.judgement, report
    ).version
    if comparison.verdict == "promote":
        registry.promote_version(
            version,
            expected_generation=decision.generation,
            reason=" ".join(comparison.reasons),
            by_gate=True,
            sets_new_best=comparison.sets_new_best,
        )
    return Publication(
        decision=decision, version=version, is_new=is_new, champion=registry.read_pointer().champion
    )


def _build_gated_bento(withheld_precisions: Mapping[str, str], model_directory: Path, version: str) -> bytes:
    if not (extra_files := serialize_withheld_precisions(withheld_precisions)):
        return build_bento(model_directory, version)
    with tempfile.TemporaryDirectory(prefix="flawgate-") as temporary_directory:
        directory = shutil.copytree(model_directory, Path(temporary_directory, MODEL_DIRECTORY))
        for name, content in extra_files.items():
            (directory / name).write_bytes(content)
        return build_bento(directory, version)


def _build_lineage(decision: Decision, inputs: GateInputs, git_commit: str | None) -> Lineage:
    winner = decision.winner
    parents = (
        model.version
        for model in inputs.registry.list_versions()
        if model.files.get(WEIGHTS_FILE) == winner.start_digest
    )
    return Lineage(
        candidate=winner.name,
        architecture=winner.settings.title,
        data_version=winner.data_version,
        data_digest=winner.data_digest,
        recipe=winner.recipe,
        settings={
            "candidate": winner.settings.model_dump(mode="json"),
            "thresholds": winner.thresholds.model_dump(mode="json"),
            "gate": inputs.settings.model_dump(mode="json"),
        },
        code_version=__version__,
        git_commit=git_commit,
        parent=next(parents, None) if winner.start_digest else None,
    )
