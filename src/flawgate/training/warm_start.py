"""Initializes a network from the champion's weights, or from another weights file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from flawgate.artifacts.model_card import CARD_FILE, ModelCard
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.dataset.class_history import count_boxes, find_version_by_box_counts, trace_classes
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset
from flawgate.errors import SettingsError
from flawgate.models.network import Network
from flawgate.models.weights import Weights, copy_matching_weights, load_weights
from flawgate.settings.candidate import CandidateSettings

_NEW_CLASS_FRACTION = 0.4
_MAX_UPDATE_FRACTION = 0.15
_NEW_IMAGE_REPEAT_COUNT = 3


class WarmStart(NamedTuple):
    seen_images: tuple[str, ...]
    new_fraction: float
    """The fraction of the training data that the initial weights were not trained on."""
    is_update: bool = False
    """A short retrain of the champion, on data that it mostly knows."""

    def list_epoch_samples(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return one epoch's samples. An update has few epochs, so it oversamples the new images."""
        seen = set(self.seen_images)
        new = [sample for sample in samples if sample.id not in seen] if self.is_update else []
        return [*samples, *new * (_NEW_IMAGE_REPEAT_COUNT - 1)]


def get_warm_start_error(champion: Path, candidate: CandidateSettings, dataset: Dataset) -> str | None:
    """Return why a warm start from the weights file `champion` cannot replace a full training, or None."""
    if not ModelCard.load(champion.with_name(CARD_FILE)).network.classes:
        return "the champion has no detector"
    provenance = Provenance.load(champion.with_name(PROVENANCE_FILE))
    champion_settings = CandidateSettings.model_validate(provenance.settings)
    if champion_settings.model_copy(update={"start_from": candidate.start_from}) != candidate:
        return "the champion was trained with other settings"
    if not {sample.id for sample in dataset.in_split("test")}.isdisjoint(provenance.seen_images):
        return "the champion was trained on images that are test images here"
    return None


def apply_warm_start(start: Path, network: Network, dataset: Dataset, samples: Sequence[Sample]) -> WarmStart:
    weights, seen_images = load_weights(start)
    source_rows: dict[str, int] = {}
    if (card_file := start.with_name(CARD_FILE)).exists():
        source_classes = ModelCard.load(card_file).network.classes
        source_rows = _find_source_rows(start.with_name(PROVENANCE_FILE), source_classes, dataset)
        weights |= _remap_class_outputs(weights, len(source_classes), source_rows, network, dataset.classes)
    if not copy_matching_weights(weights, network):
        raise SettingsError(f"No layer of {start} matches {network.candidate.title}. Check its start_from.")
    if network.candidate.start_from != "champion":
        return WarmStart(seen_images, new_fraction=1.0)
    new_fraction = len({sample.id for sample in samples} - set(seen_images)) / len(samples)
    has_new_class = not count_boxes(dataset.labelled).keys() <= source_rows.keys()
    new_fraction = max(new_fraction, has_new_class * _NEW_CLASS_FRACTION)
    is_update = new_fraction <= _MAX_UPDATE_FRACTION and network.candidate.epochs == "auto"
    return WarmStart(seen_images, new_fraction, is_update)


def _find_source_rows(
    provenance_file: Path, source_classes: tuple[str, ...], dataset: Dataset
) -> dict[str, int]:
    """Return the source model's output row for each current class name. A merge keeps the larger class's."""
    box_counts = Provenance.load(provenance_file).statistics.boxes if provenance_file.exists() else {}
    earlier = find_version_by_box_counts(dataset, source_classes, box_counts)
    names = trace_classes(source_classes, earlier, dataset)
    ascending = sorted(source_classes, key=lambda name: box_counts.get(name, 0))
    return {names[name]: source_classes.index(name) for name in ascending}


def _remap_class_outputs(
    weights: Weights,
    source_class_count: int,
    source_rows: Mapping[str, int],
    network: Network,
    classes: Sequence[str],
) -> Weights:
    """Return the class output tensors of `network`, with each known class's row copied from `weights`."""
    remapped = {}
    for name, initial in network.get_class_parameters().items():
        source = weights.get(name)
        if source is not None and source.shape == (source_class_count, *initial.shape[1:]):
            remapped[name] = initial.detach().clone()
            for label in source_rows.keys() & classes:
                remapped[name][classes.index(label)] = source[source_rows[label]]
    return remapped
