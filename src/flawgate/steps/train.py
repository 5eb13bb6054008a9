"""The `train` step: trains one candidate."""

import logging
import tempfile
import time
from pathlib import Path

import torch

from flawgate import __version__
from flawgate.artifacts.candidates import CANDIDATE_FILE, TrainedCandidate
from flawgate.artifacts.digests import compute_checksum
from flawgate.artifacts.model_card import WEIGHTS_FILE, NetworkInterface
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.validation.statistics import compute_data_statistics
from flawgate.dataset.versions import open_dataset
from flawgate.imaging.framing import choose_framing, smallish_defect_px
from flawgate.models.network import Network
from flawgate.models.pretrained import find_pretrained_weights
from flawgate.models.weights import save_weights
from flawgate.records import ReadablePath, compute_digest
from flawgate.settings.candidate import CandidateSettings
from flawgate.training.backbone_only import save_backbone_only
from flawgate.training.checkpoint import Checkpoint
from flawgate.training.examples import write_examples
from flawgate.training.job import TrainingJob
from flawgate.training.launch import run_training, select_devices
from flawgate.training.schedule import compute_epoch_count
from flawgate.training.warm_start import WarmStart, apply_warm_start, get_warm_start_error

logger = logging.getLogger(__name__)

_MAX_CURVE_IMAGE_COUNT = 500
"""Validation images for the learning curve. Samples are sorted by content hash, so a prefix is random."""


def train_candidate(
    name: str,
    candidate: CandidateSettings,
    data: ReadablePath,
    splits: Path,
    start: Path | None,
    out: Path,
    checkpoints: Path | None = None,
) -> TrainedCandidate:
    """Write the candidate's record to the directory `out`, and its weights unless it failed.

    `start` is the weights file that the candidate's `start_from` selects. With `checkpoints`, a directory
    outside `out`, an interrupted training of the same inputs resumes.
    """
    start_time = time.monotonic()
    dataset, lists = open_dataset(data), SplitLists.load(splits)
    if not lists.can_train_detector:
        return save_backbone_only(name, candidate, dataset, lists, out)
    train_samples, val_samples = lists.get_samples("train", dataset), lists.get_samples("val", dataset)
    framing = choose_framing(train_samples, None if candidate.image_size == "auto" else candidate.image_size)
    if (
        start
        and candidate.start_from == "champion"
        and (reason := get_warm_start_error(start, candidate, dataset))
    ):
        logger.info("Training %s from scratch: %s.", name, reason)
        start = None

    torch.manual_seed(candidate.seed)
    network = Network(candidate, len(dataset.classes), smallish_defect_px(train_samples, framing))
    if (backbone := network.pretrained_backbone) and not (start and candidate.start_from == "champion"):
        backbone.load_pretrained(find_pretrained_weights(candidate))
    warm_start = (
        apply_warm_start(start, network, dataset, train_samples) if start else WarmStart((), new_fraction=1.0)
    )
    start_digest = compute_checksum(start.read_bytes()) if start else None
    devices = select_devices(candidate.batch_size, framing.width * framing.height)

    out.mkdir(parents=True, exist_ok=True)
    # In the output directory, because /tmp is often a small in-memory file system.
    with tempfile.TemporaryDirectory(dir=out) as temporary_directory:
        train_path, val_path = (Path(temporary_directory, split).resolve() for split in ("train", "val"))
        train_examples = write_examples(
            dataset, warm_start.list_epoch_samples(train_samples), framing, train_path
        )
        val_examples = write_examples(dataset, val_samples[:_MAX_CURVE_IMAGE_COUNT], framing, val_path)
        epoch_count = compute_epoch_count(candidate, len(train_examples), warm_start.new_fraction)
        settings = candidate.model_dump(mode="json")
        input_digest = compute_digest(dataset.digest, settings, start_digest, epoch_count, __version__)
        checkpoint = Checkpoint((checkpoints or out).resolve(), name, input_digest)
        job = TrainingJob(
            name=name,
            network=network,
            classes=dataset.classes,
            train_examples=train_examples,
            validation_examples=val_examples,
            epoch_count=epoch_count,
            checkpoint=checkpoint,
            is_update=warm_start.is_update,
        )
        result = run_training(job, devices)

    if not result.failure:
        provenance = Provenance(
            settings=settings,
            seen_images=tuple(sorted({*lists.train, *lists.val, *warm_start.seen_images})),
            statistics=compute_data_statistics(train_samples),
        )
        provenance.save(out / PROVENANCE_FILE)
        save_weights(result.weights, provenance.seen_images, out / WEIGHTS_FILE)
    trained = TrainedCandidate(
        name=name,
        settings=candidate,
        network=NetworkInterface(classes=dataset.classes, framing=framing, window=dataset.window),
        data_version=dataset.version,
        data_digest=dataset.digest,
        start_digest=start_digest,
        training_seconds=round(result.resumed_seconds + time.monotonic() - start_time, 1),
        curve=result.curve,
        failure=result.failure,
    )
    trained.save(out / CANDIDATE_FILE)
    checkpoint.delete()
    return trained
