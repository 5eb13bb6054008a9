"""NEU-DET in a work folder, and models trained on it as cheaply as the labelling benchmarks need."""

import argparse
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from flawgate.artifacts.model_card import CARD_FILE, ModelCard
from flawgate.dataset.importing import import_source
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset, open_dataset
from flawgate.evaluation.scoring import score
from flawgate.evaluation.thresholds import USUAL_THRESHOLD, choose_thresholds
from flawgate.evaluation.truth import Predictions
from flawgate.gating.evidence import build_ground_truth
from flawgate.inference.detector import Detector
from flawgate.inference.streaming import map_in_parallel
from flawgate.inspection.inspector import Inspector
from flawgate.labelling.champion import Champion
from flawgate.records import Document, compute_digest
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.data import DataSettings
from flawgate.steps.split import split_dataset


class Validation(Document):
    ap50: dict[str, float | None]


def parser_for(description: str, work: str, image_size: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--work", type=Path, default=Path("build") / work, help="What is finished there is reused."
    )
    parser.add_argument("--image-size", type=int, default=image_size)
    return parser


def neu_det(data: Path) -> Dataset:
    if not data.exists():
        import_source(str(Path(os.environ["FLAWGATE_TEST_DATA"]) / "neu-det"), data, DataSettings())
    return open_dataset(data)


def predictions(detector: Detector, dataset: Dataset, samples: Sequence[Sample]) -> Predictions:
    ranked = map_in_parallel(detector, lambda sample: detector.rank_boxes(dataset.pixels(sample)), samples)
    return {sample.id: boxes for sample, boxes in zip(samples, ranked, strict=True)}


def model_folder(
    dataset: Dataset,
    training: Sequence[Sample],
    validation: Sequence[Sample],
    candidate: CandidateSettings,
    work: Path,
) -> Path:
    """Trains, exports and chooses thresholds, in float32, unless `work` has this model already."""
    ids = {"train": tuple(sorted(s.id for s in training)), "val": tuple(sorted(s.id for s in validation))}
    folder = work / "models" / compute_digest(dataset.digest, ids, dict(candidate))[:16]
    if (folder / "validation.json").exists():
        return folder
    from flawgate.steps.export import export_candidate
    from flawgate.steps.train import train_candidate

    splits, trained = folder / "split.json", folder.with_suffix(".trained")
    split_dataset(dataset.directory, splits).model_copy(update=ids).save(splits)
    train_candidate(f"on {len(training)} images", candidate, dataset.directory, splits, None, trained)
    outcome = export_candidate(trained, folder)
    shutil.rmtree(trained)
    if outcome.failure:
        raise SystemExit(f"A model failed: {outcome.failure}")
    card = ModelCard(
        network=outcome.network, nms_iou=0.5, thresholds=dict.fromkeys(dataset.classes, USUAL_THRESHOLD)
    )
    card.save(folder / CARD_FILE)
    truth, found = (
        build_ground_truth(validation, dataset.classes),
        predictions(Detector(folder), dataset, validation),
    )
    thresholds = choose_thresholds(truth, found)
    card.model_copy(update={"thresholds": thresholds}).save(folder / CARD_FILE)
    by_class = score(truth, found, thresholds).classes
    Validation(ap50={name: scores.ap50 for name, scores in by_class.items()}).save(folder / "validation.json")
    return folder


def as_champion(folder: Path) -> Champion:
    return Champion(
        Inspector(Detector(folder), folder.name), Validation.load(folder / "validation.json").ap50, None
    )
