"""Weights files: safetensors with the training image ids as metadata, and ultralytics checkpoints."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from flawgate.artifacts.model_card import CARD_FILE, WEIGHTS_FILE, ModelCard
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.errors import ModelError
from flawgate.models.dynamic_conv import EXPERTS
from flawgate.models.network import Network
from flawgate.settings.candidate import CandidateSettings

Weights = dict[str, torch.Tensor]

_SEEN_IMAGES_KEY = "flawgate.seen_images"
# The packages that an ultralytics checkpoint may reference. Their classes are never imported or run.
_ALLOWED_PACKAGES = ("ultralytics.", "torch.nn.modules.", "numpy.", "pathlib.")
# Counters and constants, which match in every network.
_NON_LEARNED_SUFFIXES = (".num_batches_tracked", ".dfl.conv.weight")


def save_weights(weights: Weights, seen_images: tuple[str, ...], path: Path) -> None:
    path.write_bytes(save(weights, metadata={_SEEN_IMAGES_KEY: " ".join(seen_images)}))


def load_weights(path: Path) -> tuple[Weights, tuple[str, ...]]:
    """Return the tensors, and the ids of their training images if the file records them."""
    if path.suffix.lower() == ".pt":
        return _read_checkpoint(path), ()
    try:
        with safe_open(path, framework="pt") as file:
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return weights, tuple((file.metadata() or {}).get(_SEEN_IMAGES_KEY, "").split())
    except SafetensorError as error:
        raise ModelError(f"{path} is not a safetensors file: {error}") from error


def load_network(model_directory: Path) -> Network:
    """Return the trained, unfused network stored in `model_directory`."""
    candidate = CandidateSettings.model_validate(Provenance.load(model_directory / PROVENANCE_FILE).settings)
    network = Network(candidate, len(ModelCard.load(model_directory / CARD_FILE).network.classes))
    network.load_state_dict(load_weights(model_directory / WEIGHTS_FILE)[0])
    return network


def copy_matching_weights(weights: Weights, network: torch.nn.Module) -> int:
    """Copy the learned tensors that match by name and shape into `network`, and return their count."""
    matching = {}
    for name, target in network.state_dict().items():
        source = weights.get(name)
        if source is None and (kernel := weights.get(name.replace(".experts", ".conv.weight"))) is not None:
            # A convex combination of identical experts equals the original convolution.
            source = torch.cat([kernel] * EXPERTS)
        if source is not None and source.shape == target.shape and not name.endswith(_NON_LEARNED_SUFFIXES):
            matching[name] = source
    network.load_state_dict(matching, strict=False)
    return len(matching)


class _ClassStub:
    """Replaces each class in a checkpoint. It stores the pickled attributes and runs no code."""

    def __init__(self, *_: Any) -> None:
        self.attributes: dict[str, Any] = {}

    def __setstate__(self, state: Any) -> None:
        self.attributes = state


def _read_checkpoint(path: Path) -> Weights:
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if disallowed := sorted(name for name in names if not name.startswith(_ALLOWED_PACKAGES)):
            raise ModelError(
                f"{path} references {disallowed[0]}, which no stock ultralytics checkpoint does, so it is "
                "not loaded. If you trust it, save its state dict as safetensors."
            )
        with torch.serialization.safe_globals([(_ClassStub, name) for name in names]):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        return dict(_iterate_tensors(checkpoint.get("ema") or checkpoint["model"]))
    except (pickle.UnpicklingError, RuntimeError, ValueError, LookupError, AttributeError) as error:
        raise ModelError(
            f"{path} is not an ultralytics checkpoint, or is corrupt. "
            "Copy it again, or save its state dict as safetensors."
        ) from error


def _iterate_tensors(module: _ClassStub, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the entries of the module's `state_dict`."""
    attributes = module.attributes
    for name, tensor in (attributes["_parameters"] | attributes["_buffers"]).items():
        if tensor is not None:
            yield prefix + name, tensor.detach()
    for name, child in attributes["_modules"].items():
        if child is not None:
            yield from _iterate_tensors(child, f"{prefix}{name}.")
