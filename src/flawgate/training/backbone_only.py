"""The result of `train` for a dataset with too few defects for a detector: the pretrained backbone alone."""

import logging
from pathlib import Path

from flawgate.artifacts.candidates import CANDIDATE_FILE, TrainedCandidate
from flawgate.artifacts.model_card import WEIGHTS_FILE, NetworkInterface
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.validation.statistics import compute_data_statistics
from flawgate.dataset.versions import Dataset
from flawgate.imaging.framing import choose_framing
from flawgate.models.backbone import build_backbone
from flawgate.models.pretrained import find_pretrained_weights
from flawgate.models.weights import save_weights
from flawgate.settings.candidate import CandidateSettings

logger = logging.getLogger(__name__)


def save_backbone_only(
    name: str, candidate: CandidateSettings, dataset: Dataset, splits: SplitLists, output_directory: Path
) -> TrainedCandidate:
    """Write a candidate without classes, whose features `evaluate` fits the anomaly model on."""
    samples = splits.get_samples("train", dataset)
    good_samples = [sample for sample in samples if not sample.boxes]
    framing = choose_framing(good_samples, None if candidate.image_size == "auto" else candidate.image_size)
    output_directory.mkdir(parents=True, exist_ok=True)
    failure = None
    if candidate.pretrained is False:
        failure = "a model from good parts alone needs a pretrained backbone, and `pretrained` is false."
    else:
        logger.info("%s gets no detector, because too few parts have labelled defects.", name)
        backbone = build_backbone(candidate.backbone, is_pretrained=True)
        backbone.load_pretrained(find_pretrained_weights(candidate))
        provenance = Provenance(
            settings=candidate.model_dump(mode="json"),
            seen_images=tuple(sorted({*splits.train, *splits.val})),
            statistics=compute_data_statistics(samples),
        )
        provenance.save(output_directory / PROVENANCE_FILE)
        save_weights(backbone.state_dict(), provenance.seen_images, output_directory / WEIGHTS_FILE)
    trained = TrainedCandidate(
        name=name,
        settings=candidate,
        network=NetworkInterface(classes=(), framing=framing, window=dataset.window),
        data_version=dataset.version,
        data_digest=dataset.digest,
        start_digest=None,
        training_seconds=0,
        failure=failure,
    )
    trained.save(output_directory / CANDIDATE_FILE)
    return trained
