from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.boxes import Box
from flawgate.evaluation.comparison import Comparison, compare
from flawgate.settings.gate import GateSettings
from tests.evaluation.parts import ELSEWHERE, model, parts

SMALL = parts(good=22, crack=34, dent=34)
LARGE = parts(good=300, crack=600, dent=600)


def judge(truth, candidate, champion, best_so_far=None, **settings):
    return compare(
        truth, candidate, champion, GateSettings(resamples=400, **settings), best_so_far=best_so_far
    )


def blocking(comparison):
    return {check.title for check in comparison.checks if check.outcome in ("fail", "unsure")}


def still_failing_parts(contender, truth, label):
    """Adds a stray box to every defective part, so that misses are not escapes."""
    stray = Box(label, *ELSEWHERE, 0.6)
    extra = {
        image: [stray] for image, boxes in truth.boxes.items() if boxes and image not in contender.predictions
    }
    return replace(contender, predictions={**contender.predictions, **extra})


def test_a_clearly_better_model_gets_through_on_90_images():
    result = judge(SMALL, model(SMALL, crack=range(30, 31), false_rejects=1), model(SMALL, crack=7, dent=6))
    assert (result.verdict, result.sets_new_best, result.more_images_needed) == ("promote", True, None)
    assert result.reasons[0].startswith("mAP50 is 98.5% against 80.7% for the champion (+17.8 points")
    assert "rule out a loss beyond the margin in: False-reject rate" in result.reasons[-1]


def test_a_clearly_worse_model_is_rejected():
    result = judge(SMALL, model(SMALL, crack=12, dent=12), model(SMALL))
    assert (result.verdict, result.sets_new_best, result.more_images_needed) == ("reject", False, None)
    assert "worse by more than the 1.5 points allowed, and not by chance" in result.reasons[0]


def test_two_perfect_models_on_few_images_are_not_shown_equal():
    result = judge(SMALL, model(SMALL), model(SMALL))
    assert result.verdict == "hold"
    assert all(check.interval[0] < 0 < check.interval[1] for check in result.checks)


