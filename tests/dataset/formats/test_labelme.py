import base64

import pytest

from tests.dataset.exports import FORMATS, PIT, SCRATCH, picture, reasons
from tests.dataset.mask_files import encode_mask

IMAGES = {"a.png": picture(1), "other.png": picture(2)}


def shape(kind, *points, group_id=None):
    return {"label": "pit", "shape_type": kind, "points": points, "group_id": group_id}


SHAPES = {
    "polygon": [shape("polygon", (10, 30), (20, 10), (30, 25))],
    "mask": [
        shape("mask", (8, 9), (31, 32))
        | {"mask": base64.b64encode(encode_mask((1, 2, 1, 22, 21), size=(24, 24))).decode()}
    ],
    "circle": [shape("circle", (20, 20), (26, 28))],
    "pieces": [shape("line", (10, 10), (12, 12), group_id=0), shape("line", (28, 28), (30, 30), group_id=0)],
}


@pytest.mark.parametrize("shapes", SHAPES.values(), ids=SHAPES)
def test_a_shape_gives_its_enclosing_box(importer, shapes):
    importer(IMAGES | {"a.json": {"shapes": shapes}})
    assert importer.boxes["a.png"] == [("pit", 10, 10, 30, 30)]


@pytest.mark.parametrize(
    ("document", "reason"),
    [({"shapes": [shape("point", (9, 9))]}, "no area"), ({"shapes": [], "flags": {"scrap": True}}, "flags")],
    ids=["point", "flag"],
)
def test_a_defect_with_no_outline_is_not_a_good_part(importer, document, reason):
    assert reason in reasons(importer(IMAGES | {"a.json": document}).set_aside)["a.png"]


def test_an_image_that_exists_only_inside_its_label_file_is_used(importer):
    importer({"a.json": {"shapes": SHAPES["circle"], "imageData": base64.b64encode(picture(1)).decode()}})
    (sample,) = importer.dataset.labelled
    assert importer.dataset.image_bytes(sample) == picture(1)


@pytest.mark.parametrize("writer", FORMATS)
def test_ignore_label_is_not_a_class_in_any_format(importer, writer):
    ignored = ("__ignore__", *PIT[1:])
    result = importer(IMAGES | writer({"a.png": [SCRATCH, ignored], "other.png": [ignored]}))
    assert (importer.boxes, result.classes) == ({"a.png": [SCRATCH], "other.png": []}, ("scratch",))
