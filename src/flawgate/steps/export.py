"""The `export` step: converts one trained candidate to ONNX, and verifies the result against PyTorch."""

import shutil
from pathlib import Path

import numpy as np
import torch

from flawgate.artifacts.candidates import CANDIDATE_FILE, ExportedCandidate, TrainedCandidate
from flawgate.artifacts.model_card import ONNX_FILE, WEIGHTS_FILE
from flawgate.export.onnx_export import (
    CONFIDENCE_TOLERANCE,
    DeploymentModule,
    write_backbone_onnx,
    write_onnx,
)
from flawgate.imaging.framing import Framing
from flawgate.inference.runtime import Runtime
from flawgate.models.backbone import build_backbone
from flawgate.models.network import Network
from flawgate.models.weights import load_weights


def export_candidate(trained_directory: Path, output_directory: Path) -> ExportedCandidate:
    candidate = ExportedCandidate(**dict(TrainedCandidate.load_from_directory(trained_directory)))
    shutil.copytree(trained_directory, output_directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    if not (candidate.failure or candidate.network.classes):
        backbone = build_backbone(candidate.settings.backbone, is_pretrained=True)
        backbone.load_state_dict(load_weights(trained_directory / WEIGHTS_FILE)[0])
        write_backbone_onnx(backbone, candidate.network.framing, output_directory / ONNX_FILE)
    elif not candidate.failure:
        network = Network(candidate.settings, len(candidate.network.classes))
        network.load_state_dict(load_weights(trained_directory / WEIGHTS_FILE)[0])
        module, onnx_path = DeploymentModule(network), output_directory / ONNX_FILE
        write_onnx(module, candidate.network.framing, onnx_path)
        error = _measure_confidence_error(module, onnx_path, candidate.network.framing)
        failure = (
            None if error <= CONFIDENCE_TOLERANCE else f"its export differs from PyTorch by {error:.2g}."
        )
        parameter_count = sum(parameter.numel() for parameter in module.parameters())
        candidate = candidate.model_copy(update={"parameters": parameter_count, "failure": failure})
    candidate.save(output_directory / CANDIDATE_FILE)
    return candidate


def _measure_confidence_error(module: DeploymentModule, onnx_path: Path, framing: Framing) -> float:
    # Blocks of 8×8 px, because per-pixel noise drives activations far outside their range in training.
    blocks = np.random.default_rng(0).integers(
        64, 192, (framing.height // 8, framing.width // 8, 3), np.uint8
    )
    pixels = blocks.repeat(8, axis=0).repeat(8, axis=1)
    with torch.no_grad():
        expected = module(torch.from_numpy(pixels)[None])[0].numpy()
    return float(np.abs(Runtime(onnx_path, framing)(pixels) - expected)[:, 4:].max())
