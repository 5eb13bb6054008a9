"""Corrupts a tenth of NEU-DET's training images, trains on them, and ranks them by flawgate and by cleanlab.

FLAWGATE_TEST_DATA names the folder that holds neu-det/. Each corrupted image has one box dropped, renamed or
moved. NEU-DET's own errors count against both rankings, which get the same model's boxes.
"""

import math
import random
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks.small_models import as_champion, model_folder, neu_det, parser_for
from flawgate.boxes import Box, iou
from flawgate.dataset.changes import begin_change
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset, open_dataset
from flawgate.labelling.champion import Champion
from flawgate.labelling.suspects import rank_suspects
from flawgate.settings.candidate import CandidateSettings

CORRUPTED_SHARE = 0.1
FAULTS = ("missed", "misnamed", "misplaced")
MISPLACED_IOU = 0.5


def corrupt(samples: Sequence[Sample], classes: Sequence[str], seed: int) -> dict[str, tuple[str, Sample]]:
    """By id, the fault and the sample that has it."""
    chance = random.Random(seed)
    chosen = chance.sample(
        sorted(samples, key=lambda sample: sample.id), round(CORRUPTED_SHARE * len(samples))
    )
    corrupted = {}
    for number, sample in enumerate(chosen):
        fault, boxes = FAULTS[number % len(FAULTS)], list(sample.boxes)
        box = boxes.pop(chance.randrange(len(boxes)))
        if fault == "misnamed":
            boxes.append(box._replace(label=chance.choice([name for name in classes if name != box.label])))
        elif fault == "misplaced":
            boxes.append(moved(box, sample, chance))
        corrupted[sample.id] = fault, sample.model_copy(update={"boxes": tuple(sorted(boxes))})
    return corrupted


def moved(box: Box, sample: Sample, chance: random.Random) -> Box:
    """By a half to the whole of its own size, and cut at the image's edge. It no longer scores a hit."""
    while True:
        angle, distance = chance.uniform(0, math.tau), chance.uniform(0.5, 1)
        shift = [distance * box.width * math.cos(angle), distance * box.height * math.sin(angle)] * 2
        corners = np.clip(np.add(box.xyxy, shift), 0, [sample.width, sample.height] * 2).round()
        new = Box(box.label, *corners.tolist())
        is_whole_enough = new.width * new.height >= box.width * box.height / 4
        if is_whole_enough and iou(corners, np.array(box.xyxy)) < MISPLACED_IOU:
            return new


def with_samples(clean: Dataset, samples: Sequence[Sample], folder: Path) -> Dataset:
    shutil.copytree(clean.directory, folder, dirs_exist_ok=True)
    with begin_change(folder) as change:
        change.commit(samples, "Corrupt labels", classes=clean.classes, window=clean.window)
    return open_dataset(folder)


def cleanlab_order(
    samples: Sequence[Sample], found: Sequence[Sequence[Box]], classes: Sequence[str]
) -> list[int]:
    from cleanlab.object_detection.rank_boxes import get_label_quality_scores

    labels = [
        {
            "bboxes": np.array([box.xyxy for box in sample.boxes]).reshape(-1, 4),
            "labels": np.array([classes.index(box.label) for box in sample.boxes], int),
        }
        for sample in samples
    ]
    predictions = []
    for boxes in found:
        predictions.append(np.empty(len(classes), object))
        for index, name in enumerate(classes):
            predictions[-1][index] = np.array([box[1:] for box in boxes if box.label == name]).reshape(-1, 5)
    return np.argsort(get_label_quality_scores(labels, predictions, verbose=False), kind="stable").tolist()


def rankings(champion: Champion, dataset: Dataset, samples: Sequence[Sample]) -> dict[str, list[int]]:
    found = [
        prediction.boxes
        for _, prediction in champion.predict_items(samples, dataset.image_bytes, "Checking labels")
    ]
    ours = rank_suspects(samples, found, champion.thresholds)
    return {
        "flawgate": [suspect.sample_index for suspect in ours],
        "cleanlab": cleanlab_order(samples, found, dataset.classes),
    }


def main() -> None:
    parser = parser_for(__doc__, "label-errors", image_size=160)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    clean, rows = neu_det(options.work / "data"), []
    for seed in options.seeds:
        corrupted = corrupt(clean.in_split("train"), clean.classes, seed)
        dataset = with_samples(clean, [s for _, s in corrupted.values()], options.work / f"corrupted-{seed}")
        samples = sorted(dataset.in_split("train"), key=lambda sample: sample.id)
        candidate = CandidateSettings(epochs=options.epochs, image_size=options.image_size, seed=seed)
        champion = as_champion(
            model_folder(dataset, samples, dataset.in_split("val"), candidate, options.work)
        )
        print(f"Seed {seed}: validation mAP50 {np.mean(list(champion.ap50.values())):.3f}")
        for name, order in rankings(champion, dataset, samples).items():
            flagged = [samples[position].id for position in order[: len(corrupted)]]
            caught = [corrupted[id_][0] for id_ in flagged if id_ in corrupted]
            by_fault = [
                f"{caught.count(f)} of {sum(f == of for of, _ in corrupted.values())}" for f in FAULTS
            ]
            rows.append([seed, name, f"{len(caught) / len(flagged):.0%} of {len(flagged)}", *by_fault])
    print(
        tabulate(rows, ["Seed", "Ranking", "Corrupted, of the top tenth", *map(str.title, FAULTS)], "github")
    )


if __name__ == "__main__":
    main()
