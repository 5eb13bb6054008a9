import math

import pytest

from tests.dataset.exports import SCRATCH, picture, reasons, voc_xml

IMAGES = {"a.png": picture(1), "other.png": picture(2)}
CLEAN = voc_xml([SCRATCH])
PART = "<part><name>tip</name><bndbox><xmin>1</xmin></bndbox></part>"

SAME = {
    "difficult": ("<name>", "<difficult>1</difficult><name>"),
    "a part inside the object": ("<name>", f"{PART}<name>"),
    "namespace": ("<annotation>", '<annotation xmlns="urn:tool">'),
    "comment": ("scratch", "scr<!-- checked -->atch"),
}


@pytest.mark.parametrize("change", SAME.values(), ids=SAME)
def test_extras_leave_the_box_alone(importer, change):
    importer(IMAGES | {"a.xml": CLEAN.replace(*change)})
    assert importer.boxes["a.png"] == [SCRATCH]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (("bndbox", "robndbox"), "line 4: <cx> is missing"),
        (("bndbox", "outline"), "line 4: an <object> needs one <bndbox>"),
        (("object", "Object"), "outside any <object>"),
        ((">12<", ">12,5<"), "<xmin> is '12,5'"),
        (("scratch", ""), "no class name"),
    ],
)
def test_an_object_that_cannot_be_read_is_not_dropped(importer, change, reason):
    assert reason in reasons(importer(IMAGES | {"a.xml": CLEAN.replace(*change)}).set_aside)["a.png"]


def test_rolabelimg_box_is_rotated_in_radians_about_its_center(importer):
    box = f"<robndbox><cx>24</cx><cy>16</cy><w>16</w><h>24</h><angle>{math.pi / 2}</angle></robndbox>"
    importer(IMAGES | {"a.xml": f"<annotation><object><name>scratch</name>{box}</object></annotation>"})
    assert importer.boxes["a.png"] == [SCRATCH]
