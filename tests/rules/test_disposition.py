import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from flawgate.boxes import Box
from flawgate.rules import Rules, combine_dispositions
from flawgate.rules.curve import EvidenceTable, ImageEvidence, compute_operating_curve
from flawgate.rules.regions import is_inspected
from flawgate.settings.rules import RuleSettings

SIZE = {"mm_per_px": 0.1, "classes": {"pit": {"min_size_mm": 1.0}}}
COUNT = {"classes": {"pit": {"max_count": 2}}}
IGNORE = {"ignore_regions": ((0, 0, 20, 20),)}
INSPECT = {"inspect_regions": ((20, 20, 50, 50),)}


def make_rules(**settings):
    return Rules({"pit": 0.5, "crack": 0.4}, {"pit": 0.2}, 1.0, RuleSettings(**settings))


def make_pit(confidence=0.9, xyxy=(5, 5, 15, 15)):
    return Box("pit", *xyxy, confidence)


@pytest.mark.parametrize(
    ("settings", "proposals", "anomaly_score", "expected"),
    [
        ({}, [], None, "pass"),
        ({}, [make_pit(0.19)], 1.0, "pass"),
        ({}, [make_pit(0.2)], None, "review low_confidence"),
        ({}, [make_pit(0.5), make_pit(0.3)], None, "fail detection"),
        ({}, [Box("crack", 0, 0, 9, 9, 0.39)], None, "pass"),
        ({}, [], 1.01, "review anomaly"),
        ({}, [], float("nan"), "review anomaly"),
        ({}, [make_pit()], 2.0, "fail detection anomaly"),
        (SIZE, [make_pit(xyxy=(0, 0, 9.9, 9.9))], None, "pass"),
        (SIZE, [make_pit(xyxy=(0.1, 0, 10.1, 1))], None, "fail detection"),
        (SIZE, [Box("crack", 0, 0, 1, 1, 0.9)], None, "fail detection"),
        (COUNT, [make_pit()] * 2, None, "pass"),
        (COUNT, [make_pit()] * 3, None, "fail count"),
        (COUNT, [make_pit(), make_pit(), make_pit(0.3)], None, "review low_confidence"),
        (COUNT, [make_pit(), Box("crack", 0, 0, 9, 9, 0.9)], None, "fail detection"),
        (IGNORE, [make_pit(xyxy=(0, 0, 20, 20))], None, "pass"),
        (IGNORE, [make_pit(xyxy=(0, 0, 21, 20))], None, "fail detection"),
        (INSPECT, [make_pit(xyxy=(0, 0, 20, 60))], None, "pass"),
        (INSPECT, [make_pit(xyxy=(0, 0, 21, 21))], None, "fail detection"),
    ],
)
def test_the_rules_give_a_disposition_and_its_reasons(settings, proposals, anomaly_score, expected):
    outcome = make_rules(**settings).decide_disposition(proposals, anomaly_score)
    assert " ".join([outcome.disposition, *outcome.reasons]) == expected


def test_boxes_are_listed_on_their_side_of_the_threshold():
    boxes = [make_pit(0.9), make_pit(0.8, (0, 0, 2, 2)), make_pit(0.3), make_pit(0.1)]
    outcome = make_rules(**SIZE).decide_disposition(boxes)
    assert (outcome.detections, outcome.review_detections) == ([boxes[0]], [boxes[2]])


def test_labelled_defects_that_the_rules_accept_make_a_good_part():
    rules = make_rules(**COUNT)
    assert [rules.is_defective([make_pit(1)] * count) for count in range(4)] == [False, False, False, True]


@pytest.mark.parametrize(("threshold", "expected"), [(0.9, 0.9), (0.5, 0.2), (0.3, 0.2), (0.1, 0.1)])
def test_only_a_raised_threshold_removes_the_review_band_and_none_hides_an_anomaly(threshold, expected):
    rules = make_rules().override_thresholds({"pit": threshold})
    assert rules.stop_thresholds == {"pit": expected, "crack": 0.4}
    assert rules.decide_disposition([], 1.5).disposition == "review"


