"""The gate's rule on few parts, on dispositions, and under the plant's limits."""

from dataclasses import replace

import pytest

from flawgate.evaluation.attempts import compute_attempt
from flawgate.evaluation.comparison import ModelPredictions, compare
from flawgate.evaluation.scoring import score
from flawgate.settings.gate import GateSettings
from tests.evaluation.parts import model, parts

TILES = parts(good=20, shots=6, crack=12)
LINE = parts(good=100, crack=100)
GOOD_ONLY = parts(good=60)
ESCAPE_LIMIT = {"escape_rate": 0.05}


def run_comparison(truth, candidate, champion, **options):
    return compare(truth, candidate, champion, GateSettings(resamples=200), **options)


def list_titles(comparison, *outcomes):
    return {check.title for check in comparison.checks if check.outcome in outcomes}


def build_bundle(truth, detector, digest=None, **overrides):
    """Give `detector` dispositions. `review={"good": 3}` sends the first three good images to review."""
    dispositions = {image: "fail" if detector.predictions.get(image) else "pass" for image in truth.boxes}
    for disposition, counts in overrides.items():
        for name, count in counts.items():
            dispositions |= {f"{name} {index}": disposition.rstrip("_") for index in range(count)}
    return replace(detector, dispositions=dispositions, detector_digest=digest)


def build_anomaly_bundle(truth, **review_counts):
    return build_bundle(truth, ModelPredictions({}, {}, ()), review=review_counts)


@pytest.mark.parametrize(("better_count", "verdict"), [(4, "promote"), (3, "promote"), (2, "hold")])
def test_gains_on_a_few_parts_with_no_loss_prove_a_candidate(better_count, verdict):
    result = run_comparison(TILES, model(TILES), model(TILES, crack=6 * better_count))
    assert (result.verdict, result.better_parts, result.worse_parts) == (verdict, better_count, 0)
    assert f"better on {better_count} defective parts and worse on 0" in " ".join(result.reasons)


def test_a_hold_asks_for_parts_and_counts_their_images():
    result = run_comparison(TILES, model(TILES), model(TILES, crack=12))
    assert (result.more_parts_needed, result.more_images_needed) == (23, 140)


def test_many_shots_of_one_part_are_one_gain():
    truth = parts(good=5, shots=60, crack=5)
    assert run_comparison(truth, model(truth), model(truth, crack=60)).verdict == "hold"


def test_small_losses_on_eight_parts_are_significant():
    result = run_comparison(TILES, model(TILES, crack=range(0, 48, 6)), model(TILES))
    (check,) = (check for check in result.checks if check.metric == "escape_rate")
    assert (result.verdict, check.outcome, check.p_value) == ("reject", "fail", 1 / 512)


def test_the_part_test_excuses_no_rise_in_escapes():
    champion = build_bundle(TILES, model(TILES, crack=30), review={"crack": 30})
    result = run_comparison(TILES, build_bundle(TILES, model(TILES, crack=6)), champion)
    assert (result.verdict, list_titles(result, "unsure", "fail")) == ("hold", {"Escape rate"})


@pytest.mark.parametrize(("attempt", "verdict"), [(1, "promote"), (2, "hold")])
def test_a_later_attempt_needs_more_evidence(attempt, verdict):
    result = run_comparison(TILES, model(TILES), model(TILES, crack=18), attempt=attempt)
    assert (result.verdict, result.attempt) == (verdict, attempt)


def test_new_parts_discount_earlier_attempts():
    assert [compute_attempt(counts, 40) for counts in ([], [40, 80], [10, 10])] == [1, 3, 1.5]


def test_each_part_has_the_same_weight():
    truth = parts(crack=10)
    truth = replace(
        truth, groups={image: "large" if image != "crack 0" else "small" for image in truth.boxes}
    )
    detector = model(truth, crack=1)
    assert score(truth, detector.predictions, detector.thresholds).escape_rate == 0.5


def test_a_score_counts_dispositions_and_keeps_refused_frames_apart():
    overrides = {"review": {"crack": 20, "good": 30}, "fail": {"good": 26}, "invalid": {"good": 20}}
    bundle = build_bundle(LINE, model(LINE, crack=25), **overrides)
    result = score(LINE, bundle.predictions, bundle.thresholds, bundle.dispositions)
    rates = result.escape_rate, result.false_reject_rate, result.review_rate, result.refusal_rate
    assert rates == pytest.approx((0.05, 6 / 80, 4 / 80, 0.1))


