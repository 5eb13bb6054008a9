import pytest

from flawgate.errors import FlawgateError
from tests.dataset.exports import SCRATCH, picture, reasons

IMAGES = {"images/Train/a.png": picture(1), "images/Test/a.png": picture(2)}


def export(shapes):
    image = f'<image name="a.png" subset="Train" width="96" height="64">{shapes}</image>'
    return {"annotations.xml": f"<annotations>{image}</annotations>"}


SHAPES = {
    "turned box": '<box label="scratch" xtl="16" ytl="4" xbr="32" ybr="28" rotation="90"/><tag label="day"/>',
    "group": '<box label="scratch" xtl="10" ytl="10" xbr="18" ybr="14" rotation="90" group_id="1"/>'
    '<polygon label="scratch" points="30,20;36,24;31,24" group_id="1"/>',
    "polygon": '<polygon label="scratch" points="12,8;36,10;20,24"/>',
    "ellipse": '<ellipse label="scratch" cx="24" cy="16" rx="8" ry="12" rotation="90"/>',
    "mask": '<mask label="scratch" rle="0, 384" left="12" top="8" width="24" height="16"/>',
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_shape_gives_its_enclosing_box(importer, shape):
    importer(IMAGES | export(shape))
    assert importer.boxes == {"images/Train/a.png": [SCRATCH], "images/Test/a.png": None}


@pytest.mark.parametrize(
    ("shape", "reason"),
    [('<tag label="pit"/>', "tags the whole image"), ('<points label="pit" points="3,4"/>', "<points>")],
)
def test_a_defect_with_no_outline_is_not_a_good_part(importer, shape, reason):
    assert reason in reasons(importer(IMAGES | export(shape)).set_aside)["images/Train/a.png"]


def test_video_tracks_are_refused(importer):
    with pytest.raises(FlawgateError, match="CVAT for images"):
        importer(IMAGES | {"annotations.xml": "<annotations><track/></annotations>"})


@pytest.mark.parametrize(
    "shapes",
    [
        '<mask label="pit" rle="0, 2, 3, 1" left="12" top="8" width="6" height="1"/>',
        '<box label="pit" xtl="12" ytl="8" xbr="14" ybr="9" group_id="0"/>'
        '<box label="pit" xtl="17" ytl="8" xbr="18" ybr="9" group_id="0"/>',
    ],
    ids=["mask", "group 0"],
)
def test_separate_regions_give_separate_boxes(importer, shapes):
    importer(IMAGES | export(shapes))
    assert importer.boxes["images/Train/a.png"] == [("pit", 12, 8, 14, 9), ("pit", 17, 8, 18, 9)]
