"""The `gate` step: selects the best candidate on validation, and compares it with the champion on test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from flawgate.artifacts.candidates import MODEL_DIRECTORY, EvaluatedCandidate
from flawgate.artifacts.decision import DECISION_FILE, Decision
from flawgate.artifacts.heat_maps import HeatMaps
from flawgate.artifacts.splits import SplitLists
from flawgate.artifacts.validation import ValidationReport
from flawgate.dataset.versions import open_dataset
from flawgate.gating.evidence import GatedModel
from flawgate.gating.judging import collect_evidence, make_decision
from flawgate.gating.selection import rank_candidates, select_references
from flawgate.records import ReadablePath
from flawgate.registry.registry import Registry
from flawgate.report.heat_maps import build_heat_map_gallery
from flawgate.report.writing import write_report
from flawgate.settings.gate import GateSettings


@dataclass(frozen=True)
class GateInputs:
    data: ReadablePath
    validation: Path
    splits: Path
    evaluated: Mapping[str, Path]
    """Each candidate's output directory from `evaluate`, by name."""
    heat_maps: Sequence[Path]
    """Files from `illustrate`. The report shows the winner's, if they are among these."""
    settings: GateSettings
    registry: Registry
    cache: Path


def run_gate(inputs: GateInputs, output_directory: Path) -> Decision:
    """Write the decision and its report. The registry is only read."""
    dataset, splits = open_dataset(inputs.data), SplitLists.load(inputs.splits)
    ranked = rank_candidates(list(map(EvaluatedCandidate.load_from_directory, inputs.evaluated.values())))
    ranked[0].require_trained_on(dataset.digest)
    winner = GatedModel(inputs.evaluated[ranked[0].name] / MODEL_DIRECTORY, ranked[0].name)
    references = select_references(inputs.registry, winner.digest, inputs.cache / "models")
    test_samples = splits.get_samples("test", dataset)
    evidence = collect_evidence(
        winner, references, dataset, test_samples, inputs.settings, inputs.cache / "predictions"
    )
    decision = make_decision(ranked, winner.digest, references, evidence, inputs.settings, inputs.registry)
    decision.save(output_directory / DECISION_FILE)

    heat_maps = [maps for maps in map(HeatMaps.load, inputs.heat_maps) if maps.model_digest == winner.digest]
    write_report(
        decision,
        dataset,
        ValidationReport.load(inputs.validation),
        splits,
        evidence.ground_truth,
        evidence.winner,
        evidence.champion,
        output_directory,
        [build_heat_map_gallery(maps, dataset) for maps in heat_maps[:1] if maps.maps],
        winner.compute_curve(dataset, evidence.ground_truth, inputs.cache / "predictions"),
    )
    return decision
