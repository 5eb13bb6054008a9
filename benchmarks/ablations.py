"""Trains YOLOv8n with the parts of FP-YOLOv8 and MRP-YOLO on NEU-DET, and scores each combination.

FLAWGATE_TEST_DATA names the directory that contains neu-det/. Finished trainings in --work are reused.
Each is scored in PyTorch with an NMS IoU of 0.5, and writes a COCO results file for --work's truth.json.
"""

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from benchmarks.figures import percent
from flawgate.artifacts.candidates import CANDIDATE_FILE, TrainedCandidate
from flawgate.artifacts.model_card import WEIGHTS_FILE
from flawgate.dataset.importing import import_source
from flawgate.dataset.versions import open_dataset
from flawgate.evaluation.bootstrap import Bootstrap, Figure, mean_of
from flawgate.evaluation.matching import Matches
from flawgate.evaluation.metrics import Metrics
from flawgate.evaluation.scoring import RESAMPLES
from flawgate.evaluation.truth import Predictions, Truth
from flawgate.gating.evidence import build_ground_truth
from flawgate.imaging.tiles import Tiles
from flawgate.models.network import Network
from flawgate.models.weights import load_weights
from flawgate.records import compute_digest
from flawgate.settings.architectures import PARTS_HOST, PRESETS
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.data import DataSettings
from flawgate.steps.split import split_dataset
from flawgate.steps.train import train_candidate
from flawgate.training.validation import predict_boxes

SPLITS = {"val": "Validation", "test": "Test"}
# By paper, the rows of its own ablation table that have several parts, but not all.
PARTIAL_COMBINATIONS = {
    "fp-yolov8": ("ghost_v2 dynamic_atss", "dynamic_atss fadh", "ghost_v2 fadh"),
    "mrp-yolo": ("msa_sppf dynamic_conv", "msa_sppf dynamic_conv orepa"),
}


def build_candidate(parts: Sequence[str], **settings: Any) -> CandidateSettings:
    return CandidateSettings(architecture=PARTS_HOST, **dict.fromkeys(parts, True), **settings)


def plan_tables(options: argparse.Namespace) -> dict[str, list[CandidateSettings]]:
    """Return the candidates by table heading. Each table starts with a YOLOv8n of the same recipe."""
    overrides = {key: value for key in ("epochs", "image_size") if (value := getattr(options, key))}
    tables: dict[str, list[CandidateSettings]] = {}
    for paper, partial in PARTIAL_COMBINATIONS.items():
        settings = overrides | {"recipe": paper if options.paper_recipes else None}
        heading = f"The {paper} recipe" if options.paper_recipes else "The default recipe"
        combinations = [*([part] for part in PRESETS[paper]), *map(str.split, partial * options.combinations)]
        for parts in (*combinations, PRESETS[paper]):
            candidate = build_candidate(parts, **settings)
            if not options.only or candidate.title in options.only:
                tables.setdefault(heading, [build_candidate([], **settings)]).append(candidate)
    return tables


def average_seeds(scores: Sequence[Figure], rng: np.random.Generator) -> Figure:
    """Return the mean of one score per seed. Each bootstrap resample also resamples the seeds."""
    draws = np.array([score.draws for score in scores])
    seed_indices = rng.integers(len(scores), size=draws.shape)
    seed_indices[:, 0] = range(len(scores))  # draw 0 is the observed value
    return Figure(np.take_along_axis(draws, seed_indices, axis=0).mean(axis=0), scores[0].groups)


