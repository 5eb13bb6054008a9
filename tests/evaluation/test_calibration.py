import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.boxes import Box
from flawgate.evaluation.calibration import LimitOutOfReachError, calibrate_rules, count_allowed_escapes
from flawgate.rules.curve import ImageEvidence
from flawgate.settings.rules import RuleSettings
from flawgate.settings.thresholds import ThresholdSettings

DEFECTIVE = [0.9] * 89 + [index / 100 for index in range(11, 21)]
GOOD = [0.0] * 79 + [0.155] * 10 + [0.6] * 5 + [0.7] * 5


def calibrate(defective=DEFECTIVE, good=GOOD, *, shots=1, anomaly_scores=(), rules=None, **limits):
    """Calibrate a model whose threshold of best F1 is 0.5, from each image's highest confidence."""
    images = [
        ImageEvidence(
            [Box("pit", 0, 0, 9, 9, value)] if value else [], None, kind, f"{kind} {index // shots}"
        )
        for kind, values in ((True, defective), (False, good))
        for index, value in enumerate(values)
    ]
    images += [ImageEvidence([], score, False, str(index)) for index, score in enumerate(anomaly_scores)]
    return calibrate_rules(images, {"pit": 0.5}, ThresholdSettings(**limits), RuleSettings(**rules or {}))


def get_band(calibration):
    return pytest.approx((calibration.review_thresholds["pit"], calibration.thresholds["pit"]), abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        pytest.param({}, (0.15, 0.5), id="4 of 99 escape by default"),
        pytest.param({"defective": [0.9] * 99}, (0.5, 0.5), id="no band is needed"),
        pytest.param({"target_escape_rate": None}, (0.5, 0.5), id="no target"),
        pytest.param({"max_escape_rate": 0.05}, (0.12, 0.5), id="1 of 99 escapes within the bound"),
        pytest.param({"max_escape_rate": 0.3}, (0.5, 0.5), id="a bound replaces the target"),
        pytest.param({"max_false_reject_rate": 0.06}, (0.15, 0.6), id="false rejects become reviews"),
        pytest.param({"max_review_rate": 0.05}, (0.15, 0.155), id="reviews become failures"),
        pytest.param({"max_review_rate": 0.0}, (0.15, 0.15), id="no reviews"),
        pytest.param(
            {"max_review_rate": 0.05, "max_false_reject_rate": 0.12}, (0.155, 0.5), id="the target yields"
        ),
        pytest.param({"rules": {"classes": {"pit": {"threshold": 0.8}}}}, (0.15, 0.8), id="fixed threshold"),
        pytest.param({"rules": {"classes": {"pit": {"review_threshold": 0.3}}}}, (0.3, 0.5), id="fixed band"),
        pytest.param({"rules": {"classes": {"pit": {"review_threshold": 0.7}}}}, (0.7, 0.7), id="high band"),
        pytest.param({"defective": [0.9] * 8}, (0.25, 0.5), id="few parts"),
        pytest.param({"defective": [0.9] * 8 + [0.2]}, (0.2, 0.5), id="few parts, one faint"),
        pytest.param({"defective": []}, (0.25, 0.5), id="no defective part"),
        pytest.param({"good": []}, (0.15, 0.5), id="no good part"),
        pytest.param(
            {"defective": [0.9] * 28 + [0.3, 0.002], "good": [0.01] * 50},
            (0.3, 0.5),
            id="one invisible defect does not stop every good part",
        ),
    ],
)
def test_the_band_follows_the_limits(arguments, expected):
    assert get_band(calibrate(**arguments)) == expected


@pytest.mark.parametrize(
    ("arguments", "note"),
    [
        ({"max_escape_rate": 0.02}, "99 defective parts, which can vouch for an escape rate of 3.0%"),
        ({"max_escape_rate": 0.02}, "of 0.02 needs 149"),
        ({"max_escape_rate": 0.0}, "needs infinitely many"),
        (
            {"max_escape_rate": 0.05, "shots": 3},
            "33 defective parts, which can vouch for an escape rate of 8.7%",
        ),
        ({"good": []}, "false rejects and reviews are not measured"),
        ({"defective": []}, "escape rate is not measured"),
        ({"defective": [0.9] * 8}, "8 defective images, too few"),
        ({"defective": [0.9] * 90 + [0] * 10}, "10.0% of defective validation parts escape"),
    ],
)
def test_what_is_not_measured_or_met_is_noted(arguments, note):
    assert note in " ".join(calibrate(**arguments).notes)


