"""The steps as DVC stages: each is called with the workspace paths that dvc.yaml lists.

Steps are imported when they run, because the stages that always run must start quickly.
"""

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flawgate.artifacts.digests import compute_checksum
from flawgate.errors import WorkspaceError
from flawgate.records import write_atomically
from flawgate.settings.candidate import CandidateSettings
from flawgate.steps.invalidation import compute_step_keys
from flawgate.steps.start import resolve_start_weights
from flawgate.workspace.git import query_git
from flawgate.workspace.known_registries import KnownRegistries
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.stage_guard import guard_data_pointer

if TYPE_CHECKING:
    from flawgate.artifacts.baseline import Baseline
    from flawgate.artifacts.candidates import EvaluatedCandidate, ExportedCandidate, TrainedCandidate
    from flawgate.artifacts.decision import Decision, Publication
    from flawgate.artifacts.heat_maps import HeatMaps
    from flawgate.artifacts.splits import SplitLists
    from flawgate.artifacts.validation import ValidationReport
    from flawgate.steps.gate import GateInputs


def write_stage_settings(workspace: WorkspaceLayout) -> None:
    """Write each step's key to build/settings, where the step's stage depends on it."""
    guard_data_pointer(workspace)
    reset_count = KnownRegistries.load_or_create(workspace).reset_count
    start_checksums = {
        name: compute_checksum(weights.read_bytes())
        for name, candidate in workspace.settings.candidates.items()
        # The champion reaches `train` through baseline.json, which a later stage writes.
        if candidate.start_from not in ("champion", None)
        and (weights := _resolve_start_weights(workspace, candidate, None))
    }
    for step, key in compute_step_keys(workspace.settings, start_checksums).items():
        # A pinned baseline is a version of one registry, and is invalid after `flawgate accept-registry`.
        resets = {"registry_resets": reset_count} if step == "baseline" and reset_count else {}
        _write_json(workspace.build / "settings" / f"{step}.json", {"key": key} | resets)


def run_baseline_stage(workspace: WorkspaceLayout) -> "Baseline":
    from flawgate.steps.baseline import pin_baseline

    workspace.registry.verify_identity()
    return pin_baseline(workspace.registry, workspace.data, workspace.build / "baseline.json")


def run_validate_stage(workspace: WorkspaceLayout) -> "ValidationReport":
    from flawgate.steps.validate import validate_dataset

    statistics, output_path = _load_baseline(workspace).statistics, workspace.build / "validation.json"
    return validate_dataset(workspace.data, statistics, workspace.settings.validation, output_path)


def run_split_stage(workspace: WorkspaceLayout) -> "SplitLists":
    from flawgate.steps.split import split_dataset

    return split_dataset(workspace.data, workspace.build / "split.json")


def run_train_stage(workspace: WorkspaceLayout, name: str) -> "TrainedCandidate":
    splits = _require_output(workspace.build / "split.json", "split")
    workspace.registry.verify_identity()
    from flawgate.steps.train import train_candidate

    settings = workspace.settings.candidates[name]
    trained = train_candidate(
        name,
        settings,
        workspace.data,
        splits,
        _resolve_start_weights(workspace, settings, _load_baseline(workspace).version),
        _remove_output(workspace.build / "trained" / name),
        workspace.state_directory / "checkpoints",
    )
    rows = "".join(f"{point.epoch},{point.loss:.4f},{point.val_map50:.4f}\n" for point in trained.curve)
    write_atomically(workspace.build / f"plots/training/{name}.csv", f"epoch,loss,val_map50\n{rows}".encode())
    return trained


def run_export_stage(workspace: WorkspaceLayout, name: str) -> "ExportedCandidate":
    trained = _require_output(workspace.build / "trained" / name, "train")
    from flawgate.steps.export import export_candidate

    return export_candidate(trained, _remove_output(workspace.build / "exported" / name))


def run_evaluate_stage(workspace: WorkspaceLayout, name: str) -> "EvaluatedCandidate":
    from flawgate.report.terminal import select_headline_metrics
    from flawgate.steps.evaluate import evaluate_candidate

    build = workspace.build
    evaluated = evaluate_candidate(
        _require_output(build / "exported" / name, "export"),
        workspace.data,
        _require_output(build / "split.json", "split"),
        workspace.settings.inspection,
        _remove_output(build / "evaluated" / name),
    )
    _write_json(build / f"metrics/validation/{name}.json", select_headline_metrics(evaluated.validation))
    return evaluated


def run_illustrate_stage(workspace: WorkspaceLayout, name: str) -> "HeatMaps":
    evaluated = _require_output(workspace.build / "evaluated" / name, "evaluate")
    splits = _require_output(workspace.build / "split.json", "split")
    from flawgate.steps.illustrate import illustrate_candidate

    return illustrate_candidate(evaluated, workspace.data, splits, workspace.build / f"heat-maps/{name}.json")


def run_gate_stage(workspace: WorkspaceLayout) -> "Decision":
    from flawgate.report.terminal import select_headline_metrics
    from flawgate.steps.gate import run_gate

    decision = run_gate(collect_gate_inputs(workspace), workspace.build / "gate")
    verdict = {"winner": decision.winner.name, "verdict": decision.judgement.comparison.verdict}
    _write_json(
        workspace.build / "metrics/test.json", verdict | select_headline_metrics(decision.judgement.test)
    )
    return decision


def run_publish_stage(workspace: WorkspaceLayout) -> "Publication":
    from flawgate.steps.publish_and_shadow import publish_and_shadow

    gate_directory = _require_output(workspace.build / "gate", "gate")
    git_commit = query_git(workspace.root, "rev-parse", "--verify", "--quiet", "HEAD")
    publication = publish_and_shadow(
        collect_gate_inputs(workspace),
        workspace.settings.shadow,
        gate_directory,
        git_commit,
        is_experiment=workspace.is_experiment,
    )
    if publication.version:
        workspace.registry.protect_directory()
        publication.save(workspace.publication_path)
    return publication


def collect_gate_inputs(workspace: WorkspaceLayout) -> "GateInputs":
    from flawgate.steps.gate import GateInputs

    workspace.registry.verify_identity()
    build, settings = workspace.build, workspace.settings
    return GateInputs(
        data=workspace.data,
        validation=_require_output(build / "validation.json", "validate"),
        splits=_require_output(build / "split.json", "split"),
        evaluated={
            name: _require_output(build / "evaluated" / name, "evaluate") for name in settings.candidates
        },
        heat_maps=sorted(build.glob("heat-maps/*.json")),
        settings=settings.gate,
        registry=workspace.registry,
        cache=workspace.state_directory,
    )


def _resolve_start_weights(
    workspace: WorkspaceLayout, candidate: CandidateSettings, baseline_version: str | None
) -> Path | None:
    cache_directory = workspace.state_directory / "models"
    return resolve_start_weights(
        candidate, baseline_version, workspace.registry, cache_directory, workspace.home
    )


def _load_baseline(workspace: WorkspaceLayout) -> "Baseline":
    from flawgate.artifacts.baseline import Baseline

    path = workspace.build / "baseline.json"
    return Baseline.load(path) if path.exists() else run_baseline_stage(workspace)


def _require_output(path: Path, step: str) -> Path:
    if not path.exists():
        raise WorkspaceError(f"{path} has not been made yet. Run `flawgate {step}` first, or `flawgate run`.")
    return path


def _remove_output(directory: Path) -> Path:
    """DVC removes a stage's outputs before it runs. This does the same for a step that is run directly."""
    shutil.rmtree(directory, ignore_errors=True)
    return directory


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=2).encode() + b"\n")
