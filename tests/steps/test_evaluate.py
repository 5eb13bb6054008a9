import pytest

from flawgate.artifacts.model_card import CARD_FILE, ModelCard
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.versions import open_dataset
from flawgate.errors import InvalidFrameError, SettingsError
from flawgate.inspection.inspector import Inspector
from flawgate.settings.inspection import InspectionSettings
from flawgate.steps.evaluate import evaluate_candidate


@pytest.fixture
def evaluate(workspace, monkeypatch, tmp_path):
    monkeypatch.setattr("flawgate.steps.evaluate._NMS_IOUS", (0.5,))
    monkeypatch.setattr("flawgate.steps.evaluate.generate_quantized_networks", lambda *_: ())
    exported = workspace.build / "exported" / workspace.registry.get_version("1").lineage.candidate
    return lambda **sections: evaluate_candidate(
        exported,
        workspace.data,
        workspace.build / "split.json",
        InspectionSettings(anomaly={"enabled": False}, **sections),
        tmp_path / "evaluated",
    )


def test_the_images_past_those_that_choose_nms_are_scored_too(evaluate, monkeypatch):
    monkeypatch.setattr("flawgate.steps.evaluate._try_float16", lambda *_: None)
    whole = evaluate(frame_check={"enabled": False}).validation
    monkeypatch.setattr("flawgate.gating.candidate_evaluator._NMS_TUNING_IMAGE_COUNT", 20)
    assert whole.images > 20
    assert evaluate(frame_check={"enabled": False}).validation == whole


def test_each_precision_serves_the_dispositions_that_were_calibrated(evaluate, workspace, tmp_path):
    dataset = open_dataset(workspace.data)
    samples = SplitLists.load(workspace.build / "split.json").get_samples("val", dataset)
    rules = {"mm_per_px": 0.1, "classes": {dataset.classes[0]: {"min_size_mm": 3.0}}}
    candidate = evaluate(rules=rules | {"ignore_regions": ((0, 0, 128, 50),)})
    model_directory = tmp_path / "evaluated/model"
    card = ModelCard.load(model_directory / CARD_FILE)
    assert (card.precisions, card.rules) == (("float32", "float16"), candidate.inspection.rules)
    for precision, calibration in card.calibrations.items():
        inspector = Inspector.load_precision(model_directory, "1", precision)
        defective = [sample for sample in samples if inspector.rules.is_defective(sample.boxes)]
        assert 20 < len(defective) < sum(bool(sample.boxes) for sample in samples)
        results = list(inspector.inspect_images(map(dataset.image_bytes, defective)))
        escape_rate = sum(result.verdict == "pass" for result in results) / len(results)
        assert escape_rate == pytest.approx(calibration.rates.escape_rate)
    with pytest.raises(InvalidFrameError, match="too dark"):
        inspector.inspect_image(results[0].pixels // 10)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"classes": {"scrach": {"max_count": 1}}}, "rules.classes names 'scrach'"),
        ({"inspect_regions": ((500, 500, 600, 600),)}, "leave nothing of a 128×128 px image"),
        ({"inspect_regions": ((0, 0, 2, 2),)}, r"accept all \d+ images that have a labelled defect"),
    ],
)
def test_rules_that_would_pass_defects_by_mistake_are_refused(evaluate, rules, message):
    with pytest.raises(SettingsError, match=message):
        evaluate(rules=rules)
