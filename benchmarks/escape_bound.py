"""How often the true escape rate exceeds `thresholds.max_escape_rate`, over simulated calibrations.

Each calibration chooses thresholds of best F1 for three classes, then the review band, on new validation
parts. A part's shots share its difficulty. The true rate comes from the confidences' known distribution.
"""

import argparse
from contextlib import suppress

import numpy as np
from scipy.special import expit, logit, ndtr
from tabulate import tabulate

from flawgate.boxes import Box
from flawgate.evaluation.calibration import LimitOutOfReachError, calibrate_rules
from flawgate.evaluation.thresholds import choose_thresholds
from flawgate.evaluation.truth import Truth
from flawgate.rules.curve import ImageEvidence
from flawgate.settings.rules import RuleSettings
from flawgate.settings.thresholds import ThresholdSettings

MEAN_LOG_ODDS = {"crack": 1.0, "pit": 0.0, "stain": -0.8}
PART_DEVIATION, SHOT_DEVIATION = 1.2, 0.4
XYXY = (0, 0, 9, 9)
CASES = [(0.02, 40, 1), (0.02, 149, 1), (0.05, 100, 1), (0.05, 300, 1), (0.1, 60, 1), (0.1, 60, 4)]
"""The bound, the number of defective parts, and the shots of each."""


def simulate_calibration(
    rng: np.random.Generator, max_rate: float, part_count: int, shot_count: int
) -> tuple[float, float]:
    """Return the true escape rate, and the bound that the calibration states."""
    images, labels = [], []
    for part in range(part_count + 40):
        label, is_defective = str(rng.choice(list(MEAN_LOG_ODDS))), part < part_count
        part_log_odds = rng.normal(MEAN_LOG_ODDS[label] if is_defective else -3, PART_DEVIATION)
        for log_odds in rng.normal(part_log_odds, SHOT_DEVIATION, shot_count):
            images.append(ImageEvidence([Box(label, *XYXY, expit(log_odds))], None, is_defective, str(part)))
            labels.append([Box(label, *XYXY)] * is_defective)
    ids = list(map(str, range(len(images))))
    ground_truth = Truth(
        dict(zip(ids, labels, strict=True)), dict(zip(ids, ids, strict=True)), [*MEAN_LOG_ODDS]
    )
    thresholds = choose_thresholds(ground_truth, {id_: images[int(id_)].proposals for id_ in ids})
    chosen = calibrate_rules(images, thresholds, ThresholdSettings(max_escape_rate=max_rate), RuleSettings())
    margins = [logit(chosen.review_thresholds[label]) - mean for label, mean in MEAN_LOG_ODDS.items()]
    return ndtr(np.array(margins) / np.hypot(PART_DEVIATION, SHOT_DEVIATION)).mean(), chosen.escape_bound or 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibrations", type=int, default=1000)
    calibration_count, rng, rows = parser.parse_args().calibrations, np.random.default_rng(0), []
    for case in CASES:
        results = []
        for _ in range(calibration_count):
            with suppress(LimitOutOfReachError):
                results.append(simulate_calibration(rng, *case))
        rates, bounds = np.array(results).T
        figures = bounds.mean(), rates.mean(), (rates > bounds).mean()
        rows.append((*case, len(results), *(f"{figure:.1%}" for figure in figures)))
    headers = ("Limit", "Parts", "Shots", "Calibrations", "Stated bound", "Mean escape rate", "Exceeded")
    print(tabulate(rows, headers, "github"))


if __name__ == "__main__":
    main()