class Study:
    def __init__(self, source: Path, work_directory: Path) -> None:
        self.directory = work_directory
        self.data, self.splits = work_directory / "data", work_directory / "split.json"
        if not self.splits.exists():
            import_source(str(source), self.data, DataSettings())
        lists, self.dataset = split_dataset(self.data, self.splits), open_dataset(self.data)
        self.truths = {
            split: build_ground_truth(lists.get_samples(split, self.dataset), self.dataset.classes)
            for split in SPLITS
        }
        (work_directory / "truth.json").write_text(json.dumps(convert_truth_to_coco(self.truths["test"])))

    def format_table(self, candidates: Sequence[CandidateSettings], seeds: Sequence[int]) -> str:
        """The first candidate is the baseline of the paired differences."""
        rows, baselines, rng = [], {}, np.random.default_rng(0)
        for candidate in candidates:
            runs = [self._score_candidate(candidate.model_copy(update={"seed": seed})) for seed in seeds]
            row = {"Model": candidate.title}
            for split, heading in SPLITS.items():
                map50 = average_seeds([run[split] for run in runs], rng)
                baseline = baselines.setdefault(split, map50)
                row[f"{heading} mAP50"] = f"{100 * map50.value:.1f}"
                row[f"{heading} difference"] = percent(map50 - baseline, "+") if rows else ""
            rows.append(row)
        return tabulate(rows, "keys", "github", disable_numparse=True)

    def _score_candidate(self, candidate: CandidateSettings) -> dict[str, Figure]:
        """Train the candidate unless it is finished, and return its mAP50 by split."""
        digest = compute_digest(dict(candidate), self.dataset.digest)
        directory = self.directory / f"{candidate.title}-{digest[:8]}"
        if not (directory / CANDIDATE_FILE).exists():
            train_candidate(candidate.title, candidate, self.data, self.splits, None, directory)
        trained = TrainedCandidate.load_from_directory(directory)
        if trained.failure:
            raise SystemExit(f"{directory.name} failed: {trained.failure}")
        scores = {}
        for split, truth in self.truths.items():
            predictions = self._predict_images(trained, directory, list(truth.boxes))
            thresholds = dict.fromkeys(truth.classes, 0.5)  # AP does not depend on them
            metrics = Metrics(Matches(truth, predictions), thresholds, Bootstrap(truth, RESAMPLES))
            scores[split] = mean_of(list(metrics.ap50.values()))
            if split == "test":
                (directory / "results.json").write_text(json.dumps(convert_boxes_to_coco(truth, predictions)))
        return scores

    def _predict_images(self, trained: TrainedCandidate, directory: Path, ids: Sequence[str]) -> Predictions:
        device, classes = "cuda" if torch.cuda.is_available() else "cpu", self.dataset.classes
        network = Network(trained.settings, len(classes)).eval().to(device)
        network.load_state_dict(load_weights(directory / WEIGHTS_FILE)[0])
        samples, framing = [self.dataset.entries[image_id] for image_id in ids], trained.network.framing
        return {
            sample.id: predict_boxes(network, [Tiles(self.dataset.pixels(sample), framing)], classes)[0]
            for sample in samples
        }


def convert_boxes_to_coco(truth: Truth, boxes: Predictions) -> list[dict[str, Any]]:
    return [
        {
            "image_id": number,
            "category_id": truth.classes.index(box.label) + 1,
            "bbox": [box.x1, box.y1, box.width, box.height],
            "score": box.confidence,
        }
        for number, image in enumerate(truth.boxes, start=1)
        for box in boxes[image]
    ]


def convert_truth_to_coco(truth: Truth) -> dict[str, Any]:
    annotations = convert_boxes_to_coco(truth, truth.boxes)
    for number, entry in enumerate(annotations, start=1):
        del entry["score"]
        entry.update(id=number, iscrowd=0, area=entry["bbox"][2] * entry["bbox"][3])
    return {
        "images": [{"id": n, "group": truth.groups[image]} for n, image in enumerate(truth.boxes, start=1)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(truth.classes, start=1)],
        "annotations": annotations,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", nargs="+", metavar="MODEL", help="such as fp-yolov8 or yolov8n+fadh")
    parser.add_argument("--combinations", action="store_true", help="also the papers' partial combinations")
    parser.add_argument("--paper-recipes", action="store_true", help="640 px, 150 or 300 epochs: needs a GPU")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--seed", type=int, nargs="+", default=[0], help="scores are means over the seeds")
    options = parser.parse_args()
    if not (options.epochs or options.paper_recipes):
        parser.error("give --epochs or --paper-recipes")
    if not (tables := plan_tables(options)):
        parser.error(f"--only must name a model that has parts, got {options.only}")
    if "FLAWGATE_TEST_DATA" not in os.environ:
        parser.error("set FLAWGATE_TEST_DATA to the directory that contains neu-det/")

    study = Study(Path(os.environ["FLAWGATE_TEST_DATA"]) / "neu-det", options.work)
    print("Scores are percentages. Differences from the first row have 95% intervals over images and seeds.")
    for heading, candidates in tables.items():
        print(f"\n{heading}:\n\n{study.format_table(candidates, options.seed)}", flush=True)


if __name__ == "__main__":
    main()