@pytest.mark.parametrize(
    "misses",
    [
        pytest.param(lambda count: (0, 0), id="identical"),
        pytest.param(lambda count: (count // 20, range(count - count // 20, count)), id="different misses"),
    ],
)
def test_about_as_many_images_as_a_hold_asks_for_settle_it(misses):
    def verdict_at(count):
        truth, (ours, theirs) = parts(crack=count), misses(count)
        return compare(truth, model(truth, crack=ours), model(truth, crack=theirs), GateSettings())

    held = verdict_at(60)
    assert f"About {held.more_parts_needed:,} more test parts" in " ".join(held.reasons)
    assert held.more_images_needed == held.more_parts_needed
    assert verdict_at(round((60 + held.more_images_needed) * 1.5)).verdict == "promote"
    assert verdict_at((60 + held.more_images_needed) // 2).verdict == "hold"


def test_many_shots_of_three_parts_are_three_parts():
    truth = parts(crack=3, shots=100)
    result = judge(truth, model(truth), model(truth, crack=range(0, 300, 2)))
    assert result.verdict == "hold"
    assert "at least 5 separate defective test parts to compare on, and there are 3" in result.reasons[0]


@pytest.mark.parametrize("has_champion", [True, False])
@pytest.mark.parametrize("truth", [parts(crack=0), parts(good=50, crack=0), parts(crack=1), parts(crack=4)])
def test_a_tiny_test_set_holds(truth, has_champion):
    assert judge(truth, model(truth), model(truth, crack=9) if has_champion else None).verdict == "hold"


def test_a_gain_overall_does_not_buy_a_loss_in_one_class():
    truth = parts(crack=100, dent=100, rust=100)
    result = judge(truth, model(truth, rust=25), model(truth, crack=40, dent=40))
    assert (result.verdict, blocking(result)) == ("reject", {"AP50 of rust"})


def test_bad_luck_in_one_class_weighs_less_among_many():
    def outcome(others):
        truth = parts(rust=20, **{f"class{index}": 20 for index in range(others)})
        checks = judge(truth, model(truth, rust=4), model(truth)).checks
        return next(check.outcome for check in checks if check.class_name == "rust")

    assert (outcome(1), outcome(20)) == ("unsure", "tolerated")


def test_one_lucky_box_of_a_rare_class_does_not_carry_the_mean():
    truth = parts(crack=300, rust=1)
    result = judge(truth, model(truth, crack=36), model(truth, crack=20, rust=1))
    assert result.verdict == "reject"
    assert result.checks[0].difference < 0
    assert "mAP50 here leaves out rust" in result.reasons[-1]


@pytest.mark.parametrize(
    ("boxes", "verdict", "outcome"), [(1, "promote", "tolerated"), (3, "hold", "unsure")]
)
def test_losing_a_whole_rare_class(boxes, verdict, outcome):
    truth = parts(crack=200, rust=boxes)
    result = judge(truth, model(truth, rust=boxes), model(truth, crack=50))
    assert (result.verdict, result.checks[-1].outcome) == (verdict, outcome)
    assert "AP50 of rust" in " ".join(result.reasons)


def test_more_false_rejects_block_a_better_detector():
    result = judge(LARGE, model(LARGE, false_rejects=30), model(LARGE, crack=100, dent=100))
    assert (result.verdict, blocking(result)) == ("reject", {"False-reject rate"})


def test_more_escapes_block_a_better_detector():
    champion = still_failing_parts(model(LARGE, crack=200, dent=200), LARGE, "crack")
    result = judge(LARGE, model(LARGE, crack=40, dent=40), champion)
    assert (result.verdict, blocking(result)) == ("reject", {"Escape rate"})


def test_bad_thresholds_block_an_equal_ranking():
    candidate = replace(model(LARGE), thresholds={"crack": 0.5, "dent": 0.95})
    assert blocking(judge(LARGE, candidate, model(LARGE))) == {"F1", "Escape rate"}


def test_margins_are_settings():
    pair = model(LARGE, crack=36, dent=36), model(LARGE)
    assert judge(LARGE, *pair).verdict == "reject"
    assert judge(LARGE, *pair, map50_margin=0.1, f1_margin=0.1, escape_margin=0.1).verdict == "promote"


def test_a_dropped_class_is_rejected_unless_the_dataset_dropped_it():
    truth = parts(crack=300, dent=0)
    candidate, champion = model(truth, ["crack"]), model(truth, crack=50)
    result = judge(truth, candidate, champion)
    assert (result.verdict, result.reasons) == (
        "reject",
        ("The champion detects dent, and the candidate does not.",),
    )
    assert judge(replace(truth, classes=["crack"]), candidate, champion).verdict == "promote"


@pytest.mark.parametrize(
    ("dents", "missed", "verdict", "reason"),
    [
        pytest.param(60, {"dent": 30}, "promote", "meets the limit of 10.0% in gate.new_class", id="works"),
        pytest.param(60, {"dent": 60}, "reject", "misses the limit of 10.0% in gate.new_class", id="useless"),
        pytest.param(2, {"dent": 2}, "hold", "though that may be chance", id="thin"),
        pytest.param(0, {}, "hold", "The new class dent is on no test image", id="unseen"),
        pytest.param(60, {"crack": 30}, "reject", "mAP50 is 89.1% against 100.0%", id="hides no loss"),
    ],
)
def test_a_new_class(dents, missed, verdict, reason):
    truth = parts(crack=299, dent=dents)
    result = judge(truth, model(truth, **missed), model(truth, ["crack"]))
    assert result.verdict == verdict
    assert reason in " ".join(result.reasons)


@pytest.mark.parametrize(
    ("faults", "verdict", "blocked_by"),
    [
        pytest.param({"crack": 6, "dent": 4, "false_rejects": 4}, "promote", set(), id="honest on hard data"),
        pytest.param({"crack": 33, "dent": 33}, "reject", {"mAP50", "F1", "Escape rate"}, id="undertrained"),
        pytest.param({"false_rejects": 22}, "reject", {"False-reject rate"}, id="fails every good part"),
    ],
)
def test_a_first_model(faults, verdict, blocked_by):
    result = judge(SMALL, model(SMALL, **faults), None)
    assert (result.verdict, blocking(result), result.sets_new_best) == (
        verdict,
        blocked_by,
        verdict == "promote",
    )


@pytest.mark.parametrize(("latency_ms", "verdict"), [(20.0, "promote"), (20.1, "reject"), (None, "hold")])
def test_the_latency_budget(latency_ms, verdict):
    result = judge(SMALL, model(SMALL, latency_ms=latency_ms), None, max_latency_ms=20.0)
    assert (result.verdict, result.more_images_needed) == (verdict, None)
    assert "budget of 20 ms" in " ".join(result.reasons)


def succession(truth, models):
    """The verdict on each model after the first, with the champion and the best kept as publishing does."""
    champion = best = models[0]
    verdicts = []
    for candidate in models[1:]:
        result = judge(truth, candidate, champion, None if best is champion else best)
        verdicts.append(result.verdict)
        champion = candidate if result.verdict == "promote" else champion
        best = candidate if result.sets_new_best else best
    return verdicts


def test_small_losses_do_not_add_up():
    truth = parts(crack=3000)
    models = [model(truth, crack=15 + 30 * step) for step in range(4)]
    assert judge(truth, models[2], models[1]).verdict == "promote"
    assert succession(truth, models) == ["promote", "reject", "reject"]


def test_gains_elsewhere_do_not_walk_one_class_downhill():
    models = [model(LARGE, crack=400 - 100 * step, dent=40 * step) for step in range(3)]
    assert judge(LARGE, models[2], models[1]).verdict == "promote"
    assert succession(LARGE, models) == ["promote", "reject"]


counts = st.integers(0, 12)


@given(counts, counts, counts, st.integers(1, 3), counts, counts, counts)
def test_any_small_comparison_explains_itself_and_survives_storage(
    good, cracks, dents, shots, ours, theirs, rejects
):
    truth = parts(good=good, shots=shots, crack=cracks, dent=dents)
    result = judge(truth, model(truth, crack=ours, false_rejects=rejects), model(truth, crack=theirs))
    assert result.reasons[0] in result.summary()
    assert "nan" not in result.summary()
    assert Comparison.model_validate_json(result.model_dump_json()) == result
    assert result.verdict != "promote" or ours < theirs


def test_a_verdict_and_reasons_are_enough():
    assert Comparison(verdict="hold", reasons=["Rolled back."]).summary() == "Verdict: hold\n- Rolled back."


def rename_predictions(reference_model, old_name, new_name):
    """Return the model as if it had been trained when the class `old_name` was called `new_name`."""

    def rename_box(box):
        return box._replace(label=new_name) if box.label == old_name else box

    classes = [new_name if name == old_name else name for name in reference_model.classes]
    predictions = {
        image: list(map(rename_box, boxes)) for image, boxes in reference_model.predictions.items()
    }
    return replace(
        reference_model, predictions=predictions, classes=classes, thresholds=dict.fromkeys(classes, 0.5)
    )


@pytest.mark.parametrize("role", ["champion", "best_so_far"])
@pytest.mark.parametrize(
    "part_counts",
    [
        pytest.param({"crack": 200}, id="a shared class"),
        pytest.param({}, id="no shared class"),
        pytest.param({"gouge": 0}, id="a shared class with no boxes"),
        pytest.param({"crack": 200, "rust": 300}, id="a gain on a new class"),
    ],
)
def test_a_class_that_the_reference_calls_otherwise_hides_no_escapes(part_counts, role):
    ground_truth = parts(dent=100, **part_counts)
    known_classes = [name for name in ground_truth.classes if name != "rust"]
    reference_model = rename_predictions(model(ground_truth, known_classes, crack=30), "dent", "gouge")
    candidate_model = model(ground_truth, dent=40)
    references = {"champion": model(ground_truth, dent=90, crack=30), role: reference_model}
    result = judge(ground_truth, candidate_model, **references)
    # With no shared class, the limit for a first model also blocks.
    assert (result.verdict, blocking(result) - {"Escape rate"}) == ("reject", {"Escape rate of dent"})


def test_escapes_that_are_spread_over_rare_new_classes_add_up():
    rare_classes = [f"rare{index}" for index in range(12)]
    ground_truth = parts(crack=200, **dict.fromkeys(rare_classes, 4))
    champion = still_failing_parts(model(ground_truth, ["crack"], crack=50), ground_truth, "crack")
    result = judge(ground_truth, model(ground_truth, **dict.fromkeys(rare_classes, 1)), champion)
    assert (result.verdict, blocking(result)) == ("reject", {f"Escape rate of {' or '.join(rare_classes)}"})


@pytest.mark.parametrize(("false_rejects", "verdict"), [(0, "promote"), (30, "reject")])
def test_with_no_shared_boxes_the_limits_and_both_rates_decide(false_rejects, verdict):
    ground_truth = parts(good=100, dent=100, gouge=0)
    champion = rename_predictions(model(ground_truth, dent=5), "dent", "gouge")
    assert judge(ground_truth, model(ground_truth, false_rejects=false_rejects), champion).verdict == verdict
