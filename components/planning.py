"""Plans a retrain run from a shared workspace at one commit."""

from dataclasses import dataclass
from pathlib import Path

from flawgate import __version__
from flawgate.artifacts.baseline import Baseline
from flawgate.components.plan import CandidatePlan, DataPlan, RunPlan
from flawgate.components.runs import read_last_finished_run, upload_weights
from flawgate.dataset.versions import open_dataset
from flawgate.records import compute_digest
from flawgate.settings.schema import Settings
from flawgate.sharing.checkout import check_out_workspace
from flawgate.steps.baseline import pin_baseline
from flawgate.steps.invalidation import compute_step_keys
from flawgate.steps.start import resolve_start_weights


@dataclass(frozen=True)
class RetrainPlan:
    run: RunPlan
    data: DataPlan
    data_version: int
    settings: Settings
    baseline: Baseline
    candidates: list[CandidatePlan]
    has_changes: bool
    """False if the last finished run had the same data and settings."""

    def format_summary(self) -> str:
        names = ", ".join(self.run.candidates)
        return f"Commit {self.run.commit[:8]} has dataset version {self.data_version}. Candidates: {names}."


def plan_retrain(
    run_id: str, git_url: str, revision: str, endpoint: str, temporary_directory: Path
) -> RetrainPlan:
    """Plan the run from the labels and settings at `revision`. No image is downloaded."""
    workspace, commit, reference = check_out_workspace(git_url, revision, endpoint, temporary_directory)
    settings, registry = workspace.settings, workspace.registry
    data = DataPlan(**reference.model_dump(), flawgate=__version__)
    data_directory = data.open_directory()
    dataset = open_dataset(data_directory)
    baseline = pin_baseline(registry, data_directory, temporary_directory / "baseline.json")

    candidates = []
    for name, candidate in settings.candidates.items():
        weights_path = resolve_start_weights(
            candidate, baseline.version, registry, temporary_directory / "models", workspace.home
        )
        checksums = upload_weights(registry.store, weights_path) if weights_path else ()
        candidates.append(
            CandidatePlan(name=name, settings=candidate, start_weights=checksums, store=settings.store)
        )

    step_keys = compute_step_keys(settings, {each.name: each.start_weights for each in candidates})
    del step_keys["baseline"]  # the store's address, which differs between pods and the local runner
    key = compute_digest(dataset.digest, step_keys)
    last_run = read_last_finished_run(registry.store)
    return RetrainPlan(
        run=RunPlan(
            id=run_id,
            commit=commit,
            key=key,
            candidates=tuple(settings.candidates),
            gate=settings.gate,
            shadow=settings.shadow,
            store=settings.store,
        ),
        data=data,
        data_version=dataset.version,
        settings=settings,
        baseline=baseline,
        candidates=candidates,
        has_changes=last_run is None or last_run.key != key,
    )
