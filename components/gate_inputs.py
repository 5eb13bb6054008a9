"""Builds the inputs of `gate` and `publish` from a component's parameters and artifacts."""

from collections.abc import Sequence
from pathlib import Path

from kfp.dsl import Artifact

from flawgate.artifacts.candidates import EvaluatedCandidate
from flawgate.components.plan import HEAT_MAPS_FILE, DataPlan, RunPlan
from flawgate.registry.registry import open_registry
from flawgate.steps.gate import GateInputs


def build_gate_inputs(
    run: str,
    data: str,
    validation: Artifact,
    splits: Artifact,
    evaluated: Sequence[Artifact],
    cache_directory: Path,
) -> GateInputs:
    plan = RunPlan.model_validate_json(run)
    paths = [Path(artifact.path) for artifact in evaluated]
    directories = {EvaluatedCandidate.load_from_directory(path).name: path for path in paths}
    return GateInputs(
        data=DataPlan.model_validate_json(data).open_directory(cache_directory),
        validation=Path(validation.path),
        splits=Path(splits.path),
        # The order of params.yaml breaks ties, regardless of which pod finished first.
        evaluated={name: directories[name] for name in plan.candidates},
        heat_maps=[path / HEAT_MAPS_FILE for path in paths],
        settings=plan.gate,
        registry=open_registry(plan.store, cache_directory),
        cache=cache_directory,
    )
