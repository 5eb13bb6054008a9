"""How often the gate, and simpler rules, promote a simulated model whose true quality is known.

python -m benchmarks.gate_decisions [--trials 500] [--images 270] [--better 3] [--seed 1000]
"""

import argparse
import math
from collections import Counter

import numpy as np
from tabulate import tabulate

from benchmarks.simulated_models import CLASSES, Scene, neu_det_labels
from flawgate.evaluation.bootstrap import Bootstrap, mean_of
from flawgate.evaluation.comparison import ModelPredictions, compare
from flawgate.evaluation.matching import Matches
from flawgate.evaluation.metrics import average_precision
from flawgate.evaluation.thresholds import choose_thresholds
from flawgate.progress import track
from flawgate.settings.gate import GateSettings

POPULATION = 30_000
SKILLS = np.array([-2.0, -1.5, -1.1, -0.8, -0.5, -0.25, 0.0, 0.25, 0.5, 0.8, 1.1])
Z_95 = 1.645


def list_scenarios(better_points):
    """The true gain in mAP50, and the true loss of one class, which each class suffers in turn."""
    return {
        "equal": (0.0, None),
        "2 points worse": (-0.02, None),
        f"{better_points:g} points better": (better_points / 100, None),
        "2 better, one class 20 worse": (0.02, 0.20),
    }


def compute_class_aps(truth, predictions, bootstrap):
    matches = Matches(truth, predictions)
    return [average_precision(matches, bootstrap, name, matches.is_hit) for name in CLASSES]


def measure_true_gains(labels, skills, seed):
    """Each skill's gain in AP50 by class, on a large population and with the noise held fixed."""
    scene = Scene(labels, POPULATION, np.random.default_rng([seed, 0]))
    once = Bootstrap(scene.truth, resamples=0)

    def aps(skill):
        predictions = scene.detect(skill, np.random.default_rng([seed, 1]))
        return [figure.value for figure in compute_class_aps(scene.truth, predictions, once)]

    return np.array([aps(skill) for skill in skills]) - aps(0.0)


def calibrate_skills(gains, overall, class_loss, skills=SKILLS):
    """The skills that give a scenario, from the gains measured at `skills`."""
    if class_loss is None:
        return [np.full(len(CLASSES), np.interp(overall, gains.mean(axis=1), skills) if overall else 0.0)]
    variants = []
    for weakened_index in range(len(CLASSES)):
        others = np.delete(gains, weakened_index, axis=1).sum(axis=1)
        skill = np.full(len(CLASSES), np.interp(overall * len(CLASSES) + class_loss, others, skills))
        skill[weakened_index] = np.interp(-class_loss, gains[:, weakened_index], skills)
        variants.append(skill)
    return variants


def run_trial(labels, images, skill, rng):
    """Fresh validation and test images, and a fresh pair of models."""
    validation, test = Scene(labels, images, rng), Scene(labels, images, rng)

    def model(skill):
        chosen = choose_thresholds(validation.truth, validation.detect(skill, rng))
        return ModelPredictions(test.detect(skill, rng), chosen, CLASSES)

    champion, candidate = model(0.0), model(skill)
    verdict = compare(test.truth, candidate, champion, GateSettings()).verdict

    bootstrap = Bootstrap(test.truth, resamples=255)
    old, new = (compute_class_aps(test.truth, each.predictions, bootstrap) for each in (champion, candidate))
    gain = mean_of(new).value - mean_of(old).value
    z = gain / math.sqrt(mean_of(new).seen_variance + mean_of(old).seen_variance)
    counts = {verdict: 1, "new ≥ old": gain >= 0, "z: better": z > Z_95, "z: not worse": z > -Z_95}
    by_class = [
        ours.value - theirs.value if ours else math.nan for ours, theirs in zip(new, old, strict=True)
    ]
    return counts, [gain, *by_class]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--images", type=int, default=270)
    parser.add_argument("--better", type=float, default=3, help="points of mAP50, up to 10")
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()

    labels = neu_det_labels()
    gains = measure_true_gains(labels, SKILLS, options.seed)
    columns = ["promote", "hold", "reject", "new ≥ old", "z: better", "z: not worse"]
    rows = []
    for number, (name, scenario) in enumerate(list_scenarios(options.better).items()):
        variants = calibrate_skills(gains, *scenario)
        # Checked on a population that the calibration did not see.
        checked = measure_true_gains(labels, variants, options.seed + 1) * 100
        totals, differences = Counter(), []
        for index in track(range(options.trials), name, options.trials):
            rng = np.random.default_rng([options.seed, 2, number, index])
            counts, difference = run_trial(labels, options.images, variants[index % len(variants)], rng)
            totals.update(counts)
            differences.append(difference)
        deviations = np.nanstd(differences, axis=0) * 100
        rows.append(
            [
                name,
                f"{checked.mean():+.1f}",
                f"{checked.min(axis=1).mean():+.1f}",
                *(f"{totals[column] / options.trials:.1%}" for column in columns),
            ]
        )
        if name == "equal":
            print(
                f"Equal models differ with an sd of {deviations[0]:.2f} points of mAP50, "
                f"and {deviations[1:].min():.1f} to {deviations[1:].max():.1f} by class."
            )
    print(f"{options.trials} trials each, at {options.images} images. The last three columns are promotions.")
    print(tabulate(rows, ["Candidate", "True mAP50", "Worst class", *columns], disable_numparse=True))


if __name__ == "__main__":
    main()
