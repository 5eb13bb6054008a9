"""The faults of a label's geometry, in every format that can hold them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.dataset.fitting import fit_labels
from flawgate.dataset.labels import LabelError, Labels, rectangle
from flawgate.imaging.decode import Orientation
from tests.dataset.exports import (
    FORMATS,
    FORMATS_WITH_SIZES,
    PIT,
    SCRATCH,
    encode,
    picture,
    reasons,
    voc,
)

every_format = pytest.mark.parametrize("writer", FORMATS)
with_sizes = pytest.mark.parametrize("writer", FORMATS_WITH_SIZES)
IMAGES = {"a.png": picture(1), "other.png": picture(2)}

KEPT = {
    "decimal": ([("scratch", 10.5, 10.25, 40.5, 30)], [("scratch", 10.5, 10.25, 40.5, 30)], None),
    "swapped": ([("scratch", 36, 24, 12, 8)], [SCRATCH], "reordered"),
    "over the edge": ([("scratch", -1, 10, 98, 30)], [("scratch", 0, 10, 96, 30)], "clipped"),
    "repeated": ([SCRATCH, PIT, SCRATCH], [PIT, SCRATCH], "repeated"),
    "good part": ([], [], None),
}


@every_format
@pytest.mark.parametrize(("written", "stored", "repair"), KEPT.values(), ids=KEPT)
def test_boxes_are_kept_or_repaired(importer, writer, written, stored, repair):
    result = importer(IMAGES | writer({"a.png": written}))
    assert importer.boxes == {"a.png": stored, "other.png": None}
    # LabelMe keeps corners in the order they were clicked, so there is nothing to repair.
    if repair and (writer.__name__, repair) != ("labelme", "reordered"):
        assert repair in reasons(result.repaired)["a.png"]
    else:
        assert not result.repaired


@every_format
@pytest.mark.parametrize(
    ("box", "reason"),
    [
        (("scratch", 12, 8, 12, 24), "no area"),
        (("scratch", 96, 8, 97, 24), "no area"),
        (("scratch", 60, 8, 150, 24), "far outside"),
        (("scratch", 12, 8, float("nan"), 24), "not a number"),
    ],
    ids=["flat", "just outside", "far over", "nan"],
)
def test_a_bad_box_sets_its_image_aside_and_never_makes_a_good_part(importer, writer, box, reason):
    result = importer(IMAGES | writer({"a.png": [PIT, box]}), unlabelled_is_good=True)
    assert reason in reasons(result.set_aside)["a.png"]
    assert importer.boxes == {"other.png": []}
    assert len(list(importer.directory.glob("images/*/*"))) == 1


@with_sizes
def test_a_size_of_zero_is_taken_from_the_image(importer, writer):
    importer(IMAGES | writer({"a.png": [SCRATCH]}, (0, 0)))
    assert importer.boxes["a.png"] == [SCRATCH]


@with_sizes
@pytest.mark.parametrize("size", [(960, 640), (64, 96)])
def test_another_size_sets_the_image_aside(importer, writer, size):
    result = importer(IMAGES | writer({"a.png": [SCRATCH]}, size))
    assert f"{size[0]}×{size[1]}, and this one is 96×64" in reasons(result.set_aside)["a.png"]


def test_fractions_in_a_pixel_format_are_not_a_speck_in_the_corner(importer):
    result = importer(IMAGES | voc({"a.png": [("scratch", 0.1, 0.2, 0.5, 0.6)]}))
    assert "fractions" in reasons(result.set_aside)["a.png"]


@with_sizes
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_before_the_exif_rotation_turn_with_the_image(importer, writer, orientation):
    stored = np.zeros((64, 96), np.uint8)
    stored[8:24, 12:36] = 255
    importer({"a.png": encode(stored, orientation=orientation)} | writer({"a.png": [SCRATCH]}))
    (sample,) = importer.dataset.samples
    rows, columns = np.nonzero(importer.dataset.pixels(sample)[..., 0])
    assert (sample.width, sample.height) == (64, 96)
    assert sample.boxes[0].xyxy == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


@every_format
def test_boxes_drawn_on_the_upright_image_stay(importer, writer):
    importer({"a.jpg": picture(1, "JPEG", orientation=6)} | writer({"a.jpg": [SCRATCH]}, (64, 96)))
    assert importer.boxes == {"a.jpg": [SCRATCH]}


@given(st.tuples(*[st.floats(-10, 110)] * 4), st.floats(0, 360))
def test_a_fitted_box_lies_inside_its_image_and_fits_again_unchanged(corners, degrees):
    def fit(shape):
        return fit_labels(Labels("a", shapes=(shape,)), 96, 64, Orientation())

    try:
        (box,) = fit(rectangle("pit", *corners, degrees)).boxes
    except LabelError:
        return
    assert 0 <= box.x1 < box.x2 <= 96
    assert 0 <= box.y1 < box.y2 <= 64
    if max(box.xyxy) > 1:
        assert fit(rectangle("pit", *box.xyxy)) == ((box,), [])


def test_a_half_turn_cannot_be_told_from_the_size_and_is_said(importer):
    result = importer({"a.jpg": picture(1, "JPEG", orientation=3)} | voc({"a.jpg": [SCRATCH]}))
    assert importer.boxes == {"a.jpg": [SCRATCH]}
    assert "took upright" in reasons(result.repaired)["a.jpg"]
