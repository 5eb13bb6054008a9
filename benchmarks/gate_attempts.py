"""How often a year of weekly candidates, each 2 points of mAP50 worse than the champion, sees a promotion.

python -m benchmarks.gate_attempts [--years 100] [--seed 1000] [--dataset DIR] [--only NAME]

Each week's candidate has errors of its own, and the test split grows slowly. `--dataset` is as in
gate_few_parts.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks import gate_few_parts
from benchmarks.gate_decisions import SKILLS, calibrate_skills, compute_class_aps, measure_true_gains
from benchmarks.simulated_models import CLASSES, Scene, neu_det_labels
from flawgate.evaluation.attempts import compute_attempt, compute_attempt_alpha
from flawgate.evaluation.bootstrap import Bootstrap, mean_of
from flawgate.evaluation.comparison import ModelPredictions, compare
from flawgate.evaluation.thresholds import choose_thresholds
from flawgate.settings.gate import GateSettings

WEEKS = 52
SETTINGS = GateSettings()


def list_weekly_splits(truth, part_counts):
    """Return each week's test split, with the first `part_counts[week]` parts, and its attempt number."""
    part_indices = {part: index for index, part in enumerate(dict.fromkeys(truth.groups.values()))}
    return [
        (
            replace(
                truth,
                boxes={
                    id_: boxes
                    for id_, boxes in truth.boxes.items()
                    if part_indices[truth.groups[id_]] < part_count
                },
            ),
            compute_attempt(part_counts[:week], part_count),
        )
        for week, part_count in enumerate(part_counts)
    ]


def is_promoted(truth, candidate, champion, attempt):
    """Without resamples the intervals are narrowest, so a candidate that fails then needs no bootstrap."""
    screened = compare(
        truth, candidate, champion, SETTINGS.model_copy(update={"resamples": 0}), attempt=attempt
    )
    if any(check.outcome != "pass" for check in screened.checks if check.metric in ("map50", "f1")):
        return False
    return compare(truth, candidate, champion, SETTINGS, attempt=attempt).verdict == "promote"


def simulate_neu_det_year(labels, skill, rng):
    """Return the week of the first promotion, if any. The split grows from 270 images by 2 a week."""
    validation, test = Scene(labels, 270, rng), Scene(labels, 270 + 2 * WEEKS, rng)

    def build_model(predictions, skill):
        thresholds = choose_thresholds(validation.truth, validation.detect(skill, rng))
        return ModelPredictions(predictions, thresholds, CLASSES)

    champion = build_model(test.detect(0.0, rng), 0.0)
    for week, (truth, attempt) in enumerate(list_weekly_splits(test.truth, range(270, 270 + 2 * WEEKS, 2))):
        predictions, bootstrap = test.detect(skill, rng), Bootstrap(truth, resamples=0)
        ours, theirs = (
            mean_of(compute_class_aps(truth, p, bootstrap)) for p in (predictions, champion.predictions)
        )
        gain, margin = ours - theirs, SETTINGS.map50_margin
        min_half_width = gain.compute_half_width(1 - compute_attempt_alpha(SETTINGS.confidence, attempt))
        # No candidate is promoted with a smaller gain, so its thresholds need not be chosen.
        if gain.value >= min(0, min_half_width - margin) and is_promoted(
            truth, build_model(predictions, skill), champion, attempt
        ):
            return week
    return None


def simulate_magnetic_tile_year(weekly_splits, rng):
    """Return the week of the first promotion, if any."""
    scene = gate_few_parts.TileScene(weekly_splits[-1][0], 0.5, rng)
    champion = scene.detect_defects(*scene.draw_model(), gate_few_parts.CHAMPION_SKILL)
    for week, (truth, attempt) in enumerate(weekly_splits):
        candidate = scene.detect_defects(*scene.draw_model(), gate_few_parts.CHAMPION_SKILL - 0.02)
        if is_promoted(truth, candidate, champion, attempt):
            return week
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--dataset", type=Path)
    parser.add_argument("--only", choices=["neu-det", "magnetic-tile"])
    options = parser.parse_args()
    rngs = np.random.default_rng([options.seed, 3]).spawn(options.years)
    first_weeks = {}
    if options.only != "magnetic-tile":
        labels = neu_det_labels()
        (skill,) = calibrate_skills(
            measure_true_gains(labels, SKILLS[3:7], options.seed), -0.02, None, SKILLS[3:7]
        )
        first_weeks["NEU-DET, 270 to 372 images"] = [
            simulate_neu_det_year(labels, skill, rng) for rng in rngs
        ]
    if options.only != "neu-det":
        test, extended = gate_few_parts.load_splits(options.dataset, ["test"], ["test", "val"])
        part_counts = [len(set(test.groups.values())) + week // 4 for week in range(WEEKS)]
        weekly_splits = list_weekly_splits(extended, part_counts)
        name = f"Magnetic-tile, {part_counts[0]} to {part_counts[-1]} tiles"
        first_weeks[name] = [simulate_magnetic_tile_year(weekly_splits, rng) for rng in rngs]
    rows = [
        [name, f"{np.mean([week is not None for week in weeks]):.1%}", f"{weeks.count(0) / len(weeks):.1%}"]
        for name, weeks in first_weeks.items()
    ]
    print(tabulate(rows, ["Test split", f"Of {options.years} years, with a promotion", "In week 1"]))


if __name__ == "__main__":
    main()
