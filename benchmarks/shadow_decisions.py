"""How often the shadow test promotes, and how many labels it needs, on a simulated line.

    python -m benchmarks.shadow_decisions

The baseline labels every compared part, which is random sampling, and runs the same test on the labels.
"""

import argparse
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from flawgate.evaluation.sequential import SampledParts, SequentialDesign, run_sequential_test
from flawgate.gating.shadow_design import create_design
from flawgate.settings.gate import GateSettings
from flawgate.settings.shadow import ShadowSettings

DEFECT_RATE = 0.02
_MAX_PARTS = 400_000


class Scenario(NamedTuple):
    """Each pair has the champion's rate, then the challenger's."""

    escape_rates: tuple[float, float]
    false_reject_rates: tuple[float, float] = (0.02, 0.02)
    overlap: float = 0.5
    """The fraction of the better model's errors that the other model also makes."""


SCENARIOS = {
    "Half the escapes: 10% against 20%": Scenario((0.2, 0.1)),
    "Half the escapes: 2.5% against 5%": Scenario((0.05, 0.025)),
    "Half the escapes, no errors shared": Scenario((0.2, 0.1), overlap=0),
    "Half the escapes, 5% false rejects each": Scenario((0.2, 0.1), (0.05, 0.05)),
    "Equal escapes, 1% false rejects against 4%": Scenario((0.1, 0.1), (0.04, 0.01)),
    "Equal models": Scenario((0.2, 0.2)),
    "1.5 times the escapes: 30% against 20%": Scenario((0.2, 0.3)),
    "1.5 times the escapes: 3% against 2%, with half the false rejects": Scenario((0.02, 0.03), (0.02, 0.01)),
    "Half the escapes, 5% false rejects against 2%": Scenario((0.2, 0.1), (0.02, 0.05)),
}


class Outcome(NamedTuple):
    verdict: str
    label_count: int
    """At the first verdict other than hold, or at the limit."""


def create_default_design(scenario: Scenario) -> SequentialDesign:
    return create_design(ShadowSettings(), GateSettings(), scenario.escape_rates[0], attempt=1)


def simulate_parts(
    scenario: Scenario, design: SequentialDesign, rng: np.random.Generator, part_count: int
) -> SampledParts:
    """Return the parts that the service samples from `part_count` parts, all labelled."""
    is_defective, draws = rng.random(part_count) < DEFECT_RATE, rng.random(part_count)
    champion_rate, challenger_rate = (
        np.where(is_defective, escape_rate, false_reject_rate)
        for escape_rate, false_reject_rate in zip(*scenario[:2], strict=True)
    )
    start = champion_rate - scenario.overlap * np.minimum(champion_rate, challenger_rate)
    champion_passes = (draws < champion_rate) == is_defective
    challenger_passes = ((start <= draws) & (draws < start + challenger_rate)) == is_defective
    table = np.array([[design.get_sampling_probability(a, b) for b in (False, True)] for a in (False, True)])
    probability = table[champion_passes.astype(int), challenger_passes.astype(int)]
    is_sampled = rng.random(part_count) < probability
    columns = champion_passes, challenger_passes, probability, np.ones(part_count, bool), is_defective
    return SampledParts(*(column[is_sampled] for column in columns))


def find_first_verdict(parts: SampledParts, design: SequentialDesign, max_labels: int) -> Outcome:
    """Return the outcome of evaluating the test after every label.

    A proven hypothesis stays proven, so bisection finds the first label count with a verdict.
    """

    def get_verdict(label_count: int) -> str:
        return run_sequential_test(SampledParts(*(column[:label_count] for column in parts)), design).verdict

    limit = min(max_labels, len(parts.probability))
    low, high = 0, min(256, limit)
    while (verdict := get_verdict(high)) == "hold" and high < limit:
        low, high = high, min(2 * high, limit)
    while verdict != "hold" and high - low > 1:
        middle = (low + high) // 2
        if (middle_verdict := get_verdict(middle)) == "hold":
            low = middle
        else:
            high, verdict = middle, middle_verdict
    return Outcome(verdict, high)


def simulate_trial(scenario: Scenario, seed: int, *, random_sampling: bool = False) -> Outcome:
    design, max_labels = create_default_design(scenario), ShadowSettings().max_labels
    if random_sampling:
        design, max_labels = design.model_copy(update={"audit_share": 1.0}), _MAX_PARTS
    parts = simulate_parts(scenario, design, np.random.default_rng(seed), _MAX_PARTS)
    return find_first_verdict(parts, design, max_labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--baseline-trials", type=int, default=30)
    parser.add_argument("--seed", type=int, default=100_000, help="Seeds below this were used for tuning.")
    options = parser.parse_args()
    rows = []
    for name, scenario in SCENARIOS.items():
        seeds = range(options.seed, options.seed + options.trials)
        outcomes = [simulate_trial(scenario, seed) for seed in seeds]
        verdicts = [outcome.verdict for outcome in outcomes]
        label_count = np.mean([outcome.label_count for outcome in outcomes])
        row = [name, *(f"{verdicts.count(v) / len(seeds):.1%}" for v in ("promote", "reject", "hold"))]
        row.append(f"{label_count:,.0f}")
        if verdicts.count("promote") > len(seeds) / 2:
            baseline_count = np.mean(
                [
                    simulate_trial(scenario, seed, random_sampling=True).label_count
                    for seed in seeds[: options.baseline_trials]
                ]
            )
            row += [f"{baseline_count:,.0f}", f"{label_count / baseline_count:.1%}"]
        rows.append(row)
    headers = (
        "The challenger",
        "Promoted",
        "Proven worse",
        "Undecided",
        "Labels",
        "Random sampling",
        "Ratio",
    )
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
