import io
from dataclasses import replace
from urllib.request import urlopen

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flawgate.boxes import Box
from flawgate.gating.evidence import build_ground_truth
from flawgate.report.pictures import build_galleries, region_around
from tests.report.runs import dataset_of, model, parts


def build_test_galleries(dataset, candidate, champion=None):
    return build_galleries(dataset, build_ground_truth(dataset.samples, dataset.classes), candidate, champion)


def test_only_what_changed_is_shown(tmp_path):
    dataset = dataset_of(tmp_path, parts())
    shown = build_test_galleries(dataset, model(dataset, [0, 1], [12, 13]), model(dataset, [1, 2], [13, 14]))
    assert {gallery.title: [p.sample.source_name for p in gallery.pictures] for gallery in shown} == {
        "Defects it newly misses": ["0.png"],
        "Defects it newly finds": ["2.png"],
        "Good parts it newly fails": ["12.png"],
    }


def test_a_rare_class_gets_its_turn(tmp_path):
    dataset = dataset_of(tmp_path, parts(["dent"] * 19 + ["rare"], defective=20, good=0))
    (missed,) = build_test_galleries(dataset, model(dataset, misses=range(20)))
    assert missed.total == 20
    assert [picture.title for picture in missed.pictures] == ["dent", "rare", *["dent"] * 6]


def test_a_tiny_defect_in_a_long_strip_keeps_its_pixels(tmp_path):
    dataset = dataset_of(tmp_path, {"strip.png": [Box("pit", 7000, 100, 7004, 104)]}, size=(8192, 256))
    (picture,) = build_test_galleries(dataset, model(dataset, misses=[0]))[0].pictures
    crop = np.asarray(Image.open(io.BytesIO(urlopen(picture.data_url).read())))
    assert picture.region == (6978, 78, 48, 48)
    assert (crop == 0).sum() == (crop[22:26, 22:26] == 0).sum() == 4 * 4 * 3


@pytest.mark.parametrize(
    ("boxes", "remark"),
    [
        ([], "nothing here"),
        ([Box("dent", 60, 20, 80, 36, 0.9)], "nothing here"),
        ([Box("dent", 20, 20, 40, 36, 0.3)], "0.300, needs 0.500"),
        ([Box("scratch", 20, 20, 40, 36, 0.8)], "took it for scratch, 0.80"),
        ([Box("dent", 20, 20, 25, 36, 0.8)], "0.80, but its IoU is only 0.25"),
    ],
    ids=["no box", "elsewhere", "faint", "other class", "loose"],
)
def test_a_miss_says_why(tmp_path, boxes, remark):
    dataset = dataset_of(tmp_path, parts(defective=2, good=0))
    perfect = model(dataset)
    candidate = replace(perfect, predictions={**perfect.predictions, dataset.samples[0].id: boxes})
    (picture,) = build_test_galleries(dataset, candidate, perfect)[0].pictures
    assert picture.remarks == {"candidate": remark, "champion": "0.90"}


@given(st.data(), st.integers(1, 9000), st.integers(1, 9000))
def test_a_crop_lies_in_the_image_and_holds_the_box(data, width, height):
    x1, x2 = sorted(data.draw(st.floats(0, width)) for _ in range(2))
    y1, y2 = sorted(data.draw(st.floats(0, height)) for _ in range(2))
    region = region_around(Box("dent", x1, y1, x2, y2), width, height)
    assert 0 <= region.x <= x1 <= x2 <= region.x + region.width <= width
    assert 0 <= region.y <= y1 <= y2 <= region.y + region.height <= height