def test_a_met_bound_is_recorded_without_a_note():
    calibration = calibrate(max_escape_rate=0.05)
    assert (calibration.escape_bound, calibration.defective_parts, calibration.notes) == (0.05, 99, ())


def test_a_part_escapes_if_any_of_its_defective_images_passes():
    calibration = calibrate([0.9, 0.9] * 29 + [0.9, 0.3], shots=2, max_escape_rate=0.1)
    assert get_band(calibration) == (0.3, 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"defective": [0.9] * 8 + [0, 0], "max_escape_rate": 0.1}, "No threshold stops 2 of 10"),
        ({"defective": [], "max_escape_rate": 0.1}, "no validation image has a defect"),
        (
            {"max_escape_rate": 0.05, "max_review_rate": 0.05, "max_false_reject_rate": 0.12},
            "max_review_rate of 0.05.* 10.1% of good validation parts fail and 10.1% go to review",
        ),
        (
            {"max_false_reject_rate": 0.01, "rules": {"classes": {"pit": {"threshold": 0.5}}}},
            "fixed threshold",
        ),
    ],
)
def test_a_limit_out_of_reach_is_an_error(arguments, message):
    with pytest.raises(LimitOutOfReachError, match=message):
        calibrate(**arguments)


def test_a_limit_on_reviews_raises_the_anomaly_threshold():
    scores = [0.5] * 89 + [1 + index / 10 for index in range(1, 11)]
    assert calibrate(good=[], anomaly_scores=scores).anomaly_threshold == 1
    assert calibrate(good=[], anomaly_scores=scores, max_review_rate=0.05).anomaly_threshold == 1.6


def test_a_model_without_a_detector_is_calibrated_on_good_parts():
    images = [ImageEvidence([], score, False, str(score)) for score in (0.2, 0.5, 0.9, 1.2)]
    calibration = calibrate_rules(images, {}, ThresholdSettings(), RuleSettings())
    assert dict(calibration.rates) == {"escape_rate": None, "false_reject_rate": 0, "review_rate": 0.25}
    assert calibration.notes == ("Validation has no defective part, so the escape rate is not measured.",)


CONFIDENCES = st.lists(st.floats(0.001, 0.999), min_size=1, max_size=30)


@given(CONFIDENCES, CONFIDENCES, st.floats(0, 0.5), st.floats(0, 0.5), st.integers(1, 3))
def test_limits_are_met_on_validation(defective, good, first_limit, second_limit, shots):
    for limits in (
        {"escape_rate": first_limit, "false_reject_rate": second_limit},
        {"escape_rate": first_limit, "review_rate": second_limit},
        {"false_reject_rate": first_limit, "review_rate": second_limit},
    ):
        settings = {f"max_{name}": limit for name, limit in limits.items()}
        rates = dict(calibrate(defective, good, shots=shots, **settings).rates)
        assert all(rates[name] <= limit + 1e-9 for name, limit in limits.items())


def test_the_allowed_escapes_are_those_of_the_exact_binomial_bound():
    assert [count_allowed_escapes(count, 0.02) for count in (1, 148, 149, 235, 236)] == [-1, -1, 0, 0, 1]


def test_the_escape_bound_is_exceeded_in_at_most_5_percent_of_calibrations():
    """With confidences uniform from 0 to 1, the true escape rate equals the review threshold."""
    rng = np.random.default_rng(0)
    calibrations = [calibrate(rng.uniform(0.001, 1, 50), [], max_escape_rate=0.1) for _ in range(400)]
    rates = np.array([each.review_thresholds["pit"] for each in calibrations])
    assert 0.01 < (rates > 0.1).mean() <= 0.05