@pytest.mark.parametrize(
    ("overrides", "verdict", "blocking_titles"),
    [
        pytest.param({}, "promote", set(), id="no change"),
        pytest.param({"review": {"crack": 10, "good": 20}}, "promote", set(), id="a review band"),
        pytest.param({"review": {"crack": 10, "good": 90}}, "reject", {"Review rate"}, id="too many reviews"),
        pytest.param({"review": {"good": 20}}, "reject", {"False-reject and review rate"}, id="idle reviews"),
        pytest.param({"pass_": {"crack": 13}}, "hold", {"Escape rate"}, id="three more escapes"),
        pytest.param({"fail": {"good": 15}}, "reject", {"False-reject rate"}, id="false rejects"),
        pytest.param({"invalid": {"good": 40}}, "reject", {"Refused-frame rate"}, id="refused frames"),
    ],
)
def test_a_change_of_rules_alone_is_judged_by_dispositions(overrides, verdict, blocking_titles):
    detector = model(LINE, crack=10)
    candidate, champion = (
        build_bundle(LINE, detector, "same", **overrides),
        build_bundle(LINE, detector, "same"),
    )
    result = run_comparison(LINE, candidate, champion)
    assert (result.verdict, list_titles(result, "unsure", "fail")) == (verdict, blocking_titles)


def test_equal_dispositions_of_another_detector_are_held():
    candidate, champion = (build_bundle(LINE, model(LINE, crack=10), digest) for digest in "ab")
    assert run_comparison(LINE, candidate, champion).verdict == "hold"


def test_the_model_that_meets_the_plants_limit_is_preferred():
    candidate, champion = model(LINE, false_rejects=30), model(LINE, crack=27)
    assert run_comparison(LINE, candidate, champion).verdict == "reject"
    result = run_comparison(LINE, candidate, champion, plant_limits=ESCAPE_LIMIT)
    assert (result.verdict, result.sets_new_best) == ("promote", True)
    assert "False-reject rate" in list_titles(result, "waived")
    assert result.reasons[0] == (
        "Escape rate is 0.0% against 27.0% for the champion, so only the candidate meets the limit of 5.0%."
    )


@pytest.mark.parametrize(
    ("candidate_errors", "champion_escapes", "limits", "verdict"),
    [
        pytest.param({"false_rejects": 90}, 27, {}, "reject", id="fails nearly every good part"),
        pytest.param({"false_rejects": 30}, 27, {"false_reject_rate": 0.1}, "reject", id="misses another"),
        pytest.param({"crack": 5, "false_rejects": 30}, 6, {}, "reject", id="meets it by one part"),
        pytest.param({"crack": 6}, 5, {}, "hold", id="only the champion meets it"),
        pytest.param({"crack": 10}, 40, {}, "promote", id="neither meets it"),
    ],
)
def test_the_preference_has_bounds(candidate_errors, champion_escapes, limits, verdict):
    candidate, champion = model(LINE, **candidate_errors), model(LINE, crack=champion_escapes)
    assert run_comparison(LINE, candidate, champion, plant_limits=ESCAPE_LIMIT | limits).verdict == verdict


@pytest.mark.parametrize(("escape_count", "verdict"), [(15, "promote"), (16, "hold"), (33, "reject")])
def test_a_first_model_may_let_15_percent_escape(escape_count, verdict):
    assert run_comparison(LINE, model(LINE, crack=escape_count), None).verdict == verdict


def test_a_champion_that_refuses_the_new_frames_loses():
    champion = build_bundle(LINE, model(LINE), "old", invalid={"crack": 100, "good": 100})
    assert (
        run_comparison(LINE, build_bundle(LINE, model(LINE, crack=3), "new"), champion).verdict == "promote"
    )
    assert (
        run_comparison(LINE, build_bundle(LINE, model(LINE, crack=40), "new"), champion).verdict == "reject"
    )


@pytest.mark.parametrize(
    ("review_count", "champion_review_count", "verdict"),
    [(2, None, "promote"), (50, None, "reject"), (2, 3, "promote"), (15, 3, "reject")],
)
def test_a_bundle_without_a_detector_is_gated_on_good_parts(review_count, champion_review_count, verdict):
    champion = champion_review_count and build_anomaly_bundle(GOOD_ONLY, good=champion_review_count)
    result = run_comparison(GOOD_ONLY, build_anomaly_bundle(GOOD_ONLY, good=review_count), champion)
    assert result.verdict == verdict
    assert any(reason.startswith("The escape rate is not measured") for reason in result.reasons)


@pytest.mark.parametrize(("escape_count", "verdict"), [(5, "promote"), (20, "promote"), (70, "reject")])
def test_a_detector_replaces_a_bundle_without_one_unless_more_escape(escape_count, verdict):
    candidate = build_bundle(LINE, model(LINE, crack=escape_count, false_rejects=10))
    assert run_comparison(LINE, candidate, build_anomaly_bundle(LINE, crack=60, good=1)).verdict == verdict


def test_a_bundle_without_a_detector_never_replaces_a_detector():
    candidate = build_anomaly_bundle(LINE, crack=100)
    assert run_comparison(LINE, candidate, build_bundle(LINE, model(LINE, crack=5))).verdict == "reject"