@pytest.mark.parametrize(
    ("dispositions", "expected"),
    [(["pass"], "pass"), (["pass", "review"], "review"), (["review", "fail", "pass"], "fail")],
)
def test_a_part_has_the_most_severe_disposition_of_its_images(dispositions, expected):
    assert combine_dispositions(iter(dispositions)) == expected


@pytest.mark.parametrize("dispositions", [[], ["pass", "invalid"]])
def test_a_part_without_inspected_images_has_no_disposition(dispositions):
    with pytest.raises(ValueError, match=r"empty|not in"):
        combine_dispositions(dispositions)


REGIONS = st.builds(
    lambda x, y, width, height: (x, y, x + width, y + height),
    *[st.integers(0, 9)] * 2,
    *[st.integers(2, 9)] * 2,
)


@given(st.lists(REGIONS, max_size=3), st.lists(REGIONS, max_size=4), REGIONS)
def test_regions_agree_with_a_pixel_mask(inspected, ignored, box):
    mask = np.full((20, 20), not inspected)
    for regions, value in ((inspected, True), (ignored, False)):
        for left, top, right, bottom in regions:
            mask[top:bottom, left:right] = value
    settings = RuleSettings(inspect_regions=tuple(inspected), ignore_regions=tuple(ignored))
    assert is_inspected(np.array(box), settings) == mask[box[1] : box[3], box[0] : box[2]].any()


BOXES = st.builds(
    lambda label, xyxy, confidence: Box(label, *xyxy, confidence),
    st.sampled_from(["pit", "crack"]),
    REGIONS,
    st.sampled_from([0.1, 0.2, 0.4, 0.5, 0.9]),
)


@given(st.lists(BOXES, max_size=6), st.sampled_from([None, 0.5, 2.0]), st.integers(0, 2))
def test_the_evidence_table_agrees_with_the_rules(boxes, anomaly_score, max_count):
    classes = {"pit": {"max_count": max_count, "min_size_mm": 0.5}}
    rules = make_rules(mm_per_px=0.1, classes=classes, ignore_regions=((0, 0, 9, 9),))
    rates = EvidenceTable([ImageEvidence(boxes, anomaly_score, False, "a")], rules).measure_rates(rules)
    disposition = rules.decide_disposition(boxes, anomaly_score).disposition
    assert (rates.false_reject_rate, rates.review_rate) == (disposition == "fail", disposition == "review")


def test_the_curve_passes_through_the_chosen_point_and_weights_parts_equally():
    defective = [("a", 0.9), ("b", 0.1), ("b", 0.3)]
    images = [ImageEvidence([make_pit(value)], None, True, group) for group, value in defective]
    images += [ImageEvidence([make_pit(value)], None, False, str(value)) for value in (0.6, 0.3, 0.1, 0.01)]
    rates = {
        point.factor: (point.escape_rate, point.false_reject_rate, point.review_rate)
        for point in compute_operating_curve(images, make_rules())
    }
    assert [rates[factor] for factor in (8, 4, 1, 0.25)] == [
        *[(1, 0, 0), (0.5, 0, 0)],
        *[(0.25, 0.25, 0.25), (0, 0.25, 0.5)],
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": {"pit": {"min_size_mm": 1.0}}}, "classes.pit.min_size_mm requires mm_per_px"),
        ({"classes": {"pit": {"threshold": 0.2, "review_threshold": 0.3}}}, "at most threshold"),
        ({"inspect_regions": ((0.1, 0.1, 0.9, 0.9),)}, "in pixels"),
        ({"ignore_regions": ((50, 50, 20, 20),)}, "left < right"),
    ],
)
def test_contradictory_rules_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        RuleSettings(**settings)
