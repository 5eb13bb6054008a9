from types import SimpleNamespace

import pytest

from flawgate.boxes import Box
from flawgate.imaging.framing import Framing, Tiling, choose_framing


def images(width, height, defect_px, count=20, label="pit"):
    return [
        SimpleNamespace(width=width, height=height, boxes=[Box(label, 0, 0, defect_px, defect_px)])
    ] * count


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        pytest.param(
            images(200, 200, 30), Framing(width=224, height=224), id="small images are not blown up"
        ),
        pytest.param(images(20, 20, 8), Framing(width=64, height=64), id="the smallest input"),
        pytest.param(
            images(3840, 2160, 300), Framing(width=640, height=384), id="large defects survive shrinking"
        ),
        pytest.param(
            images(8192, 512, 4),
            Framing(width=256, height=256, tiling=Tiling(scale=1.5, overlap_px=32)),
            id="tiny defects are enlarged",
        ),
        pytest.param(
            images(3840, 2160, 12),
            Framing(width=256, height=256, tiling=Tiling(scale=0.5, overlap_px=32)),
            id="tiles shrink as far as the defects allow",
        ),
        pytest.param(
            images(3840, 2160, 300, count=50) + images(3840, 2160, 1, count=1),
            Framing(width=640, height=384),
            id="one slip of the mouse decides nothing",
        ),
    ],
)
def test_framing_follows_from_the_data(data, expected):
    assert choose_framing(data) == expected


def test_a_rare_class_of_small_defects_decides():
    data = images(3840, 2160, 300, count=200, label="dent") + images(3840, 2160, 5, count=3)
    assert choose_framing(data).tiling.scale == 1.2


def test_long_thin_defects_do_not_make_the_tiles_larger():
    scratched = [SimpleNamespace(width=8192, height=512, boxes=[Box("scratch", 0, 0, 900, 4)])] * 20
    assert choose_framing(scratched) == choose_framing(images(8192, 512, 4))


def test_a_stated_size_means_the_whole_image():
    assert choose_framing(images(8192, 512, 4), whole_image_px=1024) == Framing(width=1024, height=64)
