"""How often the gate promotes a simulated detector on Magnetic-tile's grouped test split.

python -m benchmarks.gate_few_parts [--trials 300] [--seed 1000] [--dataset DIR]

Each defect has a difficulty, which correlates among the shots of one tile. A detector finds the defects
whose difficulty is below its skill, and has false alarms of its own on about 5% of the images.
"""

import argparse
import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.special import ndtr
from tabulate import tabulate

from flawgate.boxes import Box
from flawgate.dataset.importing import import_source
from flawgate.dataset.versions import open_dataset
from flawgate.evaluation.comparison import ModelPredictions, compare
from flawgate.evaluation.scoring import mean_ap50
from flawgate.gating.evidence import build_ground_truth
from flawgate.settings.data import DataSettings
from flawgate.settings.gate import GateSettings

CHAMPION_SKILL = 0.76  # the fraction of defects found, which gives about 74% mAP50
FALSE_ALARM_RATE = 0.05
MODEL_CORRELATION = 0.8
TILE_CORRELATIONS = (0.0, 0.5, 0.8, 1.0)


def load_splits(dataset_directory, *split_sets):
    """Return the ground truth of each list of splits in `split_sets`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        if dataset_directory is None:
            dataset_directory = Path(temporary_directory, "data")
            source = Path(os.environ["FLAWGATE_TEST_DATA"], "magnetic-tile")
            import_source(str(source), dataset_directory, DataSettings())
        dataset = open_dataset(dataset_directory)
        return [
            build_ground_truth(
                [sample for split in splits for sample in dataset.in_split(split)], dataset.classes
            )
            for splits in split_sets
        ]


class TileScene:
    """One draw of the difficulty of each defect, and of each image's tendency to cause a false alarm."""

    def __init__(self, truth, tile_correlation, rng):
        self.truth, self.tile_correlation, self.rng = truth, tile_correlation, rng
        self.image_ids = list(truth.boxes)
        self.defects = [(image_id, box) for image_id, boxes in truth.boxes.items() for box in boxes]
        row_images = [image_id for image_id, _ in self.defects] + self.image_ids
        self.tiles = np.unique([truth.groups[image_id] for image_id in row_images], return_inverse=True)[1]
        self.tiles[len(self.defects) :] += len(self.tiles)  # false alarms are independent of difficulty
        self.shared_noise = self.draw_noise()
        self.alarm_labels = rng.choice(truth.classes, len(self.image_ids))

    def draw_noise(self):
        by_tile, by_row = self.rng.normal(size=2 * len(self.tiles)), self.rng.normal(size=len(self.tiles))
        return self.tile_correlation**0.5 * by_tile[self.tiles] + (1 - self.tile_correlation) ** 0.5 * by_row

    def draw_model(self):
        """Return one model's difficulty of each defect, and its false-alarm quantile of each image."""
        noise = (
            MODEL_CORRELATION**0.5 * self.shared_noise + (1 - MODEL_CORRELATION) ** 0.5 * self.draw_noise()
        )
        return np.split(ndtr(noise), [len(self.defects)])

    def detect_defects(self, difficulties, alarm_quantiles, skill):
        predictions = {image_id: [] for image_id in self.image_ids}
        for index in np.flatnonzero(difficulties <= skill):
            image_id, box = self.defects[index]
            predictions[image_id].append(box._replace(confidence=0.99 - 0.45 * difficulties[index]))
        for index in np.flatnonzero(alarm_quantiles < FALSE_ALARM_RATE):
            confidence = 0.75 - 0.25 * alarm_quantiles[index] / FALSE_ALARM_RATE
            predictions[self.image_ids[index]].append(Box(self.alarm_labels[index], 0, 0, 4, 4, confidence))
        return ModelPredictions(predictions, dict.fromkeys(self.truth.classes, 0.5), self.truth.classes)

    def measure_map50(self, model):
        return mean_ap50(self.truth, model.predictions)


def draw_better_pair(truth, tile_correlation, rng):
    """Return a champion at 70 to 78% mAP50 on this split, and a superset of it that is 20 points better."""
    while True:
        scene = TileScene(truth, tile_correlation, rng)
        (difficulties, champion_alarms), (_, candidate_alarms) = scene.draw_model(), scene.draw_model()
        champion = scene.detect_defects(difficulties, champion_alarms, CHAMPION_SKILL)
        if not 0.70 <= (champion_map50 := scene.measure_map50(champion)) <= 0.78:
            continue
        for skill in np.unique(difficulties[difficulties > CHAMPION_SKILL]):
            candidate = scene.detect_defects(difficulties, candidate_alarms, skill)
            if scene.measure_map50(candidate) >= champion_map50 + 0.195:
                return scene, champion, candidate


def draw_independent_pair(truth, tile_correlation, rng, skill_difference):
    """Return two models with their own errors, whose expected mAP50 differs by about `skill_difference`."""
    scene = TileScene(truth, tile_correlation, rng)
    skills = (CHAMPION_SKILL, CHAMPION_SKILL + skill_difference)
    return scene, *(scene.detect_defects(*scene.draw_model(), skill) for skill in skills)


SCENARIOS = {
    "superset, 20 better": draw_better_pair,
    "equal": lambda *arguments: draw_independent_pair(*arguments, 0.0),
    "5 worse": lambda *arguments: draw_independent_pair(*arguments, -0.054),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--dataset", type=Path, help="an imported copy, to skip the import")
    options = parser.parse_args()
    (truth,), rows = load_splits(options.dataset, ["test"]), []
    for scenario_index, (name, draw_pair) in enumerate(SCENARIOS.items()):
        for tile_correlation in TILE_CORRELATIONS:
            rng = np.random.default_rng([options.seed, scenario_index, round(100 * tile_correlation)])
            verdicts, scores, better_counts = Counter(), [], []
            for _ in range(options.trials):
                scene, champion, candidate = draw_pair(truth, tile_correlation, rng)
                comparison = compare(truth, candidate, champion, GateSettings())
                verdicts[comparison.verdict] += 1
                scores.append([scene.measure_map50(model) for model in (champion, candidate)])
                better_counts.append(comparison.better_parts)
            rates = (f"{verdicts[verdict] / options.trials:.1%}" for verdict in ("promote", "hold", "reject"))
            means = (f"{mean:.1%}" for mean in np.mean(scores, axis=0))
            rows.append([name, tile_correlation, *means, np.median(better_counts), *rates])
    print(
        f"{len(truth.boxes)} images of {len(set(truth.groups.values()))} tiles, {options.trials} trials each."
    )
    headers = [
        "Candidate",
        "Tile correlation",
        "Champion",
        "Candidate",
        "Better on",
        "promote",
        "hold",
        "reject",
    ]
    print(tabulate(rows, headers, disable_numparse=True))


if __name__ == "__main__":
    main()
