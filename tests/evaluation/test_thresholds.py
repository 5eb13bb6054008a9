import numpy as np
import pytest

from flawgate.boxes import Box
from flawgate.evaluation.scoring import score
from flawgate.evaluation.thresholds import choose_thresholds
from tests.evaluation.parts import ELSEWHERE, HERE, parts


def detections(name, hits=(), false_alarms=()):
    found = {f"{name} {index}": [Box(name, *HERE, confidence)] for index, confidence in enumerate(hits)}
    found.setdefault(f"{name} 0", []).extend(Box(name, *ELSEWHERE, confidence) for confidence in false_alarms)
    return found


def test_each_class_gets_a_threshold_inside_its_own_gap():
    predictions = detections("crack", [0.9] * 30, [0.5] * 30) | detections("dent", [0.1] * 30, [0.01] * 90)
    chosen = choose_thresholds(parts(crack=30, dent=30), predictions)
    assert 0.6 < chosen["crack"] < 0.85
    assert 0.015 < chosen["dent"] < 0.08


def test_a_perfect_validation_leaves_room_on_both_sides():
    chosen = choose_thresholds(parts(crack=10), detections("crack", [0.95] * 10, [0.002] * 50))
    assert chosen["crack"] == pytest.approx(0.25, abs=0.01)


def test_the_choice_is_near_the_best_f1_of_overlapping_confidences():
    random = np.random.default_rng(0)
    hits, false_alarms = random.beta(4, 3, 300), random.beta(1, 6, 1500)
    truth, predictions = parts(crack=300), detections("crack", hits, false_alarms)
    best = max(
        2 * (hits >= cut).sum() / ((hits >= cut).sum() + (false_alarms >= cut).sum() + 300) for cut in hits
    )
    assert score(truth, predictions, choose_thresholds(truth, predictions)).f1 > best - 0.01


def test_one_faint_box_does_not_open_a_class_to_noise():
    predictions = detections("crack", [0.8] * 50, [0.05] * 200) | detections("dent", [0.004])
    assert choose_thresholds(parts(crack=50, dent=1), predictions)["dent"] > 0.05


@pytest.mark.parametrize("dents", [0, 8], ids=["no validation box", "no hit"])
def test_a_class_without_evidence_follows_the_others(dents):
    predictions = detections("crack", [0.95] * 30, [0.5] * 30)
    chosen = choose_thresholds(parts(crack=30, dent=dents), predictions)
    assert chosen["dent"] == pytest.approx(chosen["crack"], abs=0.03)


def test_a_class_with_only_false_alarms_is_set_above_them():
    predictions = detections("crack", [0.9] * 30) | detections("dent", false_alarms=[0.4] * 20)
    assert choose_thresholds(parts(crack=30, dent=1), predictions)["dent"] > 0.4


def test_a_model_with_no_hit_gets_the_usual_threshold():
    assert choose_thresholds(parts(crack=5, dent=0), {}) == {"crack": 0.25, "dent": 0.25}
