import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from flawgate.boxes import Box
from flawgate.dataset.formats import voc
from flawgate.dataset.versions import open_dataset
from flawgate.errors import FlawgateError
from flawgate.evaluation.bootstrap import Bootstrap
from flawgate.evaluation.matching import Matches
from flawgate.evaluation.metrics import average_precision
from flawgate.evaluation.scoring import Score, found_boxes, mean_ap50, score
from flawgate.gating import evidence
from tests.evaluation.parts import ELSEWHERE, HERE, model, parts, truth_of

CLASSES = ["crack", "dent", "rust"]
HALF = dict.fromkeys(CLASSES, 0.5)


def as_coco(truth, boxes_by_image):
    placed = [(id, box) for id, image in enumerate(truth.boxes, 1) for box in boxes_by_image.get(image, ())]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": id + 1} for id in range(len(truth.boxes))],
        "categories": [{"id": id} for id in range(len(truth.classes))],
        "annotations": [
            {
                "id": id,
                "image_id": image,
                "category_id": truth.classes.index(box.label),
                "bbox": [box.x1, box.y1, box.width, box.height],
                "area": box.width * box.height,
                "iscrowd": 0,
                "score": box.confidence,
            }
            for id, (image, box) in enumerate(placed, 1)
        ],
    }
    coco.createIndex()
    return coco


def assert_equals_pycocotools(truth, predictions):
    evaluation = COCOeval(as_coco(truth, truth.boxes), as_coco(truth, predictions), "bbox")
    evaluation.params.areaRng, evaluation.params.maxDets = [[0, 1e10]], [100]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, 0]  # IoU, recall, class
    measured = precision[0, 0] >= 0

    ours = score(truth, predictions, dict.fromkeys(truth.classes, 0.5))
    assert [of.ap50 is not None for of in ours.classes.values()] == measured.tolist()
    if not measured.any():
        assert ours.map50 is ours.map50_95 is None
        return
    assert ours.map50 == pytest.approx(precision[0][:, measured].mean(), abs=1e-6)
    assert ours.map50_95 == pytest.approx(precision[..., measured].mean(), abs=1e-6)
    assert mean_ap50(truth, predictions) == pytest.approx(ours.map50)
    for index in np.flatnonzero(measured):
        of = ours.classes[truth.classes[index]]
        assert of.ap50 == pytest.approx(precision[0, :, index].mean(), abs=1e-6)
        assert of.pr_curve == pytest.approx(precision[0, :, index], abs=6e-4)


def noisy_predictions(truth, random, tries=3):
    return {
        image: [
            Box(
                box.label if random.random() < 0.9 else str(random.choice(truth.classes)),
                *(box.xyxy + random.uniform(-0.2, 0.2, 4) * ([box.width, box.height] * 2)).tolist(),
                round(random.random(), 2),
            )
            for box in boxes
            for _ in range(random.integers(tries + 1))
        ]
        for image, boxes in truth.boxes.items()
    }


def grid_boxes(confidences):
    """On so coarse a grid, ties in IoU and confidence, and IoUs exactly on a step, are common."""
    corner, side = st.integers(0, 2), st.integers(2, 5)
    box = st.builds(
        lambda label, x, y, width, height, confidence: Box(label, x, y, x + width, y + height, confidence),
        *(st.sampled_from(CLASSES), corner, corner, side, side, st.sampled_from(confidences)),
    )
    return st.lists(box, max_size=8)


@given(st.lists(st.tuples(grid_boxes([1.0]), grid_boxes([0.2, 0.5, 0.9])), min_size=1, max_size=8))
def test_map_equals_pycocotools_with_ties_empty_images_and_absent_classes(images):
    truth = truth_of({str(index): true for index, (true, _) in enumerate(images)}, CLASSES)
    assert_equals_pycocotools(truth, {str(index): found for index, (_, found) in enumerate(images)})


@pytest.mark.parametrize("boxes", [20, 100, 137])
def test_map_equals_pycocotools_where_recall_falls_on_a_step(boxes):
    truth = parts(crack=boxes, dent=boxes)
    assert_equals_pycocotools(truth, noisy_predictions(truth, np.random.default_rng(boxes)))


def test_map_equals_pycocotools_on_neu_det_labels(real_data):
    boxes = {}
    for path in sorted((real_data / "neu-det").glob("*/*.xml"))[::6]:
        [labels] = voc.read(path.name, etree.parse(path).getroot()).labels
        boxes[path.name] = [
            Box(shape.label, *np.min(shape.points, axis=0), *np.max(shape.points, axis=0))
            for shape in labels.shapes
        ]
    truth = truth_of(boxes)
    assert len(truth.classes) == 6
    assert_equals_pycocotools(truth, noisy_predictions(truth, np.random.default_rng(0)))


def test_map_equals_pycocotools_on_a_trained_models_boxes(workspace):
    dataset = open_dataset(workspace.data)
    samples = dataset.in_split("test")
    champion = evidence.GatedModel(workspace.fetch_model("1"), "1").predict_samples(
        dataset, samples, workspace.state_directory / "p"
    )
    assert_equals_pycocotools(evidence.build_ground_truth(samples, dataset.classes), champion.predictions)


