import base64

import numpy as np
import pytest
from label_studio_sdk.converter.brush import mask2rle

from flawgate.errors import FlawgateError
from tests.dataset.exports import PIT, SCRATCH, encode, picture, reasons, region
from tests.dataset.mask_files import draw_mask

IMAGES = {"a b+.png": picture(1), "other.png": picture(2)}


def export(*annotations, data=None, **task):
    return {"export.json": [{"data": data or {"image": "a b+.png"}, "annotations": annotations, **task}]}


def annotation(*boxes, minute=0, **extra):
    return {"result": [region(box) for box in boxes], "updated_at": f"2026-03-01T10:{minute:02}:00Z", **extra}


CHOSEN = {
    "unreviewed": (export(), None),
    "skipped with boxes": (export(annotation(PIT, was_cancelled=True)), None),
    "draft and prediction": (export(drafts=[annotation(PIT)], predictions=[annotation(PIT)]), None),
    "submitted empty": (export(annotation()), []),
    "latest": (export(annotation(PIT, minute=9), annotation(SCRATCH)), [PIT]),
    "ground truth": (export(annotation(PIT, minute=9), annotation(SCRATCH, ground_truth=True)), [SCRATCH]),
    "later skip": (export(annotation(PIT), annotation(minute=9, was_cancelled=True)), [PIT]),
}


@pytest.mark.parametrize(("files", "boxes"), CHOSEN.values(), ids=CHOSEN)
def test_only_submitted_work_is_a_label(importer, files, boxes):
    importer(IMAGES | files, unlabelled_is_good=True)
    assert importer.boxes["a b+.png"] == boxes


def test_a_box_turns_in_pixels_about_its_top_left_corner(importer):
    importer(IMAGES | export({"result": [region(("pit", 40, 10, 80, 20), rotation=30)]}))
    assert importer.boxes["a b+.png"] == [("pit", 35, 10, 74.641, 38.6603)]


def test_a_polygon_takes_its_class_from_a_separate_result(importer):
    points = [[12.5, 12.5], [37.5, 20], [20, 37.5]]
    results = [
        {"id": "r", "type": "polygon", "value": {"points": points}},
        {"id": "r", "type": "labels", "value": {"points": points, "labels": ["scratch"]}},
    ]
    importer(IMAGES | export({"result": results}))
    assert importer.boxes["a b+.png"] == [SCRATCH]


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ({"type": "choices", "value": {"choices": ["scrap"]}}, "no region"),
        ({"type": "keypointlabels", "value": {"keypointlabels": ["pit"]}}, "'keypointlabels'"),
    ],
)
def test_a_defect_with_no_outline_is_not_a_good_part(importer, result, reason):
    assert reason in reasons(importer(IMAGES | export({"result": [result]})).set_aside)["a b+.png"]


@pytest.mark.parametrize(
    "address",
    [
        "s3://bucket/line/a b+.png",
        "/data/upload/2/8b7b6f0a-a_b+.png",
        "/data/local-files/?d=line%2Fa%20b+.png",
        "https://store.invalid/bucket/a%20b%2B.png?signature=x",
        "/tasks/1/resolve/?fileuri=" + base64.urlsafe_b64encode(b"s3://bucket/a b+.png").decode(),
    ],
)
def test_every_kind_of_address_finds_its_image(importer, address):
    importer(IMAGES | export(annotation(PIT), data={"photo": address, "lot": "7"}))
    assert importer.boxes["a b+.png"] == [PIT]


def test_json_min_is_refused_with_the_remedy(importer):
    with pytest.raises(FlawgateError, match=r"JSON-MIN.*Export the project as JSON"):
        importer(IMAGES | {"export.json": [{"image": "a b+.png", "annotator": 1, "annotation_id": 1}]})


def create_mask_region(region_type, **value):
    return region(PIT) | {"type": region_type, "value": {region_type: ["pit"], **value}}


ALPHA = draw_mask((40, 11, 7, 37, 25), (255, *SCRATCH[1:]), (255, *PIT[1:]))
DATA_URL = "data:image/png;base64," + base64.b64encode(encode(np.dstack([ALPHA * 0] * 3 + [ALPHA]))).decode()


@pytest.mark.parametrize(
    "result",
    [
        create_mask_region("brushlabels", format="rle", rle=mask2rle(ALPHA)),
        create_mask_region("bitmasklabels", imageDataURL=DATA_URL),
    ],
    ids=["brush", "bitmask"],
)
def test_mask_region_gives_a_box_for_each_stroke(importer, result):
    importer(IMAGES | export({"result": [result]}))
    assert importer.boxes["a b+.png"] == [("pit", *SCRATCH[1:]), PIT]


@pytest.mark.parametrize(
    ("rle", "reason"),
    [
        (mask2rle(ALPHA)[:-9], "truncated"),
        (mask2rle(ALPHA * 0), "no pixels"),
        (mask2rle(ALPHA[1:]), "expected 4"),
    ],
    ids=["truncated", "empty", "another size"],
)
def test_invalid_brush_sets_its_image_aside(importer, rle, reason):
    result = importer(IMAGES | export({"result": [create_mask_region("brushlabels", rle=rle)]}))
    assert reason in reasons(result.set_aside)["a b+.png"]


TWO_KEYS = {"image": "a b+.png", "back": "other.png"}


@pytest.mark.parametrize(
    ("data", "targets", "expected"),
    [
        (TWO_KEYS, [{"to_name": "back"}, {"to_name": "image"}], [[PIT], [SCRATCH]]),
        (TWO_KEYS, [{"to_name": "back"}] * 2, [None, [PIT, SCRATCH]]),
        (TWO_KEYS, [], [[], None]),
        ({"pages": list(TWO_KEYS.values())}, [{"item_index": 1}] * 2, [[], [PIT, SCRATCH]]),
    ],
    ids=["both images", "reference image", "no regions", "list of images"],
)
def test_regions_go_to_the_image_that_they_name(importer, data, targets, expected):
    results = [region(box) | target for box, target in zip((SCRATCH, PIT), targets, strict=False)]
    importer(IMAGES | export({"result": results}, data=data), unlabelled_is_good=True)
    assert importer.boxes == dict(zip(IMAGES, expected, strict=True))


def test_unknown_to_name_sets_every_image_of_the_task_aside(importer):
    files = export({"result": [region(PIT) | {"to_name": "img2"}]}, data=TWO_KEYS)
    assert reasons(importer(IMAGES | files | {"c.png": picture(3)}).set_aside).keys() == IMAGES.keys()
