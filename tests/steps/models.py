"""Variations on the demo's trained model, which need no training."""

import dataclasses
import shutil

from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from flawgate.artifacts.candidates import CANDIDATE_FILE, MODEL_DIRECTORY, EvaluatedCandidate
from flawgate.artifacts.model_card import CARD_FILE, WEIGHTS_FILE, ModelCard
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.registry.registry import open_registry
from flawgate.stages import collect_gate_inputs


def read_metadata(weights_path):
    with safe_open(weights_path, "numpy") as weights:
        return weights.metadata() or {}


def variant(
    workspace, name, threshold=None, also_seen=(), store="bench", is_retrained=False, **gate_settings
):
    """The gate's inputs with one candidate: the champion's network, served at `threshold` if given.

    With `is_retrained`, the weights file has another checksum, so the gate takes it for another detector.
    """
    trained = workspace.registry.get_version("1").lineage.candidate
    directory = shutil.copytree(workspace.build / "evaluated" / trained, workspace.build / "variants" / name)
    outcome = EvaluatedCandidate.load_from_directory(directory)
    outcome.model_copy(update={"name": name, "start_digest": name}).save(directory / CANDIDATE_FILE)
    model = directory / MODEL_DIRECTORY
    if threshold:
        card = ModelCard.load(model / CARD_FILE)
        fixed = {"thresholds": dict.fromkeys(card.thresholds, threshold)}
        unbanded = fixed | {"review_thresholds": {}, "anomaly_threshold": 1e9}
        calibrations = {key: each.model_copy(update=unbanded) for key, each in card.calibrations.items()}
        card.model_copy(update=fixed | {"calibrations": calibrations}).save(model / CARD_FILE)
    if is_retrained:
        save_file(
            load_file(model / WEIGHTS_FILE),
            model / WEIGHTS_FILE,
            metadata=read_metadata(model / WEIGHTS_FILE) | {"variant": name},
        )
    provenance = Provenance.load(model / PROVENANCE_FILE)
    seen = (*provenance.seen_images, *also_seen, name)
    provenance.model_copy(update={"seen_images": seen}).save(model / PROVENANCE_FILE)
    inputs = collect_gate_inputs(workspace)
    return dataclasses.replace(
        inputs,
        evaluated={name: directory},
        settings=inputs.settings.model_copy(update=gate_settings),
        registry=open_registry(workspace.settings.store.model_copy(update={"url": store}), workspace.root),
    )