def test_the_later_of_two_equally_good_true_boxes_is_taken():
    truth = truth_of({"a": [Box("crack", 0, 0, 10, 10), Box("crack", 4, 0, 14, 10)]})
    predictions = {"a": [Box("crack", 2, 0, 12, 10, 0.9), Box("crack", 0, 0, 10, 10, 0.8)]}
    assert mean_ap50(truth, predictions) == 1
    assert_equals_pycocotools(truth, predictions)


def test_ap_stops_at_100_detections_and_recall_does_not():
    truth = parts(crack=1)
    predictions = {"crack 0": [Box("crack", *ELSEWHERE, 0.9)] * 100 + [Box("crack", *HERE, 0.8)]}
    result = score(truth, predictions, HALF)
    assert (result.map50, result.recall) == (0, 1)
    assert_equals_pycocotools(truth, predictions)


def test_a_redraw_scores_as_the_redrawn_images_would():
    truth = parts(crack=12, shots=2)
    random = np.random.default_rng(3)
    predictions = {
        image: [box._replace(confidence=random.random()) for box in boxes]
        for image, boxes in noisy_predictions(truth, random).items()
    }
    matches, bootstrap = Matches(truth, predictions), Bootstrap(truth, 20)
    draws = average_precision(matches, bootstrap, "crack", matches.is_hit).draws
    assert draws.std() > 0.01
    for ap, times in zip(draws, bootstrap.blocks[0].T.astype(int), strict=True):
        drawn = dict(enumerate(np.repeat(list(truth.boxes), times[bootstrap.group_of_image])))
        redrawn = truth_of({key: truth.boxes[image] for key, image in drawn.items()})
        assert ap == pytest.approx(
            mean_ap50(redrawn, {key: predictions[image] for key, image in drawn.items()})
        )


@pytest.fixture
def shift():
    boxes = {
        "found": [Box("crack", *HERE), Box("dent", *ELSEWHERE)],
        "misnamed": [Box("crack", *HERE)],
        "escaped": [Box("dent", *HERE)],
        "good": [],
        "rejected": [],
    }
    predictions = {
        "found": [Box("crack", *HERE, 0.5)],
        "misnamed": [Box("dent", *HERE, 0.9)],
        "escaped": [Box("dent", *HERE, 0.49)],
        "rejected": [Box("rust", *HERE, 0.7)],
        "not in the truth": [Box("crack", *HERE, 0.99)],
    }
    return truth_of(boxes, CLASSES), predictions


def test_served_figures_count_boxes_at_or_above_the_threshold(shift):
    result = score(*shift, HALF)
    assert (result.precision, result.recall, result.f1) == pytest.approx((1 / 3, 1 / 4, 2 / 7))
    assert (result.escape_rate, result.false_reject_rate) == pytest.approx((1 / 3, 1 / 2))
    assert score(*shift, {**HALF, "dent": 0.4}).escape_rate == 0


def test_confusion_rows_are_true_classes_and_the_last_is_nothing(shift):
    assert score(*shift, HALF).confusion.counts == ((1, 1, 0, 0), (0, 0, 0, 2), (0, 0, 0, 0), (0, 0, 1, 0))


def test_found_boxes_follow_the_order_of_the_truth(shift):
    expected = {"found": [True, False], "misnamed": [False], "escaped": [False], "good": [], "rejected": []}
    assert found_boxes(*shift, HALF) == expected


def test_a_class_with_no_true_box_is_not_measured_and_not_averaged(shift):
    result = score(*shift, HALF)
    rust = json.loads(result.model_dump_json())["classes"]["rust"]
    assert (rust["ap50"], rust["recall"], rust["f1"], rust["precision"]) == (None, None, None, 0)
    assert result.map50 == pytest.approx((result.classes["crack"].ap50 + result.classes["dent"].ap50) / 2)
    assert "not measured" in result.summary()


@pytest.mark.parametrize("truth", [parts(), parts(good=3, crack=0)], ids=["no images", "only good parts"])
def test_nothing_to_find(truth):
    result = score(truth, {}, HALF)
    assert result.map50 is result.f1 is result.escape_rate is None
    assert result.false_reject_rate == (0 if truth.boxes else None)


def test_a_score_is_the_same_every_time_and_survives_storage(shift):
    assert Score.model_validate_json(score(*shift, HALF).model_dump_json()) == score(*shift, HALF)


def test_no_escape_in_30_parts_allows_about_three_in_30():
    truth = parts(crack=30)
    low, high = score(truth, model(truth).predictions, HALF).intervals["escape_rate"]
    assert (low, high) == (0, pytest.approx(0.1, abs=0.01))


def test_more_shots_of_the_same_parts_do_not_narrow_an_interval():
    once, tenfold = parts(crack=20), parts(crack=20, shots=10)
    single = score(once, model(once, crack=5).predictions, HALF).intervals["recall"]
    assert score(tenfold, model(tenfold, crack=50).predictions, HALF).intervals["recall"] == pytest.approx(
        single
    )


def test_a_rate_interval_covers_the_true_rate():
    truth, random = parts(crack=60), np.random.default_rng(0)
    covered = 0
    for escapes in random.binomial(60, 0.1, size=60).tolist():
        low, high = score(truth, model(truth, crack=escapes).predictions, HALF).intervals["escape_rate"]
        covered += low <= 0.1 <= high
        assert high - low < 0.3
    assert covered >= 55


def test_a_detected_class_needs_a_threshold(shift):
    with pytest.raises(FlawgateError, match="detects dent and has no threshold"):
        score(*shift, {"crack": 0.5})
