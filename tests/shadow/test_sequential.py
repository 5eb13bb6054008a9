import numpy as np
import pytest

from benchmarks.shadow_decisions import Scenario, create_default_design, simulate_parts, simulate_trial
from flawgate.evaluation.sequential import SampledParts, SequentialDesign, run_sequential_test
from flawgate.gating.shadow_design import create_design
from flawgate.settings.gate import GateSettings
from flawgate.settings.shadow import ShadowSettings

DESIGN = SequentialDesign(alpha=0.025, escape_margin=0.02, false_reject_margin=0.02, audit_share=0.005)
# Whether the champion passes the part, whether the challenger does, and whether it is defective.
CHAMPION_ESCAPE, CHALLENGER_ESCAPE = (True, False, True), (False, True, True)
CHAMPION_FALSE_REJECT, CHALLENGER_FALSE_REJECT = (False, True, False), (True, False, False)
SHARED_PASS, SHARED_CATCH, SHARED_ESCAPE = (True, True, False), (False, False, True), (True, True, True)


def build_parts(*runs):
    rows = [row for row, count in runs for _ in range(count)]
    champion_passes, challenger_passes, is_defective = np.array(rows, bool).reshape(-1, 3).T
    probability = np.array([DESIGN.get_sampling_probability(*row[:2]) for row in rows])
    return SampledParts(
        champion_passes, challenger_passes, probability, np.ones(len(rows), bool), is_defective
    )


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([], "hold"),
        ([(CHAMPION_ESCAPE, 5), (SHARED_PASS, 10)], "hold"),
        ([(CHAMPION_ESCAPE, 10), (SHARED_PASS, 10)], "promote"),
        ([(CHAMPION_ESCAPE, 10)], "hold"),  # Nothing is known about good parts.
        ([(CHAMPION_ESCAPE, 10), (CHALLENGER_FALSE_REJECT, 60)], "reject"),
        ([(CHALLENGER_ESCAPE, 10), (CHAMPION_FALSE_REJECT, 500)], "reject"),
        ([(CHAMPION_FALSE_REJECT, 500)], "hold"),  # Nothing is known about defective parts.
        ([(CHAMPION_FALSE_REJECT, 20), (SHARED_CATCH, 40)], "promote"),
        ([(SHARED_PASS, 100), (SHARED_CATCH, 100)], "hold"),
    ],
)
def test_a_promotion_needs_a_gain_in_one_rate_and_no_loss_in_the_other(runs, expected):
    assert run_sequential_test(build_parts(*runs), DESIGN).verdict == expected


def test_rates_are_weighted_by_the_inverse_of_the_sampling_probability():
    parts = build_parts((CHAMPION_ESCAPE, 50), (SHARED_ESCAPE, 1), (SHARED_CATCH, 75), (SHARED_PASS, 5))
    escapes = run_sequential_test(parts, DESIGN).escapes
    assert (escapes.champion_only, escapes.challenger_only, escapes.shared) == (50, 0, 1)
    assert (escapes.champion_rate, escapes.challenger_rate) == pytest.approx((0.25, 0.2))


def test_leaving_the_challengers_escapes_unlabelled_proves_nothing():
    parts = build_parts(*[(CHAMPION_ESCAPE, 1), (CHALLENGER_ESCAPE, 1), (SHARED_PASS, 1)] * 100)
    is_labelled = parts.champion_passes
    assert run_sequential_test(parts._replace(is_labelled=is_labelled), DESIGN).verdict == "hold"
    labelled_only = SampledParts(*(column[is_labelled] for column in parts))
    assert run_sequential_test(labelled_only, DESIGN).verdict == "promote"


@pytest.mark.parametrize("seed", range(5))
def test_a_missing_label_never_adds_evidence(seed):
    scenario, rng = Scenario((0.2, 0.15), (0.02, 0.03)), np.random.default_rng(seed)
    parts = simulate_parts(scenario, DESIGN, rng, 5000)
    partial = parts._replace(is_labelled=rng.random(len(parts.probability)) < 0.8)
    for complete, incomplete in zip(*(run_sequential_test(p, DESIGN) for p in (parts, partial)), strict=True):
        for hypothesis in ("better", "within_margin", "worse"):
            assert getattr(incomplete, hypothesis) <= getattr(complete, hypothesis)


def test_equal_escape_rates_are_rarely_told_apart_however_often_the_test_is_evaluated():
    scenario = Scenario((0.3, 0.3), overlap=0)
    design = create_default_design(scenario)
    results = [
        run_sequential_test(simulate_parts(scenario, design, np.random.default_rng(seed), 20_000), design)
        for seed in range(200)
    ]
    assert sum(result.escapes.better == 1 for result in results) <= 10


@pytest.mark.parametrize(("escape_rates", "expected"), [((0.2, 0.1), "promote"), ((0.2, 0.3), "reject")])
def test_a_line_with_2_percent_defective_parts_gets_the_right_verdict(escape_rates, expected):
    assert {simulate_trial(Scenario(escape_rates), seed).verdict for seed in range(10)} == {expected}


def test_all_trials_against_one_champion_share_one_error_rate():
    designs = [create_design(ShadowSettings(), GateSettings(), 0.2, attempt) for attempt in range(1, 500)]
    assert 0.049 < sum(design.alpha for design in designs) < 0.05


@pytest.mark.parametrize(("escape_rate", "expected"), [(None, 0), (0, 0), (0.02, 0.005), (0.3, 0.02)])
def test_the_escape_margin_shrinks_with_the_champions_escape_rate(escape_rate, expected):
    assert create_design(ShadowSettings(), GateSettings(), escape_rate, 1).escape_margin == expected
